//! Ops on sizes that cost far more than their operands' memory suggests.

use std::time::Duration;

use graphstate::graph::{Attrs, Node};
use graphstate::{Budget, DType, ErrorKind, Limit, Plan, Request, Result, State, Tensor};

use crate::ops_nn::sizes;
use crate::support::{assert_fails, run_op, tensor};

fn zeros(shape: &[usize]) -> Tensor {
    Tensor::zeros(DType::F32, shape).unwrap()
}

/// Runs one op with its floats fed, under a small limit on nodes and a budget of time.
fn run_bounded(op: &str, attrs: Attrs, inputs: &[Tensor], time: Option<Duration>) -> Result<()> {
    let (state, mut request, mut feeds) = (State::new(), Request::new().fetch("op"), Vec::new());
    state.set_limit(Limit::Nodes, 100)?;
    let mut ports = Vec::new();
    for (number, input) in inputs.iter().enumerate() {
        let name = format!("input{number}");
        let constant = Node::new(&*name, "Const", &[], Attrs::new().with("value", input.clone()));
        ports.push(state.edit(|model| model.graph.add(constant))?.output(0));
        if input.dtype().is_float() {
            request = request.feed(&name);
            feeds.push(input.view());
        }
    }
    state.edit(|model| model.graph.add(Node::new("op", op, &ports, attrs)))?;
    let mut plan = Plan::new(&state, request);
    plan.set_budget(Budget { time, trips: None });
    plan.run(&feeds).map(drop)
}

fn window() -> Attrs {
    Attrs::new().with("strides", vec![1i64; 4]).with("padding", "VALID")
}

#[test]
fn an_empty_batch_of_huge_matrices_gives_an_empty_result() {
    let side = 1 << 30;
    assert_eq!(run_op("MatrixDeterminant", Attrs::new(), &[zeros(&[0, side, side])]).unwrap(), [zeros(&[0])]);
    let [rows, columns] = [side as i32, 1].map(|size| tensor(&[], &[size]));
    let inputs = [zeros(&[0, side, 1]), tensor(&[2], &[1 - side as i32, 0]), rows, columns, zeros(&[])];
    assert_eq!(run_op("MatrixDiagV2", Attrs::new(), &inputs).unwrap(), [zeros(&[0, side, 1])]);
}

#[test]
fn the_pieces_of_an_op_count_against_the_limit_on_nodes() {
    let count = 1 << 17;
    let inputs = [zeros(&[1, count]), sizes(&[0, count - 1]), zeros(&[])];
    assert_fails(run_bounded("MatrixDiagPartV2", Attrs::new(), &inputs, None), ErrorKind::Limit, "ops expanded");
}

#[test]
fn a_convolution_has_no_piece_for_each_of_many_groups() {
    let count = 1 << 17;
    let inputs = [zeros(&[0, 1, 1, 2 * count]), zeros(&[1, 1, 2, count])];
    run_bounded("Conv2D", window(), &inputs, None).unwrap();
}

#[test]
fn a_budget_ends_a_wide_window_within_one_line() {
    let (width, time) = (1 << 21, Some(Duration::from_millis(300)));
    let (image, grad) = (zeros(&[1, 1, 2 * width, 1]), zeros(&[1, 1, width + 1, 1]));
    let pool = window().with("ksize", vec![1, 1, width as i64, 1]);
    let cases = [
        ("AvgPoolGrad", pool, vec![sizes(image.shape()), grad.clone()]),
        ("DepthwiseConv2dNativeBackpropFilter", window(), vec![image, sizes(&[1, width, 1, 1]), grad]),
        ("LRN", Attrs::new().with("depth_radius", width as i64), vec![zeros(&[1, 1, 1, width])]),
    ];
    for (op, attrs, inputs) in cases {
        assert_fails(run_bounded(op, attrs, &inputs, time), ErrorKind::Limit, "budget");
    }
}

#[test]
fn a_wide_neighbourhood_counts_each_channel_once() {
    let attrs = Attrs::new().with("depth_radius", 700i64).with("bias", 424f32);
    let normed = run_op("LRN", attrs, &[tensor(&[1, 1, 1, 600], &[1f32; 600])]).unwrap();
    assert!(normed[0].values::<f32>().unwrap().iter().all(|x| (x * 32.0 - 1.0).abs() < 1e-5));
}

#[test]
fn an_lstm_with_too_many_units_is_a_shape_error() {
    let [x, cell] = [1, 1 << 62].map(|size| Tensor::zeros(DType::I8, &[0, size]).unwrap());
    let inputs = [vec![x.clone(), cell.clone(), cell], vec![x; 5]].concat();
    assert_fails(run_op("LSTMBlockCell", Attrs::new(), &inputs), ErrorKind::Shape, "w must have shape");
}

#[test]
fn a_long_list_of_sizes_gives_a_short_message() {
    for (size, kind) in [(-2, ErrorKind::InvalidArgument), (1, ErrorKind::Limit)] {
        let list = tensor(&[10_000], &[size; 10_000]);
        for (op, inputs) in [("Fill", [list.clone(), zeros(&[])]), ("Reshape", [zeros(&[]), list])] {
            let error = run_op(op, Attrs::new(), &inputs).unwrap_err();
            let kind = if op == "Reshape" { ErrorKind::Limit } else { kind };
            assert!(error.kind() == kind && error.message().len() < 400, "{op}: {error}");
        }
    }
}

#[test]
fn a_huge_image_without_channels_is_not_walked() {
    let attrs = window().with("ksize", vec![1i64, 1, 2, 1]).with("include_batch_in_index", true);
    let found = run_op("MaxPoolWithArgmax", attrs, &[zeros(&[1, 1 << 20, 1 << 13, 0])]).unwrap();
    assert_eq!(found[1].shape(), [1, 1 << 20, (1 << 13) - 1, 0]);
}
