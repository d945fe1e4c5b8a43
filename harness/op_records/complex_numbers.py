"""The complex forms of ops whose real forms are recorded under their own topics."""

import tensorflow as tf

from .recorder import Recorder, op, record, variable

C64, C128 = tf.complex64, tf.complex128


@record
def functions(r: Recorder) -> None:
    names = "Tan Tanh Sinh Cosh Asin Acos Atan Asinh Acosh Atanh Sigmoid Expm1 Log1p"
    r.check(names, r.x(6, t=C64))
    r.check(names, r.given([0, 0.5, 2, -2, 2j, 1e-9 - 1e-9j, -30 + 1j, -0.3 - 1.7j], C128))


@record
def rows(r: Recorder) -> None:
    x, ids = r.x(4, 2, t=C64), r.given([0, 0, 2, 2], tf.int32)
    r.check("SegmentSum SegmentMean SegmentProd", x, ids)
    r.check("UnsortedSegmentSum UnsortedSegmentProd", x, r.given([2, -1, 0, 2], tf.int32), 3)
    r.check("ClipByValue", x, tf.constant(-1 - 0.5j, C64), tf.constant(0.5 + 1j, C64))
    table = variable(r.array((3, 2), C64), resource=False)
    r.step(table.initialiser)
    r.check("ScatterMul ScatterDiv", table.handle, ids, x)


@record
def spectra(r: Recorder) -> None:
    """The phase of a vector is arbitrary, so products that cancel it are compared."""
    for shape, t in ((2, 4, 3), C64), ((2, 3), C128):
        a = r.x(*shape, t=t)
        values, left, right = op("Svd", a)
        r.step(values, left * tf.math.conj(right[..., :1, :]), right * tf.math.conj(right[..., :1, :]))
        for fast in False, True:
            r.check("MatrixSolveLs", a, r.x(*shape[:-1], 2, t=t), 0.5 * fast, fast=fast)
    _, left, _ = op("Svd", r.given([[1j, 2j], [2, 4], [0, 0]], C128), full_matrices=True)
    r.step(tf.matmul(left, left, adjoint_b=True))
    values, vectors = op("SelfAdjointEigV2", r.x(2, 3, 3, t=C128))
    r.step(values, vectors * tf.math.conj(vectors[:, :1]))
