//! One term as a plain loop over a scalar function: integers, bools, casts, and floats of one element.

mod steps;

use std::hint::select_unpredictable;

use self::steps::{many, one};
use super::Func;
use super::simd::Float;
use base::tensor::DType;
use runtime::{Operand, SimdLevel, Step};

/// What a step is made from.
pub struct Work<'a> {
    pub func: Func,
    pub level: SimdLevel,
    /// The arguments, then the result. A function of fewer than three arguments repeats its last.
    pub operands: [&'a Operand; 4],
}

/// Makes the step of one function on one dtype.
pub type Maker = fn(&Work) -> Box<dyn Step>;

/// A row of the table. The function gives its result and, after `try`, whether it has failed. It has no loop if `one`
/// makes its step.
macro_rules! row {
    (try |$a:ident: $A:ty, $b:ident: $B:ty| $body:expr) => {
        Some(|work| many(work, |$a: $A, $b: $B, _: ()| $body))
    };
    ($step:ident, |$a:ident: $A:ty| $body:expr) => {
        Some(|work| $step(work, |$a: $A, _: (), _: ()| ($body, false)))
    };
    ($step:ident, |$a:ident: $A:ty, $b:ident: $B:ty| $body:expr) => {
        Some(|work| $step(work, |$a: $A, $b: $B, _: ()| ($body, false)))
    };
    ($($function:tt)*) => {
        row!(many, $($function)*)
    };
}

/// The rows that take no notice of signs, which all integers of one width share.
macro_rules! words {
    ($func:expr, $T:ty) => {
        match $func {
            Func::Neg => row!(|a: $T| a.wrapping_neg()),
            Func::Not => row!(|a: $T| !a),
            Func::Add => row!(|a: $T, b: $T| a.wrapping_add(b)),
            Func::Sub => row!(|a: $T, b: $T| a.wrapping_sub(b)),
            Func::Mul => row!(|a: $T, b: $T| a.wrapping_mul(b)),
            Func::And => row!(|a: $T, b: $T| a & b),
            Func::Or => row!(|a: $T, b: $T| a | b),
            Func::Xor => row!(|a: $T, b: $T| a ^ b),
            Func::Equal => row!(|a: $T, b: $T| a == b),
            Func::NotEqual => row!(|a: $T, b: $T| a != b),
            Func::Select => Some(|work| many(work, choose::<$T>)),
            _ => None,
        }
    };
}

/// The other rows that cannot fail.
macro_rules! integers {
    ($func:expr, $T:ty) => {
        match $func {
            Func::Abs => row!(|a: $T| if negative(a) { a.wrapping_neg() } else { a }),
            Func::Sign => row!(|a: $T| <$T>::from(a > 0) - <$T>::from(negative(a))),
            Func::Maximum => row!(|a: $T, b: $T| a.max(b)),
            Func::Minimum => row!(|a: $T, b: $T| a.min(b)),
            Func::Less => row!(|a: $T, b: $T| a < b),
            Func::LessEqual => row!(|a: $T, b: $T| a <= b),
            Func::LeftShift => row!(|a: $T, b: $T| a << b.clamp(0, <$T>::BITS as $T - 1)),
            Func::RightShift => row!(|a: $T, b: $T| a >> b.clamp(0, <$T>::BITS as $T - 1)),
            func => words(func, size_of::<$T>()),
        }
    };
}

/// The rows that can fail, which narrow integers lack. `$quotient` rounds towards zero, and takes any divisor.
macro_rules! wide_integers {
    ($func:expr, $T:ty, $quotient:expr) => {{
        #[inline(always)]
        fn divide(a: $T, b: $T) -> ($T, $T) {
            let quotient: $T = $quotient(a, b);
            (quotient, a.wrapping_sub(quotient.wrapping_mul(b)))
        }
        #[inline(always)]
        fn floor_divide(a: $T, b: $T) -> ($T, $T) {
            let (q, r) = divide(a, b);
            select_unpredictable((r != 0) & negative(r ^ b), (q.wrapping_sub(1), r.wrapping_add(b)), (q, r))
        }
        fn power(base: $T, exponent: $T) -> $T {
            let next = |y: $T, bit| y.wrapping_mul(y).wrapping_mul(if exponent >> bit & 1 == 1 { base } else { 1 });
            (0..<$T>::BITS - exponent.leading_zeros()).rev().fold(1, next)
        }
        match $func {
            Func::Div => row!(try |a: $T, b: $T| (divide(a, b).0, b == 0)),
            Func::TruncateMod => row!(try |a: $T, b: $T| (divide(a, b).1, b == 0)),
            Func::FloorDiv => row!(try |a: $T, b: $T| (floor_divide(a, b).0, b == 0)),
            Func::FloorMod => row!(try |a: $T, b: $T| (floor_divide(a, b).1, b == 0)),
            Func::Pow => row!(try |a: $T, b: $T| (power(a, b), negative(b))),
            func => integers!(func, $T),
        }
    }};
}

/// Only the float functions that are cheaper than entering a chain, for one element.
macro_rules! floats {
    ($func:expr, $T:ty) => {
        match $func {
            Func::Neg => row!(one, |a: $T| -a),
            Func::Abs => row!(one, |a: $T| a.abs()),
            Func::Sqrt => row!(one, |a: $T| a.sqrt()),
            Func::Add => row!(one, |a: $T, b: $T| a + b),
            Func::Sub => row!(one, |a: $T, b: $T| a - b),
            Func::Mul => row!(one, |a: $T, b: $T| a * b),
            Func::Div => row!(one, |a: $T, b: $T| a / b),
            Func::Maximum => row!(one, |a: $T, b: $T| maximum(a, b)),
            Func::Minimum => row!(one, |a: $T, b: $T| minimum(a, b)),
            Func::Equal => row!(one, |a: $T, b: $T| a == b),
            Func::NotEqual => row!(one, |a: $T, b: $T| a != b),
            Func::Less => row!(one, |a: $T, b: $T| a < b),
            Func::LessEqual => row!(one, |a: $T, b: $T| a <= b),
            Func::Select => Some(|work| one(work, choose::<$T>)),
            _ => None,
        }
    };
}

