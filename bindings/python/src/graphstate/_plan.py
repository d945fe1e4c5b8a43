"""Plans, their streams and their profiles."""

import ctypes
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

from numpy.typing import ArrayLike, DTypeLike

from . import _arrays, c
from ._calls import Function, Handle, int64s, names, result, several, string, text
from ._picture import Picture
from ._tensor import Tensor
from ._values import CODES, DTYPES, Array, Views, code_of, read_value

CANCEL_INTERVAL_SECONDS = 0.001


class Prepared(NamedTuple):
    """The memory that a plan and its stream have for themselves, and whether the library's runs will allocate none."""

    bytes: int
    is_allocation_free: bool


class Timing(NamedTuple):
    """An output has `frames` frames along `axis` for every `fed`, and lags by at most `latency` of them."""

    axis: int | None
    frames: int
    fed: int
    latency: int


class ProfileEntry(NamedTuple):
    """Several nodes were fused; none means copies that the library adds."""

    nodes: list[str]
    nanoseconds: int
    calls: int


class Profile(NamedTuple):
    """The slowest entry is first. It prints as a table."""

    entries: list[ProfileEntry]
    table: str

    def __str__(self) -> str:
        return self.table


class Plan(Handle):
    """A computation on one state, which `State.plan` makes. Threads that share one take turns."""

    def __init__(
        self,
        state: Handle,
        feeds: Iterable[str | Tensor],
        fetches: Iterable[str | Tensor],
        targets: Iterable[str | Tensor],
        signature: str | None,
    ) -> None:
        super().__init__(result(c.gs_plan_create, state.id), c.gs_plan_destroy, state)
        # Held from a run until its outputs are copied, so that nothing overwrites or frees them meanwhile.
        self._lock = threading.Lock()
        if signature is not None:
            c.gs_plan_use_signature(self.id, text(signature))
        self._feed_count = self._add(feeds, c.gs_plan_feed, c.gs_plan_feed_tensor)
        self._fetch_count = self._add(fetches, c.gs_plan_fetch, c.gs_plan_fetch_tensor)
        self._add(targets, c.gs_plan_target, c.gs_plan_target_node)
        self._outputs = (c.gs_view * self._fetch_count)()
        self._outputs_address = ctypes.addressof(self._outputs)
        self._has_outputs = False
        self._run_address = ctypes.cast(c.gs_plan_run, ctypes.c_void_p).value or 0

    def run(self, *inputs: ArrayLike) -> list[Array]:
        """Runs once without the GIL, on an input for each feed, and gives a new array for each fetch."""
        views = _arrays.views(inputs, CODES)
        with self._lock:
            self._has_outputs = False
            if status := _arrays.run(self._run_address, self.id, views, self._outputs_address, self._fetch_count):
                c.check(status)
            return _arrays.copies(self._outputs_address, self._fetch_count, DTYPES)

    def bind(self, *inputs: Array) -> Callable[[], None]:
        """A call that runs on what these arrays hold then, and copies nothing; `outputs` reads its results.

        Strings are read once, here.
        """
        views = _arrays.views(inputs, CODES)
        for number, (given, dense) in enumerate(zip(inputs, views[1:], strict=True)):
            if given is not dense and not dense.dtype.hasobject:
                raise ValueError(f"input {number} is no dense, aligned NumPy array in the machine's byte order")
        arguments = self._run_address, self.id, views, self._outputs_address, self._fetch_count

        def run() -> None:
            with self._lock:
                self._has_outputs = False
                if status := _arrays.run(*arguments):
                    c.check(status)
                # An output may lie in an input.
                self._has_outputs, self._inputs = True, views

        return run

    def outputs(self) -> list[Array]:
        """Copies of the results, if the plan's last call was one that `bind` made."""
        with self._lock:
            if not self._has_outputs:
                raise c.Error(c.GS_ERROR_INVALID_ARGUMENT, "the plan's last call was no bound run")
            return _arrays.copies(self._outputs_address, self._fetch_count, DTYPES)

    def set_threads(self, count: int) -> Self:
        """Lets large steps use up to this many threads, the caller's among them."""
        return self._call(c.gs_plan_set_threads, count)

    def set_weights(self, dtype: DTypeLike) -> Self:
        """Stores large float32 weights as "float16", "bfloat16" or "int8", which is faster and not exact."""
        return self._call(c.gs_plan_set_weights, code_of(dtype))

    def set_budget(self, trips: int = 0, microseconds: int = 0) -> Self:
        """Bounds the loop trips and the time of each run. 0 means no bound."""
        return self._call(c.gs_plan_set_budget, trips, microseconds)

    def feed_back(self, output: str, input: str, start: ArrayLike | None = None) -> Self:
        """Makes each run's `output` the next run's `input`, which starts as `start` or as zeros."""
        return self._call(c.gs_plan_feed_back, text(output), text(input), None if start is None else Views([start]))

    def stream(self, feed: str, axis: int) -> Self:
        """Has a feed arrive in chunks along `axis`. `finish` ends each sequence."""
        return self._call(c.gs_plan_stream, text(feed), axis)

    def set_greatest_shape(self, name: str, shape: Sequence[int]) -> Self:
        """Bounds a value of the stream state that grows, for the next prepare."""
        return self._call(c.gs_plan_set_greatest_shape, text(name), *int64s(shape))

    def prepare(self, *inputs: ArrayLike) -> Prepared:
        """Compiles and allocates for inputs of these dtypes and shapes, and changes no value."""
        return self._prepare(c.gs_plan_prepare, inputs)

    def prepare_up_to(self, *inputs: ArrayLike) -> Prepared:
        """As `prepare`, for all inputs whose open sizes are at most those of these."""
        return self._prepare(c.gs_plan_prepare_up_to, inputs)

    def finish(self) -> list[Array]:
        """Ends a streamed sequence, and gives the frames that were waiting for its end."""
        with self._lock:
            self._has_outputs = False
            c.gs_stream_finish(self.id, self._outputs, self._fetch_count)
            return _arrays.copies(self._outputs_address, self._fetch_count, DTYPES)

    def timing(self, output: int = 0) -> Timing:
        """How an output follows the streamed feeds, once the plan is prepared or has run."""
        axis, counts = ctypes.c_int32(), [ctypes.c_int64() for _ in range(3)]
        self._call(c.gs_stream_timing, output, *map(ctypes.byref, [axis, *counts]))
        return Timing(None if axis.value < 0 else axis.value, *(count.value for count in counts))

    def reset(self) -> Self:
        """Takes the stream back to its start."""
        return self._call(c.gs_stream_reset)

    def stream_state(self) -> list[str]:
        """The names in the stream state, once the plan is prepared or has run."""
        with self._lock:
            return names(c.gs_stream_list, self.id)

    def get(self, name: str) -> Array:
        """A copy of a value of the stream state."""
        with self._lock:
            return read_value(c.gs_stream_info, c.gs_stream_copy, self.id, text(name))

    def put(self, name: str, value: ArrayLike) -> Self:
        """Overwrites a value of the stream state."""
        return self._call(c.gs_stream_put, text(name), Views([value]))

    def set_profiled(self, profiled: bool = True) -> Self:
        """Starts timing each step of the runs, from zero, or stops that."""
        return self._call(c.gs_plan_set_profiled, profiled)

    def profile(self) -> Profile:
        """The times so far."""
        with self._lock, Handle(result(c.gs_profile_create, self.id), c.gs_profile_destroy) as profile:
            entries = []
            for index in range(result(c.gs_profile_size, profile.id)):
                nanoseconds = ctypes.c_int64()
                calls = result(c.gs_profile_entry, profile.id, index, ctypes.byref(nanoseconds))
                entries.append(ProfileEntry(names(c.gs_profile_nodes, profile.id, index), nanoseconds.value, calls))
            return Profile(entries, string(c.gs_profile_text, profile.id))

    def picture(self) -> Picture:
        """What the plan computes."""
        with self._lock:
            return Picture(result(c.gs_picture_of_plan, self.id, self._feed_count))

    def picture_of_run(self, *inputs: ArrayLike) -> Picture:
        """The same with the values of a run, which changes no variable."""
        with self._lock:
            return Picture(result(c.gs_picture_of_run, self.id, Views(inputs), len(inputs)))

    def cancel(self) -> None:
        """From any thread: ends the run in progress, which raises `Error`. The plan can run again."""
        c.gs_plan_cancel(self.id)

    def close(self) -> None:
        """Cancels the run in progress, waits for it, and frees the plan."""
        # One cancel is not enough: it could come just before the run begins.
        while not self._lock.acquire(timeout=CANCEL_INTERVAL_SECONDS):
            if self._destroy.alive:
                self.cancel()
        try:
            self._has_outputs = False
            super().close()
        finally:
            self._lock.release()

    def _add(self, ends: Iterable[str | Tensor], by_name: Function, by_id: Function) -> int:
        ends = several(ends)
        for end in ends:
            if isinstance(end, Tensor):
                by_id(self.id, end.id)
            else:
                by_name(self.id, text(end))
        return len(ends)

    def _call(self, function: Function, *arguments: Any) -> Self:
        with self._lock:
            self._has_outputs = False
            function(self.id, *arguments)
        return self

    def _prepare(self, prepare: Function, inputs: Sequence[ArrayLike]) -> Prepared:
        size, is_allocation_free = ctypes.c_int64(), ctypes.c_int32()
        self._call(prepare, Views(inputs), len(inputs), ctypes.byref(size), ctypes.byref(is_allocation_free))
        return Prepared(size.value, bool(is_allocation_free.value))
