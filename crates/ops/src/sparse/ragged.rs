//! Ragged tensors: flat values, and a partition into rows for each ragged axis.

use crate::found::{finding, found};
use crate::math::sets::chosen_type;
use std::ops::Range;

use smallvec::SmallVec;

use super::rows::{IndexWriter, RowWriter};
use crate::math::indices;
use crate::math::number::{Number, widen, with_wide};
use crate::shared::{axes_of, joined};
use crate::{Call, OpDef, multi, op};
use base::error::{Result, bail, ensure};
use base::limits::check_rank;
use base::tensor::{DType, Dims, Shape};
use ir::{Builder, Kernel, Size, Sizes, Ty, Val, Vals, require};
use runtime::{Io, in_range};

pub const OPS: &[OpDef] = &[
    op(
        "RaggedTensorToTensor(shape: Tshape, values: T, default_value: T, \
         row_partition_tensors: num_row_partition_tensors*Tindex) -> (result: T) {row_partition_types}",
        to_dense,
    ),
    multi(
        "RaggedTensorToSparse(rt_nested_splits: RAGGED_RANK*Tsplits, rt_dense_values: T) \
         -> (sparse_indices: int64, sparse_values: T, sparse_dense_shape: int64) {Tsplits=int64}",
        to_sparse,
    ),
    multi(
        "RaggedGather(params_nested_splits: PARAMS_RAGGED_RANK*Tsplits, params_dense_values: Tvalues, \
         indices: Tindices) -> (output_nested_splits: OUTPUT_RAGGED_RANK*Tsplits, output_dense_values: Tvalues) \
         {Tsplits=int64}",
        gather,
    ),
    multi(
        "RaggedRange(starts: T, limits: T, deltas: T) -> (rt_nested_splits: Tsplits, rt_dense_values: T) \
         {T=int32, Tsplits=int64}",
        range,
    ),
];

/// How the items of one level are divided into rows.
#[derive(Clone, Copy)]
pub enum Partition<'a> {
    /// Where each row starts, and where the last ends.
    Splits(&'a [i64]),
    /// The row of each item.
    Ids(&'a [i64]),
}

impl<'a> Partition<'a> {
    /// Splits that divide at most `items` items, if their count is known.
    pub fn splits(splits: &'a [i64], items: Option<usize>) -> Result<Self> {
        ensure!(splits.first() == Some(&0) && splits.is_sorted(), Failed, "the row splits do not rise from 0");
        let last = splits[splits.len() - 1] as usize;
        let items = items.unwrap_or(last);
        ensure!(last <= items, Failed, "the row splits end at {last}, past the {items} items");
        Ok(Self::Splits(splits))
    }

    fn ids(ids: &'a [i64], items: Option<usize>) -> Result<Self> {
        ensure!(ids.is_sorted(), Failed, "the row ids are not in increasing order");
        let items = items.unwrap_or(ids.len());
        ensure!(ids.len() <= items, Failed, "there are {} row ids for {items} items", ids.len());
        Ok(Self::Ids(ids))
    }

    fn rows(self) -> Option<usize> {
        if let Self::Splits(splits) = self { Some(splits.len() - 1) } else { None }
    }

    /// The items of some neighbouring rows.
    #[inline]
    pub fn items(self, rows: Range<usize>) -> Range<usize> {
        let start = |row: usize| match self {
            Self::Splits(splits) => splits[row] as usize,
            Self::Ids(ids) => ids.partition_point(|&id| id < row as i64),
        };
        start(rows.start)..start(rows.end)
    }

    fn longest_row(self) -> usize {
        match self {
            Self::Splits(splits) => splits.windows(2).map(|pair| (pair[1] - pair[0]) as usize).max(),
            Self::Ids(ids) => ids.chunk_by(i64::eq).map(<[i64]>::len).max(),
        }
        .unwrap_or(0)
    }
}

pub type Partitions<'a> = SmallVec<[Partition<'a>; 4]>;

/// The partitions in inputs `levels`, outermost first, of the rows of input `values`.
pub fn partitions<'a>(
    io: &Io<'a>,
    levels: Range<usize>,
    values: usize,
    are_ids: impl Fn(usize) -> bool,
) -> Result<Partitions<'a>> {
    let mut items = Some(io.view(values)?.shape()[0]);
    let mut partitions = Partitions::new();
    for (level, input) in levels.enumerate().rev() {
        let read = if are_ids(level) { Partition::ids } else { Partition::splits };
        let partition = read(io.input(input)?, items)?;
        items = partition.rows();
        partitions.push(partition);
    }
    partitions.reverse();
    Ok(partitions)
}

