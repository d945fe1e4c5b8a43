//! Ends a run that is cancelled or has spent its budget.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use crate::error::{Result, bail};

const CANCELLED: u8 = 1;
const CLOSED: u8 = 2;

/// Ends a plan's work from any thread.
#[derive(Clone, Debug, Default)]
pub struct Canceller(Arc<AtomicU8>);

impl Canceller {
    /// Ends the run or the compilation that is in progress, if there is one. Later ones are not affected.
    pub fn cancel(&self) {
        self.0.fetch_or(CANCELLED, Ordering::Relaxed);
    }

    /// Ends the work in progress and all later work.
    pub fn close(&self) {
        self.0.fetch_or(CLOSED, Ordering::Relaxed);
    }
}

/// What long work consults to learn that it must stop.
#[derive(Clone, Debug, Default)]
pub struct Watch {
    pub canceller: Canceller,
}

impl Watch {
    /// Starts a run, which an earlier cancel does not concern.
    #[inline]
    pub fn begin(&mut self) -> Result<()> {
        if self.canceller.0.load(Ordering::Relaxed) != 0 {
            self.canceller.0.fetch_and(CLOSED, Ordering::Relaxed);
        }
        self.check()
    }

    /// Fails if the work must stop. It is cheap enough to call between tiles of a large kernel.
    #[inline]
    pub fn check(&self) -> Result<()> {
        if self.canceller.0.load(Ordering::Relaxed) == 0 { Ok(()) } else { Self::stop() }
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
