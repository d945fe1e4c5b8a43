//! Ends a run that is cancelled or has spent its budget.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::error::{Result, bail};

/// What long work consults to learn that it must stop.
#[derive(Clone, Debug, Default)]
pub struct Watch {
    /// Set from any thread to end the work in progress.
    pub cancelled: Arc<AtomicBool>,
}

impl Watch {
    /// Fails if the work must stop. It is cheap enough to call between tiles of a large kernel.
    #[inline]
    pub fn check(&self) -> Result<()> {
        if self.cancelled.load(Ordering::Relaxed) { Self::stop() } else { Ok(()) }
    }

    /// Counts one trip of a loop.
    #[inline]
    pub fn trip(&mut self) -> Result<()> {
        self.check()
    }

    #[cold]
    fn stop() -> Result<()> {
        bail!(Cancelled, "the run was cancelled")
    }
}
