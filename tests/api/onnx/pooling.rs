//! Pooling.

use graphstate::ErrorKind;
use graphstate::graph::Attrs;

use super::model::run_node;
use crate::support::{assert_close, assert_fails, tensor};

fn window(sizes: &[i64]) -> Attrs {
    Attrs::new().with("kernel_shape", sizes.to_vec()).with("strides", sizes.to_vec())
}

#[test]
fn indices_count_images_and_channels_in_either_storage_order() {
    let x = [tensor(&[2, 2, 2, 2], &[0i8, 9, 0, 0, 0, 0, 8, 0, 7, 0, 0, 0, -4, -4, -4, -1])];
    for (order, want) in [(0i64, [1i64, 6, 8, 15]), (1, [2, 5, 8, 15])] {
        let found = run_node(12, "y, i = MaxPool(x)", window(&[2, 2]).with("storage_order", order), &x).unwrap();
        assert_eq!(found, [tensor(&[2, 2, 1, 1], &[9i8, 8, 7, -1]), tensor(&[2, 2, 1, 1], &want)]);
    }
}

#[test]
fn the_overhang_of_ceil_mode_never_counts_in_an_average() {
    let x = [tensor(&[1, 1, 4], &[3.0f32, 6.0, 9.0, 12.0])];
    for (counts_pads, want) in [(0i64, [4.5f32, 10.5]), (1, [3.0, 10.5])] {
        let attrs = window(&[3]).with("pads", vec![1i64, 0]).with("ceil_mode", 1i64);
        let y = run_node(19, "y = AveragePool(x)", attrs.with("count_include_pad", counts_pads), &x).unwrap();
        assert_close(&y[0], &tensor(&[1, 1, 2], &want), 1e-6);
    }
}

#[test]
fn an_empty_batch_stays_empty() {
    for op in ["MaxPool", "AveragePool", "LpPool"] {
        let y = run_node(22, &format!("y = {op}(x)"), window(&[2]), &[tensor::<f32>(&[0, 3, 4], &[])]).unwrap();
        assert_eq!(y[0].shape(), [0, 3, 2]);
    }
}

#[test]
fn bad_windows_and_powers_are_named() {
    let x = [tensor(&[1, 1, 2], &[1.0f32, 2.0])];
    assert_fails(run_node(22, "y = MaxPool(x)", window(&[0]), &x), ErrorKind::InvalidArgument, "kernel");
    assert_fails(run_node(22, "y = MaxPool(x)", window(&[1, 1]), &x), ErrorKind::Shape, "spatial axes");
    assert_fails(run_node(22, "y = LpPool(x)", window(&[2]).with("p", 0i64), &x), ErrorKind::InvalidArgument, "p 0");
}
