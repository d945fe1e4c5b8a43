//! Pooling.

use super::convolution::window::{listed, slide};
use super::{Row, multi, op};
use crate::Call;
use crate::array::scatter::scatter;
use crate::math::reduce::mean;
use crate::nn::pool::{find_greatest, per_tap};
use crate::nn::sliding::Sliding;
use crate::shared::{as_float, expect_shape};
use base::error::{Result, ensure};
use base::tensor::{DType, Shape};
use ir::{Builder, Kernel, Size, Sizes, Val, Vals, calc, check_shape, product, require};
use kernels::Reducer;

pub const OPS: &[Row] = &[
    multi("MaxPool@1-7(X) -> (Y) {auto_pad='NOTSET', kernel_shape, pads, strides}", max),
    multi("MaxPool@8-9(X) -> (Y, Indices?) {auto_pad='NOTSET', kernel_shape, pads, storage_order=0, strides}", max),
    multi(
        "MaxPool@10(X) -> (Y, Indices?) {auto_pad='NOTSET', ceil_mode=0, dilations, kernel_shape, pads, \
         storage_order=0, strides}",
        max,
    ),
    op("AveragePool@7-9(X) -> (Y) {auto_pad='NOTSET', count_include_pad=0, kernel_shape, pads, strides}", average),
    op(
        "AveragePool@10-18(X) -> (Y) {auto_pad='NOTSET', ceil_mode=0, count_include_pad=0, kernel_shape, pads, \
         strides}",
        average,
    ),
    op(
        "AveragePool@19(X) -> (Y) {auto_pad='NOTSET', ceil_mode=0, count_include_pad=0, dilations, kernel_shape, \
         pads, strides}",
        average,
    ),
    op("LpPool@2-17(X) -> (Y) {auto_pad='NOTSET', kernel_shape, p=2, pads, strides}", lp),
    op("LpPool@18(X) -> (Y) {auto_pad='NOTSET', ceil_mode=0, dilations, kernel_shape, p=2, pads, strides}", lp),
    op("GlobalMaxPool@1(X) -> (Y)", |b, c| global(b, c, |b, x, axes| b.reduce(Reducer::Max, x, axes, true))),
    op("GlobalAveragePool@1(X) -> (Y)", |b, c| global(b, c, |b, x, axes| mean(b, x, axes, true))),
    op("GlobalLpPool@2(X) -> (Y) {p=2}", |b, c| {
        global(b, c, |b, x, axes| lp_norm(b, x, c.int("p")?, |b, powers| b.reduce(Reducer::Sum, powers, axes, true)))
    }),
    op("MaxUnpool@9(X, I, #output_shape?) -> (output) {kernel_shape, pads, strides}", unpool),
];

/// The root of degree `p` of the sums that `sum` makes of the magnitudes to that power.
pub(super) fn lp_norm(
    b: &mut Builder,
    x: Val,
    p: i64,
    sum: impl FnOnce(&mut Builder, Val) -> Result<Val>,
) -> Result<Val> {
    ensure!(p > 0, InvalidArgument, "p {p} is not positive");
    let powers = match p {
        1 => calc!(b, Abs(x))?,
        2 => b.mul(x, x)?,
        _ => calc!(b, Pow(Abs(x), { p as f64 }))?,
    };
    let sums = sum(b, powers)?;
    match p {
        1 => Ok(sums),
        2 => calc!(b, Sqrt(sums)),
        _ => calc!(b, Pow(sums, { 1.0 / p as f64 })),
    }
}

/// Pools the node's input, which `pool` gets as floats with five axes.
fn windowed(
    b: &mut Builder,
    call: &Call<'_>,
    sliding: &Sliding,
    pool: impl FnOnce(&mut Builder, Val) -> Result<Val>,
) -> Result<Val> {
    let dtype = b.dtype(call[0]);
    ensure!(dtype.is_float() || dtype.is_integer(), DType, "pooling does not apply to {dtype}");
    let x = as_float(b, call[0])?;
    let x = sliding.format.inward(b, x)?;
    let y = pool(b, x)?;
    let y = b.round_lazily(y, dtype)?;
    sliding.format.outward(b, y)
}

fn max(b: &mut Builder, call: &Call<'_>) -> Result<Vals> {
    let (sliding, _) = slide(call, &b.sizes(call[0]), &call.ints("kernel_shape")?)?;
    let y = windowed(b, call, &sliding, |b, x| sliding.pool(b, Reducer::Max, x))?;
    let indices = if call.wants(1) { indices_of_greatest(b, call, &sliding)? } else { y };
    Ok(Vals::from_slice(&[y, indices]))
}

