//! Constants, calls, branches and loops.

use super::{Row, op, stateful};
use crate::lower::one;

pub const OPS: &[Row] = &[
    op("Constant@1() -> (output) {value}", |b, c| Ok(b.constant(c.tensor("value")?.clone()))),
    stateful("Identity@1(input) -> (output)", |_, c| one(c[0].clone())),
];
