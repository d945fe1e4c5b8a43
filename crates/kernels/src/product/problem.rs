//! A product as loops over its operands, before a kernel is chosen for it.

use super::epilogue::Epilogue;
use super::narrow::NarrowFormat;
use super::operands::{B, OUT, ProductAxis};
use super::pack::Packing;
use base::tensor::DType;
use runtime::{Loc, Operand, StepMemory, StepVec};

/// Matrix products whose left operand is read where it lies, be it a matrix or the windows of an image.
pub struct Product {
    pub dtype: DType,
    pub locs: [Loc; 5],
    /// The axes that count whole products.
    pub outer: StepVec<ProductAxis>,
    /// The axes that count rows. Only `a` needs more than the last one's stride to walk them.
    pub rows: StepVec<ProductAxis>,
    pub n: usize,
    /// The inner axis is made of runs, which start at these bytes of a row of `a`.
    pub runs: StepVec<isize>,
    /// The elements in a run.
    pub run: usize,
    /// From element to element of a run.
    pub step: isize,
    /// The strides of the rows and the columns of `b` in elements, unless it is packed.
    pub b: Option<[isize; 2]>,
    pub narrow: Option<NarrowFormat>,
    pub adds: [bool; 2],
    pub clamp: Option<(f64, f64)>,
    pub padded: bool,
}

impl Product {
    /// A product with an empty inner axis. `a` has a stride in `rows` for each axis of `out` but the last.
    pub fn new(
        memory: StepMemory,
        a: &Operand,
        rows: &[isize],
        b: &Operand,
        packing: Packing,
        epilogue: &Epilogue,
        out: &Operand,
    ) -> Self {
        let strided = packing == Packing::None;
        let last = rows.len();
        let dtype = out.dtype;
        let addends = [0, 1].map(|index| epilogue.addends.get(index));
        let mut outer = ProductAxis::merged(
            memory,
            out.layout.axes().take(last).enumerate().map(|(axis, (size, stride))| {
                let [first, second] = addends.map(|addend| addend.map_or(0, |addend| addend.layout.strides[axis]));
                let b = if strided && axis + 1 < last { b.layout.strides[axis] } else { 0 };
                ProductAxis::new(size, [rows[axis], b, first, second, stride], dtype)
            }),
        );
        let mut rows = memory.vec::<ProductAxis>();
        while let Some(&axis) = outer.last().filter(|axis| {
            let follows = |inner| (B..=OUT).all(|operand| axis.continues(inner, operand));
            axis.strides[B] == 0 && rows.first().is_none_or(follows)
        }) {
            outer.pop();
            rows.insert(0, axis);
        }
        if rows.is_empty() {
            rows = ProductAxis::merged(memory, std::iter::empty());
        }
        let [first, second] = addends.map(|addend| addend.unwrap_or(out).loc);
        let unit = |axis: usize| if b.layout.shape[axis] > 1 { b.layout.strides[axis] } else { 1 };
        Self {
            dtype,
            locs: [a.loc, b.loc, first, second, out.loc],
            outer,
            rows,
            n: out.layout.shape[last],
            runs: memory.collect([0]),
            run: 0,
            step: 1,
            b: strided.then(|| [unit(last - 1), unit(last)]),
            narrow: if let Packing::Narrow(format) = packing { Some(format) } else { None },
            adds: addends.map(|addend| addend.is_some()),
            clamp: epilogue.clamp,
            padded: out.padded,
        }
    }

    /// Rows of `k` elements times one packed matrix, with no epilogue. Whoever computes it supplies the addresses.
    pub fn in_scratch(memory: StepMemory, dtype: DType, rows: ProductAxis, k: usize, n: usize) -> Self {
        Self {
            dtype,
            locs: [Loc { slot: Loc::ABSOLUTE, offset: 0 }; 5],
            outer: memory.vec(),
            rows: memory.collect([rows]),
            n,
            runs: memory.collect([0]),
            run: k,
            step: 1,
            b: None,
            narrow: None,
            adds: [false; 2],
            clamp: None,
            padded: false,
        }
    }

    /// The length of the inner axis.
    pub fn k(&self) -> usize {
        self.runs.len() * self.run
    }
}
