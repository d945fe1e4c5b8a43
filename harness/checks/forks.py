"""Checks that forks of a stateful model are small, and that each gives a case's results while all run interleaved.

Memory is the growth of the resident set, so this needs Linux.
"""

import argparse
import ctypes
import resource
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from ..cases import Case
from ..package import gs

Exchange = tuple[list[np.ndarray], list[np.ndarray]]
THREADS = 2


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def run_interleaved(plans: list[gs.Plan], steps: list[Exchange], tolerance: float) -> int:
    """Neighbouring streams are at different steps, so one that saw another's state would go wrong. Gives the count of
    wrong results."""
    wrong, spread = 0, 3
    for turn in range(len(steps) + spread):
        for number, plan in enumerate(plans):
            if 0 <= (step := turn - number % spread) < len(steps):
                inputs, expected = steps[step]
                for got, want in zip(plan.run(*inputs), expected, strict=True):
                    wrong += got.shape != want.shape or not np.allclose(got, want, rtol=tolerance, atol=tolerance)
    return wrong


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("library", type=Path)
    parser.add_argument("case", type=Path)
    parser.add_argument("--forks", type=int, default=1000)
    parser.add_argument("--most-kib", type=float, default=200, help="the memory that a fork and its plan may take")
    parser.add_argument("--tolerance", type=float, default=1e-4)


def main(options: argparse.Namespace) -> int:
    case = Case(options.case)
    if len({step.request for step in case.steps}) > 1:
        sys.exit("the case's steps must all have the same feeds and fetches")
    steps = [(case.arrays(step.feeds), case.arrays(step.fetches)) for step in case.steps]
    gs.c.library(options.library)
    with gs.load(case.model) as state, ExitStack() as forks:

        def stream() -> gs.Plan:
            return case.plan(forks.enter_context(state.fork()), case.steps[0])

        # The first stream pays for the program and the packed weights, which all share.
        wrong = run_interleaved([stream()], steps, options.tolerance)
        # Forks must not hide in memory that compiling has freed.
        getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
        before = resident_bytes()
        plans = [stream() for _ in range(options.forks)]
        with ThreadPoolExecutor(THREADS) as pool:
            shares = [plans[thread::THREADS] for thread in range(THREADS)]
            wrong += sum(pool.map(lambda share: run_interleaved(share, steps, options.tolerance), shares))
        kib = (resident_bytes() - before) / options.forks / 1024

    print(
        f"{options.forks} forks of {len(steps)} steps on {THREADS} threads: {kib:.1f} KiB each, {wrong} wrong results"
    )
    return int(wrong > 0 or kib >= options.most_kib)
