//! Reductions of the rows that share an id.

use super::number::{Number, extremes, narrow_ordered, widen, widen_ordered, with_wide};
use super::{by_parts, indices, size};
use crate::found::{finding, found};
use crate::shared::{after_prefix, joined};
use crate::{Call, OpDef, op};
use base::error::{Result, ensure, error};
use ir::{Builder, Kernel, Size, Ty, Val, calc, require_same};
use kernels::{Func, IndexMode};
use runtime::{Io, in_range};

pub const OPS: &[OpDef] = &[
    op("SegmentSum(data: T, segment_ids: Tindices) -> (output: T)", |b, c| {
        sorted(b, Merge::Sum, c[0], c[1], None, None)
    }),
    op("SegmentMean(data: T, segment_ids: Tindices) -> (output: T)", |b, c| {
        sorted(b, Merge::Mean, c[0], c[1], None, None)
    }),
    op("SegmentProd(data: T, segment_ids: Tindices) -> (output: T)", |b, c| {
        sorted(b, Merge::Prod, c[0], c[1], None, None)
    }),
    op("SegmentMax(data: T, segment_ids: Tindices) -> (output: T)", |b, c| {
        sorted(b, Merge::Max, c[0], c[1], None, None)
    }),
    op("SegmentMin(data: T, segment_ids: Tindices) -> (output: T)", |b, c| {
        sorted(b, Merge::Min, c[0], c[1], None, None)
    }),
    op(
        "SegmentSumV2(data: T, segment_ids: Tindices, num_segments: Tnumsegments) -> (output: T) {Tnumsegments=int32}",
        |b, c| unsorted(b, c, Merge::Sum),
    ),
    op(
        "UnsortedSegmentSum(data: T, segment_ids: Tindices, num_segments: Tnumsegments) -> (output: T) {Tnumsegments=int32}",
        |b, c| unsorted(b, c, Merge::Sum),
    ),
    op(
        "SegmentProdV2(data: T, segment_ids: Tindices, num_segments: Tnumsegments) -> (output: T) {Tnumsegments=int32}",
        |b, c| unsorted(b, c, Merge::Prod),
    ),
    op(
        "UnsortedSegmentProd(data: T, segment_ids: Tindices, num_segments: Tnumsegments) -> (output: T) {Tnumsegments=int32}",
        |b, c| unsorted(b, c, Merge::Prod),
    ),
    op(
        "SegmentMaxV2(data: T, segment_ids: Tindices, num_segments: Tnumsegments) -> (output: T) {Tnumsegments=int32}",
        |b, c| unsorted(b, c, Merge::Max),
    ),
    op(
        "UnsortedSegmentMax(data: T, segment_ids: Tindices, num_segments: Tnumsegments) -> (output: T) {Tnumsegments=int32}",
        |b, c| unsorted(b, c, Merge::Max),
    ),
    op(
        "SegmentMinV2(data: T, segment_ids: Tindices, num_segments: Tnumsegments) -> (output: T) {Tnumsegments=int32}",
        |b, c| unsorted(b, c, Merge::Min),
    ),
    op(
        "UnsortedSegmentMin(data: T, segment_ids: Tindices, num_segments: Tnumsegments) -> (output: T) {Tnumsegments=int32}",
        |b, c| unsorted(b, c, Merge::Min),
    ),
    op(
        "SparseSegmentSum(data: T, indices: Tidx, segment_ids: Tsegmentids) -> (output: T) {Tidx=int32, Tsegmentids=int32, sparse_gradient=false}",
        |b, c| sparse(b, c, Merge::Sum),
    ),
    op(
        "SparseSegmentSumWithNumSegments(data: T, indices: Tidx, segment_ids: Tsegmentids, num_segments: Tnumsegments) -> (output: T) {Tidx=int32, Tnumsegments=int32, Tsegmentids=int32, sparse_gradient=false}",
        |b, c| sparse(b, c, Merge::Sum),
    ),
    op(
        "SparseSegmentSumGrad(grad: T, indices: Tidx, segment_ids: Tsegmentids, output_dim0: int32) -> (output: T) {Tidx=int32, Tsegmentids=int32}",
        |b, c| sparse_grad(b, c, Merge::Sum),
    ),
    op(
        "SparseSegmentMean(data: T, indices: Tidx, segment_ids: Tsegmentids) -> (output: T) {Tidx=int32, Tsegmentids=int32, sparse_gradient=false}",
        |b, c| sparse(b, c, Merge::Mean),
    ),
    op(
        "SparseSegmentMeanWithNumSegments(data: T, indices: Tidx, segment_ids: Tsegmentids, num_segments: Tnumsegments) -> (output: T) {Tidx=int32, Tnumsegments=int32, Tsegmentids=int32, sparse_gradient=false}",
        |b, c| sparse(b, c, Merge::Mean),
    ),
    op(
        "SparseSegmentMeanGrad(grad: T, indices: Tidx, segment_ids: Tsegmentids, output_dim0: int32) -> (output: T) {Tidx=int32, Tsegmentids=int32}",
        |b, c| sparse_grad(b, c, Merge::Mean),
    ),
    op(
        "SparseSegmentSqrtN(data: T, indices: Tidx, segment_ids: Tsegmentids) -> (output: T) {Tidx=int32, Tsegmentids=int32, sparse_gradient=false}",
        |b, c| sparse(b, c, Merge::SqrtN),
    ),
    op(
        "SparseSegmentSqrtNWithNumSegments(data: T, indices: Tidx, segment_ids: Tsegmentids, num_segments: Tnumsegments) -> (output: T) {Tidx=int32, Tnumsegments=int32, Tsegmentids=int32, sparse_gradient=false}",
        |b, c| sparse(b, c, Merge::SqrtN),
    ),
    op(
        "SparseSegmentSqrtNGrad(grad: T, indices: Tidx, segment_ids: Tsegmentids, output_dim0: int32) -> (output: T) {Tidx=int32, Tsegmentids=int32}",
        |b, c| sparse_grad(b, c, Merge::SqrtN),
    ),
];

