//! Winograd's convolution for windows of 3 to 5 taps. Six inputs along an axis give `7 - taps` outputs for six
//! multiplications, so a 3 by 3 window needs a quarter of the direct count.
//!
//! Tiles of the input and the filter are evaluated as polynomials at 0, at `NEAR` and `FAR` with both signs, and at
//! infinity. Each of those points has a matrix product over the channels, from which the outputs are interpolated.

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use fearless_simd::prelude::*;

use super::blocked::Blocked;
use super::epilogue::clamped;
use super::window::{Span, Window};
use super::{A, Axis, Bases, Epilogue, FIRST, OUT, Product, SECOND, conv, packed_len};
use crate::simd::{self, Float, Isa, Routine, Vector, lanes, lanes_of};
use base::error::Result;
use base::tensor::{ALIGN, DType};
use runtime::{Frame, Operand, SimdLevel, Split, Step, Target};

/// Nearly reciprocal points lose the least precision, and these have exact powers.
const NEAR: f64 = 0.625;
const FAR: f64 = 1.5;
const POINTS: usize = 6;

/// The bytes of transformed tiles that a task keeps in the second-level cache.
const TASK_BYTES: usize = 384 << 10;

/// How the output is cut along one axis. With a dilation, neighbouring tiles interleave.
#[derive(Clone, Copy)]
struct Cut {
    span: Span,
    /// Its place among the image's axes.
    axis: usize,
    outputs: usize,
    tiles: usize,
}

impl Cut {
    fn new(span: Span, axis: usize) -> Self {
        let outputs = if span.size == 1 { 1 } else { POINTS + 1 - span.size };
        let period = outputs * span.dilation;
        Self {
            span,
            axis,
            outputs,
            tiles: span.output / period * span.dilation + span.dilation.min(span.output % period),
        }
    }

    /// The first output position of a tile.
    #[inline(always)]
    fn start(&self, tile: usize) -> usize {
        tile / self.span.dilation * self.span.dilation * self.outputs + tile % self.span.dilation
    }

    fn points(&self) -> usize {
        if self.span.size == 1 { 1 } else { POINTS }
    }

    /// What a tap contributes to the filter's value at a point.
    fn weight(&self, point: usize, tap: usize) -> f64 {
        let finite = [0.0, NEAR, -NEAR, FAR, -FAR];
        match finite.get(point).filter(|_| self.span.size > 1) {
            Some(&at) => {
                at.powi(tap as i32)
                    / finite.iter().filter(|&&other| other != at).map(|other| at - other).product::<f64>()
            }
            None => f64::from(tap + 1 == self.span.size),
        }
    }
}

/// A convolution's tiles.
pub struct Winograd {
    /// Only the first may have a single tap.
    cuts: [Cut; 2],
    batch: usize,
    /// Those of the input and of the output.
    channels: [usize; 2],
}

impl Winograd {
    /// None if the window does not suit the method. The shapes are those of images of five axes.
    pub fn new(x: &[usize], window: &Window, out: &[usize]) -> Option<Self> {
        let spans = [0, 1, 2].map(|axis| Span::new(x, window, out, axis));
        let suits = |span: &Span| span.stride == 1 && matches!(span.size, 1 | 3..=5);
        let mut axes = [0, 1, 2];
        axes.sort_by_key(|&axis| (!spans[axis].is_trivial(), spans[axis].size > 1));
        let fits = spans[axes[0]].is_trivial() && spans[axes[2]].size > 1 && spans.iter().all(suits);
        let cuts = || [axes[1], axes[2]].map(|axis| Cut::new(spans[axis], axis + 1));
        fits.then(|| Self { cuts: cuts(), batch: x[0], channels: [x[4], out[4]] })
    }

    /// The count of matrix products.
    pub fn points(&self) -> usize {
        self.cuts[0].points() * POINTS
    }

    fn tiles(&self) -> usize {
        self.batch * self.cuts[0].tiles * self.cuts[1].tiles
    }

