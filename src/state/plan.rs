//! One computation on one state, and its settings.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use super::compiled::{Assumption, Compiled, InputKey, Keys};
use super::loans::LoanStage;
use super::programs::ProgramCache;
use super::standby::Standby;
use super::variable::{StateVariable, StorageLock, WriteLock};
use super::{Source, State};
use base::error::{Result, ensure};
use base::limits::Account;
use base::tensor::{Buffer, DType, Shape, Tensor};
use compiler::{Options, ShapeHistory};
use executor::Machine;
use executor::profile::Profile;
use graph::VariableKey;
use runtime::{Budget, Canceller, SimdLevel};

const MOST_THREADS: usize = 256;

/// A variable that changes within this many runs of being compiled in is volatile: it is passed to the program instead.
const RUNS_TO_STAY_FROZEN: u64 = 64;

/// A program, with the variables of one state that it uses.
#[derive(Clone)]
pub(super) struct BoundProgram {
    pub compiled: Arc<Compiled>,
    /// One for each of the program's uses.
    pub variables: Arc<[Arc<StateVariable>]>,
    /// What it takes to compile it again.
    pub cache: Arc<ProgramCache>,
    pub account: Arc<Account>,
}

impl BoundProgram {
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.compiled, &other.compiled)
    }

    /// Whether the variables still have all the values that it holds.
    pub fn is_current(&self) -> bool {
        self.stale_keys().next().is_none()
    }

    /// The keys of the variables whose value it holds, and that no longer have that value.
    pub fn stale_keys(&self) -> impl Iterator<Item = &Arc<str>> {
        let is_stale =
            |assumes: &Assumption, now| matches!(*assumes, Assumption::Version(held) if held != 0 && held != now);
        let uses = self.compiled.uses.iter().zip(&*self.variables);
        uses.filter(move |(used, variable)| is_stale(&used.assumes, variable.version())).map(|(used, _)| &used.key)
    }
}

/// A variable of the stream, under the name that callers know it by.
pub(super) struct StreamVariable {
    pub name: String,
    pub variable: Arc<StateVariable>,
}

impl StreamVariable {
    pub fn new(variable: Arc<StateVariable>) -> Self {
        Self { name: VariableKey::parse(&variable.key).to_string(), variable }
    }
}

/// The stream state of all the programs that a plan has had from one cache. It outlasts a run that is refused.
pub(super) struct StreamState {
    cache: Weak<ProgramCache>,
    pub variables: BTreeMap<Arc<str>, StreamVariable>,
}

/// A computation, with the memory to run it in. It compiles on the first run, again when a size first changes, and
/// after an edit of the graph. Other runs allocate only for sizes greater than any before.
pub struct Plan {
    pub(super) state: State,
    pub(super) source: Arc<dyn Source>,
    pub(super) options: Options,
    /// The programs, and the revision of the graph that they are of.
    pub(super) cache: Option<(Arc<ProgramCache>, u64)>,
    /// The program of the last run. Only [`Plan::activate`] sets one.
    pub(super) active: Option<BoundProgram>,
    pub(super) standby: Arc<Standby>,
    /// By the names of stream state.
    pub(super) greatest_shapes: BTreeMap<String, Shape>,
    pub(super) history: ShapeHistory<InputKey>,
    pub(super) stream: Option<StreamState>,
    pub(super) machine: Machine,
    /// The variables that others write too often to be worth compiling in.
    pub(super) volatile: Keys,
    /// The runs since a variable that the plan only reads last changed, and the sum of their versions then.
    pub(super) unchanged_runs: u64,
    pub(super) versions: u64,
    /// One for each input of the active program.
    pub(super) addresses: Vec<usize>,
    /// The parts of one run, kept for their memory.
    pub(super) symbols: Vec<usize>,
    pub(super) snapshots: Vec<Tensor>,
    pub(super) lent: Vec<Tensor>,
    pub(super) returned: Vec<Option<Tensor>>,
    /// For each loan, the bytes of its memory before its value.
    pub(super) skipped: Vec<usize>,
    pub(super) loan_stage: LoanStage,
    /// Whether the run ends a stream.
    pub(super) is_finishing: bool,
    pub(super) write_locks: Vec<WriteLock>,
    pub(super) storage_locks: Vec<StorageLock>,
    /// Copies of the inputs that are the last run's outputs.
    pub(super) stash: Buffer,
    /// The last results that are strings.
    pub(super) lent_strings: Vec<Tensor>,
}

