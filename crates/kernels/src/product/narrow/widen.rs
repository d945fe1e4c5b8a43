//! From packed words to float32: in registers, or into the panels that the tiles of many rows read.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::{Encoding, NarrowFormat};
use crate::simd::{Float, Isa, Routine, lanes};
use crate::stored::Stored;
use base::tensor::f16;
use runtime::SimdLevel;

/// An [`Encoding`] by its position, for kernels that are compiled for each.
pub const ENCODINGS: [Encoding; 4] = [Encoding::Float16, Encoding::BFloat16, Encoding::Int8, Encoding::Int4];

/// The routine `$R<E>` for a level and the encoding at position `E`.
macro_rules! for_encoding {
    ($R:ident, $level:expr, $encoding:expr) => {
        match $encoding {
            Encoding::Float16 => $crate::simd::routine_f32::<$R<0>>($level),
            Encoding::BFloat16 => $crate::simd::routine_f32::<$R<1>>($level),
            Encoding::Int8 => $crate::simd::routine_f32::<$R<2>>($level),
            Encoding::Int4 => $crate::simd::routine_f32::<$R<3>>($level),
        }
    };
}

pub(super) use for_encoding;

/// One of the rows in a vector of words, less the zero point if they hold integers.
///
/// # Safety
/// The vector is readable.
#[inline(always)]
pub unsafe fn centred<S: Isa, const E: usize>(simd: S, words: *const u32, row: usize, zero: S::f32s) -> S::f32s {
    let bits = const { ENCODINGS[E].bits() as u32 };
    // SAFETY: the vector is readable by this function's contract, and holds two rows of float16.
    unsafe {
        let all: S::i32s = simd.load::<f32>(words.cast()).bitcast();
        match const { ENCODINGS[E] } {
            Encoding::Float16 => f16::widen(simd, words.cast::<f16>().add(row * lanes::<S, f32>())),
            Encoding::BFloat16 if row == 0 => (all << 16).bitcast(),
            Encoding::BFloat16 => (all & !0xffff).bitcast(),
            _ => ((all << (32 - bits * (row as u32 + 1))) >> (32 - bits)).to_float::<S::f32s>() - zero,
        }
    }
}

/// The scale and the zero point of one vector of a block.
///
/// # Safety
/// That vector's part of the block starts at `start`.
#[inline(always)]
pub unsafe fn parameters<S: Isa>(simd: S, format: NarrowFormat, start: *const u32, pitch: usize) -> [S::f32s; 2] {
    let mut pair = [simd.splat(1f32), simd.splat(0f32)];
    for number in 0..2 {
        if number < format.parameters {
            // SAFETY: the block starts with its parameters, by this function's contract.
            pair[number] = unsafe { simd.load::<f32>(start.add(number * pitch).cast()) };
        }
    }
    pair
}

/// The copy of a part of a packed matrix into a panel of float32.
pub struct Widening {
    pub format: NarrowFormat,
    pub from: *const u32,
    /// The matrix's rows and columns.
    pub shape: [usize; 2],
    pub rows: Range<usize>,
    /// The first column, which starts a vector.
    pub left: usize,
    pub to: *mut f32,
    /// The elements in a row of the panel, which are whole vectors.
    pub pitch: usize,
}

struct Widen<const E: usize>;

impl<const E: usize> Routine for Widen<E> {
    type Args = Widening;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, work: &Widening) {
        let &Widening { format, rows: Range { start: first, end }, to, pitch: width, .. } = work;
        let lanes = lanes::<S, f32>();
        let per_word = const { ENCODINGS[E].per_word() };
        for column in (0..width).step_by(lanes) {
            let (start, pitch) = format.locate(work.shape, work.left + column, lanes);
            for block in first / format.block..end.div_ceil(format.block) {
                let top = block * format.block;
                // SAFETY: `Blocked::walk` keeps the rows and the columns within the matrix, and has a panel for them.
                unsafe {
                    let from = work.from.add(start + block * format.block_words() * pitch);
                    let [scale, zero] = parameters(simd, format, from, pitch);
                    let words = first.saturating_sub(top) / per_word..format.block.min(end - top).div_ceil(per_word);
                    for word in words {
                        let from = from.add((format.parameters + word) * pitch);
                        for row in 0..per_word {
                            let place = (top + word * per_word + row).wrapping_sub(first);
                            if place < end - first {
                                let weights = centred::<S, E>(simd, from, row, zero) * scale;
                                simd.store::<f32>(to.add(place * width + column), weights);
                            }
                        }
                    }
                }
            }
        }
    }
}

pub type WidenFn = unsafe fn(&Widening);

pub fn widening(level: SimdLevel, encoding: Encoding) -> WidenFn {
    for_encoding!(Widen, level, encoding)
}
