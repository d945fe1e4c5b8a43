//! Ops that move a sparse tensor's entries, and never read their values.

use super::entries::{Entries, Sparse, element_count};
use super::rows::{RowWriter, compress};
use crate::array::scalar;
use crate::found::{finding, found};
use crate::math::room;
use crate::shared::{axes_of, expect_shape};
use crate::{Call, OpDef, multi};
use base::error::{Result, ensure};
use base::tensor::{self, DType, Dims};
use ir::{Builder, Kernel, Ty, Val, Vals, calc};
use kernels::Reducer;
use runtime::{Io, in_range};

pub const OPS: &[OpDef] = &[
    multi(
        "SparseReshape(input_indices: int64, input_shape: int64, new_shape: int64) \
         -> (output_indices: int64, output_shape: int64)",
        reshape,
    ),
    multi(
        "SparseReorder(input_indices: int64, input_values: T, input_shape: int64) \
         -> (output_indices: int64, output_values: T)",
        |b, c| {
            let x = Sparse::of(b, c.inputs)?.reordered(b)?;
            Ok([x.indices, x.values][..].into())
        },
    ),
    multi(
        "SparseConcat(indices: N*int64, values: N*T, shapes: N*int64) \
         -> (output_indices: int64, output_values: T, output_shape: int64) {concat_dim}",
        concat,
    ),
    multi(
        "SparseSlice(indices: int64, values: T, shape: int64, start: int64, size: int64) \
         -> (output_indices: int64, output_values: T, output_shape: int64)",
        |b, c| Sparse::of(b, c.inputs).and_then(|x| slice(b, x, c[3], c[4])),
    ),
    multi(
        "SparseSplit(split_dim: int64, indices: int64, values: T, shape: int64) \
         -> (output_indices: num_split*int64, output_values: num_split*T, output_shape: num_split*int64)",
        split,
    ),
    multi(
        "SparseFillEmptyRows(indices: int64, values: T, dense_shape: int64, default_value: T) \
         -> (output_indices: int64, output_values: T, empty_row_indicator: bool, reverse_index_map: int64)",
        |b, c| Sparse::of(b, c.inputs).and_then(|x| fill_empty_rows(b, x, c[3], false)),
    ),
    multi(
        "RaggedFillEmptyRows(value_rowids: int64, values: T, nrows: int64, default_value: T) \
         -> (output_value_rowids: int64, output_values: T, empty_row_indicator: bool, reverse_index_map: int64)",
        |b, c| {
            let tuples = b.expand(c[0], b.rank(c[0]))?;
            let shape = b.expand(c[2], 0)?;
            Sparse::new(b, tuples, c[1], shape).and_then(|x| fill_empty_rows(b, x, c[3], true))
        },
    ),
];

fn reshape(b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
    let [count, rank] = axes_of(b, c[0], "the indices")?;
    let [new_rank] = axes_of(b, c[2], "the new shape")?;
    expect_shape(b, c[1], "the dense shape", &[rank])?;
    let complete = Kernel::new(|io| {
        let (old, asked) = (io.input::<i64>(0)?, io.input::<i64>(1)?);
        let new = io.output::<i64>()?;
        let len = element_count(old)?;
        new.copy_from_slice(asked);
        if let Some(open) = asked.iter().position(|&size| size == -1) {
            new[open] = 1;
            new[open] = len.checked_div(element_count(new)?).unwrap_or(-1);
        }
        let fits = element_count(new).is_ok_and(|new_len| new_len == len);
        ensure!(fits, Failed, "shape {} cannot become {}", Dims(old), Dims(asked));
        Ok(())
    });
    let shape = b.kernel1(complete, &[c[1], c[2]], DType::I64, &[new_rank])?;
    let renumber = Kernel::new(|io| {
        let entries = Entries::of(io, 0)?;
        let (old, new) = (io.input::<i64>(1)?, io.input::<i64>(2)?);
        if old == new {
            return io.put_view(io.view(0)?);
        }
        for (entry, tuple) in io.output::<i64>()?.chunks_exact_mut(new.len().max(1)).enumerate() {
            unravel(entries.offset(entry, old)?, new, tuple);
        }
        Ok(())
    });
    let tuples = b.kernel1(renumber, &[c[0], c[1], shape], DType::I64, &[count, new_rank])?;
    Ok([tuples, shape][..].into())
}

