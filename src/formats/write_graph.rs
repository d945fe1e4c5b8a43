//! Turns a [`Graph`] and the functions that it holds into a GraphDef.

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;

use super::names::{NamePool, legalise};
use super::retired::replace_retired;
use super::schema::attr_value::{List, Value};
use super::schema::{self, StringEntry, encode, op_def::Arg};
use super::trainable::MARK;
use super::values::{write_shape, write_tensor};
use super::wiring::{OUTPUT_NAMES, UNKNOWN_STRIDE};
use base::error::{Result, bail, error};
use base::sort::ColdSort;
use base::tensor::DType;
use graph::{ArgDef, Attr, Function, Graph, Node, Port, annotations};

/// The version that a file claims. TensorFlow refuses an op that was retired by then, and it retired TensorArrayV2 at 26.
const PRODUCER: i32 = 23;

/// The GraphDef, and the name that each node has in it.
pub fn write_graph(graph: &Graph) -> Result<(schema::GraphDef, Vec<Arc<str>>)> {
    if let Some(node) = graph.all_nodes().find(|node| node.op.onnx().is_some()) {
        base::error::bail!(Unsupported, "{node} is an ONNX op, which TensorFlow's files cannot hold");
    }
    let graph = &*replace_retired(graph)?;
    let mut writer = Writer::default();
    writer.library(graph)?;
    let (names, _) = NamePool::for_nodes(graph);
    let input = |port: &Port| match port.index {
        0 => names[port.node.index()].to_string(),
        index => format!("{}:{index}", names[port.node.index()]),
    };
    let mut nodes = Vec::with_capacity(graph.len());
    for (id, node) in graph.iter() {
        let controls = node.controls.iter().map(|id| format!("^{}", names[id.index()]));
        nodes.push(writer.node(node, &names[id.index()], node.inputs.iter().map(input).chain(controls).collect())?);
    }
    let library = Some(schema::FunctionLibrary { function: writer.library, ..Default::default() })
        .filter(|it| !it.function.is_empty());
    let versions = Some(schema::Versions { producer: PRODUCER });
    Ok((schema::GraphDef { node: nodes, library, versions, ..Default::default() }, names))
}

/// A function that is in the library.
#[derive(Clone)]
struct Written {
    name: Arc<str>,
    stateful: bool,
}

#[derive(Default)]
struct Writer {
    library: Vec<schema::FunctionDef>,
    written: HashMap<*const Function, Written>,
    function_names: NamePool,
    in_library: bool,
}

impl Writer {
    fn node(&mut self, node: &Node, name: &str, input: Vec<String>) -> Result<Bytes> {
        let attr = self.attrs(node, name).map_err(|cause| cause.within(node))?;
        // TensorFlow merges and folds the stateless forms, whatever their functions do.
        let op = match &*node.op {
            "PartitionedCall" if self.calls_stateful(node) => "StatefulPartitionedCall",
            op => op,
        };
        encode(&schema::NodeDef { name: name.into(), op: op.into(), input, attr })
    }

    fn calls_stateful(&self, node: &Node) -> bool {
        node.functions().any(|function| self.written.get(&Arc::as_ptr(function)).is_some_and(|it| it.stateful))
    }

    fn attrs(&self, node: &Node, name: &str) -> Result<Vec<schema::AttrEntry>> {
        let mut attrs = node.attrs.clone();
        // Only a variable op that keeps its name, outside any function, finds its variable without a shared name.
        let anonymous = &*node.op == "VarHandleOp" || name != &*node.name || self.in_library;
        if node.is_variable() && anonymous {
            attrs.set("shared_name", node.shared_name());
        }
        let belongs = |key: &str| !key.starts_with('_') || key == MARK || annotations::ALL.contains(&key);
        let mut entries = Vec::new();
        for (key, attr) in attrs.iter().filter(|(key, _)| belongs(key)) {
            let value = match attr {
                // The reader keeps a constant of a dtype that no tensor holds as its message.
                Attr::Bytes(message) if &*node.op == "Const" => Value::Tensor(message.clone().into()),
                _ => self.value(attr)?,
            };
            let value = encode(&schema::AttrValue { value: Some(value) })?;
            entries.push(schema::AttrEntry { key: key.into(), value });
        }
        entries.cold_sort_by(|a, b| a.key.cmp(&b.key));
        Ok(entries)
    }

    fn value(&self, attr: &Attr) -> Result<Value> {
        Ok(match attr {
            Attr::Int(value) => Value::I(*value),
            Attr::Float(value) => Value::F(*value),
            Attr::Bool(value) => Value::B(*value),
            Attr::Bytes(bytes) => Value::S(bytes.clone().into()),
            Attr::Type(dtype) => Value::Type(dtype.code()),
            Attr::Shape(shape) => Value::Shape(write_shape(shape)),
            Attr::Tensor(tensor) => Value::Tensor(encode(&write_tensor(tensor)?)?),
            Attr::Func(function) => Value::Func(schema::FunctionRef {
                name: self.written[&Arc::as_ptr(function)].name.to_string(),
                attr: Vec::new(),
            }),
            Attr::List(items) => {
                let mut list = List::default();
                for item in items {
                    match self.value(item)? {
                        Value::I(value) => list.i.push(value),
                        Value::F(value) => list.f.push(value),
                        Value::B(value) => list.b.push(value),
                        Value::S(bytes) => list.s.push(bytes),
                        Value::Type(code) => list.r#type.push(code),
                        Value::Shape(shape) => list.shape.push(shape),
                        Value::Tensor(tensor) => list.tensor.push(tensor),
                        Value::Func(function) => list.func.push(function),
                        Value::List(_) | Value::Placeholder(_) => {
                            bail!(Unsupported, "a file cannot hold a list of lists")
                        }
                    }
                }
                Value::List(list)
            }
        })
    }

