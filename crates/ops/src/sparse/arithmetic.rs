//! Sums and products of a sparse tensor with a dense one, or with another sparse one.

use std::cmp::Ordering;

use super::entries::{Entries, Sparse};
use super::rows::compress;
use crate::math::number::{Number, widen, with_wide};
use crate::shared::{axes_of, expect_shape};
use crate::{Call, OpDef, multi, op};
use base::error::{Result, ensure};
use base::tensor::{DType, Dims};
use ir::{Builder, Kernel, Ty, Val, Vals, calc};
use kernels::{Func, IndexMode};
use runtime::Io;

pub const OPS: &[OpDef] = &[
    op(
        "SparseTensorDenseMatMul(a_indices: Tindices, a_values: T, a_shape: int64, b: T) -> (product: T) \
         {Tindices=int64, adjoint_a=false, adjoint_b=false}",
        matmul,
    ),
    // Both operands are dense, and the hints that one has many zeros change no result.
    op(
        "SparseMatMul(a: Ta, b: Tb) -> (product: float32) \
         {transpose_a=false, transpose_b=false, a_is_sparse=false, b_is_sparse=false, Ta=float32, Tb=float32}",
        |b, c| {
            let left = matrix(b, c[0], c.flag("transpose_a")?)?;
            let left = b.cast(left, DType::F32)?;
            let right = matrix(b, c[1], c.flag("transpose_b")?)?;
            let right = b.cast(right, DType::F32)?;
            b.matmul(left, right)
        },
    ),
    op("SparseTensorDenseAdd(a_indices: Tindices, a_values: T, a_shape: Tindices, b: T) -> (output: T)", |b, c| {
        let x = Sparse::of(b, c.inputs)?;
        let shape = b.shape_in(x.shape)?;
        expect_shape(b, c[3], "the dense operand", &shape)?;
        b.scatter_nd(Some(Func::Add), c[3], x.indices, x.values, IndexMode::Checked)
    }),
    op("SparseDenseCwiseAdd(sp_indices: int64, sp_values: T, sp_shape: int64, dense: T) -> (output: T)", |b, c| {
        with_dense(b, c, Func::Add)
    }),
    op("SparseDenseCwiseMul(sp_indices: int64, sp_values: T, sp_shape: int64, dense: T) -> (output: T)", |b, c| {
        with_dense(b, c, Func::Mul)
    }),
    op("SparseDenseCwiseDiv(sp_indices: int64, sp_values: T, sp_shape: int64, dense: T) -> (output: T)", |b, c| {
        with_dense(b, c, Func::Div)
    }),
    multi(
        "SparseAdd(a_indices: int64, a_values: T, a_shape: int64, b_indices: int64, b_values: T, b_shape: int64, \
         thresh: Treal) -> (sum_indices: int64, sum_values: T, sum_shape: int64)",
        add,
    ),
    multi(
        "SparseSparseMaximum(a_indices: int64, a_values: T, a_shape: int64, b_indices: int64, b_values: T, \
         b_shape: int64) -> (output_indices: int64, output_values: T)",
        |b, c| extreme(b, c, Func::Maximum),
    ),
    multi(
        "SparseSparseMinimum(a_indices: int64, a_values: T, a_shape: int64, b_indices: int64, b_values: T, \
         b_shape: int64) -> (output_indices: int64, output_values: T)",
        |b, c| extreme(b, c, Func::Minimum),
    ),
];

fn matrix(b: &mut Builder, x: Val, transposed: bool) -> Result<Val> {
    axes_of::<2>(b, x, "a dense operand")?;
    if transposed { b.transpose(x, &[1, 0]) } else { Ok(x) }
}

fn matmul(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let x = Sparse::of(b, c.inputs)?;
    ensure!(x.rank == 2, Shape, "the sparse operand must have rank 2, not {}", x.rank);
    let dtype = b.same_dtype(&[x.values, c[3]])?;
    let (adjoint, adjoint_dense) = (c.flag("adjoint_a")?, c.flag("adjoint_b")?);
    let values = if adjoint { b.conj(x.values)? } else { x.values };
    let dense = matrix(b, c[3], adjoint_dense)?;
    let dense = if adjoint_dense { b.conj(dense)? } else { dense };
    let rows = b.pick(x.shape, 0, usize::from(adjoint))?;
    let shape = [b.shape_in(rows)?[0], b.size(dense, 1)];
    let product = |b: &mut Builder, values: Val, dense: Val| {
        let inputs = [x.indices, x.shape, widen(b, values)?, widen(b, dense)?];
        let wide = b.dtype(inputs[2]);
        let kernel = with_wide!(wide, T => Kernel::new(move |io| accumulate::<T>(io, adjoint)));
        let sums = b.kernel1(kernel, &inputs, wide, &shape)?;
        b.cast(sums, dtype.real())
    };
    if !dtype.is_complex() {
        return product(b, values, dense);
    }
    let parts = [b.parts(values)?, b.parts(dense)?];
    let [re, im] = b.complex_product(parts[0], parts[1], product)?;
    b.complex(re, im)
}

/// Adds to each row of the output the dense operand's rows that its entries name, times their values.
fn accumulate<T: Number>(io: &mut Io<'_>, adjoint: bool) -> Result<()> {
    let entries = Entries::of(io, 0)?;
    let (shape, dense) = (io.input::<i64>(1)?, io.input::<T>(3)?);
    let (depth, width) = (io.view(3)?.shape()[0], io.view(3)?.shape()[1]);
    let (outer, inner) = if adjoint { (1, 0) } else { (0, 1) };
    ensure!(shape[inner] == depth as i64, Failed, "{} x [{depth},{width}]: inner sizes differ", Dims(shape));
    let out = io.output::<T>()?;
    out.fill(T::default());
    for (entry, &value) in io.input::<T>(2)?.iter().enumerate() {
        entries.offset(entry, shape)?;
        let tuple = entries.tuple(entry);
        let sums = &mut out[tuple[outer] as usize * width..][..width];
        let terms = &dense[tuple[inner] as usize * width..][..width];
        sums.iter_mut().zip(terms).for_each(|(sum, &term)| *sum = sum.plus(value.times(term)));
    }
    Ok(())
}

