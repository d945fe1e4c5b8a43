"""Shapes, slices, indexing and generators."""

import numpy as np
from onnx import TensorProto, numpy_helper

from ...onnx_cases.traps.draw import INT64_MAX, INT64_MIN
from .recorder import Recorder, fed, record


@record
def shapes(r: Recorder) -> None:
    x = r.untied(1, 3, 1, 2, t="i4")
    r.check("Shape Size Flatten Squeeze Transpose", 1, r.untied(1, 3, 1, 2))
    r.check("Shape Size", 13, r.x())
    r.check("Shape", 15, x, start=-9, end=-1)
    r.check("Shape", 15, x, start=3, end=1)
    r.check("Reshape", 5, x, fed([-1, 0]))
    r.check("Reshape", 13, r.x(1, 1), fed([], "i8"))
    r.check("Reshape", 14, r.x(2, 0), [0, 5], allowzero=1)
    r.check("Flatten", 11, x, axis=-1)
    r.check("Flatten", 9, r.x(2, 0, 3), axis=3)
    r.check("Squeeze Unsqueeze", 11, x, axes=[-2, 0])
    r.check("Squeeze Unsqueeze", 13, x, [-2, 0])
    r.check("Squeeze", 13, x)
    r.check("Transpose", 13, r.x(2, 3, 2, t="?"), perm=[2, 0, 1])
    r.check("Expand", 8, r.x(2, 1, t="u1"), fed([2, 1, 2]))
    r.check("Expand", 13, r.x(2, 1), [0])
    r.check("Tile", 6, r.x(2, 2, t="i8"), fed([2, 3]))
    r.check("Tile", 13, r.x(2, 2), [0, 2])


@record
def joins(r: Recorder) -> None:
    x = r.untied(2, 5, t="i8")
    r.check("Concat", 5, r.x(2, 1), r.x(2, 0), r.x(2, 2), axis=1)
    r.check("Concat", 11, r.x(1, 2, t="?"), r.x(2, 2, t="?"), axis=-2)
    r.check("Split", (5, 13), x, out="y z")
    r.check("Split", 11, x, out="x y z", axis=-1, split=[2, 0, 3])
    r.check("Split", (13, 18), x, fed([4, 1]), out="y z", axis=-1)
    r.check("Split", 18, x, out="x y z", axis=-1, num_outputs=3)


@record
def slices(r: Recorder) -> None:
    x = r.untied(3, 4, t="i4")
    r.check("Slice", 1, x, starts=[-2], ends=[99])
    r.check("Slice", 9, x, starts=[1, 0], ends=[-1, 1], axes=[1, 0])
    r.check("Slice", 10, x, fed([INT64_MAX]), fed([INT64_MIN]), [1], [-3])
    r.check("Slice", 11, x, fed([0, -9], "i4"), fed([9, 9], "i4"), None, fed([2, 3], "i4"))
    r.check("Slice", 13, x, [3], [1], [-1])
    r.check("Slice", 13, x, [-9], [-99], [-2], [-1])
    r.check("CenterCropPad", 18, x, [1, 6], axes=[-1, 0])
    r.check("Trilu", 14, x, fed(-1), upper=0)
    r.check("Trilu", 14, r.x(2, 2, 2, t="?"), 1)
    r.check("ReverseSequence", 10, x, fed([3, 0, 1, 2]))
    r.check("ReverseSequence", 10, r.untied(2, 3, 2), [2, 3], batch_axis=0, time_axis=1)


@record
def padding(r: Recorder) -> None:
    x = r.untied(2, 3)
    r.check("Pad", 5, x, pads=[1, -1, 0, 1], value=1.5)
    r.check("Pad", 10, x, pads=[1, 0, 0, 2], mode="reflect")
    r.check("Pad", 11, r.x(2, 3, t="i8"), fed([0, -1, 1, 2]), mode="edge")
    r.check("Pad", 13, r.x(2, t="?"), [1, 1], True)
    r.check("Pad", 13, r.x(0, 2), [1, 0, 0, 0], fed(7.0))
    r.check("Pad", 18, x, [2, 1], None, [-1], mode="reflect")
    r.check("Pad", 19, r.untied(3), [4, 5], mode="wrap")


