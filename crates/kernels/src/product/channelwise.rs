//! Windows that keep channels apart: depthwise convolution and pooling. Vectors run along the channels.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::epilogue::{Epilogue, clamped};
use super::operands::{A, B, Bases, EmptyOutput, FIRST, OUT, ProductAxis, SECOND};
use super::planes::{Combination, Planes};
use super::tile::{load_row, store_row};
use super::window::{Geometry, MAX, SUM, Span, WEIGHTED, Window, combined};
use crate::Reducer;
use crate::simd::{self, Float, Isa, Routine, Vector, lanes};
use base::error::{Result, bail};
use base::tensor::DType;
use runtime::{BoxedStep, Frame, Loc, Operand, Split, Step, Target, partition};

/// The bytes of input that a task walks once for each vector of channels, and so must stay in cache.
const TASK_BYTES: usize = 16 << 10;

/// The convolution of each channel of the dense image `x` with its column of `filter`, dense `[taps, channels]`, and
/// then the epilogue.
pub(super) fn depthwise(
    target: Target,
    x: &Operand,
    filter: &Operand,
    window: &Window,
    epilogue: &Epilogue,
    out: &Operand,
) -> Result<BoxedStep> {
    if out.layout.is_empty() {
        return Ok(target.memory.boxed(EmptyOutput));
    }
    if !epilogue.fits() {
        return epilogue.after(target, depthwise(target, x, filter, window, &Epilogue::default(), out)?, out);
    }
    let geometry = Geometry::new(x, window, out)?;
    let [depth, height, width] = geometry.spans;
    let square = depth.size == 1 && !depth.is_padded() && (height.size, width.size, width.dilation) == (3, 3, 1);
    let square = square && width.stride <= 2 && !x.layout.is_empty() && epilogue.without_bias().1.is_none();
    let weighted = Combination::Weighted { filter: filter.loc, pitch: geometry.channels, inputs: 1 };
    let cycles = cycles_a_position(target, &geometry, if square { 0.35 } else { 0.6 });
    if let Some(planes) = Planes::if_quicker(target, &geometry, weighted, out, cycles) {
        return planes.step(target, x, epilogue, out);
    }
    let routine = match width.stride {
        1 if square => simd::routine::<ThreeByThree<1>>,
        2 if square => simd::routine::<ThreeByThree<2>>,
        _ => simd::routine::<AnyWindow<WEIGHTED>>,
    };
    SlidingWindow::step(target, routine(target.level, out.dtype), geometry, [x, filter], epilogue, out)
}

/// The maximum or the sum of each window of the dense image `x`, without its padding.
pub fn pool(target: Target, reducer: Reducer, x: &Operand, window: &Window, out: &Operand) -> Result<BoxedStep> {
    if out.layout.is_empty() {
        return Ok(target.memory.boxed(EmptyOutput));
    }
    let routine = match reducer {
        Reducer::Max => simd::routine::<AnyWindow<MAX>>,
        Reducer::Sum => simd::routine::<AnyWindow<SUM>>,
        other => bail!(Unsupported, "pooling by {other:?} is not supported"),
    };
    let geometry = Geometry::new(x, window, out)?;
    let cycles = cycles_a_position(target, &geometry, if reducer == Reducer::Max { 1.0 } else { 0.6 });
    if let Some(planes) = Planes::if_quicker(target, &geometry, Combination::Pooled(reducer), out, cycles) {
        return planes.step(target, x, &Epilogue::default(), out);
    }
    SlidingWindow::step(target, routine(target.level, out.dtype), geometry, [x, x], &Epilogue::default(), out)
}

/// About the cycles of one output position in float32, if a vector takes so many for each tap.
fn cycles_a_position(target: Target, geometry: &Geometry, a_tap: f64) -> f64 {
    let vectors = geometry.channels.div_ceil(simd::lanes_of(target.level, DType::F32));
    vectors as f64 * (geometry.taps() as f64 * a_tap + 4.0) + 6.0
}

/// A line is the output's positions along the last spatial axis. A task is some lines, or a part of one.
struct SlidingWindow {
    routine: unsafe fn(&Patch),
    locs: [Loc; 5],
    spans: [Span; 3],
    channels: usize,
    /// The output's batch and spatial axes. The input's strides are from element to element, whatever the window's.
    axes: [ProductAxis; 4],
    adds: [bool; 2],
    clamp: (f64, f64),
    /// The tasks that the lines of one plane make, and that each line makes.
    cuts: [usize; 2],
    split: Split,
}

