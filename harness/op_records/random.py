"""Random ops, whose numbers are TensorFlow's for the same seeds."""

import tensorflow as tf

from ..generate.builder import F32, F64, I64
from .recorder import Recorder, op, record


@record
def stateful(r: Recorder) -> None:
    shape, seeds = tf.constant([5]), {"seed": 7, "seed2": 11}
    draws = [
        op(name, shape, dtype=F32, **seeds) for name in ("RandomUniform", "RandomStandardNormal", "TruncatedNormal")
    ]
    draws.append(op("RandomUniformInt", shape, -3, 40, **seeds))
    draws.append(op("RandomShuffle", r.x(6), **seeds))
    draws.append(op("Multinomial", r.x(2, 4), 5, **seeds))
    for draw in draws:
        # The second step goes on where the first stopped.
        r.step(draw)
        r.step(draw)


@record
def stateless(r: Recorder) -> None:
    shape, seed = tf.constant([5]), r.x(2, t=I64, span=(0, 999))
    r.check("StatelessRandomUniform StatelessRandomNormal StatelessTruncatedNormal", shape, seed)
    r.check("StatelessRandomUniform StatelessRandomNormal", shape, seed, dtype=F64)
    r.check("StatelessRandomUniformFullInt", shape, seed)
    r.check("StatelessRandomUniformInt", shape, seed, -3, 40)
    r.check("StatelessMultinomial", r.x(2, 4), 5, seed)
    r.check("StatelessRandomGetKeyCounter StatelessRandomGetKeyCounterAlg", seed)
    r.check("StatelessRandomGetAlg")
    philox = r.x(1, t=tf.uint64, span=(0, 2**62)), r.x(2, t=tf.uint64, span=(0, 2**62)), tf.constant(1)
    r.check("StatelessRandomUniformV2 StatelessRandomNormalV2 StatelessTruncatedNormalV2", shape, *philox)
    r.check("StatelessRandomUniformFullIntV2", shape, *philox)
    r.check("StatelessRandomUniformIntV2", shape, *philox, -3, 40)
    r.check("StatelessShuffle", r.x(6), *philox)
