//! A loop, a branch or a function under construction.
//!
//! All the arms of one construct (a condition and a body, or the branches) are built in one graph, so that they have
//! the same parameters. Each is cut out as a [`Function`] at the end.

use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::{Builder, Value};
use crate::infer::Type;
use crate::state::Serial;
use base::error::{Result, bail, ensure};
use base::limits;
use graph::{Attrs, Function, Graph, Node, NodeId, Port};
use ops::OpInfo;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Construct {
    While,
    If,
    Case,
    Function,
}

/// An arm that has ended.
#[derive(Clone)]
pub(super) struct Arm {
    pub results: Vec<Port>,
    /// The count of the block's nodes when it ended.
    end: usize,
}

#[derive(Clone)]
pub(super) struct OpenBlock {
    pub kind: Construct,
    pub serial: Serial,
    pub graph: Graph,
    pub types: Vec<Arc<[Type]>>,
    /// The inputs of its node that come before the captures: a loop's first values, or a choice.
    pub inputs: Vec<Value>,
    /// The parameters that are no captures. They are the first nodes.
    pub own: usize,
    /// Each tensor of the graph just outside that it reads, with its parameter, in order of that.
    pub captures: Vec<(Value, NodeId)>,
    params: HashMap<Value, NodeId>,
    /// The nodes just outside that something in it waits for.
    pub controls: Vec<Value>,
    pub arms: Vec<Arm>,
    effects: Vec<NodeId>,
    /// For each variable, the nodes that use it in order, and whether they write it.
    uses: HashMap<Port, Vec<(NodeId, bool)>>,
}

pub(super) struct BlockSavepoint {
    nodes: usize,
    controls: usize,
    arms: usize,
}

impl OpenBlock {
    pub fn savepoint(&self) -> BlockSavepoint {
        BlockSavepoint { nodes: self.graph.len(), controls: self.controls.len(), arms: self.arms.len() }
    }

    pub fn roll_back(&mut self, savepoint: &BlockSavepoint) {
        let stays = |id: NodeId| id.index() < savepoint.nodes;
        self.graph.truncate(savepoint.nodes);
        self.types.truncate(savepoint.nodes);
        self.controls.truncate(savepoint.controls);
        self.arms.truncate(savepoint.arms);
        self.captures.retain(|&(_, id)| stays(id));
        self.params.retain(|_, id| stays(*id));
        self.effects.retain(|&id| stays(id));
        self.uses.values_mut().for_each(|uses| uses.retain(|&(id, _)| stays(id)));
    }

    fn add_param(&mut self, name: &str, ty: Type) -> Result<NodeId> {
        let attrs = ty.dtype.map_or_else(Attrs::new, |dtype| Attrs::new().with("T", dtype));
        let node = Node::new(self.graph.unique_name(name), Function::PARAM, &[], attrs);
        self.types.push([ty].into());
        self.graph.add(Node { generated: true, ..node })
    }

    /// The tensor just outside that `value` stands for, if it is one of the captures.
    pub fn captured(&self, value: Value) -> Option<Value> {
        let position = self.captures.binary_search_by_key(&value.port.node, |&(_, id)| id).ok();
        position.filter(|_| value.serial == self.serial).map(|position| self.captures[position].0)
    }

    pub fn await_outer(&mut self, dependency: Value) {
        if !self.controls.contains(&dependency) {
            self.controls.push(dependency);
        }
    }

    /// The variables that a node uses.
    fn variables(&self, node: &Node) -> SmallVec<[Port; 2]> {
        let is_variable =
            |port: &Port| self.types[port.node.index()].get(port.index as usize).is_some_and(Type::is_variable);
        node.inputs.iter().copied().filter(is_variable).collect()
    }

    /// The nodes of this arm that must run before `node`, for each variable to see its uses in the order written.
    pub fn hazards(&self, op: &OpInfo, node: &Node) -> Vec<NodeId> {
        let start = self.arms.last().map_or(0, |arm| arm.end);
        let writes = writes(op, node);
        let mut before = Vec::new();
        for uses in self.variables(node).iter().filter_map(|port| self.uses.get(port)) {
            let mut earlier = uses.iter().rev().take_while(|(id, _)| id.index() >= start);
            if writes {
                before.extend(earlier.clone().map_while(|&(id, wrote)| (!wrote).then_some(id)));
            }
            before.extend(earlier.find(|(_, wrote)| *wrote).map(|&(id, _)| id));
        }
        before
    }

