//! Turns each variable into a constant of the same name, and drops what writes to variables.

use std::sync::Arc;

use foldhash::HashMap;

use super::variables::Declared;
use super::wiring::forward_order;
use base::error::{Result, bail, ensure, error};
use base::limits;
use base::tensor::{DType, Tensor};
use graph::{Attr, Attrs, Function, Graph, Node, NodeId, Port};

/// A frozen graph, in which the variables have the values that `value` gives for their keys.
///
/// A node that uses the result of a write is dropped with it. If one of `roots` is, that is an error.
pub fn freeze(graph: &Graph, roots: &[NodeId], value: &dyn Fn(&str) -> Option<Tensor>) -> Result<Graph> {
    let mut freezer = Freezer { value, functions: HashMap::default(), depth: 0, nodes: 0 };
    let scope = freezer.scope(graph, HashMap::default())?;
    if let Some((root, write)) = roots.iter().find_map(|root| Some((*root, *scope.dropped.get(root)?))) {
        bail!(Graph, "cannot freeze: {} needs {}, which changes a variable", graph[root], graph[write]);
    }
    let mut frozen = Graph::default();
    frozen.append(&scope.graph, |id| !scope.dropped.contains_key(&id)).map(|_| frozen)
}

/// A tensor that referred to a variable, and now is its value.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Handle {
    dtype: DType,
    is_resource: bool,
}

/// A frozen function and which of its results were handles, or nothing if a result needs a write.
type Frozen = Option<(Arc<Function>, Vec<Option<Handle>>)>;

struct Freezer<'a> {
    value: &'a dyn Fn(&str) -> Option<Tensor>,
    functions: HashMap<(*const Function, Vec<Option<Handle>>), Frozen>,
    depth: usize,
    nodes: usize,
}

/// A graph that is being frozen.
struct Scope {
    graph: Graph,
    handles: HashMap<Port, Handle>,
    /// Each node that goes, with the write that is the reason.
    dropped: HashMap<NodeId, NodeId>,
}

impl Freezer<'_> {
    fn scope(&mut self, graph: &Graph, handles: HashMap<Port, Handle>) -> Result<Scope> {
        self.nodes += graph.len() + 1;
        limits::Limit::Nodes.check(self.nodes, "the frozen graph")?;
        let mut scope = Scope { graph: graph.clone(), handles, dropped: HashMap::default() };
        let mut writes = Vec::new();
        for id in forward_order(graph)? {
            let node = &graph[id];
            let inputs: Vec<_> = node.inputs.iter().map(|port| scope.handles.get(port).copied()).collect();
            let stays = if let Some(variable) = Declared::by(node) {
                let value = (self.value)(&variable.key).ok_or_else(|| {
                    error!(
                        Uninitialised,
                        "cannot freeze: variable \"{}\" has no value; give it one, or name fetches that do not need it",
                        variable.key
                    )
                })?;
                let handle = Handle { dtype: value.dtype(), is_resource: &*node.op == "VarHandleOp" };
                scope.handles.insert(id.output(0), handle);
                scope.become_op(id, "Const", Attrs::of_constant(value));
                true
            } else if node.functions().next().is_some() {
                self.call(&mut scope, id, node, &inputs)?
            } else {
                scope.consume(id, node, &inputs)?
            };
            if !stays {
                writes.push(id);
            }
        }
        scope.drop_with_users(writes);
        Ok(scope)
    }

    /// Gives a call, a loop or a branch its frozen functions. False if it has to go.
    fn call(&mut self, scope: &mut Scope, id: NodeId, node: &Node, inputs: &[Option<Handle>]) -> Result<bool> {
        let mut attrs = node.attrs.clone();
        let (mut args, mut outputs) = (inputs, Vec::new());
        for (name, attr) in node.attrs.iter().filter(|(_, attr)| attr.functions().next().is_some()) {
            let mut frozen = Vec::new();
            for function in attr.functions() {
                // A branch does not receive the first input, which chooses it.
                args = &inputs[inputs.len().saturating_sub(function.params.len())..];
                let Some((function, results)) = self.function(function, args)? else { return Ok(false) };
                frozen.push(Attr::Func(function));
                if name != "cond" {
                    outputs = results;
                }
            }
            attrs.set(name, if matches!(attr, Attr::List(_)) { Attr::List(frozen) } else { frozen.swap_remove(0) });
        }
        for (name, handles) in [("T", args), ("Tin", args), ("Tout", &outputs)] {
            if let Some(Attr::List(dtypes)) = node.attrs.get(name) {
                let retyped =
                    |(old, handle): (&Attr, &Option<Handle>)| handle.map_or(old.clone(), |it| it.dtype.into());
                attrs.set(name, Attr::List(dtypes.iter().zip(handles).map(retyped).collect()));
            }
        }
        if outputs.iter().flatten().any(|handle| handle.is_resource) {
            attrs.remove("output_shapes");
        }
        scope.handles.extend(outputs.iter().enumerate().filter_map(|(index, it)| Some((id.output(index), (*it)?))));
        scope.graph.node_mut(id).attrs = attrs;
        Ok(true)
    }

    fn function(&mut self, function: &Arc<Function>, args: &[Option<Handle>]) -> Result<Frozen> {
        let key = (Arc::as_ptr(function), args.to_vec());
        if let Some(frozen) = self.functions.get(&key) {
            return Ok(frozen.clone());
        }
        ensure!(self.depth < limits::NESTING, Limit, "functions nest past the limit of {}", limits::NESTING);
        let handles = || function.params.iter().zip(args).filter_map(|(id, arg)| Some((id.output(0), (*arg)?)));
        self.depth += 1;
        let mut scope = self.scope(&function.graph, handles().collect())?;
        self.depth -= 1;
        handles().for_each(|(port, handle)| scope.graph.node_mut(port.node).attrs.set("T", handle.dtype));
        let mut frozen = None;
        if function.results.iter().all(|port| !scope.dropped.contains_key(&port.node)) {
            let returned = function.results.iter().map(|port| scope.handles.get(port).copied()).collect();
            let Function { name, params, results, effects, .. } = &**function;
            let stays = |id| !scope.dropped.contains_key(&id);
            let function = Function::of_part(name.clone(), &scope.graph, stays, params, results, effects)?;
            frozen = Some((Arc::new(function), returned));
        }
        self.functions.insert(key, frozen.clone());
        Ok(frozen)
    }
}

