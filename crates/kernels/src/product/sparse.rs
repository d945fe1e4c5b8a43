//! Skips the zeros in a product's left operand. After a ReLU, about half of it is zero.
//!
//! Either a tile passes over the zeros that all its rows have, or each row is computed on its own. The latter takes a load
//! for each multiplication, so the weights are walked in slabs that stay in the first-level cache. They must be finite,
//! since zero times infinity is not zero.

use fearless_simd::prelude::*;

use super::epilogue::clamped;
use super::masks::{WORD, nonzeros};
use super::operands::{A, B, Bases, FIRST, OUT, SECOND};
use super::pack::{Panels, is_finite, packed_len};
use super::problem::Product;
use super::tile::{self, HEIGHTS, TileArgs, Tiles, load_row, store_row, widths};
use crate::simd::{self, Float, Isa, Routine, Vector, lanes, prefetch, with_simd};
use base::tensor::DType;
use runtime::SimdLevel;

const SLAB_BYTES: usize = 32 << 10;

/// The rows that are looked at to choose how to treat the rest: as many as the tallest tile has.
const SAMPLE: usize = HEIGHTS[0];

/// Tiles of one row each, with a mask of the elements that are not zero for each word of each run of each row.
pub struct Masked {
    call: TileArgs,
    masks: *mut u64,
    /// The elements from a panel to the next.
    apart: usize,
}

impl Masked {
    pub fn new(tiles: &Tiles, bases: Bases, masks: *mut u8, apart: usize) -> Self {
        Self { call: TileArgs(tiles, bases), masks: masks.cast(), apart }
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
    /// The panels when they go in pairs.
    passes: usize,
    /// That of the first panel's tiles.
    height: usize,
}

impl Skipper {
    /// None for a product that cannot gain.
    pub fn new(level: SimdLevel, product: &Product, rows: usize) -> Option<Self> {
        let dtype = product.dtype;
        let panels = Panels::new(level, product.dtype, product.n);
        let widest = if panels.usual > 0 { panels.columns } else { panels.rest };
        let vectors = product.n.div_ceil(panels.lanes);
        let large = product.run >= WORD / 2 && vectors >= 2 && rows.saturating_mul(product.k() * vectors) >= 1 << 13;
        let one_matrix = product.b.is_none() && product.outer.iter().all(|axis| axis.strides[B] == 0);
        (large && one_matrix && product.step == 1).then(|| Self {
            scan: simd::routine::<MaskScan>(level, dtype),
            pair: pair_routine(level, dtype),
            dtype,
            packed_len: match product.narrow {
                Some(format) => format.packed_len(level, product.k(), product.n),
                None => packed_len(level, dtype, product.k(), product.n),
            },
            vectors,
            panels: panels.usual + 1,
            height: tile::skipping(level, dtype, widest.div_ceil(panels.lanes)).map_or(1, |(height, _)| height),
            passes: if panels.rest == panels.columns {
                (panels.usual + 1).div_ceil(2)
            } else {
                panels.usual.div_ceil(2) + 1
            },
        })
    }

    /// The fastest way for the `tiles.count` rows, judged by a few from their middle.
    ///
    /// # Safety
    /// The tiles describe elements of the operands at `bases`, and there is room for their masks at `masks`.
    pub unsafe fn choose(&self, tiles: Tiles, bases: Bases, masks: *mut u8) -> Skipping {
        let (elements, words) = (tiles.runs.len() * tiles.run, tiles.runs.len() * tiles.run.div_ceil(WORD));
        let scan = |top: usize, count: usize| {
            let tiles = Tiles { count, ..tiles.below(top) };
            // SAFETY: these are some of the tiles' rows, with room for their masks by this function's contract. The
            // scan writes each mask before the slice is made.
            unsafe {
                (self.scan)(&Masked::new(&tiles, bases, masks, 0));
                std::slice::from_raw_parts(masks.cast::<u64>(), count * words)
            }
        };
        let found = |masks: &[u64]| masks.iter().map(|mask| mask.count_ones() as usize).sum::<usize>();
        let count = tiles.count.min(SAMPLE);
        let middle = tiles.count.saturating_sub(SAMPLE) / 2;
        // SAFETY: `Skipper::new` accepts only packed weights, and has noted their length.
        let has_finite_weights = || unsafe { is_finite(bases.0[B], self.dtype, self.packed_len) };
        let is_mostly_nonzero = 5 * found(scan(middle, 1)) > 4 * elements;
        if is_mostly_nonzero || !has_finite_weights() {
            return Skipping::Nothing;
        }
        let sample = scan(middle, count);
        let union =
            |word: usize| sample[word..].iter().step_by(words).take(self.height).fold(0, |any, mask| any | mask);
        let in_any_row: usize = (0..words).map(|word| union(word).count_ones() as usize).sum();
        // Half cycles for a row. The end of a word is a mispredicted branch, and a lone row is bound by its loads.
        let dense = elements * self.vectors;
        let by_tile = if count < SAMPLE {
            dense
        } else {
            in_any_row * self.vectors + words * self.panels * (6 + 60 / self.height)
        };
        let by_row = found(sample) / count * (self.vectors + self.passes) * 17 / 16 + words * (28 + 52 * self.passes);
        if by_row < by_tile.min(dense) {
            scan(0, tiles.count);
            Skipping::ByRow
        } else if by_tile < dense {
            Skipping::ByTile
        } else {
            Skipping::Nothing
        }
    }
}

/// Which zeros a product skips.
#[derive(Clone, Copy, PartialEq)]
pub enum Skipping {
    Nothing,
    /// Those that all the rows of a tile have, as neighbouring pixels often do.
    ByTile,
    /// All. The masks have been written.
    ByRow,
}

/// Where a row of `a` starts.
///
/// # Safety
/// The tiles have the row.
#[inline(always)]
unsafe fn row_of<T>(tiles: &Tiles, a: *mut T, row: usize) -> *mut T {
    a.wrapping_byte_offset(if tiles.rows.is_null() {
        row as isize * tiles.strides[A]
    } else {
        // SAFETY: `Blocked::walk` fills the table for each row of the tiles.
        unsafe { *tiles.rows.add(row) }
    })
}

/// Writes the masks.
struct MaskScan;

impl Routine for MaskScan {
    type Args = Masked;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, Masked { call: TileArgs(tiles, bases), masks, .. }: &Masked) {
        // SAFETY: `Skipper::choose` passes tiles that describe elements of `a`, with room for their masks.
        // `Skipper::new` accepts only runs with no gaps.
        unsafe {
            let tiles = **tiles;
            let mut masks = *masks;
            for row in 0..tiles.count {
                let row = [row_of(&tiles, bases.at::<T>(A, tiles.starts[A]), row)];
                for &run in &*tiles.runs {
                    for first in (0..tiles.run.div_ceil(WORD)).map(|word| word * WORD) {
                        *masks =
                            nonzeros::<S, T, 1>(simd, &row, run + (first * size_of::<T>()) as isize, tiles.run - first);
                        masks = masks.add(1);
                    }
                }
            }
        }
    }
}

