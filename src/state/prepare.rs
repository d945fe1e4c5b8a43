//! Does all of a plan's compiling and allocating ahead of its runs.
//!
//! The first run may leave a variable with another type than it found, or find it unset, and the next run is then
//! another program. So the types are followed, on a copy of the variables, until they repeat.

use std::sync::Arc;

use super::compiled::{FeedTypes, VariableWrite};
use super::plan::BoundProgram;
use super::programs::ProgramCache;
use super::{Plan, RunInput, Variables};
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

impl BoundProgram {
    /// The type of an output, unless only a run can tell it.
    fn output_type(&self, output: usize) -> Option<(DType, &[usize])> {
        match &self.compiled.program.outputs[output] {
            Place::Fixed { dtype, shape, .. } => Some((*dtype, shape)),
            _ => None,
        }
    }

    /// Each write of a known type.
    fn writes(&self) -> impl Iterator<Item = (&VariableWrite, DType, &[usize])> {
        self.compiled.writes.iter().filter_map(|write| {
            let (dtype, shape) = self.output_type(write.output)?;
            Some((write, dtype, shape))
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
}

impl Plan {
    /// Compiles and allocates for inputs of these types, and changes no value. If runs are then free of allocation, even
    /// the first makes none, and on one thread it makes no system call and does not wait.
    ///
    /// Call it once for each set of shapes. It lasts until the graph or the plan is changed, the state is forked, or a
    /// variable that the plan uses is put or trained.
    pub fn prepare(&mut self, inputs: &[(DType, &[usize])]) -> Result<Prepared> {
        let _entered = self.state.enter();
        self.machine.frame.cancellation.begin()?;
        inputs.iter().try_for_each(|&(dtype, shape)| byte_size(dtype, shape).map(drop))?;
        let feeds: FeedTypes = inputs.iter().map(|&(dtype, shape)| (dtype, shape.into())).collect();
        let cache = self.current_cache(feeds.len())?;
        let mut programs = Vec::new();
        let settles = self.follow(&cache, &feeds, &self.state.variables().fork(), &mut programs)?;
        // What a reset leads to is only of use if it can run.
        _ = self.follow(&cache, &feeds, &self.state.variables().fork_at_start(), &mut programs);

        let is_allocation_free = settles && programs.iter().all(|program| !program.compiled.program.is_dynamic());
        self.drop_stale_programs();
        // The first comes last, and so stays active.
        for program in programs.into_iter().rev() {
            self.make_room(&program)?;
            if !self.prepared.iter().any(|known| known.is(&program)) {
                self.prepared.push(program.clone());
            }
            self.adopt(program, &cache);
        }
        self.machine.frame.workers.start(self.options.target.threads);
        self.machine.touch();
        self.stash.touch();
        let written =
            self.prepared.iter().flat_map(|it| it.compiled.writes.iter().map(|write| &it.variables[write.used]));
        let rooms: foldhash::HashMap<_, _> = written.map(|variable| (&variable.key, variable.room())).collect();
        Ok(Prepared {
            bytes: self.machine.bytes() + self.stash.len() + rooms.values().sum::<usize>(),
            is_allocation_free,
        })
    }

    /// Adds the program of each run that would follow from `variables`, and tells whether they come to repeat.
    fn follow(
        &self,
        cache: &Arc<ProgramCache>,
        feeds: &FeedTypes,
        variables: &Variables,
        programs: &mut Vec<BoundProgram>,
    ) -> Result<bool> {
        for _ in 0..MOST_RUNS {
            let active =
                self.bind(cache.program(feeds, variables, &self.volatile, &self.machine.frame.cancellation)?);
            if programs.iter().any(|known| known.is(&active)) {
                return Ok(true);
            }
            for (write, dtype, shape) in active.writes() {
                variables.put(&active.compiled.uses[write.used].key, Tensor::zeros(dtype, shape)?);
            }
            programs.push(active);
        }
        Ok(false)
    }

    fn make_room(&mut self, program: &BoundProgram) -> Result<()> {
        if program.compiled.reads_entropy() {
            self.state.variables().ensure_entropy()?;
        }
        self.machine.prepare(&program.compiled.program)?;
        self.stash.reserve(program.stash_bytes()?)?;
        program
            .writes()
            .try_for_each(|(write, dtype, shape)| program.variables[write.used].reserve(dtype, shape, write.start))
    }

    /// Activates the prepared program that fits this run, if there is one, and allocates nothing.
    pub(super) fn switch_to_prepared(&mut self, inputs: &[impl RunInput]) -> Result<bool> {
        let before = self.active.clone();
        for position in 0..self.prepared.len() {
            self.release();
            self.activate(self.prepared[position].clone());
            if self.is_ready(inputs)? {
                return Ok(true);
            }
        }
        match before {
            Some(before) => self.activate(before),
            None => self.active = None,
        }
        self.drop_stale_programs();
        Ok(false)
    }

    fn drop_stale_programs(&mut self) {
        self.prepared.retain(|program| program.stale_keys().next().is_none());
    }
}
