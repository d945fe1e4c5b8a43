//! Skips the zeros in a product's left operand. After a ReLU, about half of it is zero.
//!
//! A row is computed on its own, from the weights of its other elements. That takes a load for each multiplication, so
//! the weights are walked in slabs that stay in the first-level cache. They must be finite, since zero times infinity
//! is not zero.

use std::cell::Cell;

use fearless_simd::prelude::*;

use super::epilogue::clamped;
use super::pack::{Panels, is_finite, packed_len};
use super::tile::{Call, Tiles, load_row, store_row, widths};
use super::{A, B, Bases, FIRST, OUT, Product, SECOND};
use crate::kernels::SimdLevel;
use crate::kernels::simd::{self, Float, Isa, Routine, Vector, lanes, prefetch, with_simd};
use crate::tensor::DType;

/// The elements that one mask covers.
const WORD: usize = u64::BITS as usize;

const SLAB_BYTES: usize = 32 << 10;

/// The rows that are looked at to learn whether the rest are worth scanning.
const SAMPLE: usize = 4;

/// Tiles of one row each, with a mask of the elements that are not zero for each word of each run of each row.
pub struct Masked {
    call: Call,
    masks: *mut u64,
    /// The elements from a panel to the next.
    apart: usize,
    /// Receives the count of those elements.
    found: Cell<usize>,
}

impl Masked {
    pub fn new(tiles: &Tiles, bases: Bases, masks: *mut u8, apart: usize) -> Self {
        Self { call: Call(tiles, bases), masks: masks.cast(), apart, found: Cell::new(0) }
    }
}

/// The bytes of one row's masks.
pub fn mask_bytes(runs: usize, run: usize) -> usize {
    runs * run.div_ceil(WORD) * size_of::<u64>()
}

/// Decides from the data whether to skip zeros.
pub struct Skipper {
    scan: unsafe fn(&Masked),
    /// The routine for two panels of the usual width.
    pub pair: unsafe fn(&Masked),
    dtype: DType,
    packed_len: usize,
    vectors: usize,
    panels: usize,
}

impl Skipper {
    /// None for a product that cannot gain.
    pub fn new(level: SimdLevel, product: &Product, rows: usize) -> Option<Self> {
        let (dtype, panels) = (product.dtype, Panels::new(level, product.dtype, product.n));
        let vectors = product.n.div_ceil(panels.lanes);
        let large = product.run >= WORD / 2 && vectors >= 2 && rows.saturating_mul(product.k() * vectors) >= 1 << 13;
        let one_matrix = product.b.is_none() && product.outer.iter().all(|axis| axis.strides[B] == 0);
        (large && one_matrix && product.step == 1).then(|| Self {
            scan: simd::routine::<Scan>(level, dtype),
            pair: pair_routine(level, dtype),
            dtype,
            packed_len: packed_len(level, dtype, product.k(), product.n),
            vectors,
            panels: if panels.rest == panels.columns {
                (panels.usual + 1).div_ceil(2)
            } else {
                panels.usual.div_ceil(2) + 1
            },
        })
    }

    /// Whether skipping is faster for the `tiles.count` rows. If so, their masks are now at `masks`.
    ///
    /// # Safety
    /// The tiles describe elements of the operands at `bases`, and there is room for the masks.
    pub unsafe fn scan(&self, tiles: Tiles, bases: Bases, masks: *mut u8) -> bool {
        let pays = |count: usize| {
            let tiles = Tiles { count, ..tiles };
            let masked = Masked::new(&tiles, bases, masks, 0);
            // SAFETY: the caller vouches for the rows.
            unsafe { (self.scan)(&masked) };
            // In half cycles: a load for each factor and weight, against a multiplication for each weight.
            let (runs, loads) = (count * tiles.runs.len(), masked.found.get() * (self.vectors + self.panels));
            loads * 9 / 8 + runs * tiles.run.div_ceil(WORD) * (16 * self.panels + 12) < runs * tiles.run * self.vectors
        };
        // SAFETY: the weights are packed.
        (tiles.count <= 2 * SAMPLE || pays(SAMPLE))
            && pays(tiles.count)
            && unsafe { is_finite(bases.0[B], self.dtype, self.packed_len) }
    }
}

