//! Linear algebra, checked by multiplying its results together again.

use graphstate::graph::Attrs;
use graphstate::tensor::Complex32;
use graphstate::{DType, Tensor};
use ndarray::Array2;

use crate::support::{assert_close, run_op, tensor};

type Matrix = Array2<f64>;

/// Sizes on both sides of each width at which the inner loops change.
const SIZES: [usize; 4] = [1, 3, 21, 87];

fn random(rows: usize, columns: usize) -> Matrix {
    let mut rng = fastrand::Rng::with_seed((rows * 1000 + columns) as u64);
    Matrix::from_shape_simple_fn((rows, columns), || rng.f64() - 0.5)
}

fn of(matrix: &Matrix) -> Tensor {
    tensor(matrix.shape(), &matrix.iter().copied().collect::<Vec<_>>())
}

/// Each output as a matrix; a vector becomes a diagonal one.
fn run(op: &str, attrs: Attrs, inputs: &[&Matrix]) -> Vec<Matrix> {
    let matrix = |output: &Tensor| {
        let values = output.view().array::<f64>().unwrap();
        match values.clone().into_dimensionality() {
            Ok(vector) => Matrix::from_diag(&vector),
            Err(_) => values.into_dimensionality().unwrap().to_owned(),
        }
    };
    run_op(op, attrs, &inputs.iter().copied().map(of).collect::<Vec<_>>()).unwrap().iter().map(matrix).collect()
}

#[track_caller]
fn assert_same(got: &Matrix, want: &Matrix) {
    assert_close(&of(got), &of(want), 1e-9);
}

#[test]
fn solutions_satisfy_their_systems() {
    for n in SIZES {
        let (a, rhs) = (random(n, n), random(n, 1));
        assert_same(&a.dot(&run("MatrixInverse", Attrs::new(), &[&a])[0]), &Matrix::eye(n));
        assert_same(&a.t().dot(&run("MatrixSolve", Attrs::new().with("adjoint", true), &[&a, &rhs])[0]), &rhs);
        let gram = a.dot(&a.t()) + Matrix::eye(n);
        let lower = &run("Cholesky", Attrs::new(), &[&gram])[0];
        assert_same(&lower.dot(&lower.t()), &gram);
        assert_same(&lower.dot(&run("MatrixTriangularSolve", Attrs::new(), &[lower, &rhs])[0]), &rhs);
    }
}

#[test]
fn orthogonal_factors_multiply_to_the_matrix() {
    for (m, n) in [(1, 1), (3, 21), (21, 3), (21, 21)] {
        let mut a = random(m, n);
        a.column_mut(0).fill(0.0);
        let qr = run("Qr", Attrs::new().with("full_matrices", true), &[&a]);
        assert_same(&qr[0].dot(&qr[1]), &a);
        let svd = run("Svd", Attrs::new(), &[&a]);
        assert_same(&svd[1].dot(&svd[0]).dot(&svd[2].t()), &a);
        let symmetric = a.t().dot(&a) - Matrix::eye(n);
        let eigen = run("SelfAdjointEigV2", Attrs::new(), &[&symmetric]);
        assert_same(&eigen[1].dot(&eigen[0]).dot(&eigen[1].t()), &symmetric);
        for factor in [&qr[0], &svd[1], &svd[2], &eigen[1]] {
            assert_same(&factor.t().dot(factor), &Matrix::eye(factor.ncols()));
        }
    }
}

/// Matrices whose values are repeated, zero, far apart, or at the ends of the range.
fn awkward(n: usize) -> Vec<Matrix> {
    let of = |element: &dyn Fn(usize, usize) -> f64| Matrix::from_shape_fn((n, n), |(i, j)| element(i, j));
    let graded = of(&|i, j| 0.01f64.powi((i + j) as i32)) * random(n, n);
    vec![
        of(&|_, _| 0.0),
        of(&|_, _| 1.0),
        of(&|i, j| f64::from(i == j + 1)),
        of(&|i, j| f64::from(i == j + 1 || i == j && i % 3 != 2)),
        of(&|i, j| 1.0 / (i + j + 1) as f64),
        graded.slice(ndarray::s![..;-1, ..;-1]).to_owned(),
        graded,
        random(n, n),
    ]
}

