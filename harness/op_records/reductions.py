"""Reductions, scans, segments, searches and sets."""

import numpy as np
import tensorflow as tf

from ..generate.builder import BOOL, I32
from .recorder import WIDE, Recorder, record


@record
def reductions(r: Recorder) -> None:
    rows, cube = r.x(2, WIDE), r.x(2, 3, 2)
    r.check("Sum Mean Max Min", rows, 1)
    r.check("Sum Mean Max Min Prod EuclideanNorm", cube, [0, -1], keep_dims=True)
    r.check("Sum Mean Prod", r.x(3, 4, t=I32), r.given(0, I32))
    r.check("All Any", r.given([[1, 1, 1], [0, 1, 0], [0, 0, 0]], BOOL), 1)
    r.check("ArgMax ArgMin", r.distinct(2, WIDE), 1)
    r.check("ArgMax ArgMin", r.distinct(3, 4), 0, output_type=I32)
    r.check("L2Loss", rows)
    r.check("Cumsum Cumprod CumulativeLogsumexp", cube, 1)
    r.check("Cumsum Cumprod CumulativeLogsumexp", cube, -2, exclusive=True, reverse=True)


@record
def softmax(r: Recorder) -> None:
    r.check("Softmax LogSoftmax", r.x(2, WIDE, span=(-5, 5)))
    logits = r.x(2, 4)
    r.check("SoftmaxCrossEntropyWithLogits", logits, r.given([[0.5, 0.25, 0, 0.25], [0, 0, 1, 0]]))
    r.check("SparseSoftmaxCrossEntropyWithLogits", logits, r.index(4, 2))


@record
def segments(r: Recorder) -> None:
    x, ordered, unordered = r.x(5, 2), r.given([0, 0, 2, 2, 2], I32), r.given([2, 0, -1, 2, 0], I32)
    count = tf.constant(4)
    r.check("SegmentSum SegmentMean SegmentProd SegmentMax SegmentMin", x, ordered)
    r.check("UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMax UnsortedSegmentMin", x, unordered, count)
    rows, gradient = r.given([3, 1, 0, 3, 2], I32), r.x(3, 2)
    for kind in "Sum", "Mean", "SqrtN":
        r.check(f"SparseSegment{kind}", x, rows, ordered)
        r.check(f"SparseSegment{kind}WithNumSegments", x, rows, ordered, count)
        r.check(f"SparseSegment{kind}Grad", gradient, rows, ordered, 5)


@record
def ranks(r: Recorder) -> None:
    x, targets = r.distinct(4, 5), r.index(5, 4)
    r.check("TopKV2", x, 3)
    r.check("InTopK", x, targets, k=2)
    r.check("InTopKV2", x, targets, 3)
    for reverse in False, True:
        r.check("NthElement", x, 1, reverse=reverse)
    r.check("LowerBound UpperBound", r.given([[1, 3, 3, 7], [0, 2, 4, 4]]), r.given([[3, 0, 8], [4, 1, 2]]))


@record
def sets(r: Recorder) -> None:
    x, rows = r.index(5, 9), r.given([[1, 2], [3, 4], [1, 2], [1, 4]], I32)
    r.check("Unique UniqueWithCounts", x)
    r.check("UniqueV2 UniqueWithCountsV2", rows, [0])
    r.check("ListDiff", x, r.given([1, 3], I32))
    r.check("Bincount DenseBincount", x, 4, r.x(9))
    r.check("DenseBincount", r.index(4, 2, 5), 4, np.zeros(0, np.int32), binary_output=True)
    values = r.distinct(11)
    r.check("Bucketize", values, boundaries=[-1, 0, 0.6])
    r.check("HistogramFixedWidth", values, [-1.0, 1.0], 4)
