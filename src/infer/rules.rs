//! The ops whose types no lowering rule can give on its own: sources, variables, lists and control flow.

use std::sync::Arc;

use super::Type;
use base::error::{Result, ensure};
use base::tensor::{DType, PartialShape};
use graph::{ArgDef, Attr, FlowOp, Function, Node};
use ops::lower::check_loop;
use ops::{Call, ListOutput, OpInfo};

/// How often a loop's types are widened before only their dtypes are kept.
pub const MOST_ROUNDS: usize = 6;

/// What the rules of calls, branches and loops ask about the functions that those hold.
pub trait CalleeTypes {
    /// The results of a function on such arguments.
    fn call(&mut self, function: &Arc<Function>, args: &[Type]) -> Arc<[Type]>;
}

/// The type without its shape. A handle keeps what it has, since it stays the same handle.
pub fn widest(ty: &Type) -> Type {
    if ty.is_variable() { ty.clone() } else { Type { dtype: ty.dtype, ..Type::default() } }
}

/// The shape that a tensor of sizes stands for. A scalar means an unknown rank.
fn shape_of(sizes: &Type) -> PartialShape {
    match (sizes.shape.rank(), &sizes.ints, sizes.small_len()) {
        (Some(1), Some(ints), _) => PartialShape::new(&ints.iter().map(|size| size.unwrap_or(-1)).collect::<Vec<_>>()),
        (Some(1), None, Some(rank)) => PartialShape::new(&vec![-1; rank]),
        _ => PartialShape::unknown(),
    }
}

pub fn stacked(len: i64, item: &PartialShape) -> PartialShape {
    item.sizes().map_or_else(PartialShape::unknown, |sizes| PartialShape::new(&[&[len], sizes].concat()))
}

pub fn row(table: &PartialShape) -> PartialShape {
    table.sizes().and_then(|sizes| sizes.get(1..)).map_or_else(PartialShape::unknown, PartialShape::new)
}

/// The outputs of one of TensorFlow 1's control flow ops.
pub fn frame(node: &Node, inputs: &[Type]) -> Option<Vec<Type>> {
    let first = || inputs.first().cloned().unwrap_or_default();
    Some(match node.op.flow()? {
        FlowOp::Enter | FlowOp::Exit | FlowOp::NextIteration | FlowOp::LoopCond => vec![first()],
        FlowOp::Switch => vec![first(), first()],
        FlowOp::Merge => {
            let value = inputs.iter().fold(first(), |all, input| all.join(input));
            vec![value, Type::new(DType::I32, PartialShape::new(&[]))]
        }
        FlowOp::ControlTrigger => return None,
    })
}

/// Refines `outputs`, which have their declared dtypes, if the op has a rule here.
pub fn apply(
    callees: &mut impl CalleeTypes,
    op: &'static OpInfo,
    node: &Node,
    inputs: &[Type],
    outputs: &mut [Type],
) -> Result<bool> {
    let c = Call { node, signature: &op.signature, inputs, outputs: outputs.len() };
    let shaped = |shape: PartialShape| vec![Type { shape, ..Type::default() }];
    let found = match op.signature.name {
        "Placeholder"
        | "PlaceholderV2"
        | "PlaceholderWithDefault"
        | "FakeParam"
        | "Variable"
        | "VariableV2"
        | "TemporaryVariable" => shaped(c.shape("shape")?.clone()),
        Function::PARAM => shaped(c.shape("shape").cloned().unwrap_or_default()),
        "VarHandleOp" => vec![Type::holder(DType::Resource, Type::new(c.dtype("dtype")?, c.shape("shape")?.clone()))],
        "ReadVariableOp" => vec![c[0].read()],
        "Assign" | "AssignAdd" | "AssignSub" | "AssignVariableOp" | "AssignAddVariableOp" | "AssignSubVariableOp" => {
            assign(&c)?
        }
        "Identity" | "IdentityN" | "Snapshot" | "DeepCopy" | "StopGradient" | "PreventGradient" | "Print" => {
            inputs.iter().map(|input| Type { is_ref: false, ..input.clone() }).collect()
        }
        "PartitionedCall" | "StatefulPartitionedCall" => callees.call(c.function("f")?, inputs).to_vec(),
        "If" | "StatelessIf" => branch(callees, &[c.function("then_branch")?, c.function("else_branch")?], &c)?,
        "Case" | "StatelessCase" => {
            check_scalar(&c[0], "the choice")?;
            branch(callees, &c.functions("branches")?, &c)?
        }
        "While" | "StatelessWhile" => repeat(callees, &c)?,
        "Reshape" if c[0].shape.known().is_none() || c[1].known_ints().is_none() => shaped(reshape(&c[0], &c[1])),
        "Shape" if c[0].shape.rank().is_none() => shaped(PartialShape::new(&[-1])),
        "Size" | "Rank" if c[0].shape.rank().is_none() => shaped(PartialShape::new(&[])),
        "Range" if inputs.iter().any(|bound| bound.known_ints().is_none()) => shaped(PartialShape::new(&[-1])),
        "Where" => shaped(PartialShape::new(&[-1, c[0].shape.rank().map_or(-1, |rank| rank as i64)])),
        "Unique" => [shaped(PartialShape::new(&[-1])), shaped(c[0].shape.clone())].concat(),
        "ListDiff" => [shaped(PartialShape::new(&[-1])), shaped(PartialShape::new(&[-1]))].concat(),
        _ if let Some(reads) = op.list_output.filter(|&reads| reads != ListOutput::Untracked) => {
            list(&c, reads, outputs)
        }
        _ if op.signature.outputs.first().is_some_and(|arg| arg.is_ref) => inputs.iter().take(1).cloned().collect(),
        _ => return Ok(false),
    };
    for (output, found) in outputs.iter_mut().zip(found) {
        *output = Type { dtype: output.dtype.or(found.dtype), is_ref: output.is_ref, ..found };
    }
    Ok(true)
}