/// `WIDTH` vectors in one or two packed panels, each `PANEL` wide. A pair halves the cost of finding the elements.
struct SparseRows<const WIDTH: usize, const PANEL: usize>;

impl<const WIDTH: usize, const PANEL: usize> Routine for SparseRows<WIDTH, PANEL> {
    type Args = Masked;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, Masked { call: TileArgs(tiles, bases), masks, apart, .. }: &Masked) {
        let pitch = PANEL * lanes::<S, T>();
        let sets = if WIDTH > PANEL {
            1
        } else if WIDTH > 2 {
            2
        } else {
            4
        };
        let slab = SLAB_BYTES / (WORD * WIDTH * size_of::<Vector<S, T>>());
        // SAFETY: `Blocked::walk` passes tiles that describe elements of the operands, and the scan sets bits only for
        // elements of the runs.
        unsafe {
            let tiles = **tiles;
            let bases = *bases;
            let masks = *masks;
            let apart = *apart;
            let start = |operand: usize| bases.at::<T>(operand, tiles.starts[operand]);
            let part = simd.part::<T>(tiles.tail);
            let whole = tiles.tail == lanes::<S, T>();
            let in_run = tiles.run.div_ceil(WORD);
            let words = tiles.runs.len() * in_run;
            let weights =
                |word: usize| start(B).wrapping_add((word / in_run * tiles.run + word % in_run * WORD) * pitch);
            let lines = (slab * WORD * tiles.ahead / 64).div_ceil(tiles.count).min(16);
            for first in (0..words).step_by(slab) {
                let count = slab.min(words - first);
                let mut places = [(0, start(B)); 16];
                for word in first..first + count {
                    places[word - first] = (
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
                    // The rows divide the prefetch of the slab that follows.
                    for _ in 0..lines {
                        for panel in 0..WIDTH / PANEL {
                            prefetch(next.wrapping_add(panel * apart));
                        }
                        next = next.wrapping_byte_add(64);
                    }
                    let a = row_of(&tiles, start(A), row);
                    for word in 0..count {
                        let (offset, b) = *places.get_unchecked(word);
                        let a = a.wrapping_byte_offset(offset);
                        let mut mask = *masks.add(row * words + first + word);
                        'word: loop {
                            for set in 0..sets {
                                if mask == 0 {
                                    break 'word;
                                }
                                let at = mask.trailing_zeros() as usize;
                                mask &= mask - 1;
                                let factor = simd.splat(*a.add(at));
                                let weights = b.add(at * pitch);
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
        if const { WIDTH <= widths(S::REGISTERS).1 } { Some(S::call::<SparseRows<WIDTH, WIDTH>, T>) } else { None }
    }
    with_simd!(level, dtype, S, T => {
        [of::<S, T, 2>, of::<S, T, 3>, of::<S, T, 4>, of::<S, T, 5>, of::<S, T, 6>].get(width.wrapping_sub(2))?()
    })
}

fn pair_routine(level: SimdLevel, dtype: DType) -> unsafe fn(&Masked) {
    fn of<S: Isa, T: Float>() -> unsafe fn(&Masked) {
        if const { widths(S::REGISTERS).0 == 4 } {
            S::call::<SparseRows<8, 4>, T>
        } else {
            S::call::<SparseRows<6, 3>, T>
        }
    }
    with_simd!(level, dtype, S, T => of::<S, T>())
}
