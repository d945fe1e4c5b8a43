//! Between real numbers and the integer codes that stand for them: `real = (code - zero) * scale`.

use crate::Call;
use crate::math::wide_float;
use crate::shared::{as_float, expect_shape};
use base::error::{Result, ensure};
use base::tensor::{DType, Dims};
use ir::{Builder, Size, Val, calc, product, require};

/// The integers that codes may be.
#[derive(Clone, Copy)]
pub struct Levels {
    /// The dtype that holds them, which may have more bits.
    pub dtype: DType,
    pub bits: u32,
}

impl Levels {
    pub fn of(dtype: DType) -> Result<Self> {
        ensure!(dtype.is_integer() && dtype.size() <= 2, DType, "codes are integers of at most 16 bits, not {dtype}");
        Ok(Self { dtype, bits: 8 * dtype.size() as u32 })
    }

    /// The least and the greatest.
    pub fn bounds(self) -> (f64, f64) {
        let count = f64::from(1 << self.bits);
        let least = if self.dtype.is_unsigned() { 0.0 } else { -count / 2.0 };
        (least, least + count - 1.0)
    }

    /// The nearest codes to real numbers that have been divided by their scale.
    pub fn encode(self, b: &mut Builder, steps: Val, zero: Option<Val>) -> Result<Val> {
        let (least, greatest) = self.bounds();
        let steps = wide_float(b, steps)?;
        let zero = zero.map_or(b.like(steps, 0.0), |zero| b.cast(zero, b.dtype(steps)))?;
        let codes = calc!(b, Minimum(Maximum(Add(Round(steps), zero), least), greatest))?;
        b.cast(codes, self.dtype)
    }
}

/// Codes less their zero point, as floats of `dtype`.
fn centred(b: &mut Builder, codes: Val, zero: Option<Val>, dtype: DType) -> Result<Val> {
    ensure!(b.dtype(codes).is_integer(), DType, "codes are integers, not {}", b.dtype(codes));
    let wide = b.cast(codes, dtype)?;
    let Some(zero) = zero else { return Ok(wide) };
    b.same_dtype(&[codes, zero])?;
    let zero = b.cast(zero, dtype)?;
    b.sub(wide, zero)
}

/// A scale or a zero point that serves a whole tensor, with rank 0.
pub fn single(b: &mut Builder, parameter: Val) -> Result<Val> {
    let shape = b.sizes(parameter);
    require!(product(&shape).equals(1), Shape, "this scale or zero point must be one number, not {}", Dims(&shape));
    b.reshape(parameter, &[])
}

/// A scale or a zero point that serves all of `codes`, or each position along one axis, so that it broadcasts to them.
pub fn along(b: &mut Builder, parameter: Val, codes: Val, axis: usize) -> Result<Val> {
    if b.count(parameter).equals(1).holds() {
        return single(b, parameter);
    }
    ensure!(axis < b.rank(codes), Shape, "rank {} has no axis {axis} to have scales along", b.rank(codes));
    expect_shape(b, parameter, "a scale or zero point", &[b.size(codes, axis)])?;
    let mut shape = b.sizes(parameter);
    shape.resize(b.rank(codes) - axis, Size::ONE);
    b.reshape(parameter, &shape)
}

/// The real numbers that codes stand for. Both parts broadcast to the codes.
#[derive(Clone, Copy)]
pub struct Grid {
    pub scale: Val,
    pub zero: Option<Val>,
}

impl Grid {
    /// One that serves a whole tensor.
    pub fn whole(b: &mut Builder, scale: Val, zero: Option<Val>) -> Result<Self> {
        Self { scale, zero }.map(b, single)
    }

    /// As [`Grid::whole`], from the inputs at `position` and after it.
    pub fn at(b: &mut Builder, c: &Call<'_>, position: usize) -> Result<Self> {
        Self::whole(b, c[position], c.optional(position + 1))
    }

    /// With the same done to the scale and to the zero point.
    pub fn map(self, b: &mut Builder, arrange: impl Fn(&mut Builder, Val) -> Result<Val>) -> Result<Self> {
        Ok(Self { scale: arrange(b, self.scale)?, zero: self.zero.map(|zero| arrange(b, zero)).transpose()? })
    }

    /// The real numbers, in float32 or float64.
    pub fn decode(self, b: &mut Builder, codes: Val) -> Result<Val> {
        let scale = wide_float(b, self.scale)?;
        let steps = centred(b, codes, self.zero, b.dtype(scale))?;
        b.mul(steps, scale)
    }

    /// The levels of its zero point, or else those of `dtype`.
    pub fn levels(self, b: &Builder, dtype: DType) -> Result<Levels> {
        Levels::of(self.zero.map_or(dtype, |zero| b.dtype(zero)))
    }

    /// The nearest codes, which have `dtype` unless the zero point has another.
    pub fn encode(self, b: &mut Builder, x: Val, dtype: DType) -> Result<Val> {
        let scale = as_float(b, self.scale)?;
        let steps = b.div(x, scale)?;
        self.levels(b, dtype)?.encode(b, steps, self.zero)
    }

    /// Does elementwise `work` on `x`, with a grid that has one position for each block of `size` along `axis`.
    pub fn by_blocks(
        self,
        b: &mut Builder,
        x: Val,
        axis: usize,
        size: usize,
        work: impl FnOnce(&mut Builder, Val, Self) -> Result<Val>,
    ) -> Result<Val> {
        let mut shape = b.sizes(x);
        let length = shape[axis].number();
        let size = size.min(length).max(1);
        let blocks = length.div_ceil(size);
        let (outer, inner) = (product(&shape[..axis]), product(&shape[axis + 1..]));
        shape[axis] = blocks.into();
        let grid = self.map(b, |b, parameter| {
            expect_shape(b, parameter, "a scale or zero point for blocks", &shape)?;
            b.reshape(parameter, &[outer, blocks.into(), Size::ONE, inner])
        })?;
        let x = b.reshape(x, &[outer, length.into(), inner])?;
        let zero = b.like(x, 0.0)?;
        let x = b.pad(x, &[(0, 0), (0, blocks * size - length), (0, 0)], zero)?;
        let x = b.reshape(x, &[outer, blocks.into(), size.into(), inner])?;
        let result = work(b, x, grid)?;
        shape[axis] = (blocks * size).into();
        let result = b.reshape(result, &shape)?;
        b.slice(result, axis, 0, length)
    }
}
