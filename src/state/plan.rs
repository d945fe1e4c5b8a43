//! One computation on one state, and its settings.

use std::sync::Arc;

use parking_lot::{ArcMutexGuard, RawMutex};

use super::recipe::{Compiled, Keys, Recipe};
use super::variables::Variable;
use super::{Source, State};
use base::error::{Result, ensure};
use base::tensor::{Buffer, Tensor};
use compiler::Options;
use executor::Machine;
use executor::profile::Profile;
use runtime::{Budget, Canceller, SimdLevel};

const MOST_THREADS: usize = 256;

/// The program of the last run, with the variables that it uses.
#[derive(Clone)]
pub(super) struct Active {
    pub compiled: Arc<Compiled>,
    pub variables: Arc<[Arc<Variable>]>,
}

impl Active {
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.compiled, &other.compiled)
    }
}

/// A computation, with the memory to run it in. It compiles on the first run for each set of input shapes, and after
/// an edit of the graph. Other runs allocate nothing, unless shapes depend on the data.
pub struct Plan {
    pub(super) state: State,
    pub(super) source: Arc<dyn Source>,
    pub(super) options: Options,
    /// The recipe, and the revision of the graph that it is of.
    pub(super) recipe: Option<(Arc<Recipe>, u64)>,
    pub(super) active: Option<Active>,
    /// The programs of the recipe that were made ahead, and that a run turns to without allocating.
    pub(super) prepared: Vec<Active>,
    pub(super) machine: Machine,
    /// The variables that others write too often to be worth compiling in.
    pub(super) changing: Keys,
    /// The runs since a variable that the plan only reads last changed, and the sum of their versions then.
    pub(super) quiet_runs: u64,
    pub(super) versions: u64,
    /// The parts of one run, kept for their memory.
    pub(super) addresses: Vec<usize>,
    pub(super) snapshots: Vec<Tensor>,
    pub(super) turns: Vec<ArcMutexGuard<RawMutex, ()>>,
    /// Copies of the inputs that are the last run's outputs.
    pub(super) stash: Buffer,
    /// Whether a run of the active program may allocate, and so must enter the state's account.
    pub(super) may_allocate: bool,
}

impl Plan {
    /// A plan that computes `source`, such as a [`Request`](super::Request). Nothing is checked until it runs.
    pub fn new(state: &State, source: impl Source + 'static) -> Self {
        Self {
            state: state.clone(),
            source: Arc::new(source),
            options: Options::default(),
            recipe: None,
            active: None,
            prepared: Vec::new(),
            machine: Machine::default(),
            changing: Keys::new(),
            quiet_runs: 0,
            versions: 0,
            addresses: Vec::new(),
            snapshots: Vec::new(),
            turns: Vec::new(),
            stash: Buffer::default(),
            may_allocate: true,
        }
    }

    /// A plan of the library's own, which [`State::close`] ends.
    pub(crate) fn inner(state: &State, source: impl Source + 'static) -> Self {
        let mut plan = Self::new(state, source);
        plan.machine.frame.watch.canceller = state.0.closer.clone();
        plan
    }

    /// The state that it runs against.
    pub fn state(&self) -> &State {
        &self.state
    }

    /// What it computes.
    pub fn source(&self) -> &dyn Source {
        &*self.source
    }

    /// Computes something else from now on.
    pub fn set_source(&mut self, source: impl Source + 'static) {
        self.source = Arc::new(source);
        self.recipe = None;
    }

    /// Lets large steps use up to `count` threads, the caller's among them. The plan owns the others.
    pub fn set_threads(&mut self, count: usize) -> Result<()> {
        ensure!(
            (1..=MOST_THREADS).contains(&count),
            InvalidArgument,
            "a plan has 1 to {MOST_THREADS} threads, not {count}"
        );
        self.options.target.threads = count;
        self.recipe = None;
        Ok(())
    }

    /// Uses one of [`SimdLevel::available`] rather than the preferred one.
    pub fn set_simd(&mut self, level: SimdLevel) -> Result<()> {
        ensure!(SimdLevel::available().contains(&level), Unsupported, "this machine lacks {}", level.name());
        self.options.target.level = level;
        self.recipe = None;
        Ok(())
    }

    /// Turns the rewrites and fusion off or on. Off, each op runs as written, which is slow but easy to follow.
    pub fn set_optimised(&mut self, optimise: bool) {
        self.options.optimise = optimise;
        self.recipe = None;
    }

    /// Starts timing each step of later runs, from zero, or stops that. A plan that is not timed pays nothing.
    pub fn set_profiled(&mut self, profiled: bool) {
        self.machine.frame.tally = None;
        if std::mem::replace(&mut self.options.profile, profiled) != profiled {
            self.recipe = None;
        }
    }

    /// The time by node of the runs since [`Plan::set_profiled`].
    pub fn profile(&self) -> Profile {
        Profile::of(&self.machine.frame)
    }

    /// The bytes that it holds for the tensors of its runs, apart from those whose size depends on the data.
    pub fn working_bytes(&self) -> usize {
        self.machine.bytes()
    }

    /// Bounds each later run.
    pub fn set_budget(&mut self, budget: Budget) {
        self.machine.frame.watch.set_budget(budget);
    }

    /// A handle that ends this plan's run from another thread.
    pub fn canceller(&self) -> Canceller {
        self.machine.frame.watch.canceller.clone()
    }
}
