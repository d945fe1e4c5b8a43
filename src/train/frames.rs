//! TensorFlow 1's loops and branches, which become `While` and `If` before they are differentiated.

use super::rules::none::{FRAMES, is_among};
use crate::builder::{Builder, Value};
use crate::error::{Result, bail};
use crate::graph::{Attrs, Function, Node, NodeId, Port, structure};

/// Gives `ys` and `xs` as tensors between which no frame lies. What reads the frames is rewired to the new loops and
/// branches, so that fetching it beside the gradients runs them once.
pub fn restructure(b: &mut Builder<'_>, ys: &[Value], xs: &[Value]) -> Result<(Vec<Value>, Vec<Value>)> {
    let unchanged = Ok((ys.to_vec(), xs.to_vec()));
    let Ok(fetches) = ys.iter().map(|&y| b.look().port(y)).collect::<Result<Vec<_>>>() else { return unchanged };
    let graph = &b.look().model().graph;
    let needed = graph.ancestors(fetches.iter().map(|port| port.node), |_, _| false);
    if !graph.iter().any(|(id, node)| needed[id.index()] && is_among(&node.op, FRAMES)) {
        return unchanged;
    }
    let function = structure(Function::extract(graph, &[], &fetches, &[])?)?;
    let prefix = b.scoped_name("");
    b.outside(|b| {
        b.name_scope(&prefix, |b| {
            let places = graft(b, &function)?;
            let place = |port: Port| places[port.node.index()].map(|node| node.output(port.index as usize));
            let new_ys: Vec<Value> = function.results.iter().filter_map(|&port| place(port)).collect();
            for (&old, &new) in ys.iter().zip(&new_ys) {
                redirect(b, old, new)?;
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
        let (inputs, controls): (Vec<Value>, Vec<Value>) =
            (inputs.collect(), node.controls.iter().filter_map(place).collect());
        let graph = &b.look().model().graph;
        let same = graph.find(&node.name).filter(|&old| old.index() < known && graph[old].op == node.op);
        places[id.index()] = Some(match same.map(|old| (b.look().value(old.output(0)), &graph[old])) {
            Some((value, old)) => {
                let inputs = inputs.iter().map(|input| input.port()).collect();
                let controls = controls.iter().map(|control| control.port().node).collect();
                let new = Node { inputs, controls, ..node.clone() };
                if new.inputs != old.inputs || new.controls != old.controls {
                    b.replace(value, new)?;
                }
                value
            }
            None => b.copy(node, &inputs, &controls)?,
        });
    }
    Ok(places)
}

/// Makes a result that leaves a loop directly a copy of its new form.
fn redirect(b: &mut Builder<'_>, old: Value, new: Value) -> Result<()> {
    let node = b.look().node(old)?;
    if &*node.op != "Exit" || old == new {
        return Ok(());
    }
    b.replace(old, Node::new(node.name.clone(), "Identity", &[new.port()], Attrs::new()))
}
