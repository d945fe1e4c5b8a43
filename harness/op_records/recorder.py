"""What a record's function builds its graph and its steps with."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from ..generate.builder import F32, Builder, Shape, Tensor, v1
from ..generate.record import Array

WIDE = 19
"""A count of elements that fills the widest vector, and leaves a tail."""


def op(name: str, *inputs: Any, **attrs: Any) -> Any:
    """The outputs of a new node, or the node if it has none. Inputs that are not tensors become constants."""
    function = getattr(tf.raw_ops, name)
    # Its inputs come first, and it takes only keywords.
    return function(**dict(zip(inspect.signature(function).parameters, inputs, strict=False)), **attrs)


def allow_retired_ops() -> None:
    """Gives the graph a version from before TensorFlow retired any op."""
    tf.import_graph_def(v1.GraphDef(versions={"producer": 2}))


@dataclass(frozen=True)
class Variable:
    handle: Tensor
    value: Tensor
    initialiser: tf.Operation


def variable(start: Array, resource: bool) -> Variable:
    if resource:
        name = v1.get_default_graph().unique_name("variable")
        handle = op("VarHandleOp", dtype=start.dtype, shape=start.shape, shared_name=name)
        return Variable(handle, op("ReadVariableOp", handle, dtype=start.dtype), op("AssignVariableOp", handle, start))
    handle = op("VariableV2", dtype=start.dtype, shape=start.shape)
    return Variable(handle, op("Identity", handle), op("Assign", handle, start).op)


class Recorder(Builder):
    def array(self, shape: Shape, t: tf.DType = F32, span: tuple[float, float] | None = None) -> Array:
        """Floats have two decimals, which keeps the records short."""
        if t.is_complex:
            real, imaginary = (self.array(shape, t.real_dtype, span) for _ in range(2))
            return np.asarray(real + 1j * imaginary, t.as_numpy_dtype)
        if t.is_floating:
            return np.asarray(super().array(shape, tf.float64, span).round(2), t.as_numpy_dtype)
        return super().array(shape, t, span)

    def given(self, value: Any, t: tf.DType = F32) -> Tensor:
        """An input that always holds `value`."""
        return self.source(t, np.shape(value), lambda _: value)

    def texts(self, value: Any) -> Tensor:
        """An input that always holds these strings, as UTF-8 unless they are bytes."""
        return self.given(tf.make_ndarray(tf.make_tensor_proto(value, tf.string)), tf.string)

    def fails(self, name: str, *inputs: Any, **attrs: Any) -> None:
        self.step(op(name, *inputs, **attrs), error=True)

    def distinct(self, *shape: int) -> Tensor:
        """An input without ties."""
        count = int(np.prod(shape))
        return self.among(list((np.arange(count) - count // 2) / 4), *shape)

    def like(self, tensor: Tensor) -> Tensor:
        return self.x(*tensor.shape, t=tensor.dtype)

    def check(self, names: str, *inputs: Any, **attrs: Any) -> None:
        """A step for each of these ops, which fetches all its outputs."""
        for name in names.split():
            self.step(op(name, *inputs, **attrs))


@dataclass(frozen=True)
class Record:
    build: Callable[[Recorder], None]
    functional: bool


RECORDS: list[Record] = []


def record(build: Callable[[Recorder], None]) -> None:
    """Registers a graph, which goes in the file that has its module's name."""
    RECORDS.append(Record(build, functional=True))


def record_with_frames(build: Callable[[Recorder], None]) -> None:
    """As `record`, with TensorFlow 1's control flow."""
    RECORDS.append(Record(build, functional=False))
