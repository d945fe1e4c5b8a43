//! The variable space: tensors by name, that last from run to run.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};

use crate::error::Result;
use crate::tensor::{Tensor, TensorView};

/// One variable. Readers take a snapshot, which costs a reference count; a write is in place if there is none.
#[derive(Default)]
pub(super) struct Variable {
    /// Held from before a writer reads until it has written, so that no update is lost.
    pub turn: Arc<Mutex<()>>,
    value: Mutex<Option<Tensor>>,
    /// The value's version, or 0 if there is none.
    version: AtomicU64,
}

impl Variable {
    pub fn get(&self) -> Option<Tensor> {
        self.value.lock().clone()
    }

    #[inline]
    pub fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    /// Changes the value, for a caller that has the turn.
    pub fn change<T>(&self, change: impl FnOnce(&mut Option<Tensor>) -> T) -> T {
        let mut value = self.value.lock();
        let result = change(&mut value);
        self.version.store(value.as_ref().map_or(0, Tensor::version), Ordering::Release);
        result
    }

    /// Copies `view` in, for a caller that has the turn.
    pub fn store(&self, view: TensorView<'_>) -> Result<()> {
        self.change(|value| match value {
            Some(tensor) => tensor.recycle(view.dtype, view.shape).map(|bytes| bytes.copy_from_slice(view.bytes)),
            None => view.to_tensor().map(|tensor| *value = Some(tensor)),
        })
    }
}

/// A state's variables, by key. A graph's variable has its node's `shared_name`, or else the node's name. Keys that
/// start with a NUL character are the library's own.
#[derive(Default)]
pub struct Variables(RwLock<HashMap<Arc<str>, Arc<Variable>>>);

impl Variables {
    /// The variable of this key, which is made, unset, if there is none.
    pub(super) fn entry(&self, key: &str) -> Arc<Variable> {
        let known = self.0.read().get(key).cloned();
        known.unwrap_or_else(|| self.0.write().entry(key.into()).or_default().clone())
    }

    /// The value of a variable, if it has one. Later writes do not change it.
    pub fn get(&self, key: &str) -> Option<Tensor> {
        self.0.read().get(key)?.get()
    }

    /// Gives a variable a value of any type, once no run is updating it.
    pub fn put(&self, key: &str, value: Tensor) {
        let variable = self.entry(key);
        let _turn = variable.turn.lock();
        variable.change(|held| *held = Some(value));
    }

    /// Takes a variable's value away, and gives it back.
    pub fn remove(&self, key: &str) -> Option<Tensor> {
        let variable = self.0.read().get(key)?.clone();
        let value = {
            let _turn = variable.turn.lock();
            variable.change(Option::take)
        };
        // An entry stays while a plan refers to it.
        let mut table = self.0.write();
        if Arc::strong_count(&variable) == 2 && variable.version() == 0 {
            table.remove(key);
        }
        value
    }

    /// Every variable that has a value, in order of key.
    pub fn all(&self) -> Vec<(Arc<str>, Tensor)> {
        let mut all: Vec<_> = self.0.read().iter().filter_map(|(key, held)| Some((key.clone(), held.get()?))).collect();
        all.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        all
    }

    pub(super) fn fork(&self) -> Self {
        let fork = |(key, value)| {
            let variable = Variable::default();
            variable.change(|held| *held = Some(value));
            (key, Arc::new(variable))
        };
        Self(RwLock::new(self.all().into_iter().map(fork).collect()))
    }
}
