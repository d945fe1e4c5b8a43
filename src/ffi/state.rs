//! States.

use super::entries::{StateEntry, destroy_plan};
use super::registry;
use super::results::create;
use super::{gs_status, guard, out};
use crate::state::State;
use base::error::Result;

/// The id of a state: one graph, its scopes and its variable space.
pub type gs_state = i64;

/// The state behind an id.
pub fn get(state: gs_state) -> Result<State> {
    Ok(registry::get::<StateEntry>(state)?.state.clone())
}

/// Creates an empty state.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_state_create(state: *mut gs_state) -> gs_status {
    // SAFETY: by the header's contract, `state` is writable.
    unsafe { create(state, &|| Ok(StateEntry::from(State::new()))) }
}

/// Creates an empty state whose id is the caller's positive `state`. An id that is in use, or that the library once gave
/// out, is an error. The library's own ids start at 2^32.
#[unsafe(no_mangle)]
pub extern "C" fn gs_state_create_with_id(state: gs_state) -> gs_status {
    guard(|| {
        registry::insert(StateEntry::from(State::with_id(state)?));
        Ok(())
    })
}

/// Gives the id of a live state, which is `state` itself.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_state_id(state: gs_state, id: *mut i64) -> gs_status {
    guard(|| {
        // SAFETY: by the header's contract, `id` is writable.
        *unsafe { out(id) }? = get(state)?.id();
        Ok(())
    })
}

/// Creates a state with the same graph and the same values as `state`, and variables of its own from here on. The two
/// share compiled programs and weights; a variable is copied when one of them first writes it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_state_fork(state: gs_state, fork: *mut gs_state) -> gs_status {
    // SAFETY: by the header's contract, `fork` is writable.
    unsafe { create(fork, &|| Ok(StateEntry::from(get(state)?.fork()?))) }
}

/// Destroys a state and its plans. Their runs in progress, and its eager ops, end with `GS_ERROR_CANCELLED`. Its forks
/// are not affected.
#[unsafe(no_mangle)]
pub extern "C" fn gs_state_destroy(state: gs_state) -> gs_status {
    guard(|| {
        let entry = registry::remove::<StateEntry>(state)?;
        entry.state.close();
        let plans = entry.plans.lock().take();
        for plan in plans.unwrap_or_default() {
            // Another thread may have just destroyed it.
            _ = destroy_plan(plan);
        }
        Ok(())
    })
}
