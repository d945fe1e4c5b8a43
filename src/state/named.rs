//! What a plan on the named graph feeds, fetches and runs.

use std::borrow::Cow;

use super::chunks::TIME_AXIS;
use super::inner::{self, InnerName, OuterTensors};
use super::source::runnable;
use super::{Model, Source, feedback};
use base::error::{Error, Result, bail, choices, error, nearest};
use base::tensor::Tensor;
use graph::{Attr, Function, Graph, NodeId, Port, Signature};

/// Tensors and nodes by name: `node` or `node:index`, or the keys of a signature. A tensor inside a call has its node's
/// name, after as many of the calls' names as tell it from others: `call/node`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request {
    signature: Option<String>,
    feeds: Vec<Name>,
    fetches: Vec<Name>,
    targets: Vec<String>,
    fed_back: Vec<FedBack>,
    /// The feeds that arrive in chunks, each with its time axis.
    streamed: Vec<(Name, i64)>,
}

#[derive(Clone, Debug, PartialEq)]
struct FedBack {
    output: Name,
    input: Name,
    start: Option<Tensor>,
}

impl FedBack {
    /// The output, the input and its first value.
    fn resolve(&self, model: &Model) -> Result<(Port, Port, Tensor)> {
        let (output, input) = (resolve(model, &self.output, false)?, resolve(model, &self.input, true)?);
        let start = feedback::start(&model.type_of(input).read(), &model.type_of(output).read(), self.start.as_ref());
        let place = format_args!("feeding \"{}\" back to \"{}\"", self.output.0, self.input.0);
        Ok((output, input, start.map_err(|error| error.within(place))?))
    }
}

/// A name, and the signature that it is a key of.
type Name = (String, Option<String>);

impl Request {
    /// A request for nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Later feeds and fetches are keys of this signature.
    #[must_use]
    pub fn signature(mut self, name: &str) -> Self {
        self.signature = Some(name.into());
        self
    }

    /// Adds an input. Any tensor can be one.
    #[must_use]
    pub fn feed(mut self, name: &str) -> Self {
        self.feeds.push((name.into(), self.signature.clone()));
        self
    }

    /// Adds an output.
    #[must_use]
    pub fn fetch(mut self, name: &str) -> Self {
        self.fetches.push((name.into(), self.signature.clone()));
        self
    }

    /// Adds a node that runs for its effect.
    #[must_use]
    pub fn target(mut self, name: &str) -> Self {
        self.targets.push(name.strip_prefix('^').unwrap_or(name).into());
        self
    }

    /// Makes each run's `output` the next run's `input`, for a model that passes its state explicitly. Neither counts
    /// among the feeds or the fetches. The first run gets `start`, or else zeros of the input's shape.
    ///
    /// The value belongs to the state, so each fork has its own, and it is part of the plan's stream state.
    #[must_use]
    pub fn feed_back(mut self, output: &str, input: &str, start: Option<Tensor>) -> Self {
        let [output, input] = [output, input].map(|name| (name.into(), self.signature.clone()));
        self.fed_back.push(FedBack { output, input, start });
        self
    }

    /// Has a feed arrive in chunks along `axis`, which counts from the end if it is negative. The outputs of the runs and
    /// of [`Plan::finish`](super::Plan::finish), joined along time, are then those of the whole sequence.
    #[must_use]
    pub fn stream(mut self, feed: &str, axis: i32) -> Self {
        self.streamed.push(((feed.into(), self.signature.clone()), axis.into()));
        self
    }

    /// A request for nothing, whose names mean what this one's next names would.
    pub(crate) fn continuation(&self) -> Self {
        Self { signature: self.signature.clone(), ..Self::default() }
    }

    /// Adds what was asked of a [`Request::continuation`].
    pub(crate) fn append(&mut self, more: Self) {
        self.signature = more.signature;
        self.feeds.extend(more.feeds);
        self.fetches.extend(more.fetches);
        self.targets.extend(more.targets);
        self.fed_back.extend(more.fed_back);
        self.streamed.extend(more.streamed);
    }

