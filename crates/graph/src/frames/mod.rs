//! Turns TensorFlow 1's control flow into `While` and `If` nodes.
//!
//! TensorFlow 1 has no scopes. `Switch` sends a tensor down one of two edges and marks the other dead, a node with a
//! dead input is dead, and `Merge` passes on whichever input is alive. A loop is a cycle of such nodes in a frame,
//! which tensors reach through `Enter` and leave through `Exit`.
//!
//! 1. [`loops`] finds the frames and replaces each, innermost first, with a `While`. That leaves no cycles.
//! 2. [`liveness`] works out under which predicates each node is alive, and what each `Merge` chooses between.
//! 3. [`schedule`] groups the nodes that one predicate guards, so that the groups form no cycle.
//! 4. [`branches`] makes an `If` of each group, and carries values and control edges across its border.

mod branches;
mod guards;
mod liveness;
mod loops;
mod references;
mod schedule;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use foldhash::HashMap;

use super::{Attr, Attrs, FlowOp, Function, Graph, Node, NodeId, Port};
use base::error::{Result, ensure};
use base::limits;
use base::tensor::{Element, Tensor};

/// The attribute that marks a parameter which refers to a variable.
const IS_REF: &str = "_is_ref";

/// The same computation with `While` and `If` in place of TensorFlow 1's control flow, in nested functions too.
///
/// A branch returns a `FakeParam` for a value that only the other branch has. A result that is dead fails an `Assert`,
/// and an effect that is dead does not run. `RefIdentity` passes on what the `Ref` forms carried.
pub fn structure(function: Function) -> Result<Function> {
    Ok(Nesting::default().rewrite(&function, 0)?.unwrap_or(function))
}

/// The names of the needed `Merge` nodes that lie in no branch and no loop.
#[doc(hidden)]
pub fn outermost_merges(mut function: Function) -> Result<Vec<Arc<str>>> {
    check_edges(&function)?;
    loops::collapse(&mut function, &mut Nesting::default())?;
    let alive = liveness::analyse(&function)?.always_alive.into_iter().map(|id| &function.graph[id]);
    Ok(alive.filter(|node| &*node.op == "Merge").map(|node| node.name.clone()).collect())
}

impl FlowOp {
    fn takes(self, inputs: usize) -> bool {
        match self {
            Self::Merge => inputs > 0,
            Self::Switch => inputs == 2,
            Self::ControlTrigger => inputs == 0,
            _ => inputs == 1,
        }
    }

    fn outputs(self) -> u32 {
        match self {
            Self::Merge | Self::Switch => 2,
            Self::ControlTrigger => 0,
            _ => 1,
        }
    }
}

/// Fails unless each control-flow node has the inputs that it takes, and is read only at outputs that it has.
fn check_edges(function: &Function) -> Result<()> {
    let graph = &function.graph;
    let needed = function.needed();
    let nodes = || graph.iter().filter(|(id, _)| needed[id.index()]).map(|(_, node)| node);
    for node in nodes() {
        let count = node.inputs.len();
        ensure!(node.op.flow().is_none_or(|flow| flow.takes(count)), Graph, "{node} cannot take {count} inputs");
    }
    for port in nodes().flat_map(|node| &node.inputs).chain(&function.results) {
        let node = &graph[port.node];
        let index = port.index;
        ensure!(node.op.flow().is_none_or(|flow| index < flow.outputs()), Graph, "{node} has no output {index}");
    }
    Ok(())
}

/// What is known of the functions met so far, by address. Holding them keeps their addresses apart.
#[derive(Default)]
struct Nesting {
    rewritten: HashMap<*const Function, Arc<Function>>,
    heights: HashMap<*const Function, (Arc<Function>, usize)>,
}

