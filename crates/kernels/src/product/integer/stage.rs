//! Prepares a block of rows of an integer product: gathers or quantises their bytes, and notes what each row adds to its
//! sums.

use std::mem::MaybeUninit;

use fearless_simd::prelude::*;
use fearless_simd::u8x32;

use super::grid::{encode, grid_of};
use super::step::{IntegerStep, Method, Task};
use super::windows::RowCopy;
use super::{ROW_UNIT, Role};
use crate::simd::{Float, Isa, Routine};

#[derive(Clone, Copy)]
#[repr(align(16))]
pub struct StagedRow {
    /// The zero point, as a byte of the row is.
    pub zero: i32,
    /// The sum of the bytes less the zero point, if the weights have zero points.
    pub total: i32,
    /// What each of its sums lacks.
    pub lacking: i32,
    pub factor: f32,
}

/// For a depthwise product, where a row's window is, and where each tap lies from there.
pub type WindowPlace = (*const u8, *const isize);

pub struct Staging {
    pub step: *const IntegerStep,
    pub task: *const Task,
    pub rows: *mut [StagedRow],
    /// It has room for one for each row.
    pub places: *mut WindowPlace,
}

/// Gathers windows of bytes.
pub struct Gather;

impl Routine for Gather {
    type Args = Staging;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, staging: &Staging) {
        // SAFETY: `IntegerStep::compute` borrows itself and the task for the call. The task's rows are some of the
        // input's, at most a block, for which its scratch has room. `note_rows` has written them.
        unsafe {
            let step = &*staging.step;
            let task = &*staging.task;
            let rows = &*staging.rows;
            let &IntegerStep { ref windows, pitch, .. } = step;
            let is_depthwise = matches!(step.method, Method::Depthwise(_));
            let mut number = 0;
            let mut position = windows.position(task.top);
            while number < task.rows {
                let (alike, is_unpadded) = windows.alike(position);
                let corner = windows.corner(position);
                let from = task.x.wrapping_offset(corner);
                let to = task.staged.add(number * pitch);
                let count = alike.min(task.rows - number);
                let copy = RowCopy { from, step: windows.step(), to, pitch, rows: count, flip: step.shift as u8 };
                if !is_unpadded {
                    for along in 0..count {
                        let row = to.add(along * pitch);
                        let padding = u8x32::splat(simd, rows[number + along].zero as u8);
                        for piece in 0..windows.k().div_ceil(ROW_UNIT) {
                            row.cast::<u8x32<S>>().add(piece).write_unaligned(padding);
                        }
                        staging.places.add(number + along).write((row, step.staged_taps.as_ptr()));
                    }
                    windows.copy_inside::<S>(position, copy);
                } else if is_depthwise {
                    for along in 0..count {
                        let corner = from.offset(along as isize * copy.step);
                        staging.places.add(number + along).write((corner, windows.taps.as_ptr()));
                    }
                } else {
                    windows.copy::<S>(corner, copy);
                }
                number += copy.rows;
                position = windows.advanced(position, copy.rows);
            }
        }
    }
}

/// Quantises rows of float32.
pub struct Quantise;

impl Routine for Quantise {
    type Args = Staging;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, staging: &Staging) {
        // SAFETY: as for `Gather`.
        unsafe {
            let step = &*staging.step;
            let task = &*staging.task;
            let k = step.windows.k();
            let [zeros, scales] = [Role::Zero, Role::Scale].map(|role| task.side(role));
            for (number, row) in (*staging.rows).iter_mut().enumerate() {
                let from = task.x.offset((task.top + number) as isize * step.windows.step()).cast();
                let mut grid = [scales.of_row(number, 1.0), zeros.of_row(number, 0.0)];
                if scales.is_absent() {
                    grid = grid_of(simd, from, k);
                    row.factor *= grid[0];
                    row.zero = grid[1] as i32 + step.shift;
                }
                encode(simd, from, k, grid, step.shift as u8, task.staged.add(number * step.pitch));
            }
        }
    }
}

impl Staging {
    /// Writes each row's zero point and factor.
    ///
    /// # Safety
    /// As for [`Gather`], but the rows need not have been written.
    pub unsafe fn note_rows(&self) {
        // SAFETY: the step, the task and its rows are valid by this function's contract.
        unsafe {
            let shift = (*self.step).shift;
            let [zeros, factors] = [Role::Zero, Role::RowFactor].map(|role| (*self.task).side(role));
            let row = |number: usize| StagedRow {
                zero: zeros.of_row(number, 0.0) as i32 + shift,
                total: 0,
                lacking: 0,
                factor: factors.of_row(number, 1.0),
            };
            let rows = &mut *(self.rows as *mut [MaybeUninit<StagedRow>]);
            if (zeros.stride, factors.stride) == (0, 0) {
                rows.fill(MaybeUninit::new(row(0)));
            } else {
                rows.iter_mut().zip(0..).for_each(|(entry, number)| *entry = MaybeUninit::new(row(number)));
            }
        }
    }

    /// Writes each row's total.
    ///
    /// # Safety
    /// As for [`Gather`], and the rows have been staged.
    pub unsafe fn sum_rows(&self, are_unsigned: bool) {
        let to_unsigned = if are_unsigned { 0 } else { 128 };
        // SAFETY: the step, the task and its rows are valid by this function's contract.
        unsafe {
            let step = &*self.step;
            let k = step.windows.k();
            for (number, row) in (*self.rows).iter_mut().enumerate() {
                let bytes = std::slice::from_raw_parts((*self.task).staged.add(number * step.pitch), k);
                let sum = bytes.iter().map(|byte| i32::from(byte ^ to_unsigned)).fold(0, i32::wrapping_add);
                row.total = sum.wrapping_sub((row.zero + i32::from(to_unsigned)).wrapping_mul(k as i32));
            }
        }
    }
}
