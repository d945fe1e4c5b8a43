//! Where symbols come from, and what a program has assumed of them.

use runtime::Interval;
use smallvec::SmallVec;

use super::size::if_any;
use super::{BlockId, Builder, Condition, Def, Form, Ir, Kernel, Op, Size, Sizes, Symbol, Symbols, Ty, Val};
use crate::require;
use base::error::{Result, ensure, error};
use base::limits;
use base::tensor::{DType, Dims, INLINE_RANK, byte_size, check_axes};

impl Ty {
    /// The sizes of a tensor, or of a list's items.
    pub fn sizes(&self) -> &[Size] {
        match self {
            Self::Tensor(_, sizes) => sizes,
            Self::List(item) => item.sizes(),
            Self::Any | Self::Never => &[],
        }
    }
}

impl Ir {
    /// The sizes, strides and offset of a value.
    pub fn all_sizes(&self, value: Val) -> impl Iterator<Item = Size> {
        let (offset, strides) = match &self[value].def {
            Def::View { offset, strides, .. } => (Some(*offset), &strides[..]),
            _ => (None, &[][..]),
        };
        self.ty(value).sizes().iter().chain(strides).copied().chain(offset)
    }

    /// Whether any of its sizes, its strides or its offset is a formula.
    pub fn is_ranged(&self, value: Val) -> bool {
        self.has_symbols && self.all_sizes(value).any(|size| !size.is_known())
    }

    /// Whether only the run knows the layout of the value, or of the memory under it.
    pub fn is_measured(&self, value: Val) -> bool {
        !self.definitions.is_empty()
            && self.all_sizes(value).chain(self.all_sizes(self.base(value))).any(Size::is_measured)
    }

    /// The values whose making gives these sizes their measured symbols.
    pub fn definers(&self, sizes: impl Iterator<Item = Size>) -> impl Iterator<Item = Val> {
        let symbols = sizes.take_while(|_| !self.definitions.is_empty()).flat_map(Size::symbols);
        symbols.filter_map(|symbol| self.definitions.get(&symbol).copied())
    }

    /// The outermost block in which these sizes are known.
    pub fn scope(&self, sizes: impl Iterator<Item = Size> + Clone) -> BlockId {
        let outermost = if sizes.clone().all(Size::is_known) { BlockId::CONSTANTS } else { BlockId::INPUTS };
        self.definers(sizes).map(|definer| self[definer].block).fold(outermost, |a, b| self.deeper(a, b))
    }

    pub(super) fn deeper(&self, a: BlockId, b: BlockId) -> BlockId {
        if self[a].depth >= self[b].depth { a } else { b }
    }

    /// The axes of a loop's variable, or of a loop's or a branch's output, whose symbols take their values from whatever
    /// is moved to it.
    pub fn own_symbols(&self, value: Val) -> impl Iterator<Item = (usize, Symbol)> {
        let own =
            move |size: &Size| size.symbols().into_iter().find(|symbol| self.definitions.get(symbol) == Some(&value));
        self.ty(value).sizes().iter().enumerate().filter_map(move |(axis, size)| Some((axis, own(size)?)))
    }
}

/// Fails unless a tensor can have this shape, and estimates its bytes.
pub fn check_shape(dtype: DType, sizes: &[Size]) -> Result<usize> {
    for size in sizes {
        require!(size.at_least(0), InvalidArgument, "a size in {} is negative", Dims(sizes));
    }
    check_axes(sizes.len())?;
    if sizes.iter().all(|size| size.is_known()) {
        return byte_size(dtype, &super::numbers(sizes));
    }
    Ok((super::product(sizes) * dtype.size()).estimate().max(0) as usize)
}

impl Builder {
    /// A size of an input, which has this value now.
    pub fn given(&mut self, present: usize) -> Symbol {
        self.ir.has_symbols = true;
        let symbol = Symbol::given(present);
        self.ir.given_symbols.push(symbol);
        symbol
    }

    /// A size that only the run knows. It needs an entry in [`Ir::definitions`] before it can be compiled.
    pub fn unknown(&mut self) -> Symbol {
        self.unknown_in(Interval::new(0, limits::TENSOR_BYTES as i64))
    }

    pub fn unknown_in(&mut self, range: Interval) -> Symbol {
        self.ir.has_symbols = true;
        Symbol::measured(range)
    }

