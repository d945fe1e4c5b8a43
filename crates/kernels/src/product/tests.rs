//! Compares every kernel with plain loops, on small integers, whose sums are exact in any order.

mod integer;
mod narrow;

use fastrand::Rng;

use super::*;
use crate::Reducer;
use base::error::Result;
use base::tensor::DType;
use base::tensor::{Buffer, Element, Layout, with_number};
use runtime::{BoxedStep, Frame, Loc, Operand, Step};
use runtime::{SimdLevel, Target};

/// What surrounds an operand. It must not be overwritten, and as a float it spoils any sum that reads it.
const GUARD: u8 = 0xff;
const MARGIN: usize = 128;

struct GuardedArray {
    buffer: Buffer,
    operand: Operand,
}

impl GuardedArray {
    fn blank(dtype: DType, layout: Layout) -> Self {
        let (low, high) = layout.reach();
        let len = if layout.is_empty() { 0 } else { (high - low + 1) as usize };
        let mut buffer = Buffer::zeroed(len * dtype.size() + 2 * MARGIN).unwrap();
        buffer.bytes_mut().fill(GUARD);
        let loc = Loc::absolute(buffer.as_ptr()).plus(MARGIN as isize - low * dtype.size() as isize);
        Self { buffer, operand: Operand { loc, dtype, layout, padded: false } }
    }

    fn random(rng: &mut Rng, dtype: DType, layout: Layout) -> Self {
        let mut array = Self::blank(dtype, layout);
        for position in 0..array.operand.layout.len() {
            array.set(position, f64::from(rng.i8(-3..=3)));
        }
        array
    }

    /// Random values under random strides: gapped, reversed, broadcast or transposed.
    fn strided(rng: &mut Rng, dtype: DType, shape: &[usize]) -> Self {
        let mut layout = Layout::dense(shape);
        let mut order = Vec::from_iter((0..shape.len()).rev());
        let mut next = 1;
        if rng.u8(..3) == 0 {
            rng.shuffle(&mut order);
        }
        for axis in order {
            layout.strides[axis] = next * [0, -1, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1][rng.usize(..12)];
            next = next.max(layout.strides[axis].abs() * shape[axis] as isize);
        }
        Self::random(rng, dtype, layout)
    }

    fn bytes(&self, mut position: usize) -> std::ops::Range<usize> {
        let Operand { loc, dtype, layout, .. } = &self.operand;
        let mut start = (loc.offset - self.buffer.as_ptr().addr()) as isize;
        for (size, stride) in layout.axes().rev() {
            start += (position % size * dtype.size()) as isize * stride;
            position /= size;
        }
        start as usize..start as usize + dtype.size()
    }

    fn set(&mut self, position: usize, value: f64) {
        let range = self.bytes(position);
        let bytes = &mut self.buffer.bytes_mut()[range];
        with_number!(self.operand.dtype, T => bytes.copy_from_slice(bytemuck::bytes_of(&T::from_f64(value))), _ => ());
    }

    /// Sometimes zeroes most elements, or most columns.
    fn thin(&mut self, rng: &mut Rng) {
        let len = self.operand.layout.len();
        let columns = *self.operand.layout.shape.last().unwrap();
        let period = [0, len, columns][rng.usize(..3)];
        let zeroed = Vec::from_iter((0..period).map(|_| rng.u8(..if period == len { 8 } else { 2 }) > 0));
        (0..len).filter(|at| period > 0 && zeroed[at % period]).for_each(|at| self.set(at, 0.0));
    }

    fn values(&self) -> Vec<f64> {
        let value = |position| {
            let bytes = &self.buffer.bytes()[self.bytes(position)];
            with_number!(self.operand.dtype, T => bytemuck::checked::from_bytes::<T>(bytes).to_f64(), _ => f64::NAN)
        };
        (0..self.operand.layout.len()).map(value).collect()
    }

    fn packed(&self, target: Target) -> Self {
        let Operand { dtype, layout, .. } = &self.operand;
        let len = packed_len(target.level, *dtype, layout.shape[0], layout.shape[1]);
        let packed = Self::blank(*dtype, Layout::dense(&[len]));
        packed.fill(&*pack(target, &self.operand, &packed.operand).unwrap());
        packed
    }