/// How a segment's rows become one.
#[derive(Clone, Copy, PartialEq)]
enum Merge {
    Sum,
    Mean,
    /// The sum over the root of the count.
    SqrtN,
    Prod,
    Max,
    Min,
}

/// What the ids may be.
#[derive(Clone, Copy, PartialEq)]
enum Ids {
    Sorted,
    Unsorted,
    /// Unsorted, and a negative one drops its row.
    Dropping,
}

#[derive(Clone, Copy)]
struct Segments {
    merge: Merge,
    ids: Ids,
    /// How many there are, unless the last id decides.
    count: Option<Size>,
}

impl Segments {
    /// Row `rows[i]` of `data`, or else row `i`, goes to segment `ids[i]`.
    fn reduce(self, b: &mut Builder, data: Val, ids: Val, rows: Option<Val>) -> Result<Val> {
        ensure!(b.rank(data) > 0, Shape, "a scalar has no rows");
        let misfit = || error!(Shape, "expected a vector with one segment id for each row");
        let len = rows.map_or(b.size(data, 0), |rows| b.count(rows));
        [ids].into_iter().chain(rows).try_for_each(|vector| require_same(&b.sizes(vector), &[len], &misfit))?;
        if b.dtype(data).is_complex() {
            return self.reduce_complex(b, data, ids, rows);
        }
        let (dtype, shape) = (b.dtype(data), b.sizes(data));
        let orders = matches!(self.merge, Merge::Max | Merge::Min);
        let wide = if orders { widen_ordered(b, data)? } else { widen(b, data)? };
        let empty = match self.merge {
            Merge::Prod => 1.0,
            Merge::Max | Merge::Min if self.ids != Ids::Sorted => {
                extremes(dtype)[usize::from(self.merge == Merge::Min)]
            }
            Merge::Max | Merge::Min if dtype.is_unsigned() => extremes(dtype)[0],
            _ => 0.0,
        };
        let mut inputs = vec![wide];
        for numbers in [ids].into_iter().chain(rows) {
            inputs.push(indices(b, numbers)?);
        }
        let ty = Ty::tensor(b.dtype(wide), &joined(&[&[self.count.unwrap_or(found(0))], &shape[1..]]));
        let merging = Merging { merge: self.merge, ids: self.ids, has_count: self.count.is_some(), empty };
        let kernel = with_wide!(b.dtype(wide), T => Kernel::new(move |io| merging.run::<T>(io)));
        let result = finding(b, kernel, &inputs, &[ty], &[])?;
        if b.dtype(wide) == dtype {
            return Ok(result[0]);
        }
        let narrow = move |b: &mut Builder, x| if orders { narrow_ordered(b, x, dtype) } else { b.cast(x, dtype) };
        Ok(b.apply(&result, 1, ir::Deferral::ValueDriven, move |b, x| Ok([narrow(b, x[0])?].into_iter().collect()))?[0])
    }

