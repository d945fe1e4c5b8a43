//! Ops on quantised numbers.
