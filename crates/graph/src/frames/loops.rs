//! Replaces each loop frame with a `While` node.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::references::comes_back;
use super::{DisjointSets, IS_REF, Nesting, add, add_param, branches, constant, generated, too_deep};
use crate::annotations::ONE_ELEMENT;
use crate::{Attr, Attrs, FlowOp, Function, Graph, Node, NodeId, Port};
use base::error::{Result, bail, ensure};
use base::limits;

/// For each `Merge` that closes a cycle, its `NextIteration` and which of its inputs that was.
type BackEdges = HashMap<NodeId, (Port, usize)>;

/// Replaces the frames of `function`. Their nodes stay in its graph, but nothing needs them any more.
pub(super) fn collapse(function: &mut Function, nesting: &mut Nesting) -> Result<()> {
    let effects = function.effects.len();
    let steady = steady_references(function);
    let back = cut_back_edges(function)?;
    let order = function.order(|_| false)?;
    function.effects.truncate(effects);
    let depths = depths(function, &order, &back)?;
    let graph = &mut function.graph;
    let mut frames = frames(graph, &order, &depths, &back);
    for index in 0..frames.len() {
        let members = std::mem::take(&mut frames[index].members);
        let outside =
            FrameRewrite { graph, nesting, back: &back, steady: &steady, members, outside: Vec::new() }.collapse()?;
        if let Some(parent) = frames[index].parent {
            frames[parent].members.extend(outside);
        }
    }
    Ok(())
}

/// The loop variables that refer to one variable on every trip.
fn steady_references(function: &Function) -> HashSet<NodeId> {
    let (graph, needed) = (&function.graph, function.needed());
    let merges = graph.iter().filter(|(id, node)| needed[id.index()] && &*node.op == "RefMerge");
    let is_steady = |(id, node): &(NodeId, &Node)| {
        let next = node.inputs.iter().find(|port| is(graph, port.node, FlowOp::NextIteration));
        next.is_some_and(|next| comes_back(graph, *id, next.node))
    };
    merges.filter(is_steady).map(|(id, _)| id).collect()
}

/// Removes the edges from `NextIteration` to `Merge`, and appends their sources to the effects.
fn cut_back_edges(function: &mut Function) -> Result<BackEdges> {
    let mut back = BackEdges::default();
    let needed = function.needed();
    for id in (0..needed.len() as u32).map(NodeId).filter(|id| needed[id.index()]) {
        let graph = &mut function.graph;
        let node = &graph[id];
        let Some(next) = node.predecessors().find(|&before| is(graph, before, FlowOp::NextIteration)) else { continue };
        let position = node.inputs.iter().position(|port| port.node == next);
        let enters = node.inputs.iter().any(|port| is(graph, port.node, FlowOp::Enter));
        let closes = node.op.flow() == Some(FlowOp::Merge) && node.inputs.len() == 2 && enters;
        let Some(position) = position.filter(|_| closes) else {
            bail!(Graph, "{node} follows {}, as only a Merge of that and one Enter may", graph[next])
        };
        let source = graph.node_mut(id).inputs.remove(position);
        back.insert(id, (source, position));
        function.effects.push(next);
    }
    Ok(back)
}

/// How many frames surround each node. `Enter` and `Exit` both count as inside.
fn depths(function: &Function, order: &[NodeId], back: &BackEdges) -> Result<Vec<usize>> {
    let graph = &function.graph;
    let mut depths = vec![0; graph.len()];
    let after = |depths: &[usize], id: NodeId| depths[id.index()] - usize::from(is(graph, id, FlowOp::Exit));
    for &id in order {
        let node = &graph[id];
        let depth = node.predecessors().next().map_or(0, |before| after(&depths, before));
        if let Some(other) = node.predecessors().find(|&before| after(&depths, before) != depth) {
            bail!(Graph, "{node} has inputs from different loop frames, among them {}", graph[other]);
        }
        let flow = node.op.flow();
        let framed = matches!(flow, Some(FlowOp::Exit | FlowOp::NextIteration));
        ensure!(depth > 0 || !framed, Graph, "{node} is in no loop frame: no Enter comes before it");
        depths[id.index()] = depth + usize::from(flow == Some(FlowOp::Enter));
        ensure!(depths[id.index()] <= limits::NESTING, Limit, "{}", too_deep(node));
    }
    for (id, (next, _)) in order.iter().filter_map(|id| back.get_key_value(id)) {
        let same = depths[id.index()] == depths[next.node.index()];
        ensure!(same, Graph, "{} and {} are in different loop frames", graph[*id], graph[next.node]);
    }
    for id in function.results.iter().map(|port| port.node).chain(function.effects.iter().copied()) {
        ensure!(after(&depths, id) == 0, Graph, "{} is inside a loop: fetch or target an Exit of the loop", graph[id]);
    }
    Ok(depths)
}

