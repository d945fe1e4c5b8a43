"""Runs a few small graphs for every op in TensorFlow, and writes them and their results to tests/data/ops."""

import argparse
import re
from collections.abc import Iterable, Iterator
from typing import Any

import tensorflow as tf
from google.protobuf import text_format

from ..generate.builder import GraphDef, new_graph, run_graph, v1, without_defaults
from ..generate.record import Step, reachable_ops

# Importing a topic registers its records.
from . import (  # noqa: F401
    arrays,
    complex_numbers,
    decoding,
    elementwise,
    flow,
    images,
    lists,
    narrow,
    networks,
    numerics,
    parsing,
    random,
    reductions,
    sparse,
    strings,
    tables,
    variables,
)
from .recorder import RECORDS, Record, Recorder
from .text import case_lines, step_lines, write_records

HEADING = f"# Results of TensorFlow {tf.__version__}. `python -m harness record ops` writes this file."


def remove_annotations(attrs: Any) -> None:
    for key in [key for key in attrs if key.startswith("_")]:
        del attrs[key]


def trim(nodes: Iterable[Any]) -> None:
    for node in nodes:
        remove_annotations(node.attr)
        node.ClearField("experimental_type")
        if node.op == "Placeholder":
            del node.attr["shape"]


def minimal(graph: GraphDef, steps: list[Step]) -> GraphDef:
    """The graph without what the steps do not need."""
    trim(graph.node)
    for function in graph.library.function:
        trim(function.node_def)
        remove_annotations(function.attr)
        function.ClearField("arg_attr")
    wanted = {name.partition(":")[0] for step in steps for name in [*step.fetches, *step.targets]}
    return without_defaults(v1.graph_util.extract_sub_graph(graph, sorted(wanted)))


def model_lines(graph: GraphDef) -> Iterator[str]:
    """The text format, with a line for each node and each function."""

    def compact(field: str, message: Any) -> str:
        text = text_format.MessageToString(message, as_one_line=True, use_short_repeated_primitives=True)
        tight = re.sub(r'("(?:\\.|[^"\\])*")| ?([{}:,]) ?', lambda found: found[1] or found[2], text)
        return f"{field}{{{tight}}}"

    yield compact("versions", graph.versions)
    yield from (compact("node", node) for node in graph.node)
    if graph.library.function:
        yield "library{"
        yield from (compact("function", function) for function in graph.library.function)
        yield "}"


def record_lines(record: Record) -> Iterator[str]:
    name = record.build.__name__
    recorder = Recorder(0, name, 0, record.functional)
    with new_graph(record.functional) as whole:
        record.build(recorder)
    model = list(model_lines(minimal(whole.as_graph_def(), recorder.steps)))
    yield from case_lines(name, model)
    # TensorFlow runs the very text that the test imports.
    graph = text_format.Parse("\n".join(model), GraphDef())
    for step, results in zip(recorder.steps, run_graph(graph, recorder.steps), strict=True):
        yield from step_lines(reachable_ops(graph, [step]), step.feeds, step.fetches, step.targets, results)


def main(_: argparse.Namespace) -> None:
    tf.get_logger().setLevel("ERROR")
    write_records("tensorflow", HEADING, ((record.build, record_lines(record)) for record in RECORDS))
