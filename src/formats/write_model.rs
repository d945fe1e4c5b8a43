//! Writes a whole model: as one GraphDef, or as a SavedModel with a saver and a checkpoint.

use std::fs;
use std::path::Path;

use base::error::{Result, ensure, error};
use base::tensor::Tensor;
use bytes::Bytes;
use foldhash::HashMap;
use graph::{Graph, NodeId};

use super::assets::{self, Files};
use super::atomic::{self, Staged};
use super::checkpoint::{self, Contents};
use super::conventions::{MODEL_FILES, SERVE, VARIABLES};
use super::folder::{io_error, parent};
use super::freeze::freeze;
use super::loaded::Loaded;
use super::lock::FolderLock;
use super::origin::Origin;
use super::saver::{Saver, SaverEndpoints};
use super::schema::{self, encode, meta_graph_def};
use super::variables::{VariableDecl, declarations};
use super::write_graph::write_graph;
use super::write_meta::Meta;
use super::{init, tables, text, trainable};

/// What a new SavedModel replaces in the folder of an old one. Anything else there stays.
const REPLACED: [&str; 5] = [MODEL_FILES[0], MODEL_FILES[1], "variables", "fingerprint.pb", "keras_metadata.pb"];

/// How to write a GraphDef. The default is the whole graph, in binary.
#[derive(Clone, Copy, Debug, Default)]
pub struct Export<'a> {
    /// Whether to write text.
    pub text: bool,
    /// Whether each variable becomes a constant of the same name, and what writes to variables is dropped.
    pub frozen: bool,
    /// The nodes or tensors to keep, with all that they need. With none, every node is kept.
    pub fetches: &'a [&'a str],
}

impl Loaded {
    /// The graph as a GraphDef.
    pub fn to_graph_def(&self, options: Export<'_>) -> Result<Vec<u8>> {
        let roots = |graph: &Graph| -> Result<Vec<NodeId>> {
            let find = |name| graph.find_port(name).ok_or_else(|| error!(NotFound, "no node is named \"{name}\""));
            options.fetches.iter().map(|name| Ok(find(name)?.node)).collect()
        };
        let pruned = |graph: Graph| if options.fetches.is_empty() { Ok(graph) } else { graph.pruned(&roots(&graph)?) };
        let mut graph = pruned(if options.frozen {
            self.graph.clone()
        } else {
            trainable::marked(&self.graph, &self.collections)
        })?;
        if options.frozen {
            let values: HashMap<&str, &Tensor> = self.variables.iter().map(|(key, value)| (&**key, value)).collect();
            graph = pruned(freeze(&graph, &roots(&graph)?, &|key| values.get(key).copied().cloned())?)?;
            tables::freeze(&mut graph, &self.variables)?;
        }
        let binary = encode(&write_graph(&graph)?.0)?;
        match options.text {
            true => text::from_binary(&binary, &text::table::GraphDef).map(Into::into),
            false => base::limits::collect(binary.iter().copied()),
        }
    }

    /// Writes a SavedModel, tagged `serve`, that has the graph, its signatures and the values of its variables.
    pub(super) fn write_saved_model(&self, folder: &Path) -> Result<()> {
        let (model, contents) = self.to_saved_model()?;
        let assets = self.assets()?;
        let failed = |cause| io_error(folder, &cause);
        // Another save may have moved the folder aside, so it is made only under the lock.
        let real = folder.canonicalize().or_else(|_| fs::create_dir_all(parent(folder)).map(|()| folder.into()));
        let real = real.map_err(failed)?;
        let lock = FolderLock::exclusive(parent(&real));
        atomic::recover_under(&lock, &real);
        let folder = fs::create_dir_all(&real).and_then(|()| real.canonicalize()).map_err(failed)?;
        let write = |folder: &Path| {
            // The model's file comes last, so until all is there the folder is no SavedModel.
            let file = Staged::file(&lock, &folder.join(MODEL_FILES[0]), "model", &[&model])?;
            checkpoint::write(&folder.join(VARIABLES), &contents)?;
            assets::write(&lock, folder, &assets)?;
            file.commit()
        };
        if !MODEL_FILES.iter().any(|name| folder.join(name).exists()) {
            return write(&folder);
        }
        let staged = Staged::folder(&lock, &folder, &REPLACED)?;
        write(staged.path())?;
        staged.commit()
    }