    /// Runs a step that writes this array, twice, and checks that it writes nothing else.
    fn fill(&self, step: &dyn Step) {
        let mut frame = Frame { scratch: Buffer::zeroed(step.scratch()).unwrap(), ..Frame::default() };
        let [first, second] = [(); 2].map(|()| {
            frame.scratch.bytes_mut().fill(GUARD);
            // SAFETY: the step's operands are arrays that are alive.
            unsafe { step.run(&mut frame) }.unwrap();
            self.buffer.bytes().to_vec()
        });
        let len = first.len() - 2 * MARGIN;
        let end = MARGIN + if self.operand.padded { len.next_multiple_of(64) } else { len };
        assert!(first[..MARGIN].iter().chain(&first[end..]).all(|&byte| byte == GUARD), "a write is out of bounds");
        assert!(first == second, "two runs differ");
    }
}

/// An output with a random epilogue.
struct CheckedOutput {
    array: GuardedArray,
    addends: Vec<GuardedArray>,
    epilogue: Epilogue,
}

impl CheckedOutput {
    fn new(rng: &mut Rng, dtype: DType, shape: &[usize]) -> Self {
        let bias: Layout = (1..).zip(shape).map(|(axis, &size)| (size, isize::from(axis == shape.len()))).collect();
        let addend = |rng: &mut Rng| {
            if rng.bool() {
                GuardedArray::random(rng, dtype, bias.clone())
            } else {
                GuardedArray::strided(rng, dtype, shape)
            }
        };
        let addends: Vec<_> = (0..rng.usize(..3)).map(|_| addend(rng)).collect();
        let clamp = [None, Some((0.0, f64::INFINITY)), Some((-5.0, 6.0)), None][rng.usize(..4)];
        let epilogue = Epilogue { addends: addends.iter().map(|addend| addend.operand.clone()).collect(), clamp };
        let mut array = GuardedArray::blank(dtype, Layout::dense(shape));
        array.operand.padded = rng.bool();
        Self { array, addends, epilogue }
    }

    fn check(&self, step: Result<BoxedStep>, sum: impl Fn(usize) -> f64, case: &str) {
        self.array.fill(&*step.unwrap());
        let addends: Vec<_> = self.addends.iter().map(GuardedArray::values).collect();
        let (low, high) = self.epilogue.clamp.unwrap_or((f64::NEG_INFINITY, f64::INFINITY));
        for (at, got) in self.array.values().into_iter().enumerate() {
            let want = (sum(at) + addends.iter().map(|addend| addend[at]).sum::<f64>()).clamp(low, high);
            assert!(got == want || got.is_nan() && want.is_nan(), "{case}: element {at} is {got}, not {want}");
        }
    }
}

/// Calls `test` with `count` seeds at each level.
fn cases(count: u64, test: impl Fn(&mut Rng, Target, DType, &str)) {
    for level in SimdLevel::available() {
        for seed in 0..count {
            let rng = &mut Rng::with_seed(seed);
            let target = Target { level, threads: rng.usize(1..4), ..Target::default() };
            let dtype = [DType::F32, DType::F64][rng.usize(..2)];
            test(rng, target, dtype, &format!("seed {seed}, {dtype}, {target:?}"));
        }
    }
}

fn check_matmul(rng: &mut Rng, target: Target, dtype: DType, batch: &[usize], [m, k, n]: [usize; 3], case: &str) {
    let packed = batch.is_empty() && dtype.is_float() && rng.bool();
    let [mut a, mut b] = [[m, k], [k, n]].map(|shape| GuardedArray::strided(rng, dtype, &[batch, &shape].concat()));
    a.thin(rng);
    if dtype.is_float() && !b.operand.layout.is_empty() && rng.u8(..8) == 0 {
        b.set(0, f64::INFINITY);
    }
    if dtype.is_float() && !a.operand.layout.is_empty() && rng.u8(..8) == 0 {
        a.set(0, f64::NAN);
    }
    let out = CheckedOutput::new(rng, dtype, &[batch, &[m, n]].concat());
    let packing = if packed { Packing::Panels } else { Packing::None };
    let panels = packed.then(|| b.packed(target));
    let step =
        matmul(target, &a.operand, &panels.as_ref().unwrap_or(&b).operand, packing, &out.epilogue, &out.array.operand);
    let (a, b) = (a.values(), b.values());
    let sum = |at: usize| (0..k).map(|i| a[at / n * k + i] * b[(at / n / m * k + i) * n + at % n]).sum();
    out.check(step, sum, &format!("{case}, {batch:?} of {m}x{k}x{n}"));
}

