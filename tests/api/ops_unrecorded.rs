//! Known values for the ops that have no record: the library's own, those that TensorFlow has no CPU kernel for, and
//! those that read a file.

use graphstate::graph::Attrs;
use graphstate::{Plan, State, Tensor};

use crate::sketch::{self, check, check_fails};
use crate::support::{run_op, tensor};

type Check = fn(op: &str);

/// Each op, and its check.
pub const KNOWN_VALUES: &[(&str, Check)] = &[
    ("_Arg", parameters),
    ("_Invalid", invalid),
    ("_Keep", keep),
    ("_ReadOr", read_or),
    ("Conv2DBackpropFilterV2", |op| convolution_gradient(op, tensor(&[1, 2, 1, 1], &[201f32, 302.0]))),
    ("Conv2DBackpropInputV2", |op| convolution_gradient(op, tensor(&[1, 1, 3, 1], &[4f32, 405.0, 500.0]))),
    ("InitializeTableFromTextFile", crate::tables::check_columns),
    ("InitializeTableFromTextFileV2", crate::tables::check_columns),
    ("SegmentMaxV2", |op| segments(op, [3, i32::MIN, 5, i32::MIN])),
    ("SegmentMinV2", |op| segments(op, [2, i32::MAX, -4, i32::MAX])),
    ("SegmentProdV2", |op| segments(op, [6, 1, -20, 1])),
    ("SegmentSumV2", |op| segments(op, [5, 0, 1, 0])),
    ("TileGrad", |op| check(&sketch::state(&format!("x [1,2,30,40]; n [2]; y {op} x n"), &[]), "y", "[31,42]")),
    ("TopK", |op| check(&sketch::state(&format!("x [3,9,1,7]; y {op} x k=2"), &[]), "y y:1", "[9,7] [1,3]")),
];

#[test]
fn ops_without_records_give_known_values() {
    for (op, check) in KNOWN_VALUES {
        check(op);
    }
}

fn parameters(op: &str) {
    let function = sketch::function("x Arg; y Arg; z Sub y x", "z", &[]);
    assert_eq!(function.graph.iter().filter(|(_, node)| &*node.op == op).count(), 2);
    let [x, y] = [2, 7].map(|value| Tensor::scalar(value).unwrap());
    let mut plan = Plan::new(&State::new(), (*function).clone());
    assert_eq!(plan.run(&[x.view(), y.view()]).unwrap().to_tensors().unwrap(), [tensor(&[], &[5])]);
}

fn invalid(op: &str) {
    check_fails(&sketch::state(&format!("y {op} message=unwritten"), &[]), "y", "unwritten");
}

/// Unlike an assignment, it may change the variable's dtype.
fn keep(op: &str) {
    let text =
        format!("v VarHandleOp shared_name=v; n 3; x [0.5,2.0]; first {op} v n; second {op} v x; y ReadVariableOp v");
    let state = sketch::state(&text, &[]);
    check(&state, "^first", "");
    check(&state, "y", "3");
    check(&state, "^second", "");
    check(&state, "y", "[0.5,2]");
}

fn read_or(op: &str) {
    let text = format!("v VarHandleOp shared_name=v; start 1.5; x 4.0; set AssignVariableOp v x; y {op} v start");
    let state = sketch::state(&text, &[]);
    check(&state, "y", "1.5");
    check(&state, "^set", "");
    check(&state, "y", "4");
}

/// Of the filter [4, 5] over the row [1, 2, 3], whose two results have the gradients [1, 100].
fn convolution_gradient(op: &str, want: Tensor) {
    let row = tensor(&[1, 1, 3, 1], &[1f32, 2.0, 3.0]);
    let filter = tensor(&[1, 2, 1, 1], &[4f32, 5.0]);
    let gradients = tensor(&[1, 1, 2, 1], &[1f32, 100.0]);
    let attrs = Attrs::new().with("strides", vec![1i64; 4]).with("padding", "VALID");
    assert_eq!(run_op(op, attrs, &[row, filter, gradients]).unwrap(), [want], "{op}");
}

/// Of four segments, the second and the last are empty.
fn segments(op: &str, want: [i32; 4]) {
    let inputs = [tensor(&[4], &[2, 3, -4, 5]), tensor(&[4], &[0, 0, 2, 2]), tensor(&[], &[4])];
    assert_eq!(run_op(op, Attrs::new(), &inputs).unwrap(), [tensor(&[4], &want)], "{op}");
}