impl Nesting {
    /// The structured form of `function`, unless it has that form already.
    fn rewrite(&mut self, function: &Function, depth: usize) -> Result<Option<Function>> {
        let mut changed = None;
        for (id, node) in function.graph.iter().filter(|(_, node)| node.functions().next().is_some()) {
            ensure!(depth < limits::NESTING, Limit, "{}", too_deep(node));
            for (name, attr) in node.attrs.scopes() {
                let new = self.rewrite_attr(attr, depth + 1)?;
                if new.functions().zip(attr.functions()).any(|(new, old)| !Arc::ptr_eq(new, old)) {
                    changed.get_or_insert_with(|| function.clone()).graph.node_mut(id).attrs.set(name, new);
                }
            }
        }
        if function.graph.iter().all(|(_, node)| node.op.flow().is_none()) {
            return Ok(changed);
        }
        let mut function = changed.unwrap_or_else(|| function.clone());
        check_edges(&function)?;
        loops::collapse(&mut function, self)?;
        branches::build(&function, self).map(Some)
    }

    fn rewrite_attr(&mut self, attr: &Attr, depth: usize) -> Result<Attr> {
        let mut rewrite = |attr: &Attr| {
            let Attr::Func(old) = attr else { return Ok(attr.clone()) };
            if let Some(known) = self.rewritten.get(&Arc::as_ptr(old)) {
                return Ok(known.clone().into());
            }
            let new = self.rewrite(old, depth)?.map_or_else(|| old.clone(), Arc::new);
            self.rewritten.insert(Arc::as_ptr(old), new.clone());
            self.nest(new)
        };
        match attr {
            Attr::List(values) => values.iter().map(rewrite).collect::<Result<_>>().map(Attr::List),
            _ => rewrite(attr),
        }
    }

    /// Makes an attribute of a finished function, unless that would nest functions too deep.
    fn nest(&mut self, function: Arc<Function>) -> Result<Attr> {
        let mut height = 1;
        for (_, node) in function.graph.iter() {
            for (_, below) in node.functions().filter_map(|inner| self.heights.get(&Arc::as_ptr(inner))) {
                ensure!(*below < limits::NESTING, Limit, "{}", too_deep(node));
                height = height.max(below + 1);
            }
        }
        self.heights.insert(Arc::as_ptr(&function), (function.clone(), height));
        Ok(function.into())
    }
}

fn too_deep(node: &Node) -> String {
    format!("{node} is past the limit of {} nested scopes", limits::NESTING)
}

/// A node that the user did not write.
fn generated(name: impl Into<Arc<str>>, op: &str, inputs: &[Port], attrs: Attrs) -> Node {
    Node { generated: true, ..Node::new(name, op, inputs, attrs) }
}

fn constant<T: Element>(name: String, value: T) -> Result<Node> {
    Ok(generated(name, "Const", &[], Attrs::of_constant(Tensor::scalar(value)?)))
}

/// Adds a node, under a longer name if its own is taken.
fn add(graph: &mut Graph, mut node: Node) -> Result<NodeId> {
    while graph.find(&node.name).is_some() {
        node.name = format!("{}_{}", node.name, graph.len()).into();
    }
    graph.add(node)
}

/// Appends a parameter that is named after the tensor that it receives.
fn add_param(function: &mut Function, source: &Node, index: u32, attrs: Attrs) -> Result<Port> {
    let name = if index == 0 { source.name.clone() } else { format!("{}_{index}", source.name).into() };
    let id = add(&mut function.graph, generated(name, Function::PARAM, &[], attrs))?;
    function.params.push(id);
    Ok(id.output(0))
}

/// Disjoint sets of the numbers below a bound.
struct DisjointSets(Vec<usize>);

impl DisjointSets {
    fn new(len: usize) -> Self {
        Self((0..len).collect())
    }

    /// The member that stands for the set of `member`.
    fn find(&mut self, mut member: usize) -> usize {
        while self.0[member] != member {
            self.0[member] = self.0[self.0[member]];
            member = self.0[member];
        }
        member
    }

    fn join(&mut self, a: usize, b: usize) {
        let (a, b) = (self.find(a), self.find(b));
        self.0[a.max(b)] = a.min(b);
    }
}
