"""Times updates of a few rows of a table, in microseconds, and gives the memory that training an embedding takes."""

import argparse
import resource

import numpy as np

from ..package import gs
from .timing import add_library_argument, load_on_one_core, microseconds

WIDTH = 64
EMBEDDING_ROWS = 192_000


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def train_embedding() -> None:
    """The peak only ever rises, so this runs first."""
    table, ids = np.ones((EMBEDDING_ROWS, WIDTH), np.float32), np.arange(32, dtype=np.int32) * 997
    before = peak_megabytes()
    with gs.State() as state:
        g = state.graph
        rows = g.op("ResourceGather", g.variable("table", table), g.placeholder("ids", ids.dtype, ids.shape))
        g.minimise(gs.Optimiser("gradient_descent", g.constant(np.float32(0.5))), g.op("L2Loss", rows, name="loss"))
        state.initialise()
        plan = state.plan(["ids"], ["loss"], ["train"])
        first, second = (float(plan.run(ids)[0]) for _ in range(2))
        assert second == first / 4
        spent = microseconds(plan.bind(ids))
    print(
        f"training a {table.nbytes / 1e6:.0f} MB embedding: {spent:.2f} a step, peak {peak_megabytes() - before:.0f} MB"
    )


def update_rows(height: int) -> None:
    ids, rows = np.array([3, 500, 17, height - 1], np.int32), np.ones((4, WIDTH), np.float32)
    with gs.State() as state:
        g = state.graph
        table = g.variable("table", np.zeros((height, WIDTH), np.float32), trainable=False)
        feeds = g.placeholder("ids", ids.dtype, ids.shape), g.placeholder("rows", rows.dtype, rows.shape)
        g.op("ResourceScatterAdd", table, *feeds, name="update")
        state.initialise()
        plan = state.plan(["ids", "rows"], [], ["update"])
        plan.run(ids, rows)
        print(f"updating 4 rows of {height:,}: {microseconds(plan.bind(ids, rows)):.2f}")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_library_argument(parser)


def main(options: argparse.Namespace) -> None:
    load_on_one_core(options)
    train_embedding()
    for height in 1_000, 1_000_000:
        update_rows(height)
