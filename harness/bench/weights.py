"""Times an LSTM at batch 1 with its weights stored in each dtype, on one thread, and gives the error of each.

The dtypes take turns, and a figure is the best round's mean, in microseconds. The error is the largest of any hidden
value over 100 steps, against float32. Weights are drawn as PyTorch starts them, and inputs are standard normal.
"""

import argparse

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ..package import gs
from .timing import add_library_argument, load_on_one_core, round_mean

DTYPES = "float32", "float16", "bfloat16", "int8"
ROUNDS, ROUND_SECONDS, STEPS = 30, 0.02, 100

# Steps a run, inputs and units.
SIZES = (1, 512, 512), (STEPS, 512, 512), (STEPS, 80, 512), (1, 128, 128)


def lstm(inputs: int, units: int, random: np.random.Generator) -> onnx.ModelProto:
    shapes = {"w": (1, 4 * units, inputs), "r": (1, 4 * units, units), "b": (1, 8 * units)}
    bound = units**-0.5
    drawn = {name: random.uniform(-bound, bound, shape).astype(np.float32) for name, shape in shapes.items()}
    weights = [numpy_helper.from_array(array, name) for name, array in drawn.items()]
    node = helper.make_node("LSTM", ["x", "w", "r", "b", "", "h", "c"], ["y"], hidden_size=units)
    *feeds, fetch = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in "xhcy")
    graph = helper.make_graph([node], "lstm", feeds, [fetch], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)])


def plan_with(state: gs.State, dtype: str) -> gs.Plan:
    return state.plan(["x", "h", "c"], ["y"]).set_weights(dtype)


add_arguments = add_library_argument


def main(options: argparse.Namespace) -> None:
    load_on_one_core(options)
    random = np.random.default_rng(0)
    print(f"{'steps, inputs, units':24}{'weights':10}{'time':>12}{'lead':>8}{'error':>10}")
    for steps, inputs, units in SIZES:
        with gs.State() as state:
            state.import_bytes(lstm(inputs, units, random).SerializeToString())
            sequence = random.standard_normal((STEPS, 1, inputs), np.float32)
            hidden = random.uniform(-0.1, 0.1, (1, 1, units)).astype(np.float32)
            results = [plan_with(state, dtype).run(sequence, hidden, hidden)[0] for dtype in DTYPES]
            calls = [plan_with(state, dtype).bind(sequence[:steps], hidden, hidden) for dtype in DTYPES]
            times = np.min([[round_mean(call, ROUND_SECONDS) for call in calls] for _ in range(ROUNDS)], axis=0)
        for dtype, spent, result in zip(DTYPES, times, results, strict=True):
            error = np.abs(result - results[0]).max()
            name = f"{steps}, {inputs}, {units}"
            print(f"{name:24}{dtype:10}{spent:12.1f}{times[0] / spent:8.2f}{error:10.1e}", flush=True)
