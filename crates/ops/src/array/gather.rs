//! Reading the rows that indices name.

use super::indices::{Indices, copy_row, index_mode};
use crate::{OpDef, op};
use base::error::{Result, ensure, error};
use base::tensor;
use ir::{Builder, Kernel, Val};
use kernels::IndexMode;

pub const OPS: &[OpDef] = &[
    // Indices are checked whatever `validate_indices` says, as in TensorFlow.
    op("Gather(params: Tparams, indices: Tindices) -> (output: Tparams) {validate_indices=true}", |b, c| {
        b.gather(c[0], c[1], 0, 0, IndexMode::Checked)
    }),
    op("GatherV2(params: Tparams, indices: Tindices, axis: Taxis) -> (output: Tparams) {batch_dims=0}", |b, c| {
        let axis = b.axis(c[2], b.rank(c[0]))?;
        let batch = batch_axes(c.int("batch_dims")?, b.rank(c[1]))?;
        b.gather(c[0], c[1], axis, batch, IndexMode::Checked)
    }),
    op("GatherNd(params: Tparams, indices: Tindices) -> (output: Tparams) {bad_indices_policy=''}", |b, c| {
        b.gather_nd(c[0], c[1], 0, index_mode(c)?)
    }),
    op("ReverseSequence(input: T, seq_lengths: Tlen) -> (output: T) {seq_dim, batch_dim=0, Tlen=int64}", |b, c| {
        reverse_sequence(b, c[0], c[1], c.int("seq_dim")?, c.int("batch_dim")?)
    }),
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

/// `x` with the first steps of each sequence reversed along axis `time`, as many as its length says.
pub fn reverse_sequence(b: &mut Builder, x: Val, lengths: Val, time: i64, batch: i64) -> Result<Val> {
    let shape = b.sizes(x);
    let lengths = b.indices(lengths)?;
    let (time, batch) = (tensor::axis(time, shape.len())?, tensor::axis(batch, shape.len())?);
    ensure!(time != batch, InvalidArgument, "the axes of time and of the batch are both {time}");
    let misfit = || error!(Shape, "expected one length for each of {} sequences", shape[batch]);
    ir::require_same(&b.sizes(lengths), &[shape[batch]], &misfit)?;
    let width = b.dtype(x).size();
    let kernel = Kernel::new(move |io| {
        let shape = io.output_shape()?;
        // Rows are what lies inside both axes, and these count the rows from one position to the next along each.
        let last = time.max(batch);
        let [step, member] = [time, batch].map(|axis| shape[axis + 1..=last].iter().product::<usize>());
        let bytes = shape[last + 1..].iter().product::<usize>() * width;
        let (steps, members) = (shape[time], shape[batch]);
        let source = io.raw_input(0)?;
        let lengths = Indices::of(io, 1)?;
        let out = io.output::<u8>()?;
        for len in (0..members).map(|member| lengths.get(member)) {
            ensure!((0..=steps as i64).contains(&len), Failed, "length {len} is out of range for {steps} steps");
        }
        for outer in 0..out.len().checked_div(steps * step * bytes).unwrap_or(0) {
            for first in outer * steps * step..outer * steps * step + step {
                let len = lengths.get(first / member % members) as usize;
                for at in 0..steps {
                    let from = if at < len { len - 1 - at } else { at };
                    copy_row(out, first + at * step, source, first + from * step, bytes);
                }
            }
        }
        Ok(())
    });
    b.kernel1(kernel, &[x, lengths], b.dtype(x), &shape)
}
