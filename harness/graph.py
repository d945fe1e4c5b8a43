"""Builds a graph through the C API."""

import ctypes
from collections.abc import Callable, Sequence
from ctypes import byref, c_double, c_int32, c_int64

import numpy as np

from .binding import CODES, Library, State, View

GS_OPTIMISER_GRADIENT_DESCENT = 0
GS_OPTIMISER_ADAM = 3


def ids(values: Sequence[int]) -> tuple[ctypes.Array[c_int64], c_int64]:
    return (c_int64 * len(values))(*values), c_int64(len(values))


class Graph(State):
    """A state's named graph. A tensor is its id."""

    def __init__(self, library: Library) -> None:
        super().__init__(library, library.state().id)

    def add(self, name: str, *arguments: object) -> int:
        return self.library.create(name, self.id, *arguments).value

    def op(self, op: str, *inputs: int, name: str = "", **integers: int) -> int:
        attrs = self.library.create("gs_attrs_create")
        for key, value in integers.items():
            self.library.call("gs_attrs_set_int", attrs, key, c_int64(value))
        tensor = self.add("gs_op_named", name, op, *ids(inputs), attrs)
        self.library.call("gs_attrs_destroy", attrs)
        return tensor

    def outputs(self, node: int, count: int) -> list[int]:
        tensors, capacity = ids([0] * count)
        self.call("gs_node_outputs", c_int64(node), tensors, capacity, byref(c_int64()))
        return list(tensors)

    def constant(self, value: np.ndarray | np.generic) -> int:
        array = np.asarray(value)
        return self.add("gs_constant", "", byref(View.of(array)))

    def placeholder(self, name: str, like: np.ndarray) -> int:
        return self.add("gs_placeholder", name, CODES[like.dtype.name], ids(like.shape)[0], c_int32(like.ndim))

    def repeat(self, trips: int, starts: list[int], body: Callable[..., list[int]]) -> list[int]:
        variables, count = ids([self.constant(np.int32(0)), *starts])
        self.call("gs_while_begin", variables, count, variables)
        self.call("gs_while_condition", c_int64(self.op("Less", variables[0], self.constant(np.int32(trips)))))
        results = [self.op("AddV2", variables[0], self.constant(np.int32(1))), *body(*variables)]
        self.call("gs_block_end", "", *ids(results), variables, None)
        return variables[1:]

    def variable(self, name: str, value: np.ndarray, trainable: bool) -> int:
        return self.add("gs_variable_create_from", name, byref(View.of(value)), trainable)

    def minimise(self, loss: int, rate: int, kind: int = GS_OPTIMISER_ADAM) -> None:
        """Adds `train`, a step of that optimiser."""
        optimiser = (c_double * 32)()  # Room for a gs_optimiser.
        self.library.call("gs_optimiser_init", kind, c_int64(rate), optimiser)
        self.add("gs_minimise", optimiser, c_int64(loss), *ids([]))
