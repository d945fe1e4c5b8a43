//! The variable space: tensors by name, that last from run to run.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use parking_lot::RwLock;

use super::lease::Lease;
use super::variable::{StateVariable, VariableStorage};
use base::error::Result;
use base::tensor::Tensor;
use graph::VariableKey;

/// A state's variables, by key. A graph's variable has its node's `shared_name`, or else the node's name, after
/// `container::` if it names one. Keys that start with a NUL character are the library's own.
#[derive(Default)]
pub struct Variables(RwLock<BTreeMap<Arc<str>, Arc<StateVariable>>>);

impl Variables {
    /// The variable of this key, which is made, unset, if there is none.
    pub(super) fn entry(&self, key: &str) -> Arc<StateVariable> {
        let unset = |key: &Arc<str>| Arc::new(StateVariable::new(key.clone(), None, None));
        self.find(key).unwrap_or_else(|| self.0.write().entry(key.into()).or_insert_with_key(unset).clone())
    }

    fn find(&self, key: &str) -> Option<Arc<StateVariable>> {
        self.0.read().get(key).cloned()
    }

    /// The value of a variable, if it has one. Later writes do not change it.
    pub fn get(&self, key: &str) -> Option<Tensor> {
        self.find(key)?.get()
    }

    pub(super) fn leased(&self, key: &str) -> Option<(Tensor, Arc<Lease>)> {
        self.find(key)?.storage().leased()
    }

    /// Gives a variable a value of any type, once no run is updating it.
    pub fn put(&self, key: &str, value: Tensor) {
        self.put_all([(key.into(), Some(value))]);
    }

    /// Gives variables values, or takes them away, in one step: no run, fork or save sees only some of the changes.
    /// Of several values for one key, the last counts.
    pub(crate) fn put_all(&self, values: impl IntoIterator<Item = (Arc<str>, Option<Tensor>)>) {
        let mut by_key = BTreeMap::new();
        by_key.extend(values);
        let puts: Vec<_> = by_key.into_iter().map(|(key, value)| (self.entry(&key), value)).collect();
        let _writing: Vec<_> = puts.iter().map(|(variable, _)| variable.write_lock.lock()).collect();
        let mut locked: Vec<_> = puts.iter().map(|(variable, _)| variable.storage()).collect();
        for ((variable, value), storage) in puts.iter().zip(&mut locked) {
            variable.put(storage, value.clone());
        }
    }

    /// Takes a variable's value away, and gives it back.
    pub fn remove(&self, key: &str) -> Option<Tensor> {
        let variable = self.find(key)?;
        let writing = variable.write_lock.lock();
        let value = variable.get();
        variable.put(&mut variable.storage(), None);
        drop(writing);
        // An entry stays while a plan refers to it.
        let mut table = self.0.write();
        if Arc::strong_count(&variable) == 2 && variable.version() == 0 {
            table.remove(key);
        }
        value
    }

    /// The seeds of the state's unseeded random ops, which are drawn on first use.
    pub(super) fn ensure_entropy(&self) -> Result<Tensor> {
        let variable = self.entry(&VariableKey::Entropy.spelled());
        let _writing = variable.write_lock.lock();
        if let Some(seeds) = variable.get() {
            return Ok(seeds);
        }
        let seeds = Tensor::new(&[2], &[0, 1].map(|half| RandomState::new().hash_one(half) as i64))?;
        variable.put(&mut variable.storage(), Some(seeds.clone()));
        Ok(seeds)
    }

    /// Reads every variable at one instant, in order of key. The entropy is left out, since no other state may have it.
    fn read_all<T>(&self, read: impl Fn(&mut VariableStorage) -> Option<T>) -> Vec<(Arc<str>, T)> {
        let table = self.0.read();
        let shown = table.iter().filter(|(key, _)| VariableKey::parse(key) != VariableKey::Entropy);
        let mut locked: Vec<_> = shown.map(|(key, variable)| (key, variable.storage())).collect();
        locked.iter_mut().filter_map(|(key, storage)| Some((Arc::clone(key), read(storage)?))).collect()
    }

    /// Every variable that has a value, in order of key. No run or restore has made only some of its assignments.
    pub fn all(&self) -> Vec<(Arc<str>, Tensor)> {
        self.read_all(|storage| storage.value.clone())
    }

    /// The keys of the variables that have a value, or that a plan may give one.
    pub(crate) fn keys(&self) -> Vec<Arc<str>> {
        self.0.read().keys().cloned().collect()
    }

    /// Whether a run has carried any variable on from its start.
    pub(super) fn have_moved(&self) -> bool {
        self.0.read().values().any(|variable| variable.storage().start.is_some())
    }

    pub(super) fn fork(&self) -> Self {
        let fork = |(key, (value, lease)): (Arc<str>, _)| {
            (key.clone(), Arc::new(StateVariable::new(key, Some(value), Some(lease))))
        };
        Self(RwLock::new(self.read_all(VariableStorage::leased).into_iter().map(fork).collect()))
    }

    /// A fork in which every variable is at its start.
    pub(super) fn fork_at_start(&self) -> Self {
        let fork = self.fork();
        fork.put_all(self.read_all(|storage| storage.start.clone()));
        fork
    }
}
