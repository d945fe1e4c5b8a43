"""Elementwise functions, casts and activations."""

import numpy as np
from onnx import TensorProto

from .recorder import Recorder, fed, record

INF, NAN = np.inf, np.nan


@record
def unary(r: Recorder) -> None:
    x, unit = fed([-2.5, -0.5, 0, 0.3, 1.5, 7]), r.x(4, span=(-0.9, 0.9))
    r.check("Abs Neg Floor Ceil Exp Tanh Sigmoid Reciprocal Sqrt Log", 6, x)
    r.check("Sin Cos Tan Atan", 7, x)
    r.check("Asin Acos", 7, unit)
    r.check("Sign Sinh Cosh Asinh Acosh Erf", 9, x)
    r.check("Atanh", 9, unit)
    r.check("Round", 11, x)
    r.check("Expm1 Log1p", 29, r.x(3, t="f8", span=(-0.9, 2)))
    r.check("Abs Neg Sign", 13, fed([-127, 0, 5], "i1"))
    r.check("Exp Sqrt Tanh Sigmoid", 13, r.above_zero(3, t="f8"))
    r.check("Exp Round Reciprocal", 13, r.above_zero(3, t="f2"))
    r.check("Exp", 13, r.x(2, 0))


@record
def arithmetic(r: Recorder) -> None:
    r.check("Add Sub Mul Div Pow", 7, r.above_zero(2, 1, 2), r.above_zero(2, 1))
    r.check("Add Sub Mul", 14, fed([200, 3], "u1"), np.uint8(100))
    r.check("Add Div", 14, r.x(3, t="f2"), r.above_zero(t="f2"))
    r.check("Mul", 14, r.x(0, 1), r.x(3))
    signed, divisors = fed([7, -7, 6], "i4"), fed([[2], [-3]], "i4")
    r.check("Div Mod", 10, signed, divisors)
    r.check("Mod", 13, signed, divisors, fmod=1)
    r.check("Mod", 10, fed([5.5, -5.5], "f8"), fed([[2], [-2]], "f8"), fmod=1)
    r.check("Pow", 12, fed([-2.0, 0, 1.5]), fed([[3], [0], [-2]]))
    r.check("Pow", 15, fed([2, 9], "i4"), fed([3, 0.5]))
    r.check("Pow", 15, fed([-3, 2, 0]), fed([[3], [0]], "i4"))
    for exponent in 2.0, 0.5, -1.0:
        r.check("Pow", 13, fed([0, 0.7, 3]), exponent)


@record
def variadic(r: Recorder) -> None:
    r.check("Max Min Sum Mean", 6, r.x(3), r.x(3))
    r.check("Max Min Sum Mean", 8, r.x(2, 1), r.x(2), r.x())
    r.check("Max Min", 12, r.x(3, t="i8"), r.x(1, t="i8"))
    r.check("Max Min", 13, fed([NAN, 1, -INF]), fed([0, NAN, 2]))
    r.check("Mean", 13, r.x(2))


@record
def clips(r: Recorder) -> None:
    x = fed([-3, -0.5, 0.2, 4])
    r.check("Clip", 6, x, min=-1.0)
    r.check("Clip", 10, x, min=0.0, max=1.0)
    r.check("Clip", 11, x, None, fed(0.1))
    r.check("Clip", 13, x, 1.0, -1.0)
    r.check("Clip", 12, fed([-(2**60), 3, 2**60 + 1]), -5, 2**60)


@record
def logic(r: Recorder) -> None:
    a, b = fed([1, 2, NAN]), fed([[2], [NAN]])
    r.check("Less Greater", 7, a, b)
    r.check("Equal LessOrEqual GreaterOrEqual", 12, a, b)
    r.check("Equal", 7, fed([True, False]), True)
    r.check("Equal Less", 13, fed([2**53, 2**53 + 1]), 2**53 + 1)
    r.check("IsNaN", 9, fed([NAN, INF, 0], "f2"))
    r.check("IsInf", 10, fed([-INF, INF, NAN, 0], "f8"), detect_positive=0)
    r.check("IsInf", 20, fed([-INF, INF, NAN, 0]), detect_negative=0)
    r.check("Where", 9, fed([[True], [False]]), r.x(3, t="i8"), -1)
    r.check("Where", 16, fed(False), r.x(2, 1), r.x(2))
    r.check("Not", 1, fed([True, False]))
    r.check("And Or Xor", 7, fed([True, False]), fed([[True], [False]]))
    r.check("BitwiseNot", 18, r.x(3, t="i1"))
    r.check("BitwiseAnd BitwiseOr BitwiseXor", 18, r.x(2, 1, t="i8"), r.x(2, t="i8"))
    for direction in "LEFT", "RIGHT":
        r.check("BitShift", 11, fed([[129], [6]], "u1"), fed([0, 1, 7], "u1"), direction=direction)


@record
def casts(r: Recorder) -> None:
    for to in TensorProto.INT8, TensorProto.INT64, TensorProto.BOOL, TensorProto.FLOAT16:
        r.check("Cast", 6, fed([-2.9, -0.0, 0.4, 100.7]), to=to)
    for to in TensorProto.UINT8, TensorProto.INT16, TensorProto.BOOL, TensorProto.FLOAT16, TensorProto.UINT64:
        r.check("Cast", 13, fed([-1, 0, 256, 70000]), to=to)
    r.check("Cast", 19, fed([True, False]), to=TensorProto.DOUBLE)
    r.check("CastLike", 15, r.x(3), r.x(0, t="i4"))
    r.check("BitCast", 26, r.x(2, 1), to=TensorProto.INT32)


@record
def activations(r: Recorder) -> None:
    x = fed([-30, -1.2, 0, 0.4, 2, 100])
    r.check("Relu LeakyRelu Elu Selu HardSigmoid Softplus Softsign", 6, x)
    r.check("LeakyRelu Elu ThresholdedRelu Celu", 12, x, alpha=2.0)
    r.check("Selu", 22, x, alpha=0.5, gamma=3.0)
    r.check("HardSigmoid", 22, x, alpha=-0.3, beta=0.1)
    r.check("HardSwish Mish", 18, x)
    r.check("Relu", 14, r.x(4, t="i4"))
    r.check("Shrink", 9, x, bias=0.3, lambd=0.4)
    r.check("Shrink", 9, fed([-5, 1, 4], "i4"), bias=1.5, lambd=1.5)
    r.check("Swish", 24, x, alpha=0.5)
    r.check("Gelu", 20, x)
    r.check("Gelu", 20, x, approximate="tanh")
    r.check("SwiGLU", 28, r.x(3, t="f8"), r.x(3, t="f8"), alpha=1.5)
    r.check("GeGLU", 29, r.x(3), r.x(3), approximate="tanh")
    r.check("PRelu", 7, r.x(1, 2, 3), [[0.5], [-2.0]])
    r.check("PRelu", 16, r.x(2, 2, t="i4"), r.x(2, t="i4"))
    r.check("Dropout", (7, 10), x, ratio=0.9)
    r.check("Dropout", 12, x, 0.9, fed(False), out="y mask")
    r.check("Dropout", 13, x, 0.0, True, out="y mask")
