//! Writing the rows that indices name, in place if nothing reads the old tensor later.

use super::indices::index_mode;
use super::shape_from;
use crate::shared::{are_same, joined};
use crate::{Call, OpDef, op};
use base::error::{Result, ensure};
use ir::{Builder, Val};
use kernels::{Func, IndexMode};

macro_rules! tensor_scatter {
    ($name:literal, $combine:expr) => {
        op(
            concat!($name, "(tensor: T, indices: Tindices, updates: T) -> (output: T) {bad_indices_policy=''}"),
            |b, c| scatter_nd(b, $combine, c[0], c[1], c[2], index_mode(c)?),
        )
    };
}

pub const OPS: &[OpDef] = &[
    op("ScatterNd(indices: Tindices, updates: T, shape: Tindices) -> (output: T) {bad_indices_policy=''}", |b, c| {
        let shape = shape_from(b, c[2])?;
        let zeros = b.full(b.dtype(c[1]), &shape, 0.0)?;
        scatter_nd(b, Some(Func::Add), zeros, c[0], c[1], index_mode(c)?)
    }),
    tensor_scatter!("TensorScatterUpdate", None),
    tensor_scatter!("TensorScatterAdd", Some(Func::Add)),
    tensor_scatter!("TensorScatterSub", Some(Func::Sub)),
    tensor_scatter!("TensorScatterMin", Some(Func::Minimum)),
    tensor_scatter!("TensorScatterMax", Some(Func::Maximum)),
    op(
        "ScatterNdNonAliasingAdd(input: T, indices: Tindices, updates: T) -> (output: T) {bad_indices_policy=''}",
        |b, c| scatter_nd(b, Some(Func::Add), c[0], c[1], c[2], index_mode(c)?),
    ),
    op("InplaceUpdate(x: T, i: int32, v: T) -> (y: T)", |b, c| inplace(b, c, None)),
    op("InplaceAdd(x: T, i: int32, v: T) -> (y: T)", |b, c| inplace(b, c, Some(Func::Add))),
    op("InplaceSub(x: T, i: int32, v: T) -> (y: T)", |b, c| inplace(b, c, Some(Func::Sub))),
];

/// These ops take their indices modulo the count of rows.
fn inplace(b: &mut Builder, c: &Call<'_>, combine: Option<Func>) -> Result<Val> {
    ensure!(b.rank(c[0]) > 0 && b.rank(c[1]) == 1, Shape, "expected a tensor with rows and a vector of indices");
    let rows = b.sized_scalar(b.dtype(c[1]), b.size(c[0], 0).greater(1))?;
    let indices = b.map(Func::FloorMod, &[c[1], rows])?;
    scatter(b, combine, c[0], indices, c[2])
}

/// `x` with `updates`, or one scalar, combined into the rows `indices` of its first axis.
pub fn scatter(b: &mut Builder, combine: Option<Func>, x: Val, indices: Val, updates: Val) -> Result<Val> {
    ensure!(b.rank(x) > 0, Shape, "a scalar has no rows");
    let shape = joined(&[&b.sizes(indices), &b.sizes(x)[1..]]);
    let updates = if b.rank(updates) == 0 { b.broadcast(updates, &shape)? } else { updates };
    let tuples = b.expand(indices, b.rank(indices))?;
    scatter_nd(b, combine, x, tuples, updates, IndexMode::Checked)
}

/// As [`Builder::scatter_nd`]. A vector of indices is one tuple, unless the updates have a row for each of its elements.
pub fn scatter_nd(
    b: &mut Builder,
    combine: Option<Func>,
    x: Val,
    indices: Val,
    updates: Val,
    mode: IndexMode,
) -> Result<Val> {
    let names_rows = b.rank(indices) == 1
        && b.rank(x) > 0
        && are_same(&b.sizes(updates), &joined(&[&b.sizes(indices), &b.sizes(x)[1..]]));
    let tuples = if names_rows { b.expand(indices, 1)? } else { indices };
    b.scatter_nd(combine, x, tuples, updates, mode)
}
