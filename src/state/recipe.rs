//! The function that a plan computes, and the programs that were compiled from it.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::{Model, Variables};
use base::error::{Result, ensure};
use base::limits::check_rank;
use base::tensor::{DType, Dims, Shape, Tensor};
use compiler::Options;
use executor::Program;
use graph::{Attr, Function};
use ir::{BlockId, Constants, Ty, Val};
use ops::lower::{self, Binding, Stored};
use runtime::Watch;

/// Says what a plan computes. Each way in has its own.
pub trait Source: Send + Sync {
    /// Equal for sources that give the same function, so that their plans share programs.
    fn identity(&self) -> String;

    /// The function in `model`, for a run with this many inputs. A parameter's attributes `T` and `shape`, where it has
    /// them, say what it accepts.
    fn function(&self, model: &Model, inputs: usize) -> Result<Function>;
}

/// A function that is no part of the graph. Its plans share no programs.
impl Source for Function {
    fn identity(&self) -> String {
        format!("function {}", super::fresh_id())
    }

    fn function(&self, _: &Model, _: usize) -> Result<Function> {
        Ok(self.clone())
    }
}

/// The most programs that a recipe keeps, and the most steps in them all, beyond which the least lately used go.
const MOST_PROGRAMS: usize = 1024;
const MOST_WEIGHT: usize = 1 << 17;

pub(super) type Keys = BTreeSet<Arc<str>>;
pub(super) type Types = Vec<(DType, Shape)>;

/// What a program assumes about a variable.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Assumption {
    Nothing,
    /// It has this version, or no value if that is 0. Its value is a constant of the program.
    Version(u64),
    /// It has this type. Its value is the program's next input.
    Type(DType, Shape),
}

/// How a program uses a variable.
pub(super) struct Use {
    pub key: Arc<str>,
    pub assumes: Assumption,
    /// The output of the program that it takes after a run.
    pub output: Option<usize>,
}

pub(super) struct Compiled {
    pub program: Arc<Program>,
    pub feeds: Types,
    pub fetches: usize,
    /// In the order of the program's inputs.
    pub uses: Vec<Use>,
    /// The positions in `uses` of the variables that it writes, in order of key, which is the order to lock them in.
    pub writes: Vec<usize>,
    /// The variables that it only reads, and yet does not hold as constants.
    pub changing: Keys,
    weight: usize,
}

#[derive(Default)]
struct Shelf {
    programs: HashMap<Types, Vec<(Arc<Compiled>, u64)>>,
    clock: u64,
    /// The variables that the function is known to write.
    written: Keys,
}

pub(super) struct Recipe {
    function: Function,
    options: Options,
    constants: Arc<Constants>,
    shelf: Mutex<Shelf>,
}

/// A model's recipes, which last as long as a plan uses them.
#[derive(Default)]
pub(super) struct Recipes(Mutex<HashMap<(String, usize, Options), Weak<Recipe>>>);

impl Recipe {
    pub fn get(model: &Model, source: &dyn Source, inputs: usize, options: Options) -> Result<Arc<Self>> {
        let (key, recipes) = ((source.identity(), inputs, options), &model.recipes().0);
        if let Some(known) = recipes.lock().get(&key).and_then(Weak::upgrade) {
            return Ok(known);
        }
        let function = source.function(model, inputs)?;
        ops::check_attr_names(function.graph.all_nodes())?;
        let function = graph::structure(function)?;
        function.graph.check_size()?;
        let feeds = function.params.len();
        ensure!(feeds == inputs, InvalidArgument, "the plan takes {feeds} inputs, not {inputs}");
        let recipe = Arc::new(Self { function, options, constants: model.constants.clone(), shelf: Mutex::default() });
        let mut recipes = recipes.lock();
        if recipes.len() == recipes.capacity() {
            recipes.retain(|_, recipe| recipe.strong_count() > 0);
        }
        recipes.insert(key, Arc::downgrade(&recipe));
        Ok(recipe)
    }

    pub fn inputs(&self) -> usize {
        self.function.params.len()
    }

    /// A program for these feeds that fits the variables as they are now, and holds none of `changing` as a constant.
    pub fn program(
        &self,
        feeds: &Types,
        variables: &Variables,
        changing: &Keys,
        watch: &Watch,
    ) -> Result<Arc<Compiled>> {
        let mut written = {
            let shelf = &mut *self.shelf.lock();
            shelf.clock += 1;
            let fits = |compiled: &Compiled| {
                compiled.changing == *changing && compiled.uses.iter().all(|used| used.holds(variables))
            };
            if let Some((compiled, used)) =
                shelf.programs.get_mut(feeds).into_iter().flatten().find(|entry| fits(&entry.0))
            {
                *used = shelf.clock;
                return Ok(compiled.clone());
            }
            shelf.written.clone()
        };
        self.check(feeds)?;
        let compiled = loop {
            if let Some(compiled) = self.compile(feeds, variables, changing, &mut written, watch)? {
                break Arc::new(compiled);
            }
        };
        let shelf = &mut *self.shelf.lock();
        shelf.written = written;
        shelf.make_room(compiled.weight);
        shelf.programs.entry(feeds.clone()).or_default().push((compiled.clone(), shelf.clock));
        Ok(compiled)
    }

