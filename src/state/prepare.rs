//! Does all of a plan's compiling and allocating ahead of its runs.
//!
//! A run may leave a variable with another type than it found, or find it unset, and the next run is then another
//! program. So the types are followed, on copies of the variables, until they repeat.

use std::sync::Arc;

use super::compiled::{CompileRequest, Compiled, VariableWrite};
use super::cover::{Region, cover};
use super::loans::sliding_room;
use super::open_shapes::{OpenShapes, TypeRange, VariableRanges, exactly, hull};
use super::plan::BoundProgram;
use super::programs::ProgramCache;
use super::{Plan, RunInput, Variables};
use base::error::{Error, ErrorKind, Result, choices, ensure, error};
use base::tensor::{ALIGN, DType, Shape, byte_size};
use executor::Domain;
use graph::VariableKey;
use runtime::{Interval, Place};

/// How many runs the types of the variables get to settle in.
const MOST_RUNS: usize = 4;

/// The sizes at which steps are planned in advance, beside the greatest. Small sizes get other kernels.
const SAMPLES: [usize; 12] = [1, 2, 3, 5, 8, 13, 17, 33, 64, 120, 240, 1000];

/// What [`Plan::prepare`] found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Prepared {
    /// The memory that the plan and its stream have for themselves. Programs and weights, which forks share, are apart.
    pub bytes: usize,
    /// Whether runs on these shapes allocate nothing. They may if a size depends on the data, or grows without a bound.
    pub is_allocation_free: bool,
}

/// A program that runs may need.
struct Needed {
    compiled: Arc<Compiled>,
    /// What the sizes in its slots can be.
    bounds: Vec<Interval>,
    /// Values of its symbols to plan its steps for.
    samples: Vec<Vec<usize>>,
}

impl Needed {
    fn new(region: &Region<Result<Arc<Compiled>>>) -> Option<Self> {
        let compiled = region.made.as_ref().ok()?.clone();
        let near = |size: usize| {
            Vec::from_iter(region.hull.iter().map(|range| (size as i64).clamp(range.low, range.high) as usize))
        };
        let mut samples: Vec<_> =
            SAMPLES.into_iter().chain([Domain::MOST]).map(near).filter(|point| region.contains(point)).collect();
        samples.push(compiled.request.pattern.values.clone());
        samples.dedup();
        Some(Self { bounds: compiled.program.bounds(&region.hull), compiled, samples })
    }

    /// The types that an output can have, unless only a run can tell.
    fn output(&self, output: usize) -> Option<TypeRange> {
        match self.compiled.program.outputs[output] {
            Place::Fixed { dtype, ref shape, .. } => Some(exactly(dtype, shape)),
            Place::Ranged { dtype, shape, rank, .. } => {
                let open = |size: &Interval| if size.is_point() { *size } else { Interval::new(0, size.high) };
                let sizes: Vec<Interval> = self.bounds[shape..][..rank].iter().map(open).collect();
                sizes.iter().all(|size| size.high <= Domain::MOST as i64).then_some((dtype, sizes))
            }
            Place::Object { .. } => None,
        }
    }

    /// Each write whose types are known, with them.
    fn writes(&self) -> impl Iterator<Item = (&VariableWrite, TypeRange)> {
        self.compiled.writes.iter().filter_map(|write| {
            let (dtype, mut sizes) = self.output(write.output)?;
            if let Some(terms) = self.compiled.loan_terms(write).filter(|terms| terms.outermost > 0) {
                sizes[..=terms.outermost].rotate_left(1);
            }
            Some((write, (dtype, sizes)))
        })
    }
}

fn greatest_bytes((dtype, sizes): &TypeRange) -> Result<usize> {
    byte_size(*dtype, &Shape::from_iter(sizes.iter().map(|size| size.high as usize)))
}

/// What following the variables has found so far.
#[derive(Default)]
struct Search {
    needed: Vec<Needed>,
    seen: Vec<VariableRanges>,
    is_incomplete: bool,
}