    /// The matrix `[points, taps]` that turns a filter into the right operands of the products.
    pub fn evaluation(&self) -> Vec<f64> {
        let [rows, columns] = &self.cuts;
        let taps = rows.span.size * columns.span.size;
        let entry = |point: usize, tap: usize| {
            rows.weight(point / POINTS, tap / columns.span.size)
                * columns.weight(point % POINTS, tap % columns.span.size)
        };
        (0..self.points() * taps).map(|at| entry(at / taps, at % taps)).collect()
    }

    /// About how many cycles it takes, and how many the direct convolution does.
    pub fn cycles(&self, level: SimdLevel, dtype: DType) -> [f64; 2] {
        let [inputs, outputs] = self.channels.map(|channels| channels.div_ceil(lanes_of(level, dtype)) as f64);
        let product = self.channels[0] as f64 * outputs / 2.0;
        let direct = self.cuts.iter().map(|cut| (cut.span.output * cut.span.size) as f64).product::<f64>();
        // Fetching the larger weights costs as much as a few more tiles.
        let point = (self.tiles() as f64 + 4.0) * (product + 5.0 * (inputs + outputs));
        [self.points() as f64 * point, self.batch as f64 * direct * product]
    }

    /// As [`conv`]. `filters` has the packed filter, and then that of each point, each from a multiple of 64 bytes.
    pub fn step(
        self,
        target: Target,
        x: &Operand,
        filters: &Operand,
        window: &Window,
        epilogue: &Epilogue,
        out: &Operand,
    ) -> Result<Box<dyn Step>> {
        let direct = conv(target, x, filters, window, epilogue, out)?;
        if !epilogue.fits() {
            return Ok(direct);
        }
        let (dtype, [k, n], points, tiles) = (out.dtype, self.channels, self.points(), self.tiles());
        let packed = |k| (packed_len(target.level, dtype, k, n) * dtype.size()).next_multiple_of(ALIGN) as isize;
        let threads = Split::threads_for(target, self.cycles(target.level, dtype)[0] as usize);
        let pitches =
            self.channels.map(|channels| (channels * dtype.size()).next_multiple_of(target.level.vector_bytes()));
        let most = (TASK_BYTES / (points * (pitches[0] + pitches[1]))).clamp(24, 96);
        let block = tiles.div_ceil(tiles.div_ceil(most).next_multiple_of(threads)).next_multiple_of(2).min(tiles);
        // An odd count of cache lines keeps the points of a tile in different sets.
        let planes = pitches.map(|pitch| ((block * pitch).div_ceil(ALIGN) | 1) * ALIGN);
        let addends = [0, 1].map(|index| epilogue.addends.get(index));
        let axis = |axis: usize| {
            let [first, second] = addends.map(|addend| addend.map_or(0, |addend| addend.layout.strides[axis]));
            let input = x.layout.shape[axis + 1..].iter().product::<usize>() as isize;
            Axis::new(out.layout.shape[axis], [input, 0, first, second, out.layout.strides[axis]], dtype).strides
        };
        let [first, second] = addends.map(|addend| addend.unwrap_or(out).loc);
        let locs = [x.loc, filters.loc.plus(packed(k * window.size.iter().product::<usize>())), first, second, out.loc];
        let products = |rows: usize| {
            let product = Product {
                dtype,
                locs,
                outer: vec![Axis { size: points, strides: [planes[0] as isize, packed(k), 0, 0, planes[1] as isize] }],
                rows: vec![Axis { size: rows, strides: [pitches[0] as isize, 0, 0, 0, pitches[1] as isize] }],
                n,
                runs: vec![0],
                run: k,
                step: 1,
                b: None,
                adds: [false; 2],
                clamp: None,
                padded: false,
            };
            Blocked::new(Target { threads: 1, ..target }, product)
        };
        let (spread, gather) = match points {
            POINTS => (simd::routine::<Spread<1>> as fn(_, _) -> _, simd::routine::<Gather<1>> as fn(_, _) -> _),
            _ => (simd::routine::<Spread<POINTS>> as _, simd::routine::<Gather<POINTS>> as _),
        };
        Ok(Box::new(Tiled {
            strides: [0, self.cuts[0].axis, self.cuts[1].axis].map(axis),
            tiling: self,
            spread: spread(target.level, dtype),
            gather: gather(target.level, dtype),
            products: [products(block), products((tiles - 1) % block + 1)],
            block,
            pitches,
            planes,
            adds: addends.map(|addend| addend.is_some()),
            clamp: epilogue.clamp.unwrap_or((f64::NEG_INFINITY, f64::INFINITY)),
            split: Split::new(tiles.div_ceil(block), threads, points * (planes[0] + planes[1])),
            direct,
        }))
    }
}

