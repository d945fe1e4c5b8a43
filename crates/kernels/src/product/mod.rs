//! Sums of products: matrix products, convolutions, and the pools that share their windows.
#![allow(clippy::needless_range_loop, reason = "loops over constant ranges unroll, which keeps arrays in registers")]

mod blocked;
mod channelwise;
mod conv;
mod epilogue;
mod matmul;
mod pack;
mod sparse;
#[cfg(test)]
mod tests;
mod tile;
mod vector;
mod window;
mod winograd;

pub use channelwise::{depthwise, pool};
pub use conv::conv;
pub use epilogue::Epilogue;
pub use matmul::matmul;
pub use pack::{pack, packed_len};
pub use window::Window;
pub use winograd::Winograd;

use base::error::Result;
use base::tensor::DType;
use runtime::{Frame, Loc, Operand, Step};

// The places of the operands in arrays of five.
const A: usize = 0;
const B: usize = 1;
const FIRST: usize = 2;
const SECOND: usize = 3;
const OUT: usize = 4;

/// The addresses of the operands in one run.
#[derive(Clone, Copy)]
struct Bases([*mut u8; 5]);

// SAFETY: the threads of a step write different elements of its output, and only read the rest.
unsafe impl Sync for Bases {}

impl Bases {
    /// # Safety
    /// The frame has the slots.
    #[inline(always)]
    unsafe fn of(frame: &Frame, [a, b, first, second, out]: &[Loc; 5]) -> Self {
        // SAFETY: the caller vouches for the slots.
        unsafe { Self([frame.at(*a), frame.at(*b), frame.at(*first), frame.at(*second), frame.at(*out)]) }
    }

    #[inline(always)]
    fn at<T>(&self, operand: usize, bytes: isize) -> *mut T {
        self.0[operand].wrapping_offset(bytes).cast()
    }
}

/// An axis of the output, with each operand's stride along it in bytes.
#[derive(Clone, Copy, Debug)]
struct Axis {
    size: usize,
    strides: [isize; 5],
}

impl Axis {
    fn new(size: usize, strides: [isize; 5], dtype: DType) -> Self {
        Self { size, strides: strides.map(|stride| stride * dtype.size() as isize) }
    }

    /// Whether the operand steps along this axis and then `inner` as along one.
    fn continues(&self, inner: &Self, operand: usize) -> bool {
        self.strides[operand] == inner.strides[operand] * inner.size as isize
    }

    /// The fewest axes that walk the same elements in the same order, and at least one.
    fn merged(axes: impl Iterator<Item = Self>) -> Vec<Self> {
        let mut merged: Vec<Self> = Vec::new();
        for axis in axes.filter(|axis| axis.size != 1) {
            let outer = merged.pop_if(|outer| (0..5).all(|operand| outer.continues(&axis, operand)));
            merged.push(Self { size: axis.size * outer.map_or(1, |outer| outer.size), ..axis });
        }
        if merged.is_empty() {
            merged.push(Self { size: 1, strides: [0; 5] });
        }
        merged
    }

    /// Each operand's offset at a row-major position.
    #[inline]
    fn offsets(axes: &[Self], mut position: usize) -> [isize; 5] {
        let mut offsets = [0; 5];
        for axis in axes.iter().rev() {
            let along = (position % axis.size) as isize;
            position /= axis.size;
            offsets.iter_mut().zip(axis.strides).for_each(|(offset, stride)| *offset += along * stride);
        }
        offsets
    }
}

/// Matrix products whose left operand is read where it lies, be it a matrix or the windows of an image.
struct Product {
    dtype: DType,
    locs: [Loc; 5],
    /// The axes that count whole products.
    outer: Vec<Axis>,
    /// The axes that count rows. Only `a` needs more than the last one's stride to walk them.
    rows: Vec<Axis>,
    n: usize,
    /// The inner axis is made of runs, which start at these bytes of a row of `a`.
    runs: Vec<isize>,
    /// The elements in a run.
    run: usize,
    /// From element to element of a run.
    step: isize,
    /// The strides of the rows and the columns of `b` in elements, unless it is packed.
    b: Option<[isize; 2]>,
    adds: [bool; 2],
    clamp: Option<(f64, f64)>,
    padded: bool,
}

impl Product {
    /// A product with an empty inner axis. `a` has a stride in `rows` for each axis of `out` but the last.
    fn new(a: &Operand, rows: &[isize], b: &Operand, strided: bool, epilogue: &Epilogue, out: &Operand) -> Self {
        let (last, dtype) = (rows.len(), out.dtype);
        let addends = [0, 1].map(|index| epilogue.addends.get(index));
        let mut outer = Axis::merged(out.layout.axes().take(last).enumerate().map(|(axis, (size, stride))| {
            let [first, second] = addends.map(|addend| addend.map_or(0, |addend| addend.layout.strides[axis]));
            let b = if strided && axis + 1 < last { b.layout.strides[axis] } else { 0 };
            Axis::new(size, [rows[axis], b, first, second, stride], dtype)
        }));
        let mut rows: Vec<Axis> = Vec::new();
        while let Some(axis) = outer.pop_if(|axis| {
            let follows = |inner| (B..=OUT).all(|operand| axis.continues(inner, operand));
            axis.strides[B] == 0 && rows.first().is_none_or(follows)
        }) {
            rows.insert(0, axis);
        }
        if rows.is_empty() {
            rows = Axis::merged(std::iter::empty());
        }
        let [first, second] = addends.map(|addend| addend.unwrap_or(out).loc);
        let unit = |axis: usize| if b.layout.shape[axis] > 1 { b.layout.strides[axis] } else { 1 };
        Self {
            dtype,
            locs: [a.loc, b.loc, first, second, out.loc],
            outer,
            rows,
            n: out.layout.shape[last],
            runs: vec![0],
            run: 0,
            step: 1,
            b: strided.then(|| [unit(last - 1), unit(last)]),
            adds: addends.map(|addend| addend.is_some()),
            clamp: epilogue.clamp,
            padded: out.padded,
        }
    }

    /// The length of the inner axis.
    fn k(&self) -> usize {
        self.runs.len() * self.run
    }
}

/// The step for an empty output.
struct Nothing;

impl Step for Nothing {
    unsafe fn run(&self, _: &mut Frame) -> Result<()> {
        Ok(())
    }
}
