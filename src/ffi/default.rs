//! The thread's default graph.

use std::cell::RefCell;

use super::entries::StateEntry;
use super::registry;
use super::state::{self, gs_state, gs_state_destroy};
use super::{gs_status, guard, out};
use crate::builder::Defaults;
use crate::state::State;
use base::error::{Result, bail};

/// A state that was made as a thread's default, and ends with the thread.
struct OwnedState(gs_state);

impl Drop for OwnedState {
    fn drop(&mut self) {
        // The caller may have destroyed it already.
        gs_state_destroy(self.0);
    }
}

/// A thread's stack of defaults, and the state that it made for itself.
type ThreadDefaults = RefCell<(Defaults<gs_state>, Option<OwnedState>)>;

fn new_local() -> ThreadDefaults {
    RefCell::new((Defaults::new(), None))
}

cfg_select! {
    unix => {
        /// Rust's thread-locals end among those of C++, and before the handlers of `atexit`. A key's value outlasts both,
        /// and one that another key's destructor makes is still destroyed.
        struct PthreadKey(libc::pthread_key_t);

        impl PthreadKey {
            fn new() -> Option<Self> {
                /// # Safety
                /// `local` is the box that `with_local` stored under the key, and nothing uses it again.
                unsafe extern "C" fn end(local: *mut libc::c_void) {
                    // SAFETY: the C library passes each thread's box once, after clearing the key.
                    drop(unsafe { Box::from_raw(local.cast::<ThreadDefaults>()) });
                }
                let mut key = 0;
                // SAFETY: `key` is a local, and the library is never unloaded, so `end` stays.
                let status = unsafe { libc::pthread_key_create(&raw mut key, Some(end)) };
                (status == 0).then(|| Self(key))
            }
        }

        impl Drop for PthreadKey {
            fn drop(&mut self) {
                // SAFETY: only a key that lost the race to be the one is dropped, and it was never used.
                unsafe { libc::pthread_key_delete(self.0) };
            }
        }

        fn with_local<T>(body: impl FnOnce(&ThreadDefaults) -> T) -> Option<T> {
            static KEY: base::process::Lazy<Option<PthreadKey>> = base::process::Lazy::new(PthreadKey::new);
            let key = KEY.as_ref()?.0;
            // SAFETY: the key's value is null or a box of this thread's, which lasts until the thread ends.
            unsafe {
                if libc::pthread_getspecific(key).is_null() {
                    let local = Box::into_raw(Box::new(new_local()));
                    let status = libc::pthread_setspecific(key, local.cast());
                    if status != 0 {
                        drop(Box::from_raw(local));
                    }
                }
                libc::pthread_getspecific(key).cast::<ThreadDefaults>().as_ref().map(body)
            }
        }
    }
    _ => {
        fn with_local<T>(body: impl FnOnce(&ThreadDefaults) -> T) -> Option<T> {
            thread_local!(static LOCAL: ThreadDefaults = new_local());
            LOCAL.try_with(body).ok()
        }
    }
}

fn with(body: impl FnOnce(&mut Defaults<gs_state>, &mut Option<OwnedState>) -> Result<()>) -> gs_status {
    guard(|| {
        let result = with_local(|defaults| {
            let (stack, owned) = &mut *defaults.borrow_mut();
            body(stack, owned)
        });
        result.unwrap_or_else(|| bail!(OutOfMemory, "the system has no place to keep this thread's default graph"))
    })
}

/// Gives this thread's default state. Unless one was set, it is made on first use, and destroyed when the thread ends.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_default_get(state: *mut gs_state) -> gs_status {
    with(|stack, owned| {
        // SAFETY: by the header's contract, `state` is writable.
        let state = unsafe { out(state) }?;
        *state = *stack.get(|| {
            let id = registry::insert(StateEntry::from(State::new()));
            *owned = Some(OwnedState(id));
            id
        });
        Ok(())
    })
}

/// Makes `state` this thread's default, in place of the one that is. It stays the caller's to destroy.
#[unsafe(no_mangle)]
pub extern "C" fn gs_default_replace(state: gs_state) -> gs_status {
    with(|stack, _| {
        state::get(state)?;
        stack.replace(state);
        Ok(())
    })
}

/// Makes `state` this thread's default until `gs_default_pop`.
#[unsafe(no_mangle)]
pub extern "C" fn gs_default_push(state: gs_state) -> gs_status {
    with(|stack, _| {
        state::get(state)?;
        stack.push(state);
        Ok(())
    })
}

/// Takes back this thread's last `gs_default_push`.
#[unsafe(no_mangle)]
pub extern "C" fn gs_default_pop() -> gs_status {
    with(|stack, _| stack.pop().map(drop))
}
