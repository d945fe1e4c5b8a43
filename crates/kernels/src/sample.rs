//! Operands with memory of their own, for the tests of kernels.

use base::error::Result;
use base::tensor::{ALIGN, Buffer, DType, Element, Layout, with_number};
use runtime::{Frame, Loc, Operand, SimdLevel, Step, Target};

const GUARD: u8 = 0xa5;

/// An operand, followed by bytes that nothing may write.
pub struct Sample {
    pub operand: Operand,
    memory: Buffer,
    owned: usize,
}

impl Sample {
    pub fn new(dtype: DType, layout: Layout, padded: bool, mut next: impl FnMut() -> f64) -> Self {
        let (low, high) = layout.reach();
        let len = if layout.is_empty() { 0 } else { (high - low + 1) as usize };
        let owned = (len * dtype.size()).next_multiple_of(if padded { ALIGN } else { 1 });
        let mut memory = Buffer::zeroed(owned + ALIGN).unwrap();
        memory.bytes_mut().fill(GUARD);
        for element in memory.bytes_mut().chunks_exact_mut(dtype.size()).take(len) {
            with_number!(dtype, T => element.copy_from_slice(bytemuck::bytes_of(&T::from_f64(next()))), _ => ());
        }
        let loc = Loc::absolute(memory.as_ptr()).plus(-low * dtype.size() as isize);
        Self { operand: Operand { loc, dtype, layout, padded }, memory, owned }
    }

    pub fn dense(dtype: DType, shape: &[usize], next: impl FnMut() -> f64) -> Self {
        Self::new(dtype, Layout::dense(shape), false, next)
    }

    pub fn of(dtype: DType, values: &[f64]) -> Self {
        let mut rest = values.iter();
        Self::dense(dtype, &[values.len()], || *rest.next().unwrap())
    }

    /// Dense, or with axes that are permuted, sliced, reversed or broadcast.
    pub fn strided(rng: &mut fastrand::Rng, dtype: DType, shape: &[usize], next: impl FnMut() -> f64) -> Self {
        let mut layout = Layout::dense(shape);
        if rng.bool() {
            return Self::new(dtype, layout, rng.bool(), next);
        }
        let (mut order, mut span): (Vec<usize>, isize) = ((0..shape.len()).rev().collect(), 1);
        if rng.u8(..3) == 0 {
            rng.shuffle(&mut order);
        }
        for axis in order {
            layout.strides[axis] = span * rng.choice([1, 1, 1, 1, 0, 0, -1, 2]).unwrap();
            span = span.max(layout.strides[axis].abs() * (shape[axis] + rng.usize(..2)) as isize);
        }
        Self::new(dtype, layout, false, next)
    }

    /// The elements in row-major order.
    pub fn values(&self) -> Vec<f64> {
        let Operand { dtype, layout, .. } = &self.operand;
        let bytes = self.memory.bytes();
        assert!(bytes[self.owned..].iter().all(|&byte| byte == GUARD), "a write past the end of {:?}", self.operand);
        let positions = layout.axes().fold(vec![-layout.reach().0], |starts, (size, stride)| {
            starts.iter().flat_map(|start| (0..size as isize).map(move |i| start + i * stride)).collect()
        });
        let read = |position: isize| {
            let element = &bytes[position as usize * dtype.size()..][..dtype.size()];
            with_number!(dtype, T => bytemuck::checked::pod_read_unaligned::<T>(element).to_f64(), _ => f64::NAN)
        };
        positions.into_iter().map(read).collect()
    }
}

/// A target for each level that this machine has. One of them has two threads.
pub fn targets() -> impl Iterator<Item = Target> {
    SimdLevel::available().into_iter().map(|level| Target {
        level,
        threads: 1 + usize::from(level == SimdLevel::Portable),
        ..Target::default()
    })
}

/// Runs a step that was made from samples which are still alive.
pub fn run(step: &dyn Step) -> Result<()> {
    let mut frame = Frame { scratch: Buffer::zeroed(step.scratch())?, ..Frame::default() };
    // SAFETY: samples have absolute addresses, and scratch is as large as the step asks.
    unsafe { step.run(&mut frame) }
}

/// Whether two numbers are equal or both NaN.
pub fn same(a: f64, b: f64) -> bool {
    a == b || a.is_nan() && b.is_nan()
}
