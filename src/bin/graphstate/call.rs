//! Works out what to feed and fetch, from the command line and from what the model makes evident.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use graphstate::builder::Lookup;
use graphstate::graph::{self, Endpoint, Port, Signature};
use graphstate::infer::Type;
use graphstate::state::Model;
use graphstate::{DType, Request, Tensor, TensorView, choices, nearest, ops};

use crate::{Result, literal, npy, text};

const DEFAULT_SIGNATURE: &str = "serving_default";

#[derive(clap::Args)]
pub struct FetchOptions {
    /// The signature whose keys name the tensors [default: the only one, else serving_default]
    #[arg(long, value_name = "NAME")]
    pub signature: Option<String>,
    /// An output: a key of the signature, NODE or NODE:INDEX
    #[arg(long, value_name = "NAME")]
    pub fetch: Vec<String>,
}

#[derive(clap::Args)]
pub struct CallOptions {
    #[command(flatten)]
    pub outputs: FetchOptions,
    /// An input: a .npy file, or a literal such as 3, [[1,2],[3,4]] or ["a","b"]; @PATH is a file's bytes as a string. Those without names go to the inputs in order
    #[arg(long, value_name = "[NAME=]VALUE", allow_hyphen_values = true)]
    pub feed: Vec<String>,
    /// A node to run for its effect
    #[arg(long, value_name = "NODE")]
    pub target: Vec<String>,
}

/// A tensor, under the name that the user knows it by.
#[derive(Clone)]
pub struct NamedTensor {
    pub name: String,
    pub port: Port,
    pub ty: Type,
}

impl NamedTensor {
    pub fn of(model: &Model, port: Port) -> Self {
        let graph = &model.graph;
        let name = if port.index == 0 && graph[port.node].tensor_names.is_empty() {
            graph[port.node].name.to_string()
        } else {
            graph.port_name(port)
        };
        Self { name, port, ty: model.type_of(port).read() }
    }

    pub fn keyed(model: &Model, ends: &BTreeMap<String, Endpoint>) -> Vec<Self> {
        let end =
            |(key, end): (&String, &Endpoint)| Self { name: key.clone(), port: end.port, ty: model.endpoint_type(end) };
        ends.iter().map(end).collect()
    }

    /// Whether `name` is its own, or that of its tensor.
    pub fn is_named(&self, model: &Model, name: &str) -> bool {
        name == self.name || model.graph.find_port(name) == Some(self.port)
    }

    /// The name that the library knows it by.
    pub fn tensor_name(&self, model: &Model) -> String {
        Self::of(model, self.port).name
    }
}

pub fn placeholders(model: &Model) -> Vec<NamedTensor> {
    Lookup::new(model).graph_inputs().iter().map(|value| NamedTensor::of(model, value.port())).collect()
}

/// The tensors that the graph ends in. Strings that come of ops which the library lacks are a saver's file names.
pub fn evident_outputs(model: &Model) -> Vec<NamedTensor> {
    let ends = Lookup::new(model).graph_outputs().into_iter().map(|value| NamedTensor::of(model, value.port()));
    let can_run = |port: Port| model.graph.pruned(&[port.node]).is_ok_and(|graph| ops::missing(&graph).is_empty());
    let is_result = |end: &NamedTensor| match end.ty.dtype {
        Some(DType::String) => can_run(end.port),
        Some(DType::Other(_)) => true,
        dtype => dtype.is_none_or(DType::is_numeric),
    };
    ends.filter(is_result).collect()
}

/// The tensor that `name` means: one of `known`, or else any of the graph.
pub fn find(model: &Model, known: &[NamedTensor], name: &str, side: &str) -> Result<NamedTensor> {
    let named = known.iter().find(|end| end.name == name).cloned();
    let any =
        || model.graph.find_port(name).map(|port| NamedTensor { name: name.into(), ..NamedTensor::of(model, port) });
    let missing = || {
        let of_known = Some(nearest(name, known.iter().map(|end| &*end.name))).filter(|it| !it.is_empty());
        let nearest = of_known.unwrap_or_else(|| graph::nearest(name, model.graph.all_nodes()));
        format!("no tensor \"{name}\"{nearest}; the {side}s are {}", names(known)).into()
    };
    named.or_else(any).ok_or_else(missing)
}