/// Where a row of `a` starts.
///
/// # Safety
/// The tiles have the row.
#[inline(always)]
unsafe fn row_of<T>(tiles: &Tiles, a: *const T, row: usize) -> *const T {
    // SAFETY: a table has an entry for each row.
    a.wrapping_byte_offset(if tiles.rows.is_null() {
        row as isize * tiles.strides[A]
    } else {
        unsafe { *tiles.rows.add(row) }
    })
}

/// Writes the masks.
struct Scan;

impl Routine for Scan {
    type Args = Masked;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, Masked { call: Call(tiles, bases), masks, found, .. }: &Masked) {
        // SAFETY: the tiles describe elements of `a`, whose runs have no gaps, and there is room for the masks.
        unsafe {
            let (tiles, lanes, zero) = (**tiles, lanes::<S, T>(), simd.splat(T::default()));
            let (mut masks, mut count) = (*masks, 0);
            for row in 0..tiles.count {
                let row = row_of(&tiles, bases.at::<T>(A, tiles.starts[A]), row);
                for &run in &*tiles.runs {
                    let (mut from, mut left) = (row.wrapping_byte_offset(run), tiles.run);
                    while left > 0 {
                        let (mut zeros, len) = (0, left.min(WORD));
                        if len == WORD {
                            for vector in 0..WORD / lanes {
                                zeros |=
                                    simd.load(from.add(vector * lanes)).simd_eq(zero).to_bitmask() << (vector * lanes);
                            }
                        } else {
                            for at in (0..len.div_ceil(lanes)).map(|vector| vector * lanes) {
                                let values = simd.load_part(from.add(at), simd.part::<T>(lanes.min(len - at)));
                                zeros |= values.simd_eq(zero).to_bitmask() << at;
                            }
                            zeros |= u64::MAX << len;
                        }
                        *masks = !zeros;
                        (masks, from, left) = (masks.add(1), from.add(len), left - len);
                        count += zeros.count_zeros() as usize;
                    }
                }
            }
            found.set(count);
        }
    }
}

/// `WIDTH` vectors in one or two packed panels, each `PANEL` wide. A pair halves the cost of finding the elements.
struct Skip<const WIDTH: usize, const PANEL: usize>;

