"""Times building and training beside TensorFlow and XLA, on one thread.

Each figure is the best of several rounds, in microseconds. A peer's time on one addition is taken off its training
steps, so its calls cost it nothing; ours include the call from Python. A step counts only if the losses agree.
"""

import argparse
from collections.abc import Callable
from ctypes import byref, c_int64
from dataclasses import dataclass
from functools import partial

import numpy as np
import tensorflow as tf

from ..package import gs
from .compare import WITH_XLA, print_heading, print_row, time_peers
from .timing import add_library_argument, load_on_one_core, microseconds, seconds

RANDOM = np.random.default_rng(0)
RATE = 1e-3


@dataclass
class Problem:
    """A classifier, written once for each side as a function of the input and the weights."""

    x: np.ndarray
    labels: np.ndarray
    weights: list[np.ndarray]
    ours: Callable[..., gs.Tensor]
    theirs: Callable[..., tf.Tensor]

    def in_graphstate(
        self,
    ) -> tuple[Callable[[], object], Callable[[], float]]:
        state = gs.State()
        g, inputs = state.graph, [self.x, self.labels]
        x, labels = (g.placeholder("", value.dtype, value.shape) for value in inputs)
        logits = self.ours(g, x, *(g.variable("", w) for w in self.weights))
        loss = g.op("Mean", g.op("SparseSoftmaxCrossEntropyWithLogits", logits, labels), g.constant(np.int32(0)))
        train = g.minimise(gs.Optimiser("adam", g.constant(np.float32(RATE))), loss)
        state.initialise()
        plan = state.plan([x, labels], [loss], [train])
        return plan.bind(*inputs), lambda: float(plan.run(*inputs)[0])

    def in_tensorflow(self, xla: bool) -> Callable[[], tf.Tensor]:
        variables, adam = [tf.Variable(w) for w in self.weights], tf.compat.v1.train.AdamOptimizer(RATE)

        @tf.function(jit_compile=xla)
        def step(x: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(
                    tf.nn.sparse_softmax_cross_entropy_with_logits(labels, self.theirs(x, *variables))
                )
            adam.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
            return loss

        return partial(step, tf.constant(self.x), tf.constant(self.labels))


def noise(*shape: int) -> np.ndarray:
    return RANDOM.normal(0, shape[0] ** -0.5, shape).astype(np.float32)


def layer(inputs: int, outputs: int) -> list[np.ndarray]:
    return [noise(inputs, outputs), noise(outputs)]


def dense(g: gs.Graph, x: gs.Tensor, w: gs.Tensor, bias: gs.Tensor) -> gs.Tensor:
    return g.op("BiasAdd", g.op("MatMul", x, w), bias)


def mlp(batch: int, width: int) -> Problem:
    def ours(g: gs.Graph, x: gs.Tensor, *w: gs.Tensor) -> gs.Tensor:
        return dense(g, g.op("Relu", dense(g, g.op("Relu", dense(g, x, *w[:2])), *w[2:4])), *w[4:])

    def theirs(x: tf.Tensor, *w: tf.Variable) -> tf.Tensor:
        return tf.nn.relu(tf.nn.relu(x @ w[0] + w[1]) @ w[2] + w[3]) @ w[4] + w[5]

    weights = layer(width, width) + layer(width, width) + layer(width, 10)
    return Problem(noise(batch, width), RANDOM.integers(0, 10, batch), weights, ours, theirs)


def lstm(steps: int, batch: int, units: int) -> Problem:
    zeros = np.zeros((batch, units), np.float32)

    def ours(g: gs.Graph, x: gs.Tensor, w: gs.Tensor, bias: gs.Tensor, *last: gs.Tensor) -> gs.Tensor:
        def cell(t: gs.Tensor, h: gs.Tensor, c: gs.Tensor) -> list[gs.Tensor]:
            one = g.constant(np.int32(1))
            gates = dense(g, g.op("ConcatV2", g.op("Gather", x, t), h, one), w, bias)
            i, f, new, o = g.op("Split", one, gates, num_split=4).outputs
            c = g.op("AddV2", g.op("Mul", g.op("Sigmoid", f), c), g.op("Mul", g.op("Sigmoid", i), g.op("Tanh", new)))
            return [g.op("AddV2", t, one), g.op("Mul", g.op("Sigmoid", o), g.op("Tanh", c)), c]

        initial = g.constant(np.int32(0)), g.constant(zeros), g.constant(zeros)
        _, h, _ = g.while_loop(initial, lambda t, *_: g.op("Less", t, g.constant(np.int32(steps))), cell)
        return dense(g, h, *last)

    def theirs(x: tf.Tensor, w: tf.Variable, bias: tf.Variable, *last: tf.Variable) -> tf.Tensor:
        def cell(t: tf.Tensor, h: tf.Tensor, c: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
            i, f, new, o = tf.split(tf.concat([tf.gather(x, t), h], 1) @ w + bias, 4, 1)
            c = tf.sigmoid(f) * c + tf.sigmoid(i) * tf.tanh(new)
            return t + 1, tf.sigmoid(o) * tf.tanh(c), c

        return (
            tf.while_loop(lambda t, *_: t < steps, cell, (0, zeros, zeros), maximum_iterations=steps)[1] @ last[0]
            + last[1]
        )

    weights = layer(units // 2 + units, 4 * units) + layer(units, 10)
    return Problem(noise(steps, batch, units // 2), RANDOM.integers(0, 10, batch), weights, ours, theirs)


def time_steps(problems: dict[str, Problem]) -> None:
    one = tf.constant(1.0)
    floors = [microseconds(partial(tf.function(lambda x: x + 1, jit_compile=xla), one)) for xla in (False, True)]
    for name, problem in problems.items():
        step, checked_step = problem.in_graphstate()
        peers = [problem.in_tensorflow(xla) for xla in (False, True)]
        losses = [[float(call()) for _ in range(3)] for call in (checked_step, *peers)]
        np.testing.assert_allclose(losses[1:], [losses[0]] * 2, rtol=1e-4)
        theirs = time_peers(peers, floors)
        print_row(name, microseconds(step), *theirs)


def time_eager() -> None:
    """Both sides are called from Python, and neither has its call taken off."""
    state, value = gs.State(), noise(4, 4)
    state.graph.set_eager()
    x, constant = state.graph.constant(value).id, tf.constant(value)
    add = partial(gs.c.gs_op2, state.id, b"AddV2", x, x, byref(c_int64()))
    add()
    ours = microseconds(add)
    print_row("eager AddV2 of 4 x 4", ours, microseconds(partial(tf.add, constant, constant)))


def time_names(count: int) -> None:
    with gs.State() as state:
        add = partial(gs.c.gs_op1, state.id, b"Neg", state.graph.constant(np.float32(1)).id, byref(c_int64()))
        spent = seconds(lambda: any(add() for _ in range(count)))
        assert len(state.graph) == count + 1
    print_row(f"{count:,} nodes of one name, each", spent / count * 1e6)


def time_diamonds(count: int) -> None:
    g = gs.State().graph
    x = y = g.placeholder("x", np.float32, [4])
    for _ in range(count):
        y = g.op("Mul", g.op("Sin", y), g.op("Cos", y))
    spent = seconds(lambda: g.gradients([y], [x]))
    print_row(f"gradient of {count:,} diamonds, each", spent / count * 1e6)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_library_argument(parser)
    parser.add_argument("--tiny", action="store_true", help="only check that everything runs")


def main(options: argparse.Namespace) -> None:
    load_on_one_core(options)
    batch, width, steps, nodes = 32, 64, 50, 1_000_000
    if options.tiny:
        batch, width, steps, nodes = 2, 4, 3, 10_000
    print_heading(WITH_XLA)
    problems = {
        f"MLP step, {batch} x {width}": mlp(batch, width),
        f"LSTM step, {steps} x {batch} x {width}": lstm(steps, batch, width),
        f"LSTM step, {steps} x 1 x {width}": lstm(steps, 1, width),
    }
    time_steps(problems)
    time_eager()
    for count in nodes // 10, nodes:
        time_names(count)
    for count in nodes // 1000, nodes // 100:
        time_diamonds(count)
