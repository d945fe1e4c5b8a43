//! What a model takes, gives and keeps, and what keeps it from running.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;

use graphstate::builder::Lookup;
use graphstate::graph::{self, Attr, Function, Graph};
use graphstate::infer::Type;
use graphstate::state::Model;
use graphstate::{DType, State, formats, ops};
use serde_json::{Value, json};

use crate::Result;
use crate::call::{self, NamedTensor};

/// One way to call the model.
#[derive(Default)]
struct Interface {
    inputs: Vec<NamedTensor>,
    outputs: Vec<NamedTensor>,
    /// The outputs that seem to be the next values of inputs, with those inputs.
    state_pairs: Vec<(String, String)>,
    /// The variables that the outputs depend on, and that computing them writes.
    state_variables: Vec<String>,
    /// The ops that its outputs need and that the library lacks, each with a node that uses it.
    lacked_ops: BTreeMap<String, String>,
    /// The same for dtypes, each with a node, an input or an output that has it.
    lacked_dtypes: BTreeMap<String, String>,
}

pub struct ModelSummary<'a> {
    signatures: Vec<(&'a str, Interface)>,
    /// What the graph starts and ends in. It is empty for a model that has signatures.
    graph: Interface,
    /// Each with whether it has a value.
    variables: Vec<(NamedTensor, bool)>,
    ops: BTreeMap<&'a str, usize>,
    missing: BTreeMap<&'a str, &'a str>,
}

/// How many nodes have each op. A function counts once, however many nodes call it.
fn count_ops(graph: &Graph) -> BTreeMap<&str, usize> {
    let mut counts = BTreeMap::new();
    for node in graph.all_nodes().filter(|node| &*node.op != Function::PARAM) {
        *counts.entry(node.op.plain()).or_default() += 1;
    }
    counts
}

/// Whether it is a dtype with which nothing computes. Number 0 is that of an input that declares none.
fn is_lacked(dtype: DType) -> bool {
    matches!(dtype, DType::Other(1..))
}

/// The dtypes that the library lacks among the attributes of a graph's ops, and those that cannot pass through its ends.
fn lacked_dtypes(graph: &Graph, inputs: &[NamedTensor], outputs: &[NamedTensor]) -> BTreeMap<String, String> {
    let mut lacked = BTreeMap::new();
    for (side, end) in inputs.iter().map(|end| ("input", end)).chain(outputs.iter().map(|end| ("output", end))) {
        let name = match end.ty.dtype {
            Some(DType::Variant) => "a list, a sequence or a map".into(),
            Some(dtype) if is_lacked(dtype) => dtype.to_string(),
            _ => continue,
        };
        lacked.entry(name).or_insert_with(|| format!("{side} \"{}\"", end.name));
    }
    // A constant of narrow integers is fine for an op that dequantises it.
    for node in graph.all_nodes().filter(|node| &*node.op != "Const") {
        for (_, attr) in node.attrs.iter() {
            let values = if let Attr::List(values) = attr { &values[..] } else { std::slice::from_ref(attr) };
            for value in values {
                if let &Attr::Type(dtype) = value
                    && is_lacked(dtype)
                {
                    lacked.entry(dtype.to_string()).or_insert_with(|| format!("node \"{}\"", node.name));
                }
            }
        }
    }
    lacked
}

impl Interface {
    fn new(
        model: &Model,
        signature: Option<&str>,
        inputs: Vec<NamedTensor>,
        outputs: Vec<NamedTensor>,
    ) -> Result<Self> {
        let needed = Function::extract(&model.graph, &[], &Vec::from_iter(outputs.iter().map(|end| end.port)), &[])?;
        let roots = Vec::from_iter(needed.results.iter().map(|port| port.node));
        // What a plan would lower, if the graph can be put in that form.
        let lowered = graph::structure(needed.clone()).and_then(ops::prune_calls);
        let lowered = &lowered.as_ref().unwrap_or(&needed).graph;
        // An input that no output needs, and that holds no numbers, is a saver's file name or the like.
        let is_used = |input: &NamedTensor| {
            let is_needed = lowered.find(&model.graph[input.port.node].name).is_some();
            signature.is_some() || is_needed || input.ty.dtype.is_none_or(DType::is_numeric)
        };
        let inputs = Vec::from_iter(inputs.into_iter().filter(is_used));
        Ok(Self {
            state_pairs: Lookup::new(model).state_pairs(signature)?,
            // A graph that cannot be traced is still worth a summary.
            state_variables: formats::state_variables(&needed.graph, &roots).unwrap_or_default(),
            lacked_ops: ops::missing(lowered).into_iter().map(|(op, node)| (op.into(), node.into())).collect(),
            lacked_dtypes: lacked_dtypes(lowered, &inputs, &outputs),
            inputs,
            outputs,
        })
    }

