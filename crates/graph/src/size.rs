//! How large a graph is with its functions inlined.

use std::sync::Arc;

use foldhash::HashMap;

use super::{Function, Graph, NodeId};
use base::error::Result;
use base::limits::Limit;

#[derive(Clone, Copy)]
struct Size {
    nodes: usize,
    /// How deep functions nest inside.
    height: usize,
}

impl Graph {
    /// Fails if inlining would pass [`Limit::Nodes`] or [`Limit::Nesting`]. It visits each function once.
    #[doc(hidden)]
    pub fn check_size(&self) -> Result<()> {
        measure(self, &|_| true, 0, &mut HashMap::default()).map(drop)
    }
}

impl Function {
    /// The count of the nodes that it needs, with their functions inlined. It fails as [`Graph::check_size`] does.
    #[doc(hidden)]
    pub fn inlined_size(&self) -> Result<usize> {
        let needed = self.needed();
        measure(&self.graph, &|id| needed[id.index()], 0, &mut HashMap::default()).map(|size| size.nodes)
    }
}

fn measure(
    graph: &Graph,
    counts: &dyn Fn(NodeId) -> bool,
    depth: usize,
    known: &mut HashMap<*const Function, Size>,
) -> Result<Size> {
    let mut size = Size { nodes: 0, height: 0 };
    for (_, node) in graph.iter().filter(|&(id, _)| counts(id)) {
        size.nodes = size.nodes.saturating_add(1);
        for function in node.functions() {
            let height = known.get(&Arc::as_ptr(function)).map_or(0, |inner| inner.height);
            Limit::Nesting.check(depth + 1 + height, node)?;
            let inner = match known.get(&Arc::as_ptr(function)) {
                Some(&inner) => inner,
                None => measure(&function.graph, &|_| true, depth + 1, known)?,
            };
            known.insert(Arc::as_ptr(function), inner);
            size = Size { nodes: size.nodes.saturating_add(inner.nodes), height: size.height.max(inner.height + 1) };
        }
    }
    Limit::Nodes.check(size.nodes, "with its functions inlined, the graph").map(|()| size)
}
