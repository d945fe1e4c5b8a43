//! Drops the work inside calls that only their unread outputs need.
//!
//! Each call gets a copy of its function. A node that is not needed becomes a `FakeParam` that waits for what the node
//! read, so every edge keeps its number and the effects keep their order.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use crate::Resource;
use base::error::Result;
use graph::{Attr, Attrs, Function, Node, NodeId, Port, annotations};

/// `function` without the needless work in its calls. It has no control flow of TensorFlow 1, and has passed
/// [`Graph::check_size`](graph::Graph::check_size).
pub fn prune_calls(function: Function) -> Result<Function> {
    if !has_calls(&function) {
        return Ok(function);
    }
    let has = |mark| function.graph.iter().any(|(_, node)| node.attrs.get(mark).is_some());
    let is_fed_inside = has(annotations::FED_INSIDE);
    let is_partial = is_fed_inside || has(annotations::FETCHED_INSIDE);
    let mut pruner = Pruner { is_partial, is_fed_inside, scopes: HashMap::default() };
    Ok(pruner.prune(&function, None, &[])?.0)
}

/// The library's own calls need all that they hold.
fn callee(node: &Node) -> Option<&Arc<Function>> {
    node.callee().filter(|callee| !node.generated && callee.params.len() == node.inputs.len())
}

fn has_calls(function: &Function) -> bool {
    function.graph.all_nodes().any(|node| callee(node).is_some())
}

/// Why a node must run even if nothing reads it, from the weakest reason to the strongest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Effect {
    None,
    /// Its file asks for it to run, and it may fail, or do something that the library does not know of.
    Check,
    Write,
}

/// For each node, whether it is an effect or a control edge starts at it.
fn awaited(function: &Function) -> Vec<bool> {
    let mut awaited = vec![false; function.graph.len()];
    let controls = function.graph.iter().flat_map(|(_, node)| &node.controls);
    controls.chain(&function.effects).for_each(|id| awaited[id.index()] = true);
    awaited
}

fn effect(node: &Node, is_awaited: bool) -> Effect {
    let own = match crate::find(&node.op) {
        Some(op) if op.writes && op.resource.is_some() => Effect::Write,
        Some(op) if !op.effect && op.resource != Some(Resource::RandomStream) => Effect::None,
        _ if is_awaited => Effect::Check,
        _ => Effect::None,
    };
    let within = |function: &Arc<Function>| {
        let effects = function.graph.iter().zip(awaited(function)).map(|((_, node), awaited)| effect(node, awaited));
        effects.max().unwrap_or(Effect::None)
    };
    node.functions().map(within).fold(own, Effect::max)
}

/// What a value needs and cannot have.
#[derive(Clone, Copy, Default)]
struct Lacks {
    feed: bool,
    op: bool,
}

impl Lacks {
    fn or(self, other: Self) -> Self {
        Self { feed: self.feed || other.feed, op: self.op || other.op }
    }
}

/// What the tensors of one function lack.
#[derive(Default)]
struct Shortages {
    nodes: HashMap<NodeId, Lacks>,
    /// The outputs of calls, which differ.
    returned: HashMap<Port, Lacks>,
}

impl Shortages {
    fn new(function: &Function, args: &[Lacks]) -> Result<Self> {
        let mut all = Self::default();
        all.nodes.extend(function.params.iter().copied().zip(args.iter().copied()));
        for id in function.order(|_| false)? {
            let node = &function.graph[id];
            let inputs = all.of(&node.inputs);
            if let Some(callee) = callee(node) {
                let results = Self::new(callee, &inputs)?.of(&callee.results);
                all.returned.extend(results.into_iter().enumerate().map(|(index, lacks)| (id.output(index), lacks)));
            } else {
                let feed = matches!(&*node.op, "Placeholder" | "PlaceholderV2");
                let op = graph::with_nested([node]).any(|node| crate::find(&node.op).is_none());
                all.nodes.entry(id).or_insert(inputs.into_iter().fold(Lacks { feed, op }, Lacks::or));
            }
        }
        Ok(all)
    }

    fn of(&self, ports: &[Port]) -> Vec<Lacks> {
        let lacks = |port: &Port| self.returned.get(port).or(self.nodes.get(&port.node)).copied().unwrap_or_default();
        ports.iter().map(lacks).collect()
    }
}

/// What is known to be needed of one function.
#[derive(Default)]
struct Demand {
    nodes: HashSet<NodeId>,
    ports: HashSet<Port>,
}

impl Demand {
    fn read(&mut self, ports: impl IntoIterator<Item = Port>) {
        for port in ports {
            self.nodes.insert(port.node);
            self.ports.insert(port);
        }
    }
}

struct Pruner {
    /// Whether the plan feeds or fetches a tensor inside a call, and so asks for only a part of the call.
    is_partial: bool,
    is_fed_inside: bool,
    /// The pruned bodies of loops and branches, by the address of the original, which the caller keeps alive.
    scopes: HashMap<*const Function, Arc<Function>>,
}

