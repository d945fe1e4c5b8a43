//! Reductions of floats in vectors: along lines of consecutive elements, or across lines that are neighbours.

use std::marker::PhantomData;

use fearless_simd::prelude::*;

use super::{Kernel, Lines, Size};
use crate::Reducer;
use crate::math::Real;
use crate::simd::{Float, Isa, Routine, Vector, lanes, routine};
use base::tensor::{DType, Element};
use runtime::SimdLevel;

/// The accumulators that run side by side.
pub const CHAINS: usize = 4;

/// The kernel for lines whose elements are consecutive.
pub(super) fn along(reducer: Reducer, level: SimdLevel, dtype: DType) -> Kernel {
    match reducer {
        Reducer::Sum => routine::<Along<Sum>>(level, dtype),
        Reducer::Prod => routine::<Along<Prod>>(level, dtype),
        Reducer::Max => routine::<Along<Extreme<true>>>(level, dtype),
        Reducer::Min => routine::<Along<Extreme<false>>>(level, dtype),
        Reducer::ArgMax => routine::<Position<true>>(level, dtype),
        Reducer::ArgMin => routine::<Position<false>>(level, dtype),
    }
}

/// The kernel for lines whose first elements are consecutive.
pub(super) fn across(reducer: Reducer, level: SimdLevel, dtype: DType) -> Kernel {
    match reducer {
        Reducer::Sum => routine::<Across<Sum>>(level, dtype),
        Reducer::Prod => routine::<Across<Prod>>(level, dtype),
        Reducer::Max => routine::<Across<Extreme<true>>>(level, dtype),
        Reducer::Min => routine::<Across<Extreme<false>>>(level, dtype),
        Reducer::ArgMax => routine::<Positions<true>>(level, dtype),
        Reducer::ArgMin => routine::<Positions<false>>(level, dtype),
    }
}

/// An associative way to make one element of two.
trait Fold {
    const IDENTITY: f64;

    fn join<S: Isa, V: Real<S>>(so_far: V, x: V) -> V;

    /// Joins the lanes.
    fn finish<S: Isa, V: Real<S>>(x: V) -> V::Element;
}

macro_rules! fold {
    ($name:ident $(<$flag:ident>)?, $identity:expr, |$a:ident, $b:ident| $join:expr, |$x:ident| $finish:expr) => {
        impl$(<const $flag: bool>)? Fold for $name$(<$flag>)? {
            const IDENTITY: f64 = $identity;

            #[inline(always)]
            fn join<S: Isa, V: Real<S>>($a: V, $b: V) -> V {
                $join
            }

            #[inline(always)]
            fn finish<S: Isa, V: Real<S>>($x: V) -> V::Element {
                $finish
            }
        }
    };
}

struct Sum;
struct Prod;
/// The greatest or the least, or a NaN if there is one.
struct Extreme<const MAX: bool>;
/// Finds the greatest or the least, passing over NaNs.
struct Position<const MAX: bool>;

fold!(Sum, 0.0, |a, b| a + b, |x| x.reduce_sum());
fold!(Prod, 1.0, |a, b| a * b, |x| x.reduce_product());
fold!(
    Position<MAX>,
    if MAX { f64::NEG_INFINITY } else { f64::INFINITY },
    |a, b| if MAX { a.raised_to(b) } else { a.lowered_to(b) },
    |x| if MAX { x.reduce_max() } else { x.reduce_min() }
);
fold!(Extreme<MAX>, Position::<MAX>::IDENTITY, |a, b| if MAX { a.maximum(b) } else { a.minimum(b) }, |x| if x
    .is_nan()
    .any_true()
{
    Element::from_f64(f64::NAN)
} else {
    Position::<MAX>::finish(x)
});

type Mask<S, T> = <Vector<S, T> as SimdBase<S>>::Mask;

/// The way through a line of consecutive elements: whole vectors, then a part of one.
struct Line<S: Isa, T: Float> {
    simd: S,
    whole: usize,
    /// The lanes of the last part, if there is one.
    tail: Option<(S::Part, Mask<S, T>)>,
}

impl<S: Isa, T: Float> Line<S, T> {
    #[inline(always)]
    fn new(simd: S, len: usize) -> Self {
        let rest = len % lanes::<S, T>();
        let tail = (simd.part::<T>(rest), SimdMask::from_bitmask(simd, (1 << rest) - 1));
        Self { simd, whole: len - rest, tail: (rest > 0).then_some(tail) }
    }

    /// # Safety
    /// The line is readable from `first`.
    #[inline(always)]
    unsafe fn fold<F: Fold>(&self, first: *const T) -> T {
        let (simd, width) = (self.simd, lanes::<S, T>());
        let identity = simd.splat(T::from_f64(F::IDENTITY));
        let (mut total, mut at) = (identity, 0);
        // SAFETY: only the line's elements are read.
        unsafe {
            if self.whole >= CHAINS * width {
                let mut chains = [identity; CHAINS];
                while at + CHAINS * width <= self.whole {
                    for chain in &mut chains {
                        *chain = F::join(*chain, simd.load(first.add(at)));
                        at += width;
                    }
                }
                total = F::join(F::join(chains[0], chains[1]), F::join(chains[2], chains[3]));
            }
            for _ in 1..CHAINS {
                if at < self.whole {
                    total = F::join(total, simd.load(first.add(at)));
                    at += width;
                }
            }
            if let Some((part, mask)) = self.tail {
                total = F::join(total, mask.select(simd.load_part(first.add(at), part), identity));
            }
        }
        F::finish(total)
    }

