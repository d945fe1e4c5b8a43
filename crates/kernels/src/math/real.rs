//! What the functions are built from: constants, polynomials and the bits of a float.

use std::f64::consts::{LN_2, LOG2_E};
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Shl, Shr, Sub};

use crate::elementwise::FloatArithmetic;

/// The result of comparing values of the type `V`.
pub trait Choice<V> {
    fn select(self, yes: V, no: V) -> V;
}

/// Floats that a function can be approximated on: a vector of `f32` or `f64`, or a register of generated code.
pub trait Real:
    FloatArithmetic<Truth: Choice<Self>>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
{
    /// Unsigned integers of the same width, which wrap.
    type Bits: Copy
        + Add<Output = Self::Bits>
        + Sub<Output = Self::Bits>
        + Shl<u32, Output = Self::Bits>
        + Shr<u32, Output = Self::Bits>
        + BitAnd<Output = Self::Bits>
        + BitOr<Output = Self::Bits>
        + BitXor<Output = Self::Bits>;

    const SINGLE: bool;
    /// Whether [`Real::mul_add`] is sure to round only once.
    const FUSES: bool;
    const FRACTION_BITS: u32 = if Self::SINGLE { 23 } else { 52 };
    const SIGN_BIT: u32 = if Self::SINGLE { 31 } else { 63 };
    const BIAS: f64 = if Self::SINGLE { 127.0 } else { 1023.0 };
    /// The number whose last place is worth one.
    const WHOLE: f64 = (1u64 << Self::FRACTION_BITS) as f64;
    /// Adding it rounds to an integer, and leaves that integer plus the exponent's bias in the low bits.
    const ROUNDER: f64 = 1.5 * Self::WHOLE + Self::BIAS;

    /// A constant in every lane.
    fn of(self, value: f64) -> Self;
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    fn copysign(self, sign: Self) -> Self;
    fn bits(self) -> Self::Bits;
    fn of_bits(bits: Self::Bits) -> Self;
    fn are_same(first: Self::Bits, second: Self::Bits) -> Self::Truth;
    /// False only if no lane is true.
    fn may_hold(truth: Self::Truth) -> bool;
    /// `self`, with `exact` of the arguments in the lanes that are `rare`.
    fn patched(self, rare: Self::Truth, arguments: [Self; 2], exact: fn(f64, f64) -> f64) -> Self;

    #[inline(always)]
    fn is_above(self, other: Self) -> Self::Truth {
        other.is_below(self)
    }

    /// The constant for this precision.
    #[inline(always)]
    fn either(self, single: f64, double: f64) -> Self {
        self.of(if Self::SINGLE { single } else { double })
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
pub fn saturating_fraction<V: Real>(x: V, limit: f64, above: &[f64], below: &[f64]) -> V {
    let square = (x * x).at_most(x.of(limit * limit));
    (x * square.polynomial(above) / square.polynomial(below)).at_most(x.of(1.0)).at_least(x.of(-1.0))
}
