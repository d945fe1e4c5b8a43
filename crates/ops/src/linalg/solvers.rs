//! The ops that rest on triangular factors.

use super::factor::{self, Triangle};
use super::field::Field;
use super::{adjoint, batch_of, field_kernel, identity, matrices, run, squares};
use crate::{Call, OpDef, multi, op};
use base::error::{Result, ensure};
use base::tensor::DType;
use ir::{Builder, Kernel, Size, Val, Vals};
use runtime::Io;

pub const OPS: &[OpDef] = &[
    op("MatrixInverse(input: T) -> (output: T) {adjoint=false}", |b, c| {
        let a = operand(b, c)?;
        let n = squares(b, c[0])?.1;
        let unit = identity(b, b.dtype(a), &[], n, n)?;
        solve(b, a, unit, None)
    }),
    op("MatrixSolve(matrix: T, rhs: T) -> (output: T) {adjoint=false}", |b, c| {
        operand(b, c).and_then(|a| solve(b, a, c[1], None))
    }),
    op("MatrixTriangularSolve(matrix: T, rhs: T) -> (output: T) {lower=true, adjoint=false}", |b, c| {
        let triangle = if c.flag("lower")? == c.flag("adjoint")? { Triangle::Upper } else { Triangle::Lower };
        operand(b, c).and_then(|a| solve(b, a, c[1], Some(triangle)))
    }),
    op("MatrixDeterminant(input: T) -> (output: T)", |b, c| Ok(determinant(b, c[0], false)?[0])),
    multi("LogMatrixDeterminant(input: T) -> (sign: T, log_abs_determinant: T)", |b, c| determinant(b, c[0], true)),
    op("Cholesky(input: T) -> (output: T)", |b, c| cholesky(b, c[0], false)),
    multi("Lu(input: T) -> (lu: T, p: output_idx_type) {output_idx_type=int32}", lu),
    multi("Qr(input: T) -> (q: T, r: T) {full_matrices=false}", |b, c| qr(b, c[0], c.flag("full_matrices")?)),
];

/// The first input, or its adjoint if the node asks for that.
fn operand(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    if c.flag("adjoint")? { adjoint(b, c[0]) } else { Ok(c[0]) }
}

/// The matrices of `len` elements in a batch; none if they are empty.
fn each<T>(batch: &[T], len: usize) -> impl Iterator<Item = &[T]> {
    batch.chunks(len.max(1))
}

fn each_mut<T>(batch: &mut [T], len: usize) -> impl Iterator<Item = &mut [T]> {
    batch.chunks_mut(len.max(1))
}

fn ensure_invertible<T: Field>(factors: &[T], n: usize) -> Result<()> {
    ensure!((0..n).all(|k| factors[k * n + k] != T::default()), Failed, "the matrix is not invertible");
    Ok(())
}

/// The `x` for which `a x = rhs`, where `a` is whole or only a triangle of it counts. The batches broadcast.
pub(super) fn solve(b: &mut Builder, a: Val, rhs: Val, triangle: Option<Triangle>) -> Result<Val> {
    let (left, n) = squares(b, a)?;
    let (right, rows, width) = matrices(b, rhs)?;
    ensure!(rows == n, Shape, "the matrix and the right side differ in rows");
    let batch = ir::broadcast_sizes(&left, &right)?;
    let dtype = b.dtype(a);
    let shape = batch_of(&batch, &[n, width]);
    // A lone matrix on either side is read again for each of the other's, so it is not copied.
    let mut spread = |x: Val, own: &[Size], columns: usize| match ir::product(own) {
        Size::ONE => Ok(x),
        _ => b.broadcast(x, &batch_of(&batch, &[n, columns])),
    };
    let inputs = [spread(a, &left, n)?, spread(rhs, &right, width)?];
    let (kernel, scratch) = match triangle {
        Some(triangle) => (field_kernel!(dtype, solve_triangles(n, width, triangle)), 0),
        None => (field_kernel!(dtype, solve_wholes(n, width)), n * (2 * n + 1)),
    };
    Ok(run(b, kernel, scratch, &inputs, &[(dtype, shape)])?[0])
}

/// A matrix and a right side, with the output for them.
type System<'a, T> = ((&'a [T], &'a [T]), &'a mut [T]);

fn systems<'a, T: Field>(
    io: &mut Io<'a>,
    n: usize,
    width: usize,
) -> Result<impl Iterator<Item = System<'a, T>> + use<'a, T>> {
    let (a, rhs) = (io.input::<T>(0)?.chunks((n * n).max(1)), io.input::<T>(1)?.chunks((n * width).max(1)));
    Ok(a.cycle().zip(rhs.cycle()).zip(each_mut(io.output()?, n * width)))
}

fn solve_triangles<T: Field>(io: &mut Io<'_>, n: usize, width: usize, triangle: Triangle) -> Result<()> {
    for ((a, rhs), x) in systems::<T>(io, n, width)? {
        x.copy_from_slice(rhs);
        factor::substitute(a, n, triangle, x, io.cancellation())?;
    }
    Ok(())
}

fn solve_wholes<T: Field>(io: &mut Io<'_>, n: usize, width: usize) -> Result<()> {
    let factors = io.scratch(n * n)?;
    let order = io.scratch(n)?;
    let transposed = io.scratch(n * n)?;
    for ((a, rhs), x) in systems::<T>(io, n, width)? {
        factors.copy_from_slice(a);
        factor::lu(factors, order, transposed, io.cancellation())?;
        ensure_invertible(factors, n)?;
        for (row, &from) in order.iter().enumerate() {
            x[row * width..][..width].copy_from_slice(&rhs[from * width..][..width]);
        }
        factor::substitute(factors, n, Triangle::UnitLower, x, io.cancellation())?;
        factor::substitute(factors, n, Triangle::Upper, x, io.cancellation())?;
    }
    Ok(())
}

