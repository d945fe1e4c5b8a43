//! Normalisation.

use graphstate::ErrorKind;
use graphstate::graph::Attrs;

use super::model::run_node;
use crate::support::{assert_close, assert_fails, tensor};

#[test]
fn a_group_norm_scales_groups_before_opset_21_and_channels_from_then_on() {
    let x = tensor(&[1, 4, 1], &[0.0f32, 2.0, 10.0, 30.0]);
    let inputs = [x, tensor(&[2], &[2.0f32, 3.0]), tensor(&[2], &[0.0f32, 10.0])];
    let run =
        |opset| run_node(opset, "y = GroupNormalization(x, s, b)", Attrs::new().with("num_groups", 2i64), &inputs);
    assert_close(&run(18).unwrap()[0], &tensor(&[1, 4, 1], &[-2.0f32, 2.0, 7.0, 13.0]), 1e-4);
    assert_fails(run(21), ErrorKind::Shape, "scale must have shape [4]");
}

#[test]
fn an_old_batch_norm_trains_when_it_has_statistics_as_outputs() {
    let [one, zero] = [1.0f32, 0.0].map(|value| tensor(&[1], &[value]));
    let inputs = [tensor(&[2, 1], &[2.0f32, 6.0]), one.clone(), zero.clone(), zero, one];
    let line = "y, mean, variance = BatchNormalization(x, s, b, m, v)";
    let outputs = run_node(9, line, Attrs::new().with("momentum", 0.5f32), &inputs).unwrap();
    assert_close(&outputs[0], &tensor(&[2, 1], &[-1.0f32, 1.0]), 1e-4);
    assert_eq!(outputs[1..], [tensor(&[1], &[2.0f32]), tensor(&[1], &[2.5f32])]);
}

#[test]
fn a_local_response_of_even_size_looks_ahead() {
    let attrs = Attrs::new().with("size", 2i64).with("alpha", 2.0f32).with("beta", 0.5f32).with("bias", 0.0f32);
    let y = run_node(13, "y = LRN(x)", attrs, &[tensor(&[1, 3, 1], &[3.0f32, 4.0, 3.0])]).unwrap();
    assert_close(&y[0], &tensor(&[1, 3, 1], &[0.6f32, 0.8, 1.0]), 1e-5);
}

#[test]
fn a_unit_norm_neither_overflows_nor_divides_by_zero() {
    let y = run_node(22, "y = LpNormalization(x)", Attrs::new(), &[tensor(&[2, 2], &[3e30f32, -4e30, 0.0, 0.0])]);
    assert_close(&y.unwrap()[0], &tensor(&[2, 2], &[0.6f32, -0.8, 0.0, 0.0]), 1e-6);
}
