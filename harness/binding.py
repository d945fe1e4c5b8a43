"""The part of the C API that the checks and the benchmarks call, through ctypes."""

import ctypes
import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

# TensorFlow's DataType numbers.
DTYPES = {
    1: "float32", 2: "float64", 3: "int32", 4: "uint8", 5: "int16", 6: "int8", 8: "complex64", 9: "int64",
    10: "bool", 17: "uint16", 18: "complex128", 19: "float16", 22: "uint32", 23: "uint64",
}  # fmt: skip
CODES = {name: code for code, name in DTYPES.items()}
STRING = 7
BFLOAT16 = 14  # NumPy lacks it.

# Statuses.
UNSUPPORTED, INTERNAL = 5, 99

Feedback = tuple[str, str, np.ndarray]
"""An output, the input that takes it on the next run, and that input's first value."""


class Timing(NamedTuple):
    """An output has `frames` frames along `axis` for every `fed`, and lags by at most `latency` of them."""

    axis: int | None
    frames: int
    fed: int
    latency: int


class String(ctypes.Structure):
    _fields_ = [("data", ctypes.c_void_p), ("length", ctypes.c_int64)]


class View(ctypes.Structure):
    _fields_ = [
        ("data", ctypes.c_void_p),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("rank", ctypes.c_int32),
        ("dtype", ctypes.c_int32),
    ]

    @classmethod
    def of(cls, array: np.ndarray) -> Self:
        """A view of numbers, or of an array of `bytes`. The caller keeps `array` alive."""
        if not array.flags.c_contiguous:
            raise ValueError("a view is row-major")
        shape = (ctypes.c_int64 * array.ndim)(*array.shape)
        if array.dtype != object:
            return cls(array.ctypes.data, shape, array.ndim, CODES[array.dtype.name])
        strings = [String(ctypes.cast(text, ctypes.c_void_p), len(text)) for text in array.flat]
        return cls(ctypes.cast((String * array.size)(*strings), ctypes.c_void_p), shape, array.ndim, STRING)

    def copy(self) -> np.ndarray:
        shape = [self.shape[axis] for axis in range(self.rank)]
        if self.dtype == STRING:
            strings = ctypes.cast(self.data, ctypes.POINTER(String))
            texts = [ctypes.string_at(strings[n].data, strings[n].length) for n in range(math.prod(shape))]
            return np.array(texts, object).reshape(shape)
        array = np.empty(shape, DTYPES[self.dtype])
        if array.nbytes:
            ctypes.memmove(array.ctypes.data, self.data, array.nbytes)
        return array


def views_of(arrays: Sequence[np.ndarray]) -> ctypes.Array[View]:
    return (View * len(arrays))(*map(View.of, arrays))


def counted(views: ctypes.Array[View]) -> tuple[ctypes.Array[View], ctypes.c_int64]:
    return views, ctypes.c_int64(len(views))


class Failure(Exception):
    """A call returned a status other than 0."""

    def __init__(self, function: str, status: int, message: str) -> None:
        super().__init__(f"{function}: status {status}: {message}")
        self.status = status


class Library:
    def __init__(self, path: Path) -> None:
        self.c = ctypes.CDLL(str(path.resolve()))
        self.c.gs_last_error.restype = ctypes.c_char_p

    def call(self, name: str, *arguments: object) -> None:
        converted = [str(value).encode() if isinstance(value, str | Path) else value for value in arguments]
        self.check(name, getattr(self.c, name)(*converted))

    def check(self, name: str, status: int) -> None:
        if status:
            raise Failure(name, status, self.c.gs_last_error().decode(errors="replace"))

    def create(self, name: str, *arguments: object) -> ctypes.c_int64:
        """The id that a function gives through its last parameter."""
        made = ctypes.c_int64()
        self.call(name, *arguments, ctypes.byref(made))
        return made

    def state(self) -> "State":
        return State(self, self.create("gs_state_create"))

    def load(self, model: Path) -> "State":
        state = self.state()
        state.call("gs_import_file", model)
        return state


