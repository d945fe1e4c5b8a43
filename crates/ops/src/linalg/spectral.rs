//! Singular values, eigenvalues and least squares.

use super::factor::Triangle;
use super::solvers::{cholesky, solve};
use super::{adjoint, batch_of, identity, matrices, squares};
use super::{diagonalise, jacobi};
use crate::{Call, OpDef, multi, op};
use base::error::{Result, ensure};
use base::tensor::DType;
use ir::{Builder, Kernel, Ty, Val, Vals};
use kernels::{Func, Reducer};
use runtime::CancellationToken;

pub const OPS: &[OpDef] = &[
    multi("Svd(input: T) -> (s: T, u: T, v: T) {compute_uv=true, full_matrices=false}", |b, c| {
        let a = widened(b, c[0])?;
        let results = svd(b, a, c.flag("compute_uv")?, c.flag("full_matrices")?)?;
        narrowed(b, c, &results)
    }),
    multi("SelfAdjointEigV2(input: T) -> (e: T, v: T) {compute_v=true}", eigen),
    op("MatrixSolveLs(matrix: T, rhs: T, l2_regularizer: float64) -> (output: T) {fast=true}", |b, c| {
        ensure!(matrices(b, c[0])?.1 == matrices(b, c[1])?.1, Shape, "the matrix and the right side differ in rows");
        let dtype = b.same_dtype(&c.inputs[..2])?;
        let a = widened(b, c[0])?;
        let rhs = widened(b, c[1])?;
        let x = if c.flag("fast")? { normal_equations(b, a, rhs, c[2])? } else { least_norm(b, a, rhs, dtype)? };
        b.cast(x, dtype)
    }),
];

fn widened(b: &mut Builder, x: Val) -> Result<Val> {
    if b.dtype(x).is_complex() {
        return b.cast(x, DType::C128);
    }
    ensure!(b.dtype(x).is_float(), Unsupported, "matrices of {} are not supported", b.dtype(x));
    b.cast(x, DType::F64)
}

/// The node's outputs in its input's dtype. Those past `results`, which it did not ask for, are scalar zeros.
fn narrowed(b: &mut Builder, c: &Call<'_>, results: &[Val]) -> Result<Vals> {
    let output = |number| match results.get(number) {
        Some(&result) => b.cast(result, b.dtype(c[0])),
        None => b.like(c[0], 0.0),
    };
    (0..c.outputs).map(output).collect()
}

/// Decomposes a matrix into its values and two sets of vectors, with working memory.
type Decomposition = fn(&[f64], &mut [f64], [&mut [f64]; 2], &mut [f64], &CancellationToken) -> Result<()>;

/// The values of each matrix of `a`, one for each row, and then its sets of vectors, as columns. `sets` has the count
/// and the length of each set's vectors.
fn decompose(b: &mut Builder, method: Decomposition, a: Val, sets: &[[usize; 2]]) -> Result<Vals> {
    let (batch, rows, columns) = matrices(b, a)?;
    let shapes = std::iter::once(std::slice::from_ref(&rows)).chain(sets.iter().map(|set| &set[..]));
    let outputs: Vec<Ty> = shapes.map(|shape| Ty::tensor(DType::F64, &batch_of(&batch, shape))).collect();
    if b.is_empty(a) {
        let values = b.full(DType::F64, &batch_of(&batch, &[rows]), 0.0);
        let bases = sets.iter().map(|&[count, len]| identity(b, DType::F64, &batch, len, count));
        return std::iter::once(values).chain(bases).collect();
    }
    let work = diagonalise::work_len(rows, columns);
    let wanted = sets.len();
    let kernel = Kernel::new(move |io| {
        let all = io.input::<f64>(0)?;
        let values = io.output::<f64>()?;
        let work = io.scratch(work)?;
        let mut sets: [&mut [f64]; 2] = Default::default();
        for set in &mut sets[..wanted] {
            *set = io.output()?;
        }
        let count = values.len() / rows;
        for (number, (a, values)) in all.chunks(rows * columns).zip(values.chunks_mut(rows)).enumerate() {
            let vectors = sets.each_mut().map(|set| {
                let len = set.len() / count;
                &mut set[number * len..][..len]
            });
            method(a, values, vectors, work, io.cancellation())?;
        }
        Ok(())
    });
    let mut results = b.kernel(kernel.scratch(work * size_of::<f64>()), &[a], &outputs)?;
    for vectors in &mut results[1..] {
        *vectors = adjoint(b, *vectors)?;
    }
    Ok(results)
}

