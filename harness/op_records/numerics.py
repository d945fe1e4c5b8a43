"""Matrix products, linear algebra and signals."""

import tensorflow as tf

from ..generate.builder import F32, F64, I32
from .recorder import WIDE, Recorder, op, record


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
