"""Pooling and convolution."""

from .draw import Draw, Trap, case


@case
def max_pool_ceil_mode(d: Draw) -> Trap:
    """ceil_mode adds a partial window, but not one that starts in the end padding; padding is never the maximum."""
    return d.trap(
        22,
        """(float[1,2,H,W] x) => (partial, padded, uneven) {
        low = Sub(x, offset)
        partial = MaxPool<kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1>(low)
        padded = MaxPool<kernel_shape=[2, 2], strides=[2, 2], pads=[1, 1, 1, 1], ceil_mode=1>(low)
        uneven = MaxPool<kernel_shape=[3, 2], strides=[2, 1], pads=[0, 1, 2, 0]>(low)
    }""",
        offset=d.real(2, 4),
    )


@case
def average_pool_divisors(d: Draw) -> Trap:
    """Padding counts in the divisor only with count_include_pad; ceil_mode adds a window with fewer elements."""
    window = "kernel_shape=[3, 3], strides=[2, 2]"
    return d.trap(
        d.choice(11, 19),
        f"""(float[1,2,H,W] x) => (inside, counted, overhang) {{
        inside = AveragePool<{window}, pads=[0, 1, {d.integer(1, 2)}, 0]>(x)
        counted = AveragePool<{window}, pads=[0, 1, {d.integer(1, 2)}, 0], count_include_pad=1>(x)
        overhang = AveragePool<{window}, ceil_mode=1>(x)
    }}""",
    )


@case
def pool_1d_and_3d(d: Draw) -> Trap:
    """Pools take one or three spatial axes, and strides default to 1, not to the window."""
    return d.trap(
        d.choice(11, 12),
        f"""(float[N,2,W] line, float[1,2,3,A,4] cube) => (a, b, c, e, whole) {{
        a = MaxPool<kernel_shape=[2], dilations=[{d.integer(2, 3)}], pads=[1, 0]>(line)
        b = AveragePool<kernel_shape=[{d.integer(2, 4)}]>(line)
        c = MaxPool<kernel_shape=[2, 2, 3], strides=[1, 2, 2], pads=[0, 1, 1, 1, 0, 0]>(cube)
        e = AveragePool<kernel_shape=[2, 2, 2], strides=[2, 1, 2], pads=[1, 0, 0, 0, 1, 0]>(cube)
        whole = GlobalAveragePool(cube)
    }}""",
    )


@case
def conv_auto_pad(d: Draw) -> Trap:
    """With strides and even kernels SAME padding is uneven, and kernel_shape may be left to the weights."""
    return d.trap(
        d.choice(11, 13),
        """(float[1,2,H,W] x) => (upper, lower, valid, point) {
        upper = Conv<auto_pad="SAME_UPPER", strides=[2, 1]>(x, w, bias)
        lower = Conv<auto_pad="SAME_LOWER", strides=[2, 2]>(x, w)
        valid = Conv<auto_pad="VALID", strides=[1, 2]>(x, w)
        point = Conv<auto_pad="SAME_UPPER", strides=[2, 2]>(x, single)
    }""",
        w=d.floats(3, 2, 3, d.choice(2, 4)),
        bias=d.floats(3),
        single=d.floats(2, 2, 1, 1),
    )


@case
def conv_groups_and_uneven_pads(d: Draw) -> Trap:
    """Groups, a depthwise multiplier, dilation and four different pads combine; PRelu's slope is per channel."""
    return d.trap(
        d.choice(7, 11),
        f"""(float[N,4,A,6] x) => (grouped, depthwise) {{
        sum = Conv<group=2, pads=[0, 1, 2, 3], strides=[1, 2], dilations=[1, {d.integer(1, 2)}]>(x, w, bias)
        grouped = PRelu(sum, slope)
        depthwise = Conv<group=4, pads=[2, 0, 1, 0], strides=[2, 2]>(x, each)
    }}""",
        w=d.floats(6, 2, 2, 3),
        bias=d.floats(6),
        slope=d.floats(6, 1, 1),
        each=d.floats(8, 1, 3, 3),
    )


@case
def conv_1d_and_3d(d: Draw) -> Trap:
    """Conv takes one or three spatial axes; a causal one pads only the start, and its weights may be fed."""
    rate = d.integer(2, 3)
    return d.trap(
        11,
        f"""(float[N,4,T] line, float[6,2,3] fed, float[1,2,3,A,4] cube) => (causal, solid) {{
        causal = Conv<group=2, dilations=[{rate}], pads=[{2 * rate}, 0]>(line, fed)
        solid = Conv<strides=[1, 2, 1], pads=[1, 0, 0, 0, 1, 1]>(cube, w, bias)
    }}""",
        w=d.floats(3, 2, 2, 3, 2),
        bias=d.floats(3),
    )


@case
def conv_transpose_groups(d: Draw) -> Trap:
    """ConvTranspose's weights are [in, out / group], and output_padding extends the end with real values."""
    return d.trap(
        d.choice(9, 11),
        f"""(float[1,4,A,3] x, float[N,4,T] line) => (y, longer) {{
        y = ConvTranspose<group=2, strides=[2, 3], pads=[1, 0, 1, 2], output_padding=[1, {d.integer(1, 2)}]>(x, w, bias)
        longer = ConvTranspose<group=4, strides=[2], dilations=[2], output_padding=[1]>(line, each)
    }}""",
        w=d.floats(4, 3, 3, 3),
        bias=d.floats(6),
        each=d.floats(4, 1, 3),
    )
