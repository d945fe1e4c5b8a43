//! Quantisation, and the products and convolutions of quantised tensors.

mod codes;
mod gguf;
mod products;

pub use codes::Grid;
pub use products::{Weights, integer_matmul, joint_scale, left_codes, requantise, right_codes};

use super::{Row, multi, op};
use crate::Call;
use crate::math::wide_float;
use crate::shared::expect_shape;
use base::error::{Result, ensure};
use base::tensor::{self, DType};
use codes::{Levels, along, single};
use ir::{Builder, Dynamic, Val, Vals};
use products::integer_conv;

pub const OPS: &[Row] = &[
    op("QuantizeLinear@10-12(x, y_scale, y_zero_point?) -> (y)", quantise),
    op("QuantizeLinear@13-18(x, y_scale, y_zero_point?) -> (y) {axis=1}", quantise),
    // `saturate` only concerns floats of 8 bits.
    op("QuantizeLinear@19-20(x, y_scale, y_zero_point?) -> (y) {axis=1, saturate=1}", quantise),
    op(
        "QuantizeLinear@21-22(x, y_scale, y_zero_point?) -> (y) {axis=1, block_size=0, output_dtype=0, saturate=1}",
        quantise,
    )
    .narrow(),
    op(
        "QuantizeLinear@23(x, y_scale, y_zero_point?) -> (y) {axis=1, block_size=0, output_dtype=0, precision=0, \
         saturate=1}",
        quantise,
    )
    .narrow(),
    op("DequantizeLinear@10-12(x, x_scale, x_zero_point?) -> (y)", dequantise),
    op("DequantizeLinear@13-20(x, x_scale, x_zero_point?) -> (y) {axis=1}", dequantise),
    op("DequantizeLinear@21-22(x, x_scale, x_zero_point?) -> (y) {axis=1, block_size=0}", dequantise).narrow(),
    op("DequantizeLinear@23(x, x_scale, x_zero_point?) -> (y) {axis=1, block_size=0, output_dtype=0}", dequantise)
        .narrow(),
    op("DequantizePacked@29(x) -> (y) {format, output_dtype=1, shape}", gguf::dequantise_packed),
    multi("DynamicQuantizeLinear@11(x) -> (y, y_scale, y_zero_point)", |b, c| {
        let Dynamic { codes, scale, zero, .. } = b.quantise_dynamically(c[0])?;
        Ok(Vals::from_slice(&[codes, scale, zero]))
    }),
    op("MatMulInteger@10(A, B, a_zero_point?, b_zero_point?) -> (Y)", |b, c| {
        let left = left_codes(b, c[0], c.optional(2))?;
        let right = right_codes(b, c[1], c.optional(3))?;
        integer_matmul(b, left, right)
    }),
    op("QLinearMatMul@10(a, a_scale, a_zero_point, b, b_scale, b_zero_point, y_scale, y_zero_point) -> (y)", |b, c| {
        let left = left_codes(b, c[0], Some(c[2]))?;
        let right = right_codes(b, c[3], Some(c[5]))?;
        let sums = integer_matmul(b, left, right)?;
        let scale = joint_scale(b, (c[0], c[1]), (c[3], c[4]))?;
        let grid = Grid::at(b, c, 6)?;
        requantise(b, sums, scale, grid, b.dtype(c[0]))
    }),
    op(
        "ConvInteger@10(x, w, x_zero_point?, w_zero_point?) -> (y) {auto_pad='NOTSET', dilations, group=1, \
         kernel_shape, pads, strides}",
        |b, c| integer_conv(b, c, (c[0], c.optional(2)), (c[1], c.optional(3))),
    ),
    op(
        "QLinearConv@10(x, x_scale, x_zero_point, w, w_scale, w_zero_point, y_scale, y_zero_point, B?) -> (y) \
         {auto_pad='NOTSET', dilations, group=1, kernel_shape, pads, strides}",
        |b, c| quantised_conv(b, c, c[0]),
    ),
];

