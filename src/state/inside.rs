//! Keeps a thread that holds a graph's lock from waiting for another, or for the same, which might never end.

use std::cell::Cell;
use std::sync::Arc;

use parking_lot::RwLockReadGuard;

use super::{Model, State};
use base::error::{Error, Result, error};

thread_local! {
    /// The id of the state whose graph this thread is building or reading.
    static LOCKED_STATE: Cell<Option<i64>> = const { Cell::new(None) };
}

/// Marks the thread as holding a state's graph lock, in a build or a look.
pub(crate) struct Inside<'a>(&'a State);

impl<'a> Inside<'a> {
    pub fn enter(state: &'a State) -> Result<Self> {
        if LOCKED_STATE.get().is_some() {
            return Err(busy());
        }
        LOCKED_STATE.set(Some(state.id()));
        Ok(Self(state))
    }

    /// The edit for which the thread entered. [`State::edit`] refuses any other.
    pub fn edit<T>(&self, change: impl FnOnce(&mut Model) -> Result<T>) -> Result<T> {
        self.0.lock_and_edit(change)
    }
}

impl Drop for Inside<'_> {
    fn drop(&mut self) {
        LOCKED_STATE.set(None);
    }
}

fn busy() -> Error {
    error!(Busy, "this thread is in the middle of building or reading a graph")
}

impl State {
    fn is_locked_by_this_thread(&self) -> bool {
        LOCKED_STATE.get() == Some(self.id())
    }

    /// Fails inside a build or a look of this state, where a write lock would wait for its own thread.
    pub(crate) fn check_editable(&self) -> Result<()> {
        if self.is_locked_by_this_thread() { Err(busy()) } else { Ok(()) }
    }

    /// Locks the graph for reading. Inside a build of this state that fails. Inside a look it passes any writer that is
    /// waiting for the look to end.
    pub(crate) fn lock_model(&self) -> Result<RwLockReadGuard<'_, Arc<Model>>> {
        if self.is_locked_by_this_thread() {
            self.0.model.try_read_recursive().ok_or_else(busy)
        } else {
            Ok(self.0.model.read())
        }
    }

    /// As [`State::model`], but a thread that is inside any state gets an error where it would wait.
    pub(super) fn model_without_deadlock(&self) -> Result<Arc<Model>> {
        if LOCKED_STATE.get().is_some() {
            self.0.model.try_read().map(|model| model.clone()).ok_or_else(busy)
        } else {
            Ok(self.model())
        }
    }
}
