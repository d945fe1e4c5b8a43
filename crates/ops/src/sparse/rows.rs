//! Outputs whose count of rows the data decides, whatever the rows hold.

use crate::found::finding;
use crate::math::sets::chosen_type;
use std::ops::Range;

use crate::shared::joined;
use base::error::{Result, ensure};
use base::tensor::DType;
use ir::{Builder, Kernel, Ty, Val, Vals};
use runtime::Io;

/// An output that is filled with rows of inputs.
pub struct RowWriter<'a> {
    out: &'a mut [u8],
    row_bytes: usize,
}

impl<'a> RowWriter<'a> {
    /// Makes the next output a tensor of such rows as input `like` has, along axes of `sizes`.
    pub fn new(io: &mut Io<'a>, like: usize, sizes: &[usize]) -> Result<Self> {
        let like = io.view(like)?;
        let row = &like.shape()[1..];
        let out = io.sized_output(like.dtype(), &joined(&[sizes, row]))?;
        Ok(Self { out, row_bytes: row.iter().product::<usize>() * like.dtype().size() })
    }

    pub fn is_empty(&self) -> bool {
        self.out.is_empty()
    }

    /// Copies rows `from` of `source` to the rows that start at `to`.
    #[inline]
    pub fn copy(&mut self, to: usize, source: &[u8], from: Range<usize>) {
        let bytes = &source[from.start * self.row_bytes..from.end * self.row_bytes];
        self.out[to * self.row_bytes..][..bytes.len()].copy_from_slice(bytes);
    }

    /// Makes every row a copy of `row`.
    pub fn fill(&mut self, row: &[u8]) {
        let mut filled = row.len().min(self.out.len());
        self.out[..filled].copy_from_slice(&row[..filled]);
        while filled < self.out.len() {
            let more = filled.min(self.out.len() - filled);
            self.out.copy_within(..more, filled);
            filled += more;
        }
    }
}

/// An output of int32 or int64 that is filled in order.
pub enum IndexWriter<'a> {
    Narrow(std::slice::IterMut<'a, i32>),
    Wide(std::slice::IterMut<'a, i64>),
}

impl<'a> IndexWriter<'a> {
    /// Makes the next output a vector of `len` numbers, none above `most`.
    pub fn new(io: &mut Io<'a>, dtype: DType, len: usize, most: usize) -> Result<Self> {
        if dtype == DType::I64 {
            return Ok(Self::Wide(io.sized_output(dtype, &[len])?.iter_mut()));
        }
        ensure!(dtype == DType::I32, DType, "indices are int32 or int64, not {dtype}");
        ensure!(i32::try_from(most).is_ok(), Failed, "the index {most} does not fit in int32");
        Ok(Self::Narrow(io.sized_output(dtype, &[len])?.iter_mut()))
    }

    #[inline]
    pub fn push(&mut self, index: usize) {
        match self {
            Self::Narrow(slots) => slots.take(1).for_each(|slot| *slot = index as i32),
            Self::Wide(slots) => slots.take(1).for_each(|slot| *slot = index as i64),
        }
    }
}

/// The rows of each of `tensors` for which the vector `keep` is true.
pub fn compress(b: &mut Builder, keep: Val, tensors: &[Val]) -> Result<Vals> {
    let kernel = Kernel::new(|io| {
        let keep = io.raw_input::<u8>(0)?;
        let kept = || (0..keep.len()).filter(|&row| keep[row] != 0);
        let count = kept().count();
        for input in 1..io.input_count() {
            let source = io.raw_input(input)?;
            let mut out = RowWriter::new(io, input, &[count])?;
            kept().enumerate().for_each(|(to, from)| out.copy(to, source, from..from + 1));
        }
        Ok(())
    });
    let types: Vec<Ty> = tensors.iter().map(|&tensor| chosen_type(b, tensor, 0)).collect();
    finding(b, kernel, &[&[keep], tensors].concat(), &types, &[b.count(keep)])
}