    /// Counting the members checks the ids, and tells how many segments there are.
    fn reduce_complex(self, b: &mut Builder, data: Val, ids: Val, rows: Option<Val>) -> Result<Val> {
        ensure!(matches!(self.merge, Merge::Sum | Merge::Mean | Merge::Prod), DType, "it takes no complex numbers");
        let data = rows.map_or(Ok(data), |rows| b.gather(data, rows, 0, 0, IndexMode::Checked))?;
        let mut each = vec![Size::ONE; b.rank(data)];
        each[0] = b.count(ids);
        let ones = b.full(b.dtype(data).real(), &each, 1.0)?;
        let members = Self { merge: Merge::Sum, ..self }.reduce(b, ones, ids, None)?;
        let inputs = [members, b.expand(ids, 1)?, data];
        let merge = self.merge;
        let merged = b.apply(&inputs, 1, ir::Deferral::ShapeDriven, move |b, inputs| {
            let [members, ids, data] = [inputs[0], inputs[1], inputs[2]];
            let (func, empty) = if merge == Merge::Prod { (Func::Mul, 1.0) } else { (Func::Add, 0.0) };
            let start = b.full(b.dtype(data), &joined(&[&b.sizes(members)[..1], &b.sizes(data)[1..]]), empty)?;
            let mut merged = b.scatter_nd(Some(func), start, ids, data, IndexMode::Lenient)?;
            if merge == Merge::Mean {
                let divisor = calc!(b, Maximum(members, 1.0))?;
                merged = by_parts(b, merged, |b, part| b.div(part, divisor))?;
            }
            Ok([merged][..].into())
        })?;
        Ok(merged[0])
    }
}

/// What the run needs of [`Segments`].
#[derive(Clone, Copy)]
struct Merging {
    merge: Merge,
    ids: Ids,
    has_count: bool,
    /// The value of a segment that has no rows.
    empty: f64,
}

