//! Primitives that treat each row on its own, run together on one band of rows at a time.

use super::Prim;
use base::error::Result;
use base::tensor::{ALIGN, DType, Layout};
use kernels::Bands;
use runtime::{Operand, Split, Step, Target};

/// The bytes of a band, over all the tensors that it touches: few enough to stay in any second-level cache.
const BAND_BYTES: usize = 96 << 10;

/// The memory that a part reads or writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Store {
    /// One of the instruction's inputs and then outputs.
    Operand(usize),
    /// One of [`Banded::temporaries`].
    Temporary(usize),
}

/// A view whose first axis counts the rows.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Rows {
    pub store: Store,
    /// In elements.
    pub offset: isize,
    pub dtype: DType,
    pub layout: Layout,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Part {
    pub prim: Prim,
    pub inputs: Vec<Rows>,
    pub outputs: Vec<Rows>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Banded {
    pub rows: usize,
    pub parts: Vec<Part>,
    /// The bytes in a row of each value that only the parts read. Just one band of it exists.
    pub temporaries: Vec<usize>,
    pub threads: usize,
}

impl Banded {
    pub fn step(&self, target: Target, inputs: &[Operand], outputs: &[Operand]) -> Result<Box<dyn Step>> {
        let mut strides = vec![0; inputs.len() + outputs.len()];
        for rows in self.parts.iter().flat_map(|part| part.inputs.iter().chain(&part.outputs)) {
            if let Store::Operand(index) = rows.store {
                strides[index] = rows.layout.strides[0] * rows.dtype.size() as isize;
            }
        }
        let row_bytes =
            strides.iter().map(|stride| stride.unsigned_abs().min(BAND_BYTES)).chain(self.temporaries.iter().copied());
        let band = (BAND_BYTES / row_bytes.sum::<usize>().max(1)).clamp(1, self.rows);
        let (mut starts, mut end) = (Vec::new(), 0);
        for bytes in &self.temporaries {
            starts.push(end as isize);
            end += (band * bytes).next_multiple_of(ALIGN);
        }
        let steps = |height: usize| -> Result<_> {
            let operand = |rows: &Rows| {
                let start = match rows.store {
                    Store::Operand(index) => Bands::operand(index),
                    Store::Temporary(index) => Bands::TEMPORARIES.plus(starts[index]),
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
            for part in &self.parts {
                let [inputs, outputs] =
                    [&part.inputs, &part.outputs].map(|list| Vec::from_iter(list.iter().map(operand)));
                steps.extend(part.prim.steps(Target { threads: 1, ..target }, &inputs, &outputs)?);
            }
            Ok(steps)
        };
        let operands = inputs.iter().chain(outputs).zip(strides);
        Ok(Box::new(Bands {
            operands: operands.map(|(operand, stride)| (operand.loc, stride * band as isize)).collect(),
            steps: [steps(band)?, steps((self.rows - 1) % band + 1)?],
            split: Split::new(self.rows.div_ceil(band), self.threads, end),
        }))
    }
}
