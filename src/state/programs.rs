//! The programs that were compiled from one function, which plans and forks share.

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::Variables;
use super::chunks::Chunking;
use super::compiled::{CompileRequest, Compiled, Environment, FeedTypes, Findings, InputKey, Keys};
use super::lease::Dependent;
use base::cache::Cache;
use base::error::{Result, ensure};
use base::limits::check_rank;
use base::tensor::Dims;
use compiler::{OpenPattern, Options, ShapeHistory, Specialised, specialise};
use graph::{Attr, Function};
use ir::{Builder, Constants};
use runtime::CancellationToken;

/// The most programs for one set of input types. They differ in what they assume about the variables.
const MOST_VARIANTS: usize = 1024;

pub(super) struct ProgramCache {
    function: Function,
    options: Options,
    constants: Arc<Constants>,
    trainable: Keys,
    may_lend: bool,
    pub chunking: Option<Chunking>,
    /// By the types of the feeds, or by [`ranks_of`] them if their shapes vary. No other lock is taken under this one.
    programs: Mutex<Cache<FeedTypes, Vec<Arc<Variant>>>>,
    findings: Mutex<Findings>,
}

/// One program of a cache.
struct Variant {
    compiled: Arc<Compiled>,
    cache: Weak<ProgramCache>,
}

impl Dependent for Variant {
    fn evict(&self) {
        if let Some(cache) = self.cache.upgrade() {
            cache.edit_variants(&key_of(&self.compiled), |variants| {
                variants.retain(|other| !std::ptr::eq(&**other, self))
            });
        }
    }
}

/// The types with sizes that no tensor has.
fn ranks_of(feeds: &FeedTypes) -> FeedTypes {
    feeds.iter().map(|(dtype, shape)| (*dtype, shape.iter().map(|_| usize::MAX).collect())).collect()
}

fn key_of(compiled: &Compiled) -> FeedTypes {
    let feeds = &compiled.request.feeds;
    if compiled.fixed_feeds == *feeds { feeds.clone() } else { ranks_of(feeds) }
}

/// What tells one cache of a model from another: the source's identity, the count of inputs, and the options.
pub(super) type CacheKey = (String, usize, Options);

/// A model's caches, each of which lasts as long as a plan uses it.
#[derive(Default)]
pub(super) struct ProgramCaches(Mutex<HashMap<CacheKey, Weak<ProgramCache>>>);

impl ProgramCaches {
    pub fn get_or_make(&self, key: CacheKey, make: impl FnOnce() -> Result<ProgramCache>) -> Result<Arc<ProgramCache>> {
        if let Some(known) = self.0.lock().get(&key).and_then(Weak::upgrade) {
            return Ok(known);
        }
        let cache = Arc::new(make()?);
        let mut caches = self.0.lock();
        if caches.len() == caches.capacity() {
            caches.retain(|_, cache| cache.strong_count() > 0);
        }
        caches.insert(key, Arc::downgrade(&cache));
        Ok(cache)
    }
}

impl ProgramCache {
    pub fn new(
        function: Function,
        options: Options,
        constants: Arc<Constants>,
        trainable: Keys,
        chunking: Option<Chunking>,
    ) -> Self {
        let may_lend = !function.graph.all_nodes().any(|node| ops::find(&node.op).is_some_and(|op| op.is_custom));
        Self {
            function,
            options,
            constants,
            trainable,
            may_lend,
            chunking,
            programs: Mutex::default(),
            findings: Mutex::default(),
        }
    }

    pub fn inputs(&self) -> usize {
        self.function.params.len()
    }

    /// The variables that the function is known to write.
    pub fn written(&self) -> Keys {
        self.findings.lock().written.clone()
    }

    /// Whether a feed may have any size along an axis. Only time may in a stream.
    pub fn is_open(&self, feed: usize, axis: usize, rank: usize) -> bool {
        if let Some(chunking) = &self.chunking {
            return chunking.axis(feed, rank).is_ok_and(|time| time == Some(axis));
        }
        match self.function.graph[self.function.params[feed]].attrs.get("shape") {
            Some(Attr::Shape(declared)) => {
                declared.sizes().and_then(|sizes| sizes.get(axis)).is_none_or(|&size| size < 0)
            }
            _ => true,
        }
    }

    /// The latest program that is wanted, and fits these feeds and the variables as they are now.
    fn find(
        &self,
        feeds: &FeedTypes,
        variables: &Variables,
        is_wanted: impl Fn(&Compiled) -> bool,
    ) -> Result<Option<Arc<Compiled>>> {
        for key in [feeds, &ranks_of(feeds)] {
            let variants = self.programs.lock().get(key).cloned().unwrap_or_default();
            for compiled in variants.iter().rev().map(|variant| &variant.compiled) {
                if is_wanted(compiled) && compiled.fits(feeds, variables)? {
                    return Ok(Some(compiled.clone()));
                }
            }
        }
        Ok(None)
    }

