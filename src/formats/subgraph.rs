//! Copies nodes from one graph to another.

use crate::error::Result;
use crate::graph::{Graph, NodeId, Port};

/// Appends the nodes that `keep` accepts, and gives where each is in `target`. It must accept the inputs of those that
/// it accepts; control edges from the others are left out.
pub fn copy_nodes(target: &mut Graph, source: &Graph, keep: impl Fn(NodeId) -> bool) -> Result<Vec<Option<NodeId>>> {
    let mut free = (target.len() as u32..).map(NodeId);
    let ids: Vec<_> = source.iter().map(|(id, _)| if keep(id) { free.next() } else { None }).collect();
    for (_, node) in source.iter().filter(|(id, _)| ids[id.index()].is_some()) {
        let mut node = node.clone();
        node.inputs =
            node.inputs.iter().filter_map(|port| Some(Port { node: ids[port.node.index()]?, ..*port })).collect();
        node.controls = node.controls.iter().filter_map(|id| ids[id.index()]).collect();
        target.add(node)?;
    }
    Ok(ids)
}

/// The part of a graph that `roots` need.
pub fn prune(graph: &Graph, roots: &[NodeId]) -> Result<Graph> {
    let needed = graph.ancestors(roots.iter().copied(), |_, _| false);
    let mut pruned = Graph::default();
    copy_nodes(&mut pruned, graph, |id| needed[id.index()])?;
    Ok(pruned)
}
