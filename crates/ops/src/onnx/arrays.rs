//! Ops that reshape, slice, pad and join.

mod margins;
mod packing;
mod slice;

use super::{Row, multi, op, stateful};
use crate::Call;
use crate::array::blocks::{Depth, depth_to_space, space_to_depth};
use crate::array::diagonals::{ALL_DIAGONALS, band, matrices};
use crate::array::gather::reverse_sequence;
use crate::array::shapes::{self, Measure, Zero, measure};
use crate::array::slices::span;
use crate::array::{join, scalar, shape_from, sizes_from, vector};
use crate::lower::{Item, Items, Lowering, one};
use crate::math::indices;
use crate::shared::distinct_axes;
use base::error::{Result, bail, ensure};
use base::sort::ColdSort;
use base::tensor::{self, DType, Dims, Shape};
use ir::{Builder, Size, Val, Vals, broadcast_sizes, product};

pub const OPS: &[Row] = &[
    stateful("Shape@1(data) -> (shape) {end, start=0}", shape),
    stateful("Size@1(data) -> (size)", |lw, c| one(measure(lw, &c[0], Measure::Size, DType::I64)?)),
    op("Reshape@5(data, #shape) -> (reshaped) {allowzero=0}", reshape),
    op("Flatten@1(input) -> (output) {axis=1}", flatten),
    op("Squeeze@1-12(data) -> (squeezed) {axes}", squeeze),
    op("Squeeze@13(data, #axes?) -> (squeezed)", squeeze),
    op("Unsqueeze@1-12(data) -> (expanded) {axes}", |b, c| unsqueeze(b, c[0], &c.ints("axes")?)),
    op("Unsqueeze@13(data, #axes) -> (expanded)", |b, c| vector(b, c[1]).and_then(|axes| unsqueeze(b, c[0], &axes))),
    op("Transpose@1(data) -> (transposed) {perm}", |b, c| {
        let rank = b.rank(c[0]);
        let order = if c.has("perm") { distinct_axes(&c.ints("perm")?, rank)? } else { (0..rank).rev().collect() };
        b.transpose(c[0], &order)
    }),
    op("Expand@8(input, #shape) -> (output)", |b, c| {
        let asked = shape_from(b, c[1])?;
        b.broadcast(c[0], &broadcast_sizes(&b.sizes(c[0]), &asked)?)
    }),
    op("Tile@6(input, #repeats) -> (output)", |b, c| {
        let repeats = shape_from(b, c[1])?;
        join::tile(b, c[0], &repeats)
    }),
    op("BitCast@26(input) -> (output) {to}", bit_cast),
    op("Pack@29(X) -> (Y) {axis=-1, bits, group_size, output_type=2, radix}", packing::pack),
    op("Unpack@29(X, #count) -> (Y) {axis=-1, bits, group_size, radix}", packing::unpack),
    op("Concat@4(inputs*) -> (concat_result) {axis}", concat),
    multi("Split@2-12(input) -> (outputs*) {axis=0, split}", split),
    multi("Split@13-17(input, #split?) -> (outputs*) {axis=0}", split),
    multi("Split@18(input, #split?) -> (outputs*) {axis=0, num_outputs}", split),
    op("Slice@1-9(data) -> (output) {axes, ends, starts}", slice::by_attributes),
    op("Slice@10(data, #starts, #ends, #axes?, #steps?) -> (output)", slice::by_inputs),
    op("Pad@2-10(data) -> (output) {mode='constant', pads, value=0.0}", margins::pad),
    op("Pad@11-17(data, #pads, constant_value?) -> (output) {mode='constant'}", margins::pad),
    op("Pad@18(data, #pads, constant_value?, #axes?) -> (output) {mode='constant'}", margins::pad),
    op("CenterCropPad@18(input_data, #shape) -> (output_data) {axes}", margins::centre),
    op("Trilu@14(input, k?) -> (output) {upper=1}", triangle),
    op("DepthToSpace@1(input) -> (output) {blocksize, mode='DCR'}", |b, c| {
        depth_to_space(b, c[0], block_side(c)?, block_order(c)?)
    }),
    op("SpaceToDepth@1(input) -> (output) {blocksize, mode='DCR'}", |b, c| {
        space_to_depth(b, c[0], block_side(c)?, block_order(c)?)
    }),
    op("ReverseSequence@10(input, sequence_lens) -> (Y) {batch_axis=1, time_axis=0}", |b, c| {
        reverse_sequence(b, c[0], c[1], c.int("time_axis")?, c.int("batch_axis")?)
    }),
];

fn shape(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let sizes = measure(lw, &c[0], Measure::Shape, DType::I64)?;
    let start = c.int("start")?;
    let end = c.has("end").then(|| c.int("end")).transpose()?;
    if start == 0 && end.is_none() {
        return one(sizes);
    }
    lw.apply(&[sizes], 1, false, move |b, sizes| {
        let [first, len] = span(b, [Some(start.into()), end.map(Size::from)], Size::ONE, b.count(sizes[0]))?;
        Ok(Vals::from_slice(&[b.slice(sizes[0], 0, first, len)?]))
    })
}

