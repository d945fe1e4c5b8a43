//! The transforms of tiles to their values at the points, and of the products there back to outputs.

use fearless_simd::prelude::*;

use super::block::{BlockLayout, OutputWriter, TileBlock};
use super::guard::AccuracyGuard;
use super::tiling::{FAR, MOST_OUTPUTS, NEAR, POINTS};
use crate::product::operands::A;
use crate::simd::{Float, Isa, Routine, Vector, lanes};

/// Evaluates each tile of `ROWS` by six inputs at the points.
pub struct InputTransform<const ROWS: usize>;

#[inline(always)]
fn evaluate<S: Isa, T: Float>(d: [Vector<S, T>; POINTS]) -> [Vector<S, T>; POINTS] {
    let near = NEAR * NEAR;
    let far = FAR * FAR;
    let of = T::from_f64;
    let (near_even, near_odd) = (d[2].mul_add(of(-far), d[4]), d[1].mul_add(of(-far), d[3]));
    let (far_even, far_odd) = (d[2].mul_add(of(-near), d[4]), d[1].mul_add(of(-near), d[3]));
    [
        d[0].mul_add(of(near * far), d[2].mul_add(of(-near - far), d[4])),
        near_odd.mul_add(of(NEAR), near_even),
        near_odd.mul_add(of(-NEAR), near_even),
        far_odd.mul_add(of(FAR), far_even),
        far_odd.mul_add(of(-FAR), far_even),
        d[1].mul_add(of(near * far), d[3].mul_add(of(-near - far), d[5])),
    ]
}

impl<const ROWS: usize> Routine for InputTransform<ROWS> {
    type Args = TileBlock;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, block: &TileBlock) {
        // SAFETY: a block's layout outlives it.
        let layout = unsafe { &*block.layout };
        let lanes = lanes::<S, T>();
        let zero = simd.splat(T::default());
        let channels = layout.tiling.channels[0];
        let plane = layout.planes[0];
        for (number, tile) in block.tiles.clone().enumerate() {
            let corner = layout.corner(tile);
            let mut offsets = [[0; POINTS]; 2];
            let mut inside = [[false; POINTS]; 2];
            for cut in 0..2 {
                let span = &layout.tiling.cuts[cut].span;
                for i in 0..POINTS {
                    let at = span.start(corner.at[cut]) + (i * span.dilation) as isize;
                    inside[cut][i] = (at as usize) < span.input;
                    offsets[cut][i] = at * layout.strides[cut + 1][A];
                }
            }
            let mut energy = zero;
            for channel in (0..channels.div_ceil(lanes)).map(|vector| vector * lanes) {
                let part = simd.part::<T>(lanes.min(channels - channel));
                // SAFETY: `inside` keeps reads out of the padding, and `part` within the channels, each of which has a
                // gain. The step has sized the scratch for whole vectors at every point of the block.
                unsafe {
                    let from = block.bases.at::<T>(A, corner.image as isize * layout.strides[0][A]).add(channel);
                    let mut rows = [[zero; POINTS]; POINTS];
                    for r in 0..ROWS {
                        if inside[0][r] {
                            let mut row = [zero; POINTS];
                            for c in 0..POINTS {
                                if inside[1][c] {
                                    row[c] = simd.load_part(from.byte_offset(offsets[0][r] + offsets[1][c]), part);
                                }
                            }
                            rows[r] = evaluate::<S, T>(row);
                        }
                    }
                    let to = block.values[0].add(number * layout.pitches[0]).cast::<T>().add(channel);
                    let mut squares = zero;
                    for c in 0..POINTS {
                        let column = [rows[0][c], rows[1][c], rows[2][c], rows[3][c], rows[4][c], rows[5][c]];
                        let column = if ROWS == 1 { column } else { evaluate::<S, T>(column) };
                        for r in 0..ROWS {
                            simd.store(to.byte_add((r * POINTS + c) * plane), column[r]);
                            // Every input that an output can suffer from reaches `NEAR` along one axis or the other.
                            if r == 1 || c == 1 {
                                squares = column[r].mul_add(column[r], squares);
                            }
                        }
                    }
                    energy = squares.mul_add(simd.load_part(block.gains.cast::<T>().add(channel), part), energy);
                }
            }
            block.input_energies[number].set(energy.reduce_sum().to_f64());
        }
    }
}

/// Interpolates each tile's outputs from its `ROWS` by six products, applies the epilogue, and notes the outputs that
/// the guard rejects.
pub struct OutputTransform<const ROWS: usize>;

