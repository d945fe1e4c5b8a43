//! Each processor's way to sum products of bytes. That of AVX2 needs more, and has a module of its own.

use super::tile::{Dot, DotKernel, IntegerTiles, tiles, word};
use runtime::SimdLevel;

/// Defines a [`Dot`] from how it reads a row's four bytes, and how it adds their products.
macro_rules! dot {
    (
        $(#[$attribute:meta])* $name:ident $(with $features:literal)?, $vector:ty, $row:ty, height $height:literal,
        |$bytes:ident $(, $plane:ident)?| $read:expr,
        |$sums:ident, $x:pat_param, $weights:ident| $add:expr
    ) => {
        $(#[$attribute])*
        struct $name;

        impl Dot for $name {
            type Vector = $vector;
            type Row = $row;
            const HEIGHT: usize = $height;

            #[inline(always)]
            unsafe fn row($bytes: *const u8, _plane: usize) -> $row {
                $(let $plane = _plane;)?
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

#[cfg(target_arch = "x86_64")]
pub(super) use dot;

/// The best that this processor has at one of its levels.
pub fn dot_kernel(level: SimdLevel) -> DotKernel {
    native::choose(level)
}

#[cfg(target_arch = "x86_64")]
mod native {
    use std::arch::x86_64::*;

    use super::*;

    dot! {
        /// The even and the odd bytes are widened apart, and multiplied as int16.
        Sse2, __m128i, [__m128i; 2], height 2,
        |bytes| [_mm_set1_epi32(word(bytes) & 0x00ff_00ff), _mm_set1_epi32((word(bytes) >> 8) & 0x00ff_00ff)],
        |sums, [even, odd], weights| {
            let even = _mm_madd_epi16(even, _mm_srai_epi16::<8>(_mm_slli_epi16::<8>(weights)));
            let odd = _mm_madd_epi16(odd, _mm_srai_epi16::<8>(weights));
            _mm_add_epi32(sums, _mm_add_epi32(even, odd))
        }
    }

    dot! {
        AvxVnni with "avx2,avxvnni", __m256i, __m256i, height 2,
        |bytes| _mm256_set1_epi32(word(bytes)),
        |sums, row, weights| _mm256_dpbusd_avx_epi32(sums, row, weights)
    }

    dot! {
        Avx512Vnni with "avx512f,avx512vnni", __m512i, __m512i, height 6,
        |bytes| _mm512_set1_epi32(word(bytes)),
        |sums, row, weights| _mm512_dpbusd_epi32(sums, row, weights)
    }

    pub fn choose(level: SimdLevel) -> DotKernel {
        match level {
            SimdLevel::Avx512 => DotKernel::plain::<Avx512Vnni>(true),
            SimdLevel::Avx2 if is_x86_feature_detected!("avxvnni") => DotKernel::plain::<AvxVnni>(true),
            SimdLevel::Avx2 => super::super::avx2::KERNEL,
            _ => DotKernel::plain::<Sse2>(true),
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod native {
    use std::arch::aarch64::*;

    use super::*;

    dot! {
        Neon, int32x4_t, int8x16_t, height 2,
        |bytes| vreinterpretq_s8_s32(vdupq_n_s32(word(bytes))),
        |sums, row, weights| {
            let weights = vreinterpretq_s8_s32(weights);
            let low = vpaddlq_s16(vmull_s8(vget_low_s8(row), vget_low_s8(weights)));
            let high = vpaddlq_s16(vmull_high_s8(row, weights));
            vaddq_s32(sums, vpaddq_s32(low, high))
        }
    }

    dot! {
        DotProduct with "dotprod", int32x4_t, int32x4_t, height 6,
        |bytes| vdupq_n_s32(word(bytes)),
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
        if has_dots { DotKernel::plain::<DotProduct>(false) } else { DotKernel::plain::<Neon>(false) }
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod native {
    use super::*;

    dot! {
        Plain, [i32; 4], i32, height 2,
        |bytes| word(bytes),
        |sums, row, weights| std::array::from_fn(|lane| {
            let product = |byte: u32| i32::from((row >> (8 * byte)) as i8) * i32::from((weights[lane] >> (8 * byte)) as i8);
            sums[lane].wrapping_add((0..4).map(product).sum())
        })
    }

    pub fn choose(_: SimdLevel) -> DotKernel {
        DotKernel::plain::<Plain>(false)
    }
}
