//! The variable space: tensors by name, that last from run to run.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};

use base::error::Result;
use base::tensor::{DType, Tensor, TensorView, byte_size};

/// One variable. Readers take a snapshot, which costs a reference count; a write is in place if there is none.
#[derive(Default)]
pub(super) struct Variable {
    /// Held from before a writer reads until it has written, so that no update is lost.
    pub turn: Arc<Mutex<()>>,
    held: Mutex<Held>,
    /// The value's version, or 0 if there is none.
    version: AtomicU64,
}

#[derive(Default)]
struct Held {
    value: Option<Tensor>,
    /// Once a run has carried it on from the value that it was given: that value, which a reset brings back.
    start: Option<Option<Tensor>>,
    /// Unshared memory for when the value has none, and the bytes that each holds.
    spares: Vec<Tensor>,
    room: usize,
}

impl Held {
    /// Whether a write, which has a key if it carries the variable on, leaves the start behind. An unset variable of a
    /// graph is being initialised; the library's own start as unset.
    #[inline]
    fn leaves_start(&self, carried: Option<&str>) -> bool {
        self.start.is_none() && carried.is_some_and(|key| self.value.is_some() || key.starts_with('\0'))
    }

    #[inline]
    fn write(&mut self, view: TensorView<'_>) -> Result<()> {
        match &mut self.value {
            Some(tensor) => tensor.recycle(view.dtype(), view.shape()).map(|bytes| bytes.copy_from_slice(view.bytes())),
            None => self.write_anew(view),
        }
    }

    /// Writes to other memory than the value's.
    #[cold]
    fn write_anew(&mut self, view: TensorView<'_>) -> Result<()> {
        let mut tensor = self.spares.pop().map_or_else(|| Tensor::zeros(view.dtype(), view.shape()), Ok)?;
        tensor.recycle(view.dtype(), view.shape())?.copy_from_slice(view.bytes());
        self.value = Some(tensor);
        Ok(())
    }
}

impl Variable {
    pub fn get(&self) -> Option<Tensor> {
        self.held.lock().value.clone()
    }

    #[inline]
    pub fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    fn update<T>(&self, update: impl FnOnce(&mut Held) -> T) -> T {
        let mut held = self.held.lock();
        let result = update(&mut held);
        self.version.store(held.value.as_ref().map_or(0, Tensor::version), Ordering::Release);
        result
    }

    /// Changes the value, which is its start from now on, for a caller that has the turn.
    pub fn change<T>(&self, change: impl FnOnce(&mut Option<Tensor>) -> T) -> T {
        self.update(|held| {
            held.start = None;
            change(&mut held.value)
        })
    }

    /// Copies `view` in, for a caller that has the turn. `carried` is the key, if the new value follows from the old.
    pub fn store(&self, view: TensorView<'_>, carried: Option<&str>) -> Result<()> {
        self.update(|held| {
            if held.leaves_start(carried) {
                held.start = Some(held.value.clone());
                return held.write_anew(view);
            }
            held.write(view)
        })
    }

    /// Brings back its start, and keeps its memory.
    pub fn reset(&self) -> Result<()> {
        let _turn = self.turn.lock();
        self.update(|held| {
            match held.start.clone() {
                Some(Some(start)) => held.write(start.view())?,
                Some(None) => held.spares.extend(held.value.take()),
                None => {}
            }
            Ok(())
        })
    }

    /// Sees to it that no [`Variable::store`] of this type, and no reset, allocates or frees.
    pub fn reserve(&self, dtype: DType, shape: &[usize], carried: Option<&str>) -> Result<()> {
        let _turn = self.turn.lock();
        self.update(|held| {
            let values = held.value.iter().chain(held.start.iter().flatten());
            held.room =
                values.map(|value| value.bytes().len()).fold(byte_size(dtype, shape)?.max(held.room), usize::max);
            let writes_anew = held.value.is_none() || held.leaves_start(carried);
            let is_initialised_first = carried.is_some() && held.value.is_none() && !held.leaves_start(carried);
            let spare = |_| Tensor::with_room(held.room, dtype, shape);
            held.spares = (0..=usize::from(is_initialised_first)).map(spare).collect::<Result<_>>()?;
            match held.value.clone() {
                Some(value) if !writes_anew && value.dtype().size() > 0 => held.write_anew(value.view()),
                _ => Ok(()),
            }
        })
    }

    /// The bytes that were reserved for its value.
    pub fn room(&self) -> usize {
        self.held.lock().room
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

    /// While the result lives, [`Variables::all`] waits, and so sees all of the writes made meanwhile or none.
    pub(super) fn together(&self) -> impl Sized + '_ {
        self.0.read()
    }

    /// Every variable that has a value, in order of key. No run has made only some of its assignments to them.
    pub fn all(&self) -> Vec<(Arc<str>, Tensor)> {
        let mut all: Vec<_> =
            self.0.write().iter().filter_map(|(key, held)| Some((key.clone(), held.get()?))).collect();
        all.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        all
    }

    /// Whether a run has carried any variable on from its start.
    pub(super) fn have_moved(&self) -> bool {
        self.0.read().values().any(|variable| variable.held.lock().start.is_some())
    }

    /// A fork in which every variable is at its start.
    pub(super) fn fork_at_start(&self) -> Self {
        let fork = self.fork();
        for (key, variable) in self.0.read().iter() {
            if let Some(start) = variable.held.lock().start.clone() {
                fork.entry(key).change(|held| *held = start);
            }
        }
        fork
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
