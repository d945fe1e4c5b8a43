"""What every benchmark shares: the library under test, and how a call is timed."""

import argparse
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from .. import ROOT, TARGET
from ..package import gs

OURS = "graphstate"


def add_library_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--library", type=Path, help="a built libgraphstate.so; without it, the release one is built")


def library_path(options: argparse.Namespace) -> Path:
    if options.library:
        return options.library.resolve(strict=True)
    subprocess.run(["cargo", "build", "--release", "--lib"], cwd=ROOT, check=True)
    return TARGET / "release" / "libgraphstate.so"


def keep_to_cores(count: int) -> None:
    """Holds this thread, and those that it starts from now on."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])


def load_on_one_core(options: argparse.Namespace) -> None:
    """It must come before TensorFlow's first op, which starts TensorFlow's threads."""
    gs.c.library(library_path(options))
    keep_to_cores(1)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def round_mean(call: Callable[[], object], duration: float) -> float:
    """Microseconds a call, over at least `duration` seconds. Batches grow, so that the clock is seldom read."""
    calls, batch, start = 0, 1, time.perf_counter()
    while (spent := time.perf_counter() - start) < duration:
        for _ in range(batch):
            call()
        calls += batch
        batch = max(1, calls // 4)
    return spent / calls * 1e6


def microseconds(call: Callable[[], object]) -> float:
    """The best of a few short rounds."""
    return min(round_mean(call, 0.003) for _ in range(6))


def less_floor(spent: float, floor: float) -> float:
    """A peer's time less its time on one addition, so that its calls cost it nothing. A tenth is always left."""
    return max(spent - floor, spent / 10)


def print_lead(label: str, peers: dict[str, float], ours: float) -> float:
    """Prints a row of times, and gives the fastest peer's over ours."""
    lead = min(peers.values(), default=0) / ours
    cells = "".join(f"{name:>13} {spent:9.1f}" for name, spent in (peers | {OURS: ours}).items())
    print(f"{label:37}{cells}  lead {lead:.2f}", flush=True)
    return lead


def print_mean_lead(group: str, leads: list[float]) -> float:
    """Prints and gives the geometric mean, which is 0 if any figure is missing."""
    mean = statistics.geometric_mean(leads) if all(leads) else 0.0
    print(f"{group}: geometric mean lead {mean:.2f}, least {min(leads):.2f}")
    return mean
