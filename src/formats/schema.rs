//! The messages of `schema.proto`, as build.rs generates them.

use bytes::Bytes;
use prost::Message;

pub use generated::*;

use super::folder::reserve;
use base::error::{Result, error};

#[allow(clippy::enum_variant_names, reason = "the names are TensorFlow's")]
#[allow(dead_code, reason = "some messages only pass between text and binary")]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/schema.rs"));
}

/// Reads a binary message. Its `Bytes` fields share the memory of `bytes`.
pub fn decode<M: Message + Default>(bytes: &Bytes) -> Result<M> {
    M::decode(bytes.clone()).map_err(|cause| error!(Format, "it is damaged, cut short or no TensorFlow file ({cause})"))
}

/// Writes a binary message.
pub fn encode(message: &impl Message) -> Result<Bytes> {
    let mut bytes = reserve(message.encoded_len() as u64)?;
    message.encode(&mut bytes.bytes_mut()).map_err(|cause| error!(Internal, "{cause}"))?;
    Ok(Bytes::from_owner(bytes))
}
