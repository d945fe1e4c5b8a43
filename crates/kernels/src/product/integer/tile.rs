//! The innermost loop of an integer product: a few rows of bytes times a panel of words, summed exactly in int32.
//!
//! One loop serves every processor. They differ only in their [`Dot`].

use super::super::narrow::WIDTH;
use crate::simd::prefetch;
use runtime::SimdLevel;

/// Staged rows times neighbouring panels of one width.
pub struct IntegerTiles {
    pub rows: usize,
    pub a: *const u8,
    /// The bytes from row to row of `a`.
    pub pitch: usize,
    /// The bytes from a row to its second plane.
    pub plane: usize,
    pub panels: usize,
    pub b: *const u32,
    /// The words along the inner axis.
    pub words: usize,
    pub sums: *mut i32,
    /// The elements from row to row of the sums.
    pub sums_pitch: usize,
    pub prefetch: Prefetch,
}

/// The cache lines that the next call will need.
#[derive(Clone, Copy)]
pub struct Prefetch {
    pub first: *const u8,
    pub step: isize,
    /// How many tiles ask for one with each word.
    pub tiles: usize,
}

/// Sums of four products of bytes, for each column of a vector.
trait Dot {
    /// An int32 for each column, or four signed weights.
    type Vector: Copy;
    /// Four bytes of a row, as `add` takes them.
    type Row: Copy;
    /// The rows of a tile.
    const HEIGHT: usize;
    /// Whether the bytes of a row are unsigned, and so 128 more than the signed codes.
    const IS_UNSIGNED: bool;
    /// Rewrites a staged row, which zeros fill up to a multiple of 32 bytes, as two planes that far apart. It gives
    /// what each of the row's sums will lack.
    const SPLIT: Option<RowSplit> = None;

    /// # Safety
    /// The processor has the instructions, and the bytes are readable in each plane.
    unsafe fn row(bytes: *const u8, plane: usize) -> Self::Row;

    /// # Safety
    /// The processor has the instructions.
    unsafe fn add(sums: Self::Vector, row: Self::Row, weights: Self::Vector) -> Self::Vector;

    /// [`tiles`], compiled with the instructions.
    ///
    /// # Safety
    /// As for [`tiles`].
    unsafe fn call<const VECTORS: usize>(work: &IntegerTiles);
}

/// It takes the row, the count of its bytes and the distance to the second plane.
pub type RowSplit = unsafe fn(*mut u8, usize, usize) -> i32;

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
    let &IntegerTiles { pitch, plane, words, sums_pitch, .. } = work;
    // SAFETY: the rows, the panel and their sums are valid by this function's contract. A vector is plain integers.
    unsafe {
        let a = work.a.add(top * pitch);
        let mut sums: [[D::Vector; VECTORS]; ROWS] = std::mem::zeroed();
        for word in 0..words {
            let weights = b.add(word).read_unaligned();
            for r in 0..ROWS {
                let row = D::row(a.add(r * pitch + 4 * word), plane);
                for v in 0..VECTORS {
                    sums[r][v] = D::add(sums[r][v], row, weights[v]);
                }
            }
            if ROWS > 1 {
                prefetch(next);
                next = next.wrapping_offset(step);
            }
        }
        for r in 0..ROWS {
            to.add((top + r) * sums_pitch).cast::<[D::Vector; VECTORS]>().write_unaligned(sums[r]);
        }
    }
}

