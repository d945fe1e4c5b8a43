//! The types of ONNX nodes. Their rows name no dtypes, so those too come from running their rules.

use std::sync::Arc;

use super::rules::CalleeTypes;
use super::{MOST_INTS, Type, rules, symbolic};
use base::error::Result;
use base::tensor::{DType, PartialShape, Tensor};
use graph::{Attr, Node, OnnxOp};
use ops::onnx::{BodyInput, body_inputs};
use ops::{Call, OpInfo};

/// `constants` has the value of each input that is a constant.
pub fn outputs(
    callees: &mut impl CalleeTypes,
    op: &'static OpInfo,
    node: &Node,
    inputs: &[Type],
    constants: &[Option<&Tensor>],
) -> Vec<Type> {
    let Some(used) = node.op.onnx() else { return Vec::new() };
    let mut outputs = vec![Type::default(); used.outputs.len()];
    if ops::onnx::check(node, used).is_err() {
        return outputs;
    }
    let c = Call { node, signature: &op.signature, inputs, outputs: outputs.len() };
    match by_structure(callees, used, &c) {
        Ok(Some(found)) => {
            for (output, found) in outputs.iter_mut().zip(found) {
                *output = found;
            }
        }
        // A node that cannot run is reported by the plan that needs it.
        Ok(None) => _ = symbolic::refine(op, node, inputs, &readable(used, constants), &mut outputs),
        Err(_) => {}
    }
    let absent = outputs.iter_mut().zip(&used.outputs).filter(|(_, is_present)| !**is_present);
    for (output, _) in absent {
        *output = Type::default();
    }
    outputs
}

/// The constants that are small, or whose values the rule asks for.
fn readable<'a>(op: &OnnxOp, constants: &[Option<&'a Tensor>]) -> Vec<Option<&'a Tensor>> {
    let entry = ops::onnx::find(op);
    let is_asked_for = |position| entry.and_then(|entry| entry.input(position)).is_some_and(|arg| arg.is_value_driven);
    let inputs = op.positions().zip(constants);
    inputs.map(|(position, value)| value.filter(|value| value.len() <= MOST_INTS || is_asked_for(position))).collect()
}

fn of_dtype(dtype: Option<DType>) -> Type {
    Type { dtype, ..Type::default() }
}

fn item_of(sequence: &Type) -> Type {
    sequence.content.as_deref().cloned().unwrap_or_default()
}

fn sequence_of(item: Type) -> Type {
    Type::holder(DType::Variant, item)
}

/// The outputs of the ops whose rules cannot run on tensors alone: those that have scopes, sequences or optionals.
fn by_structure(callees: &mut impl CalleeTypes, op: &OnnxOp, c: &Call<'_, Type>) -> Result<Option<Vec<Type>>> {
    if op.is_function {
        return Ok(Some(callees.call(c.function("f")?, c.inputs).to_vec()));
    }
    let scalar = |dtype| Type::new(dtype, PartialShape::new(&[]));
    let found = match op.name() {
        _ if op.domain() != OnnxOp::DEFAULT_DOMAIN => return Ok(None),
        "If" => return rules::branch(callees, &[c.function("then_branch")?, c.function("else_branch")?], c).map(Some),
        "Loop" | "Scan" | "SequenceMap" => return Ok(Some(iterate(callees, op, c))),
        "Constant" if let Some(value) = c.node.constant() => Type::of(value),
        "Identity" | "Optional" | "OptionalGetElement" | "SequenceErase" => c.get(0).cloned().unwrap_or_default(),
        "OptionalHasElement" => scalar(DType::Bool),
        "SequenceLength" => scalar(DType::I64),
        "SequenceEmpty" => sequence_of(of_dtype(Some(c.onnx_dtype("dtype")?))),
        "SequenceConstruct" => sequence_of(c.inputs.iter().fold(c[0].varying(), |all, item| all.join(item))),
        "SequenceInsert" => sequence_of(item_of(&c[0]).join(&c[1])),
        "SplitToSequence" => sequence_of(of_dtype(c[0].dtype)),
        "SequenceAt" => item_of(&c[0]),
        "ConcatFromSequence" => of_dtype(item_of(&c[0]).dtype),
        _ => return Ok(None),
    };
    Ok(Some(vec![found]))
}

