"""Cases whose model is an ONNX file."""