#[test]
fn small_products_match_plain_loops() {
    cases(1200, |rng, target, dtype, case| {
        let dtype = [DType::I32, DType::I64].get(rng.usize(..24)).copied().unwrap_or(dtype);
        let batch = Vec::from_iter((0..rng.usize(..6).saturating_sub(3)).map(|_| rng.usize(1..4)));
        let sizes =
            [(20, 3), (40, 10), (170, 5)].map(|(most, odds)| if rng.u8(..odds) == 0 { 1 } else { rng.usize(..most) });
        check_matmul(rng, target, dtype, &batch, sizes, case);
    });
}

#[test]
fn products_of_several_blocks_match_plain_loops() {
    let sizes =
        [[251, 33, 70], [7, 2100, 35], [1, 150, 300], [30, 90, 210], [300, 70, 1], [1, 9000, 20], [20, 1100, 85]];
    cases(90, |rng, target, dtype, case| {
        let sizes = sizes[rng.usize(..sizes.len())];
        check_matmul(rng, target, dtype, &[], sizes, case);
    });
}

/// A random image with a window over it.
struct WindowedImage {
    x: GuardedArray,
    window: Window,
    /// The output's batch and spatial axes.
    positions: [usize; 4],
}

impl WindowedImage {
    fn new(rng: &mut Rng, dtype: DType, channels: usize) -> Self {
        let mut window = Window { size: [1; 3], strides: [1; 3], dilations: [1; 3], before: [0; 3] };
        let batch = rng.usize(1..3);
        let mut shape = [batch, 1, 1, 1, channels];
        let mut positions = [batch, 1, 1, 1];
        let square = rng.u8(..3) == 0;
        let padding = rng.usize(1..4);
        for axis in 0..3 {
            if rng.u8(..5) < [4, 1, 1][axis] {
                continue;
            }
            window.size[axis] = if square { [1, 3, 3][axis] } else { rng.usize(1..5) };
            window.strides[axis] = [1, 1, 2, 2, 3][rng.usize(..5)];
            window.dilations[axis] = [1, 1, 1, 2, 3][rng.usize(..5)];
            window.before[axis] = rng.usize(..padding);
            let padded = window.before[axis] + rng.usize(..padding);
            let extent = (window.size[axis] - 1) * window.dilations[axis];
            let is_long = axis > 0 && rng.u8(..if channels < 8 { 2 } else { 12 }) == 0;
            let spare = if is_long { [0, 40, 200][axis] } else { [2, 7, 9][axis] };
            shape[axis + 1] = (extent + 1).saturating_sub(padded).max(1) + rng.usize(..spare);
            positions[axis + 1] = (shape[axis + 1] + padded - extent - 1) / window.strides[axis] + 1;
        }
        let mut x = GuardedArray::random(rng, dtype, Layout::dense(&shape));
        x.thin(rng);
        if channels > 0 && rng.u8(..6) == 0 {
            x.set(rng.usize(..x.operand.layout.len()), f64::NAN);
        }
        Self { x, window, positions }
    }

    fn taps(&self) -> usize {
        self.window.size.iter().product()
    }

    fn shape(&self, channels: usize) -> Vec<usize> {
        [&self.positions[..], &[channels]].concat()
    }

