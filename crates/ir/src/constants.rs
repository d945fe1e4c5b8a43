//! The cache of folded constants, which all programs of a model use.

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Weak};

use base::error::Result;
use base::tensor::Tensor;
use foldhash::HashMap;
use parking_lot::Mutex;

/// The large constants that programs hold, by a digest of how they were made.
#[derive(Default)]
pub struct Constants {
    by_digest: Mutex<HashMap<u128, Weak<Tensor>>>,
    /// The count of the programs that were compiled with it.
    pub programs: AtomicUsize,
}

impl Constants {
    pub(crate) fn get_or_make(&self, digest: u128, make: impl FnOnce() -> Result<Tensor>) -> Result<Arc<Tensor>> {
        if let Some(known) = self.by_digest.lock().get(&digest).and_then(Weak::upgrade) {
            return Ok(known);
        }
        let tensor = Arc::new(make()?);
        let mut table = self.by_digest.lock();
        if table.len() == table.capacity() {
            table.retain(|_, tensor| tensor.strong_count() > 0);
        }
        table.insert(digest, Arc::downgrade(&tensor));
        Ok(tensor)
    }
}
