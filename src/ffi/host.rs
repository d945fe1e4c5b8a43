//! Fits the library into the host's process: its panics print nothing, and a fork finds its tables whole.

use std::panic;
use std::sync::atomic::{AtomicBool, Ordering};

use super::registry;
use crate::state;

static IS_INITIALISED: AtomicBool = AtomicBool::new(false);

/// Threads that race on their first calls each do the work, since a child must not inherit a wait for it.
#[inline(always)]
pub fn ensure_initialised() {
    if !IS_INITIALISED.load(Ordering::Acquire) {
        initialise();
    }
}

#[cold]
fn initialise() {
    #[cfg(unix)]
    fork::register_handlers();
    #[cfg(windows)]
    stay_loaded();
    // These keep a fork from finding the hook's own lock held.
    let _tables = lock_tables();
    // The default hook prints. This one belongs to the library's own copy of the Rust runtime.
    if !cfg!(debug_assertions) && !std::thread::panicking() {
        panic::set_hook(Box::new(|_| {}));
    }
    IS_INITIALISED.store(true, Ordering::Release);
}

/// Every [`Global`](base::process::Global). No other code holds two, and none holds one while it computes.
fn lock_tables() -> impl Sized + 'static {
    (registry::lock_all(), state::lock_ids(), ops::lock_custom(), runtime::lock_pool())
}

/// Workers may run the library's code after `FreeLibrary`. Elsewhere the linker or the loader sees to this.
#[cfg(windows)]
fn stay_loaded() {
    use windows_sys::Win32::System::LibraryLoader::{
        GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_PIN, GetModuleHandleExW,
    };
    let flags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN;
    // SAFETY: with these flags the name is any address in the module, and the result goes to a temporary.
    unsafe { GetModuleHandleExW(flags, IS_INITIALISED.as_ptr().cast(), &mut std::ptr::null_mut()) };
}

#[cfg(unix)]
mod fork {
    use std::any::Any;
    use std::cell::Cell;
    use std::mem::ManuallyDrop;

    thread_local! {
        /// It has no destructor, so that a thread can fork while it ends.
        static HELD: ManuallyDrop<Cell<Option<Box<dyn Any>>>> = const { ManuallyDrop::new(Cell::new(None)) };
    }

    /// The handlers allow for being registered more than once.
    pub fn register_handlers() {
        // SAFETY: the handlers do not unwind, and the C library forgets them if their code is unloaded.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    }

    extern "C" fn before() {
        // The first hasher of the process draws a seed, for which later ones wait.
        foldhash::fast::RandomState::default();
        HELD.with(|held| {
            let locks = held.take().unwrap_or_else(|| Box::new(super::lock_tables()));
            held.set(Some(locks));
        });
    }

    extern "C" fn in_parent() {
        HELD.with(|held| held.set(None));
    }

    extern "C" fn in_child() {
        base::process::begin_generation();
        in_parent();
    }
}
