//! One term as a plain loop over a scalar function: integers, bools, casts, and floats of one element.

mod cast;
mod steps;

use std::marker::PhantomData;

use self::cast::cast;
pub use self::steps::TermOperands;
use self::steps::{StepFactory, many, one};
use crate::elementwise::{
    Arithmetic, Comparison, FloatArithmetic, FloatBackend, FloatFormula, Func, IntegerArithmetic, IntegerBackend,
    IntegerFormula, IntegerLoop,
};
use base::tensor::DType;

/// The loop of `func` on arguments of `dtype`, if it has one.
pub fn find(func: Func, dtype: DType, result: DType) -> Option<StepFactory> {
    use Func::*;
    match (func, dtype) {
        (Cast, _) => cast(dtype, result),
        (Not, DType::Bool) => Some(|term| many(term, |a: u8, _: (), _: ()| (a.is_zero(), false))),
        (And | Or | Xor | Maximum | Minimum | Select, DType::Bool) => find(func, DType::U8, DType::U8),
        (_, DType::Bool) if func.compares() => find(func, DType::U8, result),
        (Maximum, DType::U8) if result == DType::Bool => {
            Some(|term| many(term, |a: u8, b: u8, _: ()| (a.or(b).is_nonzero(), false)))
        }
        (Minimum, DType::U8) if result == DType::Bool => {
            Some(|term| many(term, |a: u8, b: u8, _: ()| (a.lesser(b).is_nonzero(), false)))
        }
        (_, DType::I8) => IntegerLoops::<i8, u8, false>::find(func),
        (_, DType::U8) => IntegerLoops::<u8, u8, false>::find(func),
        (_, DType::I16) => IntegerLoops::<i16, u16, false>::find(func),
        (_, DType::U16) => IntegerLoops::<u16, u16, false>::find(func),
        (_, DType::I32) => IntegerLoops::<i32, u32, true>::find(func),
        (_, DType::U32) => IntegerLoops::<u32, u32, false>::find(func),
        (_, DType::I64) => IntegerLoops::<i64, u64, true>::find(func),
        (_, DType::U64) => IntegerLoops::<u64, u64, true>::find(func),
        (Select, DType::F32) => Some(|term| one(term, select::<f32>)),
        (Select, DType::F64) => Some(|term| one(term, select::<f64>)),
        (_, DType::F32) => func.on_float32(OneFloat::<f32>(PhantomData)),
        (_, DType::F64) => func.on_float64(OneFloat::<f64>(PhantomData)),
        _ => None,
    }
}

#[inline(always)]
fn select<T: Arithmetic<Truth = bool>>(condition: u8, yes: T, no: T) -> (T, bool) {
    (T::choose(condition.is_nonzero(), yes, no), false)
}

/// The factory of the definition `$F` on `$T`, whose step `$step` makes.
macro_rules! factory {
    ($step:ident, $F:ty, $T:ty) => {
        if const { <$F>::IS_UNARY } {
            Some(|term| $step(term, |a: $T, _: (), _: ()| (<$F>::apply(a, a), false)))
        } else {
            Some(|term| {
                $step(term, |a: $T, b: $T, _: ()| {
                    let fails = <$F>::DOMAIN.is_some_and(|domain| !domain.contains(b));
                    (<$F>::apply(a, b), fails)
                })
            })
        }
    };
}

/// The backend for one element of the float `T`. It has only the functions that are cheaper than entering a chain.
struct OneFloat<T>(PhantomData<T>);

impl<T: FloatArithmetic<Truth = bool> + 'static> FloatBackend for OneFloat<T> {
    type Output = StepFactory;

    fn exact<F: FloatFormula>(self) -> Option<StepFactory> {
        factory!(one, F, T)
    }

    fn compare<F: Comparison>(self) -> Option<StepFactory> {
        factory!(one, F, T)
    }
}

/// The backend for the integer `T`. What takes no notice of signs uses the loops of `U`, its unsigned twin. Only a
/// `WIDE` type has the functions that can fail; the others are cast to one first.
struct IntegerLoops<T, U, const WIDE: bool>(PhantomData<(T, U)>);

trait PrimitiveInteger: IntegerArithmetic<Truth = bool> + 'static {}

impl<T: IntegerArithmetic<Truth = bool> + 'static> PrimitiveInteger for T {}

impl<T: PrimitiveInteger, U: PrimitiveInteger, const WIDE: bool> IntegerLoops<T, U, WIDE> {
    fn find(func: Func) -> Option<StepFactory> {
        if func == Func::Select { Some(selection::<U>()) } else { func.on_integers(Self(PhantomData)) }
    }
}

// These are generic over one type alone, so that two backends which ask for the same loop get one copy of it.

fn selection<T: PrimitiveInteger>() -> StepFactory {
    |term| many(term, select::<T>)
}

fn formula<F: IntegerFormula, T: PrimitiveInteger>() -> Option<StepFactory> {
    factory!(many, F, T)
}

fn comparison<F: Comparison, T: PrimitiveInteger>() -> Option<StepFactory> {
    factory!(many, F, T)
}

impl<T: PrimitiveInteger, U: PrimitiveInteger, const WIDE: bool> IntegerBackend for IntegerLoops<T, U, WIDE> {
    type Output = StepFactory;

    fn exact<F: IntegerFormula>(self) -> Option<StepFactory> {
        if const { WIDE || F::DOMAIN.is_none() } { formula::<F, T>() } else { None }
    }

    fn signless<F: IntegerFormula>(self) -> Option<StepFactory> {
        formula::<F, U>()
    }

    fn compare<F: Comparison>(self) -> Option<StepFactory> {
        comparison::<F, T>()
    }

    fn equality<F: Comparison>(self) -> Option<StepFactory> {
        comparison::<F, U>()
    }

    fn iterate<F: IntegerLoop>(self) -> Option<StepFactory> {
        if const { WIDE } { factory!(many, F, T) } else { None }
    }
}
