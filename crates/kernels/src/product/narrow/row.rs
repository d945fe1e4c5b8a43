//! A single row times narrow weights, which are widened in registers.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::super::operands::{A, B};
use super::super::problem::Product;
use super::super::vector::{Direction, RowProduct};
use super::widen::{ENCODINGS, centred, for_encoding, parameters};
use super::{Encoding, NarrowFormat, WIDTH};
use crate::simd::{Float, Isa, Routine, lanes, lanes_of, prefetch};
use base::error::Result;
use runtime::{BoxedStep, Frame, Split, Step, Target, partition};

/// How far ahead of the weights in use, in words, the next are asked for.
const LOOK_AHEAD: usize = 512;

struct NarrowRow {
    routine: unsafe fn(&RowTask),
    row: RowProduct,
    format: NarrowFormat,
    n: usize,
    panels: usize,
    split: Split,
    direction: Direction,
}

struct RowTask {
    product: *const NarrowRow,
    frame: *const Frame,
    panels: Range<usize>,
    backwards: bool,
}

impl NarrowRow {
    /// Computes `VECTORS` vectors of one panel, from the column `left` on.
    ///
    /// # Safety
    /// The operands are valid in the frame, and have those vectors.
    #[inline(always)]
    unsafe fn vectors<S: Isa, const E: usize, const VECTORS: usize>(&self, simd: S, frame: &Frame, left: usize) {
        let Self { format, row: RowProduct { k, locs, .. }, .. } = *self;
        let lanes = lanes::<S, f32>();
        let per_word = const { ENCODINGS[E].per_word() };
        let (start, pitch) = format.locate([k, self.n], left, lanes);
        let pitch = if VECTORS == WIDTH { WIDTH * lanes } else { pitch };
        let tail = lanes.min(self.n - left - (VECTORS - 1) * lanes);
        let part = simd.part::<f32>(tail);
        // SAFETY: `matmul` passes `k` consecutive elements of `a`, and the walk follows the packed form of `b`.
        unsafe {
            let mut a = frame.at::<f32>(locs[A]);
            let mut b = frame.at::<u32>(locs[B]).add(start);
            let mut totals = self.row.first::<S, f32, VECTORS>(simd, frame, left, part);
            let mut remaining = k;
            while remaining > 0 {
                let rows = remaining.min(format.block);
                let block = b;
                let mut zeros = [simd.splat(0f32); VECTORS];
                // Rows go in turn to two sets of sums, so that no sum waits for the one before.
                let mut sums = [zeros; 2];
                for v in 0..VECTORS {
                    zeros[v] = parameters(simd, format, block.add(v * lanes), pitch)[1];
                }
                b = b.add(format.parameters * pitch);
                macro_rules! add_row {
                    ($row:expr, $set:expr) => {{
                        let factor = simd.splat(*a.add($row));
                        for v in 0..VECTORS {
                            let weights = centred::<S, E>(simd, b.add(v * lanes), $row, zeros[v]);
                            sums[$set][v] = factor.mul_add(weights, sums[$set][v]);
                        }
                    }};
                }
                for _ in 0..rows / per_word {
                    for row in 0..per_word {
                        add_row!(row, if per_word == 2 { row } else { 0 });
                    }
                    for line in 0..VECTORS * lanes / 16 {
                        prefetch(b.wrapping_add(LOOK_AHEAD + 16 * line));
                    }
                    a = a.add(per_word);
                    b = b.wrapping_add(pitch);
                }
                for row in 0..rows % per_word {
                    add_row!(row, 0);
                }
                for v in 0..VECTORS {
                    let [scale, _] = parameters(simd, format, block.add(v * lanes), pitch);
                    totals[v] = (sums[0][v] + sums[1][v]).mul_add(scale, totals[v]);
                }
                remaining -= rows;
            }
            self.row.finish::<S, f32, VECTORS>(simd, frame, left, (part, self.row.whole || tail == lanes), totals);
        }
    }
}

struct RowPanels<const E: usize>;

impl<const E: usize> Routine for RowPanels<E> {
    type Args = RowTask;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, task: &RowTask) {
        let lanes = lanes::<S, f32>();
        let Range { start, end } = task.panels;
        // SAFETY: `NarrowRow::run` borrows itself and the frame for the call, and gives it panels of the output.
        unsafe {
            let product = &*task.product;
            for panel in start..end {
                let left = WIDTH * lanes * if task.backwards { start + end - 1 - panel } else { panel };
                if product.n - left > (WIDTH - 1) * lanes {
                    product.vectors::<S, E, WIDTH>(simd, &*task.frame, left);
                    continue;
                }
                for left in (left..product.n).step_by(lanes) {
                    product.vectors::<S, E, 1>(simd, &*task.frame, left);
                }
            }
        }
    }
}

impl Step for NarrowRow {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        let backwards = self.direction.turn(frame);
        // The frame is only read, but is not `Sync`.
        let address = (&raw const *frame).expose_provenance();
        self.split.each(frame, |task, _| {
            let panels = partition(task, self.split.tasks, self.panels);
            let frame = std::ptr::with_exposed_provenance(address);
            // SAFETY: the operands are valid by the contract of `Step::run`, `partition` gives tasks different columns,
            // and they read only the frame's slots.
            unsafe { (self.routine)(&RowTask { product: self, frame, panels, backwards }) }
        })
    }
}

/// One row, whose elements are neighbours, times weights in this format.
pub fn row_product(target: Target, product: &Product, format: NarrowFormat) -> BoxedStep {
    let lanes = lanes_of(target.level, product.dtype);
    let panels = product.n.div_ceil(WIDTH * lanes);
    let cycles = product.run * product.n / lanes;
    let threads = Split::threads_for(target, cycles);
    target.memory.boxed(NarrowRow {
        routine: for_encoding!(RowPanels, target.level, format.encoding),
        row: RowProduct::new(product, lanes),
        format,
        n: product.n,
        panels,
        split: Split::new(threads.max(cycles >> 22).min(panels), threads, 0),
        direction: Direction::new(product.run * product.n * format.encoding.bits() / 8),
    })
}