/// A task is a block of tiles.
struct Tiled {
    tiling: Winograd,
    spread: unsafe fn(&Block),
    gather: unsafe fn(&Block),
    /// For a whole block, and for the last.
    products: [Blocked; 2],
    block: usize,
    /// The bytes from tile to tile and from point to point, before the products and after them.
    pitches: [usize; 2],
    planes: [usize; 2],
    /// Along the batch and the two cuts.
    strides: [[isize; 5]; 3],
    adds: [bool; 2],
    clamp: (f64, f64),
    split: Split,
    /// Takes over if a result is not finite, since the transforms smear an infinity into NaNs all over its tile.
    direct: Box<dyn Step>,
}

struct Block {
    step: *const Tiled,
    bases: Bases,
    tiles: Range<usize>,
    /// The values at the points, before the products and after them.
    values: [*mut u8; 2],
    finite: Cell<bool>,
}

impl Tiled {
    /// A tile's image in the batch, and its first output position along each cut.
    #[inline(always)]
    fn place(&self, tile: usize) -> (isize, [usize; 2]) {
        let [rows, columns] = &self.tiling.cuts;
        let line = tile / columns.tiles;
        ((line / rows.tiles) as isize, [rows.start(line % rows.tiles), columns.start(tile % columns.tiles)])
    }
}

impl Step for Tiled {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        let spoilt = AtomicBool::new(false);
        // SAFETY: the caller vouches for the operands and the scratch, and blocks write different outputs.
        unsafe {
            let bases = self.products[0].bases(frame);
            self.split.run(frame, frame.scratch.as_ptr(), |task, scratch| {
                let values = [scratch, scratch.add(self.tiling.points() * self.planes[0])];
                let tiles = task * self.block..self.tiling.tiles().min((task + 1) * self.block);
                let block = Block { step: self, bases, tiles, values, finite: Cell::new(true) };
                (self.spread)(&block);
                let mut inner = bases;
                (inner.0[A], inner.0[OUT]) = (values[0], values[1]);
                self.products[usize::from(task + 1 == self.split.tasks)].compute_here(inner);
                (self.gather)(&block);
                if !block.finite.get() {
                    spoilt.store(true, Ordering::Relaxed);
                }
            })?;
            if spoilt.into_inner() { self.direct.run(frame) } else { Ok(()) }
        }
    }

    fn scratch(&self) -> usize {
        self.split.scratch().max(self.direct.scratch())
    }
}

/// Evaluates each tile of `ROWS` by six inputs at the points.
struct Spread<const ROWS: usize>;

#[inline(always)]
fn evaluate<S: Isa, T: Float>(d: [Vector<S, T>; POINTS]) -> [Vector<S, T>; POINTS] {
    let (near, far, of) = (NEAR * NEAR, FAR * FAR, T::from_f64);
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

impl<const ROWS: usize> Routine for Spread<ROWS> {
    type Args = Block;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, block: &Block) {
        // SAFETY: a block is made by its step. Padding is never read, and the scratch has whole vectors.
        unsafe {
            let (step, lanes, zero) = (&*block.step, lanes::<S, T>(), simd.splat(T::default()));
            let (channels, plane) = (step.tiling.channels[0], step.planes[0]);
            for (number, tile) in block.tiles.clone().enumerate() {
                let (image, starts) = step.place(tile);
                let (mut offsets, mut inside) = ([[0; POINTS]; 2], [[false; POINTS]; 2]);
                for cut in 0..2 {
                    let span = &step.tiling.cuts[cut].span;
                    for i in 0..POINTS {
                        let at = span.start(starts[cut]) + (i * span.dilation) as isize;
                        inside[cut][i] = (at as usize) < span.input;
                        offsets[cut][i] = at * step.strides[cut + 1][A];
                    }
                }
                for channel in (0..channels.div_ceil(lanes)).map(|vector| vector * lanes) {
                    let part = simd.part::<T>(lanes.min(channels - channel));
                    let from = block.bases.at::<T>(A, image * step.strides[0][A]).add(channel);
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
                    let to = block.values[0].add(number * step.pitches[0]).cast::<T>().add(channel);
                    for c in 0..POINTS {
                        let column = [rows[0][c], rows[1][c], rows[2][c], rows[3][c], rows[4][c], rows[5][c]];
                        let column = if ROWS == 1 { column } else { evaluate::<S, T>(column) };
                        for r in 0..ROWS {
                            simd.store(to.byte_add((r * POINTS + c) * plane), column[r]);
                        }
                    }
                }
            }
        }
    }
}

