//! Turns the input names of a file's nodes into edges.

use std::ops::Range;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use super::schema::{self, op_def::Arg};
use super::values::read_dtype;
use base::error::{Result, bail, ensure, error};
use base::limits;
use base::sort::ColdSort;
use base::tensor::DType;
use graph::{ArgType, Attr, Attrs, FlowOp, Function, Graph, Node, NodeId, Port, RefOutput};

/// On a function's node whose op is unknown: the names of the output arguments that are used. Tensor `i` of the `k`th
/// is the node's output `k * UNKNOWN_STRIDE + i`, which is its true number if the op has one such argument.
pub const OUTPUT_NAMES: &str = "_output_names";
pub const UNKNOWN_STRIDE: usize = 1 << 16;

/// A node whose inputs are still names.
pub struct Unwired {
    pub node: Node,
    pub inputs: Vec<String>,
    /// The signature of the function that the file gave as its op.
    pub callee: Option<Rc<schema::OpDef>>,
}

pub fn wire_graph(nodes: Vec<Unwired>) -> Result<Graph> {
    let mut graph = Graph::default();
    let inputs = add_nodes(&mut graph, nodes)?;
    for (id, names) in inputs {
        for name in names {
            let missing = |graph: &Graph| error!(Graph, "{}: its input \"{name}\" does not exist", graph[id]);
            let port = graph.find_port(name.trim_start_matches('^')).filter(|&port| may_exist(&graph, port));
            let port = port.ok_or_else(|| missing(&graph))?;
            let node = graph.node_mut(id);
            if name.starts_with('^') { node.controls.push(port.node) } else { node.inputs.push(port) }
        }
    }
    forward_order(&graph)?;
    Ok(graph)
}

fn add_nodes(graph: &mut Graph, nodes: Vec<Unwired>) -> Result<Vec<(NodeId, Vec<String>)>> {
    let mut added = Vec::with_capacity(nodes.len());
    for Unwired { node, inputs, .. } in nodes {
        let id = graph.add(node)?;
        added.push((id, inputs));
    }
    Ok(added)
}

/// False for an output past those that a known op has.
fn may_exist(graph: &Graph, port: Port) -> bool {
    let node = &graph[port.node];
    let count = || ops::signature(&node.op)?.output_count(&node.attrs, usize::from(u16::MAX)).ok();
    port.index == 0 || count().is_none_or(|count| (port.index as usize) < count)
}

/// Every node after its predecessors, the back edges of loop frames apart. Any other cycle is an error.
pub fn forward_order(graph: &Graph) -> Result<Vec<NodeId>> {
    #[derive(Clone, Copy, PartialEq)]
    enum Visit {
        New,
        Open,
        Done,
    }
    let mut order = Vec::with_capacity(graph.len());
    let mut visits = vec![Visit::New; graph.len()];
    let mut pending: Vec<(NodeId, bool)> = graph.iter().rev().map(|(id, _)| (id, false)).collect();
    while let Some((id, leaving)) = pending.pop() {
        match visits[id.index()] {
            _ if leaving => {
                visits[id.index()] = Visit::Done;
                order.push(id);
            }
            Visit::Done => {}
            Visit::Open => bail!(Graph, "{} depends on itself: the graph has a cycle outside any loop", graph[id]),
            Visit::New => {
                visits[id.index()] = Visit::Open;
                pending.push((id, true));
                let forward = |before: &NodeId| graph[*before].op.flow() != Some(FlowOp::NextIteration);
                pending.extend(graph[id].predecessors().filter(forward).map(|before| (before, false)));
            }
        }
    }
    Ok(order)
}

