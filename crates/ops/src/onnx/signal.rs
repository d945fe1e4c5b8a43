//! Fourier transforms and filter banks.

use super::Row;

pub const OPS: &[Row] = &[];
