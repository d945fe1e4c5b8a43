//! Between dense tensors and lists of positions: finding, marking, sorting into parts and merging again.

use super::indices::{Indices, copy_row};
use super::{scalar, shape_from};
use crate::found::{finding, found};
use crate::shared::{after_prefix, joined};
use crate::{Call, OpDef, multi, op};
use base::error::{Result, ensure, error};
use base::tensor::{self, DType, Dims, with_width};
use ir::{Builder, Kernel, Size, Sizes, Ty, Val, Vals, require, require_same};
use kernels::{Func, IndexMode};
use runtime::{Io, in_range};

pub const OPS: &[OpDef] = &[
    op("OneHot(indices: TI, depth: int32, on_value: T, off_value: T) -> (output: T) {axis=-1, TI=int64}", |b, c| {
        let depth = b.size_in(c[1])?;
        let axis = tensor::axis(c.int("axis")?, b.rank(c[0]) + 1)?;
        require!(depth.at_least(0), InvalidArgument, "the depth {depth} is negative");
        one_hot(b, c[0], depth, axis, c[2], c[3])
    }),
    op("Where(input: T) -> (index: int64) {T=bool}", |b, c| positions(b, c[0], false)),
    multi("DynamicPartition(data: T, partitions: int32) -> (outputs: num_partitions*T)", partition),
    op("DynamicStitch(indices: N*int32, data: N*T) -> (merged: T)", stitch),
    op("ParallelDynamicStitch(indices: N*int32, data: N*T) -> (merged: T)", stitch),
    op(
        "SparseToDense(sparse_indices: Tindices, output_shape: Tindices, sparse_values: T, default_value: T) \
         -> (dense: T) {validate_indices=true}",
        sparse_to_dense,
    ),
    op("UnravelIndex(indices: Tidx, dims: Tidx) -> (output: Tidx) {Tidx=int32}", unravel_index),
];

/// Along a new `axis` of size `depth`: the scalar `on` at each index, and `off` elsewhere.
pub fn one_hot(b: &mut Builder, indices: Val, depth: Size, axis: usize, on: Val, off: Val) -> Result<Val> {
    let dtype = b.same_dtype(&[on, off])?;
    let mut shape = b.sizes(indices);
    let indices = b.indices(indices)?;
    ensure!(axis <= shape.len(), InvalidArgument, "axis {axis} is out of range for rank {}", shape.len());
    shape.insert(axis, depth);
    let kernel = Kernel::new(move |io| {
        let indices = Indices::of(io, 0)?;
        let on = io.raw_input(1)?;
        let shape = io.output_shape()?;
        let (depth, inner) = (shape[axis], shape[axis + 1..].iter().product::<usize>());
        let out = io.output::<u8>()?;
        if out.is_empty() {
            return Ok(());
        }
        with_width!(dtype.size(), T => bytemuck::cast_slice_mut::<u8, T>(out).fill(io.raw_input(2)?[0]));
        for outer in 0..indices.len() / inner {
            for position in 0..inner {
                let class = indices.get(outer * inner + position) as u64;
                if class < depth as u64 {
                    copy_row(out, (outer * depth + class as usize) * inner + position, on, 0, dtype.size());
                }
            }
        }
        Ok(())
    });
    let inputs = [indices, scalar(b, on)?, scalar(b, off)?];
    b.kernel1(kernel, &inputs, dtype, &shape)
}

/// The coordinates of the elements that are not zero: a row for each of them, or for each axis if `transposed`.
pub fn positions(b: &mut Builder, x: Val, transposed: bool) -> Result<Val> {
    let mask = if b.dtype(x).is_complex() { b.with(Func::NotEqual, x, 0.0)? } else { b.cast(x, DType::Bool)? };
    let kernel = Kernel::new(move |io| {
        let mask = io.raw_input::<u8>(0)?;
        let shape = io.view(0)?.shape();
        let rank = shape.len();
        let hits: usize = mask.iter().map(|&flag| usize::from(flag)).sum();
        let (sizes, hit_stride, axis_stride) =
            if transposed { ([rank, hits], 1, hits) } else { ([hits, rank], rank, 1) };
        let out = io.sized_output::<i64>(DType::I64, &sizes)?;
        let (Some((&width, outer)), false) = (shape.split_last(), out.is_empty()) else { return Ok(()) };
        let place = io.scratch::<i64>(outer.len())?;
        let mut next = 0;
        place.fill(0);
        for row in mask.chunks_exact(width) {
            // Every position is written and only a hit is kept, since a branch on the mask is hard to predict.
            let first = next;
            let columns = &mut out[outer.len() * axis_stride..];
            for (column, &flag) in row.iter().enumerate() {
                let Some(slot) = columns.get_mut(next) else { break };
                *slot = column as i64;
                next += usize::from(flag) * hit_stride;
            }
            for (axis, &index) in place.iter().enumerate() {
                (first..next).step_by(hit_stride).for_each(|hit| out[hit + axis * axis_stride] = index);
            }
            for (index, &size) in place.iter_mut().zip(outer).rev() {
                *index += 1;
                if *index < size as i64 {
                    break;
                }
                *index = 0;
            }
        }
        Ok(())
    });
    let rank = b.rank(x);
    let ty = Ty::tensor(DType::I64, &if transposed { [rank.into(), found(0)] } else { [found(0), rank.into()] });
    Ok(finding(b, kernel.scratch(8 * rank + 16), &[mask], &[ty], &[b.count(x)])?[0])
}

