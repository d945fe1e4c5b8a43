//! Batch normalisation and local response normalisation, and their gradients.

use std::slice::{Chunks, ChunksMut};

use super::sliding::DataFormat;
use crate::math::reduce;
use crate::shared::{as_float, axes_of, expect_shape, with_small, with_type};
use crate::{Call, OpDef, multi, op};
use base::error::{Result, ensure};
use base::tensor::{DType, Shape};
use ir::{Builder, Kernel, Size, Sizes, Val, Vals, calc};
use kernels::{Func, Reducer, add_rows};

pub const OPS: &[OpDef] = &[
    multi(
        "FusedBatchNorm(x: T, scale: T, offset: T, mean: T, variance: T) -> (y: T, batch_mean: T, \
         batch_variance: T, reserve_space_1: T, reserve_space_2: T) {epsilon=1e-04, exponential_avg_factor=1.0, \
         data_format='NHWC', is_training=true}",
        batch_norm,
    ),
    multi(
        "FusedBatchNormV2(x: T, scale: U, offset: U, mean: U, variance: U) -> (y: T, batch_mean: U, \
         batch_variance: U, reserve_space_1: U, reserve_space_2: U) {epsilon=1e-04, exponential_avg_factor=1.0, \
         data_format='NHWC', is_training=true}",
        batch_norm,
    ),
    multi(
        "FusedBatchNormV3(x: T, scale: U, offset: U, mean: U, variance: U) -> (y: T, batch_mean: U, \
         batch_variance: U, reserve_space_1: U, reserve_space_2: U, reserve_space_3: U) {epsilon=1e-04, \
         exponential_avg_factor=1.0, data_format='NHWC', is_training=true}",
        batch_norm,
    ),
    multi(
        "FusedBatchNormGrad(y_backprop: T, x: T, scale: T, reserve_space_1: T, reserve_space_2: T) \
         -> (x_backprop: T, scale_backprop: T, offset_backprop: T, reserve_space_3: T, reserve_space_4: T) \
         {epsilon=1e-04, data_format='NHWC', is_training=true}",
        batch_norm_gradient,
    ),
    multi(
        "FusedBatchNormGradV2(y_backprop: T, x: T, scale: float32, reserve_space_1: U, reserve_space_2: U) \
         -> (x_backprop: T, scale_backprop: U, offset_backprop: U, reserve_space_3: U, reserve_space_4: U) \
         {epsilon=1e-04, data_format='NHWC', is_training=true}",
        batch_norm_gradient,
    ),
    multi(
        "FusedBatchNormGradV3(y_backprop: T, x: T, scale: float32, reserve_space_1: U, reserve_space_2: U, \
         reserve_space_3: U) -> (x_backprop: T, scale_backprop: U, offset_backprop: U, reserve_space_4: U, \
         reserve_space_5: U) {epsilon=1e-04, data_format='NHWC', is_training=true}",
        batch_norm_gradient,
    ),
    op(
        "BatchNormWithGlobalNormalization(t: T, m: T, v: T, beta: T, gamma: T) -> (result: T) {variance_epsilon, \
         scale_after_normalization}",
        global_norm,
    ),
    op("LRN(input: T) -> (output: T) {depth_radius=5, bias=1.0, alpha=1.0, beta=0.5, T=float32}", local_norm),
    op(
        "LRNGrad(input_grads: T, input_image: T, output_image: T) -> (output: T) {depth_radius=5, bias=1.0, \
         alpha=1.0, beta=0.5, T=float32}",
        local_norm_gradient,
    ),
];

/// The channels of an image, in the node's own order of axes.
struct Channels {
    len: Size,
    /// The shape in which one value for each channel broadcasts against the image.
    shape: Sizes,
    others: Shape,
    /// The count of each channel's elements.
    samples: Size,
}

