//! Joining, splitting, repeating and padding.

use super::shapes::{listed, reverse};
use super::slices::window;
use super::{margins, padding, shape_from, vector};
use crate::{Call, OpDef, multi, op};
use base::error::{Result, bail, ensure};
use base::tensor::{self, DType, Dims, Shape};
use ir::{Builder, Val, Vals};
use kernels::{Func, PadMode, Reducer};

pub const OPS: &[OpDef] = &[
    op("Concat(concat_dim: int32, values: N*T) -> (output: T)", |b, c| concat(b, &c.inputs[1..], c[0])),
    op("ConcatV2(values: N*T, axis: Tidx) -> (output: T) {Tidx=int32}", |b, c| {
        let last = c.inputs.len() - 1;
        concat(b, &c.inputs[..last], c[last])
    }),
    multi("ConcatOffset(concat_dim: int32, shape: N*shape_type) -> (offset: N*shape_type) {shape_type=int32}", offsets),
    op("ParallelConcat(values: N*T) -> (output: T) {shape}", |b, c| {
        let whole = b.concat(c.inputs, 0)?;
        let shape = c.shape("shape")?;
        ensure!(shape.admits(b.dims(whole)), Shape, "the pieces do not make shape {shape}");
        Ok(whole)
    }),
    op("Pack(values: N*T) -> (output: T) {axis=0}", |b, c| {
        let rank = c.inputs.first().map_or(0, |&first| b.rank(first));
        b.stack(c.inputs, tensor::axis(c.int("axis")?, rank + 1)?)
    }),
    multi("Unpack(value: T) -> (output: num*T) {axis=0}", |b, c| {
        let axis = tensor::axis(c.int("axis")?, b.rank(c[0]))?;
        ensure!(b.dims(c[0])[axis] == c.outputs, Shape, "axis {axis} does not have size {}", c.outputs);
        (0..c.outputs).map(|position| b.pick(c[0], axis, position)).collect()
    }),
    multi("Split(split_dim: int32, value: T) -> (output: num_split*T)", |b, c| {
        let axis = b.axis(c[0], b.rank(c[1]))?;
        let size = b.dims(c[1])[axis];
        let ways = c.outputs;
        ensure!(size.checked_rem(ways) == Some(0), Shape, "axis {axis} does not split {ways} ways");
        (0..ways).map(|part| b.slice(c[1], axis, part * (size / ways), size / ways)).collect()
    }),
    multi("SplitV(value: T, size_splits: Tlen, split_dim: int32) -> (output: num_split*T) {Tlen=int64}", split_sizes),
    op("Tile(input: T, multiples: Tmultiples) -> (output: T) {Tmultiples=int32}", |b, c| {
        let multiples = shape_from(b, c[1])?;
        tile(b, c[0], &multiples)
    }),
    op("TileGrad(input: T, multiples: int32) -> (output: T)", tile_grad),
    op("Pad(input: T, paddings: Tpaddings) -> (output: T) {Tpaddings=int32}", pad),
    op("PadV2(input: T, paddings: Tpaddings, constant_values: T) -> (output: T) {Tpaddings=int32}", pad),
    op("MirrorPad(input: T, paddings: Tpaddings) -> (output: T) {Tpaddings=int32, mode}", mirror_pad),
    op("MirrorPadGrad(input: T, paddings: Tpaddings) -> (output: T) {Tpaddings=int32, mode}", mirror_pad_grad),
    op("Roll(input: T, shift: Tshift, axis: Taxis) -> (output: T)", roll),
];

fn concat(b: &mut Builder, pieces: &[Val], axis: Val) -> Result<Val> {
    let axis = b.axis(axis, pieces.first().map_or(1, |&first| b.rank(first)))?;
    b.concat(pieces, axis)
}

