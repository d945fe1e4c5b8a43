//! One row for each elementwise function.

use super::arithmetic::{Arithmetic, FloatArithmetic, IntegerArithmetic};
use super::backend::{
    Comparison, Domain, FloatBackend, FloatFormula, FuncDefinition, IntegerBackend, IntegerFormula, IntegerLoop,
    ScalarFormula, VectorFormula,
};
use super::formulas::{floor_mod, flooring_division, power, shift_count, sign, truncating_division};
use crate::math::{self, Real};
use base::tensor::DType;

/// The columns of the table.
pub mod column {
    pub const FLOATS: u8 = 0;
    pub const FLOAT32: u8 = 1;
    pub const FLOAT64: u8 = 2;
    pub const INTEGERS: u8 = 3;
}

/// The type that carries the definition in one row and column.
pub struct TableCell<const FUNC: u8, const COLUMN: u8>;

/// That type, by the names of its row and column.
macro_rules! definition {
    ($func:ident, $column:ident) => {
        $crate::elementwise::TableCell<{ $crate::Func::$func as u8 }, { $crate::elementwise::column::$column }>
    };
}

pub(crate) use definition;

/// Implements the trait of a cell's kind.
macro_rules! define {
    ($func:ident, $column:ident, $kind:ident, ($a:ident), $body:expr) => {
        define!(@cell $func, $column, $kind, true, $a, _, $body);
    };
    ($func:ident, $column:ident, $kind:ident, ($a:ident, $b:ident), $body:expr) => {
        define!(@cell $func, $column, $kind, false, $a, $b, $body);
    };
    (@cell $func:ident, $column:ident, $kind:ident, $is_unary:literal, $a:tt, $b:tt, $body:expr) => {
        impl FuncDefinition for definition!($func, $column) {
            const IS_UNARY: bool = $is_unary;
            const DOMAIN: Option<Domain> = if column::$column == column::INTEGERS { Func::$func.domain() } else { None };
        }
        define!(@kind $column $kind, definition!($func, $column), $a, $b, $body);
    };
    (@kind INTEGERS exact, $($cell:tt)*) => { define!(@impl IntegerFormula [X: IntegerArithmetic] X => X, $($cell)*); };
    (@kind INTEGERS signless, $($cell:tt)*) => { define!(@kind INTEGERS exact, $($cell)*); };
    (@kind INTEGERS equality, $($cell:tt)*) => { define!(@kind INTEGERS compare, $($cell)*); };
    (@kind INTEGERS iterate, $($cell:tt)*) => {
        define!(@impl IntegerLoop [X: IntegerArithmetic<Truth = bool>] X => X, $($cell)*);
    };
    (@kind $_:ident compare, $($cell:tt)*) => { define!(@impl Comparison [X: Arithmetic] X => X::Truth, $($cell)*); };
    (@kind $_:ident exact, $($cell:tt)*) => { define!(@impl FloatFormula [X: FloatArithmetic] X => X, $($cell)*); };
    (@kind $_:ident vector, $($cell:tt)*) => { define!(@impl VectorFormula [V: Real] V => V, $($cell)*); };
    (@kind FLOAT32 widened, $($cell:tt)*) => { define!(@kind FLOAT32 vector, $($cell)*); };
    (@kind $_:ident scalar, $($cell:tt)*) => { define!(@impl ScalarFormula [] f64 => f64, $($cell)*); };
    (@impl $Kind:ident [$($generics:tt)*] $X:ty => $Y:ty, $Cell:ty, $a:tt, $b:tt, $body:expr) => {
        impl $Kind for $Cell {
            #[inline(always)]
            fn apply<$($generics)*>($a: $X, $b: $X) -> $Y {
                $body
            }
        }
    };
}

