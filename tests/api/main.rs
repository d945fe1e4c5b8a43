//! Tests through the public Rust API.

mod support;

mod header;
mod networks;
mod ops_array;
mod ops_linalg;
mod ops_math;
