//! The numbers that matrices hold, and the two inner loops in which the factorisations spend their time.

use std::ops::{Add, Div, Mul, Neg, Sub};
use std::sync::LazyLock;

use bytemuck::Pod;
use fearless_simd::{Level, dispatch};

use crate::tensor::{Complex64, Element};

/// A real or complex number.
pub trait Field:
    Element + Pod + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self> + Neg<Output = Self>
{
    fn conjugate(self) -> Self;

    fn magnitude(self) -> f64;
}

macro_rules! fields {
    ($($t:ty: $conjugate:expr, $magnitude:expr;)*) => {$(
        impl Field for $t {
            #[inline(always)]
            fn conjugate(self) -> Self {
                $conjugate(self)
            }

            #[inline(always)]
            fn magnitude(self) -> f64 {
                $magnitude(self)
            }
        }
    )*};
}

fields! {
    f32: std::convert::identity, |x: f32| f64::from(x.abs());
    f64: std::convert::identity, f64::abs;
    Complex64: |x: Complex64| x.conj(), Complex64::norm;
}

/// Below this many products, a plain loop is done before a vector one has started.
const FEW: usize = 16;

/// The order of the sums does not depend on the level, so neither do the results.
static LEVEL: LazyLock<Level> = LazyLock::new(Level::new);

/// The sum of the products of two runs of one length.
#[inline(always)]
pub fn dot<T: Field>(x: &[T], y: &[T]) -> T {
    if x.len() < FEW { plain_dot(x, y) } else { long_dot(x, y) }
}

#[inline(always)]
fn plain_dot<T: Field>(x: &[T], y: &[T]) -> T {
    x.iter().zip(y).fold(T::default(), |sum, (&x, &y)| sum + x * y)
}

fn long_dot<T: Field>(x: &[T], y: &[T]) -> T {
    #[inline(always)]
    fn run<T: Field>(x: &[T], y: &[T]) -> T {
        let ((x, x_rest), (y, y_rest)) = (x.as_chunks::<FEW>(), y.as_chunks::<FEW>());
        let mut sums = [T::default(); FEW];
        for (x, y) in x.iter().zip(y) {
            for lane in 0..FEW {
                sums[lane] = sums[lane] + x[lane] * y[lane];
            }
        }
        // Hiding the sums keeps the compiler from narrowing the loop's vectors to suit the additions below.
        let sums = std::hint::black_box(sums);
        let quarter = |lane: usize| (sums[lane] + sums[lane + 8]) + (sums[lane + 4] + sums[lane + 12]);
        (quarter(0) + quarter(2)) + (quarter(1) + quarter(3)) + plain_dot(x_rest, y_rest)
    }
    dispatch!(*LEVEL, _ => run(x, y))
}

/// Subtracts from `target` each weight times its row. The rows are as long as `target`, and start `stride` apart.
#[inline(always)]
pub fn subtract_rows<T: Field>(target: &mut [T], weights: &[T], rows: &[T], stride: usize) {
    if target.len() * weights.len() < FEW {
        subtract_tiles::<T, 1>(target, 0, weights, rows, stride);
    } else {
        subtract_many(target, weights, rows, stride);
    }
}

fn subtract_many<T: Field>(target: &mut [T], weights: &[T], rows: &[T], stride: usize) {
    #[inline(always)]
    fn run<T: Field>(target: &mut [T], weights: &[T], rows: &[T], stride: usize) {
        let done = subtract_tiles::<T, 64>(target, 0, weights, rows, stride);
        let done = subtract_tiles::<T, 16>(target, done, weights, rows, stride);
        let done = subtract_tiles::<T, 4>(target, done, weights, rows, stride);
        subtract_tiles::<T, 1>(target, done, weights, rows, stride);
    }
    match target {
        [only] if stride == 1 => *only = *only - dot(weights, &rows[..weights.len()]),
        _ => dispatch!(*LEVEL, _ => run(target, weights, rows, stride)),
    }
}

/// Does the columns from `start` on, `WIDTH` at a time in registers, and returns where it stopped.
#[inline(always)]
fn subtract_tiles<T: Field, const WIDTH: usize>(
    target: &mut [T],
    mut start: usize,
    weights: &[T],
    rows: &[T],
    stride: usize,
) -> usize {
    for tile in target[start..].as_chunks_mut::<WIDTH>().0 {
        let mut sums = *tile;
        for (number, &weight) in weights.iter().enumerate() {
            let row = &rows[number * stride + start..][..WIDTH];
            for lane in 0..WIDTH {
                sums[lane] = sums[lane] - weight * row[lane];
            }
        }
        *tile = sums;
        start += WIDTH;
    }
    start
}