/// The first `outputs` are meaningful.
#[inline(always)]
fn interpolate<S: Isa, T: Float>(m: [Vector<S, T>; POINTS], outputs: usize) -> [Vector<S, T>; MOST_OUTPUTS] {
    let near = [m[1] + m[2], m[1] - m[2]];
    let far = [m[3] + m[4], m[3] - m[4]];
    let of = T::from_f64;
    let mut y = [
        m[0] + near[0] + far[0],
        near[1].mul_add(of(NEAR), far[1] * of(FAR)),
        near[0].mul_add(of(NEAR * NEAR), far[0] * of(FAR * FAR)),
        near[1].mul_add(of(NEAR * NEAR * NEAR), far[1].mul_add(of(FAR * FAR * FAR), m[5])),
    ];
    match outputs {
        2 => y[1] += m[5],
        3 => y[2] += m[5],
        _ => {}
    }
    y
}

/// Whether all the products of a block's tile are zero.
///
/// # Safety
/// The block has a tile of that number, and its products have been computed.
#[inline(always)]
unsafe fn is_all_zero<S: Isa, T: Float>(simd: S, layout: &BlockLayout, block: &TileBlock, number: usize) -> bool {
    let lanes = lanes::<S, T>();
    let channels = layout.tiling.channels[1];
    let zero = simd.splat(T::default());
    let mut zeros = zero.simd_eq(zero);
    for channel in (0..channels.div_ceil(lanes)).map(|vector| vector * lanes) {
        let part = simd.part::<T>(lanes.min(channels - channel));
        for point in 0..layout.tiling.points() {
            let row = block.values[1].wrapping_add(point * layout.planes[1] + number * layout.pitches[1]);
            // SAFETY: the products have written each channel at each point of the tile.
            zeros &= unsafe { simd.load_part(row.cast::<T>().add(channel), part) }.simd_eq(zero);
        }
    }
    zeros.all_true()
}

impl<const ROWS: usize> Routine for OutputTransform<ROWS> {
    type Args = TileBlock;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, block: &TileBlock) {
        // SAFETY: a block's layout outlives it.
        let layout = unsafe { &*block.layout };
        let lanes = lanes::<S, T>();
        let zero = simd.splat(T::default());
        let channels = layout.tiling.channels[1];
        let plane = layout.planes[1];
        let cuts = layout.tiling.cuts;
        let writer = OutputWriter::<S, T>::new(simd, layout, block.bases);
        for (number, tile) in block.tiles.clone().enumerate() {
            let corner = layout.corner(tile);
            let height = cuts[0].outputs_from(corner.at[0]).min(ROWS).min(MOST_OUTPUTS);
            let width = cuts[1].outputs_from(corner.at[1]).min(MOST_OUTPUTS);
            // Two sums, so that each waits less for the one before.
            let mut of_products = [zero; 2];
            let mut of_pixels = [[zero; MOST_OUTPUTS]; MOST_OUTPUTS];
            for channel in (0..channels.div_ceil(lanes)).map(|vector| vector * lanes) {
                let part = simd.part::<T>(lanes.min(channels - channel));
                // SAFETY: the products have written each channel at each point. `height` and `width` keep the pixels
                // within the output, and no other block has this tile.
                unsafe {
                    let from = block.values[1].add(number * layout.pitches[1]).cast::<T>().add(channel);
                    let mut rows = [[zero; POINTS]; MOST_OUTPUTS];
                    for c in 0..POINTS {
                        let mut column = [zero; POINTS];
                        for r in 0..ROWS {
                            column[r] = simd.load_part(from.byte_add((r * POINTS + c) * plane), part);
                            of_products[(r + c) % 2] = column[r].mul_add(column[r], of_products[(r + c) % 2]);
                        }
                        let y = if ROWS == 1 {
                            [column[0]; MOST_OUTPUTS]
                        } else {
                            interpolate::<S, T>(column, cuts[0].outputs)
                        };
                        for r in 0..ROWS.min(MOST_OUTPUTS) {
                            rows[r][c] = y[r];
                        }
                    }
                    for r in 0..height {
                        let y = interpolate::<S, T>(rows[r], cuts[1].outputs);
                        for c in 0..MOST_OUTPUTS {
                            if c < width {
                                of_pixels[r][c] = y[c].mul_add(y[c], of_pixels[r][c]);
                                writer.write(layout.within(corner, r, c), channel, part, y[c]);
                            }
                        }
                    }
                }
            }
            let of_products = (of_products[0] + of_products[1]).reduce_sum().to_f64();
            let threshold = match layout.guard.threshold(of_products, block.input_energies[number].get()) {
                Some(threshold) => threshold,
                // SAFETY: `number` counts the block's tiles, whose products the step has computed.
                None if unsafe { is_all_zero::<S, T>(simd, layout, block, number) } => 0.0,
                None => f64::INFINITY,
            };
            let mut rejected = 0;
            for r in 0..height {
                for c in 0..width {
                    let is_accepted = AccuracyGuard::accepts(threshold, of_pixels[r][c].reduce_sum().to_f64());
                    rejected |= u16::from(!is_accepted) << (r * MOST_OUTPUTS + c);
                }
            }
            block.rejected[number].set(rejected);
        }
    }
}
