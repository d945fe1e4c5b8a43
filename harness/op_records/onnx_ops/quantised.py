"""Quantisation, and products of 8-bit integers."""

import numpy as np
from onnx import TensorProto

from .recorder import Constant, Recorder, fed, record

U8, I8 = np.uint8, np.int8


@record
def quantisation(r: Recorder) -> None:
    x, scales = fed([[-99, -0.25, 0.75], [1.25, 2.1, 300]]), [0.5, 0.25]
    r.check("QuantizeLinear", 10, x, 0.5)
    r.check("QuantizeLinear", (13, 19), x, scales, fed([-3, 5], "i1"), axis=-2)
    r.check("QuantizeLinear", 21, x, [scales, scales], r.x(2, 2, t="i2"), axis=-1, block_size=2)
    r.check("QuantizeLinear", (21, 23), x, fed(0.5), output_dtype=TensorProto.INT8)
    r.check("DequantizeLinear", 10, fed([-70000, 3], "i4"), 0.5)
    r.check("DequantizeLinear", 13, r.x(2, 3, t="i1"), scales, fed([-128, 127], "i1"), axis=-2)
    r.check("DequantizeLinear", 19, r.x(3, t="u1"), np.float16(0.1), U8(128))
    r.check("DequantizeLinear", 21, r.w(3, 2, t="u2"), fed([scales, [2.0, 1]]), r.x(2, 2, t="u2"), axis=0, block_size=2)
    r.check("DequantizeLinear", 23, r.x(3, t="i1"), 0.5, ref=True, output_dtype=TensorProto.FLOAT16)
    block = np.concatenate([fed([0.25], "f2").view("u1"), r.codes(16)])
    r.check("DequantizePacked", 29, block, format="gguf:q4_0", shape=[1, 32])
    for values in [-1.3, 0.2, 2.9], [0.4, 3.1], [-2.0, -0.3], [0.0, 0]:
        r.check("DynamicQuantizeLinear", 11, fed(values), out="y scale zero")


@record
def integer_products(r: Recorder) -> None:
    a, image = r.codes(2, 3), r.codes(1, 2, 2, 3)
    r.check("MatMulInteger", 10, r.codes(2, 1, 3), r.codes(3, 2), U8(7), r.codes(2))
    r.check("MatMulInteger", 10, a, r.w(3, 19, t="i1"))
    r.check("MatMulInteger", 10, r.x(3, t="i1"), r.x(3, 2, t="i1"), I8(-5), I8(3))
    r.check("QLinearMatMul", 10, a, 0.02, U8(120), r.w(3, 2, t="i1"), [0.3, 0.1], fed([0, 2], "i1"), 0.11, U8(99))
    r.check("QLinearMatMul", 21, r.x(2, 1, 3, t="i1"), 0.2, I8(1), r.x(3, 2, t="i1"), 0.3, I8(0), 0.07, I8(-9))
    r.check("ConvInteger", 10, r.codes(1, 2, 4), r.w(2, 1, 2, t="u1"), U8(100), U8(9), group=2, pads=[1, 1])
    r.check("ConvInteger", 10, r.codes(1, 1, 2, 2, 3), r.codes(1, 1, 2, 1, 2), dilations=[1, 1, 2])
    r.check("ConvInteger", 10, image, r.w(1, 2, 2, 2, t="u1"), U8(77), auto_pad="SAME_UPPER", strides=[1, 2])
    signed = r.x(1, 2, 5, t="i1"), 0.2, I8(-3), r.w(2, 1, 2, t="i1"), 0.3, I8(0), 0.07, I8(5)
    r.check("QLinearConv", 10, *signed, group=2, dilations=[2], pads=[2, 0], strides=[2])
    filters = r.w(2, 2, 2, 2, t="i1"), [0.03, 0.05], Constant(np.zeros(2, "i1"))
    r.check("QLinearConv", 10, image, 0.02, U8(120), *filters, 0.013, U8(128), r.w(2, t="i4"), auto_pad="SAME_LOWER")
