//! The weights of layers.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::check_id;
use crate::builder::{Builder, Initialiser, Value, Variable, VariableScope};
use base::error::{Result, ensure};
use base::tensor::{DType, Tensor};

#[derive(Clone, Debug)]
struct ParameterSpec {
    id: String,
    shape: Vec<usize>,
    initialiser: Initialiser,
    /// Whether a layer made it for itself, so that each use of a template gets another.
    is_own: bool,
}

/// A trainable tensor, which in a state is the variable named by its id. Clones are the same parameter.
#[derive(Clone, Debug)]
pub struct Parameter(Arc<ParameterSpec>);

/// The parameter behind each variable that a network made in a graph.
#[derive(Clone, Default)]
struct ParameterBindings(BTreeMap<String, Parameter>);

impl Parameter {
    /// A parameter for layers to [share](super::Layer::sharing). It keeps its id under every prefix.
    pub fn new(id: &str, shape: &[usize], initialiser: Initialiser) -> Result<Self> {
        Self::of(ParameterSpec { id: id.into(), shape: shape.into(), initialiser, is_own: false })
    }

    pub(super) fn own(layer: &str, role: &str, shape: &[usize], initialiser: Initialiser) -> Result<Self> {
        Self::of(ParameterSpec { id: format!("{layer}.{role}"), shape: shape.into(), initialiser, is_own: true })
    }

    fn of(spec: ParameterSpec) -> Result<Self> {
        check_id(&spec.id).map(|()| Self(Arc::new(spec)))
    }

    /// Its id.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// Its shape.
    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    /// Whether both are one parameter, and not merely alike.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// What stands for it in one use of a template. `made` has the answers so far, so that what was shared still is.
    pub(super) fn prefixed(&self, prefix: &str, made: &mut foldhash::HashMap<usize, Self>) -> Result<Self> {
        if !self.0.is_own {
            return Ok(self.clone());
        }
        let new = Self::of(ParameterSpec { id: format!("{prefix}.{}", self.id()), ..ParameterSpec::clone(&self.0) })?;
        Ok(made.entry(Arc::as_ptr(&self.0).addr()).or_insert(new).clone())
    }

    /// Its variable in the builder's graph, which is made if the graph has none of that name.
    pub(super) fn variable(&self, b: &mut Builder<'_>, dtype: DType) -> Result<Value> {
        let id = self.id();
        let exists = b.look().find(self.id()).is_some();
        let is_taken = exists && b.part_mut::<ParameterBindings>().0.get(id).is_some_and(|other| !other.is(self));
        ensure!(!is_taken, AlreadyExists, "another network of the state has a different parameter \"{id}\"");
        let initialiser = match &self.0.initialiser {
            Initialiser::Value(value) if value.dtype() != dtype => {
                Initialiser::Value(Tensor::from_f64s(dtype, value.shape(), &value.view().to_f64s()?)?)
            }
            other => other.clone(),
        };
        let variable = Variable::new(dtype, self.shape()).initialiser(initialiser);
        let reuse = VariableScope { reuse: true, initialiser: None };
        let variable = b.outside(|b| b.variable_scope("", reuse, |b| b.variable(id, variable)))?;
        if !exists {
            b.part_mut::<ParameterBindings>().0.insert(id.into(), self.clone());
        }
        Ok(variable)
    }
}
