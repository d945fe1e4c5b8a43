"""Writes tests/data/training: two small models, and the gradients and training steps that TensorFlow computes.

usage: make_training_fixtures.py
"""

import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
FOLDER = Path(__file__).resolve().parent.parent / "tests" / "data" / "training"
X = np.array([[0.5, -1.0], [0.25, 0.75], [-0.5, 0.125]])
W = np.array([[0.5, -0.75], [1.25, 0.25]])
Numbers = Iterator[tuple[str, np.ndarray]]


def optimisers() -> Numbers:
    """Ten steps from W on the sum of sin(X w) ** 2."""
    train = v1.train
    makers: dict[str, Callable[[tf.Tensor], tf.compat.v1.train.Optimizer]] = {
        "descent": train.GradientDescentOptimizer,
        "momentum": lambda rate: train.MomentumOptimizer(rate, 0.75),
        "nesterov": lambda rate: train.MomentumOptimizer(rate, 0.75, use_nesterov=True),
        # TensorFlow keeps the numbers and their powers in float32, so they are ones that it holds exactly.
        "adam": lambda rate: train.AdamOptimizer(rate, 0.5, 0.75, 2.0**-20),
        "adagrad": lambda rate: train.AdagradOptimizer(rate, 0.125),
        "adadelta": lambda rate: train.AdadeltaOptimizer(rate, 0.9375, 2.0**-10),
        "rms_prop": lambda rate: train.RMSPropOptimizer(rate, 0.875, 0.5, 2.0**-10),
        "centred": lambda rate: train.RMSPropOptimizer(rate, 0.875, 0.5, 2.0**-10, centered=True),
        "decay": lambda rate: train.GradientDescentOptimizer(train.exponential_decay(rate, step, 4, 0.5)),
        "staircase": lambda rate: train.GradientDescentOptimizer(train.exponential_decay(rate, step, 4, 0.5, True)),
    }
    for name, make in makers.items():
        with v1.Graph().as_default(), v1.Session() as session:
            w, step = v1.Variable(W), v1.train.get_or_create_global_step()
            update = make(tf.constant(0.125, tf.float64)).minimize(tf.reduce_sum(tf.sin(tf.constant(X) @ w) ** 2), step)
            session.run(v1.global_variables_initializer())
            for _ in range(10):
                session.run(update)
            yield name, session.run(w)


def nested_loops() -> Numbers:
    """Trip i of three runs an inner loop i + 1 times."""
    x, w = tf.constant(X), tf.constant(W)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch([x, w])
        h = x
        for outer in range(3):
            for _ in range(outer + 1):
                h = tf.tanh(h @ w) + x
            h = tf.sin(h)
        dx, dw = tape.gradient(tf.reduce_sum(h), [x, w])
        size = tf.reduce_sum(dw * dw)
    yield from [("nested_dx", dx.numpy()), ("nested_dw", dw.numpy()), ("nested_ddw", tape.gradient(size, w).numpy())]


def frames() -> Numbers:
    """TensorFlow 1: a loop over TensorArrays, with a branch and a loop inside it, which counts its trips."""
    v1.disable_control_flow_v2()
    with v1.Graph().as_default() as graph, v1.Session() as session:
        x, w = v1.placeholder(tf.float64, [None, 2], name="x"), v1.Variable(W, name="w", use_resource=False)
        trips = v1.Variable(0, name="trips", trainable=False, use_resource=False)
        count = tf.shape(x)[0]
        rows = tf.TensorArray(tf.float64, count).unstack(x)

        def body(i: tf.Tensor, h: tf.Tensor, outputs: tf.TensorArray) -> tuple[tf.Tensor, tf.Tensor, tf.TensorArray]:
            mixed = h + rows.read(i)
            turned = tf.cond(i % 2 > 0, lambda: tf.sin(mixed), lambda: tf.tanh(mixed @ w))
            _, turned = tf.while_loop(lambda j, _: j < 2, lambda j, t: (j + 1, tf.cos(t @ w)), (0, turned))
            with tf.control_dependencies([v1.assign_add(trips, 1)]):
                return i + 1, turned, outputs.write(i, turned)

        starts = (0, tf.zeros([1, 2], tf.float64), tf.TensorArray(tf.float64, count))
        _, last, outputs = tf.while_loop(lambda i, *_: i < count, body, starts)
        total = tf.reduce_sum(outputs.stack() ** 2)
        loss = tf.identity(tf.cond(total > 0, lambda: tf.sqrt(total), lambda: total), name="loss")
        tf.identity(last, name="last")
        (FOLDER / "frames.pb").write_bytes(graph.as_graph_def().SerializeToString())
        session.run(v1.global_variables_initializer())
        yield from zip(["frames_dx", "frames_dw"], session.run(tf.gradients(loss, [x, w]), {x: X}), strict=True)
    v1.enable_control_flow_v2()


class Recurrence(tf.Module):
    """A scan with a branch in it, and a variable that is not trainable."""

    def __init__(self) -> None:
        super().__init__()
        self.w, self.scale = tf.Variable(W, name="w"), tf.Variable(1.5, False, name="scale", dtype=tf.float64)

    @tf.function
    def step(self, h: tf.Tensor, row: tf.Tensor) -> tf.Tensor:
        return tf.cond(row[0] > 0, lambda: tf.tanh((h + row) @ self.w), lambda: h * row)

    @tf.function(input_signature=[tf.TensorSpec([None, 2], tf.float64, "x")])
    def run(self, x: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"y": tf.scan(self.step, x, tf.ones([1, 2], tf.float64)) * self.scale}


def saved_model() -> Numbers:
    model, x, folder = Recurrence(), tf.constant(X), FOLDER / "recurrence"
    tf.saved_model.save(model, str(folder), model.run, tf.saved_model.SaveOptions(experimental_custom_gradients=False))
    (folder / "fingerprint.pb").unlink(missing_ok=True)
    (folder / "assets").rmdir()
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = model.run(x)["y"]
    yield from zip(
        ["model_dx", "model_dw"], (gradient.numpy() for gradient in tape.gradient(y, [x, model.w])), strict=True
    )


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True)
    rows = [row for make in (optimisers, nested_loops, saved_model, frames) for row in make()]
    lines = [" ".join([name, *map(repr, values.ravel().tolist())]) for name, values in rows]
    (FOLDER / "numbers.txt").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
