"""Convolutions, pooling, normalisation, recurrent cells and images."""

from typing import Any

import tensorflow as tf

from .recorder import WIDE, Recorder, allow_retired_ops, op, record


@record
def convolutions(r: Recorder) -> None:
    x, kernel = r.x(1, 4, 3, 2), r.x(3, 2, 2, 2)
    window = {"strides": [1, 2, 1, 1], "padding": "SAME"}
    r.check("Conv2D", x, kernel, **window)
    r.check("Conv2D", x, r.array((2, 2, 2, WIDE)), strides=[1] * 4, padding="VALID", dilations=[1, 2, 2, 1])
    r.check("Conv2D", x, kernel, strides=[1] * 4, padding="EXPLICIT", explicit_paddings=[0, 0, 1, 0, 0, 2, 0, 0])
    gradient = r.x(1, 2, 3, 2)
    r.check("Conv2DBackpropInput", x.shape, kernel, gradient, **window)
    r.check("Conv2DBackpropFilter", x, kernel.shape, gradient, **window)
    window = {"strides": [1, 2, 2, 1], "padding": "SAME"}
    gradient = r.x(1, 2, 2, 4)
    r.check("DepthwiseConv2dNative", x, kernel, **window)
    r.check("DepthwiseConv2dNativeBackpropInput", x.shape, kernel, gradient, **window)
    r.check("DepthwiseConv2dNativeBackpropFilter", x, kernel.shape, gradient, **window)
    r.check("Dilation2D", x, r.x(2, 2, 2), rates=[1, 1, 2, 1], **window)
    r.check("ExtractImagePatches", x, ksizes=[1, 2, 2, 1], rates=[1, 2, 1, 1], **window)


@record
def volumes(r: Recorder) -> None:
    allow_retired_ops()
    x, kernel, gradient = r.distinct(1, 3, 2, 2, 2), r.x(2, 1, 2, 2, 2), r.x(1, 2, 2, 2, 2)
    window: dict[str, Any] = {"strides": [1, 2, 1, 1, 1], "padding": "SAME"}
    r.check("Conv3D", x, kernel, **window)
    r.check("Conv3DBackpropInput Conv3DBackpropFilter", x, kernel, gradient, **window)
    r.check("Conv3DBackpropInputV2", x.shape.as_list(), kernel, gradient, **window)
    r.check("Conv3DBackpropFilterV2", x, kernel.shape, gradient, **window)
    r.check("ExtractVolumePatches", x, ksizes=[1, 2, 1, 2, 1], **window)
    window["ksize"] = [1, 2, 1, 2, 1]
    r.check("MaxPool3D AvgPool3D", x, **window)
    pooled = op("MaxPool3D", x, **window)
    r.check("AvgPool3DGrad", x.shape, gradient, **window)
    r.check("MaxPool3DGrad", x, pooled, gradient, **window)
    r.check("MaxPool3DGradGrad", x, pooled, r.like(x), **window)


@record
def pooling(r: Recorder) -> None:
    x, gradient = r.distinct(2, 3, 3, 2), r.x(2, 2, 3, 2)
    size, strides = [1, 2, 2, 1], [1, 2, 1, 1]
    window = {"ksize": size, "strides": strides, "padding": "SAME"}
    r.check("MaxPool AvgPool MaxPoolWithArgmax", x, **window)
    r.check("MaxPool AvgPool", r.x(1, 2, 1, WIDE), ksize=[1, 2, 1, 1], strides=[1] * 4, padding="VALID")
    r.check("MaxPoolV2", x, size, strides, padding="SAME")
    r.check("AvgPoolGrad", x.shape, gradient, **window)
    pooled, places = op("MaxPoolWithArgmax", x, include_batch_in_index=True, **window)
    r.step(places)
    r.check("MaxPoolGradWithArgmax", x, gradient, places, include_batch_in_index=True, **window)
    for name, incoming in ("MaxPoolGrad", gradient), ("MaxPoolGradGrad", r.like(x)):
        r.check(name, x, pooled, incoming, **window)
        r.check(f"{name}V2", x, pooled, incoming, size, strides, padding="SAME")


