//! Error and gamma functions.

use std::f64::consts::{FRAC_2_SQRT_PI, PI};

use super::circular::tan;
use super::exponential::{exp, log};
use super::real::{Choice, Real, over_factorials, over_odd_numbers, saturating_fraction};

#[inline(always)]
pub fn erf<V: Real>(x: V) -> V {
    if V::SINGLE {
        // Fitted for the least relative error up to 3.9, which is 1.8e-8.
        let above = [FRAC_2_SQRT_PI, 0.189160426, 0.0526018155, 0.0037165776, 0.000284564227, 2.07040997e-6];
        let below = [1.0, 0.500972032, 0.113610122, 0.0148710515, 0.00115206067, 3.82844184e-5];
        return saturating_fraction(x, 3.9, &above, &below);
    }
    let size = x.magnitude().at_most(x.of(6.0));
    let square = size * size;
    let near = square.polynomial(&const { over_odd_numbers(over_factorials(0, 1, -1.0), 1) }) * x.of(FRAC_2_SQRT_PI);
    let far = x.of(1.0) - exp(-square) * scaled_erfc(size);
    size.is_below(x.of(1.0)).select(near * size, far).copysign(x)
}

/// e^(x²) erfc(x), from 1 to 6.
#[inline(always)]
fn scaled_erfc<V: Real>(x: V) -> V {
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
pub fn erfc<V: Real>(x: V) -> V {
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
    let size = x.magnitude().at_most(x.of(11.0));
    let two = x.of(2.0);
    let inverse = x.of(1.0) / (size + two);
    let scaled = (size * inverse).polynomial(&SCALED) * inverse;
    // The square of a short head is exact, so the exponent loses nothing to rounding.
    let rounder = x.of(V::WHOLE / 256.0);
    let head = (size + rounder) - rounder;
    let rest = ((head - size) * (head + size)).polynomial(&const { over_factorials(0, 1, 1.0) }[..5]);
    let tail = exp(-head * head) * (rest * scaled);
    x.is_below(x.of(0.0)).select(two - tail, tail)
}

/// For float32 in float64 lanes.
#[inline(always)]
pub fn lgamma<V: Real>(x: V) -> V {
    const EULER: f64 = 0.577_215_664_901_532_9;
    const HALF_LN_TAU: f64 = 0.918_938_533_204_672_7;
    let (z, product, _) = climb(x);
    let inverse = x.of(1.0) / z;
    let one = x.of(1.0);
    let series = (inverse * inverse).polynomial(&const { stirling(true) }).mul_add(inverse, x.of(HALF_LN_TAU - 0.5));
    let result = (z - x.of(0.5)).mul_add(log(z) - one, series) - log(product);
    // Close to the zeros at one and two, that difference has too few digits left.
    let is_first = x.is_below(x.of(1.5));
    let offset = x - is_first.select(one, x.of(2.0));
    let slope = offset.mul_add(x.of(PI * PI / 12.0), x.of(-EULER));
    let near = offset.mul_add(is_first.select(slope, offset.mul_add(x.of(-0.5), slope + one)), x.of(0.0));
    let positive = offset.magnitude().is_below(x.of(1e-4)).select(near, result);
    positive.patched(x.is_negative_number(), [x; 2], |x, _| libm::lgamma(x))
}

/// For float64 lanes.
#[inline(always)]
pub fn digamma<V: Real>(x: V) -> V {
    let (zero, one) = (x.of(0.0), x.of(1.0));
    let is_mirrored = x.is_not_above(zero);
    let (z, product, slope) = climb(is_mirrored.select(one - x, x));
    let inverse = one / z;
    let series = (inverse * inverse).polynomial(&const { stirling(false) }).mul_add(inverse, x.of(0.5)) * inverse;
    let result = log(z) - series - slope / product;
    if !V::may_hold(is_mirrored) {
        return result;
    }
    let offset = x - x.rounded();
    let mirrored = offset.equals(zero).select(x.of(f64::NAN), result - x.of(PI) / tan(offset * x.of(PI)));
    is_mirrored.select(mirrored, result)
}

/// The Bernoulli numbers B2, B4 and so on.
pub const BERNOULLI: [f64; 7] = [1. / 6., -1. / 30., 1. / 42., -1. / 30., 5. / 66., -691. / 2730., 7. / 6.];

/// The terms B(n) / n of the digamma function's asymptotic series, or, if `integrated`, B(n) / n (n - 1) of Stirling's.
const fn stirling(integrated: bool) -> [f64; 7] {
    let mut terms = BERNOULLI;
    let mut k = 0;
    while k < terms.len() {
        terms[k] /= ((2 * k + 2) * if integrated { 2 * k + 1 } else { 1 }) as f64;
        k += 1;
    }
    terms
}

/// Raises a positive x by whole steps to where [`stirling`] is exact to float64. It gives the new x, the product of the
/// values that it has left behind, and that product's derivative.
#[inline(always)]
fn climb<V: Real>(x: V) -> (V, V, V) {
    const STEPS: u8 = 10;
    let mut product = x;
    let mut slope = x.of(1.0);
    for step in 1..STEPS {
        let factor = x + x.of(step.into());
        (product, slope) = (product * factor, slope.mul_add(factor, product));
    }
    let is_low = x.is_below(x.of(STEPS.into()));
    (is_low.select(x + x.of(STEPS.into()), x), is_low.select(product, x.of(1.0)), is_low.select(slope, x.of(0.0)))
}
