"""Checks that forks of a stateful model are small, and that each gives a case's results while all run interleaved.

A case is a folder with a model, .npy files and a case.json, whose "steps" name each run's "feeds" and "fetches".
Memory is the growth of the resident set, so this needs Linux.
"""

import argparse
import ctypes
import json
import resource
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from binding import Library, Plan

Step = tuple[list[np.ndarray], list[np.ndarray]]
THREADS = 2


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def run_interleaved(plans: list[Plan], steps: list[Step], tolerance: float) -> int:
    """Neighbouring streams are at different steps, so one that saw another's state would go wrong. Gives the count of
    wrong results."""
    wrong, spread = 0, 3
    for turn in range(len(steps) + spread):
        for number, plan in enumerate(plans):
            if 0 <= (step := turn - number % spread) < len(steps):
                inputs, expected = steps[step]
                for got, want in zip(plan.run(inputs), expected, strict=True):
                    wrong += got.shape != want.shape or not np.allclose(got, want, rtol=tolerance, atol=tolerance)
    return wrong


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("case", type=Path)
    parser.add_argument("--forks", type=int, default=1000)
    parser.add_argument("--most-kib", type=float, default=200, help="the memory that a fork and its plan may take")
    parser.add_argument("--tolerance", type=float, default=1e-4)
    options = parser.parse_args()

    library, case = Library(options.library), json.loads((options.case / "case.json").read_text())
    feeds, fetches = (list(case["steps"][0][side]) for side in ("feeds", "fetches"))

    def arrays(files: dict[str, str], names: list[str]) -> list[np.ndarray]:
        return [np.load(options.case / files[name]) for name in names]

    steps = [(arrays(step["feeds"], feeds), arrays(step["fetches"], fetches)) for step in case["steps"]]
    with library.imported(options.case / case["model"]) as state, ExitStack() as forks:

        def stream() -> Plan:
            fork = ctypes.c_int64()
            library.call("gs_state_fork", state, ctypes.byref(fork))
            forks.callback(library.call, "gs_state_destroy", fork)
            return library.plan(fork, feeds, fetches, signature=case.get("signature"))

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


if __name__ == "__main__":
    sys.exit(main())
