//! Ops that read, write and find elements by their indices.

use super::{Row, multi, op};
use crate::Call;
use crate::array::scalar;
use crate::array::slices::wrapped;
use crate::array::sparse::{one_hot, positions};
use crate::found::finding;
use crate::math::sets::{Distinct, chosen_type, put_chosen};
use crate::math::{indices, room};
use crate::shared::expect_shape;
use base::error::{Result, bail, ensure};
use base::tensor::{self, DType};
use ir::{BlockKind, Builder, Kernel, Size, Sizes, Val, Vals, calc, require};
use kernels::Func;
use kernels::IndexMode::{Checked, FromEnd};
use runtime::in_range;

pub const OPS: &[Row] = &[
    op("Gather@1(data, indices) -> (output) {axis=0}", gather),
    op("GatherElements@11(data, indices) -> (output) {axis=0}", |b, c| {
        b.gather_elements(c[0], c[1], axis(b, c)?, FromEnd)
    }),
    op("GatherND@11(data, indices) -> (output) {batch_dims=0}", |b, c| {
        let batch = c.int("batch_dims")?;
        ensure!((0..b.rank(c[0]) as i64).contains(&batch), InvalidArgument, "batch_dims {batch} is out of range");
        b.gather_nd(c[0], c[1], batch as usize, FromEnd)
    }),
    op("Scatter@9(data, indices, updates) -> (output) {axis=0}", scatter_elements),
    op("ScatterElements@11(data, indices, updates) -> (output) {axis=0, reduction='none'}", scatter_elements),
    op("ScatterND@11(data, indices, updates) -> (output) {reduction='none'}", |b, c| {
        scatter(b, c, &|b, combine, x, updates| b.scatter_nd(combine, x, c[1], updates, FromEnd))
    }),
    op("TensorScatter@24(past_cache, update, write_indices?) -> (present_cache) {axis=-2, mode='linear'}", append),
    op("OneHot@9(indices, #depth, values) -> (output) {axis=-1}", encode),
    op("NonZero@9(X) -> (#Y)", |b, c| positions(b, c[0], true)),
    op("Compress@9(input, condition) -> (#output) {axis}", compress),
    multi("Unique@11(X) -> (#Y, #indices?, inverse_indices?, #counts?) {axis, sorted=1}", |b, c| {
        let (x, axis) = along_or_flat(b, c)?;
        let found = Distinct { axis, sorted: c.is_set("sorted")?, index_type: DType::I64 }.find(b, x, 4)?;
        Ok(Vals::from_slice(&[found[0], found[3], found[1], found[2]]))
    }),
];

fn axis(b: &Builder, c: &Call<'_>) -> Result<usize> {
    tensor::axis(c.int("axis")?, b.rank(c[0]))
}

/// The first input and the node's axis, or that input as a vector if the node has none.
fn along_or_flat(b: &mut Builder, c: &Call<'_>) -> Result<(Val, usize)> {
    if c.has("axis") { Ok((c[0], axis(b, c)?)) } else { Ok((b.reshape(c[0], &[b.count(c[0])])?, 0)) }
}

fn gather(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let axis = axis(b, c)?;
    // A loop reads one row in place, and its passes can move the work on such rows out of it.
    if b.is_single(c[1]) && !b.is_loop_invariant(c[1]) && matches!(b[b.block].kind, BlockKind::Body { .. }) {
        let index = wrapped(b, c[1], b.size(c[0], axis))?;
        return b.gather(c[0], index, axis, 0, Checked);
    }
    b.gather(c[0], c[1], axis, 0, FromEnd)
}

/// Writes updates into a tensor at a node's indices, or combines them with what is there.
type Scatter<'a> = &'a dyn Fn(&mut Builder, Option<Func>, Val, Val) -> Result<Val>;

fn scatter_elements(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let axis = axis(b, c)?;
    scatter(b, c, &|b, combine, x, updates| b.scatter_elements(combine, x, c[1], updates, axis, FromEnd))
}

fn scatter(b: &mut Builder, c: &Call<'_>, write: Scatter<'_>) -> Result<Val> {
    let combine = match c.text_or("reduction", "none")? {
        "none" => None,
        "add" => Some(Func::Add),
        "mul" => Some(Func::Mul),
        "max" => Some(Func::Maximum),
        "min" => Some(Func::Minimum),
        "mean" => return scatter_mean(b, c[0], c[2], write),
        other => bail!(InvalidArgument, "reduction \"{other}\" is none of none, add, mul, max, min and mean"),
    };
    write(b, combine, c[0], c[2])
}

