//! The thread's default graph.

use std::cell::RefCell;

use super::registry;
use super::state::{self, StateEntry, gs_state, gs_state_destroy};
use super::{gs_status, guard, out};
use crate::builder::Defaults;
use crate::state::State;
use base::error::{Result, bail};

/// A state that was made as a thread's default, and ends with the thread.
struct Owned(gs_state);

impl Drop for Owned {
    fn drop(&mut self) {
        // The caller may have destroyed it already.
        gs_state_destroy(self.0);
    }
}

type Local = RefCell<(Defaults<gs_state>, Option<Owned>)>;

fn new_local() -> Local {
    RefCell::new((Defaults::new(), None))
}

cfg_select! {
    unix => {
        /// Rust's thread-locals end among those of C++, and before the handlers of `atexit`. A key's value outlasts both,
        /// and one that another key's destructor makes is still destroyed.
        struct Key(libc::pthread_key_t);

        impl Key {
            fn new() -> Option<Self> {
                unsafe extern "C" fn end(local: *mut libc::c_void) {
                    // SAFETY: `with_local` boxed the value, and the thread has just let go of it.
                    drop(unsafe { Box::from_raw(local.cast::<Local>()) });
                }
                let mut key = 0;
                // SAFETY: the pointer is valid, and the library is never unloaded, so `end` stays.
                (unsafe { libc::pthread_key_create(&raw mut key, Some(end)) } == 0).then(|| Self(key))
            }
        }

        impl Drop for Key {
            fn drop(&mut self) {
                // SAFETY: only a key that lost the race to be the one is dropped, and it was never used.
                unsafe { libc::pthread_key_delete(self.0) };
            }
        }

        fn with_local<T>(body: impl FnOnce(&Local) -> T) -> Option<T> {
            static KEY: base::process::Lazy<Option<Key>> = base::process::Lazy::new(Key::new);
            let key = KEY.as_ref()?.0;
            // SAFETY: the key's value is null or a box of this thread's, which lasts until the thread ends.
            unsafe {
                if libc::pthread_getspecific(key).is_null() {
                    let local = Box::into_raw(Box::new(new_local()));
                    if libc::pthread_setspecific(key, local.cast()) != 0 {
                        drop(Box::from_raw(local));
                    }
                }
                libc::pthread_getspecific(key).cast::<Local>().as_ref().map(body)
            }
        }
    }
    _ => {
        fn with_local<T>(body: impl FnOnce(&Local) -> T) -> Option<T> {
            thread_local!(static LOCAL: Local = new_local());
            LOCAL.try_with(body).ok()
        }
    }
}

fn with(body: impl FnOnce(&mut Defaults<gs_state>, &mut Option<Owned>) -> Result<()>) -> gs_status {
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
