"""Small results of every op from an oracle, which tests/api/op_records.rs checks without Python."""
