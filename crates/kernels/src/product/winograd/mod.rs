//! Winograd's convolution for windows of 3 to 5 taps. Six inputs along an axis give `7 - taps` outputs for six
//! multiplications, so a 3 by 3 window needs a quarter of the direct count.
//!
//! Tiles of the input and the filter are evaluated as polynomials at 0, at `NEAR` and `FAR` with both signs, and at
//! infinity. Each of those points has a matrix product over the channels, from which the outputs are interpolated.
//! A guard finds the few outputs that this leaves inexact, and those are computed directly.

mod block;
mod direct;
mod guard;
mod tiling;
mod transforms;

use std::cell::Cell;

use self::block::{BlockLayout, MOST_TILES, TileBlock};
use self::direct::DirectFallback;
use self::guard::AccuracyGuard;
use self::tiling::POINTS;
pub use self::tiling::Winograd;
use self::transforms::{InputTransform, OutputTransform};
use super::blocked::{Blocked, DEPTH};
use super::conv::conv;
use super::epilogue::Epilogue;
use super::operands::{A, B, Bases, OUT, ProductAxis};
use super::pack::packed_len;
use super::problem::Product;
use super::window::Window;
use crate::simd::routine;
use base::error::Result;
use base::tensor::ALIGN;
use runtime::{BoxedStep, Frame, Loc, Operand, Split, Step, Target};

/// The bytes of transformed tiles that a task keeps in the second-level cache.
const TASK_BYTES: usize = 384 << 10;

impl Winograd {
    /// As [`conv`]. `filters` has the packed filter, then that of each point, then the gains, each from a multiple of
    /// 64 bytes. An input channel's gain is the sum of the squares of its weights at a point, averaged over the points.
    pub fn step(
        self,
        target: Target,
        x: &Operand,
        filters: &Operand,
        window: &Window,
        epilogue: &Epilogue,
        out: &Operand,
    ) -> Result<BoxedStep> {
        if !epilogue.fits() || out.layout.is_empty() || x.layout.is_empty() {
            return conv(target, x, filters, super::Packing::Panels, window, epilogue, out);
        }
        let level = target.level;
        let dtype = out.dtype;
        let [k, n] = self.channels;
        let points = self.points();
        let tiles = self.tiles();
        let threads = Split::threads_for(target, self.cycles(level, dtype)[0] as usize);
        let pitches = self.channels.map(|channels| (channels * dtype.size()).next_multiple_of(level.vector_bytes()));
        let most = (TASK_BYTES / (points * (pitches[0] + pitches[1]))).clamp(24, MOST_TILES);
        let blocks = tiles.div_ceil(most).next_multiple_of(threads);
        let block = tiles.div_ceil(blocks).next_multiple_of(2).min(tiles);
        // An odd count of cache lines keeps the points of a tile in different sets.
        let planes = pitches.map(|pitch| ((block * pitch).div_ceil(ALIGN) | 1) * ALIGN);

        let packed_bytes = |k| (packed_len(level, dtype, k, n) * dtype.size()).next_multiple_of(ALIGN) as isize;
        let product = |rows: usize| {
            let rows = ProductAxis { size: rows, strides: [pitches[0] as isize, 0, 0, 0, pitches[1] as isize] };
            let strides = [planes[0] as isize, packed_bytes(k), 0, 0, planes[1] as isize];
            let outer = target.memory.collect([ProductAxis { size: points, strides }]);
            Blocked::new(
                Target { threads: 1, ..target },
                Product { outer, ..Product::in_scratch(target.memory, dtype, rows, k, n) },
            )
        };
        let addends = [0, 1].map(|index| epilogue.addends.get(index));
        let strides_along = |axis: usize| {
            let [first, second] = addends.map(|addend| addend.map_or(0, |addend| addend.layout.strides[axis]));
            let input = x.layout.shape[axis + 1..].iter().product::<usize>() as isize;
            ProductAxis::new(out.layout.shape[axis], [input, 0, first, second, out.layout.strides[axis]], dtype).strides
        };
        let [first, second] = addends.map(|addend| addend.unwrap_or(out).loc);
        let point_filters = packed_bytes(k * self.taps());
        let transforms = match points {
            POINTS => [routine::<InputTransform<1>>, routine::<OutputTransform<1>>],
            _ => [routine::<InputTransform<POINTS>>, routine::<OutputTransform<POINTS>>],
        };
        let layout = BlockLayout {
            strides: [0, self.cuts[0].axis, self.cuts[1].axis].map(strides_along),
            tiling: self,
            pitches,
            planes,
            adds: addends.map(|addend| addend.is_some()),
            clamp: epilogue.clamp.unwrap_or((f64::NEG_INFINITY, f64::INFINITY)),
            guard: AccuracyGuard::new(dtype, k.min(DEPTH)),
        };
        let fallback = DirectFallback::new(target, dtype, &layout, block);
        let scratch = points * (planes[0] + planes[1]) + fallback.scratch();
        Ok(target.memory.boxed(WinogradStep {
            layout,
            locs: [x.loc, filters.loc, first, second, out.loc],
            point_filters,
            gains: point_filters + points as isize * packed_bytes(k),
            transforms: transforms.map(|routine| routine(level, dtype)),
            products: [product(block), product((tiles - 1) % block + 1)],
            fallback,
            block,
            split: Split::new(tiles.div_ceil(block), threads, scratch),
        }))
    }
}

