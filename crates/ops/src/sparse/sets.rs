//! Tensors whose last axis holds a set or a sequence: unions, differences, sizes and edit distances.

use super::arrange::unravel;
use super::entries::{Entries, Sparse, element_count};
use super::groups::{Groups, combine};
use super::rows::RowWriter;
use crate::found::{finding, sparse_types};
use crate::math::room;
use crate::math::sets::comparable;
use crate::shared::row_of_each;
use crate::{Call, OpDef, multi, op};
use base::error::{Result, bail, ensure};
use base::tensor::{DType, Dims};
use ir::{Builder, Kernel, Val, Vals};
use kernels::Func;
use runtime::Io;

pub const OPS: &[OpDef] = &[
    multi(
        "DenseToDenseSetOperation(set1: T, set2: T) -> (result_indices: int64, result_values: T, result_shape: int64) \
         {set_operation, validate_indices=true}",
        |b, c| {
            let sets = [Members::dense(b, c[0])?, Members::dense(b, c[1])?];
            operate(b, c, sets)
        },
    ),
    multi(
        "DenseToSparseSetOperation(set1: T, set2_indices: int64, set2_values: T, set2_shape: int64) \
         -> (result_indices: int64, result_values: T, result_shape: int64) {set_operation, validate_indices=true}",
        |b, c| {
            let sets = [Members::dense(b, c[0])?, Members::sparse(b, &c.inputs[1..], c.flag("validate_indices")?)?];
            operate(b, c, sets)
        },
    ),
    multi(
        "SparseToSparseSetOperation(set1_indices: int64, set1_values: T, set1_shape: int64, set2_indices: int64, \
         set2_values: T, set2_shape: int64) -> (result_indices: int64, result_values: T, result_shape: int64) \
         {set_operation, validate_indices=true}",
        |b, c| {
            let ordered = c.flag("validate_indices")?;
            let sets = [Members::sparse(b, c.inputs, ordered)?, Members::sparse(b, &c.inputs[3..], ordered)?];
            operate(b, c, sets)
        },
    ),
    op("SetSize(set_indices: int64, set_values: T, set_shape: int64) -> (size: int32) {validate_indices=true}", size),
    op(
        "EditDistance(hypothesis_indices: int64, hypothesis_values: T, hypothesis_shape: int64, truth_indices: int64, \
         truth_values: T, truth_shape: int64) -> (output: float32) {normalize=true}",
        edit_distance,
    ),
];

/// The members of a tensor of sets.
#[derive(Clone, Copy)]
struct Members {
    /// For each member, the row-major position of its set.
    sets: Val,
    values: Val,
    /// That of the tensor without its last axis.
    shape: Val,
}

impl Members {
    fn dense(b: &mut Builder, x: Val) -> Result<Self> {
        let shape = b.sizes(x);
        let [outer @ .., width] = &shape[..] else { bail!(Shape, "a scalar holds no sets") };
        Ok(Self {
            sets: row_of_each(b, ir::product(outer), *width)?,
            values: b.reshape(x, &[b.count(x)])?,
            shape: b.listed(DType::I64, &[outer.len()], outer)?,
        })
    }

    fn sparse(b: &mut Builder, inputs: &[Val], ordered: bool) -> Result<Self> {
        let x = Sparse::of(b, inputs)?.checked(b, ordered)?;
        ensure!(x.rank > 0, Shape, "a scalar holds no sets");
        let shape = b.slice(x.shape, 0, 0, x.rank - 1)?;
        Self::within(b, x, shape)
    }

    fn within(b: &mut Builder, x: Sparse, shape: Val) -> Result<Self> {
        let locate = Kernel::new(|io| {
            let (entries, shape) = (Entries::of(io, 0)?, io.input(1)?);
            element_count(shape)?;
            for (entry, set) in io.output::<i64>()?.iter_mut().enumerate() {
                *set = entries.offset(entry, shape)?;
            }
            Ok(())
        });
        Ok(Self { sets: b.kernel1(locate, &[x.indices, shape], DType::I64, &[x.count])?, values: x.values, shape })
    }
}

/// Integers that are equal and ordered as the elements of the vector `values` are.
fn keys(b: &mut Builder, values: Val) -> Result<Val> {
    let dtype = b.dtype(values);
    ensure!(
        dtype.is_integer() || dtype == DType::String,
        Unsupported,
        "sets and sequences of {dtype} are not supported"
    );
    let wide = comparable(b, values)?;
    b.cast(wide, DType::I64)
}

/// The members of both operands in turn: a row with the set and the key of each, and their values.
fn chained(b: &mut Builder, [x, y]: [Members; 2]) -> Result<(Val, Val)> {
    let sets = b.concat(&[x.sets, y.sets], 0)?;
    let values = b.concat(&[x.values, y.values], 0)?;
    let keys = keys(b, values)?;
    Ok((b.stack(&[sets, keys], 1)?, values))
}

