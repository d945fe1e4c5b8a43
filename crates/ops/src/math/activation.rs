//! Activations, biases, and the ops that compute their gradients.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use super::{gated, widely};
use crate::{Call, OpDef, op};
use base::error::{Result, bail, ensure, error};
use base::tensor::Shape;
use ir::{Builder, Val, calc};
use kernels::{Func, Reducer};

const SELU_SCALE: f64 = 1.050_700_987_355_480_5;
const SELU_SCALED_ALPHA: f64 = 1.758_099_340_847_376_8;

pub const OPS: &[OpDef] = &[
    op("Relu(features: T) -> (activations: T)", |b, c| b.with(Func::Maximum, c[0], 0.0)),
    op("Relu6(features: T) -> (activations: T)", |b, c| calc!(b, Minimum(Maximum({ c[0] }, 0.0), 6.0))),
    op("LeakyRelu(features: T) -> (activations: T) {alpha=0.2, T=float32}", |b, c| {
        leak(b, c.float("alpha")?, c[0], c[0])
    }),
    op("Elu(features: T) -> (activations: T)", |b, c| scaled_elu(b, c[0], 1.0, 1.0)),
    op("Selu(features: T) -> (activations: T)", |b, c| scaled_elu(b, c[0], SELU_SCALED_ALPHA, SELU_SCALE)),
    op("Softplus(features: T) -> (activations: T)", |b, c| softplus(b, c[0])),
    op("Softsign(features: T) -> (activations: T)", |b, c| softsign(b, c[0])),
    op("ReluGrad(gradients: T, features: T) -> (backprops: T)", |b, c| {
        backward(b, c, |b, dy, x| calc!(b, Less(0.0, x)).and_then(|open| gated(b, dy, open)))
    }),
    op("Relu6Grad(gradients: T, features: T) -> (backprops: T)", |b, c| {
        backward(b, c, |b, dy, x| calc!(b, And(Less(0.0, x), Less(x, 6.0))).and_then(|open| gated(b, dy, open)))
    }),
    op("LeakyReluGrad(gradients: T, features: T) -> (backprops: T) {alpha=0.2, T=float32}", |b, c| {
        b.same_shape(c.inputs)?;
        leak(b, c.float("alpha")?, c[0], c[1])
    }),
    op("EluGrad(gradients: T, outputs: T) -> (backprops: T)", |b, c| {
        backward(b, c, |b, dy, y| calc!(b, Select(Less(y, 0.0), Mul(dy, Add(y, 1.0)), dy)))
    }),
    op("SeluGrad(gradients: T, outputs: T) -> (backprops: T)", |b, c| {
        backward(b, c, |b, dy, y| calc!(b, Mul(dy, Select(Less(y, 0.0), Add(y, SELU_SCALED_ALPHA), SELU_SCALE))))
    }),
    op("SoftplusGrad(gradients: T, features: T) -> (backprops: T)", |b, c| {
        backward(b, c, |b, dy, x| calc!(b, Mul(dy, Sigmoid(x))))
    }),
    op("SoftsignGrad(gradients: T, features: T) -> (backprops: T)", |b, c| {
        backward(b, c, |b, dy, x| calc!(b, Div(dy, Mul(Add(Abs(x), 1.0), Add(Abs(x), 1.0)))))
    }),
    op("TanhGrad(y: T, dy: T) -> (z: T)", |b, c| backward(b, c, |b, y, dy| calc!(b, Mul(dy, Sub(1.0, Mul(y, y)))))),
    op("SigmoidGrad(y: T, dy: T) -> (z: T)", |b, c| backward(b, c, |b, y, dy| calc!(b, Mul(Mul(dy, y), Sub(1.0, y))))),
    op("SqrtGrad(y: T, dy: T) -> (z: T)", |b, c| with_pole(b, c, |b, y, dy| calc!(b, Div(Mul(dy, 0.5), y)))),
    op("RsqrtGrad(y: T, dy: T) -> (z: T)", |b, c| {
        with_pole(b, c, |b, y, dy| calc!(b, Mul(Mul(Mul(dy, y), Mul(y, y)), { -0.5 })))
    }),
    op("ReciprocalGrad(y: T, dy: T) -> (z: T)", reciprocal_grad),
    op("InvGrad(y: T, dy: T) -> (z: T)", reciprocal_grad),
    op("BiasAdd(value: T, bias: T) -> (output: T) {data_format='NHWC'}", bias_add),
    op("BiasAddV1(value: T, bias: T) -> (output: T)", bias_add),
    op("BiasAddGrad(out_backprop: T) -> (output: T) {data_format='NHWC'}", |b, c| {
        let channels = channel_axis(b, c)?;
        let others: Shape = (0..b.rank(c[0])).filter(|&axis| axis != channels).collect();
        b.reduce(Reducer::Sum, c[0], &others, false)
    }),
];

