"""Writes the small models under tests/data/formats with TensorFlow.

usage: make_format_fixtures.py
"""

import shutil
from pathlib import Path

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
FOLDER = Path(__file__).resolve().parent.parent / "tests" / "data" / "formats"


def sharded(folder: Path) -> None:
    """TensorFlow 1: y = x @ table + offset + bias, where the table holds 0 to 279 in two partitions, the checkpoint
    has two shards, and only the init op sets the bias. A second meta graph is tagged `train`."""
    with v1.Graph().as_default(), v1.Session(config=v1.ConfigProto(device_count={"CPU": 2})) as session:
        x = v1.placeholder(tf.float32, [None, 2], name="x")
        table = v1.get_variable("table", [2, 140], partitioner=v1.fixed_size_partitioner(2, axis=1), use_resource=False)
        with tf.device("/cpu:1"):
            offset = v1.Variable(0.5, name="offset", use_resource=True)
        v1.Variable(["one", "", "three"], name="words", trainable=False, use_resource=False)
        bias = v1.Variable(1000.0, name="bias", collections=[v1.GraphKeys.LOCAL_VARIABLES], use_resource=False)
        y = tf.identity((x @ table)[:, ::139] + offset + bias, name="y")
        session.run(v1.global_variables_initializer())
        for part, values in zip(table, np.hsplit(np.arange(280).reshape(2, 140), 2), strict=True):
            part.load(values, session)
        builder = v1.saved_model.Builder(str(folder))
        signature = v1.saved_model.predict_signature_def({"x": x}, {"y": y})
        saver = v1.train.Saver(sharded=True)
        builder.add_meta_graph_and_variables(session, ["train"], saver=saver, clear_devices=True)
        builder.add_meta_graph(
            ["serve"], {"serving_default": signature}, main_op=bias.initializer, saver=saver, clear_devices=True
        )
        builder.save()


def meta(folder: Path) -> None:
    """A meta graph with its checkpoint: y = w * x with w = [2, 3]. The op `step` adds 1 to w."""
    with v1.Graph().as_default(), v1.Session() as session:
        w = v1.Variable([2.0, 3.0], name="w", use_resource=False)
        tf.multiply(w, v1.placeholder(tf.float32, [], name="x"), name="y")
        v1.assign_add(w, [1.0, 1.0], name="step")
        session.run(w.initializer)
        v1.train.Saver().save(session, str(folder / "model"), write_state=False)


class Lookup(tf.Module):
    """TensorFlow 2, with variables that pass through a call, a loop and a branch."""

    def __init__(self) -> None:
        self.table = tf.Variable([1.0, 10.0, 100.0], name="table")
        self.scale = tf.Variable(2.0, name="scale")
        self.calls = tf.Variable(0, name="calls", trainable=False)

    @tf.function(input_signature=[tf.TensorSpec([], tf.int32, name="n")], autograph=False)
    def total(self, n: tf.Tensor) -> dict[str, tf.Tensor]:
        """The sum of the first n entries, scaled if n > 1."""
        self.calls.assign_add(1)
        _, total = tf.while_loop(lambda i, _: i < n, lambda i, t: (i + 1, t + tf.gather(self.table, i)), (0, 0.0))
        return {"total": tf.cond(n > 1, lambda: total * self.scale, lambda: total)}

    @tf.function(input_signature=[], autograph=False)
    def count(self) -> dict[str, tf.Tensor]:
        return {"calls": self.calls.read_value()}


def module(folder: Path) -> None:
    model = Lookup()
    tf.saved_model.save(model, str(folder), {"serving_default": model.total, "count": model.count})
    (folder / "fingerprint.pb").unlink()


if __name__ == "__main__":
    shutil.rmtree(FOLDER, ignore_errors=True)
    for make in sharded, meta, module:
        make(FOLDER / make.__name__)
