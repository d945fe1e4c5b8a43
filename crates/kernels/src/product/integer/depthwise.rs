//! The sums of a depthwise convolution of bytes. Vectors run along the channels.

use std::marker::PhantomData;

use fearless_simd::prelude::*;

use super::super::narrow::WIDTH;
use super::stage::WindowPlace;
use crate::simd::{Float, Isa, Routine, lanes};
use crate::stored::{Byte, MOST_LANES};

/// Some channels of a block of rows.
pub struct ChannelSums {
    pub rows: *const [WindowPlace],
    pub taps: usize,
    /// `[taps, channels]`.
    pub weights: *const i32,
    pub channels: usize,
    pub left: usize,
    pub columns: usize,
    pub sums: *mut i32,
    pub sums_pitch: usize,
}

impl ChannelSums {
    /// Computes `VECTORS` vectors from `column` on. Unless it is `WHOLE`, the only one has the columns that are left.
    ///
    /// # Safety
    /// The addresses are valid for the sizes, and there are those columns.
    #[inline(always)]
    unsafe fn vectors<S: Isa, B: Byte, const VECTORS: usize, const WHOLE: bool>(&self, simd: S, column: usize) {
        let &Self { taps, channels, .. } = self;
        let lanes = lanes::<S, f32>();
        let count = lanes.min(self.columns - column);
        let part = simd.part::<f32>(count);
        let channel = self.left + column;
        // SAFETY: `Gather` has given each row a window with every tap, and the columns are there by this function's
        // contract.
        unsafe {
            for (number, &(corner, offsets)) in (*self.rows).iter().enumerate() {
                let mut sums = [S::i32s::splat(simd, 0); VECTORS];
                for tap in 0..taps {
                    let codes = corner.offset(*offsets.add(tap)).add(channel).cast::<B>();
                    let weights = self.weights.add(tap * channels + channel).cast::<f32>();
                    for v in 0..VECTORS {
                        sums[v] += if WHOLE {
                            B::extend(simd, codes.add(v * lanes))
                                * simd.load::<f32>(weights.add(v * lanes)).bitcast::<S::i32s>()
                        } else {
                            let mut some = [B::default(); MOST_LANES];
                            some.as_mut_ptr().copy_from_nonoverlapping(codes, count);
                            B::extend(simd, some.as_ptr()) * simd.load_part::<f32>(weights, part).bitcast::<S::i32s>()
                        };
                    }
                }
                self.sums.add(number * self.sums_pitch + column).cast::<[S::i32s; VECTORS]>().write_unaligned(sums);
            }
        }
    }
}

pub struct Depthwise<B>(PhantomData<B>);

impl<B: Byte> Routine for Depthwise<B> {
    type Args = ChannelSums;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, work: &ChannelSums) {
        let lanes = lanes::<S, f32>();
        let mut column = 0;
        // SAFETY: `IntegerStep::compute` passes valid addresses, and the conditions keep the vectors within the columns.
        unsafe {
            while column + WIDTH * lanes <= work.columns {
                work.vectors::<S, B, WIDTH, true>(simd, column);
                column += WIDTH * lanes;
            }
            while column + lanes <= work.columns {
                work.vectors::<S, B, 1, true>(simd, column);
                column += lanes;
            }
            if column < work.columns {
                work.vectors::<S, B, 1, false>(simd, column);
            }
        }
    }
}
