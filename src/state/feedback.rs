//! Feeds an output to an input of the next run, through a hidden variable that forks and resets like any other.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::infer::Type;
use base::error::{Result, bail, ensure};
use base::tensor::{Dims, Tensor};
use graph::{Attrs, Function, Node, VariableKey};

/// Equal for equal tensors.
pub(super) fn digest(start: &Tensor) -> u64 {
    let mut hasher = DefaultHasher::new();
    start.view().hash(&mut hasher);
    hasher.finish()
}

/// What an input gets in the first run: the caller's value or zeros, checked against the input and the output.
pub(super) fn start(input: &Type, output: &Type, given: Option<&Tensor>) -> Result<Tensor> {
    let start = match (given, input.dtype, input.shape.known()) {
        (Some(given), ..) => given.clone(),
        (None, Some(dtype), Some(shape)) => Tensor::zeros(dtype, &shape)?,
        _ => bail!(Shape, "the input is {input}, which is too vague to start as zeros; give its first value"),
    };
    let (dtype, shape) = (start.dtype(), start.shape());
    ensure!(input.dtype.is_none_or(|own| own == dtype), DType, "the input is {input}, but its first value is {dtype}");
    ensure!(input.shape.admits(shape), Shape, "the input is {input}, but its first value is {}", Dims(shape));
    ensure!(output.dtype.is_none_or(|own| own == dtype), DType, "the input is {input}, but the output is {output}");
    ensure!(input.shape.merge(&output.shape).is_some(), Shape, "the input is {input}, but the output is {output}");
    Ok(start)
}

/// Makes the function's last parameter read a variable, and its last result write that.
pub(super) fn close_loop(function: &mut Function, start: Tensor) -> Result<()> {
    let (Some(param), Some(result)) = (function.params.pop(), function.results.pop()) else {
        bail!(Internal, "there is nothing to feed back")
    };
    let graph = &mut function.graph;
    let name = graph[param].name.clone();
    let input = graph[param].tensor_name(0).unwrap_or(&name).clone();
    let mut add = |op: &str, inputs: &[_], attrs| {
        let node = Node::new(graph.unique_name(&format!("{name}/{op}")), op, inputs, attrs);
        graph.add(Node { controls: if inputs.is_empty() { Vec::new() } else { vec![param] }, ..node })
    };
    let handle =
        add("VarHandleOp", &[], Attrs::new().with("shared_name", &*VariableKey::FedBack(&input).spelled()))?.output(0);
    let start = add("Const", &[], Attrs::new().with("value", start))?.output(0);
    function.effects.push(add("AssignVariableOp", &[handle, result], Attrs::new())?);
    *graph.node_mut(param) = Node::new(name, "_ReadOr", &[handle, start], Attrs::new());
    Ok(())
}
