//! What a checkpoint is to hold.

use std::collections::BTreeMap;

use base::error::{Result, ensure};
use base::tensor::{DType, Dims, Tensor};
use bytes::Bytes;

use super::slice::{self, Hyperslab};
use super::{lengths_crc, mask};
use crate::formats::schema::BundleEntry;
use crate::formats::values::{read_whole_shape, write_length, write_shape};

/// Entries of a checkpoint's index, each with its data as it was stored.
pub type Entries = BTreeMap<Vec<u8>, (BundleEntry, Bytes)>;

enum Payload {
    Tensor(Tensor),
    Bytes(Bytes),
}

/// The index and the data of a checkpoint of one shard. Several names may stand for the same data.
#[derive(Default)]
pub struct Contents {
    pub(super) index: BTreeMap<Vec<u8>, BundleEntry>,
    parts: Vec<Payload>,
    size: i64,
}

impl Contents {
    /// The entry of this name.
    pub fn get(&self, name: &[u8]) -> Option<&BundleEntry> {
        self.index.get(name)
    }

    /// Adds a tensor, and gives its entry.
    pub fn insert(&mut self, name: &[u8], tensor: &Tensor) -> Result<BundleEntry> {
        ensure!(!name.is_empty(), InvalidArgument, "a checkpoint cannot hold a variable whose name is empty");
        let (part, crc) = match tensor.dtype() {
            DType::String => pack_strings(tensor),
            _ => (Payload::Tensor(tensor.clone()), crc32c::crc32c(tensor.bytes())),
        };
        let shape = Some(write_shape(&tensor.shape().into()));
        let entry = BundleEntry { dtype: tensor.dtype().code(), shape, crc32c: mask(crc), ..Default::default() };
        Ok(self.append(name, entry, part))
    }

    /// Adds another checkpoint's entries, apart from those whose names are taken.
    pub fn copy(&mut self, entries: &Entries) {
        for (name, (entry, data)) in entries {
            if !self.index.contains_key(name) {
                self.append(name, entry.clone(), Payload::Bytes(data.clone()));
            }
        }
    }

    fn append(&mut self, name: &[u8], entry: BundleEntry, part: Payload) -> BundleEntry {
        let entry = BundleEntry { shard_id: 0, offset: self.size, size: part.bytes().len() as i64, ..entry };
        self.size += entry.size;
        self.parts.push(part);
        self.index.insert(name.into(), entry.clone());
        entry
    }

    /// Makes the data of `entry` the tensor `name` too, or the part of it that `slice` gives in a restore op's notation.
    /// False if other data has that place.
    pub fn alias(&mut self, name: &[u8], slice: &str, entry: &BundleEntry) -> Result<bool> {
        let Some((shape, slice)) = slice::parse(slice)? else { return Ok(self.claim(name, entry)) };
        let region = Hyperslab::new(&slice, &shape)?;
        let held = read_whole_shape(entry.shape.as_ref())?;
        ensure!(held == region.shape(), Shape, "its slice is {}, but its value {}", Dims(&region.shape()), Dims(&held));
        if region == Hyperslab::whole(&shape) {
            return Ok(self.claim(name, entry));
        }
        let key = slice::key(name, &slice);
        if let Some(known) = self.index.get(&key) {
            return Ok(known == entry);
        }
        let empty =
            BundleEntry { dtype: entry.dtype, shape: Some(write_shape(&shape[..].into())), ..Default::default() };
        let whole = self.index.entry(name.into()).or_insert_with(|| empty.clone());
        let is_sliced_alike = (whole.dtype, &whole.shape, whole.size) == (empty.dtype, &empty.shape, 0);
        let is_apart = |other| Hyperslab::new(other, &shape).is_ok_and(|other| other.overlap(&region).len() == 0);
        if !is_sliced_alike || !whole.slices.iter().all(is_apart) {
            return Ok(false);
        }
        whole.slices.push(slice);
        Ok(self.claim(&key, entry))
    }

    fn claim(&mut self, name: &[u8], entry: &BundleEntry) -> bool {
        if name.is_empty() {
            return false;
        }
        let held = self.index.entry(name.into()).or_insert_with(|| entry.clone());
        held == entry
    }

    /// The pieces of the data file.
    pub(super) fn data(&self) -> Vec<&[u8]> {
        self.parts.iter().map(Payload::bytes).collect()
    }
}

impl Payload {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Tensor(tensor) => tensor.bytes(),
            Self::Bytes(bytes) => bytes,
        }
    }
}

/// The lengths, their checksum and then the strings; and the checksum of it all.
fn pack_strings(tensor: &Tensor) -> (Payload, u32) {
    let mut bytes = Vec::new();
    for string in tensor.strings() {
        write_length(&mut bytes, string.len());
    }
    let start = bytes.len();
    let crc = lengths_crc(tensor.strings().iter().map(|string| string.len()));
    bytes.extend(mask(crc).to_le_bytes());
    tensor.strings().iter().for_each(|string| bytes.extend_from_slice(string));
    let crc = crc32c::crc32c_append(crc, &bytes[start..]);
    (Payload::Bytes(bytes.into()), crc)
}
