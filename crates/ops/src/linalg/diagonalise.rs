//! Singular values and eigenvalues of one real row-major matrix that is not empty. Reflections leave two or three
//! diagonals, and QR steps with implicit shifts then wear away all but the main one.
//!
//! Vectors are rows here, so that every inner loop runs along memory.

use super::factor::{reflect, reflector};
use super::field::subtract_rows;
use base::error::{Result, bail};
use kernels::{dot, vectorised};
use runtime::CancellationToken;

/// In a matrix whose greatest element is about one, what is below this changes no digit of any result.
const NEGLIGIBLE: f64 = f64::EPSILON * f64::EPSILON;

/// Two or three steps settle a value.
const MOST_STEPS_A_VALUE: usize = 40;

/// The numbers of working memory that [`singular`] and [`eigen`] need for a matrix of this size.
pub fn work_len(rows: usize, columns: usize) -> usize {
    rows * (columns + rows + 3) + 2 * columns
}

/// Writes the singular values of `a`, which has no more rows than columns, greatest first. `left` and `right` get the
/// vectors, unless they are empty. `right` may have room for more, up to a whole basis.
pub fn singular(
    a: &[f64],
    values: &mut [f64],
    [left, right]: [&mut [f64]; 2],
    work: &mut [f64],
    cancellation: &CancellationToken,
) -> Result<()> {
    let (m, n) = (values.len(), a.len() / values.len());
    let (rows, work) = work.split_at_mut(m * n);
    let (columns, work) = work.split_at_mut(m * m);
    let (row_scales, work) = work.split_at_mut(m);
    let (column_scales, work) = work.split_at_mut(m);
    let (beside, sums) = work.split_at_mut(m - 1);
    rows.copy_from_slice(a);
    let Some(unit) = normalise(rows) else {
        [values, left, right].into_iter().for_each(|output| output.fill(f64::NAN));
        return Ok(());
    };
    for k in 0..m {
        cancellation.check()?;
        let (row, below) = rows[k * n..].split_at_mut(n);
        (row_scales[k], values[k]) = flushed_reflector(&mut row[k..]);
        reflect_each(below, n, &row[k..], row_scales[k]);
        if k + 1 < m {
            let column = &mut columns[k * m..][k + 1..m];
            column.iter_mut().zip(below.chunks_exact(n)).for_each(|(to, row)| *to = row[k]);
            (column_scales[k], beside[k]) = flushed_reflector(column);
            reflect(&mut below[k + 1..], n, column, column_scales[k], &mut sums[..n - k - 1]);
        }
    }
    let (mut left, mut right) = (Basis::new(left, m, m), Basis::new(right, n, m));
    settle(values, beside, cancellation, |d, e, first| bidiagonal_step(d, e, first, &mut left, &mut right))?;
    for (k, value) in values.iter_mut().enumerate() {
        if value.is_sign_negative() {
            left.rows.iter_mut().skip(k * m).take(m).for_each(|x| *x = -*x);
        }
        *value = value.abs() * unit;
    }
    sort(values, |a, b| a > b, &mut [&mut left, &mut right]);
    left.undo(columns, 1, &column_scales[..m - 1], cancellation)?;
    right.undo(rows, 0, row_scales, cancellation)
}

