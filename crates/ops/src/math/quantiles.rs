//! The inverses of the error function and of the normal distribution, by Halley's method.

use std::f64::consts::{FRAC_2_SQRT_PI, PI, SQRT_2};

use super::widely;
use crate::{OpDef, op};
use base::error::Result;
use base::tensor::DType;
use ir::{Builder, Val, calc};

pub const OPS: &[OpDef] = &[
    op("Erfinv(x: T) -> (y: T)", |b, c| {
        widely(b, c[0], |b, x| {
            let tail = calc!(b, Sub(1.0, Abs(x)))?;
            inverse_erf(b, x, tail)
        })
    }),
    op("Ndtri(x: T) -> (y: T)", |b, c| {
        widely(b, c[0], |b, p| {
            let x = calc!(b, Sub(Add(p, p), 1.0))?;
            let tail = calc!(b, Mul(Minimum(p, Sub(1.0, p)), 2.0))?;
            let z = inverse_erf(b, x, tail)?;
            calc!(b, Mul(z, SQRT_2))
        })
    }),
];

/// The `z` whose error function is `x`. `tail` is `1 - |x|`, with the digits that `x` has lost near 1.
fn inverse_erf(b: &mut Builder, x: Val, tail: Val) -> Result<Val> {
    let size = calc!(b, Abs(x))?;
    let is_central = calc!(b, Less(size, 0.5))?;
    let log_tail = calc!(b, Log(tail))?;
    // The start is two terms of the series, or formula 26.2.23 of Abramowitz and Stegun.
    let series = calc!(b, Mul(Div(size, FRAC_2_SQRT_PI), Add(Mul(Mul(size, size), { PI / 12.0 }), 1.0)))?;
    let t = calc!(b, Sqrt(Sub({ 4f64.ln() }, Mul(log_tail, 2.0))))?;
    let above = calc!(b, Add(Mul(Add(Mul(t, 0.010328), 0.802853), t), 2.515517))?;
    let below = calc!(b, Add(Mul(Add(Mul(Add(Mul(t, 0.001308), 0.189269), t), 1.432788), t), 1.0))?;
    let mut z = calc!(b, Select(is_central, series, Div(Sub(t, Div(above, below)), SQRT_2)))?;
    for _ in 0..if b.dtype(x) == DType::F64 { 2 } else { 1 } {
        // The excess is relative to the tail, so that it does not underflow.
        let excess = calc!(b, Select(is_central, Div(Sub(Erf(z), size), tail), Sub(1.0, Div(Erfc(z), tail))))?;
        let step = calc!(b, Mul(Div(excess, FRAC_2_SQRT_PI), Exp(Add(Mul(z, z), log_tail))))?;
        z = calc!(b, Sub(z, Div(step, Add(Mul(z, step), 1.0))))?;
    }
    let z = calc!(b, Select(Equal(tail, 0.0), { f64::INFINITY }, z))?;
    calc!(b, Select(Less(x, 0.0), Neg(z), z))
}
