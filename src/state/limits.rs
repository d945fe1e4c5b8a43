//! What a state may ask of its host.

use super::State;
use base::error::Result;
use base::limits::{Entered, Limit};

impl State {
    /// The value of a limit. A fork starts with its parent's.
    pub fn limit(&self, limit: Limit) -> usize {
        self.0.account.limit(limit)
    }

    /// Sets a limit, up to its [ceiling](Limit::ceiling). It binds later imports, edits and runs, and frees nothing.
    pub fn set_limit(&self, limit: Limit, value: usize) -> Result<()> {
        match limit {
            // Programs were compiled within these.
            Limit::Nesting | Limit::Nodes | Limit::Rank => self.edit(|_| self.0.account.set_limit(limit, value)),
            _ => self.0.account.set_limit(limit, value),
        }
    }

    /// The bytes that count against [`Limit::Memory`] now. What forks share counts for the one that made it.
    pub fn memory_used(&self) -> usize {
        self.0.account.held()
    }

    /// Does work that knows no state, such as reading a file or making a tensor, within this state's limits. The tensors
    /// that it makes count as the state's memory for as long as they last.
    pub fn within_limits<T>(&self, work: impl FnOnce() -> T) -> T {
        let _entered = self.enter();
        work()
    }

    pub(crate) fn enter(&self) -> Entered {
        self.0.account.enter()
    }
}
