//! Margins around a tensor.

use base::error::{Result, ensure};
use base::tensor::DType;
use kernels::{IndexMode, PadMode, Padding};

use super::{Builder, Kernel, Prim, Size, Val, Vals};

impl Builder {
    /// `x` with copies of the scalar `fill` before and after it along each axis.
    pub fn pad(&mut self, x: Val, amounts: &[(usize, usize)], fill: Val) -> Result<Val> {
        let fill = self.reshape(fill, &[])?;
        self.pad_axes(x, amounts, PadMode::Constant, Some(fill))
    }

    /// As [`Builder::pad`], by amounts that may be formulas.
    pub fn pad_by(&mut self, mut x: Val, amounts: &[(Size, Size)], fill: Val) -> Result<Val> {
        let is_known = |(before, after): &(Size, Size)| before.is_known() && after.is_known();
        let known = |pair: &(Size, Size)| if is_known(pair) { (pair.0.number(), pair.1.number()) } else { (0, 0) };
        x = self.pad(x, &amounts.iter().map(known).collect::<Vec<_>>(), fill)?;
        let fill = self.reshape(fill, &[])?;
        for (axis, &(before, after)) in amounts.iter().enumerate().rev().filter(|(_, pair)| !is_known(pair)) {
            let mut shape = self.sizes(x);
            let mut margin = |len: Size| {
                shape[axis] = len;
                self.broadcast(fill, &shape)
            };
            let pieces = [margin(before)?, x, margin(after)?];
            x = self.concat(&pieces, axis)?;
        }
        Ok(x)
    }

    /// `x` with margins of its own elements, of any width, before and after it along each axis.
    pub fn pad_from_itself(&mut self, x: Val, amounts: &[(usize, usize)], mode: PadMode) -> Result<Val> {
        ensure!(mode != PadMode::Constant, Internal, "a constant margin needs a value");
        self.pad_axes(x, amounts, mode, None)
    }

    fn pad_axes(&mut self, mut x: Val, amounts: &[(usize, usize)], mode: PadMode, fill: Option<Val>) -> Result<Val> {
        ensure!(amounts.len() == self.rank(x), Shape, "{} paddings do not fit rank {}", amounts.len(), self.rank(x));
        if let Some(fill) = fill
            && self.is_lazily_rounded(x)
        {
            self.same_dtype(&[x, fill])?;
            return self.in_single(&[x, fill], |b, singles| b.pad(singles[0], amounts, singles[1]));
        }
        if self.optimise
            && let Some(moved) = self.displaced_axis(x)
        {
            let last = amounts.len() - 1;
            let mut amounts = amounts.to_vec();
            amounts[moved..].rotate_left(1);
            let x = self.move_axis(x, moved, last)?;
            let padded = self.pad_axes(x, &amounts, mode, fill)?;
            return self.move_axis(padded, last, moved);
        }
        for (axis, &(before, after)) in amounts.iter().enumerate().rev() {
            if (before, after) != (0, 0) {
                x = self.pad_axis(x, Padding { axis, before, after, mode }, fill)?;
            }
        }
        Ok(x)
    }

    fn pad_axis(&mut self, x: Val, padding: Padding, fill: Option<Val>) -> Result<Val> {
        let Padding { axis, before, after, mode } = padding;
        let inputs: Vals = std::iter::once(x).chain(fill).collect();
        let dtype = self.same_dtype(&inputs)?;
        let mut shape = self.sizes(x);
        let size = shape[axis];
        shape[axis] = size + before + after;
        super::symbols::check_shape(dtype, &shape)?;
        if shape.contains(&Size::ZERO) {
            return self.full(dtype, &shape, 0.0);
        }
        if let Some(fill) = fill.filter(|_| size == Size::ZERO) {
            return self.broadcast(fill, &shape);
        }
        if mode != PadMode::Constant {
            crate::require!(size.at_least(1), Shape, "axis {axis} is empty, so it has nothing to pad with");
        }
        // The widest margin is either unbounded, or grows with the size.
        let least_size = (before.max(after) + 1).saturating_sub(mode.widest_margin(1));
        if size.at_least(least_size).decide() == Some(true) {
            return self.emit_prim(Prim::Pad(padding), &inputs, dtype, &shape);
        }
        let sources = Kernel::new(move |io| {
            let size = io.input::<i64>(0)?[0] as usize;
            for (position, source) in io.output::<i64>()?.iter_mut().enumerate() {
                *source = padding.source(size, position).unwrap_or(0) as i64;
            }
            Ok(())
        });
        let size = self.sized_scalar(DType::I64, size)?;
        let sources = self.kernel1(sources, &[size], DType::I64, &[shape[axis]])?;
        self.gather(x, sources, axis, 0, IndexMode::Checked)
    }
}