struct LoopFrame {
    members: Vec<NodeId>,
    parent: Option<usize>,
}

/// The frames, each before the one around it. Edges say what belongs together, since two loops may share a name.
fn frames(graph: &Graph, order: &[NodeId], depths: &[usize], back: &BackEdges) -> Vec<LoopFrame> {
    let mut levels = vec![Vec::new(); limits::NESTING + 1];
    let mut edges = vec![Vec::new(); limits::NESTING + 1];
    for &id in order {
        levels[depths[id.index()]].push(id);
        let depth = depths[id.index()] - usize::from(is(graph, id, FlowOp::Enter));
        let before = graph[id].predecessors().chain(back.get(&id).map(|(next, _)| next.node));
        edges[depth].extend(before.map(|before| (before, id)));
    }
    // A frame that node `n` stands for is itself number `len + n`, in the frame around it.
    let len = graph.len();
    let mut sets = DisjointSets::new(2 * len);
    let mut frames: Vec<LoopFrame> = Vec::new();
    let mut inner = Vec::new();
    for depth in (1..levels.len()).rev() {
        for &(from, to) in &edges[depth] {
            let mut end =
                |id: NodeId| if depths[id.index()] > depth { len + sets.find(id.index()) } else { id.index() };
            let (from, to) = (end(from), end(to));
            sets.join(from, to);
        }
        let mut numbers = HashMap::default();
        for &id in &levels[depth] {
            let number = *numbers.entry(sets.find(id.index())).or_insert(frames.len());
            if number == frames.len() {
                frames.push(LoopFrame { members: Vec::new(), parent: None });
            }
            frames[number].members.push(id);
        }
        for &(root, number) in &inner {
            let frame: &mut LoopFrame = &mut frames[number];
            frame.parent = numbers.get(&sets.find(len + root)).copied();
        }
        inner = numbers.into_iter().collect();
    }
    frames
}

fn is(graph: &Graph, id: NodeId, flow: FlowOp) -> bool {
    graph[id].op.flow() == Some(flow)
}

/// When a node of a frame runs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    /// Each time that the condition is tested, which is once more than the body runs.
    Head,
    /// Once, after the condition fails.
    Tail,
    /// Each time that the condition holds.
    Body,
}

/// A tensor that the loop holds: the name that its frame knows it by, its first value and its next.
struct Carried {
    port: Port,
    first: Port,
    next: Port,
}

/// One frame, whose own inner frames are `While` nodes already.
struct FrameRewrite<'a> {
    graph: &'a mut Graph,
    nesting: &'a mut Nesting,
    back: &'a BackEdges,
    steady: &'a HashSet<NodeId>,
    members: Vec<NodeId>,
    /// The nodes that take the frame's place in the frame around it.
    outside: Vec<NodeId>,
}

