//! Convolution, pooling, normalisation and recurrent cells.

use graphstate::graph::Attrs;
use graphstate::tensor::DType;
use graphstate::{ErrorKind, Tensor};

use crate::support::{assert_close, run_op, tensor};

pub fn floats(shape: &[usize], values: &[f32]) -> Tensor {
    tensor(shape, values)
}

pub fn sizes(values: &[usize]) -> Tensor {
    tensor(&[values.len()], &values.iter().map(|&size| size as i32).collect::<Vec<_>>())
}

pub fn random(rng: &mut fastrand::Rng, dtype: DType, shape: &[usize]) -> Tensor {
    let values: Vec<f64> = (0..shape.iter().product()).map(|_| rng.f64() * 2.0 - 1.0).collect();
    Tensor::from_f64s(dtype, shape, &values).unwrap()
}

pub fn first(op: &str, attrs: &Attrs, inputs: &[&Tensor]) -> Tensor {
    run_op(op, attrs.clone(), &inputs.iter().copied().cloned().collect::<Vec<_>>()).unwrap().remove(0)
}

fn numbers(x: &Tensor) -> Vec<f64> {
    x.view().to_f64s().unwrap()
}

fn dot(a: &Tensor, b: &Tensor) -> f64 {
    assert_eq!(a.shape(), b.shape());
    numbers(a).into_iter().zip(numbers(b)).map(|(a, b)| a * b).sum()
}

/// The gradient of a linear map is its transpose: `<y, y_grad> = <x, x_grad>`.
#[track_caller]
pub fn assert_transposes([x, x_grad]: [&Tensor; 2], [y, y_grad]: [&Tensor; 2], what: impl std::fmt::Debug) {
    let (left, right) = (dot(x, x_grad), dot(y, y_grad));
    assert!((left - right).abs() < 1e-4 * (1.0 + right.abs()), "{left} is not {right} for {what:?}");
}

/// Checks `grad`, the gradient of `loss` by `inputs[input]`, against a central difference in a random direction.
#[track_caller]
fn assert_slope(inputs: &[Tensor], input: usize, grad: &Tensor, loss: &dyn Fn(&[Tensor]) -> f64) {
    const STEP: f64 = 1e-2;
    let direction = random(&mut fastrand::Rng::with_seed(input as u64), grad.dtype(), grad.shape());
    let [up, down] = [STEP, -STEP].map(|step| {
        let values: Vec<_> =
            numbers(&inputs[input]).iter().zip(numbers(&direction)).map(|(x, d)| x + step * d).collect();
        let mut moved = inputs.to_vec();
        moved[input] = Tensor::from_f64s(grad.dtype(), grad.shape(), &values).unwrap();
        loss(&moved)
    });
    let (measured, claimed) = ((up - down) / (2.0 * STEP), dot(grad, &direction));
    assert!((measured - claimed).abs() < 3e-3 * (1.0 + claimed.abs()), "input {input}: {claimed} is not {measured}");
}

fn sliding(strides: [i64; 4], padding: &str) -> Attrs {
    Attrs::new().with("strides", strides.to_vec()).with("padding", padding)
}

fn one_to_six() -> Tensor {
    floats(&[1, 1, 6, 1], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0])
}

#[test]
fn same_padding_goes_after_and_is_not_averaged() {
    let (x, attrs) = (one_to_six(), sliding([1, 1, 2, 1], "SAME"));
    let sums = first("Conv2D", &attrs, &[&x, &floats(&[1, 3, 1, 1], &[1.0; 3])]);
    assert_close(&sums, &floats(&[1, 1, 3, 1], &[6.0, 12.0, 11.0]), 0.0);
    let means = first("AvgPool", &attrs.with("ksize", vec![1, 1, 3, 1]), &[&x]);
    assert_close(&means, &floats(&[1, 1, 3, 1], &[2.0, 4.0, 5.5]), 1e-6);
}

