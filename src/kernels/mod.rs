//! The arithmetic. Each function here turns operands of known layout into a [`Step`] with all choices made.
#![allow(unsafe_code)]

mod bands;
mod blocks;
mod chain;
mod closure;
mod copy;
mod denormals;
mod func;
mod map;
mod math;
mod product;
mod reduce;
mod rows;
#[cfg(test)]
mod sample;
mod simd;
mod single;
mod step;
mod target;
mod watch;
mod workers;

pub use bands::Bands;
pub use closure::{Closure, Io, Place, closure};
pub use copy::copy;
pub use denormals::{FlushDenormals, MaskTraps, in_host_mode};
pub use func::{Arg, Expr, Func, Reducer, Term};
pub use map::{MOST_OPERANDS, MOST_TERMS, chain_dtype, map, overwrites, supports};
pub use math::BERNOULLI;
pub use product::{Epilogue, Window, Winograd, conv, depthwise, matmul, pack, packed_len, pool};
pub use reduce::reduce;
pub use rows::{add_products, add_rows, dot, subtract_weighted, vectorised};
pub use simd::Float;
pub use step::{Frame, Loc, Operand, Step, in_range};
pub use target::{SimdLevel, Target};
pub use watch::{Budget, Canceller, Watch};
pub use workers::{Split, Workers, share};
