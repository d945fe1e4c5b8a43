//! One variable, and the writes to several that others see as one step.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::{ArcMutexGuard, Condvar, Mutex, MutexGuard, RawMutex};

use super::arrange::{rearrange, slide_back};
use super::lease::Lease;
use base::error::Result;
use base::limits::Account;
use base::tensor::{DType, Tensor, TensorView};
use graph::VariableKey;

/// Readers take a snapshot, which costs a reference count; a write is in place if there is none. A run that
/// changes only a part is lent the value, and readers then wait for its end.
///
/// Write locks are taken before storage locks, and several of one kind in order of key.
pub(super) struct StateVariable {
    pub key: Arc<str>,
    /// Held from before a writer reads until it has written, so that no update is lost.
    pub write_lock: Arc<Mutex<()>>,
    storage: Arc<Mutex<VariableStorage>>,
    /// The value's version, or 0 if there is none. It changes only under the storage lock.
    version: AtomicU64,
    /// Told when a loan ends.
    returned: Condvar,
    /// The readers that have met a loan, and that the next one waits for.
    waiting: AtomicUsize,
}

pub(super) type WriteLock = ArcMutexGuard<RawMutex, ()>;
pub(super) type StorageLock = ArcMutexGuard<RawMutex, VariableStorage>;

