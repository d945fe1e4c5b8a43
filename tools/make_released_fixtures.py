"""Writes one model with a released library, as a GraphDef, a checkpoint and a SavedModel, and what it computes.

usage: make_released_fixtures.py LIBRARY tests/data/released/COMMIT

The files of a release are written once, and every later release must open them.
"""

import ctypes
import sys
from ctypes import byref, c_double, c_int64
from pathlib import Path

import numpy as np
from binding import CODES, Library, View

ADAM = 3
STEPS = 3
X = np.array([0.5, -1.0, 2.0, 1.5], np.float32)


def tensors(*items: c_int64) -> tuple[ctypes.Array[c_int64], c_int64]:
    return (c_int64 * len(items))(*items), c_int64(len(items))


def build(library: Library, state: c_int64) -> None:
    """h is x after three trips of tanh(h * w + offset), which `trips` counts. y is h if x[0] > 0, and else -h. `train`
    is a step of Adam on y squared, and `dropped` is x after seeded dropout."""

    def add(call: str, *arguments: object) -> c_int64:
        tensor = c_int64()
        library.call(call, state, *arguments, byref(tensor))
        return tensor

    def op(kind: str, *inputs: c_int64, name: str = "") -> c_int64:
        return add("gs_op_named", name, kind, *tensors(*inputs), c_int64(0))

    def scalar(dtype: str, value: float) -> c_int64:
        return add("gs_scalar", CODES[dtype], c_double(value))

    def variable(name: str, value: np.ndarray, trainable: bool) -> c_int64:
        return add("gs_variable_create_from", name, byref(View.of(value)), trainable)

    x = add("gs_placeholder", "x", CODES["float32"], (c_int64 * 1)(4), 1)
    w = variable("w", np.array([1, 2, 0.5, -1], np.float32), True)
    offset = variable("offset", np.array(0.25, np.float32), False)
    trips = variable("trips", np.array(0, np.int32), False)
    zero, one, three = (scalar("int32", value) for value in (0, 1, 3))

    carried = (c_int64 * 2)()
    library.call("gs_while_begin", state, *tensors(zero, x), carried)
    trip, h = map(c_int64, carried)
    library.call("gs_while_condition", state, op("Less", trip, three))
    op("AssignAddVariableOp", trips, one)
    following = tensors(op("AddV2", trip, one), op("Tanh", op("AddV2", op("Mul", h, w), offset)))
    library.call("gs_block_end", state, "loop", *following, carried, None)
    h = c_int64(carried[1])

    chosen = c_int64()
    library.call("gs_cond_begin", state, op("Greater", op("Gather", x, zero), scalar("float32", 0)))
    library.call("gs_branch_next", state, *tensors(h))
    library.call("gs_block_end", state, "branch", *tensors(op("Neg", h)), byref(chosen), None)
    y = op("Identity", chosen, name="y")
    op("Identity", add("gs_dropout", x, scalar("float32", 0.5), c_int64(7)), name="dropped")

    optimiser = (c_int64 * 32)()
    library.call("gs_optimiser_init", ADAM, scalar("float32", 0.1), optimiser)
    add("gs_minimise", optimiser, op("Square", y, name="loss"), None, c_int64(0))
    ends = [
        ((ctypes.c_char_p * 1)(key), (ctypes.c_char_p * 1)(name), c_int64(1))
        for key, name in [(b"in", b"x"), (b"out", b"y")]
    ]
    library.call("gs_signature_define", state, "serving_default", *ends[0], *ends[1])
    library.call("gs_initialise_all", state)


def main(library: Library, folder: Path) -> None:
    state = c_int64()
    library.call("gs_state_create", byref(state))
    build(library, state)
    lines = []

    def note(name: str, fetch: str, x: np.ndarray) -> None:
        values = library.plan(state, ["x"], [fetch]).run([x])[0]
        lines.append(" ".join([name, *map(str, values.ravel())]) + "\n")

    def train() -> None:
        step = library.plan(state, ["x"], [], ["train"])
        for _ in range(STEPS):
            step.run([X])

    note("initial", "y", X)
    train()
    library.call("gs_save_checkpoint", state, folder / "checkpoint")
    library.call("gs_save_model", state, folder / "model")
    library.call("gs_export_file", state, 0, None, c_int64(0), folder / "graph.pb")
    note("trips", "trips", X)
    note("saved", "y", X)
    note("negated", "y", -X)
    note("dropped", "dropped", X)
    train()
    note("resumed", "y", X)
    (folder / "values.txt").write_text("".join(lines))
    with library.imported(folder / "graph.pb") as bare:
        library.call("gs_restore_checkpoint", bare, folder / "checkpoint")
        library.call("gs_save_model", bare, folder / "model_of_graph")


if __name__ == "__main__":
    main(Library(Path(sys.argv[1])), Path(sys.argv[2]))