pub fn names(ends: &[NamedTensor]) -> String {
    choices(ends.iter().map(|end| &end.name))
}

/// The two sides of `[NAME=]VALUE`. A file's own name may have an equals sign, and so may a list of strings.
pub fn split(argument: &str) -> (Option<&str>, &str) {
    let pair = argument.split_once('=').filter(|_| !Path::new(argument).exists() && !argument.starts_with(['[', '"']));
    pair.map_or((None, argument), |(name, value)| (Some(name), value))
}

impl FetchOptions {
    fn signature<'a>(&self, model: &'a Model) -> Result<Option<&'a Signature>> {
        let all = &model.signatures;
        let Some(name) = &self.signature else {
            return Ok(all.get(DEFAULT_SIGNATURE).or(all.values().next().filter(|_| all.len() == 1)));
        };
        let missing = || format!("no signature \"{name}\"; the signatures are {}", choices(all.keys())).into();
        all.get(name).map(Some).ok_or_else(missing)
    }

    /// Whether it names a signature, or the model has one that is evidently meant.
    pub fn has_signature(&self, model: &Model) -> Result<bool> {
        Ok(self.signature(model)?.is_some())
    }

    /// The outputs that were asked for, or else the model's own.
    pub fn ends(&self, model: &Model) -> Result<Vec<NamedTensor>> {
        let signature = self.signature(model)?;
        if signature.is_none() && self.fetch.is_empty() && !model.signatures.is_empty() {
            return Err(format!("choose a --signature among {}", choices(model.signatures.keys())).into());
        }
        let own =
            signature.map_or_else(|| evident_outputs(model), |signature| NamedTensor::keyed(model, &signature.outputs));
        if self.fetch.is_empty() {
            Ok(own)
        } else {
            self.fetch.iter().map(|name| find(model, &own, name, "output")).collect()
        }
    }

    /// The tensors to keep of the graph. There are none, which means all, unless any were chosen or `always` is set.
    pub fn kept(&self, model: &Model, always: bool) -> Result<Vec<String>> {
        let is_chosen = always || self.signature.is_some() || !self.fetch.is_empty();
        Ok(if is_chosen { self.ends(model)?.iter().map(|end| end.tensor_name(model)).collect() } else { Vec::new() })
    }
}

/// One run, with its inputs.
pub struct Invocation {
    pub request: Request,
    pub inputs: Vec<(NamedTensor, Tensor)>,
    /// For each input, the axis along which it is streamed.
    pub time_axes: Vec<Option<usize>>,
    pub outputs: Vec<NamedTensor>,
}

impl Invocation {
    pub fn views(&self) -> Vec<TensorView<'_>> {
        self.inputs.iter().map(|(_, value)| value.view()).collect()
    }
}

/// Fails for an input that was not fed.
pub fn refuse(input: &NamedTensor) -> Result<Tensor> {
    Err(format!("input \"{0}\" ({1}) has no value; give it --feed {0}=VALUE", input.name, input.ty).into())
}

fn read(input: &NamedTensor, value: &str) -> Result<Tensor> {
    let is_file = value.to_lowercase().ends_with(".npy") || Path::new(value).is_file();
    let tensor = match input.ty.dtype {
        Some(DType::String) if !value.to_lowercase().ends_with(".npy") => text::parse(value, &input.ty.shape),
        _ if is_file => npy::read(Path::new(value)),
        Some(dtype) => literal::parse(value, dtype),
        None => Err("its dtype is not known, so feed it a .npy file".into()),
    };
    let fits = |tensor: Tensor| match input.ty.dtype {
        Some(dtype) if dtype != tensor.dtype() => {
            let saved = if dtype == DType::BF16 { DType::F32 } else { dtype };
            let wrong = || {
                format!("it takes {dtype}, but \"{value}\" holds {}; save it with astype('{saved}')", tensor.dtype())
            };
            npy::standing_for(tensor.view(), dtype)?.ok_or_else(|| wrong().into())
        }
        _ => Ok(tensor),
    };
    tensor.and_then(fits).map_err(|cause| format!("input \"{}\": {cause}", input.name).into())
}

