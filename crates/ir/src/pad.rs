//! Margins around a tensor.

use base::error::{Result, ensure};
use base::tensor::{DType, Tensor, byte_size};
use kernels::{IndexMode, PadMode, Padding};

use super::{Builder, Prim, Val, Vals};

impl Builder {
    /// `x` with copies of the scalar `fill` before and after it along each axis.
    pub fn pad(&mut self, x: Val, amounts: &[(usize, usize)], fill: Val) -> Result<Val> {
        let fill = self.reshape(fill, &[])?;
        self.pad_axes(x, amounts, PadMode::Constant, Some(fill))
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
        let mut shape = self.shape(x);
        let size = shape[axis];
        shape[axis] = size.saturating_add(before).saturating_add(after);
        if byte_size(dtype, &shape)? == 0 {
            return self.full(dtype, &shape, 0.0);
        }
        if let Some(fill) = fill.filter(|_| size == 0) {
            return self.broadcast(fill, &shape);
        }
        ensure!(size > 0, Shape, "axis {axis} is empty, so it has nothing to pad with");
        if before.max(after) <= mode.widest_margin(size) {
            return self.emit_prim(Prim::Pad(padding), &inputs, dtype, &shape);
        }
        let mut sources = Tensor::zeros(DType::I64, &[shape[axis]])?;
        for (position, source) in bytemuck::cast_slice_mut::<u8, i64>(sources.bytes_mut()?).iter_mut().enumerate() {
            *source = padding.source(size, position).unwrap_or(0) as i64;
        }
        let sources = self.constant(sources);
        self.gather(x, sources, axis, 0, IndexMode::Checked)
    }
}
