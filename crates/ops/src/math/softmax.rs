//! Softmax and the cross entropies.

use super::{cast_all, indices, wide_float, widely};
use crate::shared::with_type;
use crate::{Call, OpDef, multi, op};
use base::error::{Result, ensure, error};
use ir::{Builder, Kernel, Ty, Val, Vals, calc};
use kernels::Reducer;
use runtime::in_range;

pub const OPS: &[OpDef] = &[
    op("Softmax(logits: T) -> (softmax: T)", |b, c| softmax(b, c[0], &[last_axis(b, c[0])?])),
    op("LogSoftmax(logits: T) -> (logsoftmax: T)", |b, c| log_softmax(b, c[0], &[last_axis(b, c[0])?])),
    multi("SoftmaxCrossEntropyWithLogits(features: T, labels: T) -> (loss: T, backprop: T)", cross_entropy),
    multi(
        "SparseSoftmaxCrossEntropyWithLogits(features: T, labels: Tlabels) -> (loss: T, backprop: T) {Tlabels=int64}",
        sparse_cross_entropy,
    ),
];

pub fn softmax(b: &mut Builder, logits: Val, axes: &[usize]) -> Result<Val> {
    widely(b, logits, |b, x| Ok(Terms::new(b, x, axes)?.probabilities))
}

pub fn log_softmax(b: &mut Builder, logits: Val, axes: &[usize]) -> Result<Val> {
    widely(b, logits, |b, x| {
        let Terms { shifted, total, .. } = Terms::new(b, x, axes)?;
        calc!(b, Sub(shifted, Log(total)))
    })
}

fn last_axis(b: &Builder, logits: Val) -> Result<usize> {
    ensure!(b.rank(logits) > 0, Shape, "the logits must have at least one axis");
    Ok(b.rank(logits) - 1)
}

struct Terms {
    /// The logits less their row's greatest, so that no exponential overflows.
    shifted: Val,
    /// Each row's sum of the exponentials of those, with the axis kept.
    total: Val,
    probabilities: Val,
}

impl Terms {
    fn new(b: &mut Builder, logits: Val, axes: &[usize]) -> Result<Self> {
        let greatest = b.reduce(Reducer::Max, logits, axes, true)?;
        let shifted = b.sub(logits, greatest)?;
        let weights = calc!(b, Exp(shifted))?;
        let total = b.reduce(Reducer::Sum, weights, axes, true)?;
        Ok(Self { shifted, total, probabilities: calc!(b, Mul(weights, Div(1.0, total)))? })
    }
}

fn cross_entropy(b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
    let dtype = b.same_dtype(c.inputs)?;
    let shape = b.common_shape(c.inputs)?;
    ensure!(shape.len() == 2, Shape, "the logits and the labels must broadcast to a matrix");
    let (logits, labels) = (wide_float(b, c[0])?, wide_float(b, c[1])?);
    let logits = b.broadcast(logits, &shape)?;
    let Terms { shifted, total, probabilities } = Terms::new(b, logits, &[1])?;
    let losses = calc!(b, Mul(labels, Sub(Log(total), shifted)))?;
    let outputs = [b.reduce(Reducer::Sum, losses, &[1], false)?, b.sub(probabilities, labels)?];
    cast_all(b, &outputs, dtype)
}

fn sparse_cross_entropy(b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
    let misfit = || error!(Shape, "expected a matrix of logits and one label for each row");
    let [rows, _] = *b.sizes(c[0]) else { return Err(misfit()) };
    ir::require_same(&b.sizes(c[1]), &[rows], &misfit)?;
    let (logits, labels) = (wide_float(b, c[0])?, indices(b, c[1])?);
    let Terms { shifted, total, probabilities } = Terms::new(b, logits, &[1])?;
    let pick = with_type!(b.dtype(logits), T in [f32, f64] => Kernel::new(move |io| {
        let (shifted, labels) = (io.input::<T>(0)?, io.input::<i64>(1)?);
        let classes = io.output_shape()?[1];
        let (backprop, picked) = (io.output::<T>()?, io.output::<T>()?);
        for (row, (picked, &label)) in picked.iter_mut().zip(labels).enumerate() {
            let at = row * classes + in_range(label, classes).map_err(|error| error.within("a label"))?;
            backprop[at] -= 1.0;
            *picked = shifted[at];
        }
        Ok(())
    }));
    let types = [b.ty(logits).clone(), Ty::tensor(b.dtype(logits), &[rows])];
    let made = b.kernel(pick.in_place(), &[probabilities, shifted, labels], &types)?;
    let total = b.reshape(total, &[rows])?;
    let loss = calc!(b, Sub(Log(total), { made[1] }))?;
    cast_all(b, &[loss, made[0]], b.dtype(c[0]))
}