fn offsets(b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
    let shapes = c.inputs[1..].iter().map(|&shape| shape_from(b, shape)).collect::<Result<Vec<_>>>()?;
    let rank = shapes.first().map_or(1, Shape::len);
    let axis = b.axis(c[0], rank)?;
    let mut end = 0usize;
    let mut offsets = Vals::new();
    for shape in &shapes {
        let fits = shape.len() == rank && (0..rank).all(|i| i == axis || shape[i] == shapes[0][i]);
        ensure!(fits, Shape, "{} and {} differ off axis {axis}", Dims(&shapes[0]), Dims(shape));
        let start = end;
        end = end.saturating_add(shape[axis]);
        offsets.push(listed(b, b.dtype(c[1]), (0..rank).map(|i| if i == axis { start } else { 0 }))?);
    }
    Ok(offsets)
}

fn split_sizes(b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
    let sizes = vector(b, c[1])?;
    let axis = b.axis(c[2], b.rank(c[0]))?;
    ensure!(sizes.len() == c.outputs, Shape, "expected {} sizes, not {}", c.outputs, sizes.len());
    split(b, c[0], axis, &sizes)
}

/// Consecutive parts of `x` along `axis`. One size may be -1, for what the others leave.
pub fn split(b: &mut Builder, x: Val, axis: usize, sizes: &[i64]) -> Result<Vals> {
    let free = sizes.iter().filter(|&&size| size == -1).count();
    let mut given = sizes.iter().filter(|&&size| size != -1);
    let rest = given.try_fold(b.dims(x)[axis], |left, &size| left.checked_sub(usize::try_from(size).ok()?));
    let Some(rest) = rest.filter(|&rest| free == 1 || free == 0 && rest == 0) else {
        bail!(Shape, "the sizes {} do not add up to axis {axis}", Dims(sizes))
    };
    let mut parts = Vals::new();
    let mut start = 0;
    for &size in sizes {
        let size = usize::try_from(size).unwrap_or(rest);
        parts.push(b.slice(x, axis, start, size)?);
        start += size;
    }
    Ok(parts)
}

/// `tile` with an axis in front of each repeated one, of size 1 and of the size of its multiple.
fn with_repeats(tile: &[usize], multiples: &[usize]) -> [Shape; 2] {
    let mut once = Shape::new();
    let mut repeated = Shape::new();
    for (&size, &multiple) in tile.iter().zip(multiples) {
        if multiple != 1 {
            once.push(1);
            repeated.push(multiple);
        }
        once.push(size);
        repeated.push(size);
    }
    [once, repeated]
}

/// `x` repeated along each axis.
pub fn tile(b: &mut Builder, x: Val, multiples: &[usize]) -> Result<Val> {
    ensure!(multiples.len() == b.rank(x), Shape, "expected one multiple for each axis");
    let shape: Shape = b.dims(x).iter().zip(multiples).map(|(size, &multiple)| size.saturating_mul(multiple)).collect();
    let [once, repeated] = with_repeats(b.dims(x), multiples);
    let once = b.reshape(x, &once)?;
    let repeated = b.broadcast(once, &repeated)?;
    b.reshape(repeated, &shape)
}

fn tile_grad(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let multiples = shape_from(b, c[1])?;
    let quotient = |(&size, &multiple): (&usize, &usize)| (size.checked_rem(multiple)? == 0).then(|| size / multiple);
    let shape: Option<Shape> = b.dims(c[0]).iter().zip(&multiples).map(quotient).collect();
    let Some(shape) = shape.filter(|_| multiples.len() == b.rank(c[0])) else {
        bail!(Shape, "the multiples {} do not divide the shape", Dims(&multiples))
    };
    let [once, repeated] = with_repeats(&shape, &multiples);
    let axes: Shape = (0..once.len()).filter(|&axis| once[axis] != repeated[axis]).collect();
    let repeated = b.reshape(c[0], &repeated)?;
    let sum = b.reduce(Reducer::Sum, repeated, &axes, false)?;
    b.reshape(sum, &shape)
}

