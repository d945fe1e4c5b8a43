//! Tensors out of the bytes that a service is sent: tf.Example, TensorProto, CSV, WAV, Base64 and raw numbers.

mod csv;
mod encodings;
mod example;
mod example_ops;
pub mod images;
mod tensors;
mod wav;
mod wire;

/// The family's tables.
pub const TABLES: &[&[super::OpDef]] = &[example_ops::OPS, tensors::OPS, csv::OPS, encodings::OPS, wav::OPS];
