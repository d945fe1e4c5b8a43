//! Max and average pooling, and their gradients.

use super::sliding::{DataFormat, Sliding};
use crate::array::scatter::scatter;
use crate::shared::{as_float, expect_shape, joined, with_type};
use crate::{Call, OpDef, multi, op};
use base::error::{Result, ensure};
use base::tensor::DType;
use ir::{Builder, Size, Ty, Val, Vals, product, require};
use kernels::{Func, IndexMode, Reducer, Window};

pub const OPS: &[OpDef] = &[
    op(
        "MaxPool(input: T) -> (output: T) {T=float32, ksize, strides, padding, explicit_paddings=[], \
         data_format='NHWC'}",
        max::<4>,
    ),
    op(
        "MaxPoolV2(input: T, ksize: int32, strides: int32) -> (output: T) {T=float32, padding, data_format='NHWC'}",
        max::<4>,
    ),
    op("MaxPool3D(input: T) -> (output: T) {ksize, strides, padding, data_format='NDHWC'}", max::<5>),
    multi(
        "MaxPoolWithArgmax(input: T) -> (output: T, argmax: Targmax) {ksize, strides, Targmax=int64, padding, \
         include_batch_in_index=false}",
        max_with_argmax,
    ),
    op(
        "MaxPoolGrad(orig_input: T, orig_output: T, grad: T) -> (output: T) {ksize, strides, padding, \
         explicit_paddings=[], data_format='NHWC', T=float32}",
        max_gradient::<4>,
    ),
    op(
        "MaxPoolGradV2(orig_input: T, orig_output: T, grad: T, ksize: int32, strides: int32) -> (output: T) \
         {padding, data_format='NHWC', T=float32}",
        max_gradient::<4>,
    ),
    op(
        "MaxPool3DGrad(orig_input: TInput, orig_output: TInput, grad: T) -> (output: T) {ksize, strides, padding, \
         data_format='NDHWC', T=float32, TInput=float32}",
        max_gradient::<5>,
    ),
    op(
        "MaxPoolGradWithArgmax(input: T, grad: T, argmax: Targmax) -> (output: T) {ksize, strides, padding, \
         include_batch_in_index=false}",
        argmax_gradient,
    ),
    op(
        "MaxPoolGradGrad(orig_input: T, orig_output: T, grad: T) -> (output: T) {ksize, strides, padding, \
         data_format='NHWC'}",
        max_second_gradient::<4>,
    ),
    op(
        "MaxPoolGradGradV2(orig_input: T, orig_output: T, grad: T, ksize: int32, strides: int32) -> (output: T) \
         {padding, data_format='NHWC'}",
        max_second_gradient::<4>,
    ),
    op(
        "MaxPool3DGradGrad(orig_input: T, orig_output: T, grad: T) -> (output: T) {ksize, strides, padding, \
         data_format='NDHWC'}",
        max_second_gradient::<5>,
    ),
    op("AvgPool(value: T) -> (output: T) {ksize, strides, padding, data_format='NHWC'}", average::<4>),
    op("AvgPool3D(input: T) -> (output: T) {ksize, strides, padding, data_format='NDHWC'}", average::<5>),
    op(
        "AvgPoolGrad(orig_input_shape: int32, grad: T) -> (output: T) {ksize, strides, padding, data_format='NHWC'}",
        average_gradient::<4>,
    ),
    op(
        "AvgPool3DGrad(orig_input_shape: int32, grad: T) -> (output: T) {ksize, strides, padding, \
         data_format='NDHWC'}",
        average_gradient::<5>,
    ),
];

/// The window's sizes and strides, which the V2 ops take as their last two inputs.
fn sizes_and_strides(b: &mut Builder, call: &Call<'_>) -> Result<[Vec<i64>; 2]> {
    match *call.inputs {
        [.., sizes, strides] if !call.signature.has_attr("ksize") => Ok([b.ints(sizes)?, b.ints(strides)?]),
        _ => Ok([call.ints("ksize")?, call.ints("strides")?]),
    }
}

fn sliding(b: &mut Builder, call: &Call<'_>, rank: usize, image: &[Size]) -> Result<Sliding> {
    let format = DataFormat::of(call, rank)?;
    let [sizes, strides] = sizes_and_strides(b, call)?;
    let (size, strides) = (format.spatial(&sizes, "ksize")?, format.spatial(&strides, "strides")?);
    let sliding = Sliding::new(call, format, image, Window { size, strides, dilations: [1; 3], before: [0; 3] })?;
    for (axis, size) in size.into_iter().enumerate() {
        let (before, pixels, positions) = (sliding.before(axis), sliding.input[axis], sliding.output[axis]);
        if !(before + sliding.after[axis]).below(size).is_certain() {
            let last_start = (positions - 1) * strides[axis] - before;
            let least_seen = (Size::from(size) - before).lesser(pixels).lesser(pixels - last_start);
            let slack = (least_seen - 1) * positions.lesser(1);
            require!(slack.at_least(0), InvalidArgument, "a window lies wholly in the padding");
        }
    }
    Ok(sliding)
}

