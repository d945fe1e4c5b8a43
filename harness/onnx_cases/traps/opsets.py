"""Older opsets."""

import numpy as np

from .draw import INT64_MAX, Draw, Trap, case


@case
def softmax_flattens_before_13(d: Draw) -> Trap:
    """Before opset 13 the Softmax family works on all axes from `axis` on, and `axis` is 1 by default."""
    return d.trap(
        d.choice(7, 9, 11, 12),
        """(float[N,3,A,2] x) => (default, log, hard, last) {
        default = Softmax(x)
        log = LogSoftmax<axis=2>(x)
        hard = Hardmax(x)
        last = Softmax<axis=3>(x)
    }""",
        [{"x": d.distinct(n, 3, d.integer(2, 5), 2)} for n in (1, 2)],
    )


@case
def axes_as_attributes(d: Draw) -> Trap:
    """Before opset 13 axes are attributes; Unsqueeze's may be unsorted and count in the output's rank."""
    return d.trap(
        d.choice(11, 12),
        f"""(float[B,1,A,1] x) => (some, every, wider, sum) {{
        some = Squeeze<axes=[-1]>(x)
        every = Squeeze(x)
        wider = Unsqueeze<axes=[-1, 2, 0]>(some)
        sum = ReduceSum<axes=[-2, 1], keepdims={d.integer(0, 1)}>(x)
    }}""",
    )


@case
def pad_attributes(d: Draw) -> Trap:
    """Before opset 11 Pad's amounts and value are attributes: all the starts, then all the ends."""
    pads = [0, 0, d.integer(1, 2), 0, 0, 1, 3, d.integer(1, 3)]
    return d.trap(
        d.integer(7, 10),
        f"""(float[1,2,A,4] x) => (filled, edge) {{
        filled = Pad<pads={pads}, value={d.real(1, 3)}>(x)
        edge = Pad<pads={pads}, mode="edge">(x)
    }}""",
    )


@case
def split_attribute(d: Draw) -> Trap:
    """Before opset 13 Split's sizes are an attribute; without it the number of outputs decides."""
    first = d.integer(1, 2)
    return d.trap(
        d.choice(11, 12),
        f"""(float[4,N,7] x) => (a, b, c, top, bottom) {{
        a, b, c = Split<axis=-1, split=[{first}, 4, {3 - first}]>(x)
        top, bottom = Split(x)
    }}""",
    )


@case
def top_k_attribute(d: Draw) -> Trap:
    """Before opset 10 TopK's k is an attribute; its default axis is the last, and ArgMax's the first."""
    return d.trap(
        d.integer(7, 9),
        f"""(float[4,A,6] x) => (values, places, rows, row_places, best) {{
        values, places = TopK<k={d.integer(2, 5)}>(x)
        rows, row_places = TopK<k=2, axis=0>(x)
        best = ArgMax(x)
    }}""",
        [{"x": d.distinct(4, a, 6)} for a in (2, 3)],
    )


@case
def clip_attributes(d: Draw) -> Trap:
    """Before opset 11 Clip's bounds are attributes, and a missing one means no bound, not 0 or 6."""
    return d.trap(
        d.integer(7, 10),
        f"""(float[N,12] x) => (both, low, high) {{
        wide = Mul(x, ten)
        both = Clip<min={d.real(-5, -1)}, max={d.real(1, 5)}>(wide)
        low = Clip<min={d.real(-5, -1)}>(wide)
        high = Clip<max={d.real(1, 5)}>(wide)
    }}""",
        ten=10.0,
    )


@case
def upsample_7(d: Draw) -> Trap:
    """Upsample 7 has its scales as an attribute, and no half-pixel shift."""
    return d.trap(
        d.choice(7, 8),
        f"""(float[1,2,A,B] x) => (nearest, linear) {{
        nearest = Upsample<scales=[1.0, 1.0, 2.0, {d.choice(2.0, 3.0, 4.0)}]>(x)
        linear = Upsample<mode="linear", scales=[1.0, 1.0, 2.0, 2.0]>(x)
    }}""",
    )


@case
def upsample_9(d: Draw) -> Trap:
    """Upsample 9 has its scales as an input, which exporters compute from the input's shape."""
    return d.trap(
        9,
        """(float[1,2,A,B] x) => (y) {
        shape = Shape(x)
        have = Cast<to=1>(shape)
        scales = Div(wanted, have)
        y = Upsample<mode="nearest">(x, scales)
    }""",
        [{"A": 2, "B": d.choice(3, 6)}, {"A": 4, "B": 12}],
        wanted=[1.0, 2.0, 8.0, 12.0],
    )


@case
def resize_10(d: Draw) -> Trap:
    """Resize 10 has its scales second, where later ones have the region, and no half-pixel shift."""
    return d.trap(
        10,
        """(float[1,2,A,B] x) => (nearest, linear) {
        nearest = Resize(x, whole)
        linear = Resize<mode="linear">(x, fractional)
    }""",
        whole=[1.0, 1.0, 4.0, 2.0],
        fractional=[1.0, 1.0, 2.0, d.choice(1.5, 2.5)],
    )