    /// The first position of `value`, or 0 if it is absent.
    ///
    /// # Safety
    /// The line is readable from `first`.
    #[inline(always)]
    unsafe fn position(&self, first: *const T, value: T) -> usize {
        let (simd, wanted) = (self.simd, self.simd.splat(value));
        // Going backwards to the very start leaves no branch that depends on the data.
        let (mut at, mut found) = (self.whole, (0, 1));
        // SAFETY: only the line's elements are read.
        unsafe {
            if let Some((part, mask)) = self.tail {
                let bits = (simd.load_part(first.add(at), part).simd_eq(wanted) & mask).to_bitmask();
                found = std::hint::select_unpredictable(bits != 0, (at, bits), found);
            }
            while at > 0 {
                at -= lanes::<S, T>();
                let bits = simd.load(first.add(at)).simd_eq(wanted).to_bitmask();
                found = std::hint::select_unpredictable(bits != 0, (at, bits), found);
            }
        }
        found.0 + found.1.trailing_zeros() as usize
    }
}

struct Along<F>(PhantomData<F>);

impl<F: Fold> Routine for Along<F> {
    type Args = Lines;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, &Lines { first, results, size }: &Lines) {
        let line = Line::<S, T>::new(simd, size.len);
        for i in 0..size.count {
            // SAFETY: the line and its result are of `T`.
            unsafe { *results.cast::<T>().add(i) = line.fold::<F>(first.offset(i as isize * size.apart).cast()) };
        }
    }
}

impl<const MAX: bool> Routine for Position<MAX> {
    type Args = Lines;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, &Lines { first, results, size }: &Lines) {
        let line = Line::<S, T>::new(simd, size.len);
        for i in 0..size.count {
            // SAFETY: the line is of `T`, and its result of `i64`.
            unsafe {
                let first = first.offset(i as isize * size.apart).cast();
                let best = line.fold::<Self>(first);
                let position = if best == T::from_f64(Self::IDENTITY) { 0 } else { line.position(first, best) };
                *results.cast::<i64>().add(i) = position as i64;
            }
        }
    }
}

struct Across<F>(PhantomData<F>);

impl<F: Fold> Routine for Across<F> {
    type Args = Lines;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, lines: &Lines) {
        /// The rows that are read side by side when there are many columns: few enough for the prefetcher to follow.
        const BAND: usize = 8;
        let Size { count, len, step, .. } = lines.size;
        let (results, width) = (lines.results.cast::<T>(), lanes::<S, T>());
        let identity = simd.splat(T::from_f64(F::IDENTITY));
        let wide = count - count % (CHAINS * width);
        let band = if wide > 2 * CHAINS * width { BAND } else { len.max(1) };
        // SAFETY: only the lines' elements and results are touched.
        unsafe {
            for top in (0..len.max(1)).step_by(band) {
                for column in (0..wide).step_by(CHAINS * width) {
                    let mut chains = [identity; CHAINS];
                    if top > 0 {
                        chains = results.add(column).cast::<[Vector<S, T>; CHAINS]>().read_unaligned();
                    }
                    for row in top..len.min(top + band) {
                        let row = lines.first.offset(row as isize * step).cast::<T>().add(column);
                        for (j, chain) in chains.iter_mut().enumerate() {
                            *chain = F::join(*chain, simd.load(row.add(j * width)));
                        }
                    }
                    results.add(column).cast::<[Vector<S, T>; CHAINS]>().write_unaligned(chains);
                }
            }
            for column in (wide..count).step_by(width) {
                // Few columns leave nothing to do side by side but the rows.
                let (part, mut chains) = (simd.part::<T>(width.min(count - column)), [identity; CHAINS]);
                let mut row = lines.first.cast::<T>().add(column);
                for _ in 0..len / CHAINS {
                    for chain in &mut chains {
                        (*chain, row) = (F::join(*chain, simd.load_part(row, part)), row.wrapping_byte_offset(step));
                    }
                }
                for (j, chain) in chains.iter_mut().enumerate() {
                    if j < len % CHAINS {
                        *chain = F::join(*chain, simd.load_part(row.byte_offset(j as isize * step), part));
                    }
                }
                let total = F::join(F::join(chains[0], chains[1]), F::join(chains[2], chains[3]));
                if column + width <= count {
                    simd.store(results.add(column), total);
                } else {
                    simd.store_part(results.add(column), part, total);
                }
            }
        }
    }
}

/// [`Position`] across lines. It counts in floats, so the lines are at most [`COUNTABLE`] long.
struct Positions<const MAX: bool>;

/// The last of the integers that float32 holds without gaps.
pub const COUNTABLE: usize = 1 << 24;

impl<const MAX: bool> Routine for Positions<MAX> {
    type Args = Lines;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, &Lines { first, results, size }: &Lines) {
        for column in (0..size.count).step_by(lanes::<S, T>()) {
            let width = lanes::<S, T>().min(size.count - column);
            let mut best = simd.splat(T::from_f64(Position::<MAX>::IDENTITY));
            let (mut position, mut here, part) = (best.of(0.0), best.of(0.0), simd.part::<T>(width));
            for row in 0..size.len as isize {
                // SAFETY: the part's elements belong to the lines.
                let x = unsafe { simd.load_part(first.offset(row * size.step).cast::<T>().add(column), part) };
                position = if MAX { x.simd_gt(best) } else { x.simd_lt(best) }.select(here, position);
                (best, here) = (Position::<MAX>::join(best, x), here + here.of(1.0));
            }
            for lane in 0..width {
                // SAFETY: each line has a result of `i64`.
                unsafe { *results.cast::<i64>().add(column + lane) = position[lane].to_f64() as i64 };
            }
        }
    }
}
