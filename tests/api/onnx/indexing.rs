//! Gathers, scatters and other ops on indices.

use graphstate::ErrorKind;
use graphstate::graph::Attrs;

use super::model::run_node;
use crate::support::{assert_fails, tensor};

#[test]
fn an_index_counts_from_the_end_only_once() {
    let gather = |index: i64| {
        run_node(13, "y = Gather(x, i)", Attrs::new(), &[tensor(&[3], &[1u8, 2, 3]), tensor(&[], &[index])])
    };
    assert_eq!(gather(-3).unwrap(), [tensor(&[], &[1u8])]);
    assert_fails(gather(-4), ErrorKind::Failed, "index -4");
    assert_fails(gather(3), ErrorKind::Failed, "index 3");
}

#[test]
fn negative_classes_count_from_the_end_since_opset_11() {
    let inputs = [tensor(&[1], &[-1.0f32]), tensor(&[1], &[2.0f32]), tensor(&[2], &[0i32, 7])];
    let one_hot = |opset| run_node(opset, "y = OneHot(x, depth, values)", Attrs::new(), &inputs).unwrap();
    assert_eq!(one_hot(9), [tensor(&[1, 2], &[0i32, 0])]);
    assert_eq!(one_hot(11), [tensor(&[1, 2], &[0i32, 7])]);
}

#[test]
fn a_scattered_mean_of_integers_is_exact_and_rounds_down() {
    let inputs = [tensor(&[2], &[i64::MAX, -1]), tensor(&[2], &[0i64, -1]), tensor(&[2], &[i64::MAX - 2, -2])];
    let means = run_node(29, "y = ScatterElements(x, i, u)", Attrs::new().with("reduction", "mean"), &inputs).unwrap();
    assert_eq!(means, [tensor(&[2], &[i64::MAX - 1, -2])]);
}

#[test]
fn a_cache_wraps_only_if_it_is_circular() {
    let inputs = [tensor(&[1, 3, 1], &[0i32; 3]), tensor(&[1, 2, 1], &[1i32, 2]), tensor(&[1], &[2i64])];
    let append = |mode: &str| run_node(24, "y = TensorScatter(x, u, at)", Attrs::new().with("mode", mode), &inputs);
    assert_eq!(append("circular").unwrap(), [tensor(&[1, 3, 1], &[2i32, 0, 1])]);
    assert_fails(append("linear"), ErrorKind::Failed, "index 3");
}

#[test]
fn searches_take_empty_tensors_and_any_integers() {
    let none = run_node(13, "y = NonZero(x)", Attrs::new(), &[tensor(&[2, 2], &[0i32; 4])]).unwrap();
    assert_eq!(none, [tensor::<i64>(&[2, 0], &[])]);
    let some = run_node(13, "y = NonZero(x)", Attrs::new(), &[tensor(&[2, 3], &[0i32, 5, 0, 6, 0, 0])]).unwrap();
    assert_eq!(some, [tensor(&[2, 2], &[0i64, 1, 1, 0])]);
    let unique = |x| run_node(11, "y, firsts, groups, counts = Unique(x)", Attrs::new(), &[x]).unwrap();
    let found = unique(tensor(&[3], &[u64::MAX, 1, u64::MAX]));
    assert_eq!(found[0], tensor(&[2], &[1, u64::MAX]));
    assert_eq!(found[1..], [tensor(&[2], &[1i64, 0]), tensor(&[3], &[1i64, 0, 1]), tensor(&[2], &[1i64, 2])]);
    assert_eq!(unique(tensor::<i64>(&[0], &[])), vec![tensor::<i64>(&[0], &[]); 4]);
}

#[test]
fn a_condition_may_not_choose_past_the_axis() {
    let compress = |flags: &[bool]| {
        run_node(11, "y = Compress(x, c)", Attrs::new(), &[tensor(&[2], &[1i32, 2]), tensor(&[flags.len()], flags)])
    };
    assert_eq!(compress(&[false, true, false]).unwrap(), [tensor(&[1], &[2i32])]);
    assert_eq!(compress(&[]).unwrap(), [tensor::<i32>(&[0], &[])]);
    assert_fails(compress(&[true, false, true]), ErrorKind::Failed, "index 2");
}
