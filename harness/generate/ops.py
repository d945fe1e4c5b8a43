"""One op family per graph, with each variant as a fetch of its own."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from .builder import BOOL, F16, F32, F64, I32, I64, U8, Builder, GraphCase, Tensor, after, v1
from .record import DEFAULT_TOLERANCE, case_name

R = tf.raw_ops
Typed = Callable[..., Any]
"""A function of a builder and the dtype `t`."""
CASES: list[GraphCase] = []
NAMES = {F16: "f16", F32: "f32", F64: "f64", I32: "i32", I64: "i64", U8: "u8", BOOL: "bool"}
TOLERANCES = {F16: (1e-2, 1e-2), F64: (1e-9, 1e-10)}
NONFINITE = [np.nan, np.inf, -np.inf, 0.0, 1.5, -2.25]


def over(*types: tf.DType) -> Callable[[Typed], Typed]:
    def register(build: Typed) -> Typed:
        for t in types:
            name, tolerance = f"op-{case_name(build)}-{NAMES[t]}", TOLERANCES.get(t, DEFAULT_TOLERANCE)
            CASES.append(GraphCase(name, partial(build, t=t), tolerance=tolerance, exact_inputs=True))
        return build

    return register


def unary(names: str, x: Tensor) -> list[Tensor]:
    return [getattr(R, name)(x=x) for name in names.split()]


def binary(names: str, x: Any, y: Any) -> list[Tensor]:
    return [getattr(R, name)(x=x, y=y) for name in names.split()]


def image(b: Builder, channels: int, t: tf.DType = F32) -> Tensor:
    return b.x(b.dim(1, 2), b.dim(5, 8), b.dim(5, 7), channels, t=t)


def gradients(ys: list[Tensor], xs: list[Tensor]) -> list[Tensor]:
    return [g for y in ys for g in tf.gradients(y, xs, tf.cos(y)) if g is not None]


# Elementwise.


@over(F32, F64, F16)
def unary_basic(b: Builder, t: tf.DType) -> Any:
    x, positive = b.x(b.dim(), b.n(3, 19), t=t), b.x(b.dim(1, 37), t=t, span=(0.1, 9))
    return unary("Abs Neg Square Sign", x), unary("Sqrt Rsqrt Reciprocal Inv Log Log1p", positive)


@over(F32, F64, F16)
def exponential(b: Builder, t: tf.DType) -> Any:
    return unary("Exp Expm1 Sigmoid Tanh Erf Erfc", b.x(b.dim(9, 40), t=t, span=(-6, 6)))


@over(F32, F64)
def trig(b: Builder, t: tf.DType) -> Any:
    n = b.dim(5, 35)
    x, unit = b.x(n, t=t, span=(-7, 7)), b.x(n, t=t, span=(-0.95, 0.95))
    wide, narrow = unary("Sin Cos Atan Sinh Cosh Asinh", x), unary("Tan Asin Acos Atanh", unit)
    return wide, narrow, tf.acosh(unit + 2), tf.atan2(x, unit)


@over(F32, F64)
def rounding(b: Builder, t: tf.DType) -> Any:
    x = b.among(list(np.arange(-14, 15) / 4), b.dim(29, 40), t=t)
    return unary("Floor Ceil Round Rint Sign", x)


@over(F32)
def saturation(b: Builder, t: tf.DType) -> Any:
    x = b.among([-1e4, -95, -30, -1e-6, 0, 1e-6, 30, 95, 1e4], b.dim(), 9)
    return unary("Exp Sigmoid Tanh Erf", x), tf.nn.softplus(x), tf.nn.elu(x), tf.nn.softmax(x)


@over(F32, F64)
def nonfinite_unary(b: Builder, t: tf.DType) -> Any:
    x = b.among(NONFINITE, b.dim(6, 21), t=t)
    return unary("IsNan IsInf IsFinite Abs Exp Log Sqrt Rsqrt Reciprocal Tanh Floor Sin", x)


@over(F32)
def nonfinite_binary(b: Builder, t: tf.DType) -> Any:
    x, y = b.among(NONFINITE, b.dim(6, 8), 1), b.among(NONFINITE, b.dim(6, 9))
    names = "AddV2 Mul RealDiv Maximum Minimum Equal NotEqual Less GreaterEqual DivNoNan MulNoNan"
    return binary(names, x, y), x - x, R.Equal(x=x, y=x), tf.where(tf.math.is_finite(x), x, y)


@over(F32)
def nonfinite_reduce(b: Builder, t: tf.DType) -> Any:
    x, mask = b.among(NONFINITE + [0.5] * 6, b.dim(6, 9), 2), b.among([0, -np.inf], b.dim(), 3)
    masked = tf.concat([mask, tf.zeros_like(mask[:, :1])], 1) + b.x(4)
    sums = tf.reduce_sum(x, 1), tf.reduce_mean(x, 1), tf.reduce_prod(x, 1), tf.cumsum(x, 1)
    return sums, tf.reduce_max(masked, 0), tf.nn.softmax(masked), tf.reduce_logsumexp(masked, 1)


@over(F32, F16)
def activations(b: Builder, t: tf.DType) -> Any:
    x, nn = b.x(b.dim(), b.n(3, 11), t=t, span=(-8, 8)), tf.nn
    plain = [f(x) for f in (nn.relu, nn.relu6, nn.elu, nn.selu, nn.softplus, nn.softsign, nn.gelu)]
    clip = R.ClipByValue(t=x, clip_value_min=tf.constant(-b.real(), t), clip_value_max=tf.abs(x[0, 0]))
    return plain, nn.leaky_relu(x), nn.leaky_relu(x, b.real()), nn.silu(x), clip


@over(F32, F64, F16, I32, I64, U8)
def arithmetic(b: Builder, t: tf.DType) -> Any:
    n = b.n(3, 9)
    x, y = b.x(b.dim(), n, t=t), b.x(n, t=t)
    signed = [] if t == U8 else [binary("SquaredDifference", x, y), unary("Abs Neg Sign Square", x)]
    return binary("Add AddV2 Sub Mul Maximum Minimum", x, y), tf.add_n([x, x, x]), signed


@over(F32, I32)
def broadcasting(b: Builder, t: tf.DType) -> Any:
    p, q, r = b.dim(), b.dim(2, 3), b.n()
    shapes = (), (1,), (r,), (q, 1), (p, 1, r), (p, q, r), (2, 1, 1, 1, 1), ((1, r, 1),)
    x = b.x(p, q, r, t=t)
    outer = b.x(p, 1, 1, t=t) * b.x(1, q, r, t=t)
    return [b.x(*s, t=t) - x for s in shapes], outer, tf.broadcast_to(b.x(q, 1, t=t), tf.shape(x))


@over(I32, I64, F32)
def division(b: Builder, t: tf.DType) -> Any:
    x = b.among(range(-12, 13), b.dim(6, 12), 1, t=t)
    y = b.among([-b.n(5, 7), -4, -1, 1, 2, b.n(3, 7)], 6, t=t)
    by_constant = [binary("FloorDiv FloorMod", x, tf.constant(k, t)) for k in (4, -3)]
    return binary("Div FloorDiv FloorMod Mod TruncateDiv TruncateMod", x, y), by_constant


@over(I32)
def division_by_zero(b: Builder, t: tf.DType) -> Any:
    b.failing = {1}
    return binary("FloorDiv FloorMod", b.x(b.dim(), t=t), b.each(b.n(), 0, -b.n()))


@over(F32, I32)
def power(b: Builder, t: tf.DType) -> Any:
    n = b.dim(4, 12)
    x, whole = b.x(n, t=t), tf.cast(b.index(5, n), t)
    exponents = (0, 1, 2, 3) if t == I32 else (0, 1, 2, 3, -1, 0.5, -b.real())
    return tf.pow(x, whole), [tf.pow(x, tf.constant(k, t)) for k in exponents]


@over(F32, F16, I32, I64, U8)
def compare(b: Builder, t: tf.DType) -> Any:
    values = b.array((4,), t).tolist()
    x, y = b.among(values, b.dim(), 4, t=t), b.among(values, 4, t=t)
    return binary("Equal NotEqual Less LessEqual Greater GreaterEqual", x, y)


@over(BOOL)
def logical(b: Builder, t: tf.DType) -> Any:
    n = b.n(2, 4)
    x, y = b.x(b.dim(3, 6), n, t=t), b.x(n, t=t)
    reduced = [f(x, axis) for f in (tf.reduce_all, tf.reduce_any) for axis in (None, 0, -1)]
    return binary("LogicalAnd LogicalOr Equal NotEqual", x, y), ~x, reduced


@over(I32, U8)
def bitwise(b: Builder, t: tf.DType) -> Any:
    n = b.dim(4, 20)
    x, y, shift = b.x(n, t=t), b.x(n, t=t), b.index(5, n, t=t)
    shifts = binary("LeftShift RightShift", x, shift)
    return binary("BitwiseAnd BitwiseOr BitwiseXor", x, y), shifts, R.Invert(x=x)


@over(I64)
def large_values(b: Builder, t: tf.DType) -> Any:
    x = b.x(b.dim(3, 9), t=t, span=(-(2**59), 2**59))
    return x + 1, x // b.n(3, 99), x % b.n(3, 99), x + 1 > x, tf.reduce_sum(x), tf.cast(x, I32)


@over(*NAMES)
def cast(b: Builder, t: tf.DType) -> Any:
    n = b.dim(6, 20)
    small, signed = b.x(n, t=t, span=(0, 120)), b.among([-7.75, -0.5, 0, 0.5, 1, 2.5], n)
    negative = [] if t == U8 else [tf.cast(tf.cast(signed, t), to) for to in (I32, F32, BOOL)]
    return [R.Cast(x=small, DstT=to) for to in NAMES], negative


# Reductions and searches.


@over(F32, F64, F16, I32, I64)
def reduce(b: Builder, t: tf.DType) -> Any:
    x = b.x(b.dim(2, 3), b.n(2, 3), b.dim(2, 4), t=t)
    reducers = tf.reduce_sum, tf.reduce_mean, tf.reduce_max, tf.reduce_min
    axes = [None, 0, -1, [0, 2], [-2, -1], [], 1, [2, 0]]
    shuffled = [axes[i] for i in b.rng.permutation(8)]
    outputs = [f(x, axis, b.pick(True, False)) for f, axis in zip(reducers * 2, shuffled, strict=True)]
    return outputs, tf.reduce_prod(x, b.pick(0, 1, -1)), tf.reduce_mean(x, b.each([0], [1, -1], [2]))


@over(F32)
def reduce_long(b: Builder, t: tf.DType) -> Any:
    x = b.x(b.dim(300, 700), 3, span=(0, 1))
    return tf.reduce_sum(x), tf.nn.moments(x, [0]), tf.reduce_max(x, 0), tf.nn.l2_loss(x), tf.norm(x)


@over(F32, I32)
def cumulative(b: Builder, t: tf.DType) -> Any:
    x, flags = b.x(b.dim(), b.n(), t=t), (False, True)
    scans = tf.cumsum, tf.math.cumprod
    return [f(x, b.pick(0, 1, -1, -2), e, r) for f in scans for e in flags for r in flags]


@over(F32, I32, U8)
def ranking(b: Builder, t: tf.DType) -> Any:
    x = b.x(b.dim(), b.n(), b.dim(5, 9), t=t)
    found = [f(x, axis, b.pick(I32, I64)) for f in (tf.argmax, tf.argmin) for axis in (0, 1, -1)]
    return found, tf.math.top_k(x, b.n(1, 5)), tf.math.top_k(x, b.each(1, 0, b.n()))


@over(I32)
def sets(b: Builder, t: tf.DType) -> Any:
    x, n = b.x(b.dim(8, 14), t=t, span=(0, 7)), b.n(4, 7)
    inverse, edges = tf.math.invert_permutation(b.among(range(n), n, t=t)), tf.sort(x)
    hits = tf.math.in_top_k(b.index(n, 4), b.x(4, n), 2)
    return tf.unique(x), R.ListDiff(x=x, y=b.index(8, 3)), inverse, tf.searchsorted(edges, x), hits


@over(F32, I32)
def segments(b: Builder, t: tf.DType) -> Any:
    n, count, m = b.dim(5, 9), b.n(3, 5), tf.math
    x, ids = b.x(n, b.n(), t=t), b.x(n, t=I32, span=(-1, count - 1))
    ordered = b.draw([n], I32, lambda s: np.sort(b.array(s, I32, (0, count))))
    reducers = m.segment_sum, m.segment_mean, m.segment_max, m.segment_min, m.segment_prod
    unsorted = m.unsorted_segment_sum, m.unsorted_segment_max, m.unsorted_segment_prod
    return [f(x, ordered) for f in reducers], [f(x, ids, count) for f in unsorted]


# Shapes and data movement.


@over(F32)
def shapes(b: Builder, t: tf.DType) -> Any:
    x = b.x(b.dim(), 1, b.n(), t=t)
    free = b.source(t, None, lambda k: b.array(tuple(b.n() for _ in range((2, 0, 3)[k]))))
    reduced = R.BroadcastGradientArgs(s0=tf.shape(x), s1=tf.shape(x)[-1:])
    joint = R.BroadcastArgs(s0=tf.shape(x), s1=[b.n(), 1])
    facts = tf.shape(free, I64), tf.size(free), tf.rank(free), tf.shape_n([x, free])
    return facts, reduced, joint, tf.reshape(free, [-1]), tf.reduce_sum(free)


@over(F32, BOOL)
def reshape(b: Builder, t: tf.DType) -> Any:
    x = b.x(b.dim(), 1, 6, 1, t=t)
    fed = tf.reshape(x, b.each([-1, 2], [3, -1, 1], [-1, 3]))
    views = [f(x) for f in (tf.identity, tf.stop_gradient, tf.squeeze)], tf.identity_n([x, fed])
    return fed, views, tf.squeeze(x, [-1]), [tf.expand_dims(x, axis) for axis in (b.n(0, 4), -2)]


@over(F32, I64)
def fill(b: Builder, t: tf.DType) -> Any:
    x, n = b.x(b.dim(), b.n(), t=t), b.each(b.n(), 0, b.n(6, 9))
    stop, delta = tf.cast(n, t), tf.constant(0.75 if t == F32 else 2, t)
    ranges = tf.range(stop), tf.range(stop, -3, -delta), tf.linspace(b.x(), 3.0, n + 2)
    return tf.fill([n, 2], x[0, 0]), R.ZerosLike(x=x), R.OnesLike(x=x), tf.eye(n, dtype=t), ranges


@over(F32, F16, F64, I32, I64, U8, BOOL)
def constants(b: Builder, t: tf.DType) -> Any:
    n = b.n(4, 7)
    x, values = b.x(b.dim(1, 3), n, t=t), b.array((n,), t).tolist()
    # A constant that lists too few values repeats its last one; one that lists none is zero.
    protos = [tf.make_tensor_proto(given, t, [2, n]) for given in (values[0], values[:3], values[1])]
    protos[2] = type(protos[0])(dtype=protos[0].dtype, tensor_shape=protos[0].tensor_shape)
    protos += [tf.make_tensor_proto(b.array((rows, n), t)) for rows in (2, 0)]
    kind, create = v1.AttrValue(type=t.as_datatype_enum), v1.get_default_graph().create_op
    nodes = [create("Const", [], [t], attrs={"dtype": kind, "value": v1.AttrValue(tensor=p)}) for p in protos]
    return [tf.concat([x, node.outputs[0]], 0) for node in nodes]


@over(F32, U8)
def transpose(b: Builder, t: tf.DType) -> Any:
    x = b.x(b.dim(2, 3), b.n(2, 3), 1, b.dim(), 2, t=t)
    fixed = [tf.transpose(x, b.rng.permutation(5)) for _ in range(3)]
    moved = tf.reverse(x, [0, -2]), tf.reverse(x, [1]), tf.roll(x, [b.n(), -1], [3, 1])
    return fixed, tf.transpose(x, b.among(range(5), 5, t=I32)), moved


@over(F32, I64, BOOL)
def strided_slice(b: Builder, t: tf.DType) -> Any:
    x, k = b.x(b.dim(3, 5), b.n(3, 4), b.dim(4, 6), t=t), b.n(1, 2)
    fixed = x[k], x[-1, :, -k], x[..., ::-k], x[None, k:, ..., None, 0], x[-99:99:2, 9:-9:-1], x[2:k]
    i, stride = b.each(1, -2, 0), b.each(2, -1, -2)
    return fixed, x[0, k, -1], x[i], x[:, i::stride], tf.slice(x, [k, 0, i + 2], [-1, 2, 1])


@over(F32)
def strided_slice_masks(b: Builder, t: tf.DType) -> Any:
    x = b.x(b.dim(3, 4), 3, b.dim(3, 5), 3)

    def item() -> Any:
        start, stop = (b.pick(None, b.n(-5, 5)) for _ in range(2))
        return b.pick(None, b.n(-3, 2), *[slice(start, stop, b.pick(1, 2, -1, -2))] * 2)

    def spec() -> tuple[Any, ...]:
        items = [item() for _ in range(b.n(2, 4))]
        items.insert(b.n(0, len(items)), ...)
        return tuple(items)

    return [x[spec()] for _ in range(14)]


@over(F32, I64)
def gather(b: Builder, t: tf.DType) -> Any:
    batch, n = b.dim(3, 5), b.n(3, 4)
    x, rows = b.x(batch, n, 3, t=t), b.index(3, batch, 2, t=b.pick(I32, I64))
    axes = [tf.gather(x, rows, axis=axis) for axis in (0, 1, -1)]
    nd = [tf.gather_nd(x, b.index(3, b.dim(), depth)) for depth in (1, 2, 3)]
    batched = [tf.gather(x, rows, axis=axis, batch_dims=1) for axis in (1, 2)]
    return axes, nd, batched, R.Gather(params=x, indices=b.index(3))


@over(F32)
def bad_feeds(b: Builder, t: tf.DType) -> Any:
    x, wide = b.x(4, b.dim()), b.x((3, 3, 3, 3, 2, 3, 3))
    b.failing = {1, 2, 3, 4, 5}
    index, shape = b.each(1, 4, -1, 0, 0, 0, 3), b.each(2, 2, 2, 99, 2, 2, 4)
    return tf.gather(x, index), tf.reshape(x, [shape, -1]), wide + b.w(3), x[b.each(*[0] * 5, 4, -4)]


@over(F32)
def checks(b: Builder, t: tf.DType) -> Any:
    x, scale, n = b.x(b.dim()), b.each(2, np.nan, 1, np.inf, 3, t=t), b.each(1, 1, 2, 1, 1)
    b.failing = {1, 2, 3}
    checked = after(tf.debugging.assert_equal(n, 1), lambda: x + 1)
    return checked, tf.debugging.check_numerics(x * scale, "scaled"), v1.Print(x, [n], first_n=0)


@over(F32, I32)
def scatter(b: Builder, t: tf.DType) -> Any:
    rows, width, n = b.n(5, 7), b.n(), b.dim(2, 4)
    x, updates = b.x(rows, width, t=t), b.x(n, width, t=t)
    distinct, repeated = b.among(range(rows), n, 1, t=I32), b.index(2, n, 1)
    merges = tf.tensor_scatter_nd_add, tf.tensor_scatter_nd_sub, tf.tensor_scatter_nd_max
    fresh, new = tf.scatter_nd(repeated, updates, [3, width]), tf.tensor_scatter_nd_update(x, distinct, updates)
    return fresh, new, [f(x, repeated, updates) for f in merges]


@over(F32, I32)
def pad_and_tile(b: Builder, t: tf.DType) -> Any:
    x, fed = b.x(b.dim(3, 5), b.n(3, 4), t=t), b.index(3, 2, 2)
    modes = "CONSTANT", "REFLECT", "SYMMETRIC"
    pads = [tf.pad(x, p, mode) for mode in modes for p in (b.array((2, 2), I32, (0, 2)), fed)]
    return pads, tf.pad(x, fed, constant_values=b.x(t=t)), tf.tile(x, [b.n(1, 3), 2]), tf.tile(x, fed[0])


@over(F32, U8, F16)
def join_and_split(b: Builder, t: tf.DType) -> Any:
    n = b.dim()
    x, y = b.x(n, 2, 6, t=t), b.x(n, 2, 6, t=t)
    joined = tf.concat([x, y[:0], y], 0), tf.concat([x, y, x], -1), R.Concat(concat_dim=1, values=[x, y])
    parts = tf.split(x, 2, -1), tf.split(y, [b.n(1, 3), -1, 0], 2), tf.unstack(x, axis=-2)
    return joined, parts, tf.stack([x, y], b.n(-4, 3))


@over(F32, I32)
def select(b: Builder, t: tf.DType) -> Any:
    n, m = b.dim(3, 5), b.n()
    x, y, mask, rows = b.x(n, m, t=t), b.x(n, m, t=t), b.x(n, m, t=BOOL), b.x(n, t=BOOL)
    old = [R.Select(condition=c, x=x, y=y) for c in (mask, rows, b.flag())]
    new = tf.where(mask, x, y[0]), tf.where(rows[:, None], b.x(t=t), y)
    return old, new, tf.where(mask), tf.where(x), tf.boolean_mask(x, rows)


@over(F32, I64)
def one_hot(b: Builder, t: tf.DType) -> Any:
    depth = b.n()
    ids, on, off = b.x(b.dim(), 2, t=b.pick(I32, I64), span=(-1, depth)), b.x(t=t), b.x(t=t)
    placed = [tf.one_hot(ids, depth, on, off, axis) for axis in (-1, 0, 1)]
    return placed, tf.one_hot(ids[0, 0], b.each(2, 6, 3), dtype=t), tf.sequence_mask(ids, depth)


@over(F32, I32)
def stitch(b: Builder, t: tf.DType) -> Any:
    n = b.dim(4, 8)
    x, ids = b.x(n, b.n(), t=t), b.index(3, n)
    order = tf.range(tf.shape(x)[0])
    parts, places = tf.dynamic_partition(x, ids, 4), tf.dynamic_partition(order, ids, 4)
    merged = tf.dynamic_stitch(places, [part * (i + 1) for i, part in enumerate(parts)])
    overwritten = tf.dynamic_stitch([order, b.index(4)], [x, -x[0]])
    return parts, merged, overwritten, tf.reverse_sequence(x, ids, 1, 0)


@over(F32)
def blocks(b: Builder, t: tf.DType) -> Any:
    x = b.x(b.dim(1, 2), (4, 2, 4), 2 * b.n(1, 2), 4)
    batched = tf.space_to_batch(x, [2, 2], [[1, 1], [0, 2]])
    back = tf.batch_to_space(batched, [2, 2], [[0, 1], [1, 0]])
    return tf.nn.space_to_depth(x, 2), tf.nn.depth_to_space(x, 2), batched, back


@over(F32, I32)
def empty(b: Builder, t: tf.DType) -> Any:
    n = b.n()
    x = b.x((0, b.n(), 0), n, t=t)
    reduced = [f(x, 0) for f in (tf.reduce_sum, tf.reduce_prod, tf.reduce_max)]
    moved = tf.concat([x, b.x(1, n, t=t)], 0), tf.pad(x, [[1, 0], [0, 1]]), tf.gather(x, [0], axis=1)
    return reduced, moved, x + b.w(n, t=t), tf.matmul(x, x, True), x @ b.w(n, 2, t=t), tf.argmax(x, 1)


@over(F32, I32)
def scalars(b: Builder, t: tf.DType) -> Any:
    x, y = b.x(t=t), b.x(t=t)
    shaped = tf.stack([x, y]), tf.reshape(x, [1, 1]), tf.reshape(x[None], []), tf.transpose(x)
    return x * y - x, tf.where(x < y, x, y), tf.reduce_sum(x), shaped, R.Shape(input=x)


# Contractions.


@over(F32, F64, F16, I32)
def matmul(b: Builder, t: tf.DType) -> Any:
    m, k, n = b.dim(1, 7), b.n(1, 9), b.n(1, 9)
    left, right = (b.x(m, k, t=t), b.x(k, m, t=t)), (b.x(k, n, t=t), b.w(n, k, t=t))
    return [tf.matmul(left[i], right[j], bool(i), bool(j)) for i in (0, 1) for j in (0, 1)]


@over(F32)
def matmul_large(b: Builder, t: tf.DType) -> Any:
    k, n = b.n(65, 90), b.n(33, 50)
    x, w = b.x((b.n(17, 35), 1, b.n(5, 9)), k, span=(-1, 1)), b.w(k, n)
    return tf.nn.relu(tf.nn.bias_add(x @ w, b.w(n))), x @ b.w(k, 1)


@over(F32, F64)
def batch_matmul(b: Builder, t: tf.DType) -> Any:
    p, m, k = b.dim(2, 3), b.dim(), b.n()
    x, y = b.x(p, 2, m, k, t=t), b.x(p, 1, k, 3, t=t)
    squares = R.BatchMatMul(x=x, y=x, adj_x=True), R.BatchMatMulV2(x=x, y=x, adj_y=True)
    return x @ y, R.BatchMatMulV2(x=x, y=b.w(k, 2, t=t)), R.BatchMatMulV3(x=x[0], y=y, Tout=t), squares


@over(F32)
def einsum(b: Builder, t: tf.DType) -> Any:
    p, n = b.dim(2, 3), b.n(2, 4)
    x, y = b.x(p, n, n), b.x(p, n, b.dim())
    pairs = "bij,bjk->bik bij,bik->kj ...ij,...jk->...ki bii,bik->bk abc,aef->abef bij,bjk->".split()
    singles = [tf.einsum(equation, x) for equation in ("bii->b", "bij->jb", "bii->ib")]
    return [tf.einsum(equation, x, y) for equation in pairs], singles, tf.tensordot(x, y, [[2], [1]])


@over(F32)
def conv1d(b: Builder, t: tf.DType) -> Any:
    x, w = b.x(b.dim(1, 3), b.dim(9, 14), 3), b.w(b.n(2, 4), 3, b.n())
    strided = [tf.nn.conv1d(x, w, s, p) for s in (1, b.n(2, 3)) for p in ("SAME", "VALID")]
    return strided, tf.nn.conv1d(x, w, 1, "SAME", dilations=2), tf.nn.max_pool1d(x, 3, 2, "SAME")


@over(F32, F64, F16)
def conv2d(b: Builder, t: tf.DType) -> Any:
    c = b.n(1, 4)
    x, explicit = image(b, c, t), [[0, 0], [b.n(0, 2), 1], [2, b.n(0, 2)], [0, 0]]
    variants = [(s, p) for s in (1, [b.n(2, 3), b.n(1, 2)]) for p in ("SAME", "VALID", explicit)]
    return [tf.nn.conv2d(x, b.w(b.n(1, 4), b.n(1, 3), c, b.n(1, 3), t=t), s, p) for s, p in variants]


@over(F32)
def conv2d_special(b: Builder, t: tf.DType) -> Any:
    x, w, conv = image(b, 4), b.x(3, 2, 4, 2, span=(-0.5, 0.5)), tf.nn.conv2d
    dilated = [conv(x, w, 1, p, dilations=[2, b.n(1, 3)]) for p in ("SAME", "VALID")]
    fused = tf.nn.relu6(tf.nn.bias_add(conv(x, b.w(1, 1, 4, 9), 2, "SAME"), b.w(9)))
    return dilated, fused, conv(x, b.w(2, 2, 2, 4), 2, "SAME"), tf.nn.atrous_conv2d(x, w, 2, "SAME")


@over(F32)
def conv3d(b: Builder, t: tf.DType) -> Any:
    x, w = b.x(1, b.dim(3, 5), 4, b.dim(3, 5), 2), b.w(2, b.n(1, 3), 3, 2, b.n(1, 3))
    convs = [tf.nn.conv3d(x, w, [1, s, 1, s, 1], p) for s in (1, 2) for p in ("SAME", "VALID")]
    return convs, tf.nn.max_pool3d(x, 2, 2, "SAME"), tf.nn.avg_pool3d(x, 2, 1, "VALID")


@over(F32)
def depthwise(b: Builder, t: tf.DType) -> Any:
    c, conv = b.n(2, 3), tf.nn.depthwise_conv2d
    x, paddings = image(b, c), ("SAME", "VALID", [[0, 0], [1, 2], [0, 1], [0, 0]])
    plain = [conv(x, b.w(3, b.n(2, 3), c, s), [1, s, s, 1], p) for s in (1, 2) for p in paddings]
    return plain, conv(x, b.w(2, 2, c, 1), [1] * 4, "SAME", dilations=[2, 2])


@over(F32)
def conv_transposed(b: Builder, t: tf.DType) -> Any:
    x, k = b.x(b.dim(1, 2), b.dim(2, 4), 3, 2), b.n(2, 4)
    w, (n, h, _, _) = b.w(k, 3, 2, 2), tf.unstack(tf.shape(x))
    sizes = (1, "SAME", h, 3), (2, "SAME", 2 * h, 5), (2, "VALID", 2 * h + k - 2, 8)
    return [tf.nn.conv2d_transpose(x, w, [n, rows, cols, 2], s, p) for s, p, rows, cols in sizes]


# Network layers and their gradients.


@over(F32, F16)
def pooling(b: Builder, t: tf.DType) -> Any:
    x, pools = image(b, b.n(1, 3), t), (tf.nn.max_pool2d, tf.nn.avg_pool2d)
    plain = [f(x, [b.n(2, 4), 3], s, p) for f in pools for s in (1, 2) for p in ("SAME", "VALID")]
    return plain, tf.nn.max_pool2d(x, 3, 2, [[0, 0], [1, 2], [0, 1], [0, 0]])


@over(F32)
def normalisation(b: Builder, t: tf.DType) -> Any:
    c = b.n()
    x = b.x(b.dim(), 2, 3, c)
    given = dict(x=x, scale=b.w(c), offset=b.w(c), mean=b.x(c), variance=b.x(c, span=(0.2, 2)))
    served = [f(**given, is_training=False)[0] for f in (R.FusedBatchNorm, R.FusedBatchNormV3)]
    trained = R.FusedBatchNormV3(**given, epsilon=b.real() / 10)[:3]
    channels_first = tf.nn.bias_add(x, b.w(2), "NCHW")
    return served, trained, channels_first, tf.nn.lrn(x, 1, 1.0, b.real()), tf.nn.l2_normalize(x, -1)


@over(F32, F64, F16)
def softmax(b: Builder, t: tf.DType) -> Any:
    n, classes = b.dim(), b.n(3, 19)
    x, cube = b.x(n, classes, t=t, span=(-5, 5)), b.x(2, n, 3, t=t)
    dense = R.SoftmaxCrossEntropyWithLogits(features=x, labels=tf.nn.softmax(b.x(n, classes, t=t)))
    sparse = R.SparseSoftmaxCrossEntropyWithLogits(features=x, labels=b.index(classes, n))
    return tf.nn.softmax(x), tf.nn.log_softmax(x), tf.nn.softmax(cube, 1), dense, sparse


@over(F32, U8)
def resize(b: Builder, t: tf.DType) -> Any:
    x, size = b.x(1, b.dim(3, 5), b.n(3, 5), 2, t=t, span=(0, 9)), b.each([8, 2], [2, 8], [4, 4])
    modes: tuple[dict[str, bool], ...] = {}, {"align_corners": True}, {"half_pixel_centers": True}
    return [f(images=x, size=size, **m) for f in (R.ResizeBilinear, R.ResizeNearestNeighbor) for m in modes]


@over(F32)
def gradient_elementwise(b: Builder, t: tf.DType) -> Any:
    x, nn = b.x(b.dim(), b.n()), tf.nn
    fs = nn.relu, nn.relu6, nn.elu, nn.selu, nn.leaky_relu, nn.softplus, tf.tanh, tf.sigmoid, nn.softmax
    return gradients([f(x) for f in fs] + unary("Sqrt Rsqrt Reciprocal", x + 3), [x])


@over(F32)
def gradient_movement(b: Builder, t: tf.DType) -> Any:
    x = b.x(b.dim(3, 5), b.n(3, 5))
    moved = [x[1:, ::-2], tf.concat([x, x[:1]], 0), tf.tile(x, [2, 1]), tf.gather(x, b.index(3, 4))]
    reduced = [f(x, 1) for f in (tf.reduce_mean, tf.reduce_max, tf.reduce_prod)]
    return gradients([*moved, *reduced, tf.pad(x, [[1, 2], [2, 0]], "REFLECT")], [x])


@over(F32)
def gradient_layers(b: Builder, t: tf.DType) -> Any:
    x, w, bias, nn = image(b, 2), b.w(3, 2, 2, 2), b.w(2), tf.nn
    convs = [nn.conv2d(x, w, 2, "SAME"), nn.depthwise_conv2d(x, w, [1, 2, 2, 1], "VALID")]
    pools = [nn.max_pool2d(x, 3, 2, "SAME"), nn.avg_pool2d(x, 3, 2, "SAME")]
    normal = v1.nn.fused_batch_norm(x[:, :2, :2], bias, b.w(2))[0]
    return gradients([*convs, *pools, normal], [x, w, bias])


# Signals and linear algebra.


@over(F32, F64)
def fourier(b: Builder, t: tf.DType) -> Any:
    x, signal = b.x(b.dim(1, 3), b.dim(12, 20), t=t, span=(-1, 1)), tf.signal
    spectra = [signal.rfft(x, [n]) for n in (8, 32, 2 * b.n(5, 7) + 1)]
    parts = tf.math.real(spectra[2]), tf.math.imag(tf.math.conj(spectra[2]))
    full = signal.fft(tf.complex(x, x * x))
    frames = tf.abs(signal.stft(x, 8, b.n(2, 4)))
    return tf.abs(spectra[1]), parts, signal.irfft(spectra[0] * spectra[0]), tf.abs(full), frames


@over(F32, F64)
def linear_algebra(b: Builder, t: tf.DType) -> Any:
    batch, n, la = b.dim(1, 3), b.dim(2, 5), tf.linalg
    noise, rhs = b.x(batch, n, n, t=t, span=(-0.4, 0.4)), b.x(batch, n, 2, t=t)
    # Reversing the rows of a diagonally dominant matrix calls for pivoting.
    a = tf.reverse(noise + 3 * tf.eye(tf.shape(noise)[1], dtype=t), [1])
    lower = la.cholesky(tf.matmul(a, a, transpose_b=True))
    solved = la.solve(a, rhs), la.solve(a, rhs, adjoint=True), la.triangular_solve(lower, rhs)
    bands = la.band_part(a, b.n(0, 1), -1), la.diag_part(a), la.diag(rhs)
    return la.inv(a), la.det(a), lower, solved, bands
