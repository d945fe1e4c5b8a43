"""Times a warm run from Python of one, four and eight additions, each with an input and an output of its own.

Figures are microseconds, and include the library's own work, so they bound what Python adds to a run from C.
"""

import argparse
from functools import partial

import numpy as np

from ..package import gs
from .timing import add_library_argument, load_on_one_core, microseconds

add_arguments = add_library_argument


def main(options: argparse.Namespace) -> None:
    load_on_one_core(options)
    print(f"{'inputs and outputs':20}{'run':>8}{'bound':>8}")
    for count in 1, 4, 8:
        with gs.State() as state:
            g, inputs = state.graph, [np.ones((1, 64), np.float32) for _ in range(count)]
            feeds = [g.placeholder("x", x.dtype, x.shape) for x in inputs]
            plan = state.plan(feeds, [g.op("AddV2", x, x) for x in feeds])
            np.testing.assert_array_equal(plan.run(*inputs), np.multiply(inputs, 2))
            print(f"{count:<20}{microseconds(partial(plan.run, *inputs)):8.2f}{microseconds(plan.bind(*inputs)):8.2f}")
