//! Writes slices into a table, or combines them with what is there.

use std::slice::{from_raw_parts, from_raw_parts_mut};

use base::error::{Result, bail};
use base::tensor::{DType, Layout};
use runtime::{BoxedStep, Frame, Operand, Step, StepVec, Target};

use super::runs::copy_runs;
use super::traversal::{Indexing, Traversal};
use crate::elementwise::{Func, Scalar};

/// The functions that a scatter can combine with.
const COMBINERS: [Func; 6] = [Func::Add, Func::Sub, Func::Mul, Func::Div, Func::Minimum, Func::Maximum];

/// Combines so many elements of the table with as many updates.
type RunLoop = unsafe fn(*mut u8, *const u8, usize) -> Result<()>;

/// Whether [`scatter`] can combine elements of `dtype` by `func`.
pub fn can_combine(func: Func, dtype: DType) -> bool {
    run_loop(func, dtype).is_some()
}

/// Steps that change `table` in place: each element that an index names becomes `combine(element, update)`, or else
/// the update, in the row-major order of the updates. A bad index fails before anything is written.
pub fn scatter(
    target: Target,
    indexing: Indexing,
    combine: Option<Func>,
    [table, indices, updates]: [&Operand; 3],
) -> Result<StepVec<BoxedStep>> {
    let mut steps = target.memory.vec();
    if indexing.mode.can_fail() {
        let tuples = indices.layout.axes().take(updates.layout.shape.len());
        let layout: Layout = tuples.map(|(size, _)| (size, 0)).collect();
        let once_each = Operand { layout, ..updates.clone() };
        steps.push(target.memory.boxed(CheckIndices(Traversal::new(
            target.memory,
            indexing,
            table,
            indices,
            &once_each,
        ))));
    }
    if updates.layout.is_empty() {
        return Ok(steps);
    }
    let traversal = Traversal::new(target.memory, indexing, table, indices, updates);
    steps.push(match combine {
        None => copy_runs::<true>(target, traversal, table.dtype),
        Some(func) => {
            let Some(combine) = run_loop(func, table.dtype) else {
                bail!(Unsupported, "a scatter by {func:?} is not supported on {}", table.dtype)
            };
            target.memory.boxed(CombineRuns { traversal, combine })
        }
    });
    Ok(steps)
}

/// The step that logs what [`scatter`] is about to overwrite, so that a failed run can undo it.
pub fn announce_scatter(target: Target, indexing: Indexing, [table, indices, updates]: [&Operand; 3]) -> BoxedStep {
    let traversal = Traversal::new(target.memory, indexing, table, indices, updates);
    target.memory.boxed(AnnounceRuns { bytes: traversal.run * table.dtype.size(), traversal })
}

struct AnnounceRuns {
    traversal: Traversal,
    bytes: usize,
}

impl Step for AnnounceRuns {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        let save = |run: Option<*mut u8>, _| run.map_or(Ok(()), |run| frame.buffers.save(run, self.bytes));
        // SAFETY: the operands are valid in the frame, by the contract of `Step::run`.
        unsafe { self.traversal.each(frame, save) }
    }
}

struct CheckIndices(Traversal);

impl Step for CheckIndices {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        // SAFETY: placement makes the indices valid in the frame, and nothing else is read.
        unsafe { self.0.each(frame, |_, _| Ok(())) }
    }
}

struct CombineRuns {
    traversal: Traversal,
    combine: RunLoop,
}

impl Step for CombineRuns {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        // SAFETY: placement makes the operands valid in the frame, with the table apart from the updates. The traversal
        // gives only runs whose indices it has found to be in range, and `scatter` chose the loop for their dtype.
        unsafe {
            self.traversal.each(frame, |old, updates| match old {
                Some(old) => (self.combine)(old, updates, self.traversal.run),
                None => Ok(()),
            })
        }
    }
}

fn run_loop(func: Func, dtype: DType) -> Option<RunLoop> {
    fn loops<T: Scalar>() -> [RunLoop; COMBINERS.len()] {
        [combine::<T, 0>, combine::<T, 1>, combine::<T, 2>, combine::<T, 3>, combine::<T, 4>, combine::<T, 5>]
    }
    let loops = match dtype {
        DType::F32 => loops::<f32>(),
        DType::F64 => loops::<f64>(),
        DType::I32 => loops::<i32>(),
        DType::I64 => loops::<i64>(),
        DType::U64 => loops::<u64>(),
        _ => return None,
    };
    COMBINERS.iter().position(|&combiner| combiner == func).map(|position| loops[position])
}

/// # Safety
/// Both pointers lead to `len` valid, aligned `T`s, which do not overlap. [`CombineRuns`] establishes that.
unsafe fn combine<T: Scalar, const COMBINER: usize>(old: *mut u8, updates: *const u8, len: usize) -> Result<()> {
    let func = const { COMBINERS[COMBINER] };
    // SAFETY: the caller guarantees that the run is valid and that nothing else refers to it.
    let old = unsafe { from_raw_parts_mut(old.cast::<T>(), len) };
    // SAFETY: the caller guarantees that the updates are valid and apart from the run.
    let updates = unsafe { from_raw_parts(updates.cast::<T>(), len) };
    if let Some(domain) = func.domain().filter(|_| T::DTYPE.is_integer())
        && !updates.iter().all(|&update| domain.contains(update))
    {
        return Err(domain.error());
    }
    for (old, &update) in old.iter_mut().zip(updates) {
        *old = old.combined(func, update).unwrap_or(*old);
    }
    Ok(())
}
