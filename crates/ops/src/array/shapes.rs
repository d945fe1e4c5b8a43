//! Reading and changing shapes, and the order of axes.

use super::indices::Indices;
use super::{shape_from, vector};
use crate::lower::{Item, Items, Lowering, one};
use crate::math::number::put_indices;
use crate::{Call, OpDef, multi, op, stateful};
use base::error::{Result, bail, ensure};
use base::tensor::{self, DType, Dims, Shape};
use ir::{Builder, Kernel, Ty, Val, Vals};
use runtime::in_range;

pub const OPS: &[OpDef] = &[
    stateful("Shape(input: T) -> (output: out_type) {out_type=int32}", shapes).on_lists(crate::sparse::variants::shape),
    stateful("ShapeN(input: N*T) -> (output: N*out_type) {out_type=int32}", shapes),
    stateful("Size(input: T) -> (output: out_type) {out_type=int32}", |lw, c| {
        one(measure(lw, &c[0], Measure::Size, c.dtype("out_type")?)?)
    }),
    stateful("Rank(input: T) -> (output: int32)", |lw, c| one(measure(lw, &c[0], Measure::Rank, DType::I32)?)),
    stateful("EnsureShape(input: T) -> (output: T) {shape}", ensure_shape),
    op("Reshape(tensor: T, shape: Tshape) -> (output: T) {Tshape=int32}", |b, c| {
        let sizes = vector(b, c[1])?;
        reshape(b, c[0], &sizes)
    }),
    op("Squeeze(input: T) -> (output: T) {squeeze_dims=[]}", |b, c| squeeze(b, c[0], &c.ints("squeeze_dims")?)),
    op("ExpandDims(input: T, dim: Tdim) -> (output: T) {Tdim=int32}", |b, c| {
        let axis = b.axis(c[1], b.rank(c[0]) + 1)?;
        b.expand(c[0], axis)
    }),
    op("Bitcast(input: T) -> (output: type)", bitcast),
    op("BroadcastTo(input: T, shape: Tidx) -> (output: T) {Tidx=int32}", |b, c| {
        let shape = shape_from(b, c[1])?;
        b.broadcast(c[0], &shape)
    }),
    op("BroadcastArgs(s0: T, s1: T) -> (r0: T) {T=int32}", |b, c| {
        let shape = tensor::broadcast(&shape_from(b, c[0])?, &shape_from(b, c[1])?)?;
        listed(b, b.dtype(c[0]), shape)
    }),
    multi("BroadcastGradientArgs(s0: T, s1: T) -> (r0: T, r1: T) {T=int32}", broadcast_gradient_args),
    op("Transpose(x: T, perm: Tperm) -> (y: T) {Tperm=int32}", transpose),
    op("ConjugateTranspose(x: T, perm: Tperm) -> (y: T) {Tperm=int32}", |b, c| {
        let x = transpose(b, c)?;
        b.conj(x)
    }),
    op("InvertPermutation(x: T) -> (y: T) {T=int32}", invert_permutation),
    op("Reverse(tensor: T, dims: bool) -> (output: T)", |b, c| {
        ensure!(b.dims(c[1]) == [b.rank(c[0])], Shape, "expected one flag for each axis");
        let flags = b.tensor(c[1])?;
        let mut axes = flags.values::<bool>()?.iter().enumerate().filter(|(_, flag)| **flag);
        axes.try_fold(c[0], |x, (axis, _)| reverse(b, x, axis))
    }),
    op("ReverseV2(tensor: T, axis: Tidx) -> (output: T) {Tidx=int32}", |b, c| {
        let axes = axes(&vector(b, c[1])?, b.rank(c[0]))?;
        let distinct = axes.iter().enumerate().all(|(number, axis)| !axes[..number].contains(axis));
        ensure!(distinct, InvalidArgument, "an axis is given more than once");
        axes.iter().try_fold(c[0], |x, &axis| reverse(b, x, axis))
    }),
];

fn axes(given: &[i64], rank: usize) -> Result<Shape> {
    given.iter().map(|&axis| tensor::axis(axis, rank)).collect()
}

