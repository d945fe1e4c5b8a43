"""Writes tests/data/layers/keras.txt: weights, an input, and what Keras's recurrent layers make of them.

Each line is a name, a shape and the values, apart by `|`. Sequences are [steps, rows, width].

usage: make_layer_fixtures.py
"""

from collections.abc import Iterator
from pathlib import Path

import keras
import numpy as np

FILE = Path(__file__).resolve().parent.parent / "tests" / "data" / "layers" / "keras.txt"
STEPS, ROWS, INPUTS, UNITS = 5, 2, 2, 3
LENGTHS = np.array([5, 3])


def arrays(random: np.random.Generator) -> Iterator[tuple[str, np.ndarray]]:
    def draw(shape: tuple[int, ...]) -> np.ndarray:
        return random.uniform(-1, 1, shape).round(2).astype(np.float32)

    x = draw((ROWS, STEPS, INPUTS))
    mask = np.arange(STEPS) < LENGTHS[:, None]
    yield "x", x.swapaxes(0, 1)
    for name, kind in ("rnn", keras.layers.SimpleRNN), ("lstm", keras.layers.LSTM), ("gru", keras.layers.GRU):
        both = keras.layers.Bidirectional(kind(UNITS, return_sequences=True))
        both.build(x.shape)
        weights = [draw(weight.shape) for weight in both.forward_layer.get_weights()]
        both.set_weights(weights * 2)
        yield from zip((f"{name} {role}" for role in ("kernel", "recurrent", "bias")), weights, strict=True)
        yield f"{name} forward", np.swapaxes(both.forward_layer(x), 0, 1)
        yield f"{name} bidirectional", np.swapaxes(both(x, mask=keras.ops.convert_to_tensor(mask)), 0, 1)


def main() -> None:
    FILE.parent.mkdir(parents=True, exist_ok=True)
    with FILE.open("w") as file:
        for name, array in arrays(np.random.default_rng(1)):
            print(name, "|", *array.shape, "|", *(f"{value:.6g}" for value in array.flat), file=file)


if __name__ == "__main__":
    main()
