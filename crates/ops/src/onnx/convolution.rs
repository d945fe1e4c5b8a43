//! Convolutions. Each gives a channels-first view of an image whose channels are last, which the next reads as it lies.

pub(super) mod window;

use super::{Row, multi, op};
use crate::Call;
use crate::nn::conv::Convolution;
use crate::nn::patches::overlap_add;
use crate::nn::sliding::{DataFormat, Sliding, reach};
use crate::shared::{as_float, axes_of, expect_shape, joined};
use base::error::{Result, bail, ensure};
use base::tensor::{DType, Dims, byte_size};
use ir::{Builder, Codes, Size, Val, Vals, calc, product, require};
use kernels::Window;
use window::{listed, slide, slide_back, spatial};

pub const OPS: &[Row] = &[
    op("Conv@1(X, W, B?) -> (Y) {auto_pad='NOTSET', dilations, group=1, kernel_shape, pads, strides}", |b, c| {
        conv(b, c, c[0], c[1], c.optional(2))
    }),
    op(
        "ConvTranspose@1(X, W, B?) -> (Y) {auto_pad='NOTSET', dilations, group=1, kernel_shape, output_padding, \
         output_shape, pads, strides}",
        conv_transpose,
    ),
    multi(
        "CausalConvWithState@27-28(input, weight, bias?, past_state?) -> (output, present_state) {activation='none'}",
        causal,
    ),
    multi(
        "CausalConvWithState@29(input, weight, bias?, past_state?) -> (output, present_state) {activation='none', \
         dilation=1}",
        causal,
    ),
    op("Col2Im@18(input, #image_shape, #block_shape) -> (output) {dilations, pads, strides}", columns_to_image),
];

/// The spatial sizes of the weights, which `kernel_shape` may repeat.
fn kernel_shape(b: &Builder, call: &Call<'_>, x: Val, w: Val) -> Result<Vec<i64>> {
    let rank = DataFormat::channels_first(b.rank(x))?.rank;
    ensure!(b.rank(w) == rank, Shape, "the weights must have rank {rank}, not {}", b.rank(w));
    let sizes: Vec<i64> = b.dims(w)[2..].iter().map(|&size| size as i64).collect();
    let declared = listed(call, "kernel_shape")?;
    let agrees = declared.is_empty() || declared == sizes;
    ensure!(agrees, Shape, "kernel_shape {} is not the weights' {}", Dims(&declared), Dims(&sizes));
    Ok(sizes)
}

/// The count of groups, and each one's share of the weights' first axis.
fn groups(b: &Builder, call: &Call<'_>, w: Val) -> Result<(usize, usize)> {
    let groups = call.int("group")?;
    let channels = b.dims(w)[0];
    ensure!((1..=i32::MAX.into()).contains(&groups), InvalidArgument, "group {groups} is not in 1 to 2^31");
    let groups = groups as usize;
    ensure!(channels.is_multiple_of(groups), Shape, "{channels} channels do not divide into {groups} groups");
    Ok((groups, channels / groups))
}

/// A node's weights with their spatial axes first, then the input channels, then the output channels.
fn as_filter(b: &mut Builder, w: Val) -> Result<Val> {
    let order: Vec<usize> = (2..b.rank(w)).chain([1, 0]).collect();
    b.transpose(w, &order)
}

/// Runs a convolution or its transpose on a node's image and weights, adds the bias, and gives a channels-first view.
fn layer(
    b: &mut Builder,
    (format, channels): (DataFormat, usize),
    [x, w]: [Val; 2],
    bias: Option<Val>,
    convolve: impl FnOnce(&mut Builder, Val, Val) -> Result<Val>,
) -> Result<Val> {
    let dtype = b.same_dtype(&[x, w, bias.unwrap_or(x)])?;
    ensure!(dtype.is_float() || dtype.is_integer(), DType, "a convolution does not apply to {dtype}");
    let x = b.unrounded(x)?;
    let w = b.unrounded(w)?;
    let x = format.inward(b, x)?;
    let x = b.conform(x, &joined(&[&b.sizes(x)[..4], &[channels.into()]]))?;
    let filter = as_filter(b, w)?;
    let mut y = convolve(b, x, filter)?;
    if let Some(bias) = bias {
        expect_shape(b, bias, "the bias", &[b.size(y, 4)])?;
        let bias = b.cast(bias, b.dtype(y))?;
        y = b.add(y, bias)?;
    }
    let y = b.round_lazily(y, dtype)?;
    format.outward(b, y)
}

/// The convolution that the attributes of `call` describe.
fn described(b: &Builder, call: &Call<'_>, x: Val, w: Val) -> Result<Convolution> {
    let (mut sliding, _) = slide(call, &b.sizes(x), &kernel_shape(b, call, x, w)?)?;
    let (groups, outputs) = groups(b, call, w)?;
    let inputs = b.dims(w)[1];
    let channels = sliding.channels;
    let fits = channels.equals(Size::from(inputs) * groups);
    require!(fits, Shape, "weights for {groups} groups of {inputs} channels do not fit an input of {channels}");
    sliding.channels = (inputs * groups).into();
    Ok(Convolution { sliding, groups, inputs, outputs })
}

