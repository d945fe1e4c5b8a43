//! Ops on images of `[batch, height, width, channels]`, and on boxes in them.

pub mod boxes;
pub mod colour;
pub mod resize;
pub mod sampling;
