//! Ops that reshape, slice, pad and join.

use super::Row;

pub const OPS: &[Row] = &[];
