//! Matrix products and determinants.

use graphstate::graph::Attrs;
use graphstate::{ErrorKind, Tensor};

use super::model::run_node;
use crate::support::{assert_fails, tensor};

fn einsum(equation: &str, inputs: &[Tensor]) -> Tensor {
    let line = format!("y = Einsum({})", ["a", "b", "c"][..inputs.len()].join(", "));
    run_node(12, &line, Attrs::new().with("equation", equation), inputs).unwrap().remove(0)
}

#[test]
fn einsum_takes_implicit_outputs_many_inputs_and_broadcasts() {
    let matrix = tensor(&[2, 2], &[1.0f32, 2.0, 3.0, 4.0]);
    let vector = tensor(&[2], &[1.0f32, 10.0]);
    assert_eq!(einsum("ba", std::slice::from_ref(&matrix)), tensor(&[2, 2], &[1.0f32, 3.0, 2.0, 4.0]));
    assert_eq!(einsum("i, ij, j", &[vector.clone(), matrix.clone(), vector.clone()]), tensor(&[], &[451.0f32]));
    assert_eq!(einsum("i,j,ij->j", &[vector.clone(), vector.clone(), matrix]), tensor(&[2], &[31.0f32, 420.0]));
    assert_eq!(einsum("ij,j->i", &[tensor(&[2, 1], &[2.0f32, 3.0]), vector]), tensor(&[2], &[22.0f32, 33.0]));
}

#[test]
fn gemm_scales_integers_by_fractions_and_ignores_a_bias_of_no_weight() {
    let inputs = [tensor(&[1, 2], &[1i32, 2]), tensor(&[2, 1], &[3i32, 4]), tensor(&[], &[1i32])];
    let attrs = Attrs::new().with("alpha", 0.5f32).with("beta", 0.5f32);
    assert_eq!(run_node(9, "y = Gemm(a, b, c)", attrs, &inputs).unwrap(), [tensor(&[1, 1], &[6i32])]);
    let inputs = [2.0, 3.0, f32::NAN].map(|x| tensor(&[1, 1], &[x]));
    let product = run_node(9, "y = Gemm(a, b, c)", Attrs::new().with("beta", 0.0f32), &inputs).unwrap();
    assert_eq!(product, [tensor(&[1, 1], &[6.0f32])]);
}

#[test]
fn bad_products_are_refused() {
    let inputs = [tensor(&[1], &[1.0f32]), tensor(&[1, 1], &[1.0f32])];
    assert_fails(run_node(13, "y = Gemm(a, b)", Attrs::new(), &inputs), ErrorKind::Shape, "A must have rank 2");
    let inputs = [tensor(&[1, 2], &[1.0f32; 2]), tensor(&[2, 2, 2], &[1.0f32; 8]), tensor(&[1, 2], &[0i64, 2])];
    assert_fails(run_node(29, "y = GroupedMatMul(x, w, g)", Attrs::new(), &inputs), ErrorKind::Failed, "index 2");
}
