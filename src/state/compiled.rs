//! A function compiled for some input types, with what it assumes about the state's variables.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::arrange::with_first;
use super::chunks::{Chunking, LoweredRun};
use super::lease::Lease;
use super::variable::{LoanTerms, StartEffect};
use super::{Variables, strings};
use base::error::Result;
use base::sort::ColdSort;
use base::tensor::{DType, Shape, Tensor};
use compiler::stream::OutputTiming;
use compiler::{Goal, Linear, OpenPattern, Pattern, Replacement};
use executor::Program;
use graph::{Function, VariableKey};
use ir::{BlockId, Builder, Size, Sizes, Ty, Val};
use ops::lower::{self, Binding, Stored, VariableRole};

pub(super) type Keys = BTreeSet<Arc<str>>;
pub(super) type FeedTypes = Vec<(DType, Shape)>;

/// An input of a program.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum InputKey {
    Feed(usize),
    Variable(Arc<str>),
}

/// What to compile a function for.
#[derive(Clone, PartialEq)]
pub(super) struct CompileRequest {
    pub feeds: FeedTypes,
    pub pattern: Pattern<InputKey>,
    /// The variables that are only read, and yet are not to be held as constants.
    pub volatile: Keys,
}

/// What a program assumes about a variable.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Assumption {
    Nothing,
    /// It has this version, or no value if that is 0. Its value is a constant of the program.
    Version(u64),
    /// Its value is the program's next input. The shape is one of those that the program serves.
    Passed {
        dtype: DType,
        shape: Shape,
        loan: Option<LoanTerms>,
    },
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
    /// The number of the program's loan, if it is written in place.
    pub loan: Option<usize>,
    /// Whether a reset of the plan resets it.
    pub is_stream_state: bool,
    /// Whether a run keeps other writers waiting. A record cannot lose an update, so it must not.
    pub is_exclusive: bool,
}

pub(super) struct Compiled {
    pub program: Arc<Program>,
    pub request: CompileRequest,
    /// The types of the feeds, if it serves no others, and otherwise none.
    pub fixed_feeds: FeedTypes,
    /// Whether a run needs nothing but to have the program loaded: it has no symbols, no loans and no objects.
    pub is_plain: bool,
    pub is_streamed: bool,
    pub fetches: usize,
    /// In the order of the program's inputs.
    pub uses: Vec<VariableUse>,
    /// In order of key, which is the order to lock the variables in.
    pub writes: Vec<VariableWrite>,
    /// The shape that each variable was read with when it was compiled, or that of what stood in for it.
    pub reads: Vec<(Arc<str>, Shape)>,
    pub ties: Vec<Linear>,
    /// For each fetch, if feeds arrive in chunks.
    pub timings: Vec<Option<OutputTiming>>,
}

/// What compilations of a function have found out about its variables.
#[derive(Clone, Default)]
pub(super) struct Findings {
    pub written: Keys,
    /// For each that it writes with another shape, the one axis that differs, if there is just one.
    growing: BTreeMap<Arc<str>, Option<usize>>,
}

/// The variables as one lowering sees them.
pub(super) struct Environment<'a> {
    pub variables: &'a Variables,
    pub trainable: &'a Keys,
    pub request: &'a CompileRequest,
    pub pattern: &'a OpenPattern<'a, InputKey>,
    pub chunking: Option<&'a Chunking>,
    pub findings: &'a mut Findings,
    /// Whether a run may keep readers of variables waiting, which it may not if it calls the host.
    pub may_lend: bool,
    /// The leases on the values that were given out as constants.
    pub leases: RefCell<Vec<Arc<Lease>>>,
}

/// A lowering that awaits its program.
pub(super) struct Draft {
    fetches: usize,
    uses: Vec<VariableUse>,
    writes: Vec<VariableWrite>,
    reads: Vec<(Arc<str>, Shape)>,
    /// For each use, the axis that is first in memory, and whether the value slides.
    orders: Vec<(usize, bool)>,
    timings: Vec<Option<OutputTiming>>,
    has_open_feeds: bool,
    is_streamed: bool,
    pub leases: Vec<Arc<Lease>>,
}

