//! Computes again, by the direct sums, the outputs that the guard has rejected.
//!
//! Their windows are copied to the rows of a matrix, in the scratch that the block has finished with.

use super::block::{BlockLayout, OutputPixel, OutputWriter, TileBlock};
use super::tiling::MOST_OUTPUTS;
use crate::product::blocked::Blocked;
use crate::product::operands::{A, B, OUT, ProductAxis};
use crate::product::problem::Product;
use crate::simd::{self, Float, Isa, Routine, lanes};
use base::tensor::DType;
use runtime::Target;

/// The rows of the two products: one that reads the filter seldom, and one that wastes little on a few outputs.
const BATCHES: [usize; 2] = [24, 4];

pub struct DirectFallback {
    /// Each with its count of rows.
    products: [(usize, Blocked); 2],
    /// The bytes of an input pixel.
    pixel: usize,
    finish: unsafe fn(&PixelSums),
}

impl DirectFallback {
    /// For blocks of `tiles` tiles. A window is no larger than a tile's points, so their scratch has room for as many.
    pub fn new(target: Target, dtype: DType, layout: &BlockLayout, tiles: usize) -> Self {
        let [inputs, outputs] = layout.tiling.channels;
        let window = layout.tiling.taps() * inputs;
        let strides = [(window * dtype.size()) as isize, 0, 0, 0, layout.pitches[1] as isize];
        let product = |rows: usize| {
            let product =
                Product::in_scratch(target.memory, dtype, ProductAxis { size: rows, strides }, window, outputs);
            (rows, Blocked::new(Target { threads: 1, ..target }, product))
        };
        Self {
            products: BATCHES.map(|rows| product(rows.min(tiles))),
            pixel: inputs * dtype.size(),
            finish: simd::routine::<PixelSums>(target.level, dtype),
        }
    }

    /// The bytes of scratch that it needs beside the block's.
    pub fn scratch(&self) -> usize {
        self.products[0].1.split.scratch().max(self.products[1].1.split.scratch())
    }

    /// # Safety
    /// The block is of this one's layout and has been through the output transform. `filter` is the packed filter, and
    /// `scratch` has [`Self::scratch`] bytes.
    #[inline(never)]
    pub unsafe fn recompute(&self, block: &TileBlock, filter: *mut u8, scratch: *mut u8) {
        // SAFETY: a block's layout outlives it.
        let layout = unsafe { &*block.layout };
        let [(tall, _), (short, _)] = self.products;
        let mut pending = [OutputPixel::default(); BATCHES[0]];
        let mut count = 0;
        for (tile, rejected) in block.tiles.clone().zip(&block.rejected) {
            for bit in (0..MOST_OUTPUTS * MOST_OUTPUTS).filter(|bit| rejected.get() >> bit & 1 == 1) {
                pending[count] = layout.within(layout.corner(tile), bit / MOST_OUTPUTS, bit % MOST_OUTPUTS);
                count += 1;
                if count == tall {
                    // SAFETY: the output transform rejects only pixels of the block; the rest is this function's contract.
                    unsafe { self.compute(0, &pending[..count], block, filter, scratch) };
                    count = 0;
                }
            }
        }
        for pixels in pending[..count].chunks(short) {
            // SAFETY: as for the tall batches.
            unsafe { self.compute(1, pixels, block, filter, scratch) };
        }
    }

    /// # Safety
    /// As for [`Self::recompute`]. The pixels are the block's, and no more than the product of index `batch` has rows.
    unsafe fn compute(
        &self,
        batch: usize,
        pixels: &[OutputPixel],
        block: &TileBlock,
        filter: *mut u8,
        scratch: *mut u8,
    ) {
        let (rows, product) = &self.products[batch];
        let [windows, sums] = block.values;
        let mut bases = block.bases;
        bases.0[A] = windows;
        bases.0[B] = filter;
        bases.0[OUT] = sums;
        // SAFETY: `new` gives no product more rows than the block's scratch has room for, before and after the products.
        unsafe {
            let layout = &*block.layout;
            let bytes = layout.tiling.taps() * self.pixel;
            // Zeros stand for the padding. In the spare rows they keep old scratch from deciding the order of the sums.
            windows.write_bytes(0, rows * bytes);
            for (row, &pixel) in pixels.iter().enumerate() {
                self.copy_window(block, pixel, windows.add(row * bytes));
            }
            product.compute_here(bases, scratch);
            for (row, &pixel) in pixels.iter().enumerate() {
                (self.finish)(&PixelSums { block, pixel, sums: sums.add(row * layout.pitches[1]) });
            }
        }
    }

    /// Copies the taps that are not in the padding.
    ///
    /// # Safety
    /// The pixel is the block's, and `to` has room for a window.
    unsafe fn copy_window(&self, block: &TileBlock, pixel: OutputPixel, to: *mut u8) {
        // SAFETY: a block's layout outlives it.
        let layout = unsafe { &*block.layout };
        let spans = layout.tiling.cuts.map(|cut| cut.span);
        let offset = |cut: usize, tap: usize| {
            let at = spans[cut].start(pixel.at[cut]) + (tap * spans[cut].dilation) as isize;
            at * layout.strides[cut + 1][A]
        };
        let image = pixel.image as isize * layout.strides[0][A];
        for row in spans[0].taps(pixel.at[0]) {
            for column in spans[1].taps(pixel.at[1]) {
                let from = block.bases.at::<u8>(A, image + offset(0, row) + offset(1, column));
                let tap = row * spans[1].size + column;
                // SAFETY: `Span::taps` gives only taps that lie in the input, and the scratch overlaps no operand.
                unsafe { to.add(tap * self.pixel).copy_from_nonoverlapping(from, self.pixel) };
            }
        }
    }
}

/// Applies the epilogue to the sums of one pixel, and stores them.
struct PixelSums {
    block: *const TileBlock,
    pixel: OutputPixel,
    sums: *const u8,
}

impl Routine for PixelSums {
    type Args = Self;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, &Self { block, pixel, sums }: &Self) {
        let lanes = lanes::<S, T>();
        // SAFETY: `DirectFallback::compute` passes a live block, one of its pixels, and a sum for each channel.
        unsafe {
            let layout = &*(*block).layout;
            let writer = OutputWriter::<S, T>::new(simd, layout, (*block).bases);
            let channels = layout.tiling.channels[1];
            for channel in (0..channels).step_by(lanes) {
                let part = simd.part::<T>(lanes.min(channels - channel));
                writer.write(pixel, channel, part, simd.load_part(sums.cast::<T>().add(channel), part));
            }
        }
    }
}
