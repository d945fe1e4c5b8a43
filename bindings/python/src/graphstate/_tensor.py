"""A tensor of a graph."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from . import c
from ._attrs import read_attr
from ._calls import Function, Handle, int64s, listed, names, string
from ._values import Array, Type, read_type


@dataclass(frozen=True, repr=False)
class Tensor:
    """A tensor of a state's graph. A node's first output also stands for the node."""

    state: Handle = field(compare=False)
    id: int

    def __repr__(self) -> str:
        return f"<Tensor {self.name}>"

    @property
    def name(self) -> str:
        """As `node:index`, or as an ONNX file has it."""
        return string(c.gs_tensor_name, self.state.id, self.id)

    @property
    def type(self) -> Type:
        return read_type(c.gs_tensor_type, self.state.id, self.id)

    @property
    def node_name(self) -> str:
        return string(c.gs_node_name, self.state.id, self.id)

    @property
    def op(self) -> str:
        return string(c.gs_node_op, self.state.id, self.id)

    @property
    def inputs(self) -> list["Tensor"]:
        return tensors(self.state, c.gs_node_inputs, self.id)

    @property
    def controls(self) -> list["Tensor"]:
        """The nodes that its node waits for."""
        return tensors(self.state, c.gs_node_controls, self.id)

    @property
    def outputs(self) -> list["Tensor"]:
        """All the outputs of its node."""
        return tensors(self.state, c.gs_node_outputs, self.id)

    @property
    def attr_names(self) -> list[str]:
        """The attributes that are set on its node."""
        return names(c.gs_node_attr_list, self.state.id, self.id)

    def attr(self, name: str) -> Any:
        """An attribute of its node, or the op's default."""
        return read_attr(self.state.id, self.id, name)

    def value(self) -> Array:
        """The numbers of a tensor that was computed eagerly, of a constant, or of one that needs no placeholder."""
        dtype, shape = self.type
        sizes = [size for size in shape or () if size is not None]
        if dtype is None or dtype.hasobject or tuple(sizes) != shape:
            raise c.Error(c.GS_ERROR_UNSUPPORTED, f"{self.name} is not numbers of a known shape; fetch it with a plan")
        array = np.empty(sizes, dtype)
        c.gs_tensor_copy(self.state.id, self.id, array.ctypes.data, array.nbytes)
        return array


def tensors(state: Handle, function: Function, *arguments: object) -> list[Tensor]:
    """Those that a function on a state lists."""
    return [Tensor(state, id) for id in listed(function, state.id, *arguments)]


def ids(values: Iterable[Tensor]) -> tuple[Any, int]:
    return int64s(tensor.id for tensor in values)
