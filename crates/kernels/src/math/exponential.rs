//! Exponentials, logarithms and hyperbolic functions.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2};

use fearless_simd::prelude::*;

use super::real::{LN_2_HIGH, LN_2_LOW, Real, over_factorials, over_odd_numbers, saturating_fraction};
use base::tensor::Element;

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
    let less = rounded.power_of_two() - x.of(1.0);
    let more = rounded.power_of_two() + x.of(1.0);
    let (even, odd) = pade(r);
    let size = more.mul_add(odd * r, less * even) / less.mul_add(odd * r, more * even);
    x.abs().simd_lt(x.of(1e-20)).select(x, size.lowered_to(x.of(1.0)).copysign(x))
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

/// For float32 in float64 lanes: e^(y ln x), whose spare digits absorb the error of the logarithm.
#[inline(always)]
pub fn pow<S: Simd, V: Real<S>>(x: V, y: V) -> V {
    let exponent = y * log(x);
    let mut power = exp(exponent);
    if !exponent.abs().simd_lt(x.of(f64::INFINITY)).all_true() {
        for lane in (0..V::LEN).filter(|&lane| !exponent[lane].to_f64().is_finite()) {
            power[lane] = Element::from_f64(x[lane].to_f64().powf(y[lane].to_f64()));
        }
    }
    power
}

/// For float32 in float64 lanes, as are the next three: they overflow or lose digits where float64 must not.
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