#[test]
fn channels_first_with_groups_dilation_and_explicit_padding() {
    let attrs = sliding([1; 4], "EXPLICIT")
        .with("data_format", "NCHW")
        .with("dilations", vec![1, 1, 1, 2])
        .with("explicit_paddings", vec![0, 0, 0, 0, 0, 0, 1, 0]);
    let x = one_to_six().reshaped(&[1, 2, 1, 3]).unwrap();
    let y = first("Conv2D", &attrs, &[&x, &floats(&[1, 2, 1, 2], &[1.0, 100.0, 10.0, 1000.0])]);
    assert_close(&y, &floats(&[1, 2, 1, 2], &[20.0, 31.0, 5000.0, 6400.0]), 0.0);
}

#[test]
fn convolution_gradients_are_transposes() {
    let rng = &mut fastrand::Rng::with_seed(1);
    for trial in 0..120 {
        let (op, spatial) = [("Conv2D", 2), ("DepthwiseConv2dNative", 2), ("Conv3D", 3)][trial % 3];
        let (channels_first, [groups, inputs, outputs]) = (rng.bool(), [(); 3].map(|()| rng.usize(1..4)));
        let mut list = |most: usize, outer: [usize; 2], least: usize| {
            let mut values: Vec<_> = (0..spatial).map(|_| rng.usize(least..=most)).collect();
            values.insert(if channels_first { 0 } else { spatial }, outer[1]);
            [vec![outer[0]], values].concat()
        };
        let ints = |values: Vec<usize>| values.into_iter().map(|value| value as i64).collect::<Vec<_>>();
        let padding = ["SAME", "VALID", "EXPLICIT"][trial / 3 % if spatial == 2 { 3 } else { 2 }];
        let mut attrs = Attrs::new()
            .with("strides", ints(list(1 + trial % 2 * 2, [1; 2], 1)))
            .with("dilations", ints(list(2, [1; 2], 1)))
            .with("padding", padding)
            .with("data_format", [["NHWC", "NCHW"], ["NDHWC", "NCDHW"]][spatial - 2][usize::from(channels_first)]);
        if padding == "EXPLICIT" {
            let pairs = list(3, [0; 2], 0).into_iter().zip(list(3, [0; 2], 0));
            attrs.set("explicit_paddings", ints(pairs.flat_map(<[_; 2]>::from).collect()));
        }
        let image = list(7, [2, groups * inputs], 5);
        let ends = if trial % 3 == 1 { [groups * inputs, outputs] } else { [inputs, groups * outputs] };
        let filter: Vec<_> = (0..spatial).map(|_| rng.usize(1..4)).chain(ends).collect();
        let (x, w) = (random(rng, DType::F64, &image), random(rng, DType::F64, &filter));
        let y = first(op, &attrs, &[&x, &w]);
        let (grad, version) = (random(rng, DType::F64, y.shape()), if spatial == 3 { "V2" } else { "" });
        let x_grad = first(&format!("{op}BackpropInput{version}"), &attrs, &[&sizes(&image), &w, &grad]);
        let w_grad = first(&format!("{op}BackpropFilter{version}"), &attrs, &[&x, &sizes(&filter), &grad]);
        assert_transposes([&x, &x_grad], [&y, &grad], (op, &attrs));
        assert_transposes([&w, &w_grad], [&y, &grad], (op, &attrs));
    }
}

#[test]
fn pool_gradients_are_transposes() {
    let rng = &mut fastrand::Rng::with_seed(2);
    for (padding, stride) in [("SAME", 1), ("SAME", 2), ("VALID", 2), ("SAME", 4)] {
        let attrs = sliding([1, 1, stride, 1], padding).with("ksize", vec![1, 1, 3, 2]).with("data_format", "NCHW");
        let x = random(rng, DType::F32, &[2, 3, 6, 5]);
        let [greatest, mean] = ["MaxPool", "AvgPool"].map(|op| first(op, &attrs, &[&x]));
        let grad = random(rng, DType::F32, mean.shape());
        assert_transposes([&x, &first("MaxPoolGrad", &attrs, &[&x, &greatest, &grad])], [&greatest, &grad], &attrs);
        assert_transposes([&x, &first("AvgPoolGrad", &attrs, &[&sizes(x.shape()), &grad])], [&mean, &grad], &attrs);
        assert_eq!(first("MaxPoolGradGrad", &attrs, &[&x, &greatest, &x]), greatest);
    }
}

