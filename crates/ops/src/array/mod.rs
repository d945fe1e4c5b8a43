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
use base::error::{Result, ensure, error};
use base::tensor::Dims;
use ir::{Builder, Size, Sizes, Val, require, require_same};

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
    ensure!(b.rank(value) <= 1, Shape, "expected a vector of integers, not {}", Dims(&b.sizes(value)));
    b.ints(value)
}

/// As [`vector`], of integers that decide a shape.
pub fn sizes_from(b: &mut Builder, value: Val) -> Result<Sizes> {
    ensure!(b.rank(value) <= 1, Shape, "expected a vector of integers, not {}", Dims(&b.sizes(value)));
    b.sizes_in(value)
}

/// The shape that a tensor of rank 1 spells.
pub fn shape_from(b: &mut Builder, value: Val) -> Result<Sizes> {
    ensure!(b.rank(value) <= 1, Shape, "a shape is a vector, not {}", Dims(&b.sizes(value)));
    b.shape_in(value)
}

/// A tensor of one element, with rank 0.
pub fn scalar(b: &mut Builder, value: Val) -> Result<Val> {
    require!(b.count(value).equals(1), Shape, "expected a scalar, not {}", Dims(&b.sizes(value)));
    b.reshape(value, &[])
}

/// The scalar to pad with: this input, or zero for an op without it.
fn padding(b: &mut Builder, c: &Call<'_>, input: usize) -> Result<Val> {
    match c.inputs.get(input) {
        Some(&value) => scalar(b, value),
        None => b.like(c[0], 0.0),
    }
}

/// The amounts before and after each of `axes` axes, from a tensor of shape `[axes, 2]`.
fn margins(b: &mut Builder, value: Val, axes: usize) -> Result<Vec<(Size, Size)>> {
    let shape = b.sizes(value);
    let misfit = || error!(Shape, "the margins have shape {}, not [{axes},2]", Dims(&shape));
    require_same(&shape, &[axes.into(), 2.into()], &misfit)?;
    let amounts = b.sizes_in(value)?;
    for amount in &amounts {
        require!(amount.at_least(0), InvalidArgument, "a margin in {} is negative", Dims(&amounts));
    }
    Ok(amounts.chunks_exact(2).map(|pair| (pair[0], pair[1])).collect())
}