    /// The taps of an output position that are not in the padding, each with the index of its first channel.
    fn under(&self, position: usize) -> impl Iterator<Item = (usize, usize)> {
        let shape = &self.x.operand.layout.shape;
        let window = &self.window;
        let digit = |number: usize, sizes: &[usize], axis: usize| {
            number / sizes[axis + 1..].iter().product::<usize>() % sizes[axis]
        };
        (0..self.taps()).filter_map(move |tap| {
            let pixel = (0..3).try_fold(digit(position, &self.positions, 0), |pixel, axis| {
                let start = digit(position, &self.positions, axis + 1) * window.strides[axis];
                let at = (start + digit(tap, &window.size, axis) * window.dilations[axis])
                    .checked_sub(window.before[axis])?;
                (at < shape[axis + 1]).then_some(pixel * shape[axis + 1] + at)
            });
            Some((tap, pixel? * shape[4]))
        })
    }
}

#[test]
fn convolutions_match_plain_loops() {
    cases(200, |rng, target, dtype, case| {
        let (c, n) =
            [(rng.usize(..6), rng.usize(1..110)), (rng.usize(1..20), rng.usize(1..4)), (70, 40)][rng.usize(..9) / 4];
        let image = WindowedImage::new(rng, dtype, c);
        let filter = GuardedArray::strided(rng, dtype, &[image.taps() * c, n]);
        let out = CheckedOutput::new(rng, dtype, &image.shape(n));
        let packed = filter.packed(target);
        let step = conv(
            target,
            &image.x.operand,
            &packed.operand,
            Packing::Panels,
            &image.window,
            &out.epilogue,
            &out.array.operand,
        );
        let x = image.x.values();
        let filter = filter.values();
        let dot = |at: usize, tap: usize, start: usize| {
            (0..c).map(|i| x[start + i] * filter[(tap * c + i) * n + at % n]).sum::<f64>()
        };
        out.check(step, |at| image.under(at / n).map(|(tap, start)| dot(at, tap, start)).sum(), case);
    });
}

#[test]
fn grouped_convolutions_match_plain_loops() {
    cases(500, |rng, target, dtype, case| {
        let sizes = [
            [rng.usize(1..90), 1, 1],
            [rng.usize(1..6), 1, 1],
            [rng.usize(1..7), rng.usize(1..6), rng.usize(1..9)],
            [2, 20, 35],
        ];
        let [groups, inputs, outputs] = sizes[rng.usize(..13) / 4];
        let n = groups * outputs;
        let image = WindowedImage::new(rng, dtype, groups * inputs);
        let filter = GuardedArray::random(rng, dtype, Layout::dense(&[image.taps() * inputs, n]));
        let out = CheckedOutput::new(rng, dtype, &image.shape(n));
        let step =
            grouped_conv(target, &image.x.operand, &filter.operand, &image.window, &out.epilogue, &out.array.operand);
        let x = image.x.values();
        let filter = filter.values();
        let dot = |at: usize, tap: usize, start: usize| {
            let first = start + at % n / outputs * inputs;
            (0..inputs).map(|i| x[first + i] * filter[(tap * inputs + i) * n + at % n]).sum::<f64>()
        };
        out.check(step, |at| image.under(at / n).map(|(tap, start)| dot(at, tap, start)).sum(), case);
    });
}

#[test]
fn pools_match_plain_loops() {
    cases(200, |rng, target, dtype, case| {
        let most = if rng.bool() { 90 } else { 5 };
        let c = rng.usize(1..most);
        let reducer = [Reducer::Max, Reducer::Sum][rng.usize(..2)];
        let image = WindowedImage::new(rng, dtype, c);
        let array = GuardedArray::blank(dtype, Layout::dense(&image.shape(c)));
        let step = pool(target, reducer, &image.x.operand, &image.window, &array.operand);
        let x = image.x.values();
        let out = CheckedOutput { array, addends: Vec::new(), epilogue: Epilogue::default() };
        let reduce = |at: usize| {
            let values = image.under(at / c).map(|(_, start)| x[start + at % c]);
            let greater = |most: f64, value: f64| if value > most || value.is_nan() { value } else { most };
            if reducer == Reducer::Sum { values.sum() } else { values.fold(f64::NEG_INFINITY, greater) }
        };
        out.check(step, reduce, case);
    });
}

