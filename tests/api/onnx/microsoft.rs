//! The ops that ONNX Runtime's optimiser and quantiser leave in files.
