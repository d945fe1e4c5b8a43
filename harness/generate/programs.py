"""Random programs aimed at wrong fusion, hoisting and buffer aliasing.

Values stay bounded, and only integers and fed booleans steer control flow.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import tensorflow as tf

from .builder import BOOL, F32, Builder, GraphCase, Tensor, after, v1

LIMIT = 3.0
MAX_DEPTH = 2
UNARY: list[tuple[Callable[[Tensor], Tensor], Callable[[float], float]]] = [
    *((f, lambda _: 1.0) for f in (tf.tanh, tf.sigmoid, tf.sin, tf.cos, tf.nn.softsign)),
    *((f, lambda m: m) for f in (tf.negative, tf.abs, tf.nn.relu, tf.nn.elu, tf.identity)),
    (tf.square, lambda m: m * m),
    (lambda x: tf.math.rsqrt(x * x + 1), lambda _: 1.0),
]
Binary = tuple[Callable[[Tensor, Tensor], Tensor], Callable[[float, float], float]]
BINARY: list[Binary] = [
    *((f, lambda m, n: m + n) for f in (tf.add, tf.subtract)),
    *((f, max) for f in (tf.maximum, tf.minimum)),
    (tf.multiply, lambda m, n: m * n),
    (lambda x, y: x / (tf.abs(y) + 1), lambda m, _: m),
]


@dataclass(eq=False)
class Value:
    """A matrix with a bound on its magnitude. An unknown dimension is always the batch size."""

    tensor: Tensor
    bound: float
    used: bool = False

    @property
    def shape(self) -> list[int | None]:
        return list(self.tensor.shape)


@dataclass
class Block:
    """The top level, a loop body or a branch. `token` orders its variable accesses."""

    b: Builder
    values: list[Value]
    counts: list[Tensor]
    flags: list[Tensor]
    variables: list[tf.Variable]
    token: Tensor
    depth: int = 0

    def grow(self, count: int) -> None:
        moves = [self.chain, self.combine, self.combine, self.matmul, self.move, self.reduce]
        moves += [self.update] if self.variables else []
        moves += [self.b.pick(self.loop, self.branch)] if self.depth < MAX_DEPTH else []
        for _ in range(count):
            self.b.pick(*moves)()

    def add(self, tensor: Tensor, bound: float) -> None:
        if bound > LIMIT:
            tensor, bound = tensor * (2 / bound), 2
        self.values.append(Value(tensor, bound))

    def take(self, fits: Callable[[Value], bool] = lambda _: True) -> Value:
        """A value that fits; recent and unused ones are likelier."""
        found = [value for value in self.values if fits(value)]
        value = self.b.pick(*found, *found[-2:] * 3, *[v for v in found if not v.used][-3:] * 3)
        value.used = True
        return value

    def result(self, like: Value, fresh: list[Value]) -> Tensor:
        """A tensor shaped as `like` and within LIMIT, that depends on the unused `fresh` values."""
        y = self.take(lambda v: v.shape == like.shape).tensor
        for value in fresh:
            if not value.used:
                value.used = True
                fits = all(p in (1, q) for p, q in zip(value.shape, like.shape, strict=True))
                y = 0.5 * (y + (value.tensor if fits else tf.reduce_mean(value.tensor)))
        return y

    def nested(self, token: Tensor) -> "Block":
        values = [Value(value.tensor, value.bound, used=True) for value in self.values]
        return Block(self.b, values, [*self.counts], [*self.flags], self.variables, token, self.depth + 1)

    def chain(self) -> None:
        for _ in range(self.b.n(1, 3)):
            x, (f, bound), shift = self.take(), self.b.pick(*UNARY), self.b.real(-0.5, 0.5)
            self.add(f(x.tensor), bound(x.bound))
            y = self.values.pop()
            self.add(y.tensor + shift, y.bound + abs(shift))

    def combine(self) -> None:
        x = self.take()
        y = self.take(lambda v: all(p == q or 1 in (p, q) for p, q in zip(v.shape, x.shape, strict=True)))
        select: Binary = partial(tf.where, self.b.pick(*self.flags)), max
        f, bound = self.b.pick(*BINARY, select)
        z = f(x.tensor, y.tensor)
        self.add(z, bound(x.bound, y.bound))

    def matmul(self) -> None:
        x = self.take()
        inner = x.shape[1]
        if inner and self.b.n(0, 1):
            width = self.b.pick(inner, self.b.n(1, 9))
            self.add(tf.tanh(x.tensor @ self.b.w(inner, width) + self.b.w(width)), 1)
        else:
            y = self.take(lambda v: v.shape[1] == inner)
            product = tf.matmul(x.tensor, y.tensor, transpose_b=True)
            self.add(product / tf.cast(tf.shape(x.tensor)[1], F32), x.bound * y.bound)

    def move(self) -> None:
        value, axis = self.take(), self.b.n(0, 1)
        x, size = value.tensor, value.shape[axis]
        options = [lambda: tf.transpose(x), lambda: tf.reverse(x, [axis]), lambda: x[-1:]]
        options += [lambda: tf.ensure_shape(tf.concat([x[1:], x[:1]], 0), x.shape)]
        options += [lambda: tf.ensure_shape(tf.reshape(tf.transpose(x), tf.shape(x)), x.shape)]
        if size and size > 1:
            options += [lambda: x[:, 1::2] if axis else x[1::2], lambda: tf.split(x, [1, size - 1], axis)[1]]
        if size and size < 10:
            options += [lambda: tf.concat([x, -x], axis)]
        self.add(self.b.pick(*options)(), value.bound)

    def reduce(self) -> None:
        x, axis = self.take(), self.b.n(0, 1)
        summary = self.b.pick(tf.reduce_mean, tf.reduce_max, tf.reduce_min)(x.tensor, axis, True)
        self.add(summary, x.bound)
        self.add(self.b.pick(tf.identity, tf.nn.softmax)(x.tensor - 0.5 * summary), max(1, 1.5 * x.bound))

    def update(self) -> None:
        variable, x = self.b.pick(*self.variables), self.take()
        fits = x.shape == list(variable.shape)
        old = after(self.token, variable.read_value)
        delta = x.tensor if fits else tf.reduce_mean(x.tensor)
        write = self.b.pick(
            lambda: variable.assign(0.5 * (old + delta), read_value=False),
            lambda: variable.assign_add(0.25 * (delta - old), read_value=False),
        )()
        new = after(write, variable.read_value)
        self.token = after(new, lambda: tf.identity(self.token))
        self.add(old, LIMIT)
        self.add(new, LIMIT)

    def loop(self) -> None:
        carried, trips = [self.take() for _ in range(self.b.n(1, 3))], self.b.pick(*self.counts)

        def body(i: Tensor, *state: Tensor) -> list[Tensor]:
            inner = self.nested(tf.identity(i))
            inner.counts.append(i)
            inner.flags.append(tf.equal(i % 2, 0))
            inner.add(tf.reshape(tf.cos(tf.cast(i, F32)), [1, 1]), 1)
            inner.values += [Value(tensor, LIMIT) for tensor in state]
            inner.grow(self.b.n(2, 5))
            fresh = inner.values[len(self.values) :]
            results = [inner.result(value, fresh) for value in carried]
            return [after(inner.token, lambda: i + 1), *results]

        start = [after(self.token, lambda: tf.constant(0)), *(value.tensor for value in carried)]
        self.token, *final = tf.while_loop(lambda i, *_: i < trips, body, start)
        self.values += [Value(tensor, LIMIT) for tensor in final]

    def branch(self) -> None:
        like, flag = self.take(), self.b.pick(*self.flags)

        def arm() -> tuple[Tensor, Tensor]:
            inner = self.nested(tf.identity(self.token))
            inner.grow(self.b.n(0, 3))
            return inner.token, inner.result(like, inner.values[len(self.values) :])

        self.token, y = tf.cond(flag, arm, arm)
        self.add(y, LIMIT)


def program(b: Builder, control: bool, stateful: bool) -> Any:
    batch, width = b.dim(2, 7), b.pick(b.n(2, 8), b.n(9, 19), b.n(31, 35))
    shapes = (batch, width), (batch, width), (1, width), (batch, 1), (b.n(), width)
    inputs = [Value(b.x(*shape), 2) for shape in shapes]
    counts = [b.each(*b.rng.permutation([0, 1, 2, 4])), b.each(3, 2, 1, 2), tf.constant(b.n(1, 3))]
    flags = [b.flag(), b.each(True, True, False, False, t=BOOL)]
    variables = [v1.Variable(b.array((1, width)), use_resource=True) for _ in range(2 * stateful)]
    top = Block(b, list(inputs), counts, flags, variables, tf.constant(0), 0 if control else MAX_DEPTH)
    top.grow(b.n(4, 8))
    for move in [top.loop, top.branch] * control + [top.update] * stateful:
        move()
    top.grow(b.n(3, 6) if control else b.n(12, 24))
    if stateful:
        b.initialise()
    # Fetching values that later ops consume catches buffers that were reused too early.
    made = top.values[len(inputs) :]
    wanted = [b.pick(*made), b.pick(*made), *made[-2:]]
    for value in wanted:
        value.used = True
    rest = top.result(inputs[0], made)
    return [v.tensor for v in wanted], rest, after(top.token, lambda: [v.read_value() for v in variables])


CASES = [
    GraphCase(f"random-{i:02}", partial(program, control=i % 4 != 0, stateful=i % 3 == 0), i % 2 == i // 4 % 2)
    for i in range(60)
]
