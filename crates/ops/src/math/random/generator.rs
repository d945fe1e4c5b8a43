//! `tf.random.Generator`, whose variable holds two integers of counter and then a key.

use super::draw::{BLOCKS_A_VALUE, Draw, integers, normal, truncated, uniform};
use super::rejection::binomial;
use super::{check_algorithm, wanted_dtype};
use crate::array::scalar;
use crate::lower::{Item, Items, Lowering};
use crate::{Call, OpDef, stateful};
use base::error::{Result, ensure};
use base::tensor::DType;
use ir::{Builder, Kernel, Val, Vals};
use kernels::Func;

pub const OPS: &[OpDef] = &[
    stateful("RngReadAndSkip(resource: resource, alg: int32, delta: uint64) -> (value: int64)", |lw, c| {
        advance(lw, c, |b, state, inputs| Ok((b.slice(state, 0, 0, STATE_LEN)?, blocks(b, inputs[0])?)))
    })
    .writes(),
    stateful("RngSkip(resource: resource, algorithm: int64, delta: int64) -> ()", |lw, c| {
        advance(lw, c, |b, state, inputs| Ok((state, blocks(b, inputs[0])?)))
    })
    .writes(),
    stateful(
        "StatefulUniform(resource: resource, algorithm: int64, shape: shape_dtype) -> (output: dtype) \
         {dtype=float32, shape_dtype=int64}",
        |lw, c| drawn(lw, c, uniform),
    )
    .writes(),
    stateful(
        "StatefulUniformInt(resource: resource, algorithm: int64, shape: shape_dtype, minval: dtype, maxval: dtype) \
         -> (output: dtype) {dtype=int64, shape_dtype=int64}",
        |lw, c| drawn(lw, c, integers),
    )
    .writes(),
    stateful(
        "StatefulUniformFullInt(resource: resource, algorithm: int64, shape: shape_dtype) -> (output: dtype) \
         {dtype=uint64, shape_dtype=int64}",
        |lw, c| drawn(lw, c, integers),
    )
    .writes(),
    stateful(
        "StatefulStandardNormalV2(resource: resource, algorithm: int64, shape: shape_dtype) -> (output: dtype) \
         {dtype=float32, shape_dtype=int64}",
        |lw, c| drawn(lw, c, normal),
    )
    .writes(),
    stateful(
        "StatefulTruncatedNormal(resource: resource, algorithm: int64, shape: shape_dtype) -> (output: dtype) \
         {dtype=float32, shape_dtype=int64}",
        |lw, c| drawn(lw, c, truncated),
    )
    .writes(),
    stateful(
        "StatefulRandomBinomial(resource: resource, algorithm: int64, shape: S, counts: T, probs: T) \
         -> (output: dtype) {T=float64, dtype=int64}",
        |lw, c| drawn(lw, c, binomial),
    )
    .writes(),
];

const STATE_LEN: usize = 3;

/// `rule` gets the state and the inputs after the algorithm. It gives the output, and the count of blocks to skip.
fn advance(
    lw: &mut Lowering<'_>,
    c: &Call<'_, Item>,
    rule: impl Fn(&mut Builder, Val, &[Val]) -> Result<(Val, Val)> + Send + Sync + 'static,
) -> Result<Items> {
    let cell = lw.cell(&c[0])?;
    let held = lw.read(cell)?;
    let state = lw.value(&held)?;
    let made = lw.apply(&[&[held], &c.inputs[1..]].concat(), 2, false, move |b, inputs| {
        check_algorithm(b, inputs[1])?;
        let is_state = b.dtype(inputs[0]) == DType::I64 && matches!(*b.dims(inputs[0]), [len] if len >= STATE_LEN);
        ensure!(is_state, InvalidArgument, "a generator's state is a vector of at least {STATE_LEN} int64");
        let (output, count) = rule(b, inputs[0], &inputs[2..])?;
        Ok(Vals::from_slice(&[output, skipped(b, inputs[0], count)?]))
    })?;
    // The state keeps its known shape, even if that of the output depends on the data.
    let next = lw.value(&made[1])?;
    let next = lw.b.convert(next, &lw.b.ty(state).clone())?;
    lw.write(cell, Item::Value(next));
    Ok(made.into_iter().take(c.outputs).collect())
}

/// The blocks that are set aside for so many values.
fn blocks(b: &mut Builder, values: Val) -> Result<Val> {
    let values = scalar(b, values)?;
    let values = b.cast(values, DType::I64)?;
    b.with(Func::Mul, values, BLOCKS_A_VALUE as f64)
}

fn skipped(b: &mut Builder, state: Val, count: Val) -> Result<Val> {
    let kernel = Kernel::new(|io| {
        let (old, count, new) = (io.raw_input::<u64>(0)?, io.raw_input::<u64>(1)?[0], io.output::<u64>()?);
        let (low, carry) = old[0].overflowing_add(count);
        new.copy_from_slice(old);
        new[..2].copy_from_slice(&[low, old[1].wrapping_add(carry.into())]);
        Ok(())
    });
    b.kernel1(kernel, &[state, count], DType::I64, &b.shape(state))
}

fn drawn(lw: &mut Lowering<'_>, c: &Call<'_, Item>, draw: Draw) -> Result<Items> {
    let dtype = wanted_dtype(c)?;
    advance(lw, c, move |b, state, inputs| {
        let start = [b.slice(state, 0, 2, 1)?, b.slice(state, 0, 0, 2)?];
        let (values, used) = draw(b, start, inputs, dtype)?;
        Ok((values, b.sized_scalar(DType::I64, used)?))
    })
}
