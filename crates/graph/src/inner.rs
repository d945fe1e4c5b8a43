//! Tensors inside calls: finding them by name, and giving them nodes of their own in the outermost graph.

use std::sync::Arc;

use super::{Attr, Attrs, Function, Graph, Node, NodeId, OnnxInput, OpName, Port, annotations};
use base::error::{Result, bail};
use base::tensor::{DType, PartialShape};

/// A tensor of a function, as one chain of calls reaches it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InnerTensor {
    /// The calls, outermost first. Each but the first lies in the function of the one before.
    pub calls: Vec<NodeId>,
    /// The tensor, in the function of the last call.
    pub port: Port,
    /// The names of the calls and of the tensor, with `/` between them.
    pub path: String,
}

/// What follows a call's name, or else its name scope, at the start of `path`.
fn inside<'a>(call: &Node, path: &'a str) -> Option<&'a str> {
    let after = |start: &str| path.strip_prefix(start)?.strip_prefix('/');
    after(&call.name).or_else(|| if call.scope_name().is_empty() { Some(path) } else { after(call.scope_name()) })
}

/// A node's name after the name scopes of the nodes whose functions it lies in, outermost first. Scopes that the name
/// repeats come once.
#[doc(hidden)]
pub fn path_of<'a>(owners: impl IntoIterator<Item = &'a Node>, node: &Node) -> String {
    let join = |path: String, name: &str| {
        let inner = name.trim_start_matches('/');
        let repeats = |start: &usize| inner.strip_prefix(&path[*start..]).is_some_and(|rest| rest.starts_with('/'));
        match [0].into_iter().chain(path.match_indices('/').map(|(at, _)| at + 1)).find(repeats) {
            _ if path.is_empty() || name.is_empty() => path + name,
            Some(start) => [&path[..start], inner].concat(),
            None => format!("{path}/{inner}"),
        }
    };
    // What the library puts in a function of its own making has a full name already.
    let enter = |path, owner: &Node| if owner.generated { String::new() } else { join(path, owner.scope_name()) };
    join(owners.into_iter().fold(String::new(), enter), &node.name)
}

impl Node {
    /// The function that it runs, if it is a call.
    pub fn callee(&self) -> Option<&Arc<Function>> {
        self.functions().next().filter(|_| self.is_call())
    }

    /// The name scope that it gives the nodes of its functions: its name, less a last part that only says that it calls.
    #[doc(hidden)]
    pub fn scope_name(&self) -> &str {
        let (scopes, last) = self.name.rsplit_once('/').unwrap_or(("", &self.name));
        if self.is_call() && last.trim_start_matches("Stateful").starts_with("PartitionedCall") {
            scopes
        } else {
            &self.name
        }
    }

    /// Makes it call another function, which takes the same arguments and gives the same results.
    #[doc(hidden)]
    pub fn set_callee(&mut self, callee: Function) {
        self.attrs.set("f", Arc::new(callee));
    }

    /// Lists one more dtype in an attribute of a call, or drops the attribute if the dtype is not known.
    fn append_dtype(&mut self, name: &str, dtype: Option<DType>) {
        if let (Some(Attr::List(mut dtypes)), Some(dtype)) = (self.attrs.remove(name), dtype) {
            dtypes.push(dtype.into());
            self.attrs.set(name, dtypes);
        }
    }
}

impl Graph {
    /// Every tensor inside a call whose path ends in `name`. The graph has passed [`Graph::check_size`].
    #[doc(hidden)]
    pub fn find_inner(&self, name: &str) -> Vec<InnerTensor> {
        let mut found = Vec::new();
        self.search(name, &mut Vec::new(), &mut found);
        found
    }

    fn search<'a>(&'a self, name: &str, calls: &mut Vec<(NodeId, &'a Node)>, found: &mut Vec<InnerTensor>) {
        for (id, node) in self.iter() {
            let Some(callee) = node.callee() else { continue };
            calls.push((id, node));
            let own_name = |first: usize| calls[first..].iter().try_fold(name, |rest, (_, call)| inside(call, rest));
            let is_computed = |port: &Port| &*callee.graph[port.node].op != Function::PARAM;
            let tensor = |own| Some((own, callee.graph.find_port(own).filter(is_computed)?));
            if let Some((own, port)) = (0..=calls.len()).rev().filter_map(own_name).find_map(tensor) {
                let path = calls.iter().map(|&(_, call)| &*call.name).chain([own]).collect::<Vec<_>>().join("/");
                found.push(InnerTensor { calls: calls.iter().map(|&(id, _)| id).collect(), port, path });
            }
            callee.graph.search(name, calls, found);
            calls.pop();
        }
    }