impl Channels {
    fn of(b: &Builder, call: &Call<'_>, x: Val) -> Result<Self> {
        let dims = b.sizes(x);
        ensure!(matches!(dims.len(), 4 | 5), Shape, "the input must have rank 4 or 5, not {}", dims.len());
        let axis = DataFormat::of(call, dims.len())?.channel_axis();
        let others: Shape = (0..dims.len()).filter(|&other| other != axis).collect();
        let shape = (0..dims.len()).map(|other| if other == axis { dims[axis] } else { Size::ONE }).collect();
        let samples = others.iter().fold(Size::ONE, |samples, &other| samples * dims[other]);
        Ok(Self { len: dims[axis], shape, samples, others })
    }

    /// An input that has one value for each channel, ready to broadcast.
    fn vector(&self, b: &mut Builder, values: Val, what: &str) -> Result<Val> {
        expect_shape(b, values, what, &[self.len])?;
        let values = as_float(b, values)?;
        b.reshape(values, &self.shape)
    }

    /// The reverse of [`Channels::vector`], with the dtype of `like`.
    fn output(&self, b: &mut Builder, values: Val, like: Val) -> Result<Val> {
        let values = b.cast(values, b.dtype(like))?;
        b.reshape(values, &[self.len])
    }

    fn sum(&self, b: &mut Builder, x: Val) -> Result<Val> {
        b.reduce(Reducer::Sum, x, &self.others, true)
    }
}

pub fn inverse_deviation(b: &mut Builder, variance: Val, epsilon: f64) -> Result<Val> {
    calc!(b, Rsqrt(Add(variance, epsilon)))
}

/// `(x - mean) * factor + offset` as one product and one sum of `x`, which can fold into the weights before it.
pub fn rescale(b: &mut Builder, x: Val, mean: Val, factor: Val, offset: Val) -> Result<Val> {
    let scaled_mean = b.mul(mean, factor)?;
    let scaled = b.mul(x, factor)?;
    let shift = b.sub(offset, scaled_mean)?;
    b.add(scaled, shift)
}

/// What a normalisation finds of its input.
pub struct Moments {
    pub mean: Val,
    /// The input less its mean.
    pub centred: Val,
    pub variance: Val,
}

impl Moments {
    /// `mean_of` gives means that broadcast against `x`.
    pub fn by(b: &mut Builder, x: Val, mean_of: impl Fn(&mut Builder, Val) -> Result<Val>) -> Result<Self> {
        let mean = mean_of(b, x)?;
        let centred = b.sub(x, mean)?;
        let squares = b.mul(centred, centred)?;
        Ok(Self { mean, centred, variance: mean_of(b, squares)? })
    }

    pub fn along(b: &mut Builder, x: Val, axes: &[usize]) -> Result<Self> {
        Self::by(b, x, |b, x| reduce::mean(b, x, axes, true))
    }

    /// The input with a deviation of `scale` and a mean of `offset`.
    pub fn normalised(&self, b: &mut Builder, epsilon: f64, scale: Val, offset: Val) -> Result<Val> {
        let inverse = inverse_deviation(b, self.variance, epsilon)?;
        let centred = self.centred;
        calc!(b, Add(Mul(centred, Mul(inverse, scale)), offset))
    }
}

fn batch_norm(b: &mut Builder, call: &Call<'_>) -> Result<Vals> {
    let channels = Channels::of(b, call, call[0])?;
    let x = as_float(b, call[0])?;
    let epsilon = call.float("epsilon")?;
    let (scale, offset) = (channels.vector(b, call[1], "scale")?, channels.vector(b, call[2], "offset")?);
    let (y, statistics) = if call.flag("is_training")? {
        let moments = Moments::along(b, x, &channels.others)?;
        let Moments { mean, variance, .. } = moments;
        let samples = b.sized_scalar(DType::F64, channels.samples)?;
        let correction = calc!(b, Div(samples, Maximum(Sub(samples, 1.0), 1.0)))?;
        let correction = b.cast(correction, b.dtype(variance))?;
        let unbiased = b.mul(variance, correction)?;
        let rate = call.float("exponential_avg_factor")?;
        let mut running = |new: Val, old: Val, what: &str| {
            if rate == 1.0 {
                return Ok(new);
            }
            let old = channels.vector(b, old, what)?;
            calc!(b, Add(Mul(old, { 1.0 - rate }), Mul(new, rate)))
        };
        let statistics = [running(mean, call[3], "mean")?, running(unbiased, call[4], "variance")?, mean, variance];
        (moments.normalised(b, epsilon, scale, offset)?, statistics)
    } else {
        let (mean, variance) = (channels.vector(b, call[3], "mean")?, channels.vector(b, call[4], "variance")?);
        let inverse = inverse_deviation(b, variance, epsilon)?;
        let factor = b.mul(inverse, scale)?;
        (rescale(b, x, mean, factor, offset)?, [mean, variance, mean, variance])
    };
    let mut outputs = Vals::from_slice(&[b.cast(y, b.dtype(call[0]))?]);
    for values in statistics {
        outputs.push(channels.output(b, values, call[1])?);
    }
    outputs.resize(call.outputs, b.like(call[1], 0.0)?);
    Ok(outputs)
}

