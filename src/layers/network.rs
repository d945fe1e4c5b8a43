//! Adds a layer to a graph, as nodes that compute a chunk.

use foldhash::HashMap;

use super::chunk::SymbolicSize::Known;
use super::chunk::{Chunk, by};
use super::flatten::{Flat, Producer, ShiftedEdge};
use super::schedule::{self, NetworkStage};
use super::{Kind, Layer, Options, check_id};
use crate::builder::{Builder, Value};
use crate::state::State;
use base::error::{Result, ensure};
use base::tensor::{DType, PartialShape};
use graph::Attrs;

/// The tensors of a layer that was added to a graph. Their nodes are called `name/input1`, `name/lengths` and so on.
#[derive(Clone, Debug)]
pub struct Network {
    /// Each is `[steps, rows, width]`, where a row is one sequence.
    pub inputs: Vec<Value>,
    /// Each is `[steps, rows, width]`, and 0 past the end of a row. In a stream, computing any of them moves on a chunk.
    pub outputs: Vec<Value>,
    /// int32 `[rows]`: the valid steps of each row. Unless it is fed, all are.
    pub lengths: Value,
    /// bool `[rows]`: which rows of a stream start anew with this chunk. Unless it is fed, none does.
    pub restarts: Value,
    /// A bool that turns dropout on. It is false unless it is fed.
    pub training: Value,
    /// The variable of each of [`Layer::parameters`].
    pub parameters: Vec<Value>,
    /// The variables that a stream carries from chunk to chunk: `[time, rows, width]` for each shifted connection.
    pub carried: Vec<Value>,
}

impl State {
    /// Adds a network on placeholders of its own, and initialises those of its variables that have no value.
    pub fn add_network(&self, name: &str, layer: &Layer, options: Options) -> Result<Network> {
        let network = self.build(|b| b.network(name, layer, None, options))?;
        self.initialise_network(&network)?;
        Ok(network)
    }

    /// Initialises those of a network's variables that have no value.
    pub fn initialise_network(&self, network: &Network) -> Result<()> {
        let mut due = [&network.parameters[..], &network.carried].concat();
        self.look(|look| {
            due.retain(|&variable| {
                look.node(variable).is_ok_and(|node| self.variables().get(&node.variable_key()).is_none())
            });
            Ok(())
        })?;
        self.initialise(&due)
    }
}

impl Builder<'_> {
    /// Adds the nodes that run `layer` on `inputs`, or else on new placeholders. A parameter whose variable the graph
    /// has already is shared with whatever made that. New variables have no value until they are initialised.
    pub fn network(
        &mut self,
        name: &str,
        layer: &Layer,
        inputs: Option<&[Value]>,
        options: Options,
    ) -> Result<Network> {
        check_id(name)?;
        let added = self.name_scope(name, |b| {
            ensure!(b.depth() == 0, InvalidArgument, "it cannot be added inside a loop or a branch");
            ensure!(b.look().find(&b.scoped_name("lengths")).is_none(), AlreadyExists, "its name is taken");
            ensure!(options.dtype.is_float(), DType, "it computes in a float, not in {}", options.dtype);
            let inputs = entries(b, layer, inputs, options.dtype)?;
            lower(b, layer, inputs, options)
        });
        added.map_err(|error| error.within(format_args!("network \"{name}\"")))
    }
}

fn series_shape(width: usize) -> PartialShape {
    PartialShape::new(&[-1, -1, width as i64])
}

/// `value` under a name of the network's, in a node that states and checks its shape.
fn named(b: &mut Builder<'_>, name: &str, value: Value, width: usize) -> Result<Value> {
    b.op_named(name, "EnsureShape", &[value], Attrs::new().with("shape", series_shape(width)))
}

fn entries(b: &mut Builder<'_>, layer: &Layer, given: Option<&[Value]>, dtype: DType) -> Result<Vec<Value>> {
    let count = layer.inputs().len();
    ensure!(given.is_none_or(|given| given.len() == count), InvalidArgument, "it takes {count} inputs");
    let entry = |(port, &width)| {
        let name = format!("input{}", port + 1);
        let Some(value) = given.map(|given| given[port]) else {
            return b.placeholder(&name, dtype, series_shape(width));
        };
        ensure!(b.dtype(value)? == dtype, DType, "{name} takes {dtype}, not {}", b.dtype(value)?);
        named(b, &name, value, width)
    };
    layer.inputs().iter().enumerate().map(entry).collect()
}

fn output_name(port: usize) -> String {
    format!("<output>[{}]", port + 1)
}

fn lower(b: &mut Builder<'_>, layer: &Layer, inputs: Vec<Value>, options: Options) -> Result<Network> {
    let flat = Flat::of(layer)?;
    let mut readers = HashMap::default();
    let targets = flat.leaves.iter().enumerate().map(|(leaf, own)| (Some(leaf), &own.inputs));
    for (reader, edges) in targets.chain([(None, &flat.outputs)]) {
        for (port, &ShiftedEdge { from, time }) in edges.iter().enumerate() {
            let name = || reader.map_or_else(|| output_name(port), |leaf| flat.leaves[leaf].input_name(port));
            let is_causal = time >= 0 || !options.stream;
            ensure!(
                is_causal,
                Graph,
                "it cannot stream: {} has a negative shift, of {time}, so it needs whole sequences",
                name()
            );
            readers.insert(from, reader);
        }
    }
    let mut parameters = Vec::new();
    let mut weights = HashMap::default();
    for parameter in layer.parameters()? {
        let variable = parameter.variable(b, options.dtype)?;
        parameters.push(variable);
        weights.insert(parameter.id().to_owned(), b.read(variable)?);
    }

    let chunk = b.generated(|b| Chunk::new(b, inputs[0], options))?;
    let mut lowering =
        NetworkLowering { flat: &flat, readers, chunk, series: HashMap::default(), weights, prefix: b.scoped_name("") };
    for (port, &input) in inputs.iter().enumerate() {
        let series = b.generated(|b| lowering.chunk.input(b, port + 1, input))?;
        lowering.series.insert(Producer { leaf: None, port }, series);
    }
    for stage in schedule::stages(&flat)? {
        match stage {
            NetworkStage::Whole(leaf) => lowering.whole(b, leaf)?,
            NetworkStage::Cycle(cycle) => b.name_scope("cycle", |b| lowering.cycle(b, &cycle))?,
        }
    }
    let outputs = lowering.outputs(b, layer.outputs())?;
    let Chunk { optional: [lengths, restarts, training], variables: carried, .. } = lowering.chunk;
    Ok(Network { inputs, outputs, lengths, restarts, training, parameters, carried })
}

