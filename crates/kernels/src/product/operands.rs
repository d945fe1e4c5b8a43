//! The five operands of a product, and the axes that walk them.

use base::error::Result;
use base::tensor::DType;
use runtime::{Frame, Loc, Step, StepMemory, StepVec};

// The places of the operands in arrays of five.
pub const A: usize = 0;
pub const B: usize = 1;
pub const FIRST: usize = 2;
pub const SECOND: usize = 3;
pub const OUT: usize = 4;

/// The addresses of the operands in one run.
#[derive(Clone, Copy)]
pub struct Bases(pub [*mut u8; 5]);

// SAFETY: it is only addresses. Each step gives its tasks different elements of the output, and they only read the
// rest.
unsafe impl Sync for Bases {}

impl Bases {
    /// # Safety
    /// The frame has the slots.
    #[inline(always)]
    pub unsafe fn of(frame: &Frame, [a, b, first, second, out]: &[Loc; 5]) -> Self {
        // SAFETY: the frame has the slots, by this function's contract.
        unsafe { Self([frame.at(*a), frame.at(*b), frame.at(*first), frame.at(*second), frame.at(*out)]) }
    }

    #[inline(always)]
    pub fn at<T>(&self, operand: usize, bytes: isize) -> *mut T {
        self.0[operand].wrapping_offset(bytes).cast()
    }
}

/// An axis of the output, with each operand's stride along it in bytes.
#[derive(Clone, Copy, Debug)]
pub struct ProductAxis {
    pub size: usize,
    pub strides: [isize; 5],
}

impl ProductAxis {
    pub fn new(size: usize, strides: [isize; 5], dtype: DType) -> Self {
        Self { size, strides: strides.map(|stride| stride * dtype.size() as isize) }
    }

    /// Whether the operand steps along this axis and then `inner` as along one.
    pub fn continues(&self, inner: &Self, operand: usize) -> bool {
        self.strides[operand] == inner.strides[operand] * inner.size as isize
    }

    /// The fewest axes that walk the same elements in the same order, and at least one.
    pub fn merged(memory: StepMemory, axes: impl Iterator<Item = Self>) -> StepVec<Self> {
        let mut merged = memory.vec::<Self>();
        for axis in axes.filter(|axis| axis.size != 1) {
            match merged.last_mut().filter(|outer| (0..5).all(|operand| outer.continues(&axis, operand))) {
                Some(outer) => *outer = Self { size: axis.size * outer.size, ..axis },
                None => merged.push(axis),
            }
        }
        if merged.is_empty() {
            merged.push(Self { size: 1, strides: [0; 5] });
        }
        merged
    }

    /// Each operand's offset at a row-major position.
    #[inline]
    pub fn offsets(axes: &[Self], mut position: usize) -> [isize; 5] {
        let mut offsets = [0; 5];
        for axis in axes.iter().rev() {
            let along = (position % axis.size) as isize;
            position /= axis.size;
            offsets.iter_mut().zip(axis.strides).for_each(|(offset, stride)| *offset += along * stride);
        }
        offsets
    }
}

/// The step for an empty output.
pub struct EmptyOutput;

impl Step for EmptyOutput {
    unsafe fn run(&self, _: &mut Frame) -> Result<()> {
        Ok(())
    }
}
