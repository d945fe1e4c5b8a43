//! Replaces `Switch` and `Merge` in an acyclic function with a guard on every node.

use foldhash::HashSet;

use super::guards::{Decision, Guard, Guards, Test};
use super::{IS_REF, constant, generated};
use crate::{Attrs, FlowOp, Function, Node, NodeId, Port};
use base::error::Result;

/// How an item takes its place in a function.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ItemRole {
    /// It runs once, if its guard passes.
    Op,
    /// It has no inputs, and each function that reads it gets a copy, so a constant stays one across branches.
    Leaf,
    /// It is an output of an `If`. Its inputs are the predicate and the value in each branch.
    Choice,
}

/// A node whose edges lead to earlier items. Its control edges only order it: the guard holds all of its liveness.
pub(super) struct GuardedItem {
    pub node: Node,
    pub guard: Guard,
    pub role: ItemRole,
}

impl GuardedItem {
    /// Whether its output may refer to a variable.
    fn is_ref(&self) -> bool {
        self.node.op.ref_output().is_some() || self.node.attrs.get(IS_REF).is_some()
    }
}

/// A function in which nothing is dead.
pub(super) struct Guarded {
    pub items: Vec<GuardedItem>,
    pub guards: Guards,
    pub params: Vec<NodeId>,
    pub results: Vec<Port>,
    pub effects: Vec<NodeId>,
    /// The function's own nodes that every run reaches.
    pub always_alive: Vec<NodeId>,
}

impl Guarded {
    /// The leaf that stands for a value which a branch does not have.
    pub const NO_VALUE: Port = Port { node: NodeId(0), index: 0 };
}

/// An item's output with the guard under which it is alive, or `None` if it never is.
type GuardedPort = Option<(Port, Guard)>;

/// What has become of a node.
#[derive(Clone, Copy)]
struct Mapping {
    /// The item that its successors wait for.
    done: NodeId,
    /// When it is alive, if ever.
    guard: Option<Guard>,
    /// Its outputs, where they are not those of `done`.
    outputs: Option<[GuardedPort; 2]>,
}

struct Analysis<'a> {
    function: &'a Function,
    items: Vec<GuardedItem>,
    guards: Guards,
    images: Vec<Mapping>,
    /// For each item, the earliest tensor that its first output is a copy of.
    origins: Vec<Port>,
    /// The `Merge` nodes whose `value_index` is read.
    indexed: HashSet<NodeId>,
    /// The nodes that a control edge leaves.
    awaited: HashSet<NodeId>,
}

pub(super) fn analyse(function: &Function) -> Result<Guarded> {
    let graph = &function.graph;
    let order = function.order(|_| false)?;
    let read = order.iter().flat_map(|&id| &graph[id].inputs).chain(&function.results);
    let mut analysis = Analysis {
        function,
        items: Vec::new(),
        guards: Guards::new(),
        images: vec![Mapping { done: Guarded::NO_VALUE.node, guard: None, outputs: None }; graph.len()],
        origins: Vec::new(),
        indexed: read.filter(|port| port.index == 1).map(|port| port.node).collect(),
        awaited: order.iter().flat_map(|&id| graph[id].controls.iter().copied()).collect(),
    };
    analysis.leaf(generated("no_value", "FakeParam", &[], Attrs::new()));
    let params: HashSet<NodeId> = function.params.iter().copied().collect();
    for &id in function.params.iter().chain(order.iter().filter(|id| !params.contains(id))) {
        analysis.images[id.index()] = analysis.visit(id).map_err(|error| error.within(&graph[id]))?;
    }
    let results = function.results.iter().map(|&port| analysis.fetch(port)).collect::<Result<_>>()?;
    let done = |ids: &[NodeId]| ids.iter().map(|id| analysis.images[id.index()].done).collect();
    let (params, effects) = (done(&function.params), done(&function.effects));
    let always_alive =
        order.into_iter().filter(|id| analysis.images[id.index()].guard == Some(Guard::ALWAYS)).collect();
    Ok(Guarded { items: analysis.items, guards: analysis.guards, params, results, effects, always_alive })
}

