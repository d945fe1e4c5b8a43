"""Writes tests/data/keras: a Keras 3 export of a masked LSTM, and the state that Keras gives for the tokens 3, 5.

usage: make_keras_fixture.py      (needs TensorFlow)

Output `output_k` is the last state times k, for k from 1 to 12.
"""

from pathlib import Path

import keras
import numpy as np

FOLDER = Path(__file__).parent.parent / "tests" / "data" / "keras"


def main() -> None:
    keras.utils.set_random_seed(1)
    tokens = keras.Input((None,), dtype="int32", name="tokens")
    embedded = keras.layers.Embedding(6, 3, "glorot_uniform", mask_zero=True)(tokens)
    state = keras.layers.LSTM(2)(embedded)
    model = keras.Model(tokens, {f"output_{k}": state * k for k in range(1, 13)})
    model.export(FOLDER, verbose=False)
    (FOLDER / "fingerprint.pb").unlink()
    expected = model(np.array([[3, 5]]))["output_1"].numpy().ravel()
    (FOLDER / "state.txt").write_text(" ".join(map(str, expected)) + "\n")


if __name__ == "__main__":
    main()
