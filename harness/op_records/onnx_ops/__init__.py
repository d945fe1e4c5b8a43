"""The records of ONNX's ops. They choose what ONNX's own node tests leave out."""
