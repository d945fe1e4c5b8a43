//! A block of tiles, which one task takes through every stage, and the places of its inputs and outputs.

use std::cell::Cell;
use std::ops::Range;

use super::guard::AccuracyGuard;
use super::tiling::Winograd;
use crate::product::epilogue::clamped;
use crate::product::operands::{Bases, FIRST, OUT, SECOND};
use crate::simd::{Float, Isa, Vector};

/// The most tiles of a block.
pub const MOST_TILES: usize = 96;

/// What the blocks of a step have in common. Distances are in bytes.
pub struct BlockLayout {
    pub tiling: Winograd,
    /// From tile to tile and from point to point, before the products and after them.
    pub pitches: [usize; 2],
    pub planes: [usize; 2],
    /// Of each operand, along the batch and the two cuts.
    pub strides: [[isize; 5]; 3],
    pub adds: [bool; 2],
    pub clamp: (f64, f64),
    pub guard: AccuracyGuard,
}

/// A position of the output.
#[derive(Clone, Copy, Default)]
pub struct OutputPixel {
    pub image: usize,
    /// Along each cut.
    pub at: [usize; 2],
}

impl BlockLayout {
    /// A tile's first output.
    #[inline(always)]
    pub fn corner(&self, tile: usize) -> OutputPixel {
        let [rows, columns] = &self.tiling.cuts;
        let line = tile / columns.tiles;
        OutputPixel {
            image: line / rows.tiles,
            at: [rows.start(line % rows.tiles), columns.start(tile % columns.tiles)],
        }
    }

    /// The output in that row and column of the tile at `corner`.
    #[inline(always)]
    pub fn within(&self, corner: OutputPixel, row: usize, column: usize) -> OutputPixel {
        let [rows, columns] = &self.tiling.cuts;
        let [top, left] = corner.at;
        OutputPixel { at: [top + row * rows.span.dilation, left + column * columns.span.dilation], ..corner }
    }
}

/// `WinogradStep::run` makes it, from a layout that outlives it, operands that are valid, and scratch of its own.
pub struct TileBlock {
    pub layout: *const BlockLayout,
    pub bases: Bases,
    /// Each input channel's gain, as [`Winograd::step`] describes it.
    pub gains: *const u8,
    pub tiles: Range<usize>,
    /// The values at the points, before the products and after them. Each row is whole vectors.
    pub values: [*mut u8; 2],
    /// What the input transform finds for the guard, for each tile.
    pub input_energies: [Cell<f64>; MOST_TILES],
    /// For each tile, a bit for each output that the guard has rejected, in row-major order.
    pub rejected: [Cell<u16>; MOST_TILES],
}

/// Applies the epilogue to sums, and stores them. It is a copy of what that needs, which can stay in registers.
pub struct OutputWriter<S: Isa, T: Float> {
    simd: S,
    bases: Bases,
    strides: [[isize; 5]; 3],
    adds: [bool; 2],
    low: Vector<S, T>,
    high: Vector<S, T>,
}

impl<S: Isa, T: Float> OutputWriter<S, T> {
    #[inline(always)]
    pub fn new(simd: S, layout: &BlockLayout, bases: Bases) -> Self {
        let low = simd.splat(T::from_f64(layout.clamp.0));
        let high = simd.splat(T::from_f64(layout.clamp.1));
        Self { simd, bases, strides: layout.strides, adds: layout.adds, low, high }
    }

    /// # Safety
    /// The output has the pixel, and the lanes of `part` from `channel` on. No other thread writes them.
    #[inline(always)]
    pub unsafe fn write(&self, pixel: OutputPixel, channel: usize, part: S::Part, mut sum: Vector<S, T>) {
        let [batch, down, across] = &self.strides;
        let [image, line, position] = [pixel.image as isize, pixel.at[0] as isize, pixel.at[1] as isize];
        let at = |operand: usize| {
            let offset = image * batch[operand] + line * down[operand] + position * across[operand];
            self.bases.at::<T>(operand, offset).wrapping_add(channel)
        };
        // SAFETY: the output has these lanes by this function's contract, and each addend has the output's shape.
        unsafe {
            for operand in [FIRST, SECOND] {
                if self.adds[operand - FIRST] {
                    sum += self.simd.load_part(at(operand), part);
                }
            }
            self.simd.store_part(at(OUT), part, clamped::<S, T>(sum, self.low, self.high));
        }
    }
}
