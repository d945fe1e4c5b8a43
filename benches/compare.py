"""Times libgraphstate beside TensorFlow, and for whole models XLA, on one thread.

usage: compare.py LIBRARY {models,ops} [NAME...]

Each figure is the best of several rounds, in microseconds. A peer's time on one addition is taken off its figures, so
its calls cost it nothing; ours include the call through ctypes. A figure counts only if the results agree.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", TF_USE_LEGACY_KERAS="1")
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
sys.path.append(str(Path(__file__).parent.parent / "tools"))

import numpy as np
import tensorflow as tf
from binding import Library
from models import MODELS, Built
from tensorflow.core.protobuf.config_pb2 import CallableOptions
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import ops

ROUNDS, ROUND_SECONDS = 6, 0.003
SIDES = 8, 512


def microseconds(call: Callable[[], object]) -> float:
    def one_round() -> float:
        calls, start = 0, time.perf_counter()
        while (spent := time.perf_counter() - start) < ROUND_SECONDS:
            for _ in range(batch := 1 + calls // 4):
                call()
            calls += batch
        return spent / calls * 1e6

    return min(one_round() for _ in range(ROUNDS))


class Frozen:
    def __init__(self, built: Built) -> None:
        run, self.inputs = built
        specs = [tf.TensorSpec(x.shape, x.dtype) for x in self.inputs]
        function = tf.function(lambda *xs: tf.nest.flatten(run(*xs)), input_signature=specs, autograph=False)
        frozen = convert_variables_to_constants_v2(function.get_concrete_function(), lower_control_flow=False)
        self.graph = frozen.graph.as_graph_def()
        self.feeds, self.fetches = [x.name for x in frozen.inputs], [y.name for y in frozen.outputs]

    def in_tensorflow(self, xla: bool) -> Callable[[], list[np.ndarray]]:
        def imported(*xs: tf.Tensor) -> list[tf.Tensor]:
            return tf.import_graph_def(self.graph, dict(zip(self.feeds, xs, strict=True)), self.fetches)

        with tf.Graph().as_default():
            holders = [tf.compat.v1.placeholder(x.dtype, x.shape) for x in self.inputs]
            outputs = (tf.function(imported, jit_compile=True) if xla else imported)(*holders)
            config = tf.compat.v1.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=-1)
            options = CallableOptions(feed=[x.name for x in holders], fetch=[y.name for y in outputs])
            run = tf.compat.v1.Session(config=config)._make_callable_from_options(options)
        return lambda: run(*self.inputs)

    def time_ours(self, library: Library, expected: list[np.ndarray]) -> float:
        with tempfile.NamedTemporaryFile() as file:
            Path(file.name).write_bytes(self.graph.SerializeToString())
            with library.imported(Path(file.name)) as state:
                plan = library.plan(state, self.feeds, self.fetches)
                for got, want in zip(plan.run(self.inputs), expected, strict=True):
                    np.testing.assert_allclose(got, want, 1e-3, 1e-3 * np.abs(np.asarray(want) * 1.0).max())
                return microseconds(plan.bound(self.inputs))


def suite(kind: str) -> Iterator[tuple[str, Callable[[], Built]]]:
    if kind == "models":
        yield from MODELS.items()
        return
    for side in SIDES:
        for name, built in ops.cases(side):
            yield f"{name}, {side}", lambda built=built: built  # type: ignore[misc]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("suite", choices=["models", "ops"])
    parser.add_argument("names", nargs="*")
    options = parser.parse_args()
    library, peers = Library(options.library), [False, True][: 1 + (options.suite == "models")]
    addition = Frozen((lambda x: x + 1, [np.zeros(1, np.float32)]))
    floors = [microseconds(addition.in_tensorflow(xla)) for xla in peers]
    print(f"{'':32}{'graphstate':>12}" + "".join(f"{'XLA' if xla else 'TensorFlow':>12}" for xla in peers) + "    lead")
    for name, build in suite(options.suite):
        if not name.startswith(tuple(options.names or [""])):
            continue
        frozen = Frozen(build())
        calls = [frozen.in_tensorflow(xla) for xla in peers]
        try:
            ours = frozen.time_ours(library, [call() for call in calls][0])
        except Exception as error:
            print(f"{name:32}{' '.join(str(error).split())[:200]}")
            continue
        theirs = [max(t - floor, t / 10) for t, floor in zip(map(microseconds, calls), floors, strict=True)]
        print(f"{name:32}" + "".join(f"{t:12.2f}" for t in (ours, *theirs)) + f"{min(theirs) / ours:8.2f}", flush=True)


if __name__ == "__main__":
    main()