impl Environment<'_> {
    /// The axis that a variable of these sizes has first in memory: that along which it grows, so that it is appended to.
    fn outermost(&self, key: &str, sizes: &[Size]) -> usize {
        let is_of_use = |&axis: &usize| {
            sizes.get(axis).is_some_and(|size| !size.is_known()) && sizes[..axis].iter().any(|&size| size != Size::ONE)
        };
        self.findings.growing.get(key).copied().flatten().filter(is_of_use).filter(|_| self.may_lend).unwrap_or(0)
    }

    /// Notes how a variable is written, and tells whether the lowering took it for something else.
    fn learn(&mut self, b: &Builder, binding: &Binding) -> bool {
        let Some(output) = binding.output else { return false };
        let is_news = self.findings.written.insert(binding.key.clone());
        let is_misled = is_news && matches!(binding.assumed, Some(Stored::Frozen(_)));
        let Some(read) = &binding.read else { return is_misled };
        let outermost = self.outermost(&binding.key, read);
        let mut changed =
            (0..read.len()).filter(|&axis| b.rank(output) != read.len() || b.size(output, axis) != read[axis]);
        let is_alike = b.rank(output) == read.len()
            && b.dtype(output).is_numeric()
            && binding.input.is_none_or(|input| b.dtype(input) == b.dtype(output));
        if let Some(axis) = changed.next().or((!is_alike).then_some(0)) {
            let only = (is_alike && changed.next().is_none()).then_some(axis);
            let known = self.findings.growing.entry(binding.key.clone()).or_insert(only);
            known.take_if(|known| Some(*known) != only);
        }
        is_misled || outermost != self.outermost(&binding.key, read)
    }

    fn lower_run(&self, b: &mut Builder, function: &Function) -> Result<LoweredRun> {
        let mut args = Vec::new();
        for (dtype, shape) in &self.request.feeds {
            let input = feed_input(b, *dtype, self.pattern.sizes(&InputKey::Feed(args.len()), shape));
            strings::admit(b, input, args.len())?;
            args.push(b.cast(input, *dtype)?);
        }
        let has_open_feeds = args.iter().any(|&feed| b.is_ranged(feed));
        Ok(LoweredRun {
            lowered: lower::lower(b, function, &args, self)?,
            has_open_feeds,
            timings: Vec::new(),
            sliding: Vec::new(),
        })
    }

    /// The function's instructions, or none if the lowering proves to be misled. The findings then know better.
    pub fn lower(mut self, b: &mut Builder, function: &Function) -> Result<Option<(Goal, Draft)>> {
        let run = match self.chunking {
            Some(chunking) => self.lower_chunk(b, function, chunking)?,
            None => self.lower_run(b, function)?,
        };
        let LoweredRun { lowered: lower::Lowered { mut results, mut bindings }, has_open_feeds, timings, sliding } =
            run;
        if bindings.iter().filter(|binding| self.learn(b, binding)).count() > 0 {
            return Ok(None);
        }
        let fetches = results.len();
        bindings.cold_sort_by_key(|binding| binding.input);
        let mut orders = Vec::new();
        let mut writes = Vec::new();
        let mut replacements = Vec::new();
        for (used, binding) in bindings.iter().enumerate() {
            let axis = binding
                .read
                .as_ref()
                .filter(|_| binding.input.is_some())
                .map_or(0, |read| self.outermost(&binding.key, read));
            let slides = binding.input.is_some_and(|input| sliding.contains(&input));
            orders.push((axis, slides));
            // A variable that is arranged is written back even if this program leaves it as it is.
            let output = match binding.output {
                Some(output) if axis > 0 => Some(b.move_axis(output, axis, 0)?),
                output => output.or(binding.input.filter(|_| axis > 0)),
            };
            let Some(output) = output else { continue };
            let write = VariableWrite::new(used, binding, results.len());
            let input = b[BlockId::INPUTS]
                .params
                .iter()
                .position(|&param| Some(param) == binding.input && b.dtype(param) == b.dtype(output));
            if let Some(input) = input.filter(|_| slides || self.may_lend && write.is_exclusive) {
                replacements.push(Replacement { input, result: results.len(), must_lend: axis > 0 || slides });
            }
            writes.push(write);
            results.push(output);
        }
        writes.cold_sort_by_key(|write| &bindings[write.used].key);
        let present = |sizes: &Sizes| sizes.iter().map(|size| size.present() as usize).collect();
        let reads = bindings
            .iter()
            .filter_map(|binding| Some((binding.key.clone(), present(binding.read.as_ref()?))))
            .collect();
        let mut uses: Vec<VariableUse> = bindings.into_iter().map(VariableUse::of).collect();
        writes.iter().for_each(|write| uses[write.used].is_written = true);
        let results = results.into_iter().map(|value| strings::result(b, value)).collect::<Result<Vec<_>>>()?;
        let draft = Draft {
            fetches,
            uses,
            writes,
            reads,
            orders,
            timings,
            has_open_feeds,
            is_streamed: self.chunking.is_some(),
            leases: self.leases.into_inner(),
        };
        Ok(Some((Goal { results, replacements, has_counted_loops: self.chunking.is_some() }, draft)))
    }
}

/// The input that receives a feed. A caller's bool may be any byte.
pub(super) fn feed_input(b: &mut Builder, dtype: DType, sizes: Sizes) -> Val {
    b.param(BlockId::INPUTS, Ty::Tensor(if dtype == DType::Bool { DType::U8 } else { dtype }, sizes))
}

