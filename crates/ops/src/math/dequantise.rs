//! TensorFlow's quantised tensors as floats. Each mode is `(code - zero) * scale`, the form in which products keep
//! their weights narrow.

use crate::shared::expect_shape;
use crate::{Call, OpDef, op};
use base::error::{Result, bail, ensure};
use base::tensor::{self, DType, Shape};
use ir::{Builder, Val, calc};

pub const OPS: &[OpDef] = &[op(
    "Dequantize(input: T, min_range: float32, max_range: float32) -> (output: dtype) {mode='MIN_COMBINED', \
     narrow_range=false, axis=-1, dtype=float32}",
    dequantise,
)];

/// A zero point beside which every code vanishes in float32.
const DISTANT: f64 = (1u64 << 56) as f64;

/// The least and the greatest real number, so that they broadcast to the codes.
fn range(b: &mut Builder, c: &Call<'_>) -> Result<[Val; 2]> {
    let axis = c.int("axis")?;
    ensure!(axis >= -1, InvalidArgument, "attribute \"axis\" is {axis}, which is less than -1");
    let mut shape = Shape::new();
    if axis == -1 {
        ensure!(b.len(c[1]) == 1 && b.len(c[2]) == 1, Shape, "without an axis, min_range and max_range are scalars");
    } else {
        let axis = tensor::axis(axis, b.rank(c[0]))?;
        shape.push(b.size(c[0], axis).number());
        expect_shape(b, c[1], "min_range", &shape)?;
        expect_shape(b, c[2], "max_range", &shape)?;
        shape.resize(b.rank(c[0]) - axis, 1);
    }
    Ok([b.reshape(c[1], &shape)?, b.reshape(c[2], &shape)?])
}

fn dequantise(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let Some(integer) = b.dtype(c[0]).codes() else { bail!(DType, "{} is no quantised dtype", b.dtype(c[0])) };
    let dtype = c.dtype("dtype")?;
    ensure!(matches!(dtype, DType::F32 | DType::BF16), DType, "the result is float32 or bfloat16, not {dtype}");
    let steps = 2f64.powi(8 * integer.size() as i32) - 1.0;
    let least = if integer.is_unsigned() { 0.0 } else { -(steps + 1.0) / 2.0 };
    let [low, high] = range(b, c)?;
    let (zero, scale) = match c.text("mode")? {
        "SCALED" => {
            let mut scale = calc!(b, Div(high, { least + steps }))?;
            if least < 0.0 {
                scale = calc!(b, Maximum(Div(low, { least + f64::from(c.flag("narrow_range")?) }), scale))?;
            }
            (b.like(scale, 0.0)?, scale)
        }
        mode @ ("MIN_COMBINED" | "MIN_FIRST") => {
            let scale = calc!(b, Div(Sub(high, low), steps))?;
            let mut first = b.div(low, scale)?;
            if mode == "MIN_FIRST" {
                // Halves go away from zero.
                first = calc!(b, Select(Less(first, 0.0), Ceil(Sub(first, 0.5)), Floor(Add(first, 0.5))))?;
            }
            // In an empty range, every code stands for its one number.
            let is_empty = calc!(b, Equal(scale, 0.0))?;
            let zero = calc!(b, Select(is_empty, { -DISTANT }, Sub(least, first)))?;
            (zero, calc!(b, Select(is_empty, Div(low, DISTANT), scale))?)
        }
        other => bail!(InvalidArgument, "mode \"{other}\" is none of MIN_COMBINED, MIN_FIRST and SCALED"),
    };
    let codes = b.bitcast(c[0], integer, &b.sizes(c[0]))?;
    let codes = b.cast(codes, DType::F32)?;
    let real = calc!(b, Mul(Sub(codes, zero), scale))?;
    b.cast(real, dtype)
}