/// Interpolates each tile's outputs from its `ROWS` by six products, and applies the epilogue.
struct Gather<const ROWS: usize>;

/// The first `outputs` are meaningful.
#[inline(always)]
fn interpolate<S: Isa, T: Float>(m: [Vector<S, T>; POINTS], outputs: usize) -> [Vector<S, T>; 4] {
    let (near, far, of) = ([m[1] + m[2], m[1] - m[2]], [m[3] + m[4], m[3] - m[4]], T::from_f64);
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

impl<const ROWS: usize> Routine for Gather<ROWS> {
    type Args = Block;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, block: &Block) {
        // SAFETY: a block is made by its step, and only positions and channels of the output are touched.
        unsafe {
            let (step, lanes, zero) = (&*block.step, lanes::<S, T>(), simd.splat(T::default()));
            let (channels, plane, cuts, adds, bases) =
                (step.tiling.channels[1], step.planes[1], step.tiling.cuts, step.adds, block.bases);
            let (low, high) = (simd.splat(T::from_f64(step.clamp.0)), simd.splat(T::from_f64(step.clamp.1)));
            let [batch, down, across] = step.strides;
            let mut probe = zero;
            for (number, tile) in block.tiles.clone().enumerate() {
                let (image, starts) = step.place(tile);
                let count = |cut: usize| {
                    cuts[cut].outputs.min((cuts[cut].span.output - starts[cut]).div_ceil(cuts[cut].span.dilation))
                };
                let (height, width) = (count(0), count(1));
                for channel in (0..channels.div_ceil(lanes)).map(|vector| vector * lanes) {
                    let part = simd.part::<T>(lanes.min(channels - channel));
                    let from = block.values[1].add(number * step.pitches[1]).cast::<T>().add(channel);
                    let mut rows = [[zero; POINTS]; 4];
                    for c in 0..POINTS {
                        let mut column = [zero; POINTS];
                        for r in 0..ROWS {
                            column[r] = simd.load_part(from.byte_add((r * POINTS + c) * plane), part);
                        }
                        let y = if ROWS == 1 { [column[0]; 4] } else { interpolate::<S, T>(column, cuts[0].outputs) };
                        for r in 0..ROWS.min(4) {
                            rows[r][c] = y[r];
                        }
                    }
                    for r in 0..height.min(ROWS).min(4) {
                        let line = (starts[0] + r * cuts[0].span.dilation) as isize;
                        let y = interpolate::<S, T>(rows[r], cuts[1].outputs);
                        probe += ((y[0] + y[1]) + (y[2] + y[3])) * T::default();
                        for c in 0..4 {
                            if c < width {
                                let position = (starts[1] + c * cuts[1].span.dilation) as isize;
                                let at = |operand: usize| {
                                    let offset =
                                        image * batch[operand] + line * down[operand] + position * across[operand];
                                    bases.at::<T>(operand, offset).wrapping_add(channel)
                                };
                                let mut sum = y[c];
                                for operand in [FIRST, SECOND] {
                                    if adds[operand - FIRST] {
                                        sum += simd.load_part(at(operand), part);
                                    }
                                }
                                simd.store_part(at(OUT), part, clamped::<S, T>(sum, low, high));
                            }
                        }
                    }
                }
            }
            block.finite.set(probe.reduce_sum() == T::default());
        }
    }
}
