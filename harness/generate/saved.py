"""SavedModels from Keras 3, tf_keras, tf.Module and TF1."""

import contextlib
import io
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tf_keras

from .builder import F32, I32, Dice, v1
from .record import (
    DEFAULT_TOLERANCE,
    Array,
    Step,
    case_name,
    open_session,
    reachable_ops,
    run_steps,
    write_case,
)

SERVING = "serving_default"
Calls = list[tuple[str, dict[str, Array]]]
Export = Callable[[Dice, str], Calls]
Network = tuple[Any, Any, list[Array]]
"""A Keras input, the output computed from it, and the values to feed."""


@dataclass(frozen=True)
class SavedCase:
    """A case whose `export` saves a model and returns the signature calls to make on it."""

    name: str
    export: Export

    def write(self, folder: Path, seed: int, index: int) -> None:
        path = str(folder / "saved_model")
        with contextlib.redirect_stdout(io.StringIO()):
            calls = self.export(Dice(seed, self.name), path)
        steps, resolved = [], []
        with open_session() as session:
            meta = v1.saved_model.load(session, ["serve"], path)
            for key, feeds in calls:
                signature = meta.signature_def[key]
                step = Step(feeds, sorted(signature.outputs), signature=None if key == SERVING else key)
                tensors = {signature.inputs[name].name: value for name, value in feeds.items()}
                fetches = [signature.outputs[name].name for name in step.fetches]
                steps.append(step)
                resolved.append(replace(step, feeds=tensors, fetches=fetches))
            results = run_steps(session, resolved)
        header, ops = {"model": "saved_model", "signature": SERVING}, reachable_ops(meta.graph_def, resolved)
        write_case(folder, header, steps, results, DEFAULT_TOLERANCE, ops)


CASES: list[SavedCase] = []


def case(export: Export) -> Export:
    CASES.append(SavedCase(f"saved-{case_name(export)}", export))
    return export


def export_network(build: Callable[[Dice, Any], Network], library: Any, d: Dice, path: str) -> Calls:
    library.backend.clear_session()
    x, y, feeds = build(d, library)
    model = library.Model(x, y)
    for weight in model.weights:
        is_variance = "variance" in weight.name
        weight.assign(d.array(tuple(weight.shape), span=(0.5, 2)) if is_variance else d.weights(*weight.shape))
    spec = tf.TensorSpec(x.shape, x.dtype, "x")
    if library is keras:
        model.export(path, input_signature=[spec])
    elif any(isinstance(layer, library.layers.Bidirectional) for layer in model.layers):
        # With its per-layer traces this model would take several megabytes.
        model.save(path, signatures=signature(lambda x: {"y": model(x)}, x=spec), save_traces=False)
    else:
        model.save(path)
    return [(SERVING, {"x": value}) for value in feeds]


def network(build: Callable[[Dice, Any], Network]) -> Callable[[Dice, Any], Network]:
    for label, library in (("keras3", keras), ("tfkeras", tf_keras)):
        CASES.append(SavedCase(f"saved-{label}-{case_name(build)}", partial(export_network, build, library)))
    return build


def sequences(d: Dice, k: Any) -> tuple[Any, list[Array]]:
    width = d.n()
    return k.Input((None, width), name="x"), [d.array((n, t, width)) for n, t in zip(d.dim(), d.dim(4, 9), strict=True)]


def tokens(d: Dice, k: Any, words: int) -> tuple[Any, list[Array]]:
    """Token ids, padded with zeros to differing lengths."""
    shapes = list(zip(d.dim(3, 5), d.dim(4, 8), strict=True))
    masks = [np.arange(t) < d.array((n, 1), I32, (1, t)) for n, t in shapes]
    return k.Input((None,), dtype="int32", name="x"), [d.array(m.shape, I32, (1, words - 1)) * m for m in masks]


@network
def mlp(d: Dice, k: Any) -> Network:
    width = d.n(3, 9)
    x = k.Input((width,), name="x")
    h = k.layers.Dropout(0.5)(k.layers.Dense(d.n(6, 9), d.pick("relu", "gelu", "tanh"))(x))
    y = k.layers.Dense(d.n(), "softmax")(k.layers.BatchNormalization()(h))
    return x, y, [d.array((n, width)) for n in d.dim()]


@network
def cnn(d: Dice, k: Any) -> Network:
    x, filters = k.Input((None, None, 3), name="x"), d.n(3, 6)
    h = k.layers.ReLU()(k.layers.BatchNormalization()(k.layers.Conv2D(filters, 3)(x)))
    h = k.layers.MaxPooling2D()(h + k.layers.SeparableConv2D(filters, 3, padding="same")(h))
    y = k.layers.Dense(d.n())(k.layers.GlobalAveragePooling2D()(h))
    return x, y, [d.array((n, side, side + 1, 3)) for n, side in zip(d.dim(1, 3), d.dim(6, 10), strict=True)]


