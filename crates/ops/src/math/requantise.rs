//! `tf.quantization.quantize_and_dequantize`: rounding floats to levels that are symmetric about zero.

use super::number::extremes;
use crate::{Call, OpDef, op};
use base::error::{Result, bail, ensure};
use base::tensor::{self, Dims, Shape};
use ir::{Builder, Val, calc};
use kernels::Reducer;

pub const OPS: &[OpDef] = &[
    op(
        "QuantizeAndDequantizeV2(input: T, input_min: T, input_max: T) -> (output: T) {signed_input=true, num_bits=8, \
         range_given=false, round_mode='HALF_TO_EVEN', narrow_range=false, axis=-1}",
        |b, c| snap(b, c, c.int("num_bits")?),
    ),
    op(
        "QuantizeAndDequantizeV3(input: T, input_min: T, input_max: T, num_bits: int32) -> (output: T) \
         {signed_input=true, range_given=true, narrow_range=false, axis=-1}",
        |b, c| b.int(c[3]).and_then(|bits| snap(b, c, bits)),
    ),
    op(
        "QuantizeAndDequantizeV4(input: T, input_min: T, input_max: T) -> (output: T) {signed_input=true, num_bits=8, \
         range_given=false, round_mode='HALF_TO_EVEN', narrow_range=false, axis=-1}",
        |b, c| snap(b, c, c.int("num_bits")?),
    ),
];

/// The least and the greatest value to represent, in shapes that broadcast to the input's.
fn range(b: &mut Builder, c: &Call<'_>) -> Result<[Val; 2]> {
    let rank = b.rank(c[0]);
    let channel = Some(c.int("axis")?).filter(|&axis| axis != -1).map(|axis| tensor::axis(axis, rank)).transpose()?;
    if !c.flag("range_given")? {
        let others: Shape = (0..rank).filter(|&axis| Some(axis) != channel).collect();
        return Ok([b.reduce(Reducer::Min, c[0], &others, true)?, b.reduce(Reducer::Max, c[0], &others, true)?]);
    }
    let shape: Shape =
        (0..rank).map(|axis| if Some(axis) == channel { b.size(c[0], axis).number() } else { 1 }).collect();
    let fits = c.inputs[1..3].iter().all(|&bound| b.len(bound) == shape.iter().product());
    ensure!(fits, Shape, "the bounds do not fit shape {}", Dims(&shape));
    Ok([b.reshape(c[1], &shape)?, b.reshape(c[2], &shape)?])
}

fn snap(b: &mut Builder, c: &Call<'_>, bits: i64) -> Result<Val> {
    let dtype = b.same_dtype(&c.inputs[..3])?;
    ensure!(dtype.is_float(), DType, "expected floats, not {dtype}");
    ensure!((1..=62).contains(&bits), InvalidArgument, "num_bits is {bits}, not from 1 to 62");
    let levels = (1i64 << bits) as f64;
    let (first, last) = match c.flag("signed_input")? {
        true => (f64::from(c.flag("narrow_range")?) - levels / 2.0, levels / 2.0 - 1.0),
        false => (0.0, levels - 1.0),
    };
    let [min, max] = range(b, c)?;
    // Zero is a level, so the bound that needs the wider step decides, and the other moves out.
    let unbounded = extremes(dtype)[1];
    let by_min = calc!(b, Select(Less(0.0, Mul(min, first)), Div(first, min), unbounded))?;
    let by_max = calc!(b, Select(Less(0.0, Mul(max, last)), Div(last, max), unbounded))?;
    let is_by_min = b.less(by_min, by_max)?;
    let step = calc!(b, Select(is_by_min, Div(min, first), Div(max, last)))?;
    let mut x = c[0];
    if c.flag("range_given")? {
        x = calc!(
            b,
            Maximum(Minimum(x, Select(is_by_min, Mul(step, last), max)), Select(is_by_min, min, Mul(step, first)))
        )?;
    }
    let steps = calc!(b, Mul(x, Minimum(by_min, by_max)))?;
    match c.text_or("round_mode", "HALF_TO_EVEN")? {
        "HALF_TO_EVEN" => calc!(b, Mul(Round(steps), step)),
        "HALF_UP" => calc!(b, Mul(Floor(Add(steps, 0.5)), step)),
        other => bail!(InvalidArgument, "round_mode \"{other}\" is neither HALF_TO_EVEN nor HALF_UP"),
    }
}
