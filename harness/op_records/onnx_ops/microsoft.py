"""The ops that ONNX Runtime defines."""

from typing import Any

import numpy as np

from .quantised import I8, U8
from .recorder import Constant, Recorder, fed, record


def check(r: Recorder, names: str, *inputs: Any, **attrs: Any) -> None:
    r.check(" ".join(f"com.microsoft.{name}" for name in names.split()), 14, *inputs, **attrs)


@record
def fused(r: Recorder) -> None:
    x = r.x(1, 2, 3)
    check(r, "FusedConv", x, r.w(2, 1, 2), r.w(2), r.x(1, 2, 2), activation="Tanh", group=2)
    check(r, "FusedConv", x, r.w(1, 2, 2), activation="Clip", activation_params=[-0.2, 0.3], pads=[1, 1])
    hard: dict = {"activation": "HardSigmoid", "activation_alpha": 0.3, "activation_beta": 0.4}
    check(r, "FusedGemm", r.x(3, 2), r.w(3, 2), r.x(2, 1), transA=1, beta=0.5, **hard)
    check(r, "FusedMatMul", r.x(3, 2, 1), r.x(3, 2, 2), transA=1, transBatchA=1, transBatchB=1, alpha=0.5)
    check(r, "FusedMatMul", r.x(3), r.w(2, 3), transB=1)
    check(r, "Gelu FastGelu QuickGelu", fed([-9, -1.2, 0, 2]))
    check(r, "BiasGelu FastGelu", x, r.w(3))
    check(r, "QuickGelu", x, alpha=-0.5)


@record
def norms(r: Recorder) -> None:
    x, ids = r.x(2, 1, 3), fed([[2, 0], [1, 1]], "i4")
    r.check("SimplifiedLayerNormalization", 13, x, r.w(1, 3), out="y inverse", axis=1, epsilon=0.1)
    check(r, "SkipLayerNormalization", x, r.x(1, 3), r.w(3), None, r.w(3), out="y _ _ sum")
    check(r, "SkipSimplifiedLayerNormalization", x, r.x(2, 1, 3), r.w(3), r.w(3), out="y _ _ sum", epsilon=0.1)
    tables, mask = (r.w(3, 3), r.w(2, 3), None, r.w(3), r.w(3)), fed([[1, 1], [1, 0]], "i4")
    check(r, "EmbedLayerNormalization", ids, None, *tables, mask, fed([[1, 0]], "i4"), out="y lengths sum")
    codes = r.w(3, 3, t="u1"), r.w(2, 3, t="u1"), None, r.w(3, t="u1"), r.w(3, t="u1")
    scales, zeros = (0.01, 0.02, None, 0.005, 0.01), (U8(120), U8(90), None, U8(3), U8(128))
    check(r, "QEmbedLayerNormalization", ids, None, *codes, mask, *scales, *zeros, out="y lengths")


@record
def attention(r: Recorder) -> None:
    x, mask = r.x(1, 3, 2), fed([[0, 1, 1]], "i4")
    check(r, "Attention", x, r.w(2, 6), r.w(6), fed([3, 1], "i4"), None, r.x(1, 2, 3, 3), num_heads=2)
    check(r, "Attention", x, r.w(2, 6), r.w(6), None, r.x(2, 1, 1, 1, 2), out="y all", num_heads=1, unidirectional=1)
    check(
        r,
        "Attention",
        x,
        r.w(2, 4),
        r.w(4),
        r.x(1, 3, 3, t="i4", span=(0, 1)),
        num_heads=1,
        qkv_hidden_sizes=[1, 1, 2],
        mask_filter_value=-2.0,
    )
    check(r, "MultiHeadAttention", x, x, x, None, fed([2], "i4"), num_heads=1, unidirectional=1)
    check(r, "QAttention", r.codes(1, 3, 2), r.w(2, 6, t="i1"), r.w(6), 0.01, 0.1, mask, U8(128), I8(1), num_heads=2)
    check(r, "MultiHeadAttention", r.x(1, 2, 2), x, r.x(1, 3, 4), r.w(8), mask, num_heads=2, mask_filter_value=-1.0)
    check(r, "MultiHeadAttention", r.x(1, 1, 2), r.x(1, 2, 3, 1), r.x(1, 2, 3, 1), num_heads=2, scale=0.3)
    step = r.x(1, 1, 16), r.x(1, 1, 8), r.x(1, 1, 8), r.x(1, 1, 2, 8), r.x(1, 1, 2, 8), fed([2], "i4"), np.int32(3)
    heads: dict = {"out": "y keys values", "num_heads": 2, "kv_num_heads": 1}
    check(r, "GroupQueryAttention", *step, local_window_size=2, softcap=1.5, **heads)
    check(r, "GroupQueryAttention", *step, None, None, None, r.x(1, 2, 1, 3), r.w(2), scale=0.2, **heads)
    prompt = r.x(2, 2, 24), None, None, None, None, fed([1, 1], "i4"), np.int32(2)
    check(r, "GroupQueryAttention", *prompt, **heads | {"num_heads": 1}, smooth_softmax=1)
    turned = r.x(1, 2, 48), None, None, None, None, fed([1], "i4"), np.int32(2), r.w(2, 8), r.w(2, 8)
    check(r, "GroupQueryAttention", *turned, **heads | {"num_heads": 1}, do_rotary=1, rotary_interleaved=1)
    check(r, "RotaryEmbedding", r.x(1, 2, 4), fed([1]), r.w(3, 1), r.w(3, 1), interleaved=1)
    check(r, "RotaryEmbedding", r.x(1, 1, 2, 4), fed([[2, 0]]), r.w(3, 2), r.w(3, 2))