fn batch_norm_gradient(b: &mut Builder, call: &Call<'_>) -> Result<Vals> {
    let channels = Channels::of(b, call, call[1])?;
    expect_shape(b, call[0], "the gradient", &b.sizes(call[1]))?;
    let (mut grad, x) = (as_float(b, call[0])?, as_float(b, call[1])?);
    let (mean, variance) = (channels.vector(b, call[3], "mean")?, channels.vector(b, call[4], "variance")?);
    let centred = b.sub(x, mean)?;
    let inverse = inverse_deviation(b, variance, call.float("epsilon")?)?;
    let products = b.mul(grad, centred)?;
    let (covariance, offset_grad) = (channels.sum(b, products)?, channels.sum(b, grad)?);
    let scale_grad = b.mul(covariance, inverse)?;
    if call.flag("is_training")? {
        let slope = b.mul(scale_grad, inverse)?;
        let samples = b.sized_scalar(b.dtype(x), channels.samples)?;
        let [slope, level] = [slope, offset_grad].map(|sum| b.div(sum, samples));
        let explained = b.mul(centred, slope?)?;
        let levelled = b.sub(grad, level?)?;
        grad = b.sub(levelled, explained)?;
    }
    let scale = channels.vector(b, call[2], "scale")?;
    let factor = b.mul(inverse, scale)?;
    let x_grad = b.mul(grad, factor)?;
    let unused = b.full(b.dtype(call[3]), &[0], 0.0)?;
    let [scale_grad, offset_grad] = [scale_grad, offset_grad].map(|sums| channels.output(b, sums, call[3]));
    Ok(Vals::from_slice(&[b.cast(x_grad, b.dtype(call[1]))?, scale_grad?, offset_grad?, unused, unused]))
}

fn global_norm(b: &mut Builder, call: &Call<'_>) -> Result<Val> {
    let channels = Channels::of(b, call, call[0])?;
    let x = as_float(b, call[0])?;
    let (mean, variance) = (channels.vector(b, call[1], "m")?, channels.vector(b, call[2], "v")?);
    let mut factor = inverse_deviation(b, variance, call.float("variance_epsilon")?)?;
    if call.flag("scale_after_normalization")? {
        let scale = channels.vector(b, call[4], "gamma")?;
        factor = b.mul(factor, scale)?;
    }
    let offset = channels.vector(b, call[3], "beta")?;
    let y = rescale(b, x, mean, factor, offset)?;
    b.cast(y, b.dtype(call[0]))
}

/// Copies the first `len` elements of each row.
#[inline(always)]
fn copy_rows<T: Copy>(to: ChunksMut<'_, T>, from: Chunks<'_, T>, len: usize) {
    with_small!(len in [1, 2, 3, 4] => to.zip(from).for_each(|(to, from)| to[..len].copy_from_slice(&from[..len])));
}

/// A local response normalisation, along the last axis.
pub struct LocalResponse {
    /// The neighbours before an element and after it that its norm covers.
    pub neighbours: [usize; 2],
    pub bias: f64,
    pub alpha: f64,
    pub beta: f64,
}

