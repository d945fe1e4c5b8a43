//! Reads tensors from a checkpoint, straight into their own memory.

use super::slice::{self, Hyperslab};
use super::table::{self, SortedTable};
use super::{Entries, index_name, lengths_crc, mask, shard_name};
use crate::formats::folder::{Folder, InputFile};
use crate::formats::schema::{BundleEntry, BundleHeader, decode};
use crate::formats::values::{normalise, read_dtype, read_lengths, read_whole_shape, split_strings};
use base::error::{Result, bail, choices, ensure, error};
use base::tensor::{DType, Dims, Shape, Tensor, byte_size};

/// An open checkpoint.
pub struct Checkpoint<'a> {
    folder: Folder<'a>,
    prefix: &'a str,
    index: SortedTable,
    shards: i32,
    /// The shard that was read last.
    open: Option<(i32, InputFile<'a>)>,
}

impl<'a> Checkpoint<'a> {
    /// The checkpoint whose files in `folder` start with `prefix`, if there is one.
    pub fn open(folder: Folder<'a>, prefix: &'a str) -> Result<Option<Self>> {
        let name = index_name(prefix);
        let Some(file) = folder.open(&name)? else { return Ok(None) };
        let read = || {
            let index = table::read(&file.read_all()?)?;
            let header: BundleHeader = decode(index.get(&b""[..]).ok_or_else(|| error!(Format, "it has no header"))?)?;
            ensure!(header.endianness == 0, Unsupported, "it was written on a big-endian machine");
            Ok(Some(Self { folder, prefix, index, shards: header.num_shards, open: None }))
        };
        read().map_err(|cause: base::error::Error| cause.within(format!("\"{name}\"")))
    }

    /// Into how many data files it is split.
    pub fn shards(&self) -> i32 {
        self.shards
    }

    pub fn contains(&self, name: &[u8]) -> bool {
        self.index.contains_key(name)
    }

    /// The names of its tensors. The header's is empty, and a slice's starts with a NUL.
    pub fn names(&self) -> impl Iterator<Item = &[u8]> {
        self.index.keys().filter(|key| key.first().is_some_and(|&byte| byte != 0)).map(Vec::as_slice)
    }

    fn entry(&self, name: &[u8]) -> Result<BundleEntry> {
        let Some(entry) = self.index.get(name) else {
            let names = choices(self.names().map(String::from_utf8_lossy));
            bail!(NotFound, "the checkpoint has no tensor \"{}\"; it has {names}", String::from_utf8_lossy(name));
        };
        decode(entry).map_err(|cause| cause.within(place(name)))
    }

    /// The dtype and the shape of the tensor `name`, if there is one.
    pub fn describe(&self, name: &[u8]) -> Result<Option<(DType, Shape)>> {
        if !self.contains(name) {
            return Ok(None);
        }
        let entry = self.entry(name)?;
        Ok(Some((read_dtype(entry.dtype)?, read_whole_shape(entry.shape.as_ref())?)))
    }

    /// The tensor `name`, or the part of it that `slice` gives in a restore op's notation.
    pub fn read(&mut self, name: &[u8], slice: &str) -> Result<Tensor> {
        let entry = self.entry(name)?;
        self.assemble(name, &entry, slice).map_err(|cause| cause.within(place(name)))
    }

