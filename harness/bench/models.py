"""Times loops, recurrent cells and networks of kinds that the workloads lack, beside TensorFlow and XLA."""

import argparse
from collections.abc import Callable

import numpy as np
import tensorflow as tf
import tf_keras as keras
from tf_keras import layers

from .compare import WITH_XLA, add_compare_arguments, compare
from .graphs import Built

MODELS: dict[str, Callable[[], Built]] = {}
RANDOM = np.random.default_rng(7)


def model(build: Callable[[], Built]) -> Callable[[], Built]:
    MODELS[build.__name__] = build
    return build


def noise(*shape: int, scale: float = 1.0) -> np.ndarray:
    return np.asarray(RANDOM.standard_normal(shape) * scale, np.float32)


def repeat(trips: object, body: Callable, *state: object) -> list[tf.Tensor]:
    def trip(i: tf.Tensor, *values: tf.Tensor) -> list[tf.Tensor]:
        return [i + 1, *tf.nest.flatten(body(i, *values))]

    return list(tf.while_loop(lambda i, *_: i < trips, trip, [0, *state])[1:])


def stack(shape: tuple[int, ...], *parts: Callable) -> Built:
    x = y = keras.Input(shape[1:], batch_size=shape[0])
    for part in parts:
        y = part(y)
    network = keras.Model(x, y)
    return (lambda value: network(value, training=False)), [noise(*shape)]


@model
def collatz() -> Built:
    """Nested integer loops: the steps of every Collatz sequence up to a bound."""

    def step(n: tf.Tensor, total: tf.Tensor) -> tuple:
        return tf.cond(tf.equal(n % 2, 0), lambda: n // 2, lambda: 3 * n + 1), total + 1

    def sequence(i: tf.Tensor, total: tf.Tensor) -> tf.Tensor:
        return tf.while_loop(lambda n, _: n > 1, step, (i + 1, total))[1]

    return (lambda bound: repeat(bound, sequence, 0)), [np.array(300, np.int32)]


@model
def edit_distance() -> Built:
    """A dynamic programme, one cell at a time."""
    n = 60

    def run(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
        def row(i: tf.Tensor, above: tf.Tensor) -> tf.Tensor:
            def cell(j: tf.Tensor, left: tf.Tensor, cells: tf.Tensor) -> tuple:
                change = above[j] + tf.cast(a[i] != b[j], tf.int32)
                best = tf.minimum(change, tf.minimum(above[j + 1], left) + 1)
                return best, tf.tensor_scatter_nd_update(cells, [[j + 1]], [best])

            return repeat(n, cell, i + 1, tf.fill([n + 1], i + 1))[1]

        return repeat(n, row, tf.range(n + 1))[0][-1]

    return run, [RANDOM.integers(4, size=n, dtype=np.int32) for _ in range(2)]


@model
def viterbi() -> Built:
    moves = noise(24, 24)

    def run(scores: tf.Tensor) -> list[tf.Tensor]:
        return repeat(200, lambda i, best: tf.reduce_max(best[:, None] + moves, 0) + scores[i], tf.zeros([24]))

    return run, [noise(200, 24)]


@model
def heat_stencil() -> Built:
    def step(_: tf.Tensor, u: tf.Tensor) -> tf.Tensor:
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        return tf.pad(0.2 * (around + u[1:-1, 1:-1]), [[1, 1], [1, 1]])

    return (lambda u: repeat(50, step, u)), [noise(70, 70)]


@model
def pendulum() -> Built:
    """A controller and its plant, on a state of two values."""

    def step(_: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
        torque = tf.clip_by_value(-3 * state[0] - 0.2 * state[1], -1.0, 1.0)
        return state + 0.002 * tf.stack([state[1], torque - 9.8 * tf.sin(state[0])])

    return (lambda state, trips: repeat(trips, step, state)), [noise(2), np.array(2000, np.int32)]


@model
def biquad() -> Built:
    def step(state: tuple, x: tf.Tensor) -> tuple:
        y = 0.2 * x + state[1]
        return y, 0.4 * x + 0.4 * y + state[2], 0.2 * x - 0.2 * y

    return (lambda samples: tf.scan(step, samples, (0.0, 0.0, 0.0))[0]), [noise(4096)]


@model
def simple_rnn() -> Built:
    return stack((1, 300, 10), layers.SimpleRNN(50, return_sequences=True), layers.Dense(3))


@model
def stacked_lstm_batch() -> Built:
    return stack((12, 40, 30), layers.LSTM(72, return_sequences=True), layers.LSTM(40), layers.Dense(5))


@model
def wide_gru() -> Built:
    return stack((1, 60, 100), layers.GRU(300, reset_after=False))


@model
def dilated_conv1d() -> Built:
    blocks = [layers.Conv1D(24, 3, padding="causal", dilation_rate=2**k, activation="tanh") for k in range(6)]
    return stack((1, 1000, 2), *blocks, layers.Dense(1))


@model
def small_cnn() -> Built:
    parts: list[Callable] = []
    for width in (24, 48, 96):
        parts += [layers.Conv2D(width, 3, padding="same"), layers.BatchNormalization(), layers.ReLU()]
        parts += [layers.Conv2D(width, 3, padding="same", activation="relu"), layers.MaxPooling2D()]
    return stack((1, 64, 64, 3), *parts, layers.Flatten(), layers.Dense(10))


add_arguments = add_compare_arguments


def main(options: argparse.Namespace) -> int:
    return compare(options, WITH_XLA, MODELS.items())
