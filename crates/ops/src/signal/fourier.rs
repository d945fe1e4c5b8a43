//! Fourier transforms over the last one, two or three axes.

use rustfft::FftDirection::{self, Forward, Inverse};

use super::transform::Transform;
use crate::shared::with_type;
use crate::{Call, OpDef, op};
use base::error::{Result, ensure};
use base::tensor::{DType, Shape};
use ir::{Builder, Size, Val, numbers};
use kernels::vectorised;

pub const OPS: &[OpDef] = &[
    op("FFT(input: Tcomplex) -> (output: Tcomplex) {Tcomplex=complex64}", |b, call| complex(b, call, 1, Forward)),
    op("FFT2D(input: Tcomplex) -> (output: Tcomplex) {Tcomplex=complex64}", |b, call| complex(b, call, 2, Forward)),
    op("FFT3D(input: Tcomplex) -> (output: Tcomplex) {Tcomplex=complex64}", |b, call| complex(b, call, 3, Forward)),
    op("IFFT(input: Tcomplex) -> (output: Tcomplex) {Tcomplex=complex64}", |b, call| complex(b, call, 1, Inverse)),
    op("IFFT2D(input: Tcomplex) -> (output: Tcomplex) {Tcomplex=complex64}", |b, call| complex(b, call, 2, Inverse)),
    op("IFFT3D(input: Tcomplex) -> (output: Tcomplex) {Tcomplex=complex64}", |b, call| complex(b, call, 3, Inverse)),
    op(
        "RFFT(input: Treal, fft_length: int32) -> (output: Tcomplex) {Treal=float32, Tcomplex=complex64}",
        from_real::<1>,
    ),
    op(
        "RFFT2D(input: Treal, fft_length: int32) -> (output: Tcomplex) {Treal=float32, Tcomplex=complex64}",
        from_real::<2>,
    ),
    op(
        "RFFT3D(input: Treal, fft_length: int32) -> (output: Tcomplex) {Treal=float32, Tcomplex=complex64}",
        from_real::<3>,
    ),
    op(
        "IRFFT(input: Tcomplex, fft_length: int32) -> (output: Treal) {Treal=float32, Tcomplex=complex64}",
        to_real::<1>,
    ),
    op(
        "IRFFT2D(input: Tcomplex, fft_length: int32) -> (output: Treal) {Treal=float32, Tcomplex=complex64}",
        to_real::<2>,
    ),
    op(
        "IRFFT3D(input: Tcomplex, fft_length: int32) -> (output: Treal) {Treal=float32, Tcomplex=complex64}",
        to_real::<3>,
    ),
];

/// A view of `x` in which `axis` has become two: the frames that fit, `step` apart, and the `len` samples of each.
pub fn framed(b: &mut Builder, x: Val, axis: usize, len: usize, step: usize) -> Result<Val> {
    let mut layout = b.strided(x);
    let frames = (layout.shape[axis] - len + step).max(0).floor_div(step);
    let hop = if frames == Size::ONE { Size::ZERO } else { layout.strides[axis] * step };
    layout.shape[axis] = len.into();
    layout.shape.insert(axis, frames);
    layout.strides.insert(axis, hop);
    b.view(x, 0, layout)
}

/// Transforms one axis, cut or padded with zeros to what a transform of `len` points reads.
pub fn along(b: &mut Builder, x: Val, axis: usize, len: usize, real: bool, direction: FftDirection) -> Result<Val> {
    let from = b.dtype(x);
    let last = b.rank(x) - 1;
    let reads_real = real && direction == Forward;
    let fits = if reads_real { matches!(from, DType::F32 | DType::F64) } else { from.is_complex() };
    ensure!(fits, DType, "this transform does not apply to {from}");
    let complex = if from.real() == DType::F32 { DType::C64 } else { DType::C128 };
    let dtype = if real && direction == Inverse { from.real() } else { complex };
    let x = b.move_axis(x, axis, last)?;
    let mut shape = b.sizes(x);
    let given = shape[last].number() * if reads_real { 1 } else { 2 };
    shape[last] = Size::from(if reads_real && len > 0 { len / 2 + 1 } else { len });
    let y = if len == 0 || given == 0 || b.is_empty(x) {
        b.full(dtype, &shape, 0.0)?
    } else {
        let transform = Transform::new(len, real, direction)?;
        let [read, width, _] = transform.floats();
        let scale = if direction == Inverse { 1.0 / len as f64 } else { 1.0 };
        let kernel = with_type!(from.real(), T in [f32, f64] => transform.kernel::<T>(
            width,
            move |x, number, row| {
                let (row, padding) = row.split_at_mut(given.min(read));
                vectorised(#[inline(always)] || row.iter_mut().zip(&x[number * given..]).for_each(|(to, &x)| *to = x as _));
                padding.fill(0.0);
            },
            move |result, out| {
                vectorised(#[inline(always)] || out.iter_mut().zip(result).for_each(|(to, x)| *to = (x * scale) as T));
            },
        ));
        b.kernel1(kernel.separately(0..last), &[x], dtype, &shape)?
    };
    b.move_axis(y, last, axis)
}

/// Complex transforms of these lengths along the axes from `first`.
fn along_each(b: &mut Builder, x: Val, first: usize, lengths: &[usize], direction: FftDirection) -> Result<Val> {
    (first..).zip(lengths).try_fold(x, |x, (axis, &len)| along(b, x, axis, len, false, direction))
}

/// The first of the last `count` axes.
fn first_axis(b: &Builder, x: Val, count: usize) -> Result<usize> {
    ensure!(b.rank(x) >= count, Shape, "the input must have at least {count} axes");
    Ok(b.rank(x) - count)
}

fn complex(b: &mut Builder, call: &Call<'_>, count: usize, direction: FftDirection) -> Result<Val> {
    let first = first_axis(b, call[0], count)?;
    let lengths = numbers(&b.sizes(call[0])[first..]);
    along_each(b, call[0], first, &lengths, direction)
}

fn lengths(b: &mut Builder, call: &Call<'_>, count: usize) -> Result<(usize, Shape)> {
    ensure!(b.dims(call[1]) == [count], Shape, "fft_length must have shape [{count}]");
    Ok((first_axis(b, call[0], count)?, numbers(&b.shape_in(call[1])?)))
}

fn from_real<const COUNT: usize>(b: &mut Builder, call: &Call<'_>) -> Result<Val> {
    let (first, lengths) = lengths(b, call, COUNT)?;
    let half = along(b, call[0], first + COUNT - 1, lengths[COUNT - 1], true, Forward)?;
    along_each(b, half, first, &lengths[..COUNT - 1], Forward)
}

fn to_real<const COUNT: usize>(b: &mut Builder, call: &Call<'_>) -> Result<Val> {
    let (first, lengths) = lengths(b, call, COUNT)?;
    let half = along_each(b, call[0], first, &lengths[..COUNT - 1], Inverse)?;
    along(b, half, first + COUNT - 1, lengths[COUNT - 1], true, Inverse)
}
