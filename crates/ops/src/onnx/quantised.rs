//! Ops on quantised numbers.

use super::Row;

pub const OPS: &[Row] = &[];
