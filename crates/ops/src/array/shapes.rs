//! Reading and changing shapes, and the order of axes.

use super::indices::Indices;
use super::{shape_from, sizes_from, vector};
use crate::lower::{Item, Items, Lowering, one};
use crate::math::number::put_indices;
use crate::shared::{are_same, conform_partly, joined, numbers_in};
use crate::{Call, OpDef, multi, op, stateful};
use base::error::{Result, ensure, error};
use base::tensor::{self, DType, Dims, Extent, Shape};
use ir::{Builder, Kernel, Size, Sizes, ToSizes, Ty, Val, Vals, broadcast_sizes, numbers, product, require};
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
        let sizes = sizes_from(b, c[1])?;
        reshape(b, c[0], &sizes, Zero::IsEmpty)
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
        let shape = broadcast_sizes(&shape_from(b, c[0])?, &shape_from(b, c[1])?)?;
        b.listed(b.dtype(c[0]), &[shape.len()], &shape)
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

#[derive(Clone, Copy, PartialEq)]
pub enum Measure {
    Shape,
    Size,
    Rank,
}

impl Measure {
    /// The sizes that it gives for a tensor of `shape`, which must fit `dtype`.
    fn of(self, shape: &[Size], dtype: DType) -> Result<Sizes> {
        let sizes = match self {
            Self::Shape => shape.to_sizes(),
            Self::Size => [product(shape)].to_sizes(),
            Self::Rank => [shape.len()].to_sizes(),
        };
        for size in sizes.iter().filter(|_| dtype != DType::I64) {
            require!(size.at_most(i32::MAX), InvalidArgument, "the sizes {} need out_type int64", Dims(&sizes));
        }
        Ok(sizes)
    }
}

fn shapes(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    c.inputs.iter().map(|input| measure(lw, input, Measure::Shape, c.dtype("out_type")?)).collect()
}

/// A tensor's sizes are listed. A kernel reads those of an object, so that a new shape compiles nothing.
pub fn measure(lw: &mut Lowering<'_>, input: &Item, what: Measure, dtype: DType) -> Result<Item> {
    ensure!(matches!(dtype, DType::I32 | DType::I64), DType, "out_type is int32 or int64, not {dtype}");
    let x = lw.value(input)?;
    let rank = usize::from(what == Measure::Shape);
    if *lw.b.ty(x) != Ty::Any {
        let sizes = what.of(&lw.b.sizes(x), dtype)?;
        return lw.b.listed(dtype, &[sizes.len()][..rank], &sizes).map(Item::Value);
    }
    let kernel = Kernel::new(move |io| {
        let numbers = numbers(&what.of(&io.view(0)?.shape().to_sizes(), dtype)?);
        put_indices(io, dtype, &[numbers.len()][..rank], &numbers)
    });
    let ty = if rank == 0 { Ty::tensor(dtype, &[]) } else { Ty::Any };
    Ok(Item::Value(lw.b.kernel(kernel, &[x], &[ty])?[0]))
}

fn ensure_shape(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let x = lw.value(&c[0])?;
    let expected = c.shape("shape")?.clone();
    if let (Ty::Any, Some(shape), Ok(dtype)) = (lw.b.ty(x), expected.sizes(), c.dtype("T"))
        && dtype.size() > 0
    {
        let sizes: Vec<_> = shape.iter().map(|&size| (size >= 0).then(|| size.into())).collect();
        let typed = lw.b.typed(x, dtype, &sizes)?;
        if lw.b.is_fixed(typed) {
            return one(Item::Value(typed));
        }
    }
    lw.apply(c.inputs, 1, false, move |b, x| {
        Ok([conform_partly(b, x[0], &expected, &|| error!(Shape, "expected shape {expected}"))?].into_iter().collect())
    })
}

/// What a 0 among the sizes of a reshape means.
#[derive(Clone, Copy, PartialEq)]
pub enum Zero {
    IsEmpty,
    /// The size of the same axis of the input.
    Copies,
}

/// `x` with these sizes, of which one may be -1, for what the others leave.
pub fn reshape(b: &mut Builder, x: Val, sizes: &[Size], zero: Zero) -> Result<Val> {
    tensor::check_axes(sizes.len())?;
    let own = b.sizes(x);
    let rank = own.len();
    let resolve = move |both: &[Size]| resolved(&both[..rank], &both[rank..], zero);
    let mut shape = b.derive(&joined(&[&own, sizes]), sizes.len(), resolve)?;
    let mut open = Shape::new();
    for (axis, &asked) in sizes.iter().enumerate() {
        match own.get(axis) == Some(&asked) || asked.at_least(i64::from(zero == Zero::Copies)).is_certain() {
            true => shape[axis] = asked,
            false => open.push(axis),
        }
    }
    if let [free] = open[..]
        && sizes[free].is_known()
        && !own.contains(&shape[free])
    {
        b.bound(shape[free], own.iter().fold(Size::ONE, |most, size| most * size.greater(1)));
    }
    b.reshape(x, &shape)
}

