//! Reading indices in a kernel, and moving the rows that they name.

use crate::Call;
use base::error::{Result, bail};
use base::tensor::DType;
use kernels::IndexMode;
use runtime::Io;

/// An input of either index type. Telling them apart costs less than a cast, or than two copies of each kernel.
#[derive(Clone, Copy)]
pub enum Indices<'a> {
    Narrow(&'a [i32]),
    Wide(&'a [i64]),
}

impl<'a> Indices<'a> {
    pub fn of(io: &Io<'a>, input: usize) -> Result<Self> {
        let view = io.view(input)?;
        Ok(if view.dtype() == DType::I32 { Self::Narrow(view.values()?) } else { Self::Wide(view.values()?) })
    }

    #[inline]
    pub fn len(self) -> usize {
        match self {
            Self::Narrow(values) => values.len(),
            Self::Wide(values) => values.len(),
        }
    }

    #[inline]
    pub fn get(self, position: usize) -> i64 {
        match self {
            Self::Narrow(values) => values[position].into(),
            Self::Wide(values) => values[position],
        }
    }
}

/// What the node's `bad_indices_policy` makes of an index that is out of range.
pub fn index_mode<T>(c: &Call<'_, T>) -> Result<IndexMode> {
    match c.text_or("bad_indices_policy", "")? {
        "" | "DEFAULT" | "ERROR" => Ok(IndexMode::Checked),
        "IGNORE" => Ok(IndexMode::Lenient),
        other => bail!(InvalidArgument, "bad_indices_policy \"{other}\" is none of DEFAULT, ERROR and IGNORE"),
    }
}

/// Copies row `from` of `source` to row `to` of `target`, where rows have `bytes` bytes.
#[inline(always)]
pub fn copy_row(target: &mut [u8], to: usize, source: &[u8], from: usize, bytes: usize) {
    let mut copy = |bytes: usize| target[to * bytes..][..bytes].copy_from_slice(&source[from * bytes..][..bytes]);
    // A length that the compiler knows is one move, not a call.
    match bytes {
        1 => copy(1),
        4 => copy(4),
        8 => copy(8),
        _ => copy(bytes),
    }
}
