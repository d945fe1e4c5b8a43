"""Quantised dtypes and bfloat16. NumPy has neither, so they lie between casts."""

import numpy as np
import tensorflow as tf

from ..generate.builder import F32, Tensor
from .recorder import WIDE, Recorder, op, record


@record
def dequantise(r: Recorder) -> None:
    kinds = (tf.uint8, tf.quint8), (tf.int8, tf.qint8), (tf.uint16, tf.quint16), (tf.int16, tf.qint16)
    for plain, quantised in (*kinds, (tf.int32, tf.qint32)):
        values = np.array([plain.min, 1, 77, plain.max // 2], plain.as_numpy_dtype)
        codes = op("Bitcast", r.given(values, plain), type=quantised)
        for mode in "MIN_COMBINED", "MIN_FIRST", "SCALED":
            r.check("Dequantize", codes, -1.3, 2.1, mode=mode)
    stored = tf.constant(np.array([[-128, -3, 0], [5, 90, 127]], np.int8), tf.qint8)
    r.check("Dequantize", stored, -3.0, 2.0, mode="SCALED", narrow_range=True)
    r.check("Dequantize", stored, 2.0, 2.0, mode="MIN_FIRST")
    r.check("Dequantize", stored, [-1.0, 0.5], [1.0, 4.0], axis=0)
    r.check("Dequantize", stored, [-1.0, -2.0, -9.0], [1.0, 4.0, 3.0], mode="SCALED", axis=1)
    r.step(tf.cast(op("Dequantize", stored, -1.3, 2.1, dtype=tf.bfloat16), F32))


@record
def bfloat16(r: Recorder) -> None:
    def narrow(*shape: int) -> Tensor:
        return tf.cast(r.x(*shape), tf.bfloat16)

    x, y = narrow(2, WIDE), narrow(WIDE)
    edges = r.given([1 + 2**-8, 1 + 3 * 2**-8, 3.4e38, -np.inf, np.nan, 1.999])
    results = [
        tf.cast(edges, tf.bfloat16),
        op("Cast", edges, DstT=tf.bfloat16, Truncate=True),
        tf.cast(tf.cast(x, tf.float16), tf.bfloat16),
        tf.nn.relu(x * y + tf.constant(0.3, tf.bfloat16)),
        tf.reduce_max(x, axis=1),
        # TensorFlow rounds partial sums, which are exact for these inputs.
        tf.matmul(tf.cast(r.distinct(2, 3), tf.bfloat16), tf.cast(r.distinct(3, 4), tf.bfloat16)),
        op("StatelessRandomUniform", [6], [1, 2], dtype=tf.bfloat16),
    ]
    for result in results:
        r.step(tf.cast(result, F32))
