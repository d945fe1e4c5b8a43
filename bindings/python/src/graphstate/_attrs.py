"""An op's attributes, from Python's values and back."""

import ctypes
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import c
from ._calls import Handle, counted, int64s, listed, result, string, text, texts
from ._values import Shape, Views, code_of, dtype_of, read_shape, sizes_of


@dataclass(frozen=True)
class ShapeAttr:
    """Marks the value of an attribute as a shape, which would otherwise pass for a list of integers."""

    shape: Shape


def _kind(value: object) -> str:
    kinds: dict[str, Any] = {
        "bool": bool | np.bool_,
        "int": int | np.integer,
        "float": float | np.floating,
        "string": str,
        "type": np.dtype | type,
        "shape": ShapeAttr,
        "tensor": np.ndarray,
    }
    for kind, types in kinds.items():
        if isinstance(value, types):
            return kind
    raise TypeError(f"no attribute holds a {type(value).__name__}")


class Attrs(Handle):
    def __init__(self, values: Mapping[str, object]) -> None:
        super().__init__(result(c.gs_attrs_create), c.gs_attrs_destroy)
        for name, value in values.items():
            if isinstance(value, list | tuple):
                self._set_list(text(name), list(value))
            else:
                self._set(text(name), value)

    def _set(self, name: bytes, value: Any) -> None:
        match _kind(value):
            case "bool":
                c.gs_attrs_set_bool(self.id, name, bool(value))
            case "int":
                c.gs_attrs_set_int(self.id, name, value)
            case "float":
                c.gs_attrs_set_float(self.id, name, value)
            case "string":
                c.gs_attrs_set_string(self.id, name, text(value))
            case "type":
                c.gs_attrs_set_type(self.id, name, code_of(value))
            case "shape":
                c.gs_attrs_set_shape(self.id, name, *sizes_of(value.shape))
            case "tensor":
                c.gs_attrs_set_tensor(self.id, name, Views([value]))

    def _set_list(self, name: bytes, values: list[Any]) -> None:
        match sorted(set(map(_kind, values))):
            case ["bool"]:
                c.gs_attrs_set_bools(self.id, name, *counted(ctypes.c_int32, map(bool, values)))
            case [] | ["int"]:
                c.gs_attrs_set_ints(self.id, name, *int64s(values))
            case ["float"] | ["float", "int"]:
                c.gs_attrs_set_floats(self.id, name, *counted(ctypes.c_float, values))
            case ["string"]:
                c.gs_attrs_set_strings(self.id, name, *texts(values))
            case ["type"]:
                c.gs_attrs_set_types(self.id, name, *counted(ctypes.c_int32, map(code_of, values)))
            case ["shape"]:
                sizes, _ = sizes_of([size for value in values for size in value.shape or ()])
                ranks = counted(ctypes.c_int32, (sizes_of(value.shape)[1] for value in values))
                c.gs_attrs_set_shapes(self.id, name, sizes, *ranks)
            case ["tensor"]:
                c.gs_attrs_set_tensors(self.id, name, Views(values), len(values))
            case kinds:
                raise TypeError(f"the list {name.decode()} mixes {' and '.join(kinds)}")


def read_attr(state: int, node: int, name: str) -> Any:
    key = state, node, text(name)
    kind = ctypes.c_int32()
    count = result(c.gs_node_attr_kind, *key, ctypes.byref(kind))
    values: list[Any]
    match kind.value & ~c.GS_ATTR_LIST:
        case _ if count == 0:
            values = []
        case c.GS_ATTR_INT:
            values = listed(c.gs_node_attr_ints, *key)
        case c.GS_ATTR_BOOL:
            values = list(map(bool, listed(c.gs_node_attr_ints, *key)))
        case c.GS_ATTR_TYPE:
            values = list(map(dtype_of, listed(c.gs_node_attr_ints, *key)))
        case c.GS_ATTR_FLOAT:
            values = listed(c.gs_node_attr_floats, *key, kind=ctypes.c_float)
        case c.GS_ATTR_STRING | c.GS_ATTR_FUNCTION:
            values = [string(c.gs_node_attr_string, *key, index) for index in range(count)]
        case c.GS_ATTR_SHAPE:
            values = [ShapeAttr(read_shape(c.gs_node_attr_shape, *key, index)) for index in range(count)]
        case _:
            raise c.Error(c.GS_ERROR_UNSUPPORTED, f'attribute "{name}" is a tensor; `value` reads a constant\'s')
    return values if kind.value & c.GS_ATTR_LIST else values[0]
