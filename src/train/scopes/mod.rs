//! Gradients through calls, branches and loops.
//!
//! A scope's function is copied, and differentiated in the copy ([`joint`]). That is cut into a forward and a backward
//! half ([`halves`]). The node is replaced with one that runs the forward half, and so also gives the values that the
//! backward half needs: nothing that has an effect, or draws random numbers, runs twice.

mod branch;
mod halves;
mod joint;
mod repeat;
mod trips;

use std::sync::Arc;

use self::halves::Need;
use super::site::{NativeRule, RuleSite};
use crate::builder::{Builder, Value};
use base::error::{Result, bail, ensure};
use graph::{Attr, Attrs, Function, Node, NodeId, Port, with_nested};
use ops::OpInfo;

pub const RULES: &[(&str, NativeRule)] = &[
    ("PartitionedCall|StatefulPartitionedCall|If|StatelessIf|Case|StatelessCase", branch::gradient),
    ("While|StatelessWhile", repeat::gradient),
];

fn function<'a>(node: &'a Node, name: &str) -> Result<&'a Arc<Function>> {
    match node.attrs.get(name) {
        Some(Attr::Func(function)) => Ok(function),
        _ => bail!(InvalidArgument, "attribute \"{name}\" is no function"),
    }
}

/// Whether the op of `node`, or of any node in its scopes, passes `test`. One that the library lacks does.
fn contains(node: &Node, test: fn(&OpInfo) -> bool) -> bool {
    with_nested([node]).any(|node| ops::find(&node.op).is_none_or(test))
}

/// Whether running the op a second time could be noticed.
fn is_observable(op: &OpInfo) -> bool {
    op.effect || op.changes_state()
}

/// Whether a node gives the same outputs whenever it runs on the same inputs, and does nothing else.
fn is_pure(node: &Node) -> bool {
    !contains(node, |op| op.effect || op.resource.is_some() && op.signature.name != "VariableShape")
}

/// Fails unless the node of a scope can be replaced from here.
fn check_replaceable(b: &Builder<'_>, site: &RuleSite<'_>) -> Result<()> {
    let is_here = b.look().depth(site.value)? == b.depth();
    ensure!(is_here, Unsupported, "it lies outside the loop or branch that is being built");
    let has_run = b.depth() == 0 && b.look().is_eager();
    let advice = "in eager mode it would have to run again, and it has effects or draws random numbers";
    ensure!(!has_run || !contains(&site.node, is_observable), Unsupported, "{advice}");
    if has_run { b.check_can_run_again(site.value.port().node) } else { Ok(()) }
}

/// Adds nodes that the site's node will wait for, so they must not wait for what has been added since.
fn earlier<T>(b: &mut Builder<'_>, site: &RuleSite<'_>, code: impl FnOnce(&mut Builder<'_>) -> Result<T>) -> Result<T> {
    let first = b.look().graph(site.value)?.len();
    let made = code(b)?;
    for id in first..b.look().graph(site.value)?.len() {
        wait_for(b, b.look().beside(site.value, NodeId(id as u32).output(0))?, &[])?;
    }
    Ok(made)
}

fn wait_for(b: &mut Builder<'_>, value: Value, controls: &[NodeId]) -> Result<()> {
    let node = b.look().node(value)?;
    if node.controls == controls {
        Ok(())
    } else {
        b.replace(value, Node { controls: controls.into(), ..Node::clone(node) })
    }
}

/// Puts `node`, which has more outputs, in the site's place. It gives `args` as the backward half sees them: a variable
/// that `needs` read is read just before the node runs, whatever is assigned to it later.
fn install(
    b: &mut Builder<'_>,
    site: &RuleSite<'_>,
    mut node: Node,
    args: &[Value],
    needs: &[Need],
) -> Result<Vec<Value>> {
    let mut reads = args.to_vec();
    let wanted: Vec<usize> =
        needs.iter().filter_map(|need| if let Need::Read(k) = need { Some(*k) } else { None }).collect();
    if !wanted.is_empty() {
        let together =
            earlier(b, site, |b| b.copy(&Node::new("inputs", "IdentityN", &[], Attrs::new()), site.inputs, &[]))?;
        wait_for(b, together, &site.node.controls)?;
        for k in wanted {
            if reads[k] == args[k] {
                reads[k] = earlier(b, site, |b| b.read(together.output(k + site.inputs.len() - args.len())))?;
                node.controls.push(reads[k].port().node);
            }
        }
    }
    node.attrs.remove("_output_shapes");
    b.replace(site.value, node)?;
    Ok(reads)
}

/// Appends a node that the library makes to a function, and gives its first output.
fn append(function: &mut Function, op: &str, inputs: &[Port], attrs: Attrs) -> Result<Port> {
    let node = Node::new(function.graph.unique_name(&format!("gradients/{op}")), op, inputs, attrs);
    Ok(function.graph.add(Node { generated: true, ..node })?.output(0))
}
