//! Scopes: closed graphs with parameters and results.

use foldhash::HashMap;

use super::{Attrs, Graph, Node, NodeId, Port};
use base::error::{Result, bail};
use base::sort::ColdSort;

/// A loop's condition or body, a branch, a callee, or all that a plan computes. It reads nothing but its parameters.
///
/// `While` takes `cond` and `body`, which both receive every input. `If` and `Case` pass on the inputs after the first.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Function {
    /// Its name, for messages and files. It need not be unique.
    pub name: String,
    /// Its nodes.
    pub graph: Graph,
    /// The [`Function::PARAM`] nodes that receive the arguments, in order.
    pub params: Vec<NodeId>,
    /// What it returns.
    pub results: Vec<Port>,
    /// The nodes that run for their effects, whether or not a result needs them.
    pub effects: Vec<NodeId>,
}

impl Function {
    /// The op of a parameter. Its attribute `T` is the dtype, where that is known.
    pub const PARAM: &str = "_Arg";

    /// Appends a parameter.
    pub fn add_param(&mut self, name: &str, attrs: Attrs) -> Result<Port> {
        let id = self.graph.add(Node::new(name, Self::PARAM, &[], attrs))?;
        self.params.push(id);
        Ok(id.output(0))
    }

    /// The part of `graph` that computes `fetches` and runs `targets`, as a function of `feeds`.
    pub fn extract(graph: &Graph, feeds: &[Port], fetches: &[Port], targets: &[NodeId]) -> Result<Self> {
        let mut function = Self::default();
        let mut fed = HashMap::default();
        for &port in feeds {
            let mut name = graph.port_name(port);
            if fed.contains_key(&port) {
                bail!(InvalidArgument, "\"{name}\" is fed twice");
            }
            let own_name = graph[port.node].tensor_name(port.index as usize);
            // A placeholder that is fed is left out, so its name is free.
            while graph.find(&name).is_some_and(|id| id != port.node || !graph[id].is_placeholder())
                || function.graph.find(&name).is_some()
            {
                name.push('\'');
            }
            let param = Node {
                tensor_names: own_name.cloned().into_iter().collect(),
                ..Node::new(name, Self::PARAM, &[], Attrs::new())
            };
            let param = function.graph.add(param)?;
            function.params.push(param);
            fed.insert(port, param.output(0));
        }
        // A placeholder that is fed has nothing left to run, so an edge that only waits for it is dropped.
        let replaced = |id: NodeId| fed.contains_key(&id.output(0)) && graph[id].is_placeholder();
        let targets = targets.iter().copied().filter(|&id| !replaced(id));
        let roots = fetches.iter().filter(|port| !fed.contains_key(port)).map(|port| port.node).chain(targets.clone());
        let cut = |port: Port, control| if control { replaced(port.node) } else { fed.contains_key(&port) };
        let needed = graph.ancestors(roots, cut);

        let mut next = function.graph.len() as u32;
        let mut number = |&kept: &bool| {
            next += u32::from(kept);
            NodeId(next.wrapping_sub(1))
        };
        let ids: Vec<NodeId> = needed.iter().map(&mut number).collect();
        let moved = |port: &Port| fed.get(port).copied().unwrap_or(Port { node: ids[port.node.index()], ..*port });
        for (_, node) in graph.iter().filter(|(id, _)| needed[id.index()]) {
            let controls = node.controls.iter().filter(|&&id| !replaced(id)).map(|id| ids[id.index()]).collect();
            function.graph.add(Node { inputs: node.inputs.iter().map(moved).collect(), controls, ..node.clone() })?;
        }
        function.results = fetches.iter().map(moved).collect();
        function.effects = targets.map(|id| ids[id.index()]).collect();
        Ok(function)
    }

    /// A function of the nodes of `source` that `keep` accepts, which must include the parameters and the results.
    #[doc(hidden)]
    pub fn of_part(
        name: String,
        source: &Graph,
        keep: impl Fn(NodeId) -> bool,
        params: &[NodeId],
        results: &[Port],
        effects: &[NodeId],
    ) -> Result<Self> {
        let mut graph = Graph::default();
        let ids = graph.append(source, keep)?;
        let moved = |nodes: &[NodeId]| nodes.iter().filter_map(|id| ids[id.index()]).collect();
        let results = results.iter().filter_map(|port| Some(Port { node: ids[port.node.index()]?, ..*port })).collect();
        Ok(Self { name, graph, params: moved(params), results, effects: moved(effects) })
    }

    /// A copy with only its parameters and the nodes that it needs.
    #[doc(hidden)]
    pub fn pruned(&self) -> Result<Self> {
        let mut needed = self.needed();
        self.params.iter().for_each(|id| needed[id.index()] = true);
        let keep = |id: NodeId| needed[id.index()];
        Self::of_part(self.name.clone(), &self.graph, keep, &self.params, &self.results, &self.effects)
    }

    /// Lists as effects the nodes that nothing waits for, so that every node runs.
    #[doc(hidden)]
    pub fn keep_unread(&mut self) {
        let mut read = vec![false; self.graph.len()];
        let edges = self.graph.iter().flat_map(|(_, node)| node.predecessors());
        for id in edges.chain(self.results.iter().map(|port| port.node)).chain(self.params.iter().copied()) {
            read[id.index()] = true;
        }
        self.effects.extend(self.graph.iter().map(|(id, _)| id).filter(|id| !read[id.index()]));
        self.effects.cold_sort();
        self.effects.dedup();
    }

    /// For each node, whether the results or the effects need it.
    pub fn needed(&self) -> Vec<bool> {
        let roots = self.results.iter().map(|port| port.node).chain(self.effects.iter().copied());
        self.graph.ancestors(roots, |_, _| false)
    }

    /// The needed nodes, each after its predecessors. A node that is `late` waits until no other can run.
    pub fn order(&self, late: impl Fn(&Node) -> bool) -> Result<Vec<NodeId>> {
        use std::cmp::Reverse;
        let (graph, needed) = (&self.graph, self.needed());
        let mut waiting = vec![0u32; graph.len()];
        let mut successors = vec![smallvec::SmallVec::<[NodeId; 4]>::new(); graph.len()];
        let mut ready = std::collections::BinaryHeap::new();
        for (id, node) in graph.iter().filter(|(id, _)| needed[id.index()]) {
            for before in node.predecessors() {
                successors[before.index()].push(id);
                waiting[id.index()] += 1;
            }
            if waiting[id.index()] == 0 {
                ready.push(Reverse((late(node), id)));
            }
        }
        let mut order = Vec::new();
        while let Some(Reverse((_, id))) = ready.pop() {
            order.push(id);
            for &next in &successors[id.index()] {
                waiting[next.index()] -= 1;
                if waiting[next.index()] == 0 {
                    ready.push(Reverse((late(&graph[next]), next)));
                }
            }
        }
        let Some((mut stuck, _)) = graph.iter().find(|(id, _)| waiting[id.index()] > 0) else { return Ok(order) };
        // Walking back through waiting nodes ends on the cycle, not on something that merely follows it.
        let mut seen = vec![false; graph.len()];
        while !std::mem::replace(&mut seen[stuck.index()], true) {
            stuck = graph[stuck].predecessors().find(|id| waiting[id.index()] > 0).unwrap_or(stuck);
        }
        bail!(Graph, "{} depends on itself, outside any loop", graph[stuck])
    }
}
