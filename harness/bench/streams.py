"""Times a chunk of 64 frames of each ONNX model that has `time_axes`, in microseconds.

The peers are tract's pulsed model, and ONNX Runtime's time for as many frames of the whole sequence, which is about
what an engine written by hand for the model takes. A figure counts only when our chunks give the right results.
"""

import argparse
import itertools
import math

from ..cases import Case, one_line
from ..checks.runner import add_case_arguments, chosen_cases
from ..checks.streams import CHUNK, StreamedCase, is_streamed
from . import engines
from .race import ROUND_SECONDS, ROUNDS
from .timing import OURS, add_library_argument, load_on_one_core, print_lead, print_mean_lead, round_mean


def lead(case: Case) -> float:
    streamed = StreamedCase(case)
    plan = streamed.plan()
    if problem := streamed.problem(plan, itertools.repeat(CHUNK)):
        print(f"{case.name}: {problem}")
        return 0
    chunk = streamed.chunk(0, CHUNK)
    calls = {OURS: plan.bind(*chunk), "onnxruntime": engines.onnxruntime(case, list(streamed.inputs.values()), 1)[1]}
    try:
        pulse = engines.tract_pulsed(case, chunk[0], *streamed.feed_axes.values())
        pulse()
        calls["tract"] = pulse
    except Exception as error:
        print(f"{case.name}: tract cannot pulse it: {one_line(error, 100)}")
    times = dict.fromkeys(calls, math.inf)
    for _, (name, call) in itertools.product(range(ROUNDS), calls.items()):
        times[name] = min(times[name], round_mean(call, ROUND_SECONDS))
    times["onnxruntime"] *= CHUNK / streamed.length
    ours = times.pop(OURS)
    return print_lead(case.name, times, ours)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_library_argument(parser)
    add_case_arguments(parser)


def main(options: argparse.Namespace) -> int:
    cases = chosen_cases(options, lambda case: is_streamed(case) and case.model.suffix == ".onnx")
    load_on_one_core(options)
    return int(not print_mean_lead("streamed", [lead(case) for case in cases]))
