//! Reductions along one axis.

mod lines;
mod normalise;
mod scalars;
mod vectors;

pub use normalise::{Normalisation, normalise};

use self::lines::{LineLayout, ReduceFn, ReducedLines};
use self::vectors::RUN;
use super::Reducer;
use super::blocks::{BLOCK, Blocks, MatrixBlock};
use base::error::{Result, bail};
use base::tensor::DType;
use runtime::{BoxedStep, CancellationToken, Frame, Loc, Operand, Step, Target};

/// Reduces the middle axis of `x`, which is `[outer, n, inner]` with any strides, into the dense `[outer, inner]`.
/// If `n` is 0 the results are the reducer's identity.
pub fn reduce(target: Target, reducer: Reducer, x: &Operand, out: &Operand) -> Result<BoxedStep> {
    let (&[outer, len, inner], &[outer_stride, stride, inner_stride]) = (&x.layout.shape[..], &x.layout.strides[..])
    else {
        bail!(Internal, "a reduction needs three axes");
    };
    let unit = x.dtype.size() as isize;
    let Some(general) = scalars::kernel(reducer, x.dtype) else {
        bail!(Unsupported, "the reduction {reducer:?} is not supported on {}", x.dtype);
    };
    if outer * inner == 0 {
        let size = LineLayout { count: 0, apart: 0, len, step: 0 };
        return Ok(target.memory.boxed(DirectReduction { x: x.loc, out: out.loc, size, kernel: general }));
    }
    let firsts = Operand { layout: [(outer, outer_stride), (inner, inner_stride)].into_iter().collect(), ..x.clone() };
    let blocks =
        Blocks::new(target.memory, [&firsts, &Operand::dense(out.loc, out.dtype, &[outer, inner])].into_iter());
    let size = LineLayout { count: blocks.columns, apart: blocks.places[0].column, len, step: stride * unit };
    let is_float = matches!(x.dtype, DType::F32 | DType::F64);
    let finds = matches!(reducer, Reducer::ArgMax | Reducer::ArgMin);
    let along = (is_float && stride == 1 && len > 4).then(|| vectors::along(reducer, target.level, x.dtype));
    let across =
        (is_float && (!finds || len <= vectors::COUNTABLE)).then(|| vectors::across(reducer, target.level, x.dtype));
    let kernel = along.or(across.filter(|_| size.apart == unit && size.count > 1)).unwrap_or(general);
    let piece = match along {
        _ if finds => usize::MAX,
        Some(_) => RUN * vectors::CHAINS * target.level.vector_bytes() / x.dtype.size(),
        None if is_float => RUN,
        None => BLOCK,
    };
    if blocks.is_single() && blocks.rows == 1 && len <= piece && size.count * len <= 8 * BLOCK {
        return Ok(target.memory.boxed(DirectReduction { x: x.loc, out: out.loc, size, kernel }));
    }
    let columns = match along {
        Some(_) => (8 * BLOCK / len).max(1),
        None if finds => (8 * BLOCK / len.max(1)).max(1).next_multiple_of(16),
        None => 1024,
    }
    .min(size.count);
    let rows = (8 * BLOCK / (columns * len.max(1))).max(1);
    let partial = (columns * out.dtype.size()).next_multiple_of(64);
    let combine = across.filter(|_| columns > 1).unwrap_or(general);
    let scratch = 2 * partial * len.div_ceil(piece).next_power_of_two().ilog2() as usize;
    let blocks = blocks.cut(rows, columns).parallel(target, x.layout.len() / 6, scratch);
    Ok(target.memory.boxed(PairwiseReduction { blocks, size, kernel, combine, piece, partial, unit }))
}

/// One call of a kernel.
struct DirectReduction {
    x: Loc,
    out: Loc,
    size: LineLayout,
    kernel: ReduceFn,
}

impl Step for DirectReduction {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        // SAFETY: `reduce` chose the kernel for the operands' dtype and strides, and they are valid by the contract of
        // `Step::run`.
        unsafe {
            (self.kernel)(&ReducedLines { first: frame.at(self.x), results: frame.at(self.out), size: self.size })
        };
        Ok(())
    }
}

/// Blocks of lines, the long ones of which are reduced by halves.
struct PairwiseReduction {
    blocks: Blocks,
    size: LineLayout,
    kernel: ReduceFn,
    /// Reduces two rows of partial results.
    combine: ReduceFn,
    /// The longest line that the kernel is given.
    piece: usize,
    /// The bytes of one block row's partial results.
    partial: usize,
    /// The bytes of an element.
    unit: isize,
}

impl PairwiseReduction {
    /// # Safety
    /// The lines are valid, and `spare` has two rows of partial results for each halving.
    unsafe fn halve(&self, cancellation: &CancellationToken, lines: ReducedLines, spare: *mut u8) -> Result<()> {
        let ReducedLines { first, size, .. } = lines;
        // SAFETY: each half lies in the lines, and has a row of `spare` that deeper halvings leave alone. Both are
        // valid by this function's contract.
        unsafe {
            if size.len <= self.piece {
                (self.kernel)(&lines);
                return Ok(());
            }
            cancellation.check()?;
            let head = (size.len / 2).next_multiple_of(self.piece);
            for (half, start, len) in [(0, 0, head), (1, head as isize, size.len - head)] {
                let first = first.offset(start * size.step);
                let results = spare.add(half * self.partial);
                self.halve(
                    cancellation,
                    ReducedLines { first, results, size: LineLayout { len, ..size } },
                    spare.add(2 * self.partial),
                )?;
            }
            let size = LineLayout { apart: self.unit, len: 2, step: self.partial as isize, ..size };
            (self.combine)(&ReducedLines { first: spare, size, ..lines });
        }
        Ok(())
    }
}

