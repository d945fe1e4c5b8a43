//! The relatives of the gamma function and the modified Bessel functions, computed in float64.

use std::f64::consts::TAU;

use libm::lgamma;

use crate::{Call, OpDef, op};
use base::error::{Result, ensure};
use base::tensor::DType;
use ir::{Builder, Kernel, Val, Vals, calc};
use kernels::{BERNOULLI, Func};

pub const OPS: &[OpDef] = &[
    op("Digamma(x: T) -> (y: T)", |b, c| b.map(Func::Digamma, c.inputs)),
    op("Zeta(x: T, q: T) -> (z: T)", |b, c| each(b, c, |[x, q, _]| zeta(x, q))),
    op("Polygamma(a: T, x: T) -> (z: T)", |b, c| {
        let higher = each(b, c, |[order, x, _]| polygamma(order, x))?;
        calc!(b, Select(Equal({ c[0] }, 0.0), Digamma({ c[1] }), higher))
    }),
    op("BesselI0(x: T) -> (y: T)", |b, c| each(b, c, |[x, ..]| scaled_bessel(0, x) * x.abs().exp())),
    op("BesselI1(x: T) -> (y: T)", |b, c| each(b, c, |[x, ..]| scaled_bessel(1, x) * x.abs().exp())),
    op("BesselI0e(x: T) -> (y: T)", |b, c| each(b, c, |[x, ..]| scaled_bessel(0, x))),
    op("BesselI1e(x: T) -> (y: T)", |b, c| each(b, c, |[x, ..]| scaled_bessel(1, x))),
    op("Igamma(a: T, x: T) -> (z: T)", |b, c| each(b, c, |[a, x, _]| incomplete_gammas(a, x)[0])),
    op("Igammac(a: T, x: T) -> (z: T)", |b, c| each(b, c, |[a, x, _]| incomplete_gammas(a, x)[1])),
    op("Betainc(a: T, b: T, x: T) -> (z: T)", |b, c| each(b, c, |[a, b, x]| incomplete_beta(a, b, x))),
];

/// A series that has not settled after this many terms gives NaN.
const MOST_TERMS: u32 = 100_000;

/// From here on, a series with the terms of [`BERNOULLI`] is exact to float64.
const FAR: f64 = 14.0;

/// Applies a function to up to three inputs, which broadcast.
fn each(b: &mut Builder, c: &Call<'_>, function: fn([f64; 3]) -> f64) -> Result<Val> {
    let dtype = b.same_dtype(c.inputs)?;
    ensure!(dtype.is_float(), DType, "expected floats, not {dtype}");
    let shape = b.common_shape(c.inputs)?;
    let inputs = c.inputs.iter().map(|&x| b.cast(x, DType::F64).and_then(|x| b.broadcast(x, &shape)));
    let inputs = inputs.collect::<Result<Vals>>()?;
    let kernel = Kernel::new(move |io| {
        let last = io.input_count() - 1;
        let inputs = [io.input::<f64>(0)?, io.input(last.min(1))?, io.input(last)?];
        for (at, out) in io.output::<f64>()?.iter_mut().enumerate() {
            io.cancellation().check()?;
            *out = function(inputs.map(|input| input[at]));
        }
        Ok(())
    });
    let result = b.kernel1(kernel.separately(0..shape.len()), &inputs, DType::F64, &shape)?;
    b.cast(result, dtype)
}

/// The derivative of the digamma function, of a whole order above zero.
fn polygamma(order: f64, x: f64) -> f64 {
    if order != order.floor() {
        return f64::NAN;
    }
    let sign = if order % 2.0 == 0.0 { -1.0 } else { 1.0 };
    sign * libm::tgamma(order + 1.0) * zeta(order + 1.0, x)
}

/// The modified Bessel function of the first kind and of order 0 or 1, over `exp |x|`.
fn scaled_bessel(order: i32, x: f64) -> f64 {
    /// From here on, the asymptotic series reaches the precision of float64 before it diverges.
    const ASYMPTOTIC: f64 = 20.0;
    let (size, nu) = (x.abs(), f64::from(order));
    let is_near = size < ASYMPTOTIC;
    let mut term = if is_near { (size / 2.0).powi(order) * (-size).exp() } else { (TAU * size).sqrt().recip() };
    let (mut sum, mut k) = (term, 1.0);
    while term.abs() > sum * f64::EPSILON {
        let odd = 2.0 * k - 1.0;
        term *= if is_near { size * size / (4.0 * k * (k + nu)) } else { (odd * odd - 4.0 * nu) / (8.0 * k * size) };
        sum += term;
        k += 1.0;
    }
    if order == 1 { sum.copysign(x) } else { sum }
}

