//! Losses.

use graphstate::ErrorKind;
use graphstate::graph::Attrs;

use super::model::run_node;
use crate::support::{assert_fails, tensor};

#[test]
fn an_ignored_label_reads_no_score_and_any_other_must_be_a_class() {
    let inputs = [tensor(&[2, 2], &[f32::NEG_INFINITY, f32::NAN, -1.0, -3.0]), tensor(&[2], &[-100i32, 1])];
    let run = |attrs| run_node(13, "loss = NegativeLogLikelihoodLoss(x, labels)", attrs, &inputs);
    assert_eq!(run(Attrs::new().with("ignore_index", -100i64)).unwrap()[0], tensor(&[], &[3f32]));
    assert_fails(run(Attrs::new()), ErrorKind::Failed, "-100");
}

#[test]
fn an_empty_batch_sums_to_zero() {
    let inputs = [tensor::<f32>(&[0, 3], &[]), tensor::<i64>(&[0], &[])];
    let results =
        run_node(12, "loss = SoftmaxCrossEntropyLoss(x, labels)", Attrs::new().with("reduction", "sum"), &inputs);
    assert_eq!(results.unwrap()[0], tensor(&[], &[0f32]));
}