/// The windows over the node's first input, and that input with five axes.
fn over_input(b: &mut Builder, call: &Call<'_>, rank: usize) -> Result<(Sliding, Val)> {
    let sliding = sliding(b, call, rank, &b.sizes(call[0]))?;
    let x = sliding.format.inward(b, call[0])?;
    Ok((sliding, x))
}

fn max<const RANK: usize>(b: &mut Builder, call: &Call<'_>) -> Result<Val> {
    let [sizes, strides] = sizes_and_strides(b, call)?;
    let format = DataFormat::of(call, RANK)?;
    if let [1, 1, 1, 1, group @ (2..)] = format.spread(&sizes, 1, "ksize")? {
        ensure!(sizes == strides, Unsupported, "pooling along the channels needs strides that equal ksize");
        let axis = format.channel_axis();
        let group = group as usize;
        let mut shape = b.sizes(call[0]);
        let left_over = if shape.len() == RANK { shape[axis].modulo(group) } else { Size::ONE };
        require!(left_over.equals(0), Shape, "ksize does not divide the channels");
        shape[axis] = shape[axis].floor_div(group);
        shape.insert(axis + 1, group.into());
        let groups = b.reshape(call[0], &shape)?;
        return b.reduce(Reducer::Max, groups, &[axis + 1], false);
    }
    let (sliding, x) = over_input(b, call, RANK)?;
    let greatest = sliding.pool(b, Reducer::Max, x)?;
    sliding.format.outward(b, greatest)
}

/// The greatest element of each window, as a float, and the index in all of `x` where it first occurs.
pub fn find_greatest(b: &mut Builder, sliding: &Sliding, x: Val) -> Result<(Val, Val)> {
    let x = as_float(b, x)?;
    let types = [b.dtype(x), DType::I64].map(|dtype| Ty::tensor(dtype, &sliding.output_shape(sliding.channels)));
    let found = with_type!(b.dtype(x), T in [f32, f64] => sliding.walk(b, &[x], &types, |io, walk| {
        let channels = walk.channels;
        let x = io.input::<T>(0)?;
        let greatest = io.output::<T>()?;
        let places = io.output::<i64>()?;
        places.fill(-1);
        walk.for_each_run(io.cancellation(), |run| {
            let greatest = &mut greatest[run.position * channels..][..channels];
            let places = &mut places[run.position * channels..][..channels];
            for start in (run.pixel..run.pixel + run.len).map(|pixel| pixel * channels) {
                if places.first() == Some(&-1) {
                    greatest.copy_from_slice(&x[start..][..channels]);
                    places.iter_mut().zip(start as i64..).for_each(|(place, index)| *place = index);
                    continue;
                }
                for (channel, &value) in x[start..][..channels].iter().enumerate() {
                    let wins = value > greatest[channel];
                    places[channel] = std::hint::select_unpredictable(wins, (start + channel) as i64, places[channel]);
                    greatest[channel] = if wins { value } else { greatest[channel] };
                }
            }
        })
    }))?;
    Ok((found[0], found[1]))
}

/// What turns the node's indices into indices in the whole batch.
fn image_starts(b: &mut Builder, call: &Call<'_>, sliding: &Sliding) -> Result<Val> {
    if call.flag("include_batch_in_index")? {
        return b.scalar(DType::I64, 0.0);
    }
    let len = b.sized_scalar(DType::I64, product(&sliding.input_shape()[1..]))?;
    let images = b.iota(DType::I64, sliding.batch)?;
    let images = b.reshape(images, &joined(&[&[sliding.batch], &[Size::ONE; 4]]))?;
    b.mul(images, len)
}

fn max_with_argmax(b: &mut Builder, call: &Call<'_>) -> Result<Vals> {
    let (sliding, x) = over_input(b, call, 4)?;
    let (greatest, places) = find_greatest(b, &sliding, x)?;
    let starts = image_starts(b, call, &sliding)?;
    let places = b.sub(places, starts)?;
    let results = [b.cast(greatest, b.dtype(x))?, b.cast(places, call.dtype("Targmax")?)?];
    results.into_iter().map(|result| sliding.format.outward(b, result)).collect()
}

