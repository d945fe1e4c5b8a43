//! An output that holds strings or numbers, as its op's attributes decide.

use base::error::Result;
use base::tensor::{DType, Str, TensorView};
use runtime::{Io, TextWriter};

use super::numbers::parse_into;

/// The elements of an output, which start as zeros or as empty strings.
pub enum Elements<'a> {
    Strings(&'a mut [Str<'a>]),
    Numbers(&'a mut [u8], DType),
}

impl<'a> Elements<'a> {
    /// The kernel's next output.
    pub fn output(io: &mut Io<'a>, dtype: DType, shape: &[usize]) -> Result<Self> {
        if dtype == DType::String {
            return io.sized_strings(shape).map(Self::Strings);
        }
        let bytes = io.sized_output(dtype, shape)?;
        bytes.fill(0);
        Ok(Self::Numbers(bytes, dtype))
    }

    /// Copies all of an input, whose dtype is the same, to the elements from number `at` on.
    pub fn copy(&mut self, at: usize, input: TensorView<'a>) -> Result<()> {
        match self {
            Self::Strings(out) => input.strings().map(|strings| out[at..][..strings.len()].copy_from_slice(strings))?,
            Self::Numbers(out, dtype) => out[at * dtype.size()..][..input.bytes().len()].copy_from_slice(input.bytes()),
        }
        Ok(())
    }

    /// Sets an element to a copy of a string, or to the number that it spells.
    pub fn parse(&mut self, at: usize, string: &[u8], text: &mut TextWriter<'_, 'a>) -> Result<()> {
        match self {
            Self::Strings(out) => out[at] = text.copy(string)?,
            Self::Numbers(out, dtype) => parse_into(string, *dtype, &mut out[at * dtype.size()..][..dtype.size()])?,
        }
        Ok(())
    }
}
