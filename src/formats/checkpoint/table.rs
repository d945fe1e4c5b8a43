//! The sorted table that a checkpoint's index is stored in, which has LevelDB's format.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::mask;
use crate::formats::values::{read_length, write_length};
use base::error::{Error, Result, ensure, error};

/// The last bytes of every table.
pub const MAGIC: [u8; 8] = 0xdb47_7524_8b80_fb57_u64.to_le_bytes();

const FOOTER: usize = 48;

/// After each block come its compression and its checksum.
const TRAILER: usize = 5;

/// How a block is compressed.
const PLAIN: u8 = 0;
const SNAPPY: u8 = 1;

/// The factor by which compression, or the prefixes that keys share, may make a block grow.
const MOST_GROWTH: usize = 256;

pub type SortedTable = BTreeMap<Vec<u8>, Bytes>;

fn damaged() -> Error {
    error!(Format, "it is damaged or cut short")
}

pub fn read(file: &Bytes) -> Result<SortedTable> {
    ensure!(file.len() >= FOOTER && file.ends_with(&MAGIC), Format, "it is cut short, or no checkpoint index");
    let mut footer = &file[file.len() - FOOTER..];
    let _filters = handle(&mut footer)?;
    let mut table = SortedTable::new();
    let mut end = 0;
    for (_, location) in entries(&block(file, handle(&mut footer)?)?)? {
        let (offset, size) = handle(&mut &location[..])?;
        if offset < end {
            return Err(damaged());
        }
        table.extend(entries(&block(file, (offset, size))?)?);
        end = offset + size + TRAILER;
    }
    Ok(table)
}

/// The offset and the size of a block.
fn handle(bytes: &mut &[u8]) -> Result<(usize, usize)> {
    Ok((read_length(bytes)?, read_length(bytes)?))
}

fn block(file: &Bytes, (offset, size): (usize, usize)) -> Result<Bytes> {
    let stored = file.get(offset..).and_then(|rest| rest.get(..size.checked_add(TRAILER)?)).ok_or_else(damaged)?;
    let (checked, crc) = stored.split_at(size + 1);
    ensure!(crc == mask(crc32c::crc32c(checked)).to_le_bytes(), Format, "it is damaged: a checksum does not match");
    let content = file.slice(offset..offset + size);
    match checked[size] {
        PLAIN => Ok(content),
        SNAPPY if snap::raw::decompress_len(&content).is_ok_and(|len| len / MOST_GROWTH <= size) => {
            snap::raw::Decoder::new().decompress_vec(&content).map(Bytes::from).map_err(|_| damaged())
        }
        _ => Err(damaged()),
    }
}

fn entries(block: &Bytes) -> Result<Vec<(Vec<u8>, Bytes)>> {
    let (rest, restarts) = block.split_last_chunk().ok_or_else(damaged)?;
    let len = rest.len().checked_sub((u32::from_le_bytes(*restarts) as usize).saturating_mul(4));
    let mut rest = &rest[..len.ok_or_else(damaged)?];
    let mut entries: Vec<(Vec<u8>, Bytes)> = Vec::new();
    let mut budget = block.len().saturating_mul(MOST_GROWTH);
    while !rest.is_empty() {
        let prefix = read_length(&mut rest)?;
        let suffix = read_length(&mut rest)?;
        let value = read_length(&mut rest)?;
        let previous = entries.last().map_or(&[][..], |(key, _)| key);
        let prefix = previous.get(..prefix).ok_or_else(damaged)?;
        let suffix = rest.split_off(..suffix).ok_or_else(damaged)?;
        let value = rest.split_off(..value).ok_or_else(damaged)?;
        budget = budget.checked_sub(prefix.len()).ok_or_else(damaged)?;
        entries.push(([prefix, suffix].concat(), block.slice_ref(value)));
    }
    Ok(entries)
}

/// A table of one block, in which every key is spelt out, so that a reader can bisect it.
pub fn write(table: &SortedTable) -> Vec<u8> {
    let mut file = Vec::new();
    let data = write_block(&mut file, table);
    let mut footer = write_block(&mut file, &SortedTable::new());
    let last = table.keys().next_back().cloned().unwrap_or_default();
    footer.extend(write_block(&mut file, &SortedTable::from([(last, data.into())])));
    footer.resize(FOOTER - MAGIC.len(), 0);
    [&file[..], &footer, &MAGIC].concat()
}

/// Appends a block, and gives its handle.
fn write_block(file: &mut Vec<u8>, entries: &SortedTable) -> Vec<u8> {
    let start = file.len();
    let mut restarts = Vec::new();
    for (key, value) in entries {
        restarts.push((file.len() - start) as u32);
        for length in [0, key.len(), value.len()] {
            write_length(file, length);
        }
        file.extend(key.iter().chain(value.iter()));
    }
    restarts.resize(restarts.len().max(1), 0);
    restarts.push(restarts.len() as u32);
    file.extend(restarts.into_iter().flat_map(u32::to_le_bytes));
    let mut handle = Vec::new();
    write_length(&mut handle, start);
    write_length(&mut handle, file.len() - start);
    file.push(PLAIN);
    file.extend(mask(crc32c::crc32c(&file[start..])).to_le_bytes());
    handle
}