/// The image that has each of the output's gradients added at its place.
fn route(b: &mut Builder, sliding: &Sliding, grad: Val, places: Val) -> Result<Val> {
    let grad = sliding.per_position(b, grad, sliding.channels)?;
    let shape = sliding.input_shape();
    let zeros = b.full(b.dtype(grad), &[product(&shape)], 0.0)?;
    let image = scatter(b, Some(Func::Add), zeros, places, grad)?;
    let image = b.reshape(image, &shape)?;
    sliding.format.outward(b, image)
}

fn max_gradient<const RANK: usize>(b: &mut Builder, call: &Call<'_>) -> Result<Val> {
    let (sliding, x) = over_input(b, call, RANK)?;
    let (_, places) = find_greatest(b, &sliding, x)?;
    route(b, &sliding, call[2], places)
}

fn argmax_gradient(b: &mut Builder, call: &Call<'_>) -> Result<Val> {
    let (sliding, _) = over_input(b, call, 4)?;
    let places = sliding.per_position(b, call[2], sliding.channels)?;
    let places = b.cast(places, DType::I64)?;
    let starts = image_starts(b, call, &sliding)?;
    let places = b.add(places, starts)?;
    route(b, &sliding, call[1], places)
}

fn max_second_gradient<const RANK: usize>(b: &mut Builder, call: &Call<'_>) -> Result<Val> {
    let (sliding, x) = over_input(b, call, RANK)?;
    expect_shape(b, call[2], "the gradient", &b.sizes(call[0]))?;
    let (_, places) = find_greatest(b, &sliding, x)?;
    let grad = sliding.format.inward(b, call[2])?;
    let grad = b.reshape(grad, &[b.count(grad)])?;
    let picked = b.gather(grad, places, 0, 0, IndexMode::Checked)?;
    sliding.format.outward(b, picked)
}

/// `x`, which has a value for each position, divided by the count of that window's taps outside the padding.
pub fn per_tap(b: &mut Builder, sliding: &Sliding, x: Val) -> Result<Val> {
    let mut counts = b.like(x, 1.0)?;
    for axis in (0..3).filter(|_| sliding.positions() != Size::ZERO) {
        let along = match sliding.before(axis) + sliding.overhang(axis) {
            Size::ZERO => b.like(x, sliding.window.size[axis] as f64)?,
            _ => taps_along(b, sliding, axis, b.dtype(x))?,
        };
        counts = b.mul(counts, along)?;
    }
    b.div(x, counts)
}

/// The count of taps outside the padding at each position along one axis, ready to broadcast.
fn taps_along(b: &mut Builder, sliding: &Sliding, axis: usize, dtype: DType) -> Result<Val> {
    let mut line = Sliding { batch: Size::ONE, channels: Size::ONE, ..sliding.clone() };
    for other in (0..3).filter(|&other| other != axis) {
        (line.window.size[other], line.window.before[other], line.margins[other]) = (1, 0, Size::ZERO);
        (line.input[other], line.output[other]) = (Size::ONE, Size::ONE);
    }
    let ones = b.full(dtype, &line.input_shape(), 1.0)?;
    line.pool(b, Reducer::Sum, ones)
}

fn average<const RANK: usize>(b: &mut Builder, call: &Call<'_>) -> Result<Val> {
    let (sliding, x) = over_input(b, call, RANK)?;
    let x = as_float(b, x)?;
    let sums = sliding.pool(b, Reducer::Sum, x)?;
    let means = per_tap(b, &sliding, sums)?;
    let means = b.cast(means, b.dtype(call[0]))?;
    sliding.format.outward(b, means)
}

fn average_gradient<const RANK: usize>(b: &mut Builder, call: &Call<'_>) -> Result<Val> {
    let image = b.shape_in(call[0])?;
    let sliding = sliding(b, call, RANK, &image)?;
    let grad = sliding.per_position(b, call[1], sliding.channels)?;
    let grad = as_float(b, grad)?;
    let tap_grads = per_tap(b, &sliding, grad)?;
    let types = [Ty::tensor(b.dtype(tap_grads), &sliding.input_shape())];
    let outputs = with_type!(b.dtype(tap_grads), T in [f32, f64] => sliding.walk(b, &[tap_grads], &types, |io, walk| {
        let channels = walk.channels;
        let tap_grads = io.input::<T>(0)?;
        let image = io.output::<T>()?;
        image.fill(0.0);
        walk.for_each_run(io.cancellation(), |run| {
            let tap_grads = &tap_grads[run.position * channels..][..channels];
            for pixel in run.pixel..run.pixel + run.len {
                image[pixel * channels..].iter_mut().zip(tap_grads).for_each(|(sum, tap_grad)| *sum += tap_grad);
            }
        })
    }))?;
    let image = b.cast(outputs[0], b.dtype(call[1]))?;
    sliding.format.outward(b, image)
}
