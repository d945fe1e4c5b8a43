//! Convolution and its two gradients. A depthwise convolution is one with a group for each channel.

mod methods;
mod phases;

use std::ops::Range;
use std::rc::Rc;

use bytemuck::Pod;

use super::patches::{overlap_add, overlap_add_planes};
use super::sliding::{self, DataFormat, Sliding};
use super::walk::{Walk, poll};
use crate::shared::{as_float, joined, with_type};
use crate::{Call, OpDef, op};
use base::error::{Result, ensure};
use ir::{Builder, Convolved, Deferral, Size, Sizes, ToSizes, Ty, Val, Vals, calc, numbers, product, require};
use kernels::{Float, Window, add_products};
use runtime::Io;

pub const OPS: &[OpDef] = &[
    op(
        "Conv(input: T, filter: T) -> (output: T) {strides, padding, explicit_paddings=[], \
         data_format='CHANNELS_LAST', dilations=[], batch_dims=1, groups=1}",
        any_rank,
    ),
    op(
        "Conv2D(input: T, filter: T) -> (output: T) {strides, use_cudnn_on_gpu=true, padding, \
         explicit_paddings=[], data_format='NHWC', dilations=[1,1,1,1]}",
        convolve,
    ),
    op(
        "Conv3D(input: T, filter: T) -> (output: T) {strides, padding, data_format='NDHWC', dilations=[1,1,1,1,1]}",
        |b, call| forward(b, call, ConvKind::Dense(5)),
    ),
    op(
        "DepthwiseConv2dNative(input: T, filter: T) -> (output: T) {strides, padding, explicit_paddings=[], \
         data_format='NHWC', dilations=[1,1,1,1]}",
        |b, call| forward(b, call, ConvKind::Depthwise),
    ),
    op(
        "Conv2DBackpropInput(input_sizes: int32, filter: T, out_backprop: T) -> (output: T) {strides, \
         use_cudnn_on_gpu=true, padding, explicit_paddings=[], data_format='NHWC', dilations=[1,1,1,1]}",
        |b, call| by_input_sizes(b, call, ConvKind::Dense(4)),
    ),
    op(
        "Conv2DBackpropInputV2(input: T, filter: T, out_backprop: T) -> (output: T) {strides, \
         use_cudnn_on_gpu=true, padding, explicit_paddings=[], data_format='NHWC', dilations=[1,1,1,1]}",
        |b, call| input_gradient(b, call, ConvKind::Dense(4), &b.sizes(call[0])),
    ),
    op(
        "Conv3DBackpropInput(input: T, filter: T, out_backprop: T) -> (output: T) {strides, padding, \
         dilations=[1,1,1,1,1]}",
        |b, call| input_gradient(b, call, ConvKind::Dense(5), &b.sizes(call[0])),
    ),
    op(
        "Conv3DBackpropInputV2(input_sizes: Tshape, filter: T, out_backprop: T) -> (output: T) {strides, padding, \
         data_format='NDHWC', dilations=[1,1,1,1,1], Tshape=int32}",
        |b, call| by_input_sizes(b, call, ConvKind::Dense(5)),
    ),
    op(
        "DepthwiseConv2dNativeBackpropInput(input_sizes: int32, filter: T, out_backprop: T) -> (output: T) \
         {strides, padding, explicit_paddings=[], data_format='NHWC', dilations=[1,1,1,1]}",
        |b, call| by_input_sizes(b, call, ConvKind::Depthwise),
    ),
    op(
        "Conv2DBackpropFilter(input: T, filter_sizes: int32, out_backprop: T) -> (output: T) {strides, \
         use_cudnn_on_gpu=true, padding, explicit_paddings=[], data_format='NHWC', dilations=[1,1,1,1]}",
        |b, call| by_filter_sizes(b, call, ConvKind::Dense(4)),
    ),
    op(
        "Conv2DBackpropFilterV2(input: T, filter: T, out_backprop: T) -> (output: T) {strides, \
         use_cudnn_on_gpu=true, padding, explicit_paddings=[], data_format='NHWC', dilations=[1,1,1,1]}",
        |b, call| filter_gradient(b, call, ConvKind::Dense(4), &b.shape(call[1])),
    ),
    op(
        "Conv3DBackpropFilter(input: T, filter: T, out_backprop: T) -> (output: T) {strides, padding, \
         dilations=[1,1,1,1,1]}",
        |b, call| filter_gradient(b, call, ConvKind::Dense(5), &b.shape(call[1])),
    ),
    op(
        "Conv3DBackpropFilterV2(input: T, filter_sizes: int32, out_backprop: T) -> (output: T) {strides, padding, \
         data_format='NDHWC', dilations=[1,1,1,1,1]}",
        |b, call| by_filter_sizes(b, call, ConvKind::Dense(5)),
    ),
    op(
        "DepthwiseConv2dNativeBackpropFilter(input: T, filter_sizes: int32, out_backprop: T) -> (output: T) \
         {strides, padding, explicit_paddings=[], data_format='NHWC', dilations=[1,1,1,1]}",
        |b, call| by_filter_sizes(b, call, ConvKind::Depthwise),
    ),
];