impl Pruner {
    /// A part of a call leaves out the checks that cannot run, and the writes of the layers that a feed goes past.
    fn must_run(&self, effect: Effect, lacks: Lacks) -> bool {
        match effect {
            Effect::None => false,
            Effect::Check => !lacks.feed && !lacks.op,
            Effect::Write => !(lacks.feed && self.is_fed_inside),
        }
    }

    /// The function that gives the `wanted` results of a call, and which parameters it reads. Without `wanted` it is no
    /// callee, so all its results, effects and control edges count.
    fn prune(&mut self, function: &Function, wanted: Option<&[bool]>, args: &[Lacks]) -> Result<(Function, Vec<bool>)> {
        let shortages = if self.is_partial { Shortages::new(function, args)? } else { Shortages::default() };
        let awaited = awaited(function);
        let targets: HashSet<NodeId> = function.effects.iter().copied().filter(|_| wanted.is_none()).collect();
        let mut demand = Demand { nodes: targets.clone(), ..Demand::default() };
        let results = function.results.iter().enumerate();
        demand.read(results.filter(|(index, _)| wanted.is_none_or(|wanted| wanted[*index])).map(|(_, &port)| port));
        let mut pruned = function.clone();
        let mut calls = Vec::new();
        let mut kept: HashSet<NodeId> = function.params.iter().copied().collect();
        for id in function.order(|_| false)?.into_iter().rev() {
            let node = &function.graph[id];
            let is_needed = demand.nodes.contains(&id);
            if let Some(callee) = callee(node) {
                let is_read = |index| targets.contains(&id) || demand.ports.contains(&id.output(index));
                let wanted: Vec<bool> = (0..callee.results.len()).map(is_read).collect();
                let (callee, reads) = self.prune(callee, Some(&wanted), &shortages.of(&node.inputs))?;
                demand.read(node.inputs.iter().zip(reads).filter(|(_, reads)| *reads).map(|(&port, _)| port));
                let call = pruned.graph.node_mut(id);
                call.set_callee(callee);
                // An output that was dropped has no dtype.
                if wanted.contains(&false) {
                    call.attrs.remove("Tout");
                }
                calls.push(id);
            } else if is_needed || self.must_run(effect(node, awaited[id.index()]), shortages.of(&[id.output(0)])[0]) {
                demand.read(node.inputs.iter().copied());
                self.prune_scopes(&mut pruned, id, node)?;
            } else {
                continue;
            }
            kept.insert(id);
            if is_needed && wanted.is_none() {
                demand.nodes.extend(&node.controls);
            }
        }
        drop_others(&mut pruned, &kept, &calls)?;
        Ok((pruned, function.params.iter().map(|id| demand.nodes.contains(id)).collect()))
    }

    /// Prunes the calls inside the bodies of `node`, which is a loop or a branch.
    fn prune_scopes(&mut self, pruned: &mut Function, id: NodeId, node: &Node) -> Result<()> {
        for (name, attr) in node.attrs.scopes().filter(|(_, attr)| attr.functions().any(|scope| has_calls(scope))) {
            let mut scopes = attr.functions().map(|scope| self.scope(scope)).collect::<Result<Vec<_>>>()?;
            let attr = if let Attr::List(_) = attr { Attr::from(scopes) } else { scopes.remove(0).into() };
            pruned.graph.node_mut(id).attrs.set(name, attr);
        }
        Ok(())
    }

    fn scope(&mut self, scope: &Arc<Function>) -> Result<Arc<Function>> {
        if let Some(known) = self.scopes.get(&Arc::as_ptr(scope)) {
            return Ok(known.clone());
        }
        let pruned = Arc::new(self.prune(scope, None, &[])?.0);
        self.scopes.insert(Arc::as_ptr(scope), pruned.clone());
        Ok(pruned)
    }
}

/// Replaces each node that is not `kept`. Only `calls` and the results can still read one.
fn drop_others(function: &mut Function, kept: &HashSet<NodeId>, calls: &[NodeId]) -> Result<()> {
    for id in (0..function.graph.len() as u32).map(NodeId).filter(|id| !kept.contains(id)) {
        let node = &function.graph[id];
        let blank = Node::new(node.name.clone(), "FakeParam", &[], Attrs::new());
        let blank = Node { controls: node.predecessors().collect(), generated: true, ..blank };
        function.graph.replace(id, Arc::new(blank))?;
    }
    let redirect =
        |ports: &mut [Port]| ports.iter_mut().filter(|it| !kept.contains(&it.node)).for_each(|it| it.index = 0);
    calls.iter().for_each(|&id| redirect(&mut function.graph.node_mut(id).inputs));
    redirect(&mut function.results);
    Ok(())
}