@record
def normalisation(r: Recorder) -> None:
    """The outputs that a batch norm reserves for its gradient are its own affair, and are not compared."""
    allow_retired_ops()
    x, gradient = r.x(2, 1, 2, 3), r.x(2, 1, 2, 3)
    scale, offset, mean, variance = r.x(3), r.x(3), r.x(3), r.x(3, span=(0.2, 2))
    for version in "", "V2", "V3":
        for training in False, True:
            attrs = {"epsilon": 0.125, "is_training": training}
            outputs = op(f"FusedBatchNorm{version}", x, scale, offset, mean, variance, **attrs)
            statistics = outputs[3:5] if training else (mean, variance)
            gradients = op(f"FusedBatchNormGrad{version}", gradient, x, scale, *statistics, *outputs[5:], **attrs)
            r.step(outputs[: 3 if training else 1], gradients[:3])
    attrs = {"variance_epsilon": 0.125, "scale_after_normalization": True}
    r.check("BatchNormWithGlobalNormalization", x, mean, variance, offset, scale, **attrs)
    attrs = {"depth_radius": 1, "bias": 1.5, "alpha": 0.5, "beta": 0.75}
    normalised = op("LRN", x, **attrs)
    r.step(normalised, op("LRNGrad", gradient, x, normalised, **attrs))


@record
def recurrent_cells(r: Recorder) -> None:
    c, h = r.x(2, 2), r.x(2, 2)
    weights = r.x(3, 8, span=(-1, 1)), r.x(2), r.x(2), r.x(2), r.x(8, span=(-1, 1))
    x, sequence = r.x(2, 1), r.x(2, 2, 1)
    outputs = op("LSTMBlockCell", x, c, h, *weights, use_peephole=True, cell_clip=1.0)
    r.step(outputs)
    outputs = op("LSTMBlockCell", x, c, h, *weights, use_peephole=True)
    r.check("LSTMBlockCellGrad", x, c, h, *weights, *outputs[:6], r.like(c), r.like(h), use_peephole=True)
    for version, peephole in ("", True), ("V2", False):
        inputs = 2, sequence, c, h, *weights
        outputs = op(f"BlockLSTM{version}", *inputs, use_peephole=peephole)
        gradients = op(f"BlockLSTMGrad{version}", *inputs, *outputs, r.x(2, 2, 2), r.x(2, 2, 2), use_peephole=peephole)
        r.step(outputs, gradients)
    gru = x, h, r.x(3, 4), r.x(3, 2), r.x(4), r.x(2)
    outputs = op("GRUBlockCell", *gru)
    r.step(outputs, op("GRUBlockCellGrad", *gru, *outputs[:3], r.like(h)))


@record
def resizing(r: Recorder) -> None:
    image, gradient, size = r.x(1, 3, 2, 2), r.x(1, 2, 5, 2), tf.constant([2, 5])
    for attrs in {}, {"align_corners": True}, {"half_pixel_centers": True}:
        r.check("ResizeBilinear ResizeBicubic ResizeNearestNeighbor", image, size, **attrs)
        r.check("ResizeBilinearGrad ResizeBicubicGrad", gradient, image, **attrs)
        r.check("ResizeNearestNeighborGrad", gradient, [3, 2], **attrs)
    r.check("ResizeArea", image, size)
    r.check("AdjustContrastv2", image, 1.5)
    boxes = r.given([[0.1, 0.2, 0.9, 0.8], [0.6, -0.2, 0.1, 0.7]])
    for method in "bilinear", "nearest":
        r.check("CropAndResize", image, boxes, [0, 0], [2, 2], method=method, extrapolation_value=7)


@record
def suppression(r: Recorder) -> None:
    boxes = r.given([[0, 0, 1, 1], [0, 0.1, 1, 1.1], [1, 1.5, 0, 0.5], [0, 3, 1, 4], [2, 2, 3, 3]])
    inputs = boxes, r.given([0.8, 0.9, 0.7, 0.1, 0.6]), tf.constant(4)
    r.check("NonMaxSuppression", *inputs, iou_threshold=0.4)
    r.check("NonMaxSuppressionV2", *inputs, 0.5)
    r.check("NonMaxSuppressionV3", *inputs, 0.5, 0.2)
    r.check("NonMaxSuppressionV4", *inputs, 0.4, 0.2, pad_to_max_output_size=True)
    r.check("NonMaxSuppressionV5", *inputs, 0.9, 0.2, 0.5)
