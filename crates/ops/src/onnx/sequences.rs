//! Sequences and optionals.

use super::Row;

pub const OPS: &[Row] = &[];