/// Where each window's greatest element is in the whole channels-first input; -1 for a window of padding alone.
fn indices_of_greatest(b: &mut Builder, call: &Call<'_>, sliding: &Sliding) -> Result<Val> {
    let x = sliding.format.inward(b, call[0])?;
    let (_, places) = find_greatest(b, sliding, x)?;
    let by_columns = call.is_set("storage_order")?;
    let image = b.listed(DType::I64, &[4], &sliding.input_shape()[1..])?;
    let kernel = Kernel::new(move |io| {
        let [depth, height, width, channels] = io.input::<i64>(0)?.as_chunks().0[0];
        let pixels = depth * height * width;
        for place in io.output::<i64>()?.iter_mut().filter(|place| **place >= 0) {
            let channel = *place % channels;
            let pixel = *place / channels % pixels;
            let image = *place / channels / pixels;
            let pixel = match by_columns {
                true => (pixel % width * height + pixel / width % height) * depth + pixel / width / height,
                false => pixel,
            };
            *place = (image * channels + channel) * pixels + pixel;
        }
        Ok(())
    });
    let indices = b.kernel1(kernel.in_place(), &[places, image], DType::I64, &b.sizes(places))?;
    sliding.format.outward(b, indices)
}

pub fn average(b: &mut Builder, call: &Call<'_>) -> Result<Val> {
    let (sliding, padding) = slide(call, &b.sizes(call[0]), &call.ints("kernel_shape")?)?;
    let mut counted = sliding.clone();
    if call.is_set("count_include_pad")? {
        // What `ceil_mode` adds beyond the padding still does not count.
        counted.input = [0, 1, 2].map(|axis| padding[axis][0] + sliding.input[axis] + padding[axis][1]);
        counted.after = [0, 1, 2].map(|axis| sliding.after[axis] - padding[axis][1]);
        counted.window.before = [0; 3];
        counted.margins = [Size::ZERO; 3];
    }
    windowed(b, call, &sliding, |b, x| {
        let sums = sliding.pool(b, Reducer::Sum, x)?;
        per_tap(b, &counted, sums)
    })
}

fn lp(b: &mut Builder, call: &Call<'_>) -> Result<Val> {
    let (sliding, _) = slide(call, &b.sizes(call[0]), &call.ints("kernel_shape")?)?;
    windowed(b, call, &sliding, |b, x| lp_norm(b, x, call.int("p")?, |b, powers| sliding.pool(b, Reducer::Sum, powers)))
}

/// Pools each channel of each image whole. `pool` gets the input as floats, and its spatial axes.
fn global(
    b: &mut Builder,
    call: &Call<'_>,
    pool: impl FnOnce(&mut Builder, Val, &[usize]) -> Result<Val>,
) -> Result<Val> {
    let rank = b.rank(call[0]);
    let dtype = b.dtype(call[0]);
    ensure!(rank >= 2, Shape, "the input must have at least 2 axes, not {rank}");
    ensure!(dtype.is_float(), DType, "pooling does not apply to {dtype}");
    let x = as_float(b, call[0])?;
    let y = pool(b, x, &(2..rank).collect::<Shape>())?;
    b.round_lazily(y, dtype)
}

/// The least shape that the node's windows pool to `pooled`, which may have any count of spatial axes.
fn unpooled_shape(call: &Call<'_>, pooled: &[Size]) -> Result<Sizes> {
    ensure!(pooled.len() >= 2, Shape, "the input must have at least 2 axes, not {}", pooled.len());
    let axes = pooled.len() - 2;
    let read = |name: &str, len: usize, least: i64| {
        let values = listed(call, name)?;
        ensure!(values.is_empty() || values.len() == len, Shape, "{name} must have {len} values");
        ensure!(values.iter().all(|&value| value >= least), InvalidArgument, "{name} must be at least {least}");
        Ok(if values.is_empty() { vec![least; len] } else { values })
    };
    ensure!(call.has("kernel_shape"), InvalidArgument, "attribute \"kernel_shape\" is missing");
    let sizes: Vec<i64> = read("kernel_shape", axes, 1)?;
    let strides = read("strides", axes, 1)?;
    let pads = read("pads", 2 * axes, 0)?;
    let mut shape = Sizes::from(pooled);
    for (axis, side) in shape[2..].iter_mut().enumerate() {
        *side = (*side - 1) * strides[axis] + sizes[axis] - pads[axis] - pads[axes + axis];
        require!(side.at_least(0), Shape, "the windows give a side of {side}");
    }
    Ok(shape)
}

fn unpool(b: &mut Builder, call: &Call<'_>) -> Result<Val> {
    let from = b.sizes(call[0]);
    let dtype = b.dtype(call[0]);
    expect_shape(b, call[1], "the indices", &from)?;
    let unpooled = unpooled_shape(call, &from)?;
    let shape = match call.optional(2) {
        Some(sizes) => b.shape_in(sizes)?,
        None => unpooled,
    };
    ensure!(shape.len() == from.len(), Shape, "output_shape must cover {} axes, not {}", from.len(), shape.len());
    check_shape(DType::U8, &shape)?;
    let zeros = b.full(dtype, &[product(&shape)], 0.0)?;
    let image = scatter(b, None, zeros, call[1], call[0])?;
    b.reshape(image, &shape)
}