impl LocalResponse {
    fn of(b: &Builder, call: &Call<'_>) -> Result<Self> {
        axes_of::<4>(b, call[0], "the input")?;
        let radius = call.int("depth_radius")?;
        ensure!(radius >= 0, InvalidArgument, "depth_radius {radius} is negative");
        let neighbours = [radius as usize; 2];
        Ok(Self { neighbours, bias: call.float("bias")?, alpha: call.float("alpha")?, beta: call.float("beta")? })
    }

    /// The norm of each element's neighbourhood, and that norm to the power of `-beta`.
    fn norms(&self, b: &mut Builder, x: Val) -> Result<(Val, Val)> {
        let &Self { neighbours, bias, alpha, beta } = self;
        let squares = b.mul(x, x)?;
        let sums = neighbourhood_sum(b, squares, neighbours)?;
        let norm = calc!(b, Add(Mul(sums, alpha), bias))?;
        if beta == 0.5 {
            return Ok((norm, b.map(Func::Rsqrt, &[norm])?));
        }
        Ok((norm, calc!(b, Exp(Mul(Log(norm), { -beta })))?))
    }

    /// Normalises a tensor of float32 or float64.
    pub fn apply(&self, b: &mut Builder, x: Val) -> Result<Val> {
        let (_, factor) = self.norms(b, x)?;
        b.mul(x, factor)
    }
}

/// For each element, its sum with so many neighbours before and after it along the last axis.
fn neighbourhood_sum(b: &mut Builder, x: Val, neighbours: [usize; 2]) -> Result<Val> {
    /// The elements that are padded together, and summed as one long row.
    const BAND: usize = 2048;
    /// The neighbours that are added between two checks of the cancellation token.
    const TERMS: usize = 256;
    let (shape, dtype) = (b.sizes(x), b.dtype(x));
    let last = shape.len() - 1;
    let channels = shape[last].number();
    if channels == 0 {
        return Ok(x);
    }
    let [before, after] = neighbours.map(|count| count.min(channels - 1));
    let radius = before.max(after);
    // Neighbouring rows share the zeros between them.
    let pitch = channels + radius;
    let pixels = BAND.div_ceil(channels).min(ir::product(&shape[..last]).estimate().max(1) as usize);
    let len = pixels * pitch + radius;
    let kernel = with_type!(dtype, T in [f32, f64] => Kernel::new(move |io| {
        let padded = io.scratch::<T>(len)?;
        let sums = io.scratch::<T>(len - 2 * radius)?;
        padded.fill(0.0);
        for band in io.output::<T>()?.chunks_mut(pixels * channels) {
            copy_rows(padded[radius..].chunks_mut(pitch), band.chunks(channels), channels);
            sums.fill(0.0);
            for first in (radius - before..=radius + after).step_by(TERMS) {
                io.cancellation().check()?;
                add_rows(sums, TERMS.min(radius + after + 1 - first), (&padded[first..], 1));
            }
            copy_rows(band.chunks_mut(channels), sums.chunks(pitch), channels);
        }
        Ok(())
    }));
    b.kernel1(kernel.in_place().separately(0..last).scratch(2 * len * dtype.size() + 16), &[x], dtype, &shape)
}

fn local_norm(b: &mut Builder, call: &Call<'_>) -> Result<Val> {
    let x = as_float(b, call[0])?;
    let y = LocalResponse::of(b, call)?.apply(b, x)?;
    b.cast(y, b.dtype(call[0]))
}

fn local_norm_gradient(b: &mut Builder, call: &Call<'_>) -> Result<Val> {
    b.same_shape(call.inputs)?;
    let (grad, x, y) = (as_float(b, call[0])?, as_float(b, call[1])?, as_float(b, call[2])?);
    let response = LocalResponse::of(b, call)?;
    let (norm, factor) = response.norms(b, x)?;
    let weighted = b.mul(grad, y)?;
    let weighted = b.div(weighted, norm)?;
    let sums = neighbourhood_sum(b, weighted, response.neighbours)?;
    let slope = b.with(Func::Mul, x, -2.0 * response.alpha * response.beta)?;
    let x_grad = calc!(b, Add(Mul(grad, factor), Mul(slope, sums)))?;
    b.cast(x_grad, b.dtype(call[0]))
}
