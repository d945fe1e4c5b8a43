//! Sizes that are numbers, or formulas of symbols, so that one program serves many shapes.
//!
//! A *given* symbol is a size of an input. It has a present value, so any question about it has an answer, and the
//! program is guarded by that answer. A *measured* symbol is a size that the data decides, or that inference does not
//! know. What is required of it is checked in the run, and a rule that asks anything else waits for the run.

mod condition;
mod list;
mod polynomial;
mod table;
#[cfg(test)]
mod tests;

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Add, Mul, Neg, Sub};

use runtime::{Interval, Operator};
use smallvec::SmallVec;

pub use condition::Condition;
pub use list::{Sizes, SymbolicLayout, ToSizes, broadcast_sizes, numbers, product, require_same, symbolic};
pub use polynomial::gcd;
use polynomial::{AtomId, Polynomial, common_divisor};
use table::Atom;
pub(crate) use table::{SizeScope, if_any, with_table};

use base::tensor::Extent;

/// Numbers saturate here, which is past every limit. The words below its negative stand for formulas.
const MOST: i64 = 1 << 62;

/// A size, a position or a stride. `==` compares formulas: to ask about the numbers, see [`Condition`].
///
/// It means something only while the [`Builder`](crate::Builder) that it came from is the thread's latest.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Size(i64, PhantomData<*const ()>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Symbol {
    atom: u32,
    pub is_measured: bool,
}

pub type Symbols = SmallVec<[Symbol; 2]>;

/// The outermost operation of a size.
pub enum Form {
    Number(i64),
    Symbol(Symbol),
    Binary(Operator, Size, Size),
}

impl Symbol {
    /// The most that a given symbol can be, so that it fits the int32 in which graphs count.
    const MOST_GIVEN: usize = i32::MAX as usize;

    pub(crate) fn given(present: usize) -> Self {
        with_table(|table| table.symbol(Interval::new(0, Self::MOST_GIVEN as i64), Some(present as i64)))
    }

    pub(crate) fn measured(range: Interval) -> Self {
        with_table(|table| table.symbol(range, None))
    }
}

/// Runs `look`, whose questions are answered from present values and commit the program to nothing.
pub fn peeking<R>(look: impl FnOnce() -> R) -> R {
    let was_peeking = if_any(|table| std::mem::replace(&mut table.is_peeking, true));
    let seen = look();
    if_any(|table| table.is_peeking = was_peeking);
    seen
}

impl Size {
    pub const ZERO: Self = Self(0, PhantomData);
    pub const ONE: Self = Self(1, PhantomData);

    fn of_formula(number: usize) -> Self {
        Self(i64::MIN + number as i64, PhantomData)
    }

    #[inline]
    fn formula(self) -> Option<usize> {
        (!self.is_known()).then(|| (self.0 - i64::MIN) as usize)
    }

    /// The word that it is, for kernels that only move elements.
    pub(crate) fn to_bits(self) -> i64 {
        self.0
    }

    pub(crate) fn from_bits(bits: i64) -> Self {
        Self(bits, PhantomData)
    }

    #[inline]
    pub fn is_known(self) -> bool {
        self.0 >= -MOST
    }

    /// Its number, if it is no formula.
    #[inline]
    pub fn known(self) -> Option<i64> {
        self.is_known().then_some(self.0)
    }

    /// Its number. The program then serves no other.
    #[inline]
    pub fn get(self) -> i64 {
        self.known().unwrap_or_else(|| {
            let present = self.present();
            self.equals(present).holds();
            present
        })
    }

    /// As [`Size::get`], of a size that is not negative.
    #[inline]
    pub fn number(self) -> usize {
        self.get().max(0) as usize
    }

    /// Its value while compiling. Nothing may rest on it.
    pub fn present(self) -> i64 {
        self.known().unwrap_or_else(|| with_table(|table| table.facts(self).present))
    }

    /// A typical value, for choices that change only the speed.
    #[inline]
    pub fn estimate(self) -> i64 {
        self.known().unwrap_or_else(|| with_table(|table| table.facts(self).estimate))
    }

    pub fn range(self) -> Interval {
        self.known().map_or_else(|| with_table(|table| table.range(self)), Interval::point)
    }

    #[inline]
    pub fn symbols(self) -> Symbols {
        if self.is_known() { Symbols::new() } else { with_table(|table| table.facts(self).symbols) }
    }

    /// Whether only the run knows it.
    #[inline]
    pub fn is_measured(self) -> bool {
        self.symbols().iter().any(|symbol| symbol.is_measured)
    }

