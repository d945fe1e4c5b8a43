"""Times single ops beside TensorFlow. Each is built for a side `n`, so that its tensors have about n x n elements."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import numpy as np
import tensorflow as tf

from .compare import TENSORFLOW, add_compare_arguments, compare
from .graphs import Built
from .models import RANDOM, noise

SIDES = 8, 512
R = tf.raw_ops
UNARY = """Abs Neg Sign Square Sqrt Rsqrt Reciprocal Exp Expm1 Log Log1p Tanh Sigmoid Erf Erfc Sin Cos Tan Asin Acos
Atan Sinh Cosh Asinh Atanh Floor Round Lgamma Digamma IsNan IsFinite ZerosLike""".split()
BINARY = """AddV2 Sub Mul RealDiv FloorDiv FloorMod Pow Maximum SquaredDifference Atan2 Less Equal DivNoNan
Xlogy""".split()
INTEGER = "AddV2 Mul FloorDiv FloorMod Maximum Less BitwiseAnd LeftShift".split()
NARROW = "AddV2 Mul FloorDiv Maximum Less".split()


def raw(name: str, *tensors: tf.Tensor) -> tf.Tensor:
    return getattr(R, name)(**dict(zip("xy", tensors, strict=False)))


def svd(a: tf.Tensor) -> list[tf.Tensor]:
    """The values, and one row of the factors' product, which does not depend on the signs of the vectors."""
    s, u, v = tf.linalg.svd(a)
    return [s, tf.linalg.matvec(v, u[0] * s)]


def eigen(a: tf.Tensor) -> list[tf.Tensor]:
    """As `svd`."""
    e, v = tf.linalg.eigh(a)
    return [e, tf.linalg.matvec(v, v[0] * e)]


