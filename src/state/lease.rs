//! Ties a cached program to the weights that it holds as constants.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::compiled::Compiled;
use super::programs::ProgramCache;

/// The variables that have one value share a lease. When the last of them changes or ends, no run can use the
/// programs that hold that value, and they leave their caches.
#[derive(Default)]
pub(super) struct Lease(Mutex<Vec<(Weak<ProgramCache>, Weak<Compiled>)>>);

impl Lease {
    pub fn add(&self, cache: &Arc<ProgramCache>, compiled: &Arc<Compiled>) {
        let mut programs = self.0.lock();
        if programs.len() == programs.capacity() {
            programs.retain(|(_, compiled)| compiled.strong_count() > 0);
        }
        programs.push((Arc::downgrade(cache), Arc::downgrade(compiled)));
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        for (cache, compiled) in self.0.get_mut() {
            if let (Some(cache), Some(compiled)) = (cache.upgrade(), compiled.upgrade()) {
                cache.evict(&compiled);
            }
        }
    }
}