/// Makes [`Func`] from its rows. A cell is `kind(body)`, and its kind is the method of the backend that receives it.
macro_rules! functions {
    ($(
        $(#[$doc:meta])*
        $func:ident $arguments:tt {
            $(floats: $floats:ident($floats_body:expr),)?
            $(float32: $single:ident($single_body:expr), float64: $double:ident($double_body:expr),)?
            $(integers: $integers:ident($integers_body:expr),)?
            $(domain: $domain:ident,)?
        }
    )*) => {
        /// A function of one, two or three elements, with the meaning of the TensorFlow op of that name.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Func {
            $($(#[$doc])* $func,)*
        }

        $(
            $(define!($func, FLOATS, $floats, $arguments, $floats_body);)?
            $(define!($func, FLOAT32, $single, $arguments, $single_body);)?
            $(define!($func, FLOAT64, $double, $arguments, $double_body);)?
            $(define!($func, INTEGERS, $integers, $arguments, $integers_body);)?
        )*

        impl Func {
            /// Every function.
            pub const ALL: &[Self] = &[$(Self::$func),*];

            /// What the backend makes of the function on float32, if it has that definition.
            #[inline(always)]
            pub fn on_float32<B: FloatBackend>(self, backend: B) -> Option<B::Output> {
                match self {
                    $($(Self::$func => backend.$floats::<definition!($func, FLOATS)>(),)?)*
                    $($(Self::$func => backend.$single::<definition!($func, FLOAT32)>(),)?)*
                    _ => None,
                }
            }

            /// The same on float64.
            #[inline(always)]
            pub fn on_float64<B: FloatBackend>(self, backend: B) -> Option<B::Output> {
                match self {
                    $($(Self::$func => backend.$floats::<definition!($func, FLOATS)>(),)?)*
                    $($(Self::$func => backend.$double::<definition!($func, FLOAT64)>(),)?)*
                    _ => None,
                }
            }

            /// The same on integers.
            #[inline(always)]
            pub fn on_integers<B: IntegerBackend>(self, backend: B) -> Option<B::Output> {
                match self {
                    $($(Self::$func => backend.$integers::<definition!($func, INTEGERS)>(),)?)*
                    _ => None,
                }
            }

            /// What the second argument is restricted to, if it is an integer.
            #[inline]
            pub const fn domain(self) -> Option<Domain> {
                match self {
                    $($(Self::$func => Some(Domain::$domain),)?)*
                    _ => None,
                }
            }
        }
    };
}

functions! {
    Neg(x) { floats: exact(x.negated()), integers: signless(x.negated()), }
    Abs(x) { floats: exact(x.magnitude()), integers: exact(x.magnitude()), }
    Sign(x) { floats: exact(sign(x)), integers: exact(sign(x)), }
    Floor(x) { floats: exact(x.rounded_down()), }
    Ceil(x) { floats: exact(x.rounded_up()), }
    /// Halves go to the even neighbour.
    Round(x) { floats: exact(x.rounded()), }
    Sqrt(x) { floats: exact(x.square_root()), }
    Rsqrt(x) { floats: exact(x.constant(1).over(x.square_root())), }
    Exp(x) { floats: vector(math::exp(x)), }
    Expm1(x) { floats: vector(math::expm1(x)), }
    Log(x) { floats: vector(math::log(x)), }
    Log1p(x) { floats: vector(math::log1p(x)), }
    Tanh(x) { floats: vector(math::tanh(x)), }
    Sigmoid(x) { floats: vector(math::sigmoid(x)), }
    Erf(x) { floats: vector(math::erf(x)), }
    Erfc(x) { float32: vector(math::erfc(x)), float64: scalar(libm::erfc(x)), }
    Sin(x) { floats: vector(math::sin(x)), }
    Cos(x) { floats: vector(math::cos(x)), }
    Tan(x) { float32: widened(math::tan(x)), float64: scalar(libm::tan(x)), }
    Asin(x) { floats: vector(math::asin(x)), }
    Acos(x) { floats: vector(math::acos(x)), }
    Atan(x) { floats: vector(math::atan2(x, x.of(1.0))), }
    Sinh(x) { float32: widened(math::sinh(x)), float64: scalar(libm::sinh(x)), }
    Cosh(x) { float32: widened(math::cosh(x)), float64: scalar(libm::cosh(x)), }
    Asinh(x) { float32: widened(math::asinh(x)), float64: scalar(libm::asinh(x)), }
    Acosh(x) { float32: widened(math::acosh(x)), float64: scalar(if x < 1.0 { f64::NAN } else { libm::acosh(x) }), }
    Atanh(x) { floats: vector(math::atanh(x)), }
    Lgamma(x) { float32: widened(math::lgamma(x)), float64: scalar(libm::lgamma_r(x).0), }
    Digamma(x) { float32: widened(math::digamma(x)), float64: vector(math::digamma(x)), }
    /// Logical on bools, bitwise on integers, as are `And`, `Or` and `Xor`.
    Not(x) { integers: signless(x.complement()), }
    /// To the dtype of the result, from any real dtype. A 16-bit float goes only to and from float32. Each backend converts
    /// with its own instructions.
    Cast(x) {}
    Add(a, b) { floats: exact(a.plus(b)), integers: signless(a.plus(b)), }
    Sub(a, b) { floats: exact(a.minus(b)), integers: signless(a.minus(b)), }
    Mul(a, b) { floats: exact(a.times(b)), integers: signless(a.times(b)), }
    /// Integers round towards zero.
    Div(a, b) { floats: exact(a.over(b)), integers: exact(a.over(b)), domain: Divisors, }
    FloorDiv(a, b) {
        floats: exact(a.over(b).rounded_down()),
        integers: exact(flooring_division(a, b).0),
        domain: Divisors,
    }
    FloorMod(a, b) { floats: scalar(floor_mod(a, b)), integers: exact(flooring_division(a, b).1), domain: Divisors, }
    TruncateMod(a, b) { floats: scalar(a % b), integers: exact(truncating_division(a, b).1), domain: Divisors, }
    Pow(a, b) {
        float32: widened(math::pow(a, b)),
        float64: scalar(a.powf(b)),
        integers: iterate(power(a, b)),
        domain: Exponents,
    }
    /// Of uint8 it may give a bool, which says that the result is not zero. So may `Minimum`.
    Maximum(a, b) { floats: exact(a.greater(b)), integers: exact(a.greater(b)), }
    Minimum(a, b) { floats: exact(a.lesser(b)), integers: exact(a.lesser(b)), }
    Atan2(a, b) { floats: vector(math::atan2(a, b)), }
    And(a, b) { integers: signless(a.and(b)), }
    Or(a, b) { integers: signless(a.or(b)), }
    Xor(a, b) { integers: signless(a.xor(b)), }
    LeftShift(a, b) { integers: exact(a.shifted_left(shift_count(b))), }
    RightShift(a, b) { integers: exact(a.shifted_right(shift_count(b))), }
    Equal(a, b) { floats: compare(a.equals(b)), integers: equality(a.equals(b)), }
    NotEqual(a, b) { floats: compare(a.differs(b)), integers: equality(a.differs(b)), }
    Less(a, b) { floats: compare(a.is_below(b)), integers: compare(a.is_below(b)), }
    LessEqual(a, b) { floats: compare(a.is_not_above(b)), integers: compare(a.is_not_above(b)), }
    /// The second argument where the first, a bool, is true; else the third. It is [`Arithmetic::choose`].
    Select(condition, yes, no) {}
}

impl Func {
    /// Whether the result is a bool whatever the arguments are.
    pub fn compares(self) -> bool {
        struct IsComparison;

        impl FloatBackend for IsComparison {
            type Output = ();

            fn exact<F: FloatFormula>(self) -> Option<()> {
                None
            }

            fn compare<F: Comparison>(self) -> Option<()> {
                Some(())
            }
        }

        self.on_float32(IsComparison).is_some()
    }

    /// Whether some arguments of `dtype` make it fail.
    pub fn can_fail(self, dtype: DType) -> bool {
        dtype.is_integer() && self.domain().is_some()
    }
}
