//! From the sums of staged bytes to the result: the zero points, and then each [`Role`] in its order.

use fearless_simd::prelude::*;

use super::super::epilogue::clamped;
use super::super::narrow::WIDTH;
use super::super::tile::{load_row, store_row};
use super::stage::StagedRow;
use super::{IntegerStep, Role, Task};
use crate::simd::{Float, Isa, Routine, lanes};
use crate::stored::{Stored, store_low_bytes};
use base::tensor::DType;

/// Some columns of a block of rows.
pub struct Finishing {
    pub step: *const IntegerStep,
    pub task: *const Task,
    pub rows: *const [StagedRow],
    pub left: usize,
    pub columns: usize,
    pub sums_pitch: usize,
}

impl Finishing {
    /// Finishes `VECTORS` vectors from `column` on, of which the last has `tail` columns.
    ///
    /// # Safety
    /// The task's addresses are valid, and it has those columns.
    #[inline(always)]
    unsafe fn vectors<S: Isa, const VECTORS: usize>(&self, simd: S, column: usize, tail: usize) {
        let lanes = lanes::<S, f32>();
        let part = simd.part::<f32>(tail);
        let left = self.left + column;
        // SAFETY: each operand has an element of 4 bytes for each of these columns, by this function's contract, and the
        // sums have whole vectors.
        unsafe {
            let step = &*self.step;
            let task = &*self.task;
            macro_rules! of_columns {
                ($role:expr, $otherwise:expr) => {
                    match task.side($role) {
                        side if side.is_absent() => [simd.splat($otherwise); VECTORS],
                        side => load_row::<S, f32, VECTORS>(simd, side.start.add(left), part),
                    }
                };
            }
            let column_sums = of_columns!(Role::ColumnSums, 0f32);
            let weight_zeros = of_columns!(Role::WeightZero, 0f32);
            let biases = of_columns!(Role::Bias, 0f32);
            let factors = of_columns!(Role::ColumnFactor, 1f32);
            let has_weight_zeros = !task.side(Role::WeightZero).is_absent();
            let addends = [Role::Addend, Role::Residual].map(|role| task.side(role));
            let &IntegerStep { clamp, divisor, levels, out_dtype, .. } = step;
            let out_pitch = step.n * out_dtype.size();
            let mut out = task.out.add(left * out_dtype.size());
            let mut from = task.sums.add(column).cast::<S::i32s>();
            for (number, row) in (*self.rows).iter().enumerate() {
                let to = out;
                let mut sums = from.cast::<[S::i32s; VECTORS]>().read_unaligned();
                out = out.wrapping_add(out_pitch);
                from = from.wrapping_byte_add(self.sums_pitch * size_of::<i32>());
                for v in 0..VECTORS {
                    sums[v] +=
                        biases[v].bitcast::<S::i32s>() + row.lacking - column_sums[v].bitcast::<S::i32s>() * row.zero;
                }
                if has_weight_zeros {
                    for v in 0..VECTORS {
                        sums[v] -= weight_zeros[v].bitcast::<S::i32s>() * row.total;
                    }
                }
                let mut values = factors;
                if out_dtype == DType::I32 {
                    for v in 0..VECTORS {
                        values[v] = sums[v].bitcast();
                    }
                    store_row::<S, f32, VECTORS>(simd, to.cast(), values, part, tail == lanes);
                    continue;
                }
                for v in 0..VECTORS {
                    values[v] = sums[v].to_float::<S::f32s>() * (factors[v] * row.factor);
                }
                for addend in addends {
                    if !addend.is_absent() {
                        let addend = load_row::<S, f32, VECTORS>(simd, addend.row(number).add(left), part);
                        for v in 0..VECTORS {
                            values[v] += addend[v];
                        }
                    }
                }
                if let Some([low, high]) = clamp {
                    for v in 0..VECTORS {
                        values[v] = clamped::<S, f32>(values[v], simd.splat(low), simd.splat(high));
                    }
                }
                let Some([zero, least, greatest]) = levels else {
                    store_row::<S, f32, VECTORS>(simd, to.cast(), values, part, tail == lanes);
                    continue;
                };
                if divisor != 1.0 {
                    for v in 0..VECTORS {
                        values[v] = values[v] / divisor;
                    }
                }
                for v in 0..VECTORS {
                    let code = values[v].round_ties_even() + zero;
                    let code = clamped::<S, f32>(code, simd.splat(least), simd.splat(greatest));
                    if VECTORS > 1 || tail == lanes {
                        store_low_bytes::<S>(code.to_int(), to.add(v * lanes));
                    } else {
                        u8::narrow_part(simd, code, to, tail);
                    }
                }
            }
        }
    }
}

impl Routine for Finishing {
    type Args = Self;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, work: &Self) {
        let lanes = lanes::<S, f32>();
        let mut column = 0;
        // SAFETY: `IntegerStep::compute` passes valid addresses, and the conditions keep the vectors within the columns.
        unsafe {
            while column + WIDTH * lanes <= work.columns {
                work.vectors::<S, WIDTH>(simd, column, lanes);
                column += WIDTH * lanes;
            }
            if column + 2 * lanes <= work.columns {
                work.vectors::<S, 2>(simd, column, lanes);
                column += 2 * lanes;
            }
            while column < work.columns {
                work.vectors::<S, 1>(simd, column, lanes.min(work.columns - column));
                column += lanes;
            }
        }
    }
}