/// A constant vector of these sizes or axes.
pub(super) fn listed(b: &mut Builder, dtype: DType, sizes: impl IntoIterator<Item = usize>) -> Result<Val> {
    let values: Vec<_> = sizes.into_iter().map(|size| size as i64).collect();
    b.integers(dtype, &[values.len()], &values)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Measure {
    Shape,
    Size,
    Rank,
}

impl Measure {
    /// The numbers that it gives for a tensor of `shape`, which must fit `dtype`.
    fn of(self, shape: &[usize], dtype: DType) -> Result<Shape> {
        let numbers = match self {
            Self::Shape => Shape::from_slice(shape),
            Self::Size => Shape::from_slice(&[shape.iter().product()]),
            Self::Rank => Shape::from_slice(&[shape.len()]),
        };
        let fits = dtype == DType::I64 || numbers.iter().all(|&number| number <= i32::MAX as usize);
        ensure!(fits, InvalidArgument, "the sizes {} need out_type int64", Dims(&numbers));
        Ok(numbers)
    }
}

fn shapes(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    c.inputs.iter().map(|input| measure(lw, input, Measure::Shape, c.dtype("out_type")?)).collect()
}

/// A constant where the shape is known. Otherwise a kernel reads it, so that a new shape compiles nothing.
pub fn measure(lw: &mut Lowering<'_>, input: &Item, what: Measure, dtype: DType) -> Result<Item> {
    ensure!(matches!(dtype, DType::I32 | DType::I64), DType, "out_type is int32 or int64, not {dtype}");
    let x = lw.value(input)?;
    let rank = usize::from(what == Measure::Shape);
    if *lw.b.ty(x) != Ty::Any {
        let numbers = what.of(lw.b.dims(x), dtype)?;
        let shape = [numbers.len()];
        let numbers = listed(lw.b, dtype, numbers)?;
        return lw.b.reshape(numbers, &shape[..rank]).map(Item::Value);
    }
    let kernel = Kernel::new(move |io| {
        let numbers = what.of(io.view(0)?.shape(), dtype)?;
        put_indices(io, dtype, &[numbers.len()][..rank], &numbers)
    });
    let ty = if rank == 0 { Ty::tensor(dtype, &[]) } else { Ty::Any };
    Ok(Item::Value(lw.b.kernel(kernel, &[x], &[ty])?[0]))
}

fn ensure_shape(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let x = lw.value(&c[0])?;
    let expected = c.shape("shape")?.clone();
    if let (Ty::Any, Some(shape), Ok(dtype)) = (lw.b.ty(x), expected.known(), c.dtype("T")) {
        return one(Item::Value(lw.b.convert(x, &Ty::tensor(dtype, &shape))?));
    }
    lw.apply(c.inputs, 1, false, move |b, x| {
        ensure!(expected.admits(b.dims(x[0])), Shape, "expected shape {expected}");
        Ok(x.into())
    })
}

/// `x` with these sizes, of which one may be -1, for what the others leave.
pub fn reshape(b: &mut Builder, x: Val, sizes: &[i64]) -> Result<Val> {
    let valid = sizes.iter().all(|&size| size >= -1) && sizes.iter().filter(|&&size| size < 0).count() <= 1;
    ensure!(valid, InvalidArgument, "{} has a negative size other than one -1", Dims(sizes));
    tensor::check_axes(sizes.len())?;
    let mut shape: Shape = sizes.iter().map(|size| size.unsigned_abs() as usize).collect();
    tensor::byte_size(DType::U8, &shape)?;
    if let Some(free) = sizes.iter().position(|&size| size < 0) {
        // Where the new shape has an empty axis, the other axes decide the free one.
        let skips_zeros = shape.contains(&0);
        let count = |shape: &[usize]| shape.iter().filter(|&&size| size > 0 || !skips_zeros).product::<usize>();
        let (all, known) = (count(b.dims(x)), count(&shape));
        ensure!(all % known == 0, Shape, "cannot reshape {} values to {}", b.len(x), Dims(sizes));
        shape[free] = all / known;
    }
    b.reshape(x, &shape)
}

/// `x` without the given axes, or without all those of size 1 if none is given.
pub fn squeeze(b: &mut Builder, x: Val, given: &[i64]) -> Result<Val> {
    let shape = b.shape(x);
    let axes = axes(given, shape.len())?;
    if let Some(&axis) = axes.iter().find(|&&axis| shape[axis] != 1) {
        bail!(Shape, "cannot squeeze axis {axis}, whose size is {}", shape[axis]);
    }
    let stays = |axis: &usize| if axes.is_empty() { shape[*axis] != 1 } else { !axes.contains(axis) };
    b.reshape(x, &(0..shape.len()).filter(stays).map(|axis| shape[axis]).collect::<Shape>())
}

fn bitcast(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let from = b.dtype(c[0]);
    let to = c.dtype("type")?;
    let mut shape = b.shape(c[0]);
    let plain = from.is_numeric() && to.is_numeric() && (to != DType::Bool || from == to);
    ensure!(plain, Unsupported, "a bitcast from {from} to {to} is not supported");
    if from.size() > to.size() {
        shape.push(from.size() / to.size());
    } else if from.size() < to.size() {
        let parts = to.size() / from.size();
        let last = shape.pop();
        ensure!(last == Some(parts), Shape, "a bitcast from {from} to {to} needs a last axis of size {parts}");
    }
    b.bitcast(c[0], to, &shape)
}

fn broadcast_gradient_args(b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
    let shapes = [shape_from(b, c[0])?, shape_from(b, c[1])?];
    let rank = tensor::broadcast(&shapes[0], &shapes[1])?.len();
    let summed = |shape: &Shape| {
        let added = rank - shape.len();
        let axes = (0..rank).filter(|&axis| shapes[0] != shapes[1] && (axis < added || shape[axis - added] == 1));
        listed(b, b.dtype(c[0]), axes)
    };
    shapes.iter().map(summed).collect()
}

fn transpose(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let order = axes(&vector(b, c[1])?, b.rank(c[0]))?;
    b.transpose(c[0], &order)
}

/// `x` with its positions along `axis` in the opposite order.
pub fn reverse(b: &mut Builder, x: Val, axis: usize) -> Result<Val> {
    let size = b.dims(x).get(axis).copied().unwrap_or(0);
    b.stride(x, axis, size.saturating_sub(1), size, -1)
}

fn invert_permutation(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    ensure!(b.rank(c[0]) == 1, Shape, "a permutation is a vector");
    let kernel = Kernel::new(|io| {
        let order = Indices::of(io, 0)?;
        let out = io.output::<i64>()?;
        out.fill(-1);
        for position in 0..out.len() {
            let index = in_range(order.get(position), out.len())?;
            ensure!(out[index] < 0, Failed, "{index} appears twice in the permutation");
            out[index] = position as i64;
        }
        Ok(())
    });
    let order = b.indices(c[0])?;
    let inverse = b.kernel1(kernel, &[order], DType::I64, &b.shape(order))?;
    b.cast(inverse, b.dtype(c[0]))
}
