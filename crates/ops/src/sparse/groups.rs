//! Reductions of the entries of a sparse tensor that agree along some axes.

use super::entries::{Entries, Sparse};
use super::rows::compress;
use crate::math::{room, widely};
use crate::{Call, OpDef, multi, op};
use base::error::{Result, ensure};
use base::tensor::{self, DType, Shape};
use ir::{Builder, Kernel, Size, Ty, Val, Vals, calc};
use kernels::{Func, IndexMode};

pub const OPS: &[OpDef] = &[
    op(
        "SparseReduceSum(input_indices: int64, input_values: T, input_shape: int64, reduction_axes: int32) \
         -> (output: T) {keep_dims=false}",
        |b, c| reduce_to_dense(b, c, Func::Add),
    ),
    op(
        "SparseReduceMax(input_indices: int64, input_values: T, input_shape: int64, reduction_axes: int32) \
         -> (output: T) {keep_dims=false}",
        |b, c| reduce_to_dense(b, c, Func::Maximum),
    ),
    multi(
        "SparseReduceSumSparse(input_indices: int64, input_values: T, input_shape: int64, reduction_axes: int32) \
         -> (output_indices: int64, output_values: T, output_shape: int64) {keep_dims=false}",
        |b, c| reduce_to_sparse(b, c, Func::Add),
    ),
    multi(
        "SparseReduceMaxSparse(input_indices: int64, input_values: T, input_shape: int64, reduction_axes: int32) \
         -> (output_indices: int64, output_values: T, output_shape: int64) {keep_dims=false}",
        |b, c| reduce_to_sparse(b, c, Func::Maximum),
    ),
    op("SparseSoftmax(sp_indices: int64, sp_values: T, sp_shape: int64) -> (output: T)", softmax),
];

/// The distinct rows of a matrix of int64, in ascending order. It has room for as many as the matrix has rows.
pub struct Groups {
    /// For each row, the number of its group, as a tuple.
    members: Val,
    /// The row of each group, and then zeros.
    pub keys: Val,
    /// For each of `keys`, whether it is a group's.
    pub is_used: Val,
}

impl Groups {
    pub fn new(b: &mut Builder, rows: Val) -> Result<Self> {
        let count = b.size(rows, 0);
        let kernel = Kernel::new(|io| {
            let entries = Entries::of(io, 0)?;
            let order = entries.order(io, entries.rank)?;
            let (members, keys, is_used) = (io.output::<i64>()?, io.output::<i64>()?, io.output::<u8>()?);
            keys.fill(0);
            is_used.fill(0);
            for (group, run) in order.chunk_by(|&x, &y| entries.tuple(x) == entries.tuple(y)).enumerate() {
                run.iter().for_each(|&entry| members[entry] = group as i64);
                keys[group * entries.rank..][..entries.rank].copy_from_slice(entries.tuple(run[0]));
                is_used[group] = 1;
            }
            Ok(())
        });
        let types =
            [Ty::tensor(DType::I64, &[count, Size::ONE]), b.ty(rows).clone(), Ty::tensor(DType::Bool, &[count])];
        let found = b.kernel(kernel.scratch(room::<usize>(count)?), &[rows], &types)?;
        Ok(Self { members: found[0], keys: found[1], is_used: found[2] })
    }

    /// The sum or the maximum of each group's values.
    pub fn reduce(&self, b: &mut Builder, func: Func, values: Val) -> Result<Val> {
        combine(b, func, &b.sizes(values), self.members, values)
    }

    /// For each row, what [`Groups::reduce`] gives its group.
    fn spread(&self, b: &mut Builder, func: Func, values: Val) -> Result<Val> {
        let reduced = self.reduce(b, func, values)?;
        b.gather_nd(reduced, self.members, 0, IndexMode::Checked)
    }
}

/// A tensor with the sum or the maximum of the values at each place, and zero where there are none.
pub fn combine(b: &mut Builder, func: Func, shape: &[Size], tuples: Val, values: Val) -> Result<Val> {
    let mut start = b.full(b.dtype(values), shape, 0.0)?;
    if func != Func::Add {
        start = b.scatter_nd(None, start, tuples, values, IndexMode::Checked)?;
    }
    b.scatter_nd(Some(func), start, tuples, values, IndexMode::Checked)
}

/// The entries in the places that a reduction moves them to.
fn projected(b: &mut Builder, c: &Call<'_>) -> Result<Sparse> {
    let x = Sparse::of(b, c.inputs)?.checked(b, false)?;
    let reduced = b.ints(c[3])?.into_iter().map(|axis| tensor::axis(axis, x.rank)).collect::<Result<Shape>>()?;
    if c.flag("keep_dims")? {
        let kept: Vec<bool> = (0..x.rank).map(|axis| !reduced.contains(&axis)).collect();
        let kept = b.array(&[x.rank], &kept)?;
        let indices = calc!(b, Select(kept, { x.indices }, 0.0))?;
        return Ok(Sparse { indices, shape: calc!(b, Select(kept, { x.shape }, 1.0))?, ..x });
    }
    let kept: Vec<i64> = (0..x.rank).filter(|axis| !reduced.contains(axis)).map(|axis| axis as i64).collect();
    let kept = b.array(&[kept.len()], &kept)?;
    let indices = b.gather(x.indices, kept, 1, 0, IndexMode::Checked)?;
    let shape = b.gather(x.shape, kept, 0, 0, IndexMode::Checked)?;
    Sparse::new(b, indices, x.values, shape)
}

fn reduce_to_dense(b: &mut Builder, c: &Call<'_>, func: Func) -> Result<Val> {
    let x = projected(b, c)?;
    let shape = b.shape_in(x.shape)?;
    combine(b, func, &shape, x.indices, x.values)
}

fn reduce_to_sparse(b: &mut Builder, c: &Call<'_>, func: Func) -> Result<Vals> {
    let x = projected(b, c)?;
    let groups = Groups::new(b, x.indices)?;
    let values = groups.reduce(b, func, x.values)?;
    let mut outputs = compress(b, groups.is_used, &[groups.keys, values])?;
    outputs.push(x.shape);
    Ok(outputs)
}

/// As in TensorFlow, the results are in row-major order even if the entries are not.
fn softmax(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let x = Sparse::of(b, c.inputs)?.reordered(b)?;
    ensure!(x.rank >= 2, Shape, "the tensor must have at least two axes");
    let rows = b.slice(x.indices, 1, 0, x.rank - 1)?;
    let groups = Groups::new(b, rows)?;
    widely(b, x.values, |b, values| {
        let greatest = groups.spread(b, Func::Maximum, values)?;
        let powers = calc!(b, Exp(Sub(values, greatest)))?;
        let sums = groups.spread(b, Func::Add, powers)?;
        b.div(powers, sums)
    })
}