/// # Safety
/// The processor has the instructions, and the addresses in `work` are valid for its sizes.
#[inline(always)]
unsafe fn tiles<D: Dot, const VECTORS: usize>(work: &IntegerTiles) {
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

/// Defines a [`Dot`] from how it reads a row's four bytes, and how it adds their products.
macro_rules! dot {
    (
        $(#[$attribute:meta])* $name:ident $(with $features:literal)?,
        $vector:ty, $row:ty, height $height:literal, unsigned $is_unsigned:literal, $(split $split:ident,)?
        |$bytes:ident, $plane:pat_param| $read:expr,
        |$sums:ident, $x:pat_param, $weights:ident| $add:expr
    ) => {
        $(#[$attribute])*
        pub struct $name;

        impl Dot for $name {
            type Vector = $vector;
            type Row = $row;
            const HEIGHT: usize = $height;
            const IS_UNSIGNED: bool = $is_unsigned;
            $(const SPLIT: Option<RowSplit> = Some($split);)?

            #[inline(always)]
            unsafe fn row($bytes: *const u8, $plane: usize) -> $row {
                // SAFETY: the processor has the instructions and the bytes are readable, by this function's contract.
                unsafe { $read }
            }

            #[inline(always)]
            #[allow(unused_unsafe, reason = "plain code needs no instructions")]
            unsafe fn add($sums: $vector, $x: $row, $weights: $vector) -> $vector {
                // SAFETY: the processor has the instructions, by this function's contract.
                unsafe { $add }
            }

            $(#[target_feature(enable = $features)])?
            unsafe fn call<const VECTORS: usize>(work: &IntegerTiles) {
                // SAFETY: `tiles` has the contract of this function.
                unsafe { tiles::<Self, VECTORS>(work) }
            }
        }
    };
}

/// # Safety
/// Four bytes are readable.
#[inline(always)]
unsafe fn word(bytes: *const u8) -> i32 {
    // SAFETY: they are readable, by this function's contract.
    unsafe { bytes.cast::<i32>().read_unaligned() }
}

#[cfg(target_arch = "x86_64")]
mod dots {
    use std::arch::x86_64::*;

    use super::*;

    dot! {
        /// The even and the odd bytes are widened apart, and multiplied as int16.
        Sse2, __m128i, [__m128i; 2], height 2, unsigned true,
        |bytes, _| [_mm_set1_epi32(word(bytes) & 0x00ff_00ff), _mm_set1_epi32((word(bytes) >> 8) & 0x00ff_00ff)],
        |sums, [even, odd], weights| {
            let even = _mm_madd_epi16(even, _mm_srai_epi16::<8>(_mm_slli_epi16::<8>(weights)));
            let odd = _mm_madd_epi16(odd, _mm_srai_epi16::<8>(weights));
            _mm_add_epi32(sums, _mm_add_epi32(even, odd))
        }
    }

    dot! {
        /// The instruction that multiplies bytes saturates a sum of two products at int16, which a code of at most 128
        /// cannot pass. So it takes magnitudes, and a negative code complements its weights: `|x| * !w` is `x * w - |x|`.
        Avx2 with "avx2", __m256i, [__m256i; 2], height 2, unsigned false, split magnitudes_and_signs,
        |bytes, plane| [_mm256_set1_epi32(word(bytes)), _mm256_set1_epi32(word(bytes.add(plane)))],
        |sums, [magnitudes, signs], weights| {
            let pairs = _mm256_maddubs_epi16(magnitudes, _mm256_xor_si256(weights, signs));
            _mm256_add_epi32(sums, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)))
        }
    }

    dot! {
        AvxVnni with "avx2,avxvnni", __m256i, __m256i, height 2, unsigned true,
        |bytes, _| _mm256_set1_epi32(word(bytes)),
        |sums, row, weights| _mm256_dpbusd_avx_epi32(sums, row, weights)
    }

    dot! {
        Avx512Vnni with "avx512f,avx512vnni", __m512i, __m512i, height 6, unsigned true,
        |bytes, _| _mm512_set1_epi32(word(bytes)),
        |sums, row, weights| _mm512_dpbusd_epi32(sums, row, weights)
    }

    /// # Safety
    /// The processor has AVX2, and both planes have `len` bytes and those up to the next multiple of 32.
    #[target_feature(enable = "avx2")]
    unsafe fn magnitudes_and_signs(row: *mut u8, len: usize, plane: usize) -> i32 {
        let zero = _mm256_setzero_si256();
        let mut lacking = zero;
        for at in (0..len).step_by(32) {
            // SAFETY: the planes have these bytes, by this function's contract.
            unsafe {
                let codes = _mm256_loadu_si256(row.add(at).cast());
                let magnitudes = _mm256_abs_epi8(codes);
                let signs = _mm256_cmpgt_epi8(zero, codes);
                _mm256_storeu_si256(row.add(at).cast(), magnitudes);
                _mm256_storeu_si256(row.add(plane + at).cast(), signs);
                lacking = _mm256_add_epi32(lacking, _mm256_sad_epu8(_mm256_and_si256(magnitudes, signs), zero));
            }
        }
        let halves = _mm_add_epi32(_mm256_castsi256_si128(lacking), _mm256_extracti128_si256::<1>(lacking));
        _mm_cvtsi128_si32(_mm_add_epi32(halves, _mm_unpackhi_epi64(halves, halves)))
    }

    pub fn choose(level: SimdLevel) -> DotKernel {
        match level {
            SimdLevel::Avx512 => DotKernel::of::<Avx512Vnni>(),
            SimdLevel::Avx2 if is_x86_feature_detected!("avxvnni") => DotKernel::of::<AvxVnni>(),
            SimdLevel::Avx2 => DotKernel::of::<Avx2>(),
            _ => DotKernel::of::<Sse2>(),
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod dots {
    use std::arch::aarch64::*;

    use super::*;

    dot! {
        Neon, int32x4_t, int8x16_t, height 2, unsigned false,
        |bytes, _| vreinterpretq_s8_s32(vdupq_n_s32(word(bytes))),
        |sums, row, weights| {
            let weights = vreinterpretq_s8_s32(weights);
            let low = vpaddlq_s16(vmull_s8(vget_low_s8(row), vget_low_s8(weights)));
            let high = vpaddlq_s16(vmull_high_s8(row, weights));
            vaddq_s32(sums, vpaddq_s32(low, high))
        }
    }

    dot! {
        DotProduct with "dotprod", int32x4_t, int32x4_t, height 6, unsigned false,
        |bytes, _| vdupq_n_s32(word(bytes)),
        |sums, row, weights| signed_dot(sums, row, weights)
    }

    /// The instruction has no stable intrinsic.
    #[target_feature(enable = "dotprod")]
    #[inline]
    fn signed_dot(mut sums: int32x4_t, row: int32x4_t, weights: int32x4_t) -> int32x4_t {
        // SAFETY: the processor has the instruction, which touches only these registers.
        unsafe {
            std::arch::asm!(
                "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
                inout(vreg) sums, in(vreg) row, in(vreg) weights,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        sums
    }

    pub fn choose(level: SimdLevel) -> DotKernel {
        let has_dots = level == SimdLevel::Neon && std::arch::is_aarch64_feature_detected!("dotprod");
        if has_dots { DotKernel::of::<DotProduct>() } else { DotKernel::of::<Neon>() }
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod dots {
    use super::*;

    dot! {
        Plain, [i32; 4], i32, height 2, unsigned false,
        |bytes, _| word(bytes),
        |sums, row, weights| std::array::from_fn(|lane| {
            let product = |byte: u32| i32::from((row >> (8 * byte)) as i8) * i32::from((weights[lane] >> (8 * byte)) as i8);
            sums[lane].wrapping_add((0..4).map(product).sum())
        })
    }

    pub fn choose(_: SimdLevel) -> DotKernel {
        DotKernel::of::<Plain>()
    }
}

/// A [`Dot`], as a step holds it.
#[derive(Clone, Copy)]
pub struct DotKernel {
    /// For panels of one vector, of two, and so on.
    pub tiles: [unsafe fn(&IntegerTiles); WIDTH],
    pub is_unsigned: bool,
    pub split: Option<RowSplit>,
}

impl DotKernel {
    /// The best that this processor has at one of its levels.
    pub fn new(level: SimdLevel) -> Self {
        dots::choose(level)
    }

    fn of<D: Dot>() -> Self {
        let tiles = [D::call::<1>, D::call::<2>, D::call::<3>, D::call::<4>];
        Self { tiles, is_unsigned: D::IS_UNSIGNED, split: D::SPLIT }
    }
}
