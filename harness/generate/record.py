"""Steps, their expected results, and the case.json that records both."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from ..cases import save_arrays, save_spec

Array = NDArray[Any]
Results = list[list[Array] | None]
Tolerance = tuple[float, float]
DEFAULT_TOLERANCE: Tolerance = (1e-4, 1e-5)


@dataclass
class Step:
    feeds: dict[str, Array]
    fetches: list[str]
    targets: list[str] = field(default_factory=list)
    error: bool = False
    signature: str | None = None


def open_session() -> tf.compat.v1.Session:
    """A session that runs the graph as written, without TensorFlow's own rewrites."""
    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    return tf.compat.v1.Session(graph=tf.Graph(), config=config)


def run_steps(session: tf.compat.v1.Session, steps: Sequence[Step]) -> Results:
    """Each step's fetched values, or None for a step that TensorFlow rejects."""
    results: Results = []
    for number, step in enumerate(steps):
        try:
            values, _ = session.run((step.fetches, step.targets), step.feeds)
        except tf.errors.OpError:
            if not step.error:
                raise
            results.append(None)
        else:
            if step.error:
                raise ValueError(f"step {number} is meant to fail but TensorFlow accepts it")
            results.append([np.array(v, object if isinstance(v, bytes) else None, order="C") for v in values])
    return results


def reachable_ops(graph: tf.compat.v1.GraphDef, steps: Sequence[Step]) -> list[str]:
    """The op types that the steps need, including those in the functions they call."""
    nodes = {node.name: node for node in graph.node}
    functions = {function.signature.name: function for function in graph.library.function}

    def upstream(step: Step) -> Iterator[Any]:
        pending, seen = step.fetches + step.targets, set()
        while pending:
            name, _, port = pending.pop().lstrip("^").partition(":")
            if f"{name}:{port or 0}" in step.feeds:
                if nodes[name].op.startswith("Placeholder"):
                    yield nodes[name]
            elif name not in seen:
                seen.add(name)
                yield nodes[name]
                pending.extend(nodes[name].input)

    pending = [node for step in steps for node in upstream(step)]
    types: set[str] = set()
    called: set[str] = set()
    while pending:
        node = pending.pop()
        types.add(node.op)
        attrs = node.attr.values()
        names = {node.op, *(f.name for attr in attrs for f in (attr.func, *attr.list.func))}
        for name in (names & functions.keys()) - called:
            called.add(name)
            pending.extend(functions[name].node_def)
    return sorted(types - functions.keys())


def write_case(
    folder: Path,
    header: dict[str, str],
    steps: Sequence[Step],
    results: Results,
    tolerance: Tolerance,
    ops: list[str],
) -> None:
    entries = []
    for k, (step, values) in enumerate(zip(steps, results, strict=True)):
        entry: dict[str, Any] = {"signature": step.signature} if step.signature else {}
        entry["feeds"] = save_arrays(folder, f"s{k}_in", step.feeds)
        if values is None:
            entry |= {"fetches": dict.fromkeys(step.fetches), "error": True}
        else:
            entry["fetches"] = save_arrays(folder, f"s{k}_out", dict(zip(step.fetches, values, strict=True)))
        entries.append(entry | {"targets": step.targets})
    save_spec(folder, {**header, "steps": entries, "rtol": tolerance[0], "atol": tolerance[1], "ops": ops})


def case_name(function: Callable[..., object]) -> str:
    return function.__name__.strip("_").replace("_", "-")
