//! What an imported model holds that the library does not use, and keeps so that a save loses nothing.

use std::sync::Arc;

use base::error::{Result, ensure};
use bytes::Bytes;
use foldhash::HashMap;
use graph::{Graph, NodeId};

use super::assets::Assets;
use super::checkpoint::Entries;
use super::conventions::TRAIN_SIGNATURE;
use super::schema::{AssetFileDef, CollectionDef, MetaGraphDef, SignatureDef, TensorInfo, decode, encode};
use crate::state::Model;

/// The part of a model's files that only a save needs: method names, sparse inputs, tables, assets and the like.
#[derive(Clone, Debug)]
pub struct Origin {
    /// How many nodes come before the model's own.
    first: u32,
    /// The id that each node had, by the name that it had.
    ids: Arc<HashMap<Arc<str>, NodeId>>,
    /// The meta graph without its graph and its objects. It refers to nodes by the names that they had.
    pub(super) meta: Arc<MetaGraphDef>,
    /// The names of its init ops.
    pub(super) init: Vec<String>,
    /// The encoded object graph of its checkpoint.
    pub(super) objects: Option<Bytes>,
    /// What its saver restores to neither a variable nor a table that the library knows. A failure to read it matters
    /// only to a save.
    pub(super) tables: Result<Arc<Entries>>,
    pub(super) assets: Arc<Assets>,
}

impl Origin {
    pub(super) fn new(graph: &Graph, meta: &MetaGraphDef, init: &[NodeId]) -> Result<Self> {
        // Encoding it again ends its hold on the memory of the whole file.
        let meta = decode(&encode(&MetaGraphDef { graph_def: Bytes::new(), ..meta.clone() })?)?;
        Ok(Self {
            first: 0,
            ids: Arc::new(graph.iter().map(|(id, node)| (node.name.clone(), id)).collect()),
            meta: Arc::new(meta),
            init: init.iter().map(|&id| graph[id].name.to_string()).collect(),
            objects: None,
            tables: Ok(Arc::default()),
            assets: Arc::default(),
        })
    }

    /// Those of a state's imports, in order.
    pub(super) fn all(model: &Model) -> Vec<Self> {
        model
            .imports
            .iter()
            .flat_map(|import| &import.origins)
            .filter_map(|origin| origin.downcast_ref())
            .cloned()
            .collect()
    }

    /// The same for a graph in which `count` more nodes come first.
    pub(super) fn after(self, count: u32) -> Self {
        Self { first: self.first + count, ..self }
    }

    /// The same for a model whose signatures have `prefix` before their names.
    pub(super) fn prefixed(mut self, prefix: &str) -> Self {
        let signatures = Arc::make_mut(&mut self.meta).signature_def.iter_mut();
        signatures.filter(|entry| entry.key != TRAIN_SIGNATURE).for_each(|entry| entry.key.insert_str(0, prefix));
        self
    }

    /// The node that `name` meant in the file, and the name's `:index`, if it has one.
    pub(super) fn find<'a>(&self, name: &'a str) -> Option<(NodeId, &'a str)> {
        let length = if self.ids.contains_key(name) { name.len() } else { name.rfind(':')? };
        let (node, index) = name.split_at(length);
        Some((NodeId(self.first + self.ids.get(node)?.0), index))
    }

    /// Its saver's restore op.
    pub(super) fn restore_op(&self) -> Option<NodeId> {
        Some(self.find(&self.meta.saver_def.as_ref()?.restore_op_name)?.0)
    }

    /// Writes its messages for a graph whose nodes have these names.
    pub(super) fn renamer<'a>(&'a self, names: &'a [Arc<str>]) -> Renamer<'a> {
        Renamer { origin: self, names }
    }
}

/// Copies an origin's messages, with the names that its nodes have now.
#[derive(Clone, Copy)]
pub struct Renamer<'a> {
    pub origin: &'a Origin,
    names: &'a [Arc<str>],
}

impl Renamer<'_> {
    fn rename(self, name: &mut String) {
        if let Some((id, index)) = self.origin.find(name)
            && let Some(node) = self.names.get(id.index())
        {
            *name = format!("{node}{index}");
        }
    }

    /// Whether every node still has its name.
    pub fn changes_nothing(self) -> bool {
        let now = |id: &NodeId| self.names.get(self.origin.first as usize + id.index());
        self.origin.ids.iter().all(|(name, id)| now(id) == Some(name))
    }

    fn tensor(self, info: &mut TensorInfo) -> Result<()> {
        self.rename(&mut info.name);
        if let Some(sparse) = &mut info.coo_sparse {
            self.rename(&mut sparse.values_tensor_name);
            self.rename(&mut sparse.indices_tensor_name);
            self.rename(&mut sparse.dense_shape_tensor_name);
        }
        let Some(composite) = &mut info.composite_tensor else { return Ok(()) };
        ensure!(
            !composite.type_spec.is_empty(),
            Unsupported,
            "the type of a composite value is not read from text; import the model from a binary saved_model.pb"
        );
        composite.components.iter_mut().try_for_each(|component| self.tensor(component))
    }

    pub fn signature(self, mut def: SignatureDef) -> Result<SignatureDef> {
        for entry in def.inputs.iter_mut().chain(&mut def.outputs) {
            if let Some(info) = &mut entry.value {
                self.tensor(info).map_err(|cause| cause.within(format!("\"{}\"", entry.key)))?;
            }
        }
        Ok(def)
    }

    pub fn asset(self, mut def: AssetFileDef) -> Result<AssetFileDef> {
        if let Some(info) = &mut def.tensor_info {
            self.tensor(info)?;
        }
        Ok(def)
    }

    pub fn collection(self, mut def: CollectionDef) -> CollectionDef {
        if let Some(list) = &mut def.node_list {
            for name in &mut list.value {
                self.rename(name);
            }
        }
        def
    }
}