/// A convolution by Winograd's method, of one image with no padding.
struct WinogradCase {
    target: Target,
    dtype: DType,
    window: Window,
    /// The input's shape.
    shape: [usize; 5],
    outputs: usize,
    /// `[taps, input channels, outputs]`.
    filter: Vec<f64>,
}

impl WinogradCase {
    fn new(rng: &mut Rng, target: Target, dtype: DType) -> Self {
        let [height, width] = [[1, 3], [3, 3], [3, 3], [5, 5], [1, 4]][rng.usize(..5)];
        let window = Window { size: [1, height, width], strides: [1; 3], dilations: [1; 3], before: [0; 3] };
        let channels = [24, 70, 256][rng.usize(..3)];
        let shape = [1, 1, if height == 1 { 2 } else { 9 }, 11, channels];
        let outputs = 40;
        let filter = (0..height * width * channels * outputs).map(|_| f64::from(rng.f32() - 0.5)).collect();
        Self { target, dtype, window, shape, outputs, filter }
    }

    fn array(&self, shape: &[usize], values: &[f64]) -> GuardedArray {
        let mut array = GuardedArray::blank(self.dtype, Layout::dense(shape));
        values.iter().enumerate().for_each(|(at, &value)| array.set(at, value));
        array
    }

    fn output_shape(&self) -> [usize; 5] {
        [1, 1, self.shape[2] + 1 - self.window.size[1], self.shape[3] + 1 - self.window.size[2], self.outputs]
    }

    /// The result, if the outputs that the guard rejects are computed with the filter `direct`.
    fn run(&self, x: &[f64], direct: &[f64]) -> Vec<f64> {
        let tiling = Winograd::new(&self.shape, &self.window, &self.output_shape()).unwrap();
        let channels = self.shape[4];
        let matrix = channels * self.outputs;
        let packed = |values: &[f64]| {
            let mut packed =
                self.array(&[values.len() / self.outputs, self.outputs], values).packed(self.target).values();
            packed.resize(packed.len().next_multiple_of(64 / self.dtype.size()), 0.0);
            packed
        };
        let mut filters = packed(direct);
        let mut gains = vec![0.0; channels];
        for weights in tiling.evaluation().chunks(self.filter.len() / matrix) {
            let value =
                |at: usize| weights.iter().zip(self.filter[at..].iter().step_by(matrix)).map(|(a, b)| a * b).sum();
            let values: Vec<f64> = (0..matrix).map(value).collect();
            for (at, value) in values.iter().enumerate() {
                gains[at / self.outputs] += value * value / tiling.points() as f64;
            }
            filters.extend(packed(&values));
        }
        filters.extend(gains);
        let filters = self.array(&[filters.len()], &filters);
        let x = self.array(&self.shape, x);
        let out = self.array(&self.output_shape(), &[]);
        let step =
            tiling.step(self.target, &x.operand, &filters.operand, &self.window, &Epilogue::default(), &out.operand);
        out.fill(&*step.unwrap());
        out.values()
    }

    /// The greatest error of a pixel's channels, relative to their root mean square.
    fn worst_error(&self, x: &[f64]) -> f64 {
        let [.., width, channels] = self.shape;
        let [_, _, taps] = self.window.size;
        let mut worst = 0f64;
        for (pixel, got) in self.run(x, &self.filter).chunks(self.outputs).enumerate() {
            let corner = pixel / (width + 1 - taps) * width + pixel % (width + 1 - taps);
            let mut want = vec![0.0; self.outputs];
            for (row, weights) in self.filter.chunks(self.outputs).enumerate() {
                let tap = row / channels;
                let input = x[(corner + tap / taps * width + tap % taps) * channels + row % channels];
                want.iter_mut().zip(weights).for_each(|(sum, weight)| *sum += input * weight);
            }
            let size = (want.iter().map(|y| y * y).sum::<f64>() / self.outputs as f64).sqrt();
            assert!(got.iter().all(|y| y.is_finite()));
            worst = got.iter().zip(&want).map(|(got, want)| (got - want).abs() / size).fold(worst, f64::max);
        }
        worst
    }
}