#[derive(Clone, Copy)]
enum ConvKind {
    /// On images of this rank, with a filter that ends in `[inputs of a group, all outputs]`.
    Dense(usize),
    /// With a filter that ends in `[channels, outputs of a channel]`.
    Depthwise,
}

impl ConvKind {
    fn format(self, call: &Call<'_>) -> Result<DataFormat> {
        DataFormat::of(call, if let Self::Dense(rank) = self { rank } else { 4 })
    }
}

/// A convolution whose filter, in row-major order, is `[taps, inputs, groups, outputs]`.
pub struct Convolution {
    pub sliding: Sliding,
    pub groups: usize,
    /// The channels that one group reads.
    pub inputs: usize,
    /// The channels that one group writes.
    pub outputs: usize,
}

impl Convolution {
    fn new(call: &Call<'_>, kind: ConvKind, image: &[Size], filter: &[usize]) -> Result<Self> {
        let format = kind.format(call)?;
        ensure!(filter.len() == format.rank, Shape, "the filter must have rank {}, not {}", format.rank, filter.len());
        let taps = &filter[..format.rank - 2];
        let inputs = filter[format.rank - 2];
        let outputs = filter[format.rank - 1];
        ensure!(inputs > 0 && !taps.contains(&0), Shape, "the filter is empty");
        let mut size = [1; 3];
        size[3 - taps.len()..].copy_from_slice(taps);
        let sliding = Sliding::new(call, format, image, sliding::window(call, format, size, "dilations")?)?;
        let channels = sliding.channels.number();
        let groups = channels / inputs;
        let fits = groups > 0 && channels % inputs == 0 && (groups == 1 || matches!(kind, ConvKind::Dense(_)));
        ensure!(fits, Shape, "a filter for {inputs} channels does not fit an input of {channels}");
        ensure!(outputs.is_multiple_of(groups), Shape, "{outputs} output channels do not divide into {groups} groups");
        Ok(match kind {
            ConvKind::Dense(_) => Self { sliding, groups, inputs, outputs: outputs / groups },
            ConvKind::Depthwise => Self { sliding, groups: channels, inputs: 1, outputs },
        })
    }

    /// The input of a depthwise convolution, with each channel once for each of its outputs.
    fn repeated(&self, b: &mut Builder, x: Val) -> Result<Val> {
        let pixels = &self.sliding.input_shape()[..4];
        let x = b.expand(x, 5)?;
        let repeated = b.broadcast(x, &joined(&[pixels, &[self.groups, self.outputs].to_sizes()]))?;
        b.reshape(repeated, &joined(&[pixels, &[(self.groups * self.outputs).into()]]))
    }

    /// Convolves an image of five axes.
    pub fn apply(&self, b: &mut Builder, x: Val, filter: Val) -> Result<Val> {
        let &Self { ref sliding, groups, inputs, outputs } = self;
        let filter = b.reshape(filter, &[sliding.taps() * inputs, groups * outputs])?;
        if b.is_empty(x) || b.is_empty(filter) || sliding.positions() == Size::ZERO {
            return b.full(b.dtype(x), &sliding.output_shape(groups * outputs), 0.0);
        }
        if sliding.margins != [Size::ZERO; 3] {
            let zero = b.like(x, 0.0)?;
            let (sliding, x) = sliding.with_margins(b, x, zero)?;
            return Self { sliding, ..*self }.apply(b, x, filter);
        }
        if let Some(y) = b.conv_of_dequantised(x, filter, &sliding.window, sliding.output, groups)? {
            return Ok(y);
        }
        if self.is_one_long_filter() {
            let patches = sliding.patches(b, x, 0.0)?;
            let rows = b.reshape(patches, &[sliding.positions(), (sliding.taps() * inputs).into()])?;
            let sums = b.matmul(rows, filter)?;
            return b.reshape(sums, &sliding.output_shape(1));
        }
        if self.repeats_channels() {
            let repeated = self.repeated(b, x)?;
            return b.conv(repeated, filter, &sliding.window, sliding.output, groups * outputs);
        }
        if groups == 1 || !self.has_few_wide_groups() {
            return b.conv(x, filter, &sliding.window, sliding.output, groups);
        }
        let group = |group: usize| {
            let x = b.slice(x, 4, group * inputs, inputs)?;
            let filter = b.slice(filter, 1, group * outputs, outputs)?;
            b.conv(x, filter, &sliding.window, sliding.output, 1)
        };
        let results = (0..groups).map(group).collect::<Result<Vals>>()?;
        b.concat(&results, 4)
    }

