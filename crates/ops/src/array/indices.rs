//! Reading indices in a kernel, and moving the rows that they name.

use crate::Call;
use crate::shared::joined;
use base::error::{Result, bail, ensure};
use base::tensor::{DType, Shape};
use ir::{Builder, Val};
use runtime::{Io, in_range};

/// Integers in one of the two dtypes that [`Indices`] reads.
pub fn prepared(b: &mut Builder, indices: Val) -> Result<Val> {
    let dtype = b.dtype(indices);
    ensure!(dtype.is_integer(), DType, "an index is an integer, not {dtype}");
    b.cast(indices, if dtype == DType::I32 || dtype.size() < 4 { DType::I32 } else { DType::I64 })
}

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

/// What becomes of an index that is out of range.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BadIndices {
    Fail,
    /// It reads zeros and writes nothing.
    Ignore,
}

impl BadIndices {
    /// The node's `bad_indices_policy`.
    pub fn of<T>(c: &Call<'_, T>) -> Result<Self> {
        match c.text_or("bad_indices_policy", "")? {
            "" | "DEFAULT" | "ERROR" => Ok(Self::Fail),
            "IGNORE" => Ok(Self::Ignore),
            other => bail!(InvalidArgument, "bad_indices_policy \"{other}\" is none of DEFAULT, ERROR and IGNORE"),
        }
    }
}

/// The leading axes of a tensor, in which a tuple of indices names one row.
pub struct Rows {
    pub sizes: Shape,
    /// The count of tuples.
    pub count: usize,
    pub bad: BadIndices,
}

impl Rows {
    /// For tuples along the last axis of `indices`. Also gives the shape of all the rows that they name.
    pub fn named(table: &[usize], indices: &[usize], bad: BadIndices) -> Result<(Self, Shape)> {
        let Some((&depth, outer)) = indices.split_last() else { bail!(Shape, "the indices are a scalar") };
        ensure!(depth <= table.len(), Shape, "{depth} indices are too many for rank {}", table.len());
        let rows = Self { sizes: table[..depth].into(), count: outer.iter().product(), bad };
        Ok((rows, joined(&[outer, &table[depth..]])))
    }

    /// The row that tuple number `tuple` names, if it is in range.
    #[inline]
    pub fn find(&self, indices: Indices<'_>, tuple: usize) -> Option<usize> {
        self.sizes.iter().zip(tuple * self.sizes.len()..).try_fold(0, |row, (&size, position)| {
            let index = indices.get(position) as u64;
            (index < size as u64).then(|| row * size + index as usize)
        })
    }

    /// Applies the policy to every tuple, so that a kernel fails before it writes.
    pub fn check(&self, indices: Indices<'_>) -> Result<()> {
        if self.bad == BadIndices::Fail {
            for (position, &size) in (0..indices.len()).zip(self.sizes.iter().cycle()) {
                in_range(indices.get(position), size)?;
            }
        }
        Ok(())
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
