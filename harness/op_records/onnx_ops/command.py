"""Runs a few small models for every row of the ONNX table, and writes them and their results to tests/data/ops."""

import argparse
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from google.protobuf.message import Message
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi import onnxruntime_pybind11_state as ort_errors

from ...onnx_cases.record import Arrays, results
from ..text import case_lines, step_lines, write_records

# Importing a topic registers its records.
from . import arrays, attention, elementwise, flow, images, microsoft, networks, quantised, reductions, strings  # noqa: F401
from .recorder import RECORDS, Case, Recorder

HEADING = (
    f"# Results of ONNX Runtime {ort.__version__}, or of the reference evaluator of ONNX {onnx.__version__}."
    " `python -m harness record onnx` writes this file."
)
NEWEST_RUNTIME_OPSET = 26


def wire_text(message: Message) -> str:
    """The message's fields by their numbers, as docs/testing.md describes."""

    def field_text(number: int, value: Any) -> str:
        if isinstance(value, Message):
            return f"{number}{{{wire_text(value)}}}"
        if isinstance(value, int):
            return f"{number}:{value} "
        if isinstance(value, float):
            return f"{number}~{np.float32(value)!s} "
        data = value.encode() if isinstance(value, str) else value
        return f"{number}={data.decode()} " if re.fullmatch(rb"[\w.,>:-]*", data) else f"{number}#{data.hex()} "

    fields = ((field.number, value if field.is_repeated else [value]) for field, value in message.ListFields())
    return "".join(field_text(number, value) for number, values in fields for value in values).rstrip()


def ops(graph: onnx.GraphProto, opsets: dict[str, int]) -> Iterator[str]:
    for node in graph.node:
        yield f"{node.domain}.{node.op_type}@{opsets[node.domain]}".removeprefix(".")
        for attribute in node.attribute:
            yield from ops(attribute.g, opsets)


def oracle_results(case: Case) -> tuple[str, Arrays]:
    """The oracle's name, and its results."""
    if not case.needs_reference and case.opset <= NEWEST_RUNTIME_OPSET:
        try:
            return "runtime", results(case.model.SerializeToString(), [case.feeds], {}, {}, optimise=False)[0]
        except ort_errors.NotImplemented:
            pass
    evaluator = ReferenceEvaluator(case.model)
    return "reference", dict(zip(evaluator.output_names, map(np.asarray, evaluator.run(None, case.feeds)), strict=True))


def record_lines(build: Callable[[Recorder], None]) -> Iterator[str]:
    recorder = Recorder(0, build.__name__)
    build(recorder)
    for case in recorder.cases:
        oracle, found = oracle_results(case)
        used = dict.fromkeys(ops(case.model.graph, {opset.domain: opset.version for opset in case.model.opset_import}))
        yield from case_lines(f"{build.__name__} ({oracle})", [wire_text(case.model)])
        yield from step_lines(used, case.feeds, list(found), [], list(found.values()))


def main(_: argparse.Namespace) -> None:
    write_records("onnx", HEADING, ((build, record_lines(build)) for build in RECORDS))
