//! Elementwise ops.

use graphstate::graph::Attrs;

use super::model::run_node;
use crate::support::tensor;

#[test]
fn add_broadcasts() {
    let inputs = [tensor(&[2, 1], &[1.0f32, 2.0]), tensor(&[2], &[10.0f32, 20.0])];
    let sums = run_node(13, "c = Add(a, b)", Attrs::new(), &inputs).unwrap();
    assert_eq!(sums, [tensor(&[2, 2], &[11.0f32, 21.0, 12.0, 22.0])]);
}
