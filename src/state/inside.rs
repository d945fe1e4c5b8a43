//! Keeps a thread that holds a graph's lock from waiting for another, or for the same, which might never end.

use std::cell::Cell;
use std::sync::Arc;

use super::{Model, State};
use base::error::{Error, Result, error};

thread_local! {
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// Marks the thread as holding a graph's lock, in a build or a look.
pub(crate) struct Inside;

impl Inside {
    pub fn enter() -> Result<Self> {
        if IS_INSIDE.replace(true) { Err(busy()) } else { Ok(Self) }
    }
}

impl Drop for Inside {
    fn drop(&mut self) {
        IS_INSIDE.set(false);
    }
}

fn busy() -> Error {
    error!(Busy, "this thread is in the middle of building or reading a graph")
}

impl State {
    /// As [`State::model`], but a thread that is inside gets an error where it would wait.
    pub(super) fn model_without_deadlock(&self) -> Result<Arc<Model>> {
        if IS_INSIDE.get() {
            self.0.model.try_read().map(|model| model.clone()).ok_or_else(busy)
        } else {
            Ok(self.model())
        }
    }
}
