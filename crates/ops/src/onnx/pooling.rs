//! Pooling.

use super::Row;

pub const OPS: &[Row] = &[];
