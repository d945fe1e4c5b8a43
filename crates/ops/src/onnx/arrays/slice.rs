//! Slices along the axes that a node names.

use super::named_axes;
use crate::Call;
use crate::array::slices::{part, span};
use crate::shared::as_sizes;
use base::error::{Result, ensure};
use ir::{Builder, Size, Sizes, Val};

pub fn by_attributes(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let (starts, ends) = (as_sizes(&c.ints("starts")?), as_sizes(&c.ints("ends")?));
    ensure!(starts.len() == ends.len(), Shape, "the starts and the ends differ in length");
    slice(b, c, &starts, &ends, &Sizes::from_elem(Size::ONE, starts.len()))
}

pub fn by_inputs(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let count = b.len(c[1]);
    let fits = [c[1], c[2]].into_iter().chain(c.optional(4)).all(|bound| b.rank(bound) <= 1 && b.len(bound) == count);
    ensure!(fits, Shape, "the starts, the ends and the steps must be vectors of one length");
    let (starts, ends) = (b.sizes_in(c[1])?, b.sizes_in(c[2])?);
    let steps = c.optional(4).map_or(Ok(Sizes::from_elem(Size::ONE, count)), |steps| b.sizes_in(steps))?;
    slice(b, c, &starts, &ends, &steps)
}

fn slice(b: &mut Builder, c: &Call<'_>, starts: &[Size], ends: &[Size], steps: &[Size]) -> Result<Val> {
    let axes = named_axes(c.ints_or_input(b, "axes", 3)?, starts.len(), b.rank(c[0]))?;
    part(b, c[0], steps, |b, mut region| {
        for (entry, &axis) in axes.iter().enumerate() {
            let (size, step) = (region.layout.shape[axis], steps[entry]);
            // Unlike Python's, a slice that goes backwards from before the first position starts at that position.
            let is_plain = step.at_least(0).is_certain() || starts[entry].at_least(-1).is_certain();
            let start = if is_plain { starts[entry] } else { starts[entry].max(-size) };
            region.cut(axis, span(b, [Some(start), Some(ends[entry])], step, size)?, step);
        }
        Ok(region)
    })
}
