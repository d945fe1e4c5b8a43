//! The messages of `onnx.proto`, as build.rs generates them.

use std::fmt::Display;

use bytes::Bytes;
use prost::Message;

use base::error::{Error, Result, error};

include!(concat!(env!("OUT_DIR"), "/onnx.rs"));

pub fn damaged(cause: impl Display) -> Error {
    error!(Format, "it is a damaged ONNX model, or one cut short ({cause})")
}

/// Reads a message. Its `Bytes` fields share the memory of `bytes`.
pub fn decode<M: Message + Default>(bytes: &Bytes) -> Result<M> {
    M::decode(bytes.clone()).map_err(damaged)
}