/// Conv of floats or integers, with the attributes of `call`. The three tensors and the result have one dtype.
pub fn conv(b: &mut Builder, call: &Call<'_>, x: Val, w: Val, bias: Option<Val>) -> Result<Val> {
    let convolution = described(b, call, x, w)?;
    let image = (convolution.sliding.format, convolution.groups * convolution.inputs);
    layer(b, image, [x, w], bias, |b, x, filter| convolution.apply(b, x, filter))
}

/// As [`conv`], from bytes to exact int32. The weights have one zero point, or one for each output channel.
pub fn conv_of_codes(b: &mut Builder, call: &Call<'_>, x: Codes, w: Codes) -> Result<Val> {
    let Convolution { sliding, groups, inputs, outputs } = described(b, call, x.codes, w.codes)?;
    let codes = sliding.format.inward(b, x.codes)?;
    let fill = x.zero.map_or(b.like(codes, 0.0), |zero| b.cast(zero, b.dtype(codes)))?;
    let (sliding, codes) = sliding.with_margins(b, codes, fill)?;
    let x = Codes { codes, ..x };
    let filter = as_filter(b, w.codes)?;
    let codes = b.reshape(filter, &[sliding.taps() * inputs, groups * outputs])?;
    let zero = w.zero.map(|zero| b.reshape(zero, &[b.len(zero)])).transpose()?;
    let sums = b.integer_conv(x, Codes { codes, zero }, &sliding.window, sliding.output, groups)?;
    sliding.format.outward(b, sums)
}

fn conv_transpose(b: &mut Builder, call: &Call<'_>) -> Result<Val> {
    let x = call[0];
    let w = call[1];
    let sizes = kernel_shape(b, call, x, w)?;
    let (groups, outputs) = groups(b, call, w)?;
    let inputs = b.dims(w)[1];
    let expected = b.dims(w)[0];
    let given = b.size(x, 1);
    require!(given.equals(expected), Shape, "weights for {expected} channels do not fit an input of {given}");
    let sliding = slide_back(call, &b.sizes(x), &sizes, byte_size(DType::U8, &[groups, inputs])?)?;
    let convolution = Convolution { sliding, groups, inputs, outputs };
    layer(b, (convolution.sliding.format, expected), [x, w], call.optional(2), |b, x, filter| {
        let x = as_float(b, x)?;
        let filter = as_float(b, filter)?;
        convolution.transposed(b, x, filter)
    })
}

fn causal(b: &mut Builder, call: &Call<'_>) -> Result<Vals> {
    let [batch, channels, len] = axes_of(b, call[0], "the input")?;
    let [groups, _, taps] = axes_of(b, call[1], "the weight")?.map(Size::number);
    expect_shape(b, call[1], "the weight", &[channels, Size::ONE, taps.max(1).into()])?;
    let format = DataFormat::channels_first(3)?;
    let dilation = if call.has("dilation") { call.int("dilation")? } else { 1 };
    let dilations = spatial(format, &[dilation], 1, "dilation")?;
    let window = Window { size: [1, 1, taps], strides: [1; 3], dilations, before: [0; 3] };
    let history = [batch, channels, (reach(&window, 2)? - 1).into()];
    let past = match call.optional(3) {
        Some(past) => past,
        None => b.full(b.dtype(call[0]), &history, 0.0)?,
    };
    expect_shape(b, past, "past_state", &history)?;
    let pieces = [b.move_axis(past, 1, 2)?, b.move_axis(call[0], 1, 2)?];
    let samples = b.concat(&pieces, 1)?;
    let samples = b.move_axis(samples, 2, 1)?;
    let sliding = Sliding::padded(format, &[batch, groups.into(), len + history[2]], window, [[Size::ZERO; 2]; 3])?;
    let convolution = Convolution { sliding, groups, inputs: 1, outputs: 1 };
    let y = layer(b, (format, groups), [samples, call[1]], call.optional(2), |b, x, filter| {
        convolution.apply(b, x, filter)
    })?;
    let y = match call.text("activation")? {
        "none" => y,
        "silu" | "swish" => calc!(b, Mul(y, Sigmoid(y)))?,
        other => bail!(InvalidArgument, "activation \"{other}\" is not none, silu or swish"),
    };
    Ok(Vals::from_slice(&[y, b.slice(samples, 2, len, history[2])?]))
}

fn columns_to_image(b: &mut Builder, call: &Call<'_>) -> Result<Val> {
    let [batch, rows, blocks] = axes_of(b, call[0], "the input")?;
    let dtype = b.dtype(call[0]);
    ensure!(!dtype.is_complex(), Unsupported, "{dtype} is not supported");
    let image = b.shape_in(call[1])?;
    let block = b.ints(call[2])?;
    let (mut sliding, _) = slide(call, &joined(&[&[batch, Size::ONE], &image]), &block)?;
    let taps = sliding.taps();
    let positions = product(&sliding.output);
    require!(rows.modulo(taps).equals(0), Shape, "{rows} rows do not divide into blocks of {taps}");
    require!(blocks.equals(positions), Shape, "the image has {positions} blocks, not {blocks}");
    sliding.channels = rows.floor_div(taps);
    let columns = as_float(b, call[0])?;
    let columns = b.reshape(columns, &[batch, sliding.channels, taps.into(), blocks])?;
    let patches = b.transpose(columns, &[0, 3, 2, 1])?;
    let image = overlap_add(b, &sliding, patches)?;
    let image = b.cast(image, dtype)?;
    sliding.format.outward(b, image)
}
