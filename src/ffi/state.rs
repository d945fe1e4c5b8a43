//! States.

use std::collections::BTreeSet;

use parking_lot::Mutex;

use super::registry::{self, Kind};
use super::results::create;
use super::tensor::Contexts;
use super::{gs_status, guard, out, plan};
use crate::scopes::Logic;
use crate::state::State;
use base::error::Result;

/// The id of a state: one graph, its scopes and its variable space.
pub type gs_state = i64;

pub struct StateEntry {
    pub state: State,
    pub contexts: Contexts,
    /// The ids of its plans; none once it is destroyed.
    pub plans: Mutex<Option<BTreeSet<i64>>>,
    /// The plans that `gs_scope_execute` made and that no call is running, the most lately used last.
    pub idle: Mutex<Vec<(Logic, i64)>>,
}

impl Kind for StateEntry {
    const NAME: &'static str = "a state";

    fn own_id(&self) -> Option<i64> {
        Some(self.state.id())
    }
}

impl From<State> for StateEntry {
    fn from(state: State) -> Self {
        Self { state, contexts: Contexts::default(), plans: Mutex::new(Some(BTreeSet::new())), idle: Mutex::default() }
    }
}

/// The state behind an id.
pub fn get(state: gs_state) -> Result<State> {
    Ok(registry::get::<StateEntry>(state)?.state.clone())
}

/// Creates an empty state.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_state_create(state: *mut gs_state) -> gs_status {
    // SAFETY: the caller vouches for the pointer.
    unsafe { create(state, &|| Ok(StateEntry::from(State::new()))) }
}

/// Creates an empty state whose id is the caller's positive `state`. An id that is in use, or that the library once gave
/// out, is an error. The library's own ids start at 2^32.
#[unsafe(no_mangle)]
pub extern "C" fn gs_state_create_with_id(state: gs_state) -> gs_status {
    guard(|| State::with_id(state).map(|state| _ = registry::insert(StateEntry::from(state))))
}

/// Gives the id of a live state, which is `state` itself.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_state_id(state: gs_state, id: *mut i64) -> gs_status {
    guard(|| {
        // SAFETY: the caller vouches for the pointer.
        *unsafe { out(id) }? = get(state)?.id();
        Ok(())
    })
}

/// Creates a state with the same graph and the same values as `state`, and variables of its own from here on. The two
/// share compiled programs and weights; a variable is copied when one of them first writes it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_state_fork(state: gs_state, fork: *mut gs_state) -> gs_status {
    // SAFETY: the caller vouches for the pointer.
    unsafe { create(fork, &|| Ok(StateEntry::from(get(state)?.fork()))) }
}

/// Destroys a state and its plans. Their runs in progress, and its eager ops, end with `GS_ERROR_CANCELLED`. Its forks
/// are not affected.
#[unsafe(no_mangle)]
pub extern "C" fn gs_state_destroy(state: gs_state) -> gs_status {
    guard(|| {
        let entry = registry::remove::<StateEntry>(state)?;
        entry.state.close();
        let plans = entry.plans.lock().take();
        // Another thread may have just destroyed one of them.
        plans.into_iter().flatten().for_each(|id| _ = plan::destroy(id));
        Ok(())
    })
}
