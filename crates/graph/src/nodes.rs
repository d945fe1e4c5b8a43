//! Nodes and the edges between them.

use std::borrow::Cow;
use std::fmt;
use std::ops::Index;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use super::{Attr, Attrs, Function, annotations};
use crate::OpName;
use base::error::{Result, ensure};
use base::tensor::{DType, PartialShape, Tensor};

/// A node's position in its graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub u32);

impl NodeId {
    /// The position, for indexing.
    pub fn index(self) -> usize {
        self.0 as usize
    }

    /// One of the node's outputs.
    pub fn output(self, index: usize) -> Port {
        Port { node: self, index: index as u32 }
    }
}

/// One output of a node: a tensor of the graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Port {
    /// The node.
    pub node: NodeId,
    /// Which of its outputs.
    pub index: u32,
}

/// One op applied to its inputs.
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    /// Its name, unique in its graph.
    pub name: Arc<str>,
    /// The name of its op, which the library need not know.
    pub op: OpName,
    /// The tensors that it reads.
    pub inputs: SmallVec<[Port; 3]>,
    /// The nodes that must run before it.
    pub controls: Vec<NodeId>,
    /// The attributes that were given; the others have the op's defaults.
    pub attrs: Attrs,
    /// Whether the library made it, as it makes gradients, rather than the user.
    pub generated: bool,
    /// The names of its outputs, where its file names tensors apart from nodes, as ONNX does. An empty one is no name.
    pub tensor_names: Box<[Arc<str>]>,
}

impl Node {
    /// The op that stands for a scope's node whose arguments are wrong. It fails with its attribute `message`.
    #[doc(hidden)]
    pub const INVALID: &str = "_Invalid";

    /// A node with no control inputs.
    pub fn new(name: impl Into<Arc<str>>, op: impl Into<OpName>, inputs: &[Port], attrs: Attrs) -> Self {
        Self {
            name: name.into(),
            op: op.into(),
            inputs: inputs.into(),
            controls: Vec::new(),
            attrs,
            generated: false,
            tensor_names: Box::default(),
        }
    }

    /// The node of each input, then each control input.
    pub fn predecessors(&self) -> impl Iterator<Item = NodeId> + '_ {
        self.inputs.iter().map(|port| port.node).chain(self.controls.iter().copied())
    }

    /// The scopes that it owns.
    pub fn functions(&self) -> impl Iterator<Item = &Arc<Function>> {
        self.attrs.scopes().flat_map(|(_, attr)| attr.functions())
    }

    /// Its value, if it is a constant.
    pub fn constant(&self) -> Option<&Tensor> {
        let is_constant = &*self.op == "Const" || self.op.onnx().is_some_and(|op| op.is("Constant"));
        if let (true, Some(Attr::Tensor(value))) = (is_constant, self.attrs.get("value")) { Some(value) } else { None }
    }

    /// Whether it is an ONNX node that leaves out this output.
    pub fn omits_output(&self, index: usize) -> bool {
        self.op.onnx().is_some_and(|op| op.outputs.get(index) != Some(&true))
    }

    /// The name that one of its outputs has of its own.
    pub fn tensor_name(&self, index: usize) -> Option<&Arc<str>> {
        self.tensor_names.get(index).filter(|name| !name.is_empty())
    }

    /// Whether it stands for a tensor that a run feeds.
    pub fn is_placeholder(&self) -> bool {
        matches!(&*self.op, "Placeholder" | "PlaceholderV2" | "PlaceholderWithDefault")
    }

    /// Whether it calls a function, once.
    pub fn is_call(&self) -> bool {
        matches!(&*self.op, "PartitionedCall" | "StatefulPartitionedCall")
            || self.op.onnx().is_some_and(|op| op.is_function)
    }

    /// Whether its predicate must have one element, where TensorFlow's `If` and `While` take any tensor.
    pub fn tests_one_element(&self) -> bool {
        self.attrs.get(annotations::ONE_ELEMENT) == Some(&Attr::Bool(true))
    }

    /// The name of the gradient that its file puts in the place of its op's.
    pub fn custom_gradient(&self) -> Option<&str> {
        self.attrs.text(annotations::GRADIENT_NAME)
    }

    /// Whether it is part of a gradient. Files tell that only by TensorFlow's name scopes, which the library uses too.
    #[doc(hidden)]
    pub fn is_gradient(&self) -> bool {
        let is_gradient_scope = |scope: &str| {
            let stem = scope.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_');
            matches!(stem, "gradients" | "gradient_tape")
        };
        self.name.rsplit('/').skip(1).any(is_gradient_scope)
    }

    /// Whether it declares a variable.
    pub fn is_variable(&self) -> bool {
        matches!(&*self.op, "VarHandleOp" | "VariableV2" | "Variable")
    }

    /// The dtype and the shape of the variable that it declares, if it does.
    #[doc(hidden)]
    pub fn declared_type(&self) -> Option<(DType, PartialShape)> {
        let (true, Some(&Attr::Type(dtype))) = (self.is_variable(), self.attrs.get("dtype")) else { return None };
        let shape = match self.attrs.get("shape") {
            // The oldest op cannot tell a scalar from an unknown shape.
            Some(Attr::Shape(shape)) if &*self.op != "Variable" || shape.sizes() != Some(&[]) => shape.clone(),
            _ => PartialShape::unknown(),
        };
        Some((dtype, shape))
    }

    /// The name, within its container, of the variable that it declares.
    pub fn shared_name(&self) -> &str {
        self.attrs.text("shared_name").unwrap_or(&self.name)
    }

    /// The key of that variable among a state's: its shared name, after `container::` if it is not in the default one.
    pub fn variable_key(&self) -> Cow<'_, str> {
        match self.attrs.text("container") {
            None | Some(DEFAULT_CONTAINER) => self.shared_name().into(),
            Some(container) => format!("{container}::{}", self.shared_name()).into(),
        }
    }
}

