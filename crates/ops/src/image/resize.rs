//! Resizing, and its gradients.

use super::pixels::{Sides, blend_pixels, blends, pick_pixels, picks, weigh_pixels, weights};
use super::sampling::{Alignment, Interpolation, Tap, readable};
use super::upsample::{upsample, whole_factors};
use crate::shared::{as_float, axes_of};
use crate::{Call, OpDef, op};
use base::error::{Result, bail};
use base::tensor::DType;
use ir::{Builder, Size, Val, check_shape};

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

pub(super) fn height_and_width(b: &mut Builder, size: Val) -> Result<[Size; 2]> {
    let [height, width] = *b.shape_in(size)? else { bail!(Shape, "the size must be a height and a width") };
    Ok([height, width])
}

/// How a node resizes the height and the width.
struct Resizing {
    axes: [Sides; 2],
    alignment: Alignment,
}

impl Resizing {
    fn new(call: &Call<'_>, from: [Size; 2], to: [Size; 2]) -> Result<Self> {
        let axes = [[from[0], to[0]], [from[1], to[1]]];
        Ok(Self { axes, alignment: Alignment::of(call, axes)? })
    }

    fn of(b: &mut Builder, call: &Call<'_>) -> Result<Self> {
        let [batch, height, width, channels] = axes_of(b, call[0], "the images")?;
        let to = height_and_width(b, call[1])?;
        let resizing = Self::new(call, [height, width], to)?;
        check_shape(DType::U8, &[batch, to[0], to[1], channels])?;
        Ok(resizing)
    }

    /// The factors, if [`upsample`] can do the work. They are 1 if there is none to do.
    fn factors(&self) -> Option<[usize; 2]> {
        if self.axes.iter().all(|[from, to]| from == to) {
            return Some([1; 2]);
        }
        whole_factors(&self.axes).filter(|_| !self.alignment.align_corners).map(|factors| [factors[0], factors[1]])
    }

    /// Resizes both axes by weighted sums, or, `backwards`, by the transposes of those.
    fn resample(&self, b: &mut Builder, mut x: Val, method: Interpolation, backwards: bool) -> Result<Val> {
        let Self { axes, alignment } = *self;
        // The pass along the width is the slower, so it gets the image with fewer rows.
        let shrinks = axes[0][1].estimate() < axes[0][0].estimate();
        for axis in if shrinks != backwards { [0, 1] } else { [1, 0] } {
            let [from, to] = axes[axis];
            let room = to * 4 + if matches!(method, Interpolation::Area) { from } else { Size::ZERO };
            let weights = weights(b, axes[axis], room, move |sides, list| {
                let turned = |tap: Tap| if backwards { Tap { from: tap.to, to: tap.from, ..tap } } else { tap };
                alignment.along(sides).taps(method, &mut |tap| list(turned(tap)));
            })?;
            x = weigh_pixels(b, x, axis + 1, if backwards { from } else { to }, weights)?;
        }
        Ok(x)
    }
}

pub fn bilinear(b: &mut Builder, call: &Call<'_>) -> Result<Val> {
    let resizing = Resizing::of(b, call)?;
    let alignment = resizing.alignment;
    let mut x = readable(b, call[0])?;
    if let Some(factors) = resizing.factors() {
        x = b.cast(x, DType::F32)?;
        let centre = if alignment.half_pixel { 0.5 } else { 0.0 };
        for (axis, factor) in factors.into_iter().enumerate().rev() {
            x = upsample(b, x, axis + 1, factor, |phase| (phase as f64 + centre) / factor as f64 - centre)?;
        }
        return Ok(x);
    }
    let [rows, columns] =
        resizing.axes.map(|sides| blends(b, sides, move |sides, pixel| alignment.along(sides).position(pixel)));
    blend_pixels(b, x, [rows?, columns?])
}

fn nearest(b: &mut Builder, call: &Call<'_>) -> Result<Val> {
    let resizing = Resizing::of(b, call)?;
    let alignment = resizing.alignment;
    // A scale that rounds down can put the first of a pixel's copies in the pixel before.
    let repeats = |&factor: &usize| alignment.half_pixel || f64::from(1.0 / factor as f32) * factor as f64 >= 1.0;
    if let Some([down, across]) = resizing.factors().filter(|factors| factors.iter().all(repeats)) {
        let wide = upsample(b, call[0], 2, across, |_| 0.0)?;
        return upsample(b, wide, 1, down, |_| 0.0);
    }
    let [rows, columns] =
        resizing.axes.map(|sides| picks(b, sides, move |sides, pixel| alignment.along(sides).nearest(pixel)));
    pick_pixels(b, call[0], [rows?, columns?])
}

fn separable(b: &mut Builder, call: &Call<'_>, method: Interpolation) -> Result<Val> {
    let resizing = Resizing::of(b, call)?;
    let x = readable(b, call[0])?;
    resizing.resample(b, x, method, false)
}

fn gradient(b: &mut Builder, call: &Call<'_>, method: Interpolation) -> Result<Val> {
    let [_, to @ .., _] = axes_of::<4>(b, call[0], "the gradient")?;
    let (from, dtype) = if matches!(method, Interpolation::Nearest) {
        (height_and_width(b, call[1])?, b.dtype(call[0]))
    } else {
        let [_, from @ .., _] = axes_of::<4>(b, call[1], "the original image")?;
        (from, b.dtype(call[1]))
    };
    let resizing = Resizing::new(call, from, to)?;
    let grad = as_float(b, call[0])?;
    let image = resizing.resample(b, grad, method, true)?;
    b.cast(image, dtype)
}
