//! Tells how many trips a loop will make, where its counters make that evident.

use super::is_pure;
use super::joint::JointFunction;
use crate::builder::{Builder, Value};
use crate::train::copies::origin;
use crate::train::formula::formula;
use base::error::Result;
use base::tensor::DType;
use graph::{Function, Port};

/// What each trip adds to loop variable `k`, if that is a scalar integer and the step is known.
pub fn step(body: &mut JointFunction, k: usize) -> Option<i64> {
    let graph = &body.function.graph;
    let own = body.function.params[k].output(0);
    let node = &graph[origin(graph, body.function.results[k]).node];
    let (step, sign) = match (&*node.op, &node.inputs[..]) {
        ("Add" | "AddV2", &[a, step]) | ("Add" | "AddV2", &[step, a]) if origin(graph, a) == own => (step, 1),
        ("Sub", &[a, step]) if origin(graph, a) == own => (step, -1),
        _ => return None,
    };
    let ty = body.ty(own);
    let is_counter = matches!(ty.dtype, Some(DType::I32 | DType::I64)) && ty.shape.rank() == Some(0);
    body.ty(step).known_ints().filter(|_| is_counter)?.first()?.checked_mul(sign)
}

/// A comparison that holds while `low` is below `high`, one of which each trip moves by `step` towards the other.
struct LoopBound {
    low: Port,
    high: Port,
    is_inclusive: bool,
    step: i64,
}

/// The step of one side of a comparison: 0 if it stays the same.
fn step_of_side(cond: &Function, body: &mut JointFunction, side: Port) -> Option<i64> {
    let source = origin(&cond.graph, side).node;
    if let Some(step) = cond.params.iter().position(|&param| param == source).and_then(|k| step(body, k)) {
        return Some(step);
    }
    let needed = cond.graph.ancestors([side.node], |_, is_control| is_control);
    let is_fixed = |(k, param): (usize, &graph::NodeId)| {
        !needed[param.index()] || body.is_invariant(k) && !body.ty(body.function.params[k].output(0)).is_ref
    };
    let stays = cond.params.iter().enumerate().all(is_fixed)
        && cond.graph.iter().all(|(id, node)| !needed[id.index()] || is_pure(node) && node.controls.is_empty());
    stays.then_some(0)
}

/// The comparisons of which the condition is the conjunction.
fn bounds(cond: &Function, body: &mut JointFunction) -> Option<Vec<LoopBound>> {
    /// More would hardly be a counted loop, and the bound keeps the search short.
    const MOST_NODES: usize = 16;
    let mut bounds = Vec::new();
    let mut pending = vec![*cond.results.first()?];
    for _ in 0..MOST_NODES {
        let Some(port) = pending.pop() else { return Some(bounds) };
        let node = &cond.graph[origin(&cond.graph, port).node];
        let (low, high) = match (&*node.op, &node.inputs[..]) {
            ("LogicalAnd", both) => {
                pending.extend(both);
                continue;
            }
            ("Reshape", &[comparison, _]) => {
                pending.push(comparison);
                continue;
            }
            ("Less" | "LessEqual", &[low, high]) | ("Greater" | "GreaterEqual", &[high, low]) => (low, high),
            _ => return None,
        };
        let (low, high) = (origin(&cond.graph, low), origin(&cond.graph, high));
        let step =
            step_of_side(cond, body, low)?.checked_sub(step_of_side(cond, body, high)?).filter(|&step| step > 0)?;
        bounds.push(LoopBound { low, high, is_inclusive: matches!(&*node.op, "LessEqual" | "GreaterEqual"), step });
    }
    None
}

/// Adds the nodes that compute the count of trips, as an int32, from the loop's `inputs`.
pub fn count(
    b: &mut Builder<'_>,
    cond: &Function,
    body: &mut JointFunction,
    inputs: &[Value],
) -> Result<Option<Value>> {
    let mut least = None;
    for LoopBound { low, high, is_inclusive, step } in bounds(cond, body).unwrap_or_default() {
        let sides = Function { results: vec![low, high], effects: Vec::new(), ..cond.clone() };
        let sides = b.inline(&sides, inputs)?.1;
        let extra = step - i64::from(!is_inclusive);
        let step = b.scalar(step)?;
        let extra = b.scalar(extra)?;
        let text = "gap = Reshape(like(high, step) - like(low, step), []);
            int(ClipByValue(FloorDiv(gap + extra, step), 0, 2147483647))";
        let trips = formula(b, text, &[("low", sides[0]), ("high", sides[1]), ("step", step), ("extra", extra)])?;
        least = Some(match least {
            Some(least) => b.call("Minimum", &[least, trips])?,
            None => trips,
        });
    }
    Ok(least)
}
