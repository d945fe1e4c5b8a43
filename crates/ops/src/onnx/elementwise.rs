//! Elementwise ops.

use super::{Row, op};
use kernels::Func;

pub const OPS: &[Row] = &[
    op("Add@7(A, B) -> (C)", |b, c| b.map(Func::Add, c.inputs)),
    op("Relu@6(X) -> (Y)", |b, c| b.with(Func::Maximum, c[0], 0.0)),
];