/// Whether an attribute of a Scan is absent or all zeros, so that it works along first axes.
fn is_plain(node: &Node, axes: &str) -> bool {
    !matches!(node.attrs.get(axes), Some(Attr::List(axes)) if axes.iter().any(|axis| *axis != Attr::Int(0)))
}

/// The types that hold of the parameters of a node's body on every trip, and those of its results.
pub fn body_types(callees: &mut impl CalleeTypes, node: &Node, inputs: &[Type]) -> Option<(Vec<Type>, Arc<[Type]>)> {
    let (op, roles, Attr::Func(body)) = (node.op.onnx()?, body_inputs(node)?, node.attrs.get("body")?) else {
        return None;
    };
    let is_batched = op.is("Scan") && op.opset() == 8;
    let start = |(role, param): (&BodyInput, &graph::NodeId)| {
        let declared = body.graph[*param].attrs.get("shape");
        let is_vector = matches!(declared, Some(Attr::Shape(shape)) if shape.rank() == Some(1));
        let one_element = |dtype| Type::new(dtype, PartialShape::new(if is_vector { &[1] } else { &[] }));
        match *role {
            BodyInput::Number => one_element(DType::I64),
            BodyInput::Carried { result: 0, .. } if op.is("Loop") => one_element(DType::Bool),
            BodyInput::Captured(input) => inputs[input].clone(),
            BodyInput::Carried { input: Some(input), .. } if !is_batched => inputs[input].varying(),
            BodyInput::Scanned(input) if inputs[input].dtype == Some(DType::Variant) => item_of(&inputs[input]),
            BodyInput::Scanned(input) if op.is("SequenceMap") => inputs[input].clone(),
            BodyInput::Scanned(input) if !is_batched && is_plain(node, "scan_input_axes") => {
                Type { shape: rules::row(&inputs[input].shape), ..of_dtype(inputs[input].dtype) }
            }
            BodyInput::Scanned(input) | BodyInput::Carried { input: Some(input), .. } => of_dtype(inputs[input].dtype),
            BodyInput::Carried { input: None, .. } => Type::default(),
        }
    };
    let mut params: Vec<Type> = roles.iter().zip(&body.params).map(start).collect();
    for round in 0..=rules::MOST_ROUNDS {
        let results = callees.call(body, &params);
        let mut widened = false;
        for (param, role) in params.iter_mut().zip(&roles) {
            let BodyInput::Carried { result, .. } = *role else { continue };
            let wider =
                if round < rules::MOST_ROUNDS - 1 { param.join(&results[result]) } else { rules::widest(param) };
            widened |= wider != *param;
            *param = wider;
        }
        if !widened {
            return Some((params, results));
        }
    }
    None
}

fn iterate(callees: &mut impl CalleeTypes, op: &OnnxOp, c: &Call<'_, Type>) -> Vec<Type> {
    let (Some(roles), Some((params, results))) = (body_inputs(c.node), body_types(callees, c.node, c.inputs)) else {
        return Vec::new();
    };
    let is_shaped = !(op.is("Scan") && op.opset() == 8) && is_plain(c.node, "scan_output_axes");
    let collected = |item: &Type| match is_shaped {
        _ if op.is("SequenceMap") => sequence_of(item.varying()),
        true => Type { shape: rules::stacked(-1, &item.shape), ..of_dtype(item.dtype) },
        false => of_dtype(item.dtype),
    };
    let mut outputs: Vec<Type> = results.iter().map(collected).collect();
    for (param, role) in params.into_iter().zip(roles) {
        if let BodyInput::Carried { result, .. } = role {
            outputs[result] = param;
        }
    }
    outputs.split_off(usize::from(op.is("Loop")))
}
