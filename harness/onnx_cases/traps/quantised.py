"""Quantised operators. A ratio of scales with an odd denominator keeps every requantised value away from a tie."""

import numpy as np

from .draw import Draw, Trap, case

# ONNX Runtime's uint8 x int8 products saturate on processors without VNNI, unless the weights fit in 7 bits.
SEVEN_BITS = -63, 63


@case
def quantised_per_axis_conv(d: Draw) -> Trap:
    """A QDQ convolution has a scale for each output channel, an int32 bias, and pads with the zero point."""
    unit, x_scale = d.real(0.002, 0.004), d.real(0.02, 0.04)
    w_scale = (d.rng.permutation([1, 2, 4]) * unit).astype("f4")
    return d.trap(
        13,
        """(float[1,3,A,4] x) => (y) {
        codes = QuantizeLinear(x, x_scale, x_zero)
        real = DequantizeLinear(codes, x_scale, x_zero)
        w = DequantizeLinear<axis=0>(w_codes, w_scale, w_zero)
        bias = DequantizeLinear<axis=0>(bias_codes, bias_scale)
        sum = Conv<pads=[1, 1, 1, 1]>(real, w, bias)
        y = QuantizeLinear(sum, y_scale, y_zero)
    }""",
        [{"x": d.near_integers(-150, 150, 1, 3, a, 4) * x_scale} for a in (2, 4)],
        x_scale=x_scale,
        x_zero=d.zero_point(),
        y_scale=x_scale * unit * 301,
        y_zero=d.zero_point(),
        w_codes=d.integers(*SEVEN_BITS, 3, 3, 3, 3, dtype="i1"),
        w_scale=w_scale,
        w_zero=np.zeros(3, "i1"),
        bias_codes=d.integers(-3000, 3000, 3, dtype="i4"),
        bias_scale=w_scale * x_scale,
    )


@case
def quantised_per_axis_activations(d: Draw) -> Trap:
    """Scales and zero points follow `axis`, which is 1 by default and may be negative; codes saturate."""
    scale = d.positive(3, scale=0.05)
    steps = [{"x": d.near_integers(-150, 150, n, 3, 3) * scale[:, None]} for n in (2, 3)]
    return d.trap(
        d.choice(13, 19),
        """(float[N,3,3] x) => (signed, unsigned, across) {
        signed = QuantizeLinear(x, scale, zero)
        unsigned = QuantizeLinear<axis=-2>(x, scale)
        across = DequantizeLinear<axis=-1>(signed, scale, zero)
    }""",
        steps,
        scale=scale,
        zero=d.integers(-30, 30, 3, dtype="i1"),
    )


@case
def quantised_matmul_integer(d: Draw) -> Trap:
    """MatMulInteger's zero points may be fed, be one for each column, or be given for B alone."""
    k = d.integer(17, 37)
    steps = [{"a": d.codes(n, 3, k), "a_zero": d.zero_point()} for n in (1, 2)]
    return d.trap(
        d.choice(10, 13),
        f"""(uint8[N,3,{k}] a, uint8 a_zero) => (columns, signed, only_b) {{
        columns = MatMulInteger(a, b, a_zero, b_zeros)
        signed = MatMulInteger(a, s, a_zero, s_zero)
        only_b = MatMulInteger(a, s, "", s_zero)
    }}""",
        steps,
        b=d.codes(k, 5),
        b_zeros=d.zero_point(5),
        s=d.integers(*SEVEN_BITS, k, 5, dtype="i1"),
        s_zero=np.int8(d.integer(-9, -1)),
    )


@case
def quantised_dynamic_constant_input(d: Draw) -> Trap:
    """DynamicQuantizeLinear widens its range to zero, so equal values, or a weight, still get a scale."""
    level = d.real(0.5, 3)
    steps = [{"x": x} for x in (np.full((2, 4), level, "f4"), np.full((1, 4), -level, "f4"), d.dynamic_range(3, 4))]
    return d.trap(
        d.choice(11, 13),
        """(float[N,4] x) => (codes, scale, zero, product, w_scale) {
        codes, scale, zero = DynamicQuantizeLinear(x)
        w_codes, w_scale, w_zero = DynamicQuantizeLinear(w)
        product = MatMulInteger(codes, w_codes, zero, w_zero)
    }""",
        steps,
        w=d.dynamic_range(4, 3),
    )


