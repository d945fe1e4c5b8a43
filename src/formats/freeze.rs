//! Turns each variable into a constant of the same name, and drops what writes to variables.

use std::sync::Arc;

use foldhash::HashMap;

use super::dependence::{Callee, Dependences, Traced};
use super::variables::VariableDecl;
use super::wiring::forward_order;
use base::error::{Result, bail, choices, ensure, error};
use base::limits;
use base::tensor::{DType, Tensor};
use graph::annotations::GRADIENT;
use graph::{Attr, Attrs, Function, Graph, Node, NodeId, Port};

/// A frozen graph, in which the variables have the values that `value` gives for their keys.
///
/// A node that uses the result of a write is dropped with it. It is an error if one of `roots` is, or if they depend on a
/// variable that computing them writes. Without roots, the same holds for the nodes that stay.
pub fn freeze(graph: &Graph, roots: &[NodeId], value: &dyn Fn(&str) -> Option<Tensor>) -> Result<Graph> {
    let mut freezer = Freezer::new(value);
    let scope = freezer.scope(graph, HashMap::default())?;
    refuse_state(&freezer.dependences, graph, &scope, roots)?;
    if let Some((root, write)) = roots.iter().find_map(|root| Some((*root, *scope.dropped.get(root)?))) {
        bail!(Graph, "cannot freeze: {} needs {}, which changes a variable", graph[root], graph[write]);
    }
    let mut frozen = Graph::default();
    frozen.append(&scope.graph, |id| !scope.dropped.contains_key(&id))?;
    Ok(frozen)
}

/// The keys of the variables that `roots` depend on, and that computing them writes.
#[doc(hidden)]
pub fn state_variables(graph: &Graph, roots: &[NodeId]) -> Result<Vec<String>> {
    // Freezing traces where the variables go, whatever they hold.
    let any_value = |_: &str| Tensor::scalar(0f32).ok();
    let mut freezer = Freezer::new(&any_value);
    let id = freezer.scope(graph, HashMap::default())?.id;
    Ok(freezer.dependences.state(Traced { id, graph }, roots).into_iter().map(Into::into).collect())
}

fn refuse_state(dependences: &Dependences, graph: &Graph, scope: &FrozenScope, roots: &[NodeId]) -> Result<()> {
    let traced = Traced { id: scope.id, graph };
    let mut results = roots.to_vec();
    if roots.is_empty() {
        // Initialisers, restores and training steps write every variable, but no result waits for them.
        results = dependences.reads_after_writes(traced);
        let is_handle = |id: NodeId| graph[id].functions().next().is_none() && scope.is_resource(id.output(0));
        results.retain(|&id| !scope.dropped.contains_key(&id) && !is_handle(id));
    }
    let state = dependences.state(traced, &results);
    ensure!(
        state.is_empty(),
        Graph,
        "cannot freeze: the graph changes a variable that its results depend on, and a frozen model cannot keep the \
         state {}; save a SavedModel, or name fetches that need no write to it",
        choices(state)
    );
    Ok(())
}

/// A tensor that referred to a variable, and now is its value.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Handle {
    dtype: DType,
    is_resource: bool,
}

/// A frozen function and which of its results were handles, or nothing if a result needs a write.
type Frozen = Option<(Arc<Function>, Vec<Option<Handle>>)>;

/// A function, and which of its arguments are handles.
type Specialisation = (*const Function, Vec<Option<Handle>>);

struct Freezer<'a> {
    value: &'a dyn Fn(&str) -> Option<Tensor>,
    /// Each function that is done, with the id of its scope.
    functions: HashMap<Specialisation, (usize, Frozen)>,
    dependences: Dependences,
    depth: usize,
    nodes: usize,
}

/// A graph that is being frozen.
struct FrozenScope {
    /// Tells it from the other scopes.
    id: usize,
    graph: Graph,
    handles: HashMap<Port, Handle>,
    /// Each node that goes, with the write that is the reason.
    dropped: HashMap<NodeId, NodeId>,
    /// Each write, with the handle that it writes through.
    targets: Vec<(NodeId, Port)>,
}

impl<'a> Freezer<'a> {
    fn new(value: &'a dyn Fn(&str) -> Option<Tensor>) -> Self {
        Self { value, functions: HashMap::default(), dependences: Dependences::default(), depth: 0, nodes: 0 }
    }

    fn scope(&mut self, graph: &Graph, handles: HashMap<Port, Handle>) -> Result<FrozenScope> {
        self.nodes += graph.len() + 1;
        limits::Limit::Nodes.check(self.nodes, "the frozen graph")?;
        let mut scope = FrozenScope {
            id: self.nodes,
            graph: graph.clone(),
            handles,
            dropped: HashMap::default(),
            targets: Vec::new(),
        };
        let traced = Traced { id: scope.id, graph };
        let mut writes = Vec::new();
        for id in forward_order(graph)? {
            let node = &graph[id];
            let inputs: Vec<_> = node.inputs.iter().map(|port| scope.handles.get(port).copied()).collect();
            let stays = if let Some(variable) = VariableDecl::by(node) {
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
                self.call(&mut scope, traced, id, &inputs)?
            } else {
                scope.consume(id, node, &inputs)?
            };
            if !stays {
                writes.push(id);
            }
        }
        self.dependences.add_nodes(traced);
        for &(id, handle) in &scope.targets {
            self.dependences.add_write(traced, id, handle);
        }
        scope.drop_with_users(writes);
        Ok(scope)
    }

