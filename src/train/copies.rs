//! Follows a tensor back through the identities and loops that pass it on unchanged.

use foldhash::HashMap;

use graph::{Attr, Function, Graph, Node, Port};

/// The input that a node gives unchanged as this output, if there is one.
pub fn passed_on(node: &Node, output: usize) -> Option<usize> {
    Copies::default().passed_on(node, output)
}

/// The tensor that `port` is a mere copy of.
pub fn origin(graph: &Graph, port: Port) -> Port {
    Copies::default().origin(graph, port)
}

/// Whether a loop's body hands variable `k` back as it got it.
pub fn is_invariant(body: &Function, k: usize) -> bool {
    Copies::default().is_invariant(body, k)
}

/// Follows copies through loops. It keeps its answer for each variable of a body, since many loops may share one.
#[derive(Default)]
struct Copies(HashMap<(*const Function, usize), bool>);

impl Copies {
    fn passed_on(&mut self, node: &Node, output: usize) -> Option<usize> {
        let is_same = match &*node.op {
            "Identity" | "RefIdentity" | "IdentityN" => true,
            "While" | "StatelessWhile" => {
                matches!(node.attrs.get("body"), Some(Attr::Func(body)) if self.is_invariant(body, output))
            }
            _ => false,
        };
        (is_same && output < node.inputs.len() && node.custom_gradient().is_none()).then_some(output)
    }

    fn origin(&mut self, graph: &Graph, mut port: Port) -> Port {
        // The bound ends a cycle, which a malformed file may have.
        for _ in 0..graph.len() {
            let Some(input) = self.passed_on(&graph[port.node], port.index as usize) else { break };
            port = graph[port.node].inputs[input];
        }
        port
    }

    fn is_invariant(&mut self, body: &Function, k: usize) -> bool {
        let key = (std::ptr::from_ref(body), k);
        if let Some(&known) = self.0.get(&key) {
            return known;
        }
        let ends = body.results.get(k).zip(body.params.get(k));
        let is_invariant = ends.is_some_and(|(&result, param)| self.origin(&body.graph, result) == param.output(0));
        self.0.insert(key, is_invariant);
        is_invariant
    }
}
