//! Adjusting an image's colours.

use crate::math::reduce::mean;
use crate::shared::as_float;
use crate::{Call, OpDef, op};
use base::error::{Result, ensure};
use ir::{Builder, Val, calc};

pub const OPS: &[OpDef] =
    &[op("AdjustContrastv2(images: T, contrast_factor: float32) -> (output: T) {T=float32}", contrast)];

fn contrast(b: &mut Builder, call: &Call<'_>) -> Result<Val> {
    let x = as_float(b, call[0])?;
    let rank = b.rank(call[0]);
    ensure!(rank >= 3, Shape, "the images must have at least three axes");
    let mean = mean(b, x, &[rank - 3, rank - 2], true)?;
    let factor = b.reshape(call[1], &[])?;
    let factor = b.cast(factor, b.dtype(x))?;
    let y = calc!(b, Add(Mul(Sub(x, mean), factor), mean))?;
    b.cast(y, b.dtype(call[0]))
}
