//! The walk from results back to sources that applies each node's rule once.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::formula::zeros;
use super::{rules, scopes};
use crate::builder::{Builder, Lookup, Value};
use crate::infer::Type;
use base::error::{Result, ensure};
use base::limits;
use base::tensor::DType;
use graph::Node;

/// The gradient of each of a node's inputs, where it has one. The last ones may be left out.
pub type Gradients = Vec<Option<Value>>;

/// What all the sweeps of one request share.
#[derive(Clone, Copy)]
pub struct Pass {
    /// Tells this request's gradient TensorArrays from those of others.
    pub label: usize,
    pub nesting: usize,
}

impl Pass {
    /// For a sweep inside a scope.
    pub fn deeper(self) -> Result<Self> {
        let most = limits::GRADIENT_NESTING;
        ensure!(self.nesting < most, Limit, "a gradient is past the limit of {most} nested loops and branches");
        Ok(Self { nesting: self.nesting + 1, ..self })
    }
}

/// One node, as its rule sees it.
pub struct Site<'a> {
    pub pass: Pass,
    pub node: Arc<Node>,
    /// Its first output.
    pub value: Value,
    pub inputs: &'a [Value],
    /// For each input, whether its gradient is of use.
    pub wanted: Vec<bool>,
    /// The gradient of each output that has one.
    pub seeds: Gradients,
    sums: &'a mut Sums,
}

impl Site<'_> {
    /// The gradient of an output; zeros if it has none.
    pub fn seed(&self, b: &mut Builder<'_>, output: usize) -> Result<Value> {
        self.seeds.get(output).copied().flatten().map_or_else(|| zeros(b, self.value.output(output)), Ok)
    }

    /// The same for all the outputs.
    pub fn all_seeds(&self, b: &mut Builder<'_>) -> Result<Vec<Value>> {
        (0..self.seeds.len()).map(|output| self.seed(b, output)).collect()
    }

    /// Whether other nodes have already contributed to the gradient of the first input.
    pub fn has_so_far(&self) -> bool {
        self.sums.0.contains_key(&self.inputs[0])
    }

    /// Hands over those contributions, for a rule that adds to a few of their elements in place.
    pub fn take_so_far(&mut self, b: &mut Builder<'_>) -> Result<Value> {
        let sum = self.sums.total(b, self.inputs[0])?;
        self.sums.0.remove(&self.inputs[0]);
        sum.map_or_else(|| zeros(b, self.inputs[0]), Ok)
    }
}

/// The terms of each tensor's gradient.
#[derive(Default)]
struct Sums(HashMap<Value, Vec<Value>>);

impl Sums {
    fn add(&mut self, value: Value, term: Value) {
        self.0.entry(value).or_default().push(term);
    }

    fn total(&mut self, b: &mut Builder<'_>, value: Value) -> Result<Option<Value>> {
        let Some(terms) = self.0.get_mut(&value) else { return Ok(None) };
        if terms.len() > 1 {
            *terms = vec![b.call("AddN", terms)?];
        }
        Ok(terms.first().copied())
    }
}

/// Whether a tensor of this type can have a gradient.
pub fn is_continuous(ty: &Type) -> bool {
    ty.read().dtype.is_none_or(|dtype| dtype.real().is_float() || dtype == DType::Variant)
}

struct Entry {
    value: Value,
    inputs: Vec<Value>,
    /// Each output that can have a gradient, with the input that it merely passes on, if any.
    outputs: Vec<(Value, Option<Value>)>,
}

/// The nodes through which a gradient can flow from some results, each after its inputs.
pub struct Tape(Vec<Entry>);

