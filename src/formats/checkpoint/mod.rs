//! TensorFlow's checkpoints: a sorted index, `PREFIX.index`, and the values in `PREFIX.data-*` shards.

mod contents;
mod isolation;
mod reader;
mod slice;
pub mod table;
mod writer;

use std::path::{Path, PathBuf};

pub use contents::{Contents, Entries};
pub use isolation::{between_saves, model_of};
pub use reader::Checkpoint;
pub use writer::write;

const INDEX: &str = ".index";

/// A CRC-32C in the form that the files store it.
fn mask(crc: u32) -> u32 {
    crc.rotate_right(15).wrapping_add(0xa282_ead8)
}

/// The checksum of a string tensor's lengths, which is taken over 32-bit numbers although varints are stored.
fn lengths_crc(lengths: impl Iterator<Item = usize>) -> u32 {
    lengths.fold(0, |crc, length| crc32c::crc32c_append(crc, &(length as u32).to_le_bytes()))
}

fn index_name(prefix: &str) -> String {
    format!("{prefix}{INDEX}")
}

/// The prefix of the checkpoint whose index has this name.
pub fn prefix_of(index: &str) -> &str {
    index.strip_suffix(INDEX).unwrap_or(index)
}

/// A prefix is the start of a path, and no path itself: the index of `run/` is `run/.index`.
pub fn index_path(prefix: &Path) -> PathBuf {
    super::folder::with_suffix(prefix, INDEX)
}

fn shard_name(prefix: &str, shard: i32, shards: i32) -> String {
    format!("{prefix}.data-{shard:05}-of-{shards:05}")
}
