//! The messages of `onnx.proto`, as build.rs generates them.
#![allow(dead_code, reason = "some messages are not read yet")]

use bytes::Bytes;
use prost::Message;

use base::error::{Result, error};

include!(concat!(env!("OUT_DIR"), "/onnx.rs"));

/// Reads a message. Its `Bytes` fields share the memory of `bytes`.
pub fn decode<M: Message + Default>(bytes: &Bytes) -> Result<M> {
    M::decode(bytes.clone()).map_err(|cause| error!(Format, "it is a damaged ONNX model, or one cut short ({cause})"))
}
