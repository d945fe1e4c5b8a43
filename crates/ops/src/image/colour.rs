//! Adjusting an image's colours, and converting them between RGB and HSV.

use crate::math::reduce::mean;
use crate::math::widely;
use crate::shared::as_float;
use crate::{Call, OpDef, op};
use base::error::{Result, ensure};
use ir::{Builder, Size, Val, calc, require};

pub const OPS: &[OpDef] = &[
    op("AdjustContrastv2(images: T, contrast_factor: float32) -> (output: T) {T=float32}", contrast),
    op("AdjustHue(images: T, delta: float32) -> (output: T) {T=float32}", |b, call| {
        each_pixel(b, call[0], |b, rgb| {
            let Colour { hue, greatest, chroma } = Colour::of(b, rgb)?;
            let turn = amount(b, call[1], hue)?;
            let hue = b.add(hue, turn)?;
            Colour { hue: calc!(b, Sub(hue, Floor(hue)))?, greatest, chroma }.rgb(b)
        })
    }),
    op("AdjustSaturation(images: T, scale: float32) -> (output: T) {T=float32}", |b, call| {
        each_pixel(b, call[0], |b, rgb| {
            let colour = Colour::of(b, rgb)?;
            let saturation = colour.saturation(b)?;
            let scale = amount(b, call[1], saturation)?;
            let chroma = calc!(b, Mul(Minimum(Maximum(Mul(saturation, scale), 0.0), 1.0), { colour.greatest }))?;
            Colour { chroma, ..colour }.rgb(b)
        })
    }),
    op("RGBToHSV(images: T) -> (output: T) {T=float32}", |b, call| {
        each_pixel(b, call[0], |b, rgb| {
            let colour = Colour::of(b, rgb)?;
            Ok([colour.hue, colour.saturation(b)?, colour.greatest])
        })
    }),
    op("HSVToRGB(images: T) -> (output: T) {T=float32}", |b, call| {
        each_pixel(b, call[0], |b, [hue, saturation, greatest]| {
            Colour { hue, greatest, chroma: b.mul(saturation, greatest)? }.rgb(b)
        })
    }),
];

/// A scalar input in the dtype of `like`.
fn amount(b: &mut Builder, given: Val, like: Val) -> Result<Val> {
    let given = b.reshape(given, &[])?;
    b.cast(given, b.dtype(like))
}

fn contrast(b: &mut Builder, call: &Call<'_>) -> Result<Val> {
    let x = as_float(b, call[0])?;
    let rank = b.rank(call[0]);
    ensure!(rank >= 3, Shape, "the images must have at least three axes");
    let mean = mean(b, x, &[rank - 3, rank - 2], true)?;
    let factor = amount(b, call[1], x)?;
    let y = calc!(b, Add(Mul(Sub(x, mean), factor), mean))?;
    b.cast(y, b.dtype(call[0]))
}

type Channels = [Val; 3];

fn each_pixel(b: &mut Builder, x: Val, change: impl Fn(&mut Builder, Channels) -> Result<Channels>) -> Result<Val> {
    let channels = b.sizes(x).last().copied().unwrap_or(Size::ZERO);
    require!(channels.equals(3), Shape, "the images must have three channels");
    let axis = b.rank(x) - 1;
    widely(b, x, |b, x| {
        let channels = [b.pick(x, axis, 0)?, b.pick(x, axis, 1)?, b.pick(x, axis, 2)?];
        let changed = change(b, channels)?;
        b.stack(&changed, axis)
    })
}

struct Colour {
    /// In turns, from red.
    hue: Val,
    /// The greatest channel, which HSV calls the value.
    greatest: Val,
    /// The greatest channel less the least.
    chroma: Val,
}

impl Colour {
    fn of(b: &mut Builder, [red, green, blue]: Channels) -> Result<Self> {
        let greatest = calc!(b, Maximum(Maximum(red, green), blue))?;
        let chroma = calc!(b, Sub(greatest, Minimum(Minimum(red, green), blue)))?;
        let (is_red, is_green) = (b.equal(red, greatest)?, b.equal(green, greatest)?);
        let lean = calc!(b, Select(is_red, Sub(green, blue), Select(is_green, Sub(blue, red), Sub(red, green))))?;
        let sixths = b.div(lean, chroma)?;
        let sixths = calc!(b, Select(is_red, sixths, Select(is_green, Add(sixths, 2.0), Add(sixths, 4.0))))?;
        let hue = calc!(b, Select(Less(0.0, chroma), Div(sixths, 6.0), 0.0))?;
        Ok(Self { hue: calc!(b, Select(Less(hue, 0.0), Add(hue, 1.0), hue))?, greatest, chroma })
    }

    fn saturation(&self, b: &mut Builder) -> Result<Val> {
        let Self { greatest, chroma, .. } = *self;
        calc!(b, Select(Less(0.0, greatest), Div(chroma, greatest), 0.0))
    }

    fn rgb(&self, b: &mut Builder) -> Result<Channels> {
        let Self { hue, greatest, chroma } = *self;
        let sixths = calc!(b, Mul(hue, 6.0))?;
        let fades = [
            calc!(b, Sub(2.0, Abs(Sub(sixths, 3.0))))?,
            calc!(b, Sub(Abs(Sub(sixths, 2.0)), 1.0))?,
            calc!(b, Sub(Abs(Sub(sixths, 4.0)), 1.0))?,
        ];
        let [red, green, blue] =
            fades.map(|fade| calc!(b, Sub(greatest, Mul(chroma, Minimum(Maximum(fade, 0.0), 1.0)))));
        Ok([red?, green?, blue?])
    }
}