/// Writes the eigenvalues of the symmetric matrix whose lower triangle is in `a`, least first, and the vectors unless
/// `vectors` is empty.
pub fn eigen(
    a: &[f64],
    values: &mut [f64],
    vectors: &mut [f64],
    work: &mut [f64],
    cancellation: &CancellationToken,
) -> Result<()> {
    let n = values.len();
    let (rows, work) = work.split_at_mut(n * n);
    let (scales, work) = work.split_at_mut(n - 1);
    let (beside, pair) = work.split_at_mut(n - 1);
    for (i, row) in rows.chunks_exact_mut(n).enumerate() {
        row.iter_mut().enumerate().for_each(|(j, to)| *to = a[i.max(j) * n + i.min(j)]);
    }
    let Some(unit) = normalise(rows) else {
        [values, vectors].into_iter().for_each(|output| output.fill(f64::NAN));
        return Ok(());
    };
    for k in 0..n - 1 {
        cancellation.check()?;
        let (row, below) = rows[k * n..].split_at_mut(n);
        (scales[k], beside[k]) = flushed_reflector(&mut row[k + 1..]);
        reflect_both_sides(&mut below[k + 1..], n, &row[k + 1..], scales[k], pair);
    }
    values.iter_mut().enumerate().for_each(|(k, value)| *value = rows[k * n + k]);
    let mut basis = Basis::new(vectors, n, n);
    settle(values, beside, cancellation, |d, e, first| tridiagonal_step(d, e, first, &mut basis))?;
    values.iter_mut().for_each(|value| *value *= unit);
    sort(values, |a, b| a < b, &mut [&mut basis]);
    basis.undo(rows, 1, scales, cancellation)
}

/// Divides by the power of two that brings the greatest element near one, so that no square overflows, and gives that
/// power. It gives nothing if an element is not finite.
fn normalise(a: &mut [f64]) -> Option<f64> {
    let exponent = a.iter().fold(0, |most, x| most.max(x.to_bits() & f64::INFINITY.to_bits()));
    let unit = Some(f64::from_bits(exponent)).filter(|unit| unit.is_finite())?.clamp(1e-300, 1e300);
    let unit = f64::from_bits(unit.to_bits() & f64::INFINITY.to_bits());
    a.iter_mut().for_each(|x| *x *= unit.recip());
    Some(unit)
}

/// As [`reflector`], without the elements whose squares might underflow, which would leave it not quite orthogonal.
fn flushed_reflector(v: &mut [f64]) -> (f64, f64) {
    v[1..].iter_mut().for_each(|x| *x = if x.abs() < 1e-140 { 0.0 } else { *x });
    reflector(v)
}

/// Applies the reflection `1 - scale v v'` to the end of each row.
fn reflect_each(rows: &mut [f64], width: usize, v: &[f64], scale: f64) {
    /// The rows whose products are found together, so that none waits for its own.
    const GROUP: usize = 8;
    let start = width - v.len();
    for group in rows.chunks_mut(GROUP * width) {
        let mut weights = [0.0; GROUP];
        for (weight, row) in weights.iter_mut().zip(group.chunks_exact(width)) {
            *weight = scale * dot(&row[start..], v);
        }
        for (&weight, row) in weights.iter().zip(group.chunks_exact_mut(width)) {
            subtract_rows(&mut row[start..], &[weight], v, 0);
        }
    }
}

/// Applies the reflection `1 - scale v v'` on both sides of a symmetric matrix whose rows start `stride` apart, which
/// is to subtract `v w' + w v'` for some `w`. `pair` has room for both.
fn reflect_both_sides(a: &mut [f64], stride: usize, v: &[f64], scale: f64, pair: &mut [f64]) {
    let len = v.len();
    let (w, copy) = pair[..2 * len].split_at_mut(len);
    copy.copy_from_slice(v);
    w.fill(0.0);
    subtract_rows(w, v, a, stride);
    let along = 0.5 * scale * dot(w, v);
    w.iter_mut().zip(v).for_each(|(w, v)| *w = scale * (along * v - *w));
    for (i, row) in a.chunks_mut(stride).enumerate() {
        subtract_rows(&mut row[..len], &[v[i], pair[i]], pair, len);
    }
}

/// A rotation in the plane of two coordinates.
#[derive(Clone, Copy)]
struct Givens {
    cosine: f64,
    sine: f64,
}

