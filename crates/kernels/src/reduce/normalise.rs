//! Softmax and layer normalisation of rows, each as one step whose passes stay in the nearest cache.

use fearless_simd::prelude::*;

use super::vectors::{Position, Sum, VectorLine};
use crate::elementwise::Lanes;
use crate::math::{exp, log};
use crate::simd::{Float, Isa, Routine, Vector, lanes, lanes_of, require_float, routine};
use base::error::Result;
use runtime::{BoxedStep, Frame, Loc, Operand, Split, Step, Target};

/// The bytes of the rows that go through each pass together. They hide each other's waits.
const GROUP_BYTES: usize = 8 << 10;

/// The elements of a task.
const TASK: usize = 1 << 14;

/// What is made of a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Normalisation {
    Softmax,
    LogSoftmax,
    /// The row, less its mean if it `centres`, over the root of its mean square plus epsilon. If it `scales` it is
    /// multiplied by the next input, and if it `shifts` the last is added.
    Standard {
        centres: bool,
        /// The bits of a float64.
        epsilon: u64,
        scales: bool,
        shifts: bool,
    },
}

/// Writes the normalised rows of the first input, which the dense `out` may be. Each input is `[rows, n]`, with
/// neighbouring columns.
pub fn normalise(target: Target, kind: Normalisation, inputs: &[Operand], out: &Operand) -> Result<BoxedStep> {
    require_float(out.dtype)?;
    let x = &inputs[0];
    let n = x.layout.shape[1];
    let rows = if n == 0 { 0 } else { x.layout.shape[0] };
    let size = out.dtype.size();
    let input = |operand: &Operand| (operand.loc, operand.layout.strides[0] * size as isize);
    let group = (GROUP_BYTES / (n * size).max(1)).clamp(1, lanes_of(target.level, out.dtype));
    let task_rows = (TASK / n.max(1)).max(1).next_multiple_of(group);
    let threads = Split::threads_for(target, rows * n);
    let task_rows = if threads > 1 { task_rows.min(rows.div_ceil(2 * threads)) } else { task_rows };
    Ok(target.memory.boxed(Normalise {
        routine: routine::<RowGroup>(target.level, out.dtype),
        kind,
        operands: [
            input(x),
            input(inputs.get(1).unwrap_or(x)),
            input(&inputs[inputs.len() - 1]),
            (out.loc, (n * size) as isize),
        ],
        rows,
        n,
        group,
        task_rows,
        split: Split::new(rows.div_ceil(task_rows), threads, 0),
    }))
}

struct Normalise {
    routine: unsafe fn(&RowGroup),
    kind: Normalisation,
    /// The input, the scale, the shift and the output, each with the bytes from row to row.
    operands: [(Loc, isize); 4],
    rows: usize,
    n: usize,
    group: usize,
    task_rows: usize,
    split: Split,
}

impl Step for Normalise {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        let slots = &frame.slots[..];
        self.split.each(frame, |task, _| {
            let end = self.rows.min((task + 1) * self.task_rows);
            let mut top = task * self.task_rows;
            while top < end {
                let operands = self.operands.map(|(loc, pitch)| {
                    let address = slots[loc.slot].wrapping_add(loc.plus(top as isize * pitch).offset);
                    Rows { first: std::ptr::with_exposed_provenance_mut(address), pitch }
                });
                let count = self.group.min(end - top);
                // SAFETY: these are rows of the operands, which are valid by the contract of `Step::run`. Tasks have
                // different rows.
                unsafe { (self.routine)(&RowGroup { kind: self.kind, operands, count, n: self.n }) };
                top += count;
            }
        })
    }
}

#[derive(Clone, Copy)]
struct Rows {
    first: *mut u8,
    pitch: isize,
}

impl Rows {
    #[inline(always)]
    fn row<T>(self, number: usize) -> *mut T {
        self.first.wrapping_offset(number as isize * self.pitch).cast()
    }
}

/// No more rows than a vector has lanes, so that one holds a statistic of each.
struct RowGroup {
    kind: Normalisation,
    operands: [Rows; 4],
    count: usize,
    n: usize,
}

impl RowGroup {
    /// # Safety
    /// The operands have the rows.
    #[inline(always)]
    unsafe fn softmax<S: Isa, T: Float>(&self, simd: S, line: &VectorLine<S, T>) {
        let [x, _, _, out] = self.operands;
        let is_log = self.kind == Normalisation::LogSoftmax;
        let mut greatest = simd.splat(T::default());
        let mut totals = simd.splat(T::from(1u8));
        // SAFETY: the line stays within each row, which is valid by this function's contract.
        unsafe {
            for row in 0..self.count {
                greatest[row] = line.fold::<Position<true>>(x.row(row));
            }
            for row in 0..self.count {
                let shift = simd.splat(greatest[row]);
                let (from, to) = (x.row(row), out.row(row));
                let mut sum = simd.splat(T::default());
                let mut total = sum;
                line.each(
                    #[inline(always)]
                    |piece| {
                        let shifted = piece.load(from) - shift;
                        let weights = exp(Lanes::<S, _>::new(shifted)).vector;
                        piece.store(to, if is_log { shifted } else { weights });
                        sum += piece.or(weights, T::default());
                        if piece.ends_run() {
                            total += std::mem::replace(&mut sum, simd.splat(T::default()));
                        }
                    },
                );
                totals[row] = (total + sum).reduce_sum();
            }
            let one = simd.splat(T::from(1u8));
            let (factors, shifts) = if is_log {
                (one, -log(Lanes::<S, _>::new(totals)).vector)
            } else {
                (one / totals, simd.splat(T::default()))
            };
            for row in 0..self.count {
                let (factor, shift) = (simd.splat(factors[row]), simd.splat(shifts[row]));
                let to = out.row(row);
                line.each(
                    #[inline(always)]
                    |piece| piece.store(to, piece.load(to).mul_add(factor, shift)),
                );
            }
        }
    }
}

