//! The loops that convert one dtype to another.

use super::steps::{StepFactory, many};
use crate::elementwise::{Arithmetic, to_int32};
use base::tensor::DType;

macro_rules! conversion {
    (|$a:ident: $A:ty| $body:expr) => {
        Some(|term| many(term, |$a: $A, _: (), _: ()| ($body, false)))
    };
}

/// As [`to_int32`].
#[inline(always)]
fn to_int64(a: f64) -> i64 {
    if a.abs() < i64::MAX as f64 { a as i64 } else { i64::MIN }
}

pub fn cast(from: DType, to: DType) -> Option<StepFactory> {
    // An integer keeps its low bits, so the sign of the result's type makes no difference.
    macro_rules! integer {
        ($T:ty) => {
            match to {
                DType::Bool => conversion!(|a: $T| a.is_nonzero()),
                DType::I8 | DType::U8 => conversion!(|a: $T| a as u8),
                DType::I16 | DType::U16 => conversion!(|a: $T| a as u16),
                DType::I32 | DType::U32 => conversion!(|a: $T| a as u32),
                DType::I64 | DType::U64 => conversion!(|a: $T| a as u64),
                DType::F32 => conversion!(|a: $T| a as f32),
                DType::F64 => conversion!(|a: $T| a as f64),
                _ => None,
            }
        };
    }
    macro_rules! float {
        ($T:ty) => {
            match to {
                DType::Bool => conversion!(|a: $T| a.is_nonzero()),
                DType::I8 | DType::U8 => conversion!(|a: $T| to_int32(a.into()) as u8),
                DType::I16 | DType::U16 => conversion!(|a: $T| to_int32(a.into()) as u16),
                DType::I32 => conversion!(|a: $T| to_int32(a.into())),
                DType::U32 => conversion!(|a: $T| to_int64(a.into()) as u32),
                DType::I64 => conversion!(|a: $T| to_int64(a.into())),
                DType::U64 => conversion!(|a: $T| if a > 0.0 { a as u64 } else { to_int64(a.into()) as u64 }),
                DType::F32 => conversion!(|a: $T| a as f32),
                DType::F64 => conversion!(|a: $T| a as f64),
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
