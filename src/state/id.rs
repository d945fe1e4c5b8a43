//! Ids: of states, and of the other objects that the C API hands out.

use std::collections::BTreeSet;

use base::error::{Result, ensure};
use base::process::Global;

/// The library's ids start here, above the small numbers that callers choose.
const FIRST: i64 = 1 << 32;

struct Ledger {
    next: i64,
    /// The ids in use that callers chose, but for those that `next` has passed.
    chosen: BTreeSet<i64>,
}

static LEDGER: Global<Ledger> = Global::new(Ledger { next: FIRST, chosen: BTreeSet::new() });

pub(crate) fn lock_ids() -> impl Sized + 'static {
    LEDGER.write()
}

/// An id that was never used.
pub(crate) fn fresh_id() -> i64 {
    let ledger = &mut *LEDGER.write();
    while ledger.chosen.remove(&ledger.next) {
        ledger.next += 1;
    }
    ledger.next += 1;
    ledger.next - 1
}

/// A state's id. One that the caller chose is free again when this is dropped.
pub(super) struct Id(pub i64);

impl Id {
    pub fn chosen(id: i64) -> Result<Self> {
        ensure!(id > 0, InvalidArgument, "an id is positive, and {id} is not");
        let ledger = &mut *LEDGER.write();
        ensure!(!(FIRST..ledger.next).contains(&id) && ledger.chosen.insert(id), AlreadyExists, "id {id} is taken");
        Ok(Self(id))
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        LEDGER.write().chosen.remove(&self.0);
    }
}
