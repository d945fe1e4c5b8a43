//! A state's limits and the memory that it holds.
//!
//! Tensors are made in hundreds of places that know no state, so a thread notes whose work it is doing.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::Limit;
use crate::error::{Result, ensure, error};

#[derive(Debug)]
pub struct Account {
    limits: [AtomicUsize; Limit::ALL.len()],
    held: AtomicUsize,
}

thread_local! {
    /// It has no destructor, so it works while the thread ends. [`Entered`] empties it.
    static CURRENT: Cell<ManuallyDrop<Option<Arc<Account>>>> = const { Cell::new(ManuallyDrop::new(None)) };
}

fn replace_current(account: Option<Arc<Account>>) -> Option<Arc<Account>> {
    ManuallyDrop::into_inner(CURRENT.replace(ManuallyDrop::new(account)))
}

/// While it lasts, its thread works for one account.
#[must_use]
pub struct Entered(Option<Arc<Account>>);

impl Drop for Entered {
    fn drop(&mut self) {
        replace_current(self.0.take());
    }
}

impl Default for Account {
    fn default() -> Self {
        Self::with(Limit::initial)
    }
}

impl Account {
    fn with(value: impl Fn(Limit) -> usize) -> Self {
        Self { limits: Limit::ALL.map(|limit| value(limit).into()), held: 0.into() }
    }

    /// An account with the same limits that holds nothing.
    pub fn fork(&self) -> Self {
        Self::with(|limit| self.limit(limit))
    }

    pub fn limit(&self, limit: Limit) -> usize {
        self.limits[limit as usize].load(Relaxed)
    }

    pub fn set_limit(&self, limit: Limit, value: usize) -> Result<()> {
        let (most, unit) = (limit.ceiling(), limit.unit());
        ensure!(value <= most, InvalidArgument, "the limit can be at most {most} {unit}, not {value}");
        self.limits[limit as usize].store(value, Relaxed);
        Ok(())
    }

    pub fn held(&self) -> usize {
        self.held.load(Relaxed)
    }

    /// A thread's first call may allocate, if the library was loaded at run time. A prepared run never makes it.
    pub fn enter(self: &Arc<Self>) -> Entered {
        Entered(replace_current(Some(self.clone())))
    }

    /// Enters an account of its own, with the current one's limits and at most this much memory.
    pub fn enter_small(memory: usize) -> Entered {
        Arc::new(Self::with(|limit| limit.now().min(if limit == Limit::Memory { memory } else { usize::MAX }))).enter()
    }

    pub(super) fn with_current<T>(read: impl FnOnce(Option<&Arc<Self>>) -> T) -> T {
        read(Entered(replace_current(None)).0.as_ref())
    }
}

/// Bytes that count against the memory of the account that was current when they were taken, until this is dropped.
#[derive(Debug, Default)]
pub struct Charge(Option<(Arc<Account>, usize)>);

impl Charge {
    pub fn new(bytes: usize) -> Result<Self> {
        let Some(account) = Account::with_current(|account| account.cloned()) else { return Ok(Self(None)) };
        let most = account.limit(Limit::Memory);
        let add = |held: usize| held.checked_add(bytes).filter(|&sum| sum <= most);
        account.held.fetch_update(Relaxed, Relaxed, add).map_err(|held| {
            error!(Limit, "{bytes} bytes, with {held} in use, are past the limit of {most} {}", Limit::Memory.unit())
        })?;
        Ok(Self(Some((account, bytes))))
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        if let Some((account, bytes)) = &self.0 {
            account.held.fetch_sub(*bytes, Relaxed);
        }
    }
}

/// Gives a vector whose length the input decides room for `capacity` items, if the state and the system can afford it.
pub fn make_room<T>(items: &mut Vec<T>, capacity: usize) -> Result<Charge> {
    let bytes = capacity.saturating_mul(size_of::<T>());
    let charge = Charge::new(bytes)?;
    items.try_reserve_exact(capacity.saturating_sub(items.len())).map_err(|_| out_of_memory(bytes))?;
    Ok(charge)
}

/// Items that a kernel keeps, whose count the input decides.
pub struct Table<T> {
    pub items: Vec<T>,
    _charge: Charge,
}

impl<T> Table<T> {
    /// An empty table that is charged for `capacity` items.
    pub fn with_room(capacity: usize) -> Result<Self> {
        let mut items = Vec::new();
        make_room(&mut items, capacity).map(|charge| Self { items, _charge: charge })
    }

    pub fn of(items: impl ExactSizeIterator<Item = T>) -> Result<Self> {
        let mut table = Self::with_room(items.len())?;
        table.items.extend(items);
        Ok(table)
    }
}

impl<T> Deref for Table<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.items
    }
}

/// As [`Iterator::collect`], for short-lived items whose count the input decides.
pub fn collect<T>(items: impl ExactSizeIterator<Item = T>) -> Result<Vec<T>> {
    Table::of(items).map(|table| table.items)
}

pub fn out_of_memory(bytes: usize) -> crate::error::Error {
    error!(OutOfMemory, "out of memory: could not allocate {bytes} bytes")
}
