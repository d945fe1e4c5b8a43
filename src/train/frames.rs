//! TensorFlow 1's loops and branches, which become `While` and `If` before they are differentiated.

use std::sync::Arc;

use foldhash::HashSet;

use super::rules::none::is_frame_op;
use crate::builder::{Builder, Value};
use crate::infer::{Type, Types, complete_inputs, complete_outputs};
use base::error::{Result, bail};
use base::tensor::PartialShape;
use graph::{Attr, Attrs, FlowOp, Function, Graph, Node, NodeId, Port, outermost_merges, structure, with_nested};

/// Gives `ys` and `xs` as tensors between which no frame lies. What reads the frames is rewired to the new loops and
/// branches, so that fetching it beside the gradients runs them once.
pub fn restructure(b: &mut Builder<'_>, ys: &[Value], xs: &[Value]) -> Result<(Vec<Value>, Vec<Value>)> {
    let unchanged = Ok((ys.to_vec(), xs.to_vec()));
    let Ok(fetches) = ys.iter().map(|&y| b.look().port(y)).collect::<Result<Vec<_>>>() else { return unchanged };
    let graph = &b.look().model().graph;
    let needed = graph.ancestors(fetches.iter().map(|port| port.node), |_, _| false);
    if !graph.iter().any(|(id, node)| needed[id.index()] && is_frame_op(&node.op)) {
        return unchanged;
    }
    ops::check_attr_names(with_nested(graph.iter().filter(|(id, _)| needed[id.index()]).map(|(_, node)| node)))?;
    let merges = outermost_merges(Function::extract(graph, &[], &fetches, &[])?)?;
    let merges: Vec<NodeId> = merges.iter().filter_map(|name| graph.find(name)).collect();
    let merged = merges.iter().flat_map(|merge| [merge.output(0), merge.output(1)]);
    let function = structured(graph, &fetches.iter().copied().chain(merged).collect::<Vec<_>>())?;
    let prefix = b.scoped_name("");
    b.outside(|b| {
        b.name_scope(&prefix, |b| {
            let places = graft(b, &function)?;
            let place = |port: Port| places[port.node.index()].map(|node| node.output(port.index as usize));
            let mut new_ys: Vec<Value> = function.results.iter().filter_map(|&port| place(port)).collect();
            for (&merge, outputs) in merges.iter().zip(new_ys.split_off(ys.len()).chunks(2)) {
                redirect(b, merge, outputs)?;
            }
            let new_x = |&x: &Value| {
                let (port, node) = (b.look().port(x)?, b.look().node(x)?);
                let found = function.graph.find(&node.name).and_then(|id| place(id.output(0)));
                match found.filter(|found| *found == x.output(0)) {
                    None if needed.get(port.node.index()) == Some(&true) => {
                        bail!(Unsupported, "{node} is part of a loop or a branch of TensorFlow 1")
                    }
                    _ => Ok(x),
                }
            };
            Ok((new_ys, xs.iter().map(new_x).collect::<Result<_>>()?))
        })
    })
}

/// Makes the graph compute as `function` does, and gives the place of each of its nodes.
fn graft(b: &mut Builder<'_>, function: &Function) -> Result<Vec<Option<Value>>> {
    let mut places: Vec<Option<Value>> = vec![None; function.graph.len()];
    let known = b.look().model().graph.len();
    for id in function.order(|_| false)? {
        let node = &function.graph[id];
        let place = |id: &NodeId| places[id.index()];
        let inputs = node.inputs.iter().filter_map(|port| Some(place(&port.node)?.output(port.index as usize)));
        let inputs: Vec<Value> = inputs.collect();
        let controls: Vec<Value> = node.controls.iter().filter_map(place).collect();
        let graph = &b.look().model().graph;
        let same = graph
            .find(&node.name)
            .filter(|&old| old.index() < known && (graph[old].op == node.op || is_exit(&graph[old])));
        places[id.index()] = Some(match same.map(|old| (b.look().value(old.output(0)), &graph[old])) {
            Some((value, old)) => {
                let inputs = inputs.iter().map(|input| input.port()).collect();
                let controls = controls.iter().map(|control| control.port().node).collect();
                let new = Node { inputs, controls, ..node.clone() };
                if new != *old {
                    b.replace(value, new)?;
                }
                value
            }
            None => {
                let types = inputs.iter().map(|&input| b.ty(input)).collect::<Result<Vec<_>>>()?;
                b.copy(&typed(node, &types), &inputs, &controls)?
            }
        });
    }
    Ok(places)
}