    /// Whether the transpose is best made of ordinary convolutions, as it must be along an axis that can be streamed.
    fn transposes_by_phases(&self) -> bool {
        let Sliding { window, input, output, .. } = &self.sliding;
        let is_within_reach = |axis: usize| window.before[axis] <= (window.size[axis] - 1) * window.dilations[axis];
        !input.iter().chain(output).all(|size| size.is_known())
            || window.strides == [1; 3] && (0..3).all(is_within_reach) && !self.spreads_widely()
    }

    /// With strides or a wide filter, each position's patch is computed and added to the image, so that no zeros are multiplied.
    pub fn transposed(&self, b: &mut Builder, grad: Val, filter: Val) -> Result<Val> {
        let &Self { ref sliding, groups, inputs, outputs } = self;
        let (positions, taps) = (sliding.positions(), sliding.taps());
        if b.is_empty(grad) || b.is_empty(filter) {
            return b.full(b.dtype(grad), &sliding.input_shape(), 0.0);
        }
        let filter = b.reshape(filter, &[taps, inputs, groups, outputs])?;
        if let Some(turned) = sliding.turned() {
            let grad = b.reshape(grad, &turned.output_shape(groups * outputs))?;
            let image = Self { sliding: turned, ..*self }.transposed(b, grad, filter)?;
            return b.reshape(image, &sliding.input_shape());
        }
        if self.transposes_by_planes() {
            let filter = b.transpose(filter, &[1, 0, 2, 3])?;
            let filter = b.reshape(filter, &[inputs * taps, outputs])?;
            let grad = b.reshape(grad, &[positions, outputs.into()])?;
            let grad = b.transpose(grad, &[1, 0])?;
            let patches = b.matmul(filter, grad)?;
            return overlap_add_planes(b, sliding, patches);
        }
        if self.transposes_by_phases() {
            return self.transposed_by_phases(b, grad, filter);
        }
        let patches = if inputs == 1 && groups > 1 {
            let grad = b.reshape(grad, &[positions, Size::ONE, groups.into(), outputs.into()])?;
            let filter = b.pick(filter, 1, 0)?;
            let mut sum = b.like(grad, 0.0)?;
            for output in 0..outputs {
                sum = calc!(b, Add(sum, Mul({ b.pick(grad, 3, output)? }, { b.pick(filter, 2, output)? })))?;
            }
            sum
        } else {
            let filter = b.reshape(filter, &[taps * inputs, groups, outputs])?;
            let grad = self.by_group(b, grad)?;
            let filter = b.transpose(filter, &[1, 2, 0])?;
            let patches = b.matmul(grad, filter)?;
            let patches = b.reshape(patches, &[groups.into(), positions, taps.into(), inputs.into()])?;
            b.move_axis(patches, 0, 2)?
        };
        overlap_add(b, sliding, patches)
    }

    /// The output's gradient as `[groups, positions, outputs]`.
    fn by_group(&self, b: &mut Builder, grad: Val) -> Result<Val> {
        let grad = b.reshape(grad, &[self.sliding.positions(), self.groups.into(), self.outputs.into()])?;
        b.move_axis(grad, 1, 0)
    }

