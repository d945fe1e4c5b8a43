//! Compiles for as wide a range of shapes as the rules allow.

use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashMap;

use super::loans::Replacement;
use super::{Options, formulas};
use base::error::{Error, ErrorKind};
use base::tensor::Shape;
use executor::{Domain, Guards, Program};
use ir::{Builder, Constants, Size, Sizes, ToSizes, Val};
use runtime::CancellationToken;

/// A constant plus multiples of a pattern's symbols.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Linear {
    pub constant: i64,
    pub terms: Vec<(usize, i64)>,
}

impl Linear {
    pub fn number(number: usize) -> Self {
        Self { constant: number as i64, terms: Vec::new() }
    }

    pub fn symbol(symbol: usize) -> Self {
        Self { constant: 0, terms: vec![(symbol, 1)] }
    }

    /// What `symbol` is when the sum is 0, if that is a sum of other symbols with nothing negative in it.
    pub fn solved_for(&self, symbol: usize) -> Option<Self> {
        let &(_, sign @ (1 | -1)) = self.terms.iter().find(|(other, _)| *other == symbol)? else { return None };
        let terms: Vec<_> = self
            .terms
            .iter()
            .filter(|(other, _)| *other != symbol)
            .map(|&(other, factor)| (other, -sign * factor))
            .collect();
        let constant = -sign * self.constant;
        (constant >= 0 && !terms.is_empty() && terms.iter().all(|&(_, factor)| factor > 0))
            .then_some(Self { constant, terms })
    }

    pub fn substitute(&mut self, symbol: usize, value: &Self) {
        let Some((_, factor)) = self.terms.extract_if(.., |(other, _)| *other == symbol).next() else { return };
        self.constant += factor * value.constant;
        for &(other, coefficient) in &value.terms {
            match self.terms.iter_mut().find(|(known, _)| *known == other) {
                Some((_, sum)) => *sum += factor * coefficient,
                None => self.terms.push((other, factor * coefficient)),
            }
        }
        self.terms.retain(|&(_, factor)| factor != 0);
    }

    pub fn at(&self, symbols: &[usize]) -> i64 {
        self.terms.iter().fold(self.constant, |sum, &(symbol, factor)| {
            sum.saturating_add(factor.saturating_mul(symbols[symbol] as i64))
        })
    }
}

/// The shapes to compile for, in symbols. An input that it does not name has just the shape that it has now.
#[derive(Clone, Debug)]
pub struct Pattern<K> {
    /// The present value of each symbol.
    pub values: Vec<usize>,
    /// For the first symbols, whether to compile for that value alone.
    pub pinned: Vec<bool>,
    pub inputs: HashMap<K, Vec<Linear>>,
}

impl<K> Default for Pattern<K> {
    fn default() -> Self {
        Self { values: Vec::new(), pinned: Vec::new(), inputs: HashMap::default() }
    }
}

impl<K: Hash + Eq> PartialEq for Pattern<K> {
    fn eq(&self, other: &Self) -> bool {
        (&self.values, &self.pinned, &self.inputs) == (&other.values, &other.pinned, &other.inputs)
    }
}

/// A pattern in one builder.
pub struct OpenPattern<'a, K> {
    pattern: &'a Pattern<K>,
    symbols: Vec<Size>,
}

impl<K: Hash + Eq> OpenPattern<'_, K> {
    /// The sizes of an input that has this shape now.
    pub fn sizes(&self, input: &K, shape: &[usize]) -> Sizes {
        let is_current = |axes: &&Vec<Linear>| {
            axes.iter().map(|axis| axis.at(&self.pattern.values) as usize).eq(shape.iter().copied())
        };
        let size = |axis: &Linear| {
            axis.terms
                .iter()
                .fold(axis.constant.into(), |sum: Size, &(symbol, factor)| sum + self.symbols[symbol] * factor)
        };
        self.pattern
            .inputs
            .get(input)
            .filter(is_current)
            .map_or_else(|| shape.to_sizes(), |axes| axes.iter().map(size).collect())
    }
}

/// What a function was lowered to.
#[derive(Default)]
pub struct Goal {
    pub results: Vec<Val>,
    pub replacements: Vec<Replacement>,
    /// Whether its loops have been rewritten already.
    pub has_counted_loops: bool,
}

/// What compiling a pattern came to.
pub struct Specialised<T> {
    pub outcome: Result<T, Error>,
    /// The values of the symbols for which the outcome is the same, errors aside.
    pub guards: Guards,
    /// Sums that the model needs to be 0.
    pub ties: Vec<Linear>,
    /// Whether a rule needed a size as a number, where that was not 0 or 1.
    pub was_pinned: bool,
}

impl<T> Specialised<T> {
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Specialised<U> {
        let Self { outcome, guards, ties, was_pinned } = self;
        Specialised { outcome: outcome.map(change), guards, ties, was_pinned }
    }
}

