"""Writes the small models under tests/data/formats with TensorFlow.

usage: make_format_fixtures.py [NAME...]      (needs TensorFlow and tf_keras)
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
import tf_keras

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


def vocabulary_table(scratch: str) -> tf.lookup.StaticHashTable:
    """The line of each word in the asset words.txt, which holds red, green and blue."""
    words = Path(scratch, "words.txt")
    words.write_text("red\ngreen\nblue\n")
    index = tf.lookup.TextFileIndex
    lines = tf.lookup.TextFileInitializer(str(words), tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER)
    return tf.lookup.StaticHashTable(lines, -1)


def classifier(folder: Path) -> None:
    """TensorFlow 1: y = x * w with w = 5, which the init op doubles. The signature `classify` has a sparse input, and
    uses a table that the init op fills from an asset and one that the checkpoint holds, in which green is 7."""
    with tempfile.TemporaryDirectory() as scratch, v1.Graph().as_default(), v1.Session() as session:
        w = v1.Variable(5.0, name="w", use_resource=True)
        tf.multiply(v1.placeholder(tf.float32, [], name="x"), w, name="y")
        words = v1.sparse_placeholder(tf.string, name="words")
        counts = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0, name="counts")
        outputs = {"lines": vocabulary_table(scratch).lookup(words.values), "counts": counts.lookup(words.values)}
        session.run([w.initializer, counts.insert(["green"], tf.constant([7], tf.int64))])
        v1.add_to_collection("labels", "colour")
        info = v1.saved_model.build_tensor_info
        signature = v1.saved_model.build_signature_def(
            {"words": info(words)}, {key: info(value) for key, value in outputs.items()}, "tensorflow/serving/classify"
        )
        builder = v1.saved_model.Builder(str(folder))
        builder.add_meta_graph_and_variables(
            session,
            ["serve"],
            {"classify": signature},
            assets_collection=v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS),
            main_op=tf.group(v1.tables_initializer(), w.assign(w * 2)),
        )
        builder.save()


class Tables(tf.Module):
    """TensorFlow 2, with the tables of `classifier`, and three unnamed variables of which the second is frozen."""

    def __init__(self, scratch: str) -> None:
        self.factors = [tf.Variable(2.0), tf.Variable(3.0, trainable=False), tf.Variable(5.0)]
        self.lines = vocabulary_table(scratch)
        self.counts = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)
        self.counts.insert(["green"], tf.constant([7], tf.int64))

    @tf.function(input_signature=[], autograph=False)
    def product(self) -> dict[str, tf.Tensor]:
        return {"y": self.factors[0] * self.factors[1] * self.factors[2]}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, name="words")], autograph=False)
    def look_up(self, words: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"lines": self.lines.lookup(words), "counts": self.counts.lookup(words)}


def tables(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        model = Tables(scratch)
        tf.saved_model.save(model, str(folder), {"serving_default": model.product, "look_up": model.look_up})
    (folder / "fingerprint.pb").unlink()


def lstm(folder: Path) -> None:
    """Keras 2: a stateful LSTM and a frozen dense layer, compiled. In the model every weight is 0. In the checkpoint
    `weights`, which has no optimiser, they are random, and y.txt is what they give for the steps 1, 2."""

    def build() -> tf_keras.Model:
        layers = (
            tf_keras.layers.LSTM(2, unroll=True, stateful=True),
            tf_keras.layers.Dense(1, trainable=False, name="y"),
        )
        return tf_keras.Sequential([tf_keras.Input((2, 1), 1, name="x"), *layers])

    tf_keras.utils.set_random_seed(1)
    model, steps = build(), np.array([[[1.0], [2.0]]])
    model.compile("adam", "mse")
    model.train_on_batch(steps, np.ones((1, 1)))
    model.set_weights([np.zeros_like(weight) for weight in model.get_weights()])
    model.reset_states()
    model.save(str(folder))
    tf_keras.backend.clear_session()
    tuned = build()
    tuned.save_weights(str(folder / "weights"))
    (folder / "y.txt").write_text(f"{tuned(steps).numpy().item()}\n")
    for name in "fingerprint.pb", "keras_metadata.pb", "checkpoint":
        (folder / name).unlink()


if __name__ == "__main__":
    for make in sharded, meta, module, classifier, tables, lstm:
        if make.__name__ in sys.argv or len(sys.argv) == 1:
            shutil.rmtree(FOLDER / make.__name__, ignore_errors=True)
            make(FOLDER / make.__name__)
