//! One run of a plan: finds the program that fits, runs it, and writes the variables.

use std::time::Duration;

use super::Plan;
use super::compiled::{Assumption, Compiled, FeedTypes};
use super::input::{RunInput, views};
use super::loans::{LoanStage, keep_writes};
use super::plan::BoundProgram;
use super::variable::{Assignment, Commit};
use base::error::{Result, bail, ensure};
use base::tensor::{ALIGN, Object, Tensor, TensorView};
use executor::Machine;
use runtime::{FlushDenormals, StandardFloatMode};

/// Volatile variables are compiled in again after this many runs without a change.
const RUNS_TO_FREEZE: u64 = 1024;

/// The results of a run, lent until the plan's next.
#[derive(Clone, Copy)]
pub struct Outputs<'a> {
    machine: &'a Machine,
    len: usize,
}

impl<'a> Outputs<'a> {
    /// The count of fetches.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether nothing was fetched.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// One fetched tensor.
    #[inline(always)]
    pub fn get(&self, fetch: usize) -> Result<TensorView<'a>> {
        ensure!(fetch < self.len, InvalidArgument, "the plan has {} outputs, so none is number {fetch}", self.len);
        self.machine.output(fetch)
    }

    /// Copies of them all.
    pub fn to_tensors(&self) -> Result<Vec<Tensor>> {
        (0..self.len).map(|fetch| self.get(fetch)?.to_tensor()).collect()
    }
}

/// Takes the results of a run. If it refuses them, the run fails and assigns nothing.
pub(crate) trait Receiver {
    /// Sees the count of outputs before anything runs.
    #[inline(always)]
    fn expect(&mut self, _count: usize) -> Result<()> {
        Ok(())
    }

    /// Sees the outputs when nothing else can fail. It must not use the state's variables.
    fn receive(&mut self, outputs: Outputs<'_>) -> Result<()>;
}

impl<F: FnMut(Outputs<'_>) -> Result<()>> Receiver for F {
    #[inline(always)]
    fn receive(&mut self, outputs: Outputs<'_>) -> Result<()> {
        self(outputs)
    }
}

impl Plan {
    /// Runs once. Variables change only if the run succeeds.
    pub fn run(&mut self, inputs: &[TensorView<'_>]) -> Result<Outputs<'_>> {
        let mut len = 0;
        self.run_with(inputs, &mut |outputs: Outputs<'_>| {
            len = outputs.len;
            Ok(())
        })?;
        Ok(self.outputs(len))
    }

    pub(super) fn outputs(&self, len: usize) -> Outputs<'_> {
        Outputs { machine: &self.machine, len }
    }

    /// Runs once on inputs that may be the last run's outputs.
    #[inline(always)]
    pub(crate) fn run_with(&mut self, inputs: &[impl RunInput], receiver: &mut impl Receiver) -> Result<()> {
        /// Lets go of the variables however the run ends.
        struct Release<'a>(&'a mut Plan);

        impl Drop for Release<'_> {
            #[inline(always)]
            fn drop(&mut self) {
                if !(self.0.snapshots.is_empty() && self.0.write_locks.is_empty()) {
                    self.0.release();
                }
            }
        }

