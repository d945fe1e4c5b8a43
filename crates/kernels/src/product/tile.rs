//! The innermost loop of every matrix product and convolution: a few rows times a few vectors, held in registers.

use fearless_simd::prelude::*;

use super::epilogue::clamped;
use super::masks::{WORD, nonzeros};
use super::operands::{A, B, Bases, FIRST, OUT, SECOND};
use crate::simd::{Float, Isa, Routine, Vector, lanes, prefetch, with_simd};
use base::tensor::DType;
use runtime::SimdLevel;

/// The counts of rows that tiles come in, tallest first.
pub const HEIGHTS: [usize; 7] = [8, 6, 5, 4, 3, 2, 1];

/// A column of equal tiles. Offsets and strides are in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Tiles {
    pub count: usize,
    /// Where each operand starts, from its base.
    pub starts: [isize; 5],
    /// From row to row of each operand; those of `b` run along the inner axis.
    pub strides: [isize; 5],
    /// If not null, where each row of `a` starts, in place of its stride.
    pub rows: *const isize,
    /// Where each run of the inner axis starts within a row of `a`. There is at least one.
    pub runs: *const [isize],
    /// The elements in a run.
    pub run: usize,
    /// From element to element of a run.
    pub step: isize,
    /// The columns in the last vector.
    pub tail: usize,
    /// How far each element of the inner axis advances the prefetch of the panel that follows `b`.
    pub ahead: usize,
    /// Which addends there are.
    pub adds: [bool; 2],
    pub clamp: Option<(f64, f64)>,
}

impl Tiles {
    /// The same from the row `top` on.
    #[inline]
    pub fn below(mut self, top: usize) -> Self {
        for operand in [A, FIRST, SECOND, OUT] {
            self.starts[operand] += top as isize * self.strides[operand];
        }
        self.rows = self.rows.wrapping_add(if self.rows.is_null() { 0 } else { top });
        self
    }
}

/// Tiles with the addresses that they count from.
pub struct TileArgs(pub *const Tiles, pub Bases);

pub type TileFn = unsafe fn(&TileArgs);

/// The routines for tiles of one width, one for each of [`HEIGHTS`] that fits in the registers.
pub type Routines = [Option<TileFn>; HEIGHTS.len()];

/// Tiles of one vector read only the columns that `b` has. Wider ones read whole vectors.
/// One that `SKIPS` passes over the elements of the inner axis that are zero in all its rows.
struct MicroKernel<const ROWS: usize, const WIDTH: usize, const SKIPS: bool>;

