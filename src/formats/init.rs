//! A SavedModel's init op: which of its parts the library runs, and which a saved copy must still run.

use base::error::{Result, bail, choices};
use foldhash::HashSet;
use graph::{Graph, Node, NodeId, with_nested};
use ops::tables::TableDecl;

use super::loaded::Loaded;
use super::tables;
use super::wiring::forward_order;

/// The ops that `init` groups.
fn parts(graph: &Graph, init: &[NodeId]) -> Vec<NodeId> {
    let mut pending = init.to_vec();
    let mut seen = HashSet::default();
    let mut parts = Vec::new();
    while let Some(id) = pending.pop() {
        if !seen.insert(id) {
            continue;
        }
        if &*graph[id].op == "NoOp" {
            pending.extend(&graph[id].controls);
        } else {
            parts.push(id);
        }
    }
    parts
}

/// The parts of `init` without those that ran at import and worked on variables. A save holds what those left, and a
/// second run could change it. One that reads the path of an asset stays, because the path is the loader's to give,
/// and so does one that fills a static table.
pub fn still_due(graph: &Graph, init: &[NodeId], assets: &[NodeId]) -> Result<Vec<NodeId>> {
    let mut parts = parts(graph, init);
    let needed = graph.ancestors(parts.iter().copied(), |_, _| false);
    let pruned = graph.pruned(&parts)?;
    let missing = ops::missing(&pruned);
    let mut uses_variable = vec![false; graph.len()];
    let mut needs_loader = vec![false; graph.len()];
    for id in assets {
        needs_loader[id.index()] = true;
    }
    for id in forward_order(graph)?.into_iter().filter(|id| needed[id.index()]) {
        for node in with_nested([&graph[id]]) {
            let is_saved_table = tables::parts(node).is_some();
            uses_variable[id.index()] |= node.is_variable() || is_saved_table;
            needs_loader[id.index()] |=
                missing.contains_key(&*node.op) || TableDecl::is_declared_by(node) && !is_saved_table;
        }
        for before in graph[id].predecessors() {
            uses_variable[id.index()] |= uses_variable[before.index()];
            needs_loader[id.index()] |= needs_loader[before.index()];
        }
    }
    parts.retain(|id| needs_loader[id.index()] || !uses_variable[id.index()]);
    Ok(parts)
}

impl Loaded {
    /// The ops that the init op groups, without those that need an op which the library lacks. Those set up other
    /// resources, and matter only to a plan that uses one.
    pub(super) fn runnable_init(&self) -> Result<Vec<NodeId>> {
        let parts = parts(&self.graph, &self.init);
        if parts.is_empty() || ops::missing(&self.graph.pruned(&parts)?).is_empty() {
            return Ok(parts);
        }
        let restored: HashSet<_> = self.variables.iter().map(|(key, _)| &**key).collect();
        let mut runnable = Vec::new();
        let mut lacking = Vec::new();
        for part in parts {
            let is_runnable = ops::missing(&self.graph.pruned(&[part])?).is_empty();
            if is_runnable {
                runnable.push(part);
            } else {
                lacking.push(part);
            }
        }
        let run: HashSet<_> = runnable.iter().collect();
        let needed = self.graph.ancestors(lacking.iter().copied(), |port, _| run.contains(&port.node));
        let is_saved = |node: &Node| node.is_variable() && restored.contains(&*node.variable_key());
        let may_write = |node: &Node| {
            let mut saved = node.inputs.iter().map(|port| &self.graph[port.node]).filter(|input| is_saved(input));
            saved.any(|variable| !reads(node, variable)) || with_nested([node]).skip(1).any(is_saved)
        };
        if self.graph.iter().any(|(id, node)| needed[id.index()] && may_write(node)) {
            let missing = choices(ops::missing(&self.graph.pruned(&lacking)?).keys());
            bail!(Unsupported, "it works on saved variables with ops that the library lacks: {missing}");
        }
        Ok(runnable)
    }
}

/// Whether all that a node does with a variable among its inputs is to read it.
fn reads(node: &Node, variable: &Node) -> bool {
    &*node.op == if &*variable.op == "VarHandleOp" { "ReadVariableOp" } else { "Identity" }
}