impl Scope {
    fn become_op(&mut self, id: NodeId, op: &str, attrs: Attrs) {
        let node = self.graph.node_mut(id);
        (node.op, node.attrs) = (op.into(), attrs);
    }

    /// Makes a node that reads a variable, or passes it on, work on its value. False if it is a write.
    #[inline(never)] // Its frame would be paid at every level of nesting.
    fn consume(&mut self, id: NodeId, node: &Node, inputs: &[Option<Handle>]) -> Result<bool> {
        let Some(&handle) = inputs.iter().flatten().next() else { return Ok(true) };
        let mut attrs = node.attrs.clone();
        let mut gathering = || {
            attrs.remove("dtype");
            attrs.remove("validate_indices");
            attrs.clone().with("Tparams", handle.dtype)
        };
        match node.op.strip_prefix("Ref").unwrap_or(&node.op) {
            op @ ("Identity" | "Enter" | "Exit" | "NextIteration" | "Merge" | "Switch") if inputs[0].is_some() => {
                self.handles.extend((0..1 + usize::from(op == "Switch")).map(|index| (id.output(index), handle)));
                self.become_op(id, op, attrs.with("T", handle.dtype));
            }
            "Switch" => {}
            "ReadVariableOp" => self.become_op(id, "Identity", Attrs::new().with("T", handle.dtype)),
            "VariableShape" => self.become_op(id, "Shape", attrs.with("T", handle.dtype)),
            "ResourceGatherNd" => self.become_op(id, "GatherNd", gathering()),
            "ResourceGather" => {
                let axis = if let Some(&Attr::Int(batch)) = node.attrs.get("batch_dims") { batch } else { 0 };
                let mut name = format!("{}/axis", node.name);
                while self.graph.find(&name).is_some() {
                    name.push('_');
                }
                let mut axis = Node::new(name, "Const", &[], Attrs::of_constant(Tensor::scalar(axis)?));
                // The edge puts the constant in the gather's loop frame.
                axis.controls.extend(node.inputs.last().map(|indices| indices.node));
                let axis = self.graph.add(axis)?;
                self.become_op(id, "GatherV2", gathering().with("Taxis", DType::I64));
                self.graph.node_mut(id).inputs.push(axis.output(0));
            }
            "VarIsInitializedOp" | "IsVariableInitialized" => {
                self.become_op(id, "Const", Attrs::of_constant(Tensor::scalar(true)?));
                let node = self.graph.node_mut(id);
                node.controls.extend(node.inputs.drain(..).map(|port| port.node));
            }
            _ => {
                let by_reference = ops::signature(&node.op)
                    .is_some_and(|op| op.inputs.iter().zip(inputs).any(|(arg, handle)| arg.is_ref && handle.is_some()));
                return Ok(!by_reference && inputs.iter().flatten().all(|handle| !handle.is_resource));
            }
        }
        Ok(true)
    }

    fn drop_with_users(&mut self, writes: Vec<NodeId>) {
        let mut users = vec![Vec::new(); self.graph.len()];
        for (id, node) in self.graph.iter() {
            node.inputs.iter().for_each(|port| users[port.node.index()].push(id));
        }
        let mut pending: Vec<_> = writes.into_iter().map(|write| (write, write)).collect();
        while let Some((id, write)) = pending.pop() {
            self.dropped.entry(id).or_insert(write);
            pending.extend(std::mem::take(&mut users[id.index()]).into_iter().map(|user| (user, write)));
        }
    }
}
