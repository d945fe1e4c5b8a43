"""Times what is not a warm run: loading, very large graphs, and a new sequence length on every run.

usage: scaling.py LIBRARY [CASE...]

A CASE is a folder whose `case.json` names a `model` and lists `steps`, as in tools/check_round_trip.py. For each, the
time to load it and run its first step is measured in a fresh process, beside TensorFlow's after its own start-up.
"""

import json
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).parent.parent / "tools"))

import numpy as np
from binding import Library


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def first_step(folder: Path) -> tuple[dict[str, Any], dict[str, Any], list[np.ndarray]]:
    case = json.loads((folder / "case.json").read_text())
    step = case["steps"][0]
    return case, step, [np.load(folder / file) for file in step["feeds"].values()]


def load_here(path: Path, folder: Path) -> tuple[float, float]:
    """The seconds to load and run once, and the megabytes by which the process's peak grows."""
    (case, step, inputs), before = first_step(folder), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    library, start = Library(path), time.perf_counter()
    with library.imported(folder / case["model"]) as state:
        library.plan(state, step["feeds"], list(step["fetches"]), signature=case.get("signature")).run(inputs)
        return time.perf_counter() - start, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def load_in_tensorflow(folder: Path) -> float:
    import tensorflow.compat.v1 as tf

    tf.Session(graph=tf.Graph()).close()
    (case, step, inputs), start = first_step(folder), time.perf_counter()
    model, feeds, fetches = folder / case["model"], list(step["feeds"]), list(step["fetches"])
    with tf.Session(graph=tf.Graph()) as session:
        if model.is_dir():
            signature = tf.saved_model.load(session, ["serve"], str(model)).signature_def[case["signature"]]
            feeds, fetches = [signature.inputs[k].name for k in feeds], [signature.outputs[k].name for k in fetches]
        else:
            tf.import_graph_def(tf.GraphDef.FromString(model.read_bytes()), name="")
        session.run(fetches, dict(zip(feeds, inputs, strict=True)))
        return time.perf_counter() - start


def apart(function: Callable, *arguments: object) -> Any:
    with multiprocessing.Pool(1) as pool:
        return pool.apply(function, arguments)


def long_chain(library: Library, nodes: int) -> float:
    lines = ['node { name: "0" op: "Placeholder" }']
    for n in range(1, nodes):
        op, inputs = ("Tanh", [n - 1]) if n % 2 else ("AddV2", [n - 1, n // 2])
        lines.append(f'node {{ name: "{n}" op: "{op}" input: {json.dumps(list(map(str, inputs)))} }}')
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_text("\n".join(lines))
        start = time.perf_counter()
        with library.imported(Path(file.name)) as state:
            library.plan(state, ["0"], [str(nodes - 1)]).run([np.ones(8, np.float32)])
        return time.perf_counter() - start


def write_lstm(path: Path) -> tuple[str, str]:
    import tensorflow as tf
    import tf_keras
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    function = tf.function(tf_keras.layers.LSTM(128, return_sequences=True))
    traced = function.get_concrete_function(tf.TensorSpec([1, None, 64]))
    frozen = convert_variables_to_constants_v2(traced, lower_control_flow=False)
    path.write_bytes(frozen.graph.as_graph_def().SerializeToString())
    return frozen.inputs[0].name, frozen.outputs[0].name


def changing_lengths(library: Library) -> tuple[float, float, float]:
    """Microseconds a run at 100 steps, and over all lengths from 1 to 199 in turn, the first time and later."""
    with tempfile.NamedTemporaryFile() as file:
        feed, fetch = apart(write_lstm, Path(file.name))
        with library.imported(Path(file.name)) as state:
            plan, rng = library.plan(state, [feed], [fetch]), np.random.default_rng(0)
            inputs = [rng.standard_normal((1, length, 64), np.float32) for length in rng.permutation(range(1, 200))]
            fixed = rng.standard_normal((1, 100, 64), np.float32)

            def mean(calls: list[Callable[[], int]]) -> float:
                return seconds(lambda: [call() for call in calls]) / len(calls) * 1e6

            steady, changing = [plan.bound([fixed])] * len(inputs), [plan.bound([x]) for x in inputs]
            return min(mean(steady) for _ in range(5)), mean(changing), min(mean(changing) for _ in range(5))


def main() -> None:
    path, *folders = map(Path, sys.argv[1:])
    for folder in folders:
        model = folder / first_step(folder)[0]["model"]
        size = sum(file.stat().st_size for file in [model, *model.rglob("*")] if file.is_file()) / 2**20
        (ours, peak), theirs = min(apart(load_here, path, folder) for _ in range(3)), apart(load_in_tensorflow, folder)
        print(f"{folder.name}, {size:.1f} MB: {ours * 1e3:.1f} ms, {peak:.1f} MB; TensorFlow {theirs * 1e3:.0f} ms")
    library = Library(path)
    for nodes in 10_000, 100_000:
        print(f"{nodes} nodes: {min(long_chain(library, nodes) for _ in range(3)) * 1e3:.0f} ms")
    print("LSTM: {:.0f} us steady; with new lengths {:.0f} us cold, {:.0f} us warm".format(*changing_lengths(library)))


if __name__ == "__main__":
    main()
