//! Elementwise ops.

use super::generators::dropout;
use super::{Row, multi, op, stateful};
use crate::Call;
use crate::array::scalar;
use crate::math::activation::{
    gelu, hard_sigmoid, leak, scaled_elu, softplus, softsign, swish, tanh_gelu, thresholded_relu,
};
use crate::math::binary::pow;
use crate::math::{wide_float, widely};
use crate::shared::as_float;
use base::error::{Result, bail, ensure};
use base::tensor::DType;
use ir::{Builder, Val, Vals, calc};
use kernels::Func;

macro_rules! map {
    ($text:literal, $func:ident) => {
        op($text, |b, c| b.map(Func::$func, c.inputs))
    };
}

pub const OPS: &[Row] = &[
    map!("Abs@6(X) -> (Y)", Abs),
    map!("Neg@6(X) -> (Y)", Neg),
    map!("Sign@9(input) -> (output)", Sign),
    map!("Floor@6(X) -> (Y)", Floor),
    map!("Ceil@6(X) -> (Y)", Ceil),
    map!("Round@11(X) -> (Y)", Round),
    map!("Sqrt@6(X) -> (Y)", Sqrt),
    map!("Exp@6(input) -> (output)", Exp),
    map!("Expm1@29(input) -> (output)", Expm1),
    map!("Log@6(input) -> (output)", Log),
    map!("Log1p@29(input) -> (output)", Log1p),
    map!("Sin@7(input) -> (output)", Sin),
    map!("Cos@7(input) -> (output)", Cos),
    map!("Tan@7(input) -> (output)", Tan),
    map!("Asin@7(input) -> (output)", Asin),
    map!("Acos@7(input) -> (output)", Acos),
    map!("Atan@7(input) -> (output)", Atan),
    map!("Sinh@9(input) -> (output)", Sinh),
    map!("Cosh@9(input) -> (output)", Cosh),
    map!("Tanh@6(input) -> (output)", Tanh),
    map!("Asinh@9(input) -> (output)", Asinh),
    map!("Acosh@9(input) -> (output)", Acosh),
    map!("Atanh@9(input) -> (output)", Atanh),
    map!("Sigmoid@6(X) -> (Y)", Sigmoid),
    op("Erf@9(input) -> (output)", |b, c| in_floats(b, c[0], |b, x| calc!(b, Erf(x)))),
    op("Reciprocal@6(X) -> (Y)", |b, c| calc!(b, Div(1.0, { c[0] }))),
    map!("Add@7(A, B) -> (C)", Add),
    map!("Sub@7(A, B) -> (C)", Sub),
    map!("Mul@7(A, B) -> (C)", Mul),
    map!("Div@7(A, B) -> (C)", Div),
    op("Mod@10(A, B) -> (C) {fmod=0}", remainder),
    op("Pow@7(X, Y) -> (Z)", power),
    op("Max@6(data*) -> (max)", |b, c| combine(b, Func::Maximum, c.inputs)),
    op("Min@6(data*) -> (min)", |b, c| combine(b, Func::Minimum, c.inputs)),
    op("Sum@6(data*) -> (sum)", |b, c| combine(b, Func::Add, c.inputs)),
    op("Mean@6(data*) -> (mean)", mean),
    op("Clip@6-10(input) -> (output) {max=3.4028235e38, min=-3.4028235e38}", |b, c| {
        calc!(b, Minimum(Maximum({ c[0] }, { c.float("min")? }), { c.float("max")? }))
    }),
    op("Clip@11(input, min?, max?) -> (output)", clip),
    map!("Equal@7(A, B) -> (C)", Equal),
    map!("Less@7(A, B) -> (C)", Less),
    map!("LessOrEqual@12(A, B) -> (C)", LessEqual),
    op("Greater@7(A, B) -> (C)", |b, c| b.less(c[1], c[0])),
    op("GreaterOrEqual@12(A, B) -> (C)", |b, c| b.less_equal(c[1], c[0])),
    op("IsNaN@9(X) -> (Y)", |b, c| b.map(Func::NotEqual, &[c[0], c[0]])),
    op("IsInf@10(X) -> (Y) {detect_negative=1, detect_positive=1}", is_infinite),
    map!("Where@9(condition, X, Y) -> (output)", Select),
    op("Not@1(X) -> (Y)", |b, c| logical(b, Func::Not, c.inputs)),
    op("And@7(A, B) -> (C)", |b, c| logical(b, Func::And, c.inputs)),
    op("Or@7(A, B) -> (C)", |b, c| logical(b, Func::Or, c.inputs)),
    op("Xor@7(A, B) -> (C)", |b, c| logical(b, Func::Xor, c.inputs)),
    map!("BitwiseNot@18(X) -> (Y)", Not),
    map!("BitwiseAnd@18(A, B) -> (C)", And),
    map!("BitwiseOr@18(A, B) -> (C)", Or),
    map!("BitwiseXor@18(A, B) -> (C)", Xor),
    op("BitShift@11(X, Y) -> (Z) {direction}", shift),
    // `saturate` and `round_mode` apply only to floats of 8 bits, which are refused.
    op("Cast@6(input) -> (output) {round_mode='up', saturate=1, to}", |b, c| {
        super::strings::cast(b, c[0], c.onnx_dtype("to")?)
    })
    .narrow(),
    op("CastLike@15(input, target_type) -> (output) {round_mode='up', saturate=1}", |b, c| {
        super::strings::cast(b, c[0], b.dtype(c[1]))
    }),
    op("Relu@6(X) -> (Y)", |b, c| b.with(Func::Maximum, c[0], 0.0)),
    op("LeakyRelu@6(X) -> (Y) {alpha=0.01}", |b, c| widely(b, c[0], |b, x| leak(b, c.float("alpha")?, x, x))),
    op("PRelu@7(X, slope) -> (Y)", |b, c| calc!(b, Select(Less({ c[0] }, 0.0), Mul({ c[0] }, { c[1] }), { c[0] }))),
    op("ThresholdedRelu@10(X) -> (Y) {alpha=1.0}", |b, c| thresholded_relu(b, c[0], c.float("alpha")?)),
    op("Elu@6(X) -> (Y) {alpha=1.0}", |b, c| scaled_elu(b, c[0], c.float("alpha")?, 1.0)),
    op("Selu@6(X) -> (Y) {alpha=1.6732632, gamma=1.050701}", |b, c| {
        let gamma = c.float("gamma")?;
        scaled_elu(b, c[0], gamma * c.float("alpha")?, gamma)
    }),
    op("Celu@12(X) -> (Y) {alpha=1.0}", |b, c| {
        let alpha = c.float("alpha")?;
        widely(b, c[0], |b, x| calc!(b, Select(Less(x, 0.0), Mul(Expm1(Div(x, alpha)), alpha), x)))
    }),
    op("HardSigmoid@6(X) -> (Y) {alpha=0.2, beta=0.5}", |b, c| {
        hard_sigmoid(b, c[0], c.float("alpha")?, c.float("beta")?)
    }),
    op("HardSwish@14(X) -> (Y)", |b, c| {
        widely(b, c[0], |b, x| calc!(b, Mul(x, { hard_sigmoid(b, x, 1.0 / 6.0, 0.5)? })))
    }),
    op("Softplus@1(X) -> (Y)", |b, c| softplus(b, c[0])),
    op("Softsign@1(input) -> (output)", |b, c| softsign(b, c[0])),
    op("Mish@18(X) -> (Y)", |b, c| widely(b, c[0], |b, x| calc!(b, Mul(x, Tanh({ softplus(b, x)? }))))),
    op("Shrink@9(input) -> (output) {bias=0.0, lambd=0.5}", shrink),
    op("Swish@24(X) -> (Y) {alpha=1.0}", |b, c| swish(b, c[0], c.float("alpha")?)),
    op("Gelu@20(X) -> (Y) {approximate='none'}", |b, c| chosen_gelu(b, c, c[0])),
    op("SwiGLU@28(A, B) -> (Y) {alpha=1.0}", |b, c| gated(b, c, |b, c, x| swish(b, x, c.float("alpha")?))),
    op("GeGLU@29(A, B) -> (Y) {approximate='none'}", |b, c| gated(b, c, chosen_gelu)),
    // Before opset 12 a graph has no way to ask for training, and only then does the ratio count.
    multi("Dropout@7-11(data) -> (output, mask?) {ratio=0.5}", |b, c| {
        let mask = if c.opset() < 10 { b.dtype(c[0]) } else { DType::Bool };
        Ok(Vals::from_slice(&[c[0], b.full(mask, &b.sizes(c[0]), 1.0)?]))
    }),
    stateful("Dropout@12(data, ratio?, training_mode?) -> (output, mask?) {seed}", dropout),
];

