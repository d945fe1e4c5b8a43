//! Ops that resample images or pick boxes.

use graphstate::ErrorKind;
use graphstate::graph::Attrs;

use super::model::run_node;
use crate::support::{assert_close, assert_fails, tensor};

#[test]
fn resize_10_rounds_up_where_it_shrinks() {
    let inputs = [tensor(&[4], &[1i32, 2, 3, 4]), tensor(&[1], &[0.6f32])];
    assert_eq!(run_node(10, "y = Resize(x, s)", Attrs::new(), &inputs).unwrap(), [tensor(&[2], &[1i32, 3])]);
}

#[test]
fn interpolated_bytes_are_rounded_and_saturate() {
    let inputs = [tensor(&[4], &[0u8, 0, 255, 255]), tensor(&[1], &[8i64])];
    let y = run_node(19, "y = Resize(x, , , n)", Attrs::new().with("mode", "cubic"), &inputs).unwrap();
    assert_eq!(y, [tensor(&[8], &[0u8, 0, 0, 58, 197, 255, 255, 255])]);
}

#[test]
fn bad_scales_are_refused() {
    let resize = |scale: f32| {
        run_node(13, "y = Resize(x, , s)", Attrs::new(), &[tensor(&[2], &[1.0f32, 2.0]), tensor(&[1], &[scale])])
    };
    assert_fails(resize(f32::NAN), ErrorKind::InvalidArgument, "scale NaN");
    assert_fails(resize(-1.0), ErrorKind::InvalidArgument, "scale -1");
    assert_fails(resize(1e8), ErrorKind::Limit, "limit");
}

#[test]
fn a_grid_far_off_the_image_reads_its_border() {
    let inputs = [tensor(&[1, 1, 2], &[1.0f32, 3.0]), tensor(&[1, 3, 1], &[f32::NEG_INFINITY, 0.0, 1e30])];
    let y = run_node(20, "y = GridSample(x, g)", Attrs::new().with("padding_mode", "border"), &inputs).unwrap();
    assert_close(&y[0], &tensor(&[1, 1, 3], &[1.0f32, 2.0, 3.0]), 1e-6);
}

#[test]
fn a_region_pools_its_own_pixels() {
    let x = tensor(&[1, 1, 2, 4], &[1.0f32, 2.0, 3.0, 4.0, 8.0, 7.0, 6.0, 5.0]);
    let pool = |rois: &[f32]| {
        let inputs = [x.clone(), tensor(&[rois.len() / 5, 5], rois)];
        run_node(22, "y = MaxRoiPool(x, r)", Attrs::new().with("pooled_shape", vec![1i64, 2]), &inputs)
    };
    let y = pool(&[0.0, 0.0, 0.0, 3.0, 0.0, 0.0, 3.0, 0.0, 4.0, 1.0]).unwrap();
    assert_eq!(y, [tensor(&[2, 1, 1, 2], &[2.0f32, 4.0, 5.0, 0.0])]);
    assert_fails(pool(&[1.0, 0.0, 0.0, 1.0, 1.0]), ErrorKind::Failed, "range");
}

#[test]
fn a_vast_region_is_sampled_only_on_the_image() {
    let inputs = [tensor(&[1, 1, 1, 1], &[1.0f32]), tensor(&[1, 4], &[-1e9f32, -1e9, 1e9, 1e9]), tensor(&[1], &[0i64])];
    let y = run_node(16, "y = RoiAlign(x, r, i)", Attrs::new().with("mode", "max"), &inputs).unwrap();
    assert_eq!(y, [tensor(&[1, 1, 1, 1], &[1.0f32])]);
}

#[test]
fn suppression_keeps_negative_scores_without_a_threshold_and_no_box_without_a_count() {
    let boxes = tensor(&[1, 2, 4], &[0.0f32, 0.0, 1.0, 1.0, 2.0, 2.0, 3.0, 3.0]);
    let inputs = [boxes, tensor(&[1, 1, 2], &[-2.0f32, -1.0]), tensor(&[], &[i64::MAX])];
    let chosen = run_node(11, "y = NonMaxSuppression(b, s, n)", Attrs::new(), &inputs).unwrap();
    assert_eq!(chosen, [tensor(&[2, 3], &[0i64, 0, 1, 0, 0, 0])]);
    assert_eq!(run_node(11, "y = NonMaxSuppression(b, s)", Attrs::new(), &inputs[..2]).unwrap()[0].shape(), [0, 3]);
}