#[derive(Default)]
pub(super) struct VariableStorage {
    pub value: Option<Tensor>,
    /// Once a run has carried it on from the value that it was given: that value, which a reset brings back.
    pub start: Option<Option<Tensor>>,
    starts_unset: bool,
    /// Whether a run has the value.
    is_lent: bool,
    /// The axis that the value has been moved to have first, so that it can be appended to. It is then unshared.
    outermost: usize,
    /// The bytes of its memory that the value has slid past. It is then unshared too.
    skipped: usize,
    /// Keeps the programs that hold the value as a constant in their caches.
    lease: Option<Arc<Lease>>,
    /// Unshared memory for when the value has none.
    spares: Vec<Tensor>,
    /// The bytes that a prepared plan needs the value to have room for, and how it writes.
    reserved: Option<(usize, StartEffect)>,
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

/// How a run is lent a variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct LoanTerms {
    pub outermost: usize,
    pub slides: bool,
    pub start: StartEffect,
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
    /// No value, and no start. The memory is kept.
    Clear,
    /// What was lent, as the run has changed it, and the bytes that it has slid past. Making room needs neither.
    Return(Option<(Tensor, usize)>, LoanTerms),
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
            Assignment::Share(..) | Assignment::Put(_) | Assignment::Clear | Assignment::Return(..) => Ok(()),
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
            Assignment::Clear => {
                self.spares.extend(self.value.take().filter(|value| value.can_recycle(0)));
                self.start = None;
            }
            Assignment::Return(returned, terms) => {
                let (value, skipped) = returned.unzip();
                self.skipped = skipped.unwrap_or(0);
                if std::mem::take(&mut self.is_lent) {
                    self.start.take_if(|_| terms.start == StartEffect::Move);
                    self.value = value;
                } else if let Some(value) = value {
                    self.share(value, terms.start);
                }
                self.lease = None;
                self.outermost = terms.outermost;
                return Ok(());
            }
        }
        self.lease = None;
        self.outermost = 0;
        self.skipped = 0;
        Ok(())
    }

    fn put(&mut self, value: Option<Tensor>) {
        self.value = value;
        self.start = None;
        self.lease = None;
        self.outermost = 0;
        self.skipped = 0;
    }

    /// Puts the value at the start of its memory, with this axis first.
    fn arrange(&mut self, outermost: usize) {
        if let Some(value) = self.value.as_mut().filter(|_| self.skipped > 0) {
            slide_back(value, std::mem::take(&mut self.skipped));
        }
        if let Some(value) = self.value.as_mut().filter(|_| outermost != self.outermost) {
            rearrange(value, std::mem::replace(&mut self.outermost, outermost), outermost);
        }
    }

    /// Sees to it that no write of at most so many bytes, and no reset, allocates or frees.
    fn reserve(&mut self, bytes: usize, start: StartEffect) -> Result<()> {
        self.arrange(0);
        let values = self.value.iter().chain(self.start.iter().flatten()).map(|value| value.bytes().len());
        let room = values.chain(self.reserved.map(|(room, _)| room)).fold(bytes, usize::max);
        self.reserved = Some((room, start));
        let is_kept = self.leaves_start(start);
        if !is_kept && self.value.as_ref().is_some_and(|value| value.can_recycle(room)) {
            self.spares.reserve(1);
            self.lease = None;
            return Ok(());
        }
        let is_initialised_first = start == StartEffect::Keep && self.value.is_none() && !is_kept;
        self.spares.retain(|spare| spare.can_recycle(room));
        while self.spares.len() <= usize::from(is_initialised_first) {
            self.spares.push(Tensor::with_room(room, DType::U8, &[0])?);
        }
        if let Some(value) = self.value.clone().filter(|value| !is_kept && value.dtype().is_numeric()) {
            self.assign(Assignment::Copy(value.view(), StartEffect::Ignore))?;
        } else if is_kept {
            self.lease = None;
        }
        Ok(())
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
        Self {
            key,
            write_lock: Arc::default(),
            storage: Arc::new(Mutex::new(storage)),
            version,
            returned: Condvar::new(),
            waiting: 0.into(),
        }
    }

    /// The storage, once no run has the value, which then has its axes in order.
    #[inline]
    pub fn storage(&self) -> MutexGuard<'_, VariableStorage> {
        self.storage_unless(|| Ok(())).expect("nothing ends the wait")
    }

    /// The same, unless `check` fails while it waits.
    #[inline]
    pub fn storage_unless(&self, check: impl Fn() -> Result<()>) -> Result<MutexGuard<'_, VariableStorage>> {
        let mut storage = self.storage.lock();
        if storage.is_lent || storage.outermost > 0 || storage.skipped > 0 {
            let _waiting = Waiting::new(self);
            while storage.is_lent {
                check()?;
                self.returned.wait_for(&mut storage, Duration::from_millis(1));
            }
            storage.arrange(0);
        }
        Ok(storage)
    }

    /// The storages of variables, which are in order of key, at an instant when no run has any of their values.
    pub fn all_storages<'v>(variables: impl Iterator<Item = &'v Self> + Clone) -> Vec<MutexGuard<'v, VariableStorage>> {
        let mut waiting = Vec::new();
        loop {
            let mut locked: Vec<_> = variables.clone().map(|variable| variable.storage.lock()).collect();
            let Some(lent) = locked.iter().position(|storage| storage.is_lent) else {
                locked.iter_mut().for_each(|storage| storage.arrange(0));
                return locked;
            };
            drop(locked);
            if waiting.is_empty() {
                waiting.extend(variables.clone().map(Waiting::new));
            }
            variables.clone().skip(lent).take(1).for_each(|variable| drop(variable.storage()));
        }
    }

    /// Whether a reader is waiting for the value. A run lets it go first.
    #[inline]
    pub fn is_awaited(&self) -> bool {
        self.waiting.load(Ordering::Relaxed) > 0
    }

    /// The value, unshared, for a run that has the write lock, if it has this dtype and rank, and the bytes
    /// that it has slid past. It is a copy if others
    /// share the value, or a reset needs it.
    pub fn lend(
        &self,
        dtype: DType,
        rank: usize,
        terms: LoanTerms,
        account: &Arc<Account>,
    ) -> Result<Option<(Tensor, usize)>> {
        let storage = &mut *self.storage.lock();
        let Some(value) = storage.value.as_ref().filter(|value| (value.dtype(), value.shape().len()) == (dtype, rank))
        else {
            return Ok(None);
        };
        if storage.is_in_place(value.view(), terms.start) {
            if !terms.slides || storage.outermost > 0 {
                storage.arrange(terms.outermost);
            }
            storage.is_lent = true;
            return Ok(storage.value.take().map(|value| (value, storage.skipped)));
        }
        storage.arrange(0);
        let Some(value) = storage.value.clone() else { return Ok(None) };
        storage.find_spare(value.view(), account)?;
        let Some(mut copy) = storage.spares.pop() else { return Ok(None) };
        copy.recycle(dtype, value.shape())?.copy_from_slice(value.bytes());
        rearrange(&mut copy, 0, terms.outermost);
        Ok(Some((copy, 0)))
    }

    /// Ends a loan that has changed nothing.
    pub fn take_back(&self, value: Tensor, skipped: usize) {
        let mut storage = self.storage.lock();
        if std::mem::take(&mut storage.is_lent) {
            storage.value = Some(value);
            storage.skipped = skipped;
            self.returned.notify_all();
        } else {
            storage.spares.push(value);
        }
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
        // A prepared plan that writes the variable would otherwise allocate, as it does if this fails.
        if let Some((room, start)) = storage.reserved.filter(|_| storage.value.is_some()) {
            _ = storage.reserve(room, start);
        }
        self.publish(storage);
    }

    /// Sees to it that no write of at most so many bytes, and no reset, allocates or frees.
    pub fn reserve(&self, bytes: usize, start: StartEffect) -> Result<()> {
        let _writing = self.write_lock.lock();
        let storage = &mut *self.storage();
        let outcome = storage.reserve(bytes, start);
        self.publish(storage);
        outcome
    }

    /// The bytes that were reserved for its value.
    pub fn room(&self) -> usize {
        self.storage.lock().reserved.map_or(0, |(room, _)| room)
    }
}