    /// Gives a call, a loop or a branch its frozen functions. False if it has to go.
    fn call(
        &mut self,
        scope: &mut FrozenScope,
        traced: Traced<'_>,
        id: NodeId,
        inputs: &[Option<Handle>],
    ) -> Result<bool> {
        let node = &traced.graph[id];
        let mut attrs = node.attrs.clone();
        let mut args = inputs;
        let mut outputs = Vec::new();
        let mut callees = Vec::new();
        let mut stays = true;
        for (name, attr) in node.attrs.scopes() {
            let mut frozen = Vec::new();
            for function in attr.functions() {
                // A branch does not receive the first input, which chooses it.
                args = &inputs[inputs.len().saturating_sub(function.params.len())..];
                let (inner, done) = self.function(function, args)?;
                callees.push(Callee { function: function.clone(), id: inner, is_condition: name == "cond" });
                stays &= done.is_some();
                let (function, results) = done.unwrap_or_else(|| (function.clone(), Vec::new()));
                frozen.push(Attr::Func(function));
                if name != "cond" {
                    outputs = results;
                }
            }
            attrs.set(name, if matches!(attr, Attr::List(_)) { Attr::List(frozen) } else { frozen.swap_remove(0) });
        }
        for (name, handles) in [("T", args), ("Tin", args), ("Tout", &outputs)] {
            if let Some(Attr::List(dtypes)) = node.attrs.get(name) {
                attrs.set(name, retyped(dtypes, handles));
            }
        }
        if outputs.iter().flatten().any(|handle| handle.is_resource) {
            attrs.remove("output_shapes");
        }
        scope.handles.extend(outputs.iter().enumerate().filter_map(|(index, it)| Some((id.output(index), (*it)?))));
        scope.graph.node_mut(id).attrs = attrs;
        self.dependences.add_call(traced, id, &callees, &|port| scope.is_resource(port));
        Ok(stays)
    }

    fn function(&mut self, function: &Arc<Function>, args: &[Option<Handle>]) -> Result<(usize, Frozen)> {
        let key = (Arc::as_ptr(function), args.to_vec());
        if let Some(frozen) = self.functions.get(&key) {
            return Ok(frozen.clone());
        }
        ensure!(self.depth < limits::NESTING, Limit, "functions nest past the limit of {}", limits::NESTING);
        let handles = || function.params.iter().zip(args).filter_map(|(id, arg)| Some((id.output(0), (*arg)?)));
        self.depth += 1;
        let mut scope = self.scope(&function.graph, handles().collect())?;
        self.depth -= 1;
        self.dependences.add_body(scope.id, function);
        for (port, handle) in handles() {
            scope.graph.node_mut(port.node).attrs.set("T", handle.dtype);
        }
        let mut frozen = None;
        if function.results.iter().all(|port| !scope.dropped.contains_key(&port.node)) {
            let returned = function.results.iter().map(|port| scope.handles.get(port).copied()).collect();
            let Function { name, params, results, effects, .. } = &**function;
            let stays = |id| !scope.dropped.contains_key(&id);
            let function = Function::of_part(name.clone(), &scope.graph, stays, params, results, effects)?;
            frozen = Some((Arc::new(function), returned));
        }
        self.functions.insert(key, (scope.id, frozen.clone()));
        Ok((scope.id, frozen))
    }
}

/// A list of dtypes, with that of its variable in the place of each handle.
fn retyped(dtypes: &[Attr], handles: &[Option<Handle>]) -> Attr {
    let dtype = |(old, handle): (&Attr, &Option<Handle>)| handle.map_or(old.clone(), |it| it.dtype.into());
    Attr::List(dtypes.iter().zip(handles).map(dtype).collect())
}

impl FrozenScope {
    fn is_resource(&self, port: Port) -> bool {
        self.handles.get(&port).is_some_and(|handle| handle.is_resource)
    }

    fn become_op(&mut self, id: NodeId, op: &str, attrs: Attrs) {
        let node = self.graph.node_mut(id);
        node.op = op.into();
        node.attrs = attrs;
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
        match node.op.value_form() {
            op @ ("Identity" | "Enter" | "Exit" | "NextIteration" | "Merge" | "Switch") if inputs[0].is_some() => {
                self.handles.extend((0..1 + usize::from(op == "Switch")).map(|index| (id.output(index), handle)));
                self.become_op(id, op, attrs.with("T", handle.dtype));
            }
            "Switch" => {}
            // It takes the handles only for its saved gradient, which cannot be used without them.
            "IdentityN" if handle.is_resource && node.attrs.get(GRADIENT).is_some() => {
                attrs.remove(GRADIENT);
                if let Some(Attr::List(dtypes)) = node.attrs.get("T") {
                    attrs.set("T", retyped(dtypes, inputs));
                }
                self.become_op(id, "IdentityN", attrs);
            }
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
                let args = ops::signature(&node.op).map_or(&[][..], |op| &op.inputs[..]);
                let is_written = |index: usize| {
                    inputs[index].is_some_and(|it| it.is_resource || args.get(index).is_some_and(|arg| arg.is_ref))
                };
                let before = self.targets.len();
                self.targets.extend((0..inputs.len()).filter(|&at| is_written(at)).map(|at| (id, node.inputs[at])));
                return Ok(self.targets.len() == before);
            }
        }
        Ok(true)
    }

    fn drop_with_users(&mut self, writes: Vec<NodeId>) {
        let mut users = vec![Vec::new(); self.graph.len()];
        for (id, node) in self.graph.iter() {
            for port in &node.inputs {
                users[port.node.index()].push(id);
            }
        }
        let mut pending: Vec<_> = writes.into_iter().map(|write| (write, write)).collect();
        while let Some((id, write)) = pending.pop() {
            self.dropped.entry(id).or_insert(write);
            pending.extend(std::mem::take(&mut users[id.index()]).into_iter().map(|user| (user, write)));
        }
    }
}
