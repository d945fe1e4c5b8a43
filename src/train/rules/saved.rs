//! The gradients that a model's author wrote, and that its file holds as functions.

use crate::builder::Builder;
use crate::train::site::{Gradients, RuleSite};
use base::error::{Result, bail, ensure};
use graph::annotations::{GRADIENT, GRADIENT_ARGS, GRADIENT_NAME, GRADIENT_RESULTS};
use graph::{Attr, Node};

/// Copies the node's saved gradient into the graph.
pub fn gradient(b: &mut Builder<'_>, site: &RuleSite<'_>) -> Result<Gradients> {
    let node = &*site.node;
    let inputs = site.inputs;
    let name = node.custom_gradient().unwrap_or_default();
    let Some(Attr::Func(function)) = node.attrs.get(GRADIENT) else {
        bail!(
            Unsupported,
            "it is the custom gradient \"{name}\", which the file does not hold in a usable form; export a SavedModel \
             with its custom gradients, or remove the attribute \"{GRADIENT_NAME}\" to differentiate the ops themselves"
        )
    };
    function.graph.check_size()?;
    let mut args = Vec::new();
    for position in positions(node, GRADIENT_ARGS, inputs.len() + site.seeds.len())? {
        args.push(match position.checked_sub(inputs.len()) {
            Some(output) => site.seed(b, output)?,
            None => inputs[position],
        });
    }
    let (_, results) = b.inline(function, &args)?;
    let owners = positions(node, GRADIENT_RESULTS, inputs.len())?;
    ensure!(owners.len() == results.len(), Graph, "\"{name}\" gives {} gradients, not {}", results.len(), owners.len());
    let mut gradients = vec![None; inputs.len()];
    for (owner, result) in owners.into_iter().zip(results).filter(|&(owner, _)| site.wanted[owner]) {
        let (want, got) = (b.dtype(inputs[owner])?, b.dtype(result)?);
        ensure!(want == got, DType, "\"{name}\" gives a gradient of {got} for input {owner}, which is {want}");
        gradients[owner] = Some(result);
    }
    Ok(gradients)
}

/// An attribute that lists numbers below `count`.
fn positions(node: &Node, name: &str, count: usize) -> Result<Vec<usize>> {
    let position = |item: &Attr| match *item {
        Attr::Int(position) => usize::try_from(position).ok().filter(|&position| position < count),
        _ => None,
    };
    if let Some(Attr::List(items)) = node.attrs.get(name)
        && let Some(positions) = items.iter().map(position).collect()
    {
        return Ok(positions);
    }
    bail!(InvalidArgument, "attribute \"{name}\" is no list of numbers below {count}")
}
