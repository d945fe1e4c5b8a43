"""Shapes and indices."""

import numpy as np

from .draw import INT64_MAX, INT64_MIN, Draw, Trap, case


@case
def reshape_zero_and_minus_one(d: Draw) -> Trap:
    """A 0 in Reshape copies the input's size at that place, and it counts when -1 is worked out."""
    return d.trap(
        d.choice(7, 13, 14, 21),
        """(float[N,A,6] x, int64[3] fed) => (heads, merged, shifted, free) {
        heads = Reshape(x, split)
        merged = Reshape(x, merge)
        shifted = Reshape(x, shift)
        free = Reshape(x, fed)
    }""",
        [{"fed": shape} for shape in ([0, -1, 2], [-1, 0, 3], [1, -1, 0])],
        split=[0, 0, d.integer(2, 3), -1],
        merge=[0, -1],
        shift=[-1, 0],
    )


@case
def slice_extremes(d: Draw) -> Trap:
    """Slice clamps its bounds, so extreme ones must neither overflow nor be cut to 32 bits."""
    return d.trap(
        d.choice(11, 13),
        """(float[A,W] x) => (whole, strided, beyond, crossed) {
        whole = Slice(x, least, most, axis)
        strided = Slice(x, one, wraps, axis, stride)
        beyond = Slice(x, most, most, axis)
        crossed = Slice(x, stride, one, axis)
    }""",
        least=[INT64_MIN],
        most=[INT64_MAX],
        wraps=[2**32 + 2],
        one=[1],
        axis=[-1],
        stride=[d.integer(2, 3)],
    )


@case
def slice_backwards(d: Draw) -> Trap:
    """Going backwards, only an end below minus the size reaches element 0; an end of -1 gives nothing."""
    return d.trap(
        d.choice(11, 13),
        """(float[A,W] x) => (flipped, strided, short, nothing) {
        flipped = Slice(x, lasts, leasts, axes, backs)
        strided = Slice(x, most, nearly_least, last, stride)
        short = Slice(x, last, zero, last, last)
        nothing = Slice(x, most, last, last, last)
    }""",
        lasts=[-1, -1],
        leasts=[INT64_MIN] * 2,
        axes=[1, 0],
        backs=[-1, -1],
        most=[INT64_MAX],
        nearly_least=[-INT64_MAX],
        last=[-1],
        zero=[0],
        stride=[d.integer(-3, -2)],
    )


@case
def pad_negative(d: Draw) -> Trap:
    """Negative pads crop, also where the other end of the axis grows."""
    return d.trap(
        d.choice(11, 13, 18),
        """(float[N,H,W] x) => (cropped, shifted) {
        cropped = Pad(x, crop)
        shifted = Pad(x, shift, value)
    }""",
        crop=[0, -1, d.integer(-3, -1), 0, -2, 0],
        shift=[0, 2, -2, 0, d.integer(-3, -1), 1],
        value=d.floats(),
    )


@case
def pad_reflect(d: Draw) -> Trap:
    """Reflection skips the edge itself, fills corners, and may be as wide as the size less one."""
    return d.trap(
        d.choice(18, 19),
        """(float[2,A,4] x) => (widest, chosen) {
        widest = Pad<mode="reflect">(x, pads)
        chosen = Pad<mode="reflect">(x, ends, "", axes)
    }""",
        pads=[0, 1, 3, 1, 0, d.integer(1, 3)],
        ends=[d.integer(1, 3), 0, 2, 1],
        axes=[-1, 1],
    )


@case
def gather_negative_indices(d: Draw) -> Trap:
    """Negative indices count from the end of an open axis, and a scalar index removes its axis."""
    return d.trap(
        d.choice(11, 13),
        """(float[2,H,3] x, int32[2,2] fed) => (last, table, elements, points, size) {
        last = Gather<axis=1>(x, minus_one)
        table = Gather<axis=-2>(x, fed)
        elements = GatherElements<axis=1>(x, places)
        points = GatherND(x, tuples)
        shape = Shape(x)
        size = Gather(shape, minus_two)
    }""",
        [{"fed": d.integers(-6, 2, 2, 2, dtype="i4")} for _ in range(3)],
        minus_one=-1,
        minus_two=-2,
        places=d.integers(-6, 2, 2, 4, 3),
        tuples=d.integers(-2, -1, 3, 2),
    )