    fn to_saved_model(&self) -> Result<(Bytes, Contents)> {
        let values: HashMap<&str, &Tensor> = self.variables.iter().map(|(key, value)| (&**key, value)).collect();
        let mut saver = Saver::new(&self.graph);
        for (variable, node, id) in declarations(&self.graph) {
            if let Some(&value) = values.get(&*variable.key) {
                saver.include(variable, node, id, value)?;
            }
        }
        let has_values = |parts: [VariableDecl; 2]| parts.iter().all(|part| values.contains_key(&*part.key));
        for table in tables::declared(&self.graph).iter().filter(|it| tables::parts(it.node).is_some_and(has_values)) {
            saver.include_table(table)?;
        }
        // Only a model's own saver knows how to restore what the library does not.
        let has_tables = |origin: &&Origin| origin.tables.as_ref().is_ok_and(|tables| !tables.is_empty());
        let inner: Vec<_> = self.origins.iter().filter(has_tables).collect();
        ensure!(inner.len() <= 1, Unsupported, "cannot save the tables of {} imported models as one", inner.len());
        let contents = self.checkpoint_for(&inner)?;
        let inner = inner.first().copied().map(SaverEndpoints::of).transpose()?;
        let endpoints = saver.finish(inner, &contents)?;
        let due = self.init_still_due()?;
        let has_init = due.is_some();
        let mut parts = due.unwrap_or_default();
        parts.extend(tables::add_initialisers(&mut saver.graph, &mut saver.names, &self.variables, &parts)?);
        let init = (has_init || !parts.is_empty()).then(|| saver.group("init", parts)).transpose()?;
        saver.saved.retain(|saved| !saved.is_part);

        let (graph, names) = write_graph(&saver.graph)?;
        let meta = Meta { model: self, names: &names };
        let meta = schema::MetaGraphDef {
            object_graph_def: None,
            meta_info_def: Some(meta_graph_def::Info { tags: vec![SERVE.into()] }),
            graph_def: encode(&graph)?,
            saver_def: endpoints.map(|endpoints| endpoints.def(&names)),
            asset_file_def: meta.assets()?,
            collection_def: meta.collections(&saver.saved, init)?,
            signature_def: meta.signatures()?,
        };
        let model = encode(&schema::SavedModel { saved_model_schema_version: 1, meta_graphs: vec![meta] })?;
        Ok((model, contents))
    }

    /// What the saved model's init op must run, if an imported model has one.
    fn init_still_due(&self) -> Result<Option<Vec<NodeId>>> {
        let mut ops = Vec::new();
        let mut paths = Vec::new();
        for origin in &self.origins {
            let node = |name: &str| origin.find(name).map(|(id, _)| id);
            ops.extend(origin.init.iter().filter_map(|name| node(name)));
            paths.extend(
                assets::listed(&origin.meta)?.iter().filter_map(|asset| node(&asset.tensor_info.as_ref()?.name)),
            );
        }
        if ops.is_empty() { Ok(None) } else { init::still_due(&self.graph, &ops, &paths).map(Some) }
    }

    fn assets(&self) -> Result<Files> {
        let mut all = Files::new();
        for origin in &self.origins {
            for (name, content) in &*origin.assets {
                let content = &content.clone().map_err(|cause| cause.within("cannot save the model's assets"))?;
                let kept = all.entry(name.clone()).or_insert_with(|| content.clone());
                ensure!(kept == content, AlreadyExists, "cannot save: two imported models differ in their \"{name}\"");
            }
        }
        Ok(all)
    }
}