    /// The filter's gradient, in the order of its elements.
    fn correlate(&self, b: &mut Builder, x: Val, grad: Val) -> Result<Val> {
        let sliding = &self.sliding;
        let groups = self.groups;
        let inputs = self.inputs;
        let positions = sliding.positions();
        let taps = sliding.taps();
        let dtype = b.dtype(x);
        if inputs == 1 && (groups > 1 || self.outputs == 1) {
            let x = self.repeated(b, x)?;
            let channels = groups * self.outputs;
            let repeated = Sliding { channels: channels.into(), ..sliding.clone() };
            let work = with_type!(dtype, T in [f32, f64] => correlate_channels::<T>);
            return Ok(repeated.walk(b, &[x, grad], &[Ty::tensor(dtype, &[taps, channels])], work)?[0]);
        }
        let patches = sliding.patches(b, x, 0.0)?;
        let patches = b.reshape(patches, &[positions, taps.into(), groups.into(), inputs.into()])?;
        let patches = b.transpose(patches, &[2, 1, 3, 0])?;
        let patches = b.reshape(patches, &[groups.into(), (taps * inputs).into(), positions])?;
        let grad = self.by_group(b, grad)?;
        let sums = b.matmul(patches, grad)?;
        b.move_axis(sums, 0, 1)
    }

    /// The node's last input, which is the output's gradient, as floats.
    fn gradient(&self, b: &mut Builder, call: &Call<'_>) -> Result<Val> {
        let grad = self.sliding.per_position(b, call[2], self.groups * self.outputs)?;
        as_float(b, grad)
    }
}

/// For each tap and each channel, the sum of the products of an image and a gradient.
fn correlate_channels<T: Float + Pod>(io: &mut Io<'_>, walk: &Walk) -> Result<()> {
    /// Along a line of this many positions, each tap is worth a check of the cancellation token.
    const LONG_LINE: usize = 1 << 12;
    let channels = walk.channels;
    let x = io.input::<T>(0)?;
    let grad = io.input::<T>(1)?;
    let sums = io.output::<T>()?;
    let Window { size: [.., size], strides: [.., stride], .. } = walk.window;
    sums.fill(T::default());
    walk.for_each_line(io.cancellation(), |position, first, pixel| {
        for tap in 0..size {
            if walk.output[2] >= LONG_LINE {
                io.cancellation().check()?;
            }
            poll(io.cancellation(), tap)?;
            let (Range { start, end }, column) = walk.reached(tap);
            if start < end {
                let x = &x[(pixel + column) * channels..];
                let grad = &grad[(position + start) * channels..];
                let sums = &mut sums[(first + tap) * channels..];
                add_products(&mut sums[..channels], end - start, (x, stride * channels), (grad, channels));
            }
        }
        Ok(())
    })
}

/// The rule of `Conv2D`.
pub fn convolve(b: &mut Builder, call: &Call<'_>) -> Result<Val> {
    forward(b, call, ConvKind::Dense(4))
}

/// `Conv`, which has two or three spatial axes, after any count of batch axes.
fn any_rank(b: &mut Builder, call: &Call<'_>) -> Result<Val> {
    let (shape, rank) = (b.sizes(call[0]), b.rank(call[1]));
    let batch_axes = call.int("batch_dims")?;
    let fits = matches!(rank, 4 | 5) && batch_axes >= 0 && shape.len() as i64 - batch_axes + 1 == rank as i64;
    ensure!(fits, Shape, "expected {batch_axes} batch axes, two or three spatial axes and the channels");
    let (batch, image) = shape.split_at(batch_axes as usize);
    let x = b.reshape(call[0], &joined(&[&[product(batch)], image]))?;
    let (channels, groups) = (b.size(x, DataFormat::of(call, rank)?.channel_axis()), call.int("groups")?);
    let divided = b.size(call[1], rank - 2) * groups;
    require!(channels.equals(divided), Shape, "the filter does not divide {channels} channels into {groups} groups");
    let mut shape = b.sizes(x);
    shape[DataFormat::of(call, rank)?.channel_axis()] = divided;
    let x = b.conform(x, &shape)?;
    let y = forward(b, &Call { inputs: &[x, call[1]], ..*call }, ConvKind::Dense(rank))?;
    b.reshape(y, &joined(&[batch, &b.sizes(y)[1..]]))
}

