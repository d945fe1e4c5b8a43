//! Primitives that treat each row on its own, run together on one tile of rows at a time.

use super::Prim;
use base::error::Result;
use base::tensor::{ALIGN, DType, Layout};
use kernels::RowTiles;
use runtime::{Operand, Split, Step, Target};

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

/// A view whose first axis counts the rows.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RowView {
    pub storage: Storage,
    /// In elements.
    pub offset: isize,
    pub dtype: DType,
    pub layout: Layout,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Stage {
    pub prim: Prim,
    pub inputs: Vec<RowView>,
    pub outputs: Vec<RowView>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RowTiled {
    pub rows: usize,
    pub stages: Vec<Stage>,
    /// The bytes in a row of each value that only the stages read. Just one tile of it exists.
    pub temporaries: Vec<usize>,
    pub threads: usize,
}

impl RowTiled {
    pub fn step(&self, target: Target, inputs: &[Operand], outputs: &[Operand]) -> Result<Box<dyn Step>> {
        let mut strides = vec![0; inputs.len() + outputs.len()];
        for rows in self.stages.iter().flat_map(|stage| stage.inputs.iter().chain(&stage.outputs)) {
            if let Storage::Operand(index) = rows.storage {
                strides[index] = rows.layout.strides[0] * rows.dtype.size() as isize;
            }
        }
        let row_bytes =
            strides.iter().map(|stride| stride.unsigned_abs().min(TILE_BYTES)).chain(self.temporaries.iter().copied());
        let tile = (TILE_BYTES / row_bytes.sum::<usize>().max(1)).clamp(1, self.rows);
        let (mut starts, mut end) = (Vec::new(), 0);
        for bytes in &self.temporaries {
            starts.push(end as isize);
            end += (tile * bytes).next_multiple_of(ALIGN);
        }
        let steps = |height: usize| -> Result<_> {
            let operand = |rows: &RowView| {
                let start = match rows.storage {
                    Storage::Operand(index) => RowTiles::operand(index),
                    Storage::Temporary(index) => RowTiles::TEMPORARIES.plus(starts[index]),
                };
                let mut layout = rows.layout.clone();
                layout.shape[0] = height;
                Operand {
                    loc: start.plus(rows.offset * rows.dtype.size() as isize),
                    dtype: rows.dtype,
                    layout,
                    padded: false,
                }
            };
            let mut steps = Vec::new();
            for stage in &self.stages {
                let [inputs, outputs] =
                    [&stage.inputs, &stage.outputs].map(|list| Vec::from_iter(list.iter().map(operand)));
                steps.extend(stage.prim.steps(Target { threads: 1, ..target }, &inputs, &outputs)?);
            }
            Ok(steps)
        };
        let operands = inputs.iter().chain(outputs).zip(strides);
        Ok(Box::new(RowTiles {
            operands: operands.map(|(operand, stride)| (operand.loc, stride * tile as isize)).collect(),
            steps: [steps(tile)?, steps((self.rows - 1) % tile + 1)?],
            split: Split::new(self.rows.div_ceil(tile), self.threads, end),
        }))
    }
}
