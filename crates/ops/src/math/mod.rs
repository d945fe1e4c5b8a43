//! Arithmetic, reductions, matrix products, searches, checks and random numbers.

pub mod activation;
pub mod binary;
pub mod bins;
mod bits;
pub mod check;
mod dequantise;
pub mod einsum;
pub mod matmul;
pub mod number;
mod quantiles;
mod quantise;
pub mod random;
pub mod rank;
pub mod reduce;
mod requantise;
pub mod scan;
mod segment;
pub mod sets;
pub mod softmax;
mod special;
mod unary;

use super::OpDef;
use base::error::{Result, ensure};
use base::tensor::{DType, byte_size};
use ir::{Builder, Size, Val, Vals};

pub const ELEMENTWISE: &[&[OpDef]] = &[
    unary::OPS,
    binary::OPS,
    activation::OPS,
    special::OPS,
    quantiles::OPS,
    bits::OPS,
    requantise::OPS,
    quantise::OPS,
    dequantise::OPS,
];
pub const REDUCTIONS: &[&[OpDef]] = &[reduce::OPS, softmax::OPS, scan::OPS, segment::OPS, matmul::OPS];
pub const SEARCHES: &[&[OpDef]] = &[rank::OPS, bins::OPS, sets::OPS];

/// Floats in a dtype that kernels compute in, so that a formula on float16 rounds once, at its end.
pub fn wide_float(b: &mut Builder, x: Val) -> Result<Val> {
    let dtype = b.dtype(x);
    ensure!(dtype.is_float(), DType, "expected floats, not {dtype}");
    b.cast(x, if dtype.is_half() { DType::F32 } else { dtype })
}

/// Applies `formula` to [`wide_float`] of `x`, and gives the result the dtype of `x`.
pub fn widely(b: &mut Builder, x: Val, formula: impl FnOnce(&mut Builder, Val) -> Result<Val>) -> Result<Val> {
    let wide = wide_float(b, x)?;
    let result = formula(b, wide)?;
    b.cast(result, b.dtype(x))
}

/// Applies a function of real tensors, such as a linear one, to each part of a complex one.
fn by_parts(b: &mut Builder, x: Val, linear: impl Fn(&mut Builder, Val) -> Result<Val>) -> Result<Val> {
    if !b.dtype(x).is_complex() {
        return linear(b, x);
    }
    let [re, im] = b.parts(x)?.map(|part| linear(b, part));
    b.complex(re?, im?)
}

/// An input that holds the size of one axis.
pub fn size(b: &mut Builder, x: Val) -> Result<Size> {
    ensure!(b.len(x) == 1, Shape, "expected one size, not {}", b.len(x));
    Ok(b.shape_in(x)?[0])
}

/// The bytes that a kernel declares for one request of `len` elements of scratch memory.
pub fn room<T>(len: impl Into<Size>) -> Result<Size> {
    let len = len.into();
    if len.is_known() {
        byte_size(DType::U8, &[len.number(), size_of::<T>()])?;
    }
    Ok(len * size_of::<T>() + 16)
}

pub fn cast_all(b: &mut Builder, values: &[Val], dtype: DType) -> Result<Vals> {
    values.iter().map(|&value| b.cast(value, dtype)).collect()
}

/// Integers of any dtype as int64.
pub fn indices(b: &mut Builder, x: Val) -> Result<Val> {
    ensure!(b.dtype(x).is_integer(), DType, "expected integers, not {}", b.dtype(x));
    b.cast(x, DType::I64)
}

/// `x` where `open` is true, and `x` times zero elsewhere.
fn gated(b: &mut Builder, x: Val, open: Val) -> Result<Val> {
    let factor = b.cast(open, b.dtype(x))?;
    b.mul(x, factor)
}