/// The greater of two floats, or a NaN if either is one.
#[inline]
pub fn maximum<T: Float>(a: T, b: T) -> T {
    select_unpredictable((b > a) | b.partial_cmp(&b).is_none(), b, a)
}

/// The lesser of two floats, or a NaN if either is one.
#[inline]
pub fn minimum<T: Float>(a: T, b: T) -> T {
    select_unpredictable((b < a) | b.partial_cmp(&b).is_none(), b, a)
}

#[inline(always)]
fn negative<T: Default + PartialOrd>(x: T) -> bool {
    x < T::default()
}

#[inline(always)]
fn choose<T>(condition: u8, yes: T, no: T) -> (T, bool) {
    (select_unpredictable(condition != 0, yes, no), false)
}

/// TensorFlow leaves a float that is out of range to the processor. This and [`int64`] follow x86, on every machine.
#[inline(always)]
fn int32(a: f64) -> i32 {
    let fitting = if a.abs() < 2147483648.0 { a } else { f64::from(i32::MIN) };
    // SAFETY: the value is in range.
    unsafe { fitting.to_int_unchecked() }
}

#[inline(always)]
fn int64(a: f64) -> i64 {
    if a.abs() < i64::MAX as f64 { a as i64 } else { i64::MIN }
}

/// The loop of `func` on arguments of `dtype`, if it has one.
pub fn find(func: Func, dtype: DType, result: DType) -> Option<Maker> {
    use Func::*;
    match (func, dtype) {
        (Cast, _) => cast(dtype, result),
        (Not, DType::Bool) => row!(|a: u8| a == 0),
        (And | Or | Xor | Maximum | Minimum | Select, DType::Bool) => find(func, DType::U8, DType::U8),
        (_, DType::Bool) if func.compares() => find(func, DType::U8, result),
        (Maximum, DType::U8) if result == DType::Bool => row!(|a: u8, b: u8| a | b != 0),
        (Minimum, DType::U8) if result == DType::Bool => row!(|a: u8, b: u8| a.min(b) != 0),
        (_, DType::I8) => integers!(func, i8),
        (_, DType::U8) => integers!(func, u8),
        (_, DType::I16) => integers!(func, i16),
        (_, DType::U16) => integers!(func, u16),
        (_, DType::U32) => integers!(func, u32),
        // Vectors divide only floats. A float64 quotient never rounds up to an integer that the true one is below.
        (_, DType::I32) => wide_integers!(func, i32, |a, b| int32(f64::from(a) / f64::from(b))),
        (_, DType::I64) => wide_integers!(func, i64, |a: i64, b| a.checked_div(b).unwrap_or(a)),
        (_, DType::U64) => wide_integers!(func, u64, |a: u64, b| a.checked_div(b).unwrap_or(a)),
        (_, DType::F32) => floats!(func, f32),
        (_, DType::F64) => floats!(func, f64),
        _ => None,
    }
}

fn words(func: Func, bytes: usize) -> Option<Maker> {
    match bytes {
        1 => words!(func, u8),
        2 => words!(func, u16),
        4 => words!(func, u32),
        _ => words!(func, u64),
    }
}

fn cast(from: DType, to: DType) -> Option<Maker> {
    // An integer keeps its low bits, so the sign of the result's type makes no difference.
    macro_rules! integer {
        ($T:ty) => {
            match to {
                DType::Bool => row!(|a: $T| a != 0),
                DType::I8 | DType::U8 => row!(|a: $T| a as u8),
                DType::I16 | DType::U16 => row!(|a: $T| a as u16),
                DType::I32 | DType::U32 => row!(|a: $T| a as u32),
                DType::I64 | DType::U64 => row!(|a: $T| a as u64),
                DType::F32 => row!(|a: $T| a as f32),
                DType::F64 => row!(|a: $T| a as f64),
                _ => None,
            }
        };
    }
    macro_rules! float {
        ($T:ty) => {
            match to {
                DType::Bool => row!(|a: $T| a != 0.0),
                DType::I8 | DType::U8 => row!(|a: $T| int32(a.into()) as u8),
                DType::I16 | DType::U16 => row!(|a: $T| int32(a.into()) as u16),
                DType::I32 => row!(|a: $T| int32(a.into())),
                DType::U32 => row!(|a: $T| int64(a.into()) as u32),
                DType::I64 => row!(|a: $T| int64(a.into())),
                DType::U64 => row!(|a: $T| if a > 0.0 { a as u64 } else { int64(a.into()) as u64 }),
                DType::F32 => row!(|a: $T| a as f32),
                DType::F64 => row!(|a: $T| a as f64),
                _ => None,
            }
        };
    }
    match from {
        DType::Bool | DType::U8 => integer!(u8),
        DType::I8 => integer!(i8),
        DType::I16 => integer!(i16),
        DType::U16 => integer!(u16),
        DType::I32 => integer!(i32),
        DType::U32 => integer!(u32),
        DType::I64 => integer!(i64),
        DType::U64 => integer!(u64),
        DType::F32 => float!(f32),
        DType::F64 => float!(f64),
        _ => None,
    }
}
