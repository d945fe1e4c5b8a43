//! Singular values and eigenvalues of complex matrices, by Jacobi's one-sided method: columns are rotated in pairs until
//! all are orthogonal.

use super::solvers::qr;
use super::{adjoint, batch_of, identity, matrices};
use crate::array::diagonals::set_diagonal;
use crate::math::room;
use base::error::{Result, bail};
use base::tensor::{Complex64, DType};
use ir::{Builder, Kernel, Ty, Val, Vals, calc};
use kernels::Reducer;
use runtime::CancellationToken;

/// About ten settle a large matrix.
const MOST_SWEEPS: usize = 100;

fn inner(x: &[Complex64], y: &[Complex64]) -> Complex64 {
    x.iter().zip(y).map(|(x, y)| x.conj() * y).sum()
}

/// Rotates `rows` of `width` numbers until their first `len` are orthogonal. Those are at most 1 in magnitude.
fn orthogonalise(rows: &mut [Complex64], width: usize, len: usize, cancellation: &CancellationToken) -> Result<()> {
    let count = rows.len() / width;
    for _ in 0..MOST_SWEEPS {
        let mut is_settled = true;
        for first in 0..count {
            cancellation.check()?;
            let (x, others) = rows[first * width..].split_at_mut(width);
            for y in others.chunks_exact_mut(width) {
                let (xx, yy, xy) = (inner(&x[..len], x).re, inner(&y[..len], y).re, inner(&x[..len], y));
                let is_orthogonal = xy.norm() <= len as f64 * f64::EPSILON * (xx * yy).sqrt();
                if is_orthogonal || xx.min(yy) < f64::EPSILON.powi(4) {
                    continue;
                }
                is_settled = false;
                let lean = (yy - xx) / (2.0 * xy.norm());
                let tangent = lean.signum() / (lean.abs() + lean.hypot(1.0));
                let cosine = tangent.hypot(1.0).recip();
                let sine = xy * (cosine * tangent / xy.norm());
                for (x, y) in x.iter_mut().zip(y) {
                    (*x, *y) = (*x * cosine - *y * sine.conj(), *x * sine + *y * cosine);
                }
            }
        }
        if is_settled {
            return Ok(());
        }
    }
    bail!(Failed, "the values do not converge")
}

/// The singular values of complex128 matrices that have no more columns than rows, greatest first, and V.
fn right_factors(b: &mut Builder, a: Val) -> Result<[Val; 2]> {
    let (batch, m, n) = matrices(b, a)?;
    let shape = batch_of(&batch, &[n]);
    if b.is_empty(a) {
        return Ok([b.full(DType::F64, &shape, 0.0)?, identity(b, DType::C128, &batch, n, n)?]);
    }
    let kernel = Kernel::new(move |io| {
        // Each row is a column of the matrix, and then that column of V.
        let (rows, order) = (io.scratch::<Complex64>(n * (m + n))?, io.scratch::<usize>(n)?);
        let norms = io.scratch::<f64>(n)?;
        let (values, vectors) = (io.output::<f64>()?.chunks_mut(n), io.output::<Complex64>()?.chunks_mut(n * n));
        for (a, (values, vectors)) in io.input::<Complex64>(0)?.chunks(m * n).zip(values.zip(vectors)) {
            if !a.iter().all(|x| x.is_finite()) {
                values.fill(f64::NAN);
                vectors.fill(Complex64::new(f64::NAN, f64::NAN));
                continue;
            }
            let unit = a.iter().map(|x| x.norm()).fold(f64::MIN_POSITIVE, f64::max);
            for (column, row) in rows.chunks_mut(m + n).enumerate() {
                row.iter_mut().zip(a[column..].iter().step_by(n)).for_each(|(to, x)| *to = x / unit);
                row[m..].fill(0.0.into());
                row[m + column] = 1.0.into();
                order[column] = column;
            }
            orthogonalise(rows, m + n, m, io.cancellation())?;
            norms.iter_mut().zip(rows.chunks(m + n)).for_each(|(norm, row)| *norm = inner(&row[..m], row).re.sqrt());
            order.sort_unstable_by(|&x, &y| norms[y].total_cmp(&norms[x]).then(x.cmp(&y)));
            for ((value, vector), &column) in values.iter_mut().zip(vectors.chunks_mut(n)).zip(&*order) {
                *value = norms[column] * unit;
                vector.copy_from_slice(&rows[column * (m + n) + m..][..n]);
            }
        }
        Ok(())
    });
    let scratch = room::<Complex64>(n * (m + n))? + room::<f64>(n)? * 2;
    let types = [Ty::tensor(DType::F64, &shape), Ty::tensor(DType::C128, &batch_of(&shape, &[n]))];
    let found = b.kernel(kernel.scratch(scratch), &[a], &types)?;
    Ok([found[0], b.move_axis(found[1], batch.len(), batch.len() + 1)?])
}

/// The singular values and, if `vectors`, U and V.
pub fn svd(b: &mut Builder, a: Val, vectors: bool, full: bool) -> Result<Vals> {
    let (batch, m, n) = matrices(b, a)?;
    let tall = if m < n { adjoint(b, a)? } else { a };
    let [values, right] = right_factors(b, tall)?;
    if !vectors {
        return Ok([values][..].into());
    }
    // The columns of this product are orthogonal, so its R is diagonal, and its Q is U but for the phases of R.
    let scaled = b.matmul(tall, right)?;
    let factors = qr(b, scaled, full)?;
    let (axis, short) = (batch.len(), m.min(n));
    let square = b.slice(factors[1], axis, 0, short)?;
    let unit = identity(b, DType::C128, &[], short, short)?;
    let diagonal = b.mul(square, unit)?;
    let diagonal = b.reduce(Reducer::Sum, diagonal, &[axis], true)?;
    let phases = calc!(b, Select(Equal(diagonal, 0.0), 1.0, Sign(diagonal)))?;
    // V takes the phases, because U may have more columns than there are values.
    let phases = b.conj(phases)?;
    let (left, right) = (factors[0], b.mul(right, phases)?);
    Ok(if m < n { [values, right, left] } else { [values, left, right] }[..].into())
}

/// The eigenvalues, least first, and the vectors of the Hermitian matrices whose lower triangles are in `a`.
pub fn eigen(b: &mut Builder, a: Val) -> Result<Vals> {
    let (batch, n, _) = matrices(b, a)?;
    let axis = batch.len();
    let places = base::limits::collect((0..n).map(|place| place as i64))?;
    let (rows, columns) = (b.array(&[n, 1], &places)?, b.array(&[n], &places)?);
    let mirrored = adjoint(b, a)?;
    let [re, im] = calc!(b, Select(Less(rows, columns), mirrored, a)).and_then(|whole| b.parts(whole))?;
    let zero = b.like(im, 0.0)?;
    let im = set_diagonal(b, im, 0, zero)?;
    // No eigenvalue is past this bound, so those of `bound - a` are its singular values.
    let sizes = b.hypot(re, im)?;
    let sums = b.reduce(Reducer::Sum, sizes, &[axis + 1], false)?;
    let bound = b.reduce(Reducer::Max, sums, &[axis], true)?;
    let unit = identity(b, DType::F64, &[], n, n)?;
    let each = b.expand(bound, axis)?;
    let (re, im) = (calc!(b, Sub(Mul(each, unit), re))?, calc!(b, Neg(im))?);
    let shifted = b.complex(re, im)?;
    let [values, vectors] = right_factors(b, shifted)?;
    Ok([b.sub(bound, values)?, vectors][..].into())
}
