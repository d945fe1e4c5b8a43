//! Turns a product of two dequantised tensors into an integer product of their codes.

use super::trace::{DEPTH, IndexMap, Traced};
use super::{Codes, LONGEST_SUM};
use crate::{Builder, Prim, Size, Val};
use base::error::Result;
use base::tensor::DType;
use kernels::{Func, Window};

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
        let left = if self.has_symbols {
            self.on_one_grid(x, DEPTH)?
        } else if let Some(left) = self.trace(x).filter(|traced| has(traced, &IndexMap::is_uniform)) {
            let [zero, scale] = self.parameters(&left.first(), [1, 1], 1)?;
            Some((Codes { codes: self.mapped(&left.codes, &self.shape(x))?, zero }, scale))
        } else {
            None
        };
        let Some((x, x_scale)) = left else { return Ok(None) };
        let [zero, scale] = self.parameters(&right, [k, n], k)?;
        if !self.is_code(x.zero, self.dtype(x.codes))? || !self.is_code(zero, right.codes.dtype())? {
            return Ok(None);
        }
        let one = self.scalar(DType::F32, 1.0)?;
        let factor = self.mul(x_scale.unwrap_or(one), scale.unwrap_or(one))?;
        let weights = Codes { codes: self.mapped(&right.codes, &[k, n])?, zero };
        let sums = multiply(self, x, weights)?;
        let sums = self.cast(sums, DType::F32)?;
        self.mul(sums, factor).map(Some)
    }

    /// The bytes and the scale that float32 of any layout was made from, if one scale and one zero point serve them all.
    /// It takes no size as a number, but may copy bytes that a trace would read in place.
    fn on_one_grid(&mut self, x: Val, depth: usize) -> Result<Option<(Codes, Option<Val>)>> {
        let (base, offset) = self.source(x);
        let is_float = [x, base].iter().all(|&value| self.dtype(value) == DType::F32);
        let Some((prim, inputs)) = self.prim(base).filter(|_| is_float && depth > 0) else { return Ok(None) };
        let found = match (prim, inputs) {
            (Prim::Copy, &[input]) => self.on_one_grid(input, depth - 1)?,
            (Prim::Map(Func::Cast), &[codes]) if matches!(self.dtype(codes), DType::U8 | DType::I8) => {
                Some((Codes { codes, zero: None }, None))
            }
            (Prim::Map(Func::Sub), &[input, zero]) if let Some(zero) = self.splat(zero) => {
                let zero = Some(self.array(&[1, 1], &[zero as f32])?);
                let is_bare = |(x, scale): &(Codes, Option<Val>)| x.zero.is_none() && scale.is_none();
                self.on_one_grid(input, depth - 1)?.filter(is_bare).map(|(x, _)| (Codes { zero, ..x }, None))
            }
            (Prim::Map(Func::Mul), &[input, scale]) if let Some(scale) = self.splat(scale) => {
                let scale = Some(self.array(&[1, 1], &[scale as f32])?);
                self.on_one_grid(input, depth - 1)?.filter(|(_, own)| own.is_none()).map(|(x, _)| (x, scale))
            }
            _ => None,
        };
        let Some((found, scale)) = found else { return Ok(None) };
        let codes = self.dense(found.codes)?;
        let codes = self.view(codes, offset, self.strided(x))?;
        Ok(Some((Codes { codes, ..found }, scale)))
    }

    /// Whether all the zero points are values of `dtype`.
    fn is_code(&mut self, zero: Option<Val>, dtype: DType) -> Result<bool> {
        let Some(zero) = zero else { return Ok(true) };
        let range = if dtype == DType::U8 { 0.0..=255.0 } else { -128.0..=127.0 };
        Ok(self.is_const(zero)
            && self.tensor(zero)?.values::<f32>()?.iter().all(|zero| zero.fract() == 0.0 && range.contains(zero)))
    }
}