    /// Tensors of any dtype, with their slices, as they are stored. Their checksums go with them.
    pub fn entries<'n>(&mut self, names: impl IntoIterator<Item = &'n Vec<u8>>) -> Result<Entries> {
        let mut entries = Entries::new();
        for name in names {
            let slices = self.entry(name)?.slices;
            for key in slices.iter().map(|slice| slice::key(name, slice)).chain([name.clone()]) {
                let entry = self.entry(&key)?;
                let data = self.in_shard(entry.shard_id, |shard| {
                    shard.check_range(entry.offset as u64, entry.size as u64)?;
                    shard.read(entry.offset as u64, entry.size as u64)
                });
                let data = data.map_err(|cause| cause.within(place(name)))?;
                entries.insert(key, (BundleEntry { shard_id: 0, offset: 0, ..entry }, data));
            }
        }
        Ok(entries)
    }

    fn assemble(&mut self, name: &[u8], entry: &BundleEntry, slice: &str) -> Result<Tensor> {
        let dtype = read_dtype(entry.dtype)?;
        let shape = read_whole_shape(entry.shape.as_ref())?;
        byte_size(dtype, &shape)?;
        let whole = Hyperslab::whole(&shape);
        let wanted = Hyperslab::parse(slice, &shape)?;
        let mut parts = Vec::new();
        for slice in &entry.slices {
            let region = Hyperslab::new(slice, &shape)?;
            if region == wanted || region.overlap(&wanted).len() > 0 {
                let part = self.index.get(&slice::key(name, slice));
                parts.push((region, decode(part.ok_or_else(|| error!(Format, "one of its slices is missing"))?)?));
            }
        }
        if entry.slices.is_empty() {
            parts.push((whole, entry.clone()));
        }
        if let Some((_, part)) = parts.iter().find(|(region, _)| *region == wanted) {
            return self.stored(part, dtype, &wanted.shape());
        }
        let covered = parts.iter().fold(0, |sum: usize, (region, _)| sum.saturating_add(region.overlap(&wanted).len()));
        ensure!(covered == wanted.len(), Format, "its slices do not cover it");
        let mut tensor = Tensor::zeros(dtype, &wanted.shape())?;
        let bytes = |row: std::ops::Range<usize>| row.start * dtype.size()..row.end * dtype.size();
        for (region, part) in &parts {
            let part = self.stored(part, dtype, &region.shape())?;
            let overlap = region.overlap(&wanted);
            let target = tensor.bytes_mut()?;
            for (from, to) in overlap.rows_within(region).zip(overlap.rows_within(&wanted)) {
                target[bytes(to)].copy_from_slice(&part.bytes()[bytes(from)]);
            }
        }
        Ok(tensor)
    }

    fn stored(&mut self, entry: &BundleEntry, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        self.in_shard(entry.shard_id, |shard| read_stored(shard, entry, dtype, shape))
    }

    fn in_shard<T>(&mut self, id: i32, read: impl FnOnce(&mut InputFile<'a>) -> Result<T>) -> Result<T> {
        let name = shard_name(self.prefix, id, self.shards);
        let shard = match self.open.take() {
            Some((open, shard)) if open == id => shard,
            _ => self.folder.open(&name)?.ok_or_else(|| error!(Io, "the file \"{name}\" is missing"))?,
        };
        let (_, shard) = self.open.insert((id, shard));
        read(shard).map_err(|cause| cause.within(format!("\"{name}\"")))
    }
}

fn place(name: &[u8]) -> String {
    format!("tensor \"{}\" of the checkpoint", String::from_utf8_lossy(name))
}

fn read_stored(shard: &mut InputFile<'_>, entry: &BundleEntry, dtype: DType, shape: &[usize]) -> Result<Tensor> {
    let (offset, size) = (entry.offset as u64, entry.size as u64);
    shard.check_range(offset, size)?;
    let verify = |crc| {
        ensure!(mask(crc) == entry.crc32c, Format, "it is damaged: the checksum does not match");
        Ok(())
    };
    if dtype == DType::String {
        let mut rest = &shard.read(offset, size)?[..];
        let lengths = read_lengths(&mut rest, shape.iter().product())?;
        verify(crc32c::crc32c_append(lengths_crc(lengths.iter().copied()), rest))?;
        return split_strings(shape, rest.get(size_of::<u32>()..).unwrap_or_default(), &lengths);
    }
    ensure!(size == byte_size(dtype, shape)? as u64, Format, "{size} bytes are not {dtype}{}", Dims(shape));
    let mut tensor = Tensor::zeros(dtype, shape)?;
    let bytes = tensor.bytes_mut()?;
    shard.read_into(offset, bytes)?;
    verify(crc32c::crc32c(bytes))?;
    normalise(dtype, bytes);
    Ok(tensor)
}
