//! Joining, splitting, repeating and padding.

use super::shapes::reverse;
use super::slices::window;
use super::{margins, padding, shape_from, sizes_from, vector};
use crate::shared::{conform_partly, given_size, joined};
use crate::{Call, OpDef, multi, op};
use base::error::{Result, bail, ensure, error};
use base::tensor::{self, DType, Dims, Shape};
use ir::{Builder, Kernel, Size, Sizes, Val, Vals, require, require_same};
use kernels::{Func, IndexMode, PadMode, Padding, Reducer};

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
        conform_partly(b, whole, shape, &|| error!(Shape, "the pieces do not make shape {shape}"))
    }),
    op("Pack(values: N*T) -> (output: T) {axis=0}", |b, c| {
        let rank = c.inputs.first().map_or(0, |&first| b.rank(first));
        b.stack(c.inputs, tensor::axis(c.int("axis")?, rank + 1)?)
    }),
    multi("Unpack(value: T) -> (output: num*T) {axis=0}", |b, c| {
        let axis = tensor::axis(c.int("axis")?, b.rank(c[0]))?;
        require!(b.size(c[0], axis).equals(c.outputs), Shape, "axis {axis} does not have size {}", c.outputs);
        (0..c.outputs).map(|position| b.pick(c[0], axis, position)).collect()
    }),
    multi("Split(split_dim: int32, value: T) -> (output: num_split*T)", |b, c| {
        let axis = b.axis(c[0], b.rank(c[1]))?;
        let size = b.size(c[1], axis);
        let ways = c.outputs;
        let each = equal_share(size, ways, axis)?;
        (0..ways).map(|part| b.slice(c[1], axis, each * part, each)).collect()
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
    let rank = shapes.first().map_or(1, Sizes::len);
    let axis = b.axis(c[0], rank)?;
    let mut end = Size::ZERO;
    let mut offsets = Vals::new();
    for shape in &shapes {
        let mut sizes = shapes[0].clone();
        sizes[axis] = shape.get(axis).copied().unwrap_or(Size::ZERO);
        require_same(shape, &sizes, &|| {
            error!(Shape, "{} and {} differ off axis {axis}", Dims(&shapes[0]), Dims(shape))
        })?;
        sizes.fill(Size::ZERO);
        sizes[axis] = end;
        offsets.push(b.listed(b.dtype(c[1]), &[rank], &sizes)?);
        end = end + shape[axis];
    }
    Ok(offsets)
}

fn split_sizes(b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
    let sizes = sizes_from(b, c[1])?;
    let axis = b.axis(c[2], b.rank(c[0]))?;
    ensure!(sizes.len() == c.outputs, Shape, "expected {} sizes, not {}", c.outputs, sizes.len());
    split(b, c[0], axis, &sizes)
}

/// The size of each of so many equal parts of an axis.
pub fn equal_share(size: Size, ways: usize, axis: usize) -> Result<Size> {
    let rest = if ways == 0 { Size::ONE } else { size.modulo(ways) };
    require!(rest.equals(0), Shape, "axis {axis} does not split {ways} ways");
    Ok(size.floor_div(ways))
}

/// Consecutive parts of `x` along `axis`. One size may be -1, for what the others leave.
pub fn split(b: &mut Builder, x: Val, axis: usize, sizes: &[Size]) -> Result<Vals> {
    let whole = b.size(x, axis);
    let lens = b.derive(&joined(&[&[whole], sizes]), sizes.len(), move |given| {
        let (whole, sizes) = (given[0], &given[1..]);
        let misfit = || error!(Shape, "the sizes {} do not add up to axis {axis}", Dims(sizes));
        let is_free = |size: &Size| size.equals(-1).holds();
        let rest = sizes.iter().filter(|size| !is_free(size)).fold(whole, |left, &size| left - size);
        let lens: Sizes = sizes.iter().map(|size| if is_free(size) { rest } else { *size }).collect();
        lens.iter().try_for_each(|len| len.at_least(0).require(&misfit))?;
        match sizes.iter().filter(|size| is_free(size)).count() {
            0 => rest.equals(0).require(&misfit).map(|()| lens),
            1 => Ok(lens),
            _ => Err(misfit()),
        }
    })?;
    let mut parts = Vals::new();
    let mut start = Size::ZERO;
    for (&len, &asked) in lens.iter().zip(sizes) {
        let len = if asked.at_least(0).is_certain() { asked } else { len };
        if len != asked {
            b.bound(len, whole);
        }
        parts.push(b.slice(x, axis, start, len)?);
        start = start + len;
    }
    Ok(parts)
}

/// `tile` with an axis in front of each repeated one, of size 1 and of the size of its multiple.
fn with_repeats(tile: &[Size], multiples: &[Size]) -> [Sizes; 2] {
    let mut once = Sizes::new();
    let mut repeated = Sizes::new();
    for (&size, &multiple) in tile.iter().zip(multiples) {
        if multiple != Size::ONE {
            once.push(Size::ONE);
            repeated.push(multiple);
        }
        once.push(size);
        repeated.push(size);
    }
    [once, repeated]
}

/// `x` repeated along each axis.
pub fn tile(b: &mut Builder, x: Val, multiples: &[Size]) -> Result<Val> {
    ensure!(multiples.len() == b.rank(x), Shape, "expected one multiple for each axis");
    let shape: Sizes = b.sizes(x).iter().zip(multiples).map(|(&size, &multiple)| size * multiple).collect();
    let [once, repeated] = with_repeats(&b.sizes(x), multiples);
    let once = b.reshape(x, &once)?;
    let repeated = b.broadcast(once, &repeated)?;
    b.reshape(repeated, &shape)
}

fn tile_grad(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let multiples = shape_from(b, c[1])?;
    let misfit = || error!(Shape, "the multiples {} do not divide the shape", Dims(&multiples));
    let whole = b.sizes(c[0]);
    if multiples.len() != whole.len() {
        return Err(misfit());
    }
    let mut shape = Sizes::new();
    for (&size, &multiple) in whole.iter().zip(&multiples) {
        multiple.at_least(1).require(&misfit)?;
        size.modulo(multiple).equals(0).require(&misfit)?;
        shape.push(size.floor_div(multiple));
    }
    let [once, repeated] = with_repeats(&shape, &multiples);
    let axes: Shape = (0..once.len()).filter(|&axis| once[axis] != repeated[axis]).collect();
    let repeated = b.reshape(c[0], &repeated)?;
    let sum = b.reduce(Reducer::Sum, repeated, &axes, false)?;
    b.reshape(sum, &shape)
}

fn pad(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let amounts = margins(b, c[1], b.rank(c[0]))?;
    let fill = padding(b, c, 2)?;
    b.pad_by(c[0], &amounts, fill)
}

/// The two runs of `x` along `axis` that a mirror repeats, as their starts and lengths.
fn mirrored(c: &Call<'_>, size: Size, (before, after): (Size, Size)) -> Result<[(Size, Size); 2]> {
    let mode = c.text("mode")?;
    let edge = match mode {
        "REFLECT" => Size::ONE,
        "SYMMETRIC" => Size::ZERO,
        other => bail!(InvalidArgument, "mode \"{other}\" is neither REFLECT nor SYMMETRIC"),
    };
    let most = before.greater(after);
    require!((most + edge).at_most(size), Shape, "a {mode} padding of {most} is too much for an axis of size {size}");
    Ok([(edge, before), (size - edge - after, after)])
}

/// The axes that get a margin, with their amounts.
fn padded_axes(b: &mut Builder, c: &Call<'_>) -> Result<Vec<(usize, (Size, Size))>> {
    Ok(margins(b, c[1], b.rank(c[0]))?
        .into_iter()
        .enumerate()
        .filter(|(_, amounts)| *amounts != (Size::ZERO, Size::ZERO))
        .collect())
}

fn reversed_slice(b: &mut Builder, x: Val, axis: usize, start: Size, len: Size) -> Result<Val> {
    let run = b.slice(x, axis, start, len)?;
    reverse(b, run, axis)
}

pub fn mirror_pad(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    for (axis, amounts) in padded_axes(b, c)? {
        mirrored(c, b.size(c[0], axis), amounts)?;
    }
    let amounts = margins(b, c[1], b.rank(c[0]))?;
    let mode = if c.text("mode")? == "REFLECT" { PadMode::Reflect } else { PadMode::Symmetric };
    pad_from_itself(b, c[0], &amounts, mode)
}

/// As [`Builder::pad_from_itself`], by amounts that may be formulas.
pub fn pad_from_itself(b: &mut Builder, mut x: Val, amounts: &[(Size, Size)], mode: PadMode) -> Result<Val> {
    let is_known = |(before, after): &(Size, Size)| before.is_known() && after.is_known();
    let known = |pair: &(Size, Size)| if is_known(pair) { (pair.0.number(), pair.1.number()) } else { (0, 0) };
    x = b.pad_from_itself(x, &amounts.iter().map(known).collect::<Vec<_>>(), mode)?;
    for (axis, &(before, after)) in amounts.iter().enumerate().filter(|(_, pair)| !is_known(pair)) {
        let kernel = Kernel::new(move |io| {
            let &[before, size, after] = io.raw_input::<usize>(0)? else { bail!(Internal, "expected three sizes") };
            ensure!(size > 0 || before + after == 0, Shape, "axis {axis} is empty, so it has nothing to pad with");
            for (position, source) in io.output::<usize>()?.iter_mut().enumerate() {
                *source = Padding { axis, before, after, mode }.source(size, position).unwrap_or(0);
            }
            Ok(())
        });
        let size = b.size(x, axis);
        let sizes = b.listed(DType::I64, &[3], &[before, size, after])?;
        let sources = b.kernel1(kernel, &[sizes], DType::I64, &[before + size + after])?;
        x = b.gather(x, sources, axis, 0, IndexMode::Checked)?;
    }
    Ok(x)
}

fn mirror_pad_grad(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let mut dy = c[0];
    for (axis, (before, after)) in padded_axes(b, c)? {
        let size = (b.size(dy, axis) - before - after).max(0);
        let runs = mirrored(c, size, (before, after))?;
        let mut sum = b.slice(dy, axis, before, size)?;
        for ((start, len), margin) in runs.into_iter().zip([Size::ZERO, before + size]) {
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
        let size = b.size(x, axis);
        if b.is_empty(x) {
            continue;
        }
        x = if let Some(shift) = given_size(b, shift)?.filter(|shift| shift.estimate().abs() <= i32::MAX.into()) {
            let moved = shift.modulo(size).greater(0).lesser(size);
            let pieces = [b.slice(x, axis, size - moved, moved)?, b.slice(x, axis, 0, size - moved)?];
            b.concat(&pieces, axis)?
        } else {
            let shift = b.cast(shift, DType::I64)?;
            let end = b.sized_scalar(DType::I64, size)?;
            let period = b.sized_scalar(DType::I64, size.greater(1))?;
            let moved = b.map(Func::FloorMod, &[shift, period])?;
            let twice = b.concat(&[x, x], axis)?;
            let start = b.sub(end, moved)?;
            window(b, twice, axis, start, size)?
        };
    }
    Ok(x)
}
