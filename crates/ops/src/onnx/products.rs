//! Matrix products and determinants.

use super::Row;

pub const OPS: &[Row] = &[];
