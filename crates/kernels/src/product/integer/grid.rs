//! Dynamic quantisation: float32 on the 256 levels that span some numbers and zero.

use fearless_simd::prelude::*;

use super::super::epilogue::clamped;
use crate::simd::{Float, Isa, VectorStep, lanes, with_isa};
use crate::stored::store_low_bytes;
use base::error::Result;
use runtime::{BoxedStep, Frame, Loc, Operand, Target};

const GREATEST_CODE: f32 = u8::MAX as f32;

/// The scale and the zero point of `len` numbers. Both are NaN if one of them is.
///
/// # Safety
/// They are readable.
#[inline(always)]
pub unsafe fn grid_of<S: Isa>(simd: S, from: *const f32, len: usize) -> [f32; 2] {
    const SETS: usize = 4;
    let lanes = lanes::<S, f32>();
    let zero = simd.splat(0f32);
    let mut least = [zero; SETS];
    let mut greatest = [zero; SETS];
    let mut unordered = zero.is_nan();
    macro_rules! include {
        ($set:expr, $vector:expr) => {{
            // SAFETY: no load passes `len` elements, which are readable by this function's contract.
            let x: S::f32s = unsafe { $vector };
            least[$set] = least[$set].min(x);
            greatest[$set] = greatest[$set].max(x);
            unordered |= x.is_nan();
        }};
    }
    let whole = len / (SETS * lanes) * (SETS * lanes);
    for at in (0..whole).step_by(SETS * lanes) {
        for set in 0..SETS {
            include!(set, simd.load::<f32>(from.add(at + set * lanes)));
        }
    }
    for at in (whole..len).step_by(lanes) {
        include!(0, simd.load_part::<f32>(from.add(at), simd.part::<f32>(lanes.min(len - at))));
    }
    if unordered.any_true() {
        return [f32::NAN; 2];
    }
    let least = least[0].min(least[1]).min(least[2].min(least[3])).reduce_min();
    let span = greatest[0].max(greatest[1]).max(greatest[2].max(greatest[3])).reduce_max() - least;
    let scale = if span == 0.0 { 1.0 } else { span / GREATEST_CODE };
    [scale, simd.splat(-least / scale).round_ties_even()[0].clamp(0.0, GREATEST_CODE)]
}

/// Writes the unsigned codes of `len` numbers, each with the bits of `flip` inverted.
///
/// # Safety
/// The numbers are readable, and `to` has room for their count, rounded up to whole vectors of float32.
#[inline(always)]
pub unsafe fn encode<S: Isa>(simd: S, from: *const f32, len: usize, [scale, zero]: [f32; 2], flip: u8, to: *mut u8) {
    let lanes = lanes::<S, f32>();
    let tail = simd.part::<f32>(len % lanes);
    for at in (0..len).step_by(lanes) {
        // SAFETY: the numbers and the room for their codes are there, by this function's contract.
        unsafe {
            let x = if at + lanes <= len {
                simd.load::<f32>(from.add(at))
            } else {
                simd.load_part::<f32>(from.add(at), tail)
            };
            let code =
                clamped::<S, f32>((x / scale).round_ties_even() + zero, simd.splat(0f32), simd.splat(GREATEST_CODE));
            store_low_bytes::<S>(code.to_int::<S::i32s>() ^ i32::from(flip), to.add(at));
        }
    }
}

struct GridStep {
    x: Loc,
    len: usize,
    out: Loc,
}

impl VectorStep for GridStep {
    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(&self, simd: S, frame: &mut Frame) -> Result<()> {
        // SAFETY: the operands are valid, by the contract of `Step::run`.
        unsafe { *frame.at::<[f32; 2]>(self.out) = grid_of(simd, frame.at(self.x), self.len) };
        Ok(())
    }
}

/// Writes the scale and the zero point of the dense float32 `x` as the two elements of `out`.
pub fn grid(target: Target, x: &Operand, out: &Operand) -> BoxedStep {
    let step = GridStep { x: x.loc, len: x.layout.len(), out: out.loc };
    // SAFETY: a `Target` holds only a level that `SimdLevel::available` has found.
    with_isa!(target.level, S => unsafe { S::assume() }.step::<_, f32>(target.memory, step))
}