        self.machine.frame.cancellation.begin()?;
        let plan = Release(self);
        if !plan.0.is_ready(inputs)? {
            plan.0.find_program(inputs)?;
        }
        if plan.0.is_warm() { plan.0.execute(inputs, receiver) } else { plan.0.execute_cold(inputs, receiver) }
    }

    #[inline(never)]
    pub(super) fn release(&mut self) {
        if self.loan_stage != LoanStage::None {
            self.cancel_loans();
        }
        self.snapshots.clear();
        self.write_locks.clear();
    }

    /// As [`Plan::fits`], on the path of a warm run. It says no for a program whose feeds vary in shape.
    #[inline(always)]
    fn is_ready(&mut self, inputs: &[impl RunInput]) -> Result<bool> {
        let (Some((_, revision)), Some(active)) = (&self.cache, &self.active) else { return Ok(false) };
        if *revision != self.state.revision() || active.compiled.fixed_feeds.len() != inputs.len() {
            return Ok(false);
        }
        for (number, (dtype, shape)) in active.compiled.fixed_feeds.iter().enumerate() {
            let Some(address) = inputs[number].address_if(*dtype, shape) else { return Ok(false) };
            self.addresses[number] = address.expose_provenance();
        }
        if active.variables.is_empty() && active.compiled.is_plain { Ok(true) } else { self.take_rest(inputs) }
    }

    /// Whether the active program fits the graph, the inputs and the variables. If so `addresses` has all its inputs, and
    /// `symbols` its symbols.
    pub(super) fn fits(&mut self, inputs: &[impl RunInput]) -> Result<bool> {
        let (Some((_, revision)), Some(active)) = (&self.cache, &self.active) else { return Ok(false) };
        let Compiled { request, fixed_feeds, .. } = &*active.compiled;
        if fixed_feeds.len() == request.feeds.len() {
            return self.is_ready(inputs);
        }
        if *revision != self.state.revision() || request.feeds.len() != inputs.len() {
            return Ok(false);
        }
        for ((input, (dtype, _)), address) in inputs.iter().zip(&request.feeds).zip(&mut self.addresses) {
            let Some(view) = input.view().ok().filter(|view| view.dtype() == *dtype) else { return Ok(false) };
            *address = view.bytes().as_ptr().expose_provenance();
        }
        self.take_rest(inputs)
    }

    /// Takes the variables, and tells whether the program serves their shapes and those of the inputs.
    #[inline(never)]
    fn take_rest(&mut self, inputs: &[impl RunInput]) -> Result<bool> {
        if self.active.as_ref().is_none_or(|active| {
            active.compiled.feed_count() != inputs.len() || active.compiled.finishes() != self.is_finishing
        }) || !self.take_variables()?
        {
            return Ok(false);
        }
        let Some(program) =
            self.active.as_ref().map(|active| &active.compiled.program).filter(|program| program.is_ranged())
        else {
            return Ok(true);
        };
        let shape = |input: usize| match input.checked_sub(inputs.len()) {
            Some(position) => self.snapshots[position].shape(),
            None => inputs[input].view().map_or(&[][..], |view| view.shape()),
        };
        Ok(program.domain.admits(shape, &mut self.symbols))
    }

    /// Takes the write lock of each variable that is written, and a snapshot or a loan of each that is an input, if all
    /// are as assumed.
    fn take_variables(&mut self) -> Result<bool> {
        let Some(BoundProgram { compiled, variables, account, .. }) = &self.active else { return Ok(false) };
        let cancellation = &self.machine.frame.cancellation;
        for write in compiled.writes.iter().filter(|write| write.is_exclusive) {
            let lock = &variables[write.used].write_lock;
            self.write_locks.push(loop {
                match lock.try_lock_arc().or_else(|| lock.try_lock_arc_for(Duration::from_millis(1))) {
                    Some(lock) => break lock,
                    None => cancellation.check()?,
                }
            });
        }
        let uses = || compiled.uses.iter().zip(&**variables);
        let passed = || {
            uses().filter_map(|(used, variable)| match &used.assumes {
                Assumption::Passed { dtype, shape, loan } => Some((used, variable, *dtype, shape, *loan)),
                _ => None,
            })
        };
        let shared = || passed().filter(|(.., loan)| loan.is_none());
        let is_ranged = compiled.program.is_ranged();
        // A commit publishes all its versions before it unlocks any variable. So if a snapshot has seen a commit, the
        // versions that are read after the snapshots have too.
        loop {
            for (_, variable, dtype, shape, _) in shared() {
                let value = variable.storage_unless(|| cancellation.check())?.value.clone();
                let Some(value) =
                    value.filter(|value| value.dtype() == dtype && (is_ranged || value.shape() == &shape[..]))
                else {
                    return Ok(false);
                };
                self.snapshots.push(value);
            }
            if shared().zip(&self.snapshots).all(|((_, variable, ..), value)| variable.version() == value.version()) {
                break;
            }
            self.snapshots.clear();
            cancellation.check()?;
        }
        if uses()
            .any(|(used, variable)| matches!(used.assumes, Assumption::Version(held) if held != variable.version()))
        {
            return Ok(false);
        }
        if !compiled.program.loans.is_empty() {
            // Nothing may be waited for once a value is lent.
            while passed().any(|(_, variable, .., loan)| loan.is_some() && variable.is_awaited()) {
                cancellation.check()?;
                std::thread::yield_now();
            }
            self.loan_stage = LoanStage::Taken;
            self.skipped.clear();
            for (position, (_, variable, dtype, shape, loan)) in passed().enumerate() {
                let Some(terms) = loan else { continue };
                let lent = variable.lend(dtype, shape.len(), terms, account);
                let Ok(Some((value, skipped))) = lent else {
                    self.snapshots.truncate(position);
                    return lent.map(|_| false);
                };
                let fits = is_ranged || value.shape() == &shape[..];
                self.snapshots.insert(position, value);
                self.skipped.push(skipped);
                if !fits {
                    self.snapshots.truncate(position + 1);
                    return Ok(false);
                }
            }
        }
        let mut versions = 0u64;
        let addresses = &mut self.addresses[compiled.feed_count()..];
        for (((used, ..), value), address) in passed().zip(&self.snapshots).zip(addresses) {
            *address = value.bytes().as_ptr().expose_provenance();
            if !used.is_written {
                versions = versions.wrapping_add(value.version());
            }
        }
        Ok(!self.should_freeze(versions))
    }

    /// Counts a run. If the volatile variables, whose versions have this sum, have settled, they are volatile no more.
    #[inline]
    fn should_freeze(&mut self, versions: u64) -> bool {
        let is_unchanged = std::mem::replace(&mut self.versions, versions) == versions;
        self.unchanged_runs = if is_unchanged { self.unchanged_runs + 1 } else { 0 };
        let has_settled = self.unchanged_runs >= RUNS_TO_FREEZE
            && !self.volatile.is_empty()
            && self.standby.programs.lock().is_empty();
        if has_settled {
            self.volatile.clear();
            self.unchanged_runs = 0;
        }
        has_settled
    }

    /// Finds or compiles the program for this run.
    #[inline(never)]
    fn find_program(&mut self, inputs: &[impl RunInput]) -> Result<()> {
        let has_open_feeds = |active: &BoundProgram| active.compiled.fixed_feeds.len() != active.compiled.feed_count();
        if self.active.as_ref().is_some_and(has_open_feeds) && self.fits(inputs)? || self.switch_to_prepared(inputs)? {
            return Ok(());
        }
        let _entered = self.state.enter();
        self.standby.retire_stale();
        let _mode = StandardFloatMode::begin();
        let feeds: FeedTypes =
            views(inputs).map(|view| view.map(|view| (view.dtype(), view.shape().into()))).collect::<Result<_>>()?;
        loop {
            self.release();
            let cache = self
                .current_cache(self.source.streamed_inputs().filter(|_| self.is_finishing).unwrap_or(inputs.len()))?;
            let compiled = cache.for_run(
                &feeds,
                self.state.variables(),
                &self.volatile,
                &mut self.history,
                &self.machine.frame.cancellation,
            )?;
            self.adopt(self.bind(compiled, &cache));
            if self.fits(inputs)? {
                return Ok(());
            }
        }
    }

    /// Whether the machine has all the memory that the active program needs.
    #[inline(always)]
    fn is_warm(&self) -> bool {
        self.active
            .as_ref()
            .is_some_and(|active| self.machine.has_loaded(&active.compiled.program) && active.compiled.is_plain)
    }

    /// As [`Plan::execute`], for a program that has to be loaded, or that is not plain.
    #[inline(never)]
    fn execute_cold(&mut self, inputs: &[impl RunInput], receiver: &mut dyn Receiver) -> Result<()> {
        let Some(active) = &self.active else { bail!(Internal, "no program is active") };
        receiver.expect(active.compiled.fetches)?;
        let is_dynamic = active.compiled.program.is_dynamic();
        let is_reserved = self.machine.has_loaded(&active.compiled.program)
            || self.standby.programs.lock().iter().any(|prepared| prepared.is(active));
        // A thread's first entry into an account may allocate, which a prepared run must not.
        let _entered = (is_dynamic || !is_reserved).then(|| self.state.enter());
        if self.machine.may_own(&self.addresses) {
            self.stash_inputs(inputs)?;
        }
        let Some(program) = self.active.as_ref().map(|active| &active.compiled.program) else { return Ok(()) };
        // The inputs may lie in the constants of the program that ran last.
        let _last = if is_reserved {
            self.machine.load(program, &self.symbols)?
        } else {
            self.machine.prepare(program, &self.symbols)?
        };
        if is_dynamic {
            self.begin_dynamic_run();
        }
        self.pass_loans()?;
        self.run_loaded(receiver)
    }

    #[inline(always)]
    fn execute(&mut self, inputs: &[impl RunInput], receiver: &mut impl Receiver) -> Result<()> {
        receiver.expect(self.active.as_ref().map_or(0, |active| active.compiled.fetches))?;
        if self.machine.may_own(&self.addresses) {
            self.stash_inputs(inputs)?;
        }
        self.run_loaded(receiver)
    }

    /// Runs the active program, which the machine has loaded, and writes its variables.
    #[inline(always)]
    #[allow(unsafe_code)]
    fn run_loaded(&mut self, receiver: &mut (impl Receiver + ?Sized)) -> Result<()> {
        let Some(BoundProgram { compiled, .. }) = &self.active else { bail!(Internal, "no program is active") };
        {
            let mode = FlushDenormals::begin();
            self.machine.frame.cancellation.host_mode = Some(mode.replaced());
            // SAFETY: `activate` sized `addresses` for this program, and `is_ready` filled it and checked the type behind
            // each address. The caller lends the feeds, and `snapshots` holds the variables.
            unsafe { self.machine.run(&self.addresses) }?;
        }
        let outputs = Outputs { machine: &self.machine, len: compiled.fetches };
        if compiled.program.is_dynamic() || !compiled.writes.is_empty() {
            self.conclude(&mut |outputs| receiver.receive(outputs))
        } else {
            receiver.receive(outputs)
        }
    }

    /// Checks the fetches whose type the run decided, hands them over, and writes the variables.
    #[inline(never)]
    fn conclude(&mut self, receive: &mut dyn FnMut(Outputs<'_>) -> Result<()>) -> Result<()> {
        if self.active.as_ref().is_some_and(|active| active.compiled.program.is_dynamic()) {
            self.own_text()?;
        }
        if self.loan_stage == LoanStage::None {
            self.snapshots.clear();
        } else {
            self.set_loans_apart();
        }
        let Some(BoundProgram { compiled, variables, account, .. }) = &self.active else { return Ok(()) };
        let machine = &mut self.machine;
        if compiled.program.is_dynamic() {
            for fetch in 0..compiled.fetches {
                let dtype = machine.output(fetch)?.dtype();
                ensure!(dtype.size() > 0, Unsupported, "a tensor of {dtype} cannot be fetched");
            }
        }
        let written = || compiled.writes.iter().map(|write| &*variables[write.used]);
        let commit = Commit::begin(written(), &mut self.storage_locks, account, |position| {
            assignment(machine, compiled, position, None)
        })?;
        receive(Outputs { machine, len: compiled.fetches })?;
        if std::mem::take(&mut self.loan_stage) != LoanStage::None {
            keep_writes(machine, compiled, &mut self.lent, &mut self.skipped)?;
            self.returned.extend(self.lent.drain(..).map(Some));
        }
        let finished = commit.finish(written(), |position| {
            let lent =
                compiled.writes[position].loan.and_then(|loan| Some((self.returned[loan].take()?, self.skipped[loan])));
            assignment(machine, compiled, position, lent)
        });
        self.returned.clear();
        finished
    }

    /// Copies the inputs that the run would overwrite.
    #[inline(never)]
    fn stash_inputs(&mut self, inputs: &[impl RunInput]) -> Result<()> {
        let lent = views(inputs)
            .map(|view| view.map(|view| Some(view.bytes()).filter(|bytes| self.machine.owns(bytes.as_ptr()))));
        let room = |bytes: Option<&[u8]>| bytes.map_or(0, |bytes| bytes.len().next_multiple_of(ALIGN));
        let needed = lent.clone().map(|bytes| bytes.map(room)).sum::<Result<_>>()?;
        if needed > self.stash.len() {
            self.state.within_limits(|| self.stash.reserve(needed))?;
        }
        let mut free = self.stash.bytes_mut();
        for (number, bytes) in lent.enumerate() {
            if let Some(bytes) = bytes? {
                free[..bytes.len()].copy_from_slice(bytes);
                self.addresses[number] = free.as_ptr().expose_provenance();
                free = &mut free[room(Some(bytes))..];
            }
        }
        Ok(())
    }
}

/// What a run assigns to the variable of one of its writes.
#[inline]
fn assignment<'a>(
    machine: &'a Machine,
    compiled: &Compiled,
    write: usize,
    lent: Option<(Tensor, usize)>,
) -> Result<Assignment<'a>> {
    let write = &compiled.writes[write];
    Ok(match (write.loan.and_then(|_| compiled.loan_terms(write)), machine.object(write.output)) {
        (Some(terms), _) => Assignment::Return(lent, terms),
        (_, Some(Object::Unset)) => Assignment::Put(None),
        (_, Some(Object::Tensor(value))) if !value.dtype().is_numeric() => {
            Assignment::Share(value.clone(), write.start)
        }
        _ => Assignment::Copy(machine.output(write.output)?, write.start),
    })
}
