//! Products of matrices.

use super::cast_all;
use super::einsum::{Notation, einsum};
use crate::{Call, OpDef, op};
use base::error::{Result, ensure, error};
use ir::{Builder, Sizes, Val, require_same};

pub const OPS: &[OpDef] = &[
    op(
        "MatMul(a: T, b: T) -> (product: T) {transpose_a=false, transpose_b=false, grad_a=false, grad_b=false}",
        |b, c| {
            ensure!(b.rank(c[0]) == 2 && b.rank(c[1]) == 2, Shape, "both inputs must be matrices");
            let left = transposed(b, c[0], c.flag("transpose_a")?)?;
            let right = transposed(b, c[1], c.flag("transpose_b")?)?;
            b.matmul(left, right)
        },
    ),
    op("BatchMatMul(x: T, y: T) -> (output: T) {adj_x=false, adj_y=false, grad_x=false, grad_y=false}", |b, c| {
        let batch = |x| b.sizes(x).into_iter().rev().skip(2).collect::<Sizes>();
        require_same(&batch(c[0]), &batch(c[1]), &|| error!(Shape, "the batch sizes differ"))?;
        batched(b, c, c.inputs)
    }),
    op("BatchMatMulV2(x: T, y: T) -> (output: T) {adj_x=false, adj_y=false, grad_x=false, grad_y=false}", |b, c| {
        batched(b, c, c.inputs)
    }),
    op(
        "BatchMatMulV3(x: Ta, y: Tb) -> (output: Tout) {adj_x=false, adj_y=false, grad_x=false, grad_y=false}",
        |b, c| {
            let inputs = cast_all(b, c.inputs, if c.has("Tout") { c.dtype("Tout")? } else { b.dtype(c[0]) })?;
            batched(b, c, &inputs)
        },
    ),
    op("Einsum(inputs: N*T) -> (output: T) {equation}", |b, c| {
        einsum(b, c.text("equation")?, c.inputs, Notation::TensorFlow)
    }),
];

/// `x` with its last two axes swapped, if `swap`.
pub fn transposed(b: &mut Builder, x: Val, swap: bool) -> Result<Val> {
    let rank = b.rank(x);
    ensure!(rank >= 2, Shape, "a matrix has at least two axes");
    if swap { b.move_axis(x, rank - 1, rank - 2) } else { Ok(x) }
}

fn batched(b: &mut Builder, c: &Call<'_>, inputs: &[Val]) -> Result<Val> {
    let [left, right] = [(inputs[0], "adj_x"), (inputs[1], "adj_y")].map(|(x, attr)| {
        let adjoint = c.flag(attr)?;
        let x = if adjoint { b.conj(x)? } else { x };
        transposed(b, x, adjoint)
    });
    b.matmul(left?, right?)
}
