//! Rounds to codes of 8 bits: a product's results, or in a step of its own a tensor or the sum of two.

use fearless_simd::prelude::*;

use super::super::epilogue::clamped;
use super::super::narrow::WIDTH;
use crate::simd::{Float, Isa, Routine, lanes, routine_f32};
use crate::stored::{MOST_LANES, Stored, store_four_as_bytes, store_low_bytes};
use base::error::Result;
use base::tensor::DType;
use runtime::{BoxedStep, Frame, Loc, Operand, Split, Step, Target};

/// The elements of a task.
const TASK: usize = 1 << 14;

/// How floats become codes: divided, rounded to the nearest integer, shifted, and clamped within -128 to 255.
#[derive(Clone, Copy, Debug, Default)]
pub struct Requantisation {
    pub divisor: f32,
    pub zero: f32,
    pub bounds: [f32; 2],
}

impl Requantisation {
    /// Stores the codes of whole vectors, or the first `tail` of a single one.
    ///
    /// # Safety
    /// `to` has room for them.
    #[inline(always)]
    pub(super) unsafe fn store<S: Isa, const VECTORS: usize>(
        self,
        simd: S,
        mut values: [S::f32s; VECTORS],
        to: *mut u8,
        tail: usize,
    ) {
        let lanes = lanes::<S, f32>();
        if self.divisor != 1.0 {
            for v in 0..VECTORS {
                values[v] /= self.divisor;
            }
        }
        for v in 0..VECTORS {
            let code = values[v].round_ties_even() + self.zero;
            values[v] = clamped::<S, f32>(code, simd.splat(self.bounds[0]), simd.splat(self.bounds[1]));
        }
        // SAFETY: there is room for the codes, by this function's contract.
        unsafe {
            match values[..] {
                [a, b, c, d] => store_four_as_bytes::<S>([a.to_int(), b.to_int(), c.to_int(), d.to_int()], to),
                [only] if tail < lanes => u8::narrow_part(simd, only, to, tail),
                _ => {
                    for v in 0..VECTORS {
                        store_low_bytes::<S>(values[v].to_int(), to.add(v * lanes));
                    }
                }
            }
        }
    }
}

/// Float32, or bytes that stand for `(code - zero) * scale`.
#[derive(Clone, Copy)]
struct Summand {
    loc: Loc,
    dtype: DType,
    zero: f32,
    scale: f32,
}

impl Summand {
    /// # Safety
    /// `from` has the elements of the vectors.
    #[inline(always)]
    unsafe fn load<S: Isa>(self, simd: S, from: *const u8) -> [S::f32s; WIDTH] {
        let lanes = lanes::<S, f32>();
        let mut values = [simd.splat(0f32); WIDTH];
        for v in 0..WIDTH {
            // SAFETY: the elements are readable, by this function's contract.
            values[v] = unsafe {
                match self.dtype {
                    DType::U8 => (<u8 as Stored>::widen(simd, from.add(v * lanes)) - self.zero) * self.scale,
                    DType::I8 => (<i8 as Stored>::widen(simd, from.add(v * lanes).cast()) - self.zero) * self.scale,
                    _ => simd.load::<f32>(from.cast::<f32>().add(v * lanes)),
                }
            };
        }
        values
    }
}

#[derive(Clone, Copy)]
struct Requantise {
    first: Summand,
    second: Option<Summand>,
    clamp: Option<[f32; 2]>,
    requantisation: Requantisation,
    out: Loc,
}

struct RequantiseTask(*const Requantise, *const Frame, std::ops::Range<usize>);

impl Routine for Requantise {
    type Args = RequantiseTask;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, RequantiseTask(work, frame, range): &RequantiseTask) {
        let lanes = lanes::<S, f32>();
        // SAFETY: `RequantiseStep::run` passes a range of the operands, which are valid in the frame. A last
        // group that is not whole goes through arrays that have room for one.
        unsafe {
            let Self { first, second, clamp, requantisation, out } = **work;
            let [x, y, out] = [first.loc, second.unwrap_or(first).loc, out].map(|loc| (**frame).at::<u8>(loc));
            let sizes = [first, second.unwrap_or(first)].map(|summand| summand.dtype.size());
            let mut spare = [[0f32; WIDTH * MOST_LANES]; 3];
            for at in range.clone().step_by(WIDTH * lanes) {
                let count = range.end - at;
                let mut places = [x.add(at * sizes[0]), y.add(at * sizes[1]), out.add(at)];
                if count < WIDTH * lanes {
                    let whole = spare.each_mut().map(|array| array.as_mut_ptr().cast::<u8>());
                    whole[0].copy_from_nonoverlapping(places[0], count * sizes[0]);
                    whole[1].copy_from_nonoverlapping(places[1], count * sizes[1]);
                    places = whole;
                }
                let mut values = first.load(simd, places[0]);
                if let Some(second) = second {
                    let others = second.load(simd, places[1]);
                    for v in 0..WIDTH {
                        values[v] += others[v];
                    }
                }
                if let Some([low, high]) = clamp {
                    for v in 0..WIDTH {
                        values[v] = clamped::<S, f32>(values[v], simd.splat(low), simd.splat(high));
                    }
                }
                requantisation.store(simd, values, places[2], lanes);
                if count < WIDTH * lanes {
                    out.add(at).copy_from_nonoverlapping(places[2], count);
                }
            }
        }
    }
}

struct RequantiseStep {
    routine: unsafe fn(&RequantiseTask),
    work: Requantise,
    len: usize,
    split: Split,
}

impl Step for RequantiseStep {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        // The frame is only read, but is not `Sync`.
        let address = (&raw const *frame).expose_provenance();
        self.split.each(frame, |task, _| {
            let end = if task + 1 == self.split.tasks { self.len } else { (task + 1) * TASK };
            let frame = std::ptr::with_exposed_provenance(address);
            // SAFETY: the operands are valid and apart by the contract of `Step::run`, and tasks have different ranges.
            unsafe { (self.routine)(&RequantiseTask(&self.work, frame, task * TASK..end)) }
        })
    }
}

/// The codes of one dense input, or of the sum of two, after a clamp. Each is float32, or bytes with the zero point and
/// the scale in `grids`.
pub fn requantise(
    target: Target,
    inputs: &[Operand],
    grids: [[f32; 2]; 2],
    clamp: Option<[f32; 2]>,
    requantisation: Requantisation,
    out: &Operand,
) -> BoxedStep {
    let summand = |x: &Operand, [zero, scale]: [f32; 2]| Summand { loc: x.loc, dtype: x.dtype, zero, scale };
    let first = summand(&inputs[0], grids[0]);
    let second = inputs.get(1).map(|x| summand(x, grids[1]));
    let len = out.layout.len();
    target.memory.boxed(RequantiseStep {
        routine: routine_f32::<Requantise>(target.level),
        work: Requantise { first, second, clamp, requantisation, out: out.loc },
        len,
        split: Split::new((len / TASK).max(1), Split::threads_for(target, len / 2), 0),
    })
}
