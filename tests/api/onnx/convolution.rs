//! Convolutions.

use graphstate::graph::Attrs;
use graphstate::{DType, ErrorKind, Plan, Request, Tensor};

use super::model::{Graph, run_node};
use crate::support::{assert_close, assert_fails, tensor};

/// Small whole numbers, whose sums of products are exact.
fn whole_numbers(dtype: DType, shape: &[usize]) -> Tensor {
    let mut rng = fastrand::Rng::with_seed(shape.iter().sum::<usize>() as u64);
    let values: Vec<f64> = (0..shape.iter().product()).map(|_| rng.i8(-2..=2).into()).collect();
    Tensor::from_f64s(dtype, shape, &values).unwrap()
}

/// A 2-D convolution by its definition, with one stride, dilation and padding for both axes.
fn by_definition(x: &Tensor, w: &Tensor, [stride, dilation]: [usize; 2], pads: [usize; 2]) -> Tensor {
    let (&[batch, channels, height, width], &[outputs, inputs, rows, columns]) = (x.shape(), w.shape()) else {
        panic!("expected rank 4")
    };
    let count = |size: usize, taps: usize, pad: usize| (size + 2 * pad - (taps - 1) * dilation - 1) / stride + 1;
    let shape = [batch, outputs, count(height, rows, pads[0]), count(width, columns, pads[1])];
    let [pixels, weights] = [x, w].map(|tensor| tensor.view().to_f64s().unwrap());
    let sum = |at: usize| {
        let (image, output) = (at / shape[3] / shape[2] / outputs, at / shape[3] / shape[2] % outputs);
        let first = output / (outputs / (channels / inputs)) * inputs;
        let term = |tap: usize| {
            let row = (at / shape[3] % shape[2] * stride + tap / columns % rows * dilation).checked_sub(pads[0])?;
            let column = (at % shape[3] * stride + tap % columns * dilation).checked_sub(pads[1])?;
            let pixel = ((image * channels + first + tap / columns / rows) * height + row) * width + column;
            (row < height && column < width).then(|| pixels[pixel] * weights[output * inputs * rows * columns + tap])
        };
        (0..inputs * rows * columns).filter_map(term).sum()
    };
    let sums: Vec<f64> = (0..shape.iter().product()).map(sum).collect();
    Tensor::from_f64s(x.dtype(), &shape, &sums).unwrap()
}

#[test]
fn every_method_gives_the_sums_of_the_definition() {
    let cases = [
        ([2, 6, 7, 6], [9, 2, 3, 3], [1, 1], [1, 2]),
        ([1, 6, 7, 9], [4, 3, 2, 3], [2, 2], [0, 1]),
        ([2, 8, 3, 3], [8, 2, 1, 1], [1, 1], [0, 0]),
        ([1, 4, 5, 5], [64, 2, 3, 3], [1, 1], [1, 1]),
        ([2, 3, 5, 5], [6, 1, 3, 3], [2, 1], [1, 1]),
        ([2, 12, 9, 5], [1, 12, 3, 3], [1, 2], [2, 2]),
        ([1, 24, 8, 4], [2, 24, 5, 3], [1, 1], [2, 1]),
        ([1, 1, 1, 90], [1, 1, 1, 40], [2, 1], [0, 7]),
    ];
    for (image, filter, steps @ [stride, dilation], pads) in cases {
        for dtype in [DType::F32, DType::F16] {
            let inputs = [whole_numbers(dtype, &image), whole_numbers(dtype, &filter)];
            let attrs = Attrs::new()
                .with("group", (image[1] / filter[1]) as i64)
                .with("strides", vec![stride as i64; 2])
                .with("dilations", vec![dilation as i64; 2])
                .with("pads", pads.map(|pad| pad as i64).repeat(2));
            let y = run_node(22, "y = Conv(x, w)", attrs, &inputs).unwrap();
            assert_close(&y[0], &by_definition(&inputs[0], &inputs[1], steps, pads), 0.0);
        }
    }
}

#[test]
fn a_nan_stays_in_its_group() {
    let inputs = [tensor(&[1, 4, 1], &[f32::NAN, 1.0, 2.0, 3.0]), tensor(&[2, 2, 1], &[1.0f32; 4])];
    let y = run_node(11, "y = Conv(x, w)", Attrs::new().with("group", 2i64), &inputs).unwrap();
    assert_close(&y[0], &tensor(&[1, 2, 1], &[f32::NAN, 5.0]), 0.0);
}

