//! Ranges, random numbers and windows.

use super::Row;

pub const OPS: &[Row] = &[];
