"""Reductions, scans, rankings, losses and matrix products."""

from .recorder import Recorder, fed, record

OTHERS = "ReduceProd ReduceMax ReduceMin ReduceMean ReduceSumSquare ReduceL1 ReduceL2 ReduceLogSumExp"


@record
def reductions(r: Recorder) -> None:
    cube, positive = r.x(2, 2, 2), r.above_zero(2, 3)
    r.check(f"ReduceSum {OTHERS}", 11, cube, axes=[-1, 0], keepdims=0)
    r.check(f"ReduceSum {OTHERS}", 18, cube, [-2])
    r.check("ReduceLogSum ReduceSum ReduceMean", 1, positive)
    r.check("ReduceLogSum", 18, positive, fed([-2]), keepdims=0)
    r.check("ReduceSum ReduceMax ReduceL1 ReduceSumSquare", 18, r.x(3), noop_with_empty_axes=1)
    r.check("ReduceSum", 13, cube, fed([], "i8"), keepdims=0)
    r.check("ReduceSum ReduceProd ReduceMean ReduceMax ReduceL1 ReduceL2", 18, r.x(2, 3, t="i4"), [1])
    r.check("ReduceSum ReduceProd ReduceMax ReduceL2 ReduceLogSumExp", 18, r.x(2, 0), [1])
    r.check("ReduceMax ReduceMin", 20, fed([[True, False], [False, False]]), [0])
    r.check("ReduceLogSumExp", 13, fed([[900, 901], [-900, -901]], "f8"), axes=[1])
    r.check("ReduceMean", 13, r.x(2, 3, t="f2"), axes=[0])
    r.check("ReduceSum", 13, r.x())


@record
def scans(r: Recorder) -> None:
    r.check("CumSum", 11, r.x(3, 2, t="i8"), fed(-2, "i4"), exclusive=1, reverse=1)
    r.check("CumSum", 14, r.x(2, 3), [1], reverse=1)
    r.check("CumSum", 14, r.x(2, 0), 1, exclusive=1)
    r.check("CumProd", 26, r.x(3, 2), -2, exclusive=1)
    r.check("LogCumSumExp", 29, r.x(2, 3, span=(-99, 99)), axis=-1)


@record
def softmax(r: Recorder) -> None:
    x = r.x(2, 2, 2)
    r.check("Softmax LogSoftmax Hardmax", (1, 13), x)
    r.check("Softmax LogSoftmax Hardmax", (11, 13), x, axis=-3)
    r.check("Softmax LogSoftmax", 13, fed([800, 801, -float("inf")], "f8"))
    r.check("Softmax", 13, r.x(0, 3))
    r.check("Hardmax", 13, fed([1.0, 3, 3]))


@record
def ranks(r: Recorder) -> None:
    tied = fed([[2, 5, 5, 2], [7, 1, 7, 1]], "i4")
    r.check("ArgMax ArgMin", 1, r.untied(3, 2))
    r.check("ArgMax ArgMin", 11, tied, axis=-1, keepdims=0)
    r.check("ArgMax ArgMin", 12, tied, axis=-1, select_last_index=1)
    r.check("TopK", 1, r.untied(3, 2), out="y at", k=2, axis=0)
    r.check("TopK", 10, r.untied(2, 4), fed([3]), out="y at")
    r.check("TopK", 11, tied, [3], out="y at", largest=0)
    r.check("TopK", 11, r.untied(2, 3, 2, t="f8"), [1], out="y at", axis=-2)
    r.check("TopK", 11, r.x(2, 3), [0], out="y at")


@record
def losses(r: Recorder) -> None:
    x, labels, weights = r.x(2, 3, 2), fed([[0, 2], [1, 2]]), r.above_zero(3)
    both = "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss"
    r.check(both, 12, x, labels, weights, ignore_index=1)
    r.check(both, 13, r.x(2, 3), fed([-100, 2], "i4"), ignore_index=-100, reduction="none")
    r.check("SoftmaxCrossEntropyLoss", 13, x, labels, out="y logs", reduction="sum")


@record
def products(r: Recorder) -> None:
    r.check("MatMul", 1, r.x(3), r.x(2, 3, 2))
    r.check("MatMul", 9, r.x(2, 1, 1, 3, t="i8"), r.x(2, 3, 2, t="i8"))
    r.check("MatMul", 13, r.x(2, 3, t="f8"), r.w(3, t="f8"))
    r.check("MatMul", 13, r.x(3, t="f2"), r.x(3, t="f2"))
    r.check("MatMul", 13, r.x(2, 0), r.x(0, 2))
    r.check("MatMul", 13, r.x(2, 1, 2), r.w(2, 19))
    r.check("Gemm", 7, r.x(3, 2), r.w(2, 3), r.x(2, 1), transA=1, transB=1, alpha=0.5, beta=-2.0)
    r.check("Gemm", 11, r.x(1, 3, t="f8"), r.x(3, 2, t="f8"), alpha=2.0)
    r.check("Gemm", 13, r.x(2, 0), r.x(0, 2), r.x(2), beta=0.5)
    r.check("GroupedMatMul", 29, r.x(2, 3), r.w(3, 2, 3), fed([[2, 0], [2, 2]]), r.x(3, 2), transB=1)
    r.check("Einsum", 12, r.x(2, 3), r.x(3, 2), equation="ba,ac")
    r.check("Einsum", 12, r.x(2, 2, 2, t="i8"), equation="iji->j")
    r.check("Einsum", 12, r.x(2, 1, 3), r.x(1, 2, 3), equation="...i, ...i -> ...")
    r.check("Einsum", 12, r.x(2), r.x(2, 3), r.x(3), equation="i,ij,j->")
    r.check("Einsum", 12, r.x(2, 3), equation="aB->Ba")
    r.check("Det", 11, r.x(2, 3, 3))
    r.check("Det", 22, fed([[0.0, 2], [3, 1]]))
