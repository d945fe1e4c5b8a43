//! Losses.

use super::Row;

pub const OPS: &[Row] = &[];
