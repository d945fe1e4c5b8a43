//! Scaling and shifting images through a filter, which widens to antialias an image that shrinks.

use std::f32::consts::PI;

use super::pixels::{weigh_pixels, weights};
use super::resize::height_and_width;
use super::sampling::{Tap, check_side, keys_cubic, readable};
use crate::shared::{axes_of, expect_shape};
use crate::{Call, OpDef, op};
use base::error::{Result, bail, ensure};
use ir::{Builder, Size, Val};

pub const OPS: &[OpDef] = &[op(
    "ScaleAndTranslate(images: T, size: int32, scale: float32, translation: float32) -> (resized_images: float32) \
     {kernel_type='lanczos3', antialias=true}",
    scale_and_translate,
)];

#[derive(Clone, Copy)]
struct Filter {
    radius: f32,
    /// Of a distance up to the radius, and of the radius.
    weight: fn(f32, f32) -> f32,
}

impl Filter {
    fn named(name: &str) -> Result<Self> {
        let (radius, weight): (f32, fn(f32, f32) -> f32) = match &*name.to_ascii_lowercase() {
            "lanczos1" => (1.0, lanczos),
            "lanczos3" => (3.0, lanczos),
            "lanczos5" => (5.0, lanczos),
            "gaussian" => (1.5, |x, radius| if x < radius { (-2.0 * x * x).exp() } else { 0.0 }),
            "box" => (1.0, |x, _| if x == 0.5 { 0.5 } else { u8::from(x < 0.5).into() }),
            "triangle" => (1.0, |x, _| 1.0 - x),
            "keyscubic" => (2.0, |x, _| keys_cubic(x.into(), -0.5) as f32),
            "mitchellcubic" => (2.0, mitchell_cubic),
            _ => bail!(InvalidArgument, "kernel_type \"{name}\" is not known"),
        };
        Ok(Self { radius, weight })
    }

    /// The table for an axis of `from` pixels that becomes one of `to`. A pixel whose centre falls outside has no taps.
    fn weights(self, b: &mut Builder, [from, to]: [usize; 2], scale: f32, shift: f32, antialias: bool) -> Result<Val> {
        let step = scale.recip();
        let width = if antialias { step.max(1.0) } else { 1.0 };
        let centre = move |pixel: usize| (pixel as f32 + 0.5) * step - step * shift;
        let sources = move |pixel: usize| {
            let (centre, reach) = (centre(pixel), self.radius * width);
            let [first, last] = [(centre - reach - 0.5).ceil(), (centre + reach - 0.5).floor()].map(|it| it as usize);
            if (0.0..=from as f32).contains(&centre) { first.min(from - 1)..last.min(from - 1) + 1 } else { 0..0 }
        };
        let room: usize = (0..to).map(|pixel| sources(pixel).len()).sum();
        weights(b, [from.into(), to.into()], room.into(), move |_, list| {
            for to in 0..to {
                let weight = |source: usize| {
                    let distance = ((source as f32 + 0.5 - centre(to)) * width.recip()).abs();
                    if distance > self.radius { 0.0 } else { (self.weight)(distance, self.radius) }
                };
                let total: f32 = sources(to).map(weight).sum();
                if total.abs() >= 1000.0 * f32::MIN_POSITIVE {
                    sources(to).for_each(|from| list(Tap { from, to, weight: weight(from) / total }));
                }
            }
        })
    }
}

fn lanczos(x: f32, radius: f32) -> f32 {
    if x <= 1e-3 { 1.0 } else { radius * (PI * x).sin() * (PI * x / radius).sin() / (PI * PI * x * x) }
}

/// Mitchell and Netravali's cubic, with both parameters a third.
fn mitchell_cubic(x: f32, _: f32) -> f32 {
    (if x < 1.0 { (21.0 * x - 36.0) * x * x + 16.0 } else { ((36.0 - 7.0 * x) * x - 60.0) * x + 32.0 }) / 18.0
}

fn scale_and_translate(b: &mut Builder, call: &Call<'_>) -> Result<Val> {
    let [_, from @ .., _] = axes_of::<4>(b, call[0], "the images")?;
    let from = from.map(Size::number);
    let to = height_and_width(b, call[1])?.map(Size::number);
    ensure!(!from.contains(&0) && !to.contains(&0), InvalidArgument, "the images or their results have no pixels");
    from.into_iter().chain(to).try_for_each(check_side)?;
    expect_shape(b, call[2], "the scale", &[2])?;
    expect_shape(b, call[3], "the translation", &[2])?;
    let (scales, shifts) = (b.tensor(call[2])?, b.tensor(call[3])?);
    let (scales, shifts) = (scales.values::<f32>()?, shifts.values::<f32>()?);
    ensure!(scales.iter().all(|&scale| scale > 0.0), InvalidArgument, "the scale {scales:?} is not positive");
    let filter = Filter::named(call.text("kernel_type")?)?;
    let mut x = readable(b, call[0])?;
    // The pass along the width is the slower, so it gets the image with fewer rows.
    for axis in if to[0] < from[0] { [0, 1] } else { [1, 0] } {
        let taps = filter.weights(b, [from[axis], to[axis]], scales[axis], shifts[axis], call.flag("antialias")?)?;
        x = weigh_pixels(b, x, axis + 1, to[axis].into(), taps)?;
    }
    Ok(x)
}
