//! Upsampling by a whole factor as views and elementwise work, which can be streamed. Each old pixel becomes one new
//! pixel of each phase, and all the pixels of a phase lie alike among their old neighbours.

use super::pixels::Sides;
use base::error::Result;
use base::limits;
use base::tensor::{Extent, Shape};
use ir::{Builder, Size, Val, Vals, calc};
use kernels::PadMode;

/// The factor by which each axis grows, if all are whole and the size of one of the axes varies.
pub fn whole_factors(axes: &[Sides]) -> Option<Shape> {
    let factor = |&[from, to]: &Sides| match to.exact_div(from)?.known()? {
        factor @ 1.. if factor as usize <= limits::IMAGE_SIDE => Some(factor as usize),
        _ => None,
    };
    axes.iter().map(factor).collect::<Option<Shape>>().filter(|_| axes.iter().any(|[from, _]| !from.is_known()))
}

/// Makes an axis `factor` times as long. `offset` tells how far each phase lies from its old pixel, from -1 to 1.
/// Between two pixels it is their blend, for which `x` must be a float. Past an edge it is the pixel there.
pub fn upsample(b: &mut Builder, x: Val, axis: usize, factor: usize, offset: impl Fn(usize) -> f64) -> Result<Val> {
    if factor == 1 {
        return Ok(x);
    }
    let offsets = limits::collect((0..factor).map(offset))?;
    let neighbours = |offset: f64| [offset.floor() as isize, offset.ceil() as isize];
    let mut shape = b.sizes(x);
    let len = shape[axis];
    let mut margins = vec![(0, 0); shape.len()];
    margins[axis] = (usize::from(offsets[0] < 0.0), usize::from(offsets[factor - 1] > 0.0));
    let padded = b.pad_from_itself(x, &margins, PadMode::Edge)?;
    let padded = b.expand(padded, axis + 1)?;
    let mut pieces = Vals::new();
    for run in offsets.chunk_by(|&a, &b| neighbours(a) == neighbours(b)) {
        let [low, high] = neighbours(run[0]).map(|shift| b.slice(padded, axis, margins[axis].0 as isize + shift, len));
        let (low, high) = (low?, high?);
        let mut phases = b.sizes(low);
        phases[axis + 1] = run.len().into();
        if run[0].fract() == 0.0 {
            pieces.push(b.broadcast(low, &phases)?);
            continue;
        }
        let mut along = Shape::from_elem(1, shape.len() - axis);
        along[0] = run.len();
        let fractions = b.array(&along, &limits::collect(run.iter().map(|offset| offset - offset.floor()))?)?;
        let fractions = b.cast(fractions, b.dtype(x))?;
        pieces.push(calc!(b, Add(low, Mul(Sub(high, low), fractions)))?);
    }
    let interleaved = b.concat(&pieces, axis + 1)?;
    shape[axis] = len * Size::from(factor);
    b.reshape(interleaved, &shape)
}
