//! A function and its gradient, as one function.

use std::sync::Arc;

use foldhash::HashSet;

use super::function;
use crate::builder::{Builder, Value};
use crate::infer::{Type, Types};
use crate::train::copies::{self, origin};
use crate::train::formula::zeros;
use crate::train::site::BackwardPass;
use crate::train::sweep::{Tape, is_continuous};
use base::error::{Result, ensure};
use base::sort::ColdSort;
use base::tensor::DType;
use graph::{Function, NodeId, Port};

/// What is asked of a function.
pub struct GradientRequest<'a> {
    pub pass: BackwardPass,
    pub args: &'a [Type],
    pub results: &'a [Type],
    /// For each argument, whether its gradient is of use.
    pub wanted: &'a [bool],
    /// For each result, whether it has a gradient.
    pub seeded: Vec<bool>,
    /// Whether the results are the next trip's arguments.
    pub is_loop: bool,
}

/// Its parameters are the arguments, then a gradient for each result. Its results are the function's own, then the
/// gradients of the `sources`.
pub struct JointFunction {
    pub function: Function,
    pub types: Types,
    pub args: usize,
    pub results: usize,
    /// The arguments whose gradients it gives, with whether that is more than zeros.
    pub sources: Vec<(usize, bool)>,
    pub is_loop: bool,
}

impl JointFunction {
    pub fn new(b: &mut Builder<'_>, original: &Function, request: &GradientRequest<'_>) -> Result<Self> {
        let (args, results) = (request.args.len(), request.results.len());
        ensure!(original.results.len() == results, Graph, "its scopes return different counts of values");
        original.graph.check_size()?;
        let seed_types = request.results.iter().map(|ty| ty.read().varying());
        let params: Vec<Type> = request.args.iter().cloned().chain(seed_types).collect();
        let mut sources = Vec::new();
        let mut own_names = Vec::new();
        let build = |b: &mut Builder<'_>, params: &[Value]| {
            let (mut outputs, effects) = flatten(b, original, &params[..args], &[], &mut own_names)?;
            if !effects.is_empty() {
                b.group(&effects)?;
            }
            let found = b.name_scope("gradients", |b| differentiate(b, request, params, &outputs))?;
            for (k, gradient) in found {
                sources.push((k, gradient.is_some()));
                outputs.push(gradient.map_or_else(|| zeros(b, params[k]), Ok)?);
            }
            Ok(outputs)
        };
        let mut function = Arc::unwrap_or_clone(b.outside(|b| b.function(&original.name, &params, build))?.0);
        for name in own_names {
            if let Some(id) = function.graph.find(&name) {
                function.graph.node_mut(id).generated = false;
            }
        }
        let types = Types::of_function(&function, &params);
        Ok(Self { function, types, args, results, sources, is_loop: request.is_loop })
    }

    pub fn ty(&mut self, port: Port) -> Type {
        self.types.get(&self.function.graph, port)
    }

    /// The position of a parameter.
    pub fn param(&self, port: Port) -> Option<usize> {
        self.function.params.binary_search(&port.node).ok()
    }

    /// Whether an argument is the same for as long as the scope runs.
    pub fn is_invariant(&mut self, k: usize) -> bool {
        let param = self.function.params[k].output(0);
        !self.is_loop || copies::is_invariant(&self.function, k) || self.ty(param).dtype == Some(DType::Resource)
    }
}

