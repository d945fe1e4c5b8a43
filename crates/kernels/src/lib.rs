//! The arithmetic. Each function here turns operands of known layout into a [`Step`](runtime::Step) with all choices made.
#![allow(unsafe_code)]

mod blocks;
mod chain;
mod copy;
mod func;
mod indexed;
mod map;
mod math;
mod pad;
mod product;
mod reduce;
mod row_tiles;
mod rows;
#[cfg(test)]
mod sample;
mod simd;
mod single;

pub use copy::copy;
pub use func::{Arg, Expr, Func, Reducer, Term};
pub use indexed::{IndexMode, Indexing, gather, scatter};
pub use map::{MOST_OPERANDS, MOST_TERMS, chain_dtype, map, overwrites, supports};
pub use math::BERNOULLI;
pub use pad::{PadMode, Padding, concat, pad};
pub use product::{Epilogue, Window, Winograd, conv, depthwise, matmul, pack, packed_len, pool};
pub use reduce::reduce;
pub use row_tiles::RowTiles;
pub use rows::{add_products, add_rows, dot, subtract_weighted, vectorised};
pub use simd::Float;
