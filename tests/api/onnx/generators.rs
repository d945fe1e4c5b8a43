//! Ranges, random numbers and windows.

use graphstate::graph::Attrs;
use graphstate::{DType, ErrorKind, Tensor};

use super::model::{Graph, run, run_node};
use crate::support::{assert_fails, tensor};

const DRAWS: usize = 4000;

fn numbers(tensor: &Tensor) -> Vec<f64> {
    tensor.view().to_f64s().unwrap()
}

fn mean(tensor: &Tensor) -> f64 {
    numbers(tensor).iter().sum::<f64>() / DRAWS as f64
}

/// The output of a seeded node, whose input, if it has one, is `x`.
fn drawn(line: &str, attrs: Attrs, x: &Tensor) -> Tensor {
    let state = Graph::new().constant("x", x).node_with(line, attrs.with("seed", 0.0f32)).load(22).unwrap();
    run(&state, &[("x", x)], "y").unwrap().remove(0)
}

#[test]
fn a_range_that_recedes_from_its_limit_is_empty() {
    let range = |bounds: [i64; 3]| run_node(11, "y = Range(a, b, c)", Attrs::new(), &bounds.map(|x| tensor(&[], &[x])));
    assert_eq!(range([3, 0, 1]).unwrap(), [tensor::<i64>(&[0], &[])]);
    assert_eq!(range([0, 3, -1]).unwrap(), [tensor::<i64>(&[0], &[])]);
    assert_fails(range([0, 3, 0]), ErrorKind::Failed, "never reach");
}

#[test]
fn an_eye_takes_any_diagonal() {
    let eye =
        |k: i64| run_node(9, "y = EyeLike(x)", Attrs::new().with("k", k), &[tensor(&[2, 2], &[5i32; 4])]).unwrap();
    assert_eq!(eye(-1), [tensor(&[2, 2], &[0i32, 0, 1, 0])]);
    assert_eq!(eye(i64::MIN), [tensor(&[2, 2], &[0i32; 4])]);
}

#[test]
fn random_ops_follow_their_distributions() {
    let x = tensor(&[DRAWS], &[0.25f64; DRAWS]);
    let uniform = drawn("y = RandomUniformLike(x)", Attrs::new().with("low", 2.0f32).with("high", 4.0f32), &x);
    assert_eq!(uniform.dtype(), DType::F64);
    assert!(numbers(&uniform).iter().all(|y| (2.0..4.0).contains(y)) && (mean(&uniform) - 3.0).abs() < 0.05);
    let attrs = Attrs::new().with("mean", 5.0f32).with("scale", 2.0f32).with("shape", vec![DRAWS as i64]);
    let normal = drawn("y = RandomNormal()", attrs, &x);
    let variance = numbers(&normal).iter().map(|y| (y - 5.0).powi(2)).sum::<f64>() / DRAWS as f64;
    assert!((mean(&normal) - 5.0).abs() < 0.15 && (variance - 4.0).abs() < 0.4);
    let hits = drawn("y = Bernoulli(x)", Attrs::new().with("dtype", DType::U8), &x);
    assert!(hits.dtype() == DType::U8 && (mean(&hits) - 0.25).abs() < 0.03);
    let logits = tensor(&[1, 2], &[0.0, 3f32.ln()]);
    let classes = drawn("y = Multinomial(x)", Attrs::new().with("sample_size", DRAWS as i64), &logits);
    assert!(classes.dtype() == DType::I32 && (mean(&classes) - 0.75).abs() < 0.03);
}

#[test]
fn a_seed_repeats_the_stream_and_each_run_advances_it() {
    let attrs = Attrs::new().with("seed", 0.0f32).with("shape", vec![8i64]);
    let graph = Graph::new().node_with("y = RandomUniform()", attrs);
    let [one, other] = [0, 1].map(|_| graph.load(13).unwrap());
    let first = run(&one, &[], "y").unwrap();
    assert_eq!(first, run(&other, &[], "y").unwrap());
    assert_ne!(first, run(&one, &[], "y").unwrap());
}

#[test]
fn dropout_drops_and_rescales_only_in_training() {
    let x = tensor(&[DRAWS], &[3.0f32; DRAWS]);
    let graph = Graph::new().constant("x", &x).constant("ratio", &tensor(&[], &[0.25f32])).input("t", DType::Bool, &[]);
    let state = graph.node_with("y, mask = Dropout(x, ratio, t)", Attrs::new().with("seed", 1i64)).load(13).unwrap();
    let dropout = |training: bool| run(&state, &[("t", &tensor(&[], &[training]))], "y, mask").unwrap();
    assert_eq!(dropout(false), [x, tensor(&[DRAWS], &[true; DRAWS])]);
    let trained = dropout(true);
    assert!(numbers(&trained[0]).iter().zip(numbers(&trained[1])).all(|(y, kept)| (y - 4.0 * kept).abs() < 1e-5));
    assert!((mean(&trained[1]) - 0.75).abs() < 0.03);
}
