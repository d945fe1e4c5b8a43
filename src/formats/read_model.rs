//! Reads a whole model: its graph, signatures, collections and the values of its variables.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::checkpoint::{Checkpoint, between_saves};
use super::conventions::{
    INIT_COLLECTIONS, INIT_SIGNATURE, MODEL_FILES, SERVE, TRAIN_SIGNATURE, VARIABLES, holds_variables,
};
use super::detect::{FileKind, recognise};
use super::folder::{Folder, InputFile, parent};
use super::loaded::Loaded;
use super::locate;
use super::onnx;
use super::origin::Origin;
use super::read_graph::read_graph;
use super::restore_trace::{Trace, trace};
use super::schema::{self, MetaGraphDef, decode};
use super::values::{read_dtype, read_shape};
use super::variables::read_variables;
use super::{assets, counters, objects, tables, trainable};
use crate::builder;
use base::error::{Result, bail, choices, ensure, error};
use foldhash::HashSet;
use graph::{Endpoint, Graph, Port, Signature};

/// Reads an ONNX model, a GraphDef, a `.meta` file with the checkpoint beside it, or a SavedModel's folder or
/// `saved_model.pb`. The path may also be a checkpoint's prefix, a folder with a `checkpoint` file, or a folder of
/// numbered versions.
///
/// Of a SavedModel's meta graphs it takes the one with exactly these `tags`; with none given, the only one, else the
/// one tagged `serve`. Like the other readers it has a new state's limits, unless it is called
/// [within](crate::State::within_limits) a state's.
pub fn read_path(path: &Path, tags: Option<&[&str]>) -> Result<Loaded> {
    let path = &locate::model(path)?;
    let read = || {
        if path.is_dir() {
            read_folder(Folder::Disk(path), tags)
        } else {
            let source = InputFile::open(path)?;
            let (folder, name) = Folder::around(path)?;
            read_file(source, folder.with_main(name), name, tags)
        }
    };
    between_saves(&prefixes(path), read).map_err(|cause| cause.within(format!("\"{}\"", path.display())))
}

/// The checkpoints that the model at `path` may have.
fn prefixes(path: &Path) -> Vec<PathBuf> {
    match Folder::around(path) {
        Ok((_, name)) if path.is_file() => [VARIABLES, stem(name)].map(|prefix| parent(path).join(prefix)).into(),
        _ => vec![path.join(VARIABLES)],
    }
}

fn stem(name: &str) -> &str {
    name.rsplit_once('.').map_or(name, |(stem, _)| stem)
}

/// Reads an ONNX model, or a GraphDef, binary or text, from memory.
pub fn read_bytes(bytes: &[u8]) -> Result<Loaded> {
    read_file(InputFile::memory(bytes)?, Folder::Memory(&[]), "", None)
}

/// Reads a SavedModel from memory. Each file has its name within the folder, such as `variables/variables.index`.
/// The files may also be one whose name ends in `.onnx`, and its external data.
pub fn read_files(files: &[(&str, &[u8])], tags: Option<&[&str]>) -> Result<Loaded> {
    let is_saved_model = MODEL_FILES.iter().any(|name| Folder::Memory(files).has(name));
    let models: Vec<_> = files.iter().filter(|(name, _)| !is_saved_model && name.ends_with(".onnx")).collect();
    ensure!(models.len() <= 1, InvalidArgument, "there are several models: {}", choices(models.iter().map(|it| it.0)));
    if let [(name, bytes)] = models[..] {
        return read_file(InputFile::memory(bytes)?, Folder::Memory(files), name, tags);
    }
    read_folder(Folder::Memory(files), tags)
}

fn read_folder(folder: Folder<'_>, tags: Option<&[&str]>) -> Result<Loaded> {
    for name in MODEL_FILES {
        let folder = folder.with_main(name);
        if let Some(file) = folder.open(name)? {
            return read_file(file, folder, name, tags);
        }
    }
    Err(locate::no_model(folder))
}