#[test]
fn a_transposed_convolution_crops_the_odd_pixel_on_the_side_that_auto_pad_names() {
    let inputs = [tensor(&[1, 1, 2], &[1.0f32, 10.0]), tensor(&[1, 1, 3], &[1.0f32, 2.0, 3.0])];
    for (mode, want) in [("SAME_UPPER", [1.0f32, 2.0, 13.0, 20.0]), ("SAME_LOWER", [2.0, 13.0, 20.0, 30.0])] {
        let attrs = Attrs::new().with("strides", vec![2i64]).with("auto_pad", mode);
        assert_eq!(run_node(11, "y = ConvTranspose(x, w)", attrs, &inputs).unwrap(), [tensor(&[1, 1, 4], &want)]);
    }
}

#[test]
fn without_input_channels_the_result_is_the_bias() {
    let inputs = [tensor::<f32>(&[1, 0, 3], &[]), tensor::<f32>(&[2, 0, 2], &[]), tensor(&[2], &[1.0f32, 2.0])];
    let y = run_node(11, "y = Conv(x, w, b)", Attrs::new(), &inputs).unwrap();
    assert_eq!(y, [tensor(&[1, 2, 2], &[1.0f32, 1.0, 2.0, 2.0])]);
}

#[test]
fn bad_attributes_are_named() {
    let inputs = [whole_numbers(DType::F32, &[2, 2, 4]), whole_numbers(DType::F32, &[2, 2, 2])];
    for line in ["y = Conv(x, w)", "y = ConvTranspose(x, w)"] {
        let fails = |attrs, kind, words| assert_fails(run_node(11, line, attrs, &inputs), kind, words);
        fails(Attrs::new().with("group", 0i64), ErrorKind::InvalidArgument, "group 0");
        fails(Attrs::new().with("strides", vec![0i64]), ErrorKind::InvalidArgument, "strides");
        fails(Attrs::new().with("dilations", vec![i64::MAX]), ErrorKind::InvalidArgument, "dilations");
        fails(Attrs::new().with("pads", vec![1i64]), ErrorKind::Shape, "pads");
        fails(Attrs::new().with("kernel_shape", vec![3i64]), ErrorKind::Shape, "kernel_shape");
        fails(Attrs::new().with("auto_pad", "SAME"), ErrorKind::InvalidArgument, "auto_pad");
    }
}

#[test]
fn a_run_of_layers_takes_no_step_to_reorder_or_round() {
    for dtype in [DType::F32, DType::F16] {
        let pads = Attrs::new().with("pads", vec![1i64; 4]);
        let state = Graph::new()
            .input("x", dtype, &[2, 1, 6, 6])
            .constant("w1", &whole_numbers(dtype, &[8, 1, 3, 3]))
            .constant("w2", &whole_numbers(dtype, &[8, 1, 3, 3]))
            .constant("w3", &whole_numbers(dtype, &[4, 16, 3, 3]))
            .constant("c", &Tensor::from_f64s(dtype, &[8], &[2.0; 8]).unwrap())
            .constant("margins", &tensor(&[8], &[0i64, 0, 1, 1, 0, 0, 1, 1]))
            .constant("scales", &tensor(&[4], &[1.0f32, 1.0, 2.0, 2.0]))
            .node_with("first = Conv(x, w1, c)", pads.clone())
            .node("normal = BatchNormalization(first, c, c, c, c)")
            .node("active = Relu(normal)")
            .node_with("each = Conv(active, w2)", pads.with("group", 8i64))
            .node("sum = Add(each, active)")
            .node_with("both = Concat(sum, active)", Attrs::new().with("axis", 1i64))
            .node_with("small = MaxPool(both)", Attrs::new().with("kernel_shape", vec![2i64, 2]))
            .node("large = Resize(small, , scales)")
            .node("padded = Pad(large, margins)")
            .node("last = Conv(padded, w3)")
            .node("y = GlobalMaxPool(last)")
            .outputs("y")
            .load(13)
            .unwrap();
        let mut plan = Plan::new(&state, Request::new().feed("x").fetch("y"));
        plan.set_profiled(true);
        plan.run(&[whole_numbers(dtype, &[2, 1, 6, 6]).view()]).unwrap();
        let steps: Vec<_> =
            plan.profile().entries.iter().map(|entry| (entry.nodes[0].name.clone(), entry.calls)).collect();
        // Three convolutions, two pieces, two pools and the resizing; and for float16 a cast at each end.
        let expected = if dtype == DType::F16 { 10 } else { 8 };
        assert_eq!(steps.iter().map(|(_, calls)| calls).sum::<u64>(), expected, "{steps:?}");
    }
}
