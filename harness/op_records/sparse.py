"""Sparse and ragged tensors."""

from typing import Any

import numpy as np
import tensorflow as tf

from ..generate.builder import F32, F64, I32, I64, Tensor
from .recorder import Recorder, op, record

ORDERED = [[0, 1], [0, 3], [2, 0], [2, 1], [2, 2], [4, 3]]
SHUFFLED = [[2, 1], [0, 3], [4, 3], [2, 0], [0, 1], [2, 2]]
OTHER = [[0, 0], [0, 3], [2, 1], [3, 2]]
NONE = np.zeros((0, 2))
SHAPE = [5, 4]


def sparse(r: Recorder, indices: Any, t: tf.DType = F32, span: Any = None, shape: Any = SHAPE) -> list[Tensor]:
    return [r.given(indices, I64), r.x(len(indices), t=t, span=span), r.given(shape, I64)]


def long(value: Any) -> Tensor:
    return tf.constant(value, I64)


@record
def arranging(r: Recorder) -> None:
    for indices in SHUFFLED, NONE:
        x = sparse(r, indices)
        r.check("SparseReshape", x[0], x[2], [2, -1, 2])
        r.check("SparseReorder", *x)
        r.check("SparseFillEmptyRows", *x, 7.0)
        r.check("SparseSlice", *x, [1, 1], [9, 2])
    x, y = sparse(r, ORDERED, I32), sparse(r, OTHER, I32)
    r.check("SparseFillEmptyRows", x[0], x[1], long([6, 4]), 7)
    for axis in 0, -1:
        r.check("SparseConcat", *map(list, zip(x, y, strict=True)), concat_dim=axis)
        r.check("SparseSplit", axis, *x, num_split=3)
    r.check("RaggedFillEmptyRows", r.given([1, 1, 3], I64), r.x(3), 5, 7.0)
    r.step(op("SparseReshape", x[0], x[2], [3, -1]), error=True)
    r.step(op("SparseFillEmptyRows", x[0], x[1], r.given([3, 4], I64), 7), error=True)


@record
def arithmetic(r: Recorder) -> None:
    x = sparse(r, SHUFFLED)
    r.check("SparseTensorDenseMatMul", *x, r.x(4, 3))
    r.check("SparseTensorDenseMatMul", *sparse(r, NONE), r.x(4, 3))
    for t in F64, tf.complex64:
        r.check("SparseTensorDenseMatMul", *sparse(r, SHUFFLED, t), r.x(2, 5, t=t), adjoint_a=True, adjoint_b=True)
    r.check("SparseMatMul", r.x(3, 2), r.x(3, 2), transpose_a=True, a_is_sparse=True)
    r.check("SparseTensorDenseAdd", *x, r.x(5, 4))
    for shape in (5, 1), (4,), ():
        r.check("SparseDenseCwiseAdd SparseDenseCwiseMul SparseDenseCwiseDiv", *x, r.x(*shape, span=(1, 2)))
    x = sparse(r, ORDERED)
    for y in sparse(r, OTHER), sparse(r, NONE):
        r.check("SparseAdd", *x, *y, 1.0)
        r.check("SparseSparseMaximum SparseSparseMinimum", *x, *y)
    r.step(op("SparseTensorDenseMatMul", *sparse(r, [[1, 4]]), r.x(4, 3)), error=True)


@record
def reductions(r: Recorder) -> None:
    names = "SparseReduceSum SparseReduceMax SparseReduceSumSparse SparseReduceMaxSparse"
    x = sparse(r, SHUFFLED)
    r.check(names, *x, [0])
    r.check(names, *x, [-1], keep_dims=True)
    r.check(names, *x, [0, 1])
    r.check("SparseReduceSum", *sparse(r, NONE), [1])
    r.check("SparseSoftmax", *sparse(r, ORDERED))


