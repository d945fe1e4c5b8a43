"""Variables, ordering, feeding and training: what must carry over from step to step."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from .builder import F32, F64, I32, I64, Builder, GraphCase, Tensor, after, v1
from .record import Array, case_name

CASES: list[GraphCase] = []
Make = Callable[[Array], tf.Variable]
Stateful = Callable[..., Any]
"""A function of a builder and of `variable`, which makes one."""
KINDS: dict[str, Make] = {
    "ref": partial(v1.Variable, use_resource=False),
    "resource": partial(v1.Variable, use_resource=True),
}
OPTIMISERS: dict[str, Callable[[Builder, Tensor], v1.train.Optimizer]] = {
    "gradient-descent": lambda b, rate: v1.train.GradientDescentOptimizer(rate),
    "momentum": lambda b, rate: v1.train.MomentumOptimizer(rate, b.real()),
    "nesterov": lambda b, rate: v1.train.MomentumOptimizer(rate, b.real(), use_nesterov=True),
    "adam": lambda b, rate: v1.train.AdamOptimizer(rate, b.real(0.7, 0.9), epsilon=1e-3),
    "rmsprop": lambda b, rate: v1.train.RMSPropOptimizer(rate, b.real(0.7, 0.9), b.real()),
    "centered-rmsprop": lambda b, rate: v1.train.RMSPropOptimizer(rate, 0.9, b.real(), centered=True),
    "adagrad": lambda b, rate: v1.train.AdagradOptimizer(rate, b.real()),
    "adadelta": lambda b, rate: v1.train.AdadeltaOptimizer(rate * 10, b.real(), 1e-3),
}


def case(build: Callable[[Builder], Any]) -> Callable[[Builder], Any]:
    CASES.append(GraphCase(f"state-{case_name(build)}", build))
    return build


def both_kinds(build: Stateful) -> Stateful:
    for kind, make in KINDS.items():
        CASES.append(GraphCase(f"state-{case_name(build)}-{kind}", partial(build, variable=make)))
    return build


@both_kinds
def assign(b: Builder, variable: Make) -> None:
    shape = b.n(), b.n()
    v, count = variable(b.array(shape)), variable(b.array((), I64))
    x, rows = b.x(*shape), b.x(b.dim(), *shape)
    add, tick = v1.assign_add(v, tf.reduce_sum(rows, 0)), v1.assign_add(count, b.x(t=I64))
    b.initialise()
    for update in (add, add, v1.assign_sub(v, x), v1.assign(v, x * 2), add):
        b.step(update, tick)
    b.step(add.op)
    b.step(v, count)
    b.initialise()
    b.step(add, tick)


@both_kinds
def ordering(b: Builder, variable: Make) -> Any:
    width = b.n()
    v, x, y = variable(b.array((width,))), b.x(width), b.x(b.dim(), width)
    # The same expression three times, with a write between each.
    first = v.read_value() * y
    add = after(first, lambda: v1.assign_add(v, x))
    second = after(add, lambda: v.read_value() * y)
    reset = after(second, lambda: v1.assign(v, tf.reduce_mean(tf.tanh(first), 0)))
    b.initialise()
    return first, second, after(reset, lambda: v.read_value() * y)


@both_kinds
def scatter(b: Builder, variable: Make) -> None:
    rows, width, count = b.n(5, 8), b.n(), b.dim(2, 4)
    v, updates = variable(b.array((rows, width))), b.x(count, width)
    distinct, repeated = b.among(range(rows), count, t=I32), b.index(2, count)
    b.initialise()
    b.step(v1.scatter_update(v, distinct, updates))
    for update in (v1.scatter_add, v1.scatter_sub, v1.scatter_mul, v1.scatter_max):
        b.step(update(v, repeated, updates))
    b.step(v1.scatter_nd_update(v, distinct[:, None], updates))
    b.step(v1.scatter_nd_add(v, repeated[:, None], updates))
    b.step(v[1:3].assign(updates[:2]))
    b.step(tf.gather(v, distinct))


@both_kinds
def uninitialised(b: Builder, variable: Make) -> None:
    width = b.n()
    v, other, x = variable(b.array((width,))), variable(b.array((width,))), b.x(b.dim(), width)
    y, z, ready = x * v, x + other, v1.is_variable_initialized(v)
    b.step(y, error=True)
    b.step(v1.assign_add(v, x[0]), error=True)
    b.step(tf.tanh(x), ready)
    b.step(v.initializer)
    b.step(y, ready)
    b.step(z, error=True)
    b.step(v1.assign(other, x[0]).op)
    b.step(y, z)


@both_kinds
def conv_net(b: Builder, variable: Make) -> None:
    batch, side, filters, classes = b.dim(), 2 * b.n(3, 4), b.n(2, 4), b.n(3, 4)
    x, labels = b.x(batch, side, side, 2), b.index(classes, batch)
    shapes = (3, 3, 2, filters), (filters,), (2, 2, filters, 3), (3, classes)
    k1, bias, k2, dense = (variable(b.weights(*shape)) for shape in shapes)
    h = tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, k1, 1, "SAME"), bias))
    h = tf.tanh(tf.nn.conv2d(tf.nn.max_pool2d(h, 2, 2, "VALID"), k2, 1, "VALID"))
    logits = tf.reduce_mean(tf.nn.avg_pool2d(h, 2, 1, "SAME"), [1, 2]) @ dense
    loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
    train(b, v1.train.MomentumOptimizer(b.real(0.1, 0.3), b.real()), loss, tf.nn.softmax(logits))


@case
def growing(b: Builder) -> Any:
    width = b.n()
    v = v1.Variable(b.array((1, width)), shape=tf.TensorShape([None, width]), use_resource=True)
    grown = v.assign(tf.concat([v * 0.5, b.x(b.dim(1, 3), width)], 0))
    b.initialise()
    return tf.reduce_sum(grown, 0), tf.identity(grown)


@case
def read_before_write(b: Builder) -> Any:
    shape = b.n(), b.n()
    p, q = (KINDS["resource"](b.array(shape)) for _ in range(2))
    x, old_p, old_q = b.x(*shape), p.read_value(), q.read_value()
    swap = after([old_p, old_q], lambda: [p.assign(old_q), q.assign(old_p)])
    bump = after(swap, lambda: p.assign_add(x))
    b.initialise()
    # The earlier reads are snapshots, even when they are used after the writes.
    return old_p, after(bump, lambda: [old_q + x, p.read_value(), q.read_value()])


@case
def shared_buffers(b: Builder) -> None:
    start = b.w(b.n(), b.n())
    x = b.x(*start.shape)
    makers = [*KINDS.values()] * 2
    variables = [make(start) for make in makers]
    scaled = x * 2
    # Updating one variable changes neither its twins nor the tensor they all came from.
    b.initialise()
    for v in variables[:2]:
        b.step(v1.assign_add(v, x).op)
    b.step(variables, start + x)
    b.step([v1.assign(v, scaled).op for v in variables], scaled)
    for v in variables[2:]:
        b.step(v1.assign_sub(v, x).op)
    b.step(variables)
    b.initialise()
    b.step([v + x for v in variables])


@case
def dependent_initialisers(b: Builder) -> None:
    width = b.n()
    x = b.x(b.dim(), width, t=F64)
    mean = KINDS["resource"](tf.reduce_mean(x, 0))
    double = KINDS["ref"](mean.read_value() * 2)
    y = (x - mean) * double
    for _ in range(2):
        b.step(mean.initializer)
        b.step(double.initializer)
        b.step(y)
        b.step(y)


@case
def feed_intermediate(b: Builder) -> None:
    width, units = b.n(), b.n()
    x, gain = b.x(b.dim(), width), tf.constant(b.real())
    hidden = tf.tanh(x @ b.w(width, units))
    top, bottom = tf.split(tf.concat([hidden, -hidden], 0), 2)
    y = tf.exp(top) * (gain * gain) + bottom
    b.step(y)
    b.step(y, feeds={hidden: b.array((b.n(6, 8), units))})
    b.step(y, feeds={gain: b.array(())})
    b.step(y, feeds={bottom: b.array((1, units))})
    b.step(y, hidden, feeds={hidden: b.array((1, units))})
    b.step(y, hidden)


@case
def placeholder_with_default(b: Builder) -> None:
    width = b.n()
    x = b.x(b.dim(), width)
    scale = v1.placeholder_with_default(b.w(width), [width], "scale")
    offset = v1.placeholder_with_default(tf.reduce_mean(x, 0), [width], "offset")
    flip = v1.placeholder_with_default(False, [], "flip")
    centred = (x - offset) * tf.exp(scale)
    y = tf.cond(flip, lambda: tf.transpose(centred), lambda: centred)
    b.step(y)
    b.step(y, feeds={scale: b.array((width,))})
    b.step(y, feeds={offset: b.array((width,)), flip: np.array(True)})
    b.step(y)


@case
def pruning(b: Builder) -> None:
    width = b.n()
    x, other, v = b.x(b.dim(), width), b.x(width), KINDS["resource"](b.array((width,)))
    y, update = x * v, v.assign_add(other, read_value=False)
    broken = tf.gather(x, tf.shape(x)[0] + 1)
    b.initialise()
    b.step(y)
    b.step(y + other, omit=[other], error=True)
    b.step(update)
    b.step(broken, error=True)
    b.step(y)


@case
def moving_statistics(b: Builder) -> None:
    channels, decay = b.n(), b.real()
    x, scale, offset = b.x(b.dim(), 3, 2, channels), b.w(channels), b.w(channels)
    mean, variance = (KINDS["resource"](np.full(channels, k, np.float32)) for k in (0, 1))
    y, *batch = v1.nn.fused_batch_norm(x, scale, offset)
    pairs = zip((mean, variance), batch, strict=True)
    update = tf.group([v.assign_sub((v - now) * decay) for v, now in pairs])
    served = v1.nn.fused_batch_norm(x, scale, offset, mean, variance, is_training=False)[0]
    b.initialise()
    for _ in range(3):
        b.step(y, update)
        b.step(served)


@case
def train_embedding(b: Builder) -> None:
    batch, words, width = b.dim(3, 6), b.n(5, 8), b.n()
    ids, target = b.index(words, batch, 2), b.x(batch, width)
    tables = [make(b.weights(words, width)) for make in KINDS.values()]
    y = tf.reduce_sum(tf.add_n([tf.gather(table, ids) for table in tables]), 1)
    train(b, v1.train.GradientDescentOptimizer(b.real()), tf.reduce_mean((y - target) ** 2), y)


def train(b: Builder, optimiser: v1.train.Optimizer, loss: Tensor, prediction: Tensor) -> None:
    gradients = optimiser.compute_gradients(loss, gate_gradients=optimiser.GATE_GRAPH)
    update = after(loss, lambda: optimiser.apply_gradients(gradients))
    b.initialise()
    b.step(prediction)
    for _ in range(3):
        b.step(loss, update)
    b.step(update)
    b.step(prediction, v1.trainable_variables())


def train_mlp(b: Builder, optimiser: str) -> None:
    """One layer of ref variables and one of resource variables: both Apply ops run."""
    batch, width, units, classes = b.dim(3, 6), b.n(), b.n(), b.n(3, 4)
    x, labels = b.x(batch, width), tf.one_hot(b.index(classes, batch), classes)
    w1, b1 = KINDS["ref"](b.weights(width, units)), KINDS["ref"](b.weights(units))
    w2, b2 = KINDS["resource"](b.weights(units, classes)), KINDS["resource"](b.weights(classes))
    logits = tf.nn.bias_add(b.pick(tf.tanh, tf.sigmoid, tf.nn.elu)(x @ w1 + b1) @ w2, b2)
    loss = tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(labels, logits))
    train(b, OPTIMISERS[optimiser](b, b.x(t=F32, span=(0.05, 0.2))), loss, logits)


CASES += [GraphCase(f"state-train-{key}", partial(train_mlp, optimiser=key)) for key in OPTIMISERS]
