//! The variable space: tensors by name, that last from run to run.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock};

use super::lease::Lease;
use super::standby::Standby;
use super::variable::{StateVariable, VariableStorage};
use base::error::Result;
use base::tensor::Tensor;
use graph::VariableKey;

/// A state's variables, by key. A graph's variable has its node's `shared_name`, or else the node's name, after
/// `container::` if it names one. Keys that start with a NUL character are the library's own.
#[derive(Default)]
pub struct Variables {
    table: RwLock<BTreeMap<Arc<str>, Arc<StateVariable>>>,
    /// Those of the prepared plans. A put holds the lock while it works for them.
    standbys: Mutex<Vec<Weak<Standby>>>,
}

impl Variables {
    /// The variable of this key, which is made, unset, if there is none.
    pub(super) fn entry(&self, key: &str) -> Arc<StateVariable> {
        let unset = |key: &Arc<str>| Arc::new(StateVariable::new(key.clone(), None, None));
        self.find(key).unwrap_or_else(|| self.table.write().entry(key.into()).or_insert_with_key(unset).clone())
    }

    fn find(&self, key: &str) -> Option<Arc<StateVariable>> {
        self.table.read().get(key).cloned()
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
        let enlisted = self.standbys.lock();
        let standbys: Vec<_> = enlisted.iter().filter_map(Weak::upgrade).collect();
        let _enlisted = (!standbys.is_empty()).then_some(enlisted);
        if !standbys.is_empty() {
            let future = Self::default();
            future.put_now(by_key.clone());
            standbys.iter().for_each(|standby| standby.anticipate(self, &future, |key| by_key.contains_key(key)));
        }
        self.put_now(by_key);
        standbys.iter().for_each(|standby| standby.retire_stale());
    }

    /// Has later puts keep a plan's prepared programs up to date.
    pub(super) fn enlist(&self, standby: &Arc<Standby>) {
        let mut standbys = self.standbys.lock();
        standbys.retain(|known| known.strong_count() > 0 && known.as_ptr() != Arc::as_ptr(standby));
        standbys.push(Arc::downgrade(standby));
    }

    /// Gives a variable the value that it has in `other`, as a fork would.
    pub(super) fn share(&self, key: &Arc<str>, other: &Self) {
        let (value, lease) = other.leased(key).unzip();
        self.table.write().insert(key.clone(), Arc::new(StateVariable::new(key.clone(), value, lease)));
    }

    fn put_now(&self, by_key: BTreeMap<Arc<str>, Option<Tensor>>) {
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
        let mut table = self.table.write();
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
        let table = self.table.read();
        let shown = table.iter().filter(|(key, _)| VariableKey::parse(key) != VariableKey::Entropy);
        let mut locked = StateVariable::all_storages(shown.clone().map(|(_, variable)| &**variable));
        shown
            .map(|(key, _)| key)
            .zip(&mut locked)
            .filter_map(|(key, storage)| Some((Arc::clone(key), read(storage)?)))
            .collect()
    }

    /// Every variable that has a value, in order of key. No run or restore has made only some of its assignments.
    pub fn all(&self) -> Vec<(Arc<str>, Tensor)> {
        self.read_all(|storage| storage.value.clone())
    }

    /// The keys of the variables that have a value, or that a plan may give one.
    pub(crate) fn keys(&self) -> Vec<Arc<str>> {
        self.table.read().keys().cloned().collect()
    }

    /// Whether a run has carried any variable on from its start.
    pub(super) fn have_moved(&self) -> bool {
        self.table.read().values().any(|variable| variable.storage().start.is_some())
    }

    pub(super) fn fork(&self) -> Self {
        let fork = |(key, (value, lease)): (Arc<str>, _)| {
            (key.clone(), Arc::new(StateVariable::new(key, Some(value), Some(lease))))
        };
        Self {
            table: RwLock::new(self.read_all(VariableStorage::leased).into_iter().map(fork).collect()),
            ..Self::default()
        }
    }

    /// The start of each variable that a run has carried on from it.
    pub(super) fn starts(&self) -> Vec<(Arc<str>, Option<Tensor>)> {
        self.read_all(|storage| storage.start.clone())
    }
}