@record
def counts(r: Recorder) -> None:
    x, splits = sparse(r, ORDERED, I64, (0, 4)), r.given([0, 2, 2, 6], I64)
    none = tf.zeros([0])
    for weights, binary in (r.x(6), False), (none, False), (none, True):
        r.check("SparseBincount", *x, long(4), weights, binary_output=binary)
        r.check("RaggedBincount", splits, x[1], long(4), weights, binary_output=binary)
        r.check("SparseCountSparseOutput", *x, weights, binary_output=binary, maxlength=3)
        r.check("RaggedCountSparseOutput", splits, x[1], weights, binary_output=binary, minlength=7)
    r.check("SparseBincount", *sparse(r, [[0], [2], [3]], I32, (0, 2), [5]), 4, none)
    for shape in (5,), (2, 4):
        r.check("DenseCountSparseOutput", r.index(3, *shape), r.x(*shape), binary_output=False)


@record
def sets(r: Recorder) -> None:
    x, y = sparse(r, ORDERED, I32, (0, 2)), sparse(r, OTHER, I32, (0, 2))
    for name in "a-b", "b-a", "intersection", "union":
        r.check("DenseToDenseSetOperation", r.index(5, 2, 2, 3), r.index(5, 2, 2, 4), set_operation=name)
    r.check("DenseToSparseSetOperation", r.index(3, 5, 2), *x, set_operation="a-b")
    r.check("SparseToSparseSetOperation", *x, *y, set_operation="union")
    r.check("SetSize", *x)
    for normalize in False, True:
        r.check("EditDistance", *x, *y, normalize=normalize)


@record
def ragged(r: Recorder) -> None:
    outer, inner, values = r.given([0, 2, 2, 3], I64), r.given([0, 3, 4, 5], I64), r.x(5, 2)
    ids = r.given([0, 0, 0, 1, 2], I64)
    for shape in -1, [-1, 1, 4, 2], [4, -1, 2, -1]:
        for parts, kinds in (
            ([outer, inner], ["ROW_SPLITS", "ROW_SPLITS"]),
            ([long(3), r.given([0, 0, 2], I64), ids], ["FIRST_DIM_SIZE", "VALUE_ROWIDS", "VALUE_ROWIDS"]),
        ):
            r.check("RaggedTensorToTensor", long(shape), values, [7.0, 8.0], parts, row_partition_types=kinds)
    r.check("RaggedTensorToSparse", [outer, inner], values)
    r.check("RaggedGather", [outer, inner], values, r.given([[2, 0], [1, 0]], I32), OUTPUT_RAGGED_RANK=3)
    r.check("RaggedGather", [r.given([0, 1, 5], I32)], values, r.given([1, 1, 0], I64), OUTPUT_RAGGED_RANK=1)
    r.check("RaggedRange", r.given([0, 5, 9], I32), 5, r.given([2, 1, -3], I32))
    r.check("RaggedRange", 0.5, r.given([2, -1]), 0.4, Tsplits=I32)
    r.step(op("RaggedGather", [inner], values, r.given([3], I32), OUTPUT_RAGGED_RANK=1), error=True)


@record
def mapped_rows(r: Recorder) -> None:
    rows = tf.RaggedTensor.from_row_splits(r.x(5), r.each([0, 3, 3, 5], [0, 1, 5], t=I64), validate=False)
    inner = tf.RaggedTensor.from_row_splits(r.x(5), r.given([0, 3, 4, 5], I64), validate=False)
    nested = tf.RaggedTensor.from_row_splits(inner, r.given([0, 1, 3], I64), validate=False)
    sums = tf.map_fn(tf.cumsum, rows)
    for _ in range(2):
        r.step(sums.values, sums.row_splits)
    doubled = tf.map_fn(lambda x: x * 2, nested)
    r.step(doubled.flat_values, doubled.nested_row_splits)
    scaled = tf.map_fn(lambda row: row * 2.0, tf.SparseTensor(*sparse(r, ORDERED)))
    r.step(scaled.indices, scaled.values, scaled.dense_shape)
