//! The handle of a tensor.

use crate::state::Serial;
use graph::Port;

/// A tensor of a graph or of an open block. Output 0 also stands for its node, even one that has no outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value {
    pub(crate) serial: Serial,
    pub(crate) port: Port,
}

impl Value {
    /// Where it is in its own graph.
    pub fn port(self) -> Port {
        self.port
    }

    /// Another output of the same node.
    #[must_use]
    pub fn output(self, index: usize) -> Self {
        Self { port: self.port.node.output(index), ..self }
    }
}
