"""Random ops, whose numbers are TensorFlow's for the same seeds."""

import numpy as np
import tensorflow as tf

from ..generate.builder import F32, F64, I64
from .recorder import Recorder, op, record, variable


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


@record
def gamma(r: Recorder) -> None:
    alphas, seed = r.given([0.3, 1, 4.5]), r.x(2, t=I64, span=(0, 999))
    for _ in range(2):
        r.check("StatelessRandomGammaV2", [4, 3], seed, alphas)
    key, counter = op("StatelessRandomGetKeyCounter", seed)
    r.check("StatelessRandomGammaV3", [4, 3], key, counter, 1, alphas)
    draw = op("RandomGamma", [2], alphas, seed=7, seed2=11)
    r.step(draw)
    r.step(draw)


@record
def counts(r: Recorder) -> None:
    seed = r.x(2, t=I64, span=(0, 999))
    r.check("StatelessRandomBinomial", [6, 2, 3], seed, r.given([[7], [90]]), r.given([0, 0.3, 0.8]))
    for t in F32, F64:
        r.check("StatelessRandomPoisson", [6, 3], seed, r.given([0, 2.5, 40], t), dtype=I64)
    draw = op("RandomPoissonV2", [3], r.given([2.5, 40]), seed=7, seed2=11)
    r.step(draw)
    r.step(draw)


@record
def generator(r: Recorder) -> None:
    # The first skip carries into the counter's upper half.
    state = variable(np.array([-300, 5, 99], np.int64), resource=True)
    r.step(state.initialiser)
    handle, shape = state.handle, tf.constant([5], I64)
    r.check("RngReadAndSkip", handle, 1, 3)
    r.check("StatefulUniform StatefulUniformFullInt StatefulStandardNormalV2 StatefulTruncatedNormal", handle, 1, shape)
    r.check("StatefulUniformInt", handle, 1, shape, tf.constant(-3, I64), tf.constant(40, I64))
    r.check("StatefulRandomBinomial", handle, 1, [3, 2], r.given([7, 90]), 0.4)
    r.check("RngSkip", handle, 1, 2)
    r.step(state.value)
