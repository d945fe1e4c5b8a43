//! Exponentials, logarithms and hyperbolic functions.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2};

use super::real::{Choice, LN_2_HIGH, LN_2_LOW, Real, over_factorials, over_odd_numbers, saturating_fraction};

/// e^r - 1 for |r| up to half of ln 2.
#[inline(always)]
fn near_expm1<V: Real>(r: V) -> V {
    r.series(&const { over_factorials(2, 1, 1.0) }, 6, 12).mul_add(r * r, r)
}

/// E and o such that e^r is (E + r o) / (E - r o), for |r| up to half of ln 2.
#[inline(always)]
fn pade<V: Real>(r: V) -> (V, V) {
    let square = r * r;
    if V::SINGLE {
        (square.polynomial(&[1.0, 0.1]), square.polynomial(&[0.5, 1.0 / 120.0]))
    } else {
        let even = square.polynomial(&[1.0, 5.0 / 44.0, 1.0 / 792.0, 1.0 / 665280.0]);
        (even, square.polynomial(&[0.5, 1.0 / 66.0, 1.0 / 15840.0]))
    }
}

#[inline(always)]
pub fn exp<V: Real>(x: V) -> V {
    let (rounded, r) = x.at_least(x.either(-104.0, -746.0)).at_most(x.either(89.0, 710.0)).split_ln2();
    // The power comes in two halves, because the whole may be out of range when the result is not.
    let rounder = x.of(V::ROUNDER);
    let half = (rounded - rounder).mul_add(x.of(0.5), rounder);
    let (first, second) = (half.power_of_two(), (rounded - (half - rounder)).power_of_two());
    near_expm1(r).mul_add(first, first) * second
}

#[inline(always)]
pub fn expm1<V: Real>(x: V) -> V {
    let (rounded, r) = x.at_least(x.of(-40.0)).at_most(x.either(89.0, 710.0)).split_ln2();
    let half_power = (rounded - x.of(1.0)).power_of_two();
    let half = near_expm1(r).mul_add(half_power, half_power - x.of(0.5));
    x.magnitude().is_below(x.of(1e-20)).select(x, half + half)
}

#[inline(always)]
pub fn sigmoid<V: Real>(x: V) -> V {
    // At the lower limit the power is infinite, which makes the result zero.
    let x = x.at_least(x.either(-89.0, -710.0)).at_most(x.of(40.0));
    let (rounded, mut r) = x.split_ln2();
    if V::SINGLE && V::FUSES {
        // A float32 happens to be very near ln 2, so one product does if it is fused.
        r = (rounded - x.of(V::ROUNDER)).mul_add(x.of(-LN_2), x);
    }
    let power = (x.of(2.0 * V::ROUNDER) - rounded).power_of_two();
    let (even, odd) = pade(r);
    let above = r.mul_add(odd, even);
    above / (-r).mul_add(odd, even).mul_add(power, above)
}

#[inline(always)]
pub fn tanh<V: Real>(x: V) -> V {
    if V::SINGLE {
        // Fitted for the least relative error up to 9, which is 2.2e-8.
        let above = [1.0, 0.133839804, 0.0034989962, 2.06612646e-5, 1.34198249e-8];
        let below = [1.0, 0.467173019, 0.0258902068, 0.000329103858, 7.80473057e-7];
        return saturating_fraction(x, 9.0, &above, &below);
    }
    let (rounded, r) = (x + x).magnitude().at_most(x.of(42.0)).split_ln2();
    let less = rounded.power_of_two() - x.of(1.0);
    let more = rounded.power_of_two() + x.of(1.0);
    let (even, odd) = pade(r);
    let size = more.mul_add(odd * r, less * even) / less.mul_add(odd * r, more * even);
    x.magnitude().is_below(x.of(1e-20)).select(x, size.at_most(x.of(1.0)).copysign(x))
}

#[inline(always)]
pub fn atanh<V: Real>(x: V) -> V {
    (log1p((x + x).magnitude() / (x.of(1.0) - x.magnitude())) * x.of(0.5)).copysign(x)
}

#[inline(always)]
pub fn log<V: Real>(x: V) -> V {
    let (zero, one) = (x.of(0.0), x.of(1.0));
    let tiny = x.is_below(x.either(f32::MIN_POSITIVE.into(), f64::MIN_POSITIVE));
    let bits = tiny.select(x * x.of(V::WHOLE), x).bits();
    // x is 2^n (1 + f), with 1 + f between the square roots of a half and of two.
    let biased = (bits + (one.bits() - x.of(FRAC_1_SQRT_2).bits())) >> V::FRACTION_BITS;
    let f = V::of_bits(bits + one.bits() - (biased << V::FRACTION_BITS)) - one;
    let offset = tiny.select(x.of(V::WHOLE + V::BIAS + f64::from(V::FRACTION_BITS)), x.of(V::WHOLE + V::BIAS));
    let n = V::of_bits(biased | x.of(V::WHOLE).bits()) - offset;
    // ln(1 + f) is 2 atanh(s), and 2 s is f - s f.
    let s = f / (f + x.of(2.0));
    let rest = (s * s).series(&const { over_odd_numbers([2.0; 18], 3) }, 4, 10).mul_add(s * s, -f);
    let result = n.mul_add(x.of(LN_2_HIGH), s.mul_add(rest, n.mul_add(x.of(LN_2_LOW), f)));
    let outside = x.equals(zero).select(x.of(f64::NEG_INFINITY), x.of(f64::NAN));
    x.is_above(zero).select(x.is_below(x.of(f64::INFINITY)).select(result, x), outside)
}

#[inline(always)]
pub fn log1p<V: Real>(x: V) -> V {
    let sum = x + x.of(1.0);
    let lost = x - (sum - x.of(1.0));
    let corrected = log(sum) + lost.magnitude().is_above(x.of(0.0)).select(lost / sum, x.of(0.0));
    sum.equals(x.of(1.0)).select(x, corrected)
}

/// For float32 in float64 lanes: e^(y ln x), whose spare digits absorb the error of the logarithm.
#[inline(always)]
pub fn pow<V: Real>(x: V, y: V) -> V {
    let exponent = y * log(x);
    exp(exponent).patched((exponent * x.of(0.0)).is_unordered(), [x, y], f64::powf)
}

/// For float32 in float64 lanes, as are the next three: they overflow or lose digits where float64 must not.
#[inline(always)]
pub fn sinh<V: Real>(x: V) -> V {
    let less = expm1(x.magnitude().at_most(x.of(100.0)));
    ((less + less / (less + x.of(1.0))) * x.of(0.5)).copysign(x)
}

#[inline(always)]
pub fn cosh<V: Real>(x: V) -> V {
    let half = exp(x.magnitude()) * x.of(0.5);
    half + x.of(0.25) / half
}

#[inline(always)]
pub fn asinh<V: Real>(x: V) -> V {
    let size = log(x.magnitude() + x.mul_add(x, x.of(1.0)).square_root()).copysign(x);
    x.magnitude().is_below(x.of(1e-5)).select(x, size)
}

#[inline(always)]
pub fn acosh<V: Real>(x: V) -> V {
    log(x + (x - x.of(1.0)).square_root() * (x + x.of(1.0)).square_root())
}
