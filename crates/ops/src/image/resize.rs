//! Resizing, and its gradients.

use std::ops::{AddAssign, Mul};

use bytemuck::Pod;

use super::sampling::{Axis, Between, Interpolation, Tap, mix, readable, stretch};
use crate::shared::{as_float, sizes_of, with_small, with_type};
use crate::{Call, OpDef, op};
use base::error::{Result, bail};
use base::limits::Table;
use base::tensor::{DType, Element, byte_size};
use ir::{Builder, Kernel, Val};
use kernels::vectorised;

pub const OPS: &[OpDef] = &[
    op(
        "ResizeBilinear(images: T, size: int32) -> (resized_images: float32) {align_corners=false, \
         half_pixel_centers=false}",
        bilinear,
    ),
    op(
        "ResizeNearestNeighbor(images: T, size: int32) -> (resized_images: T) {align_corners=false, \
         half_pixel_centers=false}",
        nearest,
    ),
    op(
        "ResizeBicubic(images: T, size: int32) -> (resized_images: float32) {align_corners=false, \
         half_pixel_centers=false}",
        |b, call| separable(b, call, Interpolation::Cubic),
    ),
    op("ResizeArea(images: T, size: int32) -> (resized_images: float32) {align_corners=false}", |b, call| {
        separable(b, call, Interpolation::Area)
    }),
    op(
        "ResizeBilinearGrad(grads: float32, original_image: T) -> (output: T) {align_corners=false, \
         half_pixel_centers=false}",
        |b, call| gradient(b, call, Interpolation::Linear),
    ),
    op(
        "ResizeNearestNeighborGrad(grads: T, size: int32) -> (output: T) {align_corners=false, \
         half_pixel_centers=false}",
        |b, call| gradient(b, call, Interpolation::Nearest),
    ),
    op(
        "ResizeBicubicGrad(grads: float32, original_image: T) -> (output: T) {align_corners=false, \
         half_pixel_centers=false}",
        |b, call| gradient(b, call, Interpolation::Cubic),
    ),
];

/// A constant height and width.
pub(super) fn height_and_width(b: &mut Builder, size: Val) -> Result<[usize; 2]> {
    let [height, width] = *crate::shared::numbers_in(b, size)? else {
        bail!(Shape, "the size must be a height and a width")
    };
    Ok([height, width])
}

/// How the node resizes rows and columns, and the shape that results.
fn axes(b: &mut Builder, call: &Call<'_>) -> Result<(Axis, Axis, [usize; 4])> {
    let [batch, height, width, channels] = sizes_of(b, call[0], "the images")?;
    let to = height_and_width(b, call[1])?;
    Ok((Axis::new(call, height, to[0])?, Axis::new(call, width, to[1])?, [batch, to[0], to[1], channels]))
}

pub fn bilinear(b: &mut Builder, call: &Call<'_>) -> Result<Val> {
    let (down, across, shape) = axes(b, call)?;
    let x = readable(b, call[0])?;
    if shape == b.dims(x) || b.len(x) == 0 {
        let x = b.reshape(x, &shape)?;
        return b.cast(x, DType::F32);
    }
    byte_size(DType::F32, &shape)?;
    blend_pixels(b, x, down.table(Axis::between)?, across.table(Axis::between)?)
}

