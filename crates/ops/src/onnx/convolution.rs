//! Convolutions.

use super::Row;

pub const OPS: &[Row] = &[];
