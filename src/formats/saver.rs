//! Adds the nodes with which TensorFlow saves and restores a graph's variables.

use std::sync::Arc;

use base::error::{Result, error};
use base::tensor::{DType, Tensor};
use foldhash::HashSet;
use graph::{Attr, Attrs, Graph, Node, NodeId, Port};

use super::checkpoint::Contents;
use super::names::{NamePool, tensor_name};
use super::origin::Origin;
use super::restore_trace::trace;
use super::schema::{SaverDef, saver_def};
use super::tables::{self, Declared};
use super::values::read_dtype;
use super::variables::{StoredTensor, VariableDecl};

/// A variable that the saver covers.
pub struct Saved {
    pub key: Arc<str>,
    name: Arc<str>,
    dtype: DType,
    pub variable: Port,
    pub is_resource: bool,
    pub read: Port,
    pub restore: NodeId,
    /// Whether it is the keys or the values of a table.
    pub is_part: bool,
}

/// What a `SaverDef` names.
#[derive(Clone, Copy)]
pub struct SaverEndpoints {
    prefix: Port,
    save: Port,
    restore: NodeId,
}

impl SaverEndpoints {
    pub fn of(origin: &Origin) -> Result<Self> {
        let def = origin.meta.saver_def.clone().unwrap_or_default();
        let find = |name: &str| -> Result<Port> {
            let (node, index) =
                origin.find(name).ok_or_else(|| error!(Graph, "the saver's \"{name}\" does not exist"))?;
            Ok(node.output(index.trim_start_matches(':').parse().unwrap_or(0)))
        };
        let restore = find(&def.restore_op_name)?.node;
        Ok(Self { prefix: find(&def.filename_tensor_name)?, save: find(&def.save_tensor_name)?, restore })
    }

    pub fn def(self, names: &[Arc<str>]) -> SaverDef {
        SaverDef {
            filename_tensor_name: tensor_name(names, self.prefix),
            save_tensor_name: tensor_name(names, self.save),
            restore_op_name: names[self.restore.index()].to_string(),
            version: saver_def::Version::V2.into(),
        }
    }
}

/// A graph that is getting a saver.
pub struct Saver {
    pub graph: Graph,
    pub names: NamePool,
    pub saved: Vec<Saved>,
}

impl Saver {
    pub fn new(graph: &Graph) -> Self {
        Self { names: NamePool::for_nodes(graph).1, graph: graph.clone(), saved: Vec::new() }
    }

    fn add(&mut self, name: &str, op: &str, inputs: &[Port], attrs: Attrs) -> Result<Port> {
        let node = Node::new(self.names.fresh(&format!("saver/{name}")), op, inputs, attrs);
        Ok(self.graph.add(node)?.output(0))
    }

    /// Adds a node that only waits for `nodes`.
    pub fn group(&mut self, name: &str, nodes: Vec<NodeId>) -> Result<NodeId> {
        let group = self.add(name, "NoOp", &[], Attrs::new())?.node;
        self.graph.node_mut(group).controls = nodes;
        Ok(group)
    }

    fn strings(&mut self, name: &str, shape: &[usize], strings: Vec<Vec<u8>>) -> Result<Port> {
        self.add(name, "Const", &[], Attrs::of_constant(Tensor::from_strings(shape, strings)?))
    }

    /// Adds a variable's read, and an assignment that [`Self::finish`] gives its value. Without an `id`, only a
    /// function declares the variable.
    pub fn include(&mut self, declared: VariableDecl, node: &Node, id: Option<NodeId>, value: &Tensor) -> Result<()> {
        let variable = match id {
            Some(id) => id.output(0),
            None => self.add("variable", &node.op, &[], node.attrs.clone().with("shared_name", node.shared_name()))?,
        };
        let is_resource = &*node.op == "VarHandleOp";
        let (read, restore) = if is_resource {
            declared.check(value.dtype(), value.shape())?;
            let attrs = Attrs::new().with("dtype", declared.dtype);
            let read = self.add("read", "ReadVariableOp", &[variable], attrs.clone())?;
            (read, self.add("assign", "AssignVariableOp", &[variable], attrs)?)
        } else {
            let attrs = Attrs::new().with("T", declared.dtype);
            let read = self.add("read", "Identity", &[variable], attrs.clone())?;
            let attrs = attrs.with("validate_shape", declared.shape.admits(value.shape()));
            (read, self.add("assign", "Assign", &[variable], attrs)?)
        };
        let VariableDecl { key, name, .. } = declared;
        self.saved.push(Saved {
            key,
            name,
            dtype: value.dtype(),
            variable,
            is_resource,
            read,
            restore: restore.node,
            is_part: false,
        });
        Ok(())
    }

