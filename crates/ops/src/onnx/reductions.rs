//! Reductions, scans and searches along an axis.

use super::Row;

pub const OPS: &[Row] = &[];