/// The node with the dtypes written into its new scopes, and with no reference where a value is passed, as a file must be.
fn typed(node: &Node, inputs: &[Type]) -> Node {
    let mut new = node.clone();
    if &*node.op == "RefIdentity" && inputs.iter().all(|input| !input.is_ref) {
        new.op = "Identity".into();
    }
    for (name, attr) in node.attrs.scopes() {
        let Attr::Func(function) = attr else { continue };
        if function.params.iter().all(|&param| function.graph[param].attrs.get("T").is_some()) {
            continue;
        }
        let args = &inputs[inputs.len().saturating_sub(function.params.len())..];
        let args: Vec<Type> = args.iter().map(|arg| Type { shape: PartialShape::unknown(), ..arg.varying() }).collect();
        let graph = &function.graph;
        let mut types = Types::of_function(function, &args);
        let mut copy = Function::clone(function);
        for (&param, dtype) in function.params.iter().zip(&args).filter_map(|(param, arg)| Some((param, arg.dtype?))) {
            copy.graph.node_mut(param).attrs.set("T", dtype);
        }
        for (id, inner) in graph.iter() {
            let Some(signature) = ops::signature(&inner.op).filter(|_| !inner.inputs.is_empty()) else { continue };
            let inputs: Vec<Type> = inner.inputs.iter().map(|&port| types.get(graph, port)).collect();
            let mut inner = typed(inner, &inputs);
            // A node that contradicts its inputs stays as it is, for the compiler to name.
            _ = complete_inputs(signature, &mut inner.attrs, &inputs);
            _ = complete_outputs(signature, &mut inner.attrs, &types.outputs(graph, id));
            *copy.graph.node_mut(id) = inner;
        }
        new.attrs.set(name, Arc::new(copy));
    }
    new
}

/// The graph that computes `fetches`, without frames. Its loops give all their outputs, also those that are not needed.
fn structured(graph: &Graph, fetches: &[Port]) -> Result<Function> {
    let least = structure(Function::extract(graph, &[], fetches, &[])?)?;
    // Grafting compares and types a function once for each node that holds it.
    least.graph.check_size()?;
    // The exits of one loop read switches on one condition.
    let condition = |node: &Node| graph[node.inputs.first()?.node].inputs.get(1).filter(|_| is_exit(node)).copied();
    let outermost = graph.iter().filter(|(_, node)| least.graph.find(&node.name).is_some());
    let loops: HashSet<Port> = outermost.filter_map(|(_, node)| condition(node)).collect();
    let exits = graph.iter().filter(|(_, node)| condition(node).is_some_and(|port| loops.contains(&port)));
    let all: Vec<Port> = fetches.iter().copied().chain(exits.map(|(id, _)| id.output(0))).collect();
    structure(Function::extract(graph, &[], &all, &[])?)
}

fn is_exit(node: &Node) -> bool {
    node.op.flow() == Some(FlowOp::Exit)
}

/// Makes a `Merge` pass on the new forms of its outputs.
fn redirect(b: &mut Builder<'_>, merge: NodeId, outputs: &[Value]) -> Result<()> {
    let old = b.look().value(merge.output(0));
    let dtypes = outputs.iter().map(|&output| b.dtype(output)).collect::<Result<Vec<_>>>()?;
    let inputs: Vec<Port> = outputs.iter().map(|output| output.port()).collect();
    b.replace(old, Node::new(b.look().node(old)?.name.clone(), "IdentityN", &inputs, Attrs::new().with("T", dtypes)))
}
