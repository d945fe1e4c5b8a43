//! Sparse and ragged tensors, which graphs pass around as their dense components.
//!
//! Work on the indices is apart from work on the values, which are gathered or moved as opaque rows.

mod arithmetic;
mod arrange;
mod counts;
mod entries;
mod groups;
mod ragged;
mod rows;
mod serialised;
mod sets;
pub mod variants;

pub use ragged::Partition;
pub use rows::IndexWriter;

/// The family's tables.
pub const TABLES: &[&[super::OpDef]] =
    &[arrange::OPS, arithmetic::OPS, groups::OPS, counts::OPS, sets::OPS, ragged::OPS, variants::OPS, serialised::OPS];
