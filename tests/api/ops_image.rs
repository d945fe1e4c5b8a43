//! Resizing, cropping and choosing boxes.

use graphstate::ErrorKind;
use graphstate::graph::Attrs;
use graphstate::tensor::DType;

use crate::ops_nn::{assert_transposes, first, floats, random, sizes};
use crate::support::{assert_close, run_op, tensor};

#[test]
fn each_method_and_alignment_places_its_pixels() {
    let x = tensor(&[1, 1, 2, 1], &[0u8, 12]);
    for (op, flag, want) in [
        ("ResizeBilinear", None, [0.0, 6.0, 12.0, 12.0]),
        ("ResizeBilinear", Some("align_corners"), [0.0, 4.0, 8.0, 12.0]),
        ("ResizeBilinear", Some("half_pixel_centers"), [0.0, 3.0, 9.0, 12.0]),
        ("ResizeBicubic", None, [0.0, 6.0, 12.0, 13.125]),
        ("ResizeArea", None, [0.0, 0.0, 12.0, 12.0]),
    ] {
        let attrs = flag.map_or(Attrs::new(), |flag| Attrs::new().with(flag, true));
        assert_close(&first(op, &attrs, &[&x, &sizes(&[1, 4])]), &floats(&[1, 1, 4, 1], &want), 1e-6);
    }
    let nearest = first("ResizeNearestNeighbor", &Attrs::new(), &[&x, &sizes(&[2, 3])]);
    assert_eq!(nearest, tensor(&[1, 2, 3, 1], &[0u8, 0, 12, 0, 0, 12]));
}

#[test]
fn a_flat_image_stays_exactly_flat() {
    let y = first("ResizeBilinear", &Attrs::new(), &[&floats(&[1, 3, 3, 1], &[255.0; 9]), &sizes(&[7, 11])]);
    assert_eq!(y, floats(&[1, 7, 11, 1], &[255.0; 77]));
}

#[test]
fn resize_gradients_are_transposes() {
    let rng = &mut fastrand::Rng::with_seed(1);
    for op in ["ResizeBilinear", "ResizeBicubic", "ResizeNearestNeighbor"] {
        for (flag, size) in [("align_corners", [9, 2]), ("half_pixel_centers", [3, 13])] {
            let (attrs, x) = (Attrs::new().with(flag, true), random(rng, DType::F32, &[2, 5, 6, 3]));
            let y = first(op, &attrs, &[&x, &sizes(&size)]);
            let original = if op.ends_with("Neighbor") { sizes(&[5, 6]) } else { x.clone() };
            let grad = random(rng, DType::F32, y.shape());
            assert_transposes([&x, &first(&format!("{op}Grad"), &attrs, &[&grad, &original])], [&y, &grad], (op, flag));
        }
    }
}

#[test]
fn a_crop_extrapolates_and_checks_its_image() {
    let crop = |image: usize| {
        let (x, boxes) = (floats(&[1, 1, 2, 1], &[2.0, 4.0]), floats(&[1, 4], &[0.0, 0.5, 1.0, 1.5]));
        let attrs = Attrs::new().with("extrapolation_value", -1.0);
        run_op("CropAndResize", attrs, &[x, boxes, sizes(&[image]), sizes(&[1, 3])])
    };
    assert_eq!(crop(0).unwrap(), [floats(&[1, 1, 3, 1], &[3.0, 4.0, -1.0])]);
    assert_eq!(crop(1).unwrap_err().kind(), ErrorKind::Failed);
}

#[test]
fn suppression_drops_an_overlapping_box_or_lowers_its_score() {
    let choose = |sigma: f32| {
        let boxes = floats(&[3, 4], &[0.0, 0.0, 1.0, 1.0, 1.0, 2.0, 0.0, 0.0, 5.0, 5.0, 6.0, 6.0]);
        let (given, most) = (floats(&[3], &[0.9, 0.8, 0.7]), tensor(&[], &[4]));
        let inputs = [&[boxes, given, most], &[0.4, 0.0, sigma].map(|value| floats(&[], &[value]))[..]].concat();
        run_op("NonMaxSuppressionV5", Attrs::new().with("pad_to_max_output_size", true), &inputs).unwrap()
    };
    assert_eq!(choose(0.0), [sizes(&[0, 2, 0, 0]), floats(&[4], &[0.9, 0.7, 0.0, 0.0]), tensor(&[], &[2])]);
    let soft = choose(0.5);
    assert_eq!(soft[0], sizes(&[0, 2, 1, 0]));
    assert_close(&soft[1], &floats(&[4], &[0.9, 0.7, 0.8 * (-0.25f32).exp(), 0.0]), 1e-6);
}
