//! The parts of a saved meta graph that lie around its graph: signatures, collections and the list of assets.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use base::error::{Result, ensure, error};
use bytes::Bytes;
use foldhash::HashMap;
use graph::{Endpoint, Graph, NodeId};
use prost::Message;

use super::assets::{self, ASSETS_COLLECTION};
use super::conventions::{INIT_COLLECTIONS, TRAIN_SIGNATURE, holds_variables};
use super::loaded::Loaded;
use super::names::tensor_name;
use super::origin::Renamer;
use super::saver::Saved;
use super::schema::collection_def::{BytesList, NodeList};
use super::schema::meta_graph_def::{CollectionEntry, SignatureEntry};
use super::schema::signature_def::Entry;
use super::schema::{AssetFileDef, CollectionDef, SignatureDef, TensorInfo, VariableDef, decode, encode};
use super::values::write_shape;
use crate::builder::{TRAINABLE_VARIABLES, UNKNOWN_TRAINABILITY, VARIABLES, trainability};

/// The method of a signature that was defined here.
const PREDICT: &str = "tensorflow/serving/predict";

/// TensorFlow initialises the members of this collection when it loads a model.
const LOCAL_VARIABLES: &str = "local_variables";

/// The collections of Python's objects that name nodes inside messages which the library does not read.
const PYTHON_OBJECTS: [&str; 4] = ["cond_context", "while_context", "queue_runners", "savers"];

/// A model whose graph has been written.
pub struct Meta<'a> {
    pub model: &'a Loaded,
    /// The name that each node got.
    pub names: &'a [Arc<str>],
}

impl Meta<'_> {
    fn origins(&self) -> impl Iterator<Item = Renamer<'_>> {
        self.model.origins.iter().map(|origin| origin.renamer(self.names))
    }

    pub fn assets(&self) -> Result<Vec<AssetFileDef>> {
        let mut all = Vec::new();
        for renamer in self.origins() {
            for def in assets::listed(&renamer.origin.meta)? {
                all.push(renamer.asset(def)?);
            }
        }
        Ok(all)
    }

    pub fn signatures(&self) -> Result<Vec<SignatureEntry>> {
        let mut all = BTreeMap::new();
        for renamer in self.origins() {
            for SignatureEntry { key, value } in &renamer.origin.meta.signature_def {
                if key == TRAIN_SIGNATURE || self.model.signatures.contains_key(key) {
                    let def = renamer.signature(value.clone().unwrap_or_default());
                    all.insert(&**key, def.map_err(|cause| cause.within(format!("signature \"{key}\"")))?);
                }
            }
        }
        for (key, signature) in &self.model.signatures {
            let def =
                all.entry(key).or_insert_with(|| SignatureDef { method_name: PREDICT.into(), ..Default::default() });
            self.replace_dense(&mut def.inputs, &signature.inputs);
            self.replace_dense(&mut def.outputs, &signature.outputs);
        }
        Ok(all.into_iter().map(|(key, def)| SignatureEntry { key: key.into(), value: Some(def) }).collect())
    }

    fn replace_dense(&self, entries: &mut Vec<Entry>, endpoints: &BTreeMap<String, Endpoint>) {
        entries.retain(|entry| entry.value.as_ref().is_some_and(|info| info.name.is_empty()));
        for (key, Endpoint { port, dtype, shape }) in endpoints {
            let name = tensor_name(self.names, *port);
            let info =
                TensorInfo { name, dtype: dtype.code(), tensor_shape: Some(write_shape(shape)), ..Default::default() };
            entries.push(Entry { key: key.clone(), value: Some(info) });
        }
    }

    /// The imported collections, and the lists of the saved variables in the form that TensorFlow's Python needs to
    /// give each loaded model variables of its own.
    pub fn collections(&self, saved: &[Saved], init: Option<NodeId>) -> Result<Vec<CollectionEntry>> {
        let known = trainability(&self.model.graph, &self.model.collections);
        let mut all = BTreeMap::<&str, CollectionDef>::new();
        if let Some(init) = init {
            // Named in a signature, it would be among those that `tf.saved_model.load` offers.
            let node_list = Some(NodeList { value: vec![self.names[init.index()].to_string()] });
            all.insert(INIT_COLLECTIONS[0], CollectionDef { node_list, ..Default::default() });
        }
        let mut defs = HashMap::default();
        for saved in saved {
            let is_trainable = known.get(&*saved.key).copied();
            let variable_name = tensor_name(self.names, saved.variable);
            if is_trainable.is_none() {
                let unknown = all.entry(UNKNOWN_TRAINABILITY).or_default();
                unknown.node_list.get_or_insert_with(NodeList::default).value.push(variable_name.clone());
            }
            let def = encode(&VariableDef {
                variable_name,
                initializer_name: self.names[saved.restore.index()].to_string(),
                snapshot_name: tensor_name(self.names, saved.read),
                is_resource: saved.is_resource,
                trainable: is_trainable == Some(true),
            })?;
            for name in [VARIABLES].into_iter().chain((is_trainable == Some(true)).then_some(TRAINABLE_VARIABLES)) {
                all.entry(name).or_default().bytes_list.get_or_insert_with(BytesList::default).value.push(def.clone());
            }
            defs.insert(&*saved.key, def);
        }
        for renamer in self.origins() {
            let is_intact = renamer.changes_nothing();
            for CollectionEntry { key, value } in &renamer.origin.meta.collection_def {
                let is_rewritten = [VARIABLES, TRAINABLE_VARIABLES, UNKNOWN_TRAINABILITY, ASSETS_COLLECTION]
                    .contains(&&**key)
                    || INIT_COLLECTIONS.contains(&&**key) && init.is_some();
                if is_rewritten || !is_intact && PYTHON_OBJECTS.contains(&&**key) {
                    continue;
                }
                let mut def = renamer.collection(value.clone().unwrap_or_default());
                if let Some(list) = def.bytes_list.as_mut().filter(|_| holds_variables(key)) {
                    let current =
                        |old: Bytes| match key_of(&self.model.graph, renamer, &old).and_then(|it| defs.get(&*it)) {
                            Some(saved) => (key != LOCAL_VARIABLES).then(|| saved.clone()),
                            None => is_intact.then_some(old),
                        };
                    list.value = list.value.drain(..).filter_map(current).collect();
                }
                ensure!(
                    def.any_list.iter().flat_map(|list| &list.value).all(|any| !any.type_url.is_empty()),
                    Unsupported,
                    "the collection \"{key}\" is not read from text; import the model from a binary file"
                );
                // Merging messages joins their lists.
                all.entry(key).or_default().merge(encode(&def)?).map_err(|cause| error!(Internal, "{cause}"))?;
            }
        }
        Ok(all.into_iter().map(|(key, def)| CollectionEntry { key: key.into(), value: Some(def) }).collect())
    }
}

/// The key of the variable that an imported `VariableDef` describes.
fn key_of<'a>(graph: &'a Graph, renamer: Renamer<'_>, def: &Bytes) -> Option<Cow<'a, str>> {
    let (id, _) = renamer.origin.find(&decode::<VariableDef>(def).ok()?.variable_name)?;
    Some(graph[id].variable_key())
}
