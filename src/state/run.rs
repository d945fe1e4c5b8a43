//! One run of a plan: finds the program that fits, runs it, and writes the variables.

use std::time::Duration;

use super::Plan;
use super::compiled::{Assumption, FeedTypes};
use super::input::{RunInput, views};
use super::plan::BoundProgram;
use super::variable::{Assignment, commit};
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
        Ok(Outputs { machine: &self.machine, len })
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
        self.snapshots.clear();
        self.write_locks.clear();
    }

    /// Whether the active program fits the graph, the inputs and the variables. If so `addresses` has all its inputs.
    #[inline(always)]
    pub(super) fn is_ready(&mut self, inputs: &[impl RunInput]) -> Result<bool> {
        let (Some((_, revision)), Some(active)) = (&self.cache, &self.active) else { return Ok(false) };
        if *revision != self.state.revision() || active.compiled.feeds.len() != inputs.len() {
            return Ok(false);
        }
        for (number, (dtype, shape)) in active.compiled.feeds.iter().enumerate() {
            let Some(address) = inputs[number].address_if(*dtype, shape) else { return Ok(false) };
            self.addresses[number] = address.expose_provenance();
        }
        if active.variables.is_empty() { Ok(true) } else { self.take_variables() }
    }

    /// Takes the write lock of each variable that is written and a snapshot of each that is an input, if all are as
    /// assumed.
    fn take_variables(&mut self) -> Result<bool> {
        let Some(BoundProgram { compiled, variables }) = &self.active else { return Ok(false) };
        for write in compiled.writes.iter().filter(|write| write.is_exclusive) {
            self.write_locks.push(loop {
                match variables[write.used].write_lock.try_lock_arc_for(Duration::from_millis(1)) {
                    Some(lock) => break lock,
                    None => self.machine.frame.cancellation.check()?,
                }
            });
        }
        let uses = || compiled.uses.iter().zip(&**variables);
        let passed = || uses().filter(|(used, _)| matches!(used.assumes, Assumption::Type(..)));
        // A commit publishes all its versions before it unlocks any variable. So if a snapshot has seen a commit, the
        // versions that are read after the snapshots have too.
        loop {
            for (used, variable) in passed() {
                let Some(value) = variable.get().filter(|value| used.assumes.admits(Some(value))) else {
                    return Ok(false);
                };
                self.snapshots.push(value);
            }
            if passed().zip(&self.snapshots).all(|((_, variable), value)| variable.version() == value.version()) {
                break;
            }
            self.snapshots.clear();
            self.machine.frame.cancellation.check()?;
        }
        if uses()
            .any(|(used, variable)| matches!(used.assumes, Assumption::Version(held) if held != variable.version()))
        {
            return Ok(false);
        }
        let mut versions = 0u64;
        let addresses = &mut self.addresses[compiled.feeds.len()..];
        for (((used, _), value), address) in passed().zip(&self.snapshots).zip(addresses) {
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
        let has_settled =
            self.unchanged_runs >= RUNS_TO_FREEZE && !self.volatile.is_empty() && self.prepared.is_empty();
        if has_settled {
            self.volatile.clear();
            self.unchanged_runs = 0;
        }
        has_settled
    }

    /// Finds or compiles the program for this run.
    #[cold]
    fn find_program(&mut self, inputs: &[impl RunInput]) -> Result<()> {
        if self.switch_to_prepared(inputs)? {
            return Ok(());
        }
        let _entered = self.state.enter();
        let _mode = StandardFloatMode::begin();
        let feeds: FeedTypes =
            views(inputs).map(|view| view.map(|view| (view.dtype(), view.shape().into()))).collect::<Result<_>>()?;
        loop {
            self.release();
            let cache = self.current_cache(inputs.len())?;
            let compiled =
                cache.program(&feeds, self.state.variables(), &self.volatile, &self.machine.frame.cancellation)?;
            self.adopt(self.bind(compiled), &cache);
            if self.is_ready(inputs)? {
                return Ok(());
            }
        }
    }

    /// Whether the machine has all the memory that the active program needs.
    #[inline(always)]
    fn is_warm(&self) -> bool {
        let program = self.active.as_ref().map(|active| &active.compiled.program);
        program.is_some_and(|program| self.machine.has_loaded(program) && !program.is_dynamic())
    }

    /// As [`Plan::execute`], for a program that has to be loaded or that allocates as it runs.
    #[inline(never)]
    fn execute_cold(&mut self, inputs: &[impl RunInput], receiver: &mut dyn Receiver) -> Result<()> {
        let Some(active) = self.active.clone() else { bail!(Internal, "no program is active") };
        let program = &active.compiled.program;
        receiver.expect(active.compiled.fetches)?;
        // A thread's first entry into an account may allocate, which a prepared run must not.
        let is_reserved = !program.is_dynamic() && self.prepared.iter().any(|prepared| prepared.is(&active));
        let _entered = (!is_reserved).then(|| self.state.enter());
        self.stash_inputs(inputs)?;
        // The inputs may lie in the constants of the program that ran last.
        let _last = if is_reserved { self.machine.load(program)? } else { self.machine.prepare(program)? };
        if program.is_dynamic() {
            self.begin_dynamic_run();
        }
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
            self.finish(&mut |outputs| receiver.receive(outputs))
        } else {
            receiver.receive(outputs)
        }
    }

    /// Checks the fetches whose type the run decided, hands them over, and writes the variables.
    #[inline(never)]
    fn finish(&mut self, receive: &mut dyn FnMut(Outputs<'_>) -> Result<()>) -> Result<()> {
        if self.active.as_ref().is_some_and(|active| active.compiled.program.is_dynamic()) {
            self.own_text()?;
        }
        let Some(BoundProgram { compiled, variables }) = &self.active else { return Ok(()) };
        let machine = &self.machine;
        if compiled.program.is_dynamic() {
            for fetch in 0..compiled.fetches {
                let dtype = machine.output(fetch)?.dtype();
                ensure!(dtype.size() > 0, Unsupported, "a tensor of {dtype} cannot be fetched");
            }
        }
        self.snapshots.clear();
        let assignment = |position: usize| {
            let write = &compiled.writes[position];
            Ok(match machine.object(write.output) {
                Some(Object::Unset) => Assignment::Put(None),
                Some(Object::Tensor(value)) if !value.dtype().is_numeric() => {
                    Assignment::Share(value.clone(), write.start)
                }
                _ => Assignment::Copy(machine.output(write.output)?, write.start),
            })
        };
        let written = compiled.writes.iter().map(|write| &*variables[write.used]);
        let deliver = || receive(Outputs { machine, len: compiled.fetches });
        commit(written, &mut self.storage_locks, self.state.account(), assignment, deliver)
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
