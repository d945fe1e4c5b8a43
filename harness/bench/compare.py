"""Times functions beside TensorFlow, in this process and on one thread.

Each figure is the best of several rounds, in microseconds. A peer's time on one addition is taken off its figures, so
its calls cost it nothing; ours include the call from Python. A figure counts only if the results agree.
"""

import argparse
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from ..cases import one_line
from ..package import gs
from .graphs import Built, Frozen, freeze, input_specs, trace
from .timing import add_library_argument, less_floor, load_on_one_core, microseconds

# Each peer's title, and whether it compiles with XLA.
TENSORFLOW = {"TensorFlow": False}
WITH_XLA = TENSORFLOW | {"XLA": True}


def frozen_for(run: Callable, inputs: list[np.ndarray]) -> Frozen:
    return freeze(trace(run, input_specs(inputs)))


def time_imported(frozen: Frozen, inputs: list[np.ndarray], expected: list[np.ndarray]) -> float:
    with gs.State() as state:
        state.import_bytes(frozen.graph.SerializeToString())
        plan = state.plan(frozen.feeds, frozen.fetches)
        for got, want in zip(plan.run(*inputs), expected, strict=True):
            np.testing.assert_allclose(got, want, 1e-3, 1e-3 * np.abs(np.asarray(want) * 1.0).max())
        return microseconds(plan.bind(*(np.require(x, requirements="C") for x in inputs)))


def time_peers(calls: Sequence[Callable[[], object]], floors: Sequence[float]) -> list[float]:
    return [less_floor(microseconds(call), floor) for call, floor in zip(calls, floors, strict=True)]


def print_heading(peers: Iterable[str]) -> None:
    titles = "".join(f"{title:>12}" for title in ("graphstate", *peers))
    print(f"{'':36}{titles:36}    lead")


def print_row(name: str, ours: float, *theirs: float) -> None:
    figures = "".join(f"{figure:12.2f}" for figure in (ours, *theirs))
    print(f"{name:36}{figures:36}" + (f"{min(theirs) / ours:8.2f}" if theirs else ""), flush=True)


def add_compare_arguments(parser: argparse.ArgumentParser) -> None:
    add_library_argument(parser)
    parser.add_argument("--only", nargs="+", default=[""], metavar="PREFIX", help="the rows whose names start so")


def compare(
    options: argparse.Namespace, peers: dict[str, bool], suite: Iterable[tuple[str, Callable[[], Built]]]
) -> int:
    """Prints a row for each of the suite, and gives the exit status."""
    load_on_one_core(options)
    zero = [np.zeros(1, np.float32)]
    addition = frozen_for(lambda x: x + 1, zero)
    floors = [microseconds(addition.in_tensorflow(zero, 1, xla)) for xla in peers.values()]
    print_heading(peers)
    status = 0
    for name, build in suite:
        if not name.startswith(tuple(options.only)):
            continue
        run, inputs = build()
        frozen = frozen_for(run, inputs)
        calls = [frozen.in_tensorflow(inputs, 1, xla) for xla in peers.values()]
        results = [call() for call in calls]  # The first call compiles.
        try:
            ours = time_imported(frozen, inputs, results[0])
        except (gs.Error, AssertionError) as error:
            print(f"{name:36}{one_line(error, 200)}")
            status = 1
            continue
        print_row(name, ours, *time_peers(calls, floors))
    return status