#[test]
fn argmax_is_the_first_of_equals() {
    let x = floats(&[2, 1, 3, 1], &[7.0, 7.0, 1.0, -3.0, -2.0, -2.0]);
    for (include_batch, want) in [(false, [0i64, 1, 1, 1]), (true, [0, 1, 4, 4])] {
        let attrs =
            sliding([1; 4], "VALID").with("ksize", vec![1, 1, 2, 1]).with("include_batch_in_index", include_batch);
        let outputs = run_op("MaxPoolWithArgmax", attrs, std::slice::from_ref(&x)).unwrap();
        assert_eq!(outputs, [floats(&[2, 1, 2, 1], &[7.0, 7.0, -2.0, -2.0]), tensor(&[2, 1, 2, 1], &want)]);
    }
}

#[test]
fn an_empty_batch_gives_an_empty_result_and_a_zero_gradient() {
    let (x, w, attrs) = (floats(&[0, 4, 4, 2], &[]), floats(&[2, 2, 2, 1], &[1.0; 8]), sliding([1, 2, 2, 1], "SAME"));
    let y = first("Conv2D", &attrs, &[&x, &w]);
    assert_eq!(y.shape(), [0, 2, 2, 1]);
    assert_eq!(first("Conv2DBackpropFilter", &attrs, &[&x, &sizes(w.shape()), &y]), floats(w.shape(), &[0.0; 8]));
}

#[test]
fn bad_windows_are_refused() {
    let good = sliding([1; 4], "VALID");
    for (attrs, kind) in [
        (good.clone().with("strides", vec![1, 0, 1, 1]), ErrorKind::InvalidArgument),
        (good.clone().with("strides", vec![2, 1, 1, 1]), ErrorKind::Unsupported),
        (good.clone().with("strides", vec![1, 1]), ErrorKind::Shape),
        (good.clone().with("dilations", vec![1, 1, 9, 1]), ErrorKind::Shape),
        (good.clone().with("dilations", vec![1, 1, i64::MAX, 1]), ErrorKind::InvalidArgument),
        (good.clone().with("padding", "FULL"), ErrorKind::InvalidArgument),
        (good.clone().with("data_format", "NCHW_VECT_C"), ErrorKind::Unsupported),
    ] {
        let error = run_op("Conv2D", attrs, &[one_to_six(), floats(&[1, 3, 1, 1], &[1.0; 3])]).unwrap_err();
        assert_eq!(error.kind(), kind, "{error}");
    }
}

#[test]
fn batch_norm_keeps_running_statistics_with_the_unbiased_variance() {
    let attrs = Attrs::new().with("epsilon", 0.0).with("exponential_avg_factor", 0.5).with("data_format", "NCHW");
    let given = [[1.0, 2.0], [0.0, 10.0], [0.0, 0.0], [4.0, 4.0]].map(|values| floats(&[2], &values));
    let inputs = [&[floats(&[1, 2, 2, 1], &[1.0, 3.0, 0.0, 8.0])], &given[..]].concat();
    let outputs = run_op("FusedBatchNormV3", attrs, &inputs).unwrap();
    assert_close(&outputs[0], &floats(&[1, 2, 2, 1], &[-1.0, 1.0, 8.0, 12.0]), 1e-6);
    assert_eq!(outputs[1..3], [floats(&[2], &[1.0, 2.0]), floats(&[2], &[3.0, 18.0])]);
}

#[test]
fn batch_norm_gradients_match_differences() {
    let rng = &mut fastrand::Rng::with_seed(3);
    for (format, training) in [("NHWC", true), ("NCHW", true), ("NCHW", false)] {
        let attrs = Attrs::new().with("data_format", format).with("is_training", training);
        let mut inputs = [&[2, 3, 4, 3][..], &[3], &[3], &[3]].map(|shape| random(rng, DType::F32, shape)).to_vec();
        inputs.push(floats(&[3], &[0.5, 1.0, 2.0]));
        let forward = |inputs: &[Tensor]| run_op("FusedBatchNorm", attrs.clone(), inputs).unwrap();
        let (saved, grad) = (forward(&inputs), random(rng, DType::F32, inputs[0].shape()));
        let backward = [std::slice::from_ref(&grad), &inputs[..2], &saved[3..]].concat();
        for (input, slope) in run_op("FusedBatchNormGrad", attrs.clone(), &backward).unwrap()[..3].iter().enumerate() {
            assert_slope(&inputs, input, slope, &|inputs| dot(&forward(inputs)[0], &grad));
        }
    }
}