impl Plan {
    /// Compiles and allocates for inputs of these types, and changes no value. If runs are then free of allocation, even
    /// the first makes none, and on one thread it makes no system call and does not wait.
    ///
    /// Call it once for each set of shapes. It lasts until the graph or the plan is changed, the state is forked, or
    /// another plan writes a variable that this one uses.
    pub fn prepare(&mut self, inputs: &[(DType, &[usize])]) -> Result<Prepared> {
        self.prepare_for(inputs, false)
    }

    /// As [`Plan::prepare`], for every shape whose open sizes are at most those of `inputs`. A size is open unless the
    /// input's declared shape fixes it.
    pub fn prepare_up_to(&mut self, inputs: &[(DType, &[usize])]) -> Result<Prepared> {
        self.prepare_for(inputs, true)
    }

    /// Gives the greatest shape of a value that the plan carries and that grows, for the next prepare. It is named as in
    /// [`Plan::stream_state`]. A run that finds it larger still succeeds, but may allocate.
    pub fn set_greatest_shape(&mut self, name: &str, shape: &[usize]) -> Result<()> {
        byte_size(DType::U8, shape)?;
        self.greatest_shapes.insert(name.into(), shape.into());
        Ok(())
    }

    fn prepare_for(&mut self, inputs: &[(DType, &[usize])], is_up_to: bool) -> Result<Prepared> {
        let _entered = self.state.enter();
        self.machine.frame.cancellation.begin()?;
        inputs.iter().try_for_each(|&(dtype, shape)| byte_size(dtype, shape).map(drop))?;
        let cache = self.current_cache(inputs.len())?;
        let range = |(feed, &(dtype, shape)): (usize, &(DType, &[usize]))| {
            let is_open =
                |axis: usize| is_up_to && shape[axis] <= Domain::MOST && cache.is_open(feed, axis, shape.len());
            let size =
                |axis: usize| Interval::new(if is_open(axis) { 0 } else { shape[axis] as i64 }, shape[axis] as i64);
            (dtype, (0..shape.len()).map(size).collect())
        };
        let feeds: Vec<TypeRange> = inputs.iter().enumerate().map(range).collect();
        let mut search = Search::default();
        let variables = self.state.variables().fork();
        self.follow(&cache, &feeds, &variables, &mut search)?;
        // What a reset leads to is only of use if it can run.
        variables.put_all(self.state.variables().starts());
        let is_incomplete = search.is_incomplete;
        _ = self.follow(&cache, &feeds, &variables, &mut search);
        drop(variables);

        let is_bounded =
            |needed: &Needed| !needed.compiled.program.is_dynamic() && !needed.compiled.program.is_unbounded;
        let is_allocation_free = !is_incomplete && search.needed.iter().all(is_bounded);
        self.install(&search.needed, &feeds, &cache)?;
        let programs = self.standby.programs.lock();
        let written = programs.iter().flat_map(|it| it.compiled.writes.iter().map(|write| &it.variables[write.used]));
        let rooms: foldhash::HashMap<_, _> = written.map(|variable| (&variable.key, variable.room())).collect();
        Ok(Prepared {
            bytes: self.machine.bytes() + self.stash.len() + rooms.values().sum::<usize>(),
            is_allocation_free,
        })
    }