impl Step for PairwiseReduction {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        let x = &self.blocks.places[0];
        let out = &self.blocks.places[1];
        let cancellation = &frame.cancellation;
        let work = |MatrixBlock { at: [first, results], rows, columns: count, scratch }| {
            // Only the cancellation token can end a halving early, and it is asked again below.
            _ = (0..rows as isize).try_for_each(|row| {
                let first = first.wrapping_offset(row * x.row);
                let results = results.wrapping_offset(row * out.row);
                // SAFETY: `Blocks::each` gives only blocks that lie in the operands, each with the scratch that
                // `reduce` asked for.
                unsafe {
                    self.halve(
                        cancellation,
                        ReducedLines { first, results, size: LineLayout { count, ..self.size } },
                        scratch,
                    )
                }
            });
        };
        // SAFETY: the operands are valid in the frame, by the contract of `Step::run`.
        unsafe { self.blocks.each(frame, work) }?;
        cancellation.check()
    }

    fn scratch(&self) -> usize {
        self.blocks.scratch()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sample::{Sample, run, same, targets};
    use Reducer::*;

    fn reduced(target: Target, reducer: Reducer, x: &Sample) -> Vec<f64> {
        let shape = &x.operand.layout.shape;
        let finds = matches!(reducer, ArgMax | ArgMin);
        let out = Sample::dense(if finds { DType::I64 } else { x.operand.dtype }, &[shape[0], shape[2]], || 1.0);
        run(&*reduce(target, reducer, &x.operand, &out.operand).unwrap()).unwrap();
        out.values()
    }

    fn reference(reducer: Reducer, line: &[f64]) -> f64 {
        let least = line.iter().copied().fold(f64::INFINITY, f64::min);
        let most = line.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let position = |best| line.iter().position(|&x| x == best).unwrap_or(0) as f64;
        match reducer {
            Sum => line.iter().sum::<f64>() + 0.0,
            Prod => line.iter().product(),
            Max | Min if line.iter().any(|x| x.is_nan()) => f64::NAN,
            Max => most,
            Min => least,
            ArgMax => position(most),
            ArgMin => position(least),
        }
    }

    #[test]
    fn every_layout_agrees_with_a_plain_loop() {
        let mut rng = fastrand::Rng::with_seed(1);
        for case in 0..1200 {
            let reducer = [Sum, Prod, Max, Min, ArgMax, ArgMin][case % 6];
            let dtype = rng.choice([DType::F32, DType::F32, DType::F64, DType::I32, DType::I64]).unwrap();
            let [outer, len, inner] = match rng.u8(..20) {
                0 => [rng.usize(1..3), rng.usize(8000..20000), 1],
                1 => [1, rng.usize(1..20), rng.usize(1000..1300)],
                2..10 => [rng.usize(1..4), rng.usize(1..300), 1],
                _ => [rng.usize(1..4), rng.usize(1..300), rng.usize(1..80)],
            };
            let mut source = rng.fork();
            let has_nan = dtype.is_float() && rng.bool();
            let x = Sample::strided(&mut rng, dtype, &[outer, len, inner], || match source.i32(-300..300) {
                0 if has_nan => f64::NAN,
                value if reducer == Prod => f64::from(value | 1).signum(),
                value => value.into(),
            });
            let values = x.values();
            for target in targets() {
                for (index, found) in reduced(target, reducer, &x).into_iter().enumerate() {
                    let first = index / inner * len * inner + index % inner;
                    let line: Vec<f64> = values[first..].iter().step_by(inner).take(len).copied().collect();
                    assert!(same(found, reference(reducer, &line)), "{reducer:?} {target:?} {:?}", x.operand);
                }
            }
        }
    }

    #[test]
    fn nothing_reduces_to_the_identity() {
        let cases = [
            (Max, DType::I32, f64::from(i32::MIN)),
            (Max, DType::F32, f64::NEG_INFINITY),
            (Prod, DType::F64, 1.0),
            (Sum, DType::F32, 0.0),
            (Min, DType::Bool, 1.0),
            (Max, DType::Bool, 0.0),
        ];
        for (reducer, dtype, identity) in cases {
            for inner in [1, 70] {
                let x = Sample::dense(dtype, &[2, 0, inner], || 0.0);
                assert_eq!(reduced(Target::default(), reducer, &x), vec![identity; 2 * inner]);
            }
        }
    }

    #[test]
    fn long_sums_stay_accurate() {
        for shape in [[1, 1_000_000, 1], [1, 500_000, 2]] {
            let x = Sample::dense(DType::F32, &shape, || 0.1);
            for target in targets() {
                assert!((reduced(target, Sum, &x)[0] / (0.1 * shape[1] as f64) - 1.0).abs() < 2e-6);
            }
        }
    }
}
