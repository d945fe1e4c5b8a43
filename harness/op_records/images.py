"""Warping, filtering and recolouring images, choosing detections, and the fused convolutions."""

from typing import Any

import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue

from ..generate.builder import F32, I32, U8, Tensor, v1
from .recorder import Recorder, record


@record
def warps(r: Recorder) -> None:
    x = r.x(2, 3, 4, 2)
    transforms = r.given([[1.7, -0.6, -4.3, 0.4, 2.3, -3.2, 0.01, 0.02], [3.1, 0.2, 0.3, -2.4, 0.9, 0.1, 0, 0]])
    for mode in "CONSTANT", "REFLECT", "WRAP", "NEAREST":
        for method in "NEAREST", "BILINEAR":
            r.check("ImageProjectiveTransformV3", x, transforms, [3, 4], 7.0, interpolation=method, fill_mode=mode)
    shift = [[1, 0, 0.5, 0, 1, -0.25, 0, 0]]
    r.check("ImageProjectiveTransformV2", r.x(2, 2, 3, 3, t=U8), shift, [2, 2], interpolation="BILINEAR")


@record
def filters(r: Recorder) -> None:
    x = r.x(1, 7, 3, 1)
    for name in "lanczos1", "lanczos3", "lanczos5", "gaussian", "box", "triangle", "keyscubic", "mitchellcubic":
        r.check("ScaleAndTranslate", x, [3, 5], [3 / 7, 5 / 3], [0.0, 0.0], kernel_type=name)
    r.check("ScaleAndTranslate", r.x(1, 4, 4, 3, t=U8), [3, 3], [0.5, 1.0], [0.25, 1.5], antialias=False)


@record
def colours(r: Recorder) -> None:
    for x in r.x(2, 4, 3, span=(0, 1)), r.given([[[0, 0, 0], [0.5, 0.5, 0.5], [1, 1, 0], [0, 0.3, 0.3], [9, 2, 9]]]):
        r.check("RGBToHSV HSVToRGB", x)
        for amount in 0.4, 0.9:
            r.check("AdjustHue", x, 0.6 - amount)
            r.check("AdjustSaturation", x, 2 * amount)


@record
def detections(r: Recorder) -> None:
    scores = r.distinct(2, 5, 3)
    for sets, attrs in (1, {}), (3, {"pad_per_class": True, "clip_boxes": False}):
        r.check("CombinedNonMaxSuppression", r.x(2, 5, sets, 4, span=(-0.2, 1.2)), scores, 2, 7, 0.1, 0.0, **attrs)
    r.check("NonMaxSuppressionWithOverlaps", r.x(5, 5), r.distinct(5), 4, 1.1, -0.4)


@record
def outlines(r: Recorder) -> None:
    boxes = r.given([[[0.1, 0.3, 0.7, 1.5], [-0.6, 0, 1, 0.5], [0.9, 0.9, 0.1, 0.1]]])
    r.check("DrawBoundingBoxes", r.x(1, 4, 5, 3), boxes)
    r.check("DrawBoundingBoxesV2", r.x(1, 4, 5, 1), boxes, [[7.0], [8.0]])


@record
def layouts(r: Recorder) -> None:
    r.check("DataFormatDimMap", r.given([0, 1, -1, 2], I32))
    r.check("DataFormatVecPermute", r.x(4, 2, t=I32))
    r.check("DataFormatVecPermute", r.x(2, t=I32), dst_format="WHCN")


def fused(name: str, inputs: list[Tensor], steps: list[str], **attrs: Any) -> Tensor:
    """Python has no function for an op whose name starts with an underscore."""
    attrs["T"] = AttrValue(type=F32.as_datatype_enum)
    attrs["num_args"] = AttrValue(i=len(inputs) - 2)
    attrs["fused_ops"] = AttrValue(list={"s": [step.encode() for step in steps]})
    return v1.get_default_graph().create_op(name, inputs, [F32], name="fused", attrs=attrs).outputs[0]


@record
def fused_layers(r: Recorder) -> None:
    x, taps, margins = r.x(1, 3, 4, 2), r.w(2, 3, 2, 2), [[0, 0], [1, 1], [2, 0], [0, 0]]
    r.check("FusedPadConv2D", x, margins, taps, mode="REFLECT", strides=[1, 1, 2, 1], padding="VALID")
    for corners in False, True:
        attrs = {"mode": "SYMMETRIC", "strides": [1, 2, 2, 1], "padding": "SAME", "resize_align_corners": corners}
        r.check("FusedResizeAndPadConv2D", x, [5, 6], margins, taps, **attrs)
    r.step(fused("_FusedMatMul", [r.x(2, 3), r.w(3, 4), r.w(4)], ["BiasAdd", "LeakyRelu"]))
    window = {"strides": AttrValue(list={"i": [1] * 4}), "padding": AttrValue(s=b"VALID")}
    for args, steps in ([r.w(2)], ["BiasAdd", "Relu"]), ([r.w(2), r.w(2), r.w(2), tf.ones(2)], ["FusedBatchNorm"]):
        types = AttrValue(list={"type": [F32.as_datatype_enum] * len(args)})
        r.step(fused("_FusedConv2D", [x, taps, *args], steps, TArgs=types, num_host_args=AttrValue(i=0), **window))
    r.check("Conv", r.x(2, 1, 3, 3, 2), r.w(2, 2, 2, 2), strides=[1] * 4, padding="VALID", batch_dims=2)


@record
def wide_transposes(r: Recorder) -> None:
    """The filter is larger than the input."""
    attrs = {"strides": [1] * 4, "padding": "VALID"}
    r.check("Conv2DBackpropInput", [1, 5, 6, 1], r.w(5, 5, 1, 3), r.x(1, 1, 2, 3), **attrs)
    r.check("DepthwiseConv2dNativeBackpropInput", [1, 6, 6, 2], r.w(6, 6, 2, 1), r.x(1, 1, 1, 2), **attrs)