/// Hurwitz's function, by Euler and Maclaurin's summation.
fn zeta(x: f64, mut q: f64) -> f64 {
    if x == 1.0 {
        return f64::INFINITY;
    }
    if x < 1.0 || q <= 0.0 && x != x.floor() || q < -f64::from(MOST_TERMS) {
        return f64::NAN;
    }
    if q <= 0.0 && q == q.floor() {
        return if x % 2.0 == 0.0 { f64::INFINITY } else { f64::NAN };
    }
    let mut sum = 0.0;
    let far = FAR + 2.0 * x.min(40.0);
    while q < far {
        sum += q.powf(-x);
        q += 1.0;
    }
    let power = q.powf(-x);
    if power == 0.0 {
        return sum;
    }
    let mut factor = power * x / (2.0 * q);
    for (b, n) in BERNOULLI.iter().zip((2..).step_by(2).map(f64::from)) {
        sum += b * factor;
        factor *= (x + n - 1.0) * (x + n) / ((n + 1.0) * (n + 2.0) * q * q);
    }
    sum + power * (q / (x - 1.0) + 0.5)
}

/// `first + a1 / (b1 + a2 / (b2 + ...))` by Lentz's method, where `term(n)` gives `(an, bn)`.
fn continued_fraction(first: f64, term: impl Fn(u32) -> (f64, f64)) -> f64 {
    let nonzero = |x: f64| if x.abs() < 1e-300 { 1e-300 } else { x };
    let mut value = nonzero(first);
    let mut upper = nonzero(first);
    let mut lower = 0.0;
    for (a, b) in (1..MOST_TERMS).map(term) {
        (upper, lower) = (nonzero(b + a / upper), nonzero(b + a * lower).recip());
        value *= upper * lower;
        if (upper * lower - 1.0).abs() <= 2.0 * f64::EPSILON || value.is_nan() {
            return value;
        }
    }
    f64::NAN
}

/// The lower and the upper regularised incomplete gamma functions.
fn incomplete_gammas(a: f64, x: f64) -> [f64; 2] {
    match (a, x) {
        (_, 0.0) if a > 0.0 => return [0.0, 1.0],
        (_, f64::INFINITY) if a > 0.0 => return [1.0, 0.0],
        _ if a > 0.0 && x > 0.0 => {}
        _ => return [if x == 0.0 { 0.0 } else { f64::NAN }, f64::NAN],
    }
    let scale = (a * x.ln() - x - lgamma(a)).exp();
    if x > a + 1.0 {
        let term = |n| (f64::from(n) * (a - f64::from(n)), x + f64::from(2 * n + 1) - a);
        let upper = scale / continued_fraction(x + 1.0 - a, term);
        return [1.0 - upper, upper];
    }
    let (mut term, mut sum) = (a.recip(), a.recip());
    for n in 1..MOST_TERMS {
        term *= x / (a + f64::from(n));
        sum += term;
        if term <= sum * f64::EPSILON {
            let lower = scale * sum;
            return [lower, 1.0 - lower];
        }
    }
    [f64::NAN; 2]
}

/// The regularised incomplete beta function.
fn incomplete_beta(a: f64, b: f64, x: f64) -> f64 {
    if !(a > 0.0 && b > 0.0 && (0.0..=1.0).contains(&x)) {
        return f64::NAN;
    }
    let lower_tail = |a: f64, b: f64, x: f64| {
        let term = |n: u32| {
            let m = f64::from(n / 2);
            let both = a + f64::from(n);
            let top = if n.is_multiple_of(2) { m * (b - m) } else { -(a + m) * (a + b + m) };
            (top * x / (both * (both - 1.0)), 1.0)
        };
        let scale = (lgamma(a + b) - lgamma(a) - lgamma(b) + a * x.ln() + b * (-x).ln_1p()).exp();
        scale / (a * continued_fraction(1.0, term))
    };
    // The fraction settles quickly only below the mean.
    if x < (a + 1.0) / (a + b + 2.0) { lower_tail(a, b, x) } else { 1.0 - lower_tail(b, a, 1.0 - x) }
}
