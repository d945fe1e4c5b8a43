"""Times the cases of the group `varying`, whose shapes change from run to run, beside ONNX Runtime and OpenVINO.

A pass makes all of a case's runs in order, and feeds its state back. `cold` is the first pass after a load, with all
the compiling that is left until then, and `warm` is the best later pass. Figures are microseconds a run, the best of
several loads, with the engines taking turns. A peer's time on the case `floor`, of the first folder, is taken off its
figure. A figure counts only when the last run's outputs are right.
"""

import argparse
import math
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import numpy as np

from ..cases import Arrays, Case, one_line
from ..checks.runner import add_case_arguments, chosen_cases
from ..package import gs
from . import engines
from .timing import OURS, add_library_argument, less_floor, load_on_one_core, print_lead, print_mean_lead, seconds

LOADS, WARM_PASSES, FLOOR_RUNS = 6, 3, 200
Pass = Callable[[], Arrays]
"""Makes every run, and gives the last one's results."""
Loader = Callable[[Case, list[Arrays], ExitStack], Pass]


def ours(case: Case, steps: list[Arrays], cleanup: ExitStack) -> Pass:
    plan = case.plan(cleanup.enter_context(gs.load(case.model)), case.steps[0])
    calls = [plan.bind(*feeds.values()) for feeds in steps]

    def run() -> Arrays:
        for call in calls:
            call()
        results = dict(zip(case.steps[0].fetches, plan.outputs(), strict=True))
        plan.reset()
        return results

    return run


def fed_back(step: Callable[[Arrays], Arrays], case: Case, steps: list[Arrays]) -> Pass:
    loops = case.feedback()

    def run() -> Arrays:
        state = {name: start for _, name, start in loops}
        for feeds in steps:
            results = step(feeds | state)
            state = {name: results[output] for output, name, _ in loops}
        return results

    return run


def onnxruntime(case: Case, steps: list[Arrays], _: ExitStack) -> Pass:
    return fed_back(engines.onnxruntime_step(case.model), case, steps)


def openvino(case: Case, steps: list[Arrays], _: ExitStack) -> Pass:
    return fed_back(partial(engines.openvino_request(case.model, 1).infer, share_inputs=True), case, steps)


def checked_seconds(run: Pass, case: Case) -> float:
    results: list[Arrays] = []
    spent = seconds(lambda: results.append(run()))
    for name, want in case.named_arrays(case.steps[-1].fetches).items():
        if problem := case.mismatch(name, np.asarray(results[0][name]), want):
            raise ValueError(f"WRONG {name}: {problem}")
    return spent


def measure(loaders: dict[str, Loader], case: Case, repeats: int = 1) -> dict[str, dict[str, float]]:
    """The cold and the warm figure of each engine that ran the case."""
    steps = [case.named_arrays(step.feeds) for step in case.steps] * repeats
    best = {name: {"cold": math.inf, "warm": math.inf} for name in loaders}
    for _ in range(LOADS):
        for name, times in list(best.items()):
            try:
                with ExitStack() as cleanup:
                    run = loaders[name](case, steps, cleanup)
                    cold, *warm = (checked_seconds(run, case) / len(steps) * 1e6 for _ in range(1 + WARM_PASSES))
                times.update(cold=min(times["cold"], cold), warm=min(times["warm"], *warm))
            except Exception as error:
                print(f"{case.name}: {name}: {one_line(error, 160)}")
                del best[name]
    return best


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_library_argument(parser)
    add_case_arguments(parser)


def main(options: argparse.Namespace) -> int:
    cases = chosen_cases(options, lambda case: case.spec.get("group") == "varying")
    load_on_one_core(options)
    peers: dict[str, Loader] = {"onnxruntime": onnxruntime, "openvino": openvino}
    floor = measure(peers, Case(options.folders[0] / "floor"), FLOOR_RUNS)
    leads: dict[str, list[float]] = {"cold": [], "warm": []}
    for case in cases:
        times = measure({name: peers[name] for name in floor} | {OURS: ours}, case)
        own = times.pop(OURS, {})
        for kind, found in leads.items():
            theirs = {name: less_floor(spent[kind], floor[name]["warm"]) for name, spent in times.items()}
            found.append(print_lead(f"{case.name}, {kind}", theirs, own.get(kind, math.inf)))
    means = [print_mean_lead(kind, found) for kind, found in leads.items()]
    return int(not all(means))