    /// Adds the programs of each run that would follow from `variables`.
    fn follow(
        &self,
        cache: &Arc<ProgramCache>,
        feeds: &[TypeRange],
        variables: &Variables,
        search: &mut Search,
    ) -> Result<()> {
        let first = |key: Arc<str>| {
            let range = variables
                .get(&key)
                .map(|value| self.limited(&key, exactly(value.dtype(), value.shape())))
                .transpose()?;
            Ok((key, range))
        };
        let mut ranges = VariableRanges::new();
        for _ in 0..MOST_RUNS {
            // Which variables are written is known only once something has been compiled.
            for key in cache.written() {
                if !ranges.contains_key(&key) {
                    ranges.extend([first(key)].into_iter().collect::<Result<Vec<_>>>()?);
                }
            }
            if search.seen.contains(&ranges) {
                return self.check_greatest_shapes(&ranges);
            }
            let needed =
                self.cover_shapes(cache, OpenShapes::new(feeds, &ranges), variables, &mut search.is_incomplete)?;
            let mut after = VariableRanges::new();
            for (key, range) in needed
                .iter()
                .flat_map(|it| it.writes().map(|(write, range)| (&it.compiled.uses[write.used].key, range)))
            {
                let range = hull(after.remove(key).flatten(), range);
                after.insert(key.clone(), Some(self.limited(key, range)?));
            }
            search.needed.extend(needed);
            // A stream that has not begun may have nothing to finish with.
            if cache.chunking.is_some() {
                search.needed.extend(
                    self.cover_shapes(cache, OpenShapes::new(&[], &ranges), variables, &mut false).unwrap_or_default(),
                );
            }
            search.seen.push(ranges.clone());
            ranges.extend(after);
        }
        search.is_incomplete = true;
        Ok(())
    }

    /// The range with the greatest shape that the caller gave for a variable, if there is one.
    fn limited(&self, key: &str, (dtype, mut sizes): TypeRange) -> Result<TypeRange> {
        let name = VariableKey::parse(key).to_string();
        let Some(greatest) = self.greatest_shapes.get(&name) else { return Ok((dtype, sizes)) };
        let (rank, given) = (sizes.len(), greatest.len());
        ensure!(rank == given, Shape, "\"{name}\" has {rank} axes, and its greatest shape {given}");
        for (size, &most) in
            sizes.iter_mut().zip(greatest).filter(|(size, most)| **size != Interval::point(**most as i64))
        {
            *size = Interval::new(0, most as i64);
        }
        Ok((dtype, sizes))
    }

    fn check_greatest_shapes(&self, ranges: &VariableRanges) -> Result<()> {
        let names: Vec<String> = ranges.keys().map(|key| VariableKey::parse(key).to_string()).collect();
        match self.greatest_shapes.keys().find(|name| !names.contains(name)) {
            Some(name) => Err(error!(NotFound, "the plan carries no \"{name}\"; it carries {}", choices(&names))),
            None => Ok(()),
        }
    }

    /// The programs for all of `shapes`. It fails if the model refuses them all.
    fn cover_shapes(
        &self,
        cache: &Arc<ProgramCache>,
        mut shapes: OpenShapes,
        variables: &Variables,
        is_incomplete: &mut bool,
    ) -> Result<Vec<Needed>> {
        let compile = |shapes: &OpenShapes, point: &[usize]| {
            let (pattern, feeds, variables) = shapes.at(point, variables)?;
            let request = CompileRequest { feeds, pattern, volatile: self.volatile.clone() };
            let made = cache.for_pattern(&request, &variables, &self.machine.frame.cancellation);
            let is_fatal = |error: &&Error| {
                matches!(error.kind(), ErrorKind::Cancelled | ErrorKind::OutOfMemory | ErrorKind::Limit)
            };
            made.outcome.as_ref().err().filter(is_fatal).map_or(Ok(()), |error| Err(error.clone())).map(|()| made)
        };
        let mut greatest = compile(&shapes, &shapes.greatest)?;
        while shapes.apply_ties(&greatest.ties) {
            greatest = compile(&shapes, &shapes.greatest)?;
        }
        let mut greatest = Some(greatest);
        let (regions, is_whole) = cover(&shapes.greatest, |point| {
            let made = greatest.take().map_or_else(|| compile(&shapes, point), Ok)?;
            Ok((made.guards, made.outcome))
        })?;
        *is_incomplete |= !is_whole;
        let is_of_use = |region: &Region<Result<_>>| {
            region.made.is_ok()
                && region.hull.iter().zip(&shapes.greatest).all(|(range, &most)| range.high > 0 || most == 0)
        };
        match &regions[0].made {
            Err(error) if !regions.iter().any(is_of_use) => Err(error.clone()),
            _ => Ok(regions.iter().filter_map(Needed::new).collect()),
        }
    }