impl Givens {
    /// The rotation that makes `(x, y)` into `(length, 0)`, and that length.
    #[inline]
    fn onto_first(x: f64, y: f64) -> (Self, f64) {
        let square = x * x + y * y;
        let length = if square > 1e-280 { square.sqrt() } else { x.hypot(y) };
        let (cosine, sine) = if length > 1e-290 { (x / length, y / length) } else { (1.0, 0.0) };
        (Self { cosine, sine }, length)
    }

    #[inline(always)]
    fn apply(self, x: f64, y: f64) -> (f64, f64) {
        (self.cosine * x + self.sine * y, self.cosine * y - self.sine * x)
    }
}

/// Orthonormal rows that follow what is done to a matrix. There are none if no vectors are wanted.
struct Basis<'a> {
    rows: &'a mut [f64],
    width: usize,
    /// The first columns, to which rotations are confined until the reflections are undone.
    used: usize,
}

impl<'a> Basis<'a> {
    fn new(rows: &'a mut [f64], width: usize, used: usize) -> Self {
        rows.fill(0.0);
        rows.iter_mut().step_by(width + 1).for_each(|x| *x = 1.0);
        Self { rows, width, used }
    }

    fn pair(&mut self, i: usize, j: usize) -> Option<[&mut [f64]; 2]> {
        self.rows.get_disjoint_mut([i, j].map(|row| row * self.width..row * self.width + self.used)).ok()
    }

    #[inline]
    fn rotate(&mut self, i: usize, j: usize, rotation: Givens) {
        if let Some([first, second]) = self.pair(i, j) {
            rotate_rows(first, second, rotation);
        }
    }

    /// Applies reflections from the last to the first. The vector of number `k` is in row `k` of `vectors`, from
    /// column `k + offset` on.
    fn undo(&mut self, vectors: &[f64], offset: usize, scales: &[f64], cancellation: &CancellationToken) -> Result<()> {
        /// The numbers that stay in the first-level cache while the reflections pass over them.
        const BAND: usize = 2048;
        let width = self.width;
        for band in self.rows.chunks_mut(BAND.next_multiple_of(width)) {
            for (k, &scale) in scales.iter().enumerate().rev() {
                cancellation.check()?;
                reflect_each(band, width, &vectors[k * width..][k + offset..width], scale);
            }
        }
        Ok(())
    }
}

fn rotate_rows(first: &mut [f64], second: &mut [f64], rotation: Givens) {
    vectorised(
        #[inline(always)]
        || {
            for i in 0..first.len().min(second.len()) {
                (first[i], second[i]) = rotation.apply(first[i], second[i]);
            }
        },
    );
}

/// Calls `step` until all that is `beside` the `diagonal` is negligible. It gets the last block in which none of that
/// is, and the block's first row.
fn settle(
    diagonal: &mut [f64],
    beside: &mut [f64],
    cancellation: &CancellationToken,
    mut step: impl FnMut(&mut [f64], &mut [f64], usize),
) -> Result<()> {
    let mut last = beside.len();
    for _ in 0..MOST_STEPS_A_VALUE * diagonal.len() {
        cancellation.check()?;
        let couples = |k: usize| {
            beside[k].abs() > NEGLIGIBLE.max(0.5 * f64::EPSILON * (diagonal[k].abs() + diagonal[k + 1].abs()))
        };
        let Some(coupled) = (0..last).rfind(|&k| couples(k)) else { return Ok(()) };
        let first = (0..coupled).rfind(|&k| !couples(k)).map_or(0, |k| k + 1);
        if first > 0 {
            beside[first - 1] = 0.0;
        }
        last = coupled + 1;
        step(&mut diagonal[first..=last], &mut beside[first..last], first);
    }
    bail!(Failed, "the decomposition did not converge")
}

/// Wilkinson's shift: the eigenvalue of `[[a, b], [b, c]]` that is nearer to `c`. `b` is not zero.
fn shift(a: f64, b: f64, c: f64) -> f64 {
    let half = 0.5 * (a - c);
    c - b * b / (half + (half * half + b * b).sqrt().copysign(half))
}

