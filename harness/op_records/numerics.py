"""Matrix products, linear algebra and signals."""

import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops as xla

from ..generate.builder import F32, F64, I32
from .recorder import WIDE, Recorder, op, record, variable


@record
def products(r: Recorder) -> None:
    r.check("MatMul", r.x(2, 3), r.x(3, WIDE))
    r.check("MatMul", r.x(3, 2), r.array((4, 3)), transpose_a=True, transpose_b=True)
    for t in F64, I32:
        r.check("MatMul", r.x(2, 3, t=t), r.x(3, 2, t=t))
    x, y = r.x(2, 2, 3), r.x(2, 2, 3)
    r.check("BatchMatMul", x, y, adj_x=True)
    r.check("BatchMatMulV2", x, r.x(1, 4, 3), adj_y=True)
    r.check("BatchMatMulV3", x, r.x(3, 2), Tout=F32)
    r.check("Einsum", [x, y], equation="bij,bkj->kbi")
    r.check("Einsum", [x], equation="iij->j")


@record
def solvers(r: Recorder) -> None:
    # Its rows call for pivoting.
    a, right = r.given([[0.5, 3, -1], [0.25, -0.75, 2.5], [4, 1, 0.5]]), r.x(3, 2)
    r.check("MatrixDeterminant LogMatrixDeterminant MatrixInverse Lu", a)
    r.check("MatrixInverse", a, adjoint=True)
    for adjoint in False, True:
        r.check("MatrixSolve", a, right, adjoint=adjoint)
        r.check("MatrixTriangularSolve", a, right, lower=adjoint, adjoint=adjoint)
    r.check("MatrixSolveLs", r.x(3, 2), right, 0.5)
    r.check("MatrixSolveLs", a, right, 0.0, fast=False)


@record
def factors(r: Recorder) -> None:
    """The sign of a singular vector or an eigenvector is arbitrary, so products that cancel it are compared."""
    symmetric, tall = r.given([[4, 1, -0.5], [1, 3, 0.25], [-0.5, 0.25, 2]]), r.x(4, 3)
    r.check("Cholesky", symmetric)
    r.check("Qr", tall)
    values, vectors = op("SelfAdjointEigV2", symmetric)
    r.step(values, vectors * vectors[:1])
    values, left, right = op("Svd", tall)
    r.step(values, left * right[:1], right * right[:1])


@record
def fourier(r: Recorder) -> None:
    z = r.x(2, 2, 3, t=tf.complex64)
    r.check("FFT IFFT FFT2D IFFT2D FFT3D IFFT3D", z)
    x = r.x(2, 2, 4)
    for suffix, lengths in ("", [3]), ("2D", [2, 4]), ("3D", [2, 2, 4]):
        spectrum = op(f"RFFT{suffix}", x, lengths)
        r.step(spectrum)
        # The inverse is defined only for the spectrum of a real signal, which a square keeps it.
        r.check(f"IRFFT{suffix}", spectrum * spectrum, lengths)


@record
def audio(r: Recorder) -> None:
    samples = r.x(12, 2, span=(-1, 1))
    for squared in False, True:
        r.check("AudioSpectrogram", samples, window_size=6, stride=4, magnitude_squared=squared)
    r.check("Mfcc", r.x(1, 2, 17, span=(0.1, 4)), 8000, filterbank_channel_count=5, dct_coefficient_count=4)


@record
def special(r: Recorder) -> None:
    for t in F32, F64:
        r.check("Erfinv", r.given([-1, -0.999, -0.6, -0.49, 0, 0.001, 0.2, 0.5, 0.9, 1, 2], t))
        r.check("Ndtri", r.given([-1, 0, 1e-30, 1e-5, 0.2, 0.26, 0.5, 0.7, 0.9999, 1], t))
        r.check("BesselI0 BesselI1 BesselI0e BesselI1e", r.given([-25, -3, 0, 0.1, 8, 19.9, 20, 60], t))
        r.check("Polygamma", r.given([[0], [1], [2]], t), r.x(3, t=t, span=(0.5, 4)))
    start = r.given([0, 1, 1, -1, -1, 3])
    steps = tf.bitcast(op("NextAfter", start, r.given([-1, 2, 0, 0, -2, 3])), I32)
    r.step(steps)
    r.check("PopulationCount", r.x(5, t=I32))


@record
def symmetric_levels(r: Recorder) -> None:
    x = r.x(3, 4)
    r.check("QuantizeAndDequantizeV2", x, 0.0, 0.0, num_bits=4)
    r.check("QuantizeAndDequantizeV2", x, 0.0, 1.5, signed_input=False, range_given=True, round_mode="HALF_UP")
    r.check("QuantizeAndDequantizeV3", x, [-1.0, -0.5, -3.0], [1.0, 2.0, 1.0], 3, narrow_range=True, axis=0)
    r.check("QuantizeAndDequantizeV4", x, [0.0] * 4, [0.0] * 4, num_bits=3, axis=1)


@record
def accelerated(r: Recorder) -> None:
    """Ops that are meant for XLA or for a server."""
    x = r.distinct(3, 4)
    for start in [1, 1], [-2, 9]:
        r.step(xla.xla_dynamic_slice(x, r.given(start, I32), [2, 2]))
        r.step(xla.xla_dynamic_update_slice(x, r.x(1, 3), r.given(start, I32)))
    r.step(xla.xla_sharding(x))
    r.check("ApproxTopK", tf.reshape(x, [3, 4]), k=2)
    r.check("GuaranteeConst ToBool", x)
    r.check("DeviceIndex", device_names=["GPU", "CPU"])
    r.check("ScatterNdNonAliasingAdd", x, [[2], [0]], r.x(2, 4))
    r.step(tf.nondifferentiable_batch_function(1, 8, 0)(lambda rows: rows * 2)(x))
    weights = variable(r.array((2,)), resource=True)
    r.step(weights.initialiser)
    r.check("DisableCopyOnRead", weights.handle)