/// The vectors that partition `values`, as int64.
pub fn levels(b: &mut Builder, vectors: &[Val], values: Val) -> Result<Vals> {
    ensure!(b.rank(values) > 0, Shape, "the values are a scalar");
    check_rank(vectors.len() + b.rank(values))?;
    vectors.iter().map(|&vector| axes_of::<1>(b, vector, "a partition").and_then(|_| indices(b, vector))).collect()
}

/// The row of each of `items` items, which `splits` divides.
pub fn row_ids(b: &mut Builder, splits: Val, items: Size) -> Result<Val> {
    let len = if b.rank(splits) == 1 { b.count(splits) } else { Size::ZERO };
    require!(len.at_least(1), Shape, "the row splits must be a vector that is not empty");
    let kernel = Kernel::new(|io| {
        let (splits, ids) = (io.input::<i64>(0)?, io.output::<i64>()?);
        let partition = Partition::splits(splits, None)?;
        let last = splits[splits.len() - 1];
        ensure!(last == ids.len() as i64, Failed, "the row splits end at {last}, not at the {} items", ids.len());
        (0..splits.len() - 1).for_each(|row| ids[partition.items(row..row + 1)].fill(row as i64));
        Ok(())
    });
    b.kernel1(kernel, &[splits], DType::I64, &[items])
}

fn to_dense(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let kinds = c.texts("row_partition_types")?;
    ensure!(kinds.len() == c.inputs.len() - 3, InvalidArgument, "expected a type for each partition");
    let (rows, kinds, vectors) = match &kinds[..] {
        ["FIRST_DIM_SIZE", rest @ ..] if !rest.is_empty() => (crate::array::scalar(b, c[3])?, rest, &c.inputs[4..]),
        ["ROW_SPLITS", ..] => (b.sized_scalar(DType::I64, b.count(c[3]) - 1)?, &kinds[..], &c.inputs[3..]),
        _ => bail!(InvalidArgument, "the partitions must start with FIRST_DIM_SIZE or ROW_SPLITS"),
    };
    let is_ids = |kind: &&str| match *kind {
        "VALUE_ROWIDS" | "ROW_SPLITS" => Ok(*kind == "VALUE_ROWIDS"),
        _ => bail!(InvalidArgument, "the partition type \"{kind}\" is neither VALUE_ROWIDS nor ROW_SPLITS"),
    };
    let are_ids = kinds.iter().map(is_ids).collect::<Result<Vec<_>>>()?;
    let levels = levels(b, vectors, c[1])?;
    let dtype = b.same_dtype(&[c[1], c[2]])?;
    let item: Sizes = b.sizes(c[1])[1..].into();
    let rank = 1 + levels.len() + item.len();
    // A scalar stands for an unknown rank.
    let asked = if b.rank(c[0]) == 0 { b.full(DType::I64, &[rank], -1.0)? } else { indices(b, c[0])? };
    ensure!(b.dims(asked) == [rank], Shape, "the shape must have {rank} sizes, not {}", b.len(asked));
    let rows = indices(b, rows)?;
    let ty = Ty::tensor(dtype, &joined(&[&outer_sizes(b, asked, rows, levels.len())?, &item]));
    let inputs = [&[asked, c[1], b.broadcast(c[2], &item)?, rows], &levels[..]].concat();
    let kernel = Kernel::new(move |io| {
        let partitions = partitions(io, 4..io.input_count(), 1, |level| are_ids[level])?;
        let (outer, inner) = io.input::<i64>(0)?.split_at(1 + partitions.len());
        let item = &io.view(1)?.shape()[1..];
        let fits = inner.iter().zip(item).all(|(&asked, &size)| asked < 0 || asked == size as i64);
        ensure!(fits, Failed, "the values have items of shape {}, not {}", Dims(item), Dims(inner));
        let rows = io.input::<i64>(3)?[0];
        ensure!(rows >= 0, Failed, "the count of rows, {rows}, is negative");
        let rows = (rows as usize).min(partitions[0].rows().unwrap_or(usize::MAX));
        let natural = |axis: usize| axis.checked_sub(1).map_or(rows, |level| partitions[level].longest_row());
        let size = |(axis, &asked): (usize, &i64)| usize::try_from(asked).unwrap_or_else(|_| natural(axis));
        let sizes: Shape = outer.iter().enumerate().map(size).collect();
        let mut out = RowWriter::new(io, 1, &sizes)?;
        if !out.is_empty() {
            out.fill(io.raw_input(2)?);
            place(&mut out, io.raw_input(1)?, &partitions, &sizes, 0..rows, 0);
        }
        Ok(())
    });
    Ok(finding(b, kernel, &inputs, &[ty], &[])?[0])
}

