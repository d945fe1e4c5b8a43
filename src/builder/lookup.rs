//! What can be asked about tensors.

use std::sync::Arc;

use super::blocks::OpenBlock;
use super::{Builder, Value};
use crate::infer::Type;
use crate::state::Model;
use base::error::{Result, bail, ensure, error};
use base::tensor::{DType, PartialShape};
use graph::{Attr, Graph, Node, NodeId, Port};

/// Answers questions about a graph, and about the blocks that are open on it.
#[derive(Clone, Copy)]
pub struct Lookup<'a> {
    pub(super) model: &'a Model,
    pub(super) blocks: &'a [OpenBlock],
}

impl<'a> Lookup<'a> {
    /// For a graph on which no block is open.
    pub fn new(model: &'a Model) -> Self {
        Self { model, blocks: &[] }
    }

    /// The graph with its signatures and collections.
    pub fn model(self) -> &'a Model {
        self.model
    }

    /// A tensor of the graph itself.
    pub fn value(self, port: Port) -> Value {
        Value { serial: self.model.serial_of(port.node), port }
    }

    /// How many blocks lie around a tensor: 0 for one of the graph itself.
    pub fn depth(self, value: Value) -> Result<usize> {
        let block = self.blocks.iter().rposition(|block| block.serial == value.serial);
        let depth = block.map_or(0, |block| block + 1);
        let exists =
            value.port.node.index() < self.graph_at(depth).len() && (depth > 0 || self.value(value.port) == value);
        ensure!(
            exists,
            InvalidId,
            "the tensor is of another graph, of a loop or branch that has ended, or was dropped"
        );
        Ok(depth)
    }

    pub(super) fn graph_at(self, depth: usize) -> &'a Graph {
        depth.checked_sub(1).map_or(&self.model.graph, |block| &self.blocks[block].graph)
    }

    pub(super) fn value_at(self, depth: usize, port: Port) -> Value {
        depth.checked_sub(1).map_or_else(|| self.value(port), |block| Value { serial: self.blocks[block].serial, port })
    }

    /// The graph that a tensor is in: the state's, or a block's.
    pub fn graph(self, value: Value) -> Result<&'a Graph> {
        Ok(self.graph_at(self.depth(value)?))
    }

    /// The tensor at `port` in the graph that `value` is in.
    pub fn beside(self, value: Value, port: Port) -> Result<Value> {
        Ok(self.value_at(self.depth(value)?, port))
    }

    /// Where a tensor of the graph itself is. One of a block is an error.
    pub fn port(self, value: Value) -> Result<Port> {
        ensure!(self.depth(value)? == 0, InvalidArgument, "{} is inside a loop or a branch", self.node(value)?);
        Ok(value.port)
    }

    /// A tensor's node, with its name, op and attributes.
    pub fn node(self, value: Value) -> Result<&'a Arc<Node>> {
        Ok(self.graph(value)?.shared(value.port.node))
    }

    /// The inputs of a tensor's node.
    pub fn inputs(self, value: Value) -> Result<Vec<Value>> {
        let depth = self.depth(value)?;
        Ok(self.graph_at(depth)[value.port.node].inputs.iter().map(|&port| self.value_at(depth, port)).collect())
    }

    /// The nodes that a tensor's node waits for.
    pub fn controls(self, value: Value) -> Result<Vec<Value>> {
        self.node(value)?.controls.iter().map(|id| self.beside(value, id.output(0))).collect()
    }

    /// A tensor's name, as `node:index`.
    pub fn name(self, value: Value) -> Result<String> {
        Ok(self.graph(value)?.port_name(value.port))
    }

    /// An attribute of a tensor's node, or its op's default.
    pub fn attr(self, value: Value, name: &str) -> Result<&'a Attr> {
        let node = self.node(value)?;
        let attr = node.attrs.get(name).or_else(|| ops::signature(&node.op)?.attr(&node.attrs, name));
        attr.ok_or_else(|| error!(NotFound, "{node} has no attribute \"{name}\""))
    }

    /// The types of all the outputs of a tensor's node.
    pub fn output_types(self, value: Value) -> Result<Arc<[Type]>> {
        Ok(match self.depth(value)?.checked_sub(1) {
            Some(block) => self.blocks[block].types[value.port.node.index()].clone(),
            None => self.model.output_types(value.port.node),
        })
    }

    /// All the outputs of a tensor's node.
    pub fn outputs(self, value: Value) -> Result<Vec<Value>> {
        Ok((0..self.output_types(value)?.len()).map(|index| value.output(index)).collect())
    }

    /// What is known of a tensor. A variable is a resource handle; [`Type::read`] gives what it holds.
    pub fn ty(self, value: Value) -> Result<Type> {
        let types = self.output_types(value)?;
        let index = value.port.index;
        if let Some(ty) = types.get(index as usize) {
            return Ok(ty.clone());
        }
        let node = self.node(value)?;
        let is_foreign = types.is_empty() && ops::find(&node.op).is_none();
        ensure!(is_foreign, NotFound, "{node} has {} outputs, so none is number {index}", types.len());
        Ok(Type::default())
    }

    /// The dtype of a tensor, or of a variable's value.
    pub fn dtype(self, value: Value) -> Result<DType> {
        match self.ty(value)?.read().dtype {
            Some(dtype) => Ok(dtype),
            None => bail!(DType, "the dtype of {} is not known", self.node(value)?),
        }
    }

    /// The shape of a tensor, or of a variable's value.
    pub fn shape(self, value: Value) -> Result<PartialShape> {
        Ok(self.ty(value)?.read().shape)
    }

    /// The tensor of the graph that is called `node` or `node:index`, if there is one.
    pub fn find(self, name: &str) -> Option<Value> {
        self.model
            .graph
            .find_port(name)
            .map(|port| self.value(port))
            .filter(|value| value.port.index == 0 || self.ty(*value).is_ok())
    }

    /// As [`Lookup::find`], with an error if there is none.
    pub fn get(self, name: &str) -> Result<Value> {
        let graph = &self.model.graph;
        let outermost = graph.iter().map(|(_, node)| node);
        self.find(name)
            .ok_or_else(|| error!(NotFound, "no tensor or node \"{name}\"{}", graph::nearest(name, outermost)))
    }

    /// Every node of the graph, in the order that they were added.
    pub fn nodes(self) -> impl ExactSizeIterator<Item = Value> + 'a {
        (0..self.model.graph.len()).map(move |index| self.value(NodeId(index as u32).output(0)))
    }

    /// The graph's placeholders.
    pub fn graph_inputs(self) -> Vec<Value> {
        self.nodes().filter(|value| self.model.graph[value.port.node].is_placeholder()).collect()
    }

    /// The tensors that the graph ends in: the outputs of the nodes that have inputs and that no node reads, apart from
    /// those that only refer to a variable.
    pub fn graph_outputs(self) -> Vec<Value> {
        let graph = &self.model.graph;
        let mut is_read = vec![false; graph.len()];
        for id in graph.iter().flat_map(|(_, node)| node.predecessors()) {
            is_read[id.index()] = true;
        }
        let ends = graph.iter().filter(|(id, node)| !is_read[id.index()] && !node.inputs.is_empty());
        let outputs = ends.flat_map(|(id, node)| {
            let count = ops::find(&node.op).map_or(1, |_| self.model.output_types(id).len());
            (0..count).filter(|&index| !node.omits_output(index)).map(move |index| id.output(index))
        });
        outputs.filter(|&port| !self.model.type_of(port).is_variable()).map(|port| self.value(port)).collect()
    }

    /// The members of a collection, in order; none if it was never added to.
    pub fn collection(self, name: &str) -> Vec<Value> {
        self.model.collections.get(name).into_iter().flatten().map(|&port| self.value(port)).collect()
    }

    /// The outer tensor that a block's parameter stands for, through any depth of blocks; else the tensor itself.
    pub fn source(self, mut value: Value) -> Value {
        for block in self.blocks.iter().rev() {
            value = block.captured(value).unwrap_or(value);
        }
        value
    }
}

impl Builder<'_> {
    /// Answers questions about the graph and the open blocks.
    pub fn look(&self) -> Lookup<'_> {
        Lookup { model: self.model, blocks: &self.context.blocks }
    }

    /// Short for [`Lookup::ty`].
    pub fn ty(&self, value: Value) -> Result<Type> {
        self.look().ty(value)
    }

    /// Short for [`Lookup::dtype`].
    pub fn dtype(&self, value: Value) -> Result<DType> {
        self.look().dtype(value)
    }

    /// Short for [`Lookup::shape`].
    pub fn shape(&self, value: Value) -> Result<PartialShape> {
        self.look().shape(value)
    }

    /// How many blocks are open.
    pub fn depth(&self) -> usize {
        self.context.blocks.len()
    }
}