fn operate(b: &mut Builder, c: &Call<'_>, [x, y]: [Members; 2]) -> Result<Vals> {
    let keeps: fn(bool, bool) -> bool = match &*c.text("set_operation")?.to_ascii_lowercase() {
        "a-b" => |in_x, in_y| in_x && !in_y,
        "b-a" => |in_x, in_y| in_y && !in_x,
        "intersection" => |in_x, in_y| in_x && in_y,
        "union" => |_, _| true,
        other => bail!(InvalidArgument, "set_operation \"{other}\" is none of a-b, b-a, intersection and union"),
    };
    let (rows, values) = chained(b, [x, y])?;
    let rank = b.len(x.shape) + 1;
    let kernel = Kernel::new(move |io| {
        let (members, values) = (Entries::of(io, 0)?, io.raw_input(1)?);
        let (shape, other) = (io.input::<i64>(2)?, io.input::<i64>(3)?);
        ensure!(shape == other, Failed, "the operands have sets along {} and {}", Dims(shape), Dims(other));
        let in_first = io.raw_input::<usize>(4)?[0];
        let equals = members.order(io, 2)?.chunk_by(|&x, &y| members.tuple(x) == members.tuple(y));
        let kept = equals.filter(|run| keeps(run[0] < in_first, run[run.len() - 1] >= in_first)).map(|run| run[0]);
        let count = kept.clone().count();
        let tuples = io.sized_output::<i64>(DType::I64, &[count, rank])?.chunks_exact_mut(rank);
        let mut chosen = RowWriter::new(io, 1, &[count])?;
        let (mut last_set, mut size, mut widest) = (-1, 0, 0);
        for (place, (member, tuple)) in kept.zip(tuples).enumerate() {
            let set = members.tuple(member)[0];
            size = if std::mem::replace(&mut last_set, set) == set { size + 1 } else { 1 };
            widest = widest.max(size);
            unravel(set, shape, &mut tuple[..rank - 1]);
            tuple[rank - 1] = size - 1;
            chosen.copy(place, values, member..member + 1);
        }
        let whole = io.output::<i64>()?;
        whole[..rank - 1].copy_from_slice(shape);
        whole[rank - 1] = widest;
        Ok(())
    });
    let types = sparse_types(b.dtype(values), rank);
    let inputs = [rows, values, x.shape, y.shape, b.sized_scalar(DType::I64, b.count(x.values))?];
    let count = b.count(values);
    finding(b, kernel.scratch(room::<usize>(count)?), &inputs, &types, &[count])
}

fn size(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let x = Members::sparse(b, c.inputs, c.flag("validate_indices")?)?;
    let shape = b.shape_in(x.shape)?;
    let keys = keys(b, x.values)?;
    let rows = b.stack(&[x.sets, keys], 1)?;
    let distinct = Groups::new(b, rows)?;
    let sets = b.slice(distinct.keys, 1, 0, 1)?;
    let ones = b.cast(distinct.is_used, DType::I32)?;
    let sizes = combine(b, Func::Add, &[ir::product(&shape)], sets, ones)?;
    b.reshape(sizes, &shape)
}

fn edit_distance(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let normalise = c.flag("normalize")?;
    let (x, y) = (Sparse::of(b, c.inputs)?, Sparse::of(b, &c.inputs[3..])?);
    ensure!(x.rank == y.rank && x.rank >= 2, Shape, "expected two tensors of one rank, with at least two axes");
    let outer = [b.slice(x.shape, 0, 0, x.rank - 1)?, b.slice(y.shape, 0, 0, x.rank - 1)?];
    let outer = b.max(outer[0], outer[1])?;
    let shape = b.shape_in(outer)?;
    let sequences = [Members::within(b, x, outer)?, Members::within(b, y, outer)?];
    let (rows, _) = chained(b, sequences)?;
    let kernel = Kernel::new(move |io| distances(io, normalise));
    let scratch = room::<usize>(x.count + y.count)? + room::<usize>(y.count + 1)?;
    let guessed = b.sized_scalar(DType::I64, x.count)?;
    b.kernel1(kernel.scratch(scratch), &[rows, guessed], DType::F32, &shape)
}

/// Levenshtein's distance in each set, from its members among the first so many, as input 1 says, to the others.
fn distances(io: &mut Io<'_>, normalise: bool) -> Result<()> {
    let guessed = io.raw_input::<usize>(1)?[0];
    let members = Entries::of(io, 0)?;
    let order = members.order(io, 1)?;
    let costs = io.scratch::<usize>(members.count - guessed + 1)?;
    let out = io.output::<f32>()?;
    out.fill(0.0);
    for run in order.chunk_by(|&x, &y| members.tuple(x)[0] == members.tuple(y)[0]) {
        let (guess, truth) = run.split_at(run.partition_point(|&member| member < guessed));
        costs[..=truth.len()].iter_mut().enumerate().for_each(|(len, cost)| *cost = len);
        for &x in guess {
            io.cancellation().check()?;
            let mut diagonal = costs[0];
            costs[0] += 1;
            for (at, &y) in truth.iter().enumerate() {
                let replaced = diagonal + usize::from(members.tuple(x)[1] != members.tuple(y)[1]);
                diagonal = costs[at + 1];
                costs[at + 1] = replaced.min(diagonal + 1).min(costs[at] + 1);
            }
        }
        let divisor = if normalise { truth.len() } else { 1 };
        out[members.tuple(run[0])[0] as usize] = costs[truth.len()] as f32 / divisor as f32;
    }
    Ok(())
}
