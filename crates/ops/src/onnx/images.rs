//! Ops that resample images or pick boxes.

use super::Row;

pub const OPS: &[Row] = &[];