def cases(n: int) -> Iterator[tuple[str, Built]]:
    side, depth = max(4, n // 8), min(32, n)
    x, y, row = noise(n, n), noise(n, n), noise(n)
    unit = np.asarray(RANDOM.uniform(0.1, 0.9, (n, n)), np.float32)
    whole = RANDOM.integers(1, n, (n, n), dtype=np.int32)
    ids, flat = whole[0], whole.ravel()
    image, volume = noise(1, side, side, depth), noise(1, 4, side // 2, side // 2, 8)
    kernel, planes, cube = noise(3, 3, depth, depth), noise(3, 3, depth, 1), noise(2, 2, 2, 8, 8)
    square = noise(min(n, 200), min(n, 200)) * 0.05
    square = square @ square.T + np.eye(len(square), dtype=np.float32)
    general = x[:256, :256]
    corners = np.concatenate([unit[:8, :2] / 2, unit[:8, 2:4] / 2 + 0.5], 1)
    pool, ones = {"ksize": [1, 2, 2, 1], "strides": [1, 2, 2, 1], "padding": "VALID"}, [1, 1, 1, 1]
    half, channel = image[:, : side // 2, : side // 2].copy(), unit[0, :depth].copy()

    for name in UNARY:
        yield name, (partial(raw, name), [unit])
    for name in BINARY:
        yield name, (partial(raw, name), [unit, unit.T.copy()])
    for name in INTEGER:
        yield f"{name} int32", (partial(raw, name), [whole, whole.T.copy() % 9 + 1])
    for name, dtype in product(NARROW, ("uint8", "int16", "float16")):
        yield f"{name} {dtype}", (partial(raw, name), [(v % 9 + 1).astype(dtype) for v in (whole, whole.T.copy())])
    for name in ("Exp", "Tanh", "Log", "Sin"):
        yield f"{name} float64", (partial(raw, name), [unit.astype(np.float64)])
    for name in ("Relu", "Relu6", "Elu", "Selu", "Softplus", "Softsign", "LeakyRelu"):
        yield name, (lambda v, name=name: getattr(R, name)(features=v), [x])
    for name in ("Sum", "Mean", "Max", "Prod"):
        for axis in (0, 1):
            yield f"{name} axis {axis}", (lambda v, name=name, axis=axis: getattr(R, name)(input=v, axis=axis), [x])

    others: dict[str, tuple] = {
        "Tanh float16": (tf.tanh, x.astype(np.float16)),
        "Pow float64": (tf.pow, unit.astype(np.float64), x.astype(np.float64)),
        "Mul complex64": (tf.multiply, x + 1j * y, y + 1j * x),
        "ComplexAbs": (tf.abs, x + 1j * y),
        "Cast to int32": (lambda v: tf.cast(v, tf.int32), x),
        "Cast from uint8": (lambda v: tf.cast(v, tf.float32), whole.astype(np.uint8)),
        "Cast to float16": (lambda v: tf.cast(v, tf.float16), x),
        "LogicalAnd": (tf.logical_and, x > 0, y > 0),
        "LogicalNot": (tf.logical_not, x > 0),
        "SelectV2": (tf.where, x > 0, x, y),
        "AddN": (lambda *v: tf.add_n(v), x, y, unit),
        "BiasAdd": (tf.nn.bias_add, x, row),
        "Sum int32": (lambda v: tf.reduce_sum(v, 1), whole),
        "Any": (lambda v: tf.reduce_any(v, 1), x > 4),
        "ArgMax axis 0": (lambda v: tf.argmax(v, 0), x),
        "ArgMax axis 1": (lambda v: tf.argmax(v, 1), x),
        "Cumsum axis 0": (lambda v: tf.cumsum(v, 0), unit),
        "Cumsum axis 1": (lambda v: tf.cumsum(v, 1), unit),
        "Softmax": (tf.nn.softmax, x),
        "LogSoftmax": (tf.nn.log_softmax, x),
        "SparseSoftmaxCrossEntropy": (tf.nn.sparse_softmax_cross_entropy_with_logits, ids, x),
        "TopKV2": (lambda v: tf.math.top_k(v, 5), x),
        "TopKV2 whole": (lambda v: tf.math.top_k(v, n)[0], x),
        "Unique": (tf.unique, flat),
        "Bincount": (lambda v: R.Bincount(arr=v, size=n, weights=tf.zeros([0])), flat),
        "UnsortedSegmentSum": (lambda v, i: tf.math.unsorted_segment_sum(v, i, n), x, ids),
        "SegmentSum": (tf.math.segment_sum, x, np.sort(ids)),
        "LowerBound": (tf.searchsorted, np.sort(x), y),
        "Where": (tf.where, x > 0),
        "StatelessRandomUniform": (lambda seed: tf.random.stateless_uniform([n, n], seed), ids[:2].copy()),
        "StatelessRandomNormal": (lambda seed: tf.random.stateless_normal([n, n], seed), ids[:2].copy()),
        "Transpose": (tf.transpose, x),
        "Transpose to NCHW": (lambda v: tf.transpose(v, [0, 3, 1, 2]), image),
        "ReverseV2": (lambda v: tf.reverse(v, [1]), x),
        "ConcatV2": (lambda *v: tf.concat(v, 1), x, y),
        "Pack last": (lambda *v: tf.stack(v, -1), x, y),
        "Split": (lambda v: tf.split(v, 2, 1), x),
        "StridedSlice": (lambda v: v[1:, ::2], x),
        "Tile": (lambda v: tf.tile(v, [2, 2]), x),
        "Pad": (lambda v: tf.pad(v, [[1, 1], [2, 2]]), x),
        "MirrorPad": (lambda v: tf.pad(v, [[1, 1], [2, 2]], "REFLECT"), x),
        "Roll": (lambda v: tf.roll(v, 3, 1), x),
        "GatherV2 rows": (tf.gather, x, ids),
        "GatherV2 columns": (lambda v, i: tf.gather(v, i, axis=1), x, ids),
        "GatherNd": (tf.gather_nd, x, whole.reshape(-1, 2)),
        "TensorScatterAdd": (tf.tensor_scatter_nd_add, x, ids[:, None], y),
        "OneHot": (lambda i: tf.one_hot(i, n), ids),
        "ReverseSequence": (lambda v, i: tf.reverse_sequence(v, i, 1), x, ids),
        "DynamicPartition": (lambda v, i: tf.dynamic_partition(v, i, 2), x, ids % 2),
        "DynamicStitch": (lambda i, v: tf.dynamic_stitch([i], [v]), RANDOM.permutation(n).astype(np.int32), x),
        "MatrixBandPart": (lambda v: tf.linalg.band_part(v, -1, 0), x),
        "MatrixDiag": (tf.linalg.diag, row),
        "SpaceToDepth": (lambda v: tf.nn.space_to_depth(v, 2), image),
        "MatMul": (tf.matmul, unit, y),
        "MatMul transposed": (lambda a, b: tf.matmul(a, b, True, True), unit, y),
        "MatMul float64": (tf.matmul, unit.astype(np.float64), y.astype(np.float64)),
        "MatMul int32": (tf.matmul, whole[:128, :128].copy(), whole[:128, :128].copy()),
        "MatMul by vector": (tf.matmul, x, row[:, None]),
        "BatchMatMulV2": (tf.matmul, x.reshape(-1, 4, 4), y.reshape(-1, 4, 4)),
        "MatrixInverse": (tf.linalg.inv, square),
        "MatrixSolve": (tf.linalg.solve, square, square.T.copy()),
        "MatrixTriangularSolve": (tf.linalg.triangular_solve, square, square),
        "MatrixDeterminant": (tf.linalg.slogdet, square),
        "Cholesky": (tf.linalg.cholesky, square),
        "Qr": (lambda v: tf.abs(tf.linalg.qr(v)[1]), square),
        "Svd": (svd, general),
        "Svd values": (partial(tf.linalg.svd, compute_uv=False), general),
        "Svd tall": (svd, x.reshape(-1, 4)),
        "SelfAdjointEigV2": (eigen, general + general.T),
        "SelfAdjointEigV2 values": (tf.linalg.eigvalsh, general + general.T),
        "Conv2D": (lambda v, w: tf.nn.conv2d(v, w, 1, "SAME"), image, kernel),
        "Conv3D": (lambda v, w: tf.nn.conv3d(v, w, [1] * 5, "SAME"), volume, cube),
        "Conv2DBackpropInput": (lambda v, w: tf.nn.conv2d_transpose(v, w, image.shape, 2), half, kernel),
        "Conv2DBackpropFilter": (
            lambda v, g: R.Conv2DBackpropFilter(
                input=v, filter_sizes=kernel.shape, out_backprop=g, strides=ones, padding="SAME"
            ),
            image,
            image,
        ),
        "DepthwiseConv2dNative": (lambda v, w: tf.nn.depthwise_conv2d(v, w, ones, "SAME"), image, planes),
        "DepthwiseBackpropFilter": (
            lambda v, g: tf.nn.depthwise_conv2d_backprop_filter(v, planes.shape, g, ones, "SAME"),
            image,
            image,
        ),
        "MaxPool": (lambda v: R.MaxPool(input=v, **pool), image),
        "AvgPool": (lambda v: R.AvgPool(value=v, **pool), image),
        "MaxPoolGrad": (lambda v, g: R.MaxPoolGrad(orig_input=v, orig_output=g, grad=g, **pool), image, half),
        "AvgPoolGrad": (lambda g: R.AvgPoolGrad(orig_input_shape=image.shape, grad=g, **pool), half),
        "FusedBatchNormV3": (lambda v, c: tf.compat.v1.nn.fused_batch_norm(v, c, c)[0], image, channel),
        "LRN": (tf.nn.lrn, image),
        "ExtractImagePatches": (lambda v: tf.image.extract_patches(v, [1, 3, 3, 1], ones, ones, "SAME"), image),
        "CropAndResize": (lambda v, b: tf.image.crop_and_resize(v, b, [0] * 8, [side // 2] * 2), image, corners),
        "RFFT": (tf.signal.rfft, x),
        "IRFFT": (tf.signal.irfft, (x + 1j * y)[:, : n // 2 + 1].copy()),
        "FFT2D": (tf.signal.fft2d, x + 1j * y),
    }
    for method in ("bilinear", "nearest", "bicubic", "area"):
        resize: Callable = partial(tf.compat.v1.image.resize, size=[side * 3 // 2] * 2, method=method)
        others[f"Resize {method}"] = (resize, image)
    for name, (function, *inputs) in others.items():
        yield name, (function, [np.ascontiguousarray(value) for value in inputs])


def suite() -> Iterator[tuple[str, Callable[[], Built]]]:
    for side in SIDES:
        for name, built in cases(side):
            yield f"{name}, {side}", partial(lambda ready: ready, built)


add_arguments = add_compare_arguments


def main(options: argparse.Namespace) -> int:
    return compare(options, TENSORFLOW, suite())
