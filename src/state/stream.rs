//! A plan's stream state: the variables that it both reads and writes, and so carries from run to run.

use std::collections::BTreeMap;

use super::Plan;
use super::feedback;
use super::variables::Variable;
use base::error::{Result, bail, choices, ensure, error};
use base::tensor::{DType, Tensor, TensorView};

/// What a caller knows a variable as.
fn name(key: &str) -> &str {
    key.strip_prefix(feedback::KEY_PREFIX).unwrap_or(key.trim_start_matches('\0'))
}

impl Plan {
    /// Each variable that is carried, with its key, once for each program that does so.
    fn carried(&self) -> Result<impl Iterator<Item = (&str, &Variable)>> {
        let is_known = self.recipe.is_some() && (self.active.is_some() || !self.prepared.is_empty());
        ensure!(is_known, InvalidArgument, "the plan's stream state is not known until it is prepared or run");
        let uses = self.active.iter().chain(&self.prepared).flat_map(|it| it.compiled.uses.iter().zip(&*it.variables));
        Ok(uses.filter_map(|(used, variable)| Some((used.carried_key()?, &**variable))))
    }

    /// Takes the stream back to its start: each variable that the plan carries gets the value that it had when the state
    /// was forked, or when the variable was last imported, restored or put. A plan that trains carries its weights too.
    ///
    /// It allocates nothing once the plan is prepared.
    pub fn reset_stream(&mut self) -> Result<()> {
        match self.carried() {
            Ok(mut carried) => carried.try_for_each(|(_, variable)| variable.reset()),
            Err(error) if self.state.variables().have_moved() => Err(error),
            Err(_) => Ok(()),
        }
    }

    /// The values that the plan carries, by name: a variable's, or an input's that is [fed back](super::Request::feed_back).
    /// Those that have no value before the first run are left out until then.
    pub fn stream_state(&self) -> Result<BTreeMap<String, Tensor>> {
        Ok(self.carried()?.filter_map(|(key, variable)| Some((name(key).into(), variable.get()?))).collect())
    }

    fn find_carried(&self, wanted: &str) -> Result<(&str, &Variable)> {
        let Some(found) = self.carried()?.find(|(key, _)| name(key) == wanted) else {
            let names: std::collections::BTreeSet<_> = self.carried()?.map(|(key, _)| name(key)).collect();
            bail!(NotFound, "the plan carries no \"{wanted}\"; it carries {}", choices(names))
        };
        Ok(found)
    }

    /// One value of [`Plan::stream_state`]. While it is held, the next run allocates to leave it as it is.
    pub fn stream_value(&self, wanted: &str) -> Result<Tensor> {
        let value = self.find_carried(wanted)?.1.get();
        value.ok_or_else(|| error!(Uninitialised, "\"{wanted}\" has no value before the stream's first run"))
    }

    /// Overwrites one value of [`Plan::stream_state`], in place. The stream's start stays as it is.
    pub fn set_stream_value(&mut self, wanted: &str, value: TensorView<'_>) -> Result<()> {
        let (key, variable) = self.find_carried(wanted)?;
        if let Some(held) = variable.get() {
            let (dtype, rank) = (held.dtype(), held.shape().len());
            ensure!(dtype == value.dtype(), DType, "\"{wanted}\" holds {dtype}, not {}", value.dtype());
            ensure!(rank == value.shape().len(), Shape, "\"{wanted}\" has {rank} axes, not {}", value.shape().len());
        }
        let tidy = (value.dtype() == DType::Bool).then(|| value.to_tensor()).transpose()?;
        let _turn = variable.turn.lock();
        let store = || variable.store(tidy.as_ref().map_or(value, Tensor::view), Some(key));
        if self.may_allocate { self.state.within_limits(store) } else { store() }
    }
}
