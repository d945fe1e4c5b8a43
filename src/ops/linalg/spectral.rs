//! Singular values, eigenvalues and least squares, of real matrices.

use super::factor::{self, Triangle};
use super::solvers::{cholesky, qr, solve};
use super::{adjoint, identity, joined, matrices, squares};
use crate::error::{Result, ensure};
use crate::ir::{Builder, Kernel, Ty, Val, Vals};
use crate::kernels::{Func, Reducer};
use crate::ops::array::diagonals::{band_part, diagonal};
use crate::ops::array::shapes::reverse;
use crate::ops::{Call, OpDef, multi, op};
use crate::tensor::DType;

pub const OPS: &[OpDef] = &[
    multi("Svd(input: T) -> (s: T, u: T, v: T) {compute_uv=true, full_matrices=false}", |b, c| {
        let a = widened(b, c[0])?;
        let results = svd(b, a, c.flag("compute_uv")?, c.flag("full_matrices")?)?;
        narrowed(b, c, &results)
    }),
    multi("SelfAdjointEigV2(input: T) -> (e: T, v: T) {compute_v=true}", eigen),
    op("MatrixSolveLs(matrix: T, rhs: T, l2_regularizer: float64) -> (output: T) {fast=true}", |b, c| {
        ensure!(matrices(b, c[0])?.1 == matrices(b, c[1])?.1, Shape, "the matrix and the right side differ in rows");
        let (dtype, a, rhs) = (b.same_dtype(&c.inputs[..2])?, widened(b, c[0])?, widened(b, c[1])?);
        let x = if c.flag("fast")? { normal_equations(b, a, rhs, c[2])? } else { least_norm(b, a, rhs, dtype)? };
        b.cast(x, dtype)
    }),
];