    /// Adds a placeholder, which takes the place of `tensor`.
    #[doc(hidden)]
    pub fn feed_inner(
        &mut self,
        name: &str,
        tensor: &InnerTensor,
        dtype: Option<DType>,
        shape: PartialShape,
    ) -> Result<Port> {
        let mut attrs = Attrs::new().with("shape", shape);
        if let Some(dtype) = dtype {
            attrs.set("dtype", dtype);
        }
        let fed = self.add(stand_in(name, "Placeholder", &[], attrs))?.output(0);
        self.pass_in(&tensor.calls, tensor.port, fed, dtype)?;
        self.node_mut(tensor.calls[0]).attrs.set(annotations::FED_INSIDE, true);
        Ok(fed)
    }

    /// Adds a node whose output is `tensor`.
    #[doc(hidden)]
    pub fn fetch_inner(&mut self, name: &str, tensor: &InnerTensor, dtype: Option<DType>) -> Result<Port> {
        let returned = self.pass_out(&tensor.calls, tensor.port, dtype)?;
        self.node_mut(tensor.calls[0]).attrs.set(annotations::FETCHED_INSIDE, true);
        self.alias(name, returned)
    }

    /// Adds a node whose output is `port`.
    #[doc(hidden)]
    pub fn alias(&mut self, name: &str, port: Port) -> Result<Port> {
        Ok(self.add(stand_in(name, "Identity", &[port], Attrs::new()))?.output(0))
    }

    fn callee_of(&self, call: NodeId) -> Result<Function> {
        let Some(callee) = self[call].callee() else { bail!(Internal, "{} is no call", self[call]) };
        Ok(Function::clone(callee))
    }

    /// Hands `value` down through `calls`, to the readers of `replaced`.
    fn pass_in(&mut self, calls: &[NodeId], replaced: Port, value: Port, dtype: Option<DType>) -> Result<()> {
        let mut callee = self.callee_of(calls[0])?;
        let name = callee.graph.unique_name("fed");
        let param = callee.add_param(&name, Attrs::new())?;
        if calls.len() > 1 {
            callee.graph.pass_in(&calls[1..], replaced, param, dtype)?;
        } else {
            let readers = callee.graph.iter().filter(|(_, node)| node.inputs.contains(&replaced));
            let redirect =
                |ports: &mut [Port]| ports.iter_mut().filter(|it| **it == replaced).for_each(|it| *it = param);
            for reader in readers.map(|(id, _)| id).collect::<Vec<_>>() {
                redirect(&mut callee.graph.node_mut(reader).inputs);
            }
            redirect(&mut callee.results);
        }
        let call = self.node_mut(calls[0]);
        call.set_callee(callee);
        call.inputs.push(value);
        call.append_dtype("Tin", dtype);
        if let OpName::Onnx(op) = &mut call.op {
            Arc::make_mut(op).inputs.push(OnnxInput::Given);
        }
        Ok(())
    }

    /// Hands `port` up through `calls`, and gives the new output of the first.
    fn pass_out(&mut self, calls: &[NodeId], port: Port, dtype: Option<DType>) -> Result<Port> {
        let mut callee = self.callee_of(calls[0])?;
        let result = if calls.len() > 1 { callee.graph.pass_out(&calls[1..], port, dtype)? } else { port };
        let index = callee.results.len();
        callee.results.push(result);
        let call = self.node_mut(calls[0]);
        call.set_callee(callee);
        call.append_dtype("Tout", dtype);
        if let OpName::Onnx(op) = &mut call.op {
            let outputs = &mut Arc::make_mut(op).outputs;
            outputs.resize(index, false);
            outputs.push(true);
        }
        Ok(calls[0].output(index))
    }
}

fn stand_in(name: &str, op: &str, inputs: &[Port], attrs: Attrs) -> Node {
    Node { generated: true, ..Node::new(name, op, inputs, attrs) }
}
