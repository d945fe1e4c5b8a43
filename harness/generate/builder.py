"""Seeded shapes and values, and the cases whose model is a GraphDef."""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.python.framework.meta_graph import strip_graph_default_valued_attrs

from .record import (
    DEFAULT_TOLERANCE,
    Array,
    Results,
    Step,
    Tolerance,
    open_session,
    reachable_ops,
    run_steps,
    write_case,
)

v1 = tf.compat.v1
T = TypeVar("T")
Tensor: TypeAlias = tf.Tensor
GraphDef: TypeAlias = tf.compat.v1.GraphDef
Shape = tuple[int, ...]
Size = int | tuple[int, ...]
"""A fixed dimension, or one that takes each value of the tuple in turn from step to step."""

F16, F32, F64 = tf.float16, tf.float32, tf.float64
I32, I64, U8, BOOL = tf.int32, tf.int64, tf.uint8, tf.bool


class Dice:
    """The random choices of one case."""

    def __init__(self, seed: int, key: str, attempt: int = 0) -> None:
        self.rng = np.random.default_rng([seed, zlib.crc32(key.encode()), attempt])

    def n(self, lo: int = 2, hi: int = 5) -> int:
        return int(self.rng.integers(lo, hi + 1))

    def real(self, lo: float = 0.2, hi: float = 0.9) -> float:
        return round(float(self.rng.uniform(lo, hi)), 3)

    def pick(self, *options: T) -> T:
        return options[self.n(0, len(options) - 1)]

    def dim(self, lo: int = 2, hi: int = 5) -> tuple[int, int, int]:
        """A size that changes on the second step and comes back on the third."""
        first, second = self.rng.choice(np.arange(lo, hi + 1), 2, replace=False).tolist()
        return first, second, first

    def array(self, shape: Shape, t: tf.DType = F32, span: tuple[float, float] | None = None) -> Array:
        if t.is_bool:
            return np.asarray(self.rng.random(shape) < 0.5)
        if t.is_floating:
            lo, hi = span or (-2, 2)
            return np.asarray(self.rng.uniform(lo, hi, shape), t.as_numpy_dtype)
        lo, hi = span or ((0, 255) if t == U8 else (-9, 9))
        return np.asarray(self.rng.integers(int(lo), int(hi) + 1, shape), t.as_numpy_dtype)

    def weights(self, *shape: int, t: tf.DType = F32) -> Array:
        """Values scaled by fan-in, so that a contraction with them stays near unit size."""
        limit = 1.2 / float(np.sqrt(np.prod(shape[:-1]) if len(shape) > 1 else 4))
        return self.array(shape, t, (-limit, limit) if t.is_floating else None)


class Builder(Dice):
    """Inputs and steps of the graph under construction."""

    def __init__(self, seed: int, key: str, attempt: int, functional: bool) -> None:
        super().__init__(seed, key, attempt)
        self.functional = functional
        self.steps: list[Step] = []
        self.failing: set[int] = set()
        self.rounds = 3
        self._round = 0
        self._sources: dict[str, Callable[[int], Array]] = {}

    def source(self, t: tf.DType, shape: Any, value: Callable[[int], Any]) -> Tensor:
        """An input holding value(k) on the k-th step that feeds anything."""
        tensor = v1.placeholder(t, shape, f"x{len(self._sources)}")
        self._sources[tensor.name] = lambda k: np.asarray(value(k), t.as_numpy_dtype)
        return tensor

    def draw(self, shape: Sequence[Size], t: tf.DType, value: Callable[[Shape], Any]) -> Tensor:
        """An input holding value(that step's shape)."""
        declared = [size if isinstance(size, int) else None for size in shape]

        def at(k: int) -> Shape:
            return tuple(s if isinstance(s, int) else s[k % len(s)] for s in shape)

        return self.source(t, declared, lambda k: value(at(k)))

    def x(self, *shape: Size, t: tf.DType = F32, span: tuple[float, float] | None = None) -> Tensor:
        """An input with fresh uniform values on every step."""
        return self.draw(shape, t, lambda s: self.array(s, t, span))

    def among(self, values: Sequence[float], *shape: Size, t: tf.DType = F32) -> Tensor:
        """An input that holds all of `values`, shuffled, as far as its size allows."""

        def shuffled(s: Shape) -> Array:
            repeated = np.resize(self.rng.permutation(values), int(np.prod(s)))
            return self.rng.permutation(repeated).reshape(s)

        return self.draw(shape, t, shuffled)

    def index(self, bound: int, *shape: Size, t: tf.DType = I32) -> Tensor:
        return self.x(*shape, t=t, span=(0, bound - 1))

    def each(self, *values: Any, t: tf.DType = I32) -> Tensor:
        """An input that takes the given values in turn."""
        self.rounds = max(self.rounds, len(values))
        sizes = zip(*(np.shape(value) for value in values), strict=True)
        declared = [size[0] if len(set(size)) == 1 else None for size in sizes]
        return self.source(t, declared, lambda k: values[k % len(values)])

    def trips(self) -> Tensor:
        """A trip count: several, one, a different several at the first shapes again, none."""
        return self.each(self.n(2, 4), 1, self.n(5, 7), 0)

    def flag(self) -> Tensor:
        first = self.pick(True, False)
        return self.each(first, not first, not first, first, t=BOOL)

    def w(self, *shape: int, t: tf.DType = F32) -> Tensor:
        return tf.constant(self.weights(*shape, t=t))

    def call(self, function: Callable[..., Any], *args: Tensor) -> Any:
        """A PartitionedCall in the TF2 form, inline nodes in the TF1 form."""
        return tf.function(function, autograph=False)(*args) if self.functional else function(*args)

    def step(
        self,
        *wanted: Any,
        feeds: Mapping[Tensor, Array] | None = None,
        omit: Sequence[Tensor] = (),
        error: bool = False,
    ) -> None:
        """Fetch the tensors and run the operations in `wanted`, feeding the inputs they need."""
        items = tf.nest.flatten(wanted)
        targets = [item for item in items if isinstance(item, tf.Operation)]
        fetches = [tf.convert_to_tensor(x) for x in items if not isinstance(x, tf.Operation)]
        given = {tensor.name: value for tensor, value in (feeds or {}).items()}
        pending, needed = targets + [x.op for x in fetches if x.name not in given], set()
        while pending:
            op = pending.pop()
            if op.name not in needed:
                needed.add(op.name)
                pending += [x.op for x in op.inputs if x.name not in given] + op.control_inputs
        fed = {f"{name}:0" for name in needed} - {tensor.name for tensor in omit}
        drawn = {name: value(self._round) for name, value in self._sources.items() if name in fed}
        self._round += bool(drawn)
        names = list(dict.fromkeys(tensor.name for tensor in fetches))
        self.steps.append(Step(drawn | given, names, [op.name for op in targets], error))

    def initialise(self) -> None:
        self.step(v1.global_variables_initializer())


