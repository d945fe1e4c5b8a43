"""As much of the C API, through ctypes, as the tools and the benchmarks share."""

import ctypes
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

DTYPES = {
    1: "float32", 2: "float64", 3: "int32", 4: "uint8", 5: "int16", 6: "int8", 8: "complex64", 9: "int64",
    10: "bool", 17: "uint16", 18: "complex128", 19: "float16", 22: "uint32", 23: "uint64",
}  # fmt: skip
CODES = {name: code for code, name in DTYPES.items()}


class View(ctypes.Structure):
    _fields_ = [
        ("data", ctypes.c_void_p),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("rank", ctypes.c_int32),
        ("dtype", ctypes.c_int32),
    ]

    @classmethod
    def of(cls, array: np.ndarray) -> "View":
        if not array.flags.c_contiguous:
            raise ValueError("a view is row-major")
        return cls(array.ctypes.data, (ctypes.c_int64 * array.ndim)(*array.shape), array.ndim, CODES[array.dtype.name])

    def copy(self) -> np.ndarray:
        array = np.empty(self.shape[: self.rank], DTYPES[self.dtype])
        ctypes.memmove(array.ctypes.data, self.data, array.nbytes)
        return array


class Failure(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Library:
    def __init__(self, path: Path) -> None:
        self.c = ctypes.CDLL(str(path.resolve()))
        self.c.gs_last_error.restype = ctypes.c_char_p

    def call(self, name: str, *arguments: object) -> None:
        converted = [str(value).encode() if isinstance(value, (str, Path)) else value for value in arguments]
        if status := getattr(self.c, name)(*converted):
            raise Failure(status, self.c.gs_last_error().decode())

    @contextmanager
    def imported(self, model: Path) -> Iterator[ctypes.c_int64]:
        state = ctypes.c_int64()
        self.call("gs_state_create", ctypes.byref(state))
        try:
            self.call("gs_import_file", state, model)
            yield state
        finally:
            self.call("gs_state_destroy", state)

    def plan(
        self,
        state: ctypes.c_int64,
        feeds: Iterable[str],
        fetches: Sequence[str],
        targets: Iterable[str] = (),
        signature: str | None = None,
    ) -> "Plan":
        plan = ctypes.c_int64()
        self.call("gs_plan_create", state, ctypes.byref(plan))
        if signature:
            self.call("gs_plan_use_signature", plan, signature)
        for call, names in ("gs_plan_feed", feeds), ("gs_plan_fetch", fetches), ("gs_plan_target", targets):
            for name in names:
                self.call(call, plan, name)
        return Plan(self, plan, (View * len(fetches))())


@dataclass
class Plan:
    library: Library
    id: ctypes.c_int64
    outputs: ctypes.Array[View]

    def _arguments(self, inputs: Sequence[np.ndarray]) -> tuple:
        views = (View * len(inputs))(*map(View.of, inputs))
        return self.id, views, ctypes.c_int64(len(inputs)), self.outputs, ctypes.c_int64(len(self.outputs))

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        self.library.call("gs_plan_run", *self._arguments(inputs))
        return [view.copy() for view in self.outputs]

    def bound(self, inputs: Sequence[np.ndarray]) -> Callable[[], int]:
        """A run with nothing left to convert, for timing. The caller keeps `inputs` alive."""
        return partial(self.library.c.gs_plan_run, *self._arguments(inputs))