/// TensorFlow's name for the container of the variables that name none.
const DEFAULT_CONTAINER: &str = "localhost";

/// The end of a message about the unknown tensor `name`, with the nearest names of `nodes` and of their outputs.
#[doc(hidden)]
pub fn nearest<'a>(name: &str, nodes: impl IntoIterator<Item = &'a Node>) -> String {
    let numbered = name.rsplit_once(':').filter(|(_, index)| index.parse::<u32>().is_ok());
    let names = |node: &'a Node| match &*node.tensor_names {
        [] => std::slice::from_ref(&node.name),
        names => names,
    };
    let nodes = nodes.into_iter().filter(|node| &*node.op != Function::PARAM);
    base::error::nearest(numbered.map_or(name, |(node, _)| node), nodes.flat_map(names).map(|name| &**name))
}

/// `nodes`, and then those of their scopes at any depth. A function that many nodes share comes once.
pub fn with_nested<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> impl Iterator<Item = &'a Node> {
    let (mut outer, mut inner) = (nodes.into_iter().fuse(), std::slice::Iter::<'a, Arc<Node>>::default());
    let (mut pending, mut seen) = (Vec::<&'a Arc<Function>>::new(), HashSet::default());
    std::iter::from_fn(move || {
        loop {
            if let Some(node) = outer.next().or_else(|| inner.next().map(|node| &**node)) {
                pending.extend(node.functions().filter(|function| seen.insert(Arc::as_ptr(function))));
                return Some(node);
            }
            inner = pending.pop()?.graph.nodes.iter();
        }
    })
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "node \"{}\"", self.name)?;
        if &*self.op == Self::INVALID { Ok(()) } else { write!(f, " ({})", self.op) }
    }
}

/// Nodes with unique names, in the order that they were added. An edge may point to a later node, and the loop frames
/// of TensorFlow 1 form cycles. Whoever adds a node sees to it that its edges end at nodes of this graph.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    nodes: Vec<Arc<Node>>,
    names: HashMap<Arc<str>, NodeId>,
    /// The tensors that have names of their own. Of namesakes, the first counts.
    tensors: HashMap<Arc<str>, Port>,
    /// For a name that has clashed, a number below which every suffix is taken.
    suffixes: HashMap<Box<str>, u32>,
}

impl PartialEq for Graph {
    fn eq(&self, other: &Self) -> bool {
        self.nodes == other.nodes
    }
}

