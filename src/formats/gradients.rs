//! Gives each node whose gradient the model's author wrote the function that the file holds for it.
//!
//! A gradient that cannot be used keeps only its name, so that it matters only to training, which refuses it.

use std::sync::Arc;

use foldhash::HashMap;

use super::schema::object_graph::{CapturedTensor, ConcreteFunction};
use super::schema::{self, decode};
use base::tensor::DType;
use graph::annotations::{GRADIENT, GRADIENT_ARGS, GRADIENT_NAME, GRADIENT_RESULTS};
use graph::{Attr, Function, Graph, Node, NodeId, Port};

/// What a file says of custom gradients.
#[derive(Default)]
pub struct SavedGradients {
    /// The gradient function of each function that has one. It takes the inputs, then the outputs' gradients.
    of_functions: HashMap<String, String>,
    /// The function of each registered name. It takes the outputs' gradients, then the tensors that it captured.
    registered: HashMap<String, String>,
    traces: HashMap<String, ConcreteFunction>,
    /// The objects that are tensors inside functions, by number.
    captured: HashMap<i32, CapturedTensor>,
}

/// Reads the library's function of this name, if that can be done.
pub type Load<'a> = &'a mut dyn FnMut(&str) -> Option<Arc<Function>>;

/// The function that a node lies in.
#[derive(Clone, Copy, Default)]
pub struct Owner<'a> {
    pub name: &'a str,
    pub params: &'a [NodeId],
}

impl SavedGradients {
    /// Nothing if the library holds no gradient.
    pub fn of(library: &schema::FunctionLibrary, objects: Option<&schema::ObjectGraph>) -> Option<Self> {
        let mut saved = Self::default();
        for entry in &library.gradient {
            saved.of_functions.insert(entry.function_name.clone(), entry.gradient_func.clone());
        }
        if let Some(objects) = objects.filter(|_| !library.registered_gradients.is_empty()) {
            for entry in &library.registered_gradients {
                saved.registered.insert(entry.registered_op_type.clone(), entry.gradient_func.clone());
            }
            for entry in &objects.concrete_functions {
                saved.traces.insert(entry.key.clone(), entry.value.clone().unwrap_or_default());
            }
            for (number, object) in (0..).zip(&objects.nodes) {
                if let Some(tensor) = &object.captured_tensor {
                    saved.captured.insert(number, tensor.clone());
                }
            }
        }
        (!saved.of_functions.is_empty() || !saved.registered.is_empty()).then_some(saved)
    }

    /// Annotates the nodes of a graph.
    pub fn attach(&self, graph: &mut Graph, owner: Owner<'_>, load: Load<'_>) {
        for id in (0..graph.len() as u32).map(NodeId) {
            let node = &graph[id];
            let callee = node.functions().next().filter(|_| node.is_call());
            if node.custom_gradient().is_some() {
                if let Some(annotated) = self.with_registered(graph, id, owner, load) {
                    *graph.node_mut(id) = annotated;
                }
            } else if let Some(callee) = callee
                && let Some(name) = self.of_functions.get(&callee.name)
            {
                let (inputs, outputs) = (callee.params.len(), callee.results.len());
                let node = graph.node_mut(id);
                node.attrs.set(GRADIENT_NAME, &**name);
                if let Some(function) = load(name) {
                    annotate(node, function, 0..inputs + outputs, 0..inputs);
                }
            }
        }
    }

    /// The node with its registered gradient. `tf.custom_gradient` puts that on an `IdentityN`, which gains an input for
    /// each captured tensor, so that whatever copies or prunes the graph keeps them.
    fn with_registered(&self, graph: &Graph, id: NodeId, owner: Owner<'_>, load: Load<'_>) -> Option<Node> {
        let mut node = graph[id].clone();
        // An op's name means that op's rule.
        let name = self.registered.get(node.custom_gradient().filter(|name| ops::signature(name).is_none())?)?;
        let trace = self.traces.get(name)?;
        let function = load(name)?;
        let own = node.inputs.len();
        let seeds = function.params.len().checked_sub(trace.bound_inputs.len())?;
        let results = given_gradients(&decode(&trace.output_signature).ok()?, own)?;
        for (&object, &param) in trace.bound_inputs.iter().zip(&function.params[seeds..]) {
            // A closure can capture a tensor that is made later, and may depend on this node.
            let port = self.capture(graph, owner, object).filter(|port| port.node < id)?;
            let dtype: DType = match function.graph[param].attrs.get("T")? {
                &Attr::Type(dtype) if &*node.op == "IdentityN" => dtype,
                _ => return None,
            };
            let Attr::List(mut dtypes) = node.attrs.remove("T")? else { return None };
            dtypes.push(dtype.into());
            node.attrs.set("T", dtypes);
            node.inputs.push(port);
        }
        let all = node.inputs.len();
        annotate(&mut node, function, (all..all + seeds).chain(own..all), results);
        Some(node)
    }

    /// The tensor of `graph` that an object stands for: one of its own, or the parameter that receives the object.
    fn capture(&self, graph: &Graph, owner: Owner<'_>, object: i32) -> Option<Port> {
        if let Some(tensor) = self.captured.get(&object) {
            return graph.find_port(&tensor.name).filter(|_| tensor.concrete_function == owner.name);
        }
        let bound = self.traces.get(owner.name)?.bound_inputs.iter().rev();
        let (_, param) = bound.zip(owner.params.iter().rev()).find(|(bound, _)| **bound == object)?;
        Some(param.output(0))
    }
}

/// Which of a node's inputs a traced function gives a gradient for, as a plain tensor. It gave `None` for the others.
fn given_gradients(returned: &schema::StructuredValue, inputs: usize) -> Option<Vec<usize>> {
    let Some(sequence) = returned.list_value.as_ref().or(returned.tuple_value.as_ref()) else {
        return (returned.tensor_spec_value.is_some() && inputs == 1).then(|| vec![0]);
    };
    let items = &sequence.values;
    let is_plain = items.iter().all(|item| item.none_value.is_some() || item.tensor_spec_value.is_some());
    (is_plain && items.len() == inputs).then(|| (0..inputs).filter(|&k| items[k].none_value.is_none()).collect())
}

fn annotate(
    node: &mut Node,
    function: Arc<Function>,
    args: impl Iterator<Item = usize>,
    results: impl IntoIterator<Item = usize>,
) {
    let int = |position: usize| Attr::Int(position as i64);
    node.attrs.set(GRADIENT, function);
    node.attrs.set(GRADIENT_ARGS, Attr::List(args.map(int).collect()));
    node.attrs.set(GRADIENT_RESULTS, Attr::List(results.into_iter().map(int).collect()));
}
