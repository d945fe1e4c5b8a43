//! Elementwise ops.

use graphstate::ErrorKind;
use graphstate::graph::Attrs;

use super::model::run_node;
use crate::support::{assert_close, assert_fails, tensor};

#[test]
fn add_broadcasts() {
    let inputs = [tensor(&[2, 1], &[1.0f32, 2.0]), tensor(&[2], &[10.0f32, 20.0])];
    let sums = run_node(13, "c = Add(a, b)", Attrs::new(), &inputs).unwrap();
    assert_eq!(sums, [tensor(&[2, 2], &[11.0f32, 21.0, 12.0, 22.0])]);
}

#[test]
fn clip_takes_attributes_or_inputs_and_its_upper_bound_wins() {
    let x = tensor(&[3], &[-5.0f32, 0.5, 9.0]);
    let raised = run_node(9, "y = Clip(x)", Attrs::new().with("min", -1.0f32), std::slice::from_ref(&x)).unwrap();
    assert_eq!(raised, [tensor(&[3], &[-1.0f32, 0.5, 9.0])]);
    let inputs = [x, tensor(&[], &[2.0f32]), tensor(&[1], &[1.0f32])];
    assert_eq!(run_node(11, "y = Clip(x, low, high)", Attrs::new(), &inputs).unwrap(), [tensor(&[3], &[1.0f32; 3])]);
}

#[test]
fn a_power_has_the_dtype_of_its_base() {
    let pow = |x, y| run_node(15, "z = Pow(x, y)", Attrs::new(), &[x, y]).unwrap();
    assert_eq!(pow(tensor(&[2], &[9i32, 10]), tensor(&[], &[0.5f32])), [tensor(&[2], &[3i32, 3])]);
    assert_eq!(pow(tensor(&[1], &[3i64]), tensor(&[1], &[39u8])), [tensor(&[1], &[3i64.pow(39)])]);
    assert_close(&pow(tensor(&[1], &[-2.0f32]), tensor(&[1], &[-3i64]))[0], &tensor(&[1], &[-0.125f32]), 1e-6);
}

#[test]
fn an_unsigned_shift_past_the_width_gives_zero() {
    let inputs = [tensor(&[3], &[u64::MAX; 3]), tensor(&[3], &[63u64, 64, u64::MAX])];
    let shifted = run_node(11, "z = BitShift(x, y)", Attrs::new().with("direction", "RIGHT"), &inputs).unwrap();
    assert_eq!(shifted, [tensor(&[3], &[1u64, 0, 0])]);
}

#[test]
fn the_mask_of_an_old_dropout_has_the_dtype_of_its_data() {
    let x = [tensor(&[2], &[3.0f32, 4.0])];
    let dropout = |opset| run_node(opset, "y, mask = Dropout(x)", Attrs::new(), &x).unwrap();
    assert_eq!(dropout(7), [x[0].clone(), tensor(&[2], &[1.0f32; 2])]);
    assert_eq!(dropout(10), [x[0].clone(), tensor(&[2], &[true; 2])]);
}

#[test]
fn bad_elementwise_nodes_are_refused_by_name() {
    let pair = [tensor(&[1], &[1i32]), tensor(&[1], &[0i32])];
    assert_fails(run_node(13, "c = Mod(a, b)", Attrs::new(), &pair), ErrorKind::Failed, "zero");
    assert_fails(run_node(13, "c = And(a, b)", Attrs::new(), &pair), ErrorKind::DType, "expected bools");
    let upwards = run_node(13, "c = BitShift(a, b)", Attrs::new().with("direction", "UP"), &pair);
    assert_fails(upwards, ErrorKind::InvalidArgument, "\"UP\"");
    assert_fails(run_node(21, "y = Cast(x)", Attrs::new().with("to", 17i64), &pair), ErrorKind::Unsupported, "float8");
}
