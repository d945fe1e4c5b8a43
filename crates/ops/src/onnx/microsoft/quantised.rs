//! What ONNX Runtime's quantiser writes.

use super::super::pooling::average;
use super::super::quantised::{
    Grid, Weights, integer_matmul, joint_scale, left_codes, quantised_conv, requantise, right_codes,
};
use crate::Call;
use crate::math::matmul::transposed;
use crate::math::reduce::mean;
use crate::math::softmax::softmax;
use crate::shared::axes_of;
use base::error::{Result, ensure};
use base::tensor::{self, Shape};
use ir::{Builder, Val, Vals, calc};
use kernels::Func;

/// The real numbers of the input at `position`, which its scale and its zero point follow.
fn decoded(b: &mut Builder, c: &Call<'_>, position: usize) -> Result<Val> {
    Grid::at(b, c, position + 1)?.decode(b, c[position])
}

/// Applies `formula` to the real numbers of the first input.
pub fn unary(b: &mut Builder, c: &Call<'_>, formula: impl FnOnce(&mut Builder, Val) -> Result<Val>) -> Result<Val> {
    let x = decoded(b, c, 0)?;
    let y = formula(b, x)?;
    Grid::at(b, c, 3)?.encode(b, y, b.dtype(c[0]))
}

pub fn binary(b: &mut Builder, c: &Call<'_>, func: Func) -> Result<Val> {
    let operands = [decoded(b, c, 0)?, decoded(b, c, 3)?];
    let result = b.map(func, &operands)?;
    Grid::at(b, c, 6)?.encode(b, result, b.dtype(c[0]))
}

pub fn select(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let chosen = calc!(b, Select({ c[0] }, { decoded(b, c, 1)? }, { decoded(b, c, 4)? }))?;
    Grid::at(b, c, 7)?.encode(b, chosen, b.dtype(c[1]))
}

pub fn concat(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let count = c.inputs.len();
    ensure!(count > 2 && count % 3 == 2, InvalidArgument, "each input needs a scale and a zero point");
    let grid = Grid::at(b, c, 0)?;
    let piece = |position: usize| {
        if (c[position + 1], c[position + 2]) == (c[0], c[1]) {
            return Ok(c[position]);
        }
        let real = decoded(b, c, position)?;
        grid.encode(b, real, b.dtype(c[1]))
    };
    let pieces = (2..count).step_by(3).map(piece).collect::<Result<Vals>>()?;
    b.concat(&pieces, tensor::axis(c.int("axis")?, b.rank(c[2]))?)
}

/// The attribute `opset` says which Softmax it stands for.
pub fn quantised_softmax(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let rank = b.rank(c[0]);
    let first = tensor::axis(c.int("axis")?, rank)?;
    let axes: Shape = (first..if c.int("opset")? < 13 { rank } else { first + 1 }).collect();
    unary(b, c, |b, x| softmax(b, x, &axes))
}

/// Applies a layer that takes channels first to an image that has them where the node says.
fn channels_first(
    b: &mut Builder,
    c: &Call<'_>,
    image: Val,
    layer: impl FnOnce(&mut Builder, Val) -> Result<Val>,
) -> Result<Val> {
    let rank = b.rank(image);
    ensure!(rank >= 3, Shape, "an image has at least 3 axes, not {rank}");
    let channels = if c.is_set("channels_last")? { rank - 1 } else { 1 };
    let image = b.move_axis(image, channels, 1)?;
    let result = layer(b, image)?;
    b.move_axis(result, 1, channels)
}

pub fn conv(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    channels_first(b, c, c[0], |b, image| quantised_conv(b, c, image))
}

pub fn average_pool(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    unary(b, c, |b, x| channels_first(b, c, x, |b, image| average(b, &Call { inputs: &[image], ..*c })))
}

pub fn global_average_pool(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let axes: Shape = (2..b.rank(c[0])).collect();
    unary(b, c, |b, x| channels_first(b, c, x, |b, image| mean(b, image, &axes, true)))
}

/// It gives floats if it has no scale for its output.
pub fn gemm(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    axes_of::<2>(b, c[0], "A")?;
    axes_of::<2>(b, c[3], "B")?;
    let (x, y) = (transposed(b, c[0], c.is_set("transA")?)?, transposed(b, c[3], c.is_set("transB")?)?);
    let (left, right) = (left_codes(b, x, Some(c[2]))?, right_codes(b, y, Some(c[5]))?);
    let mut sums = integer_matmul(b, left, right)?;
    if let Some(bias) = c.optional(6) {
        let bias = b.broadcast(bias, &b.sizes(sums))?;
        sums = b.add(sums, bias)?;
    }
    let scale = joint_scale(b, (x, c[1]), (y, c[4]))?;
    let scale = calc!(b, Mul(scale, { c.float("alpha")? }))?;
    if c.optional(7).is_none() {
        ensure!(c.optional(8).is_none(), InvalidArgument, "y_zero_point needs y_scale");
        return Grid { scale, zero: None }.decode(b, sums);
    }
    let grid = Grid::at(b, c, 7)?;
    requantise(b, sums, scale, grid, b.dtype(x))
}

pub fn matmul_to_float(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let weights = Weights::quantised(b, c[1], c[3], c.optional(5))?;
    let product = weights.apply_to_codes(b, c[0], Grid { scale: c[2], zero: c.optional(4) }, c.optional(6))?;
    b.cast(product, b.dtype(c[2]))
}

pub fn dynamic_matmul(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    Weights::quantised(b, c[1], c[2], c.optional(3))?.apply(b, c[0], c.optional(4))
}
