//! The types of a graph's nodes, worked out on demand and kept.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::{Type, onnx, rules, signature, symbolic};
use base::error::Result;
use base::limits;
use base::tensor::PartialShape;
use graph::{Attr, Attrs, FlowOp, Function, Graph, Node, NodeId, Port};
use ops::OpInfo;

/// How many levels of scopes below a node are looked into, at about 4 KiB of stack each. Deeper types are left open.
const MOST_NESTING: usize = 24;

type OutputTypes = Arc<[Type]>;

/// The types of one graph. Each call must pass that graph, which may have grown since the last.
#[derive(Clone, Default)]
pub struct Types {
    table: TypeTable,
    memo: Memo,
}

impl Types {
    /// For a graph of which nothing is known yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// For the graph of `function`, called with arguments of these types. A loop's body sees the types of the loop's
    /// outputs, which hold on every trip.
    pub fn of_function(function: &Function, args: &[Type]) -> Self {
        Self { table: TypeTable::of_function(function, args), memo: Memo::default() }
    }

    /// The type of a tensor.
    pub fn get(&mut self, graph: &Graph, port: Port) -> Type {
        self.table.fill(graph, port.node, &mut self.memo);
        self.table.port(graph, port)
    }

    /// The type of each output of a node. An op that the library lacks has none.
    pub fn outputs(&mut self, graph: &Graph, node: NodeId) -> Arc<[Type]> {
        self.table.fill(graph, node, &mut self.memo);
        self.table.get(graph, node).cloned().unwrap_or_default()
    }

    /// The types of the parameters of an ONNX node's body, on any trip.
    pub(crate) fn of_body(&mut self, node: &Node, inputs: &[Type]) -> Vec<Type> {
        onnx::body_types(&mut self.memo, node, inputs).map(|(params, _)| params).unwrap_or_default()
    }

    /// The outputs of a node that is in no graph yet. It fails if no run could succeed on such inputs.
    pub(crate) fn check(&mut self, op: &'static OpInfo, node: &Node, inputs: &[Type]) -> Result<OutputTypes> {
        self.memo.node(op, node, inputs)
    }

    /// Notes the outputs of a node that was just added.
    pub(crate) fn set(&mut self, graph: &Graph, node: NodeId, outputs: OutputTypes) {
        self.table.set(graph, node, outputs);
    }

    /// Forgets all but the first `len` nodes.
    pub(crate) fn truncate(&mut self, len: usize) {
        self.table.0.truncate(len);
    }
}

/// Each entry holds its node, so that it is seen to be stale when the graph has another there.
#[derive(Clone, Default)]
struct TypeTable(Vec<Option<(Arc<Node>, OutputTypes)>>);

fn is_back_edge(graph: &Graph, port: Port) -> bool {
    graph[port.node].op.flow() == Some(FlowOp::NextIteration)
}

impl TypeTable {
    fn of_function(function: &Function, args: &[Type]) -> Self {
        let mut table = Self::default();
        for (&param, arg) in function.params.iter().zip(args) {
            table.set(&function.graph, param, [arg.clone()].into());
        }
        table
    }

    fn get(&self, graph: &Graph, id: NodeId) -> Option<&OutputTypes> {
        let (node, outputs) = self.0.get(id.index())?.as_ref()?;
        Arc::ptr_eq(node, graph.shared(id)).then_some(outputs)
    }

    fn port(&self, graph: &Graph, port: Port) -> Type {
        self.get(graph, port.node).and_then(|outputs| outputs.get(port.index as usize)).cloned().unwrap_or_default()
    }

    fn set(&mut self, graph: &Graph, id: NodeId, outputs: OutputTypes) {
        self.0.resize(self.0.len().max(id.index() + 1), None);
        self.0[id.index()] = Some((graph.shared(id).clone(), outputs));
    }

    /// Works out a node and its ancestors. A loop's `Merge` is first assumed to keep the type that it enters with; if
    /// its back edge proves that wrong, the work is done again on less.
    fn fill(&mut self, graph: &Graph, root: NodeId, memo: &mut Memo) {
        if self.get(graph, root).is_some() {
            return;
        }
        let mut returning = HashMap::<NodeId, Type>::default();
        for round in 0.. {
            let mut done = Vec::new();
            let mut widened = false;
            self.walk(graph, root, &returning, round >= rules::MOST_ROUNDS, memo, &mut done);
            let mut checked = 0;
            while let Some(&id) = done.get(checked) {
                checked += 1;
                for &back in graph[id].inputs.iter().filter(|&&port| is_back_edge(graph, port)) {
                    self.walk(graph, back.node, &returning, round >= rules::MOST_ROUNDS, memo, &mut done);
                    let assumed = self.port(graph, id.output(0));
                    let wider = assumed.join(&self.port(graph, back));
                    if wider != assumed {
                        returning.insert(id, wider);
                        widened = true;
                    }
                }
            }
            if !widened || round >= rules::MOST_ROUNDS {
                return;
            }
            for id in done {
                self.0[id.index()] = None;
            }
        }
    }