impl Plan {
    /// A plan that computes `source`, such as a [`Request`](super::Request). Nothing is checked until it runs.
    pub fn new(state: &State, source: impl Source + 'static) -> Self {
        let mut machine = Machine::default();
        machine.frame.buffers.account = Some(state.account().clone());
        Self {
            state: state.clone(),
            source: Arc::new(source),
            options: Options::default(),
            cache: None,
            active: None,
            standby: Arc::default(),
            greatest_shapes: BTreeMap::new(),
            history: ShapeHistory::default(),
            machine,
            stream: None,
            volatile: Keys::new(),
            unchanged_runs: 0,
            versions: 0,
            addresses: Vec::new(),
            symbols: Vec::new(),
            snapshots: Vec::new(),
            lent: Vec::new(),
            returned: Vec::new(),
            skipped: Vec::new(),
            loan_stage: LoanStage::None,
            is_finishing: false,
            write_locks: Vec::new(),
            storage_locks: Vec::new(),
            stash: Buffer::default(),
            lent_strings: Vec::new(),
        }
    }

    /// A plan of the library's own, which [`State::close`] ends.
    pub(crate) fn inner(state: &State, source: impl Source + 'static) -> Self {
        let mut plan = Self::new(state, source);
        plan.machine.frame.cancellation.canceller = state.0.closer.clone();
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
        self.set_source_arc(Arc::new(source));
    }

    pub(crate) fn set_source_arc(&mut self, source: Arc<dyn Source>) {
        self.source = source;
        self.cache = None;
        self.stream = None;
        self.history = ShapeHistory::default();
    }

    /// Lets large steps use up to `count` threads, the caller's among them. The others are shared by all plans.
    pub fn set_threads(&mut self, count: usize) -> Result<()> {
        ensure!(
            (1..=MOST_THREADS).contains(&count),
            InvalidArgument,
            "a plan has 1 to {MOST_THREADS} threads, not {count}"
        );
        self.options.target.threads = count;
        self.cache = None;
        Ok(())
    }

    /// Stores the large float32 weights of products and convolutions as float16, bfloat16 or int8, which is faster and
    /// not exact. With int8, matrix products also round each row of their input to 8 bits. It is float32 unless set.
    pub fn set_weights(&mut self, dtype: DType) -> Result<()> {
        let is_known = matches!(dtype, DType::F32 | DType::F16 | DType::BF16 | DType::I8);
        ensure!(is_known, InvalidArgument, "weights are stored as float32, float16, bfloat16 or int8, not {dtype}");
        self.options.weights = dtype;
        self.cache = None;
        Ok(())
    }

    /// Uses one of [`SimdLevel::available`] rather than the preferred one.
    pub fn set_simd(&mut self, level: SimdLevel) -> Result<()> {
        ensure!(SimdLevel::available().contains(&level), Unsupported, "this machine lacks {}", level.name());
        self.options.target.level = level;
        self.cache = None;
        Ok(())
    }

    /// Turns the rewrites and fusion off or on. Off, each op runs as written, which is slow but easy to follow.
    pub fn set_optimised(&mut self, optimise: bool) {
        self.options.optimise = optimise;
        self.cache = None;
    }

    /// Starts timing each step of later runs, from zero, or stops that. A plan that is not timed pays nothing.
    pub fn set_profiled(&mut self, profiled: bool) {
        self.machine.frame.tally = None;
        if std::mem::replace(&mut self.options.profile, profiled) != profiled {
            self.cache = None;
        }
    }

