//! The files that a SavedModel's ops read, such as vocabularies. They are read at import, and kept for a save.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Component, Path};
use std::sync::Arc;

use base::error::{Result, ensure, error};
use base::tensor::Tensor;
use bytes::Bytes;
use graph::{Attrs, Graph, VariableKey};

use super::atomic::Staged;
use super::folder::{Folder, io_error, parent};
use super::lock::FolderLock;
use super::schema::{AssetFileDef, MetaGraphDef, decode};

/// The collection in which TensorFlow 1 lists assets.
pub const ASSETS_COLLECTION: &str = "saved_model_assets";

/// The content of files, by their names within a model's folder.
pub type Files = BTreeMap<String, Bytes>;

/// The same, or why each could not be read. That matters only to what needs the file.
pub type Assets = BTreeMap<String, Result<Bytes>>;

/// The assets that a meta graph lists.
pub fn listed(meta: &MetaGraphDef) -> Result<Vec<AssetFileDef>> {
    if !meta.asset_file_def.is_empty() {
        return Ok(meta.asset_file_def.clone());
    }
    let collection = meta.collection_def.iter().filter(|entry| entry.key == ASSETS_COLLECTION);
    let lists = collection.filter_map(|entry| entry.value.as_ref()?.any_list.as_ref());
    lists.flat_map(|list| &list.value).map(|any| decode(&any.value)).collect()
}

fn path_of(asset: &AssetFileDef) -> String {
    format!("assets/{}", asset.filename)
}

/// TensorFlow feeds each asset's path to the init op. Ops here know an asset by its name in the folder.
pub fn feed_names(graph: &mut Graph, assets: &[AssetFileDef]) -> Result<()> {
    for asset in assets {
        let port = asset.tensor_info.as_ref().and_then(|info| graph.find_port(&info.name));
        if let Some(port) = port.filter(|port| matches!(&*graph[port.node].op, "Placeholder" | "Const")) {
            let path = Tensor::from_strings(&[], vec![path_of(asset).into()])?;
            let node = graph.node_mut(port.node);
            node.op = "Const".into();
            node.attrs = Attrs::of_constant(path);
        }
    }
    Ok(())
}

/// Reads each asset, which is a file or a folder.
pub fn read(folder: Folder<'_>, assets: &[AssetFileDef]) -> Assets {
    let mut files = Assets::new();
    let mut pending = Vec::from_iter(assets.iter().map(path_of).collect::<BTreeSet<_>>());
    while let Some(name) = pending.pop() {
        let mut read = || {
            let is_inside = Path::new(&name).components().all(|part| matches!(part, Component::Normal(_)));
            ensure!(is_inside, Format, "the asset \"{name}\" lies outside the folder of assets");
            if let Some(inner) = entries(folder, &name)? {
                pending.extend(inner);
                return Ok(None);
            }
            let file = folder.open(&name)?.ok_or_else(|| error!(Io, "the asset \"{name}\" was missing at import"))?;
            file.read_all().map(Some)
        };
        files.extend(read().transpose().map(|content| (name, content)));
    }
    files
}

/// The variables through which an init op reads the assets.
pub fn as_variables<'a>(assets: impl Iterator<Item = &'a Assets>) -> Result<Vec<(Arc<str>, Tensor)>> {
    let mut variables = vec![(ops::tables::INIT_MARK.spelled().into(), Tensor::scalar(true)?)];
    for (name, content) in assets.flatten() {
        let value = match content {
            Ok(bytes) => Tensor::new(&[bytes.len()], bytes)?,
            Err(failure) => Tensor::of_resource(failure.clone()),
        };
        variables.push((VariableKey::Asset(name).spelled().into(), value));
    }
    Ok(variables)
}

/// The full names of what lies in `name`, if that is a folder. A link to one does not count, because it may be a cycle.
fn entries(folder: Folder<'_>, name: &str) -> Result<Option<Vec<String>>> {
    match folder {
        Folder::Memory(files) => {
            let start = format!("{name}/");
            let inner = files.iter().filter(|(known, _)| known.starts_with(&start));
            Ok(Some(inner.map(|(known, _)| known.to_string()).collect()).filter(|it: &Vec<_>| !it.is_empty()))
        }
        Folder::Disk(folder) | Folder::Model(folder, _) => {
            let path = folder.join(name);
            if !path.symlink_metadata().is_ok_and(|it| it.is_dir()) {
                return Ok(None);
            }
            let full = |entry: fs::DirEntry| format!("{name}/{}", entry.file_name().display());
            let names = fs::read_dir(&path).and_then(|entries| entries.map(|entry| entry.map(full)).collect());
            names.map(Some).map_err(|cause| io_error(&path, &cause))
        }
    }
}

/// Writes the files into a model's folder, which the caller has locked.
pub fn write(lock: &FolderLock, folder: &Path, files: &Files) -> Result<()> {
    for (name, content) in files {
        let path = folder.join(name);
        fs::create_dir_all(parent(&path)).map_err(|cause| io_error(&path, &cause))?;
        Staged::file(lock, &path, "new", &[content])?.commit()?;
    }
    Ok(())
}
