//! A function that is being written, with its effects in the order of writing.

use std::sync::Arc;

use foldhash::HashMap;

use super::Arg;
use base::error::Result;
use base::tensor::Tensor;
use graph::{ArgDef, Attrs, Function, Node, NodeId, Port};

/// An output of a node outside a function, and the first node inside that reads it.
#[derive(Clone, Copy)]
pub(super) struct Capture {
    pub arg: Arg,
    pub reader: i32,
}

#[derive(Default)]
pub(super) struct FunctionBuilder {
    function: Function,
    /// The first parameters.
    pub variables: Vec<Port>,
    /// What the other parameters are for.
    pub captures: Vec<Capture>,
    /// The outputs of scopes' nodes.
    pub values: HashMap<Arg, Port>,
    /// The latest node that reads or writes a variable.
    last_ordered: Option<NodeId>,
    handles: HashMap<Arc<str>, Port>,
    /// The variables that were read since the last write.
    reads: HashMap<Arc<str>, Port>,
}

/// The parameter that a function hands back as one of its results, if it does.
pub(super) fn passed_on(function: &Function, result: usize) -> Option<usize> {
    function.params.binary_search(&function.results[result].node).ok()
}

impl FunctionBuilder {
    pub fn new(name: String, variables: usize, captures: &[Capture]) -> Result<Self> {
        let mut builder = Self { function: Function { name, ..Function::default() }, ..Self::default() };
        for index in 0..variables {
            let param = builder.function.add_param(&Arg::variable(index as i32).to_string(), Attrs::new())?;
            builder.variables.push(param);
        }
        builder.capture_all(captures)?;
        Ok(builder)
    }

    /// The outputs of scopes' nodes. Those that are not here yet become parameters.
    pub fn capture_all(&mut self, captures: &[Capture]) -> Result<Vec<Port>> {
        captures.iter().map(|&capture| self.capture(capture)).collect()
    }

    /// As [`Self::captured`], for one.
    pub fn capture(&mut self, capture: Capture) -> Result<Port> {
        if let Some(&known) = self.values.get(&capture.arg) {
            return Ok(known);
        }
        let param = self.function.add_param(&capture.arg.to_string(), Attrs::new())?;
        self.captures.push(capture);
        self.values.insert(capture.arg, param);
        Ok(param)
    }

    pub fn add(&mut self, name: &str, op: &str, inputs: &[Port], attrs: Attrs) -> Result<NodeId> {
        let mut node = Node::new(name, op, inputs, attrs);
        let writes = ops::find(op).is_some_and(|op| op.writes);
        let uses_handle = ops::signature(op).is_some_and(|op| op.inputs.iter().any(ArgDef::is_handle));
        if writes || uses_handle {
            node.controls.extend(self.last_ordered);
            self.last_ordered = Some(NodeId(self.function.graph.len() as u32));
        }
        if writes {
            self.reads.clear();
        }
        self.function.graph.add(node)
    }

    /// Adds a node that serves the node `owner`, and gives its first output.
    pub fn add_generated(&mut self, owner: &str, op: &str, inputs: &[Port], attrs: Attrs) -> Result<Port> {
        let name = format!("{owner}/{}", op.trim_start_matches('_'));
        let name = if self.function.graph.find(&name).is_none() {
            name
        } else {
            format!("{name}_{}", self.function.graph.len())
        };
        let id = self.add(&name, op, inputs, attrs)?;
        self.function.graph.node_mut(id).generated = true;
        Ok(id.output(0))
    }

    pub fn constant(&mut self, owner: &str, value: Tensor) -> Result<Port> {
        self.add_generated(owner, "Const", &[], Attrs::new().with("value", value))
    }

    /// The handle of the state's variable of this key.
    pub fn handle(&mut self, owner: &str, key: &Arc<str>) -> Result<Port> {
        if let Some(&known) = self.handles.get(key) {
            return Ok(known);
        }
        let handle = self.add_generated(owner, "VarHandleOp", &[], Attrs::new().with("shared_name", &**key))?;
        self.handles.insert(key.clone(), handle);
        Ok(handle)
    }

    /// What that variable holds after the nodes so far.
    pub fn read(&mut self, owner: &str, key: &Arc<str>) -> Result<Port> {
        if let Some(&known) = self.reads.get(key) {
            return Ok(known);
        }
        let handle = self.handle(owner, key)?;
        let value = self.add_generated(owner, "ReadVariableOp", &[handle], Attrs::new())?;
        self.reads.insert(key.clone(), value);
        Ok(value)
    }

    /// Gives that variable a value, with an op that takes a handle and a value.
    pub fn write(&mut self, owner: &str, op: &str, key: &Arc<str>, value: Port) -> Result<()> {
        let handle = self.handle(owner, key)?;
        self.add_generated(owner, op, &[handle, value], Attrs::new()).map(drop)
    }

    /// The value that a reference has now, before any later write.
    pub fn snapshot(&mut self, owner: &str, reference: Port) -> Result<Port> {
        let value = self.add_generated(owner, "Snapshot", &[reference], Attrs::new())?;
        self.function.graph.node_mut(value.node).controls.extend(self.last_ordered);
        self.last_ordered = Some(value.node);
        Ok(value)
    }

    /// The function, in which every node runs, and so is checked, whether or not a result needs it.
    pub fn finish(self, results: Vec<Port>) -> Function {
        let mut function = Function { results, ..self.function };
        function.keep_unread();
        function
    }
}
