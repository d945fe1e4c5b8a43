//! Writes a whole model: as one GraphDef, or as a SavedModel with a saver and a checkpoint.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;

use super::atomic::{Staged, Turn};
use super::folder::{io_error, parent};
use super::freeze::freeze;
use super::names::Names;
use super::read_model::{Loaded, MODEL_FILES, SERVE, VARIABLES};
use super::schema::{self, encode, meta_graph_def, saver_def};
use super::values::write_shape;
use super::variables::{Declared, declarations};
use super::write_graph::write_graph;
use super::{checkpoint, text};
use crate::builder::{self, TRAINABLE_VARIABLES};
use base::error::{Result, error};
use base::tensor::{DType, Tensor};
use graph::{Attr, Attrs, Endpoint, Graph, Node, NodeId, Port};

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
        let mut graph = pruned(self.graph.clone())?;
        if options.frozen {
            let values: HashMap<&str, &Tensor> = self.variables.iter().map(|(key, value)| (&**key, value)).collect();
            graph = pruned(freeze(&graph, &roots(&graph)?, &|key| values.get(key).copied().cloned())?)?;
        }
        let binary = encode(&write_graph(&graph)?.0)?;
        match options.text {
            true => text::from_binary(&binary, &text::table::GraphDef).map(Into::into),
            false => base::limits::collect(binary.iter().copied()),
        }
    }

    /// Writes a SavedModel, tagged `serve`, that has the graph, its signatures and the values of its variables.
    pub(super) fn write_saved_model(&self, folder: &Path) -> Result<()> {
        let (model, saved) = self.to_saved_model()?;
        let variables: Vec<_> = saved.into_iter().map(|saved| (saved.key, saved.value)).collect();
        let write = |folder: &Path| {
            // The model's file comes last, so until all is there the folder is no SavedModel.
            let file = Staged::file(&folder.join(MODEL_FILES[0]), "new", &[&model])?;
            checkpoint::write(&folder.join(VARIABLES), &variables)?;
            file.commit()
        };
        let folder =
            fs::create_dir_all(folder).and_then(|()| folder.canonicalize()).map_err(|it| io_error(folder, &it))?;
        let _turn = Turn::take(parent(&folder));
        if !MODEL_FILES.iter().any(|name| folder.join(name).exists()) {
            return write(&folder);
        }
        let staged = Staged::folder(&folder, &REPLACED)?;
        write(staged.path())?;
        staged.commit()
    }

    fn to_saved_model(&self) -> Result<(Bytes, Vec<Saved>)> {
        let values: HashMap<&str, &Tensor> = self.variables.iter().map(|(key, value)| (&**key, value)).collect();
        let mut saver = Saver { names: Names::for_nodes(&self.graph).1, graph: self.graph.clone(), saved: Vec::new() };
        for (variable, node, id) in declarations(&self.graph) {
            if let Some(&value) = values.get(&*variable.key) {
                saver.include(variable, node, id, value)?;
            }
        }
        let saver_def = if saver.saved.is_empty() { None } else { Some(saver.finish()?) };
        let (graph, names) = write_graph(&saver.graph)?;
        let name = |port: Port| format!("{}:{}", names[port.node.index()], port.index);
        let endpoints = |endpoints: &BTreeMap<String, Endpoint>| {
            let entries = endpoints.iter().map(|(key, Endpoint { port, dtype, shape })| {
                let tensor_shape = Some(write_shape(shape));
                let value = Some(schema::TensorInfo { name: name(*port), dtype: dtype.code(), tensor_shape });
                schema::signature_def::Entry { key: key.clone(), value }
            });
            entries.collect()
        };
        let signatures = self.signatures.iter().map(|(key, signature)| {
            let (inputs, outputs) = (endpoints(&signature.inputs), endpoints(&signature.outputs));
            let value = schema::SignatureDef { inputs, outputs, method_name: "tensorflow/serving/predict".into() };
            meta_graph_def::SignatureEntry { key: key.clone(), value: Some(value) }
        });
        let meta = schema::MetaGraphDef {
            object_graph_def: None,
            meta_info_def: Some(meta_graph_def::Info { tags: vec![SERVE.into()] }),
            graph_def: encode(&graph)?,
            saver_def,
            asset_file_def: Vec::new(),
            collection_def: saver.collections(&self.collections, &name)?,
            signature_def: signatures.collect(),
        };
        let model = encode(&schema::SavedModel { saved_model_schema_version: 1, meta_graphs: vec![meta] })?;
        Ok((model, saver.saved))
    }
}

/// A variable that the saver covers.
struct Saved {
    key: Arc<str>,
    value: Tensor,
    variable: Port,
    is_resource: bool,
    read: Port,
    restore: NodeId,
}

/// Adds the nodes with which TensorFlow saves and restores a graph's variables.
struct Saver {
    graph: Graph,
    names: Names,
    saved: Vec<Saved>,
}

