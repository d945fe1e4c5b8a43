//! Conversions between a vector of float32 and the narrower numbers that memory holds.

#[cfg(target_arch = "x86_64")]
use std::{arch::x86_64::*, mem::transmute_copy};

use fearless_simd::prelude::*;
use half::slice::HalfFloatSliceExt;

use crate::simd::{Isa, lanes};
use base::tensor::{bf16, f16};

/// The lanes of the widest vector of float32.
pub const MOST_LANES: usize = 16;

/// A number that kernels compute with as float32.
pub trait Stored: Copy + Default {
    /// # Safety
    /// `from` has an element for each lane.
    unsafe fn widen<S: Isa>(simd: S, from: *const Self) -> S::f32s;

    /// Stores what a cast gives.
    ///
    /// # Safety
    /// `to` has room for an element for each lane.
    unsafe fn narrow<S: Isa>(simd: S, value: S::f32s, to: *mut Self);

    /// Stores the first `count` lanes.
    ///
    /// # Safety
    /// `to` has room for them.
    #[inline(always)]
    unsafe fn narrow_part<S: Isa>(simd: S, value: S::f32s, to: *mut Self, count: usize) {
        let mut all = [Self::default(); MOST_LANES];
        // SAFETY: the array has room for the widest vector, and `to` for `count` elements by this function's contract.
        unsafe {
            Self::narrow(simd, value, all.as_mut_ptr());
            to.copy_from_nonoverlapping(all.as_ptr(), count);
        }
    }
}

impl Stored for f16 {
    #[inline(always)]
    unsafe fn widen<S: Isa>(simd: S, from: *const Self) -> S::f32s {
        // SAFETY: only the level with these instructions has vectors of this width, and `simd` proves it. The elements
        // are readable by this function's contract.
        unsafe {
            match lanes::<S, f32>() {
                #[cfg(target_arch = "x86_64")]
                16 => transmute_copy(&_mm512_cvtph_ps(_mm256_loadu_si256(from.cast()))),
                #[cfg(target_arch = "x86_64")]
                8 => transmute_copy(&_mm256_cvtph_ps(_mm_loadu_si128(from.cast()))),
                len => {
                    let mut value = simd.splat(0f32);
                    std::slice::from_raw_parts(from, len).convert_to_f32_slice(value.as_mut_slice());
                    value
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn narrow<S: Isa>(_: S, value: S::f32s, to: *mut Self) {
        // SAFETY: as in `widen`.
        unsafe {
            match lanes::<S, f32>() {
                #[cfg(target_arch = "x86_64")]
                16 => {
                    _mm256_storeu_si256(to.cast(), _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(transmute_copy(&value)))
                }
                #[cfg(target_arch = "x86_64")]
                8 => _mm_storeu_si128(to.cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(transmute_copy(&value))),
                len => std::slice::from_raw_parts_mut(to, len).convert_from_f32_slice(value.as_slice()),
            }
        }
    }
}

impl Stored for bf16 {
    #[inline(always)]
    unsafe fn widen<S: Isa>(simd: S, from: *const Self) -> S::f32s {
        // SAFETY: as for float16.
        let bits: S::u32s = unsafe {
            match lanes::<S, f32>() {
                #[cfg(target_arch = "x86_64")]
                16 => transmute_copy(&_mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast()))),
                #[cfg(target_arch = "x86_64")]
                8 => transmute_copy(&_mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast()))),
                _ => SimdBase::from_fn(simd, |lane| (*from.add(lane)).to_bits().into()),
            }
        };
        (bits << 16).bitcast()
    }

    #[inline(always)]
    unsafe fn narrow<S: Isa>(_: S, value: S::f32s, to: *mut Self) {
        const QUIET: u32 = 1 << 22;
        let bits: S::u32s = value.bitcast();
        let nearest_even = bits + ((bits >> 16) & 1) + 0x7fff;
        let upper = value.is_nan().select(bits | QUIET, nearest_even) >> 16;
        let halves: S::u16s = upper.narrow(upper);
        // SAFETY: the first half of the vector has an element for each lane, for which `to` has room by this function's
        // contract.
        unsafe { to.copy_from_nonoverlapping(halves.as_slice().as_ptr().cast(), lanes::<S, f32>()) }
    }
}

