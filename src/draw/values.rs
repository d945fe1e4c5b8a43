//! Runs a function once, to learn the values of its tensors.

use std::sync::Arc;

use foldhash::HashMap;

use super::{check_size, labels};
use crate::infer::{Type, Types};
use crate::state::{Plan, State};
use base::error::Result;
use base::tensor::TensorView;
use graph::{Function, NodeId, Port};

/// A tensor, and the calls that it lies in, outermost first.
pub type TensorPath = (Vec<NodeId>, Port);

/// The value, in words, of each tensor of numbers that the function computes outside loops and branches.
pub fn record(
    state: &State,
    function: &Function,
    args: &[Type],
    inputs: &[TensorView<'_>],
) -> Result<HashMap<TensorPath, String>> {
    check_size(function)?;
    let (exposed, paths) = expose(&ops::prune_calls(function.clone())?, args, &[])?;
    let mut plan = Plan::inner(&state.forked_helper()?, exposed);
    let outputs = plan.run(inputs)?;
    let mut values = HashMap::default();
    for (number, path) in paths.into_iter().enumerate() {
        values.insert(path, labels::of_value(outputs.get(function.results.len() + number)?));
    }
    Ok(values)
}

/// The function with more results after its own, and the tensor that each of those is.
fn expose(function: &Function, args: &[Type], calls: &[NodeId]) -> Result<(Function, Vec<TensorPath>)> {
    let graph = &function.graph;
    let needed = function.needed();
    let mut types = Types::of_function(function, args);
    let mut exposed = function.clone();
    let mut paths = Vec::new();
    for (id, node) in graph.iter().filter(|(id, _)| needed[id.index()]) {
        let outputs = types.outputs(graph, id);
        // A branch that stands for TensorFlow 1's Switch and Merge has outputs that only one side sets.
        let arms = node.functions().filter(|_| !node.is_call());
        let may_be_unset = arms.flat_map(|arm| arm.graph.iter()).any(|(_, node)| &*node.op == "FakeParam");
        for (index, ty) in outputs.iter().enumerate() {
            if ty.dtype.is_some_and(|dtype| dtype.size() > 0) && !ty.is_ref && !may_be_unset {
                exposed.results.push(id.output(index));
                paths.push((calls.into(), id.output(index)));
            }
        }
        if let Some(callee) = node.functions().next().filter(|_| node.is_call()) {
            let args: Vec<Type> = node.inputs.iter().map(|&port| types.get(graph, port)).collect();
            let (wider, inner) = expose(callee, &args, &[calls, &[id]].concat())?;
            exposed.results.extend((callee.results.len()..wider.results.len()).map(|index| id.output(index)));
            exposed.graph.node_mut(id).attrs.set("f", Arc::new(wider));
            paths.extend(inner);
        }
    }
    Ok((exposed, paths))
}