/// Writes the indices of the element at `offset`, which is inside a dense tensor of `shape`.
pub fn unravel(mut offset: i64, shape: &[i64], tuple: &mut [i64]) {
    for (index, size) in tuple.iter_mut().zip(shape).rev() {
        *index = offset % size;
        offset /= size;
    }
}

fn concat(b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
    let count = c.inputs.len() / 3;
    ensure!(c.inputs.len() == 3 * count, InvalidArgument, "expected as many values and shapes as indices");
    let pieces = (0..count).map(|piece| Sparse::new(b, c[piece], c[count + piece], c[2 * count + piece]));
    let pieces = pieces.collect::<Result<Vec<_>>>()?;
    let rank = pieces[0].rank;
    let axis = tensor::axis(c.int("concat_dim")?, rank)?;
    let shapes = b.stack(&c.inputs[2 * count..], 0)?;
    let measure = Kernel::new(move |io| {
        let shapes = io.input::<i64>(0)?;
        let (whole, starts) = (io.output::<i64>()?, io.output::<i64>()?);
        whole.copy_from_slice(&shapes[..rank]);
        whole[axis] = 0;
        starts.fill(0);
        for (shape, start) in shapes.chunks_exact(rank).zip(starts.chunks_exact_mut(rank)) {
            let fits = (0..rank).all(|other| other == axis || shape[other] == whole[other]);
            ensure!(fits, Failed, "shapes {} and {} differ off axis {axis}", Dims(&shapes[..rank]), Dims(shape));
            start[axis] = whole[axis];
            whole[axis] = whole[axis].saturating_add(shape[axis]);
        }
        Ok(())
    });
    let types = [Ty::tensor(DType::I64, &[rank]), Ty::tensor(DType::I64, &[count, rank])];
    let measured = b.kernel(measure, &[shapes], &types)?;
    let mut tuples = Vals::new();
    for (number, piece) in pieces.iter().enumerate() {
        let start = b.pick(measured[1], 0, number)?;
        tuples.push(b.add(piece.indices, start)?);
    }
    let tuples = b.concat(&tuples, 0)?;
    let values = b.concat(&c.inputs[count..2 * count], 0)?;
    let whole = Sparse::new(b, tuples, values, measured[0])?.reordered(b)?;
    Ok([whole.indices, whole.values, whole.shape][..].into())
}

/// The indices, the values and the shape of the part of `x` that has at most `size` from `start`.
fn slice(b: &mut Builder, x: Sparse, start: Val, size: Val) -> Result<Vals> {
    expect_shape(b, start, "the start", &[x.rank])?;
    expect_shape(b, size, "the size", &[x.rank])?;
    let measure = Kernel::new(|io| {
        let (shape, start, size) = (io.input::<i64>(0)?, io.input::<i64>(1)?, io.input::<i64>(2)?);
        let is_valid = start.iter().chain(size).all(|&amount| amount >= 0);
        ensure!(is_valid, Failed, "the start {} or the size {} is negative", Dims(start), Dims(size));
        for (axis, out) in io.output::<i64>()?.iter_mut().enumerate() {
            *out = shape[axis].saturating_sub(start[axis]).clamp(0, size[axis]);
        }
        Ok(())
    });
    let shape = b.kernel1(measure, &[x.shape, start, size], DType::I64, &[x.rank])?;
    let tuples = b.sub(x.indices, start)?;
    let inside = calc!(b, And(LessEqual(start, { x.indices }), Less(tuples, size)))?;
    let keep = b.reduce(Reducer::Min, inside, &[1], false)?;
    let mut outputs = compress(b, keep, &[tuples, x.values])?;
    outputs.push(shape);
    Ok(outputs)
}