def n_bits(d: Draw, bits: int) -> Trap:
    """MatMulNBits with and without zero points, over three blocks of which the last is partial."""
    block, n = d.choice(16, 32), d.integer(3, 7)
    k = 2 * block + d.choice(4, 8, 12)
    sizes = f"K={k}, N={n}, bits={bits}, block_size={block}"
    return d.trap(
        17,
        f"""(float[N,T,{k}] a) => (centred, shifted) {{
        centred = com.microsoft.MatMulNBits<{sizes}>(a, b, scales)
        shifted = com.microsoft.MatMulNBits<{sizes}>(a, b, scales, zeros, "", bias)
    }}""",
        [{"N": 1, "T": 1}, {"N": 2}],
        b=d.codes(n, 3, block * bits // 8),
        scales=d.positive(n, 3, scale=2**-bits),
        zeros=d.codes(n, (3 * bits + 7) // 8),
        bias=d.floats(n),
    )


@case
def quantised_contrib_matmul_4_bits(d: Draw) -> Trap:
    """The low nibble comes first, the default zero point is 8, and each row of zero points fills whole bytes."""
    return n_bits(d, 4)


@case
def quantised_contrib_matmul_8_bits(d: Draw) -> Trap:
    """With 8 bits the weights are unsigned and the default zero point is 128."""
    return n_bits(d, 8)


@case
def quantised_contrib_matmul_to_float(d: Draw) -> Trap:
    """MatMulIntegerToFloat and DynamicQuantizeMatMul take scales for each column and add a float bias."""
    k = d.integer(9, 20)
    steps = [{"a": d.codes(t, k), "x": d.dynamic_range(2, t, k)} for t in (1, 3)]
    return d.trap(
        13,
        f"""(uint8[T,{k}] a, float[2,T,{k}] x) => (static, dynamic, bare) {{
        static = com.microsoft.MatMulIntegerToFloat(a, b, a_scale, scales, a_zero, zeros, bias)
        dynamic = com.microsoft.DynamicQuantizeMatMul(x, b, scales, zeros, bias)
        bare = com.microsoft.DynamicQuantizeMatMul(x, signed, a_scale)
    }}""",
        steps,
        b=d.codes(k, 5),
        a_scale=d.real(0.01, 0.03),
        scales=d.positive(5, scale=0.01),
        a_zero=d.zero_point(),
        zeros=d.zero_point(5),
        bias=d.floats(5),
        signed=d.integers(*SEVEN_BITS, k, 5, dtype="i1"),
    )


@case
def quantised_contrib_add_and_mul(d: Draw) -> Trap:
    """QLinearAdd and QLinearMul broadcast, have three scales and zero points, and saturate."""
    unit = d.real(0.005, 0.02)
    return d.trap(
        13,
        """(uint8[N,3,6] a, uint8[3,1] b) => (sum, product) {
        sum = com.microsoft.QLinearAdd(a, a_scale, a_zero, b, b_scale, b_zero, sum_scale, zero)
        product = com.microsoft.QLinearMul(b, b_scale, b_zero, a, a_scale, a_zero, product_scale, zero)
    }""",
        [{"a": d.codes(n, 3, 6), "b": d.codes(3, 1)} for n in (1, 3)],
        a_scale=6 * unit,
        b_scale=2 * unit,
        sum_scale=5 * unit,
        product_scale=12 * unit * unit * 75,
        a_zero=d.zero_point(),
        b_zero=d.zero_point(),
        zero=d.zero_point(),
    )


@case
def quantised_contrib_sigmoid_and_concat(d: Draw) -> Trap:
    """QLinearSigmoid rounds to the output's scale; QLinearConcat requantises each input that differs from it."""
    scale, zero = d.real(0.03, 0.06), d.zero_point()
    exact = 256 / (1 + np.exp((int(zero) - np.arange(256)) * scale))
    safe = np.flatnonzero(np.abs(exact % 1 - 0.5) > 0.05).astype("u1")
    return d.trap(
        13,
        """(uint8[2,A] x, uint8[2,3] other) => (gate, joined) {
        gate = com.microsoft.QLinearSigmoid(x, scale, zero, gate_scale, gate_zero)
        joined = com.microsoft.QLinearConcat<axis=-1>(scale, zero, other, other_scale, other_zero, x, scale, zero)
    }""",
        [{"x": d.rng.choice(safe, (2, a)), "other": d.codes(2, 3)} for a in (5, 12)],
        scale=scale,
        zero=zero,
        gate_scale=1 / 256,
        gate_zero=np.uint8(0),
        other_scale=scale * d.choice(3, 7) / 5,
        other_zero=d.zero_point(),
    )


@case
def quantised_contrib_gemm(d: Draw) -> Trap:
    """QGemm adds an int32 bias before it scales, and gives floats when it has no output scale."""
    k, unit, a_scale = d.integer(9, 20), d.real(0.002, 0.004), d.real(0.02, 0.04)
    operands = "a, a_scale, a_zero, b, b_scale, b_zero, c"
    return d.trap(
        13,
        f"""(uint8[N,{k}] a) => (codes, real) {{
        codes = com.microsoft.QGemm<transB=1>({operands}, y_scale, y_zero)
        real = com.microsoft.QGemm<transB=1, alpha=0.5>({operands})
    }}""",
        [{"a": d.codes(n, k)} for n in (1, 4)],
        a_scale=a_scale,
        a_zero=d.zero_point(),
        b=d.integers(*SEVEN_BITS, 5, k, dtype="i1"),
        b_scale=(d.integers(1, 4, 5) * unit).astype("f4"),
        b_zero=np.zeros(5, "i1"),
        c=d.integers(-3000, 3000, 5, dtype="i4"),
        y_scale=a_scale * unit * 401,
        y_zero=d.zero_point(),
    )
