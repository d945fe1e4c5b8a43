//! What the registry holds for a state and for its plans, which refer to each other.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::contexts::Contexts;
use super::registry::{self, Registered};
use crate::scopes::Logic;
use crate::state::{Plan, Request, State};
use base::error::Result;
use runtime::Canceller;

pub struct StateEntry {
    pub state: State,
    pub contexts: Contexts,
    /// The ids of its plans; none once it is destroyed.
    pub plans: Mutex<Option<BTreeSet<i64>>>,
    /// The plans that `gs_scope_execute` made and that no call is running, the most lately used last.
    pub idle: Mutex<Vec<(Logic, i64)>>,
}

impl Registered for StateEntry {
    const NAME: &'static str = "a state";

    fn own_id(&self) -> Option<i64> {
        Some(self.state.id())
    }
}

impl From<State> for StateEntry {
    fn from(state: State) -> Self {
        Self { state, contexts: Contexts::default(), plans: Mutex::new(Some(BTreeSet::new())), idle: Mutex::default() }
    }
}

/// The part of a plan's entry that one call at a time may use.
pub struct PlanState {
    pub plan: Plan,
    /// What it computes, if it was made by `gs_plan_create`. Such a plan gives exactly its fetches; any other gives as
    /// many of its outputs as the caller has room for.
    pub request: Option<Arc<Request>>,
}

pub struct PlanEntry {
    pub exclusive: Mutex<PlanState>,
    pub canceller: Canceller,
    pub owner: Weak<StateEntry>,
}

impl Registered for PlanEntry {
    const NAME: &'static str = "a plan";
}

/// Ends a plan's id and its run in progress, and takes it off its state's list.
pub fn destroy_plan(plan: i64) -> Result<()> {
    let entry = registry::remove::<PlanEntry>(plan)?;
    entry.canceller.close();
    if let Some(owner) = entry.owner.upgrade()
        && let Some(plans) = &mut *owner.plans.lock()
    {
        plans.remove(&plan);
    }
    Ok(())
}