impl Tape {
    /// The walk does not go past `stops`.
    pub fn new(look: Lookup<'_>, results: impl Iterator<Item = Value>, stops: &[Value]) -> Result<Self> {
        let mut seen: HashSet<Value> = stops.iter().map(|stop| stop.output(0)).collect();
        let mut read = HashSet::default();
        let mut entries = Vec::new();
        let mut pending: Vec<(Value, Option<Vec<Value>>)> = results.map(|value| (value, None)).collect();
        while let Some((value, inputs)) = pending.pop() {
            if let Some(inputs) = inputs {
                entries.push(Entry { value, inputs, outputs: Vec::new() });
                continue;
            }
            if !is_continuous(&look.ty(value)?) {
                continue;
            }
            read.insert(value);
            if seen.insert(value.output(0)) && !rules::is_constant(look.node(value)?) {
                let inputs: Vec<Value> = look.inputs(value)?.into_iter().map(|input| look.source(input)).collect();
                pending.push((value.output(0), Some(inputs.clone())));
                pending.extend(inputs.into_iter().rev().map(|input| (input, None)));
            }
        }
        let mut read: Vec<Value> = read.into_iter().collect();
        read.sort_unstable();
        for entry in &mut entries {
            let node = look.node(entry.value)?;
            let own = read[read.partition_point(|value| *value < entry.value)..].iter();
            for &output in own.take_while(|value| value.output(0) == entry.value) {
                let passed = scopes::passed_on(node, output.port().index as usize);
                entry.outputs.push((output, passed.and_then(|input| entry.inputs.get(input).copied())));
            }
        }
        Ok(Self(entries))
    }

    /// Adds the tensors that depend on those in `varied`.
    pub fn spread_forward(&self, varied: &mut HashSet<Value>) {
        for entry in &self.0 {
            let any = entry.inputs.iter().any(|input| varied.contains(input));
            for &(output, passed) in &entry.outputs {
                if passed.map_or(any, |input| varied.contains(&input)) {
                    varied.insert(output);
                }
            }
        }
    }

    /// Adds the tensors that those in `useful` depend on.
    pub fn spread_back(&self, useful: &mut HashSet<Value>) {
        for entry in self.0.iter().rev() {
            let used: Vec<_> = entry.outputs.iter().filter(|(output, _)| useful.contains(output)).collect();
            if used.iter().any(|(_, passed)| passed.is_none()) {
                useful.extend(&entry.inputs);
            }
            useful.extend(used.iter().filter_map(|(_, passed)| *passed));
        }
    }

    /// Adds the nodes that turn `seeds`, which pair results with their gradients, into the gradients of `sources`.
    pub fn sweep(
        &self,
        b: &mut Builder<'_>,
        pass: Pass,
        seeds: &[(Value, Value)],
        sources: &[Value],
    ) -> Result<Gradients> {
        let mut varied: HashSet<Value> = sources.iter().copied().collect();
        self.spread_forward(&mut varied);
        let mut sums = Sums::default();
        seeds.iter().filter(|(result, _)| varied.contains(result)).for_each(|&(result, seed)| sums.add(result, seed));
        for Entry { value, inputs, outputs } in self.0.iter().rev() {
            let wanted: Vec<bool> = inputs.iter().map(|input| varied.contains(input)).collect();
            if !wanted.contains(&true) || !outputs.iter().any(|(output, _)| sums.0.contains_key(output)) {
                continue;
            }
            let count = b.look().output_types(*value)?.len();
            let seeds = (0..count).map(|output| sums.total(b, value.output(output))).collect::<Result<_>>()?;
            let node = b.look().node(*value)?.clone();
            let mut site = Site { pass, node, value: *value, inputs, wanted, seeds, sums: &mut sums };
            let found = rules::apply(b, &mut site);
            let found = found.map_err(|error| error.within(format_args!("the gradient of {}", site.node)))?;
            for (&input, gradient) in inputs.iter().zip(found) {
                if let Some(gradient) = gradient.filter(|_| varied.contains(&input)) {
                    sums.add(input, gradient);
                }
            }
        }
        sources.iter().map(|&source| sums.total(b, source)).collect()
    }
}

/// [`Tape::sweep`] on all that the seeded results depend on.
pub fn backward(b: &mut Builder<'_>, pass: Pass, seeds: &[(Value, Value)], sources: &[Value]) -> Result<Gradients> {
    let look = b.look();
    let seeds: Vec<_> = seeds.iter().map(|&(result, seed)| (look.source(result), seed)).collect();
    let sources: Vec<_> = sources.iter().map(|&source| look.source(source)).collect();
    Tape::new(look, seeds.iter().map(|seed| seed.0), &[])?.sweep(b, pass, &seeds, &sources)
}
