"""Runs the cases that have `time_axes` in chunks, and compares with the results for the whole sequence.

However the sequence is cut, the outputs of the chunks and of the finish, joined along time, must be the whole
sequence's. At most `late` frames may wait for the finish, and no run may lag by more than the latency that the plan
reports. An output without a time axis is compared at the finish.
"""

import argparse
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..cases import Case
from ..package import gs
from .runner import PASSED, Verdict, add_case_arguments, check_all, chosen_cases, failed

CHUNK, GREATEST_RANDOM_CHUNK = 64, 99


def is_streamed(case: Case) -> bool:
    return "time_axes" in case.spec


class StreamedCase:
    """The sequence of a case's first step."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self.state = gs.load(case.model)
        self.inputs = case.named_arrays(case.steps[0].feeds)
        self.wanted = case.named_arrays(case.steps[0].fetches)
        self.feed_axes: dict[str, int] = case.spec["time_axes"]["feeds"]
        self.length = min(self.inputs[name].shape[axis] for name, axis in self.feed_axes.items())

    def plan(self) -> gs.Plan:
        plan = self.case.plan(self.state, self.case.steps[0])
        for name, axis in self.feed_axes.items():
            plan.stream(name, axis)
        return plan

    def chunk(self, start: int, size: int) -> list[np.ndarray]:
        frames = np.arange(start, min(start + size, self.length))
        return [
            x.take(frames, self.feed_axes[name]) if name in self.feed_axes else x for name, x in self.inputs.items()
        ]

    def problem(self, plan: gs.Plan, sizes: Iterator[int]) -> str | None:
        """What is wrong when the sequence is cut into chunks of these sizes."""
        runs, ends = [], [0]
        while ends[-1] < self.length:
            size = next(sizes)
            runs.append(plan.run(*self.chunk(ends[-1], size)))
            ends.append(min(ends[-1] + size, self.length))
        timings = [plan.timing(number) for number in range(len(self.wanted))]
        runs.append(plan.finish())
        axes = self.case.spec["time_axes"]
        for (name, want), timing, pieces in zip(self.wanted.items(), timings, zip(*runs, strict=True), strict=True):
            axis = axes["fetches"][name]
            if timing.axis != axis:
                return f"{name}: the time axis is said to be {timing.axis}, and is {axis}"
            if wrong := self.case.mismatch(name, pieces[-1] if axis is None else np.concatenate(pieces, axis), want):
                return f"WRONG {name}: {wrong}"
            if axis is None:
                continue
            *counts, late = (piece.shape[axis] for piece in pieces)
            if late > axes["late"]:
                return f"{name}: {late} frames came only at the finish"
            lag = max(np.array(ends[1:]) * timing.frames // timing.fed - np.cumsum(counts))
            if lag > timing.latency:
                return f"{name}: it lags by {lag} frames, and its latency is said to be {timing.latency}"
        return None


def check(case: Case) -> Verdict:
    streamed = StreamedCase(case)
    random = np.random.default_rng(0)
    random_sizes = (int(random.integers(GREATEST_RANDOM_CHUNK + 1)) for _ in itertools.count())
    plan = streamed.plan()  # It serves every cut, since a finish starts the stream anew.
    prepared = streamed.plan()
    is_allocation_free = prepared.prepare_up_to(*streamed.chunk(0, GREATEST_RANDOM_CHUNK)).is_allocation_free
    cuts: dict[str, tuple[gs.Plan, Iterator[int]]] = {
        f"chunks of {size}": (plan, itertools.repeat(size)) for size in (1, 7, CHUNK, streamed.length)
    }
    cuts["random chunks"] = plan, random_sizes
    cuts["random chunks, prepared"] = prepared, random_sizes
    for name, cut in cuts.items():
        if problem := streamed.problem(*cut):
            return failed(f"{name}: {problem}")
    return PASSED if is_allocation_free else failed("a prepared plan would allocate")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("library", type=Path)
    add_case_arguments(parser)


def main(options: argparse.Namespace) -> int:
    gs.c.library(options.library)
    return check_all(check, chosen_cases(options, is_streamed))
