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
    /// Whether all rows have the same zero point and factor.
    has_one_grid: bool,
    out: *mut u8,
    n: usize,
}

impl<const KIND: u8> Finish<KIND> {
    /// Finishes `VECTORS` vectors from the column `left` on or, unless they are `WHOLE`, `tail` columns of one. If the
    /// rows are `ALIKE`, no operand differs between them, and the weights have no zero points.
    ///
    /// # Safety
    /// The addresses are valid, and the operands have those columns.
    #[inline(always)]
    unsafe fn vectors<S: Isa, const VECTORS: usize, const WHOLE: bool, const ALIKE: bool>(
        &self,
        simd: S,
        left: usize,
        tail: usize,
    ) {
        let lanes = lanes::<S, f32>();
        let part = simd.part::<f32>(tail);
        // SAFETY: each operand has an element of 4 bytes for each of these columns, by this function's contract, and the
        // sums have whole vectors.
        unsafe {
            // Does the work for each vector `$v` of a role's operand `$x` in a row, if there is one.
            macro_rules! with {
                ($role:ident, $number:expr, |$v:ident, $x:ident| $work:expr) => {
                    let side = self.sides[Role::$role as usize];
                    if !side.is_absent() {
                        let first = side.row($number).add(left);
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
            // What the columns add and are multiplied by, which changes only with a row's zero point or factor.
            let mut offsets = [S::i32s::splat(simd, 0); VECTORS];
            let mut factors;
            macro_rules! prepare {
                ($zero:expr, $factor:expr) => {
                    with!(ColumnSums, 0, |v, x| offsets[v] = x.bitcast::<S::i32s>() * $zero);
                    with!(Bias, 0, |v, x| offsets[v] -= x.bitcast::<S::i32s>());
                    factors = [simd.splat($factor); VECTORS];
                    with!(ColumnFactor, 0, |v, x| factors[v] *= x);
                };
            }
            let rows = &*self.rows;
            prepare!(rows[0].zero, rows[0].factor);
            let mut addends = [simd.splat(0f32); VECTORS];
            if ALIKE {
                with!(Addend, 0, |v, x| addends[v] = x);
            }
            for (number, &StagedRow { zero, total, lacking, factor }) in rows.iter().enumerate() {
                if !ALIKE && number > 0 && !self.has_one_grid {
                    prepare!(zero, factor);
                }
                let from = self.sums.wrapping_add(number * self.sums_pitch + left);
                let mut sums = from.cast::<[S::i32s; VECTORS]>().read_unaligned();
                for v in 0..VECTORS {
                    sums[v] = sums[v] + lacking - offsets[v];
                }
                if !ALIKE {
                    with!(WeightZero, 0, |v, x| sums[v] -= x.bitcast::<S::i32s>() * total);
                }
                let mut values = factors;
                if KIND == SUMS {
                    for v in 0..VECTORS {
                        values[v] = sums[v].bitcast();
                    }
                } else {
                    for v in 0..VECTORS {
                        values[v] *= sums[v].to_float::<S::f32s>();
                    }
                    if ALIKE {
                        for v in 0..VECTORS {
                            values[v] += addends[v];
                        }
                    } else {
                        with!(Addend, number, |v, x| values[v] += x);
                        with!(Residual, number, |v, x| values[v] += x);
                    }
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
            let grid = |row: &StagedRow| (row.zero, row.factor.to_bits());
            let has_one_grid = (*rows).iter().fold(true, |all, row| all & (grid(row) == grid(&(*rows)[0])));
            let side = |role: Role| sides[role as usize];
            let is_plain = side(Role::WeightZero).is_absent() && side(Role::Residual).is_absent();
            let are_alike = has_one_grid && is_plain && side(Role::Addend).stride == 0;
            let sums = sums.wrapping_sub(left);
            let finish = Self { sides, clamp, requantisation, rows, sums, sums_pitch, has_one_grid, out, n };
            macro_rules! whole {
                ($vectors:expr) => {
                    if const { KIND == CODES } && are_alike {
                        finish.vectors::<S, { $vectors }, true, true>(simd, left, lanes)
                    } else {
                        finish.vectors::<S, { $vectors }, true, false>(simd, left, lanes)
                    }
                };
            }
            while left + WIDTH * lanes <= end {
                whole!(WIDTH);
                left += WIDTH * lanes;
            }
            if left + 2 * lanes <= end {
                whole!(2);
                left += 2 * lanes;
            }
            if left + lanes <= end {
                whole!(1);
                left += lanes;
            }
            if left < end {
                finish.vectors::<S, 1, false, false>(simd, left, end - left);
            }
        }
    }
}