@record
def quantised_products(r: Recorder) -> None:
    a, weights = r.codes(2, 3), r.w(3, 2, t="i1")
    check(r, "MatMulNBits", r.x(1, 20), r.w(2, 2, 8, t="u1"), r.w(4), r.w(2, t="u1"), K=20, N=2, block_size=16)
    check(r, "MatMulNBits", r.x(16), r.w(2, 1, 16, t="u1"), [0.01, 0.02], K=16, N=2, block_size=16, bits=8)
    check(r, "MatMulNBits", r.x(1, 16), r.w(2, 1, 4, t="u1"), r.w(2), K=16, N=2, block_size=16, bits=2)
    check(r, "MatMulNBits", r.x(1, 16), r.w(2, 1, 8, t="u1"), r.w(2), r.w(2), None, r.w(2), K=16, N=2, block_size=16)
    check(
        r, "GatherBlockQuantized", r.w(2, 20, t="u1"), fed(1, "i4"), r.w(2, 2), r.w(2, 2, t="u1"), block_size=16, bits=8
    )
    check(r, "GatherBlockQuantized", r.w(3, 8, t="u1"), fed([-1, 0]), r.w(3, 1), block_size=16)
    check(r, "DynamicQuantizeMatMul", fed([[-1.3, 0.2, 2.9]]), weights, [0.1, 0.2], None, r.w(2))
    check(r, "MatMulIntegerToFloat", a, weights, 0.02, 0.1, U8(7), I8(-2))
    operands = a, 0.02, U8(120), r.w(2, 2, t="i1"), [0.3, 0.1], Constant(np.zeros(2, "i1")), r.w(3, 1, t="i4")
    check(r, "QGemm", *operands, transA=1, alpha=0.5)
    check(r, "QGemm", *operands, 0.11, U8(99), transA=1)
    filters = r.w(2, 2, 2, t="i1"), 0.03, I8(0)
    check(r, "QLinearConv", r.codes(1, 3, 2), 0.02, U8(120), *filters, 0.013, U8(128), channels_last=1)
    w, u, scale, zero = r.w(1, 3, 8, t="i1"), r.w(1, 2, 8, t="i1"), [0.05], Constant(np.zeros(1, "i1"))
    absent = [None] * 5
    x = fed([[[-1.3, 0.2, 2.9]]])
    check(r, "DynamicQuantizeLSTM", x, w, u, *absent, scale, zero, scale, zero, out="y last cell", hidden_size=2)


@record
def quantised_functions(r: Recorder) -> None:
    x, y = (r.codes(1, 2, 3), 0.021, U8(120)), (r.codes(3), 0.013, U8(7))
    signed, result = (r.x(2, 3, t="i1"), 0.31, I8(2)), (0.0173, U8(100))
    check(r, "QuantizeLinear", r.x(2, 2), [0.013, 0.03], fed([1, -3], "i1"), axis=0)
    check(r, "DequantizeLinear", *signed)
    check(r, "QLinearAdd QLinearMul", *x, *y, *result)
    check(r, "QLinearWhere", fed([[True], [False]]), *x, *y, *result)
    check(r, "QLinearSigmoid", *signed, 1 / 256, I8(-128))
    check(r, "QLinearLeakyRelu", *x, *result, alpha=0.3)
    check(r, "QLinearSoftmax", *x, 1 / 256, U8(0), axis=1, opset=13)
    check(r, "QLinearConcat", *result, *x, r.codes(1, 1, 3), *result, axis=-2)
    check(r, "QLinearAveragePool", *x, *result, kernel_shape=[2], pads=[1, 0], count_include_pad=1)
    check(
        r,
        "QLinearAveragePool",
        r.codes(1, 3, 1, 2),
        *x[1:],
        *result,
        kernel_shape=[2, 1],
        strides=[2, 1],
        ceil_mode=1,
        channels_last=1,
    )
    check(r, "QLinearGlobalAveragePool", *x, *result, channels_last=1)