    /// A size with the length of a sequence that is to be streamed replaced by that of a typical chunk.
    pub fn at_once(&self, size: Size) -> Size {
        self.time.map_or(size, |time| size.with(time, 64.into()))
    }

    /// Whether `number` is what the length of a sequence that is to be streamed comes to in the model's file.
    pub fn restates(&self, number: Size, length: Size) -> bool {
        self.time.zip(self.declared_length).is_some_and(|(time, declared)| {
            length.symbols().contains(&time) && length.with(time, declared.into()) == number
        })
    }

    /// Fails if a rule has taken the length of a sequence that is to be streamed as a number.
    pub fn check_time(&self) -> Result<()> {
        let is_pinned = self.time.is_some_and(|time| Size::from(time).range().is_point());
        ensure!(!is_pinned, Unsupported, "it cannot be streamed: it needs the length of the whole sequence");
        Ok(())
    }

    /// Makes a loop's variable, or a loop's or a branch's output, the owner of its unknown sizes that have no definition.
    pub fn adopt_symbols(&mut self, value: Val) {
        for size in self.sizes(value) {
            if let Form::Symbol(symbol @ Symbol { is_measured: true, .. }) = size.form() {
                self.ir.definitions.entry(symbol).or_insert(value);
            }
        }
    }

    /// The size that an integer of one element has in the run, which must be in `range`.
    pub fn measure(&mut self, integer: Val, range: Interval) -> Result<Size> {
        let integer = self.indices(integer)?;
        let integer = self.reshape(integer, &[])?;
        let known = self.measurements.get(&integer).filter(|symbol| self.is_visible(self.definitions[symbol]));
        if let Some(&symbol) = known {
            return Ok(symbol.into());
        }
        let symbol = self.unknown_in(range);
        let definer = self.emit(Op::Measure(symbol), &[integer], &[Ty::tensor(DType::U8, &[0])])?[0];
        self.ir.definitions.insert(symbol, definer);
        self.measurements.insert(integer, symbol);
        Ok(symbol.into())
    }

    /// Notes that a size that was just measured is at most `most`, so that memory can be set aside for it.
    pub fn bound(&mut self, size: Size, most: Size) {
        if let Form::Symbol(symbol @ Symbol { is_measured: true, .. }) = size.form()
            && !most.symbols().contains(&symbol)
        {
            self.ir.bounds.entry(symbol).or_insert(most);
        }
    }

    /// The `count` sizes, none negative, that `formula` makes of the `given` ones. If it asks what only the run can
    /// tell, the run calls it on numbers, and its results are measured.
    pub fn derive(
        &mut self,
        given: &[Size],
        count: usize,
        formula: impl Fn(&[Size]) -> Result<Sizes> + Send + Sync + 'static,
    ) -> Result<Sizes> {
        if !given.iter().any(|size| size.is_measured()) {
            return formula(given);
        }
        if let Some(outcome) = self.attempt(|_| formula(given)) {
            return outcome;
        }
        let kernel = Kernel::new(move |io| {
            let given: SmallVec<[Size; 2 * INLINE_RANK]> =
                io.input::<i64>(0)?.iter().map(|&size| size.into()).collect();
            io.output::<i64>()?.iter_mut().zip(formula(&given)?).for_each(|(out, size)| *out = size.get());
            Ok(())
        });
        let given = self.listed(DType::I64, &[given.len()], given)?;
        let numbers = self.kernel1(kernel, &[given], DType::I64, &[count])?;
        (0..count).map(|at| self.pick(numbers, 0, at).and_then(|number| self.measure_size(number))).collect()
    }

    /// As [`Builder::measure`], of an integer that is not negative.
    pub fn measure_size(&mut self, integer: Val) -> Result<Size> {
        self.measure(integer, Interval::new(0, i64::MAX))
    }