    pub fn form(self) -> Form {
        if let Some(number) = self.known() {
            return Form::Number(number);
        }
        with_table(|table| {
            let polynomial = table.polynomial(self);
            let (operator, a, b) = match polynomial.terms() {
                [first, rest @ ..] if !rest.is_empty() => {
                    (Operator::Add, rest.iter().cloned().collect(), Polynomial::term(&first.0, first.1))
                }
                [(atoms, 1)] => match atoms[..] {
                    [atom] => {
                        return match table.atom(atom) {
                            Atom::Symbol(symbol) => Form::Symbol(symbol),
                            Atom::Binary(operator, a, b) => Form::Binary(operator, a, b),
                        };
                    }
                    _ => (Operator::Mul, Polynomial::term(&atoms[..1], 1), Polynomial::term(&atoms[1..], 1)),
                },
                terms => (Operator::Mul, Polynomial::term(&terms[0].0, 1), Polynomial::term(&[], terms[0].1)),
            };
            Form::Binary(operator, table.intern(a), table.intern(b))
        })
    }

    /// What it is when `symbol` is `value`.
    pub fn with(self, symbol: Symbol, value: Self) -> Self {
        match self.form() {
            _ if !self.symbols().contains(&symbol) => self,
            Form::Binary(operator, a, b) => a.with(symbol, value).apply(operator, b.with(symbol, value)),
            _ => value,
        }
    }

    /// Its number when `symbol` is `value`, and the other symbols have their present values.
    pub fn at(self, symbol: Symbol, value: i64) -> i64 {
        self.known().unwrap_or_else(|| with_table(|table| table.evaluate(self, symbol, value)))
    }

    /// The greatest number that divides all its coefficients.
    pub fn content(self) -> i64 {
        with_table(|table| common_divisor(table.polynomial(self).terms(), 0)).max(1)
    }

    fn apply(self, operator: Operator, other: Self) -> Self {
        match operator {
            Operator::Add => self + other,
            Operator::Mul => self * other,
            Operator::Div => self.floor_div(other),
            Operator::Min => self.lesser(other),
            Operator::Max => self.greater(other),
        }
    }

    /// Its constant, and each symbol with its coefficient, if it is a sum of those.
    pub fn linear(self) -> Option<(i64, Vec<(Symbol, i64)>)> {
        with_table(|table| {
            let polynomial = table.polynomial(self);
            let term = |(atoms, coefficient): &(polynomial::Monomial, i64)| match (table.atom(atoms[0]), atoms.len()) {
                (Atom::Symbol(symbol), 1) => Some((symbol, *coefficient)),
                _ => None,
            };
            Some((polynomial.constant(), polynomial.varying().iter().map(term).collect::<Option<_>>()?))
        })
    }

    #[inline(never)]
    fn combine(self, other: Self, combine: fn(&Polynomial, &Polynomial) -> Polynomial) -> Self {
        with_table(|table| table.intern(combine(&table.polynomial(self), &table.polynomial(other))))
    }

    /// The quotient, rounded down. It is 0 unless the divisor is positive.
    pub fn floor_div(self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        match (self.known(), divisor.known()) {
            (Some(a), Some(b)) => Operator::Div.apply(a, b).into(),
            (_, Some(..=0)) => Self::ZERO,
            (_, Some(number)) => with_table(|table| {
                let (quotient, rest) = table.polynomial(self).divided(number);
                let common = common_divisor(rest.varying(), number);
                let rest = table.intern(rest.divided(common).0);
                let number = number / common;
                let range = Operator::Div.bound(table.range(rest), Interval::point(number));
                let rest =
                    if range.is_point() { range.low.into() } else { table.binary(Operator::Div, rest, number.into()) };
                table.intern(quotient.plus(&table.polynomial(rest)))
            }),
            _ => match self.exact_div(divisor).filter(|_| divisor.at_least(1).is_certain()) {
                Some(quotient) => quotient,
                None => with_table(|table| table.binary(Operator::Div, self, divisor)),
            },
        }
    }

    /// The quotient by a positive divisor, rounded up.
    pub fn ceil_div(self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        (self - 1).floor_div(divisor) + 1
    }

    /// What [`Size::floor_div`] leaves.
    pub fn modulo(self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        self - self.floor_div(divisor) * divisor
    }

    /// The less of the two, as a formula if it is not always the same one.
    pub fn lesser(self, other: impl Into<Self>) -> Self {
        self.extreme(Operator::Min, other.into())
    }

    /// The greater of the two, as a formula if it is not always the same one.
    pub fn greater(self, other: impl Into<Self>) -> Self {
        self.extreme(Operator::Max, other.into())
    }

