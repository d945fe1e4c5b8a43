//! Copies in which rows are consecutive in the source, and columns in the destination.

use std::marker::PhantomData;
use std::slice::{from_raw_parts, from_raw_parts_mut};

use super::{CopyBlock, CopyFn};
use crate::simd::{Float, Isa, Routine, lanes, routine, routine_f32, transpose_square};
use base::tensor::DType;
use runtime::SimdLevel;

/// The kernel, and the rows and columns of its blocks, if there is a better one than a plain loop.
pub(super) fn choose(level: SimdLevel, block: &CopyBlock, size: usize) -> Option<(CopyFn, [usize; 2])> {
    const PIXELS: usize = 4096;
    let &CopyBlock { from, to, rows, columns } = block;
    if rows.saturating_mul(columns) < 64 {
        return None;
    }
    macro_rules! by_channels {
        ($channels:expr, $joins:literal) => {
            match (size, $channels) {
                (1, 3) => Some(routine_f32::<Pixels<u8, 3, $joins>>(level)),
                (1, 4) => Some(routine_f32::<Pixels<u8, 4, $joins>>(level)),
                (2, 2) => Some(routine_f32::<Pixels<u16, 2, $joins>>(level)),
                (4, 2) => Some(routine_f32::<Pixels<u32, 2, $joins>>(level)),
                (4, 3) => Some(routine_f32::<Pixels<u32, 3, $joins>>(level)),
                (4, 4) => Some(routine_f32::<Pixels<u32, 4, $joins>>(level)),
                _ => None,
            }
        };
    }
    if let Some(kernel) = by_channels!(columns, true).filter(|_| to.row == (columns * size) as isize) {
        return Some((kernel, [PIXELS, columns]));
    }
    if let Some(kernel) = by_channels!(rows, false).filter(|_| from.column == (rows * size) as isize) {
        return Some((kernel, [rows, PIXELS]));
    }
    let dtype = [DType::F32, DType::F64].into_iter().find(|dtype| dtype.size() == size)?;
    let short = rows.min(columns);
    // A square is no wider than the matrix, which would leave most of it idle.
    let level = if short * size <= 16 { SimdLevel::Portable } else { level };
    let long = PIXELS / short.next_multiple_of(16).min(64);
    let cut = if short == rows { [64, long] } else { [long, 64] };
    (short > 2).then(|| (routine::<Squares>(level, dtype), cut))
}

/// Joins the planes of a few channels into pixels, or parts them. The compiler finds the shuffles.
struct Pixels<E, const CHANNELS: usize, const JOINS: bool>(PhantomData<E>);

impl<E: Copy, const CHANNELS: usize, const JOINS: bool> Routine for Pixels<E, CHANNELS, JOINS> {
    type Args = CopyBlock;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(_: S, &CopyBlock { from, to, rows, columns }: &CopyBlock) {
        let len = if JOINS { rows } else { columns };
        // SAFETY: the block lies in both operands, which are apart, and `choose` has checked its strides. These elements
        // are aligned as their width is.
        unsafe {
            if JOINS {
                let planes = std::array::from_fn(|channel| from_raw_parts(from.at::<E>(0, channel), len));
                join::<E, CHANNELS>(planes, from_raw_parts_mut(to.first.cast(), len));
            } else {
                let pixels = from_raw_parts(from.first.cast::<[E; CHANNELS]>(), len);
                for channel in 0..CHANNELS {
                    pick(pixels, channel, from_raw_parts_mut(to.at::<E>(channel, 0), len));
                }
            }
        }
    }
}

#[inline(always)]
fn join<E: Copy, const CHANNELS: usize>(planes: [&[E]; CHANNELS], pixels: &mut [[E; CHANNELS]]) {
    for (at, pixel) in pixels.iter_mut().enumerate() {
        pixel.iter_mut().zip(planes).for_each(|(element, plane)| *element = plane[at]);
    }
}

#[inline(always)]
fn pick<E: Copy, const CHANNELS: usize>(pixels: &[[E; CHANNELS]], channel: usize, plane: &mut [E]) {
    plane.iter_mut().zip(pixels).for_each(|(element, pixel)| *element = pixel[channel]);
}

/// Elements as wide as the float, a square of vectors at a time. Shuffles keep every bit.
struct Squares;

impl Routine for Squares {
    type Args = CopyBlock;

    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "loops over constant ranges unroll, which keeps arrays in registers")]
    unsafe fn run<S: Isa, T: Float>(simd: S, &CopyBlock { from, to, rows, columns }: &CopyBlock) {
        let lanes = lanes::<S, T>();
        // The last square along each side overlaps the one before it, if there is one.
        let (height, width) = (lanes.min(rows), lanes.min(columns));
        let (down, across) = (simd.part::<T>(height), simd.part::<T>(width));
        for row in (0..rows.div_ceil(lanes)).map(|square| (square * lanes).min(rows - height)) {
            for column in (0..columns.div_ceil(lanes)).map(|square| (square * lanes).min(columns - width)) {
                let mut square = [simd.splat(T::default()); 16];
                // SAFETY: `StridedCopy::run` passes a block that lies in both operands, and the square lies in it.
                unsafe {
                    for i in 0..lanes {
                        square[i] = simd.load_part(from.at::<T>(row, column + i.min(width - 1)), down);
                    }
                    transpose_square::<S, T>(&mut square);
                    for i in 0..lanes {
                        if i < height {
                            simd.store_part(to.at::<T>(row + i, column), across, square[i]);
                        }
                    }
                }
            }
        }
    }
}
