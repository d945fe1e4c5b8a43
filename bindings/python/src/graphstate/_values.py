"""Dtypes, shapes and values, between NumPy's forms and the C API's."""

import ctypes
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _arrays, c
from ._calls import Function, int64s, result

Array = NDArray[Any]
Shape = tuple[int | None, ...] | None
"""None stands for a size, or a rank, that is not known."""


class Type(NamedTuple):
    """What is known of a tensor before a run. The dtype is None if no array can hold it, or if it is not known."""

    dtype: np.dtype[Any] | None
    shape: Shape


class _Dtypes(dict[int, np.dtype[Any]]):
    def __missing__(self, code: int) -> np.dtype[Any]:
        if code != c.GS_BFLOAT16:
            raise c.Error(c.GS_ERROR_DTYPE, f"no array holds dtype number {code}")
        try:
            import ml_dtypes
        except ImportError:
            raise c.Error(c.GS_ERROR_DTYPE, "NumPy lacks bfloat16: install ml-dtypes") from None
        return self.setdefault(code, np.dtype(ml_dtypes.bfloat16))


class _Codes(dict[np.dtype[Any], int]):
    def __missing__(self, dtype: np.dtype[Any]) -> int:
        if dtype.name != "bfloat16":
            raise c.Error(c.GS_ERROR_DTYPE, f"the library has no dtype {dtype}")
        return self.setdefault(dtype, c.GS_BFLOAT16)


_NUMBERS = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128"
DTYPES = _Dtypes({getattr(c, f"GS_{name.upper()}"): np.dtype(name) for name in _NUMBERS.split()})
DTYPES[c.GS_STRING] = np.dtype(object)
CODES = _Codes({dtype: code for code, dtype in DTYPES.items()})


def code_of(dtype: DTypeLike) -> int:
    if isinstance(dtype, str) and dtype == "bfloat16":
        return int(c.GS_BFLOAT16)
    return int(c.GS_STRING) if np.dtype(dtype).kind in "STU" else CODES[np.dtype(dtype)]


def dtype_of(code: int) -> np.dtype[Any] | None:
    try:
        return DTYPES[code]
    except c.Error:
        return None


class Views:
    """An argument of type `const gs_view *`. It keeps its arrays alive."""

    def __init__(self, values: Iterable[ArrayLike]) -> None:
        self._as_parameter_, *self.arrays = _arrays.views(tuple(values), CODES)

    def structs(self) -> list[Any]:
        """A `gs_view` for each, which is valid while this object lives."""
        return list((c.gs_view * len(self.arrays)).from_buffer_copy(self._as_parameter_))


def copy_of(view: Any) -> Array:
    """A copy of what a `gs_view` shows."""
    return _arrays.copies(ctypes.addressof(view), 1, DTYPES)[0]


def sizes_of(shape: Sequence[int | None] | None) -> tuple[Any, int]:
    """The arguments (sizes, rank)."""
    return (None, -1) if shape is None else int64s(-1 if size is None else size for size in shape)


def read_shape(function: Function, *arguments: object) -> Shape:
    sizes = (ctypes.c_int64 * c.GS_MAX_RANK)()
    rank = result(function, *arguments, sizes, len(sizes))
    return None if rank < 0 else tuple(None if size < 0 else size for size in sizes[:rank])


def read_type(function: Function, *arguments: object) -> Type:
    code = ctypes.c_int32()
    shape = read_shape(function, *arguments, ctypes.byref(code))
    return Type(dtype_of(code.value), shape)


def read_value(info: Function, copy: Function, *key: object) -> Array:
    """A value that one function describes and another copies. If another thread changes its type, it is read again."""

    def describe() -> tuple[int, int, Shape]:
        code, size = ctypes.c_int32(), ctypes.c_int64()
        shape = read_shape(info, *key, ctypes.byref(code), ctypes.byref(size))
        return code.value, size.value, shape

    while True:
        code, size, shape = described = describe()
        buffer = np.zeros(size, np.uint8)
        try:
            copy(*key, buffer.ctypes.data, size)
        except c.Error:
            if describe() == described:
                raise
            continue
        if describe() == described:
            sizes, rank = sizes_of(shape)
            return copy_of(c.gs_view(buffer.ctypes.data, ctypes.addressof(sizes), rank, code))