/// Counts a reader that has met a loan.
struct Waiting<'a>(&'a StateVariable);

impl<'a> Waiting<'a> {
    fn new(variable: &'a StateVariable) -> Self {
        variable.waiting.fetch_add(1, Ordering::Relaxed);
        Self(variable)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.waiting.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Assigns all of some variables or none, in one step. They are in order of key, and the caller has their write locks.
pub(super) struct Commit<'a>(&'a mut Vec<StorageLock>);

impl Drop for Commit<'_> {
    fn drop(&mut self) {
        self.0.clear();
    }
}

impl<'l> Commit<'l> {
    /// Locks the variables, and does all that can fail. `locks` is only memory, and is left empty.
    #[inline]
    pub fn begin<'v, 'a>(
        variables: impl Iterator<Item = &'v StateVariable>,
        locks: &'l mut Vec<StorageLock>,
        account: &Arc<Account>,
        assignment: impl Fn(usize) -> Result<Assignment<'a>>,
    ) -> Result<Self> {
        let commit = Self(locks);
        for (position, variable) in variables.enumerate() {
            let mut storage = variable.storage.lock_arc();
            let assignment = assignment(position)?;
            if matches!(assignment, Assignment::Copy(_, start) | Assignment::Share(_, start) if storage.leaves_start(start))
            {
                storage.arrange(0);
            }
            storage.make_room(&assignment, account)?;
            commit.0.push(storage);
        }
        Ok(commit)
    }

    /// The variables and their assignments are those that it began with.
    #[inline]
    pub fn finish<'v, 'a>(
        self,
        variables: impl Iterator<Item = &'v StateVariable>,
        mut assignment: impl FnMut(usize) -> Result<Assignment<'a>>,
    ) -> Result<()> {
        for (position, (variable, storage)) in variables.zip(self.0.iter_mut()).enumerate() {
            storage.assign(assignment(position)?)?;
            variable.publish(storage);
            if variable.is_awaited() {
                variable.returned.notify_all();
            }
        }
        Ok(())
    }
}

/// A whole [`Commit`].
pub(super) fn commit<'v, 'a>(
    variables: impl Iterator<Item = &'v StateVariable> + Clone,
    locks: &mut Vec<StorageLock>,
    account: &Arc<Account>,
    assignment: impl Fn(usize) -> Result<Assignment<'a>>,
) -> Result<()> {
    Commit::begin(variables.clone(), locks, account, &assignment)?.finish(variables, &assignment)
}