    /// Fails if `model` lacks anything that is named. Later names may still settle a tie between calls.
    pub(crate) fn check(&self, model: &Model) -> Result<()> {
        self.signature.iter().try_for_each(|name| model.signature(name).map(drop))?;
        let is_inner = |name: &Name| !inner::candidates(&model.graph, &name.0).is_empty();
        let mut has_inner = false;
        for (name, fed) in self.names() {
            if find(model, name, fed).is_none() {
                is_inner(name).then_some(()).ok_or_else(|| missing(model, name, fed))?;
                has_inner = true;
            }
        }
        self.fed_back.iter().filter(|_| !has_inner).try_for_each(|pair| pair.resolve(model).map(drop))?;
        self.targets.iter().try_for_each(|name| target(&model.graph, name).map(drop))
    }

    /// Each tensor's name, and whether it is fed.
    fn names(&self) -> impl Iterator<Item = (&Name, bool)> {
        let fed_back = self.fed_back.iter().flat_map(|pair| [(&pair.output, false), (&pair.input, true)]);
        let feeds = self.feeds.iter().map(|name| (name, true));
        let streamed = self.streamed.iter().map(|(name, _)| (name, true));
        fed_back.chain(feeds).chain(streamed).chain(self.fetches.iter().map(|name| (name, false)))
    }

    /// The model, with a node of that name for each tensor that is named inside a call.
    #[doc(hidden)]
    pub fn opened<'a>(&self, model: &'a Model) -> Result<Cow<'a, Model>> {
        let mut outer = OuterTensors::default();
        let mut inner = Vec::new();
        for (name, is_fed) in self.names() {
            match find(model, name, is_fed) {
                Some(port) if is_fed => outer.feeds.push(port),
                Some(port) => outer.fetches.push(port),
                None => inner.push(InnerName { name: &name.0, signature: name.1.as_deref(), is_fed }),
            }
        }
        model.with_inner(&inner, &outer)
    }

    /// The names of the placeholders that a run needs, and that are not fed.
    #[doc(hidden)]
    pub fn unfed(&self, model: &Model) -> Result<Vec<String>> {
        let function = runnable(self.function(model, self.feeds.len())?)?;
        let unfed = function.graph.all_nodes().filter(|node| matches!(&*node.op, "Placeholder" | "PlaceholderV2"));
        Ok(unfed.map(|node| node.name.to_string()).collect())
    }
}

impl Model {
    /// The signature of this name.
    pub fn signature(&self, name: &str) -> Result<&Signature> {
        let missing =
            || error!(NotFound, "no signature \"{name}\"; the signatures are {}", choices(self.signatures.keys()));
        self.signatures.get(name).ok_or_else(missing)
    }
}

/// The tensor of this name, or an error that lists the inputs if it is to be `fed`, and else the graph's ends.
pub(crate) fn tensor(graph: &Graph, name: &str, fed: bool) -> Result<Port> {
    graph.find_port(name).ok_or_else(|| no_tensor(graph, name, fed))
}

fn no_tensor(graph: &Graph, name: &str, fed: bool) -> Error {
    if graph.all_nodes().any(|node| *node.name == *name && &*node.op != Function::PARAM) {
        let place = if inner::candidates(graph, name).is_empty() { "a loop or a branch" } else { "a call" };
        return error!(NotFound, "no tensor \"{name}\" can be named here: it lies inside {place}");
    }
    let nearest = graph::nearest(name, graph.all_nodes());
    if fed {
        let inputs = graph.iter().filter(|(_, node)| node.is_placeholder());
        return error!(
            NotFound,
            "no tensor \"{name}\"{nearest}; the inputs are {}",
            choices(inputs.map(|(id, _)| graph.port_name(id.output(0))))
        );
    }
    let mut is_read = vec![false; graph.len()];
    graph.iter().flat_map(|(_, node)| node.predecessors()).for_each(|id| is_read[id.index()] = true);
    let ends = graph.iter().filter(|(id, node)| !is_read[id.index()] && !node.inputs.is_empty());
    error!(
        NotFound,
        "no tensor or node \"{name}\"{nearest}; the graph ends in {}",
        choices(ends.map(|(_, node)| node.tensor_name(0).unwrap_or(&node.name)))
    )
}

