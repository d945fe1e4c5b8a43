//! Ops that reshape, slice, pad and join.

use graphstate::graph::Attrs;
use graphstate::{DType, ErrorKind, Tensor};

use super::model::run_node;
use crate::support::{assert_fails, tensor};

fn ints(values: &[i64]) -> Tensor {
    tensor(&[values.len()], values)
}

#[test]
fn slices_clamp_their_bounds() {
    let slice = |start, end, step| {
        let inputs = [ints(&[1, 2, 3]), ints(&[start]), ints(&[end]), ints(&[step])];
        run_node(13, "y = Slice(x, starts, ends, , steps)", Attrs::new(), &inputs)
    };
    assert_eq!(slice(i64::MAX, i64::MIN, -1).unwrap(), [ints(&[3, 2, 1])]);
    assert_eq!(slice(-9, i64::MIN, -1).unwrap(), [ints(&[1])]);
    assert_eq!(slice(i64::MIN, i64::MAX, i64::MAX).unwrap(), [ints(&[1])]);
    assert_eq!(slice(2, -9, i64::MIN).unwrap(), [ints(&[3])]);
    assert_eq!(slice(5, 9, 1).unwrap(), [ints(&[])]);
    assert_fails(slice(0, 1, 0), ErrorKind::InvalidArgument, "stride is 0");
    let attrs = Attrs::new().with("starts", vec![-2i64]).with("ends", vec![i64::MAX]);
    assert_eq!(run_node(9, "y = Slice(x)", attrs, &[ints(&[1, 2, 3])]).unwrap(), [ints(&[2, 3])]);
}

#[test]
fn pads_crop_before_they_grow() {
    let pad = |mode: &str, pads: [i64; 2]| {
        run_node(19, "y = Pad(x, pads)", Attrs::new().with("mode", mode), &[ints(&[1, 2, 3]), ints(&pads)])
    };
    assert_eq!(pad("wrap", [-1, 3]).unwrap(), [ints(&[2, 3, 2, 3, 2])]);
    assert_eq!(pad("constant", [-5, 4]).unwrap(), [ints(&[0, 0])]);
    assert_eq!(pad("constant", [4, -5]).unwrap(), [ints(&[0, 0])]);
    assert_fails(pad("edge", [-3, 1]), ErrorKind::Shape, "empty");
    assert_fails(pad("constant", [i64::MIN, 0]), ErrorKind::Shape, "do not fit");
    assert_fails(pad("constant", [i64::MAX, 1]), ErrorKind::Limit, "limit");
}

#[test]
fn uneven_splits_begin_with_opset_18() {
    let x = [ints(&[1, 2, 3])];
    assert_fails(run_node(13, "a, b = Split(x)", Attrs::new(), &x), ErrorKind::Shape, "2 ways");
    let parts = run_node(18, "a, b = Split(x)", Attrs::new().with("num_outputs", 2i64), &x).unwrap();
    assert_eq!(parts, [ints(&[1, 2]), ints(&[3])]);
}

#[test]
fn an_empty_vector_joins_any_rank() {
    let row = tensor(&[1, 2], &[1i64, 2]);
    let joined = run_node(13, "y = Concat(a, b)", Attrs::new().with("axis", 1i64), &[ints(&[]), row.clone()]).unwrap();
    assert_eq!(joined, [row]);
}

#[test]
fn a_triangle_takes_any_diagonal() {
    let ones = tensor(&[2, 2], &[true; 4]);
    let upper = |k: i64| run_node(14, "y = Trilu(x, k)", Attrs::new(), &[ones.clone(), tensor(&[], &[k])]).unwrap();
    assert_eq!(upper(i64::MIN), [tensor(&[2, 2], &[true; 4])]);
    assert_eq!(upper(i64::MAX), [tensor(&[2, 2], &[false; 4])]);
}

#[test]
fn the_widest_groups_of_codes_pack_and_unpack() {
    let attrs = || Attrs::new().with("radix", 3i64).with("group_size", 39i64);
    let codes = [tensor(&[80], &[2u8; 80])];
    let words = run_node(29, "y = Pack(x)", attrs().with("output_type", DType::U32), &codes).unwrap().remove(0);
    assert_eq!(words.shape(), [6]);
    assert_eq!(words.values::<u32>().unwrap()[0], (3u64.pow(39) - 1) as u32);
    assert_eq!(run_node(29, "y = Unpack(x, n)", attrs(), &[words, tensor(&[], &[80i64])]).unwrap(), codes);
    assert_fails(run_node(29, "y = Pack(x)", Attrs::new().with("bits", 1i64), &codes), ErrorKind::Failed, "code 2");
}

#[test]
fn bad_shapes_and_axes_are_refused() {
    let run = |line, given: &[i64]| run_node(13, line, Attrs::new(), &[ints(&[1, 2]), ints(given)]);
    assert_fails(run("y = Reshape(x, shape)", &[2, 0]), ErrorKind::Shape, "no axis 1");
    assert_fails(run("y = Unsqueeze(x, axes)", &[0, -3]), ErrorKind::InvalidArgument, "listed twice");
    assert_fails(run("y = Squeeze(x, axes)", &[0]), ErrorKind::Shape, "cannot squeeze");
    assert_fails(run("y = Expand(x, shape)", &[3]), ErrorKind::Shape, "broadcast");
    assert_fails(run("a, b = Split(x, sizes)", &[2, 1]), ErrorKind::Shape, "add up");
}