class State:
    """A `with` block destroys it, and its plans."""

    def __init__(self, library: Library, state: ctypes.c_int64) -> None:
        self.library = library
        self.id = state

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.call("gs_state_destroy")

    def call(self, name: str, *arguments: object) -> None:
        self.library.call(name, self.id, *arguments)

    def fork(self) -> "State":
        return State(self.library, self.library.create("gs_state_fork", self.id))


class Plan:
    def __init__(
        self,
        state: State,
        feeds: Iterable[str],
        fetches: Sequence[str],
        targets: Iterable[str] = (),
        signature: str | None = None,
        threads: int = 1,
        feedback: Iterable[Feedback] = (),
    ) -> None:
        self.library = state.library
        self.id = self.library.create("gs_plan_create", state.id)
        self.outputs = (View * len(fetches))()
        if signature:
            self.library.call("gs_plan_use_signature", self.id, signature)
        if threads != 1:
            self.library.call("gs_plan_set_threads", self.id, ctypes.c_int32(threads))
        for function, names in ("gs_plan_feed", feeds), ("gs_plan_fetch", fetches), ("gs_plan_target", targets):
            for name in names:
                self.library.call(function, self.id, name)
        for output, name, start in feedback:
            self.library.call("gs_plan_feed_back", self.id, output, name, ctypes.byref(View.of(start)))

    def set_weights(self, dtype: str) -> None:
        code = BFLOAT16 if dtype == "bfloat16" else CODES[dtype]
        self.library.call("gs_plan_set_weights", self.id, ctypes.c_int32(code))

    def stream(self, feed: str, axis: int) -> None:
        self.library.call("gs_plan_stream", self.id, feed, ctypes.c_int32(axis))

    def set_greatest_shape(self, name: str, shape: Sequence[int]) -> None:
        sizes = (ctypes.c_int64 * len(shape))(*shape)
        self.library.call("gs_plan_set_greatest_shape", self.id, name, sizes, ctypes.c_int32(len(shape)))

    def prepare_up_to(self, inputs: Sequence[np.ndarray]) -> bool:
        """Whether no run on inputs up to these shapes will allocate."""
        size, allocation_free = ctypes.c_int64(), ctypes.c_int32()
        results = ctypes.byref(size), ctypes.byref(allocation_free)
        self.library.call("gs_plan_prepare_up_to", self.id, *counted(views_of(inputs)), *results)
        return bool(allocation_free.value)

    def timing(self, output: int) -> Timing:
        axis, counts = ctypes.c_int32(), [ctypes.c_int64() for _ in range(3)]
        results = ctypes.byref(axis), *map(ctypes.byref, counts)
        self.library.call("gs_stream_timing", self.id, ctypes.c_int64(output), *results)
        return Timing(None if axis.value < 0 else axis.value, *(count.value for count in counts))

    def lend(self, inputs: ctypes.Array[View]) -> None:
        """Runs, and leaves the results in `outputs` uncopied."""
        self.library.call("gs_plan_run", self.id, *counted(inputs), *counted(self.outputs))

    def copies(self) -> list[np.ndarray]:
        return [view.copy() for view in self.outputs]

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        self.lend(views_of(inputs))
        return self.copies()

    def finish(self) -> list[np.ndarray]:
        self.library.call("gs_stream_finish", self.id, *counted(self.outputs))
        return self.copies()

    def reset(self) -> None:
        self.library.call("gs_stream_reset", self.id)

    def bound(self, inputs: Sequence[np.ndarray]) -> Callable[[], int]:
        """A run with nothing left to convert, for timing. The caller keeps `inputs` alive."""
        function, arguments = self.library.c.gs_plan_run, (self.id, *counted(views_of(inputs)), *counted(self.outputs))
        return lambda: function(*arguments)