fn assign(c: &Call<'_, Type>) -> Result<Vec<Type>> {
    let held = c[0].read();
    let new = &c[1];
    if let (Some(held), Some(new)) = (held.dtype, new.dtype) {
        ensure!(held == new, DType, "the variable holds {held}, not {new}");
    }
    if c.signature.name == "Assign" && !c.flag("validate_shape")? {
        return Ok(vec![new.varying()]);
    }
    let fits = held.shape.merge(&new.shape).is_some();
    ensure!(fits, Shape, "the variable has shape {}, not {}", held.shape, new.shape);
    Ok(vec![held])
}

fn reshape(tensor: &Type, sizes: &Type) -> PartialShape {
    let shape = shape_of(sizes);
    let product = |sizes: &mut dyn Iterator<Item = i64>| sizes.fold(1i64, i64::saturating_mul);
    let (Some(from), Some(to)) = (tensor.shape.known(), shape.sizes()) else { return shape };
    let given = product(&mut to.iter().copied().filter(|&size| size >= 0));
    if given == 0 || to.iter().filter(|&&size| size < 0).count() != 1 {
        return shape;
    }
    let rest = product(&mut from.iter().map(|&size| size as i64)) / given;
    PartialShape::new(&to.iter().map(|&size| if size < 0 { rest } else { size }).collect::<Vec<_>>())
}

fn check_scalar(choice: &Type, what: &str) -> Result<()> {
    let is_one = choice.shape.sizes().is_none_or(|sizes| sizes.iter().all(|&size| size == 1 || size < 0));
    ensure!(is_one, Shape, "{what} has shape {}, but must be one element", choice.shape);
    Ok(())
}

pub fn branch(callees: &mut impl CalleeTypes, branches: &[&Arc<Function>], c: &Call<'_, Type>) -> Result<Vec<Type>> {
    let mut all: Option<Vec<Type>> = None;
    for branch in branches {
        let results = callees.call(branch, &c.inputs[1..]);
        let all = all.get_or_insert_with(|| results.to_vec());
        let (first, own) = (all.len(), results.len());
        ensure!(first == own, Graph, "one branch returns {first} values and another {own}");
        for (number, (known, result)) in all.iter_mut().zip(&*results).enumerate() {
            if let (Some(a), Some(b)) = (known.dtype, result.dtype) {
                ensure!(a == b, DType, "result {number} is {a} in one branch and {b} in another");
            }
            *known = known.join(result);
        }
    }
    Ok(all.unwrap_or_default())
}

fn repeat(callees: &mut impl CalleeTypes, c: &Call<'_, Type>) -> Result<Vec<Type>> {
    let cond = c.function("cond")?;
    let body = c.function("body")?;
    let count = c.inputs.len();
    check_loop(cond, body, count)?;
    let is_invariant = |k: usize| body.results[k] == body.params[k].output(0);
    let mut types: Vec<Type> =
        (0..count).map(|k| if is_invariant(k) { c[k].clone() } else { c[k].varying() }).collect();
    for _ in 0..MOST_ROUNDS {
        let mut widened = false;
        let results = callees.call(body, &types);
        for (number, (known, result)) in types.iter_mut().zip(&*results).enumerate() {
            if let (Some(a), Some(b)) = (known.dtype, result.dtype) {
                ensure!(a == b, DType, "loop variable {number} starts as {a}, but the body makes it {b}");
            }
            let wider = known.join(result);
            widened |= wider != *known;
            *known = wider;
        }
        if !widened {
            return Ok(types);
        }
    }
    Ok(types.iter().map(widest).collect())
}

/// The ops of lists and arrays. Their arguments have the same names throughout.
fn list(c: &Call<'_, Type>, reads: ListOutput, outputs: &[Type]) -> Vec<Type> {
    let name = c.signature.name;
    let input = |name: &str| c.signature.inputs.iter().position(|arg| arg.name == name).map(|position| &c[position]);
    let mut item = c.inputs.first().and_then(|list| list.content.as_deref()).cloned().unwrap_or_default();
    item.dtype = item.dtype.or_else(|| c.dtype("element_dtype").or_else(|_| c.dtype("dtype")).ok());
    let hints = [
        input("element_shape").map(shape_of),
        c.shape("element_shape").ok().cloned(),
        input("tensor").filter(|_| name == "TensorListFromTensor").map(|table| row(&table.shape)),
    ];
    for hint in hints.into_iter().flatten() {
        item.shape = item.shape.merge(&hint).unwrap_or_default();
    }
    let len = match (input("indices").and_then(|indices| indices.shape.sizes()), c.attr("num_elements")) {
        (Some(&[len]), _) | (_, Ok(&Attr::Int(len))) => len,
        _ => -1,
    };
    let output = |(arg, declared): (&ArgDef, &Type)| {
        let shape = match (declared.dtype, arg.name) {
            (Some(dtype @ (DType::Variant | DType::Resource)), _) => return Type::holder(dtype, item.clone()),
            (_, "flow" | "flow_out" | "length" | "size") => PartialShape::new(&[]),
            _ if reads == ListOutput::Stacked => stacked(len, &item.shape),
            _ if reads == ListOutput::Item => item.shape.clone(),
            _ => return Type::default(),
        };
        Type { dtype: item.dtype, shape, ..Type::default() }
    };
    c.signature.outputs.iter().zip(outputs).map(output).collect()
}
