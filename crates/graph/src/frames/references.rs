//! Finds the loop variables that refer to one variable on every trip.

use foldhash::HashSet;

use crate::{FlowOp, Graph, NodeId};

/// Whether the reference `next`, which a trip gives to `merge`, is the one that `merge` gave to the trip. Writes,
/// branches and inner loops may lie between.
pub(super) fn comes_back(graph: &Graph, merge: NodeId, next: NodeId) -> bool {
    let mut seen: HashSet<NodeId> = [merge].into_iter().collect();
    let mut pending = vec![next];
    while let Some(id) = pending.pop() {
        if !seen.insert(id) {
            continue;
        }
        let node = &graph[id];
        if node.op.ref_output().is_none() || node.inputs.is_empty() {
            return false;
        }
        let sources = if node.op.flow() == Some(FlowOp::Merge) { &node.inputs[..] } else { &node.inputs[..1] };
        pending.extend(sources.iter().map(|port| port.node));
    }
    true
}
