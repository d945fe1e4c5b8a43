//! Variables: making, reusing, reading, assigning and initialising them.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::context::check_name;
use super::{Builder, Initialiser, Lookup, Undo, Value};
use crate::state::State;
use base::error::{Result, bail, ensure};
use base::tensor::{DType, PartialShape, Tensor, byte_size};
use foldhash::HashMap;
use graph::{Attrs, Graph, NodeId, Port};

/// The collection that every variable joins.
pub const VARIABLES: &str = "variables";
pub use crate::state::TRAINABLE_VARIABLES;

/// The collection in which a saved model lists the members of [`VARIABLES`] of which nothing said whether they train.
pub(crate) const UNKNOWN_TRAINABILITY: &str = "unknown_trainability";

/// Whether each variable is trainable, by its key, as far as the collections tell. They do of one that is in any
/// collection of variables, such as `local_variables`.
pub(crate) fn trainability<'a>(
    graph: &'a Graph,
    collections: &BTreeMap<String, Vec<Port>>,
) -> HashMap<Cow<'a, str>, bool> {
    let key = |port: &Port| Some(&graph[port.node]).filter(|node| node.is_variable()).map(|node| node.variable_key());
    let members = |name: &str| collections.get(name).into_iter().flatten().filter_map(key);
    let mut known = HashMap::default();
    for name in collections.keys().filter(|name| name.ends_with(VARIABLES)) {
        known.extend(members(name).map(|key| (key, false)));
    }
    for key in members(UNKNOWN_TRAINABILITY) {
        known.remove(&key);
    }
    known.extend(members(TRAINABLE_VARIABLES).map(|key| (key, true)));
    known
}

/// What a variable is to be.
#[derive(Clone, Debug)]
pub struct Variable {
    /// Its dtype.
    pub dtype: DType,
    /// Its shape.
    pub shape: PartialShape,
    /// Without one it has its variable scope's, or else Glorot's for floats and zeros for other dtypes.
    pub initialiser: Option<Initialiser>,
    /// Whether it joins [`TRAINABLE_VARIABLES`].
    pub trainable: bool,
}

impl Variable {
    /// A trainable variable.
    pub fn new(dtype: DType, shape: &[usize]) -> Self {
        Self { dtype, shape: shape.into(), initialiser: None, trainable: true }
    }

    /// A trainable variable that starts as `value`.
    pub fn of(value: Tensor) -> Self {
        Self::new(value.dtype(), value.shape()).initialiser(Initialiser::Value(value))
    }

    /// The same with this initialiser.
    #[must_use]
    pub fn initialiser(self, initialiser: Initialiser) -> Self {
        Self { initialiser: Some(initialiser), ..self }
    }

    /// The same, trainable or not.
    #[must_use]
    pub fn trainable(self, trainable: bool) -> Self {
        Self { trainable, ..self }
    }
}

impl Lookup<'_> {
    /// Every variable of the graph, built or imported, in order.
    pub fn variables(self) -> Vec<Value> {
        self.model.graph.iter().filter(|(_, node)| node.is_variable()).map(|(id, _)| self.value(id.output(0))).collect()
    }

    /// The node that gives a variable its first value, which TensorFlow too calls `name/Assign`.
    pub fn initialiser(self, variable: Value) -> Option<Value> {
        let graph = &self.model.graph;
        let port = self.port(variable).ok()?;
        let assigns = |id: &NodeId| {
            matches!(&*graph[*id].op, "Assign" | "AssignVariableOp") && graph[*id].inputs.first() == Some(&port)
        };
        let named = |name: &str| {
            let suffixes = std::iter::once(String::new()).chain((1..).map(|suffix| format!("_{suffix}")));
            suffixes.map_while(|suffix| graph.find(&format!("{name}/Assign{suffix}"))).find(assigns)
        };
        let id = named(graph[port.node].shared_name()).or_else(|| named(&graph[port.node].name))?;
        Some(self.value(id.output(0)))
    }
}

