//! Finds the state of a graph: the variables that its results depend on, and that computing those results writes.
//!
//! A function is traced once for all its calls. That keeps the work linear, and can only find too much.

use std::collections::BTreeSet;
use std::sync::Arc;

use base::sort::ColdSort;
use foldhash::HashSet;

use super::variables::VariableDecl;
use graph::{FlowOp, Function, Graph, Node, NodeId, Port};

/// The graph, or one of its functions, with a number that tells it from the others.
#[derive(Clone, Copy)]
pub struct Traced<'a> {
    pub id: usize,
    pub graph: &'a Graph,
}

/// What of a node something depends on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Aspect {
    /// The values that it gives.
    Value,
    /// Whether it lies on a branch that a `Switch` takes.
    Liveness,
    /// That it has run.
    Effect,
    /// The variable that its output refers to, as the target of a write.
    Target,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Vertex {
    /// A scope's id and one of its nodes.
    Node(usize, NodeId, Aspect),
    /// One output of a call, a loop or a branch. Those of other nodes are not told apart.
    Output(usize, Port, Aspect),
    /// That a function has run.
    Body(usize),
    /// All that is pushed on any stack.
    Stacks,
}

impl Traced<'_> {
    fn node(self, id: NodeId, aspect: Aspect) -> Vertex {
        Vertex::Node(self.id, id, aspect)
    }

    fn port(self, port: Port, aspect: Aspect) -> Vertex {
        if is_call(&self.graph[port.node]) {
            Vertex::Output(self.id, port, aspect)
        } else {
            self.node(port.node, aspect)
        }
    }
}

/// Whether a node's outputs are its functions' results.
fn is_call(node: &Node) -> bool {
    let is_structured =
        matches!(&*node.op, "If" | "StatelessIf" | "Case" | "StatelessCase" | "While" | "StatelessWhile");
    (is_structured || node.is_call()) && node.functions().next().is_some()
}

/// A function of a node.
pub struct Callee {
    pub function: Arc<Function>,
    /// The id under which it was traced.
    pub id: usize,
    /// Whether it is a loop's condition.
    pub is_condition: bool,
}

impl Callee {
    fn scope(&self) -> Traced<'_> {
        Traced { id: self.id, graph: &self.function.graph }
    }
}

/// What depends on what, across all scopes.
#[derive(Default)]
pub struct Dependences {
    /// The first of each pair depends on the second.
    edges: Vec<(Vertex, Vertex)>,
    /// Each node that declares a variable: its scope's id, its own, and the key.
    variables: Vec<(usize, NodeId, Arc<str>)>,
}

impl Dependences {
    fn add(&mut self, from: Vertex, to: impl IntoIterator<Item = Vertex>) {
        self.edges.extend(to.into_iter().map(|to| (from, to)));
    }

    /// Adds the edges among a scope's nodes.
    #[inline(never)] // Its frame would be paid at every level of nesting.
    pub fn add_nodes(&mut self, scope: Traced<'_>) {
        for (id, node) in scope.graph.iter() {
            for aspect in [Aspect::Effect, Aspect::Liveness] {
                self.add(scope.node(id, aspect), node.predecessors().map(|before| scope.node(before, aspect)));
            }
            if is_call(node) {
                continue;
            }
            let inputs = |aspect| node.inputs.iter().map(move |&port| scope.port(port, aspect));
            let [value, liveness, target] =
                [Aspect::Value, Aspect::Liveness, Aspect::Target].map(|it| scope.node(id, it));
            self.add(value, inputs(Aspect::Value));
            let flow = node.op.flow();
            let forwarded = if flow == Some(FlowOp::Merge) { node.inputs.len() } else { 1 };
            self.add(target, inputs(Aspect::Target).take(forwarded));
            match (flow, &*node.op) {
                (Some(FlowOp::Switch), _) => self.add(liveness, inputs(Aspect::Value).skip(1)),
                (Some(FlowOp::Merge), _) => self.add(value, [liveness]),
                (_, "StackPush" | "StackPushV2") => self.add(Vertex::Stacks, [value]),
                (_, "StackPop" | "StackPopV2") => self.add(value, [Vertex::Stacks]),
                _ => self.variables.extend(VariableDecl::by(node).map(|variable| (scope.id, id, variable.key))),
            }
        }
    }

    /// Notes that a node writes the variable that `handle` refers to.
    pub fn add_write(&mut self, scope: Traced<'_>, id: NodeId, handle: Port) {
        self.add(scope.node(id, Aspect::Effect), [scope.port(handle, Aspect::Target)]);
    }