type GradientFormula = fn(&mut Builder, Val, Val) -> Result<Val>;

/// A gradient op, whose two inputs have one shape.
fn backward(b: &mut Builder, c: &Call<'_>, formula: GradientFormula) -> Result<Val> {
    b.same_shape(c.inputs)?;
    formula(b, c[0], c[1])
}

/// The gradient op of a function whose derivative has a pole. It takes the function's output first, and conjugates it.
/// A gradient of zero stays zero, so that a masked element gives no NaN.
fn with_pole(b: &mut Builder, c: &Call<'_>, formula: GradientFormula) -> Result<Val> {
    b.same_shape(c.inputs)?;
    let y = b.conj(c[0])?;
    let gradient = formula(b, y, c[1])?;
    calc!(b, Select(Equal({ c[1] }, 0.0), 0.0, gradient))
}

fn reciprocal_grad(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    with_pole(b, c, |b, y, dy| calc!(b, Neg(Mul(dy, Mul(y, y)))))
}

/// `below * (exp(x) - 1)` where `x` is negative, and `above * x` elsewhere.
pub fn scaled_elu(b: &mut Builder, x: Val, below: f64, above: f64) -> Result<Val> {
    widely(b, x, |b, x| calc!(b, Select(Less(x, 0.0), Mul(Expm1(x), below), Mul(x, above))))
}

pub fn softplus(b: &mut Builder, x: Val) -> Result<Val> {
    widely(b, x, |b, x| calc!(b, Add(Maximum(x, 0.0), Log1p(Exp(Neg(Abs(x)))))))
}

pub fn softsign(b: &mut Builder, x: Val) -> Result<Val> {
    widely(b, x, |b, x| calc!(b, Div(x, Add(Abs(x), 1.0))))
}

pub fn hard_sigmoid(b: &mut Builder, x: Val, slope: f64, offset: f64) -> Result<Val> {
    widely(b, x, |b, x| calc!(b, Minimum(Maximum(Add(Mul(x, slope), offset), 0.0), 1.0)))
}

pub fn thresholded_relu(b: &mut Builder, x: Val, threshold: f64) -> Result<Val> {
    widely(b, x, |b, x| calc!(b, Select(Less(threshold, x), x, 0.0)))
}

/// `x * sigmoid(slope * x)`.
pub fn swish(b: &mut Builder, x: Val, slope: f64) -> Result<Val> {
    widely(b, x, |b, x| calc!(b, Mul(x, Sigmoid(Mul(x, slope)))))
}

pub fn gelu(b: &mut Builder, x: Val) -> Result<Val> {
    widely(b, x, |b, x| calc!(b, Mul(Mul(x, 0.5), Add(Erf(Mul(x, FRAC_1_SQRT_2)), 1.0))))
}

/// The approximation of [`gelu`] by a hyperbolic tangent.
pub fn tanh_gelu(b: &mut Builder, x: Val) -> Result<Val> {
    let linear = FRAC_2_PI.sqrt();
    let cubic = 0.044715 * linear;
    widely(b, x, |b, x| calc!(b, Mul(Mul(x, 0.5), Add(Tanh(Mul(x, Add(Mul(Mul(x, x), cubic), linear))), 1.0))))
}

/// `value` where `x` is positive, and `alpha * value` elsewhere.
pub fn leak(b: &mut Builder, alpha: f64, value: Val, x: Val) -> Result<Val> {
    ensure!(b.dtype(x).is_float(), DType, "expected floats, not {}", b.dtype(x));
    // A maximum is half the work of a choice. It needs a slope that no dtype rounds to zero, for infinity's sake.
    if value == x && (1e-4..=1.0).contains(&alpha) {
        return calc!(b, Maximum(Mul(x, alpha), x));
    }
    calc!(b, Select(Less(0.0, x), value, Mul(value, alpha)))
}

fn channel_axis(b: &Builder, c: &Call<'_>) -> Result<usize> {
    let rank = b.rank(c[0]);
    ensure!(rank >= 2, Shape, "the input must have at least two axes");
    match c.text_or("data_format", "NHWC")? {
        "NHWC" => Ok(rank - 1),
        "NCHW" => Ok(1),
        other => bail!(InvalidArgument, "attribute \"data_format\" is \"{other}\", not \"NHWC\" or \"NCHW\""),
    }
}

fn bias_add(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let axis = channel_axis(b, c)?;
    let channels = b.size(c[0], axis);
    let mut shape = b.sizes(c[1]);
    ir::require_same(&shape, &[channels], &|| error!(Shape, "the bias must be a vector of {channels}"))?;
    shape.resize(b.rank(c[0]) - axis, ir::Size::ONE);
    let bias = b.reshape(c[1], &shape)?;
    b.add(c[0], bias)
}