impl<const WIDTH: usize, const PANEL: usize> Routine for Skip<WIDTH, PANEL> {
    type Args = Masked;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, Masked { call: Call(tiles, bases), masks, apart, .. }: &Masked) {
        let (pitch, sets) = (
            PANEL * lanes::<S, T>(),
            if WIDTH > PANEL {
                1
            } else if WIDTH > 2 {
                2
            } else {
                4
            },
        );
        let slab = SLAB_BYTES / (WORD * WIDTH * size_of::<Vector<S, T>>());
        // SAFETY: the tiles describe elements of the operands, and the masks only elements of the runs.
        unsafe {
            let (tiles, bases, masks, apart) = (**tiles, *bases, *masks, *apart);
            let start = |operand: usize| bases.at::<T>(operand, tiles.starts[operand]);
            let (part, whole) = (simd.part::<T>(tiles.tail), tiles.tail == lanes::<S, T>());
            let in_run = tiles.run.div_ceil(WORD);
            let words = tiles.runs.len() * in_run;
            let weights =
                |word: usize| start(B).wrapping_add((word / in_run * tiles.run + word % in_run * WORD) * pitch);
            let lines = (slab * WORD * tiles.ahead / 64).div_ceil(tiles.count).min(16);
            for first in (0..words).step_by(slab) {
                let count = slab.min(words - first);
                let mut places = [(0, start(B)); 16];
                for (entry, word) in places.iter_mut().zip(first..first + count) {
                    *entry = (
                        (*tiles.runs)[word / in_run] + (word % in_run * WORD * size_of::<T>()) as isize,
                        weights(word),
                    );
                }
                let mut next = weights(first + count).wrapping_add(if first + count == words {
                    (WIDTH / PANEL - 1) * apart
                } else {
                    0
                });
                // The first slab adds the second addend, which may be the output; the others add the output.
                let earlier = if first > 0 { Some(OUT) } else { tiles.adds[1].then_some(SECOND) };
                let earlier = earlier.map(|operand| (start(operand), tiles.strides[operand]));
                let biased = first == 0 && tiles.adds[0];
                let bounds = tiles.clamp.filter(|_| first + count == words);
                let (low, high) = bounds.unwrap_or_default();
                let (low, high) = (simd.splat(T::from_f64(low)), simd.splat(T::from_f64(high)));
                for row in 0..tiles.count {
                    let mut sums = [[simd.splat(T::default()); WIDTH]; 4];
                    if biased {
                        sums[0] = load_row::<S, T, WIDTH>(
                            simd,
                            start(FIRST).byte_offset(row as isize * tiles.strides[FIRST]),
                            part,
                        );
                    }
                    // The rows share the prefetch of the slab that follows.
                    for _ in 0..lines {
                        for panel in 0..WIDTH / PANEL {
                            prefetch(next.wrapping_add(panel * apart));
                        }
                        next = next.wrapping_byte_add(64);
                    }
                    let a = row_of(&tiles, start(A), row);
                    for word in 0..count {
                        let (offset, b) = *places.get_unchecked(word);
                        let (a, mut mask) = (a.wrapping_byte_offset(offset), *masks.add(row * words + first + word));
                        'word: loop {
                            for set in 0..sets {
                                if mask == 0 {
                                    break 'word;
                                }
                                let at = mask.trailing_zeros() as usize;
                                mask &= mask - 1;
                                let (factor, weights) = (simd.splat(*a.add(at)), b.add(at * pitch));
                                for v in 0..WIDTH {
                                    let weights = weights.add(v / PANEL * apart + v % PANEL * lanes::<S, T>());
                                    sums[set][v] = factor.mul_add(simd.load(weights), sums[set][v]);
                                }
                            }
                        }
                    }
                    let mut total = sums[0];
                    for set in 1..sets {
                        for v in 0..WIDTH {
                            total[v] += sums[set][v];
                        }
                    }
                    if let Some((from, stride)) = earlier {
                        let addend = load_row::<S, T, WIDTH>(simd, from.byte_offset(row as isize * stride), part);
                        for v in 0..WIDTH {
                            total[v] += addend[v];
                        }
                    }
                    if bounds.is_some() {
                        for v in 0..WIDTH {
                            total[v] = clamped::<S, T>(total[v], low, high);
                        }
                    }
                    store_row::<S, T, WIDTH>(
                        simd,
                        start(OUT).byte_offset(row as isize * tiles.strides[OUT]),
                        total,
                        part,
                        whole,
                    );
                }
            }
        }
    }
}

/// The routine for a panel of `width` vectors, if skipping can pay at that width.
pub fn routine(level: SimdLevel, dtype: DType, width: usize) -> Option<unsafe fn(&Masked)> {
    fn of<S: Isa, T: Float, const WIDTH: usize>() -> Option<unsafe fn(&Masked)> {
        if const { WIDTH <= widths(S::REGISTERS).1 } { Some(S::call::<Skip<WIDTH, WIDTH>, T>) } else { None }
    }
    with_simd!(level, dtype, S, T => {
        [of::<S, T, 2>, of::<S, T, 3>, of::<S, T, 4>, of::<S, T, 5>, of::<S, T, 6>].get(width.wrapping_sub(2))?()
    })
}

fn pair_routine(level: SimdLevel, dtype: DType) -> unsafe fn(&Masked) {
    fn of<S: Isa, T: Float>() -> unsafe fn(&Masked) {
        if const { widths(S::REGISTERS).0 == 4 } { S::call::<Skip<8, 4>, T> } else { S::call::<Skip<6, 3>, T> }
    }
    with_simd!(level, dtype, S, T => of::<S, T>())
}
