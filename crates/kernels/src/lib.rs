//! The arithmetic. Each function here turns operands of known layout into a [`Step`](runtime::Step) with all choices made.
//!
//! The unsafe code rests on the contract of [`Step::run`](runtime::Step::run): the operands are valid in the frame, outputs
//! are apart from inputs, and the scratch is large enough. The compiler's placement of buffers and the executor's machine
//! establish it. The function that makes a step keeps every access within the operands' layouts.
#![allow(unsafe_code)]

mod blocks;
mod chain;
mod copy;
pub mod elementwise;
mod expr;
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
mod stored;

pub use copy::copy;
pub use elementwise::Func;
pub use expr::{Arg, Expr, MOST_OPERANDS, MOST_TERMS, Reducer, Term};
pub use indexed::{IndexMode, Indexing, announce_scatter, can_combine, gather, scatter};
pub use map::{chain_dtype, map, overwrites, supports};
pub use math::BERNOULLI;
pub use pad::{PadMode, Padding, concat, pad};
pub use product::{Encoding, IntegerOperands, NarrowFormat, Requantisation, Role};
pub use product::{Epilogue, Packing, Panels, Window, Winograd, conv, grouped_conv, matmul, pack, packed_len, pool};
pub use product::{column_sums, grid, integer_product, pack_narrow, requantise};
pub use reduce::{Normalisation, normalise, reduce};
pub use row_tiles::RowTiles;
pub use rows::{add_products, add_rows, dot, subtract_weighted, vectorised};
pub use simd::Float;