impl Graph {
    /// The count of nodes.
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// Whether it has no nodes.
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    /// Each node with its id, in order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (NodeId, &Node)> + ExactSizeIterator {
        self.nodes.iter().enumerate().map(|(index, node)| (NodeId(index as u32), &**node))
    }

    /// Its nodes in order, and then those of their scopes, as [`with_nested`] gives them.
    pub fn all_nodes(&self) -> impl Iterator<Item = &Node> {
        with_nested(self.iter().map(|(_, node)| node))
    }

    /// Appends a node, whose name must be free.
    pub fn add(&mut self, node: Node) -> Result<NodeId> {
        let id = NodeId(self.nodes.len() as u32);
        ensure!(!self.names.contains_key(&node.name), AlreadyExists, "two nodes are named \"{}\"", node.name);
        self.names.insert(node.name.clone(), id);
        self.name_tensors(id, &node);
        self.nodes.push(Arc::new(node));
        Ok(id)
    }

    fn name_tensors(&mut self, id: NodeId, node: &Node) {
        for (index, name) in node.tensor_names.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            self.tensors.entry(name.clone()).or_insert(id.output(index));
        }
    }

    fn free_tensor_names(&mut self, id: NodeId, node: &Node) {
        for name in &node.tensor_names {
            if self.tensors.get(name).is_some_and(|port| port.node == id) {
                self.tensors.remove(name);
            }
        }
    }

    /// Appends the nodes of `source` that `keep` accepts, and gives where each is here. It must accept the inputs of
    /// those that it accepts; control edges from the others are left out.
    #[doc(hidden)]
    pub fn append(&mut self, source: &Self, keep: impl Fn(NodeId) -> bool) -> Result<Vec<Option<NodeId>>> {
        let mut free = (self.len() as u32..).map(NodeId);
        let ids: Vec<_> = source.iter().map(|(id, _)| if keep(id) { free.next() } else { None }).collect();
        let moved = |port: &Port| Some(Port { node: ids[port.node.index()]?, ..*port });
        for (_, node) in source.iter().filter(|(id, _)| ids[id.index()].is_some()) {
            let controls = node.controls.iter().filter_map(|id| ids[id.index()]).collect();
            self.add(Node { inputs: node.inputs.iter().filter_map(moved).collect(), controls, ..node.clone() })?;
        }
        Ok(ids)
    }

    /// The part of it that `roots` need.
    #[doc(hidden)]
    pub fn pruned(&self, roots: &[NodeId]) -> Result<Self> {
        let (needed, mut pruned) = (self.ancestors(roots.iter().copied(), |_, _| false), Self::default());
        pruned.append(self, |id| needed[id.index()]).map(|_| pruned)
    }

    /// `name` if no node or tensor has it, else the first free one of `name_1`, `name_2`...
    pub fn unique_name(&mut self, name: &str) -> Arc<str> {
        if !self.names.contains_key(name) && !self.tensors.contains_key(name) {
            return name.into();
        }
        let suffix = match self.suffixes.get_mut(name) {
            Some(suffix) => suffix,
            None => self.suffixes.entry(name.into()).or_insert(1),
        };
        let mut candidate = String::with_capacity(name.len() + 11);
        candidate.extend([name, "_"]);
        loop {
            candidate.truncate(name.len() + 1);
            candidate.push_str(itoa::Buffer::new().format(*suffix));
            if !self.names.contains_key(&*candidate) && !self.tensors.contains_key(&*candidate) {
                return candidate.into();
            }
            *suffix += 1;
        }
    }

    fn free_name(&mut self, name: &str) {
        self.names.remove(name);
        if let Some((base, number)) = name.rsplit_once('_')
            && let (Some(suffix), Ok(number @ 1..)) = (self.suffixes.get_mut(base), number.parse())
        {
            *suffix = number.min(*suffix);
        }
    }

    /// Puts another node in a node's place, and gives the old one. The name must be the same, or free.
    pub fn replace(&mut self, id: NodeId, node: Arc<Node>) -> Result<Arc<Node>> {
        let taken = self.find(&node.name).is_some_and(|holder| holder != id);
        ensure!(!taken, AlreadyExists, "two nodes are named \"{}\"", node.name);
        let old = std::mem::replace(&mut self.nodes[id.index()], node);
        self.free_name(&old.name);
        self.free_tensor_names(id, &old);
        self.name_tensors(id, &self.shared(id).clone());
        self.names.insert(self[id].name.clone(), id);
        Ok(old)
    }

    /// Drops all but the first `len` nodes, which must have no edge to the others.
    pub fn truncate(&mut self, len: usize) {
        while self.len() > len
            && let Some(node) = self.nodes.pop()
        {
            self.free_name(&node.name);
            self.free_tensor_names(NodeId(self.len() as u32), &node);
        }
    }

    /// A node to change. Its names must stay as they are.
    pub fn node_mut(&mut self, id: NodeId) -> &mut Node {
        Arc::make_mut(&mut self.nodes[id.index()])
    }

    /// A node to keep beyond the borrow of the graph.
    pub fn shared(&self, id: NodeId) -> &Arc<Node> {
        &self.nodes[id.index()]
    }

    /// The node of exactly this name.
    pub fn find(&self, name: &str) -> Option<NodeId> {
        self.names.get(name).copied()
    }

    /// The tensor that `name` means: the one that has that name of its own, else output 0 of the node of exactly that name, else `node:index`.
    pub fn find_port(&self, name: &str) -> Option<Port> {
        if let Some(&own) = self.tensors.get(name) {
            return Some(own);
        }
        let port = self.find(name).map(|node| node.output(0)).or_else(|| {
            let (node, index) = name.rsplit_once(':')?;
            Some(Port { node: self.find(node)?, index: index.parse().ok()? })
        });
        port.filter(|port| !self[port.node].omits_output(port.index as usize))
    }

    /// A tensor's name: its own, else `node:index`.
    pub fn port_name(&self, port: Port) -> String {
        match self[port.node].tensor_name(port.index as usize) {
            Some(name) if self.tensors.get(name) == Some(&port) => name.to_string(),
            _ => format!("{}:{}", self[port.node].name, port.index),
        }
    }

    /// For each node, whether `roots` need it. The walk stops at the edges that `cut` accepts; a control edge is
    /// offered as the source's output 0, with `true` beside it.
    pub fn ancestors(&self, roots: impl IntoIterator<Item = NodeId>, cut: impl Fn(Port, bool) -> bool) -> Vec<bool> {
        let mut needed = vec![false; self.len()];
        let mut pending: Vec<NodeId> = roots.into_iter().collect();
        while let Some(id) = pending.pop() {
            if !std::mem::replace(&mut needed[id.index()], true) {
                pending.extend(self[id].inputs.iter().filter(|&&port| !cut(port, false)).map(|port| port.node));
                pending.extend(self[id].controls.iter().filter(|node| !cut(node.output(0), true)));
            }
        }
        needed
    }
}

impl Index<NodeId> for Graph {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.index()]
    }
}