impl FrameRewrite<'_> {
    fn collapse(mut self) -> Result<Vec<NodeId>> {
        let enters = self.members_of(FlowOp::Enter);
        let frame = |id: &NodeId| self.graph[*id].attrs.get("frame_name");
        if let Some([a, b]) = enters.array_windows().find(|[a, b]| frame(a) != frame(b)) {
            bail!(Graph, "{} and {} enter different frames, which an edge joins", self.graph[*a], self.graph[*b]);
        }
        match self.members_of(FlowOp::LoopCond)[..] {
            [] => {
                if let Some(&next) = self.members_of(FlowOp::NextIteration).first() {
                    bail!(Graph, "{} is in a loop that has no LoopCond", self.graph[next]);
                }
                self.outside = std::mem::take(&mut self.members);
            }
            [test] => self.replace(test, &enters)?,
            [a, b, ..] => bail!(Graph, "{} and {} are in one loop frame", self.graph[a], self.graph[b]),
        }
        for &id in &self.outside {
            pass_through(self.graph, id);
        }
        Ok(self.outside)
    }

    fn members_of(&self, flow: FlowOp) -> Vec<NodeId> {
        self.members.iter().copied().filter(|&id| is(self.graph, id, flow)).collect()
    }

    fn replace(&mut self, test: NodeId, enters: &[NodeId]) -> Result<()> {
        let name = self.graph[test].name.clone();
        let name = name.strip_suffix("/LoopCond").unwrap_or(&name);
        let mut variables = self.variables()?;
        let [head, tail, mut body] = self.phases(test)?;
        self.carry_merge_indices(&mut variables, &mut body)?;
        let read_by = |nodes: &[NodeId]| -> Vec<Port> {
            nodes.iter().flat_map(|&id| self.graph[id].inputs.iter().copied()).collect()
        };
        let (by_head, by_tail, mut by_body) = (read_by(&head), read_by(&tail), read_by(&body));
        let read: HashSet<Port> = by_head.iter().chain(&by_tail).chain(&by_body).copied().collect();
        let captures = enters.iter().map(|id| id.output(0)).filter(|port| read.contains(port));
        let started = variables.len();
        variables.extend(captures.map(|port| Carried { port, first: port, next: port }));

        let in_head: HashSet<NodeId> = head.iter().copied().collect();
        let copied = self.copy_into_body(&head, &by_body);
        by_body.retain(|port| !copied.contains(&port.node));
        body.extend(head.iter().filter(|id| copied.contains(id)));
        let shared = distinct(by_body.into_iter().chain(by_tail).filter(|port| in_head.contains(&port.node)));

        for &id in head.iter().chain(&body) {
            pass_through(self.graph, id);
        }
        let mut controls = enters.to_vec();
        let cond = if shared.is_empty() {
            self.scope(format!("{name}/cond"), &variables, &head, &[test.output(0)])?
        } else {
            let shared = distinct(shared.into_iter().chain([test.output(0)]));
            self.rotate(name, &mut variables, &head, &mut body, &shared, std::mem::take(&mut controls))?;
            self.scope(format!("{name}/cond"), &variables, &[], &[test.output(0)])?
        };
        let nexts: Vec<Port> = variables.iter().map(|variable| variable.next).collect();
        let body = self.scope(format!("{name}/body"), &variables, &body, &nexts)?;
        let firsts: Vec<Port> = variables.iter().map(|variable| variable.first).collect();
        let attrs = Attrs::new().with("cond", cond).with("body", body).with(ONE_ELEMENT, true);
        let node = Node::new(name, "While", &firsts, attrs);
        let node = add(self.graph, Node { controls, ..node })?;

        // What a loop captures shares a variable's memory in TensorFlow, so the body sees its own assignments.
        let captured = variables[started..].iter().filter(|variable| variable.first == variable.port);
        for variable in captured {
            self.graph.node_mut(variable.port.node).op = "RefEnter".into();
        }

        let lasts: HashMap<Port, Port> = variables.iter().enumerate().map(|(k, v)| (v.port, node.output(k))).collect();
        let in_tail: HashSet<NodeId> = tail.iter().copied().collect();
        for &id in &tail {
            let after = self.graph.node_mut(id);
            substitute(&mut after.inputs, |port| lasts.get(&port));
            for control in after.controls.iter_mut().filter(|id| !in_tail.contains(id)) {
                *control = node;
            }
        }
        self.outside.extend(enters.iter().copied().chain([node]).chain(tail));
        Ok(())
    }

    /// Takes each `Enter`, and each `Merge` that starts a variable, out of the members.
    fn variables(&mut self) -> Result<Vec<Carried>> {
        let mut variables = Vec::new();
        let mut rest = Vec::new();
        for &id in self.members.iter().filter(|&&id| !is(self.graph, id, FlowOp::Enter)) {
            let node = &self.graph[id];
            let entered = |first: &Port| is(self.graph, first.node, FlowOp::Enter);
            let first = node.inputs.first().filter(|first| is(self.graph, id, FlowOp::Merge) && entered(first));
            let Some(&first) = first.filter(|first| node.inputs.iter().all(|port| port == *first)) else {
                rest.push(id);
                continue;
            };
            if let Some(&other) = node.controls.iter().find(|&&id| !is(self.graph, id, FlowOp::Enter)) {
                bail!(Graph, "{node} starts a loop variable, so it cannot wait for {}", self.graph[other]);
            }
            let next =
                self.back.get(&id).filter(|_| !self.steady.contains(&id)).map_or(id.output(0), |&(next, _)| next);
            variables.push(Carried { port: id.output(0), first, next });
        }
        self.members = rest;
        Ok(variables)
    }

    /// The members of each [`Phase`], each after its predecessors. The loop's own `Switch` nodes are bypassed.
    fn phases(&mut self, test: NodeId) -> Result<[Vec<NodeId>; 3]> {
        let mut phases: HashMap<NodeId, Phase> = HashMap::default();
        let mut gates: HashMap<NodeId, Port> = HashMap::default();
        let mut tests: HashSet<Port> = [test.output(0)].into_iter().collect();
        let mut lists = [const { Vec::new() }; 3];
        for id in self.sorted()? {
            let node = &self.graph[id];
            let flow = node.op.flow();
            let of_node = |id: &NodeId| phases.get(id).copied().unwrap_or(Phase::Head);
            let of_port = |port: &Port| match gates.contains_key(&port.node) {
                true => [Phase::Tail, Phase::Body][port.index as usize],
                false => of_node(&port.node),
            };
            let before = || node.inputs.iter().map(of_port).chain(node.controls.iter().map(of_node));
            let phase = before().max().unwrap_or(Phase::Head);
            let fits = match flow {
                Some(FlowOp::Merge) => node.inputs.iter().all(|port| of_port(port) == phase),
                Some(FlowOp::Exit) => phase == Phase::Tail,
                Some(FlowOp::NextIteration) => phase == Phase::Body,
                Some(FlowOp::LoopCond) => phase == Phase::Head,
                _ => true,
            };
            let mixed =
                phase == Phase::Body && flow != Some(FlowOp::ControlTrigger) && before().any(|p| p == Phase::Tail);
            ensure!(fits && !mixed, Graph, "{node} is on the wrong side of a Switch on {}", self.graph[test]);
            if &*node.op == "Identity" && node.inputs.first().is_some_and(|port| tests.contains(port)) {
                tests.insert(id.output(0));
            }
            let gate = flow == Some(FlowOp::Switch) && phase == Phase::Head && tests.contains(&node.inputs[1]);
            if node.inputs.iter().any(|port| gates.contains_key(&port.node)) {
                substitute(&mut self.graph.node_mut(id).inputs, |port| gates.get(&port.node));
            }
            if gate {
                gates.insert(id, self.graph[id].inputs[0]);
            } else {
                phases.insert(id, phase);
                lists[phase as usize].push(id);
            }
        }
        Ok(lists)
    }

    /// The members, each after its predecessors.
    fn sorted(&self) -> Result<Vec<NodeId>> {
        let inside: HashSet<NodeId> = self.members.iter().copied().collect();
        let inputs = self.members.iter().flat_map(|&id| self.graph[id].inputs.iter().copied());
        let params = distinct(inputs.filter(|port| !inside.contains(&port.node)));
        let mut function = self.outline(&params, &self.members, &[])?;
        function.effects = function.graph.iter().map(|(id, _)| id).collect();
        let order = function.order(|_| false)?;
        Ok(order.iter().filter_map(|id| Some(self.members[id.index().checked_sub(params.len())?])).collect())
    }

    /// The nodes of the head that the body repeats for itself: constants, and copies of those or of the variables.
    fn copy_into_body(&self, head: &[NodeId], by_body: &[Port]) -> HashSet<NodeId> {
        let mut computed = HashSet::default();
        for &id in head {
            let node = &self.graph[id];
            let reads_variable = node.inputs.iter().any(|port| self.graph[port.node].op.forwards_ref());
            let copies = matches!(&*node.op, "Const" | "RefIdentity") || (&*node.op == "Identity" && !reads_variable);
            if !copies || node.inputs.iter().any(|port| computed.contains(&port.node)) {
                computed.insert(id);
            }
        }
        let mut wanted: HashSet<NodeId> = by_body.iter().map(|port| port.node).collect();
        let mut copied = HashSet::default();
        for &id in head.iter().rev() {
            if wanted.contains(&id) && !computed.contains(&id) {
                wanted.extend(self.graph[id].inputs.iter().map(|port| port.node));
                copied.insert(id);
            }
        }
        copied
    }

    /// Adds a variable for each `value_index` that is read: it tells the first trip from the later ones.
    fn carry_merge_indices(&mut self, variables: &mut Vec<Carried>, body: &mut Vec<NodeId>) -> Result<()> {
        let starts: HashSet<NodeId> = variables.iter().map(|variable| variable.port.node).collect();
        let inputs = self.members.iter().flat_map(|&id| self.graph[id].inputs.iter().copied());
        for port in distinct(inputs.filter(|port| port.index == 1 && starts.contains(&port.node))) {
            let name = format!("{}/value_index", self.graph[port.node].name);
            let (first, next) = self.back.get(&port.node).map_or((0, 0), |&(_, at)| (1 - at as i32, at as i32));
            let first = add(self.graph, constant(name.clone(), first)?)?;
            let next = add(self.graph, constant(name, next)?)?;
            self.outside.push(first);
            body.push(next);
            variables.push(Carried { port, first: first.output(0), next: next.output(0) });
        }
        Ok(())
    }

    /// Runs the head before the loop and at the end of the body, and carries its `shared` values. So the body reads
    /// the very values that the condition saw, and the head's effects happen once a test.
    fn rotate(
        &mut self,
        name: &str,
        variables: &mut Vec<Carried>,
        head: &[NodeId],
        body: &mut Vec<NodeId>,
        shared: &[Port],
        enters: Vec<NodeId>,
    ) -> Result<()> {
        let name = format!("{name}/head");
        let attrs = Attrs::new().with("f", self.scope(name.clone(), variables, head, shared)?);
        // A trigger waits for nodes that may be dead without dying itself.
        let trigger = generated(format!("{name}/after_body"), "ControlTrigger", &[], Attrs::new());
        let trigger = add(self.graph, Node { controls: body.clone(), ..trigger })?;
        let mut call = |inputs: Vec<Port>, controls| {
            let node = generated(&*name, "StatefulPartitionedCall", &inputs, attrs.clone());
            add(self.graph, Node { controls, ..node })
        };
        let first = call(variables.iter().map(|variable| variable.first).collect(), enters)?;
        let next = call(variables.iter().map(|variable| variable.next).collect(), vec![trigger])?;
        self.outside.push(first);
        body.extend([trigger, next]);
        let carried = |(k, &port)| Carried { port, first: first.output(k), next: next.output(k) };
        variables.extend(shared.iter().enumerate().map(carried));
        Ok(())
    }

    /// A finished function of the variables.
    fn scope(&mut self, name: String, variables: &[Carried], nodes: &[NodeId], results: &[Port]) -> Result<Attr> {
        let params: Vec<Port> = variables.iter().map(|variable| variable.port).collect();
        let mut function = Function { name, ..self.outline(&params, nodes, results)? };
        function.keep_unread();
        let function = branches::build(&function, self.nesting)?;
        self.nesting.nest(Arc::new(function))
    }

    /// A copy of `nodes` that follows its parameters. What they wait for elsewhere in the frame has run already.
    fn outline(&self, params: &[Port], nodes: &[NodeId], results: &[Port]) -> Result<Function> {
        let mut function = Function::default();
        let mut given = HashMap::default();
        for &port in params {
            let source = &self.graph[port.node];
            let attrs = if source.op.forwards_ref() { Attrs::new().with(IS_REF, true) } else { Attrs::new() };
            given.insert(port, add_param(&mut function, source, port.index, attrs)?);
        }
        let ids: HashMap<NodeId, NodeId> = nodes.iter().copied().zip((params.len() as u32..).map(NodeId)).collect();
        let moved = |port: &Port| match (given.get(port), ids.get(&port.node)) {
            (Some(&param), _) => Ok(param),
            (None, Some(&node)) => Ok(Port { node, ..*port }),
            (None, None) => {
                bail!(Graph, "{} is read in a part of its loop where it has no value", self.graph[port.node])
            }
        };
        for node in nodes.iter().map(|&id| &self.graph[id]) {
            let inputs = node.inputs.iter().map(moved).collect::<Result<_>>()?;
            let controls = node.controls.iter().filter_map(|id| ids.get(id).copied()).collect();
            add(&mut function.graph, Node { inputs, controls, ..node.clone() })?;
        }
        function.results = results.iter().map(moved).collect::<Result<_>>()?;
        Ok(function)
    }
}

/// Makes an identity of a node that only marks a frame's border, keeping its name and its control edges.
fn pass_through(graph: &mut Graph, id: NodeId) {
    if matches!(graph[id].op.flow(), Some(FlowOp::Enter | FlowOp::Exit | FlowOp::NextIteration | FlowOp::LoopCond)) {
        let node = graph.node_mut(id);
        node.op = if node.op.forwards_ref() { "RefIdentity" } else { "Identity" }.into();
        node.attrs = node.attrs.get("T").map_or_else(Attrs::new, |dtype| Attrs::new().with("T", dtype.clone()));
    }
}

/// Replaces each of `ports` that has a replacement.
fn substitute<'a>(ports: &mut [Port], replacement: impl Fn(Port) -> Option<&'a Port>) {
    for port in ports {
        if let Some(&new) = replacement(*port) {
            *port = new;
        }
    }
}

/// Each value once, in the order of their first appearance.
fn distinct<T: Copy + Eq + std::hash::Hash>(values: impl Iterator<Item = T>) -> Vec<T> {
    let mut seen = HashSet::default();
    values.filter(|&value| seen.insert(value)).collect()
}