    /// Makes all the memory that the programs need, and has runs turn to them. The first is left active.
    fn install(&mut self, needed: &[Needed], feeds: &[TypeRange], cache: &Arc<ProgramCache>) -> Result<()> {
        self.state.variables().enlist(&self.standby);
        self.standby.retire_stale();
        for needed in needed.iter().rev() {
            let program = self.bind(needed.compiled.clone(), cache);
            self.make_room(needed, &program, feeds)?;
            let mut programs = self.standby.programs.lock();
            programs.retain(|known| !known.is(&program));
            // An exact program is the quicker.
            let position = if program.compiled.program.is_ranged() {
                programs.partition_point(|known| !known.compiled.program.is_ranged())
            } else {
                0
            };
            programs.insert(position, program.clone());
            drop(programs);
            self.adopt(program);
        }
        self.machine.add_margin(self.options.target.threads)?;
        self.machine.frame.workers.start(self.options.target.threads);
        self.machine.touch();
        self.stash.touch();
        Ok(())
    }

    fn make_room(&mut self, needed: &Needed, bound: &BoundProgram, feeds: &[TypeRange]) -> Result<()> {
        let Compiled { program, .. } = &*needed.compiled;
        if needed.compiled.reads_entropy() {
            self.state.variables().ensure_entropy()?;
        }
        self.machine.reserve(program, &needed.bounds)?;
        for symbols in &needed.samples {
            self.machine.prepare(program, symbols)?;
        }
        // An input may be an output of the last run, fed back by the caller.
        let outputs = (0..needed.compiled.fetches).filter_map(|fetch| needed.output(fetch));
        let largest = outputs
            .map(|range| greatest_bytes(&range))
            .try_fold(0, |most, bytes| bytes.map(|bytes| bytes.max(most)))?;
        let is_open = |range: &TypeRange| range.1.iter().any(|size| !size.is_point());
        let stashed = |range| {
            greatest_bytes(range).map(|bytes| {
                if bytes <= largest || is_open(range) { bytes.min(largest).next_multiple_of(ALIGN) } else { 0 }
            })
        };
        self.stash.reserve(feeds.iter().map(stashed).sum::<Result<usize>>()?)?;
        for (write, range) in needed.writes() {
            let capacity = write.loan.map(|loan| program.loans[loan]).map_or(0, |loan| {
                let bytes = loan.capacity.map_or(0, |bytes| bytes.bound(&needed.bounds).high as usize);
                if loan.slides { sliding_room(bytes) } else { bytes }
            });
            bound.variables[write.used].reserve(greatest_bytes(&range)?.max(capacity), write.start)?;
        }
        Ok(())
    }

    /// Activates the prepared program that fits this run, if there is one, and allocates nothing.
    pub(super) fn switch_to_prepared(&mut self, inputs: &[impl RunInput]) -> Result<bool> {
        self.release();
        let before = self.active.clone();
        // A put may add or retire programs meanwhile, and the search then starts again.
        let mut count = self.standby.programs.lock().len();
        let mut tried = 0;
        loop {
            let programs = self.standby.programs.lock();
            if std::mem::replace(&mut count, programs.len()) != programs.len() {
                tried = 0;
            }
            let Some(program) = programs.get(tried).cloned() else { break };
            drop(programs);
            tried += 1;
            self.activate(program);
            if self.fits(inputs)? {
                return Ok(true);
            }
            self.release();
        }
        match before {
            Some(before) => self.activate(before),
            None => self.active = None,
        }
        Ok(false)
    }
}
