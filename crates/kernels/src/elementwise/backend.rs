//! The kinds of definition, and the backends that the table hands them to.

use super::arithmetic::{Arithmetic, FloatArithmetic, IntegerArithmetic};
use crate::math::Real;
use base::error::{Error, error};

/// The second arguments for which a function of integers has a result, where that is not all of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Domain {
    Divisors,
    Exponents,
}

impl Domain {
    #[inline(always)]
    pub fn contains<X: Arithmetic>(self, second: X) -> X::Truth {
        match self {
            Self::Divisors => second.is_nonzero(),
            Self::Exponents => second.constant(0).is_not_above(second),
        }
    }

    /// The error for an argument outside it.
    #[cold]
    pub fn error(self) -> Error {
        match self {
            Self::Divisors => error!(Failed, "integer division by zero"),
            Self::Exponents => error!(Failed, "an integer cannot be raised to a negative power"),
        }
    }
}

/// What every kind of definition has. Its `apply` takes two arguments; a unary function ignores the second.
pub trait FuncDefinition: 'static {
    const IS_UNARY: bool;
    const DOMAIN: Option<Domain>;
}

/// A few instructions on floats.
pub trait FloatFormula: FuncDefinition {
    fn apply<X: FloatArithmetic>(a: X, b: X) -> X;
}

/// A few instructions on integers.
pub trait IntegerFormula: FuncDefinition {
    fn apply<X: IntegerArithmetic>(a: X, b: X) -> X;
}

/// A function whose result is a bool.
pub trait Comparison: FuncDefinition {
    fn apply<X: Arithmetic>(a: X, b: X) -> X::Truth;
}

/// A function of integers that branches on their values.
pub trait IntegerLoop: FuncDefinition {
    fn apply<X: IntegerArithmetic<Truth = bool>>(a: X, b: X) -> X;
}

/// An approximation on vectors of floats.
pub trait VectorFormula: FuncDefinition {
    fn apply<V: Real>(a: V, b: V) -> V;
}

/// A function of floats that has no vector form. Float32 is computed as float64.
pub trait ScalarFormula: FuncDefinition {
    fn apply(a: f64, b: f64) -> f64;
}

/// Makes something of a function of floats, or nothing of the kinds that it cannot compute.
pub trait FloatBackend: Sized {
    type Output;

    fn exact<F: FloatFormula>(self) -> Option<Self::Output>;

    fn compare<F: Comparison>(self) -> Option<Self::Output> {
        None
    }

    fn vector<F: VectorFormula>(self) -> Option<Self::Output> {
        None
    }

    /// A function of float32 that is computed in float64, whose spare digits and range let its formula be a plain one.
    fn widened<F: VectorFormula>(self) -> Option<Self::Output> {
        None
    }

    fn scalar<F: ScalarFormula>(self) -> Option<Self::Output> {
        None
    }
}

/// Makes something of a function of integers, or nothing of the kinds that it cannot compute.
pub trait IntegerBackend: Sized {
    type Output;

    fn exact<F: IntegerFormula>(self) -> Option<Self::Output>;

    /// A formula that gives the same bits for signed and unsigned integers.
    #[inline(always)]
    fn signless<F: IntegerFormula>(self) -> Option<Self::Output> {
        self.exact::<F>()
    }

    fn compare<F: Comparison>(self) -> Option<Self::Output> {
        None
    }

    /// A comparison that takes no notice of signs.
    fn equality<F: Comparison>(self) -> Option<Self::Output> {
        self.compare::<F>()
    }

    fn iterate<F: IntegerLoop>(self) -> Option<Self::Output> {
        None
    }
}
