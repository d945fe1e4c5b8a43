//! The ops that describe, make and rearrange tensors. Nearly all are views; the rest copy rows or strided regions.

pub mod blocks;
mod clamped;
pub mod diagonals;
pub mod gather;
pub mod indices;
pub mod join;
mod layouts;
pub mod region;
pub mod scatter;
pub mod shapes;
pub mod slices;
pub mod sources;
pub mod sparse;

use crate::Call;
use base::error::{Result, ensure};
use base::tensor::{Dims, Shape};
use ir::{Builder, Val};

/// The family's tables.
pub const TABLES: &[&[super::OpDef]] = &[
    shapes::OPS,
    sources::OPS,
    join::OPS,
    slices::OPS,
    clamped::OPS,
    gather::OPS,
    scatter::OPS,
    sparse::OPS,
    blocks::OPS,
    layouts::OPS,
    diagonals::OPS,
];

/// The elements of a constant of rank 1.
pub fn vector(b: &mut Builder, value: Val) -> Result<Vec<i64>> {
    ensure!(b.rank(value) <= 1, Shape, "expected a vector of integers, not {}", Dims(b.dims(value)));
    b.ints(value)
}

/// The shape that a constant of rank 1 spells.
pub fn shape_from(b: &mut Builder, value: Val) -> Result<Shape> {
    ensure!(b.rank(value) <= 1, Shape, "a shape is a vector, not {}", Dims(b.dims(value)));
    crate::shared::numbers_in(b, value)
}

/// A tensor of one element, with rank 0.
pub fn scalar(b: &mut Builder, value: Val) -> Result<Val> {
    ensure!(b.len(value) == 1, Shape, "expected a scalar, not {}", Dims(b.dims(value)));
    b.reshape(value, &[])
}

/// The scalar to pad with: this input, or zero for an op without it.
fn padding(b: &mut Builder, c: &Call<'_>, input: usize) -> Result<Val> {
    match c.inputs.get(input) {
        Some(&value) => scalar(b, value),
        None => b.like(c[0], 0.0),
    }
}

/// The amounts before and after each of `axes` axes, from a constant of shape `[axes, 2]`.
fn margins(b: &mut Builder, value: Val, axes: usize) -> Result<Vec<(usize, usize)>> {
    ensure!(b.dims(value) == [axes, 2], Shape, "the margins have shape {}, not [{axes},2]", Dims(b.dims(value)));
    let amounts = b.ints(value)?;
    ensure!(amounts.iter().all(|&amount| amount >= 0), InvalidArgument, "a margin in {} is negative", Dims(&amounts));
    Ok(amounts.chunks_exact(2).map(|pair| (pair[0] as usize, pair[1] as usize)).collect())
}
