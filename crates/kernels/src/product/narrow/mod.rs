//! Weights that stay narrow in memory, and that products of float32 widen as they go.
//!
//! The columns are cut into panels of [`WIDTH`] vectors, of which the last may have fewer. A panel holds its blocks of
//! rows one after another. A block is its scales, its zero points, and then words of 32 bits, each of which has one
//! column's weights in neighbouring rows, the first in its low bits. Float16 differs in that a vector of words is half a
//! vector of each of two rows. After the panels comes a vector whose last element is zero if every weight is finite.

mod pack;
mod row;
mod widen;

pub use pack::{WordCopy, pack_narrow};
pub use row::row_product;
pub use widen::{WidenFn, Widening, widening};

use super::integer::dot_kernel;
use crate::simd::lanes_of;
use base::tensor::DType;
use runtime::SimdLevel;

/// The vectors in a panel. In bytes, one of its rows is then one vector.
pub const WIDTH: usize = 4;

/// How one weight is stored. Integers are signed, unless the format says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Encoding {
    Float16,
    BFloat16,
    Int8,
    Int4,
}

impl Encoding {
    pub const fn bits(self) -> usize {
        match self {
            Self::Float16 | Self::BFloat16 => 16,
            Self::Int8 => 8,
            Self::Int4 => 4,
        }
    }

    /// The weights in a word.
    pub const fn per_word(self) -> usize {
        32 / self.bits()
    }

    /// How much less than a code of `dtype` the packed one is.
    pub fn excess(self, dtype: DType) -> u32 {
        if dtype.is_unsigned() { 1 << (self.bits() - 1) } else { 0 }
    }
}

/// A packed matrix whose weights are `(code - zero) * scale`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NarrowFormat {
    pub encoding: Encoding,
    /// The rows that share a scale and a zero point in each column: all of them, or whole words.
    pub block: usize,
    /// What a block has for each column: nothing, a scale, or a scale and a zero point.
    pub parameters: usize,
    /// Whether bytes are stored 128 greater, as only an integer product may want them.
    pub is_unsigned: bool,
}

impl NarrowFormat {
    /// The format in which an integer product reads `k` rows.
    pub fn of_integers(level: SimdLevel, k: usize) -> Self {
        Self { encoding: Encoding::Int8, block: k, parameters: 0, is_unsigned: dot_kernel(level).has_unsigned_weights }
    }

    /// The bits to invert in a code of `dtype`.
    pub(super) fn flip(self, dtype: DType) -> u32 {
        self.encoding.excess(dtype) ^ (u32::from(self.is_unsigned) << 7)
    }

    /// The words of one column of a whole block.
    fn block_words(self) -> usize {
        self.parameters + self.block.div_ceil(self.encoding.per_word())
    }

    /// The words of one column.
    pub(super) fn column_words(self, k: usize) -> usize {
        k.div_ceil(self.block.max(1)) * self.parameters + k.div_ceil(self.encoding.per_word())
    }

    /// The words in the packed form of a `k` by `n` matrix.
    pub fn packed_len(self, level: SimdLevel, k: usize, n: usize) -> usize {
        let lanes = lanes_of(level, DType::F32);
        self.column_words(k).saturating_mul(n.next_multiple_of(lanes)).saturating_add(lanes)
    }

    /// Where the vector of columns from `left` on starts, and the distance between its rows, in words.
    #[inline(always)]
    fn locate(self, [k, n]: [usize; 2], left: usize, lanes: usize) -> (usize, usize) {
        let panel = left / (WIDTH * lanes) * (WIDTH * lanes);
        let pitch = (n - panel).next_multiple_of(lanes).min(WIDTH * lanes);
        (panel * self.column_words(k) + left - panel, pitch)
    }
}
