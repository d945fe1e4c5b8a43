//! Products and convolutions of codes.

use super::super::convolution::conv_of_codes;
use super::super::products::{matmul, with_vectors};
use super::codes::{Grid, along, single};
use crate::Call;
use crate::math::wide_float;
use base::error::{Result, ensure, error};
use base::tensor::{DType, Dims};
use ir::{Builder, Codes, Dynamic, Val, calc, require};

fn checked(b: &Builder, codes: Val, zero: Option<Val>) -> Result<Codes> {
    let dtype = b.same_dtype(&[codes, zero.unwrap_or(codes)])?;
    ensure!(matches!(dtype, DType::I8 | DType::U8), DType, "expected int8 or uint8, not {dtype}");
    Ok(Codes { codes, zero })
}

/// The left side of a product, whose zero point may be one for each row.
pub fn left_codes(b: &mut Builder, codes: Val, zero: Option<Val>) -> Result<Codes> {
    let zero = zero.map(|zero| for_rows(b, zero, codes)).transpose()?;
    checked(b, codes, zero)
}

/// The right side of a product, whose zero point may be one for each column.
pub fn right_codes(b: &mut Builder, codes: Val, zero: Option<Val>) -> Result<Codes> {
    let zero = zero.map(|zero| for_columns(b, zero, codes)).transpose()?;
    checked(b, codes, zero)
}

/// A parameter of `matrices` that may differ along the `kept` last but one or last axis, and not along `summed`.
fn outside_sum(b: &mut Builder, parameter: Val, matrices: Val, [kept, summed]: [usize; 2]) -> Result<Val> {
    let rank = b.rank(matrices);
    if b.is_single(parameter) || rank < 2 {
        return single(b, parameter);
    }
    if b.rank(parameter) == 1 {
        return along(b, parameter, matrices, rank - kept);
    }
    let shape = b.sizes(parameter);
    require!(
        shape[shape.len() - summed].equals(1),
        Shape,
        "a scale or zero point {} varies within a sum",
        Dims(&shape)
    );
    b.broadcast(parameter, &b.sizes(matrices))?;
    Ok(parameter)
}

/// A scale or a zero point of a left side, so that it broadcasts to that and to the product.
pub fn for_rows(b: &mut Builder, parameter: Val, codes: Val) -> Result<Val> {
    outside_sum(b, parameter, codes, [2, 1])
}

/// As [`for_rows`], for a right side.
pub fn for_columns(b: &mut Builder, parameter: Val, codes: Val) -> Result<Val> {
    outside_sum(b, parameter, codes, [1, 2])
}

/// The exact product, as int32.
pub fn integer_matmul(b: &mut Builder, left: Codes, right: Codes) -> Result<Val> {
    with_vectors(b, left.codes, right.codes, |b, x, y| {
        b.integer_matmul(Codes { codes: x, ..left }, Codes { codes: y, ..right })
    })
}

/// The product of the scales of two sides, so that it broadcasts to the product of their codes.
pub fn joint_scale(b: &mut Builder, (left, x_scale): (Val, Val), (right, y_scale): (Val, Val)) -> Result<Val> {
    let x_scale = if b.rank(right) < 2 { single(b, x_scale)? } else { for_rows(b, x_scale, left)? };
    let y_scale = for_columns(b, y_scale, right)?;
    let (x_scale, y_scale) = (wide_float(b, x_scale)?, wide_float(b, y_scale)?);
    b.mul(x_scale, y_scale)
}

/// The codes on `grid` of int32 sums whose scale is `scale`. They have `dtype` unless the zero point has another.
pub fn requantise(b: &mut Builder, sums: Val, scale: Val, grid: Grid, dtype: DType) -> Result<Val> {
    let sums = b.cast(sums, b.dtype(scale))?;
    let step = wide_float(b, grid.scale)?;
    let steps = calc!(b, Mul(sums, Div(scale, step)))?;
    grid.levels(b, dtype)?.encode(b, steps, grid.zero)
}

/// The exact convolution that the node's attributes describe, as int32.
pub fn integer_conv(
    b: &mut Builder,
    c: &Call<'_>,
    (x, x_zero): (Val, Option<Val>),
    (w, w_zero): (Val, Option<Val>),
) -> Result<Val> {
    ensure!(b.rank(w) >= 3 && b.rank(x) == b.rank(w), Shape, "x and w must have one rank, of at least 3");
    let x_zero = x_zero.map(|zero| single(b, zero)).transpose()?;
    let w_zero = w_zero.map(|zero| along(b, zero, w, 0)).transpose()?;
    conv_of_codes(b, c, checked(b, x, x_zero)?, checked(b, w, w_zero)?)
}

/// The right side of products that give floats.
pub struct Weights {
    /// Floats, or codes if there is a grid.
    pub matrix: Val,
    grid: Option<Grid>,
}

impl Weights {
    pub fn plain(matrix: Val) -> Self {
        Self { matrix, grid: None }
    }

    pub fn quantised(b: &mut Builder, codes: Val, scale: Val, zero: Option<Val>) -> Result<Self> {
        let zero = right_codes(b, codes, zero)?.zero;
        Ok(Self { matrix: codes, grid: Some(Grid { scale, zero }) })
    }

    /// The product of `x` and the weights, plus `addend`. Quantised weights meet `x` on a [`Dynamic`] grid.
    pub fn apply(&self, b: &mut Builder, x: Val, addend: Option<Val>) -> Result<Val> {
        if self.grid.is_none() {
            let product = matmul(b, x, self.matrix)?;
            return plus(b, product, addend);
        }
        let Dynamic { codes, scale, zero, .. } = b.quantise_dynamically(x)?;
        self.apply_to_codes(b, codes, Grid { scale, zero: Some(zero) }, addend)
    }

    /// As [`Weights::apply`], for quantised weights and the codes of `x`.
    pub fn apply_to_codes(&self, b: &mut Builder, codes: Val, grid: Grid, addend: Option<Val>) -> Result<Val> {
        let own = self.grid.ok_or_else(|| error!(Internal, "codes met weights that are not quantised"))?;
        let left = left_codes(b, codes, grid.zero)?;
        let sums = integer_matmul(b, left, Codes { codes: self.matrix, zero: own.zero })?;
        let scale = joint_scale(b, (codes, grid.scale), (self.matrix, own.scale))?;
        let product = Grid { scale, zero: None }.decode(b, sums)?;
        plus(b, product, addend)
    }
}

fn plus(b: &mut Builder, product: Val, addend: Option<Val>) -> Result<Val> {
    let Some(addend) = addend else { return Ok(product) };
    let addend = wide_float(b, addend)?;
    let addend = b.broadcast(addend, &b.sizes(product))?;
    b.add(product, addend)
}