    /// One pass over the ancestors that have no entry, which it appends to `done`. It follows no back edge.
    fn walk(
        &mut self,
        graph: &Graph,
        root: NodeId,
        returning: &HashMap<NodeId, Type>,
        give_up: bool,
        memo: &mut Memo,
        done: &mut Vec<NodeId>,
    ) {
        let mut pending = vec![(root, false)];
        while let Some((id, ready)) = pending.pop() {
            let node = &graph[id];
            let forward = node.inputs.iter().filter(|&&port| !is_back_edge(graph, port));
            if ready {
                let mut inputs: SmallVec<[Type; 3]> = forward.map(|&port| self.port(graph, port)).collect();
                if let (true, Some(first)) = (inputs.len() < node.inputs.len(), inputs.first()) {
                    let assumed = returning.get(&id).cloned().unwrap_or_else(|| first.varying());
                    inputs.push(if give_up { rules::widest(&assumed) } else { assumed });
                }
                let outputs = match node.op.onnx().and_then(ops::onnx::find) {
                    Some(entry) => {
                        let constants = Vec::from_iter(node.inputs.iter().map(|port| graph[port.node].constant()));
                        onnx::outputs(memo, &entry.op, node, &inputs, &constants).into()
                    }
                    None => memo.lenient(node, &inputs),
                };
                self.set(graph, id, outputs);
                done.push(id);
            } else if self.get(graph, id).is_none() {
                // The empty entry ends a cycle, which a malformed graph may have.
                self.set(graph, id, OutputTypes::default());
                pending.push((id, true));
                pending.extend(forward.map(|port| (port.node, false)));
            }
        }
    }
}

/// Earlier answers, by what they depend on.
#[derive(Clone, Default)]
struct Memo {
    ops: HashMap<u64, Arc<Answer>>,
    /// Each entry holds its function, whose address is the key.
    calls: HashMap<(usize, Vec<Type>), (Arc<Function>, OutputTypes)>,
    nesting: usize,
    /// The nodes of functions that were visited for the outermost node.
    work: usize,
}

struct Answer {
    op: &'static OpInfo,
    attrs: Attrs,
    inputs: Vec<Type>,
    outputs: OutputTypes,
}

const MOST_ANSWERS: usize = 1 << 12;

impl Memo {
    fn node(&mut self, op: &'static OpInfo, node: &Node, inputs: &[Type]) -> Result<OutputTypes> {
        if let ("Const", Some(Attr::Tensor(value))) = (op.signature.name, node.attrs.get("value")) {
            return Ok([Type::of(value)].into());
        }
        if node.op.onnx().is_some() {
            return Ok(onnx::outputs(self, op, node, inputs, &[]).into());
        }
        let mut hasher = self.ops.hasher().build_hasher();
        (op.signature.name, inputs).hash(&mut hasher);
        node.attrs.hash(&mut hasher);
        let key = hasher.finish();
        let is_plain = node.functions().next().is_none();
        let fits = |known: &&Arc<Answer>| {
            is_plain && std::ptr::eq(known.op, op) && known.inputs == inputs && known.attrs == node.attrs
        };
        if let Some(known) = self.ops.get(&key).filter(fits) {
            return Ok(known.outputs.clone());
        }
        op.signature.check_input_count(inputs.len())?;
        let mut outputs = signature::declared(&op.signature, &node.attrs, inputs)?;
        if !rules::apply(self, op, node, inputs, &mut outputs)? {
            signature::arguments(&op.signature, &node.attrs, inputs.len())?;
            symbolic::refine(op, node, inputs, &[], &mut outputs)?;
        }
        let outputs = OutputTypes::from(outputs);
        if is_plain {
            if self.ops.len() >= MOST_ANSWERS {
                self.ops.clear();
            }
            let answer = Answer { op, attrs: node.attrs.clone(), inputs: inputs.into(), outputs: outputs.clone() };
            self.ops.insert(key, Arc::new(answer));
        }
        Ok(outputs)
    }

    /// The outputs of a node that is in a graph already, where a fault only means that less is known.
    fn lenient(&mut self, node: &Node, inputs: &[Type]) -> OutputTypes {
        if let Some(outputs) = rules::frame(node, inputs) {
            return outputs.into();
        }
        let Some(op) = ops::find(&node.op) else { return OutputTypes::default() };
        let outputs = self
            .node(op, node, inputs)
            .unwrap_or_else(|_| signature::declared(&op.signature, &node.attrs, inputs).unwrap_or_default().into());
        let Some(Attr::List(recorded)) = node.attrs.get("_output_shapes") else { return outputs };
        let mut outputs = outputs.to_vec();
        for (output, recorded) in outputs.iter_mut().zip(recorded) {
            if let (Attr::Shape(shape), true) = (recorded, output.shape == PartialShape::unknown()) {
                output.shape = shape.clone();
            }
        }
        outputs.into()
    }
}

impl rules::CalleeTypes for Memo {
    fn call(&mut self, function: &Arc<Function>, args: &[Type]) -> OutputTypes {
        let key = (Arc::as_ptr(function).addr(), args.to_vec());
        if let Some((_, known)) = self.calls.get(&key) {
            return known.clone();
        }
        self.work = if self.nesting == 0 { 0 } else { self.work + function.graph.len() };
        if self.nesting > MOST_NESTING || self.work > limits::Limit::Nodes.now() {
            return vec![Type::default(); function.results.len()].into();
        }
        let graph = &function.graph;
        let mut table = TypeTable::of_function(function, args);
        self.nesting += 1;
        for port in &function.results {
            table.fill(graph, port.node, self);
        }
        self.nesting -= 1;
        let results: OutputTypes = function.results.iter().map(|&port| table.port(graph, port)).collect();
        if self.calls.len() >= MOST_ANSWERS {
            self.calls.clear();
        }
        self.calls.insert(key, (function.clone(), results.clone()));
        results
    }
}
