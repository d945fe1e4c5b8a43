//! Reading the rows that indices name.

use super::indices::{BadIndices, Indices, Rows, copy_row, prepared};
use crate::shared::joined;
use crate::{Call, OpDef, op};
use base::error::{Result, ensure};
use base::tensor;
use ir::{Builder, Kernel, Val};
use runtime::in_range;

pub const OPS: &[OpDef] = &[
    // Indices are checked whatever `validate_indices` says, as in TensorFlow.
    op("Gather(params: Tparams, indices: Tindices) -> (output: Tparams) {validate_indices=true}", |b, c| {
        gather(b, c[0], c[1], 0, 0)
    }),
    op("GatherV2(params: Tparams, indices: Tindices, axis: Taxis) -> (output: Tparams) {batch_dims=0}", |b, c| {
        let (axis, batch) = (b.axis(c[2], b.rank(c[0]))?, batch_axes(c.int("batch_dims")?, b.rank(c[1]))?);
        gather(b, c[0], c[1], axis, batch)
    }),
    op("GatherNd(params: Tparams, indices: Tindices) -> (output: Tparams) {bad_indices_policy=''}", |b, c| {
        gather_nd(b, c[0], c[1], BadIndices::of(c)?)
    }),
    op(
        "ReverseSequence(input: T, seq_lengths: Tlen) -> (output: T) {seq_dim, batch_dim=0, Tlen=int64}",
        reverse_sequence,
    ),
];

/// The count of batch axes that a `batch_dims` attribute means for indices of this rank.
fn batch_axes(batch_dims: i64, rank: usize) -> Result<usize> {
    let count = if batch_dims < 0 { batch_dims + rank as i64 } else { batch_dims };
    ensure!(
        (0..=rank as i64).contains(&count),
        InvalidArgument,
        "batch_dims {batch_dims} is out of range for rank {rank}"
    );
    Ok(count as usize)
}

/// One position along `axis`, which is dropped. Nothing is copied, and the run checks the index.
pub fn take(b: &mut Builder, x: Val, axis: usize, index: Val) -> Result<Val> {
    let table = b.move_axis(x, axis, 0)?;
    b.row(table, index)
}

/// The positions `indices` along `axis`. The first `batch` axes of `x` and `indices` go together.
pub fn gather(b: &mut Builder, x: Val, indices: Val, axis: usize, batch: usize) -> Result<Val> {
    let (from, given) = (b.shape(x), b.shape(indices));
    ensure!(axis < from.len(), Shape, "rank {} has no axis {axis}", from.len());
    ensure!(batch <= axis, InvalidArgument, "batch_dims {batch} is past axis {axis}");
    ensure!(given.starts_with(&from[..batch]), Shape, "the first {batch} axes differ");
    let (shape, indices) = (joined(&[&from[..axis], &given[batch..], &from[axis + 1..]]), prepared(b, indices)?);
    if shape.contains(&0) {
        return b.full(b.dtype(x), &shape, 0.0);
    }
    tensor::byte_size(b.dtype(x), &shape)?;
    if b.len(indices) == 1 {
        let row = take(b, x, axis, indices)?;
        return b.reshape(row, &shape);
    }
    if batch == 0
        && let Some((first, step)) = progression(b, indices, from[axis])?
    {
        let run = b.stride(x, axis, first, b.len(indices), step)?;
        return b.reshape(run, &shape);
    }
    let [tables, count, inner] =
        [&from[batch..axis], &given[batch..], &from[axis + 1..]].map(|s| s.iter().product::<usize>());
    let (size, rows) = (from[axis], shape.iter().product::<usize>() / inner);
    let kernel = Kernel::new(move |io| {
        let (source, indices, out) = (io.raw_input(0)?, Indices::of(io, 1)?, io.output::<u8>()?);
        let bytes = out.len() / rows;
        for (table, out) in out.chunks_exact_mut(count * bytes).enumerate() {
            let (source, first) = (&source[table * size * bytes..], table / tables * count);
            for row in 0..count {
                copy_row(out, row, source, in_range(indices.get(first + row), size)?, bytes);
            }
        }
        Ok(())
    });
    b.kernel1(Kernel { picks_rows: (axis, from.len()) == (0, 2), ..kernel }, &[x, indices], b.dtype(x), &shape)
}

