//! SavedModels with their checkpoints. An input is the index, the graph and the data files, with `=FILE=` between them.
#![no_main]

use graphstate::formats::read_files;
use graphstate_fuzz::exercise::{self, checked};
use libfuzzer_sys::fuzz_target;

const SEPARATOR: &[u8] = b"=FILE=";

fn varint(bytes: &mut &[u8]) -> Option<usize> {
    let len = bytes.iter().take(4).position(|byte| byte & 0x80 == 0)? + 1;
    Some(bytes.split_off(..len)?.iter().rev().fold(0, |sum, byte| sum << 7 | usize::from(byte & 0x7f)))
}

/// Mends the checksum of the index's first block, which ends where the footer's first handle starts, so that damage to
/// its entries is read.
fn mend(index: &mut [u8]) -> Option<()> {
    let end = varint(&mut index.get(index.len().checked_sub(48)?..)?)?;
    let (block, checksum) = index.get_mut(..end)?.split_last_chunk_mut()?;
    *checksum = crc32c::crc32c(block).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes();
    Some(())
}

fuzz_target!(|input: &[u8]| {
    let (mut parts, mut rest) = (Vec::new(), input);
    while let Some(at) = rest.windows(SEPARATOR.len()).position(|window| window == SEPARATOR) {
        parts.push(&rest[..at]);
        rest = &rest[at + SEPARATOR.len()..];
    }
    parts.push(rest);
    let [index, graph, shards @ ..] = &parts[..] else { return };
    let (mut index, choice) = (index.to_vec(), crc32c::crc32c(input) as usize);
    mend(&mut index);
    let name = |shard| format!("variables/variables.data-{shard:05}-of-{:05}", shards.len());
    let names: Vec<_> = (0..shards.len()).map(name).collect();
    let mut files = vec![("variables/variables.index", &index[..]), ("saved_model.pb", *graph)];
    files.extend(names.iter().map(String::as_str).zip(shards.iter().copied()));
    if let Some(state) = exercise::model(|| read_files(&files, None), choice).filter(|_| choice >> 28 == 0) {
        let folder = tempfile::tempdir().unwrap();
        checked(state.save_model(&folder));
        checked(state.restore_checkpoint(folder.path().join("variables/variables")));
    }
});
