//! The ops in which TensorFlow's graph optimisers join a convolution or a product with its neighbours.
//! They are taken apart again, since the compiler fuses for itself.

use super::conv::convolve;
use crate::array::join::mirror_pad;
use crate::image::resize::bilinear;
use crate::lower::{Item, Items, Lowering, one};
use crate::{Call, OpDef, op, stateful};
use base::error::{Result, bail, ensure};
use graph::Attrs;
use ir::{Builder, Val};

pub const OPS: &[OpDef] = &[
    op("FusedPadConv2D(input: T, paddings: int32, filter: T) -> (output: T) {mode, strides, padding}", |b, c| {
        pad_and_convolve(b, c, c[0], c[1], c[2])
    }),
    op(
        "FusedResizeAndPadConv2D(input: T, size: int32, paddings: int32, filter: T) -> (output: T) \
         {resize_align_corners=false, mode, strides, padding}",
        |b, c| {
            let resized = bilinear(b, c)?;
            let resized = b.cast(resized, b.dtype(c[0]))?;
            pad_and_convolve(b, c, resized, c[2], c[3])
        },
    ),
    stateful(
        "_FusedConv2D(input: T, filter: T, args: *TArgs, host_args: num_host_args*float32) -> (output: T) {num_args, \
         num_host_args=0, strides, padding, explicit_paddings=[], data_format='NHWC', filter_format='HWIO', \
         dilations=[1,1,1,1], use_cudnn_on_gpu=true, fused_ops=[], epsilon=0.0001, leakyrelu_alpha=0.2}",
        |lw, c| {
            let format = c.text("filter_format")?;
            ensure!(format == "HWIO", Unsupported, "filter_format \"{format}\" is not supported");
            with_epilogue(lw, c, "Conv2D")
        },
    ),
    stateful(
        "_FusedMatMul(a: T, b: T, args: num_args*T) -> (product: T) {transpose_a=false, transpose_b=false, \
         fused_ops=[], epsilon=0.0001, leakyrelu_alpha=0.2}",
        |lw, c| with_epilogue(lw, c, "MatMul"),
    ),
];

fn pad_and_convolve(b: &mut Builder, c: &Call<'_>, x: Val, margins: Val, filter: Val) -> Result<Val> {
    let padded = mirror_pad(b, &Call { inputs: &[x, margins], ..*c })?;
    convolve(b, &Call { inputs: &[padded, filter], ..*c })
}

/// Applies `first` to two inputs, and then each of the node's `fused_ops` with the arguments that are next.
fn with_epilogue(lw: &mut Lowering<'_>, c: &Call<'_, Item>, first: &str) -> Result<Items> {
    let mut result = lw.op(first, c.node.attrs.clone(), &c.inputs[..2])?.remove(0);
    let mut args = &c.inputs[2..];
    let attrs = Attrs::new()
        .with("data_format", c.text_or("data_format", "NHWC")?)
        .with("is_training", false)
        .with("epsilon", c.attr("epsilon")?.clone())
        .with("alpha", c.attr("leakyrelu_alpha")?.clone());
    for name in c.texts("fused_ops")? {
        let count = match name {
            "FusedBatchNorm" => 4,
            "BiasAdd" | "Add" => 1,
            "Relu" | "Relu6" | "Elu" | "LeakyRelu" | "Tanh" | "Sigmoid" => 0,
            _ => bail!(Unsupported, "the fused op \"{name}\" is not supported"),
        };
        let Some(own) = args.split_off(..count) else { bail!(Graph, "the fused op \"{name}\" lacks an argument") };
        result = lw.op(name, attrs.clone(), &[&[result], own].concat())?.remove(0);
    }
    ensure!(args.is_empty(), Graph, "its fused ops leave {} arguments unread", args.len());
    one(result)
}
