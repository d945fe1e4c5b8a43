//! Exact sums from AVX2's product of bytes, which adds each two products in a saturating int16.
//!
//! The weights are unsigned, so at most 255, and a row is centred near its zero point. An int16 then holds any products
//! whose positive codes sum to less than 128, and whose negative ones do too. Most codes of a network are small enough for
//! that, and often for the products of several words. A word that is not is an outlier: it is taken out of its row, and
//! multiplied as int16. Rows with many outliers take a slower way that needs no bound. The results are the same.

use std::arch::x86_64::*;

use super::dots::dot;
use super::tile::{Dot, DotKernel, IntegerTiles, Outlier, Preparation, TileRoutines, tiles, word};

pub const KERNEL: DotKernel =
    DotKernel { tiles: Unbounded::TILES, has_unsigned_rows: true, has_unsigned_weights: true, prepare: Some(prepare) };

const CHUNK: usize = size_of::<__m256i>();

/// Hundredths of a cycle for one vector and one word: with no bound, and for an outlier.
const UNBOUNDED_COST: usize = 130;
const OUTLIER_COST: usize = 220;

/// Hundredths of a cycle to list an outlier, and to test a word for each doubling of the depth.
const LISTING_COST: usize = 3500;
const TESTING_COST: usize = 40;

/// A product of fewer vectors of columns, or of fewer vectors times words in all, would not repay the choice.
const LEAST_VECTORS: usize = 3;
const LEAST_WORK: usize = 2048;

/// Each count of words that may share an int16, with its cost and its tiles.
const DEPTHS: [(usize, usize, TileRoutines); 3] =
    [(1, 112, Bounded::<1>::TILES), (2, 100, Bounded::<2>::TILES), (4, 80, Bounded::<4>::TILES)];

dot! {
    /// The planes have the codes' magnitudes, which are at most 128, and what makes a weight signed and, for a negative
    /// code, complements it: `|x| * !w` is `x * w - |x|`.
    Unbounded with "avx2", __m256i, [__m256i; 2], height 2,
    |bytes, plane| [_mm256_set1_epi32(word(bytes)), _mm256_set1_epi32(word(bytes.add(plane)))],
    |sums, [magnitudes, flips], weights| {
        Bounded::<1>::settle(sums, _mm256_maddubs_epi16(magnitudes, _mm256_xor_si256(weights, flips)))
    }
}

struct Bounded<const DEPTH: usize>;

impl<const DEPTH: usize> Dot for Bounded<DEPTH> {
    type Vector = __m256i;
    type Row = __m256i;
    const HEIGHT: usize = 2;
    const DEPTH: usize = DEPTH;

    #[inline(always)]
    unsafe fn row(bytes: *const u8, _: usize) -> __m256i {
        // SAFETY: the processor has the instructions and the bytes are readable, by this function's contract.
        unsafe { _mm256_set1_epi32(word(bytes)) }
    }

    #[inline(always)]
    unsafe fn add(sums: __m256i, row: __m256i, weights: __m256i) -> __m256i {
        // SAFETY: the processor has the instructions, by this function's contract.
        unsafe {
            let pairs = _mm256_maddubs_epi16(weights, row);
            in_order(if DEPTH == 1 { Self::settle(sums, pairs) } else { _mm256_add_epi16(sums, pairs) })
        }
    }

    #[inline(always)]
    unsafe fn settle(sums: __m256i, partial: __m256i) -> __m256i {
        // SAFETY: the processor has the instructions, by this function's contract.
        unsafe { _mm256_add_epi32(sums, _mm256_madd_epi16(partial, _mm256_set1_epi16(1))) }
    }

    #[target_feature(enable = "avx2")]
    unsafe fn call<const VECTORS: usize>(work: &IntegerTiles) {
        // SAFETY: both have the contract of this function.
        unsafe {
            tiles::<Self, VECTORS>(work);
            add_outliers::<VECTORS>(work);
        }
    }
}

/// The same vector, as something that the compiler cannot regroup. Sums in another order would need more registers.
#[target_feature(enable = "avx2")]
#[inline]
fn in_order(mut value: __m256i) -> __m256i {
    // SAFETY: it has no instruction.
    unsafe { std::arch::asm!("/* {0} */", inout(ymm_reg) value, options(nomem, nostack, preserves_flags)) };
    value
}

