//! Normalisation. Float16 is normalised in float32.

use super::pooling::lp_norm;
use super::{Row, multi, op};
use crate::Call;
use crate::math::reduce::mean;
use crate::nn::norm::{LocalResponse, Moments, inverse_deviation, rescale};
use crate::shared::{as_float, expect_shape};
use base::error::{Result, ensure};
use base::tensor::{self, DType, Shape};
use ir::{Builder, Size, Sizes, Val, Vals, calc, require};
use kernels::Reducer;

pub const OPS: &[Row] = &[
    multi(
        "BatchNormalization@7-8(X, scale, B, mean, var) -> (Y, mean?, var?, saved_mean?, saved_var?) \
         {epsilon=1e-05, momentum=0.9, spatial=1}",
        batch_norm,
    ),
    multi(
        "BatchNormalization@9-13(X, scale, B, mean, var) -> (Y, mean?, var?, saved_mean?, saved_var?) \
         {epsilon=1e-05, momentum=0.9}",
        batch_norm,
    ),
    multi(
        "BatchNormalization@14(X, scale, B, input_mean, input_var) -> (Y, running_mean?, running_var?) \
         {epsilon=1e-05, momentum=0.9, training_mode=0}",
        batch_norm,
    ),
    op("InstanceNormalization@6(input, scale, B) -> (output) {epsilon=1e-05}", group_norm),
    op("GroupNormalization@18-20(X, scale, bias) -> (Y) {epsilon=1e-05, num_groups}", group_norm),
    op("GroupNormalization@21(X, scale, bias) -> (Y) {epsilon=1e-05, num_groups, stash_type=1}", group_norm),
    // ONNX Runtime's optimiser wrote this op in the default domain before opset 17 defined it.
    multi(
        "LayerNormalization@1(X, Scale, B?) -> (Y, Mean?, InvStdDev?) {axis=-1, epsilon=1e-05, stash_type=1}",
        |b, c| layer_norm(b, c, c[0], c[1], c.optional(2)),
    ),
    multi("RMSNormalization@23(X, scale) -> (Y) {axis=-1, epsilon=1e-05, stash_type=1}", |b, c| {
        rms_norm(b, c, c[0], c[1])
    }),
    op("LpNormalization@1(input) -> (output) {axis=-1, p=2}", unit_norm),
    op("MeanVarianceNormalization@9-28(X) -> (Y) {axes=[0,2,3]}", mean_variance_norm),
    op("MeanVarianceNormalization@29(X) -> (Y) {axes=[0,2,3], epsilon=1e-09}", mean_variance_norm),
    op("LRN@1(X) -> (Y) {alpha=1e-04, beta=0.75, bias=1.0, size}", local_response_norm),
];

/// The dtype of the statistics that the node gives.
fn stash_type(call: &Call<'_>) -> Result<DType> {
    let dtype = if call.has("stash_type") { call.onnx_dtype("stash_type")? } else { DType::F32 };
    ensure!(dtype.is_float(), InvalidArgument, "stash_type {dtype} is no float");
    Ok(dtype)
}

/// `x` in the dtype that the node computes in, which is at least as wide as float32 and its `stash_type`.
fn working(b: &mut Builder, call: &Call<'_>, x: Val) -> Result<Val> {
    ensure!(b.dtype(x).is_float(), DType, "a normalisation does not apply to {}", b.dtype(x));
    if stash_type(call)? == DType::F64 { b.cast(x, DType::F64) } else { as_float(b, x) }
}

/// `values`, which must have the shape `sizes`, with the dtype of `x` and ready to broadcast from its second axis on.
fn from_channels(b: &mut Builder, x: Val, values: Val, what: &str, sizes: &[Size]) -> Result<Val> {
    expect_shape(b, values, what, sizes)?;
    let mut shape = Sizes::from(sizes);
    shape.resize(sizes.len().max(b.rank(x) - 1), Size::ONE);
    let values = b.cast(values, b.dtype(x))?;
    b.reshape(values, &shape)
}

