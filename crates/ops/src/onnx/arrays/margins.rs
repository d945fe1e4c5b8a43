//! Padding and cropping.

use super::named_axes;
use crate::Call;
use crate::array::{scalar, shape_from, vector};
use base::error::{Result, bail, ensure};
use base::tensor::Dims;
use ir::{Builder, Val};
use kernels::PadMode;

/// An axis, and the positions that it gains before and after its own. A negative count crops.
type Margins = (usize, [i64; 2]);

pub fn pad(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let (x, rank) = (c[0], b.rank(c[0]));
    let mode = match c.text("mode")? {
        "constant" => PadMode::Constant,
        "edge" => PadMode::Edge,
        "reflect" => PadMode::Reflect,
        "wrap" => PadMode::Wrap,
        other => bail!(InvalidArgument, "mode \"{other}\" is none of constant, edge, reflect and wrap"),
    };
    let pads = match c.optional(1) {
        Some(pads) => vector(b, pads)?,
        None => c.ints("pads")?,
    };
    let given = c.ints_or_input(b, "axes", 3)?;
    let count = given.as_ref().map_or(rank, Vec::len);
    ensure!(pads.len() == 2 * count, Shape, "the pads {} are not two for each of {count} axes", Dims(&pads));
    let axes = named_axes(given, count, rank)?;
    let margins: Vec<Margins> = (0..count).map(|entry| (axes[entry], [pads[entry], pads[count + entry]])).collect();
    let (x, amounts) = crop(b, x, &margins)?;
    if mode != PadMode::Constant {
        return b.pad_from_itself(x, &amounts, mode);
    }
    let fill = match c.optional(2).filter(|&fill| b.len(fill) > 0) {
        Some(fill) => scalar(b, fill)?,
        None => b.like(x, if c.has("value") { c.float("value")? } else { 0.0 })?,
    };
    b.pad(x, &amounts, fill)
}

/// Crops, or pads with zeros, to the given sizes. An odd position is taken from the end, or added to it.
pub fn centre(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let (sizes, rank) = (shape_from(b, c[1])?, b.rank(c[0]));
    let given = if c.has("axes") { c.ints("axes")? } else { (0..rank as i64).collect() };
    let axes = named_axes(Some(given), sizes.len(), rank)?;
    let margins = axes.iter().zip(&sizes).map(|(&axis, &size)| {
        let growth = size as i64 - b.dims(c[0])[axis] as i64;
        (axis, [growth / 2, growth - growth / 2])
    });
    let margins: Vec<Margins> = margins.collect();
    let (x, amounts) = crop(b, c[0], &margins)?;
    let zero = b.like(x, 0.0)?;
    b.pad(x, &amounts, zero)
}

/// What the negative margins leave of `x`, and the padding that each of its axes then needs.
fn crop(b: &mut Builder, mut x: Val, margins: &[Margins]) -> Result<(Val, Vec<(usize, usize)>)> {
    let mut amounts = vec![(0, 0); b.rank(x)];
    for &(axis, [before, after]) in margins {
        let size = b.dims(x)[axis];
        let Ok(padded) = usize::try_from(size as i128 + i128::from(before) + i128::from(after)) else {
            bail!(Shape, "pads of {before} and {after} do not fit axis {axis}, of size {size}")
        };
        let [head, tail] = [before, after].map(|margin| (margin.min(0).unsigned_abs() as usize).min(size));
        let kept = size.saturating_sub(head + tail);
        if kept < size {
            x = b.slice(x, axis, head, kept)?;
        }
        let before = (before.max(0) as usize).min(padded - kept);
        amounts[axis] = (before, padded - kept - before);
    }
    Ok((x, amounts))
}
