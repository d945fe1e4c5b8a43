//! Gathers, scatters and other ops on indices.

use super::Row;

pub const OPS: &[Row] = &[];
