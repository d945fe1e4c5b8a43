//! Trigonometric functions and their inverses.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, FRAC_PI_6, PI};

use super::real::{Choice, Real, over_factorials, over_odd_numbers};

/// The angle of the point (x, y).
#[inline(always)]
pub fn atan2<V: Real>(y: V, x: V) -> V {
    const TAN_PI_6: f64 = 0.577_350_269_189_625_8;
    const TAN_PI_12: f64 = 0.267_949_192_431_122_7;
    let zero = x.of(0.0);
    let one = x.of(1.0);
    let steep = y.magnitude().is_above(x.magnitude());
    let (less, more) = (steep.select(x, y).magnitude(), steep.select(y, x).magnitude());
    let slope = less.equals(more).select(more.equals(zero).select(zero, one), less / more);
    let turned = slope.is_above(x.of(TAN_PI_12));
    let r = turned.select((slope - x.of(TAN_PI_6)) / slope.mul_add(x.of(TAN_PI_6), one), slope);
    let rest = (-r * r).series(&const { over_odd_numbers([1.0; 18], 3) }, 5, 13).mul_add(-r * r * r, r);
    let eighth = turned.select(rest + x.of(FRAC_PI_6), rest);
    let quarter = steep.select(x.of(FRAC_PI_2) - eighth, eighth);
    one.copysign(x).is_below(zero).select(x.of(PI) - quarter, quarter).copysign(y)
}

/// Whether x is within a half of zero, and then its arcsine. Otherwise the angle whose cosine is |x|.
#[inline(always)]
fn arc<V: Real>(x: V) -> (V::Truth, V) {
    const TERMS: [f64; 23] = {
        let (mut terms, mut ratio, mut k) = ([0.0; 23], 1.0, 0);
        while k < terms.len() {
            ratio *= (2 * k + 1) as f64 / (2 * k + 2) as f64;
            terms[k] = ratio / (2 * k + 3) as f64;
            k += 1;
        }
        terms
    };
    let is_near = x.magnitude().is_not_above(x.of(0.5));
    // The sine of half the angle is small where the cosine of the whole is not.
    let square = is_near.select(x * x, (x.of(1.0) - x.magnitude()) * x.of(0.5));
    let first = is_near.select(x, square.square_root() * x.of(2.0));
    (is_near, (square.series(&TERMS, 9, 23) * square).mul_add(first, first))
}

#[inline(always)]
pub fn asin<V: Real>(x: V) -> V {
    let (is_near, angle) = arc(x);
    is_near.select(angle, (x.of(FRAC_PI_2) - angle).copysign(x))
}

#[inline(always)]
pub fn acos<V: Real>(x: V) -> V {
    let (is_near, angle) = arc(x);
    is_near.select(x.of(FRAC_PI_2) - angle, x.is_below(x.of(0.0)).select(x.of(PI) - angle, angle))
}

/// Splits x as n quarter turns and r. It gives a float whose low bits are those of n, and the sine and cosine of r.
#[inline(always)]
fn split_turns<V: Real>(x: V) -> (V, V, V) {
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
fn unless_far<V: Real>(result: V, x: V, far: fn(f64, f64) -> f64) -> V {
    result.patched(x.magnitude().is_above(x.either(4096.0, 1e6)), [x; 2], far)
}

/// The sine of x plus so many quarter turns. `far` is the same function, for lanes too large to reduce here.
#[inline(always)]
fn turned_sine<V: Real>(x: V, quarters: f64, far: fn(f64, f64) -> f64) -> V {
    let (turns, sine, cosine) = split_turns(x);
    let quadrant = (turns + x.of(quarters)).bits();
    let sign = x.of(-0.0).bits();
    let size = V::are_same(quadrant << V::SIGN_BIT, sign).select(cosine, sine);
    unless_far(V::of_bits(size.bits() ^ ((quadrant << (V::SIGN_BIT - 1)) & sign)), x, far)
}

#[inline(always)]
pub fn sin<V: Real>(x: V) -> V {
    x.equals(x.of(0.0)).select(x, turned_sine(x, 0.0, |x, _| libm::sin(x)))
}

#[inline(always)]
pub fn cos<V: Real>(x: V) -> V {
    turned_sine(x, 1.0, |x, _| libm::cos(x))
}

#[inline(always)]
pub fn tan<V: Real>(x: V) -> V {
    let (turns, sine, cosine) = split_turns(x);
    let is_odd = V::are_same(turns.bits() << V::SIGN_BIT, x.of(-0.0).bits());
    let result = is_odd.select(-cosine, sine) / is_odd.select(sine, cosine);
    x.equals(x.of(0.0)).select(x, unless_far(result, x, |x, _| libm::tan(x)))
}