/// An integer attribute that only some opsets have, unless it is absent or zero.
fn nonzero(c: &Call<'_>, name: &str) -> Result<Option<i64>> {
    Ok(c.int_if_given(name)?.filter(|&value| value != 0))
}

/// Does elementwise `work` on the first input with the grid of the next two: one for all, for an axis, or for blocks.
fn on_grid(b: &mut Builder, c: &Call<'_>, work: impl FnOnce(&mut Builder, Val, Grid) -> Result<Val>) -> Result<Val> {
    let grid = Grid { scale: c[1], zero: c.optional(2) };
    let block_size = nonzero(c, "block_size")?;
    ensure!(block_size.is_none_or(|size| size > 0), InvalidArgument, "attribute \"block_size\" is negative");
    if b.len(grid.scale) == 1 || !c.has("axis") {
        let grid = grid.map(b, single)?;
        return work(b, c[0], grid);
    }
    let axis = tensor::axis(c.int("axis")?, b.rank(c[0]))?;
    if let Some(size) = block_size {
        return grid.by_blocks(b, c[0], axis, size as usize, work);
    }
    let grid = grid.map(b, |b, parameter| along(b, parameter, c[0], axis))?;
    work(b, c[0], grid)
}

/// The levels that a dtype's number stands for. Those of fewer than 8 bits are held in bytes.
fn levels_numbered(number: i64) -> Result<Levels> {
    match super::narrow_dtype(number) {
        Some((dtype, bits)) => Ok(Levels { dtype, bits }),
        None => Levels::of(super::dtype(number)?),
    }
}

fn output_levels(b: &Builder, c: &Call<'_>) -> Result<Levels> {
    let named = nonzero(c, "output_dtype")?.map(levels_numbered).transpose()?;
    let Some(zero) = c.optional(2) else { return named.map_or(Levels::of(DType::U8), Ok) };
    let whole = Levels::of(b.dtype(zero))?;
    let levels = Levels { bits: c.bits(2).unwrap_or(whole.bits), ..whole };
    let agrees = named.is_none_or(|named| named.dtype == levels.dtype);
    ensure!(agrees, DType, "attribute \"output_dtype\" differs from the dtype of the zero point");
    Ok(named.unwrap_or(levels))
}

pub fn quantise(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let levels = output_levels(b, c)?;
    let precision = match nonzero(c, "precision")? {
        Some(number) => super::dtype(number)?,
        None if b.dtype(c[1]).is_integer() => DType::F64,
        None => b.dtype(c[1]),
    };
    on_grid(b, c, |b, x, grid| {
        let x = b.cast(x, precision)?;
        let scale = b.cast(grid.scale, precision)?;
        let steps = b.div(x, scale)?;
        levels.encode(b, steps, grid.zero)
    })
}

pub fn dequantise(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let dtype = nonzero(c, "output_dtype")?.map_or(Ok(b.dtype(c[1])), super::dtype)?;
    ensure!(dtype.is_float(), DType, "the result is a float, not {dtype}");
    on_grid(b, c, |b, codes, grid| {
        let real = grid.decode(b, codes)?;
        b.cast(real, dtype)
    })
}

/// QLinearConv, with `x` in place of its first input.
pub fn quantised_conv(b: &mut Builder, c: &Call<'_>, x: Val) -> Result<Val> {
    let mut sums = integer_conv(b, c, (x, Some(c[2])), (c[3], Some(c[5])))?;
    if let Some(bias) = c.optional(8) {
        expect_shape(b, bias, "B", &[b.size(sums, 1)])?;
        let bias = along(b, bias, sums, 1)?;
        sums = b.add(sums, bias)?;
    }
    let x_scale = single(b, c[1]).and_then(|scale| wide_float(b, scale))?;
    let w_scale = along(b, c[4], sums, 1).and_then(|scale| wide_float(b, scale))?;
    let scale = b.mul(x_scale, w_scale)?;
    let grid = Grid::at(b, c, 6)?;
    requantise(b, sums, scale, grid, b.dtype(x))
}