impl Saver {
    fn add(&mut self, name: &str, op: &str, inputs: &[Port], attrs: Attrs) -> Result<Port> {
        let node = Node::new(self.names.fresh(&format!("saver/{name}")), op, inputs, attrs);
        Ok(self.graph.add(node)?.output(0))
    }

    fn strings(&mut self, name: &str, shape: &[usize], strings: Vec<Vec<u8>>) -> Result<Port> {
        self.add(name, "Const", &[], Attrs::of_constant(Tensor::from_strings(shape, strings)?))
    }

    /// Adds a variable's read, and an assignment that [`Self::finish`] gives its value. Without an `id`, only a
    /// function declares the variable.
    fn include(&mut self, declared: Declared, node: &Node, id: Option<NodeId>, value: &Tensor) -> Result<()> {
        let variable = match id {
            Some(id) => id.output(0),
            None => self.add("variable", &node.op, &[], node.attrs.clone().with("shared_name", node.shared_name()))?,
        };
        let is_resource = &*node.op == "VarHandleOp";
        let (read, restore) = if is_resource {
            declared.check(value)?;
            let attrs = Attrs::new().with("dtype", declared.dtype);
            let read = self.add("read", "ReadVariableOp", &[variable], attrs.clone())?;
            (read, self.add("assign", "AssignVariableOp", &[variable], attrs)?)
        } else {
            let attrs = Attrs::new().with("T", declared.dtype);
            let read = self.add("read", "Identity", &[variable], attrs.clone())?;
            let attrs = attrs.with("validate_shape", declared.shape.admits(value.shape()));
            (read, self.add("assign", "Assign", &[variable], attrs)?)
        };
        let (key, value) = (declared.key, value.clone());
        self.saved.push(Saved { key, value, variable, is_resource, read, restore: restore.node });
        Ok(())
    }

    fn finish(&mut self) -> Result<schema::SaverDef> {
        let count = self.saved.len();
        let keys = self.saved.iter().map(|saved| saved.key.as_bytes().into()).collect();
        let prefix = self.strings("prefix", &[], vec![b"model".into()])?;
        let keys = self.strings("tensor_names", &[count], keys)?;
        let mut inputs = vec![prefix, keys, self.strings("shape_and_slices", &[count], vec![Vec::new(); count])?];
        let dtypes =
            Attrs::new().with("dtypes", Attr::List(self.saved.iter().map(|it| it.value.dtype().into()).collect()));

        let restored = self.add("RestoreV2", "RestoreV2", &inputs, dtypes.clone())?.node;
        for (index, saved) in self.saved.iter().enumerate() {
            self.graph.node_mut(saved.restore).inputs.push(restored.output(index));
        }
        let restore = self.add("restore_all", "NoOp", &[], Attrs::new())?.node;
        self.graph.node_mut(restore).controls = self.saved.iter().map(|saved| saved.restore).collect();

        inputs.extend(self.saved.iter().map(|saved| saved.read));
        let save = self.add("SaveV2", "SaveV2", &inputs, dtypes)?.node;
        let saved = self.add("saved", "Identity", &[prefix], Attrs::new().with("T", DType::String))?;
        self.graph.node_mut(saved.node).controls.push(save);
        Ok(schema::SaverDef {
            filename_tensor_name: self.graph.port_name(prefix),
            save_tensor_name: self.graph.port_name(saved),
            restore_op_name: self.graph[restore].name.to_string(),
            version: saver_def::Version::V2.into(),
        })
    }

    /// The lists of variables, in the form that TensorFlow's Python needs to give each loaded model variables of its own.
    fn collections(
        &self,
        collections: &BTreeMap<String, Vec<Port>>,
        name: &dyn Fn(Port) -> String,
    ) -> Result<Vec<meta_graph_def::CollectionEntry>> {
        let trainable = collections.get(TRAINABLE_VARIABLES).into_iter().flatten();
        let trainable: foldhash::HashSet<_> =
            trainable.filter_map(|it| Some(Declared::by(&self.graph[it.node])?.key)).collect();
        let (mut all, mut trained) = (Vec::new(), Vec::new());
        for saved in &self.saved {
            let def = schema::VariableDef {
                variable_name: name(saved.variable),
                initializer_name: self.graph[saved.restore].name.to_string(),
                snapshot_name: name(saved.read),
                is_resource: saved.is_resource,
                trainable: trainable.contains(&saved.key),
            };
            all.push(encode(&def)?);
            trained.extend(all.last().filter(|_| def.trainable).cloned());
        }
        let lists =
            [(builder::VARIABLES, all), (TRAINABLE_VARIABLES, trained)].into_iter().filter(|(_, it)| !it.is_empty());
        let entries = lists.map(|(key, value)| {
            let bytes_list = Some(schema::collection_def::BytesList { value });
            meta_graph_def::CollectionEntry {
                key: key.into(),
                value: Some(schema::CollectionDef { bytes_list, node_list: None }),
            }
        });
        Ok(entries.collect())
    }
}
