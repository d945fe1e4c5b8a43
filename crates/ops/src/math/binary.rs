//! Elementwise ops of two or more tensors.

use crate::shared::conform_partly;
use crate::stateful::tensor_lists;
use crate::{Call, OpDef, op};
use base::error::{Result, error};
use base::tensor::{DType, Dims};
use ir::{Builder, Size, Val, calc, require, require_same};
use kernels::Func;

pub const OPS: &[OpDef] = &[
    op("Add(x: T, y: T) -> (z: T)", |b, c| b.map(Func::Add, c.inputs)),
    op("AddV2(x: T, y: T) -> (z: T)", |b, c| b.map(Func::Add, c.inputs)),
    op("Sub(x: T, y: T) -> (z: T)", |b, c| b.map(Func::Sub, c.inputs)),
    op("Mul(x: T, y: T) -> (z: T)", |b, c| b.map(Func::Mul, c.inputs)),
    op("Div(x: T, y: T) -> (z: T)", |b, c| b.map(Func::Div, c.inputs)),
    op("RealDiv(x: T, y: T) -> (z: T)", |b, c| b.map(Func::Div, c.inputs)),
    op("FloorDiv(x: T, y: T) -> (z: T)", |b, c| b.map(Func::FloorDiv, c.inputs)),
    op("FloorMod(x: T, y: T) -> (z: T)", |b, c| b.map(Func::FloorMod, c.inputs)),
    op("Mod(x: T, y: T) -> (z: T)", |b, c| b.map(Func::TruncateMod, c.inputs)),
    op("TruncateMod(x: T, y: T) -> (z: T)", |b, c| b.map(Func::TruncateMod, c.inputs)),
    op("Maximum(x: T, y: T) -> (z: T)", |b, c| b.map(Func::Maximum, c.inputs)),
    op("Minimum(x: T, y: T) -> (z: T)", |b, c| b.map(Func::Minimum, c.inputs)),
    op("Atan2(y: T, x: T) -> (z: T)", |b, c| b.map(Func::Atan2, c.inputs)),
    op("Less(x: T, y: T) -> (z: bool)", |b, c| b.map(Func::Less, c.inputs)),
    op("LessEqual(x: T, y: T) -> (z: bool)", |b, c| b.map(Func::LessEqual, c.inputs)),
    op("LogicalAnd(x: bool, y: bool) -> (z: bool)", |b, c| b.map(Func::And, c.inputs)),
    op("LogicalOr(x: bool, y: bool) -> (z: bool)", |b, c| b.map(Func::Or, c.inputs)),
    op("BitwiseAnd(x: T, y: T) -> (z: T)", |b, c| b.map(Func::And, c.inputs)),
    op("BitwiseOr(x: T, y: T) -> (z: T)", |b, c| b.map(Func::Or, c.inputs)),
    op("BitwiseXor(x: T, y: T) -> (z: T)", |b, c| b.map(Func::Xor, c.inputs)),
    op("SelectV2(condition: bool, t: T, e: T) -> (output: T)", |b, c| b.map(Func::Select, c.inputs)),
    op("Greater(x: T, y: T) -> (z: bool)", |b, c| b.map(Func::Less, &[c[1], c[0]])),
    op("GreaterEqual(x: T, y: T) -> (z: bool)", |b, c| b.map(Func::LessEqual, &[c[1], c[0]])),
    op("Equal(x: T, y: T) -> (z: bool) {incompatible_shape_error=true}", |b, c| equality(b, c, Func::Equal)),
    op("NotEqual(x: T, y: T) -> (z: bool) {incompatible_shape_error=true}", |b, c| equality(b, c, Func::NotEqual)),
    op("LeftShift(x: T, y: T) -> (z: T)", |b, c| b.map(Func::LeftShift, c.inputs)),
    op("RightShift(x: T, y: T) -> (z: T)", |b, c| b.map(Func::RightShift, c.inputs)),
    op("TruncateDiv(x: T, y: T) -> (z: T)", truncate_div),
    op("Pow(x: T, y: T) -> (z: T)", |b, c| pow(b, c[0], c[1])),
    op("SquaredDifference(x: T, y: T) -> (z: T)", |b, c| {
        let difference = b.sub(c[0], c[1])?;
        let conjugate = b.conj(difference)?;
        b.mul(difference, conjugate)
    }),
    op("DivNoNan(x: T, y: T) -> (z: T)", |b, c| unless_zero(b, c, 1, Builder::div)),
    op("MulNoNan(x: T, y: T) -> (z: T)", |b, c| unless_zero(b, c, 1, Builder::mul)),
    op("Xdivy(x: T, y: T) -> (z: T)", |b, c| unless_zero(b, c, 0, Builder::div)),
    op("Xlogy(x: T, y: T) -> (z: T)", |b, c| unless_zero(b, c, 0, |b, x, y| calc!(b, Mul(x, Log(y))))),
    op("Xlog1py(x: T, y: T) -> (z: T)", |b, c| unless_zero(b, c, 0, |b, x, y| calc!(b, Mul(x, Log1p(y))))),
    op("ApproximateEqual(x: T, y: T) -> (z: bool) {tolerance=1e-05}", |b, c| {
        b.same_shape(c.inputs)?;
        calc!(b, Less(Abs(Sub({ c[0] }, { c[1] })), { c.float("tolerance")? }))
    }),
    op("Select(condition: bool, t: T, e: T) -> (output: T)", select),
    op("AddN(inputs: N*T) -> (sum: T)", |b, c| add_all(b, c.inputs)).on_lists(tensor_lists::add_n),
    op("AccumulateNV2(inputs: N*T) -> (sum: T) {shape}", |b, c| {
        if c.has("shape") {
            let shape = c.shape("shape")?;
            conform_partly(b, c[0], shape, &|| error!(Shape, "attribute \"shape\" is {shape}"))?;
        }
        add_all(b, c.inputs)
    }),
    op("ClipByValue(t: T, clip_value_min: T, clip_value_max: T) -> (output: T)", |b, c| clip(b, c[0], c[1], c[2])),
    op("Cross(a: T, b: T) -> (product: T)", cross),
];

