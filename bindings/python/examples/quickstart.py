"""Adds two numbers with a recurrent ONNX model, streamed a pair of bits a run. Run it in the project's root."""

import sys

import graphstate
import numpy as np

a, b = 31415926, 27182818
plan = graphstate.load("examples_c/models/adder.onnx").plan(["bits"], ["sum"]).feed_back("hn", "h")
total = 0
for step in range(32):
    [probability] = plan.run(np.array([[a >> step & 1, b >> step & 1]], np.float32))
    total |= int(probability[0] > 0.5) << step
print(f"An ONNX file adds bit by bit: {a} + {b} = {total}")
sys.exit(total != a + b)