@case
def empty_cache(d: Draw) -> Trap:
    """A cache of length 0 passes through Transpose, MatMul and Concat at the first step."""
    return d.trap(
        d.choice(11, 14, 17),
        """(float[1,2,P,4] past, float[1,2,T,4] new) => (present, scores, joined) {
        present = Concat<axis=-2>(past, new)
        keys = Transpose<perm=[0, 1, 3, 2]>(past)
        scores = MatMul(new, keys)
        joined = Concat<axis=2>(none, new, none)
    }""",
        [{"P": 0}, {"T": 1}, {"P": 0, "T": 1}],
        none=np.zeros((1, 2, 0, 4), "f4"),
    )


@case
def scalars(d: Draw) -> Trap:
    """Rank 0 is not shape [1]: its shape is empty, it broadcasts, and an empty shape reshapes to it."""
    return d.trap(
        d.choice(13, 17),
        """(float s, float[1] one, float[A] x) => (shape, kept, raised, back, mean, full) {
        shape = Shape(s)
        kept = Mul(s, s)
        raised = Add(s, one)
        back = Reshape(one, shape)
        mean = ReduceMean<keepdims=0>(x)
        unit = ConstantOfShape<value=float[1] {2.5}>(shape)
        full = Mul(unit, s)
    }""",
    )


@case
def omitted_inputs(d: Draw) -> Trap:
    """An empty name omits an input, in the middle of the list or at its end."""
    return d.trap(
        d.choice(13, 18),
        """(float[N,2,W] x, float[N,3] a) => (capped, raised, conv, gemm, kept) {
        capped = Clip(x, "", bound)
        raised = Clip(x, bound, "")
        conv = Conv(x, kernel, "")
        gemm = Gemm<alpha=0.5, beta=3.0>(a, b)
        kept = Dropout(a, "", training)
    }""",
        bound=d.real(-0.3, 0.3),
        kernel=d.floats(3, 2, 3),
        b=d.floats(3, 4),
        training=False,
    )


@case
def omitted_outputs(d: Draw) -> Trap:
    """An empty name omits an output, may occur many times, and is not the tensor of an omitted input."""
    return d.trap(
        17,
        """(float[T,N,3] x) => (cell, hidden, normal, inverse) {
        "", "", cell = LSTM<hidden_size=4>(x, w, r, b)
        "", hidden = LSTM<hidden_size=4>(x, w, r, "", "", cell)
        normal, "", inverse = LayerNormalization<epsilon=0.01>(x, scale)
    }""",
        scale=d.floats(3),
        **d.cell("LSTM", 1, 3, 4),
    )


@case
def broadcast_both_ways(d: Draw) -> Trap:
    """Expand keeps sizes where its shape says 1; Min, Mean and Where broadcast all their inputs."""
    return d.trap(
        d.choice(9, 13),
        """(float[N,1,3] x, float[A,1] y) => (grown, least, mean, picked) {
        grown = Expand(x, shape)
        least = Min(x, y, row)
        mean = Mean(row, y, x)
        picked = Where(mask, x, y)
    }""",
        shape=[d.integer(2, 4), 1],
        row=d.floats(3),
        mask=[True, False, True],
    )


@case
def shape_arithmetic_through_float(d: Draw) -> Trap:
    """Sizes cast to float divide as floats, so Ceil and a cast back must not be done in integers."""
    return d.trap(
        d.choice(11, 13),
        """(float[H,W] x) => (part, scaled, grown) {
        shape = Shape(x)
        real = Cast<to=1>(shape)
        ratio = Div(real, divisor)
        up = Ceil(ratio)
        ends = Cast<to=7>(up)
        part = Slice(x, starts, ends)
        width = Gather(real, one)
        root = Sqrt(width)
        scaled = Div(x, root)
        more = Mul(real, factor)
        grown = Cast<to=7>(more)
    }""",
        divisor=d.choice(2.0, 4.0),
        starts=[0, 0],
        one=1,
        factor=d.choice(1.25, 1.5, 1.75),
    )
