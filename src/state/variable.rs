//! One variable, and the writes to several that others see as one step.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{ArcMutexGuard, Mutex, MutexGuard, RawMutex};

use super::lease::Lease;
use base::error::Result;
use base::limits::Account;
use base::tensor::{DType, Tensor, TensorView, byte_size};
use graph::VariableKey;

/// Readers take a snapshot, which costs a reference count; a write is in place if there is none.
///
/// Write locks are taken before storage locks, and several of one kind in order of key.
pub(super) struct StateVariable {
    pub key: Arc<str>,
    /// Held from before a writer reads until it has written, so that no update is lost.
    pub write_lock: Arc<Mutex<()>>,
    storage: Arc<Mutex<VariableStorage>>,
    /// The value's version, or 0 if there is none. It changes only under the storage lock.
    version: AtomicU64,
}

pub(super) type WriteLock = ArcMutexGuard<RawMutex, ()>;
pub(super) type StorageLock = ArcMutexGuard<RawMutex, VariableStorage>;

#[derive(Default)]
pub(super) struct VariableStorage {
    pub value: Option<Tensor>,
    /// Once a run has carried it on from the value that it was given: that value, which a reset brings back.
    pub start: Option<Option<Tensor>>,
    starts_unset: bool,
    /// Keeps the programs that hold the value as a constant in their caches.
    lease: Option<Arc<Lease>>,
    /// Unshared memory for when the value has none, and the bytes that each holds.
    spares: Vec<Tensor>,
    room: usize,
}

/// What a write does to the value that a reset brings back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum StartEffect {
    /// The new value follows from the old, which is the start if there is none yet.
    Keep,
    /// The new value is the start.
    Move,
    /// The new value owes nothing to the old.
    Ignore,
}

/// A variable's next value.
pub(super) enum Assignment<'a> {
    /// Elements to copy.
    Copy(TensorView<'a>, StartEffect),
    /// Strings or a table, which are never written in place.
    Share(Tensor, StartEffect),
    /// A tensor to share, or none. It is the start from now on.
    Put(Option<Tensor>),
    /// The start.
    Reset,
}

impl VariableStorage {
    /// Whether a write leaves the start behind. An unset variable of a graph is being initialised.
    #[inline]
    fn leaves_start(&self, start: StartEffect) -> bool {
        start == StartEffect::Keep && self.start.is_none() && (self.value.is_some() || self.starts_unset)
    }

    /// Allocates what `assignment` needs, and changes no value.
    #[inline]
    fn make_room(&mut self, assignment: &Assignment<'_>, account: &Arc<Account>) -> Result<()> {
        match assignment {
            Assignment::Copy(view, start) => self.make_room_for(*view, *start, account),
            Assignment::Reset => match self.start.clone().flatten() {
                Some(start) if start.dtype().is_numeric() => {
                    self.make_room_for(start.view(), StartEffect::Ignore, account)
                }
                _ => Ok(()),
            },
            Assignment::Share(..) | Assignment::Put(_) => Ok(()),
        }
    }

    #[inline]
    fn is_in_place(&self, view: TensorView<'_>, start: StartEffect) -> bool {
        !self.leaves_start(start) && self.value.as_ref().is_some_and(|value| value.can_recycle(view.bytes().len()))
    }

    #[inline]
    fn make_room_for(&mut self, view: TensorView<'_>, start: StartEffect, account: &Arc<Account>) -> Result<()> {
        if self.is_in_place(view, start) { Ok(()) } else { self.find_spare(view, account) }
    }

    #[cold]
    fn find_spare(&mut self, view: TensorView<'_>, account: &Arc<Account>) -> Result<()> {
        self.spares.retain(|spare| spare.can_recycle(view.bytes().len()));
        if self.spares.is_empty() {
            let _entered = account.enter();
            self.spares.push(Tensor::zeros(view.dtype(), view.shape())?);
        }
        Ok(())
    }

    /// It cannot fail after [`VariableStorage::make_room`], under the same lock.
    #[inline]
    fn assign(&mut self, assignment: Assignment<'_>) -> Result<()> {
        match assignment {
            Assignment::Copy(view, start) => self.copy(view, start)?,
            Assignment::Share(value, start) => self.share(value, start),
            Assignment::Put(value) => self.put(value),
            Assignment::Reset => match self.start.clone() {
                Some(Some(start)) if start.dtype().is_numeric() => self.copy(start.view(), StartEffect::Ignore)?,
                Some(Some(start)) => self.value = Some(start),
                Some(None) => self.spares.extend(self.value.take()),
                None => return Ok(()),
            },
        }
        self.lease = None;
        Ok(())
    }

    fn put(&mut self, value: Option<Tensor>) {
        self.value = value;
        self.start = None;
        self.lease = None;
    }