/// The mean of each element and its updates. That of integers is exact, and rounds down.
fn scatter_mean(b: &mut Builder, x: Val, updates: Val, write: Scatter<'_>) -> Result<Val> {
    let dtype = b.same_dtype(&[x, updates])?;
    let sum = |b: &mut Builder, term: &dyn Fn(&mut Builder, Val) -> Result<Val>| {
        let (own, others) = (term(b, x)?, term(b, updates)?);
        write(b, Some(Func::Add), own, others)
    };
    let counts = sum(b, &|b, x| b.full(DType::I64, &b.sizes(x), 1.0))?;
    if !dtype.is_integer() {
        ensure!(dtype.is_float(), DType, "there is no mean of {dtype}");
        let sums = sum(b, &|b, x| b.cast(x, DType::F64))?;
        let mean = calc!(b, Div(sums, { b.cast(counts, DType::F64)? }))?;
        return b.cast(mean, dtype);
    }
    // The two halves of the integers are summed apart, so that no sum overflows.
    let wide = if dtype == DType::U64 { dtype } else { DType::I64 };
    let half = |b: &mut Builder, x, func, operand| {
        let x = b.cast(x, wide)?;
        let half = b.with(func, x, operand)?;
        b.cast(half, DType::I64)
    };
    let high = sum(b, &|b, x| half(b, x, Func::RightShift, 32.0))?;
    let low = sum(b, &|b, x| half(b, x, Func::And, u32::MAX.into()))?;
    let rest = calc!(b, Add(LeftShift(FloorMod(high, counts), 32.0), low))?;
    let mean = calc!(b, Add(LeftShift(FloorDiv(high, counts), 32.0), FloorDiv(rest, counts)))?;
    b.cast(mean, dtype)
}

/// A cache with some steps written into it, from a position of its own for each member of the batch.
fn append(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let (axis, mut shape) = (axis(b, c)?, b.sizes(c[0]));
    ensure!(axis > 0, InvalidArgument, "axis 0 is the batch, not the sequence");
    let (capacity, steps) = (shape[axis], b.sizes(c[1]).get(axis).copied().unwrap_or(Size::ZERO));
    shape[axis] = steps;
    expect_shape(b, c[1], "the update", &shape)?;
    require!(steps.at_most(capacity), Shape, "{steps} steps are too many for a cache of {capacity}");
    let only = |kept: usize| {
        (0..shape.len()).map(|axis| if axis == kept { shape[axis] } else { Size::ONE }).collect::<Sizes>()
    };
    let offsets = b.iota(DType::I64, steps)?;
    let mut places = b.reshape(offsets, &only(axis))?;
    if let Some(starts) = c.optional(2) {
        expect_shape(b, starts, "the write indices", &shape[..1])?;
        let starts = indices(b, starts)?;
        places = calc!(b, Add({ b.reshape(starts, &only(0))? }, places))?;
    }
    match c.text("mode")? {
        "linear" => {}
        "circular" => places = calc!(b, FloorMod(places, { b.sized_scalar(DType::I64, capacity.greater(1))? }))?,
        other => bail!(InvalidArgument, "mode \"{other}\" is neither linear nor circular"),
    }
    let places = b.broadcast(places, &shape)?;
    b.scatter_elements(None, c[0], places, c[1], axis, Checked)
}

/// The indices and the depth may be floats. From opset 11 a negative index counts from the end.
fn encode(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let depth = scalar(b, c[1])?;
    let depth = b.cast(depth, DType::I64).and_then(|depth| b.shape_in(depth))?[0];
    let axis = tensor::axis(c.int("axis")?, b.rank(c[0]) + 1)?;
    expect_shape(b, c[2], "the values", &[2])?;
    let (off, on) = (b.pick(c[2], 0, 0)?, b.pick(c[2], 0, 1)?);
    let classes = b.cast(c[0], DType::I64)?;
    let classes = if c.opset() < 11 { classes } else { wrapped(b, classes, depth)? };
    one_hot(b, classes, depth, axis, on, off)
}

/// The condition may be shorter than the axis.
fn compress(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let ((x, axis), condition) = (along_or_flat(b, c)?, c[1]);
    ensure!(b.rank(condition) == 1, Shape, "the condition must be a vector");
    ensure!(b.dtype(condition) == DType::Bool, DType, "a condition is a bool");
    if b.is_const(condition) {
        let known = b.tensor(condition)?;
        let known = b.constant(known);
        let chosen = positions(b, known, false)?;
        let chosen = b.reshape(chosen, &[b.len(chosen)])?;
        return b.gather(x, chosen, axis, 0, Checked);
    }
    let kernel = Kernel::new(move |io| {
        let (size, flags) = (io.view(0)?.shape()[axis], io.view(1)?.shape()[0]);
        let (chosen, mut count) = (io.scratch::<usize>(flags)?, 0);
        for (position, &flag) in io.raw_input::<u8>(1)?.iter().enumerate() {
            chosen[count] = position;
            count += usize::from(flag);
        }
        if let Some(&last) = chosen[..count].last() {
            in_range(last as i64, size)?;
        }
        put_chosen(io, axis, &chosen[..count])
    });
    let flags = b.count(condition);
    let ty = chosen_type(b, x, axis);
    Ok(finding(b, kernel.scratch(room::<usize>(flags)?), &[x, condition], &[ty], &[flags])?[0])
}
