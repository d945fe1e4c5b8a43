//! What a gradient rule is given, and what it gives.

use std::sync::Arc;

use foldhash::HashMap;

use super::formula::zeros;
use crate::builder::{Builder, Value};
use base::error::{Result, ensure};
use base::limits;
use graph::{Attr, Node};

/// A rule that a formula cannot state.
pub type NativeRule = fn(&mut Builder<'_>, &mut RuleSite<'_>) -> Result<Gradients>;

/// The gradient of each of a node's inputs, where it has one. The last ones may be left out.
pub type Gradients = Vec<Option<Value>>;

/// What all the sweeps of one request share.
#[derive(Clone, Copy)]
pub struct BackwardPass {
    /// Tells this request's gradient TensorArrays from those of others.
    pub label: usize,
    pub nesting: usize,
}

impl BackwardPass {
    /// For a sweep inside a scope.
    pub fn deeper(self) -> Result<Self> {
        let most = limits::GRADIENT_NESTING;
        ensure!(self.nesting < most, Limit, "a gradient is past the limit of {most} nested loops and branches");
        Ok(Self { nesting: self.nesting + 1, ..self })
    }
}

/// One node, as its rule sees it.
pub struct RuleSite<'a> {
    pub pass: BackwardPass,
    pub node: Arc<Node>,
    /// Its first output.
    pub value: Value,
    pub inputs: &'a [Value],
    /// For each input, whether its gradient is of use.
    pub wanted: Vec<bool>,
    /// The gradient of each output that has one.
    pub seeds: Gradients,
    pub adjoints: &'a mut Adjoints,
}

impl RuleSite<'_> {
    /// An attribute of the node, or its default.
    pub fn attr(&self, name: &str) -> Option<&Attr> {
        ops::signature(&self.node.op)?.attr(&self.node.attrs, name)
    }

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
        self.adjoints.contains(self.inputs[0])
    }

    /// Hands over those contributions, for a rule that adds to a few of their elements in place.
    pub fn take_so_far(&mut self, b: &mut Builder<'_>) -> Result<Value> {
        let sum = self.adjoints.total(b, self.inputs[0])?;
        self.adjoints.0.remove(&self.inputs[0]);
        sum.map_or_else(|| zeros(b, self.inputs[0]), Ok)
    }
}

/// The terms of each tensor's gradient.
#[derive(Default)]
pub struct Adjoints(HashMap<Value, Vec<Value>>);

impl Adjoints {
    pub fn contains(&self, value: Value) -> bool {
        self.0.contains_key(&value)
    }

    pub fn add(&mut self, value: Value, term: Value) {
        self.0.entry(value).or_default().push(term);
    }

    pub fn total(&mut self, b: &mut Builder<'_>, value: Value) -> Result<Option<Value>> {
        let Some(terms) = self.0.get_mut(&value) else { return Ok(None) };
        if terms.len() > 1 {
            *terms = vec![b.call("AddN", terms)?];
        }
        Ok(terms.first().copied())
    }
}