/// The determinants; or, if `split`, their signs and the logarithms of their magnitudes.
pub fn determinant(b: &mut Builder, a: Val, split: bool) -> Result<Vals> {
    let (batch, n) = squares(b, a)?;
    let dtype = b.dtype(a);
    let outputs = vec![(dtype, batch); 1 + usize::from(split)];
    run(b, field_kernel!(dtype, determinants(n, split)), n * (2 * n + 1), &[a], &outputs)
}

fn determinants<T: Field>(io: &mut Io<'_>, n: usize, split: bool) -> Result<()> {
    let a = io.input::<T>(0)?;
    let out = io.output::<T>()?;
    let factors = io.scratch(n * n)?;
    let order = io.scratch(n)?;
    let transposed = io.scratch(n * n)?;
    let logarithms = if split { io.output::<T>()? } else { &mut [] };
    for (number, out) in out.iter_mut().enumerate() {
        factors.copy_from_slice(&a[number * n * n..][..n * n]);
        let is_odd = factor::lu(factors, order, transposed, io.cancellation())?;
        let parity = T::from_f64(if is_odd { -1.0 } else { 1.0 });
        let pivots = (0..n).map(|k| factors[k * n + k]);
        *out = pivots.clone().fold(parity, |product, pivot| product * pivot);
        // A product that has left the range of `T` on the way may still end within it.
        if split || !(out.magnitude() as f32).is_normal() {
            let logarithm: f64 = pivots.clone().map(|pivot| pivot.magnitude().ln()).sum();
            let phase = |pivot: T| if pivot == T::default() { pivot } else { pivot / T::from_f64(pivot.magnitude()) };
            *out = pivots.fold(parity, |sign, pivot| sign * phase(pivot));
            match logarithms.get_mut(number) {
                Some(slot) => *slot = T::from_f64(logarithm),
                None => *out = *out * T::from_f64(logarithm.exp()),
            }
        }
    }
    Ok(())
}

/// The lower factors. A matrix that is not positive definite is an error if `strict`, and otherwise gives NaNs.
pub(super) fn cholesky(b: &mut Builder, a: Val, strict: bool) -> Result<Val> {
    let n = squares(b, a)?.1;
    let dtype = b.dtype(a);
    Ok(run(b, field_kernel!(dtype, cholesky_factors(n, strict)), 0, &[a], &[(dtype, b.sizes(a))])?[0])
}

fn cholesky_factors<T: Field>(io: &mut Io<'_>, n: usize, strict: bool) -> Result<()> {
    for (a, out) in each(io.input::<T>(0)?, n * n).zip(each_mut(io.output()?, n * n)) {
        let is_definite = factor::cholesky(a, n, out, io.cancellation())?;
        if !is_definite {
            ensure!(!strict, Failed, "the matrix does not have full rank; set l2_regularizer, or fast=false");
            out.fill(T::default());
            (0..n).for_each(|row| out[row * n..][..=row].fill(T::from_f64(f64::NAN)));
        }
    }
    Ok(())
}

fn lu(b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
    let (batch, n) = squares(b, c[0])?;
    let dtype = b.dtype(c[0]);
    let outputs = [(dtype, b.sizes(c[0])), (DType::I64, batch_of(&batch, &[n]))];
    let mut results = run(b, field_kernel!(dtype, lu_factors(n)), n * (n + 1), &[c[0]], &outputs)?;
    results[1] = b.cast(results[1], c.dtype("output_idx_type")?)?;
    Ok(results)
}

fn lu_factors<T: Field>(io: &mut Io<'_>, n: usize) -> Result<()> {
    let all = io.output::<T>()?;
    let orders = io.output::<i64>()?;
    let order = io.scratch(n)?;
    let transposed = io.scratch(n * n)?;
    all.copy_from_slice(io.input(0)?);
    for (factors, out) in each_mut(all, n * n).zip(each_mut(orders, n)) {
        factor::lu(factors, order, transposed, io.cancellation())?;
        ensure_invertible(factors, n)?;
        out.iter_mut().zip(&*order).for_each(|(out, &row)| *out = row as i64);
    }
    Ok(())
}

/// Q and R, where Q is square if `full`.
pub(super) fn qr(b: &mut Builder, a: Val, full: bool) -> Result<Vals> {
    let (batch, m, n) = matrices(b, a)?;
    let dtype = b.dtype(a);
    let inner = if full { m } else { m.min(n) };
    let outputs = [(dtype, batch_of(&batch, &[m, inner])), (dtype, batch_of(&batch, &[inner, n]))];
    if b.is_empty(a) {
        return Ok([identity(b, dtype, &batch, m, inner)?, b.full(dtype, &outputs[1].1, 0.0)?][..].into());
    }
    run(b, field_kernel!(dtype, qr_factors(m, n, inner)), m * n + 2 * (m + n), &[a], &outputs)
}

fn qr_factors<T: Field>(io: &mut Io<'_>, m: usize, n: usize, inner: usize) -> Result<()> {
    let qs = io.output::<T>()?;
    let rs = io.output::<T>()?;
    let factors = io.scratch(m * n)?;
    let work = io.scratch(2 * (m + n))?;
    for (a, (q, r)) in each(io.input(0)?, m * n).zip(each_mut(qs, m * inner).zip(each_mut(rs, inner * n))) {
        factors.copy_from_slice(a);
        factor::qr(factors, m, q, work, io.cancellation())?;
        r.copy_from_slice(&factors[..inner * n]);
    }
    Ok(())
}