fn equality(b: &mut Builder, c: &Call<'_>, func: Func) -> Result<Val> {
    let fit = |(x, y): (Size, Size)| {
        x == Size::ONE || y == Size::ONE || x.equals(y).holds() || x.equals(1).holds() || y.equals(1).holds()
    };
    let mut pairs = b.sizes(c[0]).into_iter().rev().zip(b.sizes(c[1]).into_iter().rev());
    if !c.flag("incompatible_shape_error")? && !pairs.all(fit) {
        return b.scalar(DType::Bool, f64::from(func == Func::NotEqual));
    }
    b.map(func, c.inputs)
}

fn truncate_div(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let quotient = b.div(c[0], c[1])?;
    if b.dtype(quotient).is_integer() {
        return Ok(quotient);
    }
    calc!(b, Select(Less(quotient, 0.0), Ceil(quotient), Floor(quotient)))
}

/// `x` to the power `y`. The common constant exponents need no logarithm.
pub fn pow(b: &mut Builder, x: Val, y: Val) -> Result<Val> {
    let dtype = b.same_dtype(&[x, y])?;
    let shape = b.common_shape(&[x, y])?;
    let inf = f64::INFINITY;
    let power = match b.splat(y).filter(|&y| dtype.is_float() || dtype.is_integer() && y >= 0.0) {
        Some(0.0) => b.like(x, 1.0),
        Some(1.0) => Ok(x),
        Some(2.0) => b.mul(x, x),
        Some(3.0) => calc!(b, Mul(Mul(x, x), x)),
        Some(4.0) => calc!(b, Mul(Mul(x, x), Mul(x, x))),
        Some(-1.0) => calc!(b, Div(1.0, x)),
        Some(-2.0) => calc!(b, Mul(Div(1.0, x), Div(1.0, x))),
        // Unlike roots, these powers of -0 and of -inf are positive.
        Some(0.5) => calc!(b, Abs(Sqrt(Select(Equal(x, { -inf }), inf, x)))),
        Some(-0.5) => calc!(b, Abs(Rsqrt(Select(Equal(x, { -inf }), inf, x)))),
        _ => calc!(b, Pow(x, y)),
    }?;
    b.broadcast(power, &shape)
}

/// Zero where input `guard` is zero, and `formula` of both inputs elsewhere.
fn unless_zero(
    b: &mut Builder,
    c: &Call<'_>,
    guard: usize,
    formula: fn(&mut Builder, Val, Val) -> Result<Val>,
) -> Result<Val> {
    let result = formula(b, c[0], c[1])?;
    calc!(b, Select(Equal({ c[guard] }, 0.0), 0.0, result))
}

/// A condition that is a vector picks whole rows.
fn select(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    b.same_shape(&c.inputs[1..])?;
    let mut shape = b.sizes(c[0]);
    let sizes = b.sizes(c[1]);
    let misfit = || error!(Shape, "the condition is no scalar, no vector of rows, and not of shape {}", Dims(&sizes));
    require_same(&shape, sizes.get(..shape.len()).filter(|rows| rows.len() <= 1).unwrap_or(&sizes), &misfit)?;
    shape.resize(sizes.len(), Size::ONE);
    let condition = b.reshape(c[0], &shape)?;
    b.select(condition, c[1], c[2])
}

fn add_all(b: &mut Builder, terms: &[Val]) -> Result<Val> {
    b.same_shape(terms)?;
    terms[1..].iter().try_fold(terms[0], |sum, &term| b.add(sum, term))
}

/// `x` brought between two bounds. Where they cross, `low` wins.
fn clip(b: &mut Builder, x: Val, low: Val, high: Val) -> Result<Val> {
    if b.dtype(x).is_complex() {
        let [x, low, high] = [b.parts(x)?, b.parts(low)?, b.parts(high)?];
        let [re, im] = [0, 1].map(|part| clip(b, x[part], low[part], high[part]));
        return b.complex(re?, im?);
    }
    let shape = b.sizes(x);
    let (low, high) = (b.broadcast(low, &shape)?, b.broadcast(high, &shape)?);
    match (b.splat(low), b.splat(high)) {
        (Some(least), Some(most)) if least < most => calc!(b, Minimum(Maximum(x, low), high)),
        _ => calc!(b, Maximum(Minimum(x, high), low)),
    }
}

fn cross(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    b.same_shape(c.inputs)?;
    require!(b.sizes(c[0]).pop().unwrap_or(Size::ZERO).equals(3), Shape, "the last axis must have size 3");
    let axis = b.rank(c[0]) - 1;
    let [x, y, z] = [(1, 2), (2, 0), (0, 1)].map(|(i, j)| {
        let [p, q, r, s] = [(0, i), (1, j), (0, j), (1, i)].map(|(input, at)| b.slice(c[input], axis, at, 1));
        calc!(b, Sub(Mul({ p? }, { q? }), Mul({ r? }, { s? })))
    });
    b.concat(&[x?, y?, z?], axis)
}
