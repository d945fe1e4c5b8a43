//! Tests through the public Rust API.

mod support;

mod header;
mod networks;
mod ops_math;
