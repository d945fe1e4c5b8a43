"""Trains examples_c/models/adder: a GRU that adds two binary numbers, lowest bit first.

It sees only 8-bit sums. To get them right it has to keep the carry in its state, so it also adds longer numbers.

    python tools/train_adder.py examples_c/models/adder      # needs TensorFlow
"""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

UNITS = 8


class Adder(tf.Module):
    """A GRU over pairs of bits, with a linear read-out."""

    def __init__(self, random: np.random.Generator) -> None:
        super().__init__()

        def weights(name: str, *shape: int) -> tf.Variable:
            return tf.Variable(random.normal(0, 0.5, shape).astype(np.float32), name=name)

        self.gates, self.gates_bias = weights("gates", 2 + UNITS, 2 * UNITS), weights("gates_bias", 2 * UNITS)
        self.cell, self.cell_bias = weights("cell", 2 + UNITS, UNITS), weights("cell_bias", UNITS)
        self.read, self.read_bias = weights("read", UNITS), weights("read_bias")

    def step(self, state: tf.Tensor, bits: tf.Tensor) -> tf.Tensor:
        reset, update = tf.split(tf.sigmoid(tf.concat([bits, state], 1) @ self.gates + self.gates_bias), 2, axis=1)
        proposal = tf.tanh(tf.concat([bits, reset * state], 1) @ self.cell + self.cell_bias)
        return update * state + (1 - update) * proposal

    def logits(self, bits: tf.Tensor) -> tf.Tensor:
        """From [steps, batch, 2] to [steps, batch]."""
        states = tf.scan(self.step, bits, tf.zeros([tf.shape(bits)[1], UNITS]))
        return tf.reduce_sum(states * self.read, axis=2) + self.read_bias

    @tf.function(input_signature=[tf.TensorSpec([None, 2], tf.float32, "bits")])
    def add(self, bits: tf.Tensor) -> dict[str, tf.Tensor]:
        """For each pair of bits, the probability that the sum's bit is 1."""
        return {"sum": tf.sigmoid(self.logits(bits[:, None])[:, 0])}


def examples(random: np.random.Generator, steps: int, batch: int) -> tuple[np.ndarray, np.ndarray]:
    """The bits of random pairs of numbers, and of their sums."""
    pairs, places = random.integers(0, 1 << steps, (batch, 2)), np.arange(steps)
    bits = pairs >> places[:, None, None] & 1
    sums = pairs.sum(axis=1) >> places[:, None] & 1
    return bits.astype(np.float32), sums.astype(np.float32)


def main(folder: Path) -> None:
    random = np.random.default_rng(0)
    model, optimiser = Adder(random), tf.keras.optimizers.Adam(0.03)

    @tf.function
    def train(bits: tf.Tensor, sums: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(sums, model.logits(bits)))
        optimiser.apply_gradients(
            zip(tape.gradient(loss, model.trainable_variables), model.trainable_variables, strict=True)
        )

    for _ in range(600):
        train(*examples(random, 8, 64))

    bits, sums = examples(random, 60, 10_000)
    wrong = int(np.sum((model.logits(tf.constant(bits)).numpy() > 0) != sums))
    if wrong:
        sys.exit(f"{wrong} bits of 10,000 sums of 60 bits are wrong")
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(model, str(folder), model.add, options)
    (folder / "fingerprint.pb").unlink(missing_ok=True)
    (folder / "assets").rmdir()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