    /// Drops the programs that hold an old value of a variable.
    pub fn forget(&self, stale: &Use) {
        let holds = |compiled: &Compiled| {
            compiled.uses.iter().any(|used| used.assumes == stale.assumes && used.key == stale.key)
        };
        self.shelf.lock().retain(|compiled, _| !holds(compiled));
    }

    fn check(&self, feeds: &Types) -> Result<()> {
        for (&param, (dtype, shape)) in self.function.params.iter().zip(feeds) {
            let (name, attrs) = (&self.function.graph[param].name, &self.function.graph[param].attrs);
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

    /// The program, or none if it proves to write variables that were not in `written`, which then has them.
    fn compile(
        &self,
        feeds: &Types,
        variables: &Variables,
        changing: &Keys,
        written: &mut Keys,
        watch: &Watch,
    ) -> Result<Option<Compiled>> {
        let mut b = self.options.builder(&self.constants, watch);
        let mut args = Vec::new();
        for (dtype, shape) in feeds {
            // A caller's bool may be any byte.
            let raw =
                b.param(BlockId::INPUTS, Ty::tensor(if *dtype == DType::Bool { DType::U8 } else { *dtype }, shape));
            args.push(b.cast(raw, *dtype)?);
        }
        let lower::Lowered { mut results, mut bindings } =
            lower::lower(&mut b, &self.function, &args, &Snapshot { variables, changing: [changing, written] })?;
        let mut learnt = false;
        for binding in bindings.iter().filter(|binding| binding.output.is_some()) {
            learnt |= written.insert(binding.key.clone()) && matches!(binding.assumed, Some(Stored::Steady(_)));
        }
        if learnt {
            return Ok(None);
        }
        let fetches = results.len();
        bindings.sort_by_key(|binding| binding.input);
        let uses: Vec<Use> = bindings.into_iter().map(|binding| Use::of(binding, &mut results)).collect();
        let mut writes: Vec<usize> = (0..uses.len()).filter(|&used| uses[used].output.is_some()).collect();
        writes.sort_by_key(|&used| &uses[used].key);
        let weight = b.insts.len();
        let program = Arc::new(compiler::compile(b, &results)?);
        Ok(Some(Compiled { program, feeds: feeds.clone(), fetches, uses, writes, changing: changing.clone(), weight }))
    }
}

impl Use {
    fn of(binding: Binding, results: &mut Vec<Val>) -> Self {
        let assumes = match binding.assumed {
            None => Assumption::Nothing,
            Some(Stored::Unset) => Assumption::Version(0),
            Some(Stored::Steady(tensor)) => Assumption::Version(tensor.version()),
            Some(Stored::Changing(tensor)) => Assumption::Type(tensor.dtype(), tensor.shape().into()),
        };
        results.extend(binding.output);
        Self { key: binding.key, assumes, output: binding.output.map(|_| results.len() - 1) }
    }

    /// Whether a run that writes it keeps other writers waiting. What the library only records there, such as a scope
    /// plan's results, cannot lose an update, and must not make plans wait for each other.
    #[inline]
    pub fn needs_turn(&self) -> bool {
        !(matches!(self.assumes, Assumption::Nothing) && self.key.starts_with('\0'))
    }

    /// Its key, if the program reads it as well as writes it.
    #[inline]
    pub fn carried_key(&self) -> Option<&str> {
        (self.output.is_some() && !matches!(self.assumes, Assumption::Nothing)).then_some(&self.key)
    }

    fn holds(&self, variables: &Variables) -> bool {
        self.assumes.admits(variables.get(&self.key).as_ref())
    }
}

impl Assumption {
    #[inline]
    pub fn admits(&self, value: Option<&Tensor>) -> bool {
        match self {
            Self::Nothing => true,
            Self::Version(version) => value.map_or(0, Tensor::version) == *version,
            Self::Type(dtype, shape) => {
                value.is_some_and(|value| value.dtype() == *dtype && value.shape() == &shape[..])
            }
        }
    }
}

impl Shelf {
    fn retain(&mut self, keep: impl Fn(&Compiled, u64) -> bool) {
        self.programs.retain(|_, variants| {
            variants.retain(|(compiled, used)| keep(compiled, *used));
            !variants.is_empty()
        });
    }

    fn make_room(&mut self, weight: usize) {
        const LEAST_KEPT: usize = 4;
        let mut entries: Vec<_> =
            self.programs.values().flatten().map(|(compiled, used)| (*used, compiled.weight)).collect();
        entries.sort_unstable_by(|a, b| b.cmp(a));
        let mut total = weight;
        let first_dropped = entries.iter().enumerate().find(|(count, (_, weight))| {
            total += weight;
            *count >= LEAST_KEPT && (count + 1 >= MOST_PROGRAMS || total > MOST_WEIGHT)
        });
        if let Some((_, &(cut, _))) = first_dropped {
            self.retain(|_, used| used > cut);
        }
    }
}

struct Snapshot<'a> {
    variables: &'a Variables,
    changing: [&'a Keys; 2],
}

impl lower::Variables for Snapshot<'_> {
    fn get(&self, key: &str) -> Stored {
        match self.variables.get(key) {
            None => Stored::Unset,
            Some(value) if value.dtype().size() > 0 && self.changing.iter().any(|keys| keys.contains(key)) => {
                Stored::Changing(value)
            }
            Some(value) => Stored::Steady(value),
        }
    }
}
