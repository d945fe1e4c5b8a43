//! Vector loops over slices, for closure kernels. They run at the preferred level.

use fearless_simd::prelude::*;

use super::simd::{Float, Isa, Routine, Vector, lanes, with_isa};
use runtime::SimdLevel;

/// Calls `work`, which is `#[inline(always)]`, with the level's instructions, for the compiler to vectorise its loops.
#[inline(always)]
pub fn vectorised<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: `SimdLevel::preferred` gives only an available level.
    with_isa!(SimdLevel::preferred(), S => unsafe { S::assume() }.vectorize(work))
}

/// # Safety
/// `args` suits the routine.
#[inline(always)]
unsafe fn call<R: Routine, T: Float>(args: &R::Args) {
    // SAFETY: `SimdLevel::preferred` gives only an available level, and the arguments suit the routine by this
    // function's contract.
    with_isa!(SimdLevel::preferred(), S => unsafe { S::call::<R, T>(args) })
}

/// The elements of a matrix, and the distance from one of its rows to the next.
pub type StridedRows<'a, T> = (&'a [T], usize);

/// Adds to `target` the first `count` rows, which are as long as it is.
pub fn add_rows<T: Float>(target: &mut [T], count: usize, rows: StridedRows<'_, T>) {
    RowSum::<PLAIN>::call(target, count, rows, (&[], 0));
}

/// Adds to `target` the products of the first `count` rows of two matrices.
pub fn add_products<T: Float>(target: &mut [T], count: usize, rows: StridedRows<'_, T>, factors: StridedRows<'_, T>) {
    RowSum::<PRODUCTS>::call(target, count, rows, factors);
}

/// Subtracts from `target` each weight times its row.
#[inline]
pub fn subtract_weighted<T: Float>(target: &mut [T], weights: &[T], rows: StridedRows<'_, T>) {
    RowSum::<WEIGHTED>::call(target, weights.len(), rows, (weights, 1));
}

const PLAIN: u8 = 0;
const PRODUCTS: u8 = 1;
const WEIGHTED: u8 = 2;

/// Rows that are summed into a target, a tile of its columns at a time in registers. No product is fused with a sum, so
/// that the results are the same at every level.
struct RowSum<const KIND: u8> {
    target: *mut u8,
    len: usize,
    count: usize,
    /// The rows and the factors, each with its stride in elements.
    sources: [(*const u8, usize); 2],
}

impl<const KIND: u8> RowSum<KIND> {
    #[inline(always)]
    fn call<T: Float>(target: &mut [T], count: usize, rows: StridedRows<'_, T>, factors: StridedRows<'_, T>) {
        let len = target.len();
        if count == 0 || len == 0 {
            return;
        }
        let holds = |(all, stride): StridedRows<'_, T>, len| {
            (count - 1).saturating_mul(stride).saturating_add(len) <= all.len()
        };
        assert!(holds(rows, len) && (KIND == PLAIN || holds(factors, if KIND == WEIGHTED { 1 } else { len })));
        let sources = [rows, factors].map(|(all, stride)| (all.as_ptr().cast(), stride));
        // SAFETY: the assertion above has checked that every row lies in its slice.
        unsafe { call::<Self, T>(&Self { target: target.as_mut_ptr().cast(), len, count, sources }) }
    }

    /// Does `N` vectors from column `start`, the last of which has only the lanes of `part`, if there is one.
    #[inline(always)]
    unsafe fn tile<S: Isa, T: Float, const N: usize>(&self, simd: S, start: usize, part: Option<S::Part>) {
        let [(rows, stride), (factors, step)] = self.sources;
        let target = self.target.cast::<T>();
        let mut sums = [simd.splat(T::default()); N];
        // SAFETY: `run` keeps the tile within the target, and `call` has checked that each row is as long.
        unsafe {
            for (j, sum) in sums.iter_mut().enumerate() {
                *sum = load(simd, target.add(start + j * lanes::<S, T>()), part.filter(|_| j == N - 1));
            }
            for number in 0..self.count {
                let row = rows.cast::<T>().add(number * stride);
                let factors = factors.cast::<T>().add(number * step);
                for (j, sum) in sums.iter_mut().enumerate() {
                    let column = start + j * lanes::<S, T>();
                    let part = part.filter(|_| j == N - 1);
                    let x = load(simd, row.add(column), part);
                    *sum = match KIND {
                        PLAIN => *sum + x,
                        PRODUCTS => *sum + x * load(simd, factors.add(column), part),
                        _ => *sum - x * simd.splat(*factors),
                    };
                }
            }
            for (j, &sum) in sums.iter().enumerate() {
                store(simd, target.add(start + j * lanes::<S, T>()), part.filter(|_| j == N - 1), sum);
            }
        }
    }
}

