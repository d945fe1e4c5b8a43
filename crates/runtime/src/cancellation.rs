//! Ends a run that is cancelled or has spent its budget.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use std::time::{Duration, Instant};

use base::error::{Result, bail, ensure};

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

/// What one run may spend. Past it, the run ends with [`ErrorKind::Limit`](base::error::ErrorKind::Limit).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Budget {
    /// The trips of all its loops together.
    pub trips: Option<u64>,
    /// The time from the call on, compiling included.
    pub time: Option<Duration>,
}

/// What long work consults to learn that it must stop.
#[derive(Clone, Debug)]
pub struct CancellationToken {
    pub canceller: Canceller,
    budget: Budget,
    is_bounded: bool,
    /// The host's floating-point mode, while a run has replaced it. A thread-local would be allocated on first use.
    pub host_mode: Option<super::float_mode::FloatMode>,
    trips_left: u64,
    deadline: Option<Instant>,
}

impl Default for CancellationToken {
    fn default() -> Self {
        Self {
            canceller: Canceller::default(),
            budget: Budget::default(),
            is_bounded: false,
            host_mode: None,
            trips_left: u64::MAX,
            deadline: None,
        }
    }
}

impl CancellationToken {
    /// Starts a run, which an earlier cancel does not concern.
    #[inline]
    pub fn begin(&mut self) -> Result<()> {
        self.host_mode = None;
        if self.is_bounded || self.canceller.0.load(Ordering::Relaxed) != 0 { self.renew() } else { Ok(()) }
    }

    #[inline(never)]
    fn renew(&mut self) -> Result<()> {
        self.trips_left = self.budget.trips.unwrap_or(u64::MAX);
        self.deadline = self.budget.time.and_then(|time| Instant::now().checked_add(time));
        self.canceller.0.fetch_and(CLOSED, Ordering::Relaxed);
        self.check()
    }

    pub fn set_budget(&mut self, budget: Budget) {
        *self = Self {
            canceller: self.canceller.clone(),
            budget,
            is_bounded: budget != Budget::default(),
            ..Self::default()
        };
    }

    /// Fails if the work must stop. It is cheap enough to call between tiles of a large kernel.
    #[inline]
    pub fn check(&self) -> Result<()> {
        if self.canceller.0.load(Ordering::Relaxed) == 0 && self.deadline.is_none() { Ok(()) } else { self.check_now() }
    }

    /// Takes up to `most` trips of loops from the budget, and at least one.
    #[inline]
    pub fn grant(&mut self, most: u64) -> Result<u64> {
        self.check()?;
        if self.trips_left == 0 {
            return Err(self.spent());
        }
        let granted = most.min(self.trips_left);
        self.trips_left -= granted;
        Ok(granted)
    }

    /// Gives back trips that were granted and not made.
    pub fn refund(&mut self, trips: u64) {
        self.trips_left += trips;
    }

    #[cold]
    fn spent(&self) -> base::error::Error {
        base::error::error!(Limit, "the run spent its budget of {} loop trips", self.budget.trips.unwrap_or(u64::MAX))
    }

    #[cold]
    fn check_now(&self) -> Result<()> {
        ensure!(self.canceller.0.load(Ordering::Relaxed) == 0, Cancelled, "the run was cancelled");
        if self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            bail!(Limit, "the run spent its budget of {:?}", self.budget.time.unwrap_or_default());
        }
        Ok(())
    }
}