    fn extreme(self, operator: Operator, other: Self) -> Self {
        let mut pairs = [[self, other], [other, self]].into_iter();
        if let Some([less, more]) = pairs.find(|[less, more]| less.at_most(*more).is_certain()) {
            return if operator == Operator::Min { less } else { more };
        }
        let (a, b) = if self.0 < other.0 { (self, other) } else { (other, self) };
        with_table(|table| table.binary(operator, a, b))
    }

    /// As [`Size::lesser`], but it takes one of the two under a guard if it can, which keeps formulas simple.
    pub fn min(self, other: impl Into<Self>) -> Self {
        let (preferred, other) = self.varying_first(other.into());
        preferred
            .at_most(other)
            .decide()
            .map_or_else(|| preferred.lesser(other), |yes| if yes { preferred } else { other })
    }

    /// As [`Size::min`].
    pub fn max(self, other: impl Into<Self>) -> Self {
        let (preferred, other) = self.varying_first(other.into());
        preferred
            .at_least(other)
            .decide()
            .map_or_else(|| preferred.greater(other), |yes| if yes { preferred } else { other })
    }

    /// Where a formula and a number are equal, the formula is the likelier to serve other sizes too.
    fn varying_first(self, other: Self) -> (Self, Self) {
        if self.is_known() { (other, self) } else { (self, other) }
    }

    /// 0 if it is 0, and 1 otherwise.
    pub fn indicator(self) -> Self {
        self.greater(-self).lesser(1)
    }
}

impl Extent for Size {
    type Stride = Self;
    const ZERO: Self = Self::ZERO;
    const ONE: Self = Self::ONE;

    #[inline]
    fn to_stride(self) -> Self {
        self
    }

    fn exact_div(self, divisor: Self) -> Option<Self> {
        if let (Some(a), Some(b)) = (self.known(), divisor.known()) {
            return (a.checked_rem(b)? == 0).then(|| (a / b).into());
        }
        with_table(|table| Some(table.intern(table.polynomial(self).exact_div(&table.polynomial(divisor))?)))
    }
}

impl From<i64> for Size {
    #[inline]
    fn from(number: i64) -> Self {
        Self(number.clamp(-MOST, MOST), PhantomData)
    }
}

macro_rules! from_integers {
    ($($t:ty)*) => {$(
        impl From<$t> for Size {
            #[inline]
            fn from(number: $t) -> Self {
                i64::try_from(number).unwrap_or(MOST).into()
            }
        }
    )*};
}

from_integers!(i32 isize usize);

impl From<Symbol> for Size {
    fn from(symbol: Symbol) -> Self {
        with_table(|table| table.intern(Polynomial::term(&[AtomId(symbol.atom)], 1)))
    }
}

impl<T: Into<Self>> Add<T> for Size {
    type Output = Self;

    #[inline]
    fn add(self, other: T) -> Self {
        match (self, other.into()) {
            (a, b) if a.is_known() && b.is_known() => a.0.saturating_add(b.0).into(),
            (Self::ZERO, sum) | (sum, Self::ZERO) => sum,
            (a, b) => a.combine(b, Polynomial::plus),
        }
    }
}

impl<T: Into<Self>> Mul<T> for Size {
    type Output = Self;

    #[inline]
    fn mul(self, other: T) -> Self {
        match (self, other.into()) {
            (a, b) if a.is_known() && b.is_known() => a.0.saturating_mul(b.0).into(),
            (Self::ONE, product) | (product, Self::ONE) => product,
            (a, b) => a.combine(b, Polynomial::times),
        }
    }
}

impl<T: Into<Self>> Sub<T> for Size {
    type Output = Self;

    #[inline]
    fn sub(self, other: T) -> Self {
        let other = other.into();
        if self == other { Self::ZERO } else { self + -other }
    }
}

impl Neg for Size {
    type Output = Self;

    #[inline]
    fn neg(self) -> Self {
        self * -1
    }
}

/// Shows its number, to which that commits the program, or `?` if it has none that is sure. A message that follows a
/// guess is never read, so it commits to nothing.
impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_open =
            !self.is_known() && (self.is_measured() || with_table(|table| table.is_peeking || table.has_guessed));
        if is_open { f.write_str("?") } else { self.get().fmt(f) }
    }
}

impl fmt::Debug for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.form() {
            Form::Number(number) => write!(f, "{number}"),
            Form::Symbol(symbol) => write!(f, "s{}", symbol.atom),
            Form::Binary(operator, a, b) => write!(f, "{operator:?}({a:?}, {b:?})"),
        }
    }
}
