"""Writes tests/data/gradients: models whose authors wrote their own gradients. It prints what TensorFlow computes.

usage: make_gradient_fixtures.py
"""

import shutil
from collections.abc import Callable
from pathlib import Path

import tensorflow as tf
from tensorflow.python.framework import function

v1 = tf.compat.v1
FOLDER = Path(__file__).resolve().parent.parent / "tests" / "data" / "gradients"
X = 0.75
Differentiable = tuple[tf.Tensor, Callable[..., object]]


@tf.custom_gradient
def reverse(x: tf.Tensor) -> Differentiable:
    return tf.identity(x), lambda dy: -dy


@tf.custom_gradient
def second_only(a: tf.Tensor, b: tf.Tensor) -> Differentiable:
    return a * b, lambda dy: (None, 5 * dy)


class Custom(tf.Module):
    """Gradients that capture nothing, that capture tensors or a variable, that skip an input, and that lie in a loop."""

    def __init__(self) -> None:
        super().__init__()
        self.w = tf.Variable(2.0, name="w")

    @tf.function(input_signature=[tf.TensorSpec([], tf.float32, "x")])
    def run(self, x: tf.Tensor) -> dict[str, tf.Tensor]:
        @tf.custom_gradient
        def scaled(x: tf.Tensor) -> Differentiable:
            return x * self.w, lambda dy, variables: (10 * dy * self.w, [7 * dy])

        return {
            "reversed": 3 * reverse(x),
            "swish": tf.nn.silu(x),
            "skipped": second_only(x, 2 * x),
            "scaled": scaled(x),
            "looped": tf.while_loop(lambda i, _: i < 3, lambda i, h: (i + 1, 2 * reverse(h)), (tf.constant(0), x))[1],
        }


def saved_model() -> None:
    model, x, folder = Custom(), tf.constant(X), FOLDER / "custom"
    tf.saved_model.save(model, str(folder), model.run, tf.saved_model.SaveOptions(experimental_custom_gradients=True))
    (folder / "fingerprint.pb").unlink(missing_ok=True)
    (folder / "assets").rmdir()
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        outputs = model.run(x)
    for name, y in outputs.items():
        print(name, [float(dy) for dy in tape.gradient(y, [x, model.w], unconnected_gradients="zero")])


def graph_def() -> None:
    """A GraphDef holds the gradients of functions, and only the names of those that Python registered."""
    with v1.Graph().as_default() as graph, v1.Session() as session:
        x = v1.placeholder(tf.float32, [], name="x")
        slope = function.Defun(tf.float32, tf.float32, func_name="slope")(lambda x, dy: 4 * x * dy)
        doubled = function.Defun(tf.float32, func_name="doubled", grad_func=slope)(lambda x: 2 * x)
        with graph.gradient_override_map({"Round": "Identity", "Square": "Neg", "Exp": "StopGradient"}):
            outputs = [tf.round(x, "rounded"), tf.square(x, "squared"), tf.exp(x, "stopped")]
        outputs += [tf.identity(doubled(x), "called"), tf.identity(reverse(x), "reversed")]
        (FOLDER / "overridden.pb").write_bytes(graph.as_graph_def().SerializeToString())
        for y in outputs:
            print(y.name, session.run(tf.gradients(y, x, unconnected_gradients="zero"), {x: X}))


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True)
    saved_model()
    graph_def()


if __name__ == "__main__":
    main()