/// The sizes of the first axis and of `levels` ragged ones. The run finds those that are not known before it.
fn outer_sizes(b: &mut Builder, asked: Val, rows: Val, levels: usize) -> Result<Sizes> {
    let mut sizes: Sizes = (0..=levels).map(found).collect();
    let asked = b.elements(asked)?.unwrap_or_default();
    let rows = b.elements(rows)?.map(|rows| rows[0]);
    for (axis, (size, asked)) in sizes.iter_mut().zip(asked).enumerate() {
        let natural = rows.filter(|_| axis == 0 && asked.below(0).is_certain());
        *size = Some(natural.unwrap_or(asked)).filter(|size| size.at_least(0).decide() == Some(true)).unwrap_or(*size);
    }
    Ok(sizes)
}

/// Writes as many of `items` as fit into block `block` of the output, whose remaining axes have `sizes`.
fn place(
    out: &mut RowWriter<'_>,
    values: &[u8],
    partitions: &[Partition<'_>],
    sizes: &[usize],
    items: Range<usize>,
    block: usize,
) {
    let kept = items.start..items.start + items.len().min(sizes[0]);
    let Some((partition, inner)) = partitions.split_first() else { return out.copy(block * sizes[0], values, kept) };
    for (position, row) in kept.enumerate() {
        place(out, values, inner, &sizes[1..], partition.items(row..row + 1), block * sizes[0] + position);
    }
}

fn to_sparse(b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
    let depth = c.inputs.len() - 1;
    let values = c[depth];
    let mut inputs = levels(b, &c.inputs[..depth], values)?;
    inputs.push(values);
    let (count, rank) = (b.count(values), depth + b.rank(values));
    let kernel = Kernel::new(move |io| {
        let partitions = partitions(io, 0..depth, depth, |_| false)?;
        let (&len, item) = io.view(depth)?.shape().split_first().expect("the rule checked the rank");
        let rows = partitions[0].rows().unwrap_or(0);
        let covered = partitions.iter().fold(0..rows, |rows, partition| partition.items(rows));
        ensure!(covered.end == len, Failed, "the row splits cover {} of the {len} values", covered.end);
        let (tuples, shape) = (io.output::<i64>()?, io.output::<i64>()?);
        let sizes = [rows].into_iter().chain(partitions.iter().map(|it| it.longest_row())).chain(item.iter().copied());
        shape.iter_mut().zip(sizes).for_each(|(out, size)| *out = size as i64);
        let item_len: usize = item.iter().product();
        let mut number = |axis: usize, items: Range<usize>| {
            for (index, item) in items.enumerate() {
                let values = partitions[axis..].iter().fold(item..item + 1, |rows, partition| partition.items(rows));
                (values.start * item_len..values.end * item_len).for_each(|at| tuples[at * rank + axis] = index as i64);
            }
        };
        let mut parents = 0..rows;
        number(0, parents.clone());
        for (level, partition) in partitions.iter().enumerate() {
            parents.clone().for_each(|row| number(level + 1, partition.items(row..row + 1)));
            parents = partition.items(parents);
        }
        for (at, tuple) in tuples.chunks_exact_mut(rank).enumerate() {
            super::arrange::unravel((at % item_len) as i64, &shape[depth + 1..], &mut tuple[depth + 1..]);
        }
        Ok(())
    });
    let made =
        b.kernel(kernel, &inputs, &[Ty::tensor(DType::I64, &[count, rank.into()]), Ty::tensor(DType::I64, &[rank])])?;
    Ok([made[0], b.reshape(values, &[count])?, made[1]][..].into())
}

fn gather(b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
    let depth = c.inputs.len() - 2;
    let (values, chosen) = (c[depth], c[depth + 1]);
    let dtype = b.dtype(c[0]);
    let mut inputs = levels(b, &c.inputs[..depth], values)?;
    inputs.extend([values, indices(b, chosen)?]);
    let shape = b.sizes(chosen);
    ensure!(!shape.is_empty(), Shape, "the indices are a scalar");
    let mut outputs = Vals::new();
    for axis in 1..shape.len() {
        let rows = b.iota(dtype, ir::product(&shape[..axis]) + 1)?;
        let width = b.sized_scalar(dtype, shape[axis])?;
        outputs.push(b.mul(rows, width)?);
    }
    let kernel = Kernel::new(move |io| {
        let partitions = partitions(io, 0..depth, depth, |_| false)?;
        let chosen = io.input::<i64>(depth + 1)?;
        chosen.iter().try_for_each(|&row| in_range(row, partitions[0].rows().unwrap_or(0)).map(drop))?;
        let partitions = &partitions;
        // For each index, what lies under its row at one level.
        let under = |level: usize| {
            let descend = move |rows| partitions[..level].iter().fold(rows, |rows, partition| partition.items(rows));
            chosen.iter().map(move |&row| descend(row as usize..row as usize + 1))
        };
        let total = |level: usize| under(level).map(|items| items.len()).sum::<usize>();
        for (level, partition) in partitions.iter().enumerate() {
            let mut splits = IndexWriter::new(io, dtype, total(level) + 1, total(level + 1))?;
            let mut end = 0;
            splits.push(end);
            for row in under(level).flatten() {
                end += partition.items(row..row + 1).len();
                splits.push(end);
            }
        }
        let mut out = RowWriter::new(io, depth, &[total(depth)])?;
        let mut next = 0;
        for items in under(depth) {
            out.copy(next, io.raw_input(depth)?, items.clone());
            next += items.len();
        }
        Ok(())
    });
    let splits = |level| Ty::tensor(dtype, &[if level == 0 { b.count(chosen) + 1 } else { found(level) }]);
    let types: Vec<Ty> = (0..depth).map(splits).chain([chosen_type(b, values, 0)]).collect();
    outputs.extend(finding(b, kernel, &inputs, &types, &[])?);
    Ok(outputs)
}

fn range(b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
    let (dtype, index_type) = (b.same_dtype(c.inputs)?, c.dtype("Tsplits")?);
    let shape = ir::broadcast_sizes(&b.common_shape(c.inputs)?, &[Size::ONE])?;
    ensure!(shape.len() == 1, Shape, "the starts, limits and steps must be scalars or vectors");
    let wide = widen(b, c[0])?;
    ensure!(b.dtype(wide) == dtype, Unsupported, "a ragged range of {dtype} is not supported");
    let inputs = c.inputs.iter().map(|&x| b.broadcast(x, &shape)).collect::<Result<Vals>>()?;
    let kernel = with_wide!(dtype, T => Kernel::new(move |io| count_up::<T>(io, index_type)));
    finding(b, kernel, &inputs, &[Ty::tensor(index_type, &[shape[0] + 1]), Ty::tensor(dtype, &[found(0)])], &[])
}

fn count_up<T: Number>(io: &mut Io<'_>, index_type: DType) -> Result<()> {
    let (starts, limits, steps) = (io.input::<T>(0)?, io.input::<T>(1)?, io.input::<T>(2)?);
    ensure!(!steps.contains(&T::default()), Failed, "a step is zero");
    let len = |row: usize| {
        let (start, limit, step) = (starts[row], limits[row], steps[row]);
        if T::DTYPE.is_float() {
            let span = T::from_f64(limit.to_f64() - start.to_f64());
            return span.over(step.to_f64()).to_f64().ceil() as usize;
        }
        let is_towards = (limit > start) == (step > T::default());
        if is_towards { limit.key().abs_diff(start.key()).div_ceil(step.key().unsigned_abs()) as usize } else { 0 }
    };
    let total = (0..starts.len()).map(len).fold(0, usize::saturating_add);
    let mut splits = IndexWriter::new(io, index_type, starts.len() + 1, total)?;
    let out = io.sized_output::<T>(T::DTYPE, &[total])?;
    let mut end = 0;
    splits.push(end);
    for row in 0..starts.len() {
        let mut value = starts[row];
        for slot in &mut out[end..][..len(row)] {
            *slot = value;
            value = value.plus(steps[row]);
        }
        end += len(row);
        splits.push(end);
    }
    Ok(())
}
