"""Times what is not a warm run: loading, very large graphs, and a new sequence length on every run.

For each case, the time to load it and run its first step is measured in a fresh process, beside TensorFlow's after its
own start-up.
"""

import argparse
import json
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ..cases import Case
from ..package import gs
from .timing import add_library_argument, library_path, seconds


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def load_here(path: Path, case: Case) -> tuple[float, float]:
    """The seconds to load and run once, and the megabytes by which the process's peak grows."""
    step = case.steps[0]
    inputs = case.arrays(step.feeds)
    before = peak_megabytes()
    gs.c.library(path)
    start = time.perf_counter()
    with gs.load(case.model) as state:
        case.plan(state, step).run(*inputs)
        return time.perf_counter() - start, peak_megabytes() - before


def load_in_tensorflow(case: Case) -> float:
    import tensorflow.compat.v1 as tf

    tf.Session(graph=tf.Graph()).close()
    step = case.steps[0]
    inputs = case.arrays(step.feeds)
    feeds, fetches = list(step.feeds), list(step.fetches)
    start = time.perf_counter()
    with tf.Session(graph=tf.Graph()) as session:
        if case.model.is_dir():
            signature = tf.saved_model.load(session, ["serve"], str(case.model)).signature_def[step.signature]
            feeds, fetches = [signature.inputs[k].name for k in feeds], [signature.outputs[k].name for k in fetches]
        else:
            tf.import_graph_def(tf.GraphDef.FromString(case.model.read_bytes()), name="")
        session.run(fetches, dict(zip(feeds, inputs, strict=True)))
        return time.perf_counter() - start


def apart(function: Callable, *arguments: object) -> Any:
    with multiprocessing.Pool(1) as pool:
        return pool.apply(function, arguments)


def long_chain(nodes: int) -> float:
    lines = ['node { name: "0" op: "Placeholder" }']
    for n in range(1, nodes):
        op, inputs = ("Tanh", [n - 1]) if n % 2 else ("AddV2", [n - 1, n // 2])
        lines.append(f'node {{ name: "{n}" op: "{op}" input: {json.dumps(list(map(str, inputs)))} }}')
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_text("\n".join(lines))
        start = time.perf_counter()
        with gs.load(Path(file.name)) as state:
            state.plan(["0"], [str(nodes - 1)]).run(np.ones(8, np.float32))
        return time.perf_counter() - start


def write_lstm(path: Path) -> tuple[str, str]:
    import tensorflow as tf
    import tf_keras

    from .graphs import freeze, trace

    frozen = freeze(trace(tf_keras.layers.LSTM(128, return_sequences=True), [tf.TensorSpec([1, None, 64])]))
    path.write_bytes(frozen.graph.SerializeToString())
    return frozen.feeds[0], frozen.fetches[0]


def changing_lengths() -> tuple[float, float, float]:
    """Microseconds a run at 100 steps, and over all lengths from 1 to 199 in turn, the first time and later."""
    with tempfile.NamedTemporaryFile() as file:
        feed, fetch = apart(write_lstm, Path(file.name))
        with gs.load(Path(file.name)) as state:
            plan, rng = state.plan([feed], [fetch]), np.random.default_rng(0)
            inputs = [rng.standard_normal((1, length, 64), np.float32) for length in rng.permutation(range(1, 200))]
            fixed = rng.standard_normal((1, 100, 64), np.float32)

            def mean(calls: list[Callable[[], None]]) -> float:
                return seconds(lambda: [call() for call in calls]) / len(calls) * 1e6

            steady, changing = [plan.bind(fixed)] * len(inputs), [plan.bind(x) for x in inputs]
            return min(mean(steady) for _ in range(5)), mean(changing), min(mean(changing) for _ in range(5))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("cases", type=Path, nargs="*", metavar="CASE")
    add_library_argument(parser)


def main(options: argparse.Namespace) -> None:
    path = library_path(options)
    for case in map(Case, options.cases):
        size = sum(file.stat().st_size for file in [case.model, *case.model.rglob("*")] if file.is_file()) / 2**20
        ours, peak = min(apart(load_here, path, case) for _ in range(3))
        theirs = apart(load_in_tensorflow, case)
        print(f"{case.name}, {size:.1f} MB: {ours * 1e3:.1f} ms, {peak:.1f} MB; TensorFlow {theirs * 1e3:.0f} ms")
    gs.c.library(path)
    for nodes in 10_000, 100_000:
        print(f"{nodes} nodes: {min(long_chain(nodes) for _ in range(3)) * 1e3:.0f} ms")
    print("LSTM: {:.0f} us steady; with new lengths {:.0f} us cold, {:.0f} us warm".format(*changing_lengths()))