fn split(b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
    let x = Sparse::of(b, &c.inputs[1..])?;
    let axis = b.axis(c[0], x.rank)?;
    let parts = c.outputs / 3;
    b.afford(parts)?;
    let divide = Kernel::new(move |io| {
        let shape = io.input::<i64>(0)?;
        let (len, count) = (shape[axis], parts as i64);
        ensure!((1..=len).contains(&count), Failed, "size {len} cannot be split in {count}");
        let starts = io.output::<i64>()?.chunks_exact_mut(shape.len());
        let sizes = io.output::<i64>()?.chunks_exact_mut(shape.len());
        for (part, (start, size)) in (0..count).zip(starts.zip(sizes)) {
            start.fill(0);
            start[axis] = part * (len / count) + part.min(len % count);
            size.copy_from_slice(shape);
            size[axis] = len / count + i64::from(part < len % count);
        }
        Ok(())
    });
    let ty = Ty::tensor(DType::I64, &[parts, x.rank]);
    let bounds = b.kernel(divide, &[x.shape], &[ty.clone(), ty])?;
    let mut pieces = Vec::new();
    for part in 0..parts {
        let start = b.pick(bounds[0], 0, part)?;
        let size = b.pick(bounds[1], 0, part)?;
        pieces.push(slice(b, x, start, size)?);
    }
    Ok((0..3).flat_map(|component| pieces.iter().map(move |piece| piece[component])).collect())
}

/// With `as_ids`, the indices of a tensor of rank 1 come out as a vector.
fn fill_empty_rows(b: &mut Builder, x: Sparse, default: Val, as_ids: bool) -> Result<Vals> {
    ensure!(x.rank > 0, Shape, "a scalar has no rows");
    b.same_dtype(&[x.values, default])?;
    let rows = x.known_size(b, 0)?;
    let types = [
        Ty::tensor(DType::I64, &[found(0), x.rank.into()][..if as_ids { 1 } else { 2 }]),
        Ty::tensor(b.dtype(x.values), &[found(0)]),
        Ty::tensor(DType::Bool, &[rows.unwrap_or(found(1))]),
        Ty::tensor(DType::I64, &[x.count]),
    ];
    let inputs = [x.indices, x.values, x.shape, scalar(b, default)?];
    let kernel = Kernel::new(move |io| fill(io, as_ids)).scratch(room::<usize>(x.count)?);
    finding(b, kernel, &inputs, &types, rows.map(|rows| rows + x.count).as_slice())
}

fn fill(io: &mut Io<'_>, as_ids: bool) -> Result<()> {
    let entries = Entries::of(io, 0)?;
    let (values, default) = (io.raw_input(1)?, io.raw_input(3)?);
    let rows = element_count(&io.input::<i64>(2)?[..1])? as usize;
    let row_of = |entry: usize| entries.tuple(entry)[0];
    for entry in 0..entries.count {
        in_range(row_of(entry), rows).map_err(|error| error.within(format_args!("the row of entry {entry}")))?;
    }
    let order = entries.order(io, 1)?;
    let mut runs = order.chunk_by(|&x, &y| row_of(x) == row_of(y)).peekable();
    let total = entries.count + rows - runs.clone().count();
    let tuples = io.sized_output::<i64>(DType::I64, &[total, entries.rank][..if as_ids { 1 } else { 2 }])?;
    let mut filled = RowWriter::new(io, 1, &[total])?;
    let empty = io.sized_output::<u8>(DType::Bool, &[rows])?;
    let places = io.output::<i64>()?;
    let mut slots = tuples.chunks_exact_mut(entries.rank).enumerate();
    for (row, empty) in (0..).zip(empty) {
        let run = runs.next_if(|run| row_of(run[0]) == row).unwrap_or_default();
        *empty = run.is_empty().into();
        for (&entry, (place, tuple)) in run.iter().zip(&mut slots) {
            tuple.copy_from_slice(entries.tuple(entry));
            filled.copy(place, values, entry..entry + 1);
            places[entry] = place as i64;
        }
        if run.is_empty()
            && let Some((place, tuple)) = slots.next()
        {
            tuple.fill(0);
            tuple[0] = row;
            filled.copy(place, default, 0..1);
        }
    }
    Ok(())
}