    fn write(&self, text: &mut String, title: &str, variables: &[(NamedTensor, bool)]) -> Result {
        writeln!(text, "{title}")?;
        for (side, ends) in [("input ", &self.inputs), ("output", &self.outputs)] {
            ends.iter().try_for_each(|end| writeln!(text, "  {side}  {}: {}", end.name, end.ty))?;
        }
        for (NamedTensor { name, ty, .. }, _) in variables.iter().filter(|it| self.state_variables.contains(&it.0.name))
        {
            writeln!(text, "  state   {name}: {ty}")?;
        }
        for (output, input) in &self.state_pairs {
            writeln!(text, "  state   {input}, probably: --feed-back {output}={input}")?;
        }
        for (op, node) in &self.lacked_ops {
            writeln!(text, "  blocked by the op {op}, as in node \"{node}\"")?;
        }
        for (dtype, place) in &self.lacked_dtypes {
            writeln!(text, "  blocked by the dtype of {place}: {dtype}")?;
        }
        Ok(())
    }

    fn to_json(&self, model: &Model) -> Value {
        let list = |ends: &[NamedTensor]| Value::from_iter(ends.iter().map(|end| describe(model, end)));
        let pairs = self.state_pairs.iter().map(|(output, input)| json!({"output": output, "input": input}));
        json!({
            "inputs": list(&self.inputs),
            "outputs": list(&self.outputs),
            "state_pairs": Value::from_iter(pairs),
            "state_variables": self.state_variables,
            "needs_unsupported_ops": Vec::from_iter(self.lacked_ops.keys()),
            "needs_unsupported_dtypes": Vec::from_iter(self.lacked_dtypes.keys()),
        })
    }
}

fn describe(model: &Model, NamedTensor { name, port, ty }: &NamedTensor) -> Value {
    let shape = ty.shape.sizes().map(|sizes| Vec::from_iter(sizes.iter().map(|&size| u64::try_from(size).ok())));
    let dtype = ty.dtype.map(|dtype| dtype.to_string());
    json!({"name": name, "tensor": model.graph.port_name(*port), "dtype": dtype, "shape": shape})
}

impl<'a> ModelSummary<'a> {
    pub fn of(state: &State, model: &'a Model) -> Result<Self> {
        let mut signatures = Vec::new();
        let mut graph = Interface::default();
        for (name, it) in &model.signatures {
            let inputs = NamedTensor::keyed(model, &it.inputs);
            let outputs = NamedTensor::keyed(model, &it.outputs);
            signatures.push((&**name, Interface::new(model, Some(name), inputs, outputs)?));
        }
        if signatures.is_empty() {
            graph = Interface::new(model, None, call::placeholders(model), call::evident_outputs(model))?;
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

    /// With `all` it lists the variables and the ops too.
    pub fn to_text(&self, all: bool) -> Result<String> {
        let mut text = String::new();
        for (name, interface) in &self.signatures {
            interface.write(&mut text, &format!("signature {name}"), &self.variables)?;
        }
        if self.signatures.is_empty() {
            self.graph.write(&mut text, "graph", &self.variables)?;
        }
        let nodes: usize = self.ops.values().sum();
        let unset = match self.variables.iter().filter(|(_, has_value)| !has_value).count() {
            0 => String::new(),
            count => format!(", of which {count} without a value: see --init and --checkpoint"),
        };
        writeln!(text, "variables: {}{unset}", self.variables.len())?;
        if !all {
            writeln!(text, "nodes: {nodes}; --all lists the variables and the ops")?;
            return Ok(text);
        }
        for (NamedTensor { name, ty, .. }, has_value) in &self.variables {
            writeln!(text, "  {name}: {ty}{}", if *has_value { "" } else { ", no value" })?;
        }
        writeln!(text, "nodes: {nodes}")?;
        let mut counts = Vec::from_iter(&self.ops);
        counts.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
        counts.iter().try_for_each(|(op, count)| writeln!(text, "  {count:6}  {op}"))?;
        writeln!(text, "ops that cannot run: {}", self.missing.len())?;
        for (op, node) in &self.missing {
            let mut interfaces = self.signatures.iter().map(|(_, it)| it).chain([&self.graph]);
            let remark =
                if interfaces.any(|it| it.lacked_ops.contains_key(*op)) { "" } else { ", which no output needs" };
            writeln!(text, "  {op}, as in node \"{node}\"{remark}")?;
        }
        Ok(text)
    }

    pub fn to_json(&self, model: &Model) -> Value {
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