/// The placeholders that `request` needs and does not feed: those of `keyed` in its order, then the others.
fn unfed(model: &Model, keyed: &[NamedTensor], request: &Request) -> Result<Vec<NamedTensor>> {
    let needed: BTreeSet<_> = request.unfed(model)?.iter().filter_map(|name| model.graph.find(name)).collect();
    let lacks_value = |port: Port| needed.contains(&port.node);
    let mut ends: Vec<NamedTensor> = keyed.iter().filter(|end| lacks_value(end.port)).cloned().collect();
    let others = model.graph.iter().map(|(id, _)| id.output(0));
    let others = others.filter(|&port| lacks_value(port) && keyed.iter().all(|end| end.port != port));
    ends.extend(others.map(|port| NamedTensor::of(model, port)));
    Ok(ends)
}

impl CallOptions {
    /// A request with every name that was given, since any may lie inside a call.
    fn inner_names(&self) -> Request {
        let request = self.outputs.signature.iter().fold(Request::new(), |request, name| request.signature(name));
        let request = self.feed.iter().filter_map(|feed| split(feed).0).fold(request, Request::feed);
        self.outputs.fetch.iter().fold(request, |request, name| request.fetch(name))
    }

    /// `fed_back` names pairs of an output and an input. `supply` gives the value of each input that is needed and was not fed.
    pub fn call(
        &self,
        model: &Model,
        fed_back: &[(&str, &str)],
        supply: &mut dyn FnMut(&NamedTensor) -> Result<Tensor>,
    ) -> Result<Invocation> {
        let model = &*self.inner_names().opened(model)?;
        let only_targets = !self.target.is_empty() && self.outputs.fetch.is_empty() && self.outputs.signature.is_none();
        let mut outputs = if only_targets { Vec::new() } else { self.outputs.ends(model)? };
        if outputs.is_empty() && self.target.is_empty() {
            return Err("the model has no evident output; name one with --fetch, or a node with --target".into());
        }
        let keyed = self
            .outputs
            .signature(model)?
            .map(|signature| NamedTensor::keyed(model, &signature.inputs))
            .unwrap_or_default();
        let known: Vec<NamedTensor> = if keyed.is_empty() { placeholders(model) } else { keyed.clone() };

        let mut inputs = Vec::new();
        let mut unnamed = Vec::new();
        for (name, value) in self.feed.iter().map(|feed| split(feed)) {
            match name.map(|name| find(model, &known, name, "input")).transpose()? {
                Some(input) => inputs.push((input.clone(), read(&input, value)?)),
                None => unnamed.push(value),
            }
        }
        let mut request = Request::new();
        let all_outputs = FetchOptions { signature: self.outputs.signature.clone(), fetch: Vec::new() }.ends(model);
        for (output, input) in fed_back {
            let output = find(model, all_outputs.as_ref().unwrap_or(&outputs), output, "output")?;
            let input = find(model, &known, input, "input")?;
            let start = inputs.iter().position(|(fed, _)| fed.port == input.port).map(|fed| inputs.remove(fed).1);
            request = request.feed_back(&output.tensor_name(model), &input.tensor_name(model), start);
            outputs.retain(|end| end.port != output.port || !self.outputs.fetch.is_empty());
        }
        let request = outputs.iter().fold(request, |request, end| request.fetch(&end.tensor_name(model)));
        let request = self.target.iter().fold(request, |request, node| request.target(node));
        let feeding = |inputs: &[(NamedTensor, Tensor)]| {
            inputs.iter().fold(request.clone(), |request, (end, _)| request.feed(&end.tensor_name(model)))
        };
        let open = unfed(model, &keyed, &feeding(&inputs))?;
        if !unnamed.is_empty() && unnamed.len() != open.len() {
            let count = unnamed.len();
            let open = names(&open);
            return Err(format!("{count} of the feeds lack a name, and the inputs that lack a value are {open}").into());
        }
        for (position, input) in open.into_iter().enumerate() {
            let value = unnamed.get(position).map_or_else(|| supply(&input), |value| read(&input, value))?;
            inputs.push((input, value));
        }
        Ok(Invocation { request: feeding(&inputs), time_axes: vec![None; inputs.len()], inputs, outputs })
    }
}
