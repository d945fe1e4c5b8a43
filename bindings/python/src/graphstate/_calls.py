"""The C API's conventions for text, lists, results and ids."""

import ctypes
import os
import weakref
from collections.abc import Callable, Iterable
from typing import Any, Self

from . import c

Function = Callable[..., int]
PathLike = str | os.PathLike[str]


def text(value: PathLike) -> bytes:
    encoded = os.fspath(value).encode()
    if b"\0" in encoded:
        raise c.Error(c.GS_ERROR_INVALID_ARGUMENT, f"{value!r} holds a NUL")
    return encoded


def counted(kind: Any, values: Iterable[object]) -> tuple[Any, int]:
    """A C array, and its count."""
    items = list(values)
    return (kind * len(items))(*items), len(items)


def int64s(values: Iterable[int]) -> tuple[Any, int]:
    return counted(ctypes.c_int64, values)


def several(values: Iterable[Any]) -> list[Any]:
    """Refuses a name in place of a list of names, which would count as its letters."""
    if isinstance(values, str):
        raise TypeError(f"a list is due, such as [{values!r}]")
    return list(values)


def texts(values: Iterable[str]) -> tuple[Any, int]:
    return counted(ctypes.c_char_p, map(text, several(values)))


def result(function: Function, *arguments: object, kind: Any = ctypes.c_int64) -> int:
    """The number that a function writes through its last parameter."""
    value = kind()
    function(*arguments, ctypes.byref(value))
    return int(value.value)


def flag(function: Function, *arguments: object) -> bool:
    return bool(result(function, *arguments, kind=ctypes.c_int32))


def listed(function: Function, *arguments: object, kind: Any = ctypes.c_int64) -> Any:
    """What a function writes through (buffer, capacity, length): `bytes` if they are characters, and else a list."""
    buffer = (kind * (result(function, *arguments, None, 0) + 1))()
    return buffer[: result(function, *arguments, buffer, len(buffer))]


def string(function: Function, *arguments: object) -> str:
    return str(listed(function, *arguments, kind=ctypes.c_char), errors="replace")


def names(function: Function, *arguments: object) -> list[str]:
    return string(function, *arguments).split("\0")[:-1]


def named_constant(prefix: str, name: str) -> int:
    """`GS_LIMIT_MEMORY`, for the prefix `GS_LIMIT_` and the name `memory`."""
    choices = {key.removeprefix(prefix).lower(): value for key, value in vars(c).items() if key.startswith(prefix)}
    if name not in choices:
        raise c.Error(c.GS_ERROR_INVALID_ARGUMENT, f"{name!r} is none of {', '.join(choices)}")
    return int(choices[name])


def _destroy(destroy: Function, id: int, _owner: object) -> None:
    try:
        destroy(id)
    except c.Error as error:
        if error.status != c.GS_ERROR_INVALID_ID:
            raise


class Handle:
    """Owns an id, until `close`, the end of a `with` block, or the garbage collector. Later calls raise `Error`."""

    def __init__(self, id: int, destroy: Function, owner: object = None) -> None:
        self.id = id
        """For the functions of `graphstate.c`."""
        self._destroy = weakref.finalize(self, _destroy, destroy, id, owner)
        # A daemon thread may still be using it then.
        self._destroy.atexit = False

    def close(self) -> None:
        self._destroy()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> str:
        raise TypeError(f"a {type(self).__name__} cannot be copied or pickled; fork the state, or save it")
