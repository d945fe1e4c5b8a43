"""Times wired LSTM and GRU layers beside the same Keras layers imported, on one thread.

Each figure is the best of several rounds, in microseconds. The results must agree.
"""

import argparse
import ctypes

import numpy as np
import tf_keras as keras

from ..package import gs
from .compare import frozen_for, time_imported
from .timing import add_library_argument, load_on_one_core, microseconds

# Steps, rows, inputs and units.
SIZES = (1, 1, 64, 128), (100, 1, 8, 16), (100, 1, 40, 128), (50, 16, 32, 64)


def time_wired(kind: str, weights: list[np.ndarray], x: np.ndarray, want: np.ndarray) -> float:
    kernel, recurrent, bias = weights
    parameters = {"gates.weights1": kernel, "gates.weights2": recurrent, "gates.bias": bias}
    if kind == "gru":
        parameters = {"gates.weights1": kernel, "gates.bias": bias[0], "recurrent.weights1": recurrent}
        parameters["recurrent.bias"] = bias[1]
    inputs, units = (ctypes.byref(ctypes.c_int64(len(matrix))) for matrix in (kernel, recurrent))
    layer = ctypes.c_int64()
    gs.c.gs_layer_create(b"cell", kind.encode(), inputs, 1, units, 1, 0, ctypes.byref(layer))
    with gs.State() as state:
        gs.c.gs_network_add(state.id, b"net", layer, None, 0, 0)
        for name, value in parameters.items():
            state.put(f"cell.{name}", value)
        plan = state.plan(["net/input1"], ["net/output1"])
        np.testing.assert_allclose(plan.run(x)[0], want, atol=1e-4)
        spent = microseconds(plan.bind(x))
    gs.c.gs_layer_destroy(layer)
    return spent


add_arguments = add_library_argument


def main(options: argparse.Namespace) -> None:
    load_on_one_core(options)
    random = np.random.default_rng(0)
    print(f"{'steps, rows, inputs, units':32}{'wired':>12}{'imported':>12}   ratio")
    for kind, make in ("lstm", keras.layers.LSTM), ("gru", keras.layers.GRU):
        for steps, rows, inputs, units in SIZES:
            layer = make(units, return_sequences=True, time_major=True)
            x = random.standard_normal((steps, rows, inputs), np.float32)
            want = layer(x).numpy()
            imported = time_imported(frozen_for(layer, [x]), [x], [want])
            wired = time_wired(kind, layer.get_weights(), x, want)
            name = f"{kind} {steps}, {rows}, {inputs}, {units}"
            print(f"{name:32}{wired:12.2f}{imported:12.2f}{wired / imported:8.2f}", flush=True)
