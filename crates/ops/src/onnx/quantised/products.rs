//! Products and convolutions of codes. They are done in floats, which hold small integers and their sums exactly.

use super::super::convolution::conv;
use super::super::products::matmul;
use super::codes::{Dynamic, Grid, Levels, along, centred, single};
use crate::Call;
use crate::math::wide_float;
use base::error::{Result, ensure};
use base::tensor::{DType, Dims};
use ir::{Builder, Val, calc};

/// Float32 holds every integer up to this.
const EXACT: f64 = (1u32 << f32::MANTISSA_DIGITS) as f64;

/// A sum that needs more runs than this to be exact in float32 is done in integers.
const MOST_RUNS: usize = 64;

/// The codes of one side of a product, with a zero point that broadcasts to them.
#[derive(Clone, Copy)]
pub struct QuantisedOperand {
    codes: Val,
    zero: Option<Val>,
}

impl QuantisedOperand {
    fn new(b: &Builder, codes: Val, zero: Option<Val>) -> Result<Self> {
        let dtype = b.dtype(codes);
        ensure!(matches!(dtype, DType::I8 | DType::U8), DType, "expected int8 or uint8, not {dtype}");
        Ok(Self { codes, zero })
    }

    /// A left side, whose zero point may be one for each row.
    pub fn left(b: &mut Builder, codes: Val, zero: Option<Val>) -> Result<Self> {
        let zero = zero.map(|zero| for_rows(b, zero, codes)).transpose()?;
        Self::new(b, codes, zero)
    }

    /// A right side, whose zero point may be one for each column.
    pub fn right(b: &mut Builder, codes: Val, zero: Option<Val>) -> Result<Self> {
        let zero = zero.map(|zero| for_columns(b, zero, codes)).transpose()?;
        Self::new(b, codes, zero)
    }

    fn centred(self, b: &mut Builder, dtype: DType) -> Result<Val> {
        centred(b, self.codes, self.zero, dtype)
    }

    /// How far a code can be from the zero point.
    fn magnitude(self, b: &Builder) -> Result<f64> {
        let (least, greatest) = Levels::of(b.dtype(self.codes))?.bounds();
        let zero = self.zero.map_or(Some(0.0), |zero| b.splat(zero));
        Ok(zero.map_or(greatest - least, |zero| (zero - least).max(greatest - zero)))
    }

    /// How many products of its codes and those of `other` can be summed exactly in float32.
    fn longest_run(self, b: &Builder, other: Self) -> Result<usize> {
        Ok((EXACT / (self.magnitude(b)? * other.magnitude(b)?)) as usize)
    }
}

