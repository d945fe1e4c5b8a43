//! Attention and position embeddings.

use graphstate::ErrorKind;
use graphstate::graph::Attrs;

use super::model::run_node;
use crate::support::{assert_close, assert_fails, tensor};

#[test]
fn a_query_with_no_keys_gives_zeros() {
    let inputs =
        [tensor(&[1, 1, 1, 2], &[1f32, 2.0]), tensor::<f32>(&[1, 1, 0, 2], &[]), tensor::<f32>(&[1, 1, 0, 3], &[])];
    let results = run_node(23, "y = Attention(q, k, v)", Attrs::new().with("is_causal", 1i64), &inputs).unwrap();
    assert_eq!(results[0], tensor(&[1, 1, 1, 3], &[0f32; 3]));
}

#[test]
fn a_window_may_reach_as_far_as_an_integer_does() {
    let zeros = tensor(&[1, 1, 3, 1], &[0f64; 3]);
    let inputs = [zeros.clone(), zeros, tensor(&[1, 1, 3, 1], &[3f64, 6.0, 12.0])];
    let attrs = Attrs::new().with("left_window_size", 0i64).with("right_window_size", i64::MAX);
    let results = run_node(25, "y = Attention(q, k, v)", attrs, &inputs).unwrap();
    assert_close(&results[0], &tensor(&[1, 1, 3, 1], &[7f64, 9.0, 12.0]), 1e-12);
}

#[test]
fn heads_that_do_not_divide_are_refused() {
    let x = tensor(&[1, 1, 6], &[0f32; 6]);
    let run = |line: &str, heads: i64| {
        let attrs = Attrs::new().with("q_num_heads", heads).with("kv_num_heads", 2i64);
        run_node(27, line, attrs, &vec![x.clone(); 3])
    };
    assert_fails(run("y = Attention(q, k, v)", 4), ErrorKind::Shape, "6 elements do not make 4 equal heads");
    assert_fails(run("y = Attention(q, k, v)", 0), ErrorKind::InvalidArgument, "q_num_heads");
    assert_fails(run("y, s = LinearAttention(q, k, v)", 2), ErrorKind::InvalidArgument, "needs decay");
}

#[test]
fn a_position_past_the_tables_fails() {
    let tables = [tensor(&[2, 1], &[1f32, 0.0]), tensor(&[2, 1], &[0f32, 1.0])];
    let run = |position: i64| {
        let inputs =
            [tensor(&[1, 1, 1, 2], &[3f32, 4.0]), tables[0].clone(), tables[1].clone(), tensor(&[1, 1], &[position])];
        run_node(23, "y = RotaryEmbedding(x, cos, sin, positions)", Attrs::new(), &inputs)
    };
    assert_eq!(run(1).unwrap()[0], tensor(&[1, 1, 1, 2], &[-4f32, 3.0]));
    assert_fails(run(2), ErrorKind::Failed, "out of range");
}