/// The shape that the `asked` sizes mean for a tensor whose shape is `own`.
fn resolved(own: &[Size], asked: &[Size], zero: Zero) -> Result<Sizes> {
    let mut asked = asked.to_sizes();
    for (axis, size) in asked.iter_mut().enumerate() {
        if zero == Zero::Copies && own.get(axis) != Some(size) && size.equals(0).holds() {
            *size = *own.get(axis).ok_or_else(|| error!(Shape, "there is no axis {axis} for a 0 to copy"))?;
        }
    }
    let negative: Shape =
        (0..asked.len()).filter(|&at| !own.contains(&asked[at]) && asked[at].below(0).holds()).collect();
    let valid = negative.len() <= 1 && negative.iter().all(|&axis| asked[axis].equals(-1).holds());
    ensure!(valid, InvalidArgument, "{} has a negative size other than one -1", Dims(&asked));
    let mut shape = asked.clone();
    negative.iter().for_each(|&free| shape[free] = Size::ONE);
    if shape.iter().all(|size| size.is_known()) {
        tensor::byte_size(DType::U8, &numbers(&shape))?;
    }
    let Some(&free) = negative.first() else { return Ok(shape) };
    let [all, known] = counts_to_divide(own, &shape);
    shape[free] = all.exact_div(known).unwrap_or_else(|| all.floor_div(known));
    require!((shape[free] * known).equals(all), Shape, "cannot reshape {} values to {}", product(own), Dims(&asked));
    Ok(shape)
}

/// The two counts whose quotient is a reshape's free size. Where the new shape has an empty axis, the others decide it.
fn counts_to_divide(own: &[Size], shape: &[Size]) -> [Size; 2] {
    let mut rests = [own.to_sizes(), Sizes::new()];
    for &size in shape {
        match rests[0].iter().position(|&other| other == size) {
            Some(shared) => _ = rests[0].remove(shared),
            None => rests[1].push(size),
        }
    }
    let is_plain = rests.iter().flatten().all(|size| size.known().is_some_and(|size| size > 0));
    let skips_zeros = !is_plain && shape.iter().any(|size| size.below(1).holds());
    rests.map(|rest| {
        product(&rest.into_iter().filter(|size| !skips_zeros || size.at_least(1).holds()).collect::<Sizes>())
    })
}

/// `x` without the given axes, or without all those of size 1 if none is given.
pub fn squeeze(b: &mut Builder, x: Val, given: &[i64]) -> Result<Val> {
    let mut shape = b.sizes(x);
    let mut axes = axes(given, shape.len())?;
    if axes.is_empty() {
        axes.extend((0..shape.len()).filter(|&axis| shape[axis].equals(1).holds()));
    }
    for &axis in &axes {
        require!(shape[axis].equals(1), Shape, "cannot squeeze axis {axis}, whose size is {}", shape[axis]);
        shape[axis] = Size::ONE;
    }
    let x = b.conform(x, &shape)?;
    b.reshape(x, &(0..shape.len()).filter(|axis| !axes.contains(axis)).map(|axis| shape[axis]).collect::<Sizes>())
}

fn bitcast(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let from = b.dtype(c[0]);
    let to = c.dtype("type")?;
    let mut shape = b.sizes(c[0]);
    let plain = from.is_numeric() && to.is_numeric() && (to != DType::Bool || from == to);
    ensure!(plain, Unsupported, "a bitcast from {from} to {to} is not supported");
    if from.size() > to.size() {
        shape.push((from.size() / to.size()).into());
    } else if from.size() < to.size() {
        let parts = to.size() / from.size();
        let last = shape.pop().unwrap_or(Size::ZERO);
        require!(last.equals(parts), Shape, "a bitcast from {from} to {to} needs a last axis of size {parts}");
    }
    b.bitcast(c[0], to, &shape)
}

fn broadcast_gradient_args(b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
    for &shape in c.inputs {
        if !b.is_static(shape) {
            numbers_in(b, shape)?;
        }
    }
    let shapes = [shape_from(b, c[0])?, shape_from(b, c[1])?];
    let common = broadcast_sizes(&shapes[0], &shapes[1])?;
    let differ = !are_same(&shapes[0], &shapes[1]);
    let summed = |shape: &Sizes| {
        let added = common.len() - shape.len();
        // An axis that is not stretched has nothing to sum, even if the run finds its size to be 1.
        let is_one = |size: Size, common: Size| !(size.is_measured() && size == common) && size.equals(1).holds();
        let axes =
            (0..common.len()).filter(|&axis| differ && (axis < added || is_one(shape[axis - added], common[axis])));
        let axes: Vec<i64> = axes.map(|axis| axis as i64).collect();
        b.integers(b.dtype(c[0]), &[axes.len()], &axes)
    };
    shapes.iter().map(summed).collect()
}

fn transpose(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let order = axes(&vector(b, c[1])?, b.rank(c[0]))?;
    b.transpose(c[0], &order)
}

/// `x` with its positions along `axis` in the opposite order.
pub fn reverse(b: &mut Builder, x: Val, axis: usize) -> Result<Val> {
    let size = b.sizes(x).get(axis).copied().unwrap_or(Size::ZERO);
    b.stride(x, axis, size - 1, size, -1)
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
    let inverse = b.kernel1(kernel, &[order], DType::I64, &b.sizes(order))?;
    b.cast(inverse, b.dtype(c[0]))
}
