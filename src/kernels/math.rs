//! Transcendental functions of vectors, accurate to a few units in the last place over the whole range.
//!
//! The coefficients are Taylor's or Padé's, except where a comment calls them fitted.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_2_SQRT_PI, FRAC_PI_2, FRAC_PI_6, LN_2, LOG2_E, PI};

use fearless_simd::prelude::*;

use super::simd::Float;
use crate::tensor::Element;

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

    /// The greater of the two, or a NaN if either is one.
    #[inline(always)]
    fn maximum(self, other: Self) -> Self {
        other.is_nan().select(other, self.raised_to(other))
    }

    /// The lesser of the two, or a NaN if either is one.
    #[inline(always)]
    fn minimum(self, other: Self) -> Self {
        other.is_nan().select(other, self.lowered_to(other))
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
const LN_2_HIGH: f64 = 0.693145751953125;
const LN_2_LOW: f64 = LN_2 - LN_2_HIGH + 2.3190468138462996e-17;

/// The terms `sign^k / (first + k step)!`.
const fn over_factorials(first: usize, step: usize, sign: f64) -> [f64; 18] {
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
const fn over_odd_numbers(mut terms: [f64; 18], first: usize) -> [f64; 18] {
    let mut k = 0;
    while k < terms.len() {
        terms[k] /= (first + 2 * k) as f64;
        k += 1;
    }
    terms
}

/// e^r - 1 for |r| up to half of ln 2.
#[inline(always)]
fn near_expm1<S: Simd, V: Real<S>>(r: V) -> V {
    r.series(&const { over_factorials(2, 1, 1.0) }, 6, 12).mul_add(r * r, r)
}

/// E and o such that e^r is (E + r o) / (E - r o), for |r| up to half of ln 2.
#[inline(always)]
fn pade<S: Simd, V: Real<S>>(r: V) -> (V, V) {
    let square = r * r;
    if V::SINGLE {
        (square.polynomial(&[1.0, 0.1]), square.polynomial(&[0.5, 1.0 / 120.0]))
    } else {
        let even = square.polynomial(&[1.0, 5.0 / 44.0, 1.0 / 792.0, 1.0 / 665280.0]);
        (even, square.polynomial(&[0.5, 1.0 / 66.0, 1.0 / 15840.0]))
    }
}

/// x P(x²) / Q(x²), within ±1. Past `limit` the fraction stays still, so that the result saturates.
#[inline(always)]
fn saturating_fraction<S: Simd, V: Real<S>>(x: V, limit: f64, above: &[f64], below: &[f64]) -> V {
    let square = (x * x).lowered_to(x.of(limit * limit));
    (x * square.polynomial(above) / square.polynomial(below)).lowered_to(x.of(1.0)).raised_to(x.of(-1.0))
}

#[inline(always)]
pub fn exp<S: Simd, V: Real<S>>(x: V) -> V {
    let (rounded, r) = x.raised_to(x.either(-104.0, -746.0)).lowered_to(x.either(89.0, 710.0)).split_ln2();
    // The power comes in two halves, because the whole may be out of range when the result is not.
    let rounder = x.of(V::ROUNDER);
    let half = (rounded - rounder).mul_add(x.of(0.5), rounder);
    let (first, second) = (half.power_of_two(), (rounded - (half - rounder)).power_of_two());
    near_expm1(r).mul_add(first, first) * second
}

#[inline(always)]
pub fn expm1<S: Simd, V: Real<S>>(x: V) -> V {
    let (rounded, r) = x.raised_to(x.of(-40.0)).lowered_to(x.either(89.0, 710.0)).split_ln2();
    let half_power = (rounded - x.of(1.0)).power_of_two();
    let half = near_expm1(r).mul_add(half_power, half_power - x.of(0.5));
    x.abs().simd_lt(x.of(1e-20)).select(x, half + half)
}

#[inline(always)]
pub fn sigmoid<S: Simd, V: Real<S>>(x: V) -> V {
    // At the lower limit the power is infinite, which makes the result zero.
    let x = x.raised_to(x.either(-89.0, -710.0)).lowered_to(x.of(40.0));
    let (rounded, mut r) = x.split_ln2();
    if V::SINGLE && V::LEN > 4 {
        // A float32 happens to be very near ln 2, so one product does if it is fused, as it is in wide vectors.
        r = (rounded - x.of(V::ROUNDER)).mul_add(x.of(-LN_2), x);
    }
    let power = (x.of(2.0 * V::ROUNDER) - rounded).power_of_two();
    let (even, odd) = pade(r);
    let above = r.mul_add(odd, even);
    above / (-r).mul_add(odd, even).mul_add(power, above)
}

#[inline(always)]
pub fn tanh<S: Simd, V: Real<S>>(x: V) -> V {
    if V::SINGLE {
        // Fitted for the least relative error up to 9, which is 2.2e-8.
        let above = [1.0, 0.133839804, 0.0034989962, 2.06612646e-5, 1.34198249e-8];
        let below = [1.0, 0.467173019, 0.0258902068, 0.000329103858, 7.80473057e-7];
        return saturating_fraction(x, 9.0, &above, &below);
    }
    let (rounded, r) = (x + x).abs().lowered_to(x.of(42.0)).split_ln2();
    let (less, more) = (rounded.power_of_two() - x.of(1.0), rounded.power_of_two() + x.of(1.0));
    let (even, odd) = pade(r);
    let size = more.mul_add(odd * r, less * even) / less.mul_add(odd * r, more * even);
    x.abs().simd_lt(x.of(1e-20)).select(x, size.lowered_to(x.of(1.0)).copysign(x))
}

#[inline(always)]
pub fn erf<S: Simd, V: Real<S>>(x: V) -> V {
    if V::SINGLE {
        // Fitted for the least relative error up to 3.9, which is 1.8e-8.
        let above = [FRAC_2_SQRT_PI, 0.189160426, 0.0526018155, 0.0037165776, 0.000284564227, 2.07040997e-6];
        let below = [1.0, 0.500972032, 0.113610122, 0.0148710515, 0.00115206067, 3.82844184e-5];
        return saturating_fraction(x, 3.9, &above, &below);
    }
    let size = x.abs().lowered_to(x.of(6.0));
    let square = size * size;
    let near = square.polynomial(&const { over_odd_numbers(over_factorials(0, 1, -1.0), 1) }) * x.of(FRAC_2_SQRT_PI);
    let far = x.of(1.0) - exp(-square) * scaled_erfc(size);
    size.simd_lt(x.of(1.0)).select(near * size, far).copysign(x)
}

/// e^(x²) erfc(x), from 1 to 6.
#[inline(always)]
fn scaled_erfc<S: Simd, V: Real<S>>(x: V) -> V {
    /// Fitted, as a polynomial in (x - 3) / (x + 3).
    const TAIL: [f64; 15] = [
        0.17900115118138996,
        -0.32623356004303716,
        0.24560380171233195,
        -0.15011593650078753,
        0.07166583719774823,
        -0.024392499318269343,
        0.004269136347532956,
        0.0007077464443333918,
        -0.0005970623522146444,
        4.525472634536338e-5,
        6.406182516900861e-5,
        -1.284888859199941e-5,
        -8.00803300261429e-6,
        2.0235712408845873e-6,
        1.2801701305429182e-6,
    ];
    ((x - x.of(3.0)) / (x + x.of(3.0))).polynomial(&TAIL)
}

/// For float32.
#[inline(always)]
pub fn erfc<S: Simd, V: Real<S>>(x: V) -> V {
    /// (x + 2) e^(x²) erfc(x) in powers of x / (x + 2), fitted for the least relative error up to 10.2, which is 2.2e-8.
    const SCALED: [f64; 10] = [
        2.0,
        -2.51351134,
        0.972752748,
        0.426372365,
        -0.218201555,
        -0.112089613,
        -0.167822374,
        0.224616396,
        -0.0229483036,
        -0.0250380635,
    ];
    let (size, two) = (x.abs().lowered_to(x.of(11.0)), x.of(2.0));
    let inverse = x.of(1.0) / (size + two);
    let scaled = (size * inverse).polynomial(&SCALED) * inverse;
    // The square of a short head is exact, so the exponent loses nothing to rounding.
    let rounder = x.of(V::WHOLE / 256.0);
    let head = (size + rounder) - rounder;
    let rest = ((head - size) * (head + size)).polynomial(&const { over_factorials(0, 1, 1.0) }[..5]);
    let tail = exp(-head * head) * (rest * scaled);
    x.simd_lt(x.of(0.0)).select(two - tail, tail)
}

/// `result`, with `exact` of x in the lanes where `size` is past `limit`.
#[inline(always)]
fn patched<S: Simd, V: Real<S>>(mut result: V, x: V, size: V, limit: f64, exact: fn(f64) -> f64) -> V {
    if size.simd_gt(x.of(limit)).any_true() {
        for lane in (0..V::LEN).filter(|&lane| size[lane].to_f64() > limit) {
            result[lane] = Element::from_f64(exact(x[lane].to_f64()));
        }
    }
    result
}

/// The angle of the point (x, y).
#[inline(always)]
pub fn atan2<S: Simd, V: Real<S>>(y: V, x: V) -> V {
    const TAN_PI_6: f64 = 0.577_350_269_189_625_8;
    const TAN_PI_12: f64 = 0.267_949_192_431_122_7;
    let (zero, one, steep) = (x.of(0.0), x.of(1.0), y.abs().simd_gt(x.abs()));
    let (less, more) = (steep.select(x, y).abs(), steep.select(y, x).abs());
    let slope = less.simd_eq(more).select(more.simd_eq(zero).select(zero, one), less / more);
    let turned = slope.simd_gt(x.of(TAN_PI_12));
    let r = turned.select((slope - x.of(TAN_PI_6)) / slope.mul_add(x.of(TAN_PI_6), one), slope);
    let rest = (-r * r).series(&const { over_odd_numbers([1.0; 18], 3) }, 5, 13).mul_add(-r * r * r, r);
    let eighth = turned.select(rest + x.of(FRAC_PI_6), rest);
    let quarter = steep.select(x.of(FRAC_PI_2) - eighth, eighth);
    one.copysign(x).simd_lt(zero).select(x.of(PI) - quarter, quarter).copysign(y)
}

/// Whether x is within a half of zero, and then its arcsine. Otherwise the angle whose cosine is |x|.
#[inline(always)]
fn arc<S: Simd, V: Real<S>>(x: V) -> (V::Mask, V) {
    const TERMS: [f64; 23] = {
        let (mut terms, mut ratio, mut k) = ([0.0; 23], 1.0, 0);
        while k < terms.len() {
            ratio *= (2 * k + 1) as f64 / (2 * k + 2) as f64;
            terms[k] = ratio / (2 * k + 3) as f64;
            k += 1;
        }
        terms
    };
    let is_near = x.abs().simd_le(x.of(0.5));
    // The sine of half the angle is small where the cosine of the whole is not.
    let square = is_near.select(x * x, (x.of(1.0) - x.abs()) * x.of(0.5));
    let first = is_near.select(x, square.sqrt() * x.of(2.0));
    (is_near, (square.series(&TERMS, 9, 23) * square).mul_add(first, first))
}

#[inline(always)]
pub fn asin<S: Simd, V: Real<S>>(x: V) -> V {
    let (is_near, angle) = arc(x);
    is_near.select(angle, (x.of(FRAC_PI_2) - angle).copysign(x))
}

#[inline(always)]
pub fn acos<S: Simd, V: Real<S>>(x: V) -> V {
    let (is_near, angle) = arc(x);
    is_near.select(x.of(FRAC_PI_2) - angle, x.simd_lt(x.of(0.0)).select(x.of(PI) - angle, angle))
}

#[inline(always)]
pub fn atanh<S: Simd, V: Real<S>>(x: V) -> V {
    (log1p((x + x).abs() / (x.of(1.0) - x.abs())) * x.of(0.5)).copysign(x)
}

#[inline(always)]
pub fn log<S: Simd, V: Real<S>>(x: V) -> V {
    let (zero, one) = (x.of(0.0), x.of(1.0));
    let tiny = x.simd_lt(x.either(f32::MIN_POSITIVE.into(), f64::MIN_POSITIVE));
    let bits = tiny.select(x * x.of(V::WHOLE), x).bits();
    // x is 2^n (1 + f), with 1 + f between the square roots of a half and of two.
    let biased = (bits + (one.bits() - x.of(FRAC_1_SQRT_2).bits())) >> V::FRACTION_BITS;
    let f = V::of_bits(bits + one.bits() - (biased << V::FRACTION_BITS)) - one;
    let offset = tiny.select(x.of(V::WHOLE + V::BIAS + f64::from(V::FRACTION_BITS)), x.of(V::WHOLE + V::BIAS));
    let n = V::of_bits(biased | x.of(V::WHOLE).bits()) - offset;
    // ln(1 + f) is 2 atanh(s), and 2 s is f - s f.
    let s = f / (f + x.of(2.0));
    let rest = (s * s).series(&const { over_odd_numbers([2.0; 18], 3) }, 4, 10).mul_sub(s * s, f);
    let result = n.mul_add(x.of(LN_2_HIGH), s.mul_add(rest, n.mul_add(x.of(LN_2_LOW), f)));
    let outside = x.simd_eq(zero).select(x.of(f64::NEG_INFINITY), x.of(f64::NAN));
    x.simd_gt(zero).select(x.simd_lt(x.of(f64::INFINITY)).select(result, x), outside)
}

#[inline(always)]
pub fn log1p<S: Simd, V: Real<S>>(x: V) -> V {
    let sum = x + x.of(1.0);
    let lost = x - (sum - x.of(1.0));
    let corrected = log(sum) + lost.abs().simd_gt(x.of(0.0)).select(lost / sum, x.of(0.0));
    sum.simd_eq(x.of(1.0)).select(x, corrected)
}

/// Splits x as n quarter turns and r. It gives a float whose low bits are those of n, and the sine and cosine of r.
#[inline(always)]
fn split_turns<S: Simd, V: Real<S>>(x: V) -> (V, V, V) {
    /// A quarter turn in parts whose products with the count of quarters are exact, but for the last.
    const SINGLE: [f64; 4] = [1.57080078125, -4.453584551811218e-6, -8.706138032721356e-10, 6.223371969669989e-14];
    const DOUBLE: [f64; 4] =
        [1.5707963276654482, -8.705515692000731e-10, -3.503434396954818e-19, -1.1351118607522202e-28];
    let rounder = x.of(1.5 * V::WHOLE);
    let rounded = x.mul_add(x.of(FRAC_2_PI), rounder);
    let mut r = x;
    for part in if V::SINGLE { SINGLE } else { DOUBLE } {
        r = (rounder - rounded).mul_add(x.of(part), r);
    }
    let square = r * r;
    let sine = square.series(&const { over_factorials(3, 2, -1.0) }, 4, 8).mul_add(-r * square, r);
    let cosine = square.series(&const { over_factorials(2, 2, -1.0) }, 5, 8).mul_add(-square, x.of(1.0));
    (rounded, sine, cosine)
}

/// `result`, with `far` of x in the lanes that are too large for [`split_turns`].
#[inline(always)]
fn unless_far<S: Simd, V: Real<S>>(result: V, x: V, far: fn(f64) -> f64) -> V {
    patched(result, x, x.abs(), if V::SINGLE { 4096.0 } else { 1e6 }, far)
}

/// The sine of x plus so many quarter turns. `far` is the same function, for lanes too large to reduce here.
#[inline(always)]
fn turned_sine<S: Simd, V: Real<S>>(x: V, quarters: f64, far: fn(f64) -> f64) -> V {
    let (turns, sine, cosine) = split_turns(x);
    let (quadrant, sign) = ((turns + x.of(quarters)).bits(), x.of(-0.0).bits());
    let size = (quadrant << V::SIGN_BIT).simd_eq(sign).select(cosine, sine);
    unless_far(V::of_bits(size.bits() ^ ((quadrant << (V::SIGN_BIT - 1)) & sign)), x, far)
}

#[inline(always)]
pub fn sin<S: Simd, V: Real<S>>(x: V) -> V {
    x.simd_eq(x.of(0.0)).select(x, turned_sine(x, 0.0, f64::sin))
}

#[inline(always)]
pub fn cos<S: Simd, V: Real<S>>(x: V) -> V {
    turned_sine(x, 1.0, f64::cos)
}

#[inline(always)]
pub fn tan<S: Simd, V: Real<S>>(x: V) -> V {
    let (turns, sine, cosine) = split_turns(x);
    let is_odd = (turns.bits() << V::SIGN_BIT).simd_eq(x.of(-0.0).bits());
    let result = is_odd.select(-cosine, sine) / is_odd.select(sine, cosine);
    x.simd_eq(x.of(0.0)).select(x, unless_far(result, x, f64::tan))
}

/// For float32 in float64 lanes, as are the next four: they overflow or lose digits where float64 must not.
#[inline(always)]
pub fn sinh<S: Simd, V: Real<S>>(x: V) -> V {
    let less = expm1(x.abs().lowered_to(x.of(100.0)));
    ((less + less / (less + x.of(1.0))) * x.of(0.5)).copysign(x)
}

#[inline(always)]
pub fn cosh<S: Simd, V: Real<S>>(x: V) -> V {
    let half = exp(x.abs()) * x.of(0.5);
    half + x.of(0.25) / half
}

#[inline(always)]
pub fn asinh<S: Simd, V: Real<S>>(x: V) -> V {
    let size = log(x.abs() + x.mul_add(x, x.of(1.0)).sqrt()).copysign(x);
    x.abs().simd_lt(x.of(1e-5)).select(x, size)
}

#[inline(always)]
pub fn acosh<S: Simd, V: Real<S>>(x: V) -> V {
    log(x + (x - x.of(1.0)).sqrt() * (x + x.of(1.0)).sqrt())
}

#[inline(always)]
pub fn lgamma<S: Simd, V: Real<S>>(x: V) -> V {
    const EULER: f64 = 0.577_215_664_901_532_9;
    const HALF_LN_TAU: f64 = 0.918_938_533_204_672_7;
    let (z, product, _) = climb(x);
    let (inverse, one) = (x.of(1.0) / z, x.of(1.0));
    let series = (inverse * inverse).polynomial(&const { stirling(true) }).mul_add(inverse, x.of(HALF_LN_TAU - 0.5));
    let result = (z - x.of(0.5)).mul_add(log(z) - one, series) - log(product);
    // Close to the zeros at one and two, that difference has too few digits left.
    let is_first = x.simd_lt(x.of(1.5));
    let offset = x - is_first.select(one, x.of(2.0));
    let slope = offset.mul_add(x.of(PI * PI / 12.0), x.of(-EULER));
    let near = offset.mul_add(is_first.select(slope, offset.mul_add(x.of(-0.5), slope + one)), x.of(0.0));
    patched(offset.abs().simd_lt(x.of(1e-4)).select(near, result), x, -x, 0.0, libm::lgamma)
}

/// For float64 lanes.
#[inline(always)]
pub fn digamma<S: Simd, V: Real<S>>(x: V) -> V {
    let (zero, one) = (x.of(0.0), x.of(1.0));
    let is_mirrored = x.simd_le(zero);
    let (z, product, slope) = climb(is_mirrored.select(one - x, x));
    let inverse = one / z;
    let series = (inverse * inverse).polynomial(&const { stirling(false) }).mul_add(inverse, x.of(0.5)) * inverse;
    let result = log(z) - series - slope / product;
    if !is_mirrored.any_true() {
        return result;
    }
    let offset = x - x.round_ties_even();
    let mirrored = offset.simd_eq(zero).select(x.of(f64::NAN), result - x.of(PI) / tan(offset * x.of(PI)));
    is_mirrored.select(mirrored, result)
}

/// The Bernoulli numbers B2, B4 and so on.
pub const BERNOULLI: [f64; 7] = [1. / 6., -1. / 30., 1. / 42., -1. / 30., 5. / 66., -691. / 2730., 7. / 6.];

/// The terms B(n) / n of the digamma function's asymptotic series, or, if `integrated`, B(n) / n (n - 1) of Stirling's.
const fn stirling(integrated: bool) -> [f64; 7] {
    let (mut terms, mut k) = (BERNOULLI, 0);
    while k < terms.len() {
        terms[k] /= ((2 * k + 2) * if integrated { 2 * k + 1 } else { 1 }) as f64;
        k += 1;
    }
    terms
}

/// Raises a positive x by whole steps to where [`stirling`] is exact to float64. It gives the new x, the product of the
/// values that it has left behind, and that product's derivative.
#[inline(always)]
fn climb<S: Simd, V: Real<S>>(x: V) -> (V, V, V) {
    const STEPS: u8 = 10;
    let (mut product, mut slope) = (x, x.of(1.0));
    for step in 1..STEPS {
        let factor = x + x.of(step.into());
        (product, slope) = (product * factor, slope.mul_add(factor, product));
    }
    let is_low = x.simd_lt(x.of(STEPS.into()));
    (is_low.select(x + x.of(STEPS.into()), x), is_low.select(product, x.of(1.0)), is_low.select(slope, x.of(0.0)))
}

#[inline(always)]
pub fn sign<S: Simd, V: Real<S>>(x: V) -> V {
    x.abs().simd_gt(x.of(0.0)).select(x.of(1.0).copysign(x), x + x.of(0.0))
}
