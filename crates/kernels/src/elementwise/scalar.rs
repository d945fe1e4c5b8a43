//! The table's functions on single elements, for kernels that have loops of their own.

use super::arithmetic::{Arithmetic, FloatArithmetic, IntegerArithmetic};
use super::backend::{FloatBackend, FloatFormula, IntegerBackend, IntegerFormula};
use super::table::Func;
use base::tensor::Element;

/// An integer, `f32` or `f64`.
pub trait Scalar: Element + Arithmetic<Truth = bool> {
    /// `func(self, other)`, if the table defines it as a few instructions whose result has this type. Where `func` is a
    /// constant, only those instructions remain. The caller checks integers against [`Func::domain`].
    fn combined(self, func: Func, other: Self) -> Option<Self>;
}

struct Evaluation<T>(T, T);

impl<T: FloatArithmetic> FloatBackend for Evaluation<T> {
    type Output = T;

    #[inline(always)]
    fn exact<F: FloatFormula>(self) -> Option<T> {
        Some(F::apply(self.0, self.1))
    }
}

impl<T: IntegerArithmetic> IntegerBackend for Evaluation<T> {
    type Output = T;

    #[inline(always)]
    fn exact<F: IntegerFormula>(self) -> Option<T> {
        Some(F::apply(self.0, self.1))
    }
}

macro_rules! scalars {
    ($column:ident: $($T:ty),*) => {$(
        impl Scalar for $T {
            #[inline(always)]
            fn combined(self, func: Func, other: Self) -> Option<Self> {
                func.$column(Evaluation(self, other))
            }
        }
    )*};
}

scalars!(on_float32: f32);
scalars!(on_float64: f64);
scalars!(on_integers: i8, u8, i16, u16, i32, u32, i64, u64);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn elements_combine_as_the_ops_do() {
        assert_eq!(i32::MAX.combined(Func::Add, 1), Some(i32::MIN));
        assert_eq!(i64::MIN.combined(Func::Div, -1), Some(i64::MIN));
        assert_eq!((-7i8).combined(Func::FloorMod, 3), Some(2));
        assert_eq!(u64::MAX.combined(Func::Minimum, 1), Some(1));
        assert!(1f32.combined(Func::Maximum, f32::NAN).is_some_and(f32::is_nan));
        assert!(f64::NAN.combined(Func::Minimum, 1.0).is_some_and(f64::is_nan));
        assert_eq!(1f32.combined(Func::Xor, 1.0), None);
    }
}
