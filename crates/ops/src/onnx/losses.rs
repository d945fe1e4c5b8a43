//! Losses of classifiers, whose scores have the classes along axis 1.

use super::{Row, multi, op};
use crate::Call;
use crate::math::softmax::log_softmax;
use crate::math::{cast_all, indices, wide_float};
use crate::shared::expect_shape;
use base::error::{Result, bail, ensure};
use base::tensor::{DType, Shape};
use ir::{Builder, Val, Vals, calc};
use kernels::{IndexMode, Reducer};

pub const OPS: &[Row] = &[
    op("NegativeLogLikelihoodLoss@12(input, target, weight?) -> (loss) {ignore_index, reduction='mean'}", |b, c| {
        let log_probabilities = classes_last(b, c[0])?;
        let loss = likelihood_loss(b, c, log_probabilities)?;
        b.cast(loss, b.dtype(c[0]))
    }),
    multi(
        "SoftmaxCrossEntropyLoss@12(scores, labels, weights?) -> (output, log_prob?) {ignore_index, reduction='mean'}",
        cross_entropy,
    ),
];

fn classes_last(b: &mut Builder, scores: Val) -> Result<Val> {
    let rank = b.rank(scores);
    ensure!(rank >= 2, Shape, "the scores must have at least two axes");
    let scores = wide_float(b, scores)?;
    b.move_axis(scores, 1, rank - 1)
}

fn cross_entropy(b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
    let scores = classes_last(b, c[0])?;
    let log_probabilities = log_softmax(b, scores, &[b.rank(scores) - 1])?;
    let loss = likelihood_loss(b, c, log_probabilities)?;
    let log_probabilities = b.move_axis(log_probabilities, b.rank(scores) - 1, 1)?;
    cast_all(b, &[loss, log_probabilities], b.dtype(c[0]))
}

/// The node's loss, from logarithms of probabilities that have the classes last.
fn likelihood_loss(b: &mut Builder, c: &Call<'_>, log_probabilities: Val) -> Result<Val> {
    let (shape, last) = (b.sizes(log_probabilities), b.rank(log_probabilities) - 1);
    expect_shape(b, c[1], "the labels", &shape[..last])?;
    let labels = indices(b, c[1])?;
    let ignored = if c.has("ignore_index") {
        let index = b.array(&[], &[c.int("ignore_index")?])?;
        b.equal(labels, index)?
    } else {
        b.scalar(DType::Bool, 0.0)?
    };
    let labels = calc!(b, Select(ignored, 0.0, labels))?;
    let weights = match c.optional(2) {
        Some(weights) => {
            expect_shape(b, weights, "the weights", &shape[last..])?;
            let weights = wide_float(b, weights)?;
            b.gather(weights, labels, 0, 0, IndexMode::Checked)?
        }
        None => b.full(b.dtype(log_probabilities), &shape[..last], 1.0)?,
    };
    let picked = b.gather(log_probabilities, labels, last, last, IndexMode::Checked)?;
    let losses = calc!(b, Select(ignored, 0.0, Mul(Neg(picked), weights)))?;
    let axes: Shape = (0..last).collect();
    match c.text("reduction")? {
        "none" => Ok(losses),
        "sum" => b.reduce(Reducer::Sum, losses, &axes, false),
        "mean" => {
            let weights = calc!(b, Select(ignored, 0.0, weights))?;
            let total_weight = b.reduce(Reducer::Sum, weights, &axes, false)?;
            let total = b.reduce(Reducer::Sum, losses, &axes, false)?;
            b.div(total, total_weight)
        }
        other => bail!(InvalidArgument, "reduction \"{other}\" is none of none, sum and mean"),
    }
}