#[test]
fn spectra_of_awkward_matrices_are_sorted_and_multiply_back() {
    for (n, scale) in [(2, 1.0), (3, 1e-200), (21, 1e200), (70, 1.0)] {
        for a in awkward(n) {
            let svd = run("Svd", Attrs::new(), &[&(&a * scale)]);
            assert_same(&svd[1].dot(&(&svd[0] / scale)).dot(&svd[2].t()), &a);
            assert!(svd[0].diag().iter().rev().is_sorted() && svd[0][(n - 1, n - 1)] >= 0.0);
            let symmetric = &a + &a.t();
            let lower =
                Matrix::from_shape_fn((n, n), |(i, j)| if j > i { f64::NAN } else { symmetric[(i, j)] * scale });
            let eigen = run("SelfAdjointEigV2", Attrs::new(), &[&lower]);
            assert_same(&eigen[1].dot(&(&eigen[0] / scale)).dot(&eigen[1].t()), &symmetric);
            assert!(eigen[0].diag().iter().is_sorted());
            for factor in [&svd[1], &svd[2], &eigen[1]] {
                assert_same(&factor.t().dot(factor), &Matrix::eye(n));
            }
        }
    }
}

#[test]
fn a_full_basis_completes_the_singular_vectors() {
    let a = random(9, 4);
    let svd = run("Svd", Attrs::new().with("full_matrices", true), &[&a]);
    assert_same(&svd[1].t().dot(&svd[1]), &Matrix::eye(9));
    assert_same(&svd[1].slice(ndarray::s![.., ..4]).dot(&svd[0]).dot(&svd[2].t()), &a);
    assert_same(&run("Svd", Attrs::new().with("full_matrices", true), &[&random(0, 3)])[2], &Matrix::eye(3));
}

#[test]
fn a_matrix_that_is_not_finite_spoils_only_its_own_values() {
    let batch = [tensor(&[3, 2, 2], &[1.0, 0.0, f32::NAN, 1.0, 2.0, 1.0, 1.0, 2.0, f32::INFINITY, 0.0, 0.0, 1.0])];
    let want = |first: f32, second: f32| tensor(&[3, 2], &[f32::NAN, f32::NAN, first, second, f32::NAN, f32::NAN]);
    assert_close(&run_op("Svd", Attrs::new().with("compute_uv", false), &batch).unwrap()[0], &want(3.0, 1.0), 1e-6);
    assert_close(&run_op("SelfAdjointEigV2", Attrs::new(), &batch).unwrap()[0], &want(1.0, 3.0), 1e-6);
}

#[test]
fn a_singular_matrix_has_no_inverse_and_the_shortest_fit() {
    let ones = tensor(&[2, 2], &[1.0f32; 4]);
    let error = run_op("MatrixInverse", Attrs::new(), std::slice::from_ref(&ones)).unwrap_err();
    assert!(error.message().contains("not invertible"), "{error}");
    let inputs = [ones, tensor(&[2, 1], &[1.0f32, 3.0]), tensor(&[], &[0.0])];
    let fit = run_op("MatrixSolveLs", Attrs::new().with("fast", false), &inputs).unwrap();
    assert_close(&fit[0], &tensor(&[2, 1], &[1.0f32; 2]), 1e-6);
}

#[test]
fn determinants_survive_swaps_overflow_and_emptiness() {
    let determinant = |a: Tensor| run_op("MatrixDeterminant", Attrs::new(), &[a]).unwrap().remove(0);
    let wide = Matrix::from_diag(&ndarray::arr1(&[1e200, 1e200, -1e-200, 1e-200]));
    assert_close(&determinant(of(&wide)), &tensor(&[], &[-1.0]), 1e-9);
    assert_eq!(determinant(Tensor::zeros(DType::F32, &[0, 0]).unwrap()), tensor(&[], &[1.0f32]));
    let swapped = tensor(&[2, 2], &[Complex32::ZERO, Complex32::I, Complex32::ONE, Complex32::ONE]);
    assert_close(&determinant(swapped), &tensor(&[], &[-Complex32::I]), 1e-6);
}
