"""Elementwise ops, their gradients, and checks of values."""

import numpy as np
import tensorflow as tf

from ..generate.builder import BOOL, F16, F32, F64, I32, I64, U8
from .recorder import WIDE, Recorder, op, record


@record
def unary(r: Recorder) -> None:
    x, unit, positive = r.x(WIDE, span=(-4, 4)), r.x(WIDE, span=(-0.95, 0.95)), r.x(WIDE, span=(0.1, 6))
    r.check("Abs Neg Sign Square Exp Expm1 Sin Cos Atan Sinh Cosh Tanh Asinh Sigmoid Erf Erfc", x)
    r.check("Tan Asin Acos Atanh", unit)
    r.check("Sqrt Rsqrt Reciprocal Inv Log Log1p Lgamma Digamma", positive)
    r.check("Acosh", r.x(WIDE, span=(1, 6)))
    r.check("Floor Ceil Round Rint", r.distinct(WIDE))
    r.check("IsNan IsInf IsFinite", r.among([np.nan, np.inf, -np.inf, 0, 1.5], WIDE))
    r.check("Exp Log Tanh Sigmoid Sqrt", r.x(9, t=F64, span=(0.1, 3)))
    r.check("Exp Tanh", r.x(WIDE, t=F16))
    r.check("Abs Neg Sign Square Invert", r.x(WIDE, t=I32))
    r.check("LogicalNot", r.x(WIDE, t=BOOL))


@record
def activations(r: Recorder) -> None:
    x, gradient = r.x(WIDE, span=(-8, 8)), r.x(WIDE)
    r.check("Relu Relu6 Elu Selu Softplus Softsign LeakyRelu", x)
    r.check("LeakyRelu", x, alpha=0.5)
    r.check("ReluGrad Relu6Grad SoftplusGrad SoftsignGrad LeakyReluGrad", gradient, x)
    r.check("EluGrad SeluGrad", gradient, r.x(WIDE, span=(-0.9, 2)))
    r.check("SigmoidGrad TanhGrad SqrtGrad RsqrtGrad ReciprocalGrad InvGrad", r.x(WIDE, span=(0.1, 0.9)), gradient)


@record
def binary(r: Recorder) -> None:
    x, y, positive = r.x(WIDE), r.x(WIDE), r.x(WIDE, span=(0.2, 3))
    r.check("Add AddV2 Sub Mul Maximum Minimum SquaredDifference Atan2", x, y)
    r.check("Div RealDiv", x, positive)
    r.check("Pow", positive, x)
    r.check("Sub", r.x(2, 1, 3), r.x(4, 1))
    r.check("FloorDiv FloorMod Mod TruncateMod", r.distinct(WIDE), r.among([-1.5, -0.5, 0.75, 2], WIDE))
    sometimes_zero = r.among([0, 0, 0.5, 1.25, 3], WIDE)
    r.check("DivNoNan MulNoNan", r.among([np.inf, -1.5, 2.25], WIDE), sometimes_zero)
    r.check("Xdivy Xlogy Xlog1py", sometimes_zero, r.among([0, 0.5, 2.25], WIDE))
    r.check("Igamma Igammac", positive, r.x(WIDE, span=(0.1, 5)))
    r.check("Zeta", r.x(WIDE, span=(1.5, 4)), positive)
    few = [r.among([-1, 0.5, 2], WIDE) for _ in range(2)]
    r.check("Equal NotEqual Less LessEqual Greater GreaterEqual", *few)
    r.check("ApproximateEqual", x, y, tolerance=0.995)
    r.check("LogicalAnd LogicalOr", r.x(WIDE, t=BOOL), r.x(WIDE, t=BOOL))


@record
def integers(r: Recorder) -> None:
    x, y = r.x(WIDE, t=I32, span=(-99, 99)), r.among([-7, -2, 1, 3, 8], WIDE, t=I32)
    r.check("AddV2 Mul Maximum Div FloorDiv FloorMod Mod TruncateDiv TruncateMod BitwiseAnd BitwiseOr BitwiseXor", x, y)
    r.check("LeftShift RightShift Pow", x, r.index(5, WIDE))
    r.check("AddV2 Mul", r.x(WIDE, t=U8), r.x(WIDE, t=U8))
    r.check("Sub FloorDiv", r.x(5, t=I64, span=(-(2**59), 2**59)), r.x(5, t=I64, span=(1, 99)))
    r.step(op("FloorDiv", x, r.given(0, I32)), error=True)


@record
def several_inputs(r: Recorder) -> None:
    x, y, z = r.x(2, 3), r.x(2, 3), r.x(2, 3)
    r.check("AddN", [x, y, z])
    r.check("AccumulateNV2", [x, y, z], shape=[2, 3])
    r.check("Cross", x, y)
    r.check("ClipByValue", r.x(WIDE), -0.5, r.x(WIDE, span=(0, 1)))
    r.check("Select", r.given([True, False], BOOL), x, y)
    r.check("SelectV2", r.x(WIDE, t=BOOL), r.x(WIDE), r.x())
    r.check("Betainc", r.x(7, span=(0.5, 4)), r.x(7, span=(0.5, 4)), r.x(7, span=(0.05, 0.95)))
    cube = r.x(2, 2, 3)
    r.check("BiasAdd BiasAddV1", cube, r.x(3))
    r.check("BiasAdd", cube, r.x(2), data_format="NCHW")
    for layout in "NHWC", "NCHW":
        r.check("BiasAddGrad", cube, data_format=layout)


@record
def conversions(r: Recorder) -> None:
    x, z = r.x(WIDE, span=(-99, 99)), r.x(5, t=tf.complex64)
    for to in F16, F64, I32, I64, BOOL:
        r.check("Cast", x, DstT=to)
    r.check("Cast", r.x(WIDE, t=U8), DstT=F32)
    r.check("Real Imag Conj Angle ComplexAbs", z)
    r.check("Complex", r.x(5), r.x(5))
    r.check("Mul RealDiv", z, r.like(z))


@record
def fake_quantisation(r: Recorder) -> None:
    x, gradient = r.x(3, 4), r.x(3, 4)
    ranges = {"Vars": (r.given(-1.1), r.given(1.43)), "VarsPerChannel": ([-1.1, -0.3, 0, -2], [1.43, 0.71, 1.13, 0])}
    for attrs in {}, {"num_bits": 4, "narrow_range": True}:
        r.check("FakeQuantWithMinMaxArgs", x, min=-1.1, max=1.43, **attrs)
        r.check("FakeQuantWithMinMaxArgsGradient", gradient, x, min=-1.1, max=1.43, **attrs)
        for kind, bounds in ranges.items():
            r.check(f"FakeQuantWithMinMax{kind}", x, *bounds, **attrs)
            r.check(f"FakeQuantWithMinMax{kind}Gradient", gradient, x, *bounds, **attrs)


@record
def checks(r: Recorder) -> None:
    x, holds = r.x(3), r.given(True, BOOL)
    for name in "CheckNumerics", "CheckNumericsV2":
        checked = op(name, x, message="x")
        r.step(checked)
        r.step(checked, feeds={x: np.array([1, np.nan, 2], np.float32)}, error=True)
    text = op("StringFormat", [x], template="x is %s")
    asserted = op("Assert", holds, [text])
    r.step(asserted)
    r.step(asserted, feeds={holds: np.array(False)}, error=True)
    r.check("Print", x, [holds], first_n=0)
    r.check("PrintV2", text, output_stream="log(info)")
