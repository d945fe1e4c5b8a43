//! Turns the main graph, a subgraph or a function's body into a [`Function`].

use std::sync::Arc;

use bytes::Bytes;
use foldhash::{HashMap, HashSet};

use super::attributes::Attributes;
use super::schema::{self, decode};
use super::tensors::FileTensor;
use super::types::{UNDECLARED, ValueInfo};
use super::{Opsets, Reader, domain};
use base::error::{Error, Result, bail, ensure};
use base::limits::{self, Limit};
use graph::{Attr, Attrs, Function, Node, NodeId, OnnxInput, OnnxOp, Port};
use ops::onnx::{NEWEST_OPSET, annotations};

/// What a subgraph or a call counts for in [`Limit::Nesting`]. Each takes about twice the stack of TensorFlow's.
const LEVELS: usize = 2;

/// What the nodes of a local function have from it.
#[derive(Clone, Copy, Default)]
pub struct ModelContext<'a> {
    pub opsets: Option<&'a Opsets>,
    pub bound: Option<&'a Attributes>,
}

/// The parts of a graph or a function.
#[derive(Default)]
pub struct Outline<'a> {
    pub inputs: Vec<ValueInfo>,
    /// The inputs of a function that its caller leaves out.
    pub absent: Vec<&'a str>,
    pub initialisers: Vec<(String, FileTensor)>,
    pub nodes: &'a [Bytes],
    pub outputs: Vec<ValueInfo>,
}

pub struct Converted {
    /// Its parameters are its own inputs, without the captures.
    pub function: Function,
    /// The main graph's inputs, apart from those that have an initialiser.
    pub inputs: Vec<(ValueInfo, Port)>,
    pub outputs: Vec<ValueInfo>,
    /// The nodes that stand for outer tensors, each named as its tensor.
    captures: Vec<(Arc<str>, NodeId)>,
}

/// A graph that is being converted.
#[derive(Default)]
pub struct Scope<'a> {
    outer: Option<&'a Scope<'a>>,
    function: Function,
    /// What each name means here. An absent input has no port.
    tensors: HashMap<Arc<str>, (OnnxInput, Option<Port>)>,
    captures: Vec<(Arc<str>, NodeId)>,
    /// The names that the file gives nodes, which no other node takes.
    node_names: HashSet<&'a str>,
}

fn onnx_node(name: &str, attributes: Attributes) -> Node {
    let mut op = OnnxOp::new(OnnxOp::DEFAULT_DOMAIN, name, NEWEST_OPSET);
    op.outputs.push(true);
    finished(op, attributes)
}

/// A node with no name and no edges, whose op notes what the library lacks for it.
fn finished(mut op: OnnxOp, attributes: Attributes) -> Node {
    ops::onnx::resolve(&mut op, &attributes.values, attributes.lacking.iter().map(|(_, what)| what.clone()));
    Node::new("", op, &[], attributes.values)
}

fn kind_of_output(attrs: &Attrs) -> OnnxInput {
    if let Some(&Attr::Int(bits)) = attrs.get(annotations::BITS) {
        OnnxInput::Narrow(bits as u32)
    } else {
        OnnxInput::Given
    }
}

