//! The numbers that matrices hold, and the inner loop in which the factorisations spend their time.

use std::ops::{Add, Div, Mul, Neg, Sub};

use bytemuck::Pod;

use base::tensor::{Complex64, Element};
use kernels::{Float, dot, subtract_weighted, vectorised};

/// A real or complex number.
pub trait Field:
    Element + Pod + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self> + Neg<Output = Self>
{
    fn conjugate(self) -> Self;

    fn magnitude(self) -> f64;

    /// As [`subtract_rows`], with vectors.
    fn subtract_many(target: &mut [Self], weights: &[Self], rows: &[Self], stride: usize);
}

macro_rules! fields {
    ($($t:ty: $conjugate:expr, $magnitude:expr, $subtract:expr;)*) => {$(
        impl Field for $t {
            #[inline(always)]
            fn conjugate(self) -> Self {
                $conjugate(self)
            }

            #[inline(always)]
            fn magnitude(self) -> f64 {
                $magnitude(self)
            }

            fn subtract_many(target: &mut [Self], weights: &[Self], rows: &[Self], stride: usize) {
                $subtract(target, weights, rows, stride)
            }
        }
    )*};
}

fields! {
    f32: std::convert::identity, |x: f32| f64::from(x.abs()), subtract_reals;
    f64: std::convert::identity, f64::abs, subtract_reals;
    Complex64: |x: Complex64| x.conj(), Complex64::norm, subtract_complex;
}

/// Below this many products, a plain loop is done before a vector one has started.
const FEW: usize = 16;

/// Subtracts from `target` each weight times its row. The rows are as long as `target`, and start `stride` apart.
#[inline(always)]
pub fn subtract_rows<T: Field>(target: &mut [T], weights: &[T], rows: &[T], stride: usize) {
    if target.len() * weights.len() < FEW {
        subtract_by_columns(target, weights, rows, stride);
    } else {
        T::subtract_many(target, weights, rows, stride);
    }
}

#[inline(always)]
fn subtract_by_columns<T: Field>(target: &mut [T], weights: &[T], rows: &[T], stride: usize) {
    for (column, value) in target.iter_mut().enumerate() {
        let subtract = |rest, (number, &weight): (usize, &T)| rest - weight * rows[number * stride + column];
        *value = weights.iter().enumerate().fold(*value, subtract);
    }
}

#[inline(always)]
fn subtract_reals<T: Field + Float>(target: &mut [T], weights: &[T], rows: &[T], stride: usize) {
    match target {
        [only] if stride == 1 => *only -= dot(weights, &rows[..weights.len()]),
        _ => subtract_weighted(target, weights, (rows, stride)),
    }
}

fn subtract_complex(target: &mut [Complex64], weights: &[Complex64], rows: &[Complex64], stride: usize) {
    if target.len() < 4 {
        return subtract_by_columns(target, weights, rows, stride);
    }
    vectorised(
        #[inline(always)]
        || {
            for (number, &weight) in weights.iter().enumerate() {
                let row = &rows[number * stride..][..target.len()];
                target.iter_mut().zip(row).for_each(|(value, &x)| *value -= weight * x);
            }
        },
    );
}