impl Analysis<'_> {
    fn push(&mut self, node: Node, guard: Guard, role: ItemRole) -> NodeId {
        let id = NodeId(self.items.len() as u32);
        // An identity of a variable reads it, and two reads may differ.
        let copied =
            node.inputs.first().filter(|port| &*node.op == "Identity" && !self.items[port.node.index()].is_ref());
        self.origins.push(copied.map_or(id.output(0), |&port| self.origin(port)));
        self.items.push(GuardedItem { node, guard, role });
        id
    }

    fn leaf(&mut self, node: Node) -> Port {
        self.push(node, Guard::ALWAYS, ItemRole::Leaf).output(0)
    }

    fn origin(&self, port: Port) -> Port {
        if port.index == 0 { self.origins[port.node.index()] } else { port }
    }

    fn value(&self, port: Port) -> GuardedPort {
        let image = &self.images[port.node.index()];
        match image.outputs {
            Some(outputs) => outputs.get(port.index as usize).copied().flatten(),
            None => Some((Port { node: image.done, ..port }, image.guard?)),
        }
    }

    /// The items that stand for a node's predecessors.
    fn waits(&self, node: &Node) -> Vec<NodeId> {
        node.predecessors().map(|id| self.images[id.index()].done).collect()
    }

    /// An item that does nothing but follow `waits`.
    fn after(&mut self, node: &Node, mut waits: Vec<NodeId>, guard: Guard) -> NodeId {
        waits.dedup();
        match waits[..] {
            [only] => only,
            _ => {
                let marker = generated(format!("{}/done", node.name), "NoOp", &[], Attrs::new());
                self.push(Node { controls: waits, ..marker }, guard, ItemRole::Op)
            }
        }
    }

    /// The guard under which none of a node's predecessors is dead.
    fn all_alive(&mut self, node: &Node) -> Result<Option<Guard>> {
        let inputs = node.inputs.iter().map(|&port| Some(self.value(port)?.1));
        let each: Vec<_> = inputs.chain(node.controls.iter().map(|id| self.images[id.index()].guard)).collect();
        let mut all = Guard::ALWAYS;
        for guard in each {
            let Some(guard) = guard else { return Ok(None) };
            let Some(both) = self.guards.both(all, guard)? else { return Ok(None) };
            all = both;
        }
        Ok(Some(all))
    }

    fn visit(&mut self, id: NodeId) -> Result<Mapping> {
        let node = &self.function.graph[id];
        let flow = node.op.flow();
        let mut waits = self.waits(node);
        let guard = match flow {
            Some(FlowOp::Merge) => return self.merge(id, waits),
            Some(FlowOp::ControlTrigger) => Some(Guard::ALWAYS),
            _ => self.all_alive(node)?,
        };
        let Some(alive) = guard else { return Ok(self.dead(node, waits)) };
        let inputs: Vec<Port> = node.inputs.iter().filter_map(|&port| Some(self.value(port)?.0)).collect();
        let outputs = match flow {
            Some(FlowOp::Switch) => {
                let predicate = self.origin(inputs[1]);
                // The readers of the data are ordered by their own edges, and one more would fix when a variable is read.
                if waits[0] == inputs[0].node && !self.awaited.contains(&id) {
                    waits.remove(0);
                }
                if self.items[inputs[1].node.index()].role != ItemRole::Leaf {
                    waits.push(inputs[1].node);
                }
                let mut output = |holds| -> Result<GuardedPort> {
                    Ok(self.guards.with(alive, Test { predicate, holds })?.map(|guard| (inputs[0], guard)))
                };
                [output(false)?, output(true)?]
            }
            Some(FlowOp::ControlTrigger) => [None; 2],
            _ if &*node.op == "Const" && inputs.is_empty() && alive != Guard::ALWAYS => {
                [Some((self.leaf(Node { controls: Vec::new(), ..node.clone() }), alive)), None]
            }
            _ => {
                // An input's own edge orders the node already, unless it bypasses a Switch or a Merge.
                let mut sources = inputs.iter().map(|port| port.node);
                waits.retain(|&id| sources.next() != Some(id));
                let op = if flow == Some(FlowOp::LoopCond) { "Identity".into() } else { node.op.clone() };
                let node = Node { op, inputs: inputs.into(), controls: waits, ..node.clone() };
                return Ok(Mapping { done: self.push(node, alive, ItemRole::Op), guard, outputs: None });
            }
        };
        Ok(Mapping { done: self.after(node, waits, alive), guard, outputs: Some(outputs) })
    }

    /// A node that never runs still passes the order of its predecessors on to a `ControlTrigger`.
    fn dead(&mut self, node: &Node, waits: Vec<NodeId>) -> Mapping {
        Mapping { done: self.after(node, waits, Guard::ALWAYS), guard: None, outputs: None }
    }

    fn merge(&mut self, id: NodeId, mut waits: Vec<NodeId>) -> Result<Mapping> {
        let node = &self.function.graph[id];
        let inputs = node.inputs.iter().enumerate();
        let (live, guards): (Vec<_>, Vec<_>) =
            inputs.filter_map(|(at, &port)| self.value(port).map(|(value, guard)| ((at, value), guard))).unzip();
        if live.is_empty() {
            return Ok(self.dead(node, waits));
        }
        let common = self.guards.common(&guards)?;
        let decision = self.guards.decide(common, &guards)?;
        let value = self.choose(&node.name, &decision, &mut |_, _, winner| {
            Ok(winner.map_or((Guarded::NO_VALUE, None), |k| (live[k].1, Some(waits[live[k].0]))))
        })?;
        let mut index = None;
        if self.indexed.contains(&id) {
            let name = format!("{}/value_index", node.name);
            index = Some(self.choose(&name, &decision, &mut |this, _, winner| {
                Ok((this.leaf(constant(name.clone(), winner.map_or(-1, |k| live[k].0 as i32))?), None))
            })?);
        }
        // Where the guards may all fail, whether one has passed becomes a predicate of its own.
        let mut guard = Some(common);
        if !decision.is_total() {
            let name = format!("{}/alive", node.name);
            let predicate = self.choose(&name, &decision, &mut |this, _, winner| {
                Ok((this.leaf(constant(name.clone(), winner.is_some())?), None))
            })?;
            guard = self.guards.with(common, Test { predicate, holds: true })?;
        }
        if matches!(decision, Decision::Split(..)) {
            waits.splice(..node.inputs.len(), [value.node]);
        }
        let outputs = Some([Some(value).zip(guard), index.zip(guard)]);
        Ok(Mapping { done: self.after(node, waits, common), guard, outputs })
    }

    /// The value that `outcome` gives for the case that holds. It may also name an item for the choice to wait for.
    fn choose(&mut self, name: &str, decision: &Decision, outcome: &mut Outcome<'_, Self>) -> Result<Port> {
        Ok(self.choose_case(name, decision, outcome)?.0)
    }

    fn choose_case(&mut self, name: &str, case: &Decision, outcome: &mut Outcome<'_, Self>) -> Result<Chosen> {
        match case {
            Decision::Known(guard, winner) => outcome(self, *guard, *winner),
            Decision::Split(guard, predicate, cases) => {
                let (then, after_then) = self.choose_case(name, &cases[0], outcome)?;
                let (otherwise, after_otherwise) = self.choose_case(name, &cases[1], outcome)?;
                let mut node = Node::new(name, "If", &[*predicate, then, otherwise], Attrs::new());
                node.controls.extend(after_then.into_iter().chain(after_otherwise));
                Ok((self.push(node, *guard, ItemRole::Choice).output(0), None))
            }
        }
    }

    /// A result, which fails the run wherever it is dead.
    fn fetch(&mut self, port: Port) -> Result<Port> {
        let tensor = self.function.graph.port_name(port);
        let value = self.value(port);
        let guards: Vec<Guard> = value.iter().map(|&(_, guard)| guard).collect();
        let decision = self.guards.decide(Guard::ALWAYS, &guards)?;
        self.choose(&format!("{tensor}/fetch"), &decision, &mut |this, guard, winner| {
            if let Some((_, (value, _))) = winner.zip(value) {
                return Ok((value, None));
            }
            let never = this.leaf(constant(format!("{tensor}/alive"), false)?);
            let name = format!("{tensor} has no value: it lies in a branch that is not taken");
            let failure = this.push(generated(name, "Assert", &[never], Attrs::new()), guard, ItemRole::Op);
            Ok((if value.is_some() { Guarded::NO_VALUE } else { never }, Some(failure)))
        })
    }
}

type Chosen = (Port, Option<NodeId>);
type Outcome<'a, A> = dyn FnMut(&mut A, Guard, Option<usize>) -> Result<Chosen> + 'a;