/// The float32 images whose pixels lie between these rows and columns of `x`, which is [`readable`] and not empty.
pub fn blend_pixels(b: &mut Builder, x: Val, rows: Table<Between>, columns: Table<Between>) -> Result<Val> {
    let [batch, height, width, channels] = sizes_of(b, x, "the images")?;
    let shape = [batch, rows.len(), columns.len(), channels];
    let line = byte_size(DType::F32, &shape[2..])? / size_of::<f32>();
    let kernel = with_type!(b.dtype(x), T in [u8, f32] => Kernel::new(move |io| {
        // An even and an odd row of the input are kept stretched, since neighbouring outputs share them.
        let x = io.input::<T>(0)?;
        let stretched = [io.scratch(line)?, io.scratch(line)?];
        let mut kept = [None; 2];
        for (number, out) in io.output::<f32>()?.chunks_exact_mut(line).enumerate() {
            let Between { low, high, fraction } = rows[number % rows.len()];
            let [low, high] = [low, high].map(|row| number / rows.len() * height + row);
            for row in [low, high] {
                if kept[row % 2] != Some(row) {
                    kept[row % 2] = Some(row);
                    stretch(stretched[row % 2], &x[row * width * channels..], &columns, channels);
                }
            }
            vectorised(#[inline(always)] || mix(out, stretched[low % 2], stretched[high % 2], fraction));
        }
        Ok(())
    }));
    b.kernel1(kernel.scratch(2 * (line * size_of::<f32>() + 16)), &[x], DType::F32, &shape)
}

fn nearest(b: &mut Builder, call: &Call<'_>) -> Result<Val> {
    let (down, across, shape) = axes(b, call)?;
    let x = call[0];
    if shape == b.dims(x) || b.bytes(x) == 0 {
        return b.reshape(x, &shape);
    }
    pick_pixels(b, x, down.table(Axis::nearest)?, across.table(Axis::nearest)?)
}

/// The images that have these rows and columns of `x`, which is not empty.
pub fn pick_pixels(b: &mut Builder, x: Val, rows: Table<usize>, columns: Table<usize>) -> Result<Val> {
    let [batch, height, width, channels] = sizes_of(b, x, "the images")?;
    let shape = [batch, rows.len(), columns.len(), channels];
    let pixel = channels * b.dtype(x).size();
    let kernel = Kernel::new(move |io| {
        let x = io.raw_input::<u8>(0)?;
        let out = io.output::<u8>()?;
        let line = columns.len() * pixel;
        let mut previous = None;
        for number in 0..batch * rows.len() {
            let row = number / rows.len() * height + rows[number % rows.len()];
            let start = number * line;
            let is_repeat = previous == Some(row);
            previous = Some(row);
            if is_repeat {
                out.copy_within(start - line..start, start);
                continue;
            }
            let x = &x[row * width * pixel..];
            let out = &mut out[start..][..line];
            with_small!(pixel in [1, 3, 4, 12] => for (out, column) in out.chunks_exact_mut(pixel).zip(&*columns) {
                out.copy_from_slice(&x[column * pixel..][..pixel]);
            });
        }
        Ok(())
    });
    b.kernel1(kernel, &[x], b.dtype(x), &shape)
}

/// Multiplies `[outer, from, inner]` by a sparse matrix, which gives `[outer, to, inner]`.
fn weighted_sums<T, Sum>(taps: Table<Tap>, from: usize, to: usize, inner: usize) -> Kernel
where
    T: Element,
    Sum: Pod + From<T> + From<f32> + AddAssign + Mul<Output = Sum>,
{
    Kernel::new(move |io| {
        let x = io.input::<T>(0)?;
        let out = io.output::<Sum>()?;
        for (x, out) in x.chunks_exact(from * inner).zip(out.chunks_exact_mut(to * inner)) {
            out.fill(Sum::zeroed());
            with_small!(inner in [1, 3] => for tap in &*taps {
                let pairs = out[tap.to * inner..][..inner].iter_mut().zip(&x[tap.from * inner..][..inner]);
                pairs.for_each(|(sum, &x)| *sum += Sum::from(x) * Sum::from(tap.weight));
            });
        }
        Ok(())
    })
}

/// Resizes axis `number` of `x` by a weighted sum, or, `backwards`, by the transpose of that sum.
fn resample(b: &mut Builder, x: Val, number: usize, axis: Axis, method: Interpolation, backwards: bool) -> Result<Val> {
    let mut taps = axis.taps(method)?;
    if backwards {
        taps.items.iter_mut().for_each(|tap| std::mem::swap(&mut tap.from, &mut tap.to));
    }
    weigh_pixels(b, x, number, if backwards { axis.from } else { axis.to }, taps)
}

/// Gives axis `number` of `x`, which is uint8, float32 or float64, `to` pixels that are the sums of their taps.
pub fn weigh_pixels(b: &mut Builder, x: Val, number: usize, to: usize, taps: Table<Tap>) -> Result<Val> {
    let mut shape = b.shape(x);
    let dtype = if b.dtype(x) == DType::F64 { DType::F64 } else { DType::F32 };
    let from = shape[number];
    let inner = shape[number + 1..].iter().product::<usize>();
    shape[number] = to;
    if b.len(x) == 0 {
        return b.full(dtype, &shape, 0.0);
    }
    let kernel = match b.dtype(x) {
        DType::U8 => weighted_sums::<u8, f32>(taps, from, to, inner),
        DType::F32 => weighted_sums::<f32, f32>(taps, from, to, inner),
        _ => weighted_sums::<f64, f64>(taps, from, to, inner),
    };
    b.kernel1(kernel, &[x], dtype, &shape)
}

/// Resamples both axes. The pass along the width is the slower, so it gets the image with fewer rows.
fn resample_both(b: &mut Builder, x: Val, axes: [Axis; 2], method: Interpolation, backwards: bool) -> Result<Val> {
    let order = if (axes[0].to < axes[0].from) != backwards { [1, 2] } else { [2, 1] };
    order.into_iter().try_fold(x, |x, number| resample(b, x, number, axes[number - 1], method, backwards))
}

fn separable(b: &mut Builder, call: &Call<'_>, method: Interpolation) -> Result<Val> {
    let (down, across, _) = axes(b, call)?;
    let x = readable(b, call[0])?;
    resample_both(b, x, [down, across], method, false)
}

fn gradient(b: &mut Builder, call: &Call<'_>, method: Interpolation) -> Result<Val> {
    let [_, height, width, _] = sizes_of(b, call[0], "the gradient")?;
    let (from, dtype) = if matches!(method, Interpolation::Nearest) {
        (height_and_width(b, call[1])?, b.dtype(call[0]))
    } else {
        let [_, from @ .., _] = sizes_of::<4>(b, call[1], "the original image")?;
        (from, b.dtype(call[1]))
    };
    let axes = [Axis::new(call, from[0], height)?, Axis::new(call, from[1], width)?];
    let grad = as_float(b, call[0])?;
    let image = resample_both(b, grad, axes, method, true)?;
    b.cast(image, dtype)
}
