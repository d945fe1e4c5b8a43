//! `graphstate inspect`.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;

use graphstate::builder::Lookup;
use graphstate::graph::{Function, Graph};
use graphstate::infer::Type;
use graphstate::state::{Model, OutputTiming};
use graphstate::{Plan, State, ops};
use serde_json::{Value, json};

use crate::call::{self, CallOptions, NamedTensor};
use crate::model::ModelOptions;
use crate::random::RandomOptions;
use crate::stream::StreamOptions;
use crate::{Result, terminal};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("of_stream").multiple(true).requires("stream").args(["signature", "fetch", "feed", "target", "shape", "feed_back"]))]
pub struct InspectOptions {
    #[command(flatten)]
    model: ModelOptions,
    /// Prints JSON
    #[arg(long)]
    json: bool,
    /// Lists only the outputs that seem to be the next values of inputs, as OUTPUT=INPUT
    #[arg(long, conflicts_with = "stream")]
    state: bool,
    #[command(flatten, next_help_heading = "To list only the latency and the state of a stream")]
    stream: StreamOptions,
    #[command(flatten)]
    call: CallOptions,
    #[command(flatten)]
    random: RandomOptions,
}

/// One way to call the model.
#[derive(Default)]
struct Interface {
    inputs: Vec<NamedTensor>,
    outputs: Vec<NamedTensor>,
    /// The ops that its outputs need and that the library lacks.
    lacks: Vec<String>,
}

struct ModelSummary<'a> {
    signatures: Vec<(&'a str, Interface)>,
    /// What the graph starts and ends in. It is empty for a model that has signatures.
    graph: Interface,
    /// Each with whether it has a value.
    variables: Vec<(NamedTensor, bool)>,
    ops: BTreeMap<&'a str, usize>,
    missing: BTreeMap<&'a str, &'a str>,
}

pub fn inspect(options: &InspectOptions) -> Result {
    let state = options.model.load()?;
    let model = state.model();
    if options.state {
        return list_state_pairs(&model, options.json);
    }
    if !options.stream.stream.is_empty() {
        return describe_stream(&state, options);
    }
    let summary = terminal::busy("inspecting", || ModelSummary::of(&state, &model))?;
    terminal::print(&if options.json { format!("{:#}\n", summary.to_json(&model)) } else { summary.to_text()? })
}

fn list_state_pairs(model: &Model, json: bool) -> Result {
    let mut signatures: Vec<_> = model.signatures.keys().map(|name| Some(&**name)).collect();
    if signatures.is_empty() {
        signatures.push(None);
    }
    let mut text = String::new();
    let mut listed = Vec::new();
    for signature in signatures {
        let pairs = Lookup::new(model).state_pairs(signature)?;
        writeln!(text, "{}", signature.map_or("graph".into(), |name| format!("signature {name}")))?;
        if pairs.is_empty() {
            writeln!(text, "  no output looks like the next value of an input")?;
        }
        for (output, input) in pairs {
            writeln!(text, "  {output}={input}")?;
            listed.push(json!({"signature": signature, "output": output, "input": input}));
        }
    }
    terminal::print(&if json { format!("{:#}\n", Value::from(listed)) } else { text })
}

fn describe_stream(state: &State, options: &InspectOptions) -> Result {
    let (mut call, _) = options.random.call(&state.model(), &options.call, &options.stream)?;
    let mut plan = Plan::new(state, call.request.clone());
    terminal::busy("compiling", || options.stream.prepare(&mut plan, &mut call))?;
    plan.run(&call.views())?;
    let bytes: usize = plan.stream_state()?.values().map(|value| value.bytes().len()).sum();
    let mut text = String::new();
    let mut outputs = Vec::new();
    for (fetch, NamedTensor { name, .. }) in call.outputs.iter().enumerate() {
        let timing = plan.output_timing(fetch)?;
        let described = timing.map_or("no time axis".into(), |OutputTiming { axis, rate: [frames, fed], latency }| {
            format!("time axis {axis}, rate {frames}/{fed}, latency {latency} frames")
        });
        writeln!(text, "output  {name}: {described}")?;
        let [axis, latency] = [timing.map(|it| it.axis), timing.map(|it| it.latency)];
        outputs.push(json!({"name": name, "axis": axis, "rate": timing.map(|it| it.rate), "latency": latency}));
    }
    writeln!(text, "state: {bytes} bytes")?;
    terminal::print(&if options.json {
        format!("{:#}\n", json!({"outputs": outputs, "state_bytes": bytes}))
    } else {
        text
    })
}

/// How many nodes have each op. A function counts once, however many nodes call it.
fn count_ops(graph: &Graph) -> BTreeMap<&str, usize> {
    let mut counts = BTreeMap::new();
    for node in graph.all_nodes().filter(|node| &*node.op != Function::PARAM) {
        *counts.entry(node.op.plain()).or_default() += 1;
    }
    counts
}

