//! Which tensor inside a call a request's name means, and the model in which such tensors have nodes of their own.

use std::borrow::Cow;

use super::Model;
use crate::infer::{Type, Types};
use base::error::{Result, bail, choices};
use graph::{Graph, InnerTensor, NodeId, Port};

const DEFAULT_SIGNATURE: &str = "serving_default";

/// A name that is no tensor of the outermost graph, nor a key of its signature.
pub(super) struct InnerName<'a> {
    pub name: &'a str,
    pub signature: Option<&'a str>,
    pub is_fed: bool,
}

/// The tensors of the outermost graph that a request names.
#[derive(Default)]
pub(super) struct OuterTensors {
    pub feeds: Vec<Port>,
    pub fetches: Vec<Port>,
}

/// The tensors inside calls that `name` may mean.
pub(super) fn candidates(graph: &Graph, name: &str) -> Vec<InnerTensor> {
    if graph.check_size().is_ok() { graph.find_inner(name) } else { Vec::new() }
}

/// For each node, whether it lies between `feeds` and the graph's ends.
fn descendants(graph: &Graph, feeds: &[Port]) -> Vec<bool> {
    let mut readers = vec![Vec::new(); graph.len()];
    for (id, node) in graph.iter() {
        node.inputs.iter().for_each(|port| readers[port.node.index()].push(id));
    }
    let mut reached = vec![false; graph.len()];
    let mut pending: Vec<NodeId> = feeds.iter().map(|port| port.node).collect();
    while let Some(id) = pending.pop() {
        reached[id.index()] = true;
        pending.append(&mut readers[id.index()]);
    }
    reached
}

impl Model {
    /// The model with a node of each of these names. One that means nothing is left for the request to report.
    pub(super) fn with_inner(&self, names: &[InnerName<'_>], outer: &OuterTensors) -> Result<Cow<'_, Self>> {
        let mut model = Cow::Borrowed(self);
        let mut fed: Vec<(InnerTensor, Port)> = Vec::new();
        for name in names.iter().filter(|name| name.is_fed).chain(names.iter().filter(|name| !name.is_fed)) {
            let Some(tensor) = self.choose(name, outer)?.filter(|_| model.graph.find(name.name).is_none()) else {
                continue;
            };
            let Type { dtype, shape, .. } = self.inner_type(&tensor);
            let graph = &mut model.to_mut().graph;
            match fed.iter().find(|(other, _)| (&other.calls, other.port) == (&tensor.calls, tensor.port)) {
                Some(_) if name.is_fed => bail!(InvalidArgument, "\"{}\" is fed twice", name.name),
                Some(&(_, placeholder)) => drop(graph.alias(name.name, placeholder)?),
                None if name.is_fed => {
                    let placeholder = graph.feed_inner(name.name, &tensor, dtype, shape)?;
                    fed.push((tensor, placeholder));
                }
                None => drop(graph.fetch_inner(name.name, &tensor, dtype)?),
            }
        }
        Ok(model)
    }

    /// Signatures often call one function, so a tie goes to the calls that the rest of the request is about.
    fn choose(&self, name: &InnerName<'_>, outer: &OuterTensors) -> Result<Option<InnerTensor>> {
        let mut found = candidates(&self.graph, name.name);
        let mut prefer = |is_preferred: &dyn Fn(&InnerTensor) -> bool| {
            if found.iter().any(is_preferred) {
                found.retain(is_preferred);
            }
        };
        let ancestors = |ports: &[Port]| self.graph.ancestors(ports.iter().map(|port| port.node), |_, _| false);
        let of_signature = |name: Option<&str>| {
            let ends = name.and_then(|name| self.signatures.get(name)).into_iter().flat_map(|it| it.outputs.values());
            ancestors(&ends.map(|end| end.port).collect::<Vec<_>>())
        };
        prefer(&|tensor| tensor.path == name.name);
        for is_meant in [
            of_signature(name.signature),
            ancestors(&outer.fetches),
            descendants(&self.graph, &outer.feeds),
            of_signature(Some(DEFAULT_SIGNATURE)),
        ] {
            prefer(&|tensor| is_meant[tensor.calls[0].index()]);
        }
        if found.len() > 1 {
            let paths = choices(found.iter().map(|tensor| &tensor.path));
            bail!(InvalidArgument, "\"{}\" is in several calls; name one of {paths}", name.name);
        }
        Ok(found.pop())
    }

    fn inner_type(&self, tensor: &InnerTensor) -> Type {
        let mut graph = &self.graph;
        let mut types: Option<Types> = None;
        for &call in &tensor.calls {
            let type_of = |&port: &Port| types.as_mut().map_or_else(|| self.type_of(port), |it| it.get(graph, port));
            let args: Vec<Type> = graph[call].inputs.iter().map(type_of).collect();
            let Some(callee) = graph[call].callee() else { return Type::default() };
            types = Some(Types::of_function(callee, &args));
            graph = &callee.graph;
        }
        types.map(|mut types| types.get(graph, tensor.port)).unwrap_or_default()
    }
}