fn read_file<'a>(mut file: InputFile<'a>, folder: Folder<'a>, name: &str, tags: Option<&[&str]>) -> Result<Loaded> {
    if onnx::is_model(&mut file) {
        return onnx::read(file, folder);
    }
    let (kind, binary) = recognise(file.read_all()?)?;
    let (mut meta, prefix): (MetaGraphDef, _) = match kind {
        FileKind::Graph => {
            let graph = read_graph(&binary, None)?;
            return Ok(Loaded { collections: trainable::from_marks(&graph, &binary)?, graph, ..Loaded::default() });
        }
        FileKind::MetaGraph => (decode(&binary)?, stem(name)),
        FileKind::SavedModel => (choose(decode::<schema::SavedModel>(&binary)?.meta_graphs, tags)?, VARIABLES),
    };
    drop(binary);
    let (mut loaded, restored) = read_meta_graph(&meta)?;
    if kind == FileKind::MetaGraph {
        // TensorFlow runs an init op only for a SavedModel.
        loaded.init.clear();
    }
    let saved_objects = meta.object_graph_def.take();
    let mut origin = Origin::new(&loaded.graph, &meta, &loaded.init)?;
    origin.assets = Arc::new(assets::read(folder, &assets::listed(&meta)?));
    drop(meta);
    if !restored.read.is_empty() {
        match Checkpoint::open(folder, prefix)? {
            Some(mut checkpoint) => read_values(&mut checkpoint, &restored, &mut loaded, &mut origin)?,
            None if restored.assigned.is_empty() => {}
            None if kind == FileKind::SavedModel => {
                bail!(Io, "its variables are missing: there is no \"{prefix}.index\"")
            }
            None if prefix != name && folder.open(prefix).is_ok_and(|file| file.is_some()) => bail!(
                Unsupported,
                "\"{prefix}\" is a checkpoint in the format before TensorFlow 0.12; restore and save it again with \
                 tf.compat.v1.train.Saver"
            ),
            None => {}
        }
    }
    if let (Some(objects), Some(stored)) = (saved_objects, &origin.objects)
        && !loaded.collections.contains_key(builder::VARIABLES)
    {
        let sorted = trainable::from_objects(&loaded.graph, &objects, &decode(stored)?, &restored.assigned);
        loaded.collections.extend(sorted);
    }
    loaded.origins.push(origin);
    Ok(loaded)
}

/// Reads all that a model's saver restores.
fn read_values(
    checkpoint: &mut Checkpoint<'_>,
    restored: &Trace,
    loaded: &mut Loaded,
    origin: &mut Origin,
) -> Result<()> {
    // Of several assignments to a variable, the last counts.
    let mut seen = HashSet::default();
    let mut sources = Vec::new();
    for (variable, stored) in restored.assigned.iter().rev() {
        if seen.insert(&variable.key) {
            sources.push((variable.clone(), stored.clone()));
        }
    }
    sources.reverse();
    loaded.variables = read_variables(checkpoint, &sources)?;
    tables::assemble(&loaded.graph, &mut loaded.variables)?;
    loaded.variables.extend(counters::read(checkpoint)?);
    origin.objects = objects::read_encoded(checkpoint)?;

    let mut taken: HashSet<_> = restored.assigned.iter().map(|(_, stored)| &stored.name[..]).collect();
    taken.insert(objects::OBJECT_GRAPH);
    let mut others = Vec::new();
    for stored in &restored.read {
        if taken.insert(&stored.name) {
            others.push(&stored.name);
        }
    }
    origin.tables = checkpoint.entries(others).map(Arc::new);
    Ok(())
}