/// The shape of the rows of `data`, which has one for each of `indices`.
fn row_shape(b: &Builder, data: Val, indices: Val) -> Result<Sizes> {
    let (data, indices) = (b.sizes(data), b.sizes(indices));
    after_prefix(&data, &indices, &|| error!(Shape, "shape {} does not start with {}", Dims(&data), Dims(&indices)))
}

/// In the run: that shape for these two inputs, and the bytes of a row.
fn rows_in<'a>(io: &Io<'a>, data: usize, indices: usize) -> Result<(&'a [usize], usize)> {
    let data = io.view(data)?;
    let row = &data.shape()[io.view(indices)?.shape().len()..];
    Ok((row, row.iter().product::<usize>() * data.dtype().size()))
}

fn partition(b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
    let dtype = b.dtype(c[0]);
    let row = row_shape(b, c[0], c[1])?;
    let parts = c.outputs;
    let ids = b.indices(c[1])?;
    let kernel = Kernel::new(move |io| {
        let (row, bytes) = rows_in(io, 0, 1)?;
        let data = io.raw_input(0)?;
        let ids = Indices::of(io, 1)?;
        // A counting sort, after which each part ends where `ends` says.
        let ends = io.scratch::<usize>(parts)?;
        let order = io.scratch::<usize>(ids.len())?;
        ends.fill(0);
        for position in 0..ids.len() {
            ends[in_range(ids.get(position), parts)?] += 1;
        }
        let mut total = 0;
        for slot in ends.iter_mut() {
            let count = std::mem::replace(slot, total);
            total += count;
        }
        for position in 0..ids.len() {
            let end = &mut ends[ids.get(position) as usize];
            order[*end] = position;
            *end += 1;
        }
        let mut start = 0;
        for &end in &*ends {
            let out = io.sized_output(dtype, &joined(&[&[end - start], row]))?;
            order[start..end].iter().enumerate().for_each(|(to, &from)| copy_row(out, to, data, from, bytes));
            start = end;
        }
        Ok(())
    });
    b.afford(parts)?;
    let count = b.count(ids);
    let types: Vec<Ty> = (0..parts).map(|part| Ty::tensor(dtype, &joined(&[&[found(part)], &row]))).collect();
    finding(b, kernel.scratch((count + parts) * 8 + 32), &[c[0], ids], &types, &vec![count; parts])
}

