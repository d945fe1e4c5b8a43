//! Gradients as new nodes of a graph, and the optimisers that apply them.
//!
//! ```
//! use graphstate::{Plan, Request, State, Tensor, builder::Variable, train::{Method, Optimiser}};
//!
//! let state = State::new();
//! state.build(|b| {
//!     let w = b.variable("w", Variable::of(Tensor::scalar(3f32)?))?;
//!     let (loss, rate) = (b.call("Square", &[w])?, b.scalar(0.25f32)?);
//!     let step = Optimiser::new(Method::GradientDescent, rate).minimise(b, loss, &[])?;
//!     b.rename("step", step)
//! })?;
//! state.initialise_all()?;
//! Plan::new(&state, Request::new().target("step")).run(&[])?;
//! assert_eq!(state.variables().get("w"), Some(Tensor::scalar(1.5f32)?));
//! # Ok::<(), graphstate::Error>(())
//! ```

mod adjust;
mod copies;
mod formula;
mod frames;
mod optimiser;
mod rows;
mod rules;
mod scopes;
mod site;
mod sweep;

pub use adjust::{Clip, Decay, GLOBAL_STEP, global_step};
pub use formula::formula;
pub use optimiser::{Method, Optimiser};
pub use rules::{Support, support};

use foldhash::HashMap;

use crate::builder::{Builder, Lookup, Value};
use base::error::{Result, bail, ensure};
use base::tensor::DType;
use graph::{Node, with_nested};

/// The gradient of the sum of all the elements of `ys` with respect to each of `xs`, which are tensors or variables.
/// One that `ys` do not depend on gets zeros.
///
/// `weights` is empty, or has a tensor for each of `ys`, of its shape, by which its elements count in the sum.
pub fn gradients(b: &mut Builder<'_>, ys: &[Value], xs: &[Value], weights: &[Value]) -> Result<Vec<Value>> {
    in_scope(b, |b| {
        let found = connected_gradients(b, ys, xs, weights)?;
        found.into_iter().zip(xs).map(|(found, &x)| found.map_or_else(|| formula::zeros(b, x), Ok)).collect()
    })
}

fn in_scope<T>(b: &mut Builder<'_>, code: impl FnOnce(&mut Builder<'_>) -> Result<T>) -> Result<T> {
    b.generated(|b| b.name_scope("gradients", code))
}

/// As [`gradients`], with nothing in place of the zeros.
fn connected_gradients(
    b: &mut Builder<'_>,
    ys: &[Value],
    xs: &[Value],
    weights: &[Value],
) -> Result<Vec<Option<Value>>> {
    let (count, given) = (ys.len(), weights.len());
    ensure!(given == 0 || given == count, InvalidArgument, "{count} tensors cannot have {given} weights");
    for &value in ys.iter().chain(xs) {
        let dtype = b.dtype(value)?;
        let node = b.look().node(value)?;
        ensure!(dtype.real().is_float() || dtype == DType::Variant, DType, "{node} is {dtype}, which has no gradient");
    }
    check_aliases(b.look(), ys, xs)?;
    let mut seeds = Vec::new();
    let (ys, xs) = frames::restructure(b, ys, xs)?;
    for (number, &y) in ys.iter().enumerate() {
        let y = b.read(y)?;
        let weight = match weights.get(number) {
            Some(&weight) => b.read(weight)?,
            None => b.call("OnesLike", &[y])?,
        };
        let (own, other) = (b.ty(y)?, b.ty(weight)?);
        ensure!(own.dtype == other.dtype, DType, "tensor {number} is {own}, but its weight is {other}");
        ensure!(own.shape.merge(&other.shape).is_some(), Shape, "tensor {number} is {own}, but its weight is {other}");
        seeds.push((y, weight));
    }
    let pass = site::BackwardPass { label: b.look().model().graph.len(), nesting: 0 };
    sweep::backward(b, pass, &seeds, &xs)
}

/// Fails if `ys` reach one of the variables among `xs` through another node, which shares its key. The gradient follows
/// edges, and would miss that part.
fn check_aliases(look: Lookup<'_>, ys: &[Value], xs: &[Value]) -> Result<()> {
    let nodes = xs.iter().filter_map(|&x| look.node(look.source(x)).ok()).map(|node| &**node);
    let sources: HashMap<_, &Node> =
        nodes.filter(|node| node.is_variable()).map(|node| (node.variable_key(), node)).collect();
    let graph = &look.model().graph;
    let needed =
        graph.ancestors(ys.iter().filter_map(|&y| look.port(y).ok()).map(|port| port.node), |_, is_control| is_control);
    let reached = with_nested(graph.iter().filter(|(id, _)| needed[id.index()]).map(|(_, node)| node));
    for node in reached.filter(|node| node.is_variable()) {
        if let Some(&source) = sources.get(&node.variable_key()).filter(|source| !std::ptr::eq(**source, node)) {
            bail!(Unsupported, "{node} names the same variable as {source}, so the gradient would be incomplete");
        }
    }
    Ok(())
}
