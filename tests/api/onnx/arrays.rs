//! Ops that reshape, slice, pad and join.