impl<const ROWS: usize, const WIDTH: usize, const SKIPS: bool> Routine for MicroKernel<ROWS, WIDTH, SKIPS> {
    type Args = TileArgs;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, TileArgs(tiles, bases): &TileArgs) {
        // SAFETY: `Blocked::walk` makes the tiles, which outlive the call and describe only elements of the operands at
        // `bases`.
        unsafe {
            let tiles = &**tiles;
            let part = simd.part::<T>(tiles.tail);
            let strides = &tiles.strides;
            // The inner loop would read these from memory again after each fence.
            let &Tiles { step, ahead, .. } = tiles;
            let pitch = strides[B];
            let panel = (tiles.runs.len() * tiles.run) as isize * strides[B];
            let mut next = bases.at::<u8>(B, tiles.starts[B] + if tiles.ahead > 0 { panel } else { 0 });
            let (low, high) = tiles.clamp.unwrap_or_default();
            let (low, high) = (T::from_f64(low), T::from_f64(high));
            for top in (0..tiles.count).map(|tile| tile * ROWS) {
                let start = |operand: usize| bases.at::<T>(operand, tiles.starts[operand]);
                let row = |operand: usize| start(operand).wrapping_byte_offset(top as isize * strides[operand]);
                let mut sums = [[simd.splat(T::default()); WIDTH]; ROWS];
                if tiles.adds[0] {
                    let mut from = row(FIRST);
                    for sums in &mut sums {
                        *sums = load_row::<S, T, WIDTH>(simd, from, part);
                        from = from.wrapping_byte_offset(strides[FIRST]);
                    }
                }
                let mut a = [start(A); ROWS];
                for r in 0..ROWS {
                    let at = top + r;
                    let offset = if tiles.rows.is_null() { at as isize * strides[A] } else { *tiles.rows.add(at) };
                    a[r] = a[r].wrapping_byte_offset(offset);
                }
                macro_rules! multiply {
                    ($along:expr, $b:expr) => {{
                        let weights = load_weights::<S, T, WIDTH>(simd, $b, part);
                        for r in 0..ROWS {
                            let factor = simd.splat(*a[r].wrapping_byte_offset($along));
                            for v in 0..WIDTH {
                                sums[r][v] = factor.mul_add(weights[v], sums[r][v]);
                                if const { (ROWS + 1) * WIDTH + 2 >= S::REGISTERS } {
                                    sums[r][v] = simd.fence::<T>(sums[r][v]);
                                }
                            }
                        }
                        if const { WIDTH >= widths(S::REGISTERS).0 && ROWS >= 4 } {
                            prefetch(next);
                            next = next.wrapping_add(ahead);
                        }
                    }};
                }
                let mut b = start(B);
                for &run in &*tiles.runs {
                    if SKIPS {
                        // Each mask is made a word early, so that the end of a word's loop waits for no load.
                        let mut following = nonzeros::<S, T, ROWS>(simd, &a, run, tiles.run);
                        for first in (0..tiles.run.div_ceil(WORD)).map(|word| word * WORD) {
                            let mut mask = following;
                            let word = run + (first * size_of::<T>()) as isize;
                            if first + WORD < tiles.run {
                                following = nonzeros::<S, T, ROWS>(
                                    simd,
                                    &a,
                                    word + (WORD * size_of::<T>()) as isize,
                                    tiles.run - first - WORD,
                                );
                            }
                            let b = b.add(first * WIDTH * lanes::<S, T>());
                            while mask != 0 {
                                let at = mask.trailing_zeros() as usize;
                                mask &= mask - 1;
                                multiply!(word + (at * size_of::<T>()) as isize, b.add(at * WIDTH * lanes::<S, T>()));
                            }
                        }
                        b = b.add(tiles.run * WIDTH * lanes::<S, T>());
                    } else {
                        let mut along = run;
                        for _ in 0..tiles.run {
                            multiply!(along, b);
                            along += step;
                            b = b.wrapping_byte_offset(pitch);
                        }
                    }
                }
                if tiles.adds[1] {
                    let mut from = row(SECOND);
                    for r in 0..ROWS {
                        let addend = load_row::<S, T, WIDTH>(simd, from, part);
                        for v in 0..WIDTH {
                            sums[r][v] += addend[v];
                        }
                        from = from.wrapping_byte_offset(strides[SECOND]);
                    }
                }
                if tiles.clamp.is_some() {
                    for r in 0..ROWS {
                        for v in 0..WIDTH {
                            sums[r][v] = clamped::<S, T>(sums[r][v], simd.splat(low), simd.splat(high));
                        }
                    }
                }
                let mut to = row(OUT);
                let stride = strides[OUT];
                let whole = tiles.tail == lanes::<S, T>();
                for r in 0..ROWS {
                    store_row::<S, T, WIDTH>(simd, to, sums[r], part, whole);
                    to = to.wrapping_byte_offset(stride);
                }
            }
        }
    }
}

/// # Safety
/// All but the last vector are readable, and `part` of that one.
#[inline(always)]
pub unsafe fn load_row<S: Isa, T: Float, const WIDTH: usize>(
    simd: S,
    from: *const T,
    part: S::Part,
) -> [Vector<S, T>; WIDTH] {
    // SAFETY: these lanes are readable, by this function's contract.
    unsafe {
        let mut row = [simd.load_part(from.add((WIDTH - 1) * lanes::<S, T>()), part); WIDTH];
        for v in 0..WIDTH - 1 {
            row[v] = simd.load(from.add(v * lanes::<S, T>()));
        }
        row
    }
}