fn batch_norm(b: &mut Builder, call: &Call<'_>) -> Result<Vals> {
    let x = working(b, call, call[0])?;
    let epsilon = call.float("epsilon")?;
    let shape = b.sizes(x);
    ensure!(!shape.is_empty(), Shape, "the input is a scalar");
    let training = if call.has("training_mode") { call.is_set("training_mode")? } else { call.outputs > 1 };
    ensure!(training || call.outputs == 1, InvalidArgument, "running statistics need training_mode");
    let per_position = call.has("spatial") && !call.is_set("spatial")? && (training || b.rank(call[1]) > 1);
    let sizes = if per_position { &shape[1..] } else { shape.get(1..2).unwrap_or(&[Size::ONE]) };
    let mut parameter = |position: usize, what: &str| from_channels(b, x, call[position], what, sizes);
    let scale = parameter(1, "scale")?;
    let offset = parameter(2, "B")?;
    let old_mean = parameter(3, "the mean")?;
    let old_variance = parameter(4, "the variance")?;
    if !training {
        let inverse = inverse_deviation(b, old_variance, epsilon)?;
        let factor = b.mul(inverse, scale)?;
        let y = rescale(b, x, old_mean, factor, offset)?;
        return Ok(Vals::from_slice(&[b.round_lazily(y, b.dtype(call[0]))?]));
    }
    let axes: Shape = std::iter::once(0).chain(1 + sizes.len()..shape.len()).collect();
    let moments = Moments::along(b, x, &axes)?;
    let y = moments.normalised(b, epsilon, scale, offset)?;
    let momentum = call.float("momentum")?;
    let mut running = |old: Val, new: Val| calc!(b, Add(Mul(old, momentum), Mul(new, { 1.0 - momentum })));
    let Moments { mean, variance, .. } = moments;
    let statistics = [running(old_mean, mean)?, running(old_variance, variance)?, mean, variance];
    let mut outputs = Vals::from_slice(&[b.round_lazily(y, b.dtype(call[0]))?]);
    for values in statistics {
        let values = b.cast(values, b.dtype(call[3]))?;
        outputs.push(b.reshape(values, sizes)?);
    }
    Ok(outputs)
}

/// Normalises groups of channels, or each channel alone if the node has no `num_groups`.
fn group_norm(b: &mut Builder, call: &Call<'_>) -> Result<Val> {
    let x = working(b, call, call[0])?;
    let rank = b.rank(x);
    ensure!(rank >= 2, Shape, "the input must have at least 2 axes, not {rank}");
    let batch = b.size(x, 0);
    let channels = b.size(x, 1);
    let is_grouped = call.signature.has_attr("num_groups");
    let mut grouped = [batch, channels, Size::ONE];
    if is_grouped {
        let groups = call.int("num_groups")?;
        ensure!(groups > 0, InvalidArgument, "num_groups {groups} is not positive");
        require!(channels.modulo(groups).equals(0), Shape, "{channels} channels do not divide into {groups} groups");
        grouped = [batch, groups.into(), channels.floor_div(groups)];
    }
    let mut parameter = |mut values: Val, what: &str| {
        if is_grouped && call.opset() < 21 {
            expect_shape(b, values, what, &grouped[1..2])?;
            values = b.expand(values, 1)?;
            values = b.broadcast(values, &grouped[1..])?;
            values = b.reshape(values, &[channels])?;
        }
        from_channels(b, x, values, what, &[channels])
    };
    let scale = parameter(call[1], "scale")?;
    let offset = parameter(call[2], "the bias")?;
    // Each channel's mean comes first, since that reads the image in order wherever its channels lie.
    let moments = Moments::by(b, x, |b, x| {
        let of_channels = mean(b, x, &(2..rank).collect::<Shape>(), true)?;
        let members = b.reshape(of_channels, &grouped)?;
        let of_groups = mean(b, members, &[2], true)?;
        let spread = b.broadcast(of_groups, &grouped)?;
        b.reshape(spread, &b.sizes(of_channels))
    })?;
    let y = moments.normalised(b, call.float("epsilon")?, scale, offset)?;
    b.round_lazily(y, b.dtype(call[0]))
}

/// The axes from the node's `axis` on, or the last alone if its op has no such attribute.
fn layer_axes(b: &Builder, call: &Call<'_>, x: Val) -> Result<Shape> {
    let first = if call.has("axis") { call.int("axis")? } else { -1 };
    Ok((tensor::axis(first, b.rank(x))?..b.rank(x)).collect())
}

/// A scale or a bias with the dtype and the shape of `x`.
fn spread_over(b: &mut Builder, values: Val, x: Val) -> Result<Val> {
    let values = b.cast(values, b.dtype(x))?;
    b.broadcast(values, &b.sizes(x))
}

