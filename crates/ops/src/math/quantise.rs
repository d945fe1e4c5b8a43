//! Rounding floats to the levels that a quantised model will have.

use super::gated;
use crate::{Call, OpDef, multi, op};
use base::error::{Result, ensure};
use base::tensor::{DType, Dims, Shape};
use ir::{Builder, Val, Vals, calc};
use kernels::Reducer;

pub const OPS: &[OpDef] = &[
    op(
        "FakeQuantWithMinMaxArgs(inputs: float32) -> (outputs: float32) {min=-6.0, max=6.0, num_bits=8, narrow_range=false}",
        |b, c| NudgedRange::of_attrs(b, c)?.snap(b, c[0], LevelScaling::Multiply),
    ),
    op(
        "FakeQuantWithMinMaxVars(inputs: float32, min: float32, max: float32) -> (outputs: float32) {num_bits=8, narrow_range=false}",
        |b, c| NudgedRange::of_inputs(b, c, false)?.snap(b, c[0], LevelScaling::Divide),
    ),
    op(
        "FakeQuantWithMinMaxVarsPerChannel(inputs: float32, min: float32, max: float32) -> (outputs: float32) {num_bits=8, narrow_range=false}",
        |b, c| NudgedRange::of_inputs(b, c, true)?.snap(b, c[0], LevelScaling::Multiply),
    ),
    op(
        "FakeQuantWithMinMaxArgsGradient(gradients: float32, inputs: float32) -> (backprops: float32) {min=-6.0, max=6.0, num_bits=8, narrow_range=false}",
        |b, c| Ok(NudgedRange::of_attrs(b, c)?.gradients(b, c)?[0]),
    ),
    multi(
        "FakeQuantWithMinMaxVarsGradient(gradients: float32, inputs: float32, min: float32, max: float32) -> (backprops_wrt_input: float32, backprop_wrt_min: float32, backprop_wrt_max: float32) {num_bits=8, narrow_range=false}",
        |b, c| NudgedRange::of_inputs(b, c, false)?.gradients(b, c),
    ),
    multi(
        "FakeQuantWithMinMaxVarsPerChannelGradient(gradients: float32, inputs: float32, min: float32, max: float32) -> (backprops_wrt_input: float32, backprop_wrt_min: float32, backprop_wrt_max: float32) {num_bits=8, narrow_range=false}",
        |b, c| NudgedRange::of_inputs(b, c, true)?.gradients(b, c),
    ),
];

/// How an op counts steps. The two round differently, which decides the level of a value halfway between two.
#[derive(Clone, Copy)]
enum LevelScaling {
    /// By the steps in a unit.
    Multiply,
    /// By the step.
    Divide,
}

/// Evenly spaced levels, moved so that zero is one of them.
struct NudgedRange {
    low: Val,
    high: Val,
    step: Val,
    steps_per_unit: Val,
    /// Where both bounds were given as zero, as they are before any training.
    unset: Val,
}

impl NudgedRange {
    fn of_attrs(b: &mut Builder, c: &Call<'_>) -> Result<Self> {
        let (min, max) = (c.float("min")?, c.float("max")?);
        ensure!(min < max, InvalidArgument, "attribute \"min\" is {min}, which is not less than \"max\", {max}");
        let (min, max) = (b.scalar(DType::F32, min)?, b.scalar(DType::F32, max)?);
        Self::new(b, c, min, max)
    }

    fn of_inputs(b: &mut Builder, c: &Call<'_>, per_channel: bool) -> Result<Self> {
        let bounds = &c.inputs[c.inputs.len() - 2..];
        let sizes = b.sizes(c[0]);
        let shape = &sizes[sizes.len().saturating_sub(per_channel.into())..];
        let misfit = || base::error::error!(Shape, "min and max need shape {}", Dims(shape));
        bounds.iter().try_for_each(|&bound| ir::require_same(&b.sizes(bound), shape, &misfit))?;
        Self::new(b, c, bounds[0], bounds[1])
    }

    fn new(b: &mut Builder, c: &Call<'_>, min: Val, max: Val) -> Result<Self> {
        let bits = c.int("num_bits")?;
        ensure!((2..=16).contains(&bits), InvalidArgument, "attribute \"num_bits\" is {bits}, not from 2 to 16");
        let (first, last) = (f64::from(c.flag("narrow_range")?), f64::from((1 << bits) - 1));
        let step = calc!(b, Div(Sub(max, min), { last - first }))?;
        let zero = calc!(b, Floor(Add(Minimum(Maximum(Sub(first, Div(min, step)), first), last), 0.5)))?;
        Ok(Self {
            low: calc!(b, Mul(Sub(first, zero), step))?,
            high: calc!(b, Mul(Sub(last, zero), step))?,
            step,
            steps_per_unit: calc!(b, Div({ last - first }, Sub(max, min)))?,
            unset: calc!(b, And(Equal(min, 0.0), Equal(max, 0.0)))?,
        })
    }

    fn snap(self, b: &mut Builder, x: Val, scaling: LevelScaling) -> Result<Val> {
        let Self { low, high, step, steps_per_unit, unset } = self;
        let zero = calc!(b, Floor(Add(Mul(Neg(low), steps_per_unit), 0.5)))?;
        let height = calc!(b, Sub(Maximum(Minimum(x, high), low), low))?;
        let level = match scaling {
            LevelScaling::Multiply => b.mul(height, steps_per_unit)?,
            LevelScaling::Divide => b.div(height, step)?,
        };
        calc!(b, Select(unset, 0.0, Mul(Floor(Add(Sub(level, zero), 0.5)), step)))
    }

    /// The gradients of the input, of the lower bound and of the upper one.
    fn gradients(self, b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
        let Self { low, high, unset, .. } = self;
        let dy = c[0];
        let x = c[1];
        b.same_shape(&[dy, x])?;
        let inside = calc!(b, Or(unset, And(LessEqual(low, x), LessEqual(x, high))))?;
        let mut gradients = Vals::from_slice(&[gated(b, dy, inside)?]);
        let axes: Shape = (0..b.rank(x) - b.rank(low)).collect();
        for outside in [b.less(x, low)?, b.less(high, x)?] {
            let clipped = gated(b, dy, outside)?;
            gradients.push(b.reduce(Reducer::Sum, clipped, &axes, false)?);
        }
        Ok(gradients)
    }
}