/// The singular values and, if `vectors`, U and V.
fn svd(b: &mut Builder, a: Val, vectors: bool, full: bool) -> Result<Vals> {
    if b.dtype(a).is_complex() {
        return jacobi::svd(b, a, vectors, full);
    }
    let (_, m, n) = matrices(b, a)?;
    let wide = if m > n { adjoint(b, a)? } else { a };
    let short = m.min(n);
    let long = m.max(n);
    let sets = [[short, short], [if full { long } else { short }, long]];
    let mut results = decompose(b, diagonalise::singular, wide, if vectors { &sets } else { &[] })?;
    if m > n {
        results[1..].reverse();
    }
    Ok(results)
}

fn eigen(b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
    let n = squares(b, c[0])?.1;
    let a = widened(b, c[0])?;
    if b.dtype(a).is_complex() {
        let results = jacobi::eigen(b, a)?;
        return narrowed(b, c, &results[..1 + usize::from(c.flag("compute_v")?)]);
    }
    let method: Decomposition =
        |a, values, [vectors, _], work, cancellation| diagonalise::eigen(a, values, vectors, work, cancellation);
    let results = decompose(b, method, a, &[[n, n]][..usize::from(c.flag("compute_v")?)])?;
    narrowed(b, c, &results)
}

fn normal_equations(b: &mut Builder, a: Val, rhs: Val, regulariser: Val) -> Result<Val> {
    let ((_, m, n), transposed) = (matrices(b, a)?, adjoint(b, a)?);
    let (gram, rhs) =
        if m >= n { (b.matmul(transposed, a)?, b.matmul(transposed, rhs)?) } else { (b.matmul(a, transposed)?, rhs) };
    let unit = identity(b, b.dtype(a), &[], m.min(n), m.min(n))?;
    let weight = b.reshape(regulariser, &[])?;
    let weight = b.cast(weight, b.dtype(a))?;
    let gram = b.mul(unit, weight).and_then(|ridge| b.add(gram, ridge))?;
    let lower = cholesky(b, gram, true)?;
    let half = solve(b, lower, rhs, Some(Triangle::Lower))?;
    let upper = adjoint(b, lower)?;
    let x = solve(b, upper, half, Some(Triangle::Upper))?;
    if m >= n { Ok(x) } else { b.matmul(transposed, x) }
}

/// The pseudo-inverse times `rhs`. Singular values that the rounding of `dtype` could have made count as zero.
fn least_norm(b: &mut Builder, a: Val, rhs: Val, dtype: DType) -> Result<Val> {
    let (batch, m, n) = matrices(b, a)?;
    let factors = svd(b, a, true, false)?;
    let values = b.expand(factors[0], batch.len() + 1)?;
    let transposed = adjoint(b, factors[1])?;
    let epsilon = if dtype.real() == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
    let greatest = b.reduce(Reducer::Max, values, &[batch.len()], true)?;
    let noise = b.with(Func::Mul, greatest, epsilon * m.min(n) as f64)?;
    let vanishes = b.less_equal(values, noise)?;
    let zero = b.like(a, 0.0)?;
    let values = b.cast(values, b.dtype(a))?;
    let scaled = b.matmul(transposed, rhs).and_then(|projected| b.div(projected, values))?;
    let kept = b.select(vanishes, zero, scaled)?;
    b.matmul(factors[2], kept)
}
