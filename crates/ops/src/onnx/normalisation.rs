//! Normalisation and softmax.

use super::Row;

pub const OPS: &[Row] = &[];