#[test]
fn the_local_norm_sums_only_its_own_pixel() {
    for (channels, radius) in [(1, 2), (5, 9), (87, 3)] {
        let x = random(&mut fastrand::Rng::with_seed(1), DType::F32, &[1, 3, 11, channels]);
        let normalised = |pixel: &[f64]| -> Vec<f32> {
            let near = |i: usize| pixel[i.saturating_sub(radius)..channels.min(i + radius + 1)].iter();
            (0..channels).map(|i| (pixel[i] / near(i).fold(1.0, |sum, x| sum + x * x).sqrt()) as f32).collect()
        };
        let want: Vec<f32> = numbers(&x).chunks(channels).flat_map(normalised).collect();
        let got = first("LRN", &Attrs::new().with("depth_radius", radius as i64), &[&x]);
        assert_close(&got, &floats(x.shape(), &want), 1e-6);
    }
}

#[test]
fn the_local_norm_gradient_matches_differences() {
    let (rng, attrs) = (&mut fastrand::Rng::with_seed(4), Attrs::new().with("depth_radius", 2).with("beta", 0.75));
    let [x, grad] = [(); 2].map(|()| random(rng, DType::F32, &[1, 2, 2, 7]));
    let slope = first("LRNGrad", &attrs, &[&grad, &x, &first("LRN", &attrs, &[&x])]);
    assert_slope(&[x], 0, &slope, &|x| dot(&first("LRN", &attrs, &[&x[0]]), &grad));
}

#[test]
fn lstm_gradients_match_differences_and_stop_at_the_length() {
    let (rng, attrs) = (&mut fastrand::Rng::with_seed(5), Attrs::new().with("use_peephole", true));
    let shapes = [&[4, 2, 3][..], &[2, 2], &[2, 2], &[5, 8], &[2], &[2], &[2], &[8]];
    for version in ["", "V2"] {
        let inputs = [&[tensor(&[], &[3i64])], &shapes.map(|shape| random(rng, DType::F64, shape))[..]].concat();
        let forward = |inputs: &[Tensor]| run_op(&format!("BlockLSTM{version}"), attrs.clone(), inputs).unwrap();
        let (saved, grads) = (forward(&inputs), [(); 2].map(|()| random(rng, DType::F64, &[4, 2, 2])));
        assert_eq!(numbers(&saved[6])[12..], [0.0; 4]);
        let backward = [&inputs[..], &saved, &grads].concat();
        let loss = |inputs: &[Tensor]| {
            let outputs = forward(inputs);
            dot(&outputs[1], &grads[0]) + dot(&outputs[6], &grads[1])
        };
        for (input, slope) in (1..).zip(run_op(&format!("BlockLSTMGrad{version}"), attrs.clone(), &backward).unwrap()) {
            assert_slope(&inputs, input, &slope, &loss);
        }
        let too_long = [&[tensor(&[], &[5i64])], &inputs[1..]].concat();
        assert!(run_op(&format!("BlockLSTM{version}"), attrs.clone(), &too_long).is_err());
    }
}

#[test]
fn gru_gradients_match_differences() {
    let rng = &mut fastrand::Rng::with_seed(6);
    let inputs = [&[2, 3][..], &[2, 2], &[5, 4], &[5, 2], &[4], &[2]].map(|shape| random(rng, DType::F32, shape));
    let forward = |inputs: &[Tensor]| run_op("GRUBlockCell", Attrs::new(), inputs).unwrap();
    let grad = [random(rng, DType::F32, &[2, 2])];
    let slopes = run_op("GRUBlockCellGrad", Attrs::new(), &[&inputs, &forward(&inputs)[..3], &grad].concat()).unwrap();
    for (input, slope) in slopes[..2].iter().enumerate() {
        assert_slope(&inputs, input, slope, &|inputs| dot(&forward(inputs)[3], &grad[0]));
    }
}