    /// An object as a tensor of this dtype and these sizes, of which the run measures those that are not given.
    pub fn typed(&mut self, object: Val, dtype: DType, sizes: &[Option<Size>]) -> Result<Val> {
        if self.is_fixed(object) {
            return Ok(object);
        }
        if let Some(sizes) = sizes.iter().copied().collect() {
            return self.convert(object, &Ty::Tensor(dtype, sizes));
        }
        if !self.measures {
            return Ok(object);
        }
        let shape = Kernel::new(|io| {
            let shape = io.view(0)?.shape();
            let out = io.output::<i64>()?;
            ensure!(shape.len() == out.len(), Shape, "expected rank {}, not shape {}", out.len(), Dims(shape));
            out.iter_mut().zip(shape).for_each(|(out, &size)| *out = size as i64);
            Ok(())
        });
        let shape = self.kernel1(shape, &[object], DType::I64, &[sizes.len()])?;
        let mut measured = Sizes::new();
        for (axis, size) in sizes.iter().enumerate() {
            let integer = self.pick(shape, 0, axis)?;
            measured.push(size.map_or_else(|| self.measure_size(integer), Ok)?);
        }
        self.convert(object, &Ty::Tensor(dtype, measured))
    }

    /// Adds the instructions that check what was required of measured sizes.
    pub fn add_checks(&mut self) -> Result<()> {
        if !self.has_symbols {
            return Ok(());
        }
        for (condition, error) in if_any(|table| std::mem::take(&mut table.checks)) {
            let block = self.home_at(self[self.scope([condition.size].into_iter())].depth, true);
            self.push(block, Op::Check { condition, error, shapes: self.operand_shapes.clone() }, &[], &[])?;
        }
        Ok(())
    }

    /// Whether a question that only the run can answer was answered with a guess, which nothing may be built on.
    pub fn has_guessed(&self) -> bool {
        self.has_symbols && if_any(|table| table.has_guessed)
    }

    /// Runs `work`, and gives its outcome unless it guessed or wanted a value. It then leaves no effect behind.
    pub fn attempt<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Option<Result<T>> {
        if let Err(error) = self.add_checks() {
            return Some(Err(error));
        }
        let first = self.insts.len();
        let had_guessed = if_any(|table| std::mem::take(&mut table.has_guessed));
        self.wanted = None;
        let outcome = work(self).and_then(|made| self.add_checks().map(|()| made));
        let has_guessed = if_any(|table| {
            table.checks.clear();
            std::mem::replace(&mut table.has_guessed, had_guessed)
        });
        if outcome.is_ok() || has_guessed {
            if_any(|table| table.guards_at_failure = None);
        }
        if !has_guessed && (self.wanted.take().is_none() || outcome.is_ok()) {
            return Some(outcome);
        }
        for inst in self.ir.insts[first..].iter_mut().filter(|inst| inst.op.has_effect()) {
            inst.op = Op::Kernel(Kernel::new(|_| Err(error!(Internal, "the work of an abandoned rule was run"))));
        }
        None
    }

    /// The conditions on given symbols that all the work so far rests on.
    pub fn guards(&self) -> Vec<Condition> {
        if_any(|table| table.guards.clone())
    }

    /// Those that the last refusal rests on. Putting it into words may have added others.
    pub fn guards_of_failure(&self) -> Vec<Condition> {
        if_any(|table| table.guards.iter().take(table.guards_at_failure.unwrap_or(usize::MAX)).copied().collect())
    }

    /// Takes the guards on a symbol away, for the caller to see to.
    pub fn take_guards(&mut self, symbol: Symbol) -> Vec<Condition> {
        let (taken, kept) = self.guards().into_iter().partition(|guard| guard.size.symbols().contains(&symbol));
        if_any(|table| {
            table.guards = kept;
            table.guards_at_failure = None;
        });
        taken
    }

    /// The differences between sizes that the model needs to be equal, or broadcasts against each other.
    pub fn ties(&self) -> Vec<Size> {
        if_any(|table| table.ties.clone())
    }

    /// Commits the program to the present sizes that `value` is computed from, if it is computed from nothing else.
    pub(super) fn pin_sources(&self, value: Val) {
        let mut symbols = Symbols::new();
        for source in self.sources(value) {
            if matches!(self[source].def, Def::Param) {
                return;
            }
            let listed = self.producer(source).map(|inst| inst.op.sizes()).unwrap_or_default();
            symbols.extend(listed.into_iter().chain(self.all_sizes(source)).flat_map(Size::symbols));
        }
        symbols.extend(self.all_sizes(value).flat_map(Size::symbols));
        symbols.into_iter().filter(|symbol| !symbol.is_measured).for_each(|symbol| _ = Size::from(symbol).get());
    }
}
