//! Keeps the readers and the writers of one checkpoint out of each other's way.

use std::path::{Path, PathBuf};

use base::error::{Result, bail};
use same_file::Handle;

use super::index_path;
use crate::formats::atomic::FolderLock;
use crate::formats::conventions::{MODEL_FILES, VARIABLES};
use crate::formats::folder::parent;

/// How often a read starts again, in a folder that has no locks, before it gives up.
const MOST_TRIES: usize = 100;

/// The folder of the SavedModel whose checkpoint `prefix` is, if it is one's.
pub fn model_of(prefix: &Path) -> Option<PathBuf> {
    let index = index_path(prefix);
    let index = parent(&index).canonicalize().ok()?.join(index.file_name()?);
    let folder = index.parent()?.parent()?;
    let is_models = index == index_path(&folder.join(VARIABLES));
    (is_models && MODEL_FILES.iter().any(|name| folder.join(name).exists())).then(|| folder.into())
}

/// The result of a `read` during which no save replaced one of these checkpoints, or the model that holds it.
///
/// A save replaces the index before it touches the data that the old index names. A read takes no lock unless it has
/// met a save, so that whoever locks a folder for another purpose does not hold it up.
pub fn between_saves<T>(prefixes: &[PathBuf], read: impl Fn() -> Result<T>) -> Result<T> {
    // A handle keeps its file open, so no new file gets the same identity.
    let open = |index: PathBuf| index.is_file().then(|| Handle::from_path(index).ok()).flatten();
    let indices = || prefixes.iter().map(|prefix| open(index_path(prefix))).collect::<Vec<_>>();
    let mut locks = Vec::new();
    for _ in 0..MOST_TRIES {
        let before = indices();
        let result = read();
        if indices() == before {
            return result;
        }
        locks.clear();
        // In the order in which a save takes them.
        locks.extend(
            prefixes.iter().filter_map(|prefix| model_of(prefix)).map(|model| FolderLock::shared(parent(&model))),
        );
        locks.extend(prefixes.iter().map(|prefix| FolderLock::shared(parent(&index_path(prefix)))));
    }
    bail!(Busy, "saves replaced it during each of {MOST_TRIES} reads, and its folder cannot be locked")
}