impl<const KIND: u8> Routine for RowSum<KIND> {
    type Args = Self;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, fold: &Self) {
        let width = lanes::<S, T>();
        let mut start = 0;
        // SAFETY: the conditions below end each tile at the target's end or before it.
        unsafe {
            while fold.len - start > 8 * width {
                fold.tile::<S, T, 8>(simd, start, None);
                start += 8 * width;
            }
            if fold.len - start > 4 * width {
                fold.tile::<S, T, 4>(simd, start, None);
                start += 4 * width;
            }
            let part = Some(simd.part::<T>((fold.len - 1) % width + 1));
            match (fold.len - start).div_ceil(width) {
                1 => fold.tile::<S, T, 1>(simd, start, part),
                2 => fold.tile::<S, T, 2>(simd, start, part),
                3 => fold.tile::<S, T, 3>(simd, start, part),
                _ => fold.tile::<S, T, 4>(simd, start, part),
            }
        }
    }
}

#[inline(always)]
unsafe fn load<S: Isa, T: Float>(simd: S, from: *const T, part: Option<S::Part>) -> Vector<S, T> {
    // SAFETY: `RowSum::tile` passes only lanes that lie in a row or in the target.
    unsafe { if let Some(part) = part { simd.load_part(from, part) } else { simd.load(from) } }
}

#[inline(always)]
unsafe fn store<S: Isa, T: Float>(simd: S, to: *mut T, part: Option<S::Part>, value: Vector<S, T>) {
    // SAFETY: `RowSum::tile` passes only lanes that lie in the target.
    unsafe { if let Some(part) = part { simd.store_part(to, part, value) } else { simd.store(to, value) } }
}

/// The sum of the products of two runs of one length.
#[inline]
pub fn dot<T: Float>(x: &[T], y: &[T]) -> T {
    let mut sum = T::default();
    // SAFETY: the length is that of the shorter slice, and `sum` is a local of `T`.
    unsafe { call::<Dot, T>(&(x.as_ptr().cast(), y.as_ptr().cast(), x.len().min(y.len()), (&raw mut sum).cast())) };
    sum
}

struct Dot;

impl Routine for Dot {
    /// Both runs, their length, and the sum.
    type Args = (*const u8, *const u8, usize, *mut u8);

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, &(x, y, len, sum): &Self::Args) {
        let x = x.cast::<T>();
        let y = y.cast::<T>();
        let width = lanes::<S, T>();
        let (mut sums, mut at) = ([simd.splat(T::default()); 4], 0);
        // SAFETY: no lane past `len` is read, and `dot` passes slices of at least that length.
        unsafe {
            while at + sums.len() * width <= len {
                for sum in &mut sums {
                    *sum = simd.load(x.add(at)).mul_add(simd.load(y.add(at)), *sum);
                    at += width;
                }
            }
            let mut rest = simd.splat(T::default());
            while at < len {
                let part = simd.part::<T>(width.min(len - at));
                rest = simd.load_part(x.add(at), part).mul_add(simd.load_part(y.add(at), part), rest);
                at += width;
            }
            *sum.cast::<T>() = ((sums[0] + sums[1]) + (sums[2] + sums[3]) + rest).reduce_sum();
        }
    }
}
