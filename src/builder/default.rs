//! The thread's default graph.

use std::cell::RefCell;

use crate::state::State;
use base::error::{Result, error};

/// A default that is made on first use, under those that were pushed.
pub(crate) struct Defaults<T> {
    base: Option<T>,
    pushed: Vec<T>,
}

impl<T> Defaults<T> {
    pub const fn new() -> Self {
        Self { base: None, pushed: Vec::new() }
    }

    pub fn get(&mut self, make: impl FnOnce() -> T) -> &T {
        self.pushed.last().unwrap_or_else(|| self.base.get_or_insert_with(make))
    }

    pub fn replace(&mut self, new: T) -> Option<T> {
        match self.pushed.last_mut() {
            Some(top) => Some(std::mem::replace(top, new)),
            None => self.base.replace(new),
        }
    }

    pub fn push(&mut self, new: T) {
        self.pushed.push(new);
    }

    pub fn pop(&mut self) -> Result<T> {
        self.pushed.pop().ok_or_else(|| error!(InvalidArgument, "this thread has pushed no default graph"))
    }
}

thread_local! {
    static DEFAULTS: RefCell<Defaults<State>> = const { RefCell::new(Defaults::new()) };
}

impl State {
    /// This thread's default graph. It is made on first use, and the thread lets go of it when it ends.
    pub fn thread_default() -> Self {
        DEFAULTS.with_borrow_mut(|defaults| defaults.get(Self::new).clone())
    }

    /// Makes this the thread's default graph, in place of the one that is.
    pub fn replace_default(&self) {
        DEFAULTS.with_borrow_mut(|defaults| defaults.replace(self.clone()));
    }

    /// Makes this the thread's default graph until [`State::pop_default`].
    pub fn push_default(&self) {
        DEFAULTS.with_borrow_mut(|defaults| defaults.push(self.clone()));
    }

    /// Takes back the last push, and gives that graph.
    pub fn pop_default() -> Result<Self> {
        DEFAULTS.with_borrow_mut(Defaults::pop)
    }
}