    #[inline]
    fn copy(&mut self, view: TensorView<'_>, start: StartEffect) -> Result<()> {
        if !self.is_in_place(view, start) {
            self.take_spare(start);
        }
        if start == StartEffect::Move {
            self.start = None;
        }
        if let Some(value) = &mut self.value {
            value.recycle(view.dtype(), view.shape())?.copy_from_slice(view.bytes());
        }
        Ok(())
    }

    #[cold]
    fn share(&mut self, value: Tensor, start: StartEffect) {
        if self.leaves_start(start) {
            self.start = Some(self.value.take());
        } else if start == StartEffect::Move {
            self.start = None;
        }
        self.value = Some(value);
    }

    #[cold]
    fn take_spare(&mut self, start: StartEffect) {
        if self.leaves_start(start) {
            self.start = Some(self.value.take());
        }
        self.value = self.spares.pop();
    }

    /// The value, and the lease on it.
    pub fn leased(&mut self) -> Option<(Tensor, Arc<Lease>)> {
        Some((self.value.clone()?, self.lease.get_or_insert_default().clone()))
    }
}

impl StateVariable {
    pub fn new(key: Arc<str>, value: Option<Tensor>, lease: Option<Arc<Lease>>) -> Self {
        let version = value.as_ref().map_or(0, Tensor::version).into();
        let starts_unset = VariableKey::parse(&key).starts_unset();
        let storage = VariableStorage { value, lease, starts_unset, ..VariableStorage::default() };
        Self { key, write_lock: Arc::default(), storage: Arc::new(Mutex::new(storage)), version }
    }

    #[inline]
    pub fn storage(&self) -> MutexGuard<'_, VariableStorage> {
        self.storage.lock()
    }

    #[inline]
    pub fn get(&self) -> Option<Tensor> {
        self.storage().value.clone()
    }

    #[inline]
    pub fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    #[inline]
    fn publish(&self, storage: &VariableStorage) {
        self.version.store(storage.value.as_ref().map_or(0, Tensor::version), Ordering::Release);
    }

    /// Replaces the value, which is the start from now on, for a caller that has the write lock.
    pub fn put(&self, storage: &mut VariableStorage, value: Option<Tensor>) {
        storage.put(value);
        self.publish(storage);
    }

    /// Sees to it that no copy of this type, and no reset, allocates or frees.
    pub fn reserve(&self, dtype: DType, shape: &[usize], start: StartEffect) -> Result<()> {
        let _writing = self.write_lock.lock();
        let storage = &mut *self.storage();
        let values = storage.value.iter().chain(storage.start.iter().flatten());
        let largest = values.map(|value| value.bytes().len()).fold(storage.room, usize::max);
        let room = byte_size(dtype, shape)?.max(largest);
        let is_kept = storage.leaves_start(start);
        let is_initialised_first = start == StartEffect::Keep && storage.value.is_none() && !is_kept;
        let spare = |_| Tensor::with_room(room, dtype, shape);
        storage.spares = (0..=usize::from(is_initialised_first)).map(spare).collect::<Result<_>>()?;
        storage.room = room;
        if let Some(value) = storage.value.clone().filter(|value| !is_kept && value.dtype().is_numeric()) {
            storage.assign(Assignment::Copy(value.view(), StartEffect::Ignore))?;
            self.publish(storage);
        } else if is_kept {
            storage.lease = None;
        }
        Ok(())
    }

    /// The bytes that were reserved for its value.
    pub fn room(&self) -> usize {
        self.storage().room
    }
}

/// Assigns all of `variables` or none, in one step. They are in order of key, and the caller has their write locks.
///
/// `assignment` gives the same for a position each time. `last_check` runs when nothing else can fail. `locks` is
/// only memory, and is left empty.
#[inline]
pub(super) fn commit<'v, 'a>(
    variables: impl Iterator<Item = &'v StateVariable> + Clone,
    locks: &mut Vec<StorageLock>,
    account: &Arc<Account>,
    assignment: impl Fn(usize) -> Result<Assignment<'a>>,
    last_check: impl FnOnce() -> Result<()>,
) -> Result<()> {
    struct Unlock<'a>(&'a mut Vec<StorageLock>);

    impl Drop for Unlock<'_> {
        fn drop(&mut self) {
            self.0.clear();
        }
    }

    let locks = Unlock(locks);
    for (position, variable) in variables.clone().enumerate() {
        let mut storage = variable.storage.lock_arc();
        storage.make_room(&assignment(position)?, account)?;
        locks.0.push(storage);
    }
    last_check()?;
    for (position, (variable, storage)) in variables.zip(locks.0.iter_mut()).enumerate() {
        storage.assign(assignment(position)?)?;
        variable.publish(storage);
    }
    Ok(())
}
