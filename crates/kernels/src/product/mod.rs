//! Sums of products: matrix products, convolutions, and the pools that have the same windows.
#![allow(clippy::needless_range_loop, reason = "loops over constant ranges unroll, which keeps arrays in registers")]

mod blocked;
mod channelwise;
mod conv;
mod epilogue;
mod integer;
mod masks;
mod matmul;
mod narrow;
mod operands;
mod pack;
mod planes;
mod problem;
mod sparse;
#[cfg(test)]
mod tests;
mod tile;
mod vector;
mod window;
mod winograd;

pub use channelwise::pool;
pub use conv::{conv, grouped_conv};
pub use epilogue::Epilogue;
pub use integer::{IntegerOperands, Requantisation, Role};
pub use integer::{column_sums, grid, integer_product, requantise};
pub use matmul::matmul;
pub use narrow::{Encoding, NarrowFormat, pack_narrow};
pub use pack::{Packing, Panels, pack, packed_len};
pub use window::Window;
pub use winograd::Winograd;