/// The dtype of each tensor that a function's argument stands for.
pub fn arg_dtypes(arg: &Arg, bound: &Attrs) -> Result<Vec<Attr>> {
    let wrong = || error!(Graph, "the call's attributes do not give the type of \"{}\"", arg.name);
    if !arg.type_list_attr.is_empty() {
        let Some(Attr::List(dtypes)) = bound.get(&arg.type_list_attr) else { return Err(wrong()) };
        return Ok(dtypes.clone());
    }
    let dtype = match bound.get(&arg.type_attr) {
        Some(&Attr::Type(dtype)) => dtype,
        _ if arg.type_attr.is_empty() => read_dtype(arg.r#type)?,
        _ => return Err(wrong()),
    };
    let count = match bound.get(&arg.number_attr) {
        Some(&Attr::Int(count)) => u16::try_from(count).map_err(|_| wrong())?,
        _ if arg.number_attr.is_empty() => 1,
        _ => return Err(wrong()),
    };
    Ok(vec![dtype.into(); count.into()])
}

#[inline(never)] // Its frame would be paid at every level of nesting.
pub fn wire_function(
    nodes: Vec<Unwired>,
    signature: &schema::OpDef,
    def: &schema::FunctionDef,
    bound: &Attrs,
) -> Result<Function> {
    let mut wiring = FunctionWiring::default();
    wiring.function.name = signature.name.clone();
    let taken: HashSet<&str> = nodes.iter().map(|it| &*it.node.name).collect();
    for arg in &signature.input_arg {
        let first = wiring.function.params.len();
        for (index, dtype) in arg_dtypes(arg, bound)?.into_iter().enumerate() {
            let mut name = if index == 0 { arg.name.clone() } else { format!("{}_{index}", arg.name) };
            while taken.contains(&*name) || wiring.function.graph.find(&name).is_some() {
                name.push('_');
            }
            wiring.function.add_param(&name, Attrs::new().with("T", dtype))?;
        }
        ensure!(wiring.function.params.len() <= limits::EDGES, Limit, "it has more than {} parameters", limits::EDGES);
        let fresh = wiring.args.insert(&arg.name, first..wiring.function.params.len()).is_none();
        ensure!(fresh, AlreadyExists, "two arguments are named \"{}\"", arg.name);
    }
    wiring.callees = nodes.iter().map(|it| it.callee.clone()).collect();
    for (id, names) in add_nodes(&mut wiring.function.graph, nodes)? {
        wiring.wire(id, &names).map_err(|cause| cause.within(&wiring.function.graph[id]))?;
    }
    let returned: HashMap<&str, &str> = def.ret.iter().map(|entry| (&*entry.key, &*entry.value)).collect();
    for arg in &signature.output_arg {
        let name = returned.get(&*arg.name).ok_or_else(|| error!(Graph, "nothing is returned as \"{}\"", arg.name))?;
        let ports = wiring.ports(name)?;
        wiring.function.results.extend(ports);
        ensure!(wiring.function.results.len() <= limits::EDGES, Limit, "it has more than {} results", limits::EDGES);
    }
    let mut effects: Vec<NodeId> = def.control_ret.iter().map(|it| wiring.node(&it.value)).collect::<Result<_>>()?;
    let mut function = wiring.function;
    // A file that lists its control outputs has put every unknown op that matters among them.
    let doubt = signature.is_stateful && effects.is_empty();
    effects.extend(function.graph.iter().filter(|(_, node)| has_effect(node, doubt)).map(|(id, _)| id));
    effects.cold_sort();
    effects.dedup();
    function.effects = effects;
    forward_order(&function.graph)?;
    Ok(function)
}

/// Whether a node changes something, or may fail on purpose. For an unknown op the answer is `unknown`.
fn has_effect(node: &Node, unknown: bool) -> bool {
    if node.functions().next().is_some() {
        return node.functions().any(|function| !function.effects.is_empty());
    }
    let op = &*node.op;
    let Some(signature) = ops::signature(op) else { return unknown };
    let takes_handle = signature.inputs.iter().any(|arg| arg.dtype == ArgType::Fixed(DType::Resource));
    node.op.ref_output() == Some(RefOutput::Written)
        || (takes_handle && signature.outputs.is_empty())
        || matches!(op, "Assert" | "Print" | "PrintV2" | "CheckNumerics" | "CountUpTo" | "ResourceCountUpTo")
}

/// A function whose nodes are being wired.
#[derive(Default)]
struct FunctionWiring<'a> {
    function: Function,
    /// The parameters that each argument stands for.
    args: HashMap<&'a str, Range<usize>>,
    /// [`Unwired::callee`] for each node after the parameters.
    callees: Vec<Option<Rc<schema::OpDef>>>,
}