/// Applies a formula on floats to numbers of any dtype, and gives the result that dtype.
pub fn in_floats(b: &mut Builder, x: Val, formula: impl FnOnce(&mut Builder, Val) -> Result<Val>) -> Result<Val> {
    let dtype = b.dtype(x);
    ensure!(dtype.is_float() || dtype.is_integer(), DType, "expected real numbers, not {dtype}");
    let float = as_float(b, x)?;
    let result = formula(b, float)?;
    b.cast(result, dtype)
}

fn combine(b: &mut Builder, func: Func, terms: &[Val]) -> Result<Val> {
    terms[1..].iter().try_fold(terms[0], |so_far, &term| b.map(func, &[so_far, term]))
}

fn mean(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let dtype = b.same_dtype(c.inputs)?;
    let terms = c.inputs.iter().map(|&term| wide_float(b, term)).collect::<Result<Vals>>()?;
    let sum = combine(b, Func::Add, &terms)?;
    let mean = b.with(Func::Div, sum, terms.len() as f64)?;
    b.cast(mean, dtype)
}

fn remainder(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    if c.is_set("fmod")? {
        return b.map(Func::TruncateMod, c.inputs);
    }
    let rest = b.map(Func::FloorMod, c.inputs)?;
    if b.dtype(rest).is_integer() {
        return Ok(rest);
    }
    // A zero too has the divisor's sign.
    calc!(b, Select(Equal(rest, 0.0), Mul(Sign({ c[1] }), 0.0), rest))
}

