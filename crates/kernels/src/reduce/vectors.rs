//! Reductions of floats in vectors: along lines of consecutive elements, or across lines that are neighbours.

use std::marker::PhantomData;

use fearless_simd::prelude::*;

use super::lines::{LineLayout, ReduceFn, ReducedLines};
use crate::Reducer;
use crate::elementwise::{Arithmetic, FloatVector, Lanes};
use crate::simd::{Float, Isa, Routine, Vector, lanes, routine};
use base::tensor::{DType, Element};
use runtime::SimdLevel;

/// The accumulators that run side by side.
pub const CHAINS: usize = 4;

/// An accumulator adds at most this many floats before it joins a total, which keeps long sums accurate.
pub const RUN: usize = 128;

/// The kernel for lines whose elements are consecutive.
pub(super) fn along(reducer: Reducer, level: SimdLevel, dtype: DType) -> ReduceFn {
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
pub(super) fn across(reducer: Reducer, level: SimdLevel, dtype: DType) -> ReduceFn {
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
pub(super) trait Monoid {
    const IDENTITY: f64;

    fn join<S: Isa, V: FloatVector<S>>(so_far: V, x: V) -> V;

    /// Joins the lanes.
    fn finish<S: Isa, V: FloatVector<S>>(x: V) -> V::Element;
}

macro_rules! fold {
    ($name:ident $(<$flag:ident>)?, $identity:expr, |$a:ident, $b:ident| $join:expr, |$x:ident| $finish:expr) => {
        impl$(<const $flag: bool>)? Monoid for $name$(<$flag>)? {
            const IDENTITY: f64 = $identity;

            #[inline(always)]
            fn join<S: Isa, V: FloatVector<S>>($a: V, $b: V) -> V {
                $join
            }

            #[inline(always)]
            fn finish<S: Isa, V: FloatVector<S>>($x: V) -> V::Element {
                $finish
            }
        }
    };
}

pub(super) struct Sum;
struct Prod;
/// The greatest or the least, or a NaN if there is one.
struct Extreme<const MAX: bool>;
/// Finds the greatest or the least, passing over NaNs.
pub(super) struct Position<const MAX: bool>;

fold!(Sum, 0.0, |a, b| a + b, |x| x.reduce_sum());
fold!(Prod, 1.0, |a, b| a * b, |x| x.reduce_product());
fold!(
    Position<MAX>,
    if MAX { f64::NEG_INFINITY } else { f64::INFINITY },
    |a, b| if MAX { a.raised_to(b) } else { a.lowered_to(b) },
    |x| if MAX { x.reduce_max() } else { x.reduce_min() }
);

impl<const MAX: bool> Monoid for Extreme<MAX> {
    const IDENTITY: f64 = Position::<MAX>::IDENTITY;

    #[inline(always)]
    fn join<S: Isa, V: FloatVector<S>>(so_far: V, x: V) -> V {
        let so_far = Lanes::new(so_far);
        let x = Lanes::new(x);
        if MAX { so_far.greater(x).vector } else { so_far.lesser(x).vector }
    }

    #[inline(always)]
    fn finish<S: Isa, V: FloatVector<S>>(x: V) -> V::Element {
        if x.is_nan().any_true() { Element::from_f64(f64::NAN) } else { Position::<MAX>::finish(x) }
    }
}

type Mask<S, T> = <Vector<S, T> as SimdBase<S>>::Mask;

/// The way through a line of consecutive elements: whole vectors, then a part of one.
pub(super) struct VectorLine<S: Isa, T: Float> {
    simd: S,
    whole: usize,
    /// The lanes of the last part, if there is one.
    tail: Option<(S::Part, Mask<S, T>)>,
}

impl<S: Isa, T: Float> VectorLine<S, T> {
    #[inline(always)]
    pub fn new(simd: S, len: usize) -> Self {
        let rest = len % lanes::<S, T>();
        let tail = (simd.part::<T>(rest), SimdMask::from_bitmask(simd, (1 << rest) - 1));
        Self { simd, whole: len - rest, tail: (rest > 0).then_some(tail) }
    }

    /// Visits each vector of the line.
    #[inline(always)]
    pub fn each(&self, mut visit: impl FnMut(Piece<S, T>)) {
        for vector in 0..self.whole / lanes::<S, T>() {
            visit(Piece { simd: self.simd, at: vector * lanes::<S, T>(), tail: None });
        }
        if self.tail.is_some() {
            visit(Piece { simd: self.simd, at: self.whole, tail: self.tail });
        }
    }

    /// # Safety
    /// The line is readable from `first`.
    #[inline(always)]
    pub unsafe fn fold<F: Monoid>(&self, first: *const T) -> T {
        // SAFETY: the line is readable, by this function's contract.
        unsafe {
            self.fold_mapped::<F>(
                first,
                #[inline(always)]
                |value| value,
            )
        }
    }

    /// Folds what `map` makes of the elements.
    ///
    /// # Safety
    /// The line is readable from `first`.
    #[inline(always)]
    pub unsafe fn fold_mapped<F: Monoid>(&self, first: *const T, map: impl Fn(Vector<S, T>) -> Vector<S, T>) -> T {
        let simd = self.simd;
        let width = lanes::<S, T>();
        let identity = simd.splat(T::from_f64(F::IDENTITY));
        let mut total = identity;
        let mut at = 0;
        // SAFETY: only the line's elements are read, which are readable by this function's contract.
        unsafe {
            while at + CHAINS * width <= self.whole {
                let end = self.whole.min(at + RUN * CHAINS * width);
                let mut chains = [identity; CHAINS];
                while at + CHAINS * width <= end {
                    for chain in &mut chains {
                        *chain = F::join(*chain, map(simd.load(first.add(at))));
                        at += width;
                    }
                }
                total = F::join(total, F::join(F::join(chains[0], chains[1]), F::join(chains[2], chains[3])));
            }
            for _ in 1..CHAINS {
                if at < self.whole {
                    total = F::join(total, map(simd.load(first.add(at))));
                    at += width;
                }
            }
            if let Some((part, mask)) = self.tail {
                total = F::join(total, mask.select(map(simd.load_part(first.add(at), part)), identity));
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
        let simd = self.simd;
        let wanted = self.simd.splat(value);
        // Going backwards to the very start leaves no branch that depends on the data.
        let mut at = self.whole;
        let mut found = (0, 1);
        // SAFETY: only the line's elements are read, which are readable by this function's contract.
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

/// One vector of a line.
#[derive(Clone, Copy)]
pub(super) struct Piece<S: Isa, T: Float> {
    simd: S,
    at: usize,
    tail: Option<(S::Part, Mask<S, T>)>,
}

impl<S: Isa, T: Float> Piece<S, T> {
    /// # Safety
    /// The line is readable from `first`.
    #[inline(always)]
    pub unsafe fn load(self, first: *const T) -> Vector<S, T> {
        // SAFETY: these are elements of the line, which is readable by this function's contract.
        unsafe {
            match self.tail {
                Some((part, _)) => self.simd.load_part(first.add(self.at), part),
                None => self.simd.load(first.add(self.at)),
            }
        }
    }

    /// # Safety
    /// The line is writable from `first`.
    #[inline(always)]
    pub unsafe fn store(self, first: *mut T, value: Vector<S, T>) {
        // SAFETY: these are elements of the line, which is writable by this function's contract.
        unsafe {
            match self.tail {
                Some((part, _)) => self.simd.store_part(first.add(self.at), part, value),
                None => self.simd.store(first.add(self.at), value),
            }
        }
    }

    /// The value, with `filler` in the lanes past the line's end.
    #[inline(always)]
    pub fn or(self, value: Vector<S, T>, filler: T) -> Vector<S, T> {
        match self.tail {
            Some((_, mask)) => mask.select(value, self.simd.splat(filler)),
            None => value,
        }
    }

    /// Whether it is the last of a [`RUN`].
    #[inline(always)]
    pub fn ends_run(self) -> bool {
        self.at / lanes::<S, T>() % RUN == RUN - 1
    }
}

struct Along<F>(PhantomData<F>);

impl<F: Monoid> Routine for Along<F> {
    type Args = ReducedLines;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, &ReducedLines { first, results, size }: &ReducedLines) {
        let line = VectorLine::<S, T>::new(simd, size.len);
        for i in 0..size.count {
            // SAFETY: `reduce` chooses this kernel only for lines of consecutive `T`, each with a result of `T`.
            unsafe { *results.cast::<T>().add(i) = line.fold::<F>(first.offset(i as isize * size.apart).cast()) };
        }
    }
}

impl<const MAX: bool> Routine for Position<MAX> {
    type Args = ReducedLines;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, &ReducedLines { first, results, size }: &ReducedLines) {
        let line = VectorLine::<S, T>::new(simd, size.len);
        for i in 0..size.count {
            // SAFETY: `reduce` chooses this kernel only for lines of consecutive `T`, each with a result of `i64`.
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

impl<F: Monoid> Routine for Across<F> {
    type Args = ReducedLines;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, lines: &ReducedLines) {
        /// The rows that are read side by side when there are many columns: few enough for the prefetcher to follow.
        const BAND: usize = 8;
        let LineLayout { count, len, step, .. } = lines.size;
        let results = lines.results.cast::<T>();
        let width = lanes::<S, T>();
        let identity = simd.splat(T::from_f64(F::IDENTITY));
        let wide = count - count % (CHAINS * width);
        let band = if wide > 2 * CHAINS * width { BAND } else { len.max(1) };
        // SAFETY: `reduce` chooses this kernel only for neighbouring lines of `T`, and only their elements and results
        // are touched.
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
                        *chain = F::join(*chain, simd.load_part(row, part));
                        row = row.wrapping_byte_offset(step);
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
    type Args = ReducedLines;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, &ReducedLines { first, results, size }: &ReducedLines) {
        for column in (0..size.count).step_by(lanes::<S, T>()) {
            let width = lanes::<S, T>().min(size.count - column);
            let mut best = simd.splat(T::from_f64(Position::<MAX>::IDENTITY));
            let mut position = best.of(0.0);
            let mut here = best.of(0.0);
            let part = simd.part::<T>(width);
            for row in 0..size.len as isize {
                // SAFETY: `reduce` chooses this kernel only for neighbouring lines of `T`, and `part` stops at the last
                // of them.
                let x = unsafe { simd.load_part(first.offset(row * size.step).cast::<T>().add(column), part) };
                position = if MAX { x.simd_gt(best) } else { x.simd_lt(best) }.select(here, position);
                best = Position::<MAX>::join(best, x);
                here = here + here.of(1.0);
            }
            for lane in 0..width {
                // SAFETY: `reduce` is given a result of `i64` for each line.
                unsafe { *results.cast::<i64>().add(column + lane) = position[lane].to_f64() as i64 };
            }
        }
    }
}