impl Scope<'_> {
    /// Adds a node that gives these tensors. If it has no name, it takes its first tensor's.
    fn add(&mut self, own_name: &str, node: Node, outputs: &[impl AsRef<str>]) -> Result<NodeId> {
        let tensor_names: Box<[Arc<str>]> = outputs.iter().map(|name| name.as_ref().into()).collect();
        let mut name = Arc::from(own_name);
        if own_name.is_empty() {
            name = tensor_names.iter().find(|name| !name.is_empty()).map_or_else(|| node.op.plain().into(), Arc::clone);
        }
        let graph = &mut self.function.graph;
        if own_name.is_empty() && self.node_names.contains(&*name) {
            name = format!("{name}'").into();
        }
        if graph.find(&name).is_some() {
            name = graph.unique_name(&name);
        }
        let (id, kind) = (NodeId(graph.len() as u32), kind_of_output(&node.attrs));
        for (index, tensor) in tensor_names.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            let old = self.tensors.insert(tensor.clone(), (kind, Some(id.output(index))));
            ensure!(old.is_none(), Graph, "two tensors are named \"{tensor}\"");
        }
        graph.add(Node { name, tensor_names, ..node })
    }

    /// Adds what stands for an input of the main graph.
    fn placeholder(&mut self, value: &ValueInfo) -> Result<NodeId> {
        ensure!(!value.name.is_empty(), Format, "an input has no name");
        let mut attrs = Attrs::new().with("shape", value.shape.clone());
        if value.dtype != UNDECLARED {
            attrs.set("dtype", value.dtype);
        }
        let mut node = Node::new("", "Placeholder", &[], attrs);
        if value.is_optional {
            let empty = self.add("", onnx_node("Optional", Attributes::default()), &[""])?;
            node = Node::new("", "PlaceholderWithDefault", &[empty.output(0)], node.attrs);
        }
        self.add("", node, &[&value.name])
    }

    /// Adds a node for a parameter, which is not yet listed as one.
    fn parameter(&mut self, name: &str, attrs: Attrs) -> Result<NodeId> {
        self.add("", Node::new("", Function::PARAM, &[], attrs), &[name])
    }

    fn kind(&self, name: &str) -> Option<OnnxInput> {
        let mut scopes = std::iter::successors(Some(self), |scope| scope.outer);
        scopes.find_map(|scope| scope.tensors.get(name)).map(|(kind, _)| *kind)
    }

    /// The tensor of this name, which is captured if it is an outer one.
    fn find(&mut self, name: &str) -> Result<(OnnxInput, Option<Port>)> {
        if let Some(&found) = self.tensors.get(name) {
            return Ok(found);
        }
        match self.kind(name) {
            _ if name.is_empty() => Ok((OnnxInput::Absent, None)),
            Some(OnnxInput::Absent) => Ok((OnnxInput::Absent, None)),
            Some(kind) => {
                let id = self.parameter(name, Attrs::new())?;
                self.captures.push((name.into(), id));
                self.tensors.insert(name.into(), (kind, Some(id.output(0))));
                Ok((kind, Some(id.output(0))))
            }
            None => bail!(Graph, "there is no tensor \"{name}\""),
        }
    }

    fn port(&mut self, name: &str) -> Result<Port> {
        let Some(port) = self.find(name)?.1 else { bail!(Graph, "tensor \"{name}\" is needed, but is left out") };
        Ok(port)
    }

    /// Nodes may come in any order, but not in a cycle.
    fn check_acyclic(&self) -> Result<()> {
        let graph = &self.function.graph;
        let is_later = |id: NodeId, input: &Port| input.node >= id && !graph[input.node].inputs.is_empty();
        if graph.iter().any(|(id, node)| node.inputs.iter().any(|input| is_later(id, input))) {
            let effects = graph.iter().map(|(id, _)| id).collect();
            Function { graph: graph.clone(), effects, ..Function::default() }.order(|_| false)?;
        }
        Ok(())
    }
}

impl Converted {
    /// The function with a parameter for each of `captured`, which has its own captures among them.
    fn closed(self, name: &str, captured: &[Arc<str>]) -> Result<Function> {
        let mut function = Function { name: name.into(), ..self.function };
        let own: HashMap<_, _> = self.captures.into_iter().collect();
        for tensor in captured {
            match own.get(tensor) {
                Some(&id) => function.params.push(id),
                None => {
                    let name = function.graph.unique_name(tensor);
                    function.add_param(&name, Attrs::new())?;
                }
            }
        }
        Ok(function)
    }
}

/// The error with its node in front, unless it has one of an inner scope there.
fn placed(cause: Error, node: &Node) -> Error {
    if cause.is_located() { cause } else { cause.at_node(node) }
}