/// # Safety
/// As for [`tiles`], and the outliers are of these rows and words.
#[target_feature(enable = "avx2")]
unsafe fn add_outliers<const VECTORS: usize>(work: &IntegerTiles) {
    // SAFETY: each outlier names a word of each panel and a row of the sums, by this function's contract.
    unsafe {
        for outlier in &*work.outliers {
            let [even, odd] = outlier.codes.map(bytemuck::cast::<_, i32>);
            let mut weights = work.b.cast::<__m256i>().add(outlier.word as usize * VECTORS);
            let mut sums = work.sums.add(outlier.row as usize * work.sums_pitch).cast::<__m256i>();
            for _ in 0..work.panels {
                for v in 0..VECTORS {
                    let all = weights.add(v).read_unaligned();
                    let even =
                        _mm256_madd_epi16(_mm256_set1_epi32(even), _mm256_and_si256(all, _mm256_set1_epi16(0xff)));
                    let odd = _mm256_madd_epi16(_mm256_set1_epi32(odd), _mm256_srli_epi16::<8>(all));
                    let sum = _mm256_add_epi32(sums.add(v).read_unaligned(), _mm256_add_epi32(even, odd));
                    sums.add(v).write_unaligned(sum);
                }
                weights = weights.wrapping_add(work.words * VECTORS);
                sums = sums.add(VECTORS);
            }
        }
    }
}

/// The code that a row is centred on. It is far enough from both ends for a run of either to be no outlier.
fn centre_of(zero: i32, depth: usize) -> u8 {
    let margin = 127 >> depth.ilog2() >> 1;
    zero.clamp(margin, 255 - margin) as u8
}

/// All ones in each word that may stay. A word stays if it and those after it in its group are within the bounds, so
/// whatever stays of a group is.
#[target_feature(enable = "avx2")]
#[inline]
fn staying(codes: __m256i, centre: __m256i, depth: usize) -> __m256i {
    let sums = |magnitudes: __m256i| {
        let mut sums = _mm256_maddubs_epi16(magnitudes, _mm256_set1_epi8(1));
        if depth >= 2 {
            sums = _mm256_add_epi16(sums, _mm256_srli_epi64::<32>(sums));
        }
        if depth >= 4 {
            sums = _mm256_add_epi16(
                sums,
                _mm256_unpackhi_epi64(_mm256_shuffle_epi32::<0xaa>(sums), _mm256_setzero_si256()),
            );
        }
        sums
    };
    let either = _mm256_or_si256(sums(_mm256_subs_epu8(codes, centre)), sums(_mm256_subs_epu8(centre, codes)));
    _mm256_cmpeq_epi32(_mm256_srli_epi16::<7>(either), _mm256_setzero_si256())
}

/// A bit for each word that may not stay.
#[target_feature(enable = "avx2")]
#[inline]
fn leaving(staying: __m256i) -> u8 {
    !(_mm256_movemask_ps(_mm256_castsi256_ps(staying)) as u8)
}

/// The sum of the results of `_mm256_sad_epu8`.
#[target_feature(enable = "avx2")]
#[inline]
fn total(sums: __m256i) -> i32 {
    let halves = _mm_add_epi32(_mm256_castsi256_si128(sums), _mm256_extracti128_si256::<1>(sums));
    _mm_cvtsi128_si32(_mm_add_epi32(halves, _mm_unpackhi_epi64(halves, halves)))
}

/// Reads the rows a chunk at a time.
#[derive(Clone, Copy)]
struct Chunks {
    count: usize,
    /// All ones in the bytes of the last chunk that are past the row.
    beyond: __m256i,
}

impl Chunks {
    #[target_feature(enable = "avx2")]
    #[inline]
    fn new(len: usize) -> Self {
        let places: __m256i = bytemuck::cast(std::array::from_fn::<u8, CHUNK, _>(|place| place as u8));
        Self {
            count: len.div_ceil(CHUNK),
            beyond: _mm256_cmpgt_epi8(places, _mm256_set1_epi8((len.wrapping_sub(1) % CHUNK) as i8)),
        }
    }

    /// One chunk, with `fill` past the row's end.
    ///
    /// # Safety
    /// The row has the chunk.
    #[target_feature(enable = "avx2")]
    #[inline]
    unsafe fn load(self, row: *const __m256i, number: usize, fill: __m256i) -> __m256i {
        // SAFETY: the row has the chunk, by this function's contract.
        let codes = unsafe { row.add(number).read_unaligned() };
        if number + 1 == self.count { _mm256_blendv_epi8(codes, fill, self.beyond) } else { codes }
    }
}