impl Builder<'_> {
    /// Makes a variable called `name` in the open variable scopes, outside any block. If there is one of that name, it
    /// is given back when reuse is on, and is an error otherwise.
    ///
    /// It can be any op's input, and is read there. It has no value until it is initialised, except in eager mode.
    pub fn variable(&mut self, name: &str, mut variable: Variable) -> Result<Value> {
        check_name(name)?;
        let scope = self.context.scopes.last().cloned().unwrap_or_default();
        let mut full = [&*scope.variable_prefix, if name.is_empty() { "Variable" } else { name }].concat();
        if name.is_empty() {
            full = self.model.graph.unique_name(&full).to_string();
        }
        if let Some(id) = self.model.graph.find(&full) {
            let node = &self.model.graph[id];
            let known = self.look().value(id.output(0));
            ensure!(node.is_variable(), AlreadyExists, "the name of variable \"{full}\" is taken by {node}");
            ensure!(scope.reuse, AlreadyExists, "variable \"{full}\" exists already; turn on reuse to share it");
            let dtype = self.dtype(known)?;
            let shape = self.shape(known)?;
            ensure!(dtype == variable.dtype, DType, "variable \"{full}\" holds {dtype}, not {}", variable.dtype);
            let fits = shape.merge(&variable.shape).is_some();
            ensure!(fits, Shape, "variable \"{full}\" has shape {shape}, not {}", variable.shape);
            return Ok(known);
        }
        variable.initialiser = variable.initialiser.or(scope.initialiser);
        self.outside(|b| b.create(&full, variable)).map_err(|error| error.within(format_args!("variable \"{full}\"")))
    }

    fn create(&mut self, name: &str, variable: Variable) -> Result<Value> {
        let Variable { dtype, shape, initialiser, trainable } = variable;
        ensure!(dtype.size() > 0, Unsupported, "a variable cannot hold {dtype}");
        // A variable that was renamed keeps its key.
        let mut key = name.to_owned();
        while self.model.graph.find(&format!("{key}/Assign")).is_some_and(|id| self.model.graph[id].generated) {
            key.push('_');
        }
        let attrs = Attrs::new().with("dtype", dtype).with("shape", shape.clone()).with("shared_name", &*key);
        let handle = self.op_named(name, "VarHandleOp", &[], attrs)?;
        if self.runs_at_once() {
            self.undo.push(Undo::Initialised(Arc::from(&*key), self.values().get(&key)));
        }
        let default = if dtype.is_float() { Initialiser::Glorot { seed: 0 } } else { Initialiser::Zeros };
        self.generated(|b| {
            let initialiser = initialiser.unwrap_or(default);
            let first = b.name_scope(&format!("{key}/Initializer"), |b| b.first_value(initialiser, dtype, &shape))?;
            b.op_named(&format!("{key}/Assign"), "AssignVariableOp", &[handle, first], Attrs::new())
        })?;
        self.collect(VARIABLES, handle)?;
        if trainable {
            self.collect(TRAINABLE_VARIABLES, handle)?;
        }
        Ok(handle)
    }

    fn first_value(&mut self, initialiser: Initialiser, dtype: DType, shape: &PartialShape) -> Result<Value> {
        let sizes = || match shape.known() {
            Some(sizes) => byte_size(dtype, &sizes).map(|_| sizes),
            None => bail!(Shape, "its initialiser needs all of the shape, not {shape}"),
        };
        let (op, offset, scale, seed) = match initialiser {
            Initialiser::Value(value) => return self.constant(value),
            Initialiser::Tensor(value) => return Ok(value),
            Initialiser::Zeros => return self.fill(dtype, &sizes()?, 0.0),
            Initialiser::Ones => return self.fill(dtype, &sizes()?, 1.0),
            Initialiser::Fill(value) => return self.fill(dtype, &sizes()?, value),
            Initialiser::Uniform { low, high, seed } => ("RandomUniform", low, high - low, seed),
            Initialiser::Normal { mean, stddev, seed } => ("RandomStandardNormal", mean, stddev, seed),
            Initialiser::TruncatedNormal { mean, stddev, seed } => ("TruncatedNormal", mean, stddev, seed),
            Initialiser::Glorot { seed } => {
                let fans = match &sizes()?[..] {
                    [] => 2,
                    [size] => 2 * size,
                    [field @ .., inputs, outputs] => field.iter().product::<usize>() * (inputs + outputs),
                };
                let limit = (6.0 / fans.max(2) as f64).sqrt();
                ("RandomUniform", -limit, 2.0 * limit, seed)
            }
        };
        ensure!(dtype.is_float(), DType, "a random initialiser gives floats, not {dtype}");
        let is_sound = offset.is_finite() && scale.is_finite() && scale >= 0.0;
        ensure!(is_sound, InvalidArgument, "the initialiser's range or deviation is negative or not finite");
        let sizes = self.sizes(&sizes()?)?;
        let unit = self.random(op, dtype, sizes, seed)?;
        let scale = self.number(dtype, scale)?;
        let offset = self.number(dtype, offset)?;
        let scaled = self.call("Mul", &[unit, scale])?;
        self.call("AddV2", &[scaled, offset])
    }

    /// What a resource variable holds at this point. Any other tensor is given back.
    pub fn read(&mut self, variable: Value) -> Result<Value> {
        if self.ty(variable)?.dtype != Some(DType::Resource) {
            return Ok(variable);
        }
        self.generated(|b| b.call("ReadVariableOp", &[variable]))
    }

    /// Sets a variable, and gives its new value.
    pub fn assign(&mut self, variable: Value, value: Value) -> Result<Value> {
        self.update("Assign", variable, value)
    }

    /// Adds to a variable, and gives its new value.
    pub fn assign_add(&mut self, variable: Value, value: Value) -> Result<Value> {
        self.update("AssignAdd", variable, value)
    }

    /// Subtracts from a variable, and gives its new value.
    pub fn assign_sub(&mut self, variable: Value, value: Value) -> Result<Value> {
        self.update("AssignSub", variable, value)
    }

    fn update(&mut self, op: &str, variable: Value, value: Value) -> Result<Value> {
        let ty = self.ty(variable)?;
        ensure!(ty.is_variable(), InvalidArgument, "{} is no variable", self.look().node(variable)?);
        if ty.is_ref {
            return self.call(op, &[variable, value]);
        }
        self.atomically(|b| {
            let is_fixed = op == "Assign" && ty.read().shape.known().is_some();
            let attrs = if is_fixed { Attrs::new().with("validate_shape", true) } else { Attrs::new() };
            let write = b.op(&format!("{op}VariableOp"), &[variable, value], attrs)?;
            b.after(&[write], |b| b.op_named(op, "ReadVariableOp", &[variable], Attrs::new()))
        })
    }

    /// As [`State::initialise`].
    pub fn initialise(&mut self, variables: &[Value]) -> Result<()> {
        let before = initialise(self.state, self.look(), variables)?;
        self.undo.extend(before.into_iter().map(|(key, old)| Undo::Initialised(key, old)));
        Ok(())
    }
}

