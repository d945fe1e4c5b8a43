//! Primitives that treat each row on its own, run together on one tile of rows at a time.

use base::error::Result;
use base::tensor::{ALIGN, DType, Layout};
use kernels::{Expr, Reducer, RowTiles};
use runtime::{BoxedStep, Operand, Split, StepMemory, StepVec, Target};

/// The bytes of a tile, over all the tensors that it touches: few enough to stay in any second-level cache.
const TILE_BYTES: usize = 96 << 10;

/// The memory that a stage reads or writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Storage {
    /// One of the instruction's inputs and then outputs.
    Operand(usize),
    /// One of [`RowTiled::temporaries`].
    Temporary(usize),
}

/// A view whose first axis steps from row to row, and has size 1.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RowView {
    pub storage: Storage,
    /// In elements.
    pub offset: isize,
    pub dtype: DType,
    pub layout: Layout,
}

/// The work that treats each row on its own.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum StageOp {
    Map(Expr),
    Reduce(Reducer),
    Copy,
}

/// One of the instructions that were fused.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Stage {
    pub op: StageOp,
    pub inputs: Vec<RowView>,
    pub outputs: Vec<RowView>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RowTiled {
    /// The elements in a row of the first output, which tells how many rows there are.
    pub row_len: usize,
    pub stages: Vec<Stage>,
    /// The bytes in a row of each value that only the stages read. Just one tile of it exists.
    pub temporaries: Vec<usize>,
    /// About the processor cycles that a row takes.
    pub cycles: usize,
}

impl RowTiled {
    pub fn step(&self, target: Target, inputs: &[Operand], outputs: &[Operand]) -> Result<BoxedStep> {
        let rows = outputs[0].layout.len() / self.row_len;
        let threads = Split::threads_for(target, rows.saturating_mul(self.cycles));
        let strides = self.row_strides(target.memory, inputs.len() + outputs.len());
        let operand_bytes: usize = strides.iter().map(|stride| stride.unsigned_abs().min(TILE_BYTES)).sum();
        let row_bytes = operand_bytes + self.temporaries.iter().sum::<usize>();
        let height = (TILE_BYTES / row_bytes.max(1)).clamp(1, rows);
        let last_height = (rows - 1) % height + 1;
        let mut starts = target.memory.vec();
        let mut scratch = 0;
        for bytes in &self.temporaries {
            starts.push(scratch as isize);
            scratch += (height * bytes).next_multiple_of(ALIGN);
        }
        let steps = |height: usize| {
            let serial = Target { threads: 1, ..target };
            target.memory.try_collect(self.stages.iter().map(|stage| stage.step(serial, height, &starts)))
        };
        let operands = inputs.iter().chain(outputs).zip(strides);
        Ok(target.memory.boxed(RowTiles {
            operands: target.memory.collect(operands.map(|(operand, stride)| (operand.loc, stride * height as isize))),
            steps: [steps(height)?, steps(last_height)?],
            split: Split::new(rows.div_ceil(height), threads, scratch),
        }))
    }

    /// The bytes from row to row in each operand.
    fn row_strides(&self, memory: StepMemory, operands: usize) -> StepVec<isize> {
        let mut strides = memory.collect(std::iter::repeat_n(0, operands));
        for view in self.stages.iter().flat_map(|stage| stage.inputs.iter().chain(&stage.outputs)) {
            if let Storage::Operand(index) = view.storage {
                strides[index] = view.layout.strides[0] * view.dtype.size() as isize;
            }
        }
        strides
    }
}

impl Stage {
    /// The step for a tile of `height` rows, whose temporaries lie at `starts`.
    fn step(&self, target: Target, height: usize, starts: &[isize]) -> Result<BoxedStep> {
        let operands = |views: &[RowView]| target.memory.collect(views.iter().map(|view| view.operand(height, starts)));
        let inputs = operands(&self.inputs);
        let outputs = operands(&self.outputs);
        match &self.op {
            StageOp::Map(expr) => kernels::map(target, expr, &inputs, &outputs),
            StageOp::Reduce(reducer) => kernels::reduce(target, *reducer, &inputs[0], &outputs[0]),
            StageOp::Copy => Ok(kernels::copy(target, &inputs[0], &outputs[0])),
        }
    }
}

impl RowView {
    fn operand(&self, height: usize, starts: &[isize]) -> Operand {
        let start = match self.storage {
            Storage::Operand(index) => RowTiles::operand(index),
            Storage::Temporary(index) => RowTiles::TEMPORARIES.plus(starts[index]),
        };
        let mut layout = self.layout.clone();
        layout.shape[0] = height;
        let loc = start.plus(self.offset * self.dtype.size() as isize);
        Operand { loc, dtype: self.dtype, layout, padded: false }
    }
}
