//! Attention and position embeddings.

use super::Row;

pub const OPS: &[Row] = &[];