fn choose(mut metas: Vec<MetaGraphDef>, wanted: Option<&[&str]>) -> Result<MetaGraphDef> {
    fn tags(meta: &MetaGraphDef) -> BTreeSet<&str> {
        meta.meta_info_def.iter().flat_map(|info| &info.tags).map(String::as_str).collect()
    }
    ensure!(!metas.is_empty(), Format, "it holds no graph");
    let exactly = |wanted: &[&str]| metas.iter().position(|meta| tags(meta) == wanted.iter().copied().collect());
    let found = match wanted {
        Some(wanted) => exactly(wanted),
        None if metas.len() == 1 => Some(0),
        None => exactly(&[SERVE]).or_else(|| metas.iter().position(|meta| tags(meta).contains(SERVE))),
    };
    let Some(found) = found else {
        let known = choices(metas.iter().map(|meta| Vec::from_iter(tags(meta)).join(",")));
        let wanted = wanted.unwrap_or(&[SERVE]).join(",");
        bail!(NotFound, "no meta graph has the tags \"{wanted}\"; the sets of tags are {known}");
    };
    Ok(metas.swap_remove(found))
}

/// The model without its values, and where in a checkpoint those are.
fn read_meta_graph(meta: &MetaGraphDef) -> Result<(Loaded, Trace)> {
    let mut graph = read_graph(&meta.graph_def, meta.object_graph_def.as_ref())?;
    assets::feed_names(&mut graph, &assets::listed(meta)?)?;
    let node = |role: &str, name: &str| {
        graph.find_port(name).map(|port| port.node).ok_or_else(|| error!(Graph, "its {role} \"{name}\" does not exist"))
    };
    let mut signatures = BTreeMap::new();
    let mut init = Vec::new();
    for entry in meta.signature_def.iter().cloned() {
        let def = entry.value.unwrap_or_default();
        if entry.key == INIT_SIGNATURE {
            let infos = def.outputs.iter().filter_map(|output| output.value.as_ref());
            init = infos.map(|info| node("init op", &info.name)).collect::<Result<_>>()?;
        } else if entry.key != TRAIN_SIGNATURE {
            let (inputs, outputs) = (endpoints(&graph, def.inputs)?, endpoints(&graph, def.outputs)?);
            signatures.insert(entry.key, Signature { inputs, outputs });
        }
    }
    let mut collections = BTreeMap::new();
    for entry in meta.collection_def.iter().cloned() {
        let ports = collection(&graph, &entry.key, entry.value.unwrap_or_default());
        if !ports.is_empty() {
            collections.insert(entry.key, ports);
        }
    }
    if let Some(ports) = INIT_COLLECTIONS.iter().find_map(|name| collections.get(*name)).filter(|_| init.is_empty()) {
        init = ports.iter().map(|port| port.node).collect();
    }
    let restored = match meta.saver_def.as_ref().filter(|saver| !saver.restore_op_name.is_empty()) {
        Some(saver) => trace(&graph, &[node("restore op", &saver.restore_op_name)?])?,
        None => Trace::default(),
    };
    Ok((Loaded { graph, signatures, init, collections, ..Loaded::default() }, restored))
}

/// Sparse and ragged values name no one tensor, and are left out.
fn endpoints(graph: &Graph, entries: Vec<schema::signature_def::Entry>) -> Result<BTreeMap<String, Endpoint>> {
    let mut endpoints = BTreeMap::new();
    for entry in entries {
        let info = entry.value.unwrap_or_default();
        if let Some(port) = graph.find_port(&info.name) {
            let shape = info.tensor_shape.as_ref().map(read_shape).transpose()?.unwrap_or_default();
            endpoints.insert(entry.key, Endpoint { port, dtype: read_dtype(info.dtype)?, shape });
        }
    }
    Ok(endpoints)
}

/// The tensors and variables of a collection. Python keeps other things in them too, which are left out.
fn collection(graph: &Graph, name: &str, def: schema::CollectionDef) -> Vec<Port> {
    let mut names = def.node_list.unwrap_or_default().value;
    if holds_variables(name) {
        let variables = def.bytes_list.iter().flat_map(|list| &list.value).map(decode::<schema::VariableDef>);
        names.extend(variables.flatten().map(|variable| variable.variable_name));
    }
    names.iter().filter_map(|name| graph.find_port(name)).collect()
}