impl Reader<'_> {
    /// Does work one level deeper among subgraphs and calls.
    pub(super) fn nested<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.depth += LEVELS;
        self.deepest = self.deepest.max(self.depth);
        Limit::Nesting.check(self.depth, "a subgraph or a function")?;
        work(self).inspect(|_| self.depth -= LEVELS)
    }

    fn count_nodes(&mut self, count: usize) -> Result<()> {
        self.nodes += count;
        Limit::Nodes.check(self.nodes, "the graph")
    }

    pub(super) fn graph(
        &mut self,
        def: &schema::Graph,
        context: ModelContext<'_>,
        outer: Option<&Scope<'_>>,
    ) -> Result<Converted> {
        let outline = self.outline(def)?;
        self.scope(outline, context, outer)
    }

    #[inline(never)] // Its frame would be paid at every level of nesting.
    fn outline<'d>(&mut self, def: &'d schema::Graph) -> Result<Outline<'d>> {
        self.count_nodes(def.initialisers.len() + def.sparse_initialisers.len())?;
        let most = limits::EDGES;
        ensure!(
            def.inputs.len().max(def.outputs.len()) <= most,
            Limit,
            "a graph has more than {most} inputs or outputs"
        );
        let mut outline = Outline { nodes: &def.nodes, ..Outline::default() };
        outline.inputs = def.inputs.iter().map(ValueInfo::read).collect::<Result<_>>()?;
        outline.outputs = def.outputs.iter().map(ValueInfo::read).collect::<Result<_>>()?;
        for bytes in &def.initialisers {
            outline.initialisers.push(self.tensors.dense(bytes)?);
        }
        for bytes in &def.sparse_initialisers {
            outline.initialisers.push(self.tensors.sparse(bytes)?);
        }
        Ok(outline)
    }

    /// Every tensor is declared before any node is wired, so that nodes may come in any order.
    pub(super) fn scope(
        &mut self,
        mut outline: Outline<'_>,
        context: ModelContext<'_>,
        outer: Option<&Scope<'_>>,
    ) -> Result<Converted> {
        self.count_nodes(outline.inputs.len() + outline.nodes.len())?;
        let defs = outline.nodes.iter().map(decode).collect::<Result<Vec<schema::Node>>>()?;
        let mut scope = Scope { outer, node_names: defs.iter().map(|def| &*def.name).collect(), ..Scope::default() };
        let inputs = self.sources(&mut scope, &mut outline)?;
        let mut declared = Vec::with_capacity(defs.len());
        for def in &defs {
            declared.push(self.declare(&mut scope, def, context)?);
        }
        for (def, (id, op, attributes)) in defs.iter().zip(declared) {
            let wired = self.wire(&mut scope, id, def, op, attributes, context);
            wired.map_err(|cause| placed(cause, &scope.function.graph[id]))?;
        }
        let results = outline.outputs.iter().map(|value| scope.port(&value.name));
        scope.function.results = results.collect::<Result<_>>()?;
        scope.check_acyclic()?;
        Ok(Converted { function: scope.function, inputs, outputs: outline.outputs, captures: scope.captures })
    }

    /// Adds the inputs and the initialisers. An input that has an initialiser is a constant, which a plan can still feed.
    #[inline(never)] // Its frame would be paid at every level of nesting.
    fn sources(&self, scope: &mut Scope<'_>, outline: &mut Outline<'_>) -> Result<Vec<(ValueInfo, Port)>> {
        let initialised: HashSet<&str> = outline.initialisers.iter().map(|(name, _)| &**name).collect();
        let mut inputs = Vec::new();
        for value in outline.inputs.drain(..).filter(|value| !initialised.contains(&*value.name)) {
            if self.depth == 0 {
                let port = scope.placeholder(&value)?.output(0);
                inputs.push((value, port));
            } else {
                let id = scope.parameter(&value.name, Attrs::new().with("shape", value.shape))?;
                scope.function.params.push(id);
            }
        }
        scope.tensors.extend(outline.absent.iter().map(|&name| (name.into(), (OnnxInput::Absent, None))));
        for (name, stored) in outline.initialisers.drain(..) {
            let node = match stored {
                FileTensor::Plain(tensor) => Node::new("", "Const", &[], Attrs::of_constant(tensor)),
                other => onnx_node("Constant", Attributes::of_constant(other)),
            };
            scope.add("", node, &[name])?;
        }
        Ok(inputs)
    }

    /// Adds a node with its name and its outputs, and reads the attributes that it is to get.
    #[inline(never)] // Its frame would be paid at every level of nesting.
    fn declare(
        &mut self,
        scope: &mut Scope<'_>,
        def: &schema::Node,
        context: ModelContext<'_>,
    ) -> Result<(NodeId, OnnxOp, Attributes)> {
        let domain = domain(&def.domain);
        let opset = context.opsets.and_then(|opsets| opsets.get(domain)).or(self.opsets.get(domain));
        let mut op = OnnxOp::new(domain, &def.op, opset.copied().unwrap_or(0));
        op.is_function = self.library.callee(def).is_some();
        op.outputs = def.outputs.iter().map(|name| !name.is_empty()).collect();
        let most = limits::EDGES;
        ensure!(
            def.inputs.len().max(def.outputs.len()) <= most,
            Limit,
            "a node has more than {most} inputs or outputs"
        );
        let id = scope.add(&def.name, Node::new("", &*def.op, &[], Attrs::new()), &def.outputs)?;
        let attributes = self.attributes(&def.attributes, context.bound, op.is("Constant"));
        let attributes = attributes.map_err(|cause| placed(cause, &scope.function.graph[id]))?;
        if let Some((kind, _)) = def.outputs.first().and_then(|name| scope.tensors.get_mut(&**name)) {
            *kind = kind_of_output(&attributes.values);
        }
        Ok((id, op, attributes))
    }

    fn wire(
        &mut self,
        scope: &mut Scope<'_>,
        id: NodeId,
        def: &schema::Node,
        mut op: OnnxOp,
        mut attributes: Attributes,
        context: ModelContext<'_>,
    ) -> Result<()> {
        let mut inputs = Vec::new();
        for name in &def.inputs {
            let (kind, port) = scope.find(name)?;
            op.inputs.push(kind);
            inputs.extend(port);
        }
        while op.inputs.pop_if(|input| *input == OnnxInput::Absent).is_some() {}
        if let Some(callee) = self.library.callee(def) {
            let function = self.instance(&callee, std::mem::take(&mut attributes), &op.inputs)?;
            attributes.values.set("f", function);
        }
        for tensor in self.subgraphs(scope, &mut attributes, context)? {
            inputs.push(scope.port(&tensor)?);
        }
        let (node, new) = (scope.function.graph.node_mut(id), finished(op, attributes));
        (node.op, node.attrs, node.inputs) = (new.op, new.attrs, inputs.into());
        Ok(())
    }

    /// Makes functions of a node's graphs, and gives the outer tensors that any of them reads. Each takes them all.
    fn subgraphs(
        &mut self,
        scope: &Scope<'_>,
        attributes: &mut Attributes,
        context: ModelContext<'_>,
    ) -> Result<Vec<Arc<str>>> {
        let mut converted = Vec::new();
        for (name, bytes) in std::mem::take(&mut attributes.graphs) {
            converted.push((name, self.nested(|reader| reader.graph(&decode(&bytes)?, context, Some(scope)))?));
        }
        let mut seen = HashSet::default();
        let captured = converted.iter().flat_map(|(_, graph)| &graph.captures).map(|(name, _)| name.clone());
        let captured: Vec<Arc<str>> = captured.filter(|name| seen.insert(name.clone())).collect();
        for (name, graph) in converted {
            self.count_nodes(captured.len())?;
            if name == "body" {
                let (dtypes, shapes): (Vec<_>, Vec<_>) =
                    graph.outputs.iter().map(|it| (it.dtype, it.shape.clone())).unzip();
                attributes.values.set(annotations::RESULT_DTYPES, dtypes);
                attributes.values.set(annotations::RESULT_SHAPES, shapes);
            }
            attributes.values.set(&name, Arc::new(graph.closed(&name, &captured)?));
        }
        Ok(captured)
    }
}