    /// As [`Saver::include`], for a table, unless it is static.
    pub fn include_table(&mut self, table: &Declared<'_>) -> Result<()> {
        let Some(parts) = tables::parts(table.node) else { return Ok(()) };
        let variable = match table.id {
            Some(id) => id.output(0),
            None => {
                let constant = |value: &Tensor| self.add("marker", "Const", &[], Attrs::of_constant(value.clone()));
                let inputs = table.inputs.iter().flatten().map(constant).collect::<Result<Vec<_>>>()?;
                let attrs = table.node.attrs.clone().with("shared_name", table.node.shared_name());
                self.add("table", &table.node.op, &inputs, attrs)?
            }
        };
        let mut add =
            |action| self.graph.add(tables::accessor(self.names.fresh("saver/table"), action, table.node, &[variable]));
        let (export, restore) = (add("Export")?, add("Import")?);
        for (index, VariableDecl { key, name, dtype, .. }) in parts.into_iter().enumerate() {
            let read = export.output(index);
            self.saved.push(Saved { key, name, dtype, variable, is_resource: true, read, restore, is_part: true });
        }
        Ok(())
    }

    /// Adds a `SaveV2` of `values`, or a `RestoreV2`, for these tensors of the checkpoint `prefix`.
    fn transfer(
        &mut self,
        op: &str,
        prefix: Port,
        tensors: &[(StoredTensor, DType)],
        values: &[Port],
    ) -> Result<NodeId> {
        let shape = [tensors.len()];
        let names = self.strings("tensor_names", &shape, tensors.iter().map(|it| it.0.name.clone()).collect())?;
        let slices = tensors.iter().map(|(stored, _)| stored.slice.clone().into()).collect();
        let slices = self.strings("shape_and_slices", &shape, slices)?;
        let dtypes = Attr::List(tensors.iter().map(|&(_, dtype)| dtype.into()).collect());
        Ok(self.add(op, op, &[&[prefix, names, slices], values].concat(), Attrs::new().with("dtypes", dtypes))?.node)
    }

    /// Completes the saver, if there is anything to save. An `inner` one runs first, for what it alone can reach.
    pub fn finish(&mut self, inner: Option<SaverEndpoints>, contents: &Contents) -> Result<Option<SaverEndpoints>> {
        if self.saved.is_empty() {
            return Ok(inner);
        }
        let prefix = match inner {
            Some(inner) => inner.prefix,
            None => self.strings("prefix", &[], vec![b"model".into()])?,
        };
        let stored = |saved: &Saved| StoredTensor { name: saved.name.as_bytes().into(), ..StoredTensor::default() };
        let own: Vec<_> = self.saved.iter().map(|saved| (stored(saved), saved.dtype)).collect();

        let restored = self.transfer("RestoreV2", prefix, &own, &[])?;
        self.graph.node_mut(restored).controls.extend(inner.map(|inner| inner.restore));
        for (index, saved) in self.saved.iter().enumerate() {
            self.graph.node_mut(saved.restore).inputs.push(restored.output(index));
        }
        let restore = self.group("restore_all", self.saved.iter().map(|saved| saved.restore).collect())?;

        let mut tensors = own;
        let mut values = self.saved.iter().map(|saved| saved.read).collect::<Vec<_>>();
        if let Some(inner) = inner {
            // A save replaces the whole checkpoint, so the second one repeats what the first has written.
            let others = self.read_by(inner, &tensors, contents)?;
            let written = self.transfer("RestoreV2", prefix, &others, &[])?;
            self.graph.node_mut(written).controls.push(inner.save.node);
            values.extend((0..others.len()).map(|index| written.output(index)));
            tensors.extend(others);
        }
        let saving = self.transfer("SaveV2", prefix, &tensors, &values)?;
        let save = self.add("saved", "Identity", &[prefix], Attrs::new().with("T", DType::String))?;
        self.graph.node_mut(save.node).controls.push(saving);
        Ok(Some(SaverEndpoints { prefix, save, restore }))
    }

    /// The tensors that a saver restores, apart from the `known` ones.
    fn read_by(
        &self,
        saver: SaverEndpoints,
        known: &[(StoredTensor, DType)],
        contents: &Contents,
    ) -> Result<Vec<(StoredTensor, DType)>> {
        let mut seen: HashSet<StoredTensor> = known.iter().map(|(stored, _)| stored.clone()).collect();
        let mut typed = Vec::new();
        for stored in trace(&self.graph, &[saver.restore])?.read {
            if !seen.insert(stored.clone()) {
                continue;
            }
            let lost = || error!(NotFound, "cannot save: \"{}\" is missing", String::from_utf8_lossy(&stored.name));
            let dtype = read_dtype(contents.get(&stored.name).ok_or_else(lost)?.dtype)?;
            typed.push((stored, dtype));
        }
        Ok(typed)
    }
}
