//! Ops that resample images or pick boxes.
