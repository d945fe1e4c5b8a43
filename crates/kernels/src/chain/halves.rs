//! How float16 enters and leaves a chain of float32, in which it is a float32 that has been rounded.

use half::slice::HalfFloatSliceExt;

use super::calls::{CalleeArgs, ChainCallee};
use crate::simd::{Float, Isa, Routine, lanes, with_isa};
use base::tensor::f16;
use runtime::SimdLevel;

/// Room for the widest vector's elements.
type HalfLanes = [f16; 16];

/// The callee that fills the tile from float16.
pub fn load(level: SimdLevel) -> ChainCallee {
    with_isa!(level, S => S::call::<LoadHalves, f32>)
}

/// The callee that writes the tile to consecutive float16.
pub fn store(level: SimdLevel) -> ChainCallee {
    with_isa!(level, S => S::call::<StoreHalves, f32>)
}

/// The callee that rounds the tile to the nearest float16.
pub fn round(level: SimdLevel) -> ChainCallee {
    with_isa!(level, S => S::call::<RoundToHalves, f32>)
}

/// # Safety
/// The processor has the level, and both have the elements of one of its vectors of float32.
#[inline(always)]
pub unsafe fn widen<S: Isa>(from: *const f16, to: *mut f32) {
    #[cfg(target_arch = "x86_64")]
    use std::arch::x86_64::*;
    // SAFETY: only the level with these instructions has vectors of this width. The processor has it, and both sides
    // have a vector's elements, by this function's contract.
    unsafe {
        match lanes::<S, f32>() {
            #[cfg(target_arch = "x86_64")]
            16 => _mm512_storeu_ps(to, _mm512_cvtph_ps(_mm256_loadu_si256(from.cast()))),
            #[cfg(target_arch = "x86_64")]
            8 => _mm256_storeu_ps(to, _mm256_cvtph_ps(_mm_loadu_si128(from.cast()))),
            len => std::slice::from_raw_parts(from, len).convert_to_f32_slice(std::slice::from_raw_parts_mut(to, len)),
        }
    }
}

/// # Safety
/// As for [`widen`].
#[inline(always)]
pub unsafe fn narrow<S: Isa>(from: *const f32, to: *mut f16) {
    #[cfg(target_arch = "x86_64")]
    use std::arch::x86_64::{_MM_FROUND_TO_NEAREST_INT as NEAREST, *};
    // SAFETY: as in `widen`.
    unsafe {
        match lanes::<S, f32>() {
            #[cfg(target_arch = "x86_64")]
            16 => _mm256_storeu_si256(to.cast(), _mm512_cvtps_ph::<NEAREST>(_mm512_loadu_ps(from))),
            #[cfg(target_arch = "x86_64")]
            8 => _mm_storeu_si128(to.cast(), _mm256_cvtps_ph::<NEAREST>(_mm256_loadu_ps(from))),
            len => {
                std::slice::from_raw_parts_mut(to, len).convert_from_f32_slice(std::slice::from_raw_parts(from, len))
            }
        }
    }
}

struct LoadHalves;

impl Routine for LoadHalves {
    type Args = CalleeArgs;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(_: S, call: &CalleeArgs) {
        let len = call.len;
        let column = call.column;
        let width = lanes::<S, f32>();
        let whole = if column == size_of::<f16>() as isize { len / width } else { 0 };
        for (to, from) in call.rows::<f32, f16>() {
            // SAFETY: the interpreter gives a tile whose row is whole vectors, and an operand whose row has `len`
            // elements.
            unsafe {
                for first in (0..whole).map(|vector| vector * width) {
                    widen::<S>(from.add(first), to.add(first));
                }
                for first in (whole..len.div_ceil(width)).map(|vector| vector * width) {
                    let mut halves: HalfLanes = [*from; _];
                    let distinct = if column == 0 { 0 } else { width.min(len - first) };
                    for (half, at) in halves[..distinct].iter_mut().zip(first as isize..) {
                        *half = *from.byte_offset(at * column);
                    }
                    widen::<S>(halves.as_ptr(), to.add(first));
                }
            }
        }
    }
}

struct StoreHalves;

impl Routine for StoreHalves {
    type Args = CalleeArgs;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(_: S, call: &CalleeArgs) {
        let len = call.len;
        let width = lanes::<S, f32>();
        let whole = len / width;
        let rest = len % width;
        for (from, to) in call.rows::<f32, f16>() {
            // SAFETY: the interpreter gives a tile whose row is whole vectors, and an operand whose row has `len`
            // elements.
            unsafe {
                for first in (0..whole).map(|vector| vector * width) {
                    narrow::<S>(from.add(first), to.add(first));
                }
                if rest > 0 {
                    let mut halves = HalfLanes::default();
                    narrow::<S>(from.add(len - rest), halves.as_mut_ptr());
                    to.add(len - rest).copy_from_nonoverlapping(halves.as_ptr(), rest);
                }
            }
        }
    }
}

struct RoundToHalves;

impl Routine for RoundToHalves {
    type Args = CalleeArgs;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(_: S, call: &CalleeArgs) {
        for at in call.vectors::<f32>(lanes::<S, f32>()) {
            let mut halves = HalfLanes::default();
            // SAFETY: `CalleeArgs::vectors` gives whole vectors of the tile, and `HalfLanes` has room for the widest.
            unsafe {
                narrow::<S>(at, halves.as_mut_ptr());
                widen::<S>(halves.as_ptr(), at);
            }
        }
    }
}
