//! Recurrent cells.

use super::Row;

pub const OPS: &[Row] = &[];
