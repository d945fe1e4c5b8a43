"""Small results of every op from TensorFlow, which tests/api/op_records.rs checks without Python."""
