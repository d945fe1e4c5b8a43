//! Where a resized image's pixels come from, along one axis. Positions are float32, as in TensorFlow, so that those
//! close to a pixel's edge fall on the same side.

use super::pixels::Sides;
use crate::Call;
use base::error::{Result, ensure};
use base::limits;
use base::tensor::DType;
use ir::{Builder, Size, Val, require};

/// An axis of `from` pixels that becomes one of `to`.
#[derive(Clone, Copy)]
pub struct Axis {
    from: usize,
    to: usize,
    scale: f32,
    align_corners: bool,
    half_pixel: bool,
}

/// A position between two pixels.
#[derive(Clone, Copy)]
pub struct Between {
    pub low: usize,
    pub high: usize,
    pub fraction: f32,
}

impl Between {
    /// The neighbours of `position` on an axis of `len` pixels.
    pub fn new(position: f32, len: usize) -> Self {
        let low = (position as usize).min(len - 1);
        let fraction = (position - low as f32).max(0.0);
        Self { low, high: (low + usize::from(fraction > 0.0)).min(len - 1), fraction }
    }
}

/// A fraction of one pixel that is added to another.
pub struct Tap {
    pub from: usize,
    pub to: usize,
    pub weight: f32,
}

#[derive(Clone, Copy)]
pub enum Interpolation {
    Nearest,
    Linear,
    Cubic,
    Area,
}

/// How a node lines up the new pixels with the old ones.
#[derive(Clone, Copy)]
pub struct Alignment {
    pub align_corners: bool,
    pub half_pixel: bool,
}

impl Alignment {
    /// That of a node which resizes these axes.
    pub fn of(call: &Call<'_>, axes: [Sides; 2]) -> Result<Self> {
        for [from, to] in axes {
            for side in [from, to] {
                require!(side.at_least(1), InvalidArgument, "an axis of size {from} cannot be resized to {to}");
            }
            [to, from].into_iter().try_for_each(check_side)?;
        }
        let align_corners =
            call.flag(if call.has("align_corners") { "align_corners" } else { "resize_align_corners" })?;
        let half_pixel = call.has("half_pixel_centers") && call.flag("half_pixel_centers")?;
        ensure!(!(align_corners && half_pixel), InvalidArgument, "align_corners excludes half_pixel_centers");
        Ok(Self { align_corners, half_pixel })
    }

    pub fn along(self, [from, to]: [usize; 2]) -> Axis {
        let Self { align_corners, half_pixel } = self;
        let corner = usize::from(align_corners && from > 1 && to > 1);
        Axis { from, to, scale: (from - corner) as f32 / (to - corner) as f32, align_corners, half_pixel }
    }
}

impl Axis {
    pub fn position(self, pixel: usize) -> f32 {
        if self.half_pixel { (pixel as f32 + 0.5) * self.scale - 0.5 } else { pixel as f32 * self.scale }
    }

    pub fn nearest(self, pixel: usize) -> usize {
        let position = (pixel as f32 + if self.half_pixel { 0.5 } else { 0.0 }) * self.scale;
        (if self.align_corners { position.round() } else { position } as usize).min(self.from - 1)
    }

    /// Four pixels with the weights of Keys' cubic, at an offset rounded to TensorFlow's table of 1024 steps.
    fn cubic(self, pixel: usize) -> [(usize, f32); 4] {
        let position = self.position(pixel);
        let a = if self.half_pixel { -0.5 } else { -0.75 };
        let offset = f64::from(((position - position.floor()) * 1024.0).round_ties_even()) / 1024.0;
        let taps = [-1, 0, 1, 2].map(|step| {
            let at = position.floor() as isize + step;
            let x = (step as f64 - offset).abs();
            let weight = keys_cubic(x, a);
            let inside = at.clamp(0, self.from as isize - 1);
            (inside as usize, if self.half_pixel && inside != at { 0.0 } else { weight as f32 })
        });
        let total: f32 = taps.iter().map(|(_, weight)| weight).sum();
        taps.map(|(at, weight)| (at, if self.half_pixel && total != 0.0 { weight / total } else { weight }))
    }

    /// The resizing as a sparse matrix.
    pub fn taps(self, method: Interpolation, list: &mut dyn FnMut(Tap)) {
        for to in 0..self.to {
            let mut add = |(from, weight)| list(Tap { from, to, weight });
            match method {
                Interpolation::Nearest => add((self.nearest(to), 1.0)),
                Interpolation::Linear => {
                    let Between { low, high, fraction } = Between::new(self.position(to), self.from);
                    [(low, 1.0 - fraction), (high, fraction)].into_iter().for_each(add);
                }
                Interpolation::Cubic => self.cubic(to).into_iter().for_each(add),
                Interpolation::Area => {
                    let (start, end) = (self.position(to), self.position(to + 1));
                    for at in start as usize..end.ceil() as usize {
                        let covered = end.min(at as f32 + 1.0) - start.max(at as f32);
                        add((at.min(self.from - 1), covered / self.scale));
                    }
                }
            }
        }
    }
}

pub fn check_side(pixels: impl Into<Size>) -> Result<()> {
    let (pixels, most) = (pixels.into(), limits::IMAGE_SIDE);
    require!(pixels.at_most(most), Limit, "a side of {pixels} is past the limit of {most} pixels");
    Ok(())
}

/// The weight that Keys' cubic, with the parameter `a`, gives to a pixel at a distance `x` of 0 to 2.
pub fn keys_cubic(x: f64, a: f64) -> f64 {
    if x <= 1.0 { ((a + 2.0) * x - a - 3.0) * x * x + 1.0 } else { a * (((x - 5.0) * x + 8.0) * x - 4.0) }
}

/// The value a `fraction` of the way from `low` to `high`. It is exact where the two are equal.
#[inline(always)]
pub fn blend(low: f32, high: f32, fraction: f32) -> f32 {
    low + (high - low) * fraction
}

/// The [`blend`] of each pair.
#[inline(always)]
pub fn mix<T: Copy + Into<f32>>(out: &mut [f32], low: &[T], high: &[T], fraction: f32) {
    let (low, high) = (&low[..out.len()], &high[..out.len()]);
    // A zip is not always inlined, and a call costs more than a pixel.
    for (at, out) in out.iter_mut().enumerate() {
        *out = blend(low[at].into(), high[at].into(), fraction);
    }
}

/// `x` as float32, unless it is uint8: photographs come so, and shrinking one reads little of it.
pub fn readable(b: &mut Builder, x: Val) -> Result<Val> {
    if b.dtype(x) == DType::U8 { Ok(x) } else { b.cast(x, DType::F32) }
}
