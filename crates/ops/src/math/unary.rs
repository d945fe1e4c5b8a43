//! Elementwise ops of one tensor, casts, and the parts of complex numbers.

use crate::{Call, OpDef, op};
use base::error::{Result, ensure};
use base::tensor::DType;
use ir::{Builder, Val, calc};
use kernels::Func;

pub const OPS: &[OpDef] = &[
    op("Abs(x: T) -> (y: T)", |b, c| b.map(Func::Abs, c.inputs)),
    op("Neg(x: T) -> (y: T)", |b, c| b.map(Func::Neg, c.inputs)),
    op("Sign(x: T) -> (y: T)", |b, c| b.map(Func::Sign, c.inputs)),
    op("Sqrt(x: T) -> (y: T)", |b, c| b.map(Func::Sqrt, c.inputs)),
    op("Rsqrt(x: T) -> (y: T)", |b, c| b.map(Func::Rsqrt, c.inputs)),
    op("Log(x: T) -> (y: T)", |b, c| b.map(Func::Log, c.inputs)),
    op("Log1p(x: T) -> (y: T)", |b, c| b.map(Func::Log1p, c.inputs)),
    op("Exp(x: T) -> (y: T)", |b, c| b.map(Func::Exp, c.inputs)),
    op("Expm1(x: T) -> (y: T)", |b, c| b.map(Func::Expm1, c.inputs)),
    op("Sigmoid(x: T) -> (y: T)", |b, c| b.map(Func::Sigmoid, c.inputs)),
    op("Tanh(x: T) -> (y: T)", |b, c| b.map(Func::Tanh, c.inputs)),
    op("Erf(x: T) -> (y: T)", |b, c| b.map(Func::Erf, c.inputs)),
    op("Erfc(x: T) -> (y: T)", |b, c| b.map(Func::Erfc, c.inputs)),
    op("Sin(x: T) -> (y: T)", |b, c| b.map(Func::Sin, c.inputs)),
    op("Cos(x: T) -> (y: T)", |b, c| b.map(Func::Cos, c.inputs)),
    op("Tan(x: T) -> (y: T)", |b, c| b.map(Func::Tan, c.inputs)),
    op("Asin(x: T) -> (y: T)", |b, c| b.map(Func::Asin, c.inputs)),
    op("Acos(x: T) -> (y: T)", |b, c| b.map(Func::Acos, c.inputs)),
    op("Atan(x: T) -> (y: T)", |b, c| b.map(Func::Atan, c.inputs)),
    op("Sinh(x: T) -> (y: T)", |b, c| b.map(Func::Sinh, c.inputs)),
    op("Cosh(x: T) -> (y: T)", |b, c| b.map(Func::Cosh, c.inputs)),
    op("Asinh(x: T) -> (y: T)", |b, c| b.map(Func::Asinh, c.inputs)),
    op("Acosh(x: T) -> (y: T)", |b, c| b.map(Func::Acosh, c.inputs)),
    op("Atanh(x: T) -> (y: T)", |b, c| b.map(Func::Atanh, c.inputs)),
    op("Lgamma(x: T) -> (y: T)", |b, c| b.map(Func::Lgamma, c.inputs)),
    op("LogicalNot(x: bool) -> (y: bool)", |b, c| b.map(Func::Not, c.inputs)),
    op("Invert(x: T) -> (y: T)", |b, c| b.map(Func::Not, c.inputs)),
    op("Floor(x: T) -> (y: T)", |b, c| whole(b, Func::Floor, c[0])),
    op("Ceil(x: T) -> (y: T)", |b, c| whole(b, Func::Ceil, c[0])),
    op("Round(x: T) -> (y: T)", |b, c| whole(b, Func::Round, c[0])),
    op("Rint(x: T) -> (y: T)", |b, c| whole(b, Func::Round, c[0])),
    op("Square(x: T) -> (y: T)", |b, c| b.mul(c[0], c[0])),
    op("Reciprocal(x: T) -> (y: T)", reciprocal),
    op("Inv(x: T) -> (y: T)", reciprocal),
    op("IsNan(x: T) -> (y: bool)", |b, c| b.map(Func::NotEqual, &[c[0], c[0]])),
    op("IsInf(x: T) -> (y: bool)", |b, c| calc!(b, Equal(Abs({ c[0] }), { f64::INFINITY }))),
    op("IsFinite(x: T) -> (y: bool)", |b, c| calc!(b, Less(Abs({ c[0] }), { f64::INFINITY }))),
    op("Cast(x: SrcT) -> (y: DstT) {Truncate=false}", cast),
    op("Complex(real: T, imag: T) -> (out: Tout) {T=float32, Tout=complex64}", |b, c| b.complex(c[0], c[1])),
    op("Real(input: T) -> (output: Tout) {T=complex64, Tout=float32}", |b, c| Ok(b.parts(c[0])?[0])),
    op("Imag(input: T) -> (output: Tout) {T=complex64, Tout=float32}", |b, c| Ok(b.parts(c[0])?[1])),
    op("Conj(input: T) -> (output: T) {T=complex64}", |b, c| b.conj(c[0])),
    op("Angle(input: T) -> (output: Tout) {T=complex64, Tout=float32}", |b, c| {
        let [re, im] = b.parts(c[0])?;
        calc!(b, Atan2(im, re))
    }),
    op("ComplexAbs(x: T) -> (y: Tout) {T=complex64, Tout=float32}", |b, c| {
        let [re, im] = b.parts(c[0])?;
        b.hypot(re, im)
    }),
];

fn whole(b: &mut Builder, func: Func, x: Val) -> Result<Val> {
    if b.dtype(x).is_integer() { Ok(x) } else { b.map(func, &[x]) }
}

fn reciprocal(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    calc!(b, Div(1.0, { c[0] }))
}

/// The bits of a float's fraction.
fn fraction_bits(dtype: DType) -> Option<u32> {
    match dtype.real() {
        DType::BF16 => Some(7),
        DType::F16 => Some(10),
        DType::F32 => Some(23),
        DType::F64 => Some(52),
        _ => None,
    }
}

fn cast(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let mut x = c[0];
    let to = c.dtype("DstT")?;
    if let (Some(have), Some(kept)) = (fraction_bits(b.dtype(x)), fraction_bits(to))
        && have > kept
        && c.flag("Truncate")?
    {
        let keeps_kind = to.is_complex() || !b.dtype(x).is_complex();
        ensure!(keeps_kind, Unsupported, "attribute \"Truncate\" is not supported from {} to {to}", b.dtype(x));
        x = super::by_parts(b, x, |b, part| truncated(b, part, kept))?;
    }
    b.cast(x, to)
}

/// `x` with only the first `kept` bits of each fraction.
fn truncated(b: &mut Builder, x: Val, kept: u32) -> Result<Val> {
    let x = super::wide_float(b, x)?;
    let (dtype, shape) = (b.dtype(x), b.sizes(x));
    let dropped = fraction_bits(dtype).unwrap_or(kept) - kept;
    let bits = b.bitcast(x, if dtype == DType::F32 { DType::I32 } else { DType::I64 }, &shape)?;
    let bits = b.with(Func::And, bits, (-1i64 << dropped) as f64)?;
    let cut = b.bitcast(bits, dtype, &shape)?;
    calc!(b, Select(Equal(x, x), cut, x))
}
