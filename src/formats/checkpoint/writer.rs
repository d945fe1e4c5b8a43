//! Writes a checkpoint, so that at every moment the index on disk describes the data that it names.
//!
//! Two files cannot be replaced in one step, but the index says how many shards there are, and that count is in each
//! shard's name. So the new data first appears as a checkpoint of two shards, which frees the name of the single one.

use std::fs;
use std::path::Path;

use base::error::{Result, ensure};

use super::table::{self, SortedTable};
use super::{Checkpoint, Contents, index_name, index_path, prefix_of, shard_name};
use crate::formats::atomic::Staged;
use crate::formats::folder::{Folder, io_error, parent};
use crate::formats::lock::FolderLock;
use crate::formats::schema::{BundleHeader, Versions, encode};

/// Writes `PREFIX.index` and `PREFIX.data-00000-of-00001`.
pub fn write(prefix: &Path, contents: &Contents) -> Result<()> {
    ensure!(!prefix.as_os_str().is_empty(), InvalidArgument, "the prefix is empty");
    let index = index_path(prefix);
    let folder = parent(&index);
    let name = prefix_of(Folder::around(&index)?.1);
    fs::create_dir_all(folder).map_err(|cause| io_error(folder, &cause))?;
    let lock = FolderLock::exclusive(folder);
    let old = Checkpoint::open(Folder::Disk(folder), name).ok().flatten().map_or(0, |old| old.shards());
    for staged in stage(&lock, folder, name, old, contents)? {
        staged.commit()?;
    }
    for shards in [old, 2].into_iter().filter(|&shards| shards > 1) {
        // A shard that stays behind does no harm, because the index no longer names it.
        let _ = (0..shards).try_for_each(|shard| fs::remove_file(folder.join(shard_name(name, shard, shards))));
    }
    Ok(())
}

/// Writes everything under temporary names, and gives the order in which to commit it.
fn stage(lock: &FolderLock, folder: &Path, prefix: &str, old_shards: i32, contents: &Contents) -> Result<Vec<Staged>> {
    let entries = contents.index.iter().map(|(name, entry)| Ok((name.clone(), encode(entry)?)));
    let mut entries: SortedTable = entries.collect::<Result<_>>()?;
    let shard = |shard, shards| folder.join(shard_name(prefix, shard, shards));
    let mut index = |num_shards, role| {
        let header = BundleHeader { num_shards, version: Some(Versions { producer: 1 }), ..Default::default() };
        entries.insert(Vec::new(), encode(&header)?);
        Staged::file(lock, &folder.join(index_name(prefix)), role, &[&table::write(&entries)])
    };
    let data = Staged::file(lock, &shard(0, 1), "new", &contents.data())?;
    let mut steps = Vec::new();
    if old_shards == 1 {
        steps.extend([
            data.twin(lock, &shard(0, 2))?,
            Staged::file(lock, &shard(1, 2), "new", &[])?,
            index(2, "interim")?,
        ]);
    }
    steps.extend([data, index(1, "new")?]);
    Ok(steps)
}

#[cfg(test)]
mod tests {
    use base::tensor::Tensor;

    use super::*;

    fn tensor(value: f32) -> Tensor {
        Tensor::new(&[value as usize], &vec![value; value as usize]).unwrap()
    }

    fn values(value: f32) -> Contents {
        let mut contents = Contents::default();
        contents.insert(b"w", &tensor(value)).unwrap();
        contents
    }

    #[test]
    fn a_save_that_stops_after_any_step_leaves_the_old_or_the_new_values() {
        for (first, second) in (0..=5).flat_map(|first| (0..=5).map(move |second| (first, second))) {
            let folder = tempfile::tempdir().unwrap();
            let open = || Checkpoint::open(Folder::Disk(folder.path()), "model").unwrap().unwrap();
            write(&folder.path().join("model"), &values(1.0)).unwrap();
            for (steps, value) in [(first, 2.0), (second, 3.0)] {
                let old = open().read(b"w", "").unwrap();
                let lock = FolderLock::exclusive(folder.path());
                let mut staged = stage(&lock, folder.path(), "model", open().shards(), &values(value)).unwrap();
                // A process that is killed cleans nothing up.
                std::mem::forget(staged.split_off(steps.min(staged.len())));
                staged.into_iter().try_for_each(Staged::commit).unwrap();
                let now = open().read(b"w", "").unwrap();
                assert!(now == tensor(value) || (now == old && steps < 5), "{first} then {second} steps");
            }
            write(&folder.path().join("model"), &values(4.0)).unwrap();
            assert_eq!((open().shards(), open().read(b"w", "").unwrap()), (1, tensor(4.0)));
        }
    }
}
