//! A plan's stream state: the variables in which its model remembers the sequence so far.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Plan;
use super::plan::StreamVariable;
use super::variable::{Assignment, StartEffect, StateVariable, commit};
use base::error::{Result, bail, choices, ensure, error};
use base::tensor::{DType, Tensor, TensorView};

fn unknown() -> base::error::Error {
    error!(InvalidArgument, "the plan's stream state is not known until it is prepared or run")
}

impl Plan {
    /// Takes the stream back to its start: each variable of [`Plan::stream_state`] gets the value that it had when the
    /// state was forked, or when the variable was last imported, restored or put. What a plan trains stays as it is.
    ///
    /// It allocates nothing once the plan is prepared.
    pub fn reset_stream(&mut self) -> Result<()> {
        let Some(stream) = &self.stream else {
            return if self.state.variables().have_moved() { Err(unknown()) } else { Ok(()) };
        };
        let variables = stream.variables.values().map(|own| &*own.variable);
        self.write_locks.extend(variables.clone().map(|variable| variable.write_lock.lock_arc()));
        let result = commit(variables, &mut self.storage_locks, self.state.account(), |_| Ok(Assignment::Reset));
        self.write_locks.clear();
        result
    }

    fn stream_variables(&self) -> Result<impl Iterator<Item = &StreamVariable> + Clone> {
        Ok(self.stream.as_ref().ok_or_else(unknown)?.variables.values())
    }

    /// The values that the plan carries, by name: a variable's, or an input's that is [fed back](super::Request::feed_back).
    /// Those that have no value before the first run are left out until then, and so is all that the plan trains.
    pub fn stream_state(&self) -> Result<BTreeMap<String, Tensor>> {
        let all = self.stream_variables()?;
        let locked = StateVariable::all_storages(all.clone().map(|own| &*own.variable));
        Ok(all.zip(&locked).filter_map(|(own, storage)| Some((own.name.clone(), storage.value.clone()?))).collect())
    }

    fn stream_variable(&self, wanted: &str) -> Result<&Arc<StateVariable>> {
        let all = self.stream_variables()?;
        match all.clone().find(|own| own.name == wanted) {
            Some(own) => Ok(&own.variable),
            None => {
                bail!(NotFound, "the plan carries no \"{wanted}\"; it carries {}", choices(all.map(|own| &own.name)))
            }
        }
    }

    /// One value of [`Plan::stream_state`]. While it is held, the next run allocates to leave it as it is.
    pub fn stream_value(&self, wanted: &str) -> Result<Tensor> {
        let value = self.stream_variable(wanted)?.get();
        value.ok_or_else(|| error!(Uninitialised, "\"{wanted}\" has no value before the stream's first run"))
    }

    /// Overwrites one value of [`Plan::stream_state`], in place. The stream's start stays as it is.
    pub fn set_stream_value(&mut self, wanted: &str, value: TensorView<'_>) -> Result<()> {
        let variable = self.stream_variable(wanted)?.clone();
        let mut has_same_type = false;
        if let Some(held) = variable.get() {
            let rank = held.shape().len();
            ensure!(held.dtype() == value.dtype(), DType, "\"{wanted}\" holds {}, not {}", held.dtype(), value.dtype());
            ensure!(rank == value.shape().len(), Shape, "\"{wanted}\" has {rank} axes, not {}", value.shape().len());
            has_same_type = held.shape() == value.shape();
        }
        if !has_same_type {
            self.state.model_without_deadlock()?.check_value(&variable.key, value.dtype(), value.shape())?;
        }
        let is_plain = !matches!(value.dtype(), DType::Bool | DType::String);
        let tidy = (!is_plain).then(|| self.state.within_limits(|| value.to_tensor())).transpose()?;
        let copy = |_| {
            Ok(match &tidy {
                Some(text) if text.dtype() == DType::String => Assignment::Share(text.clone(), StartEffect::Keep),
                _ => Assignment::Copy(tidy.as_ref().map_or(value, Tensor::view), StartEffect::Keep),
            })
        };
        let _writing = variable.write_lock.lock();
        commit([&*variable].into_iter(), &mut self.storage_locks, self.state.account(), copy)
    }
}
