//! Adjusting an image's colours.

use crate::error::{Result, ensure};
use crate::ir::{Builder, Val};
use crate::kernels::{Func, Reducer};
use crate::ops::nn::as_float;
use crate::ops::{Call, OpDef, op};

pub const OPS: &[OpDef] =
    &[op("AdjustContrastv2(images: T, contrast_factor: float32) -> (output: T) {T=float32}", contrast)];

fn contrast(b: &mut Builder, call: &Call<'_>) -> Result<Val> {
    let (x, rank) = (as_float(b, call[0])?, b.rank(call[0]));
    ensure!(rank >= 3, Shape, "the images must have at least three axes");
    let (axes, factor) = ([rank - 3, rank - 2], b.reshape(call[1], &[])?);
    let (sums, pixels) = (b.reduce(Reducer::Sum, x, &axes, true)?, b.dims(x)[axes[0]] * b.dims(x)[axes[1]]);
    let (mean, factor) = (b.with(Func::Div, sums, pixels as f64)?, b.cast(factor, b.dtype(x))?);
    let centred = b.sub(x, mean)?;
    let scaled = b.mul(centred, factor)?;
    let y = b.add(scaled, mean)?;
    b.cast(y, b.dtype(call[0]))
}
