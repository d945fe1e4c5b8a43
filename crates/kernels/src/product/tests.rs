//! Compares every kernel with plain loops, on small integers, whose sums are exact in any order.

use fastrand::Rng;

use super::*;
use crate::Reducer;
use base::tensor::{Buffer, Element, Layout, with_number};
use runtime::{SimdLevel, Target};

/// What surrounds an operand. It must not be overwritten, and as a float it spoils any sum that reads it.
const GUARD: u8 = 0xff;
const MARGIN: usize = 128;

struct Array {
    buffer: Buffer,
    operand: Operand,
}

impl Array {
    fn blank(dtype: DType, layout: Layout) -> Self {
        let (low, high) = layout.reach();
        let len = if layout.len() == 0 { 0 } else { (high - low + 1) as usize };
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
        let (mut layout, mut order, mut next) = (Layout::dense(shape), Vec::from_iter((0..shape.len()).rev()), 1);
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
        let (len, columns) = (self.operand.layout.len(), *self.operand.layout.shape.last().unwrap());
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
struct Output {
    array: Array,
    addends: Vec<Array>,
    epilogue: Epilogue,
}

impl Output {
    fn new(rng: &mut Rng, dtype: DType, shape: &[usize]) -> Self {
        let bias: Layout = (1..).zip(shape).map(|(axis, &size)| (size, isize::from(axis == shape.len()))).collect();
        let addend = |rng: &mut Rng| {
            if rng.bool() { Array::random(rng, dtype, bias.clone()) } else { Array::strided(rng, dtype, shape) }
        };
        let addends: Vec<_> = (0..rng.usize(..3)).map(|_| addend(rng)).collect();
        let clamp = [None, Some((0.0, f64::INFINITY)), Some((-5.0, 6.0)), None][rng.usize(..4)];
        let epilogue = Epilogue { addends: addends.iter().map(|addend| addend.operand.clone()).collect(), clamp };
        let mut array = Array::blank(dtype, Layout::dense(shape));
        array.operand.padded = rng.bool();
        Self { array, addends, epilogue }
    }

    fn check(&self, step: Result<Box<dyn Step>>, sum: impl Fn(usize) -> f64, case: &str) {
        self.array.fill(&*step.unwrap());
        let addends: Vec<_> = self.addends.iter().map(Array::values).collect();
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
            let (target, dtype) =
                (Target { level, threads: rng.usize(1..4) }, [DType::F32, DType::F64][rng.usize(..2)]);
            test(rng, target, dtype, &format!("seed {seed}, {dtype}, {target:?}"));
        }
    }
}

fn check_matmul(rng: &mut Rng, target: Target, dtype: DType, batch: &[usize], [m, k, n]: [usize; 3], case: &str) {
    let packed = batch.is_empty() && dtype.is_float() && rng.bool();
    let [mut a, mut b] = [[m, k], [k, n]].map(|shape| Array::strided(rng, dtype, &[batch, &shape].concat()));
    a.thin(rng);
    if dtype.is_float() && b.operand.layout.len() > 0 && rng.u8(..8) == 0 {
        b.set(0, f64::INFINITY);
    }
    if dtype.is_float() && a.operand.layout.len() > 0 && rng.u8(..8) == 0 {
        a.set(0, f64::NAN);
    }
    let out = Output::new(rng, dtype, &[batch, &[m, n]].concat());
    let panels = packed.then(|| b.packed(target));
    let step =
        matmul(target, &a.operand, &panels.as_ref().unwrap_or(&b).operand, packed, &out.epilogue, &out.array.operand);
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
struct Image {
    x: Array,
    window: Window,
    /// The output's batch and spatial axes.
    positions: [usize; 4],
}

impl Image {
    fn new(rng: &mut Rng, dtype: DType, channels: usize) -> Self {
        let mut window = Window { size: [1; 3], strides: [1; 3], dilations: [1; 3], before: [0; 3] };
        let batch = rng.usize(1..3);
        let (mut shape, mut positions, square) = ([batch, 1, 1, 1, channels], [batch, 1, 1, 1], rng.u8(..3) == 0);
        let padding = rng.usize(1..4);
        for axis in 0..3 {
            if rng.u8(..5) < [4, 1, 1][axis] {
                continue;
            }
            window.size[axis] = if square { [1, 3, 3][axis] } else { rng.usize(1..5) };
            window.strides[axis] = [1, 1, 2, 2, 3][rng.usize(..5)];
            window.dilations[axis] = [1, 1, 1, 2, 3][rng.usize(..5)];
            window.before[axis] = rng.usize(..padding);
            let (padded, extent) =
                (window.before[axis] + rng.usize(..padding), (window.size[axis] - 1) * window.dilations[axis]);
            let spare = if axis == 2 && rng.u8(..12) == 0 { 90 } else { [2, 7, 9][axis] };
            shape[axis + 1] = (extent + 1).saturating_sub(padded).max(1) + rng.usize(..spare);
            positions[axis + 1] = (shape[axis + 1] + padded - extent - 1) / window.strides[axis] + 1;
        }
        let mut x = Array::random(rng, dtype, Layout::dense(&shape));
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
        let (shape, window) = (&self.x.operand.layout.shape, &self.window);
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
        let image = Image::new(rng, dtype, c);
        let (filter, out) =
            (Array::strided(rng, dtype, &[image.taps() * c, n]), Output::new(rng, dtype, &image.shape(n)));
        let packed = filter.packed(target);
        let step = conv(target, &image.x.operand, &packed.operand, &image.window, &out.epilogue, &out.array.operand);
        let (x, filter) = (image.x.values(), filter.values());
        let dot = |at: usize, tap: usize, start: usize| {
            (0..c).map(|i| x[start + i] * filter[(tap * c + i) * n + at % n]).sum::<f64>()
        };
        out.check(step, |at| image.under(at / n).map(|(tap, start)| dot(at, tap, start)).sum(), case);
    });
}

#[test]
fn depthwise_convolutions_match_plain_loops() {
    cases(300, |rng, target, dtype, case| {
        let c = rng.usize(1..90);
        let image = Image::new(rng, dtype, c);
        let (filter, out) =
            (Array::random(rng, dtype, Layout::dense(&[image.taps(), c])), Output::new(rng, dtype, &image.shape(c)));
        let step =
            depthwise(target, &image.x.operand, &filter.operand, &image.window, &out.epilogue, &out.array.operand);
        let (x, filter) = (image.x.values(), filter.values());
        out.check(
            step,
            |at| image.under(at / c).map(|(tap, start)| x[start + at % c] * filter[tap * c + at % c]).sum(),
            case,
        );
    });
}

#[test]
fn pools_match_plain_loops() {
    cases(100, |rng, target, dtype, case| {
        let (c, reducer) = (rng.usize(1..90), [Reducer::Max, Reducer::Sum][rng.usize(..2)]);
        let image = Image::new(rng, dtype, c);
        let array = Array::blank(dtype, Layout::dense(&image.shape(c)));
        let step = pool(target, reducer, &image.x.operand, &image.window, &array.operand);
        let (x, out) = (image.x.values(), Output { array, addends: Vec::new(), epilogue: Epilogue::default() });
        let reduce = |at: usize| {
            let values = image.under(at / c).map(|(_, start)| x[start + at % c]);
            let greater = |most: f64, value: f64| if value > most || value.is_nan() { value } else { most };
            if reducer == Reducer::Sum { values.sum() } else { values.fold(f64::NEG_INFINITY, greater) }
        };
        out.check(step, reduce, case);
    });
}
