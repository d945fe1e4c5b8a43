//! The programs that were compiled from one function, which plans and forks share.

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::Variables;
use super::compiled::{Compiled, Environment, FeedTypes, Keys};
use super::lease::Dependent;
use base::cache::Cache;
use base::error::{Result, ensure};
use base::limits::check_rank;
use base::tensor::Dims;
use compiler::Options;
use graph::{Attr, Function};
use ir::Constants;
use runtime::CancellationToken;

/// The most programs for one set of input types. They differ in what they assume about the variables.
const MOST_VARIANTS: usize = 1024;

pub(super) struct ProgramCache {
    function: Function,
    options: Options,
    constants: Arc<Constants>,
    trainable: Keys,
    /// No other lock is taken under this one.
    programs: Mutex<Cache<FeedTypes, Vec<Arc<Variant>>>>,
    /// The variables that the function is known to write.
    written: Mutex<Keys>,
}

/// One program of a cache.
struct Variant {
    compiled: Arc<Compiled>,
    cache: Weak<ProgramCache>,
}

impl Dependent for Variant {
    fn evict(&self) {
        if let Some(cache) = self.cache.upgrade() {
            cache
                .edit_variants(&self.compiled.feeds, |variants| variants.retain(|other| !std::ptr::eq(&**other, self)));
        }
    }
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
    pub fn new(function: Function, options: Options, constants: Arc<Constants>, trainable: Keys) -> Self {
        Self { function, options, constants, trainable, programs: Mutex::default(), written: Mutex::default() }
    }

    pub fn inputs(&self) -> usize {
        self.function.params.len()
    }

    /// A program for these feeds that fits the variables as they are now, and holds none of `volatile` as a constant.
    pub fn program(
        self: &Arc<Self>,
        feeds: &FeedTypes,
        variables: &Variables,
        volatile: &Keys,
        cancellation: &CancellationToken,
    ) -> Result<Arc<Compiled>> {
        let variants = self.programs.lock().get(feeds).cloned().unwrap_or_default();
        for compiled in variants.iter().rev().map(|variant| &variant.compiled) {
            if compiled.volatile == *volatile && compiled.fits(variables)? {
                return Ok(compiled.clone());
            }
        }
        drop(variants);
        self.check(feeds)?;
        let written = self.written.lock().clone();
        let mut environment =
            Environment { variables, trainable: &self.trainable, volatile, written, leases: Default::default() };
        let compiled = loop {
            let b = self.options.builder(&self.constants, cancellation);
            if let Some(compiled) = Compiled::new(b, &self.function, feeds, &mut environment)? {
                break Arc::new(compiled);
            }
        };
        *self.written.lock() = environment.written;
        let variant = Arc::new(Variant { compiled: compiled.clone(), cache: Arc::downgrade(self) });
        self.edit_variants(feeds, |variants| {
            if variants.len() == MOST_VARIANTS {
                variants.remove(0);
            }
            variants.push(variant.clone());
        });
        for lease in environment.leases.into_inner() {
            lease.add(&variant);
        }
        Ok(compiled)
    }

    fn edit_variants(&self, feeds: &FeedTypes, edit: impl FnOnce(&mut Vec<Arc<Variant>>)) {
        let mut programs = self.programs.lock();
        let mut variants = programs.remove(feeds).unwrap_or_default();
        edit(&mut variants);
        if !variants.is_empty() {
            let weight = variants.iter().map(|variant| variant.compiled.weight).sum();
            programs.insert(feeds.clone(), variants, weight);
        }
    }

    fn check(&self, feeds: &FeedTypes) -> Result<()> {
        for (&param, (dtype, shape)) in self.function.params.iter().zip(feeds) {
            let param = &self.function.graph[param];
            let (name, attrs) = (param.tensor_name(0).unwrap_or(&param.name), &param.attrs);
            check_rank(shape.len()).map_err(|error| error.within(format_args!("input \"{name}\"")))?;
            if let Some(Attr::Type(want)) = attrs.get("T") {
                ensure!(want == dtype, DType, "input \"{name}\" takes {want}, not {dtype}");
            }
            if let Some(Attr::Shape(want)) = attrs.get("shape") {
                ensure!(want.admits(shape), Shape, "input \"{name}\" takes shape {want}, not {}", Dims(shape));
            }
        }
        Ok(())
    }
}