impl lower::VariableSource for Environment<'_> {
    fn get(&self, key: &str) -> Stored {
        if (self.request.volatile.contains(key) || self.findings.written.contains(key))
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

    fn input(&self, b: &mut Builder, key: &str, value: &Tensor) -> [Val; 2] {
        let is_open = self.chunking.is_none();
        let mut sizes = if is_open {
            self.pattern.sizes(&InputKey::Variable(key.into()), value.shape())
        } else {
            ir::ToSizes::to_sizes(value.shape())
        };
        let axis = self.outermost(key, &sizes);
        if axis > 0 {
            sizes[..=axis].rotate_right(1);
        }
        let input = b.param(BlockId::INPUTS, Ty::Tensor(value.dtype(), sizes));
        if self.findings.written.contains(key) && compiler::may_lend(b, input) {
            b.ir.written.insert(input);
        }
        [input, if axis > 0 { b.move_axis(input, 0, axis).expect("the input has that axis") } else { input }]
    }
}

impl Compiled {
    pub fn new(program: Program, draft: Draft, request: &CompileRequest, ties: Vec<Linear>) -> Self {
        let Draft { fetches, mut uses, mut writes, reads, orders, timings, has_open_feeds, is_streamed, .. } = draft;
        for write in &mut writes {
            write.loan = program.loans.iter().position(|loan| loan.output == write.output);
            if let Assumption::Passed { loan, .. } = &mut uses[write.used].assumes {
                let (outermost, slides) = orders[write.used];
                *loan = write.loan.map(|_| LoanTerms { outermost, slides, start: write.start });
            }
        }
        Self {
            is_plain: !is_streamed && !program.is_dynamic() && !program.is_ranged() && program.loans.is_empty(),
            fixed_feeds: if has_open_feeds { FeedTypes::new() } else { request.feeds.clone() },
            program: Arc::new(program),
            request: request.clone(),
            is_streamed,
            fetches,
            uses,
            writes,
            reads,
            ties,
            timings,
        }
    }

    pub fn feed_count(&self) -> usize {
        self.request.feeds.len()
    }

    /// Whether it ends a stream.
    pub fn finishes(&self) -> bool {
        self.is_streamed && self.request.feeds.is_empty()
    }

    /// The count of the program's inputs: the feeds, and then the variables that it is passed.
    pub fn input_count(&self) -> usize {
        self.program.domain.inputs.len()
    }

    pub fn loan_terms(&self, write: &VariableWrite) -> Option<LoanTerms> {
        if let Assumption::Passed { loan, .. } = self.uses[write.used].assumes { loan } else { None }
    }

    /// Whether it has an unseeded random op.
    pub fn reads_entropy(&self) -> bool {
        self.uses.iter().any(|used| VariableKey::parse(&used.key) == VariableKey::Entropy)
    }

    /// Whether it can run on feeds of these shapes, and on `variables` as they are now.
    pub fn fits(&self, feeds: &FeedTypes, variables: &Variables) -> Result<bool> {
        if self.reads_entropy() {
            variables.ensure_entropy()?;
        }
        let mut shapes: Vec<Shape> = feeds.iter().map(|(_, shape)| shape.clone()).collect();
        for used in &self.uses {
            match (&used.assumes, variables.get(&used.key)) {
                (Assumption::Nothing, _) => {}
                (&Assumption::Version(version), value) if value.as_ref().map_or(0, Tensor::version) == version => {}
                (Assumption::Passed { dtype, shape, loan }, Some(value))
                    if (value.dtype(), value.shape().len()) == (*dtype, shape.len()) =>
                {
                    shapes.push(with_first(value.shape(), loan.map_or(0, |terms| terms.outermost)));
                }
                _ => return Ok(false),
            }
        }
        Ok(self.program.domain.admits(|input| &shapes[input], &mut Vec::new()))
    }
}

impl VariableUse {
    fn of(binding: Binding) -> Self {
        let assumes = match binding.assumed {
            None => Assumption::Nothing,
            Some(Stored::Unset) => Assumption::Version(0),
            Some(Stored::Frozen(tensor)) => Assumption::Version(tensor.version()),
            Some(Stored::Volatile(tensor)) => {
                Assumption::Passed { dtype: tensor.dtype(), shape: tensor.shape().into(), loan: None }
            }
        };
        Self { key: binding.key, assumes, is_written: false }
    }
}

impl VariableWrite {
    fn new(used: usize, binding: &Binding, output: usize) -> Self {
        let role = binding.assumed.is_some().then_some(binding.role);
        let start = match role {
            Some(VariableRole::Stream) => StartEffect::Keep,
            Some(VariableRole::Trained | VariableRole::Bookkeeping) => StartEffect::Move,
            None => StartEffect::Ignore,
        };
        Self {
            used,
            output,
            start,
            loan: None,
            is_stream_state: role == Some(VariableRole::Stream),
            is_exclusive: !VariableKey::parse(&binding.key).is_record(),
        }
    }
}