/// Output positions in one plane.
struct Patch {
    sliding: *const SlidingWindow,
    /// The image within the batch, for the input, and the plane for the rest.
    bases: Bases,
    plane: usize,
    lines: Range<usize>,
    positions: Range<usize>,
}

impl SlidingWindow {
    fn step(
        target: Target,
        routine: unsafe fn(&Patch),
        geometry: Geometry,
        [x, filter]: [&Operand; 2],
        epilogue: &Epilogue,
        out: &Operand,
    ) -> Result<BoxedStep> {
        simd::require_float(out.dtype)?;
        let epilogue = epilogue.mapped(|addend| geometry.reordered(addend));
        let out = geometry.reordered(out);
        let image = geometry.image(|span| span.input);
        let addends = [0, 1].map(|index| epilogue.addends.get(index));
        let axes = std::array::from_fn(|axis| {
            let [first, second] = addends.map(|addend| addend.map_or(0, |addend| addend.layout.strides[axis]));
            let strides = [image.strides[axis], 0, first, second, out.layout.strides[axis]];
            ProductAxis::new(out.layout.shape[axis], strides, out.dtype)
        });
        let Geometry { batch, spans: spans @ [depth, height, width], channels, .. } = geometry;
        let vectors = out.layout.len() / channels * channels.div_ceil(simd::lanes_of(target.level, out.dtype));
        let cycles = vectors.saturating_mul(geometry.taps().saturating_add(4)) / 2;
        let threads = Split::threads_for(target, cycles);
        let planes = batch * depth.output;
        let by_size = axes[1].strides[A] as usize / TASK_BYTES;
        let wanted = by_size.max((cycles >> 22).max(if threads > 1 { 4 * threads } else { 1 }).div_ceil(planes));
        let cuts = [wanted.min(height.output), (wanted / height.output).clamp(1, width.output.div_ceil(32))];
        let [first, second] = addends.map(|addend| addend.unwrap_or(&out).loc);
        Ok(target.memory.boxed(Self {
            routine,
            locs: [x.loc, filter.loc, first, second, out.loc],
            spans,
            channels,
            axes,
            adds: addends.map(|addend| addend.is_some()),
            clamp: epilogue.clamp.unwrap_or((f64::NEG_INFINITY, f64::INFINITY)),
            cuts,
            split: Split::new(planes * cuts[0] * cuts[1], threads, 0),
        }))
    }
}

impl Step for SlidingWindow {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        // SAFETY: the operands are valid in the frame, by the contract of `Step::run`.
        let bases = unsafe { Bases::of(frame, &self.locs) };
        self.split.run(frame, frame.scratch.as_ptr(), |task, _| {
            let [down, across] = self.cuts;
            let [depth, height, width] = &self.spans;
            let lines = partition(task / across % down, down, height.output);
            let positions = partition(task % across, across, width.output);
            let planes = task / across / down;
            let mut offsets = ProductAxis::offsets(&self.axes[..2], planes);
            offsets[A] = (planes / depth.output) as isize * self.axes[0].strides[A];
            let bases = Bases(std::array::from_fn(|operand| bases.at(operand, offsets[operand])));
            // SAFETY: `partition` keeps the patch within the output, and apart from every other task's.
            unsafe { (self.routine)(&Patch { sliding: self, bases, plane: planes % depth.output, lines, positions }) }
        })
    }
}

/// The neighbouring positions that are computed together where their windows have all their width.
const ABREAST: usize = 8;

/// Any window.
struct AnyWindow<const KIND: u8>;

