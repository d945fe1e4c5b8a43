//! The symbols and formulas of the compilation that this thread is in, and what it has assumed of them.
//!
//! They are the thread's so that a [`Size`] can be a plain word with operators.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;

use foldhash::{HashMap, HashSet};
use runtime::{Interval, Operator, Relation};
use smallvec::SmallVec;

use super::polynomial::{AtomId, Monomial, Polynomial};
use super::{Condition, Size, Symbol, Symbols};
use base::error::Error;

/// What a symbol counts as, at least, when a cost is estimated.
pub const TYPICAL: i64 = 32;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Atom {
    Symbol(Symbol),
    Binary(Operator, Size, Size),
}

/// What is worked out once for each atom and formula.
#[derive(Clone, Default)]
pub struct Facts {
    pub present: i64,
    pub estimate: i64,
    pub symbols: Symbols,
}

#[derive(Default)]
pub struct Table {
    atoms: Vec<(Atom, Interval, Facts)>,
    atom_ids: HashMap<Atom, AtomId>,
    formulas: Vec<(Polynomial, Facts)>,
    formula_ids: HashMap<Polynomial, usize>,
    /// The conditions on given symbols that the work so far rests on, in order.
    pub guards: Vec<Condition>,
    /// How many there were when a requirement last failed.
    pub guards_at_failure: Option<usize>,
    guarded: HashSet<Condition>,
    /// The differences that were asked to be 0 of sizes that must be equal, whatever the answer.
    pub ties: Vec<Size>,
    /// The conditions that the run must check before any more work, with their errors.
    pub checks: Vec<(Condition, Error)>,
    /// Whether something was asked that only a run can answer, and was answered with a guess.
    pub has_guessed: bool,
    /// While it is set, questions are answered from present values and leave no trace.
    pub is_peeking: bool,
}

thread_local! {
    /// It is empty outside a [`SizeScope`], and so needs no destructor, which would outlive an unloaded library.
    static CURRENT: ManuallyDrop<RefCell<Option<Box<Table>>>> = const { ManuallyDrop::new(RefCell::new(None)) };
}

/// While it lives, the thread has a table of its own. Scopes nest, and no size may leave the one that made it.
pub struct SizeScope(Option<Box<Table>>, PhantomData<Size>);

impl SizeScope {
    pub fn begin() -> Self {
        Self(CURRENT.with(|current| current.take()), PhantomData)
    }
}

impl Drop for SizeScope {
    fn drop(&mut self) {
        CURRENT.with(|current| current.replace(self.0.take()));
    }
}

/// `work` must not come back here.
pub fn with_table<R>(work: impl FnOnce(&mut Table) -> R) -> R {
    CURRENT.with(|current| work(current.borrow_mut().get_or_insert_default()))
}

/// As [`with_table`], for work that has nothing to do while there are no symbols.
pub fn if_any<R: Default>(work: impl FnOnce(&mut Table) -> R) -> R {
    CURRENT.with(|current| current.borrow_mut().as_deref_mut().map(work).unwrap_or_default())
}

fn union(symbols: impl Iterator<Item = Symbol>) -> Symbols {
    let mut all: Symbols = symbols.collect();
    all.sort_unstable();
    all.dedup();
    all
}

impl Table {
    pub fn symbol(&mut self, range: Interval, present: Option<i64>) -> Symbol {
        let symbol = Symbol { atom: self.atoms.len() as u32, is_measured: present.is_none() };
        let present = present.unwrap_or(TYPICAL.clamp(range.low, range.high));
        let facts =
            Facts { present, estimate: present.max(TYPICAL).min(range.high), symbols: SmallVec::from_slice(&[symbol]) };
        self.atoms.push((Atom::Symbol(symbol), range, facts));
        symbol
    }

    pub fn atom(&self, id: AtomId) -> Atom {
        self.atoms[id.0 as usize].0
    }

    /// The size that is exactly this operation.
    pub fn binary(&mut self, operator: Operator, a: Size, b: Size) -> Size {
        let atom = Atom::Binary(operator, a, b);
        if !self.atom_ids.contains_key(&atom) {
            let range = operator.bound(self.range(a), self.range(b));
            let [a, b] = [a, b].map(|size| self.facts(size));
            let facts = Facts {
                present: operator.apply(a.present, b.present),
                estimate: operator.apply(a.estimate, b.estimate),
                symbols: union(a.symbols.into_iter().chain(b.symbols)),
            };
            self.atom_ids.insert(atom, AtomId(self.atoms.len() as u32));
            self.atoms.push((atom, range, facts));
        }
        self.intern(Polynomial::term(&[self.atom_ids[&atom]], 1))
    }

    pub fn intern(&mut self, polynomial: Polynomial) -> Size {
        if polynomial.varying().is_empty() {
            return polynomial.constant().into();
        }
        if let Some(&known) = self.formula_ids.get(&polynomial) {
            return Size::of_formula(known);
        }
        let facts_of = |atom: &AtomId| &self.atoms[atom.0 as usize].2;
        let sum = |number: fn(&Facts) -> i64| {
            let terms = polynomial.terms().iter();
            let products =
                terms.map(|(atoms, factor)| atoms.iter().map(facts_of).map(number).fold(*factor, i64::saturating_mul));
            products.fold(0, i64::saturating_add)
        };
        let atoms = polynomial.terms().iter().flat_map(|(atoms, _)| atoms);
        let facts = Facts {
            present: sum(|facts| facts.present),
            estimate: sum(|facts| facts.estimate),
            symbols: union(atoms.flat_map(|atom| facts_of(atom).symbols.iter().copied())),
        };
        self.formula_ids.insert(polynomial.clone(), self.formulas.len());
        self.formulas.push((polynomial, facts));
        Size::of_formula(self.formulas.len() - 1)
    }

