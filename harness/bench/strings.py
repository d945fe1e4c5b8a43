"""Times Keras models that take strings beside TensorFlow, on one core, and the loading of large vocabularies.

Each figure is the mean over eight different batches, since the count of words decides the sizes inside a text model.
TensorFlow runs the same SavedModel in a session, and the time that it takes for one addition is left out.
"""

import argparse
import contextlib
import io
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from ..package import gs
from .timing import add_library_argument, less_floor, load_on_one_core, microseconds, seconds

v1, layers = tf.compat.v1, keras.layers
BATCHES, SERVING = 8, "serving_default"
Draw = Callable[[int], dict[str, np.ndarray]]
rng = np.random.default_rng(0)


def vocabulary(count: int) -> list[str]:
    return [f"{stem:x}w{number}" for number, stem in enumerate(rng.integers(1 << 16, size=count))]


def column(texts: list[str]) -> np.ndarray:
    return np.array([[text.encode()] for text in texts], object)


def tabular() -> tuple[keras.Model, Draw]:
    words = np.array(vocabulary(1200))
    city, tag = (keras.Input((1,), dtype="string", name=name) for name in ("city", "tag"))
    code, age = keras.Input((1,), dtype="int64", name="code"), keras.Input((1,), name="age")
    features = [
        layers.Flatten()(layers.Embedding(1001, 8)(layers.StringLookup(vocabulary=words[:1000])(city))),
        layers.Flatten()(layers.Embedding(500, 8)(layers.Hashing(500)(tag))),
        layers.IntegerLookup(vocabulary=list(range(1, 20)), num_oov_indices=2, output_mode="multi_hot")(code),
        layers.HashedCrossing(32, output_mode="one_hot")((city, tag)),
        layers.Normalization(mean=40, variance=100)(age),
    ]
    joined = layers.Concatenate()([keras.ops.cast(feature, "float32") for feature in features])
    score = layers.Dense(1, "sigmoid")(layers.Dense(64, "relu")(joined))

    def draw(rows: int) -> dict[str, np.ndarray]:
        texts = {name: column(list(rng.choice(words, rows))) for name in ("city", "tag")}
        return texts | {"code": rng.integers(25, size=(rows, 1)), "age": 80 * rng.random((rows, 1), np.float32)}

    return keras.Model([city, tag, code, age], score), draw


def text() -> tuple[keras.Model, Draw]:
    words = np.array(vocabulary(22_000))
    sentence = keras.Input((1,), dtype="string", name="text")
    ids = layers.TextVectorization(vocabulary=words[:20_000], output_sequence_length=32)(sentence)
    score = layers.Dense(4, "softmax")(layers.GlobalAveragePooling1D()(layers.Embedding(20_002, 32)(ids)))

    def draw(rows: int) -> dict[str, np.ndarray]:
        clauses = (" ".join(rng.choice(words, rng.integers(3, 15))) for _ in range(2 * rows))
        return {"text": column([f"{first.title()}, {next(clauses)}." for first in clauses])}

    return keras.Model(sentence, score), draw


def new_session() -> tf.compat.v1.Session:
    return v1.Session(
        graph=tf.Graph(), config=v1.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=-1)
    )


def mean_microseconds(calls: list[Callable[[], object]]) -> float:
    return microseconds(lambda: [call() for call in calls]) / len(calls)


def race(build: Callable[[], tuple[keras.Model, Draw]], folder: Path) -> None:
    model, draw = build()
    names = list(draw(1))
    specs = [tf.TensorSpec(x.shape, x.dtype, name) for name, x in zip(names, model.inputs, strict=True)]
    with contextlib.redirect_stdout(io.StringIO()):
        model.export(folder, input_signature=[specs] if len(specs) > 1 else specs)
    with new_session() as session, gs.load(folder) as state:
        signature = v1.saved_model.load(session, ["serve"], str(folder)).signature_def[SERVING]
        [(output, fetch)] = signature.outputs.items()
        theirs = session.make_callable(fetch.name, [signature.inputs[name].name for name in names])
        x = v1.placeholder(tf.float32)
        floor = microseconds(partial(session.make_callable(x + x, [x]), np.float32(1)))
        plan = state.plan(names, [output], signature=SERVING)
        for rows in 1, 1000:
            batches = [list(draw(rows).values()) for _ in range(BATCHES)]
            for batch in batches:
                np.testing.assert_allclose(plan.run(*batch)[0], theirs(*batch), 1e-4, 1e-5)
            ours = mean_microseconds([plan.bind(*batch) for batch in batches])
            peer = less_floor(mean_microseconds([partial(theirs, *batch) for batch in batches]), floor)
            print(
                f"{build.__name__}, batch {rows}: {ours:.1f} us; TensorFlow {peer:.0f} us, {peer / ours:.1f} times that"
            )


def time_loading(count: int, folder: Path) -> None:
    file, model, index = folder / f"{count}.txt", folder / str(count), tf.lookup.TextFileIndex
    words = vocabulary(count)
    file.write_text("\n".join(words))
    with new_session() as session:
        lines = tf.lookup.TextFileInitializer(str(file), tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER)
        x = v1.placeholder(tf.string)
        ids = tf.lookup.StaticHashTable(lines, -1).lookup(x)
        v1.saved_model.simple_save(session, str(model), {"x": x}, {"ids": ids}, v1.tables_initializer())

    def load() -> None:
        with gs.load(model) as state:
            [last] = state.plan(["x"], ["ids"], signature=SERVING).run(column(words[-1:]))
            np.testing.assert_equal(last.item(), count - 1)

    ours = min(seconds(load) for _ in range(3))
    with new_session() as session:
        peer = seconds(lambda: v1.saved_model.load(session, ["serve"], str(model)))
    print(f"{count} words: {ours * 1e3:.0f} ms, {ours / count * 1e9:.0f} ns a word; TensorFlow {peer * 1e3:.0f} ms")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_library_argument(parser)


def main(options: argparse.Namespace) -> None:
    load_on_one_core(options)
    tf.get_logger().setLevel("ERROR")
    with tempfile.TemporaryDirectory() as scratch:
        for build in tabular, text:
            race(build, Path(scratch) / build.__name__)
        for count in 250_000, 1_000_000, 4_000_000:
            time_loading(count, Path(scratch))
