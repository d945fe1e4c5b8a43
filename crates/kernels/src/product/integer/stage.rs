//! Prepares a block of rows of an integer product: gathers or quantises their bytes, and notes what each row adds to its
//! sums.

use std::mem::MaybeUninit;

use super::grid::{encode, grid_of};
use super::{BLOCK_ROWS, IntegerStep, Method, Role, Task};
use crate::simd::{Float, Isa, Routine};
use base::tensor::DType;

/// The zeros that follow a staged row.
pub const TAIL_BYTES: usize = 32;

#[derive(Clone, Copy)]
pub struct StagedRow {
    /// The zero point, as a byte of the row is.
    pub zero: i32,
    /// The sum of the bytes less the zero point, if the weights have zero points.
    pub total: i32,
    /// What each of its sums lacks.
    pub lacking: i32,
    pub factor: f32,
    /// For a depthwise product, where the window is, and where each tap lies from there.
    pub window: (*const u8, *const isize),
}

pub type StagedRows = [MaybeUninit<StagedRow>; BLOCK_ROWS];

pub struct Staging {
    pub step: *const IntegerStep,
    pub task: *const Task,
    pub rows: *mut StagedRow,
}

pub struct Stage;

impl Routine for Stage {
    type Args = Staging;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, staging: &Staging) {
        // SAFETY: `IntegerStep::compute` borrows itself and the task for the call. The task's rows are some of the
        // input's, at most a block, for which its scratch has room.
        unsafe {
            let step = &*staging.step;
            let task = &*staging.task;
            let &IntegerStep { ref windows, pitch, .. } = step;
            let k = windows.k();
            let is_depthwise = matches!(step.method, Method::Depthwise(_));
            // A signed byte is 128 less than the unsigned one that it flips to.
            let shift = 128 * (i32::from(step.stages_unsigned) - i32::from(step.x_dtype != DType::I8));
            let flip = shift as u8;
            let [zeros, scales, factors] = [Role::Zero, Role::Scale, Role::RowFactor].map(|role| task.side(role));
            let mut number = 0;
            while number < task.rows {
                let mut position = windows.position(task.top + number);
                let unpadded = windows.unpadded(position);
                let mut corner = task.x.wrapping_offset(windows.corner(position));
                for _ in 0..windows.rest_of_line(position).min(task.rows - number) {
                    let to = task.staged.add(number * pitch);
                    let mut grid = [scales.of_row(number, 1.0), zeros.of_row(number, 0.0)];
                    let mut factor = factors.of_row(number, 1.0);
                    let mut window = (to.cast_const(), step.staged_taps.as_ptr());
                    if step.x_dtype == DType::F32 {
                        if scales.is_absent() {
                            grid = grid_of(simd, corner.cast(), k);
                            factor *= grid[0];
                        }
                        encode(simd, corner.cast(), k, grid, flip, to);
                    } else if !unpadded.contains(&position[3]) {
                        windows.copy_padded::<S>(position, corner, [flip, grid[1] as i32 as u8 ^ flip], to);
                    } else if is_depthwise {
                        window = (corner, windows.taps.as_ptr());
                    } else {
                        windows.copy::<S>(corner, flip, to);
                    }
                    *to.add(k).cast::<[u8; TAIL_BYTES]>() = [0; TAIL_BYTES];
                    let zero = grid[1] as i32 + shift;
                    staging.rows.add(number).write(StagedRow { zero, total: 0, lacking: 0, factor, window });
                    corner = corner.wrapping_offset(windows.step());
                    position[3] += 1;
                    number += 1;
                }
            }
            let Method::Dots { kernel, .. } = step.method else { return };
            let needs_totals = !task.side(Role::WeightZero).is_absent();
            for number in 0..task.rows {
                let row = &mut *staging.rows.add(number);
                let bytes = task.staged.add(number * pitch);
                if needs_totals {
                    let to_unsigned = if kernel.is_unsigned { 0 } else { 128 };
                    let unsigned =
                        std::slice::from_raw_parts(bytes, k).iter().map(|byte| i32::from(byte ^ to_unsigned));
                    let zero = row.zero + i32::from(to_unsigned);
                    row.total = unsigned.fold(0, i32::wrapping_add).wrapping_sub(zero.wrapping_mul(k as i32));
                }
                if let Some(split) = kernel.split {
                    row.lacking = split(bytes, k, pitch / 2);
                }
            }
        }
    }
}