    pub fn add(&mut self, op: &OpInfo, node: Node, outputs: Arc<[Type]>) -> Result<NodeId> {
        let variables = self.variables(&node);
        let writes = writes(op, &node);
        let has_effect = op.effect
            || outputs.is_empty() && node.functions().next().is_none()
            || writes && (!variables.is_empty() || node.functions().next().is_some());
        let id = self.graph.add(node)?;
        self.types.push(outputs);
        for port in variables {
            self.uses.entry(port).or_default().push((id, writes));
        }
        if has_effect {
            self.effects.push(id);
        }
        Ok(id)
    }

    /// Cuts out one arm, with `more` after its own results.
    pub fn function(&self, name: String, number: usize, more: &[Port]) -> Result<Arc<Function>> {
        let arm = &self.arms[number];
        let graph = &self.graph;
        let span = number.checked_sub(1).map_or(0, |before| self.arms[before].end)..arm.end;
        let params: Vec<NodeId> =
            (0..self.own as u32).map(NodeId).chain(self.captures.iter().map(|&(_, id)| id)).collect();
        let (effects, foreign): (Vec<NodeId>, Vec<NodeId>) =
            self.effects.iter().partition(|id| span.contains(&id.index()));
        let roots = arm.results.iter().map(|port| port.node).chain(effects.iter().chain(&params).copied());
        let needed = graph.ancestors(roots, |_, _| false);
        if let Some(&id) = foreign.iter().find(|id| needed[id.index()]) {
            bail!(Graph, "{} has an effect, so only its own branch or condition can use it", graph[id]);
        }
        let results = [&arm.results, more].concat();
        Function::of_part(name, graph, |id| needed[id.index()], &params, &results, &effects).map(Arc::new)
    }
}

/// Whether a node may change the variables that it is given.
fn writes(op: &OpInfo, node: &Node) -> bool {
    let mut functions = node.functions().peekable();
    if functions.peek().is_some() { functions.any(|function| !function.effects.is_empty()) } else { op.writes }
}

impl Builder<'_> {
    /// Opens a block, and gives its parameters.
    pub(super) fn open(&mut self, kind: Construct, inputs: Vec<Value>, params: &[Type]) -> Result<Vec<Value>> {
        ensure!(self.depth() < limits::NESTING, Limit, "scopes nest deeper than the limit of {}", limits::NESTING);
        let mut block = OpenBlock {
            kind,
            serial: Serial::default(),
            graph: Graph::default(),
            types: Vec::new(),
            inputs,
            own: params.len(),
            captures: Vec::new(),
            params: HashMap::default(),
            controls: Vec::new(),
            arms: Vec::new(),
            effects: Vec::new(),
            uses: HashMap::default(),
        };
        let serial = block.serial;
        let mut values = Vec::new();
        for ty in params {
            let id = block.add_param("arg", ty.clone())?;
            values.push(Value { serial, port: id.output(0) });
        }
        self.context.blocks.push(block);
        Ok(values)
    }

    /// The tensor as the innermost block sees it: itself, or the parameter that brings it in. Every op does this to its
    /// inputs.
    pub fn capture(&mut self, mut value: Value) -> Result<Value> {
        for position in self.look().depth(value)?..self.depth() {
            let id = match self.context.blocks[position].params.get(&value) {
                Some(&id) => id,
                None => {
                    let name = self.look().node(value)?.name.clone();
                    let ty = self.ty(value)?;
                    let block = &mut self.context.blocks[position];
                    let id = block.add_param(&name, ty)?;
                    block.params.insert(value, id);
                    block.captures.push((value, id));
                    id
                }
            };
            value = Value { serial: self.context.blocks[position].serial, port: id.output(0) };
        }
        Ok(value)
    }

    /// Ends the arm that is being built in the innermost block.
    pub(super) fn close_arm(&mut self, results: &[Value]) -> Result<()> {
        let is_open = self.context.scopes.last().is_some_and(|scope| scope.depth == self.depth());
        ensure!(!is_open, InvalidArgument, "a scope inside the loop or the branch is still open");
        let mut ports = Vec::new();
        for &result in results {
            // An output that its node lacks has no type.
            self.ty(result)?;
            ports.push(self.capture(result)?.port);
        }
        if let Some(block) = self.context.blocks.last_mut() {
            block.arms.push(Arm { results: ports, end: block.graph.len() });
        }
        Ok(())
    }
}
