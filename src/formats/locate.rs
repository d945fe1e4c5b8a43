//! Finds the model or the checkpoint that a path means.

use std::fs;
use std::path::{Component, Path, PathBuf};

use super::conventions::MODEL_FILES;
use super::folder::{Folder, InputFile, io_error, with_suffix};
use super::schema::{CheckpointState, decode};
use super::{detect, text};
use base::error::{Error, Result, ensure, error};

/// The file in which TensorFlow names a folder's latest checkpoint.
const STATE_FILE: &str = "checkpoint";

/// The model's main file, or its folder if it is a SavedModel. A path that leads to no model comes back as it is.
pub fn model(path: &Path) -> Result<PathBuf> {
    if !path.is_dir() {
        return Ok(graph_beside(path).filter(|_| !path.exists()).unwrap_or_else(|| path.into()));
    }
    let is_saved_model = || MODEL_FILES.iter().any(|name| Folder::Disk(path).has(name));
    if is_saved_model() {
        return Ok(path.into());
    }
    let found = match latest_checkpoint(path)? {
        Some(prefix) => graph_beside(&prefix),
        // A save may have just moved the folder aside.
        None => highest_version(path)
            .or_else(|cause| if is_saved_model() || !path.exists() { Ok(None) } else { Err(cause) })?,
    };
    Ok(found.unwrap_or_else(|| path.into()))
}

/// The prefix of the checkpoint: `path` itself, or else the latest one in the folder `path`.
pub fn checkpoint(path: &Path) -> Result<PathBuf> {
    let latest = if is_prefix(path) { None } else { latest_checkpoint(path)? };
    Ok(latest.unwrap_or_else(|| path.into()))
}

/// What a folder that has none of the [`MODEL_FILES`] is told.
pub fn no_model(folder: Folder<'_>) -> Error {
    if folder.has("saved_model.cpb") {
        error!(Unsupported, "{}", detect::CHUNKED)
    } else if folder.has("model.weights.h5") {
        error!(
            Unsupported,
            "it is an unpacked .keras model; load it in Keras and call model.export(\"folder\") to get a SavedModel"
        )
    } else {
        error!(Format, "it is no SavedModel, because it has neither saved_model.pb nor saved_model.pbtxt")
    }
}

/// A checkpoint's meta graph. Without one it is the index, whose reader says what to import instead.
fn graph_beside(prefix: &Path) -> Option<PathBuf> {
    [".meta", ".index"].into_iter().map(|suffix| with_suffix(prefix, suffix)).find(|file| file.exists())
}

fn is_prefix(path: &Path) -> bool {
    with_suffix(path, ".index").is_file()
}

/// The prefix that the folder's [`STATE_FILE`] names, if it has one.
fn latest_checkpoint(folder: &Path) -> Result<Option<PathBuf>> {
    let path = folder.join(STATE_FILE);
    if !path.is_file() {
        return Ok(None);
    }
    let file = InputFile::open(&path)?.read_all()?;
    let prefix = text::to_binary(&file, &text::CHECKPOINT_STATE).and_then(|binary| {
        let named = decode::<CheckpointState>(&binary)?.model_checkpoint_path;
        ensure!(!named.is_empty(), Format, "it names no checkpoint");
        let prefix = prefix_within(folder, &named);
        let index = with_suffix(&prefix, ".index");
        ensure!(index.is_file(), Io, "it names \"{named}\", but there is no \"{}\"", index.display());
        Ok(prefix)
    });
    prefix.map(Some).map_err(|cause| cause.within(format!("\"{}\"", path.display())))
}

/// TensorFlow often writes the path that the folder had on the machine that trained the model. Of a path that does not
/// stay inside the folder, only the last part counts.
fn prefix_within(folder: &Path, named: &str) -> PathBuf {
    let is_inside = |path: &str| Path::new(path).components().all(|part| matches!(part, Component::Normal(_)));
    if is_inside(named) && is_prefix(&folder.join(named)) {
        return folder.join(named);
    }
    // A prefix that ends in a separator is written as ".".
    folder.join(named.rsplit(['/', '\\']).next().filter(|name| is_inside(name)).unwrap_or_default())
}

/// The subfolder whose name is the highest number, as TensorFlow Serving chooses.
fn highest_version(folder: &Path) -> Result<Option<PathBuf>> {
    let mut versions = Vec::new();
    for entry in fs::read_dir(folder).map_err(|cause| io_error(folder, &cause))? {
        let entry = entry.map_err(|cause| io_error(folder, &cause))?;
        let number = entry.file_name().to_str().and_then(|name| name.parse::<u64>().ok());
        if let Some(number) = number.filter(|_| entry.path().is_dir()) {
            versions.push((number, entry.path()));
        }
    }
    Ok(versions.into_iter().max().map(|(_, path)| path))
}
