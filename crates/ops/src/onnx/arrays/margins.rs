//! Padding and cropping.

use super::named_axes;
use crate::Call;
use crate::array::join::pad_from_itself;
use crate::array::{scalar, shape_from};
use crate::shared::as_sizes;
use base::error::{Result, bail, ensure};
use base::tensor::Dims;
use ir::{Builder, Size, ToSizes, Val};
use kernels::PadMode;

/// An axis, and the positions that it gains before and after its own. A negative count crops.
type Margins = (usize, [Size; 2]);

pub fn pad(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let (x, rank) = (c[0], b.rank(c[0]));
    let mode = match c.text("mode")? {
        "constant" => PadMode::Constant,
        "edge" => PadMode::Edge,
        "reflect" => PadMode::Reflect,
        "wrap" => PadMode::Wrap,
        other => bail!(InvalidArgument, "mode \"{other}\" is none of constant, edge, reflect and wrap"),
    };
    let pads = c.sizes_or_input(b, "pads", 1)?.map_or_else(|| c.ints("pads").map(|pads| as_sizes(&pads)), Ok)?;
    let given = c.ints_or_input(b, "axes", 3)?;
    let count = given.as_ref().map_or(rank, Vec::len);
    ensure!(pads.len() == 2 * count, Shape, "the pads {} are not two for each of {count} axes", Dims(&pads));
    let axes = named_axes(given, count, rank)?;
    let margins: Vec<Margins> = (0..count).map(|entry| (axes[entry], [pads[entry], pads[count + entry]])).collect();
    let (x, amounts) = crop(b, x, &margins)?;
    if mode != PadMode::Constant {
        return pad_from_itself(b, x, &amounts, mode);
    }
    let fill = match c.optional(2).filter(|&fill| !b.is_empty(fill)) {
        Some(fill) => scalar(b, fill)?,
        None => b.like(x, if c.has("value") { c.float("value")? } else { 0.0 })?,
    };
    b.pad_by(x, &amounts, fill)
}

/// Crops, or pads with zeros, to the given sizes. An odd position is taken from the end, or added to it.
pub fn centre(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let (sizes, rank) = (shape_from(b, c[1])?, b.rank(c[0]));
    let given = if c.has("axes") { c.ints("axes")? } else { (0..rank as i64).collect() };
    let axes = named_axes(Some(given), sizes.len(), rank)?;
    let margins = axes.iter().zip(&sizes).map(|(&axis, &size)| {
        let growth = size - b.size(c[0], axis);
        let before = growth.max(0).floor_div(2) - (-growth).max(0).floor_div(2);
        (axis, [before, growth - before])
    });
    let margins: Vec<Margins> = margins.collect();
    let (x, amounts) = crop(b, c[0], &margins)?;
    let zero = b.like(x, 0.0)?;
    b.pad_by(x, &amounts, zero)
}

/// What the negative margins leave of `x`, and the padding that each of its axes then needs.
fn crop(b: &mut Builder, mut x: Val, margins: &[Margins]) -> Result<(Val, Vec<(Size, Size)>)> {
    let mut amounts = vec![(Size::ZERO, Size::ZERO); b.rank(x)];
    for &(axis, [before, after]) in margins {
        if [before, after].iter().all(|margin| margin.at_least(0).decide() == Some(true)) {
            amounts[axis] = (before, after);
            continue;
        }
        let size = b.size(x, axis);
        let parts = b.derive(&[before, after, size], 4, move |given| {
            let (before, after, size) = (given[0], given[1], given[2]);
            let padded = before + after + size;
            ensure!(
                padded.at_least(0).holds(),
                Shape,
                "pads of {before} and {after} do not fit axis {axis}, of size {size}"
            );
            let [head, tail] = [before, after].map(|margin| (-margin).max(0).min(size));
            let kept = (size - head - tail).max(0);
            let before = before.max(0).min(padded - kept);
            Ok([head, kept, before, padded - kept - before].to_sizes())
        })?;
        b.bound(parts[1], size);
        x = b.slice(x, axis, parts[0], parts[1])?;
        amounts[axis] = (parts[2], parts[3]);
    }
    Ok((x, amounts))
}