    /// A program for a run, which holds none of `volatile` as a constant. A new one serves the shapes in `history` too.
    pub fn for_run(
        self: &Arc<Self>,
        feeds: &FeedTypes,
        variables: &Variables,
        volatile: &Keys,
        history: &mut ShapeHistory<InputKey>,
        cancellation: &CancellationToken,
    ) -> Result<Arc<Compiled>> {
        if let Some(known) = self.find(feeds, variables, |compiled| compiled.request.volatile == *volatile)? {
            return Ok(known);
        }
        self.check(feeds)?;
        // Shapes that the model refuses are soon forgotten.
        let mut wider = history.clone();
        let pattern = wider.widen(|input| match input {
            InputKey::Feed(number) => feeds.get(*number).map(|(_, shape)| shape.clone()),
            InputKey::Variable(key) => variables.get(key).map(|value| value.shape().into()),
        });
        let made = self.compile(
            &CompileRequest { feeds: feeds.clone(), pattern, volatile: volatile.clone() },
            variables,
            cancellation,
        );
        let compiled = made.outcome?;
        wider.pins += usize::from(made.was_pinned);
        *history = wider;
        Ok(compiled)
    }

    /// The program for just this request.
    pub fn for_pattern(
        self: &Arc<Self>,
        request: &CompileRequest,
        variables: &Variables,
        cancellation: &CancellationToken,
    ) -> Specialised<Arc<Compiled>> {
        let known = self
            .check(&request.feeds)
            .and_then(|()| self.find(&request.feeds, variables, |compiled| compiled.request == *request));
        let Some(outcome) = known.transpose() else { return self.compile(request, variables, cancellation) };
        let (guards, ties) =
            outcome.as_ref().map(|known| (known.program.domain.guards.clone(), known.ties.clone())).unwrap_or_default();
        Specialised { outcome, guards, ties, was_pinned: false }
    }

    fn compile(
        self: &Arc<Self>,
        request: &CompileRequest,
        variables: &Variables,
        cancellation: &CancellationToken,
    ) -> Specialised<Arc<Compiled>> {
        let mut findings = self.findings.lock().clone();
        let lower = |b: &mut Builder, pattern: &OpenPattern<'_, InputKey>| {
            let Self { trainable, may_lend, .. } = &**self;
            let leases = Default::default();
            Environment {
                variables,
                trainable,
                request,
                pattern,
                chunking: self.chunking.as_ref(),
                findings: &mut findings,
                may_lend: *may_lend,
                leases,
            }
            .lower(b, &self.function)
        };
        let made = specialise(self.options, &self.constants, cancellation, &request.pattern, lower);
        *self.findings.lock() = findings;
        let ties = made.ties.clone();
        made.map(|(program, mut draft)| {
            let leases = std::mem::take(&mut draft.leases);
            let compiled = Arc::new(Compiled::new(program, draft, request, ties));
            let variant = Arc::new(Variant { compiled: compiled.clone(), cache: Arc::downgrade(self) });
            self.edit_variants(&key_of(&compiled), |variants| {
                if variants.len() == MOST_VARIANTS {
                    variants.remove(0);
                }
                variants.push(variant.clone());
            });
            leases.iter().for_each(|lease| lease.add(&variant));
            compiled
        })
    }

    fn edit_variants(&self, feeds: &FeedTypes, edit: impl FnOnce(&mut Vec<Arc<Variant>>)) {
        let mut programs = self.programs.lock();
        let mut variants = programs.remove(feeds).unwrap_or_default();
        edit(&mut variants);
        if !variants.is_empty() {
            let weight = variants.iter().map(|variant| variant.compiled.program.weight).sum();
            programs.insert(feeds.clone(), variants, weight);
        }
    }

    fn check(&self, feeds: &FeedTypes) -> Result<()> {
        for (feed, (&param, (dtype, shape))) in self.function.params.iter().zip(feeds).enumerate() {
            let param = &self.function.graph[param];
            let (name, attrs) = (param.tensor_name(0).unwrap_or(&param.name), &param.attrs);
            check_rank(shape.len()).map_err(|error| error.within(format_args!("input \"{name}\"")))?;
            let time = self.chunking.as_ref().map_or(Ok(None), |chunking| chunking.axis(feed, shape.len()));
            let time = time.map_err(|error| error.within(format_args!("the time axis of input \"{name}\"")))?;
            if let Some(Attr::Type(want)) = attrs.get("T") {
                ensure!(want == dtype, DType, "input \"{name}\" takes {want}, not {dtype}");
            }
            if let Some(Attr::Shape(want)) = attrs.get("shape") {
                let mut whole = shape.clone();
                if let (Some(axis), Some(sizes)) = (time, want.sizes()) {
                    whole[axis] = sizes.get(axis).map_or(0, |&size| size.max(0) as usize);
                }
                ensure!(want.admits(&whole), Shape, "input \"{name}\" takes shape {want}, not {}", Dims(shape));
            }
        }
        Ok(())
    }
}
