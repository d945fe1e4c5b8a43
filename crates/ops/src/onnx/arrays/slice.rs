//! Slices: views where the bounds are known, and otherwise one kernel for all bounds.

use super::named_axes;
use crate::Call;
use crate::array::indices::Indices;
use crate::array::region::{self, Region};
use crate::array::slices::span;
use base::error::{Result, ensure};
use base::tensor::Layout;
use ir::{Builder, Ty, Val};

pub fn by_attributes(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let (starts, ends) = (c.ints("starts")?, c.ints("ends")?);
    ensure!(starts.len() == ends.len(), Shape, "the starts and the ends differ in length");
    let axes = named_axes(c.ints_or_input(b, "axes", 3)?, starts.len(), b.rank(c[0]))?;
    view(b, c[0], &axes, [&starts, &ends, &vec![1; starts.len()]])
}

pub fn by_inputs(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let (x, count) = (c[0], b.len(c[1]));
    let axes = named_axes(c.ints_or_input(b, "axes", 3)?, count, b.rank(x))?;
    let steps = match c.optional(4) {
        Some(steps) => steps,
        None => b.array(&[count], &vec![1i64; count])?,
    };
    let bounds = [c[1], c[2], steps];
    let fits = bounds.iter().all(|&bound| b.rank(bound) <= 1 && b.len(bound) == count);
    ensure!(fits, Shape, "the starts, the ends and the steps must be vectors of one length");
    if bounds.iter().all(|&bound| b.is_const(bound)) {
        let [starts, ends, steps] = bounds.map(|bound| b.ints(bound));
        return view(b, x, &axes, [&starts?, &ends?, &steps?]);
    }
    region::read(b, x, &bounds, Ty::Any, move |whole, bounds| {
        locate(whole, &axes, [bounds.get(0)?, bounds.get(1)?, bounds.get(2)?])
    })
}

fn view(b: &mut Builder, x: Val, axes: &[usize], bounds: [&[i64]; 3]) -> Result<Val> {
    let region = locate(&b.layout(x), axes, bounds.map(Indices::Wide))?;
    b.view(x, region.offset, ir::symbolic(&region.layout))
}

fn locate(whole: &Layout, axes: &[usize], [starts, ends, steps]: [Indices<'_>; 3]) -> Result<Region> {
    let mut region = Region { offset: 0, layout: whole.clone() };
    for (entry, &axis) in axes.iter().enumerate() {
        let (size, stride, step) = (whole.shape[axis] as i64, whole.strides[axis], steps.get(entry));
        // Unlike Python's, a slice that goes backwards from before the first position starts at that position.
        let start = starts.get(entry).max(-size);
        let (first, len) = span(Some(start), Some(ends.get(entry)), step, size)?;
        region.offset += first as isize * stride;
        region.layout.shape[axis] = len;
        region.layout.strides[axis] = if len > 1 { stride * step as isize } else { stride };
    }
    Ok(region)
}