@case
def resize_11_empty_tensors(d: Draw) -> Trap:
    """Resize 11 cannot omit its region or scales, so files pass empty tensors for them."""
    return d.trap(
        d.choice(11, 12),
        """(float[1,2,A,B] x) => (corners, torch, floor) {
        corners = Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, none, none, sizes)
        torch = Resize<mode="linear", coordinate_transformation_mode="pytorch_half_pixel">(x, none, none, sizes)
        floor = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, none, scales)
    }""",
        none=np.zeros(0, "f4"),
        sizes=[1, 2, d.integer(7, 9), d.integer(3, 5)],
        scales=[1.0, 1.0, 2.0, 0.5],
    )


@case
def resize_13_omitted_inputs(d: Draw) -> Trap:
    """Given scales, Resize floors the output's size but maps coordinates by the scale, not by the sizes' ratio."""
    return d.trap(
        d.integer(13, 17),
        """(float[1,1,H,W] x, float[N,2,A] line) => (linear, cubic, longer) {
        linear = Resize<mode="linear">(x, "", scales)
        cubic = Resize<mode="cubic">(x, "", "", sizes)
        longer = Resize<mode="linear">(line, "", line_scales)
    }""",
        scales=[1.0, 1.0, d.choice(0.625, 0.75), 1.375],
        sizes=[1, 1, d.integer(10, 12), 5],
        line_scales=[1.0, 1.0, 2.5],
    )


@case
def slice_1(d: Draw) -> Trap:
    """Before opset 10 Slice's bounds are 64-bit attributes, and without axes they apply to the leading ones."""
    return d.trap(
        d.integer(7, 9),
        f"""(float[A,4,W] x) => (tail, leading) {{
        tail = Slice<starts=[{d.integer(-5, -2)}, 1], ends=[{INT64_MAX}, -1], axes=[2, 1]>(x)
        leading = Slice<starts=[1, 0], ends=[1000, {d.integer(-3, -1)}]>(x)
    }}""",
    )


@case
def slice_10(d: Draw) -> Trap:
    """Slice 10's bounds are inputs: they may be int32, fed, and have steps without axes."""
    steps = [{"starts": np.array([d.integer(0, 2), start], "i4")} for start in (0, -4, 3)]
    return d.trap(
        10,
        """(float[H,W] x, int32[2] starts) => (y) {
        y = Slice(x, starts, ends, "", strides)
    }""",
        steps,
        ends=np.array([2**31 - 1, -1], "i4"),
        strides=np.array([d.integer(2, 3), 2], "i4"),
    )


@case
def scan_9(d: Draw) -> Trap:
    """Scan 9 has no batch axis or lengths; here it has two scanned inputs, a state and an outer weight."""
    return d.trap(
        d.choice(9, 10),
        """(float[3] start, float[T,3] x, float[T] gain) => (last, history) {
        last, history = Scan<num_scan_inputs=2, body=step (float[3] h, float[3] row, float g)
                => (float[3] next, float[3] out) {
            mixed = MatMul(h, w)
            sum = Add(mixed, row)
            next = Tanh(sum)
            out = Mul(next, g)
        }>(start, x, gain)
    }""",
        w=d.floats(3, 3, scale=0.5),
    )


@case
def batch_norm_7(d: Draw) -> Trap:
    """BatchNormalization 7 with spatial=0 has statistics for each position, not for each channel."""
    c = d.integer(2, 4)
    return d.trap(
        d.choice(7, 8),
        f"""(float[N,{c},2,3] x) => (y) {{
        y = BatchNormalization<spatial=0, epsilon={d.real(0.01, 0.1)}>(x, scale, bias, mean, variance)
    }}""",
        scale=d.floats(c, 2, 3),
        bias=d.floats(c, 2, 3),
        mean=d.floats(c, 2, 3),
        variance=d.positive(c, 2, 3),
    )


@case
def batch_norm_9(d: Draw) -> Trap:
    """BatchNormalization takes ranks 2 and 3 too; its default epsilon shows when variances are tiny."""
    return d.trap(
        d.integer(9, 13),
        """(float[N,4] flat, float[N,4,A] line) => (y, z) {
        y = BatchNormalization<momentum=0.5>(flat, scale, bias, mean, variance)
        z = BatchNormalization<epsilon=0.001>(line, scale, bias, mean, variance)
    }""",
        scale=d.floats(4, scale=0.02),
        bias=d.floats(4),
        mean=d.floats(4),
        variance=d.positive(4, scale=1e-4),
    )


@case
def dropout_attribute(d: Draw) -> Trap:
    """An old Dropout neither drops nor rescales at inference, and may name a mask that nothing reads."""
    return d.trap(
        d.integer(7, 11),
        f"""(float[N,A] x) => (y) {{
        kept, mask = Dropout<ratio={d.real(0.2, 0.8)}>(x)
        y = Dropout(kept)
    }}""",
    )


@case
def gemm_7(d: Draw) -> Trap:
    """Gemm's C broadcasts as a row, a column or a scalar, and beta scales it."""
    k = d.integer(2, 6)
    return d.trap(
        d.integer(7, 10),
        f"""(float[{k},3] a) => (by_row, by_column, by_scalar) {{
        by_row = Gemm<transA=1, transB=1, alpha={d.real(0.3, 0.8)}, beta={d.real(1.5, 2)}>(a, transposed, row)
        by_column = Gemm<transA=1, beta={d.real(-2, -1)}>(a, b, column)
        by_scalar = Gemm<transA=1>(a, b, scalar)
    }}""",
        b=d.floats(k, 3),
        transposed=d.floats(3, k),
        row=d.floats(3),
        column=d.floats(3, 1),
        scalar=d.floats(),
    )
