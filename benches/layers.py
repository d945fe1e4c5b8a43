"""Times wired LSTM and GRU layers beside the same Keras layers imported, on one thread.

usage: layers.py LIBRARY

Each figure is the best of several rounds, in microseconds. The results must agree.
"""

import ctypes
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "tools"))

import numpy as np
from binding import Library, View
from compare import Frozen, microseconds
from models import keras

# Steps, rows, inputs and units.
SIZES = (1, 1, 64, 128), (100, 1, 8, 16), (100, 1, 40, 128), (50, 16, 32, 64)


def time_wired(library: Library, kind: str, weights: list[np.ndarray], x: np.ndarray, want: np.ndarray) -> float:
    kernel, recurrent, bias = weights
    parameters = {"gates.weights1": kernel, "gates.weights2": recurrent, "gates.bias": bias}
    if kind == "gru":
        parameters = {"gates.weights1": kernel, "gates.bias": bias[0], "recurrent.weights1": recurrent}
        parameters["recurrent.bias"] = bias[1]
    state, layer, none, one = (ctypes.c_int64(value) for value in (0, 0, 0, 1))
    inputs, units = (ctypes.byref(ctypes.c_int64(len(matrix))) for matrix in (kernel, recurrent))
    library.call("gs_state_create", ctypes.byref(state))
    library.call("gs_layer_create", "cell", kind, inputs, one, units, one, none, ctypes.byref(layer))
    library.call("gs_network_add", state, "net", layer, None, none, none)
    for name, value in parameters.items():
        library.call("gs_variable_put_named", state, f"cell.{name}", ctypes.byref(View.of(value)))
    plan = library.plan(state, ["net/input1"], ["net/output1"])
    np.testing.assert_allclose(plan.run([x])[0], want, atol=1e-4)
    spent = microseconds(plan.bound([x]))
    library.call("gs_layer_destroy", layer)
    library.call("gs_state_destroy", state)
    return spent


def main() -> None:
    library, random = Library(Path(sys.argv[1])), np.random.default_rng(0)
    print(f"{'steps, rows, inputs, units':32}{'wired':>12}{'imported':>12}   ratio")
    for kind, make in ("lstm", keras.layers.LSTM), ("gru", keras.layers.GRU):
        for steps, rows, inputs, units in SIZES:
            layer = make(units, return_sequences=True, time_major=True)
            x = random.standard_normal((steps, rows, inputs), np.float32)
            want = layer(x).numpy()
            imported = Frozen((layer, [x])).time_ours(library, [want])
            wired = time_wired(library, kind, layer.get_weights(), x, want)
            name = f"{kind} {steps}, {rows}, {inputs}, {units}"
            print(f"{name:32}{wired:12.2f}{imported:12.2f}{wired / imported:8.2f}", flush=True)


if __name__ == "__main__":
    main()