impl FunctionWiring<'_> {
    fn wire(&mut self, id: NodeId, names: &[String]) -> Result<()> {
        for name in names {
            if let Some(name) = name.strip_prefix('^') {
                let control = self.node(name)?;
                self.function.graph.node_mut(id).controls.push(control);
            } else {
                let ports = self.ports(name)?;
                let inputs = &mut self.function.graph.node_mut(id).inputs;
                inputs.extend(ports);
                ensure!(inputs.len() <= limits::EDGES, Limit, "it has more than {} inputs", limits::EDGES);
            }
        }
        Ok(())
    }

    fn node(&self, name: &str) -> Result<NodeId> {
        self.function.graph.find(name).ok_or_else(|| error!(Graph, "node \"{name}\" does not exist"))
    }

    /// The tensors that `arg`, `arg:index`, `node:output` or `node:output:index` means.
    fn ports(&mut self, name: &str) -> Result<Vec<Port>> {
        let missing = || error!(Graph, "the tensor \"{name}\" does not exist");
        let (list, index) = match name.rsplit_once(':').map(|(list, index)| (list, index.parse::<usize>())) {
            Some((list, Ok(index))) => (list, Some(index)),
            _ => (name, None),
        };
        let pick = |all: Range<usize>| match index {
            None => Ok(all),
            Some(index) => all.clone().nth(index).map(|one| one..one + 1).ok_or_else(missing),
        };
        let Some((node, output)) = list.rsplit_once(':') else {
            let params = pick(self.args.get(list).ok_or_else(missing)?.clone())?;
            return Ok(self.function.params[params].iter().map(|id| id.output(0)).collect());
        };
        let id = self.node(node).map_err(|_| missing())?;
        let Some(outputs) = self.outputs(id)? else {
            return Ok(vec![self.unknown_output(id, output, index.unwrap_or(0)).ok_or_else(missing)?]);
        };
        let mut start = 0;
        for &(known, len) in &outputs {
            // TensorFlow has renamed some sole outputs over the years.
            if known == output || outputs.len() == 1 {
                return Ok(pick(start..start + len)?.map(|index| id.output(index)).collect());
            }
            start += len;
        }
        Err(missing())
    }

    /// The name of each of a node's outputs and the count of its tensors, if its op is known.
    fn outputs(&self, id: NodeId) -> Result<Option<Vec<(&str, usize)>>> {
        let node = &self.function.graph[id];
        let callee = id.index().checked_sub(self.function.params.len()).and_then(|index| self.callees[index].as_ref());
        if let (Some(callee), Some(function)) = (callee, node.functions().next()) {
            // The results that the plain arguments leave over belong to the list, if there is one.
            let is_list = |arg: &&Arg| !arg.number_attr.is_empty() || !arg.type_list_attr.is_empty();
            let lists = callee.output_arg.iter().filter(is_list).count();
            ensure!(lists <= 1, Unsupported, "function \"{}\" returns several lists of tensors", callee.name);
            let spare = (function.results.len() + 1).saturating_sub(callee.output_arg.len());
            let len = |arg: &Arg| if is_list(&arg) { spare } else { 1 };
            return Ok(Some(callee.output_arg.iter().map(|arg| (&*arg.name, len(arg))).collect()));
        }
        let Some(signature) = ops::signature(&node.op) else { return Ok(None) };
        let len = |arg| signature.arg_len(arg, &node.attrs)?.ok_or_else(|| error!(Graph, "{node} lacks an attribute"));
        signature.outputs.iter().map(|arg| Ok((arg.name, len(arg)?))).collect::<Result<_>>().map(Some)
    }

    fn unknown_output(&mut self, id: NodeId, name: &str, index: usize) -> Option<Port> {
        let attrs = &mut self.function.graph.node_mut(id).attrs;
        let name = Attr::from(name);
        let mut names = if let Some(Attr::List(names)) = attrs.remove(OUTPUT_NAMES) { names } else { Vec::new() };
        let position = names.iter().position(|known| *known == name).unwrap_or(names.len());
        names.resize(names.len().max(position + 1), name);
        attrs.set(OUTPUT_NAMES, Attr::List(names));
        (index < UNKNOWN_STRIDE && position < limits::ATTRIBUTES).then(|| id.output(position * UNKNOWN_STRIDE + index))
    }
}