/// `u8` or `i8`.
pub trait Byte: Copy + Default + Into<i32> {
    const IS_SIGNED: bool;

    /// # Safety
    /// `from` has an element for each lane.
    #[inline(always)]
    unsafe fn extend<S: Isa>(simd: S, from: *const Self) -> S::i32s {
        // SAFETY: as in float16's `widen`.
        unsafe {
            match (lanes::<S, f32>(), Self::IS_SIGNED) {
                #[cfg(target_arch = "x86_64")]
                (16, true) => transmute_copy(&_mm512_cvtepi8_epi32(_mm_loadu_si128(from.cast()))),
                #[cfg(target_arch = "x86_64")]
                (16, false) => transmute_copy(&_mm512_cvtepu8_epi32(_mm_loadu_si128(from.cast()))),
                #[cfg(target_arch = "x86_64")]
                (8, true) => transmute_copy(&_mm256_cvtepi8_epi32(_mm_loadl_epi64(from.cast()))),
                #[cfg(target_arch = "x86_64")]
                (8, false) => transmute_copy(&_mm256_cvtepu8_epi32(_mm_loadl_epi64(from.cast()))),
                _ => SimdBase::from_fn(simd, |lane| (*from.add(lane)).into()),
            }
        }
    }
}

impl Byte for u8 {
    const IS_SIGNED: bool = false;
}

impl Byte for i8 {
    const IS_SIGNED: bool = true;
}

/// Stores the low byte of each lane.
///
/// # Safety
/// `to` has room for a byte for each lane.
#[inline(always)]
pub unsafe fn store_low_bytes<S: Isa>(value: S::i32s, to: *mut u8) {
    // SAFETY: as in float16's `widen`.
    unsafe {
        match lanes::<S, f32>() {
            #[cfg(target_arch = "x86_64")]
            16 => _mm_storeu_si128(to.cast(), _mm512_cvtepi32_epi8(transmute_copy(&value))),
            #[cfg(target_arch = "x86_64")]
            8 => {
                let halves = _mm256_shuffle_epi8(transmute_copy(&value), _mm256_set1_epi32(0x0c08_0400));
                let joined = _mm_unpacklo_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256::<1>(halves));
                _mm_storel_epi64(to.cast(), joined);
            }
            len => (0..len).for_each(|lane| *to.add(lane) = value[lane] as u8),
        }
    }
}

/// As [`store_low_bytes`] for four vectors, whose lanes are within the range of an int16, or the least int32.
///
/// # Safety
/// `to` has room for a byte for each lane of them all.
#[inline(always)]
pub unsafe fn store_four_as_bytes<S: Isa>(values: [S::i32s; 4], to: *mut u8) {
    // SAFETY: as in float16's `widen`.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if lanes::<S, f32>() == 8 {
            let [a, b, c, d]: [__m256i; 4] = transmute_copy(&values);
            let low = _mm256_set1_epi16(0xff);
            let first = _mm256_and_si256(_mm256_packs_epi32(a, b), low);
            let second = _mm256_and_si256(_mm256_packs_epi32(c, d), low);
            let order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
            return _mm256_storeu_si256(
                to.cast(),
                _mm256_permutevar8x32_epi32(_mm256_packus_epi16(first, second), order),
            );
        }
        let [a, b, c, d] = values;
        to.cast::<S::i8s>().write_unaligned(a.narrow(b).narrow(c.narrow(d)));
    }
}

impl<T: Byte> Stored for T {
    #[inline(always)]
    unsafe fn widen<S: Isa>(simd: S, from: *const Self) -> S::f32s {
        // SAFETY: the elements are readable, by this function's contract.
        unsafe { T::extend(simd, from) }.to_float()
    }

    #[inline(always)]
    unsafe fn narrow<S: Isa>(simd: S, value: S::f32s, to: *mut Self) {
        // What an int32 cannot hold becomes its least value, whose low byte is zero.
        let fitting = value.abs().simd_lt(-(i32::MIN as f32)).select(value, simd.splat(0f32));
        // SAFETY: there is room for the bytes, by this function's contract.
        unsafe { store_low_bytes::<S>(fitting.to_int(), to.cast()) }
    }
}
