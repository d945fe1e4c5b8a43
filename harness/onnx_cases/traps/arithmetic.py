"""Arithmetic."""

import numpy as np

from .draw import INT64_MIN, Draw, Trap, array, case


@case
def matmul_vectors_and_batches(d: Draw) -> Trap:
    """MatMul drops the axis that it adds to a vector, and broadcasts batches on both sides."""
    return d.trap(
        d.choice(9, 13),
        """(float[K] v, float[N,1,2,K] a, float[3,K,A] b) => (dot, left, right, batched) {
        dot = MatMul(v, v)
        left = MatMul(v, b)
        right = MatMul(a, v)
        batched = MatMul(a, b)
    }""",
    )


@case
def integer_div_and_mod(d: Draw) -> Trap:
    """Integer Div truncates and is exact past 2**53; Mod has the divisor's sign, or with fmod the dividend's."""
    signs = np.array([[1], [-1]])
    steps = [{"a": d.integers(1, 99, 2, a) * signs, "big": d.integers(2**60, 2**61, 2, a) * signs} for a in (3, 5)]
    return d.trap(
        d.choice(10, 13, 14),
        """(int64[2,A] a, int64[2,A] big) => (ratio, mod, fmod, exact, rest, narrow) {
        ratio = Div(a, b)
        mod = Mod(a, b)
        real_a = Cast<to=1>(a)
        real_b = Cast<to=1>(b)
        fmod = Mod<fmod=1>(real_a, real_b)
        exact = Div(big, b)
        rest = Mod(big, b)
        small = Cast<to=6>(a)
        narrow = Div(small, four)
    }""",
        steps,
        b=[[[d.choice(7, 8, 9)]], [[d.integer(-9, -5)]]],
        four=np.int32(4),
    )


@case
def casts_to_bool(d: Draw) -> Trap:
    """Anything but zero is true, fractions and multiples of 2**32 too, and true casts back to exactly 1."""
    order = d.rng.permutation(8)
    x = array([0.0, -0.0, 0.25, -0.5, 1e-30, 256.0, d.real(-3.9, -3.6), d.real(2.6, 2.9)])[order]
    n = array([0, 1, 0, -1, 2, 256, 2**32, INT64_MIN])[order]
    return d.trap(
        d.choice(9, 13, 19),
        """(float[8] x, int64[8] n) => (p, q, differ, ones, cut) {
        p = Cast<to=9>(x)
        q = Cast<to=9>(n)
        differ = Xor(p, q)
        ones = Cast<to=1>(q)
        cut = Cast<to=6>(x)
    }""",
        [{"x": x, "n": n}],
    )