impl Merging {
    fn run<T: Number>(self, io: &mut Io<'_>) -> Result<()> {
        let shape = io.view(0)?.shape();
        let (data, ids) = (io.input::<T>(0)?, io.input::<i64>(1)?);
        let rows = if io.input_count() > 2 { Some(io.input::<i64>(2)?) } else { None };
        let sorted = self.ids == Ids::Sorted;
        ensure!(!sorted || ids.is_sorted(), Failed, "the segment ids are not in increasing order");
        let count = if self.has_count { io.output_shape()?[0] } else { count_of_sorted(ids) };
        let out = io.sized_output::<T>(T::DTYPE, &joined(&[&[count], &shape[1..]]))?;
        let width: usize = shape[1..].iter().product();
        out.fill(T::from_f64(self.empty));
        let mut start = 0;
        for (at, &id) in ids.iter().enumerate().filter(|(_, id)| **id >= 0 || self.ids != Ids::Dropping) {
            let row = rows.map_or(Ok(at), |rows| in_range(rows[at], shape[0]))?;
            let segment = in_range(id, count).map_err(|error| error.within("a segment id"))?;
            let (to, from) = (&mut out[segment * width..][..width], &data[row * width..][..width]);
            let pairs = to.iter_mut().zip(from);
            match self.merge {
                _ if sorted && at == start => to.copy_from_slice(from),
                Merge::Sum | Merge::Mean | Merge::SqrtN => pairs.for_each(|(to, &x)| *to = to.plus(x)),
                Merge::Prod => pairs.for_each(|(to, &x)| *to = to.times(x)),
                // As in TensorFlow, the later of two rows wins if either is NaN.
                Merge::Max => pairs.for_each(|(to, &x)| *to = if *to > x { *to } else { x }),
                Merge::Min => pairs.for_each(|(to, &x)| *to = if *to < x { *to } else { x }),
            }
            if sorted && ids.get(at + 1) != Some(&id) {
                let members = (at + 1 - start) as f64;
                start = at + 1;
                if matches!(self.merge, Merge::Mean | Merge::SqrtN) {
                    let divisor = if self.merge == Merge::Mean { members } else { members.sqrt() };
                    to.iter_mut().for_each(|to| *to = to.over(divisor));
                }
            }
        }
        Ok(())
    }
}

fn count_of_sorted(ids: &[i64]) -> usize {
    ids.last().map_or(0, |&last| last.max(0) as usize + 1)
}

fn sorted(b: &mut Builder, merge: Merge, data: Val, ids: Val, rows: Option<Val>, count: Option<Size>) -> Result<Val> {
    let known = if b.is_const(ids) { Some(count_of_sorted(&b.ints(ids)?).into()) } else { None };
    Segments { merge, ids: Ids::Sorted, count: count.or(known) }.reduce(b, data, ids, rows)
}

fn sparse(b: &mut Builder, c: &Call<'_>, merge: Merge) -> Result<Val> {
    let count = c.inputs.get(3).map(|&count| size(b, count)).transpose()?;
    sorted(b, merge, c[0], c[2], Some(c[1]), count)
}

fn unsorted(b: &mut Builder, c: &Call<'_>, merge: Merge) -> Result<Val> {
    let count = size(b, c[2])?;
    scatter(b, merge, c[0], c[1], count)
}

/// The ids cover the leading axes of `data`.
fn scatter(b: &mut Builder, merge: Merge, data: Val, ids: Val, count: Size) -> Result<Val> {
    let misfit = || error!(Shape, "the data's shape does not start with that of the ids");
    let row = after_prefix(&b.sizes(data), &b.sizes(ids), &misfit)?;
    let shape = joined(&[&[b.count(ids)], &row]);
    let data = b.reshape(data, &shape)?;
    let ids = b.reshape(ids, &shape[..1])?;
    Segments { merge, ids: Ids::Dropping, count: Some(count) }.reduce(b, data, ids, None)
}

fn sparse_grad(b: &mut Builder, c: &Call<'_>, merge: Merge) -> Result<Val> {
    let (mut grad, rows, ids) = (c[0], c[1], c[2]);
    let count = Some(size(b, c[3])?);
    if merge != Merge::Sum && b.rank(grad) > 0 {
        grad = widen(b, grad)?;
        let ones = b.full(b.dtype(grad), &b.sizes(ids), 1.0)?;
        let members = scatter(b, Merge::Sum, ones, ids, b.size(grad, 0))?;
        let mut shape = b.sizes(members);
        shape.resize(b.rank(grad), Size::ONE);
        let members = b.reshape(members, &shape)?;
        grad = if merge == Merge::Mean { b.div(grad, members)? } else { calc!(b, Mul(grad, Rsqrt(members)))? };
    }
    let sums = Segments { merge: Merge::Sum, ids: Ids::Unsorted, count }.reduce(b, grad, rows, Some(ids))?;
    b.cast(sums, b.dtype(c[0]))
}
