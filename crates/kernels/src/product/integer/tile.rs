//! The innermost loop of an integer product: a few rows of bytes times a panel of words, summed exactly in int32.
//!
//! One loop serves every processor. They differ only in their [`Dot`].

use super::super::narrow::WIDTH;
use super::stage::StagedRow;
use crate::simd::prefetch;

/// Staged rows times neighbouring panels of one width.
pub struct IntegerTiles {
    pub rows: usize,
    pub a: *const u8,
    /// The bytes from row to row of `a`. A second plane lies halfway.
    pub pitch: usize,
    pub panels: usize,
    pub b: *const u32,
    /// The words along the inner axis.
    pub words: usize,
    pub sums: *mut i32,
    /// The elements from row to row of the sums.
    pub sums_pitch: usize,
    pub prefetch: Prefetch,
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "only AVX2 has outliers"))]
    pub outliers: *const [Outlier],
}

/// The cache lines that the next call will need.
#[derive(Clone, Copy)]
pub struct Prefetch {
    pub first: *const u8,
    pub step: isize,
    /// How many tiles ask for one with each word.
    pub tiles: usize,
}

/// A word that was taken out of a staged row, to be multiplied on its own.
#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "only AVX2 has outliers"))]
pub struct Outlier {
    pub row: u32,
    pub word: u32,
    /// The first and the third code, and then the other two.
    pub codes: [[i16; 2]; 2],
}

/// Unsigned rows that a kernel rewrites before its tiles read them.
#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "only AVX2 rewrites rows"))]
pub struct Preparation {
    pub rows: *mut [StagedRow],
    /// Each row has two planes, of `len` bytes and those up to the next multiple of 32.
    pub bytes: *mut u8,
    pub pitch: usize,
    pub len: usize,
    /// The vectors of columns that the rows will meet.
    pub vectors: usize,
    /// It has room for every word.
    pub outliers: *mut Outlier,
}

/// For panels of one vector, of two, and so on.
pub type TileRoutines = [unsafe fn(&IntegerTiles); WIDTH];

/// It gives the tiles for the rows that it has rewritten, and the count of outliers.
pub type Preparer = unsafe fn(&Preparation) -> (TileRoutines, usize);

/// What a processor multiplies bytes with.
#[derive(Clone, Copy)]
pub struct DotKernel {
    pub tiles: TileRoutines,
    /// Whether the staged bytes are unsigned, and so 128 more than the signed codes.
    pub has_unsigned_rows: bool,
    /// The same for the packed weights.
    pub has_unsigned_weights: bool,
    pub prepare: Option<Preparer>,
}

impl DotKernel {
    /// One whose tiles read staged rows as they are, and signed weights.
    pub fn plain<D: Dot>(has_unsigned_rows: bool) -> Self {
        Self { tiles: D::TILES, has_unsigned_rows, has_unsigned_weights: false, prepare: None }
    }
}

/// Sums of four products of bytes, for each column of a vector.
pub trait Dot: Sized {
    /// An int32 for each column, or four weights.
    type Vector: Copy;
    /// Four bytes of a row, as `add` takes them.
    type Row: Copy;
    /// The rows of a tile: 2 or 6.
    const HEIGHT: usize;
    /// If it is more than one, `add` gives partial sums, which take so many words before they `settle`.
    const DEPTH: usize = 1;
    const TILES: TileRoutines = [Self::call::<1>, Self::call::<2>, Self::call::<3>, Self::call::<4>];

    /// # Safety
    /// The processor has the instructions, and the bytes are readable in each plane.
    unsafe fn row(bytes: *const u8, plane: usize) -> Self::Row;

    /// # Safety
    /// The processor has the instructions.
    unsafe fn add(sums: Self::Vector, row: Self::Row, weights: Self::Vector) -> Self::Vector;

    /// # Safety
    /// The processor has the instructions.
    #[inline(always)]
    unsafe fn settle(sums: Self::Vector, _partial: Self::Vector) -> Self::Vector {
        sums
    }