fn stitch(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let (indices, data) = c.inputs.split_at(c.inputs.len() / 2);
    ensure!(!data.is_empty() && data.len() == indices.len(), InvalidArgument, "expected as many tensors as indices");
    let dtype = b.same_dtype(data)?;
    let row = row_shape(b, data[0], indices[0])?;
    let pieces = data.len();
    let mut inputs = Vals::from(data);
    let mut known_len = Some(0);
    for (&data, &indices) in data.iter().zip(indices) {
        require_same(&row_shape(b, data, indices)?, &row, &|| error!(Shape, "the rows differ in shape"))?;
        let indices = b.indices(indices)?;
        known_len = match known_len {
            Some(len) if b.is_const(indices) => Some(extent(len, Indices::Wide(&b.ints(indices)?))?),
            _ => None,
        };
        inputs.push(indices);
    }
    // TensorFlow's gradients compute shapes so, which stay formulas only if elements are merely moved.
    let are_sizes = row.is_empty() && data.iter().all(|&x| b.is_static(x)) && !data.iter().all(|&x| b.is_const(x));
    if let Some(len) = known_len.filter(|&len| are_sizes && len <= base::limits::RANK) {
        let mut sizes = Sizes::from_elem(Size::ZERO, len);
        let elements = data.iter().map(|&x| b.elements(x)).collect::<Result<Option<Vec<_>>>>()?;
        if let Some(elements) = elements {
            for (elements, &indices) in elements.into_iter().zip(indices) {
                b.ints(indices)?.into_iter().zip(elements).for_each(|(at, size)| sizes[at as usize] = size);
            }
            return b.listed(dtype, &[len], &sizes);
        }
    }
    let ty = Ty::tensor(dtype, &joined(&[&[known_len.map_or(found(0), Size::from)], &row]));
    let kernel = Kernel::new(move |io| {
        let (row, bytes) = rows_in(io, 0, pieces)?;
        let len = (pieces..2 * pieces).try_fold(0, |len, input| extent(len, Indices::of(io, input)?))?;
        let out = io.sized_output(dtype, &joined(&[&[len], row]))?;
        out.fill(0);
        for piece in 0..pieces {
            let data = io.raw_input(piece)?;
            let indices = Indices::of(io, pieces + piece)?;
            (0..indices.len()).for_each(|from| copy_row(out, indices.get(from) as usize, data, from, bytes));
        }
        Ok(())
    });
    Ok(finding(b, kernel, &inputs, &[ty], &[])?[0])
}

/// The least size, from `len` up, within which all `indices` lie.
fn extent(len: usize, indices: Indices<'_>) -> Result<usize> {
    (0..indices.len()).map(|position| indices.get(position)).try_fold(len, |len, index| {
        ensure!(index >= 0, Failed, "index {index} is negative");
        Ok(len.max(index as usize + 1))
    })
}

fn sparse_to_dense(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let shape = shape_from(b, c[1])?;
    let mut tuples = b.indices(c[0])?;
    let given = b.sizes(c[0]);
    let [count, depth] = [0, 1].map(|axis| given.get(axis).copied().unwrap_or(Size::ONE));
    let depth = depth.number();
    ensure!(given.len() <= 2 && depth == shape.len(), Shape, "the indices do not fit shape {}", Dims(&shape));
    tuples = b.reshape(tuples, &[count, depth.into()])?;
    if c.flag("validate_indices")? {
        let kernel = Kernel::new(move |io| {
            let indices = Indices::of(io, 0)?;
            let count = io.view(0)?.shape()[0];
            for (position, &size) in (0..indices.len()).zip(io.raw_input::<usize>(1)?.iter().cycle()) {
                in_range(indices.get(position), size)?;
            }
            let tuple = |entry: usize| (entry * depth..(entry + 1) * depth).map(|position| indices.get(position));
            for entry in 1..count {
                let rises = tuple(entry - 1).lt(tuple(entry));
                ensure!(rises, Failed, "entry {entry} of the indices is repeated or out of order");
            }
            io.put_view(io.view(0)?)
        });
        let sizes = b.listed(DType::I64, &[depth], &shape)?;
        tuples = b.kernel1(kernel, &[tuples, sizes], b.dtype(tuples), &[count, depth.into()])?;
    }
    let default = scalar(b, c[3])?;
    let values = b.broadcast(c[2], &[count])?;
    let background = b.broadcast(default, &shape)?;
    b.scatter_nd(None, background, tuples, values, IndexMode::Checked)
}

fn unravel_index(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    ensure!(b.rank(c[0]) <= 1 && b.rank(c[1]) == 1, Shape, "expected a scalar or a vector, and a vector of sizes");
    let kernel = Kernel::new(|io| {
        let indices = Indices::of(io, 0)?;
        let sizes = Indices::of(io, 1)?;
        let out = io.output::<i64>()?;
        let len = (0..sizes.len()).try_fold(1usize, |len, axis| {
            ensure!(sizes.get(axis) > 0, Failed, "the size {} is not positive", sizes.get(axis));
            Ok(len.saturating_mul(sizes.get(axis) as usize).min(isize::MAX as usize))
        })?;
        for position in 0..indices.len() {
            let mut left = in_range(indices.get(position), len)? as i64;
            for axis in (0..sizes.len()).rev() {
                let size = sizes.get(axis);
                out[axis * indices.len() + position] = left % size;
                left /= size;
            }
        }
        Ok(())
    });
    let inputs = [b.indices(c[0])?, b.indices(c[1])?];
    let places = b.kernel1(kernel, &inputs, DType::I64, &joined(&[&b.sizes(c[1]), &b.sizes(c[0])]))?;
    b.cast(places, b.dtype(c[0]))
}