/// The first index and the step of several constant indices that are evenly spaced and within `size`.
fn progression(b: &mut Builder, indices: Val, size: usize) -> Result<Option<(usize, isize)>> {
    if !b.is_const(indices) {
        return Ok(None);
    }
    let values = b.ints(indices)?;
    let even = values.iter().all(|&index| (index as u64) < size as u64)
        && values.windows(2).all(|pair| pair[1] - pair[0] == values[1] - values[0]);
    Ok(even.then(|| (values[0] as usize, (values[1] - values[0]) as isize)))
}

/// The rows of `x` that the tuples along the last axis of `indices` name.
fn gather_nd(b: &mut Builder, x: Val, indices: Val, bad: BadIndices) -> Result<Val> {
    let ((rows, shape), indices) = (Rows::named(b.dims(x), b.dims(indices), bad)?, prepared(b, indices)?);
    let depth = rows.sizes.len();
    if rows.count == 1 && bad == BadIndices::Fail {
        let tuple = b.reshape(indices, &[depth])?;
        let row = (0..depth).try_fold(x, |x, axis| b.pick(tuple, 0, axis).and_then(|index| b.row(x, index)))?;
        return b.reshape(row, &shape);
    }
    let bytes = b.dims(x)[depth..].iter().product::<usize>() * b.dtype(x).size();
    let kernel = Kernel::new(move |io| {
        let (source, indices, out) = (io.raw_input(0)?, Indices::of(io, 1)?, io.output::<u8>()?);
        for tuple in 0..if bytes == 0 { 0 } else { rows.count } {
            match rows.find(indices, tuple) {
                Some(row) => copy_row(out, tuple, source, row, bytes),
                None => rows.check(indices).map(|()| out[tuple * bytes..][..bytes].fill(0))?,
            }
        }
        Ok(())
    });
    b.kernel1(kernel, &[x, indices], b.dtype(x), &shape)
}

fn reverse_sequence(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let (shape, lengths) = (b.shape(c[0]), prepared(b, c[1])?);
    let (time, batch) =
        (tensor::axis(c.int("seq_dim")?, shape.len())?, tensor::axis(c.int("batch_dim")?, shape.len())?);
    ensure!(time != batch, InvalidArgument, "seq_dim and batch_dim are both {time}");
    ensure!(b.dims(lengths) == [shape[batch]], Shape, "expected one length for each of {} sequences", shape[batch]);
    // Rows are what lies inside both axes, and these count the rows from one position to the next along each.
    let last = time.max(batch);
    let [step, member] = [time, batch].map(|axis| shape[axis + 1..=last].iter().product::<usize>());
    let bytes = shape[last + 1..].iter().product::<usize>() * b.dtype(c[0]).size();
    let (steps, members) = (shape[time], shape[batch]);
    let kernel = Kernel::new(move |io| {
        let (source, lengths, out) = (io.raw_input(0)?, Indices::of(io, 1)?, io.output::<u8>()?);
        for len in (0..members).map(|member| lengths.get(member)) {
            ensure!((0..=steps as i64).contains(&len), Failed, "length {len} is out of range for {steps} steps");
        }
        for outer in 0..out.len().checked_div(steps * step * bytes).unwrap_or(0) {
            for first in outer * steps * step..outer * steps * step + step {
                let len = lengths.get(first / member % members) as usize;
                for at in 0..steps {
                    copy_row(
                        out,
                        first + at * step,
                        source,
                        first + if at < len { len - 1 - at } else { at } * step,
                        bytes,
                    );
                }
            }
        }
        Ok(())
    });
    b.kernel1(kernel, &[c[0], lengths], b.dtype(c[0]), &shape)
}
