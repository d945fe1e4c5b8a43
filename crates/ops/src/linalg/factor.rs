//! Factorisations and solvers for one row-major matrix that is not empty. They work in place and allocate nothing.

use super::field::{Field, subtract_rows};
use base::error::Result;
use runtime::CancellationToken;

/// Makes the square `a` into L, whose diagonal of ones is left out, and U. Row `i` of their product is row `order[i]`
/// of the original. Returns whether that permutation is odd. `transposed` is as large as `a`, and holds the factors'
/// columns meanwhile, so that they can be read as rows.
pub fn lu<T: Field>(
    a: &mut [T],
    order: &mut [usize],
    transposed: &mut [T],
    cancellation: &CancellationToken,
) -> Result<bool> {
    let n = order.len();
    let mut odd = false;
    order.iter_mut().enumerate().for_each(|(row, slot)| *slot = row);
    for k in 0..n {
        cancellation.check()?;
        let (done, rest) = transposed.split_at_mut(k * n);
        let column = &mut rest[..n];
        column.iter_mut().zip(a.chunks_exact(n)).for_each(|(to, row)| *to = row[k]);
        if k > 0 {
            let (upper, lower) = column.split_at_mut(k);
            subtract_rows(lower, upper, &done[k..], n);
        }
        let (mut best, mut greatest) = (k, 0.0);
        for (row, value) in column.iter().enumerate().skip(k) {
            if value.magnitude() > greatest {
                (best, greatest) = (row, value.magnitude());
            }
        }
        let (above, rest) = a.split_at_mut(k * n);
        let (row, below) = rest.split_at_mut(n);
        if best != k {
            row.swap_with_slice(&mut below[(best - k - 1) * n..][..n]);
            done.chunks_exact_mut(n).for_each(|column| column.swap(k, best));
            column.swap(k, best);
            order.swap(k, best);
            odd = !odd;
        }
        let (left, right) = row.split_at_mut(k + 1);
        if k > 0 {
            subtract_rows(right, &left[..k], &above[k + 1..], n);
        }
        left[k] = column[k];
        if left[k] != T::default() {
            column[k + 1..].iter_mut().for_each(|value| *value = *value / left[k]);
        }
        below.chunks_exact_mut(n).zip(&column[k + 1..]).for_each(|(row, &value)| row[k] = value);
    }
    Ok(odd)
}

/// The part of a square matrix that a substitution reads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Triangle {
    Lower,
    /// The lower one, with ones for its diagonal.
    UnitLower,
    Upper,
}

/// Replaces `x`, which has `n` rows, with the solution for it of a triangle of `a`.
pub fn substitute<T: Field>(
    a: &[T],
    n: usize,
    triangle: Triangle,
    x: &mut [T],
    cancellation: &CancellationToken,
) -> Result<()> {
    let width = x.len() / n;
    for step in 0..n {
        cancellation.check()?;
        let row = if triangle == Triangle::Upper { n - 1 - step } else { step };
        let weights = &a[row * n..][..n];
        let (above, rest) = x.split_at_mut(row * width);
        let (target, below) = rest.split_at_mut(width);
        let (known, solved) = if triangle == Triangle::Upper { (row + 1..n, below) } else { (0..row, above) };
        subtract_rows(target, &weights[known], solved, width);
        if triangle != Triangle::UnitLower {
            let pivot = weights[row];
            target.iter_mut().for_each(|value| *value = *value / pivot);
        }
    }
    Ok(())
}

/// Writes the lower factor of the Hermitian matrix whose lower triangle is in `a`, if that is positive definite.
pub fn cholesky<T: Field>(a: &[T], n: usize, out: &mut [T], cancellation: &CancellationToken) -> Result<bool> {
    // The upper triangle holds the factor's adjoint meanwhile, so that its columns can be read as rows.
    for k in 0..n {
        cancellation.check()?;
        let (above, rest) = out.split_at_mut(k * n);
        let (left, right) = rest[..n].split_at_mut(k);
        left.iter_mut().enumerate().for_each(|(column, value)| *value = above[column * n + k].conjugate());
        right.iter_mut().zip(k..).for_each(|(value, row)| *value = a[row * n + k].conjugate());
        subtract_rows(right, left, &above[k..], n);
        if right[0].to_f64() <= 0.0 {
            return Ok(false);
        }
        let root = T::from_f64(right[0].to_f64().sqrt());
        right[0] = root;
        right[1..].iter_mut().for_each(|value| *value = *value / root);
    }
    (0..n).for_each(|row| out[row * n + row + 1..(row + 1) * n].fill(T::default()));
    Ok(true)
}

/// Replaces `v` with the conjugated vector of the reflection that leaves nothing of it but its first element. It gives
/// the reflection's scale, and that element.
pub fn reflector<T: Field>(v: &mut [T]) -> (T, T) {
    let head = std::mem::replace(&mut v[0], T::from_f64(1.0));
    let tail = v[1..].iter().map(|x| x.magnitude().powi(2)).sum::<f64>();
    if tail <= f64::MIN_POSITIVE && head == head.conjugate() {
        return (T::default(), head);
    }
    let norm = (head.magnitude().powi(2) + tail).sqrt();
    let pivot = T::from_f64(if head.to_f64() >= 0.0 { -norm } else { norm });
    v[1..].iter_mut().for_each(|x| *x = (*x / (head - pivot)).conjugate());
    (((pivot - head) / pivot).conjugate(), pivot)
}

/// Applies the reflection `1 - scale v v*` to `rows`, which are as long as `sums` and start `stride` apart.
pub fn reflect<T: Field>(rows: &mut [T], stride: usize, v_conjugate: &[T], scale: T, sums: &mut [T]) {
    if scale == T::default() {
        return;
    }
    sums.fill(T::default());
    subtract_rows(sums, v_conjugate, rows, stride);
    for (number, value) in v_conjugate.iter().enumerate() {
        subtract_rows(&mut rows[number * stride..][..sums.len()], &[-scale * value.conjugate()], sums, 0);
    }
}

/// Makes `a`, which has `m` rows, into R by Householder reflections, and writes as many columns of Q as `q` holds.
/// `work` has room for a row and a column of `a`, a row of `q`, and a number for each reflection.
pub fn qr<T: Field>(
    a: &mut [T],
    m: usize,
    q: &mut [T],
    work: &mut [T],
    cancellation: &CancellationToken,
) -> Result<()> {
    let n = a.len() / m;
    let width = q.len() / m;
    let zero = T::default();
    let one = T::from_f64(1.0);
    let (scales, work) = work.split_at_mut(m.min(n));
    let (v, sums) = work.split_at_mut(m);
    for (k, scale) in scales.iter_mut().enumerate() {
        cancellation.check()?;
        (k..m).for_each(|row| v[row - k] = a[row * n + k]);
        (*scale, a[k * n + k]) = reflector(&mut v[..m - k]);
        // Each reflection's vector is kept where it has made zeros.
        (k + 1..m).for_each(|row| a[row * n + k] = v[row - k]);
        reflect(&mut a[k * n + k + 1..], n, &v[..m - k], *scale, &mut sums[..n - k - 1]);
    }
    q.fill(zero);
    (0..width).for_each(|k| q[k * width + k] = one);
    for (k, scale) in scales.iter().enumerate().rev() {
        cancellation.check()?;
        (k + 1..m).for_each(|row| v[row - k] = std::mem::take(&mut a[row * n + k]));
        reflect(&mut q[k * width + k..], width, &v[..m - k], scale.conjugate(), &mut sums[..width - k]);
    }
    Ok(())
}
