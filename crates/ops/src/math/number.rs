//! The four types that closure kernels compute in, and the casts to and from them.

use bytemuck::Pod;

use base::error::{Result, bail};
use base::tensor::{DType, Element, bf16, f16};
use ir::{Builder, Val};
use kernels::Func;
use runtime::Io;

/// Arithmetic in which integers wrap.
pub trait Number: Element + Pod + PartialOrd {
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn over(self, divisor: f64) -> Self;

    /// An integer in the same order as the value. Both zeros have one key, and NaN has the greatest.
    fn key(self) -> i64;
}

macro_rules! numbers {
    ($plus:path, $times:path, $over:expr, $key:expr; $($t:ty),*) => {$(
        impl Number for $t {
            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }

            fn times(self, other: Self) -> Self {
                $times(self, other)
            }

            fn over(self, divisor: f64) -> Self {
                $over(self, divisor as Self)
            }

            fn key(self) -> i64 {
                $key(self.into())
            }
        }
    )*};
}

numbers!(std::ops::Add::add, std::ops::Mul::mul, std::ops::Div::div, float_key; f32, f64);
numbers!(Self::wrapping_add, Self::wrapping_mul, Self::wrapping_div, std::convert::identity; i32, i64);

fn float_key(x: f64) -> i64 {
    let size = x.abs().to_bits() as i64;
    match x < 0.0 {
        true => -size,
        false => size.min(f64::INFINITY.to_bits() as i64 + 1),
    }
}

/// Evaluates `$body` with `$T` as the [`Number`] of a dtype that [`widen`] gave.
macro_rules! with_wide {
    ($dtype:expr, $T:ident => $body:expr) => { $crate::shared::with_type!($dtype, $T in [f32, f64, i32, i64] => $body) };
}

pub(crate) use with_wide;

/// `x` as a [`Number`] with the same sums and products.
pub fn widen(b: &mut Builder, x: Val) -> Result<Val> {
    let wide = match b.dtype(x) {
        DType::F16 | DType::BF16 | DType::F32 => DType::F32,
        DType::F64 => DType::F64,
        DType::Bool | DType::I8 | DType::U8 | DType::I16 | DType::U16 | DType::I32 => DType::I32,
        DType::U32 | DType::I64 | DType::U64 => DType::I64,
        other => bail!(Unsupported, "{other} is not supported here"),
    };
    b.cast(x, wide)
}

/// `x` as a [`Number`] in the same order.
pub fn widen_ordered(b: &mut Builder, x: Val) -> Result<Val> {
    let wide = widen(b, x)?;
    flip_sign(b, wide, b.dtype(x))
}

/// Undoes [`widen_ordered`].
pub fn narrow_ordered(b: &mut Builder, wide: Val, dtype: DType) -> Result<Val> {
    let wide = flip_sign(b, wide, dtype)?;
    b.cast(wide, dtype)
}

fn flip_sign(b: &mut Builder, wide: Val, dtype: DType) -> Result<Val> {
    if dtype == DType::U64 { b.with(Func::Xor, wide, i64::MIN as f64) } else { Ok(wide) }
}

/// The least and the greatest finite value of a dtype, as [`widen_ordered`] gives them.
pub fn extremes(dtype: DType) -> [f64; 2] {
    let half = 2f64.powi(8 * dtype.size() as i32 - 1);
    match dtype {
        DType::F16 => [f16::MIN, f16::MAX].map(f64::from),
        DType::BF16 => [bf16::MIN, bf16::MAX].map(f64::from),
        DType::F32 => [f32::MIN, f32::MAX].map(f64::from),
        DType::F64 => [f64::MIN, f64::MAX],
        DType::U8 | DType::U16 | DType::U32 => [0.0, 2.0 * half - 1.0],
        _ => [-half, half - 1.0],
    }
}

/// Makes the next output a tensor of int32 or int64.
pub fn put_indices(io: &mut Io<'_>, dtype: DType, shape: &[usize], indices: &[usize]) -> Result<()> {
    match dtype {
        DType::I32 => io.sized_output(dtype, shape)?.iter_mut().zip(indices).for_each(|(to, &at)| *to = at as i32),
        DType::I64 => io.sized_output(dtype, shape)?.iter_mut().zip(indices).for_each(|(to, &at)| *to = at as i64),
        _ => bail!(DType, "indices are int32 or int64, not {dtype}"),
    }
    Ok(())
}
