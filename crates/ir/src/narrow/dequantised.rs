//! Turns a product of two dequantised tensors into an integer product of their codes.

use super::trace::{IndexMap, Traced};
use super::{Codes, LONGEST_SUM};
use crate::{Builder, Size, Val};
use base::error::Result;
use base::tensor::DType;
use kernels::Window;

impl Builder {
    /// As [`Builder::matmul`], if the operands allow it.
    pub(crate) fn matmul_of_dequantised(&mut self, x: Val, weights: Val) -> Result<Option<Val>> {
        self.of_dequantised(x, weights, Self::integer_matmul)
    }

    /// As [`Builder::integer_conv`] for float32, if the operands allow it.
    pub fn conv_of_dequantised(
        &mut self,
        x: Val,
        filter: Val,
        window: &Window,
        sizes: [Size; 3],
        groups: usize,
    ) -> Result<Option<Val>> {
        self.of_dequantised(x, filter, |b, x, filter| b.integer_conv(x, filter, window, sizes, groups))
    }

    /// It takes an input with one scale and zero point, and constant weights with those for each column.
    fn of_dequantised(
        &mut self,
        x: Val,
        weights: Val,
        multiply: impl FnOnce(&mut Self, Codes, Codes) -> Result<Val>,
    ) -> Result<Option<Val>> {
        if !self.optimise || self.time.is_some() || !self.is_const(weights) || self.is_const(x) {
            return Ok(None);
        }
        let &[k @ ..=LONGEST_SUM, n] = self.dims(weights) else { return Ok(None) };
        let has = |traced: &Traced, is_coarse: &dyn Fn(&IndexMap) -> bool| {
            traced.codes.dtype().is_integer() && traced.zero.iter().chain(&traced.scales).all(is_coarse)
        };
        let Some(right) = self.trace(weights).filter(|traced| has(traced, &|map| map.block() == k)) else {
            return Ok(None);
        };
        let Some(left) = self.trace(x).filter(|traced| has(traced, &IndexMap::is_uniform)) else { return Ok(None) };
        let [x_zero, x_scale] = self.parameters(&left.first(), [1, 1], 1)?;
        let [zero, scale] = self.parameters(&right, [k, n], k)?;
        if !self.is_code(x_zero, left.codes.dtype())? || !self.is_code(zero, right.codes.dtype())? {
            return Ok(None);
        }
        let one = self.scalar(DType::F32, 1.0)?;
        let factor = self.mul(x_scale.unwrap_or(one), scale.unwrap_or(one))?;
        let x = Codes { codes: self.mapped(&left.codes, &self.shape(x))?, zero: x_zero };
        let weights = Codes { codes: self.mapped(&right.codes, &[k, n])?, zero };
        let sums = multiply(self, x, weights)?;
        let sums = self.cast(sums, DType::F32)?;
        self.mul(sums, factor).map(Some)
    }

    /// Whether all the zero points are values of `dtype`.
    fn is_code(&mut self, zero: Option<Val>, dtype: DType) -> Result<bool> {
        let Some(zero) = zero else { return Ok(true) };
        let range = if dtype == DType::U8 { 0.0..=255.0 } else { -128.0..=127.0 };
        Ok(self.is_const(zero)
            && self.tensor(zero)?.values::<f32>()?.iter().all(|zero| zero.fract() == 0.0 && range.contains(zero)))
    }
}
