//! The arithmetic. Each function here turns operands of known layout into a [`Step`] with all choices made.
#![allow(unsafe_code)]

mod func;
mod simd;
mod step;
mod target;
mod watch;

pub use func::{Arg, Expr, Func, Reducer, Term};
pub use step::{Frame, Loc, Operand, Step};
pub use target::{SimdLevel, Target};
pub use watch::Watch;
