"""Control flow. Every program is written twice: flow1 (Switch/Merge) and flow2 (While/If)."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from .builder import BOOL, F32, I32, Builder, GraphCase, Tensor, after, v1
from .record import case_name

Program = Callable[[Builder], Any]
CASES: list[GraphCase] = []


def program(build: Program) -> Program:
    CASES.append(GraphCase(f"flow1-{case_name(build)}", build, functional=False))
    CASES.append(GraphCase(f"flow2-{case_name(build)}", build, functional=True))
    return build


def repeat(n: Any, body: Callable[..., Any], *state: Any, shapes: Any = None) -> list[Any]:
    """The state after n rounds of state = body(i, *state)."""
    invariants = shapes and [tf.TensorShape([]), *map(tf.TensorShape, shapes)]
    final = tf.while_loop(
        lambda i, *_: i < n,
        lambda i, *values: [i + 1, *tf.nest.flatten(body(i, *values))],
        [tf.constant(0), *state],
        shape_invariants=invariants,
    )
    return list(final[1:])


def real(i: Tensor) -> Tensor:
    return tf.cast(i, F32)


def switch(b: Builder, index: Tensor, branches: list[Callable[[], Any]]) -> Any:
    """Run branches[index], or the last branch when the index is out of range."""
    if b.functional:
        return tf.switch_case(index, branches)
    guarded = [(tf.equal(index, i), branch) for i, branch in enumerate(branches[:-1])]
    return tf.case(guarded, default=branches[-1])


class Gru:
    def __init__(self, b: Builder, inputs: int, units: int) -> None:
        self.state_size = self.output_size = units
        self.gates, self.candidate = b.w(inputs + units, 2 * units), b.w(inputs + units, units)

    def zero_state(self, batch: Tensor, dtype: tf.DType) -> Tensor:
        return tf.zeros([batch, self.state_size], dtype)

    def __call__(self, x: Tensor, h: Tensor) -> tuple[Tensor, Tensor]:
        reset, keep = tf.split(tf.sigmoid(tf.concat([x, h], 1) @ self.gates), 2, axis=1)
        h = keep * h + (1 - keep) * tf.tanh(tf.concat([x, reset * h], 1) @ self.candidate)
        return h, h


class Lstm:
    def __init__(self, b: Builder, inputs: int, units: int) -> None:
        self.state_size, self.output_size = (units, units), units
        self.kernel, self.bias = b.w(inputs + units, 4 * units), b.w(4 * units)

    def zero_state(self, batch: Tensor, dtype: tf.DType) -> tuple[Tensor, ...]:
        return tuple(tf.zeros([batch, size], dtype) for size in self.state_size)

    def __call__(self, x: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Any]:
        gates = tf.nn.bias_add(tf.concat([x, state[1]], 1) @ self.kernel, self.bias)
        i, j, f, o = tf.split(gates, 4, axis=1)
        c = state[0] * tf.sigmoid(f + 1) + tf.sigmoid(i) * tf.tanh(j)
        h = tf.tanh(c) * tf.sigmoid(o)
        return h, (c, h)


def sequences(b: Builder, width: int) -> tuple[Tensor, Tensor]:
    """A batch of sequences and their lengths, among them a full one and an empty one."""
    batch, time = b.dim(3, 5), b.dim(3, 7)

    def lengths(k: int) -> Any:
        others = b.array((batch[k % 3] - 2,), I32, (1, time[k % 3]))
        return b.rng.permutation([0, time[k % 3], *others])

    return b.x(batch, time, width), b.source(I32, [None], lengths)


@program
def zero_trip(b: Builder) -> Any:
    x, n, rate = b.x(b.dim(), b.n()), b.each(0, b.n(), -b.n(), 1), b.real()
    never = repeat(0, lambda i, v: v + 1, x * 2)
    return repeat(n, lambda i, v: v * rate + real(i), x), never


@program
def constant_trips(b: Builder) -> Any:
    x, rate = b.x(b.dim()), b.real()
    (folded,) = repeat(b.n(), lambda i, v: v * rate + real(i), tf.constant(1.0))
    return repeat(b.n(3, 9), lambda i, v: tf.sin(v) * rate + folded, x)


@program
def long_loop(b: Builder) -> Any:
    x, n, factor = b.x(b.dim()), b.each(b.n(300, 600), b.n(11, 40), b.n(1000, 2000)), b.n(3, 30)

    def body(i: Tensor, v: Tensor, code: Tensor) -> Any:
        return 0.5 * v + x * real(code % 3), (code * factor + i) % 1009

    return repeat(n, body, x, b.index(1009))


@program
def data_dependent_trips(b: Builder) -> Any:
    def collatz(n: Tensor, count: Tensor) -> Any:
        return tf.cond(tf.equal(n % 2, 0), lambda: n // 2, lambda: 3 * n + 1), count + 1

    start, x, rate = b.each(b.n(5, 30), 1, b.n(31, 60)), b.x(b.dim(), b.n()), b.real(0.4, 0.8)
    shrunk = tf.while_loop(lambda v, _: tf.reduce_max(tf.abs(v)) > 0.05, lambda v, k: (v * rate, k + 1), (x, 0))
    return tf.while_loop(lambda n, _: n > 1, collatz, (start, 0))[1], shrunk


@program
def maximum_iterations(b: Builder) -> Any:
    x, limit, cap = b.x(b.dim()), b.each(b.n(6, 9), 2, b.n(6, 9)), b.each(b.n(), 5, 0)
    return tf.while_loop(lambda i, _: i < limit, lambda i, v: (i + 1, tf.cos(v) + x), (0, x), maximum_iterations=cap)


@program
def nested_loops(b: Builder) -> Any:
    x, n, m = b.x(b.dim(), b.n()), b.trips(), b.each(b.n(), 0, 1)

    def outer(i: Tensor, v: Tensor, count: Tensor) -> Any:
        # Invariant in the inner loops, but not in the outer one.
        shift = tf.sin(x + real(i))

        def middle(j: Tensor, u: Tensor, k: Tensor) -> Any:
            return repeat(m, lambda _, w, c: (0.5 * w + shift * real(j % 2), c + 1), u, k)

        return repeat(i, middle, tf.tanh(v), count)

    return repeat(n, outer, x, 0)


@program
def sequential_loops(b: Builder) -> Any:
    x, n, rate = b.x(b.dim(), b.n()), b.trips(), b.real()
    start = tf.tanh(x)
    (left,) = repeat(n, lambda i, v: v * rate + 1, start)
    (right,) = repeat(n + 1, lambda i, v: v * rate - 1, start)
    return repeat(n, lambda i, v: v * rate + right, left), left, start


@program
def cond_in_loop(b: Builder) -> Any:
    x, n, flag, period = b.x(b.dim(), b.n()), b.trips(), b.flag(), b.n(2, 3)

    def body(i: Tensor, v: Tensor) -> Tensor:
        v = tf.cond(tf.equal(i % period, 0), lambda: tf.tanh(v) + x, lambda: v)
        return tf.cond(flag, lambda: v * 0.5, lambda: tf.cos(x) - v)

    return repeat(n, body, x)


@program
def loop_in_cond(b: Builder) -> Any:
    x, n, flag, rate = b.x(b.dim(), b.n()), b.trips(), b.flag(), b.real()
    return tf.cond(
        flag,
        lambda: repeat(n, lambda i, v: v * rate + x, x)[0],
        lambda: repeat(n + 2, lambda i, v: tf.sin(v) - real(i), -x)[0],
    )


@program
def nested_conds(b: Builder) -> Any:
    x, outer, inner = b.x(b.dim(), b.n()), b.flag(), b.each(True, True, False, False, t=BOOL)
    return tf.cond(
        outer,
        lambda: tf.cond(inner, lambda: (x, x), lambda: (x + 1, tf.exp(x))),
        lambda: tf.cond(inner, lambda: (-x, x), lambda: (tf.ones_like(x), x * x)),
    )


@program
def branch_shapes(b: Builder) -> Any:
    x, flag = b.x(b.dim(), b.n()), b.flag()
    y = tf.cond(flag, lambda: tf.concat([x, x * 2], 0), lambda: tf.reduce_sum(x, 1))
    constant = tf.cond(flag, lambda: b.w(2), lambda: b.w(3))
    return y + 1, tf.shape(y), tf.rank(y), constant


@program
def multiway(b: Builder) -> Any:
    x, index = b.x(b.dim(), b.n()), b.each(*b.rng.permutation(3), -1, b.n(4, 9))

    def choose(k: Tensor, v: Tensor) -> Tensor:
        return switch(b, k, [lambda: v + x, lambda: v, lambda: tf.tanh(v), lambda: -0.5 * v])

    return choose(index, x * 2), repeat(b.n(4, 6), lambda i, v: choose(i + index, v), x)


@program
def swapped_variables(b: Builder) -> Any:
    shape, n = (b.dim(), b.n()), b.trips()
    x, y, z = b.x(*shape), b.x(*shape), b.x(*shape)
    swap = repeat(n, lambda i, p, q: (q, p), x + 1, y * 2)
    rotate = repeat(n, lambda i, p, q, r: (q, r, p * 0.5), x, y, z)
    return swap, rotate, repeat(n, lambda i, p, q: (q, 0.5 * p + q), x, y)


@program
def aliased_variables(b: Builder) -> Any:
    shared, n, rate = tf.tanh(b.x(b.dim(), b.n())), b.trips(), b.real()

    def body(i: Tensor, p: Tensor, q: Tensor, r: Tensor, s: Tensor) -> Any:
        both = p * rate + q
        return both, both, r + shared, p

    return repeat(n, body, shared, shared, shared, shared), shared


@program
def unchanged_variable(b: Builder) -> Any:
    shape, n = (b.dim(), b.n()), b.trips()
    x, y = b.x(*shape), b.x(*shape)

    def body(i: Tensor, same: Tensor, reset: Tensor, total: Tensor) -> Any:
        # `reset` looks invariant, but holds a different value on the first trip.
        return same, y, total * 0.5 + tf.sin(same) + tf.cos(reset)

    return repeat(n, body, x, x * 2, y)


@program
def changing_shapes(b: Builder) -> Any:
    width, n = b.n(), b.trips()
    x, y = b.x(b.dim(), width), b.x(b.dim(8, 12))

    def body(i: Tensor, grow: Tensor, shrink: Tensor, flip: Tensor) -> Any:
        row = tf.reduce_mean(grow, 0, keepdims=True) + real(tf.size(shrink))
        return tf.concat([grow, row], 0), shrink[1:] - 0.5 * shrink[:-1], tf.transpose(flip) + 1

    return repeat(n, body, x, y, x, shapes=[[None, width], [None], [None, None]])


@program
def changing_rank(b: Builder) -> Any:
    x, n = b.x(b.dim()), b.each(2, 0, b.n(3, 4), 1)
    (y,) = repeat(n, lambda i, v: tf.stack([v, v + real(i + 1)]), x, shapes=[None])
    return y, tf.shape(y)


@program
def captured_values(b: Builder) -> Any:
    width, n = b.n(), b.trips()
    x, w, gain = b.x(b.dim(), width), b.x(width, width, span=(-0.5, 0.5)), b.x()
    outside = tf.sigmoid(x)

    def body(i: Tensor, v: Tensor) -> Tensor:
        invariant = tf.tanh(x @ w) * gain
        return tf.tanh((invariant + v) @ tf.transpose(w)) + outside * invariant

    return repeat(n, body, outside), outside


@program
def calls(b: Builder) -> Any:
    width, n, flag = b.n(), b.trips(), b.flag()
    x, y, w = b.x(b.dim(), width), b.x(b.dim(6, 9), width), b.w(width, width)

    def layer(v: Tensor) -> Any:
        return tf.tanh(v @ w), v

    def block(v: Tensor) -> Tensor:
        (u,) = repeat(n, lambda i, u: 0.5 * tf.add_n(b.call(layer, u)), v)
        return tf.cond(flag, lambda: b.call(layer, u)[0], lambda: u)

    return b.call(block, x), b.call(block, y), b.call(layer, x)


@program
def untaken_branch_fails(b: Builder) -> Any:
    rows = b.n(3, 6)
    x, index = b.x(rows, b.dim()), b.each(rows + 3, 1, rows, -2, 0)
    b.failing = {3}
    return tf.cond(index < rows, lambda: tf.gather(x, index), lambda: tf.reduce_sum(x, 0))


@program
def untaken_constant_fails(b: Builder) -> Any:
    x, rows, flag = b.x(b.dim()), b.n(), b.each(False, False, True, False, t=BOOL)
    b.failing = {2}
    return tf.cond(flag, lambda: x + tf.gather(b.w(rows), rows + 1), lambda: x * 2)


@program
def invariant_fails_in_zero_trip(b: Builder) -> Any:
    rows = b.n(3, 6)
    x, n = b.x(rows, b.dim()), b.each(0, b.n(), 2, 0, 1)
    index, divisor = b.each(rows + 1, 1, rows, 0, 2), b.each(1, 3, 1, 0, 2)
    b.failing = {2}
    return repeat(n, lambda i, v, k: (v + tf.gather(x, index), k + 17 // divisor), x[0], n)


@program
def guarded_invariant_in_loop(b: Builder) -> Any:
    rows = b.n(3, 6)
    x, n, index = b.x(rows, b.dim()), b.each(2, 5, 3, 4, 1), b.each(rows, 1, rows + 2, rows, rows)
    b.failing = {3}
    return repeat(n, lambda i, v: tf.cond(i > 2, lambda: v + tf.gather(x, index), lambda: -v), x[0])


@program
def fails_midway(b: Builder) -> Any:
    rows = b.n(4, 6)
    x, n = b.x(rows, b.dim()), b.each(rows, rows + 2, 2, rows - 1)
    b.failing = {1}
    return repeat(n, lambda i, v: 0.5 * v + tf.gather(x, i), x[0])


@program
def map_fn(b: Builder) -> Any:
    rows, width = b.dim(), b.n()
    x, k, w = b.x(rows, width), b.x(rows, t=I32), b.w(width)
    pair = tf.map_fn(lambda e: (e[0] * w + real(e[1]), e[1] * 2), (x, k), fn_output_signature=(F32, I32))
    return pair, tf.map_fn(lambda row: tf.map_fn(lambda e: e * tf.reduce_sum(row), row), x)


@program
def scan(b: Builder) -> Any:
    width, rate = b.n(), b.real()
    x, start = b.x(b.dim(2, 7), width), b.x(width)
    pair = tf.scan(lambda s, e: (s[1], tf.tanh(s[0] + e)), x, (start, -start))
    backwards = tf.scan(lambda s, e: tf.maximum(s * rate, e), x, start, reverse=True)
    return tf.scan(lambda s, e: s * rate + e, x), pair, backwards


@program
def fold(b: Builder) -> Any:
    width, rate = b.n(), b.real()
    x, start = b.x(b.dim(2, 7), width), b.x(width)
    return tf.foldl(lambda s, e: s * rate + e, x), tf.foldr(lambda s, e: e - s * rate, x, start)


@program
def array_dynamic_size(b: Builder) -> Any:
    x, n = b.x(b.dim()), b.each(b.n(2, 4), 1, b.n(5, 9))

    def body(i: Tensor, v: Tensor, kept: tf.TensorArray) -> Any:
        kept = tf.cond(tf.equal(i % 2, 0), lambda: kept.write(kept.size(), v), lambda: kept)
        return v * 0.5 + 1, kept

    _, kept = repeat(n, body, x, tf.TensorArray(F32, 0, dynamic_size=True))
    return kept.stack(), kept.size()


@program
def array_reads_back(b: Builder) -> Any:
    width, n, rate = b.n(), b.trips(), b.real()
    array = tf.TensorArray(F32, n + 2, clear_after_read=False, element_shape=[width])
    array = array.write(0, b.x(width)).write(1, b.x(width))
    (array,) = repeat(n, lambda i, a: a.write(i + 2, a.read(i + 1) - rate * a.read(i)), array)
    return array.stack(), array.read(n), array.gather(tf.stack([n + 1, 0]))


@program
def array_ragged(b: Builder) -> Any:
    width, n = b.n(), b.each(b.n(2, 3), 1, b.n(4, 5))
    x, order = b.x(3, b.dim()), b.among(range(3), 3, t=I32)
    rows = b.x(b.dim(5, 7), width)
    pieces = tf.TensorArray(F32, n, infer_shape=False, element_shape=[None, width])
    (pieces,) = repeat(n, lambda i, a: a.write(i, rows[: i + 1] + real(i)), pieces)
    parts = tf.TensorArray(F32, 2, infer_shape=False).split(rows, [2, tf.shape(rows)[0] - 2])
    return pieces.concat(), tf.TensorArray(F32, 3).scatter(order, x).stack(), parts.read(1)


@program
def update_in_loop(b: Builder) -> Any:
    rows, n = b.n(3, 5), b.trips()
    table = tf.tanh(b.x(rows, b.dim()))

    def body(i: Tensor, t: Tensor, total: Tensor) -> Any:
        # The old table is read after its update exists.
        new = tf.tensor_scatter_nd_update(t, [[i % rows]], [t[(i + 1) % rows] + 1])
        return new, total + new * 0.5 - t

    return repeat(n, body, table, table), table


@program
def dynamic_rnn(b: Builder) -> Any:
    width = b.n()
    x, lengths = sequences(b, width)
    return v1.nn.dynamic_rnn(Lstm(b, width, b.n()), x, sequence_length=lengths, dtype=F32)


@program
def dynamic_rnn_time_major(b: Builder) -> Any:
    batch, width, units = b.dim(), b.n(), b.n()
    x, h = b.x(b.dim(1, 7), batch, width), b.x(batch, units)
    return v1.nn.dynamic_rnn(Gru(b, width, units), x, initial_state=h, time_major=True)


@program
def bidirectional_rnn(b: Builder) -> Any:
    width = b.n()
    x, lengths = sequences(b, width)
    cells = Gru(b, width, b.n()), Lstm(b, width, b.n())
    outputs, states = v1.nn.bidirectional_dynamic_rnn(*cells, x, lengths, dtype=F32)
    return tf.concat(outputs, 2), states


@program
def greedy_decode(b: Builder) -> Any:
    batch, words, units = b.dim(2, 4), b.n(5, 8), b.n(4, 6)
    h, first, limit = b.x(batch, units), b.index(words, batch), b.each(20, 2, 30)
    cell, table, project = Gru(b, units, units), b.w(words, units) * 4, b.w(units, words) * 3
    pressure = b.each(0.3, 0.0, 0.8, t=F32)

    def body(i: Tensor, token: Tensor, h: Tensor, done: Tensor, out: tf.TensorArray) -> Any:
        _, h = cell(tf.gather(table, token), h)
        # Word 0 ends a sentence and grows likelier with every trip.
        logits = h @ project + tf.one_hot(0, words) * (pressure * real(i) - 2)
        token = tf.where(done, 0, tf.argmax(logits, 1, output_type=I32))
        return i + 1, token, h, done | tf.equal(token, 0), out.write(i, token)

    count, _, h, done, out = tf.while_loop(
        lambda i, token, h, done, out: (i < limit) & ~tf.reduce_all(done),
        body,
        (0, first, h, tf.zeros_like(first, BOOL), tf.TensorArray(I32, 0, dynamic_size=True)),
    )
    return count, tf.transpose(out.stack()), h, done


@program
def side_effects_in_loop(b: Builder) -> Any:
    width, n = b.n(), b.trips()
    x, total = b.x(width), v1.Variable(b.weights(width), use_resource=True)
    ticks = v1.Variable(0, use_resource=b.functional)

    def body(i: Tensor, seen: Tensor) -> Any:
        # The read has invariant inputs, yet yields a new value on every trip.
        old = after(i, total.read_value)
        writes = after(old, lambda: [total.assign(old * 0.5 + x), v1.assign_add(ticks, i + 1)])
        return after(writes, lambda: (i + 1, seen + old))

    count, seen = tf.while_loop(lambda i, _: i < n, body, (0, x))
    b.initialise()
    for _ in range(b.rounds):
        b.step(seen, after(count, total.read_value))
        b.step(count.op)
        b.step(ticks)


@program
def side_effects_in_cond(b: Builder) -> Any:
    width, flag = b.n(), b.flag()
    x = b.x(width)
    left, right = (v1.Variable(b.weights(width), use_resource=True) for _ in range(2))
    y = tf.cond(
        flag,
        lambda: after(left.assign_add(x), lambda: x + 1),
        lambda: after(right.assign_sub(x), lambda: x - 1),
    )
    b.initialise()
    return y, after(y, left.read_value), after(y, right.read_value)


@program
def gradient_while(b: Builder) -> Any:
    width, n = b.n(), b.trips()
    x, w = b.x(b.dim(), width), b.x(width, width, span=(-0.6, 0.6))
    (y,) = repeat(n, lambda i, v: tf.tanh(v @ w) + 0.1 * x, x)
    return y, tf.gradients(tf.reduce_sum(y * y), [x, w])


@program
def gradient_cond(b: Builder) -> Any:
    width, flag = b.n(), b.flag()
    x, w = b.x(b.dim(), width), b.x(width)
    y = tf.cond(flag, lambda: tf.sin(x * w), lambda: x * x)
    return y, tf.gradients(tf.reduce_mean(y), [x, w])


@program
def gradient_nested(b: Builder) -> Any:
    x, gain, n = b.x(b.dim()), b.x(span=(0.3, 0.9)), b.trips()

    def body(i: Tensor, v: Tensor) -> Any:
        u = tf.cond(tf.equal(i % 2, 0), lambda: tf.sin(v) * gain, lambda: v + x)
        return repeat(i % 3, lambda j, w: tf.tanh(w) * gain, u)

    (y,) = repeat(n, body, x)
    return y, tf.gradients(y, [x, gain])


@program
def gradient_scan(b: Builder) -> Any:
    width = b.n()
    x, start, w = b.x(b.dim(2, 6), width), b.x(width), b.x(width, span=(-1, 1))
    y = tf.scan(lambda s, e: tf.tanh(s * w + e), x, start)
    return y, tf.gradients(tf.reduce_sum(y * y), [x, start, w])


@program
def gradient_rnn(b: Builder) -> Any:
    width = b.n()
    x, lengths = sequences(b, width)
    cell = Gru(b, width, b.n())
    y, h = v1.nn.dynamic_rnn(cell, x, sequence_length=lengths, dtype=F32)
    loss = tf.reduce_sum(y * y) + tf.reduce_sum(h)
    return loss, tf.gradients(loss, [x, cell.gates, cell.candidate])
