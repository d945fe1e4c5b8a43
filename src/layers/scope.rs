//! A scope as a layer.

use std::sync::Arc;

use foldhash::HashMap;

use super::{Kind, Layer};
use crate::state::{State, Variables};
use base::error::{Result, bail};
use base::tensor::PartialShape;
use graph::{Attr, Function};

impl Layer {
    /// A layer that runs a scope of `state`, as it is now, at each step. Input `e + 1` is the scope's variable `(0, e)`,
    /// and the outputs are what the first variables end as. The external variables that it reads are those of the state
    /// that the network runs in.
    pub fn scope(id: &str, state: &State, scope: i32, inputs: &[usize], outputs: &[usize]) -> Result<Self> {
        let (function, foreign) = state.scopes().function(scope, inputs.len())?;
        if let Some(arg) = foreign.first() {
            bail!(Graph, "layer \"{id}\": scope {scope} reads {arg}, which is of another scope");
        }
        Self::new(id, Kind::Function(declared(&function, state.variables(), &mut HashMap::default())), inputs, outputs)
    }
}

/// A copy in which each external variable states the dtype that it has now, which gradients need. `done` has the copies
/// so far, since many nodes may run one scope.
fn declared(
    function: &Function,
    variables: &Variables,
    done: &mut HashMap<*const Function, Arc<Function>>,
) -> Arc<Function> {
    if let Some(copy) = done.get(&std::ptr::from_ref(function)) {
        return copy.clone();
    }
    let mut copy = function.clone();
    for (id, node) in function.graph.iter() {
        let attrs = &mut copy.graph.node_mut(id).attrs;
        if let Some(value) = variables.get(&node.variable_key()).filter(|_| &*node.op == "VarHandleOp") {
            attrs.set("dtype", value.dtype());
            attrs.set("shape", PartialShape::unknown());
        }
        for (name, attr) in node.attrs.iter() {
            if let Attr::Func(inner) = attr {
                attrs.set(name, declared(inner, variables, done));
            }
        }
    }
    done.entry(function).or_insert(Arc::new(copy)).clone()
}
