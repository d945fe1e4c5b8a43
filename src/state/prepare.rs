//! Does all of a plan's compiling and allocating ahead of its runs.
//!
//! The first run may leave a variable with another type than it found, or find it unset, and the next run is then
//! another program. So the types are followed, on a copy of the variables, until they repeat.

use std::sync::Arc;

use super::plan::Active;
use super::recipe::{Assumption, Recipe, Types};
use super::{Input, Plan, Variables};
use base::error::Result;
use base::tensor::{ALIGN, DType, Tensor, byte_size};
use runtime::Place;

/// How many runs the types of the variables get to settle in.
const MOST_RUNS: usize = 4;

/// What [`Plan::prepare`] found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Prepared {
    /// The memory that the plan and its stream have for themselves. Programs and weights, which forks share, are apart.
    pub bytes: usize,
    /// Whether runs on these shapes allocate nothing. They may if a shape depends on the data, or if a variable grows.
    pub is_allocation_free: bool,
}

impl Active {
    /// The type of an output, unless only a run can tell it.
    fn output_type(&self, output: usize) -> Option<(DType, &[usize])> {
        match &self.compiled.program.outputs[output] {
            Place::Fixed { dtype, shape, .. } => Some((*dtype, shape)),
            Place::Object { .. } => None,
        }
    }

    /// Each write of a known type, by its position among the uses.
    fn writes(&self) -> impl Iterator<Item = (usize, DType, &[usize])> {
        self.compiled.writes.iter().filter_map(|&written| {
            let (dtype, shape) = self.output_type(self.compiled.uses[written].output?)?;
            Some((written, dtype, shape))
        })
    }

    /// The bytes of the inputs that could be its own outputs, fed back by the caller.
    fn stash_bytes(&self) -> Result<usize> {
        let mut largest = 0;
        for (dtype, shape) in (0..self.compiled.fetches).filter_map(|fetch| self.output_type(fetch)) {
            largest = largest.max(byte_size(dtype, shape)?);
        }
        let sizes = self.compiled.feeds.iter().map(|(dtype, shape)| byte_size(*dtype, shape));
        sizes.map(|bytes| bytes.map(|bytes| if bytes <= largest { bytes.next_multiple_of(ALIGN) } else { 0 })).sum()
    }

    /// Whether it holds a value that a variable no longer has.
    fn is_stale(&self) -> bool {
        self.compiled.uses.iter().zip(&*self.variables).any(
            |(used, variable)| matches!(used.assumes, Assumption::Version(held) if held != 0 && held != variable.version()),
        )
    }
}

impl Plan {
    /// Compiles and allocates for inputs of these types, and changes no value. If runs are then free of allocation, even
    /// the first makes none, and on one thread it makes no system call and does not wait.
    ///
    /// Call it once for each set of shapes. It lasts until the graph or the plan is changed, the state is forked, or a
    /// variable that the plan uses is put or trained.
    pub fn prepare(&mut self, inputs: &[(DType, &[usize])]) -> Result<Prepared> {
        let _entered = self.state.enter();
        self.machine.frame.watch.begin()?;
        self.may_allocate = true;
        inputs.iter().try_for_each(|&(dtype, shape)| byte_size(dtype, shape).map(drop))?;
        let feeds: Types = inputs.iter().map(|&(dtype, shape)| (dtype, shape.into())).collect();
        let recipe = self.current_recipe(feeds.len())?;
        let (now, start) = (self.state.variables().fork(), self.state.variables().fork_at_start());
        let mut programs = Vec::new();
        let settles = self.follow(&recipe, &feeds, &now, &mut programs)?;
        // What a reset leads to is only of use if it can run.
        _ = self.follow(&recipe, &feeds, &start, &mut programs);
        drop((now, start));

        let is_allocation_free = settles && programs.iter().all(|active| !active.compiled.program.is_dynamic());
        self.addresses.resize(feeds.len(), 0);
        self.active = programs.first().cloned();
        for active in programs {
            self.make_room(&active)?;
            if !self.prepared.iter().any(|known| known.is(&active)) {
                self.prepared.push(active);
            }
        }
        self.machine.frame.workers.start(self.options.target.threads);
        self.machine.touch();
        self.stash.touch();
        self.may_allocate = !is_allocation_free;
        let variables = self.prepared.iter().flat_map(|it| it.compiled.writes.iter().map(|&at| &it.variables[at]));
        let rooms: foldhash::HashMap<_, _> = variables.map(|it| (Arc::as_ptr(it), it.room())).collect();
        Ok(Prepared {
            bytes: self.machine.bytes() + self.stash.len() + rooms.values().sum::<usize>(),
            is_allocation_free,
        })
    }

    /// Adds the program of each run that would follow from `variables`, and tells whether they come to repeat.
    fn follow(
        &self,
        recipe: &Recipe,
        feeds: &Types,
        variables: &Variables,
        programs: &mut Vec<Active>,
    ) -> Result<bool> {
        for _ in 0..MOST_RUNS {
            let active = self.activate(recipe.program(feeds, variables, &self.changing, &self.machine.frame.watch)?);
            if programs.iter().any(|known| known.is(&active)) {
                return Ok(true);
            }
            for (written, dtype, shape) in active.writes() {
                variables.put(&active.compiled.uses[written].key, Tensor::zeros(dtype, shape)?);
            }
            programs.push(active);
        }
        Ok(false)
    }

    fn make_room(&mut self, active: &Active) -> Result<()> {
        let compiled = &active.compiled;
        self.machine.prepare(&compiled.program)?;
        self.stash.reserve(active.stash_bytes()?)?;
        self.addresses.reserve_exact(compiled.uses.len());
        self.snapshots
            .reserve_exact(compiled.uses.iter().filter(|used| matches!(used.assumes, Assumption::Type(..))).count());
        self.turns.reserve_exact(compiled.writes.len());
        active.writes().try_for_each(|(written, dtype, shape)| {
            active.variables[written].reserve(dtype, shape, compiled.uses[written].carried_key())
        })
    }

    /// Makes the prepared program that fits this run the active one, if there is one, and allocates nothing.
    pub(super) fn switch(&mut self, inputs: &[impl Input]) -> Result<bool> {
        let before = self.active.clone();
        for position in 0..self.prepared.len() {
            self.release();
            self.active = Some(self.prepared[position].clone());
            if self.is_ready(inputs)? {
                self.may_allocate = self.prepared[position].compiled.program.is_dynamic();
                return Ok(true);
            }
        }
        self.active = before;
        self.prepared.retain(|active| !active.is_stale());
        Ok(false)
    }
}
