//! Ops on images of `[batch, height, width, channels]`, and on boxes in them.

pub mod boxes;
pub mod colour;
pub mod detections;
pub mod filtered;
pub mod outlines;
pub mod pixels;
pub mod resize;
pub mod sampling;
pub mod upsample;
pub mod warp;

/// The family's tables.
pub const TABLES: &[&[super::OpDef]] =
    &[resize::OPS, filtered::OPS, warp::OPS, boxes::OPS, detections::OPS, outlines::OPS, colour::OPS];