/// Lowers and compiles, and gives the program with what its lowering gave. `lower` is called again, on a new builder, if it gives none or if a try proves too bold.
pub fn specialise<K, T>(
    options: Options,
    constants: &Arc<Constants>,
    cancellation: &CancellationToken,
    pattern: &Pattern<K>,
    mut lower: impl FnMut(&mut Builder, &OpenPattern<'_, K>) -> Result<Option<(Goal, T)>, Error>,
) -> Specialised<(Program, T)> {
    let mut pinned = pattern.pinned.clone();
    pinned.resize(pattern.values.len(), false);
    let mut measures = true;
    let mut refusal: Option<(Guards, Vec<Linear>)> = None;
    loop {
        let b = &mut options.builder(constants, cancellation);
        b.measures = measures;
        let all: Vec<Size> = pattern.values.iter().map(|&value| b.given(value).into()).collect();
        let symbols =
            all.iter().zip(&pinned).map(|(&size, &is_pinned)| if is_pinned { size.get().into() } else { size });
        let lowered = lower(b, &OpenPattern { pattern, symbols: symbols.collect() });
        // A symbol that can have only one value is better compiled as that number.
        let pins_more =
            |pinned: &[bool]| all.iter().zip(pinned).any(|(size, is_pinned)| !is_pinned && size.range().is_point());
        let outcome = match lowered {
            Ok(None) => continue,
            Ok(Some(_)) if pins_more(&pinned) && !b.has_guessed() => {
                pinned = all.iter().map(|size| size.range().is_point()).collect();
                continue;
            }
            Ok(Some(_)) if b.has_guessed() => Err(base::error::error!(Internal, "a size was needed before the run")),
            Ok(Some((goal, made))) => super::compile(b, &goal).map(|program| (program, made)),
            Err(error) => Err(error),
        };
        if let Some(time) = b.time {
            b.take_guards(time);
        }
        if b.has_guessed() && std::mem::take(&mut measures) {
            continue;
        }
        let ties = b.ties().into_iter().filter_map(|tie| linear(b, tie)).collect();
        let was_pinned = all.iter().any(|size| size.range().is_point() && size.present() > 1);
        let Err(error) = &outcome else {
            return Specialised { outcome, guards: formulas::guards(b, &b.guards()), ties, was_pinned };
        };
        // The error is only sure, and only has the right numbers, when no size is a symbol.
        let (guards, ties) = refusal.take().unwrap_or_else(|| (formulas::guards(b, &b.guards_of_failure()), ties));
        if error.kind() == ErrorKind::Cancelled || !pinned.contains(&false) {
            return Specialised { outcome, guards, ties, was_pinned: false };
        }
        refusal = Some((guards, ties));
        pinned.fill(true);
    }
}

fn linear(b: &Builder, size: Size) -> Option<Linear> {
    let (constant, terms) = size.linear()?;
    let numbered = |(symbol, factor)| Some((b.given_symbols.iter().position(|&given| given == symbol)?, factor));
    Some(Linear { constant, terms: terms.into_iter().map(numbered).collect::<Option<_>>()? })
}

/// The shapes that inputs had whenever no program fitted them. Axes that have always changed by the same amounts get one
/// symbol, and those that have never changed get none.
#[derive(Clone)]
pub struct ShapeHistory<K> {
    /// Each input's last shape, and for each axis a number that is 0 if it has never changed.
    inputs: HashMap<K, (Shape, Shape)>,
    /// How often symbols have been of no use.
    pub pins: usize,
}

impl<K> Default for ShapeHistory<K> {
    fn default() -> Self {
        Self { inputs: HashMap::default(), pins: 0 }
    }
}

impl<K: Hash + Eq + Clone> ShapeHistory<K> {
    /// After so many, a lowering with symbols is not worth its time.
    const MOST_PINS: usize = 3;

    /// Notes the shape of an input that it may not know yet.
    pub fn note(&mut self, input: K, shape: &[usize]) {
        self.inputs.entry(input).or_insert_with(|| (shape.into(), Shape::from_elem(0, shape.len())));
    }

    /// The pattern that covers the shapes so far, and those that `shape` gives.
    pub fn widen(&mut self, shape: impl Fn(&K) -> Option<Shape>) -> Pattern<K> {
        let mut pattern = Pattern::default();
        let mut symbols: HashMap<(usize, i64), usize> = HashMap::default();
        for (input, (last, classes)) in &mut self.inputs {
            let now = shape(input).unwrap_or_else(|| last.clone());
            if now.len() != last.len() || now.iter().any(|&size| size > Domain::MOST) {
                *classes = Shape::from_elem(0, now.len());
                last.clone_from(&now);
            }
            for ((class, &size), &before) in classes.iter_mut().zip(&now).zip(&*last) {
                let change = (*class, size as i64 - before as i64);
                if change != (0, 0) {
                    let symbol = *symbols.entry(change).or_insert(pattern.values.len());
                    pattern.values.resize(pattern.values.len().max(symbol + 1), size);
                    pattern.values[symbol] = pattern.values[symbol].min(size);
                    *class = symbol + 1;
                }
            }
            *last = now;
        }
        for (input, (shape, classes)) in
            self.inputs.iter().filter(|(_, (_, classes))| classes.iter().any(|&class| class > 0))
        {
            let axis = |(&size, &class): (&usize, &usize)| match class.checked_sub(1) {
                Some(symbol) => Linear { constant: (size - pattern.values[symbol]) as i64, ..Linear::symbol(symbol) },
                None => Linear::number(size),
            };
            pattern.inputs.insert(input.clone(), shape.iter().zip(classes).map(axis).collect());
        }
        if self.pins < Self::MOST_PINS { pattern } else { Pattern::default() }
    }
}