    /// Puts each function that `graph` reaches in the library, once, and after those that it calls.
    fn library(&mut self, graph: &Graph) -> Result<()> {
        fn calls(graph: &Graph) -> impl Iterator<Item = (&Node, &Arc<Function>, bool)> {
            graph.iter().rev().flat_map(|(_, node)| {
                let functions = node.attrs.iter().flat_map(|(_, attr)| attr.functions());
                functions.map(move |function| (node, function, false))
            })
        }
        self.in_library = true;
        let mut pending: Vec<_> = calls(graph).collect();
        while let Some((caller, function, is_ready)) = pending.pop() {
            if is_ready {
                self.function(function, caller)
                    .map_err(|cause| cause.within(format!("function \"{}\"", function.name)))?;
            } else if !self.written.contains_key(&Arc::as_ptr(function)) {
                pending.push((caller, function, true));
                pending.extend(calls(&function.graph));
            }
        }
        self.in_library = false;
        Ok(())
    }

    fn function(&mut self, function: &Arc<Function>, caller: &Node) -> Result<()> {
        let (mut signature, mut def) = self.define(function, caller)?;
        // Functions and ops share their names, and only a function's may start like this.
        let name = self.function_names.fresh(&format!("__{}", legalise(function.name.trim_start_matches('_'), "")));
        signature.name = name.to_string();
        self.written.insert(Arc::as_ptr(function), Written { name, stateful: signature.is_stateful });
        def.signature = Some(signature);
        self.library.push(def);
        Ok(())
    }

    fn define(&mut self, function: &Function, caller: &Node) -> Result<(schema::OpDef, schema::FunctionDef)> {
        let graph = &*replace_retired(&function.graph)?;
        let roots = function.results.iter().map(|port| port.node).chain(function.effects.iter().copied());
        let needed = graph.ancestors(roots, |_, _| false);
        let (mut names, mut pool) = NamePool::for_nodes(graph);
        let mut arg = |name: String, dtype: Option<DType>| match dtype {
            Some(dtype) => Ok(Arg { name: pool.fresh(&name).to_string(), r#type: dtype.code(), ..Default::default() }),
            None => Err(error!(Graph, "the dtype of its {name} is not known")),
        };
        let mut signature = schema::OpDef { is_stateful: !function.effects.is_empty(), ..Default::default() };
        let mut def = schema::FunctionDef::default();
        for (index, &id) in function.params.iter().enumerate() {
            let param = arg(format!("input_{index}"), output_dtype(&graph[id], 0))?;
            names[id.index()] = param.name.as_str().into();
            signature.input_arg.push(param);
        }
        let is_param = |port: Port| &*graph[port.node].op == Function::PARAM;
        let input = |&port: &Port| match is_param(port) {
            true => Ok(names[port.node.index()].to_string()),
            false => {
                Ok(format!("{}:{}", names[port.node.index()], output_name(&graph[port.node], port.index as usize)?))
            }
        };
        for (id, node) in graph.iter().filter(|(id, _)| needed[id.index()] && !is_param(id.output(0))) {
            let controls = node.controls.iter().filter(|id| !is_param(id.output(0)));
            let controls = controls.map(|id| Ok(format!("^{}", names[id.index()])));
            let inputs = node.inputs.iter().map(input).chain(controls).collect::<Result<_>>()?;
            def.node_def.push(self.node(node, &names[id.index()], inputs)?);
            signature.is_stateful |= self.calls_stateful(node) || reads_state(node);
        }
        for (index, port) in function.results.iter().enumerate() {
            let dtype = output_dtype(&graph[port.node], port.index as usize).or_else(|| output_dtype(caller, index));
            let result = arg(format!("output_{index}"), dtype)?;
            def.ret.push(StringEntry { key: result.name.clone(), value: input(port)? });
            signature.output_arg.push(result);
        }
        let mut effects: Vec<_> = function.effects.iter().filter(|id| !is_param(id.output(0))).collect();
        effects.cold_sort();
        effects.dedup();
        for name in effects.into_iter().map(|id| names[id.index()].to_string()) {
            def.control_ret.push(StringEntry { key: name.clone(), value: name.clone() });
            signature.control_output.push(name);
        }
        Ok((signature, def))
    }
}

/// Whether two runs of a node on the same inputs may differ.
fn reads_state(node: &Node) -> bool {
    ops::find(&node.op).is_none_or(|op| op.resource.is_some() || op.signature.outputs.iter().any(ArgDef::is_handle))
}

/// An output as a function names it: `argument:position`.
fn output_name(node: &Node, mut index: usize) -> Result<String> {
    if let Some(Attr::List(names)) = node.attrs.get(OUTPUT_NAMES)
        && let Some(Attr::Bytes(name)) = names.get(index / UNKNOWN_STRIDE)
    {
        return Ok(format!("{}:{}", String::from_utf8_lossy(name), index % UNKNOWN_STRIDE));
    }
    let signature =
        ops::signature(&node.op).ok_or_else(|| error!(Unsupported, "the outputs of {node} are not known"))?;
    for arg in &signature.outputs {
        match signature.arg_len(arg, &node.attrs)? {
            Some(len) if index >= len => index -= len,
            _ => return Ok(format!("{}:{index}", arg.name)),
        }
    }
    bail!(Graph, "{node} has fewer outputs than are used")
}

fn output_dtype(node: &Node, index: usize) -> Option<DType> {
    ops::signature(&node.op)?.output_dtype(&node.attrs, index)
}
