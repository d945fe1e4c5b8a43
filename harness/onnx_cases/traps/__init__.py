"""Small ONNX cases for what the node tests of ONNX miss, by topic."""
