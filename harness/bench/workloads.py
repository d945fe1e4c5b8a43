"""The timed workloads."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
import tf_keras as keras
from tf_keras import layers

from ..sizes import Sizes
from .graphs import Built


class Draw(Sizes):
    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        keras.utils.set_random_seed(seed)

    def normal(self, *shape: int, scale: float = 1.0) -> np.ndarray:
        return (self.rng.standard_normal(shape) * scale).astype(np.float32)

    def weights(self, rows: int, columns: int) -> np.ndarray:
        return self.normal(rows, columns, scale=rows**-0.5)


@dataclass(frozen=True)
class Workload:
    group: str
    build: Callable[[Draw], Built]


WORKLOADS: dict[str, Workload] = {}


def workload(group: str) -> Callable:
    def register(build: Callable[[Draw], Built]) -> Callable[[Draw], Built]:
        WORKLOADS[build.__name__] = Workload(group, build)
        return build

    return register


def from_keras(model: keras.Model, inputs: list[np.ndarray]) -> Built:
    return (lambda *xs: model(xs[0] if len(xs) == 1 else list(xs), training=False)), inputs


@workload("floor")
def floor(draw: Draw) -> Built:
    """One addition: what a call costs."""
    return (lambda x: x + 1.0), [draw.normal(1)]


@workload("loops")
def scalar_branch(draw: Draw) -> Built:
    """A scalar recurrence with a branch in every iteration."""

    def run(x: tf.Tensor, count: tf.Tensor) -> Any:
        def body(i: tf.Tensor, x: tf.Tensor, total: tf.Tensor) -> Any:
            x = tf.cond(x < 0.5, lambda: x * 2.0, lambda: (1.0 - x) * 1.5)
            return i + 1, x, total + x

        return tf.while_loop(lambda i, *_: i < count, body, (0, x, 0.0))[2] / tf.cast(count, tf.float32)

    return run, [np.array(0.3, np.float32), np.array(draw.size(10000), np.int32)]


@workload("loops")
def runge_kutta(draw: Draw) -> Built:
    """RK4 steps of a small neural ODE."""
    n, hidden = draw.size(16), draw.size(64)
    w1, b1, w2 = draw.weights(n, hidden), draw.normal(hidden), draw.weights(hidden, n)

    def slope(y: tf.Tensor) -> Any:
        return tf.tanh(y @ w1 + b1) @ w2 - 0.5 * y

    def body(i: tf.Tensor, y: tf.Tensor, h: float = 0.01) -> Any:
        k1 = slope(y)
        k2 = slope(y + h / 2 * k1)
        k3 = slope(y + h / 2 * k2)
        k4 = slope(y + h * k3)
        return i + 1, y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)

    inputs = [draw.normal(1, n), np.array(draw.size(200), np.int32)]
    return (lambda y, count: tf.while_loop(lambda i, _: i < count, body, (0, y))[1]), inputs


@workload("loops")
def kalman(draw: Draw) -> Built:
    """A Kalman filter over a series of scalar measurements."""
    n, steps = draw.size(6), draw.size(500)
    eye = np.eye(n, dtype=np.float32)
    f, h = 0.9 * eye + draw.normal(n, n, scale=0.02), draw.normal(1, n)

    def run(measurements: tf.Tensor) -> Any:
        def body(i: tf.Tensor, x: tf.Tensor, p: tf.Tensor) -> Any:
            x, p = f @ x, tf.matmul(f @ p, f, transpose_b=True) + 0.01 * eye
            ph = tf.matmul(p, h, transpose_b=True)
            gain = ph / (h @ ph + 0.1)
            return i + 1, x + gain * (tf.gather(measurements, i) - h @ x), p - gain @ (h @ p)

        return tf.while_loop(lambda i, *_: i < steps, body, (0, tf.zeros([n, 1]), tf.constant(eye)))[1:]

    return run, [draw.normal(steps)]


@workload("loops")
def conjugate_gradient(draw: Draw) -> Built:
    """Solves a fed system until the residual is small."""
    n = draw.size(96)
    root = draw.weights(n, n)

    def run(a: tf.Tensor, b: tf.Tensor) -> Any:
        def body(x: tf.Tensor, r: tf.Tensor, p: tf.Tensor, rr: tf.Tensor) -> Any:
            ap = a @ p
            alpha = rr / tf.reduce_sum(p * ap)
            r = r - alpha * ap
            new = tf.reduce_sum(r * r)
            return x + alpha * p, r, r + new / rr * p, new

        return tf.while_loop(lambda *v: v[3] > 1e-9, body, (tf.zeros_like(b), b, b, tf.reduce_sum(b * b)))[0]

    return run, [root @ root.T + 0.05 * np.eye(n, dtype=np.float32), draw.normal(n, 1)]


@workload("loops")
def greedy_decode(draw: Draw) -> Built:
    """An RNN decoder that feeds each chosen token back."""
    vocabulary, n = draw.size(256), draw.size(96)
    table, w, out = draw.normal(vocabulary, n), draw.weights(2 * n, n), draw.weights(n, vocabulary)

    def body(i: tf.Tensor, token: tf.Tensor, h: tf.Tensor, score: tf.Tensor) -> Any:
        h = tf.tanh(tf.concat([tf.gather(table, token), h], 1) @ w)
        scores = tf.nn.log_softmax(h @ out)
        return i + 1, tf.argmax(scores, 1, tf.int32), h, score + tf.reduce_max(scores)

    def run(h: tf.Tensor, budget: tf.Tensor) -> Any:
        return tf.while_loop(lambda *v: v[3] > budget, body, (0, tf.zeros([1], tf.int32), h, 0.0))[2:]

    return run, [draw.normal(1, n), np.array(-300, np.float32)]


@workload("recurrent")
def lstm_sequence(draw: Draw) -> Built:
    """A Keras LSTM over one sequence."""
    x = keras.Input((draw.size(100), draw.size(64)), batch_size=1)
    y = layers.LSTM(draw.size(128), return_sequences=True)(x)
    return from_keras(keras.Model(x, y), [draw.normal(*x.shape)])


def amplifier(samples: int, units: int, draw: Draw) -> Built:
    """A tiny per-sample LSTM over one audio block, as guitar plug-ins run."""
    x = keras.Input((draw.size(samples), 1), batch_size=1)
    y = layers.Dense(1)(layers.LSTM(draw.size(units), return_sequences=True)(x))
    return from_keras(keras.Model(x, y), [draw.normal(*x.shape)])


WORKLOADS["amplifier_block"] = Workload("recurrent", partial(amplifier, 512, 20))
WORKLOADS |= {f"lstm_{units}": Workload("cells", partial(amplifier, 64, units)) for units in (12, 20, 32, 40)}


@workload("recurrent")
def gru_tagger(draw: Draw) -> Built:
    """Embedding, bidirectional GRU and softmax over one sentence."""
    x = keras.Input((draw.size(40),), batch_size=1, dtype="int32")
    y = layers.Embedding(2000, 48, keras.initializers.RandomNormal(stddev=1.0))(x)
    y = layers.Bidirectional(layers.GRU(draw.size(64), return_sequences=True))(y)
    tokens = draw.rng.integers(2000, size=x.shape, dtype=np.int32)
    return from_keras(keras.Model(x, layers.Dense(17, "softmax")(y)), [tokens])


@workload("recurrent")
def denoiser_frame(draw: Draw) -> Built:
    """One streaming frame through three GRU cells, state in and out."""
    x = y = keras.Input((draw.size(42),), batch_size=1)
    y = layers.Dense(draw.size(24), "tanh")(y)
    before, after = [keras.Input((draw.size(n),), batch_size=1) for n in (24, 48, 96)], []
    for state in before:
        y, _ = layers.GRUCell(state.shape[1])(layers.Concatenate()([y, x]), [state])
        after.append(y)
    model = keras.Model([x, *before], [layers.Dense(22, "sigmoid")(y), *after])
    return from_keras(model, [draw.normal(*tensor.shape) for tensor in model.inputs])


@workload("dense")
def mlp_batch(draw: Draw) -> Built:
    x = y = keras.Input((draw.size(256),), batch_size=draw.size(128))
    for width in (512, 512):
        y = layers.Dense(draw.size(width), "relu")(y)
    return from_keras(keras.Model(x, layers.Dense(10, "softmax")(y)), [draw.normal(*x.shape)])


@workload("dense")
def elementwise(draw: Draw) -> Built:
    """A broadcast chain and a row reduction over a million values."""
    rows, columns = draw.size(1024), draw.size(1024)
    scale = draw.normal(columns)

    def run(a: tf.Tensor, b: tf.Tensor) -> Any:
        y = tf.sigmoid(a * scale + b) * tf.tanh(a - b) + tf.maximum(a, 0.0)
        return y - tf.reduce_mean(y, 1, keepdims=True)

    return run, [draw.normal(rows, columns), draw.normal(rows, columns)]


@workload("dense")
def mobilenet(draw: Draw) -> Built:
    side = draw.size(224)
    model = keras.applications.MobileNetV2((side, side, 3), weights=None, classifier_activation=None)
    for layer in model.layers:  # Fresh weights let the signal die out; these keep it alive.
        if isinstance(layer, (layers.Conv2D, layers.DepthwiseConv2D)):
            (kernel,) = layer.get_weights()
            fan_in = np.prod(kernel.shape[: 2 if isinstance(layer, layers.DepthwiseConv2D) else 3])
            layer.set_weights([draw.normal(*kernel.shape, scale=1.2 * fan_in**-0.5)])
    return from_keras(model, [draw.normal(1, side, side, 3)])


@workload("dense")
def transformer(draw: Draw) -> Built:
    """Two encoder blocks over one sentence."""
    head = draw.size(64)
    x = y = keras.Input((draw.size(64), 4 * head), batch_size=1)
    for _ in range(2):
        y = layers.LayerNormalization()(y + layers.MultiHeadAttention(4, head)(y, y))
        wide = tf.nn.gelu(layers.Dense(16 * head)(y), approximate=True)
        y = layers.LayerNormalization()(y + layers.Dense(4 * head)(wide))
    return from_keras(keras.Model(x, y), [draw.normal(*x.shape)])