/// `func` of each entry and the element at its place in a dense operand, which broadcasts to the sparse one.
fn with_dense(b: &mut Builder, c: &Call<'_>, func: Func) -> Result<Val> {
    let x = Sparse::of(b, c.inputs)?;
    ensure!(b.rank(c[3]) <= x.rank, Shape, "the dense operand has more axes than the sparse one");
    let locate = Kernel::new(move |io| {
        let entries = Entries::of(io, 0)?;
        let shape = io.input::<i64>(1)?;
        let sizes = io.raw_input::<usize>(2)?;
        let first = shape.len() - sizes.len();
        let fits = sizes.iter().zip(&shape[first..]).all(|(&size, &whole)| size == 1 || size as i64 == whole);
        ensure!(fits, Failed, "shape {} does not broadcast to {}", Dims(sizes), Dims(shape));
        for (entry, out) in io.output::<i64>()?.iter_mut().enumerate() {
            entries.offset(entry, shape)?;
            let axes = sizes.iter().zip(&entries.tuple(entry)[first..]).filter(|(size, _)| **size != 1);
            *out = axes.fold(0, |offset, (&size, index)| offset * size as i64 + index);
        }
        Ok(())
    });
    let sizes = b.listed(DType::I64, &[b.rank(c[3])], &b.sizes(c[3]))?;
    let offsets = b.kernel1(locate, &[x.indices, x.shape, sizes], DType::I64, &[x.count])?;
    let dense = b.reshape(c[3], &[b.count(c[3])])?;
    let others = b.gather(dense, offsets, 0, 0, IndexMode::Checked)?;
    b.map(func, &[x.values, others])
}

/// The places at which either of two sparse tensors has an entry. It has room for all their entries.
struct Union {
    indices: Val,
    /// Each operand's values there, or zeros.
    values: [Val; 2],
    /// Whether each operand has an entry there.
    present: [Val; 2],
}

impl Union {
    fn new(b: &mut Builder, c: &Call<'_>) -> Result<Self> {
        let (x, y) = (Sparse::of(b, c.inputs)?, Sparse::of(b, &c.inputs[3..])?);
        ensure!(x.rank == y.rank, Shape, "the operands have ranks {} and {}", x.rank, y.rank);
        let room = x.count + y.count;
        let types = [Ty::tensor(DType::I64, &[room, x.rank.into()]), Ty::tensor(DType::I64, &[2.into(), room])];
        let merged = b.kernel(Kernel::new(merge), &[x.indices, y.indices, x.shape, y.shape], &types)?;
        let mut union = Self { indices: merged[0], values: [x.values, y.values], present: [merged[1]; 2] };
        for side in 0..2 {
            let sources = b.pick(merged[1], 0, side)?;
            union.values[side] = b.gather(union.values[side], sources, 0, 0, IndexMode::Lenient)?;
            union.present[side] = calc!(b, LessEqual(0.0, sources))?;
        }
        Ok(union)
    }
}

/// Merges two ordered lists of entries. For each side it gives the entry that is at each place, or -1.
fn merge(io: &mut Io<'_>) -> Result<()> {
    let (x, y) = (Entries::of(io, 0)?, Entries::of(io, 1)?);
    let (shape, other) = (io.input::<i64>(2)?, io.input::<i64>(3)?);
    ensure!(shape == other, Failed, "the operands have shapes {} and {}", Dims(shape), Dims(other));
    let (tuples, sources) = (io.output::<i64>()?, io.output::<i64>()?);
    tuples.fill(0);
    sources.fill(-1);
    let room = x.count + y.count;
    let (mut i, mut j) = (0, 0);
    for place in 0..room {
        let order = match (i < x.count, j < y.count) {
            (true, true) => x.tuple(i).cmp(y.tuple(j)),
            (true, false) => Ordering::Less,
            (false, true) => Ordering::Greater,
            (false, false) => break,
        };
        tuples[place * x.rank..][..x.rank].copy_from_slice(if order.is_le() { x.tuple(i) } else { y.tuple(j) });
        if order.is_le() {
            sources[place] = i as i64;
            i += 1;
        }
        if order.is_ge() {
            sources[room + place] = j as i64;
            j += 1;
        }
    }
    Ok(())
}

/// Where both have an entry, a sum whose magnitude is under the threshold is dropped.
fn add(b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
    let Union { indices, values: [x, y], present: [has_x, has_y] } = Union::new(b, c)?;
    let sums = b.add(x, y)?;
    let sizes = match b.parts(sums)? {
        [re, im] if b.dtype(sums).is_complex() => b.hypot(re, im)?,
        _ => calc!(b, Abs(sums))?,
    };
    expect_shape(b, c[6], "the threshold", &[])?;
    let keep = calc!(b, Select(And(has_x, has_y), LessEqual({ c[6] }, sizes), Or(has_x, has_y)))?;
    let mut outputs = compress(b, keep, &[indices, sums])?;
    outputs.push(c[2]);
    Ok(outputs)
}

fn extreme(b: &mut Builder, c: &Call<'_>, func: Func) -> Result<Vals> {
    let union = Union::new(b, c)?;
    let values = b.map(func, &union.values)?;
    let keep = b.map(Func::Or, &union.present)?;
    compress(b, keep, &[union.indices, values])
}