    /// The time by node of the runs since [`Plan::set_profiled`].
    pub fn profile(&self) -> Profile {
        Profile::of(&self.machine.frame)
    }

    /// The bytes that it holds for the tensors of its runs.
    pub fn working_bytes(&self) -> usize {
        self.machine.bytes()
    }

    /// How many programs have been compiled, in runs too, for all the plans of its state and of that state's forks.
    #[doc(hidden)]
    pub fn compilations(&self) -> usize {
        self.state.model().constants.programs.load(std::sync::atomic::Ordering::Relaxed)
    }

    /// Bounds each later run.
    pub fn set_budget(&mut self, budget: Budget) {
        self.machine.frame.cancellation.set_budget(budget);
    }

    /// A handle that ends this plan's run from another thread.
    pub fn canceller(&self) -> Canceller {
        self.machine.frame.cancellation.canceller.clone()
    }

    /// The programs of the graph as it is now. It leaves none active.
    pub(super) fn current_cache(&mut self, inputs: usize) -> Result<Arc<ProgramCache>> {
        let revision = self.state.revision();
        let cache = match &self.cache {
            Some((cache, of)) if *of == revision && cache.inputs() == inputs => cache.clone(),
            _ => {
                let cache = self.state.model_without_deadlock()?.programs(&*self.source, inputs, self.options)?;
                self.standby = Arc::default();
                cache
            }
        };
        self.retire_active();
        self.cache = Some((cache.clone(), revision));
        Ok(cache)
    }

    /// Learns from the variables that changed under the active program.
    fn retire_active(&mut self) {
        let Some(active) = self.active.take() else { return };
        let mut stale = active.stale_keys().cloned().peekable();
        if stale.peek().is_some() && std::mem::take(&mut self.unchanged_runs) < RUNS_TO_STAY_FROZEN {
            self.volatile.extend(stale);
        }
    }

    pub(super) fn bind(&self, compiled: Arc<Compiled>, cache: &Arc<ProgramCache>) -> BoundProgram {
        let variables = compiled.uses.iter().map(|used| self.state.variables().entry(&used.key)).collect();
        BoundProgram { compiled, variables, cache: cache.clone(), account: self.state.account().clone() }
    }

    /// Activates a program that the plan may not have had before, and adds to its stream state.
    pub(super) fn adopt(&mut self, program: BoundProgram) {
        let BoundProgram { compiled, cache, .. } = &program;
        self.stream.take_if(|stream| stream.cache.as_ptr() != Arc::as_ptr(cache));
        let stream =
            self.stream.get_or_insert_with(|| StreamState { cache: Arc::downgrade(cache), variables: BTreeMap::new() });
        let written =
            compiled.writes.iter().filter(|write| write.is_stream_state).map(|write| &program.variables[write.used]);
        let is_past =
            |variable: &&Arc<StateVariable>| matches!(VariableKey::parse(&variable.key), VariableKey::Past(..));
        for variable in written.chain(program.variables.iter().filter(is_past)) {
            stream.variables.entry(variable.key.clone()).or_insert_with(|| StreamVariable::new(variable.clone()));
        }
        let locks = stream.variables.len().max(program.compiled.writes.len());
        self.write_locks.reserve(locks);
        self.storage_locks.reserve(locks);
        self.snapshots.reserve(compiled.input_count() - compiled.feed_count());
        self.lent.reserve(compiled.program.loans.len());
        self.skipped.reserve(compiled.program.loans.len());
        self.returned.reserve(compiled.program.loans.len());
        self.symbols.reserve(compiled.program.domain.guards.slots);
        for (number, (_, shape)) in compiled.request.feeds.iter().enumerate() {
            self.history.note(InputKey::Feed(number), shape);
        }
        for (key, shape) in &compiled.reads {
            self.history.note(InputKey::Variable(key.clone()), shape);
        }
        self.activate(program);
    }

    /// It allocates nothing for a program that was adopted.
    pub(super) fn activate(&mut self, program: BoundProgram) {
        self.addresses.resize(program.compiled.input_count(), 0);
        self.active = Some(program);
    }
}
