//! Tells a stream's state from what training has learnt, by following the data to and from the gradients.

use super::Item;
use graph::{Function, Node, NodeId, with_nested};

/// What a variable that a function both reads and writes is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VariableRole {
    /// The model's memory of the sequence so far. In a function that does not train, every such variable is.
    Stream,
    /// A weight, or an optimiser's slot: its new value comes from a gradient.
    Trained,
    /// A count of steps or a statistic that a training step keeps, and that its model does not read.
    Bookkeeping,
}

/// What a value comes from.
#[derive(Clone, Copy, Default)]
pub(super) struct Upstream {
    pub gradient: bool,
    pub feed: bool,
}

/// What a value goes into.
#[derive(Clone, Copy, Default)]
pub(super) struct Downstream {
    pub gradient: bool,
    pub fetch: bool,
}

impl std::ops::BitOrAssign for Upstream {
    fn bitor_assign(&mut self, other: Self) {
        self.gradient |= other.gradient;
        self.feed |= other.feed;
    }
}

impl std::ops::BitOrAssign for Downstream {
    fn bitor_assign(&mut self, other: Self) {
        self.gradient |= other.gradient;
        self.fetch |= other.fetch;
    }
}

/// Where one node lies in the flow of data.
#[derive(Clone, Copy, Default)]
pub(super) struct FlowPosition {
    pub upstream: Upstream,
    pub downstream: Downstream,
    pub is_optimiser: bool,
    /// A loop or a branch only passes variables on. The nodes inside it read and write them.
    pub touches_variables: bool,
    /// What the results of its functions come from.
    pub returned: Upstream,
}

/// How the nodes have used one variable.
#[derive(Clone, Copy, Default)]
pub(super) struct VariableUsage {
    written_from: Upstream,
    read_for: Downstream,
    is_optimised: bool,
}

impl VariableUsage {
    /// A weight ends the trail of a gradient: the state that a model computes from it is not trained.
    pub fn read(&mut self, by: &mut FlowPosition, is_trainable: impl FnOnce() -> bool) {
        if by.touches_variables {
            self.read_for |= by.downstream;
            by.upstream.feed |= self.written_from.feed;
            by.upstream.gradient |= self.written_from.gradient && !self.is_optimised && !is_trainable();
        }
    }

    pub fn write(&mut self, by: &FlowPosition) {
        if by.touches_variables {
            self.written_from |= by.upstream;
            self.is_optimised |= by.is_optimiser;
        }
    }

    /// Whether this use makes the function a training step.
    pub fn trains(&self, is_trainable: impl FnOnce() -> bool) -> bool {
        self.is_optimised || self.written_from.gradient && is_trainable()
    }

    /// Its role in a training step.
    pub fn role(&self) -> VariableRole {
        if self.is_optimised || self.written_from.gradient {
            VariableRole::Trained
        } else if self.read_for.gradient || self.read_for.fetch && self.written_from.feed {
            VariableRole::Stream
        } else {
            VariableRole::Bookkeeping
        }
    }
}

fn is_optimiser(node: &Node) -> bool {
    crate::find(&node.op).is_some_and(|op| op.is_optimiser)
}

/// Whether a function may train at all.
pub(super) fn may_train(function: &Function) -> bool {
    function.graph.all_nodes().any(|node| node.is_gradient() || is_optimiser(node))
}

/// The positions of one function's nodes.
pub(super) struct Trail<'a> {
    function: &'a Function,
    caller: FlowPosition,
    upstream: Vec<Upstream>,
    downstream: Vec<Downstream>,
}

impl<'a> Trail<'a> {
    /// `order` has each node after its inputs. Each parameter and result is taken to lie where the caller does.
    pub fn new(function: &'a Function, order: &[NodeId], caller: FlowPosition) -> Self {
        let mut upstream = vec![Upstream::default(); function.graph.len()];
        for param in &function.params {
            upstream[param.index()] = caller.upstream;
        }
        let mut downstream = vec![Downstream::default(); function.graph.len()];
        for result in &function.results {
            downstream[result.node.index()] = caller.downstream;
        }
        for &id in order.iter().rev() {
            let node = &function.graph[id];
            downstream[id.index()].gradient |= node.is_gradient();
            let mut own = downstream[id.index()];
            own.gradient |= with_nested([node]).any(Node::is_gradient);
            for input in &node.inputs {
                downstream[input.node.index()] |= own;
            }
        }
        Self { function, caller, upstream, downstream }
    }

    /// The position of a node whose inputs have been recorded, before it reads any variable.
    pub fn position(&self, id: NodeId, inputs: &[Item]) -> FlowPosition {
        let node = &self.function.graph[id];
        let mut upstream = Upstream { gradient: node.is_gradient(), feed: false };
        for (port, input) in node.inputs.iter().zip(inputs) {
            if !matches!(input, Item::Handle(_) | Item::Ref(..)) {
                upstream |= self.upstream[port.node.index()];
            }
        }
        FlowPosition {
            upstream,
            downstream: self.downstream[id.index()],
            is_optimiser: is_optimiser(node),
            touches_variables: node.functions().next().is_none(),
            returned: Upstream::default(),
        }
    }

    pub fn record(&mut self, id: NodeId, position: FlowPosition) {
        self.upstream[id.index()] = position.upstream;
        self.upstream[id.index()] |= position.returned;
    }

    /// The caller's position once the function has run.
    pub fn caller(&self) -> FlowPosition {
        let mut caller = self.caller;
        for result in &self.function.results {
            caller.returned |= self.upstream[result.node.index()];
        }
        caller
    }
}
