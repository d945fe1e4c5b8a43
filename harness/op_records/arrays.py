"""Shapes, and the ops that move data."""

import tensorflow as tf

from ..generate.builder import BOOL, F32, I32, I64, U8
from .recorder import Recorder, op, record


@record
def shapes(r: Recorder) -> None:
    x = r.x(2, 1, 3)
    r.check("Shape Size Rank Squeeze ZerosLike OnesLike", x)
    r.check("ShapeN", [x, r.x(2)], out_type=I64)
    r.check("Reshape", x, [3, -1])
    r.check("ExpandDims", x, -2)
    r.check("BroadcastTo", x, [2, 2, 3])
    r.check("BroadcastArgs BroadcastGradientArgs", r.given([2, 1, 3], I32), r.given([4, 1], I32))
    r.check("EnsureShape", x, shape=[2, None, 3])
    r.step(op("EnsureShape", x, shape=[2, None, 3]), feeds={x: r.array((3, 1, 3))}, error=True)
    r.check("Bitcast", x, type=I32)
    r.check("Bitcast", r.x(2, t=I32), type=U8)


@record
def sources(r: Recorder) -> None:
    r.check("Fill", [2, 3], r.x())
    r.check("Empty", r.given([2, 2], I32), dtype=F32, init=True)
    r.check("Range", r.given(7, I32), -2, -3)
    r.check("Range", 0.5, r.given(3), 0.75)
    r.check("LinSpace", r.x(), 3.0, 5)
    r.check("OneHot", r.given([[0, 2], [-1, 1]], I32), 3, r.x(), r.x(), axis=1)
    r.check("SparseToDense", r.given([[0, 1], [2, 0]], I32), [3, 2], r.x(2), r.x())


@record
def orders(r: Recorder) -> None:
    x = r.x(2, 3, 2)
    r.check("Transpose", x, [2, 0, 1])
    r.check("ConjugateTranspose", r.x(2, 3, t=tf.complex64), [1, 0])
    r.check("Reverse", x, [True, False, True])
    r.check("ReverseV2", x, [-2])
    r.check("ReverseSequence", x, r.given([2, 3], I64), seq_dim=1)
    r.check("Roll", x, [1, -1], [0, 1])
    r.check("InvertPermutation", r.among(range(5), 5, t=I32))
    r.check("UnravelIndex", r.index(12, 4), [2, 3, 2])
    r.check("Where", r.x(3, 3, t=BOOL))


@record
def joins(r: Recorder) -> None:
    x, y, row = r.x(2, 4), r.x(2, 4), r.x(1, 4)
    r.check("Concat", 0, [x, row])
    r.check("ConcatV2", [x, y], -1)
    r.check("ConcatOffset", 1, [r.given([2, size], I32) for size in (3, 1, 4)])
    r.check("ParallelConcat", [tf.ensure_shape(part, [1, 4]) for part in (row, r.like(row))], shape=[2, 4])
    r.check("Pack", [x, y], axis=1)
    r.check("Unpack", x, num=4, axis=1)
    r.check("Split", 1, x, num_split=2)
    r.check("SplitV", x, [1, -1, 0], 1, num_split=3)
    r.check("DynamicPartition", r.x(4, 2), r.given([2, 0, 2, 0], I32), num_partitions=3)
    r.check("DynamicStitch ParallelDynamicStitch", [r.given([2, 0], I32), r.given([1], I32)], [x, row])


@record
def slices(r: Recorder) -> None:
    x = r.x(3, 4)
    r.check("Slice", x, r.given([1, 1], I32), [-1, 2])
    region = tf.constant([1, 3]), tf.constant([0, 0]), tf.constant([1, -2])
    r.check("StridedSlice", x, *region, end_mask=1)
    r.check("StridedSlice", x, [0, 0, -1], [0, 0, 0], [1, 1, 1], new_axis_mask=1, ellipsis_mask=2, shrink_axis_mask=4)
    r.check("StridedSliceGrad", [3, 4], *region, r.x(2, 2), end_mask=1)
    r.check("TensorStridedSliceUpdate", x, *region, r.x(2, 2), end_mask=1)


@record
def padding_and_tiling(r: Recorder) -> None:
    x, amounts = r.x(2, 3), tf.constant([[1, 0], [1, 2]])
    r.check("Pad", x, amounts)
    r.check("PadV2", x, amounts, r.x())
    for mode in "REFLECT", "SYMMETRIC":
        r.check("MirrorPad", x, amounts, mode=mode)
        r.check("MirrorPadGrad", r.x(3, 6), amounts, mode=mode)
    r.check("Tile", x, [2, 2])


@record
def gathers_and_scatters(r: Recorder) -> None:
    x, updates = r.x(3, 3), r.x(2, 3)
    r.check("Gather", x, r.index(3, 2))
    r.check("GatherV2", x, r.index(3, 2, 2, t=I64), 1)
    r.check("GatherV2", x, r.index(3, 3, 2), 1, batch_dims=1)
    r.step(op("GatherV2", x, r.given([3], I32), 0), error=True)
    r.check("GatherNd", x, r.index(3, 4, 2))
    repeated = r.given([[1], [1]], I32)
    r.check("ScatterNd", repeated, updates, [3, 3])
    r.check("TensorScatterAdd TensorScatterSub TensorScatterMax TensorScatterMin", x, repeated, updates)
    r.check("TensorScatterUpdate", x, r.given([[2, 0], [0, 1]], I32), r.x(2))
    for name in "InplaceAdd", "InplaceSub", "InplaceUpdate":
        # TensorFlow writes over the first input.
        r.check(name, op("DeepCopy", x), r.given([2, 0], I32), updates)


@record
def diagonals(r: Recorder) -> None:
    vector, matrix, band, padding = r.x(3), r.x(3, 4), tf.constant([-1, 1]), r.x()
    r.check("Diag MatrixDiag", vector)
    r.check("DiagPart", r.x(3, 3))
    r.check("MatrixDiagPart", matrix)
    r.check("MatrixSetDiag", matrix, vector)
    r.check("MatrixBandPart", matrix, 1, 0)
    packed = r.x(3, 3)
    for version, attrs in ("V2", {}), ("V3", {}), ("V3", {"align": "LEFT_RIGHT"}):
        r.check(f"MatrixDiag{version}", packed, band, -1, -1, padding, **attrs)
        r.check(f"MatrixDiagPart{version}", matrix, band, padding, **attrs)
        r.check(f"MatrixSetDiag{version}", matrix, packed, band, **attrs)


@record
def blocks(r: Recorder) -> None:
    image, batch, margins = r.x(1, 2, 3, 2), r.x(4, 1, 2, 2), tf.constant([[0, 0], [1, 0]])
    r.check("SpaceToBatch", image, margins, block_size=2)
    r.check("SpaceToBatchND", image, [1, 2], margins)
    r.check("BatchToSpace", batch, margins, block_size=2)
    r.check("BatchToSpaceND", batch, [1, 2], margins)
    r.check("SpaceToDepth", r.x(1, 2, 4, 2), block_size=2)
    r.check("DepthToSpace", r.x(1, 1, 2, 8), block_size=2)
