//! Questions about sizes, and what answering one commits a program to.

use runtime::Relation;

use super::table::{if_any, with_table};
use super::{Size, peeking};
use base::error::{Error, Result};

/// A statement about a size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Condition {
    pub relation: Relation,
    pub size: Size,
}

/// As `ensure!`, of a [`Condition`]. If only the run can tell whether it holds, the run checks it.
#[macro_export]
macro_rules! require {
    ($condition:expr, $kind:ident, $($message:tt)*) => {
        $crate::Condition::require($condition, &|| ::base::error::error!($kind, $($message)*))?
    };
}

impl Condition {
    fn negated(self) -> Self {
        match self.relation {
            Relation::Zero => Self { relation: Relation::NonZero, ..self },
            Relation::NonZero => Self { relation: Relation::Zero, ..self },
            Relation::NonNegative => Self { size: -self.size - 1, ..self },
        }
    }

    /// Whether it holds whatever the symbols are. Asking commits to nothing.
    #[inline]
    pub fn is_certain(self) -> bool {
        self.proven() == Some(true)
    }

    #[inline]
    fn proven(self) -> Option<bool> {
        match self.size.known() {
            Some(number) => Some(self.relation.holds(number)),
            None => with_table(|table| table.proven(self)),
        }
    }

    /// Whether it holds, unless only the run can tell. The program is guarded by the answer.
    #[inline]
    pub fn decide(self) -> Option<bool> {
        self.proven().or_else(|| self.decide_by_guard())
    }

    fn decide_by_guard(self) -> Option<bool> {
        let holds = self.relation.holds(self.size.present());
        if with_table(|table| table.is_peeking) {
            return Some(holds);
        }
        if self.size.is_measured() {
            return None;
        }
        let guard = if holds { self } else { self.negated() };
        with_table(|table| table.guard(guard));
        Some(holds)
    }

    /// As [`Condition::decide`]. If only the run can tell, it guesses, and the rule that asked waits for the run.
    #[inline]
    pub fn holds(self) -> bool {
        self.decide().unwrap_or_else(|| {
            with_table(|table| table.has_guessed = true);
            self.relation.holds(self.size.present())
        })
    }

    /// As [`Condition::decide`], of two sizes that a model needs to be equal in the ordinary way of things.
    pub fn tie(self) -> Option<bool> {
        if self.relation == Relation::Zero && !self.size.is_known() {
            if_any(|table| table.ties.push(self.size));
        }
        self.decide()
    }

    /// What [`require!`] calls.
    #[inline]
    pub fn require(self, error: &dyn Fn() -> Error) -> Result<()> {
        if self.is_certain() { Ok(()) } else { self.require_in_earnest(error) }
    }

    fn require_in_earnest(self, error: &dyn Fn() -> Error) -> Result<()> {
        match self.tie() {
            Some(true) => {}
            Some(false) => {
                if_any(|table| table.guards_at_failure = Some(table.guards.len()));
                return Err(error());
            }
            None => {
                let error = peeking(error);
                with_table(|table| table.checks.push((self, error)));
            }
        }
        Ok(())
    }
}

impl Size {
    #[inline]
    pub fn equals(self, other: impl Into<Self>) -> Condition {
        Condition { relation: Relation::Zero, size: self - other }
    }

    #[inline]
    pub fn differs_from(self, other: impl Into<Self>) -> Condition {
        Condition { relation: Relation::NonZero, size: self - other }
    }

    #[inline]
    pub fn at_least(self, other: impl Into<Self>) -> Condition {
        Condition { relation: Relation::NonNegative, size: self - other }
    }

    #[inline]
    pub fn at_most(self, other: impl Into<Self>) -> Condition {
        other.into().at_least(self)
    }

    #[inline]
    pub fn below(self, other: impl Into<Self>) -> Condition {
        other.into().at_least(self + 1)
    }
}