@network
def conv1d(d: Dice, k: Any) -> Network:
    x, feeds = sequences(d, k)
    h = k.layers.Conv1D(d.n(), 3, padding="causal", dilation_rate=2, activation="tanh")(x)
    return x, k.layers.Conv1D(d.n(), 2, strides=2)(h), feeds


@network
def lstm(d: Dice, k: Any) -> Network:
    x, feeds = sequences(d, k)
    return x, k.layers.LSTM(d.n(), return_sequences=True, return_state=True)(x), feeds


@network
def gru(d: Dice, k: Any) -> Network:
    x, feeds = sequences(d, k)
    return x, k.layers.Dense(d.n())(k.layers.GRU(d.n(), go_backwards=d.pick(True, False))(x)), feeds


@network
def bidirectional_masked(d: Dice, k: Any) -> Network:
    words = d.n(6, 12)
    x, feeds = tokens(d, k, words)
    h = k.layers.Embedding(words, d.n(), mask_zero=True)(x)
    return x, k.layers.Bidirectional(k.layers.LSTM(d.n(), return_sequences=True))(h), feeds


@network
def stateful_lstm(d: Dice, k: Any) -> Network:
    batch, width = d.n(1, 3), d.n()
    x = k.Input((None, width), batch_size=batch, name="x")
    return x, k.layers.LSTM(d.n(), stateful=True)(x), [d.array((batch, t, width)) for t in (*d.dim(), 1)]


@network
def embedding(d: Dice, k: Any) -> Network:
    words = d.n(6, 12)
    x, feeds = tokens(d, k, words)
    h = k.layers.GlobalAveragePooling1D()(k.layers.Embedding(words, d.n(), mask_zero=True)(x))
    return x, k.layers.Dense(d.n(), "sigmoid")(h), feeds


@network
def attention(d: Dice, k: Any) -> Network:
    x, feeds = sequences(d, k)
    h = k.layers.Dense(d.n(6, 9))(x)
    attended = k.layers.MultiHeadAttention(d.n(2, 3), d.n())(h, h, use_causal_mask=True)
    return x, k.layers.LayerNormalization()(h + attended), feeds


def signature(function: Callable[..., Any], **specs: tf.TensorSpec) -> Any:
    return tf.function(function, autograph=False).get_concrete_function(**specs)


@case
def module_counter(d: Dice, path: str) -> Calls:
    width, m = d.n(), tf.Module()
    m.count, m.total = tf.Variable(d.n()), tf.Variable(d.array((width,)))

    def serve(x: tf.Tensor) -> Any:
        before = m.total.read_value()
        m.total.assign_add(tf.reduce_sum(x, 0))
        return {"y": x * before, "count": m.count.assign_add(1)}

    signatures = {
        SERVING: signature(serve, x=tf.TensorSpec([None, width])),
        "peek": signature(lambda: {"count": m.count.read_value(), "total": m.total.read_value()}),
        "reset": signature(lambda to: {"count": m.count.assign(to)}, to=tf.TensorSpec([], I32)),
    }
    tf.saved_model.save(m, path, signatures)
    calls: Calls = [(SERVING, {"x": d.array((n, width))}) for n in d.dim()]
    return [*calls[:2], ("peek", {}), ("reset", {"to": d.array((), I32)}), calls[2], ("peek", {})]


@case
def module_train(d: Dice, path: str) -> Calls:
    width, units, rate, m = d.n(), d.n(), d.real(0.05, 0.2), tf.Module()
    m.w = [tf.Variable(d.weights(*shape)) for shape in ((width, units), (units,), (units, 1))]

    def predict(x: tf.Tensor) -> Any:
        return {"y": tf.tanh(x @ m.w[0] + m.w[1]) @ m.w[2]}

    def train(x: tf.Tensor, target: tf.Tensor) -> Any:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(predict(x)["y"] - target))
        for weight, gradient in zip(m.w, tape.gradient(loss, m.w), strict=True):
            weight.assign_sub(rate * gradient)
        return {"loss": loss}

    x, target = tf.TensorSpec([None, width]), tf.TensorSpec([None, 1])
    tf.saved_model.save(m, path, {SERVING: signature(predict, x=x), "train": signature(train, x=x, target=target)})
    training = [("train", {"x": d.array((n, width)), "target": d.array((n, 1))}) for n in d.dim()]
    return [(SERVING, {"x": d.array((2, width))}), *training, (SERVING, {"x": d.array((3, width))})]


@case
def tf1(d: Dice, path: str) -> Calls:
    width, units = d.n(), d.n()
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(F32, [None, width], "features")
        w = v1.Variable(d.weights(width, units), use_resource=False)
        bias = v1.Variable(d.weights(units), use_resource=True)
        logits = x @ w + bias
        session.run(v1.global_variables_initializer())
        # The checkpoint holds other values than the initialiser does.
        session.run(v1.assign(w, d.weights(width, units)))
        v1.saved_model.simple_save(session, path, {"x": x}, {"logits": logits, "p": tf.nn.softmax(logits)})
    return [(SERVING, {"x": d.array((n, width))}) for n in d.dim()]