impl<const KIND: u8> AnyWindow<KIND> {
    /// Computes `WIDTH` vectors from `channel` on, of `COUNT` positions whose windows have `taps`. The first window
    /// starts at `at[A]`.
    ///
    /// # Safety
    /// `at` has the first position's addresses, and each has those channels, the last vector's as `part` says.
    #[inline(always)]
    unsafe fn vectors<S: Isa, T: Float, const COUNT: usize, const WIDTH: usize>(
        simd: S,
        sliding: &SlidingWindow,
        at: &Bases,
        taps: &[Range<usize>; 3],
        channel: usize,
        part: S::Part,
    ) {
        let [_, height, width] = &sliding.spans;
        let start = |operand: usize| at.at::<T>(operand, 0).wrapping_add(channel);
        let step = |axis: usize| sliding.spans[axis].dilation as isize * sliding.axes[axis + 1].strides[A];
        let mut apart = sliding.axes[3].strides;
        apart[A] *= width.stride as isize;
        let identity = simd.splat(T::from_f64(if KIND == MAX { f64::NEG_INFINITY } else { 0.0 }));
        let mut sums = [[identity; WIDTH]; COUNT];
        // SAFETY: the positions and the channels are valid by this function's contract, and `Span::taps` gives only taps
        // outside the padding.
        unsafe {
            for d in taps[0].clone() {
                for h in taps[1].clone() {
                    let line = start(A).wrapping_byte_offset(d as isize * step(0) + h as isize * step(1));
                    let filter = start(B).wrapping_add((d * height.size + h) * width.size * sliding.channels);
                    for w in taps[2].clone() {
                        let weights = match KIND {
                            WEIGHTED => load_row::<S, T, WIDTH>(simd, filter.add(w * sliding.channels), part),
                            _ => [identity; WIDTH],
                        };
                        let first = line.wrapping_byte_offset(w as isize * step(2));
                        for p in 0..COUNT {
                            let x = load_row::<S, T, WIDTH>(simd, first.byte_offset(p as isize * apart[A]), part);
                            for v in 0..WIDTH {
                                sums[p][v] = combined::<S, T, KIND>(sums[p][v], x[v], weights[v]);
                            }
                        }
                    }
                }
            }
            let place = |operand: usize, p: usize| start(operand).wrapping_byte_offset(p as isize * apart[operand]);
            if KIND == WEIGHTED {
                for operand in [FIRST, SECOND] {
                    if sliding.adds[operand - FIRST] {
                        for p in 0..COUNT {
                            let addend = load_row::<S, T, WIDTH>(simd, place(operand, p), part);
                            for v in 0..WIDTH {
                                sums[p][v] += addend[v];
                            }
                        }
                    }
                }
                let low = simd.splat(T::from_f64(sliding.clamp.0));
                let high = simd.splat(T::from_f64(sliding.clamp.1));
                for p in 0..COUNT {
                    for v in 0..WIDTH {
                        sums[p][v] = clamped::<S, T>(sums[p][v], low, high);
                    }
                }
            }
            for p in 0..COUNT {
                store_row::<S, T, WIDTH>(simd, place(OUT, p), sums[p], part, WIDTH > 1);
            }
        }
    }
}

impl<const KIND: u8> Routine for AnyWindow<KIND> {
    type Args = Patch;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, patch: &Patch) {
        // SAFETY: `SlidingWindow::run` makes the patch, and borrows itself for the call.
        let sliding = unsafe { &*patch.sliding };
        let lanes = lanes::<S, T>();
        let [depth, height, width] = &sliding.spans;
        let [_, deep, down, across] = &sliding.axes;
        let wide = sliding.channels / (4 * lanes) * (4 * lanes);
        let unpadded = width.unpadded();
        let unpadded = unpadded.start.max(patch.positions.start)..unpadded.end.min(patch.positions.end);
        for line in patch.lines.clone() {
            let planes = depth.taps(patch.plane);
            let lines = height.taps(line);
            let corner = depth.start(patch.plane) * deep.strides[A] + height.start(line) * down.strides[A];
            let mut position = patch.positions.start;
            while position < patch.positions.end {
                let is_abreast = unpadded.len() >= ABREAST && unpadded.contains(&position);
                if is_abreast {
                    // The last group may overlap the one before.
                    position = position.min(unpadded.end - ABREAST);
                }
                let taps = [planes.clone(), lines.clone(), width.taps(position)];
                let mut at = patch.bases;
                at.0[A] = at.at(A, corner + width.start(position) * across.strides[A]);
                for operand in FIRST..=OUT {
                    let offset = line as isize * down.strides[operand] + position as isize * across.strides[operand];
                    at.0[operand] = at.at(operand, offset);
                }
                position += if is_abreast { ABREAST } else { 1 };
                let mut channel = 0;
                // SAFETY: `SlidingWindow::run` keeps the patch within the output, and the conditions below keep the
                // channels within the image.
                unsafe {
                    while is_abreast && channel < sliding.channels {
                        let part = simd.part::<T>(lanes.min(sliding.channels - channel));
                        Self::vectors::<S, T, ABREAST, 1>(simd, sliding, &at, &taps, channel, part);
                        channel += lanes;
                    }
                    while channel < wide {
                        Self::vectors::<S, T, 1, 4>(simd, sliding, &at, &taps, channel, simd.part::<T>(lanes));
                        channel += 4 * lanes;
                    }
                    while channel < sliding.channels {
                        let part = simd.part::<T>(lanes.min(sliding.channels - channel));
                        Self::vectors::<S, T, 1, 1>(simd, sliding, &at, &taps, channel, part);
                        channel += lanes;
                    }
                }
            }
        }
    }
}

