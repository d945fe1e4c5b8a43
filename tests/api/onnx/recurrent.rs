//! Recurrent cells.

use graphstate::graph::Attrs;
use graphstate::{ErrorKind, Tensor};

use super::model::run_node;
use crate::support::{assert_close, assert_fails, tensor};

fn floats(shape: &[usize], values: &[f32]) -> Tensor {
    tensor(shape, values)
}

/// An RNN of one unit that sums its inputs in both directions.
fn summing() -> (Attrs, [Tensor; 2]) {
    let attrs = Attrs::new().with("direction", "bidirectional").with("activations", vec!["Relu", "Relu"]);
    (attrs, [floats(&[2, 1, 1], &[1.0; 2]), floats(&[2, 1, 1], &[1.0; 2])])
}

#[test]
fn each_sequence_ends_at_its_own_length_and_its_padding_is_not_read() {
    let (attrs, [w, r]) = summing();
    let x = floats(&[3, 3, 1], &[1.0, 10.0, 7.0, 2.0, 20.0, 7.0, 3.0, f32::NAN, 7.0]);
    let inputs =
        |lengths: [i32; 3]| [x.clone(), w.clone(), r.clone(), tensor(&[3], &lengths), floats(&[2, 3, 1], &[0.5; 6])];
    let line = "y, h = RNN(x, w, r, , lengths, h0)";
    let results = run_node(14, line, attrs.clone(), &inputs([3, 2, 0])).unwrap();
    let steps = [[1.5, 10.5, 0.0, 6.5, 30.5, 0.0], [3.5, 30.5, 0.0, 5.5, 20.5, 0.0], [6.5, 0.0, 0.0, 3.5, 0.0, 0.0]];
    assert_eq!(results[0], floats(&[3, 2, 3, 1], steps.as_flattened()));
    assert_eq!(results[1], floats(&[2, 3, 1], &[6.5, 30.5, 0.0, 6.5, 30.5, 0.0]));
    assert_fails(run_node(14, line, attrs, &inputs([3, 4, 0])), ErrorKind::Failed, "length 4 is not in 0 to 3");
}

#[test]
fn the_batch_may_come_first_and_a_sequence_may_have_one_step_or_none() {
    let (attrs, [w, r]) = summing();
    let start = floats(&[2, 2, 1], &[1.0, 2.0, 3.0, 4.0]);
    let run = |x: Tensor| {
        let inputs = [x, w.clone(), r.clone(), start.clone()];
        run_node(14, "y, h = RNN(x, w, r, , , h0)", attrs.clone().with("layout", 1i64), &inputs).unwrap()
    };
    let sums = [11.0, 12.0, 23.0, 24.0];
    assert_eq!(run(floats(&[2, 1, 1], &[10.0, 20.0])), [floats(&[2, 1, 2, 1], &sums), floats(&[2, 2, 1], &sums)]);
    assert_eq!(run(floats(&[2, 0, 1], &[])), [floats(&[2, 0, 2, 1], &[]), start.clone()]);
}

#[test]
fn an_lstm_couples_its_gates_and_clips_their_sums_but_not_its_cell() {
    let attrs = Attrs::new().with("input_forget", 1i64).with("clip", 4.0f32);
    let attrs =
        attrs.with("activations", vec!["Affine", "Relu", "Affine"]).with("activation_alpha", vec![0.125f32, 2.0]);
    // The input gate is 2/8, the output gate 4/8 and the candidate 3.
    let (w, r) = (floats(&[1, 4, 1], &[2.0, 9.0, -5.0, 3.0]), floats(&[1, 4, 1], &[0.0; 4]));
    let inputs = [floats(&[1, 1, 1], &[1.0]), w, r, floats(&[1, 1, 1], &[8.0])];
    let results = run_node(7, ", h, c = LSTM(x, w, r, , , , c0)", attrs, &inputs).unwrap();
    assert_eq!(results, [floats(&[1, 1, 1], &[6.75]), floats(&[1, 1, 1], &[6.75])]);
}

#[test]
fn a_gru_resets_its_hidden_bias_only_if_the_product_comes_first() {
    // Both gates are one half.
    let (w, r) = (floats(&[1, 3, 1], &[0.0, 0.0, 1.0]), floats(&[1, 3, 1], &[0.0, 0.0, 2.0]));
    let bias = floats(&[1, 6], &[0.0, 0.0, 0.0, 0.0, 0.0, 4.0]);
    let inputs = [floats(&[2, 1, 1], &[2.0, 6.0]), w, r, bias];
    for (product_first, want) in [(0i64, [3.0, 8.0]), (1, [2.0, 6.0])] {
        let attrs =
            Attrs::new().with("activations", vec!["Sigmoid", "Relu"]).with("linear_before_reset", product_first);
        let results = run_node(22, "y = GRU(x, w, r, b)", attrs, &inputs).unwrap();
        assert_close(&results[0], &floats(&[2, 1, 1, 1], &want), 1e-6);
    }
}

#[test]
fn bad_attributes_and_shapes_are_named() {
    let one = floats(&[1, 1, 1], &[1.0]);
    let run = |op: &str, attrs| run_node(14, &format!("y = {op}(x, w, r)"), attrs, &vec![one.clone(); 3]);
    assert_fails(run("GRU", Attrs::new()), ErrorKind::Shape, "W must have shape [1,3,1]");
    assert_fails(run("RNN", Attrs::new().with("hidden_size", 2i64)), ErrorKind::Shape, "hidden_size");
    assert_fails(run("RNN", Attrs::new().with("direction", "up")), ErrorKind::InvalidArgument, "direction \"up\"");
    assert_fails(run("RNN", Attrs::new().with("activations", vec!["Cube"])), ErrorKind::Unsupported, "\"Cube\"");
}
