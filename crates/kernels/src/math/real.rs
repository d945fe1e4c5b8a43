//! What the functions are built from: constants, polynomials and the bits of a float.

use std::f64::consts::{LN_2, LOG2_E};

use fearless_simd::prelude::*;

use crate::simd::Float;
use base::tensor::Element;

/// A vector of `f32` or `f64`.
pub trait Real<S: Simd>: SimdFloat<S, Element: Float> {
    const SINGLE: bool = size_of::<Self::Element>() == 4;
    const FRACTION_BITS: u32 = if Self::SINGLE { 23 } else { 52 };
    const SIGN_BIT: u32 = if Self::SINGLE { 31 } else { 63 };
    const BIAS: f64 = if Self::SINGLE { 127.0 } else { 1023.0 };
    /// The number whose last place is worth one.
    const WHOLE: f64 = (1u64 << Self::FRACTION_BITS) as f64;
    /// Adding it rounds to an integer, and leaves that integer plus the exponent's bias in the low bits.
    const ROUNDER: f64 = 1.5 * Self::WHOLE + Self::BIAS;

    /// A constant in every lane.
    #[inline(always)]
    fn of(self, value: f64) -> Self {
        Self::splat(self.token(), Element::from_f64(value))
    }

    /// As `to_bits`, which the compiler does not inline.
    #[inline(always)]
    fn bits(self) -> Self::Bits {
        self.bitcast()
    }

    /// As `from_bits`, which the compiler does not inline.
    #[inline(always)]
    fn of_bits(bits: Self::Bits) -> Self {
        bits.bitcast()
    }

    /// The constant for this precision.
    #[inline(always)]
    fn either(self, single: f64, double: f64) -> Self {
        self.of(if Self::SINGLE { single } else { double })
    }

    /// The greater of the two. A NaN in `self` stays, and one in `limit` is passed over.
    #[inline(always)]
    fn raised_to(self, limit: Self) -> Self {
        if GIVES_SECOND { limit.max(self) } else { self.simd_lt(limit).select(limit, self) }
    }

    /// The lesser of the two. A NaN in `self` stays, and one in `limit` is passed over.
    #[inline(always)]
    fn lowered_to(self, limit: Self) -> Self {
        if GIVES_SECOND { limit.min(self) } else { self.simd_gt(limit).select(limit, self) }
    }

    /// The polynomial with these coefficients, lowest first, as two chains that run side by side.
    #[inline(always)]
    fn polynomial(self, coefficients: &[f64]) -> Self {
        let square = self * self;
        let mut low = (coefficients.len() - 1) & !1;
        let mut sum = self.of(coefficients[coefficients.len() - 1]);
        if coefficients.len().is_multiple_of(2) {
            sum = sum.mul_add(self, self.of(coefficients[low]));
        }
        while low > 0 {
            low -= 2;
            sum = sum.mul_add(square, self.mul_add(self.of(coefficients[low + 1]), self.of(coefficients[low])));
        }
        sum
    }

    /// A series cut to the length that this precision needs.
    #[inline(always)]
    fn series(self, coefficients: &[f64], single: usize, double: usize) -> Self {
        self.polynomial(&coefficients[..if Self::SINGLE { single } else { double }])
    }

    /// Two to the integer that adding [`Real::ROUNDER`] left in `self`.
    #[inline(always)]
    fn power_of_two(self) -> Self {
        Self::of_bits(self.bits() << Self::FRACTION_BITS)
    }

    /// Splits `self` as n ln 2 + r, and gives n plus [`Real::ROUNDER`], and r.
    #[inline(always)]
    fn split_ln2(self) -> (Self, Self) {
        let rounded = self.mul_add(self.of(LOG2_E), self.of(Self::ROUNDER));
        let n = rounded - self.of(Self::ROUNDER);
        (rounded, n.mul_add(self.of(-LN_2_LOW), n.mul_add(self.of(-LN_2_HIGH), self)))
    }
}

impl<S: Simd, V: SimdFloat<S, Element: Float>> Real<S> for V {}

/// Whether the processor's `min` and `max` give their second argument when either is a NaN.
const GIVES_SECOND: bool = cfg!(target_arch = "x86_64");

/// Short enough that its product with any exponent is exact.
pub const LN_2_HIGH: f64 = 0.693145751953125;
pub const LN_2_LOW: f64 = LN_2 - LN_2_HIGH + 2.3190468138462996e-17;

/// The terms `sign^k / (first + k step)!`.
pub const fn over_factorials(first: usize, step: usize, sign: f64) -> [f64; 18] {
    let (mut terms, mut term, mut n, mut k) = ([0.0; 18], 1.0, 1, 0);
    while k < terms.len() {
        while n <= first + k * step {
            term *= n as f64;
            n += 1;
        }
        terms[k] = 1.0 / term;
        term *= sign;
        k += 1;
    }
    terms
}

/// Divides each term by `first + 2 k`.
pub const fn over_odd_numbers(mut terms: [f64; 18], first: usize) -> [f64; 18] {
    let mut k = 0;
    while k < terms.len() {
        terms[k] /= (first + 2 * k) as f64;
        k += 1;
    }
    terms
}

/// x P(x²) / Q(x²), within ±1. Past `limit` the fraction stays still, so that the result saturates.
#[inline(always)]
pub fn saturating_fraction<S: Simd, V: Real<S>>(x: V, limit: f64, above: &[f64], below: &[f64]) -> V {
    let square = (x * x).lowered_to(x.of(limit * limit));
    (x * square.polynomial(above) / square.polynomial(below)).lowered_to(x.of(1.0)).raised_to(x.of(-1.0))
}

/// `result`, with `exact` of x in the lanes where `size` is past `limit`.
#[inline(always)]
pub fn patched<S: Simd, V: Real<S>>(mut result: V, x: V, size: V, limit: f64, exact: fn(f64) -> f64) -> V {
    if size.simd_gt(x.of(limit)).any_true() {
        for lane in (0..V::LEN).filter(|&lane| size[lane].to_f64() > limit) {
            result[lane] = Element::from_f64(exact(x[lane].to_f64()));
        }
    }
    result
}