/// The result has the dtype of the base, whatever that of the exponent.
fn power(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let (dtype, of_exponent) = (b.dtype(c[0]), b.dtype(c[1]));
    let common = match dtype {
        DType::F64 => dtype,
        _ if dtype.is_float() => DType::F32,
        _ if dtype == of_exponent => dtype,
        _ if of_exponent.is_float() => DType::F64,
        _ => DType::I64,
    };
    let (base, exponent) = (b.cast(c[0], common)?, b.cast(c[1], common)?);
    let power = pow(b, base, exponent)?;
    b.cast(power, dtype)
}

/// Where the bounds cross, the upper one wins.
fn clip(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let mut x = c[0];
    for (position, func) in [(1, Func::Maximum), (2, Func::Minimum)] {
        if let Some(bound) = c.optional(position) {
            let bound = scalar(b, bound)?;
            x = b.map(func, &[x, bound])?;
        }
    }
    Ok(x)
}

fn is_infinite(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let x = wide_float(b, c[0])?;
    match (c.is_set("detect_negative")?, c.is_set("detect_positive")?) {
        (true, true) => calc!(b, Equal(Abs(x), { f64::INFINITY })),
        (true, false) => b.with(Func::Equal, x, f64::NEG_INFINITY),
        (false, true) => b.with(Func::Equal, x, f64::INFINITY),
        (false, false) => b.full(DType::Bool, &b.sizes(x), 0.0),
    }
}

fn logical(b: &mut Builder, func: Func, inputs: &[Val]) -> Result<Val> {
    let dtype = b.same_dtype(inputs)?;
    ensure!(dtype == DType::Bool, DType, "expected bools, not {dtype}");
    b.map(func, inputs)
}

/// An amount that is negative, or the width or more, shifts every bit out.
fn shift(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let (x, amount) = (c[0], c[1]);
    let func = match c.text("direction")? {
        "LEFT" => Func::LeftShift,
        "RIGHT" => Func::RightShift,
        other => bail!(InvalidArgument, "direction \"{other}\" is neither LEFT nor RIGHT"),
    };
    let shifted = b.map(func, &[x, amount])?;
    let most = (8 * b.dtype(x).size() - 1) as f64;
    let extends_sign = func == Func::RightShift && !b.dtype(x).is_unsigned();
    let emptied = if extends_sign { b.with(func, x, most)? } else { b.like(x, 0.0)? };
    calc!(b, Select(And(LessEqual(0.0, amount), LessEqual(amount, most)), shifted, emptied))
}

fn shrink(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let (bias, bound) = (c.float("bias")?, c.float("lambd")?);
    in_floats(b, c[0], |b, x| {
        calc!(b, Select(Less(x, { -bound }), Add(x, bias), Select(Less(bound, x), Sub(x, bias), 0.0)))
    })
}

fn chosen_gelu(b: &mut Builder, c: &Call<'_>, x: Val) -> Result<Val> {
    match c.text("approximate")? {
        "none" => gelu(b, x),
        "tanh" => tanh_gelu(b, x),
        other => bail!(InvalidArgument, "approximate \"{other}\" is neither none nor tanh"),
    }
}

/// The second input times an activation of the first.
fn gated(b: &mut Builder, c: &Call<'_>, activation: fn(&mut Builder, &Call<'_>, Val) -> Result<Val>) -> Result<Val> {
    b.same_shape(c.inputs)?;
    b.same_dtype(c.inputs)?;
    widely(b, c[0], |b, x| calc!(b, Mul({ activation(b, c, x)? }, { wide_float(b, c[1])? })))
}
