//! The walk from results back to sources that applies each node's rule once.

use foldhash::HashSet;

use super::site::{Adjoints, BackwardPass, Gradients, RuleSite};
use super::{copies, rules};
use crate::builder::{Builder, Lookup, Value};
use crate::infer::Type;
use base::error::Result;
use base::sort::ColdSort;
use base::tensor::DType;

/// Whether a tensor of this type can have a gradient.
pub fn is_continuous(ty: &Type) -> bool {
    ty.read().dtype.is_none_or(|dtype| dtype.real().is_float() || dtype == DType::Variant)
}

struct TapeEntry {
    value: Value,
    inputs: Vec<Value>,
    /// Each output that can have a gradient, with the input that it merely passes on, if any.
    outputs: Vec<(Value, Option<Value>)>,
}

/// The nodes through which a gradient can flow from some results, each after its inputs.
pub struct Tape(Vec<TapeEntry>);

impl Tape {
    /// The walk does not go past `stops`.
    pub fn new(look: Lookup<'_>, results: impl Iterator<Item = Value>, stops: &[Value]) -> Result<Self> {
        let mut seen: HashSet<Value> = stops.iter().map(|stop| stop.output(0)).collect();
        let mut read = HashSet::default();
        let mut entries = Vec::new();
        let mut pending: Vec<(Value, Option<Vec<Value>>)> = results.map(|value| (value, None)).collect();
        while let Some((value, inputs)) = pending.pop() {
            if let Some(inputs) = inputs {
                entries.push(TapeEntry { value, inputs, outputs: Vec::new() });
                continue;
            }
            if !is_continuous(&look.ty(value)?) {
                continue;
            }
            read.insert(value);
            let is_new = seen.insert(value.output(0));
            if is_new && !rules::is_constant(look.node(value)?) {
                let inputs: Vec<Value> = look.inputs(value)?.into_iter().map(|input| look.source(input)).collect();
                pending.push((value.output(0), Some(inputs.clone())));
                pending.extend(inputs.into_iter().rev().map(|input| (input, None)));
            }
        }
        let mut read: Vec<Value> = read.into_iter().collect();
        read.cold_sort();
        for entry in &mut entries {
            let node = look.node(entry.value)?;
            let own = read[read.partition_point(|value| *value < entry.value)..].iter();
            for &output in own.take_while(|value| value.output(0) == entry.value) {
                let passed = copies::passed_on(node, output.port().index as usize);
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
        pass: BackwardPass,
        seeds: &[(Value, Value)],
        sources: &[Value],
    ) -> Result<Gradients> {
        let mut varied: HashSet<Value> = sources.iter().copied().collect();
        self.spread_forward(&mut varied);
        let mut adjoints = Adjoints::default();
        for &(result, seed) in seeds.iter().filter(|(result, _)| varied.contains(result)) {
            adjoints.add(result, seed);
        }
        for TapeEntry { value, inputs, outputs } in self.0.iter().rev() {
            let wanted: Vec<bool> = inputs.iter().map(|input| varied.contains(input)).collect();
            if !wanted.contains(&true) || !outputs.iter().any(|&(output, _)| adjoints.contains(output)) {
                continue;
            }
            let count = b.look().output_types(*value)?.len();
            let seeds = (0..count).map(|output| adjoints.total(b, value.output(output))).collect::<Result<_>>()?;
            let node = b.look().node(*value)?.clone();
            let mut site = RuleSite { pass, node, value: *value, inputs, wanted, seeds, adjoints: &mut adjoints };
            let found = rules::apply(b, &mut site);
            let found = found.map_err(|error| error.within(format_args!("the gradient of {}", site.node)))?;
            for (&input, gradient) in inputs.iter().zip(found) {
                if let Some(gradient) = gradient.filter(|_| varied.contains(&input)) {
                    adjoints.add(input, gradient);
                }
            }
        }
        sources.iter().map(|&source| adjoints.total(b, source)).collect()
    }
}

/// [`Tape::sweep`] on all that the seeded results depend on.
pub fn backward(
    b: &mut Builder<'_>,
    pass: BackwardPass,
    seeds: &[(Value, Value)],
    sources: &[Value],
) -> Result<Gradients> {
    let look = b.look();
    let seeds: Vec<_> = seeds.iter().map(|&(result, seed)| (look.source(result), seed)).collect();
    let sources: Vec<_> = sources.iter().map(|&source| look.source(source)).collect();
    Tape::new(look, seeds.iter().map(|seed| seed.0), &[])?.sweep(b, pass, &seeds, &sources)
}