/// A QR step on the symmetric matrix with diagonal `d` and `e` beside it. The first rotation makes a bulge, which the
/// others chase off the end.
fn tridiagonal_step(d: &mut [f64], e: &mut [f64], first: usize, basis: &mut Basis<'_>) {
    let last = e.len();
    let (mut x, mut bulge) = (d[0] - shift(d[last - 1], e[last - 1], d[last]), e[0]);
    for k in 0..last {
        let (rotation, length) = Givens::onto_first(x, bulge);
        if k > 0 {
            e[k - 1] = length;
        }
        let (left, right) = (rotation.apply(d[k], e[k]), rotation.apply(e[k], d[k + 1]));
        (d[k], x) = rotation.apply(left.0, right.0);
        (e[k], d[k + 1]) = (x, rotation.apply(left.1, right.1).1);
        if k + 1 < last {
            (bulge, e[k + 1]) = (rotation.sine * e[k + 1], rotation.cosine * e[k + 1]);
        }
        basis.rotate(first + k, first + k + 1, rotation);
    }
}

/// Golub and Kahan's step on the matrix with diagonal `d` and `e` below it: a QR step on its product with its
/// transpose, which is never formed.
fn bidiagonal_step<'a>(d: &mut [f64], e: &mut [f64], first: usize, left: &mut Basis<'a>, right: &mut Basis<'a>) {
    let last = e.len();
    let noise = f64::EPSILON * d.iter().chain(&*e).fold(0.0, |most, x| if x.abs() > most { x.abs() } else { most });
    // A zero on the diagonal would stop the bulge. Clearing its column or its row splits the block instead.
    if let Some(zero) = d.iter().position(|x| x.abs() <= noise) {
        d[zero] = 0.0;
        let (basis, count) = if zero < last { (right, last - zero) } else { (left, last) };
        let mut stray = std::mem::take(&mut e[zero.min(last - 1)]);
        for distance in 1..=count {
            let k = if zero < last { zero + distance } else { zero - distance };
            let rotation;
            (rotation, d[k]) = Givens::onto_first(d[k], stray);
            if distance < count {
                let next = &mut e[if zero < last { k } else { k - 1 }];
                (*next, stray) = rotation.apply(*next, 0.0);
            }
            basis.rotate(first + k, first + zero, rotation);
        }
        return;
    }
    let square = |k: usize| d[k] * d[k] + if k > 0 { e[k - 1] * e[k - 1] } else { 0.0 };
    let (mut x, mut bulge) =
        (square(0) - shift(square(last - 1), d[last - 1] * e[last - 1], square(last)), d[0] * e[0]);
    for k in 0..last {
        let (rotation, length) = Givens::onto_first(x, bulge);
        if k > 0 {
            e[k - 1] = length;
        }
        let (pivot, below) = rotation.apply(d[k], e[k]);
        let (above, next) = (rotation.sine * d[k + 1], rotation.cosine * d[k + 1]);
        left.rotate(first + k, first + k + 1, rotation);

        let (rotation, length) = Givens::onto_first(pivot, above);
        (x, d[k + 1]) = rotation.apply(below, next);
        (d[k], e[k]) = (length, x);
        if k + 1 < last {
            (bulge, e[k + 1]) = (rotation.sine * e[k + 1], rotation.cosine * e[k + 1]);
        }
        right.rotate(first + k, first + k + 1, rotation);
    }
}

/// Puts the values in order, and the rows of each basis with them.
fn sort(values: &mut [f64], precedes: fn(f64, f64) -> bool, bases: &mut [&mut Basis<'_>]) {
    for i in 0..values.len() {
        let best = (i..values.len()).fold(i, |best, j| if precedes(values[j], values[best]) { j } else { best });
        values.swap(i, best);
        for [first, second] in bases.iter_mut().filter_map(|basis| basis.pair(i, best)) {
            first.swap_with_slice(second);
        }
    }
}
