//! A plan's prepared programs. Whoever puts a new value into a weight makes them again, so that the plan need not.

use std::sync::Arc;

use parking_lot::Mutex;

use super::Variables;
use super::compiled::{Assumption, Compiled};
use super::plan::BoundProgram;
use super::programs::ProgramCache;
use base::error::Result;
use base::limits::Account;
use base::tensor::Tensor;
use runtime::{CancellationToken, StandardFloatMode};

#[derive(Default)]
pub(super) struct Standby {
    /// The programs that a run turns to without allocating.
    pub programs: Mutex<Vec<BoundProgram>>,
    /// Those that a put has replaced. They are kept until the plan has let go of them, so that a run frees nothing.
    retired: Mutex<Vec<BoundProgram>>,
}

impl Standby {
    /// Adds the programs that fit `variables` once these values are put. `future` has those values already.
    pub fn anticipate(&self, variables: &Variables, future: &Variables, is_put: impl Fn(&str) -> bool) {
        let holds_put = |program: &&BoundProgram| {
            let mut uses = program.compiled.uses.iter();
            uses.any(|used| matches!(used.assumes, Assumption::Version(1..)) && is_put(&used.key))
                && program.is_current()
        };
        let outdated: Vec<BoundProgram> = self.programs.lock().iter().filter(holds_put).cloned().collect();
        let remade = outdated.iter().filter_map(|program| {
            // A program that cannot be made is the next run's error.
            let compiled = remake(&program.compiled, &program.cache, &program.account, variables, future).ok()?;
            let variables = compiled.uses.iter().map(|used| variables.entry(&used.key)).collect();
            Some(BoundProgram { compiled, variables, ..program.clone() })
        });
        let remade: Vec<BoundProgram> = remade.collect();
        self.programs.lock().extend(remade);
    }

    /// Sets aside the programs that hold values which the variables no longer have.
    pub fn retire_stale(&self) {
        let stale: Vec<BoundProgram> = self.programs.lock().extract_if(.., |program| !program.is_current()).collect();
        let mut retired = self.retired.lock();
        retired.extend(stale);
        retired.retain(|program| {
            Arc::strong_count(&program.variables) > 1 || Arc::strong_count(&program.compiled.program) > 1
        });
    }
}

/// The same program for the values in `future`, and else for those in `variables`.
fn remake(
    compiled: &Compiled,
    cache: &Arc<ProgramCache>,
    account: &Arc<Account>,
    variables: &Variables,
    future: &Variables,
) -> Result<Arc<Compiled>> {
    let _entered = account.enter();
    let _mode = StandardFloatMode::begin();
    // A copy of a variable that the plan writes would make the plan's next run allocate.
    let stand_ins = Variables::default();
    for used in &compiled.uses {
        match &used.assumes {
            Assumption::Passed { dtype, shape, .. } if dtype.size() > 0 => {
                stand_ins.put(&used.key, Tensor::zeros(*dtype, shape)?)
            }
            Assumption::Passed { .. } | Assumption::Version(1..) => {
                stand_ins.share(&used.key, if future.get(&used.key).is_some() { future } else { variables });
            }
            Assumption::Version(_) | Assumption::Nothing => {}
        }
    }
    let made = cache.for_pattern(&compiled.request, &stand_ins, &CancellationToken::default());
    made.outcome
}