/// LayerNormalization's three outputs, with the `epsilon` of `call`, and its `axis` and `stash_type` if it has them.
pub fn layer_norm(b: &mut Builder, call: &Call<'_>, x: Val, scale: Val, bias: Option<Val>) -> Result<Vals> {
    let wide = working(b, call, x)?;
    let axes = layer_axes(b, call, x)?;
    let stash = stash_type(call)?;
    let Moments { mean, centred, variance } = Moments::along(b, wide, &axes)?;
    let inverse = inverse_deviation(b, variance, call.float("epsilon")?)?;
    let scale = spread_over(b, scale, wide)?;
    let mut y = calc!(b, Mul(Mul(centred, inverse), scale))?;
    if let Some(bias) = bias {
        let bias = spread_over(b, bias, wide)?;
        y = b.add(y, bias)?;
    }
    Ok(Vals::from_slice(&[b.round_lazily(y, b.dtype(x))?, b.cast(mean, stash)?, b.cast(inverse, stash)?]))
}

/// RMSNormalization's output, which has the dtype of `scale`, and the inverse of the root mean square. It reads
/// attributes as [`layer_norm`] does.
pub fn rms_norm(b: &mut Builder, call: &Call<'_>, x: Val, scale: Val) -> Result<Vals> {
    let wide = working(b, call, x)?;
    let axes = layer_axes(b, call, x)?;
    let dtype = b.dtype(scale);
    let squares = b.mul(wide, wide)?;
    let mean_square = mean(b, squares, &axes, true)?;
    let inverse = inverse_deviation(b, mean_square, call.float("epsilon")?)?;
    let scale = spread_over(b, scale, wide)?;
    let y = calc!(b, Mul(Mul(wide, inverse), scale))?;
    Ok(Vals::from_slice(&[b.round_lazily(y, dtype)?, b.cast(inverse, stash_type(call)?)?]))
}

fn unit_norm(b: &mut Builder, call: &Call<'_>) -> Result<Val> {
    let x = working(b, call, call[0])?;
    let axes = [tensor::axis(call.int("axis")?, b.rank(x))?];
    // With the greatest magnitude as the unit, no power overflows or vanishes.
    let magnitudes = calc!(b, Abs(x))?;
    let greatest = b.reduce(Reducer::Max, magnitudes, &axes, true)?;
    let is_unit = calc!(b, And(Less(0.0, greatest), Less(greatest, { f64::INFINITY })))?;
    let scaled = calc!(b, Div(x, Select(is_unit, greatest, 1.0)))?;
    let norm = lp_norm(b, scaled, call.int("p")?, |b, powers| b.reduce(Reducer::Sum, powers, &axes, true))?;
    let y = calc!(b, Div(scaled, Select(Equal(norm, 0.0), 1.0, norm)))?;
    b.round_lazily(y, b.dtype(call[0]))
}

fn mean_variance_norm(b: &mut Builder, call: &Call<'_>) -> Result<Val> {
    let x = working(b, call, call[0])?;
    let rank = b.rank(call[0]);
    let listed = call.ints("axes")?.into_iter().map(|axis| tensor::axis(axis, rank)).collect::<Result<Shape>>()?;
    let axes: Shape = (0..rank).filter(|axis| listed.is_empty() || listed.contains(axis)).collect();
    let epsilon = if call.has("epsilon") { call.float("epsilon")? } else { 1e-9 };
    let Moments { centred, variance, .. } = Moments::along(b, x, &axes)?;
    let y = calc!(b, Div(centred, Add(Sqrt(variance), epsilon)))?;
    b.round_lazily(y, b.dtype(call[0]))
}

fn local_response_norm(b: &mut Builder, call: &Call<'_>) -> Result<Val> {
    let x = working(b, call, call[0])?;
    let rank = b.rank(call[0]);
    let size = call.int("size")?;
    ensure!(rank >= 2, Shape, "the input must have at least 2 axes, not {rank}");
    ensure!(size > 0, InvalidArgument, "size {size} is not positive");
    let response = LocalResponse {
        neighbours: [(size as usize - 1) / 2, size as usize / 2],
        bias: call.float("bias")?,
        alpha: call.float("alpha")? / size as f64,
        beta: call.float("beta")?,
    };
    let x = b.move_axis(x, 1, rank - 1)?;
    let x = b.dense(x)?;
    let y = response.apply(b, x)?;
    let y = b.round_lazily(y, b.dtype(call[0]))?;
    b.move_axis(y, rank - 1, 1)
}
