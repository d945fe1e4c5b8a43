//! Keeps the readers and the writers of one checkpoint out of each other's way.

use std::path::{Path, PathBuf};

use base::error::{Result, bail};
use same_file::Handle;

use super::index_path;
use crate::formats::atomic;
use crate::formats::conventions::{MODEL_FILES, VARIABLES};
use crate::formats::folder::parent;
use crate::formats::lock::FolderLock;

/// How often a read starts again, in a folder that has no locks, before it gives up.
const MOST_TRIES: usize = 100;

/// The folder of the SavedModel whose checkpoint `prefix` is, if it is one's.
pub fn model_of(prefix: &Path) -> Option<PathBuf> {
    recover_model(prefix);
    let index = index_path(prefix);
    let index = parent(&index).canonicalize().ok()?.join(index.file_name()?);
    let folder = index.parent()?.parent()?;
    let is_models = index == index_path(&folder.join(VARIABLES));
    (is_models && MODEL_FILES.iter().any(|name| folder.join(name).exists())).then(|| folder.into())
}

fn recover_model(prefix: &Path) {
    if prefix.ends_with(VARIABLES) {
        atomic::recover(parent(parent(prefix)));
    }
}

/// Waits for the saves that are under way, and holds up later ones.
fn lock_all(prefixes: &[PathBuf]) -> Vec<FolderLock> {
    // In the order in which a save takes them.
    let models = prefixes.iter().filter_map(|prefix| model_of(prefix));
    let files = models.chain(prefixes.iter().map(|prefix| index_path(prefix)));
    files.map(|file| FolderLock::shared(parent(&file))).collect()
}

/// The result of a `read` during which no save replaced one of these checkpoints, or the model that holds it.
///
/// A save replaces the index before it touches the data that the old index names. A read takes no lock unless it has
/// met a save, so that whoever locks a folder for another purpose does not hold it up.
pub fn between_saves<T>(prefixes: &[PathBuf], read: impl Fn() -> Result<T>) -> Result<T> {
    // A handle keeps its file open, so no new file gets the same identity.
    let open = |index: PathBuf| index.is_file().then(|| Handle::from_path(index).ok()).flatten();
    let index = |prefix: &PathBuf| {
        open(index_path(prefix)).or_else(|| {
            recover_model(prefix);
            open(index_path(prefix))
        })
    };
    let indices = || prefixes.iter().map(index).collect::<Vec<_>>();
    // Windows renames no folder in which a file is open, so there a stream of reads would starve a save.
    let mut locks = if cfg!(windows) { lock_all(prefixes) } else { Vec::new() };
    for _ in 0..MOST_TRIES {
        let before = indices();
        let result = read();
        if indices() == before {
            return result;
        }
        locks.clear();
        locks.extend(lock_all(prefixes));
    }
    bail!(Busy, "saves replaced it during each of {MOST_TRIES} reads, and its folder cannot be locked")
}
