//! From the sums of staged bytes to the result: the zero points, and then each [`Role`] in its order.

use fearless_simd::prelude::*;

use super::super::epilogue::clamped;
use super::super::narrow::WIDTH;
use super::requantise::Requantisation;
use super::stage::StagedRow;
use super::step::{IntegerStep, Side, Task};
use super::{ROLES, Role};
use crate::simd::{Float, Isa, Routine, lanes};

/// The kinds of result.
pub const SUMS: u8 = 0;
pub const FLOATS: u8 = 1;
pub const CODES: u8 = 2;

/// Some columns of a block of rows.
pub struct Finishing {
    pub step: *const IntegerStep,
    pub task: *const Task,
    pub rows: *const [StagedRow],
    pub left: usize,
    pub columns: usize,
    pub sums_pitch: usize,
}

/// What finishing reads, copied so that no store can change it.
pub struct Finish<const KIND: u8> {
    sides: [Side; ROLES],
    clamp: Option<[f32; 2]>,
    requantisation: Requantisation,
    rows: *const [StagedRow],
    /// Where the first column of all would be.
    sums: *const i32,
    sums_pitch: usize,
    out: *mut u8,
    n: usize,
}

impl<const KIND: u8> Finish<KIND> {
    /// Finishes `VECTORS` vectors from the column `left` on or, unless they are `WHOLE`, `tail` columns of one.
    ///
    /// # Safety
    /// The addresses are valid, and the operands have those columns.
    #[inline(always)]
    unsafe fn vectors<S: Isa, const VECTORS: usize, const WHOLE: bool>(&self, simd: S, left: usize, tail: usize) {
        let lanes = lanes::<S, f32>();
        let part = simd.part::<f32>(tail);
        // SAFETY: each operand has an element of 4 bytes for each of these columns, by this function's contract, and the
        // sums have whole vectors.
        unsafe {
            for (number, &StagedRow { zero, total, lacking, factor }) in (*self.rows).iter().enumerate() {
                // Does the work for each vector `$v` of a role's operand `$x`, if there is one.
                macro_rules! with {
                    ($role:ident, |$v:ident, $x:ident| $work:expr) => {
                        let side = self.sides[Role::$role as usize];
                        if !side.is_absent() {
                            let first = if Role::$role.axes()[0] { side.row(number) } else { side.start }.add(left);
                            for $v in 0..VECTORS {
                                let $x = if WHOLE {
                                    simd.load::<f32>(first.add($v * lanes))
                                } else {
                                    simd.load_part::<f32>(first, part)
                                };
                                $work;
                            }
                        }
                    };
                }
                let from = self.sums.wrapping_add(number * self.sums_pitch + left);
                let mut sums = from.cast::<[S::i32s; VECTORS]>().read_unaligned();
                with!(ColumnSums, |v, x| sums[v] = sums[v] + lacking - x.bitcast::<S::i32s>() * zero);
                with!(WeightZero, |v, x| sums[v] -= x.bitcast::<S::i32s>() * total);
                with!(Bias, |v, x| sums[v] += x.bitcast::<S::i32s>());
                let mut values = [simd.splat(factor); VECTORS];
                if KIND == SUMS {
                    for v in 0..VECTORS {
                        values[v] = sums[v].bitcast();
                    }
                } else {
                    with!(ColumnFactor, |v, x| values[v] *= x);
                    for v in 0..VECTORS {
                        values[v] *= sums[v].to_float::<S::f32s>();
                    }
                    with!(Addend, |v, x| values[v] += x);
                    with!(Residual, |v, x| values[v] += x);
                    if let Some([low, high]) = self.clamp {
                        for v in 0..VECTORS {
                            values[v] = clamped::<S, f32>(values[v], simd.splat(low), simd.splat(high));
                        }
                    }
                }
                let place = number * self.n + left;
                if KIND == CODES {
                    self.requantisation.store(simd, values, self.out.add(place), if WHOLE { lanes } else { tail });
                } else if WHOLE {
                    self.out.cast::<f32>().add(place).cast::<[S::f32s; VECTORS]>().write_unaligned(values);
                } else {
                    simd.store_part::<f32>(self.out.cast::<f32>().add(place), part, values[0]);
                }
            }
        }
    }
}

impl<const KIND: u8> Routine for Finish<KIND> {
    type Args = Finishing;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, work: &Finishing) {
        let lanes = lanes::<S, f32>();
        let &Finishing { rows, mut left, columns, sums_pitch, .. } = work;
        let end = left + columns;
        // SAFETY: `IntegerStep::compute` passes valid addresses, and the conditions keep the vectors within the columns.
        unsafe {
            let &IntegerStep { clamp, requantisation, n, .. } = &*work.step;
            let &Task { sides, sums, out, .. } = &*work.task;
            let finish = Self { sides, clamp, requantisation, rows, sums: sums.wrapping_sub(left), sums_pitch, out, n };
            while left + WIDTH * lanes <= end {
                finish.vectors::<S, WIDTH, true>(simd, left, lanes);
                left += WIDTH * lanes;
            }
            if left + 2 * lanes <= end {
                finish.vectors::<S, 2, true>(simd, left, lanes);
                left += 2 * lanes;
            }
            while left < end {
                finish.vectors::<S, 1, false>(simd, left, lanes.min(end - left));
                left += lanes;
            }
        }
    }
}
