//! Keeps a tensor's order in memory through work on it, so that a channels-first view of an image whose channels are
//! last stays such a view from one convolution to the next.

use super::{Builder, Ir, Size, Val, Vals};
use base::error::Result;
use base::tensor::Shape;
use kernels::Reducer;

/// Where `axis` is after the axis `moved` has become the last of `rank`.
fn after_move(axis: usize, moved: usize, rank: usize) -> usize {
    if axis == moved { rank - 1 } else { axis - usize::from(axis > moved) }
}

impl Ir {
    /// Whether memory has the axes in their order, but for `last`, which is innermost.
    fn lies_with_last(&self, x: Val, last: usize) -> bool {
        let layout = self.strided(x);
        let order = (0..self.rank(x)).filter(|&axis| axis != last).chain([last]);
        let steps =
            order.filter(|&axis| layout.shape[axis] != Size::ONE).map(|axis| layout.strides[axis].estimate().abs());
        steps.filter(|&step| step != 0).is_sorted_by(|outer, inner| outer >= inner)
    }

    /// The one axis that is out of order in memory, where it is innermost.
    pub fn displaced_axis(&self, x: Val) -> Option<usize> {
        let axis = self
            .strided(x)
            .axes()
            .position(|(size, stride)| size != Size::ONE && stride == Size::ONE && size != Size::ZERO)?;
        (self.lies_with_last(x, axis) && !self.lies_with_last(x, self.rank(x) - 1)).then_some(axis)
    }
}

impl Builder {
    /// The concatenation in the order that its pieces have in memory, if that is not row-major: with `axis` outermost, as a
    /// growing tensor is kept so that it can be appended to, or with the displaced axis that they share.
    pub(super) fn concat_in_memory_order(&mut self, pieces: &[Val], axis: usize) -> Result<Option<Val>> {
        if !self.size(pieces[0], axis).is_known() && !self.is_dense(pieces[0]) && axis > 0 {
            let first = self.move_axis(pieces[0], axis, 0)?;
            if self.whole(first).is_some() {
                let pieces = pieces.iter().map(|&piece| self.move_axis(piece, axis, 0)).collect::<Result<Vals>>()?;
                let joined = self.concat(&pieces, 0)?;
                return self.move_axis(joined, 0, axis).map(Some);
            }
        }
        let rank = self.rank(pieces[0]);
        let varying = || pieces.iter().copied().filter(|&piece| !self.reads_const(piece));
        let Some(moved) = varying().find_map(|piece| self.displaced_axis(piece)) else { return Ok(None) };
        if !self.optimise || !varying().all(|piece| self.lies_with_last(piece, moved)) {
            return Ok(None);
        }
        let pieces = pieces.iter().map(|&piece| self.move_axis(piece, moved, rank - 1)).collect::<Result<Vals>>()?;
        let joined = self.concat(&pieces, after_move(axis, moved, rank))?;
        self.move_axis(joined, rank - 1, moved).map(Some)
    }

    /// The reduction of a tensor that has a displaced axis, in the order of memory. The reduced axes stay.
    pub(super) fn reduce_displaced(&mut self, reducer: Reducer, x: Val, axes: &[usize]) -> Result<Option<Val>> {
        let (Some(moved), true) = (self.displaced_axis(x), self.optimise) else { return Ok(None) };
        let rank = self.rank(x);
        let axes: Shape = axes.iter().map(|&axis| after_move(axis, moved, rank)).collect();
        let x = self.move_axis(x, moved, rank - 1)?;
        let reduced = self.reduce(reducer, x, &axes, true)?;
        self.move_axis(reduced, rank - 1, moved).map(Some)
    }
}