fn forward(b: &mut Builder, call: &Call<'_>, kind: ConvKind) -> Result<Val> {
    let dtype = b.same_dtype(call.inputs)?;
    let format = kind.format(call)?;
    let (image, filter) = (b.sizes(call[0]), b.sizes(call[1]));
    let channels = image.get(format.channel_axis());
    if filter.len() != format.rank || !filter.iter().chain(channels).any(|size| size.is_measured()) {
        return forward_now(b, call, kind);
    }
    // The method depends on the filter's sizes and on the channels, so it waits for the run. The shape need not.
    let shape = forward_shape(call, kind, &image, &filter)?;
    let (node, signature) = (call.node.clone(), call.signature);
    let outputs = b.apply(call.inputs, 1, Deferral::ShapeDriven, move |b, inputs| {
        Ok(Vals::from_slice(&[forward_now(b, &Call { node: &node, signature, inputs, outputs: 1 }, kind)?]))
    })?;
    b.convert(outputs[0], &Ty::Tensor(dtype, shape))
}

/// The shape of a convolution's result, for a filter of the right rank whose sizes may be formulas.
fn forward_shape(call: &Call<'_>, kind: ConvKind, image: &[Size], filter: &[Size]) -> Result<Sizes> {
    let format = kind.format(call)?;
    let (taps, channels) = filter.split_at(format.rank - 2);
    let pixel = sliding::window(call, format, [1; 3], "dilations")?;
    let [batch, mut input @ .., _] = format.spread(image, Size::ONE, "an image")?;
    if call.text("padding")? != "SAME" {
        // A window takes the positions that one pixel takes on an image which is less by the window's further reach.
        for (axis, &taps) in (3 - taps.len()..).zip(taps) {
            input[axis] = input[axis] - (taps - 1) * pixel.dilations[axis];
        }
    }
    let outputs = if matches!(kind, ConvKind::Depthwise) { product(channels) } else { channels[1] };
    let sliding = Sliding::new(call, format, &format.gathered(batch, input, outputs), pixel)?;
    Ok(format.gathered(batch, sliding.output, outputs))
}

fn forward_now(b: &mut Builder, call: &Call<'_>, kind: ConvKind) -> Result<Val> {
    let convolution = Convolution::new(call, kind, &b.sizes(call[0]), b.dims(call[1]))?;
    let format = convolution.sliding.format;
    let x = format.inward(b, call[0])?;
    let filter = call[1];
    let y = convolution.apply(b, x, filter)?;
    let window = convolution.sliding.window.clone();
    let convolve = Rc::new(move |b: &mut Builder, x, window, output| {
        let sliding = Sliding::over(b, x, format, window, output);
        Convolution { sliding, ..convolution }.apply(b, x, filter)
    });
    b.note_convolution(y, Convolved { x, window, convolve });
    format.outward(b, y)
}

fn by_input_sizes(b: &mut Builder, call: &Call<'_>, kind: ConvKind) -> Result<Val> {
    let mut image = b.shape_in(call[0])?;
    // Two sizes are the height and the width alone.
    if let (2, &[batch, _, _, _], &[_, _, channels, _]) = (image.len(), &b.sizes(call[2])[..], &b.sizes(call[1])[..]) {
        image.insert(0, batch);
        image.insert(kind.format(call)?.channel_axis().min(3), channels);
    }
    input_gradient(b, call, kind, &image)
}

fn input_gradient(b: &mut Builder, call: &Call<'_>, kind: ConvKind, image: &[Size]) -> Result<Val> {
    let dtype = b.same_dtype(&call.inputs[1..])?;
    let convolution = Convolution::new(call, kind, image, b.dims(call[1]))?;
    let grad = convolution.gradient(b, call)?;
    let filter = as_float(b, call[1])?;
    let x = convolution.transposed(b, grad, filter)?;
    let x = b.cast(x, dtype)?;
    convolution.sliding.format.outward(b, x)
}

fn by_filter_sizes(b: &mut Builder, call: &Call<'_>, kind: ConvKind) -> Result<Val> {
    let filter = numbers(&b.shape_in(call[1])?);
    filter_gradient(b, call, kind, &filter)
}

fn filter_gradient(b: &mut Builder, call: &Call<'_>, kind: ConvKind, filter: &[usize]) -> Result<Val> {
    let dtype = b.same_dtype(&[call[0], call[2]])?;
    let convolution = Convolution::new(call, kind, &b.sizes(call[0]), filter)?;
    let x = convolution.sliding.format.inward(b, call[0])?;
    let x = as_float(b, x)?;
    let grad = convolution.gradient(b, call)?;
    let sums = convolution.correlate(b, x, grad)?;
    let sums = b.cast(sums, dtype)?;
    b.reshape(sums, filter)
}