/// Runs initialisers, and gives each variable's key with the value that it had.
fn initialise(state: &State, look: Lookup<'_>, variables: &[Value]) -> Result<Vec<(Arc<str>, Option<Tensor>)>> {
    let mut before = Vec::<(Arc<str>, _)>::new();
    let result = variables.iter().try_for_each(|&variable| {
        let node = look.node(variable)?;
        let Some(initialiser) = look.initialiser(variable) else { bail!(NotFound, "{node} has no initialiser") };
        before.push((node.variable_key().into(), state.variables().get(&node.variable_key())));
        look.run_again(state, initialiser.port.node)
    });
    if let Err(error) = result {
        for (key, old) in before.into_iter().rev() {
            restore(state, &key, old);
        }
        return Err(error);
    }
    Ok(before)
}

impl State {
    /// Runs the initialisers of these variables, in order. If one fails, the variables have their old values again.
    pub fn initialise(&self, variables: &[Value]) -> Result<()> {
        self.look(|look| initialise(self, look, variables)).map(drop)
    }

    /// Runs the initialiser of every variable that has one, imported ones too, in the order that they were made.
    pub fn initialise_all(&self) -> Result<()> {
        self.initialise_where(|_| true)
    }

    /// The same for the variables that have no value yet.
    pub fn initialise_missing(&self) -> Result<()> {
        self.initialise_where(|key| self.variables().get(key).is_none())
    }

    fn initialise_where(&self, is_due: impl Fn(&str) -> bool) -> Result<()> {
        let due = self.look(|look| {
            let is_due = |&variable: &Value| {
                look.node(variable).is_ok_and(|node| is_due(&node.variable_key()))
                    && look.initialiser(variable).is_some()
            };
            Ok(look.variables().into_iter().filter(is_due).collect::<Vec<_>>())
        })?;
        self.initialise(&due)
    }
}

/// Gives a variable the value that it had, or none.
pub(super) fn restore(state: &State, key: &str, old: Option<Tensor>) {
    match old {
        Some(old) => state.variables().put(key, old),
        None => _ = state.variables().remove(key),
    }
}