/// The position in [`DEPTHS`] that a sample of the rows shows to be the fastest, if any is faster than no bound.
///
/// # Safety
/// As for [`prepare`].
#[target_feature(enable = "avx2,popcnt")]
unsafe fn choose(work: &Preparation) -> Option<usize> {
    const WORDS: usize = CHUNK / 4;
    let chunks = Chunks::new(work.len);
    let rows = work.rows.len();
    let amount = rows * chunks.count * WORDS * work.vectors;
    if work.vectors < LEAST_VECTORS || amount < LEAST_WORK {
        return None;
    }
    let samples = (amount / 1024).min(32).next_power_of_two();
    let each = OUTLIER_COST + LISTING_COST / work.vectors;
    let testing = TESTING_COST / work.vectors;
    let mut best = None;
    let mut least = UNBOUNDED_COST;
    for (position, &(depth, tile_cost, _)) in DEPTHS.iter().enumerate() {
        let mut outliers = 0;
        for sample in 0..samples {
            let row = (sample * rows) >> samples.ilog2();
            // An odd multiple visits each place once, in another order than the rows.
            let number = (((sample * 5) & (samples - 1)) * chunks.count) >> samples.ilog2();
            // SAFETY: the row and the chunk are among those of `work`.
            unsafe {
                let centre = _mm256_set1_epi8(centre_of((*work.rows)[row].zero, depth) as i8);
                let codes = chunks.load(work.bytes.add(row * work.pitch).cast(), number, centre);
                outliers += leaving(staying(codes, centre, depth)).count_ones() as usize;
            }
        }
        let outlier_cost = (outliers * each / WORDS) >> samples.ilog2();
        let cost = tile_cost + outlier_cost + (position + 1) * testing;
        if cost < least {
            best = Some(position);
            least = cost;
        }
        // A greater depth has no fewer outliers.
        if outlier_cost + DEPTHS[DEPTHS.len() - 1].1 >= least {
            break;
        }
    }
    best
}

/// Centres the rows for [`Bounded`], and gives the count of outliers.
///
/// # Safety
/// As for [`prepare`].
#[target_feature(enable = "avx2,bmi1")]
unsafe fn bound<const DEPTH: usize>(work: &Preparation) -> usize {
    let chunks = Chunks::new(work.len);
    let mut next = work.outliers;
    // SAFETY: the loops stay within the rows, and there is room for each of their words as an outlier, by this
    // function's contract. A word past the row is the centre, and so stays.
    unsafe {
        for (number, row) in (*work.rows).iter_mut().enumerate() {
            let bytes = work.bytes.add(number * work.pitch).cast::<__m256i>();
            let middle = centre_of(row.zero, DEPTH);
            let centre = _mm256_set1_epi8(middle as i8);
            let mut sums = _mm256_setzero_si256();
            for chunk in 0..chunks.count {
                let codes = chunks.load(bytes, chunk, centre);
                let stays = staying(codes, centre, DEPTH);
                sums = _mm256_add_epi32(sums, _mm256_sad_epu8(codes, _mm256_setzero_si256()));
                let mut left = leaving(stays);
                while left != 0 {
                    let place = left.trailing_zeros();
                    let word = bytemuck::cast::<_, [[u8; 4]; CHUNK / 4]>(codes)[place as usize];
                    let [a, b, c, d] = word.map(|code| i16::from(code) - i16::from(middle));
                    next.write(Outlier {
                        row: number as u32,
                        word: (chunk * CHUNK / 4) as u32 + place,
                        codes: [[a, c], [b, d]],
                    });
                    next = next.add(1);
                    left &= left - 1;
                }
                bytes.add(chunk).write_unaligned(_mm256_and_si256(_mm256_sub_epi8(codes, centre), stays));
            }
            let centred = total(sums).wrapping_sub(i32::from(middle).wrapping_mul((chunks.count * CHUNK) as i32));
            row.zero -= i32::from(middle);
            // Each weight is 128 more than it stands for.
            row.lacking = centred.wrapping_mul(-128);
        }
        next.offset_from_unsigned(work.outliers)
    }
}

/// Writes the planes that [`Unbounded`] reads.
///
/// # Safety
/// As for [`prepare`].
#[target_feature(enable = "avx2")]
unsafe fn separate_signs(work: &Preparation) {
    let chunks = Chunks::new(work.len);
    let zero = _mm256_setzero_si256();
    let top = _mm256_set1_epi8(i8::MIN);
    // SAFETY: the loops stay within both planes of the rows, which are valid by this function's contract.
    unsafe {
        for (number, row) in (*work.rows).iter_mut().enumerate() {
            let bytes = work.bytes.add(number * work.pitch).cast::<__m256i>();
            let mut lacking = zero;
            for chunk in 0..chunks.count {
                let codes = _mm256_xor_si256(chunks.load(bytes, chunk, top), top);
                let magnitudes = _mm256_abs_epi8(codes);
                let negative = _mm256_cmpgt_epi8(zero, codes);
                bytes.add(chunk).write_unaligned(magnitudes);
                bytes.byte_add(work.pitch / 2).add(chunk).write_unaligned(_mm256_xor_si256(negative, top));
                lacking = _mm256_add_epi32(lacking, _mm256_sad_epu8(_mm256_and_si256(magnitudes, negative), zero));
            }
            row.zero -= 128;
            row.lacking = total(lacking);
        }
    }
}

/// # Safety
/// The processor has the level of AVX2, and the addresses in `work` are valid for its sizes.
unsafe fn prepare(work: &Preparation) -> (TileRoutines, usize) {
    // SAFETY: each has the contract of this function.
    unsafe {
        let Some(position) = choose(work) else {
            separate_signs(work);
            return (Unbounded::TILES, 0);
        };
        (DEPTHS[position].2, [bound::<1>, bound::<2>, bound::<4>][position](work))
    }
}
