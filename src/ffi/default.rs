//! The thread's default graph.

use std::cell::RefCell;

use super::registry;
use super::state::{self, StateEntry, gs_state, gs_state_destroy};
use super::{gs_status, guard, out};
use crate::builder::Defaults;
use crate::error::{Result, bail};
use crate::state::State;

/// A state that was made as a thread's default, and ends with the thread.
struct Owned(gs_state);

impl Drop for Owned {
    fn drop(&mut self) {
        // The caller may have destroyed it already.
        gs_state_destroy(self.0);
    }
}

thread_local! {
    static DEFAULTS: RefCell<(Defaults<gs_state>, Option<Owned>)> = const { RefCell::new((Defaults::new(), None)) };
}

fn with(body: impl FnOnce(&mut Defaults<gs_state>, &mut Option<Owned>) -> Result<()>) -> gs_status {
    guard(|| {
        let result = DEFAULTS.try_with(|defaults| {
            let (stack, owned) = &mut *defaults.borrow_mut();
            body(stack, owned)
        });
        result.unwrap_or_else(|_| bail!(InvalidId, "this thread is ending, and its default graph is gone"))
    })
}

/// Gives this thread's default state. Unless one was set, it is made on first use, and destroyed when the thread ends.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_default_get(state: *mut gs_state) -> gs_status {
    with(|stack, owned| {
        // SAFETY: the caller vouches for the pointer.
        let state = unsafe { out(state) }?;
        *state = *stack.get(|| owned.insert(Owned(registry::insert(StateEntry::from(State::new())))).0);
        Ok(())
    })
}

/// Makes `state` this thread's default, in place of the one that is. It stays the caller's to destroy.
#[unsafe(no_mangle)]
pub extern "C" fn gs_default_replace(state: gs_state) -> gs_status {
    with(|stack, _| state::get(state).map(|_| _ = stack.replace(state)))
}

/// Makes `state` this thread's default until `gs_default_pop`.
#[unsafe(no_mangle)]
pub extern "C" fn gs_default_push(state: gs_state) -> gs_status {
    with(|stack, _| state::get(state).map(|_| stack.push(state)))
}

/// Takes back this thread's last `gs_default_push`.
#[unsafe(no_mangle)]
pub extern "C" fn gs_default_pop() -> gs_status {
    with(|stack, _| stack.pop().map(drop))
}
