//! How often each integer occurs in each row, as a dense or a sparse tensor.

use super::entries::Sparse;
use super::groups::Groups;
use super::ragged::row_ids;
use super::rows::compress;
use crate::math::bins::{Rows, bincount};
use crate::math::indices;
use crate::shared::{expect_shape, row_of_each};
use crate::{Call, OpDef, multi, op};
use base::error::{Result, bail, ensure};
use base::tensor::DType;
use ir::{Builder, Kernel, Val, Vals, calc};
use kernels::Func;

pub const OPS: &[OpDef] = &[
    op(
        "RaggedBincount(splits: int64, values: Tidx, size: Tidx, weights: T) -> (output: T) {binary_output=false}",
        |b, c| {
            let rows = Rows::Named { ids: row_ids(b, c[0], b.count(c[1]))?, count: b.count(c[0]) - 1 };
            bincount(b, &c.inputs[1..], rows, c.flag("binary_output")?)
        },
    ),
    op(
        "SparseBincount(indices: int64, values: Tidx, dense_shape: int64, size: Tidx, weights: T) -> (output: T) \
         {binary_output=false}",
        |b, c| {
            let rows = match sparse_rows(b, c)? {
                Some((ids, count)) => Rows::Named { ids, count: b.shape_in(count)?[0] },
                None => Rows::One,
            };
            bincount(b, &[c[1], c[3], c[4]], rows, c.flag("binary_output")?)
        },
    ),
    multi(
        "DenseCountSparseOutput(values: T, weights: output_type) \
         -> (output_indices: int64, output_values: output_type, output_dense_shape: int64) \
         {minlength=-1, maxlength=-1, binary_output}",
        |b, c| {
            let rows = match *b.sizes(c[0]) {
                [_] => None,
                [rows, width] => Some((row_of_each(b, rows, width)?, b.listed(DType::I64, &[1], &[rows])?)),
                _ => bail!(Shape, "the values must have one axis or two"),
            };
            count(b, c, rows, c[0], c[1])
        },
    ),
    multi(
        "SparseCountSparseOutput(indices: int64, values: T, dense_shape: int64, weights: output_type) \
         -> (output_indices: int64, output_values: output_type, output_dense_shape: int64) \
         {minlength=-1, maxlength=-1, binary_output}",
        |b, c| sparse_rows(b, c).and_then(|rows| count(b, c, rows, c[1], c[3])),
    ),
    multi(
        "RaggedCountSparseOutput(splits: int64, values: T, weights: output_type) \
         -> (output_indices: int64, output_values: output_type, output_dense_shape: int64) \
         {minlength=-1, maxlength=-1, binary_output}",
        |b, c| {
            let ids = row_ids(b, c[0], b.count(c[1]))?;
            let rows = b.listed(DType::I64, &[1], &[b.count(c[0]) - 1])?;
            count(b, c, Some((ids, rows)), c[1], c[2])
        },
    ),
];

/// The row of each entry and a vector with the count of rows, unless the tensor has one axis.
fn sparse_rows(b: &mut Builder, c: &Call<'_>) -> Result<Option<(Val, Val)>> {
    let x = Sparse::of(b, c.inputs)?;
    ensure!(x.rank > 0, Shape, "a scalar has no rows");
    if x.rank == 1 {
        return Ok(None);
    }
    let x = x.checked(b, false)?;
    Ok(Some((b.pick(x.indices, 1, 0)?, b.slice(x.shape, 0, 0, 1)?)))
}

fn count(b: &mut Builder, c: &Call<'_>, rows: Option<(Val, Val)>, values: Val, weights: Val) -> Result<Vals> {
    let (least, most) = (c.int("minlength")?, c.int("maxlength")?);
    let len = b.count(values);
    let is_weighted =
        !b.is_empty(weights) && (b.sizes(weights) == b.sizes(values) || b.count(weights).at_least(1).holds());
    if is_weighted {
        expect_shape(b, weights, "the weights", &b.sizes(values))?;
    }
    let values = indices(b, values)?;
    let values = b.reshape(values, &[len])?;
    let measure = Kernel::new(move |io| {
        let mut bins = least.max(1);
        for &value in io.input::<i64>(0)? {
            ensure!(value >= 0, Failed, "the value {value} is negative");
            bins = bins.max(value.saturating_add(1));
        }
        io.output::<i64>()?[0] = if most >= 0 { most } else { bins };
        Ok(())
    });
    let bins = b.kernel1(measure, &[values], DType::I64, &[1])?;
    let (tuples, shape) = match rows {
        Some((ids, rows)) => (b.stack(&[ids, values], 1)?, b.concat(&[rows, bins], 0)?),
        None => (b.expand(values, 1)?, bins),
    };
    let groups = Groups::new(b, tuples)?;
    let ones = b.full(b.dtype(weights), &[len], 1.0)?;
    let weights = if is_weighted { b.reshape(weights, &[len])? } else { ones };
    let counts = if c.flag("binary_output")? { ones } else { groups.reduce(b, Func::Add, weights)? };
    let counted = b.pick(groups.keys, 1, usize::from(rows.is_some()))?;
    let keep = calc!(b, And({ groups.is_used }, Less(counted, bins)))?;
    let mut outputs = compress(b, keep, &[groups.keys, counts])?;
    outputs.push(shape);
    Ok(outputs)
}