/// A 3 by 3 window with at most a bias. The weights stay in registers, and each column of a line is loaded once.
struct ThreeByThree<const STRIDE: usize>;

/// The three input lines under a line of output, for one vector of channels.
struct InputLines<S: Isa, T> {
    starts: [*const T; 3],
    /// Empty for a line of padding.
    parts: [S::Part; 3],
    step: isize,
    len: usize,
}

impl<S: Isa, T: Float> InputLines<S, T> {
    /// # Safety
    /// The lines are in the input.
    #[inline(always)]
    unsafe fn column(&self, simd: S, at: isize) -> [Vector<S, T>; 3] {
        let mut column = [simd.splat(T::default()); 3];
        if (at as usize) < self.len {
            for h in 0..3 {
                // SAFETY: the lines are in the input by this function's contract, and the test above keeps the column
                // out of the padding.
                column[h] = unsafe { simd.load_part(self.starts[h].byte_offset(at * self.step), self.parts[h]) };
            }
        }
        column
    }
}

impl<const STRIDE: usize> Routine for ThreeByThree<STRIDE> {
    type Args = Patch;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, patch: &Patch) {
        // SAFETY: `SlidingWindow::run` makes the patch, within the output, and borrows itself for the call.
        // `InputLines` reads no padding.
        unsafe {
            let sliding = &*patch.sliding;
            let lanes = lanes::<S, T>();
            let zero = simd.splat(T::default());
            let [depth, height, width] = sliding.spans;
            let [_, deep, down, across] = sliding.axes;
            let low = simd.splat(T::from_f64(sliding.clamp.0));
            let high = simd.splat(T::from_f64(sliding.clamp.1));
            let bases = patch.bases;
            let positions = patch.positions.clone();
            let channels = sliding.channels;
            for channel in (0..channels.div_ceil(lanes)).map(|vector| vector * lanes) {
                let part = simd.part::<T>(lanes.min(channels - channel));
                let plane = bases.at::<T>(A, depth.start(patch.plane) * deep.strides[A]).add(channel);
                let bias =
                    if sliding.adds[0] { simd.load_part(bases.at::<T>(FIRST, 0).add(channel), part) } else { zero };
                let mut weights = [[zero; 3]; 3];
                for tap in 0..9 {
                    weights[tap % 3][tap / 3] = simd.load_part(bases.at::<T>(B, 0).add(tap * channels + channel), part);
                }
                macro_rules! weigh {
                    ($column:expr, $w:literal, $sum:expr) => {{
                        let [a, b, c] = $column;
                        let [x, y, z] = weights[$w];
                        c.mul_add(z, b.mul_add(y, a.mul_add(x, $sum)))
                    }};
                }
                for line in patch.lines.clone() {
                    let mut lines = InputLines::<S, T> {
                        starts: [plane; 3],
                        parts: [part; 3],
                        step: across.strides[A],
                        len: width.input,
                    };
                    for h in 0..3 {
                        let at = height.start(line) + (h * height.dilation) as isize;
                        if (at as usize) < height.input {
                            lines.starts[h] = plane.byte_offset(at * down.strides[A]);
                        } else {
                            lines.parts[h] = simd.part::<T>(0);
                        }
                    }
                    let corner = line as isize * down.strides[OUT] + positions.start as isize * across.strides[OUT];
                    let mut to = bases.at::<T>(OUT, corner).add(channel);
                    let mut at = width.start(positions.start);
                    // The sums of windows that have met their first column, and their first two.
                    let (mut one, mut two) = (weigh!(lines.column(simd, at), 0, bias), zero);
                    if STRIDE == 1 {
                        let column = lines.column(simd, at + 1);
                        (one, two) = (weigh!(column, 0, bias), weigh!(column, 1, one));
                    }
                    for _ in positions.clone() {
                        if STRIDE == 2 {
                            two = weigh!(lines.column(simd, at + 1), 1, one);
                        }
                        let column = lines.column(simd, at + 2);
                        simd.store_part(to, part, clamped::<S, T>(weigh!(column, 2, two), low, high));
                        if STRIDE == 1 {
                            two = weigh!(column, 1, one);
                        }
                        one = weigh!(column, 0, bias);
                        to = to.wrapping_add(channels);
                        at += STRIDE as isize;
                    }
                }
            }
        }
    }
}