    pub fn polynomial(&self, size: Size) -> Polynomial {
        match size.formula() {
            Some(formula) => self.formulas[formula].0.clone(),
            None => Polynomial::term(&[], size.0),
        }
    }

    pub fn facts(&self, size: Size) -> Facts {
        match size.formula() {
            Some(formula) => self.formulas[formula].1.clone(),
            None => Facts { present: size.0, estimate: size.0, symbols: Symbols::new() },
        }
    }

    pub fn range(&self, size: Size) -> Interval {
        size.formula().map_or(Interval::point(size.0), |formula| self.range_of(&self.formulas[formula].0))
    }

    fn range_of(&self, polynomial: &Polynomial) -> Interval {
        let terms = polynomial.terms().iter().map(|(atoms, coefficient)| {
            let factors = atoms.iter().map(|atom| self.atoms[atom.0 as usize].1);
            factors.fold(Interval::point(*coefficient), |a, b| Operator::Mul.bound(a, b))
        });
        let range = terms.fold(Interval::point(0), |a, b| Operator::Add.bound(a, b));
        let Some(other) = self.range_by_remainder(polynomial) else { return range };
        Interval::new(range.low.max(other.low), range.high.min(other.high))
    }

    /// The range with the latest quotient written as its dividend less a remainder, so that the dividend can cancel.
    fn range_by_remainder(&self, polynomial: &Polynomial) -> Option<Interval> {
        /// Products of smaller numbers are exact, and so are bounds below the square of this.
        const SMALL: u64 = 1 << 30;
        let quotient = |(atoms, factor): &(Monomial, i64)| match self.atom(atoms[0]) {
            Atom::Binary(Operator::Div, dividend, divisor) if atoms.len() == 1 => {
                Some((atoms[0], *factor, dividend, divisor.known()?))
            }
            _ => None,
        };
        let terms = Some(polynomial.varying()).filter(|terms| terms.len() > 1)?;
        let (atom, factor, dividend, divisor) = terms.iter().rev().find_map(quotient)?;
        let dividend = self.polynomial(dividend);
        let mut numbers = polynomial.terms().iter().chain(dividend.terms()).map(|term| term.1).chain([divisor]);
        if numbers.any(|number| number.unsigned_abs() >= SMALL) {
            return None;
        }
        let rest = polynomial.plus(&Polynomial::term(&[atom], -factor));
        let scaled = rest.times(&Polynomial::term(&[], divisor)).plus(&dividend.times(&Polynomial::term(&[], factor)));
        let remainder = Operator::Mul.bound(Interval::new(0, divisor - 1), Interval::point(-factor));
        let Interval { low, high } = Operator::Add.bound(self.range_of(&scaled), remainder);
        let exact = |bound: i64| Some(bound).filter(|bound| bound.unsigned_abs() < SMALL * SMALL);
        Some(Interval::new(
            exact(low).map_or(i64::MIN, |low| (low + divisor - 1).div_euclid(divisor)),
            exact(high).map_or(i64::MAX, |high| high.div_euclid(divisor)),
        ))
    }

    pub fn evaluate(&self, size: Size, symbol: Symbol, value: i64) -> i64 {
        let Some(formula) = size.formula() else { return size.0 };
        let atom = |id: &AtomId| match &self.atoms[id.0 as usize] {
            (_, _, facts) if !facts.symbols.contains(&symbol) => facts.present,
            (Atom::Symbol(_), ..) => value,
            &(Atom::Binary(operator, a, b), ..) => {
                operator.apply(self.evaluate(a, symbol, value), self.evaluate(b, symbol, value))
            }
        };
        let terms = self.formulas[formula].0.terms().iter();
        terms
            .map(|(atoms, factor)| atoms.iter().map(atom).fold(*factor, i64::saturating_mul))
            .fold(0, i64::saturating_add)
    }

    /// Notes a condition that holds of the present values. What it says of a single atom settles later questions.
    pub fn guard(&mut self, condition: Condition) {
        if !self.guarded.insert(condition) {
            return;
        }
        self.guards.push(condition);
        let polynomial = self.polynomial(condition.size);
        let [(atoms, factor)] = polynomial.varying() else { return };
        let [atom] = atoms[..] else { return };
        let range = &mut self.atoms[atom.0 as usize].1;
        let bound = polynomial.constant().div_euclid(factor.saturating_abs()).saturating_mul(-factor.signum());
        let is_root = polynomial.constant() % factor == 0;
        match condition.relation {
            Relation::Zero => *range = Interval::point(bound),
            Relation::NonZero if is_root && range.low == bound => range.low += 1,
            Relation::NonZero if is_root && range.high == bound => range.high -= 1,
            Relation::NonZero => {}
            Relation::NonNegative if *factor > 0 => range.low = range.low.max(bound),
            Relation::NonNegative => range.high = range.high.min(bound),
        }
    }

    /// The answer, if the ranges or an earlier guard give it.
    pub fn proven(&self, condition: Condition) -> Option<bool> {
        condition.relation.holds_in(self.range(condition.size)).or(self.guarded.contains(&condition).then_some(true))
    }
}
