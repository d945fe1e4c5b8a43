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