def after(first: Any, then: Callable[[], T]) -> T:
    """Build `then` with control dependencies on `first`."""
    with tf.control_dependencies(tf.nest.flatten(first)):
        return then()


@contextmanager
def new_graph(functional: bool) -> Iterator[tf.Graph]:
    """A default graph whose loops and branches are While and If, or else Switch and Merge."""
    if not functional:
        v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            yield graph
    finally:
        v1.enable_control_flow_v2()


@dataclass(frozen=True)
class GraphCase:
    """A case whose `build` adds its own steps, or returns what every further step fetches."""

    name: str
    build: Callable[[Builder], Any]
    functional: bool = True
    tolerance: Tolerance = DEFAULT_TOLERANCE
    exact_inputs: bool = False
    """The case holds deliberate ties or edge values, so its inputs cannot be nudged."""

    def write(self, folder: Path, seed: int, index: int) -> None:
        path = folder / ("model.pbtxt" if (index + seed) % 5 == 0 else "model.pb")
        for attempt in range(20):
            # The family is left out of the key: the TF1 and TF2 forms share their values.
            b = Builder(seed, self.name.partition("-")[2], attempt, self.functional)
            _save(path, self._graph(b), strip_defaults=(index + seed) % 3 == 0)
            graph = _load(path)
            results = run_graph(graph, b.steps)
            if self.exact_inputs or self._is_stable(graph, b.steps, results):
                ops = reachable_ops(graph, b.steps)
                write_case(folder, {"model": path.name}, b.steps, results, self.tolerance, ops)
                return
        raise ValueError("every draw is too sensitive to rounding")

    def _graph(self, b: Builder) -> GraphDef:
        with new_graph(self.functional) as graph:
            wanted = self.build(b)
            if wanted is not None:
                for k in range(b.rounds):
                    b.step(wanted, error=k in b.failing)
        return graph.as_graph_def()

    def _is_stable(self, graph: GraphDef, steps: list[Step], results: Results) -> bool:
        """Whether the results hold when float32 feeds move a few ulps either way.

        This rejects draws with a near-tie or with arithmetic that amplifies rounding.
        """

        def nudge(x: Array, size: float) -> Array:
            if x.dtype != np.float32:
                return x
            signs = np.random.default_rng(x.size).choice([-1, 1], x.shape)
            return np.asarray(x * (1 + size * signs), np.float32)

        for size in (1e-6, -1e-6):
            nudged = [replace(s, feeds={k: nudge(x, size) for k, x in s.feeds.items()}) for s in steps]
            for got, want in zip(run_graph(graph, nudged), results, strict=True):
                for x, y in zip(got or [], want or [], strict=True):
                    if x.shape != y.shape or not np.allclose(x, y, *self.tolerance):
                        return False
        return True


def without_defaults(graph: GraphDef) -> GraphDef:
    meta = v1.MetaGraphDef(graph_def=graph)
    strip_graph_default_valued_attrs(meta)
    return meta.graph_def


def _save(path: Path, graph: GraphDef, strip_defaults: bool) -> None:
    if strip_defaults:
        graph = without_defaults(graph)
    graph.ClearField("debug_info")
    if path.suffix == ".pbtxt":
        path.write_text(text_format.MessageToString(graph))
    else:
        path.write_bytes(graph.SerializeToString(deterministic=True))


def _load(path: Path) -> GraphDef:
    if path.suffix == ".pbtxt":
        return text_format.Parse(path.read_text(), GraphDef())
    return GraphDef.FromString(path.read_bytes())


def run_graph(graph: GraphDef, steps: Sequence[Step]) -> Results:
    with open_session() as session:
        tf.import_graph_def(graph, name="")
        return run_steps(session, steps)