impl Interface {
    fn new(model: &Model, inputs: Vec<NamedTensor>, outputs: Vec<NamedTensor>) -> Result<Self> {
        let needed = Function::extract(&model.graph, &[], &Vec::from_iter(outputs.iter().map(|end| end.port)), &[])?;
        Ok(Self { inputs, outputs, lacks: ops::missing(&needed.graph).into_keys().map(Into::into).collect() })
    }

    fn write(&self, text: &mut String, title: &str) -> Result {
        writeln!(text, "{title}")?;
        for (side, ends) in [("input ", &self.inputs), ("output", &self.outputs)] {
            ends.iter().try_for_each(|end| writeln!(text, "  {side}  {}: {}", end.name, end.ty))?;
        }
        if !self.lacks.is_empty() {
            writeln!(text, "  needs ops that cannot run: {}", self.lacks.join(", "))?;
        }
        Ok(())
    }

    fn to_json(&self, model: &Model) -> Value {
        let list = |ends: &[NamedTensor]| Value::from_iter(ends.iter().map(|end| describe(model, end)));
        json!({"inputs": list(&self.inputs), "outputs": list(&self.outputs), "needs_unsupported_ops": self.lacks})
    }
}

fn describe(model: &Model, NamedTensor { name, port, ty }: &NamedTensor) -> Value {
    let shape = ty.shape.sizes().map(|sizes| Vec::from_iter(sizes.iter().map(|&size| u64::try_from(size).ok())));
    let dtype = ty.dtype.map(|dtype| dtype.to_string());
    json!({"name": name, "tensor": model.graph.port_name(*port), "dtype": dtype, "shape": shape})
}

impl<'a> ModelSummary<'a> {
    fn of(state: &State, model: &'a Model) -> Result<Self> {
        let mut signatures = Vec::new();
        let mut graph = Interface::default();
        for (name, it) in &model.signatures {
            let inputs = NamedTensor::keyed(model, &it.inputs);
            let outputs = NamedTensor::keyed(model, &it.outputs);
            signatures.push((&**name, Interface::new(model, inputs, outputs)?));
        }
        if signatures.is_empty() {
            graph = Interface::new(model, call::placeholders(model), call::evident_outputs(model))?;
        }
        let mut variables = Vec::new();
        let mut keys = HashSet::new();
        for (id, node) in model.graph.iter().filter(|(_, node)| node.is_variable()) {
            let is_new = keys.insert(node.variable_key());
            if is_new {
                let declared = NamedTensor::of(model, id.output(0));
                let value = state.variables().get(&node.variable_key());
                let ty = value.as_ref().map_or(declared.ty, Type::of);
                variables.push((NamedTensor { name: node.variable_key().into(), ty, ..declared }, value.is_some()));
            }
        }
        Ok(Self { signatures, graph, variables, ops: count_ops(&model.graph), missing: ops::missing(&model.graph) })
    }

    fn to_text(&self) -> Result<String> {
        let mut text = String::new();
        self.signatures.iter().try_for_each(|(name, it)| it.write(&mut text, &format!("signature {name}")))?;
        if self.signatures.is_empty() {
            self.graph.write(&mut text, "graph")?;
        }
        writeln!(text, "variables: {}", self.variables.len())?;
        for (NamedTensor { name, ty, .. }, has_value) in &self.variables {
            writeln!(text, "  {name}: {ty}{}", if *has_value { "" } else { ", no value" })?;
        }
        writeln!(text, "nodes: {}", self.ops.values().sum::<usize>())?;
        let mut counts = Vec::from_iter(&self.ops);
        counts.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
        counts.iter().try_for_each(|(op, count)| writeln!(text, "  {count:6}  {op}"))?;
        writeln!(text, "ops that cannot run: {}", self.missing.len())?;
        for (op, node) in &self.missing {
            let is_needed = self.signatures.iter().any(|(_, it)| it.lacks.iter().any(|lacked| lacked == op));
            let remark = if is_needed || self.signatures.is_empty() { "" } else { ", which no signature needs" };
            writeln!(text, "  {op}, as in node \"{node}\"{remark}")?;
        }
        Ok(text)
    }

    fn to_json(&self, model: &Model) -> Value {
        let variable = |(end, has_value): &(NamedTensor, bool)| {
            let mut variable = describe(model, end);
            variable["has_value"] = (*has_value).into();
            variable
        };
        let mut all = self.graph.to_json(model);
        all["signatures"] = self.signatures.iter().map(|(name, it)| (*name, it.to_json(model))).collect();
        all["variables"] = self.variables.iter().map(variable).collect();
        all["ops"] = json!(self.ops);
        all["unsupported_ops"] = json!(self.missing);
        all
    }
}