impl Routine for RowGroup {
    type Args = Self;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, group: &Self) {
        let &Self { kind, operands: [x, scale, shift, out], count, n } = group;
        debug_assert!(count <= lanes::<S, T>());
        let line = VectorLine::<S, T>::new(simd, n);
        // SAFETY: `Normalise::run` passes rows of the operands, and the line stays within each.
        unsafe {
            let Normalisation::Standard { centres, epsilon, scales, shifts } = kind else {
                return group.softmax(simd, &line);
            };
            let len = simd.splat(T::from_f64(n as f64));
            let mut means: Vector<S, T> = simd.splat(T::default());
            let mut squares = len;
            if centres {
                for row in 0..count {
                    means[row] = line.fold::<Sum>(x.row(row));
                }
                means /= len;
            }
            for row in 0..count {
                let mean = simd.splat(means[row]);
                squares[row] = line.fold_mapped::<Sum>(
                    x.row(row),
                    #[inline(always)]
                    |value| (value - mean) * (value - mean),
                );
            }
            let inverses = simd.splat(T::from(1u8)) / (squares / len + T::from_f64(f64::from_bits(epsilon))).sqrt();
            for row in 0..count {
                let (mean, inverse) = (simd.splat(means[row]), simd.splat(inverses[row]));
                let [from, scale, shift, to] = [x.row(row), scale.row(row), shift.row(row), out.row(row)];
                line.each(
                    #[inline(always)]
                    |piece| {
                        let mut value = (piece.load(from) - mean) * inverse;
                        if scales {
                            value *= piece.load(scale);
                        }
                        if shifts {
                            value += piece.load(shift);
                        }
                        piece.store(to, value);
                    },
                );
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sample::{Sample, run, same, targets};
    use base::tensor::DType;

    fn reference(kind: Normalisation, row: &[f64], scale: &[f64], shift: &[f64]) -> Vec<f64> {
        let n = row.len() as f64;
        let greatest = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let total: f64 = row.iter().map(|x| (x - greatest).exp()).sum();
        let mean = match kind {
            Normalisation::Standard { centres: true, .. } => row.iter().sum::<f64>() / n,
            _ => 0.0,
        };
        let variance = row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / n;
        let element = |at: usize| match kind {
            Normalisation::Softmax => (row[at] - greatest).exp() / total,
            Normalisation::LogSoftmax => row[at] - greatest - total.ln(),
            Normalisation::Standard { epsilon, scales, shifts, .. } => {
                let standard = (row[at] - mean) / (variance + f64::from_bits(epsilon)).sqrt();
                standard * if scales { scale[at] } else { 1.0 } + if shifts { shift[at] } else { 0.0 }
            }
        };
        (0..row.len()).map(element).collect()
    }

    #[test]
    fn rows_of_any_length_follow_the_definitions() {
        let mut rng = fastrand::Rng::with_seed(1);
        for case in 0..300 {
            let (scales, shifts) = (rng.bool(), rng.bool());
            let standard = Normalisation::Standard { centres: rng.bool(), epsilon: 1e-3f64.to_bits(), scales, shifts };
            let kind = [Normalisation::Softmax, Normalisation::LogSoftmax, standard][case % 3];
            let dtype = if rng.u8(..4) == 0 { DType::F64 } else { DType::F32 };
            let [rows, n] = if case < 6 { [2, 70_001] } else { [rng.usize(1..40), rng.usize(1..200)] };
            let special = rng.choice([0.0, 0.0, f64::NAN, f64::NEG_INFINITY]).filter(|_| case >= 6).unwrap_or(0.0);
            let mut sample = |pitch: usize| {
                let layout = [(rows, pitch as isize), (n, 1)].into_iter().collect();
                Sample::new(dtype, layout, false, || if rng.u8(..) == 0 { special } else { rng.f64() * 8.0 })
            };
            let [x, scale, shift] = [sample(n + case % 2), sample(0), sample(n)];
            let inputs = [(true, &x), (scales, &scale), (shifts, &shift)];
            let inputs = Vec::from_iter(inputs.iter().filter(|input| input.0).map(|input| input.1.operand.clone()));
            let [x, scale, shift] = [&x, &scale, &shift].map(Sample::values);
            let row = |at: usize| reference(kind, &x[at..at + n], &scale[at..], &shift[at..]);
            let wanted = Vec::from_iter((0..rows * n).step_by(n).flat_map(row));
            for target in targets() {
                let out = Sample::dense(dtype, &[rows, n], || 7.0);
                run(&*normalise(target, kind, &inputs, &out.operand).unwrap()).unwrap();
                for (found, &wanted) in out.values().into_iter().zip(&wanted) {
                    let unit = if kind == Normalisation::Softmax { wanted } else { wanted.abs() + 8.0 };
                    let is_near = (found - wanted).abs() <= unit * if dtype == DType::F32 { 3e-6 } else { 1e-13 };
                    assert!(is_near || same(found, wanted), "{kind:?} of {rows} x {n}: {found}, not {wanted}");
                }
            }
        }
    }
}
