//! One run of a plan: finds the program that fits, runs it, and writes the variables.

use std::sync::Arc;
use std::time::Duration;

use super::Plan;
use super::input::{Input, views};
use super::plan::Active;
use super::recipe::{Assumption, Compiled, Recipe, Types};
use base::error::{Result, ensure};
use base::tensor::{ALIGN, Object, Tensor, TensorView};
use executor::Machine;
use runtime::{FlushDenormals, StandardFloatMode};

/// Weights that change within this many runs of being compiled in are passed to the program from then on. After
/// `SETTLED` runs without a change they are compiled in again.
const RESTLESS: u64 = 64;
const SETTLED: u64 = 1024;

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

impl Plan {
    /// Runs once. Variables change only if the run succeeds.
    pub fn run(&mut self, inputs: &[TensorView<'_>]) -> Result<Outputs<'_>> {
        self.run_with(inputs, |_| Ok(()))
    }

    /// Runs once on inputs that may be the last run's outputs. `accept` sees the count of outputs before anything runs.
    #[inline(always)]
    pub(crate) fn run_with(
        &mut self,
        inputs: &[impl Input],
        accept: impl FnOnce(usize) -> Result<()>,
    ) -> Result<Outputs<'_>> {
        /// Lets go of the variables however the run ends.
        struct Release<'a>(&'a mut Plan);

        impl Drop for Release<'_> {
            #[inline(always)]
            fn drop(&mut self) {
                if !(self.0.snapshots.is_empty() && self.0.turns.is_empty()) {
                    self.0.release();
                }
            }
        }

