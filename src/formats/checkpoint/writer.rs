//! Writes a checkpoint, so that at every moment the index on disk describes the data that it names.
//!
//! Two files cannot be replaced in one step, but the index says how many shards there are, and that count is in each
//! shard's name. So the new data first appears as a checkpoint of two shards, which frees the name of the single one.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use super::table::{self, Table};
use super::{Checkpoint, index_name, lengths_crc, mask, shard_name};
use crate::formats::atomic::{Staged, Turn};
use crate::formats::folder::{Folder, io_error, parent};
use crate::formats::schema::{BundleEntry, BundleHeader, Versions, encode};
use crate::formats::values::{write_length, write_shape};
use base::error::{Result, ensure};
use base::tensor::{DType, Tensor};

/// Saves named tensors as `PREFIX.index` and `PREFIX.data-00000-of-00001`.
pub fn write(prefix: &Path, tensors: &[(Arc<str>, Tensor)]) -> Result<()> {
    let ((_, name), folder) = (Folder::around(prefix)?, parent(prefix));
    fs::create_dir_all(folder).map_err(|cause| io_error(folder, &cause))?;
    let _turn = Turn::take(folder);
    let old = Checkpoint::open(Folder::Disk(folder), name).ok().flatten().map_or(0, |old| old.shards());
    stage(folder, name, old, tensors)?.into_iter().try_for_each(Staged::commit)?;
    for shards in [old, 2].into_iter().filter(|&shards| shards > 1) {
        // A shard that stays behind does no harm, because the index no longer names it.
        let _ = (0..shards).try_for_each(|shard| fs::remove_file(folder.join(shard_name(name, shard, shards))));
    }
    Ok(())
}

/// Writes everything under temporary names, and gives the order in which to commit it.
fn stage(folder: &Path, prefix: &str, old_shards: i32, tensors: &[(Arc<str>, Tensor)]) -> Result<Vec<Staged>> {
    let strings: Vec<_> =
        tensors.iter().map(|(_, it)| (it.dtype() == DType::String).then(|| pack_strings(it))).collect();
    let (mut entries, mut parts, mut offset) = (Table::new(), Vec::new(), 0);
    for ((name, tensor), strings) in tensors.iter().zip(&strings) {
        ensure!(!name.is_empty(), InvalidArgument, "a checkpoint cannot hold a variable whose name is empty");
        let (bytes, crc) = match strings {
            Some((bytes, crc)) => (&bytes[..], *crc),
            None => (tensor.bytes(), crc32c::crc32c(tensor.bytes())),
        };
        let (dtype, shape, size) =
            (tensor.dtype().code(), Some(write_shape(&tensor.shape().into())), bytes.len() as i64);
        let entry = BundleEntry { dtype, shape, offset, size, crc32c: mask(crc), ..Default::default() };
        entries.insert(name.as_bytes().into(), encode(&entry)?);
        parts.push(bytes);
        offset += size;
    }
    let shard = |shard, shards| folder.join(shard_name(prefix, shard, shards));
    let mut index = |num_shards, role| {
        let header = BundleHeader { num_shards, version: Some(Versions { producer: 1 }), ..Default::default() };
        entries.insert(Vec::new(), encode(&header)?);
        Staged::file(&folder.join(index_name(prefix)), role, &[&table::write(&entries)])
    };
    let data = Staged::file(&shard(0, 1), "new", &parts)?;
    let mut steps = Vec::new();
    if old_shards == 1 {
        steps.extend([data.twin(&shard(0, 2))?, Staged::file(&shard(1, 2), "new", &[])?, index(2, "interim")?]);
    }
    steps.extend([data, index(1, "new")?]);
    Ok(steps)
}

/// The lengths, their checksum and then the strings; and the checksum of it all.
fn pack_strings(tensor: &Tensor) -> (Vec<u8>, u32) {
    let mut bytes = Vec::new();
    tensor.strings().iter().for_each(|string| write_length(&mut bytes, string.len()));
    let (start, crc) = (bytes.len(), lengths_crc(tensor.strings().iter().map(Vec::len)));
    bytes.extend(mask(crc).to_le_bytes().iter().chain(tensor.strings().iter().flatten()));
    let crc = crc32c::crc32c_append(crc, &bytes[start..]);
    (bytes, crc)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(value: f32) -> Vec<(Arc<str>, Tensor)> {
        vec![("w".into(), Tensor::new(&[value as usize], &vec![value; value as usize]).unwrap())]
    }

    #[test]
    fn a_save_that_stops_after_any_step_leaves_the_old_or_the_new_values() {
        for (first, second) in (0..=5).flat_map(|first| (0..=5).map(move |second| (first, second))) {
            let folder = tempfile::tempdir().unwrap();
            let open = || Checkpoint::open(Folder::Disk(folder.path()), "model").unwrap().unwrap();
            write(&folder.path().join("model"), &values(1.0)).unwrap();
            for (steps, value) in [(first, 2.0), (second, 3.0)] {
                let old = open().read(b"w", "").unwrap();
                let mut staged = stage(folder.path(), "model", open().shards(), &values(value)).unwrap();
                // A process that is killed cleans nothing up.
                std::mem::forget(staged.split_off(steps.min(staged.len())));
                staged.into_iter().try_for_each(Staged::commit).unwrap();
                let now = open().read(b"w", "").unwrap();
                assert!(now == values(value)[0].1 || (now == old && steps < 5), "{first} then {second} steps");
            }
            write(&folder.path().join("model"), &values(4.0)).unwrap();
            assert_eq!((open().shards(), open().read(b"w", "").unwrap()), (1, values(4.0).remove(0).1));
        }
    }
}
