//! Ops that put values into bins.

use super::number::{Number, widen, widen_ordered, with_wide};
use super::{indices, size};
use crate::{Call, OpDef, op};
use base::error::{Result, bail, ensure};
use base::tensor::{DType, Element, Tensor};
use ir::{Builder, Kernel, Size, Val, require};

pub const OPS: &[OpDef] = &[
    op("Bincount(arr: int32, size: int32, weights: T) -> (bins: T)", |b, c| bincount(b, c.inputs, Rows::One, false)),
    op("DenseBincount(input: Tidx, size: Tidx, weights: T) -> (output: T) {binary_output=false}", |b, c| {
        ensure!(b.rank(c[0]) <= 2, Shape, "the input must have at most two axes");
        let rows = if b.rank(c[0]) == 2 { Rows::Equal(b.size(c[0], 0)) } else { Rows::One };
        bincount(b, c.inputs, rows, c.flag("binary_output")?)
    }),
    op("HistogramFixedWidth(values: T, value_range: T, nbins: int32) -> (out: dtype) {dtype=int32}", histogram),
    op("Bucketize(input: T) -> (output: int32) {boundaries}", bucketize),
    op("LowerBound(sorted_inputs: T, values: T) -> (output: out_type) {out_type=int32}", |b, c| {
        search(b, c[0], c[1], false, c.dtype("out_type")?)
    }),
    op("UpperBound(sorted_inputs: T, values: T) -> (output: out_type) {out_type=int32}", |b, c| {
        search(b, c[0], c[1], true, c.dtype("out_type")?)
    }),
];

/// Which values are counted together.
#[derive(Clone, Copy)]
pub enum Rows {
    /// All, into a vector.
    One,
    /// Those of each of so many rows of one length.
    Equal(Size),
    /// Those with the same id, an int64 that is under `count`.
    Named { ids: Val, count: Size },
}

/// `inputs` are the values, the count of bins and the weights. Values past the last bin are left out.
pub fn bincount(b: &mut Builder, inputs: &[Val], rows: Rows, binary: bool) -> Result<Val> {
    let (values, bins, weights) = (indices(b, inputs[0])?, size(b, inputs[1])?, widen(b, inputs[2])?);
    let given = b.count(weights);
    require!((given * (given - b.count(values))).equals(0), Shape, "expected no weights, or one a value");
    let (rows, ids) = match rows {
        Rows::One => (None, None),
        Rows::Equal(count) => (Some(count), None),
        Rows::Named { ids, count } => (Some(count), Some(ids)),
    };
    let kernel = with_wide!(b.dtype(weights), T => Kernel::new(move |io| {
        let weights = io.input::<T>(1)?;
        let ids = (io.input_count() > 2).then(|| io.input::<i64>(2)).transpose()?;
        let (rows, bins) = match *io.output_shape()? {
            [rows, bins] => (rows, bins),
            ref shape => (1, shape[0]),
        };
        let width = if ids.is_some() { 1 } else { (io.input::<i64>(0)?.len() / rows.max(1)).max(1) };
        let out = io.output::<T>()?;
        let one = T::from_f64(1.0);
        out.fill(T::default());
        for (run, values) in io.input::<i64>(0)?.chunks(width).enumerate() {
            let row = ids.map_or(run, |ids| ids[run] as usize);
            let out = &mut out[row * bins..][..bins];
            for (at, &value) in values.iter().enumerate() {
                ensure!(value >= 0, Failed, "the value {value} is negative");
                if let Some(bin) = out.get_mut(value as usize) {
                    *bin = if binary { one } else { bin.plus(*weights.get(run * width + at).unwrap_or(&one)) };
                }
            }
        }
        Ok(())
    }));
    let shape: Vec<Size> = rows.into_iter().chain([bins]).collect();
    let counts = b.kernel1(kernel, &[&[values, weights], ids.as_slice()].concat(), b.dtype(weights), &shape)?;
    b.cast(counts, b.dtype(inputs[2]))
}

fn histogram(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let bins = size(b, c[2])?;
    ensure!(b.dims(c[1]) == [2], Shape, "the range must be a vector of two values");
    require!(bins.at_least(1), InvalidArgument, "there must be at least one bin");
    b.same_dtype(&c.inputs[..2])?;
    let inputs = [widen(b, c[0])?, widen(b, c[1])?];
    let kernel = with_wide!(b.dtype(inputs[0]), T => Kernel::new(move |io| {
        let range = io.input::<T>(1)?;
        let counts = io.output::<i64>()?;
        let bins = counts.len();
        let (low, high) = (range[0].to_f64(), range[1].to_f64());
        ensure!(low < high, Failed, "the range from {low} to {high} is empty");
        let step = (high - low) / bins as f64;
        counts.fill(0);
        for &x in io.input::<T>(0)? {
            ensure!(!x.to_f64().is_nan(), Failed, "a value is NaN");
            // Floats are subtracted in their own precision, which decides the bin of a value on an edge.
            let offset = if T::DTYPE.is_float() { T::from_f64(x.to_f64() - low).to_f64() } else { x.to_f64() - low };
            counts[((offset / step) as usize).min(bins - 1)] += 1;
        }
        Ok(())
    }));
    let counts = b.kernel1(kernel, &inputs, DType::I64, &[bins])?;
    b.cast(counts, c.dtype("dtype")?)
}

fn bucketize(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let edges = c.floats("boundaries")?;
    ensure!(edges.is_sorted(), InvalidArgument, "attribute \"boundaries\" is not sorted");
    let dtype = if b.dtype(c[0]) == DType::F64 { DType::F64 } else { DType::F32 };
    let edges = b.constant(Tensor::from_f64s(dtype, &[1, edges.len()], &edges)?);
    let values = b.cast(c[0], dtype)?;
    let values = b.reshape(values, &[Size::ONE, b.count(values)])?;
    let buckets = search(b, edges, values, true, DType::I32)?;
    b.reshape(buckets, &b.sizes(c[0]))
}

/// Where each value belongs in the sorted row of the same number: before its equals, or `after` them.
fn search(b: &mut Builder, sorted: Val, values: Val, after: bool, dtype: DType) -> Result<Val> {
    let (&[rows, _], &[value_rows, width]) = (&b.sizes(sorted)[..], &b.sizes(values)[..]) else {
        bail!(Shape, "both inputs must be matrices")
    };
    require!(rows.equals(value_rows), Shape, "the inputs differ in their counts of rows");
    b.same_dtype(&[sorted, values])?;
    let inputs = [widen_ordered(b, sorted)?, widen_ordered(b, values)?];
    let kernel = with_wide!(b.dtype(inputs[0]), T => Kernel::new(move |io| {
        let (len, width) = (io.view(0)?.shape()[1], io.view(1)?.shape()[1]);
        let sorted = io.input::<T>(0)?;
        let values = io.input::<T>(1)?.chunks(width.max(1));
        for (row, (values, out)) in values.zip(io.output::<i64>()?.chunks_mut(width.max(1))).enumerate() {
            let edges = &sorted[row * len..][..len];
            for (out, x) in out.iter_mut().zip(values) {
                *out = if after { edges.partition_point(|edge| !x.lt(edge)) } else { edges.partition_point(|edge| edge < x) } as i64;
            }
        }
        Ok(())
    }));
    let positions = b.kernel1(kernel, &inputs, DType::I64, &[rows, width])?;
    b.cast(positions, dtype)
}
