//! The builder's context, as each thread keeps it from call to call.

use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::builder::Context;

/// A number that no other thread has had. Unlike the standard library's id, it lasts through the thread's destructors.
fn thread_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    thread_local!(static NUMBER: u64 = NEXT.fetch_add(1, Ordering::Relaxed));
    NUMBER.with(|number| *number)
}

/// The scopes and blocks that each thread has open on one state.
#[derive(Default)]
pub struct Contexts(Mutex<HashMap<u64, Context>>);

impl Contexts {
    pub fn clear(&self) {
        self.0.lock().clear();
    }

    /// Takes out this thread's context, so that no lock is held while it is in use.
    pub fn take(&self) -> Context {
        let mut contexts = self.0.lock();
        if contexts.is_empty() { Context::default() } else { contexts.remove(&thread_number()).unwrap_or_default() }
    }

    /// Keeps this thread's context for its next call, if anything is open in it.
    pub fn put_back(&self, context: Context) {
        if !context.is_empty() {
            self.0.lock().insert(thread_number(), context);
        }
    }
}
