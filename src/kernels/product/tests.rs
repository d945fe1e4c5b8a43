//! Compares every kernel with plain loops, on small integers, whose sums are exact in any order.

use fastrand::Rng;

use super::*;
use crate::kernels::{SimdLevel, Target};
use crate::tensor::{Buffer, Element, Layout, with_number};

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
        let addends: Vec<_> = (0..rng.usize(..3)).map(|_| Array::strided(rng, dtype, shape)).collect();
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
    let [mut a, b] = [[m, k], [k, n]].map(|shape| Array::strided(rng, dtype, &[batch, &shape].concat()));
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
    let sizes = [[251, 33, 70], [7, 2100, 35], [1, 150, 300], [30, 90, 210], [300, 70, 1], [1, 9000, 20]];
    cases(36, |rng, target, dtype, case| {
        let sizes = sizes[rng.usize(..sizes.len())];
        check_matmul(rng, target, dtype, &[], sizes, case);
    });
}