#[test]
fn winograd_keeps_each_pixel_exact_beside_louder_ones() {
    cases(40, |rng, target, dtype, name| {
        let case = WinogradCase::new(rng, target, dtype);
        let [.., width, channels] = case.shape;
        // Most ratios are near those at which the guard begins to reject.
        let loud = [10f32.powf(3.0 * rng.f32()), 10f32.powf(3.0 * rng.f32()), -9999.0, 1e12][rng.usize(..4)];
        let quiet = [1.0, 1.0, 1.0, 0.0][rng.usize(..4)];
        let scale = [1.0, 1.0, 1.0, 1e-24, 1e20][rng.usize(..5)];
        let pixel = rng.usize(..case.shape[2] * width);
        let pattern = rng.usize(..4);
        let element = |at: usize| match pattern {
            0 if at / channels % width > pixel % width => loud,
            1 if at / channels == pixel => loud,
            2 if at / channels == pixel => loud * (rng.f32() - 0.5),
            3 if at == pixel * channels => 10.0 * loud,
            _ => quiet * (rng.f32() - 0.5),
        };
        let x: Vec<f64> = (0..case.shape.iter().product()).map(element).map(|x| f64::from(x * scale)).collect();
        let worst = case.worst_error(&x);
        assert!(worst < 1e-4, "{name}: an error of {worst}");
    });
}

#[test]
fn winograd_is_exact_enough_just_before_the_guard_rejects() {
    cases(6, |rng, target, _, name| {
        let case = WinogradCase::new(rng, target, DType::F32);
        let [_, _, height, width, channels] = case.shape;
        let mut x: Vec<f64> = (0..height * width * channels).map(|_| f64::from(rng.f32() - 0.5)).collect();
        // Of a tile's inputs, this one puts the most error into outputs that do not read it.
        let pixel = if height > 2 { 2 * width + 4 } else { 4 };
        for _ in 0..16 {
            x[pixel * channels..][..channels].iter_mut().for_each(|x| *x = f64::from(*x as f32 * 1.3));
            let worst = case.worst_error(&x);
            assert!(worst < 1e-4, "{name}: an error of {worst}");
        }
    });
}

#[test]
fn winograd_sees_loud_inputs_that_leave_no_trace_in_the_products() {
    cases(10, |rng, target, dtype, name| {
        let mut case = WinogradCase::new(rng, target, dtype);
        let channels = case.shape[4];
        // The first two channels have the same weights, and opposite values at one pixel.
        for weights in case.filter.chunks_mut(channels * case.outputs) {
            weights.copy_within(..case.outputs, case.outputs);
        }
        let mut x: Vec<f64> = (0..case.shape.iter().product()).map(|_| f64::from(rng.f32() - 0.5)).collect();
        x[4 * channels..][..2].copy_from_slice(&[0.0, 0.0]);
        let want = case.run(&x, &case.filter);
        x[4 * channels..][..2].copy_from_slice(&[1e6, -1e6]);
        let got = case.run(&x, &case.filter);
        // The first pixel does not read the fifth input, unless its window is five wide.
        let unread = if case.window.size[2] < 5 { case.outputs } else { 0 };
        assert!(got.iter().zip(&want).take(unread).all(|(got, want)| (got - want).abs() < 1e-4), "{name}");
    });
}

#[test]
fn winograd_computes_ordinary_activations_only_once() {
    cases(30, |rng, target, dtype, name| {
        let case = WinogradCase::new(rng, target, dtype);
        let kind = rng.usize(..4);
        let mut x = Vec::new();
        for _ in 0..case.shape[2] * case.shape[3] {
            // Signed values, bright pixels, a ReLU's results that vary in size from pixel to pixel, and zeros.
            let size = 1.0 + 3.0 * rng.f64();
            x.extend((0..case.shape[4]).map(|_| rng.f64() - 0.5).map(|x| [x, 200.0 + x, size * x.max(0.0), 0.0][kind]));
        }
        let poison = vec![f64::NAN; case.filter.len()];
        assert!(case.run(&x, &poison).iter().all(|y| y.is_finite()), "{name}");
    });
}
