//! Nested elementwise work, written as one expression.

use super::{Builder, Val, Vals};
use base::error::{Result, bail};
use kernels::Func;

/// An argument in a [`calc!`] formula.
#[derive(Clone, Copy)]
pub enum Factor {
    Value(Val),
    /// It takes the dtype of the function's last value.
    Number(f64),
}

impl From<Val> for Factor {
    fn from(value: Val) -> Self {
        Self::Value(value)
    }
}

impl From<f64> for Factor {
    fn from(number: f64) -> Self {
        Self::Number(number)
    }
}

impl Builder {
    /// As [`Builder::map`], on values and numbers.
    pub fn map_factors(&mut self, func: Func, factors: &[Factor]) -> Result<Val> {
        let value = |factor: &Factor| if let Factor::Value(value) = factor { Some(*value) } else { None };
        let Some(typed) = factors.iter().rev().find_map(value) else { bail!(Internal, "a formula has no value") };
        let args = factors.iter().map(|factor| match *factor {
            Factor::Value(value) => Ok(value),
            Factor::Number(number) => self.like(typed, number),
        });
        let args = args.collect::<Result<Vals>>()?;
        self.map(func, &args)
    }
}

/// Nested calls of [`Func`]s, which give a `Result<Val>`: `calc!(b, Mul(dy, Sub(1.0, Mul(y, y))))`.
/// Any other argument is a [`Val`] or an `f64`: a name, a literal, or an expression in braces.
#[macro_export]
macro_rules! calc {
    (@ $b:ident, {$value:expr}) => { $value };
    (@ $b:ident, $value:tt) => { $value };
    (@ $b:ident, $func:ident $args:tt) => { $crate::calc!($b, $func $args)? };
    ($b:ident, $func:ident($($head:tt $(($($inner:tt)*))?),+)) => {{
        let factors = [$($crate::Factor::from($crate::calc!(@ $b, $head $(($($inner)*))?))),+];
        $b.map_factors(::kernels::Func::$func, &factors)
    }};
}