/// # Safety
/// All the vectors are readable, or `part` of a single one.
#[inline(always)]
pub unsafe fn load_weights<S: Isa, T: Float, const WIDTH: usize>(
    simd: S,
    from: *const T,
    part: S::Part,
) -> [Vector<S, T>; WIDTH] {
    // SAFETY: these lanes are readable, by this function's contract.
    unsafe {
        let mut row = [if WIDTH == 1 { simd.load_part(from, part) } else { simd.load(from) }; WIDTH];
        for v in 1..WIDTH {
            row[v] = simd.load(from.add(v * lanes::<S, T>()));
        }
        row
    }
}

/// # Safety
/// All but the last vector are writable, and that one too if `whole`, else `part` of it.
#[inline(always)]
pub unsafe fn store_row<S: Isa, T: Float, const WIDTH: usize>(
    simd: S,
    to: *mut T,
    row: [Vector<S, T>; WIDTH],
    part: S::Part,
    whole: bool,
) {
    // SAFETY: these lanes are writable, by this function's contract.
    unsafe {
        for v in 0..WIDTH - 1 {
            simd.store(to.add(v * lanes::<S, T>()), row[v]);
        }
        let last = to.add((WIDTH - 1) * lanes::<S, T>());
        if whole { simd.store(last, row[WIDTH - 1]) } else { simd.store_part(last, part, row[WIDTH - 1]) }
    }
}

/// The vectors in a usual panel of `b`, and in the widest.
#[inline(always)]
pub const fn widths(registers: usize) -> (usize, usize) {
    if registers >= 32 { (4, 6) } else { (3, 3) }
}

const fn fits(registers: usize, rows: usize, width: usize) -> bool {
    width <= widths(registers).1 && rows * width <= registers * 3 / 4
}

fn fitting<S: Isa, T: Float, const ROWS: usize, const WIDTH: usize>() -> Option<TileFn> {
    // The condition is constant so that tiles which do not fit are never compiled. Odd heights are worth their code only
    // in float32.
    if const { fits(S::REGISTERS, ROWS, WIDTH) && (ROWS == 1 || ROWS.is_multiple_of(2) || size_of::<T>() == 4) } {
        Some(S::call::<MicroKernel<ROWS, WIDTH, false>, T>)
    } else {
        None
    }
}

/// The routines for tiles of `width` vectors.
pub fn routines(level: SimdLevel, dtype: DType, width: usize) -> Routines {
    fn of<S: Isa, T: Float, const W: usize>() -> Routines {
        [
            fitting::<S, T, 8, W>,
            fitting::<S, T, 6, W>,
            fitting::<S, T, 5, W>,
            fitting::<S, T, 4, W>,
            fitting::<S, T, 3, W>,
            fitting::<S, T, 2, W>,
            fitting::<S, T, 1, W>,
        ]
        .map(|routine| routine())
    }
    with_simd!(level, dtype, S, T => {
        [of::<S, T, 1>, of::<S, T, 2>, of::<S, T, 3>, of::<S, T, 4>, of::<S, T, 5>, of::<S, T, 6>][width - 1]()
    })
}

/// The height of the tallest tile of `width` vectors, and its routine that skips zeros. `b` is packed.
pub fn skipping(level: SimdLevel, dtype: DType, width: usize) -> Option<(usize, TileFn)> {
    fn of<S: Isa, T: Float, const WIDTH: usize>() -> Option<(usize, TileFn)> {
        if const { WIDTH > widths(S::REGISTERS).1 } {
            None
        } else if const { fits(S::REGISTERS, 8, WIDTH) } {
            Some((8, S::call::<MicroKernel<8, WIDTH, true>, T>))
        } else if const { fits(S::REGISTERS, 6, WIDTH) } {
            Some((6, S::call::<MicroKernel<6, WIDTH, true>, T>))
        } else {
            Some((4, S::call::<MicroKernel<4, WIDTH, true>, T>))
        }
    }
    with_simd!(level, dtype, S, T => {
        [of::<S, T, 2>, of::<S, T, 3>, of::<S, T, 4>, of::<S, T, 5>, of::<S, T, 6>].get(width.wrapping_sub(2))?()
    })
}
