//! Reductions, scans and searches along an axis.

use graphstate::ErrorKind;
use graphstate::graph::Attrs;

use super::model::run_node;
use crate::support::{assert_close, assert_fails, tensor};

#[test]
fn softmax_spans_the_later_axes_before_opset_13() {
    let x = [tensor(&[1, 2, 2], &[7.0f32; 4])];
    for (opset, share) in [(12, 0.25f32), (13, 0.5)] {
        let y = run_node(opset, "y = Softmax(x)", Attrs::new().with("axis", 1i64), &x).unwrap();
        assert_close(&y[0], &tensor(&[1, 2, 2], &[share; 4]), 1e-6);
    }
}

#[test]
fn no_axes_mean_all_of_them_or_none() {
    let x = [tensor(&[2], &[-3i32, 4])];
    assert_eq!(run_node(11, "y = ReduceL2(x)", Attrs::new(), &x).unwrap(), [tensor(&[1], &[5i32])]);
    let sizes = run_node(18, "y = ReduceL1(x)", Attrs::new().with("noop_with_empty_axes", 1i64), &x).unwrap();
    assert_eq!(sizes, [tensor(&[2], &[3i32, 4])]);
}

#[test]
fn log_sum_exp_takes_large_and_infinite_values() {
    let inf = f32::INFINITY;
    let x = [tensor(&[3, 2], &[1000.0, 1000.0, -inf, -inf, inf, 0.0])];
    let y = run_node(13, "y = ReduceLogSumExp(x)", Attrs::new().with("axes", vec![-1i64]), &x).unwrap();
    assert_close(&y[0], &tensor(&[3, 1], &[1000.0 + 2f32.ln(), -inf, inf]), 1e-6);
}

#[test]
fn the_least_elements_come_in_order_of_position_and_before_any_nan() {
    let least = |x| {
        let attrs = Attrs::new().with("largest", 0i64);
        run_node(11, "values, places = TopK(x, k)", attrs, &[x, tensor(&[1], &[2i64])]).unwrap()
    };
    assert_eq!(least(tensor(&[4], &[f32::NAN, 2.0, 5.0, 2.0])), [tensor(&[2], &[2.0f32; 2]), tensor(&[2], &[1i64, 3])]);
    assert_eq!(least(tensor(&[3], &[0, i64::MIN, 1])), [tensor(&[2], &[i64::MIN, 0]), tensor(&[2], &[1i64, 0])]);
}

#[test]
fn bad_reductions_are_refused() {
    let x = [tensor::<f32>(&[2, 0], &[])];
    let twice = run_node(11, "y = ReduceMean(x)", Attrs::new().with("axes", vec![0i64, -2]), &x);
    assert_fails(twice, ErrorKind::InvalidArgument, "listed twice");
    assert_fails(
        run_node(13, "y = ArgMax(x)", Attrs::new().with("axis", 1i64), &x),
        ErrorKind::InvalidArgument,
        "empty",
    );
    assert_fails(run_node(9, "y, i = TopK(x)", Attrs::new().with("k", 1i64), &x), ErrorKind::Shape, "k is 1");
}
