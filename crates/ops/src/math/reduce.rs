//! Reductions along axes.

use super::widely;
use crate::shared::distinct_axes;
use crate::{Call, OpDef, op};
use base::error::Result;
use base::tensor::{DType, Shape};
use ir::{Builder, Size, Val, calc};
use kernels::{Func, Reducer};

pub const OPS: &[OpDef] = &[
    op("Sum(input: T, reduction_indices: Tidx) -> (output: T) {keep_dims=false, Tidx=int32}", |b, c| {
        reduce(b, c, Reducer::Sum, c[0])
    }),
    op("Prod(input: T, reduction_indices: Tidx) -> (output: T) {keep_dims=false, Tidx=int32}", |b, c| {
        reduce(b, c, Reducer::Prod, c[0])
    }),
    op("Max(input: T, reduction_indices: Tidx) -> (output: T) {keep_dims=false, Tidx=int32}", |b, c| {
        reduce(b, c, Reducer::Max, c[0])
    }),
    op("Min(input: T, reduction_indices: Tidx) -> (output: T) {keep_dims=false, Tidx=int32}", |b, c| {
        reduce(b, c, Reducer::Min, c[0])
    }),
    op("All(input: bool, reduction_indices: Tidx) -> (output: bool) {keep_dims=false, Tidx=int32}", |b, c| {
        reduce(b, c, Reducer::Min, c[0])
    }),
    op("Any(input: bool, reduction_indices: Tidx) -> (output: bool) {keep_dims=false, Tidx=int32}", |b, c| {
        reduce(b, c, Reducer::Max, c[0])
    }),
    op("Mean(input: T, reduction_indices: Tidx) -> (output: T) {keep_dims=false, Tidx=int32}", |b, c| {
        let axes = axes(b, c)?;
        mean(b, c[0], &axes, c.flag("keep_dims")?)
    }),
    op("EuclideanNorm(input: T, reduction_indices: Tidx) -> (output: T) {keep_dims=false, Tidx=int32}", euclidean_norm),
    op("ArgMax(input: T, dimension: Tidx) -> (output: output_type) {Tidx=int32, output_type=int64}", |b, c| {
        find(b, c, Reducer::ArgMax)
    }),
    op("ArgMin(input: T, dimension: Tidx) -> (output: output_type) {Tidx=int32, output_type=int64}", |b, c| {
        find(b, c, Reducer::ArgMin)
    }),
    op("L2Loss(t: T) -> (output: T)", |b, c| {
        widely(b, c[0], |b, x| {
            let squares = b.mul(x, x)?;
            let all = (0..b.rank(x)).collect::<Shape>();
            let sum = b.reduce(Reducer::Sum, squares, &all, false)?;
            b.with(Func::Mul, sum, 0.5)
        })
    }),
];

fn axes(b: &mut Builder, c: &Call<'_>) -> Result<Shape> {
    distinct_axes(&b.ints(c[1])?, b.rank(c[0]))
}

fn reduce(b: &mut Builder, c: &Call<'_>, reducer: Reducer, x: Val) -> Result<Val> {
    let axes = axes(b, c)?;
    b.reduce(reducer, x, &axes, c.flag("keep_dims")?)
}

/// The mean along axes, which stay with size 1 if `keep`. Of nothing it is NaN, or 0 for integers.
pub fn mean(b: &mut Builder, x: Val, axes: &[usize], keep: bool) -> Result<Val> {
    let dtype = b.dtype(x);
    let wide = match dtype {
        DType::F16 | DType::BF16 => DType::F32,
        _ if dtype.is_integer() && dtype.size() < 8 => DType::I64,
        _ => dtype,
    };
    let terms = b.cast(x, wide)?;
    let sum = b.reduce(Reducer::Sum, terms, axes, keep)?;
    let count = axes.iter().fold(Size::ONE, |count, &axis| count * b.size(x, axis));
    let count = b.sized_scalar(wide, if dtype.is_integer() { count.greater(1) } else { count })?;
    let mean = b.div(sum, count)?;
    b.cast(mean, dtype)
}

fn euclidean_norm(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let dtype = b.dtype(c[0]);
    let wide = if matches!(dtype.real(), DType::F16 | DType::BF16 | DType::F32) { DType::F32 } else { DType::F64 };
    let [re, im] = b.parts(c[0])?;
    let (re, im) = (b.cast(re, wide)?, b.cast(im, wide)?);
    let squares = calc!(b, Add(Mul(re, re), Mul(im, im)))?;
    let norm = calc!(b, Sqrt({ reduce(b, c, Reducer::Sum, squares)? }))?;
    b.cast(norm, dtype)
}

fn find(b: &mut Builder, c: &Call<'_>, reducer: Reducer) -> Result<Val> {
    let axis = b.axis(c[1], b.rank(c[0]))?;
    let positions = b.reduce(reducer, c[0], &[axis], false)?;
    b.cast(positions, c.dtype("output_type")?)
}
