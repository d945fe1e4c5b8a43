//! A function compiled for one set of input types, with what it assumes about the state's variables.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::lease::Lease;
use super::variable::StartEffect;
use super::{Variables, strings};
use base::error::Result;
use base::tensor::{DType, Shape, Tensor};
use executor::Program;
use graph::{Function, VariableKey};
use ir::{BlockId, Builder, Ty, Val};
use ops::lower::{self, Binding, Stored, VariableRole};

pub(super) type Keys = BTreeSet<Arc<str>>;
pub(super) type FeedTypes = Vec<(DType, Shape)>;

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
pub(super) struct VariableUse {
    pub key: Arc<str>,
    pub assumes: Assumption,
    /// Whether the program also writes it.
    pub is_written: bool,
}

/// How a program assigns a variable.
pub(super) struct VariableWrite {
    /// The variable's position among the uses.
    pub used: usize,
    /// The output of the program that it takes after a run.
    pub output: usize,
    pub start: StartEffect,
    /// Whether a reset of the plan resets it.
    pub is_stream_state: bool,
    /// Whether a run keeps other writers waiting. A record cannot lose an update, so it must not.
    pub is_exclusive: bool,
}

pub(super) struct Compiled {
    pub program: Arc<Program>,
    pub feeds: FeedTypes,
    pub fetches: usize,
    /// In the order of the program's inputs.
    pub uses: Vec<VariableUse>,
    /// In order of key, which is the order to lock the variables in.
    pub writes: Vec<VariableWrite>,
    /// The variables that it only reads, and yet does not hold as constants.
    pub volatile: Keys,
    /// The count of its instructions.
    pub weight: usize,
}

/// The variables as one compilation sees them.
pub(super) struct Environment<'a> {
    pub variables: &'a Variables,
    pub trainable: &'a Keys,
    pub volatile: &'a Keys,
    /// The variables that the function is known to write.
    pub written: Keys,
    /// The leases on the values that were given out as constants.
    pub leases: RefCell<Vec<Arc<Lease>>>,
}

impl lower::VariableSource for Environment<'_> {
    fn get(&self, key: &str) -> Stored {
        if (self.volatile.contains(key) || self.written.contains(key))
            && let Some(value) = self.variables.get(key)
        {
            return Stored::Volatile(value);
        }
        let Some((value, lease)) = self.variables.leased(key) else { return Stored::Unset };
        self.leases.borrow_mut().push(lease);
        Stored::Frozen(value)
    }

    fn entropy(&self) -> Result<Stored> {
        self.variables.ensure_entropy().map(Stored::Volatile)
    }

    fn is_trainable(&self, key: &str) -> bool {
        self.trainable.contains(key)
    }
}

impl Compiled {
    /// The program, or none if it proves to write a variable that it took for a constant. `environment` then knows.
    pub fn new(
        mut b: Builder,
        function: &Function,
        feeds: &FeedTypes,
        environment: &mut Environment<'_>,
    ) -> Result<Option<Self>> {
        environment.leases.get_mut().clear();
        let mut args = Vec::new();
        for (dtype, shape) in feeds {
            // A caller's bool may be any byte.
            let given = if *dtype == DType::Bool { DType::U8 } else { *dtype };
            let raw = b.param(BlockId::INPUTS, Ty::tensor(given, shape));
            strings::admit(&mut b, raw, args.len())?;
            args.push(b.cast(raw, *dtype)?);
        }
        let lower::Lowered { mut results, mut bindings } = lower::lower(&mut b, function, &args, environment)?;
        let mut was_misled = false;
        for binding in bindings.iter().filter(|binding| binding.output.is_some()) {
            let is_news = environment.written.insert(binding.key.clone());
            was_misled |= is_news && matches!(binding.assumed, Some(Stored::Frozen(_)));
        }
        if was_misled {
            return Ok(None);
        }
        let fetches = results.len();
        bindings.sort_by_key(|binding| binding.input);
        let written = bindings.iter().enumerate();
        let mut writes: Vec<_> =
            written.filter_map(|(used, binding)| VariableWrite::of(used, binding, &mut results)).collect();
        writes.sort_by_key(|write| &bindings[write.used].key);
        let uses = bindings.into_iter().map(VariableUse::of).collect();
        let results = results.into_iter().map(|value| strings::result(&mut b, value)).collect::<Result<Vec<_>>>()?;
        let weight = b.insts.len();
        let program = Arc::new(compiler::compile(b, &results)?);
        let volatile = environment.volatile.clone();
        Ok(Some(Self { program, feeds: feeds.clone(), fetches, uses, writes, volatile, weight }))
    }

    /// The count of the program's inputs: the feeds, and then the variables that it is passed.
    pub fn input_count(&self) -> usize {
        self.feeds.len() + self.uses.iter().filter(|used| matches!(used.assumes, Assumption::Type(..))).count()
    }

    /// Whether it has an unseeded random op.
    pub fn reads_entropy(&self) -> bool {
        self.uses.iter().any(|used| VariableKey::parse(&used.key) == VariableKey::Entropy)
    }

    /// Whether it can run on `variables` as they are now.
    pub fn fits(&self, variables: &Variables) -> Result<bool> {
        if self.reads_entropy() {
            variables.ensure_entropy()?;
        }
        Ok(self.uses.iter().all(|used| used.assumes.admits(variables.get(&used.key).as_ref())))
    }
}

impl VariableUse {
    fn of(binding: Binding) -> Self {
        let assumes = match binding.assumed {
            None => Assumption::Nothing,
            Some(Stored::Unset) => Assumption::Version(0),
            Some(Stored::Frozen(tensor)) => Assumption::Version(tensor.version()),
            Some(Stored::Volatile(tensor)) => Assumption::Type(tensor.dtype(), tensor.shape().into()),
        };
        Self { key: binding.key, assumes, is_written: binding.output.is_some() }
    }
}

impl VariableWrite {
    /// The binding's write, if it has one. Its value joins `results`.
    fn of(used: usize, binding: &Binding, results: &mut Vec<Val>) -> Option<Self> {
        results.push(binding.output?);
        let role = binding.assumed.is_some().then_some(binding.role);
        let start = match role {
            Some(VariableRole::Stream | VariableRole::Bookkeeping) => StartEffect::Keep,
            Some(VariableRole::Trained) => StartEffect::Move,
            None => StartEffect::Ignore,
        };
        Some(Self {
            used,
            output: results.len() - 1,
            start,
            is_stream_state: role == Some(VariableRole::Stream),
            is_exclusive: !VariableKey::parse(&binding.key).is_record(),
        })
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