/// A task is a block of tiles.
struct WinogradStep {
    layout: BlockLayout,
    locs: [Loc; 5],
    /// The bytes of the filters' operand before the points' filters, and before the gains.
    point_filters: isize,
    gains: isize,
    /// Of the inputs and of the outputs.
    transforms: [unsafe fn(&TileBlock); 2],
    /// For a whole block, and for the last.
    products: [Blocked; 2],
    fallback: DirectFallback,
    /// The tiles of a whole block.
    block: usize,
    split: Split,
}

impl WinogradStep {
    /// # Safety
    /// The operands are at `bases`, `scratch` is one thread's part of the step's, and no other thread has this task.
    unsafe fn run_block(&self, task: usize, bases: Bases, scratch: *mut u8) {
        let BlockLayout { tiling, planes, .. } = &self.layout;
        let inputs = scratch;
        let products = inputs.wrapping_add(tiling.points() * planes[0]);
        let spare = products.wrapping_add(tiling.points() * planes[1]);
        let block = TileBlock {
            layout: &self.layout,
            bases,
            gains: bases.at(B, self.gains),
            tiles: task * self.block..tiling.tiles().min((task + 1) * self.block),
            values: [inputs, products],
            input_energies: [const { Cell::new(0.0) }; MOST_TILES],
            rejected: [const { Cell::new(0) }; MOST_TILES],
        };
        let mut at_points = bases;
        at_points.0[A] = inputs;
        at_points.0[B] = bases.at(B, self.point_filters);
        at_points.0[OUT] = products;
        let [transform_inputs, transform_outputs] = self.transforms;
        // SAFETY: `Winograd::step` chose the routines for the operands' dtype and an available level, and sized the
        // scratch for both sets of planes and the fallback. Products of several packed matrices need none.
        unsafe {
            transform_inputs(&block);
            self.products[usize::from(task + 1 == self.split.tasks)].compute_here(at_points, std::ptr::null_mut());
            transform_outputs(&block);
            if block.rejected.iter().any(|bits| bits.get() != 0) {
                self.fallback.recompute(&block, bases.at(B, 0), spare);
            }
        }
    }
}

impl Step for WinogradStep {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        // SAFETY: the frame has the operands' slots, by the contract of `Step::run`.
        let bases = unsafe { Bases::of(frame, &self.locs) };
        self.split.run(frame, frame.scratch.as_ptr(), |task, scratch| {
            // SAFETY: the same contract covers the operands and the scratch. `Split` gives out each task once.
            unsafe { self.run_block(task, bases, scratch) }
        })
    }

    fn scratch(&self) -> usize {
        self.split.scratch()
    }
}