/// The arguments that have gradients, each with that gradient unless it is zeros.
fn differentiate(
    b: &mut Builder<'_>,
    request: &GradientRequest<'_>,
    params: &[Value],
    outputs: &[Value],
) -> Result<Vec<(usize, Option<Value>)>> {
    let (args, given) = params.split_at(request.args.len());
    let mut ends = outputs.to_vec();
    if request.is_loop {
        // The gradient of a variable that passes through is a running sum, which is then there for rules to add to.
        for (end, &arg) in ends.iter_mut().zip(args) {
            let is_handle = b.ty(arg)?.dtype == Some(DType::Resource);
            if is_handle || origin(b.look().graph(*end)?, end.port()) == arg.port() {
                *end = arg;
            }
        }
    }
    let tape = Tape::new(b.look(), ends.iter().copied(), &[])?;
    let (mut wanted, mut seeded) = (request.wanted.to_vec(), request.seeded.clone());
    if request.is_loop {
        transitive_closure(&mut wanted, args, &ends, |set| tape.spread_forward(set));
        transitive_closure(&mut seeded, &ends, args, |set| tape.spread_back(set));
        wanted = (0..args.len()).map(|k| wanted[k] && seeded[k] && is_continuous(&request.args[k])).collect();
        seeded.clone_from(&wanted);
    }
    let seeds: Vec<_> = (0..ends.len()).filter(|&k| seeded[k]).map(|k| (ends[k], given[k])).collect();
    let sources: Vec<usize> = (0..args.len()).filter(|&k| wanted[k]).collect();
    let values: Vec<Value> = sources.iter().map(|&k| args[k]).collect();
    let found = tape.sweep(b, request.pass.deeper()?, &seeds, &values)?;
    Ok(sources.into_iter().zip(found).collect())
}

/// Marks every loop variable that the marked ones reach over any number of trips.
fn transitive_closure(marked: &mut [bool], from: &[Value], to: &[Value], spread: impl Fn(&mut HashSet<Value>)) {
    let mut reached = HashSet::default();
    loop {
        reached.extend((0..from.len()).filter(|&k| marked[k]).map(|k| from[k]));
        spread(&mut reached);
        let new: Vec<usize> = (0..to.len()).filter(|&k| !marked[k] && reached.contains(&to[k])).collect();
        if new.is_empty() {
            return;
        }
        for k in new {
            marked[k] = true;
        }
    }
}

/// Copies a function with its calls inlined, so that what stays the same in a loop can be seen. It gives the results
/// and the effects, and lists the copies of the user's own nodes in `own_names`.
fn flatten(
    b: &mut Builder<'_>,
    original: &Function,
    args: &[Value],
    after: &[Value],
    own_names: &mut Vec<Arc<str>>,
) -> Result<(Vec<Value>, Vec<Value>)> {
    let graph = &original.graph;
    let name = &original.name;
    let count = original.params.len();
    ensure!(args.len() == count, Graph, "function \"{name}\" takes {count} arguments, not {}", args.len());
    // For each node, its outputs, and what waiting for it means.
    let mut copies: Vec<Option<(Vec<Value>, Vec<Value>)>> = vec![None; graph.len()];
    for (param, &arg) in original.params.iter().zip(args) {
        copies[param.index()] = Some((vec![arg], vec![arg]));
    }
    let outputs = |copies: &[Option<(Vec<Value>, _)>], ports: &[Port]| {
        let at = |port: &Port| copies[port.node.index()].as_ref()?.0.get(port.index as usize).copied();
        let missing = || base::error::error!(Graph, "function \"{name}\" reads an output that does not exist");
        ports.iter().map(at).collect::<Option<Vec<_>>>().ok_or_else(missing)
    };
    let awaited = |copies: &[Option<(_, Vec<Value>)>], nodes: &[NodeId]| -> Vec<Value> {
        let mut all: Vec<Value> =
            nodes.iter().flat_map(|id| &copies[id.index()]).flat_map(|copy| &copy.1).copied().collect();
        all.cold_sort();
        all.dedup();
        all
    };
    for id in original.order(|node| ops::find(&node.op).is_some_and(|op| op.writes))? {
        if copies[id.index()].is_some() {
            continue;
        }
        let node = &graph[id];
        let inputs = outputs(&copies, &node.inputs)?;
        let controls = [after, &awaited(&copies, &node.controls)].concat();
        copies[id.index()] = Some(if node.is_call() && node.custom_gradient().is_none() {
            ops::check_attr_names([node])?;
            let (results, effects) = flatten(b, function(node, "f")?, &inputs, &controls, own_names)?;
            (results.clone(), [results, effects, controls].concat())
        } else {
            let copy = b.copy(node, &inputs, &controls)?;
            if !node.generated {
                own_names.push(b.look().node(copy)?.name.clone());
            }
            (b.look().outputs(copy)?, vec![copy])
        });
    }
    Ok((outputs(&copies, &original.results)?, awaited(&copies, &original.effects)))
}