    /// [`tiles`], compiled with the instructions.
    ///
    /// # Safety
    /// As for [`tiles`].
    unsafe fn call<const VECTORS: usize>(work: &IntegerTiles);
}

/// # Safety
/// The processor has the instructions, and `work` has these rows and the panel `b`.
#[inline(always)]
unsafe fn tile<D: Dot, const ROWS: usize, const VECTORS: usize>(
    work: &IntegerTiles,
    top: usize,
    b: *const [D::Vector; VECTORS],
    to: *mut i32,
    (mut next, step): (*const u8, isize),
) {
    let &IntegerTiles { pitch, words, sums_pitch, .. } = work;
    // SAFETY: the rows, the panel and their sums are valid by this function's contract. A vector is plain integers.
    unsafe {
        let a = work.a.add(top * pitch);
        let zeros: [[D::Vector; VECTORS]; ROWS] = std::mem::zeroed();
        let row_of_sums = |r: usize| to.add((top + r) * sums_pitch).cast::<[D::Vector; VECTORS]>();
        macro_rules! sums_of {
            ($first:expr, $count:expr) => {{
                let mut sums = zeros;
                for word in (0..$count).map(|number| $first + number) {
                    let weights = b.add(word).read_unaligned();
                    for r in 0..ROWS {
                        let row = D::row(a.add(r * pitch + 4 * word), pitch / 2);
                        for v in 0..VECTORS {
                            sums[r][v] = D::add(sums[r][v], row, weights[v]);
                        }
                    }
                    if ROWS > 1 {
                        prefetch(next);
                        next = next.wrapping_offset(step);
                    }
                }
                sums
            }};
        }
        // Partial sums take the registers, so the whole ones stay in memory.
        macro_rules! settle {
            ($partial:expr) => {{
                let partial = $partial;
                for r in 0..ROWS {
                    for v in 0..VECTORS {
                        let sum = row_of_sums(r).cast::<D::Vector>().add(v);
                        sum.write_unaligned(D::settle(sum.read_unaligned(), partial[r][v]));
                    }
                }
            }};
        }
        let first = if D::DEPTH == 1 { sums_of!(0, words) } else { zeros };
        for r in 0..ROWS {
            row_of_sums(r).write_unaligned(first[r]);
        }
        if D::DEPTH > 1 {
            for group in 0..words / D::DEPTH {
                settle!(sums_of!(group * D::DEPTH, D::DEPTH));
            }
            let rest = words % D::DEPTH;
            if rest > 0 {
                settle!(sums_of!(words - rest, rest));
            }
        }
    }
}

/// # Safety
/// The processor has the instructions, and the addresses in `work` are valid for its sizes.
#[inline(always)]
pub unsafe fn tiles<D: Dot, const VECTORS: usize>(work: &IntegerTiles) {
    let Prefetch { first, step, tiles: prefetching } = work.prefetch;
    for panel in 0..work.panels {
        // SAFETY: the loops stay within the panels and the rows, which are valid by this function's contract.
        unsafe {
            let b = work.b.cast::<[D::Vector; VECTORS]>().add(panel * work.words);
            let to = work.sums.cast::<[D::Vector; VECTORS]>().add(panel).cast();
            let mut top = 0;
            let mut number = 0;
            while top < work.rows {
                let next = first.wrapping_offset((number * work.words) as isize * step);
                let ahead = if number < prefetching { (next, step) } else { (work.a, 0) };
                if const { D::HEIGHT >= 6 } && work.rows - top >= 6 {
                    tile::<D, 6, VECTORS>(work, top, b, to, ahead);
                    top += 6;
                } else if work.rows - top >= 2 {
                    tile::<D, 2, VECTORS>(work, top, b, to, ahead);
                    top += 2;
                } else {
                    tile::<D, 1, VECTORS>(work, top, b, to, ahead);
                    top += 1;
                }
                number += 1;
            }
        }
    }
}

/// # Safety
/// Four bytes are readable.
#[inline(always)]
pub unsafe fn word(bytes: *const u8) -> i32 {
    // SAFETY: they are readable, by this function's contract.
    unsafe { bytes.cast::<i32>().read_unaligned() }
}