@record
def blocks(r: Recorder) -> None:
    r.check("DepthToSpace", 1, r.untied(1, 8, 1, 2), blocksize=2)
    r.check("DepthToSpace", 11, r.untied(1, 8, 2, 1), blocksize=2, mode="CRD")
    r.check("SpaceToDepth", 1, r.untied(1, 2, 2, 4), blocksize=2)
    r.check("SpaceToDepth", 28, r.untied(1, 2, 2, 2), blocksize=2, mode="CRD")
    r.check("Pack", 29, r.x(5, 2, t="u1", span=(0, 7)), axis=0, bits=3)
    r.check("Pack", 29, r.x(7, t="u1", span=(0, 2)), radix=3, group_size=5, output_type=TensorProto.UINT32)
    r.check("Unpack", 29, fed([[201, 77], [3, 120]], "u1"), 5, axis=-2, bits=3)
    r.check("Unpack", 29, fed([200, 7], "u1"), 7, radix=3, group_size=5)


@record
def gathers(r: Recorder) -> None:
    x = r.untied(2, 3, 2, t="i4")
    r.check("Gather", 1, x, fed(1, "i4"))
    r.check("Gather", 11, x, fed([[-1], [0]]), axis=-2)
    r.check("Gather", 13, x, fed([], "i8"), axis=1)
    r.check("GatherElements", 11, x, fed([[[-1], [0]]], "i4"), axis=-2)
    r.check("GatherND", 11, x, fed([[1, -1], [-2, 0]]))
    r.check("GatherND", 12, x, fed([[[-1], [0]], [[1], [1]]]), batch_dims=1)
    r.check("Compress", 9, x, fed([False, True, True]))
    r.check("Compress", 11, x, fed([False, True]), axis=-2)
    r.check("NonZero", 9, r.x(2, 2, 2, t="?"))
    r.check("NonZero", 13, fed([0.0, -0.0]))
    r.check("OneHot", 9, fed([[0, 2], [5, 1]]), 3, [-1.0, 4.0], axis=0)
    r.check("OneHot", 11, fed([-1, -4, 1]), fed([3]), fed([7, 9]), axis=-2)
    r.check("Unique", 11, fed([3, -1, 3, 0, -1]), out="y at inverse counts", sorted=0)
    r.check("Unique", 11, fed([[2.0, 1, 2], [0, 5, 0]]), out="y at inverse counts", axis=-1)


@record
def scatters(r: Recorder) -> None:
    x = r.untied(2, 3)
    r.check("Scatter", 9, x, fed([[2, 0]]), r.x(1, 2), axis=1)
    r.check("ScatterElements", 11, x, fed([[-1], [0]], "i4"), r.x(2, 1), axis=-1)
    r.check("ScatterND", 11, x, fed([[-1, -2]]), r.x(1))
    r.check("ScatterND", 13, x, np.zeros((0, 1), "i8"), r.x(0, 3))
    for opset, reduction in (16, "add"), (16, "mul"), (18, "max"), (18, "min"):
        r.check("ScatterElements", opset, x, fed([[1, -2, 0]]), r.x(1, 3), axis=1, reduction=reduction)
        r.check("ScatterND", opset, r.x(2, 2, t="i4"), fed([[1], [-1]]), r.x(2, 2, t="i4"), reduction=reduction)
    r.check("TensorScatter", 24, x, r.x(2, 2), fed([2, 0]), axis=-1, mode="circular")
    r.check("TensorScatter", 24, r.untied(1, 3, 2), r.x(1, 1, 2))


@record
def generators(r: Recorder) -> None:
    r.check("Constant", 1, value=numpy_helper.from_array(r.x(2, 1, t="f8")))
    r.check("Constant", 12, value_ints=[3, -1])
    r.check("Constant", 13, value_float=0.25)
    r.check("Identity", 1, r.x(2, t="u2"))
    r.check("ConstantOfShape", 9, fed([2, 1]))
    r.check("ConstantOfShape", 20, fed([], "i8"), value=numpy_helper.from_array(fed([True])))
    r.check("Range", 11, fed(1.0), -0.1, -0.25)
    r.check("Range", 11, *fed([[-3], [8], [4]], "i2").reshape(3))
    r.check("Range", 11, 2**60, fed(2**60 + 3), 2)
    r.check("EyeLike", 9, r.x(3, 2, t="i4"), k=-1, dtype=TensorProto.DOUBLE)