/// The state of adding one network.
pub(super) struct NetworkLowering<'a> {
    pub flat: &'a Flat<'a>,
    /// The leaf that reads each port, or none for an output of the network.
    pub readers: HashMap<Producer, Option<usize>>,
    pub chunk: Chunk,
    /// What the stages so far have made.
    pub series: HashMap<Producer, Value>,
    /// The value of each parameter, by id.
    weights: HashMap<String, Value>,
    prefix: String,
}

impl NetworkLowering<'_> {
    /// The name of the variable that carries the past of a target's port.
    pub fn past_name(&self, target: &str, port: usize) -> String {
        format!("{}{target}/past{}", self.prefix, port + 1)
    }

    /// The series that an input of a leaf gets from an earlier stage.
    pub fn delivered(&mut self, b: &mut Builder<'_>, leaf: usize, port: usize) -> Result<Value> {
        let leaf = &self.flat.leaves[leaf];
        let ShiftedEdge { from, time } = leaf.inputs[port];
        let name = self.past_name(&leaf.name(), port);
        b.generated(|b| self.chunk.shifted(b, self.series[&from], leaf.layer.inputs()[port], time, &name))
    }

    /// Adds a leaf's own nodes.
    fn apply(&self, b: &mut Builder<'_>, leaf: usize, inputs: &[Value]) -> Result<Vec<Value>> {
        let leaf = &self.flat.leaves[leaf];
        let weights: Vec<Value> = leaf.parameters.iter().map(|parameter| self.weights[parameter.id()]).collect();
        let name = leaf.name();
        let outputs = b.name_scope(&name, |b| leaf.kind.apply(b, leaf.layer, inputs, &weights, self.chunk.training()));
        outputs.map_err(|error| error.within(format_args!("layer \"{name}\"")))
    }

    /// Runs a leaf on one step, of which `valid` tells the rows.
    pub fn step(
        &self,
        b: &mut Builder<'_>,
        leaf: usize,
        inputs: Vec<Value>,
        valid: Value,
    ) -> Result<Vec<(Producer, Value)>> {
        // Any other kind is finite on what pads a row. A function is masked, or 0 times NaN would reach gradients.
        let is_masked = matches!(self.flat.leaves[leaf].kind, Kind::Function(_));
        let mask = |b: &mut Builder<'_>, values: Vec<Value>| -> Result<Vec<Value>> {
            let each = |value| if is_masked { b.call("SelectV2", &[valid, value, self.chunk.zero]) } else { Ok(value) };
            values.into_iter().map(each).collect()
        };
        let inputs = mask(b, inputs)?;
        let outputs = self.apply(b, leaf, &inputs)?;
        Ok(ports(leaf).zip(mask(b, outputs)?).collect())
    }

    /// Runs a leaf on all steps at once.
    fn whole(&mut self, b: &mut Builder<'_>, leaf: usize) -> Result<()> {
        let own = &self.flat.leaves[leaf];
        let steps = self.chunk.steps;
        let rows = self.chunk.rows;
        let shaped = |b: &mut Builder<'_>, value, outer: &[_], width: usize| {
            let sizes = [outer, &[Known(width as i64)]].concat();
            if own.kind.takes_matrices() { b.generated(|b| by(b, "Reshape", value, &sizes)) } else { Ok(value) }
        };
        let mut inputs = Vec::new();
        for (port, &width) in own.layer.inputs().iter().enumerate() {
            let series = self.delivered(b, leaf, port)?;
            inputs.push(shaped(b, series, &[Known(-1)], width)?);
        }
        for (producer, output) in ports(leaf).zip(self.apply(b, leaf, &inputs)?) {
            self.series.insert(producer, shaped(b, output, &[steps, rows], own.layer.outputs()[producer.port])?);
        }
        Ok(())
    }

    fn outputs(&mut self, b: &mut Builder<'_>, widths: &[usize]) -> Result<Vec<Value>> {
        let mut all = Vec::new();
        for (port, (&ShiftedEdge { from, time }, &width)) in self.flat.outputs.iter().zip(widths).enumerate() {
            // No id has a dash, so no layer's variable has this name.
            let name = self.past_name("to-output", port);
            let series = b.generated(|b| self.chunk.shifted(b, self.series[&from], width, time, &name))?;
            all.push(b.generated(|b| self.chunk.masked(b, series, self.chunk.zero))?);
        }
        b.after(&self.chunk.updates, |b| {
            let each = |(port, (series, &width))| named(b, &format!("output{port}"), series, width);
            (1..).zip(all.into_iter().zip(widths)).map(each).collect()
        })
    }
}

fn ports(leaf: usize) -> impl Iterator<Item = Producer> {
    (0..).map(move |port| Producer { leaf: Some(leaf), port })
}
