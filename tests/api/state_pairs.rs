//! The outputs that a model is thought to want fed back.

use graphstate::graph::Attrs;
use graphstate::tensor::PartialShape;
use graphstate::{DType, State};

use crate::onnx::model::Graph;

/// The pairs of a model that has each of these inputs, with its shape, and an output computed from it.
fn pairs(ends: &[(&str, &[i64], &str)]) -> Vec<String> {
    let state = State::new();
    let built = state.build(|b| {
        for &(input, shape, output) in ends {
            let input = b.placeholder(input, DType::F32, PartialShape::new(shape))?;
            b.op_named(output, "Tanh", &[input], Attrs::new())?;
        }
        Ok(())
    });
    let found = built.and_then(|()| state.look(|look| look.state_pairs(None))).unwrap();
    found.iter().map(|(output, input)| format!("{output}={input}").replace(":0", "")).collect()
}

#[test]
fn names_that_speak_of_state_make_pairs() {
    let names = [
        ("h", "hn"),
        ("c0", "c_n"),
        ("state", "stateN"),
        ("past.1", "present.1"),
        ("past_key_values.0.key", "present.0.key"),
        ("past_key_values.0.value", "present.0.value"),
        ("cache_in_2", "cache_out_2"),
        ("in_cache3", "out_cache3"),
        ("conv_cache", "conv_cache_out"),
    ];
    let mut ends = vec![("wav_in", &[1i64, 4][..], "wav_out")];
    ends.extend(names.map(|(input, output)| (input, &[1i64, 4][..], output)));
    assert_eq!(pairs(&ends), names.map(|(input, output)| format!("{output}={input}")));
}

#[test]
fn a_shape_makes_a_pair_only_if_nothing_else_has_it() {
    let data = ("input_1", &[1i64, 8][..], "mask");
    assert_eq!(pairs(&[data, ("input_2", &[2, 3], "stack")]), ["stack=input_2"]);
    assert_eq!(pairs(&[data, ("input_2", &[2, 3], "lstm"), ("input_3", &[2, 3], "lstm_1")]), [""; 0]);
    assert_eq!(pairs(&[data, ("waveform_lengths", &[1], "feature_lengths")]), [""; 0]);
}

#[test]
fn a_signature_gives_its_keys() {
    let state = State::new();
    state.import_file(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_c/models/adder.onnx")).unwrap();
    assert_eq!(state.look(|look| look.state_pairs(Some("serving_default"))).unwrap(), [("hn".into(), "h".into())]);
}

#[test]
fn an_onnx_output_pairs_by_the_shape_that_inference_finds() {
    let graph = Graph::new().input("input_1", DType::F32, &[1, 8]).input("input_2", DType::F32, &[2, 3]);
    let state =
        graph.node("mask = Tanh(input_1)").node("stack = Tanh(input_2)").outputs("mask, stack").load(13).unwrap();
    let found = state.look(|look| look.state_pairs(Some("serving_default"))).unwrap();
    assert_eq!(found, [("stack".into(), "input_2".into())]);
}
