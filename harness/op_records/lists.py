"""Lists, optionals, stacks and TensorFlow 1's arrays."""

from typing import Any

import numpy as np
import tensorflow as tf

from ..generate.builder import F32, I32, I64, Tensor, after
from .recorder import Recorder, allow_retired_ops, op, record


@record
def tensor_lists(r: Recorder) -> None:
    rows, row, shape, floats = r.x(3, 2), r.x(2), tf.constant([2]), {"element_dtype": F32}
    full, order = op("TensorListFromTensor", rows, shape), r.given([2, 0, 1], I32)

    def stacked(items: Tensor) -> Tensor:
        return op("TensorListStack", items, shape, **floats)

    r.check("TensorListLength", full)
    r.check("TensorListElementShape", full, shape_type=I32)
    r.check("TensorListGetItem", full, r.given(1, I32), shape, **floats)
    r.step(op("TensorListGetItem", full, r.given(3, I32), shape, **floats), error=True)
    r.check("TensorListGather", full, order, shape, **floats)
    r.step(stacked(op("TensorListSetItem", op("TensorListReserve", shape, 3, **floats), 1, row)))
    r.step(stacked(op("TensorListPushBack", op("EmptyTensorList", shape, -1, **floats), row)))
    rest, last = op("TensorListPopBack", full, shape, **floats)
    r.step(stacked(rest), last)
    r.step([stacked(op("TensorListResize", full, size)) for size in (2, 4)])
    r.step(stacked(op("TensorListScatter", rows, order, shape)))
    r.step(stacked(op("TensorListScatterV2", rows, order, shape, 4)))
    r.step(stacked(op("TensorListScatterIntoExistingList", full, r.x(1, 2), [1])))
    r.step(stacked(op("TensorListConcatLists", full, rest, **floats)))
    ragged = op("TensorListSplit", rows, [-1, 2], r.given([2, 1], I64))
    r.check("TensorListConcat", ragged, **floats)
    r.check("TensorListConcatV2", ragged, [-1, 2], np.zeros(0, np.int64), **floats)


@record
def optionals(r: Recorder) -> None:
    some, none = op("OptionalFromValue", [r.x(2), r.x(t=I32)]), op("OptionalNone")
    r.check("OptionalHasValue", some)
    r.check("OptionalHasValue", none)
    r.check("OptionalGetValue", some, output_types=[F32, I32], output_shapes=[[2], []])
    r.step(op("OptionalGetValue", none, output_types=[F32], output_shapes=[[2]]), error=True)


def check_stack(r: Recorder, version: str, *size: int) -> None:
    stack = op(f"Stack{version}", *size, elem_type=F32)
    first = op(f"StackPush{version}", stack, r.x(2))
    second = after(first, lambda: op(f"StackPush{version}", stack, r.x(3)))
    top = after(second, lambda: op(f"StackPop{version}", stack, elem_type=F32))
    bottom = after(top, lambda: op(f"StackPop{version}", stack, elem_type=F32))
    r.step(first, top, bottom, after(bottom, lambda: op(f"StackClose{version}", stack)))


@record
def stacks(r: Recorder) -> None:
    check_stack(r, "")
    check_stack(r, "V2", -1)


def check_array(r: Recorder, version: str) -> None:
    def array_op(name: str, *inputs: Any, **attrs: Any) -> Any:
        return op(f"TensorArray{name}{version}", *inputs, **attrs)

    def new(size: int) -> tuple[Tensor, Tensor]:
        """A handle, and the flow that orders its uses."""
        made = array_op("", size, dtype=F32, clear_after_read=False)
        return made if version == "V3" else (made, tf.constant(0.0))

    rows, row, one = r.x(3, 2), r.x(2), tf.constant(1)
    array, flow = new(4)
    flow = array_op("Write", array, one, row, array_op("Scatter", array, r.given([3, 0, 2], I32), rows, flow))
    results = [
        array_op("Read", array, one, flow, dtype=F32),
        array_op("Gather", array, [2, 1, 3], flow, dtype=F32),
        array_op("Size", array, flow),
    ]
    r.step(results, after(results, lambda: array_op("Close", array)))

    # The writes to an array of gradients add up.
    made = array_op("Grad", array, flow, source="gradients")
    gradients, summed = made if version == "V3" else (made, flow)
    for _ in range(2):
        summed = array_op("Write", gradients, one, r.like(row), summed)
    r.step(array_op("Read", gradients, one, summed, dtype=F32))
    if version == "V3":
        gradients, summed = op("TensorArrayGradWithShape", array, flow, [3], source="batched")
        r.step(array_op("Gather", gradients, [0, 1], array_op("Write", gradients, one, rows, summed), dtype=F32))

    array, flow = new(2)
    r.step(array_op("Concat", array, array_op("Split", array, rows, r.given([2, 1], I64), flow), dtype=F32))


@record
def arrays(r: Recorder) -> None:
    check_array(r, "V3")


@record
def retired_arrays(r: Recorder) -> None:
    allow_retired_ops()
    check_array(r, "V2")
