//! Ties a cached program to the weights that it holds as constants.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

/// A cache's entry that is of no use without some value.
pub(super) trait Dependent: Send + Sync {
    fn evict(&self);
}

/// The variables that have one value share a lease. When the last of them changes or ends, no run can use the
/// programs that hold that value, and they leave their caches.
#[derive(Default)]
pub(super) struct Lease(Mutex<Vec<Weak<dyn Dependent>>>);

impl Lease {
    pub fn add(&self, dependent: &Arc<impl Dependent + 'static>) {
        let mut dependents = self.0.lock();
        if dependents.len() == dependents.capacity() {
            dependents.retain(|dependent| dependent.strong_count() > 0);
        }
        dependents.push(Arc::downgrade(dependent) as _);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        for dependent in self.0.get_mut().iter().filter_map(Weak::upgrade) {
            dependent.evict();
        }
    }
}