        self.machine.frame.watch.begin()?;
        let len = {
            let plan = Release(self);
            if !plan.0.is_ready(inputs)? {
                plan.0.get_ready(inputs)?;
            }
            if plan.0.may_allocate {
                plan.0.execute_counted(inputs, accept)?
            } else {
                plan.0.execute(inputs, accept)?
            }
        };
        Ok(Outputs { machine: &self.machine, len })
    }

    #[inline(never)]
    pub(super) fn release(&mut self) {
        self.snapshots.clear();
        self.turns.clear();
    }

    /// Whether the active program fits the graph, the inputs and the variables. If so `addresses` has all its inputs.
    #[inline(always)]
    pub(super) fn is_ready(&mut self, inputs: &[impl Input]) -> Result<bool> {
        let (Some((_, revision)), Some(active)) = (&self.recipe, &self.active) else { return Ok(false) };
        if *revision != self.state.revision() || active.compiled.feeds.len() != inputs.len() {
            return Ok(false);
        }
        for (number, (dtype, shape)) in active.compiled.feeds.iter().enumerate() {
            let Some(address) = inputs[number].address_if(*dtype, shape) else { return Ok(false) };
            self.addresses[number] = address.expose_provenance();
        }
        if active.variables.is_empty() { Ok(true) } else { self.take_variables() }
    }

    /// Takes the turn of each variable that is written and a snapshot of each that is an input, if all are as assumed.
    fn take_variables(&mut self) -> Result<bool> {
        let Some(Active { compiled, variables }) = &self.active else { return Ok(false) };
        for &written in compiled.writes.iter().filter(|&&written| compiled.uses[written].needs_turn()) {
            self.turns.push(loop {
                match variables[written].turn.try_lock_arc_for(Duration::from_millis(1)) {
                    Some(turn) => break turn,
                    None => self.machine.frame.watch.check()?,
                }
            });
        }
        self.addresses.truncate(compiled.feeds.len());
        let mut versions = 0u64;
        for (used, variable) in compiled.uses.iter().zip(&**variables) {
            match &used.assumes {
                Assumption::Version(version) if *version != variable.version() => return Ok(false),
                Assumption::Version(_) | Assumption::Nothing => {}
                typed => {
                    let Some(value) = variable.get().filter(|value| typed.admits(Some(value))) else {
                        return Ok(false);
                    };
                    versions = versions.wrapping_add(if used.output.is_none() { value.version() } else { 0 });
                    self.addresses.push(value.bytes().as_ptr().expose_provenance());
                    self.snapshots.push(value);
                }
            }
        }
        self.quiet_runs =
            if std::mem::replace(&mut self.versions, versions) == versions { self.quiet_runs + 1 } else { 0 };
        if self.quiet_runs >= SETTLED && !self.changing.is_empty() && self.prepared.is_empty() {
            self.changing.clear();
            self.quiet_runs = 0;
            return Ok(false);
        }
        Ok(true)
    }

    /// Finds or compiles the program for this run.
    #[cold]
    fn get_ready(&mut self, inputs: &[impl Input]) -> Result<()> {
        if self.switch(inputs)? {
            return Ok(());
        }
        let _entered = self.state.enter();
        self.may_allocate = true;
        let _mode = StandardFloatMode::begin();
        let feeds = views(inputs)
            .map(|view| view.map(|view| (view.dtype(), view.shape().into())))
            .collect::<Result<Types>>()?;
        let count = inputs.len();
        loop {
            self.release();
            let recipe = self.current_recipe(count)?;
            let compiled = recipe.program(&feeds, self.state.variables(), &self.changing, &self.machine.frame.watch)?;
            self.active = Some(self.activate(compiled));
            self.addresses.resize(count, 0);
            if self.is_ready(inputs)? {
                return Ok(());
            }
        }
    }

    /// The recipe of the graph as it is now. It leaves no program active.
    pub(super) fn current_recipe(&mut self, inputs: usize) -> Result<Arc<Recipe>> {
        let revision = self.state.revision();
        let recipe = match &self.recipe {
            Some((recipe, of)) if *of == revision && recipe.inputs() == inputs => recipe.clone(),
            _ => {
                let recipe = Recipe::get(&*self.state.model_without_deadlock()?, &*self.source, inputs, self.options)?;
                self.prepared.clear();
                recipe
            }
        };
        self.note_changes(&recipe);
        self.recipe = Some((recipe.clone(), revision));
        Ok(recipe)
    }

    pub(super) fn activate(&self, compiled: Arc<Compiled>) -> Active {
        let variables = compiled.uses.iter().map(|used| self.state.variables().entry(&used.key)).collect();
        Active { compiled, variables }
    }

    /// Retires the active program, and learns from the variables that changed under it.
    fn note_changes(&mut self, recipe: &Recipe) {
        let Some(Active { compiled, variables }) = self.active.take() else { return };
        let mut changed = false;
        for (used, variable) in compiled.uses.iter().zip(&*variables) {
            if matches!(used.assumes, Assumption::Version(version) if version != 0 && version != variable.version()) {
                if !std::mem::replace(&mut changed, true) {
                    recipe.forget(used);
                }
                if self.quiet_runs < RESTLESS {
                    self.changing.insert(used.key.clone());
                }
            }
        }
        if changed {
            self.quiet_runs = 0;
        }
    }

    /// As [`Plan::execute`], with what it allocates counted as the state's.
    #[inline(never)]
    fn execute_counted(&mut self, inputs: &[impl Input], accept: impl FnOnce(usize) -> Result<()>) -> Result<usize> {
        let _entered = self.state.enter();
        let fetches = self.execute(inputs, accept)?;
        // A variable needs new memory whenever something else holds its old value.
        self.may_allocate =
            self.active.iter().any(|it| it.compiled.program.is_dynamic() || !it.compiled.writes.is_empty());
        Ok(fetches)
    }

    /// Runs the active program, writes its variables, and gives the count of fetches.
    #[inline(always)]
    #[allow(unsafe_code)]
    fn execute(&mut self, inputs: &[impl Input], accept: impl FnOnce(usize) -> Result<()>) -> Result<usize> {
        if self.machine.may_own(&self.addresses) {
            self.stash_inputs(inputs)?;
        }
        let Some(Active { compiled, variables }) = &self.active else {
            base::error::bail!(Internal, "no program is active")
        };
        accept(compiled.fetches)?;
        // The inputs may lie in the constants of the program that ran last.
        let _last = self.machine.load(&compiled.program)?;
        {
            let mode = FlushDenormals::begin();
            self.machine.frame.watch.host_mode = Some(mode.replaced());
            // SAFETY: `is_ready` checked the type behind each address; the caller lends the feeds, and `snapshots` holds
            // the variables.
            unsafe { self.machine.run(&self.addresses) }?;
        }
        let fetches = compiled.fetches;
        if compiled.program.is_dynamic() || !variables.is_empty() {
            self.finish()?;
        }
        Ok(fetches)
    }

    /// Checks the fetches whose type the run decided, and writes the variables.
    fn finish(&mut self) -> Result<()> {
        let Some(Active { compiled, variables }) = &self.active else { return Ok(()) };
        if compiled.program.is_dynamic() {
            for fetch in 0..compiled.fetches {
                let dtype = self.machine.output(fetch)?.dtype();
                ensure!(dtype.size() > 0, Unsupported, "a tensor of {dtype} cannot be fetched");
            }
        }
        self.snapshots.clear();
        let _together = (self.turns.len() > 1).then(|| self.state.variables().together());
        for &written in &compiled.writes {
            let (variable, output) = (&variables[written], compiled.uses[written].output.unwrap_or_default());
            match self.machine.object(output) {
                Some(Object::Unset) => variable.change(|held| *held = None),
                Some(Object::Tensor(text)) if text.dtype().size() == 0 => {
                    variable.change(|held| *held = Some(text.clone()))
                }
                _ => variable.store(self.machine.output(output)?, compiled.uses[written].carried_key())?,
            }
        }
        Ok(())
    }

    /// Copies the inputs that the run would overwrite.
    #[inline(never)]
    fn stash_inputs(&mut self, inputs: &[impl Input]) -> Result<()> {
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