/// A size of 0 stands for that of the same axis of the input, unless `allowzero` is set.
fn reshape(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let sizes = sizes_from(b, c[1])?;
    shapes::reshape(b, c[0], &sizes, if c.is_set("allowzero")? { Zero::IsEmpty } else { Zero::Copies })
}

fn flatten(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let (shape, given) = (b.sizes(c[0]), c.int("axis")?);
    let axis = if given == shape.len() as i64 { shape.len() } else { tensor::axis(given, shape.len())? };
    b.reshape(c[0], &[product(&shape[..axis]), product(&shape[axis..])])
}

fn squeeze(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let axes = c.ints_or_input(b, "axes", 1)?.unwrap_or_default();
    shapes::squeeze(b, c[0], &axes)
}

/// The axes count in the result.
fn unsqueeze(b: &mut Builder, x: Val, axes: &[i64]) -> Result<Val> {
    let mut shape = b.sizes(x);
    tensor::check_axes(shape.len() + axes.len())?;
    let mut axes = distinct_axes(axes, shape.len() + axes.len())?;
    axes.cold_sort();
    axes.iter().for_each(|&axis| shape.insert(axis, Size::ONE));
    b.reshape(x, &shape)
}

fn bit_cast(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let (from, to) = (b.dtype(c[0]), c.onnx_dtype("to")?);
    ensure!(from.size() == to.size() && to.size() > 0, DType, "{from} and {to} do not have one width");
    // A bool is 0 or 1, whatever byte it came from.
    if to == DType::Bool { b.cast(c[0], to) } else { b.bitcast(c[0], to, &b.sizes(c[0])) }
}

/// An empty vector joins tensors of any rank, as it does in PyTorch, whose exports keep it.
fn concat(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    b.same_dtype(c.inputs)?;
    let has_others = c.inputs.iter().any(|&piece| b.rank(piece) != 1);
    let is_left_out =
        |piece| b.rank(piece) == 1 && (b.is_empty(piece) || has_others && b.count(piece).equals(0).holds());
    let pieces: Vals = c.inputs.iter().copied().filter(|&piece| !is_left_out(piece)).collect();
    let pieces = if pieces.is_empty() { c.inputs } else { &pieces };
    b.concat(pieces, tensor::axis(c.int("axis")?, b.rank(pieces[0]))?)
}

fn split(b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
    let axis = tensor::axis(c.int("axis")?, b.rank(c[0]))?;
    if let Some(sizes) = c.sizes_or_input(b, "split", 1)?.filter(|sizes| !sizes.is_empty()) {
        ensure!(!c.has("num_outputs"), InvalidArgument, "it has both \"split\" and \"num_outputs\"");
        ensure!(sizes.len() >= c.outputs, Shape, "expected {} sizes, not {}", c.outputs, Dims(&sizes));
        return join::split(b, c[0], axis, &sizes);
    }
    let ways = if c.has("num_outputs") { c.int("num_outputs")? } else { c.outputs as i64 };
    ensure!(ways >= c.outputs.max(1) as i64, InvalidArgument, "{ways} parts are too few for {} outputs", c.outputs);
    let (size, ways) = (b.size(c[0], axis), ways as usize);
    let each = if c.opset() < 18 { join::equal_share(size, ways, axis)? } else { size.ceil_div(ways) };
    let start = |part: usize| match part {
        _ if part == 0 || c.opset() < 18 || each * ways == size => each * part,
        _ if part == ways => size,
        _ => (each * part).lesser(size),
    };
    (0..c.outputs).map(|part| b.slice(c[0], axis, start(part), start(part + 1) - start(part))).collect()
}

/// Zeros on one side of diagonal `k`.
fn triangle(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let x = c[0];
    matrices(b, x)?;
    if b.is_empty(x) {
        return Ok(x);
    }
    let k = match c.optional(1) {
        Some(k) => scalar(b, k).and_then(|k| indices(b, k))?,
        None => b.scalar(DType::I64, 0.0)?,
    };
    let is_upper = c.is_set("upper")?;
    let far = b.scalar(DType::I64, if is_upper { ALL_DIAGONALS } else { -ALL_DIAGONALS })?;
    if is_upper { band(b, x, k, far) } else { band(b, x, far, k) }
}

fn block_side(c: &Call<'_>) -> Result<usize> {
    let side = c.int("blocksize")?;
    ensure!((1..=i64::from(i32::MAX)).contains(&side), InvalidArgument, "blocksize {side} is out of range");
    Ok(side as usize)
}

fn block_order(c: &Call<'_>) -> Result<Depth> {
    match c.text("mode")? {
        "DCR" => Ok(Depth::First),
        "CRD" => Ok(Depth::FirstByChannel),
        other => bail!(InvalidArgument, "mode \"{other}\" is neither DCR nor CRD"),
    }
}

/// The axes that an op names, or else the first `count`. It has one entry for each.
fn named_axes(given: Option<Vec<i64>>, count: usize, rank: usize) -> Result<Shape> {
    let given = given.unwrap_or_else(|| (0..count as i64).collect());
    ensure!(given.len() == count, Shape, "{count} entries do not fit the axes {}", Dims(&given));
    distinct_axes(&given, rank)
}