/// A parameter of `matrices` that may differ along the `kept` last but one or last axis, and not along `summed`.
fn outside_sum(b: &mut Builder, parameter: Val, matrices: Val, [kept, summed]: [usize; 2]) -> Result<Val> {
    let rank = b.rank(matrices);
    if b.len(parameter) == 1 || rank < 2 {
        return single(b, parameter);
    }
    if b.rank(parameter) == 1 {
        return along(b, parameter, matrices, rank - kept);
    }
    let shape = b.shape(parameter);
    ensure!(shape[shape.len() - summed] == 1, Shape, "a scale or zero point {} varies within a sum", Dims(&shape));
    b.broadcast(parameter, &b.shape(matrices))?;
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
pub fn integer_matmul(b: &mut Builder, left: QuantisedOperand, right: QuantisedOperand) -> Result<Val> {
    let run = left.longest_run(b, right)?;
    let inner = b.dims(left.codes).last().copied().unwrap_or(0);
    let dtype = if inner.div_ceil(run) > MOST_RUNS { DType::I32 } else { DType::F32 };
    let (x, y) = (left.centred(b, dtype)?, right.centred(b, dtype)?);
    let axes = (b.rank(x).saturating_sub(1), b.rank(y).saturating_sub(2));
    if inner <= run || dtype == DType::I32 || b.dims(y).get(axes.1) != Some(&inner) {
        let product = matmul(b, x, y)?;
        return b.cast(product, DType::I32);
    }
    let run = inner.div_ceil(inner.div_ceil(run));
    let mut sum = b.scalar(DType::I32, 0.0)?;
    for start in (0..inner).step_by(run) {
        let x = b.slice(x, axes.0, start, run.min(inner - start))?;
        let y = b.slice(y, axes.1, start, run.min(inner - start))?;
        let part = matmul(b, x, y)?;
        let part = b.cast(part, DType::I32)?;
        sum = b.add(sum, part)?;
    }
    Ok(sum)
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
    let filter = b.shape(w);
    ensure!(filter.len() >= 3 && b.rank(x) == filter.len(), Shape, "x and w must have one rank, of at least 3");
    let x_zero = x_zero.map(|zero| single(b, zero)).transpose()?;
    let w_zero = w_zero.map(|zero| along(b, zero, w, 0)).transpose()?;
    let (input, weights) = (QuantisedOperand::new(b, x, x_zero)?, QuantisedOperand::new(b, w, w_zero)?);
    // Any other convolution may get Winograd's method, whose errors are far below one half only in float64.
    let is_pointwise = filter[2..].iter().all(|&size| size == 1);
    let is_depthwise = filter[1] == 1 && filter[0] > 1 && filter[0] == b.dims(x)[1];
    let is_short = filter[1..].iter().product::<usize>() <= input.longest_run(b, weights)?;
    let dtype = if is_short && (is_pointwise || is_depthwise) { DType::F32 } else { DType::F64 };
    let (x, w) = (input.centred(b, dtype)?, weights.centred(b, dtype)?);
    let sums = conv(b, c, x, w, None)?;
    let sums = if dtype == DType::F64 { calc!(b, Round(sums))? } else { sums };
    b.cast(sums, DType::I32)
}

/// The right side of products that give floats.
pub struct Weights {
    /// Floats: the weights themselves, or codes less their zero point.
    pub matrix: Val,
    /// That of the codes.
    scale: Option<Val>,
}

impl Weights {
    pub fn plain(matrix: Val) -> Self {
        Self { matrix, scale: None }
    }

    pub fn quantised(b: &mut Builder, codes: Val, scale: Val, zero: Option<Val>) -> Result<Self> {
        let matrix = QuantisedOperand::right(b, codes, zero)?.centred(b, DType::F32)?;
        let scale = for_columns(b, scale, codes)?;
        Ok(Self { matrix, scale: Some(wide_float(b, scale)?) })
    }

    /// The product of `x` and the weights, plus `addend`. Quantised weights meet `x` on a [`Dynamic`] grid.
    pub fn apply(&self, b: &mut Builder, x: Val, addend: Option<Val>) -> Result<Val> {
        if self.scale.is_none() {
            return self.finish(b, x, None, addend);
        }
        let Dynamic { codes, scale, zero } = Dynamic::new(b, x)?;
        let steps = b.sub(codes, zero)?;
        self.finish(b, steps, Some(scale), addend)
    }

    /// As [`Weights::apply`], for the codes of `x`.
    pub fn apply_to_codes(&self, b: &mut Builder, codes: Val, grid: Grid, addend: Option<Val>) -> Result<Val> {
        let steps = QuantisedOperand::left(b, codes, grid.zero)?.centred(b, DType::F32)?;
        let scale = if b.rank(self.matrix) < 2 { single(b, grid.scale)? } else { for_rows(b, grid.scale, codes)? };
        let scale = wide_float(b, scale)?;
        self.finish(b, steps, Some(scale), addend)
    }

    fn finish(&self, b: &mut Builder, x: Val, x_scale: Option<Val>, addend: Option<Val>) -> Result<Val> {
        let mut product = matmul(b, x, self.matrix)?;
        if let Some((x_scale, scale)) = x_scale.zip(self.scale) {
            product = calc!(b, Mul(product, Mul(x_scale, scale)))?;
        }
        let Some(addend) = addend else { return Ok(product) };
        let addend = wide_float(b, addend)?;
        let addend = b.broadcast(addend, &b.shape(product))?;
        b.add(product, addend)
    }
}
