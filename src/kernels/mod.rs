//! The arithmetic. Each function here turns operands of known layout into a [`Step`] with all choices made.
#![allow(unsafe_code)]

mod func;
mod product;
mod simd;
mod step;
mod target;
mod watch;
mod workers;

pub use func::{Arg, Expr, Func, Reducer, Term};
pub use product::{Epilogue, Window, conv, depthwise, matmul, pack, packed_len, pool};
pub use step::{Frame, Loc, Operand, Step};
pub use target::{SimdLevel, Target};
pub use watch::Watch;
pub use workers::{Split, Workers, share};