fn pad(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let amounts = margins(b, c[1], b.rank(c[0]))?;
    let fill = padding(b, c, 2)?;
    b.pad(c[0], &amounts, fill)
}

/// The two runs of `x` along `axis` that a mirror repeats, as their starts and lengths.
fn mirrored(c: &Call<'_>, size: usize, (before, after): (usize, usize)) -> Result<[(usize, usize); 2]> {
    let mode = c.text("mode")?;
    let edge = match mode {
        "REFLECT" => 1,
        "SYMMETRIC" => 0,
        other => bail!(InvalidArgument, "mode \"{other}\" is neither REFLECT nor SYMMETRIC"),
    };
    let most = before.max(after);
    ensure!(most + edge <= size, Shape, "a {mode} padding of {most} is too much for an axis of size {size}");
    Ok([(edge, before), (size - edge - after, after)])
}

/// The axes that get a margin, with their amounts.
fn padded_axes(b: &mut Builder, c: &Call<'_>) -> Result<Vec<(usize, (usize, usize))>> {
    Ok(margins(b, c[1], b.rank(c[0]))?.into_iter().enumerate().filter(|(_, amounts)| *amounts != (0, 0)).collect())
}

fn reversed_slice(b: &mut Builder, x: Val, axis: usize, start: usize, len: usize) -> Result<Val> {
    let run = b.slice(x, axis, start, len)?;
    reverse(b, run, axis)
}

pub fn mirror_pad(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let amounts = margins(b, c[1], b.rank(c[0]))?;
    for (&size, &amounts) in b.dims(c[0]).iter().zip(&amounts).filter(|(_, amounts)| **amounts != (0, 0)) {
        mirrored(c, size, amounts)?;
    }
    let mode = if c.text("mode")? == "REFLECT" { PadMode::Reflect } else { PadMode::Symmetric };
    b.pad_from_itself(c[0], &amounts, mode)
}

fn mirror_pad_grad(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let mut dy = c[0];
    for (axis, (before, after)) in padded_axes(b, c)? {
        let size = b.dims(dy)[axis].saturating_sub(before + after);
        let runs = mirrored(c, size, (before, after))?;
        let mut sum = b.slice(dy, axis, before, size)?;
        for ((start, len), margin) in runs.into_iter().zip([0, before + size]) {
            let inner = b.slice(sum, axis, start, len)?;
            let outer = reversed_slice(b, dy, axis, margin, len)?;
            let end = start + len;
            let pieces = [b.slice(sum, axis, 0, start)?, b.add(inner, outer)?, b.slice(sum, axis, end, size - end)?];
            sum = b.concat(&pieces, axis)?;
        }
        dy = sum;
    }
    Ok(dy)
}

fn roll(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let axes = vector(b, c[2])?;
    ensure!(b.dims(c[1]) == b.dims(c[2]), Shape, "expected one shift for each axis");
    let shifts = b.indices(c[1])?;
    let shifts = b.reshape(shifts, &[axes.len()])?;
    let mut x = c[0];
    for (number, &axis) in axes.iter().enumerate() {
        let axis = tensor::axis(axis, b.rank(x))?;
        let shift = b.pick(shifts, 0, number)?;
        let size = b.dims(x)[axis];
        if b.len(x) == 0 {
            continue;
        }
        x = if b.is_const(shift) {
            let moved = b.int(shift)?.rem_euclid(size as i64) as usize;
            let pieces = [b.slice(x, axis, size - moved, moved)?, b.slice(x, axis, 0, size - moved)?];
            b.concat(&pieces, axis)?
        } else {
            let shift = b.cast(shift, DType::I64)?;
            let end = b.scalar(DType::I64, size as f64)?;
            let moved = b.map(Func::FloorMod, &[shift, end])?;
            let twice = b.concat(&[x, x], axis)?;
            let start = b.sub(end, moved)?;
            window(b, twice, axis, start, size)?
        };
    }
    Ok(x)
}