/// The node of this name, or else that of the tensor of this name.
fn target(graph: &Graph, name: &str) -> Result<NodeId> {
    graph.find(name).map_or_else(|| Ok(tensor(graph, name, false)?.node), Ok)
}

fn find(model: &Model, (name, of): &Name, fed: bool) -> Option<Port> {
    let Some(of) = of else { return model.graph.find_port(name) };
    let signature = model.signatures.get(of)?;
    let opened = || model.graph.find(name).filter(|&id| model.graph[id].generated).map(|id| id.output(0));
    if fed { &signature.inputs } else { &signature.outputs }.get(name).map(|end| end.port).or_else(opened)
}

/// Why [`find`] finds nothing.
fn missing(model: &Model, (name, of): &Name, fed: bool) -> Error {
    let Some(of) = of else { return no_tensor(&model.graph, name, fed) };
    let (ends, side) = match model.signature(of) {
        Ok(signature) if fed => (&signature.inputs, "input"),
        Ok(signature) => (&signature.outputs, "output"),
        Err(error) => return error,
    };
    let nearest = nearest(name, ends.keys().map(String::as_str));
    error!(NotFound, "signature \"{of}\" has no {side} \"{name}\"{nearest}; its {side}s are {}", choices(ends.keys()))
}

fn resolve(model: &Model, name: &Name, fed: bool) -> Result<Port> {
    find(model, name, fed).ok_or_else(|| missing(model, name, fed))
}

impl Source for Request {
    fn identity(&self) -> String {
        let fed_back = self.fed_back.iter().map(|it| (&it.output, &it.input, it.start.as_ref().map(feedback::digest)));
        format!("{:?}", (&self.feeds, &self.fetches, &self.targets, fed_back.collect::<Vec<_>>(), &self.streamed))
    }

    fn streamed_inputs(&self) -> Option<usize> {
        (!self.streamed.is_empty()).then_some(self.feeds.len())
    }

    fn function(&self, model: &Model, _inputs: usize) -> Result<Function> {
        let model = &*self.opened(model)?;
        let graph = &model.graph;
        let ports =
            |names: &[Name], fed| names.iter().map(|name| resolve(model, name, fed)).collect::<Result<Vec<_>>>();
        let targets = self.targets.iter().map(|name| target(graph, name)).collect::<Result<Vec<_>>>()?;
        let (mut feeds, mut fetches) = (ports(&self.feeds, true)?, ports(&self.fetches, false)?);
        let fed_back = self.fed_back.iter().map(|pair| pair.resolve(model)).collect::<Result<Vec<_>>>()?;
        fetches.extend(fed_back.iter().map(|pair| pair.0));
        feeds.extend(fed_back.iter().map(|pair| pair.1));
        let mut function = Function::extract(graph, &feeds, &fetches, &targets)?;
        fed_back.into_iter().rev().try_for_each(|(.., start)| feedback::close_loop(&mut function, start))?;
        for (port, &param) in feeds.iter().zip(&function.params) {
            let (node, declared) = (&graph[port.node], &mut function.graph.node_mut(param).attrs);
            if let Some(dtype) =
                ops::signature(&node.op).and_then(|op| op.output_dtype(&node.attrs, port.index as usize))
            {
                declared.set("T", dtype);
            }
            if let Some(shape @ Attr::Shape(_)) = node.attrs.get("shape").filter(|_| node.is_placeholder()) {
                declared.set("shape", shape.clone());
            }
        }
        for (name, axis) in &self.streamed {
            let port = resolve(model, name, true)?;
            let Some(feed) = feeds[..self.feeds.len()].iter().position(|&fed| fed == port) else {
                bail!(InvalidArgument, "\"{}\" is streamed, and is not among the plan's feeds", name.0)
            };
            let declared = &mut function.graph.node_mut(function.params[feed]).attrs;
            base::error::ensure!(
                declared.get(TIME_AXIS).is_none(),
                InvalidArgument,
                "\"{}\" is streamed twice",
                name.0
            );
            declared.set(TIME_AXIS, *axis);
        }
        Ok(function)
    }
}