fn widened(b: &mut Builder, x: Val) -> Result<Val> {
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

/// `a` after [`factor::orthogonalise`], and the norms.
fn orthogonalised(b: &mut Builder, a: Val, len: usize) -> Result<(Val, Val)> {
    let (batch, rows, width) = matrices(b, a)?;
    let kernel = Kernel::new(move |io| {
        let (all, norms) = (io.output::<f64>()?, io.output::<f64>()?);
        for (a, norms) in all.chunks_mut((rows * width).max(1)).zip(norms.chunks_mut(rows.max(1))) {
            factor::orthogonalise(a, len, norms, io.watch())?;
        }
        Ok(())
    });
    let outputs = [b.ty(a).clone(), Ty::Tensor(DType::F64, joined(&[&batch, &[rows]]))];
    b.kernel(kernel.in_place(), &[a], &outputs).map(|results| (results[0], results[1]))
}

/// The singular values and, if `vectors`, U and V.
fn svd(b: &mut Builder, a: Val, vectors: bool, full: bool) -> Result<Vals> {
    let (batch, m, n) = matrices(b, a)?;
    let (axis, short, long) = (batch.len(), m.min(n), m.max(n));
    let wide = if m > n { adjoint(b, a)? } else { a };
    if !vectors {
        return Ok([orthogonalised(b, wide, long)?.1][..].into());
    }
    // The rotations that make the rows orthogonal turn the identity beside them into one factor.
    let unit = identity(b, DType::F64, &batch, short, short)?;
    let both = b.concat(&[wide, unit], axis + 1)?;
    let (both, values) = orthogonalised(b, both, long)?;
    let both = adjoint(b, both)?;
    let (columns, rotations) = (b.slice(both, axis, 0, long)?, b.slice(both, axis, long, short)?);
    // QR makes the other from the orthogonal columns, also where some are zero, but may flip their signs.
    let factors = qr(b, columns, full)?;
    let pivots = diagonal(b, factors[1], 0).and_then(|pivots| b.expand(pivots, axis))?;
    let (flipped, negated) = (b.with(Func::Less, pivots, 0.0)?, b.map(Func::Neg, &[rotations])?);
    let rotations = b.select(flipped, negated, rotations)?;
    Ok(if m > n { [values, factors[0], rotations] } else { [values, rotations, factors[0]] }[..].into())
}

/// Adding a multiple of the identity makes the matrix positive definite, and then its singular vectors are its
/// eigenvectors.
fn eigen(b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
    let ((batch, n), given) = (squares(b, c[0])?, widened(b, c[0])?);
    let (axis, all, none) = (batch.len(), b.scalar(DType::I64, -1.0)?, b.scalar(DType::I64, 0.0)?);
    let (lower, unit) = (band_part(b, given, all, none)?, identity(b, DType::F64, &[], n, n)?);
    let (upper, on_diagonal) = (adjoint(b, lower)?, b.cast(unit, DType::Bool)?);
    let a = b.add(lower, upper).and_then(|sum| b.select(on_diagonal, lower, sum))?;

    let sums = b.map(Func::Abs, &[a]).and_then(|sizes| b.reduce(Reducer::Sum, sizes, &[axis + 1], true))?;
    let bound = b.reduce(Reducer::Max, sums, &[axis], true)?;
    let (is_zero, one, twice) = (b.with(Func::Equal, bound, 0.0)?, b.like(a, 1.0)?, b.add(bound, bound)?);
    let scale = b.select(is_zero, one, twice)?;
    let shifted = b.div(a, scale).and_then(|scaled| b.add(scaled, unit))?;

    let (rows, norms) = orthogonalised(b, shifted, n)?;
    let rows = b.expand(norms, axis + 1).and_then(|norms| b.div(rows, norms))?;
    let rows = reverse(b, rows, axis)?;
    let products = b.matmul(rows, a).and_then(|images| b.mul(images, rows))?;
    let results = [b.reduce(Reducer::Sum, products, &[axis + 1], false)?, adjoint(b, rows)?];
    narrowed(b, c, &results[..1 + usize::from(c.flag("compute_v")?)])
}

fn normal_equations(b: &mut Builder, a: Val, rhs: Val, regulariser: Val) -> Result<Val> {
    let ((_, m, n), turned) = (matrices(b, a)?, adjoint(b, a)?);
    let (gram, rhs) = if m >= n { (b.matmul(turned, a)?, b.matmul(turned, rhs)?) } else { (b.matmul(a, turned)?, rhs) };
    let (unit, weight) = (identity(b, DType::F64, &[], m.min(n), m.min(n))?, b.reshape(regulariser, &[])?);
    let gram = b.mul(unit, weight).and_then(|ridge| b.add(gram, ridge))?;
    let lower = cholesky(b, gram, true)?;
    let (half, upper) = (solve(b, lower, rhs, Some(Triangle::Lower))?, adjoint(b, lower)?);
    let x = solve(b, upper, half, Some(Triangle::Upper))?;
    if m >= n { Ok(x) } else { b.matmul(turned, x) }
}

/// The pseudo-inverse times `rhs`. Singular values that the rounding of `dtype` could have made count as zero.
fn least_norm(b: &mut Builder, a: Val, rhs: Val, dtype: DType) -> Result<Val> {
    let ((batch, m, n), factors) = (matrices(b, a)?, svd(b, a, true, false)?);
    let (values, turned) = (b.expand(factors[0], batch.len() + 1)?, adjoint(b, factors[1])?);
    let epsilon = if dtype == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
    let greatest = b.reduce(Reducer::Max, values, &[batch.len()], true)?;
    let noise = b.with(Func::Mul, greatest, epsilon * m.min(n) as f64)?;
    let (vanishes, zero) = (b.less_equal(values, noise)?, b.like(a, 0.0)?);
    let scaled = b.matmul(turned, rhs).and_then(|projected| b.div(projected, values))?;
    let kept = b.select(vanishes, zero, scaled)?;
    b.matmul(factors[2], kept)
}