    /// Notes what a call of the function that has this id runs.
    #[inline(never)] // Its frame would be paid at every level of nesting.
    pub fn add_body(&mut self, id: usize, function: &Function) {
        let roots = function.results.iter().map(|port| port.node).chain(function.effects.iter().copied());
        self.add(Vertex::Body(id), roots.map(|root| Vertex::Node(id, root, Aspect::Effect)));
    }

    /// Adds the edges between a node and its functions. `is_resource` tells which outputs are handles, and so no results.
    #[inline(never)] // Its frame would be paid at every level of nesting.
    pub fn add_call(&mut self, scope: Traced<'_>, id: NodeId, callees: &[Callee], is_resource: &dyn Fn(Port) -> bool) {
        let node = &scope.graph[id];
        let value = scope.node(id, Aspect::Value);
        let condition = callees.iter().find(|callee| callee.is_condition);
        for callee in callees {
            let inner = callee.scope();
            let Function { params, results, .. } = &*callee.function;
            self.add(scope.node(id, Aspect::Effect), [Vertex::Body(callee.id)]);
            // A branch does not receive the first input, which chooses it.
            let (selectors, args) = node.inputs.split_at(node.inputs.len().saturating_sub(params.len()));
            for aspect in [Aspect::Value, Aspect::Target] {
                for (index, (&param, &arg)) in params.iter().zip(args).enumerate() {
                    // A loop's argument is its input, or the result of any trip.
                    let carried = condition.map(|_| scope.port(id.output(index), aspect));
                    self.add(inner.node(param, aspect), carried.into_iter().chain([scope.port(arg, aspect)]));
                }
            }
            if callee.is_condition {
                continue;
            }
            let chosen_by = selectors.first().map(|&port| scope.port(port, Aspect::Value));
            let ended_by = condition.and_then(|it| Some(it.scope().port(*it.function.results.first()?, Aspect::Value)));
            for (index, &result) in results.iter().enumerate() {
                let output = id.output(index);
                for aspect in [Aspect::Value, Aspect::Target] {
                    let untouched = condition.and(args.get(index)).map(|&arg| scope.port(arg, aspect));
                    self.add(scope.port(output, aspect), untouched.into_iter().chain([inner.port(result, aspect)]));
                }
                self.add(scope.port(output, Aspect::Value), chosen_by.into_iter().chain(ended_by));
                if !is_resource(output) {
                    self.add(value, [scope.port(output, Aspect::Value)]);
                }
            }
        }
    }

    fn declarations(&self, aspect: Aspect) -> impl Iterator<Item = (Vertex, &str)> {
        self.variables.iter().map(move |(scope, id, key)| (Vertex::Node(*scope, *id, aspect), &**key))
    }

    /// The nodes of a scope that both depend on some variable and wait for some write.
    pub fn reads_after_writes(&self, scope: Traced<'_>) -> Vec<NodeId> {
        let variables = self.declarations(Aspect::Value).chain(self.declarations(Aspect::Target));
        let reversed = self.edges.iter().map(|&(from, to)| (to, from));
        let reached = reach(reversed.collect(), variables.map(|(vertex, _)| vertex).collect());
        let has = |id, aspect| reached.contains(&scope.node(id, aspect));
        scope.graph.iter().map(|(id, _)| id).filter(|&id| has(id, Aspect::Value) && has(id, Aspect::Effect)).collect()
    }

    /// The keys of the variables that `results` depend on, and that computing them writes.
    pub fn state(&self, scope: Traced<'_>, results: &[NodeId]) -> BTreeSet<&str> {
        let roots = results.iter().flat_map(|&id| [scope.node(id, Aspect::Value), scope.node(id, Aspect::Effect)]);
        let reached = reach(self.edges.clone(), roots.collect());
        let keys = |aspect| -> BTreeSet<&str> {
            self.declarations(aspect).filter(|(vertex, _)| reached.contains(vertex)).map(|(_, key)| key).collect()
        };
        &keys(Aspect::Value) & &keys(Aspect::Target)
    }
}

/// The `pending` vertices, and all that edges lead to from them.
fn reach(mut edges: Vec<(Vertex, Vertex)>, mut pending: Vec<Vertex>) -> HashSet<Vertex> {
    edges.cold_sort();
    let mut reached = HashSet::default();
    while let Some(vertex) = pending.pop() {
        if reached.insert(vertex) {
            let first = edges.partition_point(|&(from, _)| from < vertex);
            pending.extend(edges[first..].iter().take_while(|&&(from, _)| from == vertex).map(|&(_, to)| to));
        }
    }
    reached
}
