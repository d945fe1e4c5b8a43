//! Writes slices into a table, or combines them with what is there.

use std::marker::PhantomData;

use base::error::Result;
use base::tensor::{DType, Layout};
use runtime::{Frame, Loc, Operand, Step, Target};

use super::runs::copy_runs;
use super::traversal::{Indexing, Traversal};
use crate::elementwise::{Func, Scalar};
use crate::expr::Expr;
use crate::map::map;
use crate::row_tiles::prepare_tile_frames;

/// Where the step that combines finds one run of the table, and one of the updates.
const OLD: Loc = Loc { slot: 1, offset: 0 };
const UPDATE: Loc = Loc { slot: 2, offset: 0 };

/// Steps that change `table` in place: each element that an index names becomes `combine(element, update)`, or else
/// the update, in the row-major order of the updates. A bad index fails before anything is written.
pub fn scatter(
    target: Target,
    indexing: Indexing,
    combine: Option<Func>,
    [table, indices, updates]: [&Operand; 3],
) -> Result<Vec<Box<dyn Step>>> {
    let mut steps: Vec<Box<dyn Step>> = Vec::new();
    if indexing.mode.can_fail() {
        let tuples = indices.layout.axes().take(updates.layout.shape.len());
        let layout: Layout = tuples.map(|(size, _)| (size, 0)).collect();
        let once_each = Operand { layout, ..updates.clone() };
        steps.push(Box::new(CheckIndices(Traversal::new(indexing, table, indices, &once_each))));
    }
    if updates.layout.len() == 0 {
        return Ok(steps);
    }
    let traversal = Traversal::new(indexing, table, indices, updates);
    steps.push(match combine {
        None => copy_runs::<true>(traversal, table.dtype),
        Some(func) if let Some(step) = element_step(func, table.dtype).filter(|_| traversal.run == 1) => {
            step(traversal, func)
        }
        Some(func) => {
            let inputs = [OLD, UPDATE].map(|loc| Operand::dense(loc, table.dtype, &[traversal.run]));
            let expr = Expr::of(func, inputs.len(), table.dtype);
            let combine = map(Target { threads: 1, ..target }, &expr, &inputs, &inputs[..1])?;
            Box::new(CombineRuns { traversal, combine })
        }
    });
    Ok(steps)
}

struct CheckIndices(Traversal);

impl Step for CheckIndices {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        // SAFETY: placement makes the indices valid in the frame, and nothing else is read.
        unsafe { self.0.each(frame, |_, _| Ok(())) }
    }
}

type ScatterFactory = fn(Traversal, Func) -> Box<dyn Step>;

/// Makes the step for runs of one element, if `func` is a few instructions on `dtype` and cannot fail.
fn element_step(func: Func, dtype: DType) -> Option<ScatterFactory> {
    fn of<T: Scalar + 'static>(func: Func) -> Option<ScatterFactory> {
        T::default().combined(func, T::default())?;
        Some(|traversal, func| Box::new(CombineElements::<T> { traversal, func, dtype: PhantomData }))
    }
    match dtype {
        _ if func.can_fail(dtype) => None,
        DType::F32 => of::<f32>(func),
        DType::F64 => of::<f64>(func),
        DType::I32 => of::<i32>(func),
        DType::I64 => of::<i64>(func),
        _ => None,
    }
}

/// Combines single elements, which take less time than the call of a step.
struct CombineElements<T> {
    traversal: Traversal,
    func: Func,
    dtype: PhantomData<fn(T)>,
}

impl<T: Scalar> Step for CombineElements<T> {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        // SAFETY: placement makes the operands valid in the frame, `element_step` chose `T` for their dtype, and the
        // traversal gives only elements that lie in them.
        unsafe {
            self.traversal.each(frame, |old, update| {
                if let Some(old) = old.map(<*mut u8>::cast::<T>)
                    && let Some(new) = (*old).combined(self.func, *update.cast())
                {
                    *old = new;
                }
                Ok(())
            })
        }
    }
}

/// Runs the ordinary elementwise step on each run, in a frame whose slots point at it.
struct CombineRuns {
    traversal: Traversal,
    combine: Box<dyn Step>,
}

impl Step for CombineRuns {
    fn prepare(&self, frame: &mut Frame) -> Result<()> {
        prepare_tile_frames(frame, 1, UPDATE.slot + 1, self.combine.scratch())
    }

    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        self.prepare(frame)?;
        let inner = &mut *frame.tile_frames[0].lock();
        let visit = |old: Option<*mut u8>, update: *mut u8| {
            let Some(old) = old else { return Ok(()) };
            inner.slots[OLD.slot] = old.expose_provenance();
            inner.slots[UPDATE.slot] = update.expose_provenance();
            // SAFETY: the traversal gives only runs that lie in their operands, `prepare` has made the scratch, and an
            // elementwise step may overwrite its input.
            unsafe { self.combine.run(inner) }
        };
        // SAFETY: placement makes the operands valid in the frame.
        unsafe { self.traversal.each(frame, visit) }
    }
}
