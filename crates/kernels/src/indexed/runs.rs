//! Copies runs out of a table, or into it.

use base::error::Result;
use base::tensor::DType;
use runtime::{BoxedStep, Frame, Operand, Step, Target};

use super::traversal::{Indexing, Traversal};

/// The size of a run, as a type for those of common elements, so that copying one is a single move.
trait RunBytes: Copy + Send + Sync + 'static {
    fn get(self) -> usize;
}

#[derive(Clone, Copy)]
struct Exactly<const BYTES: usize>;

impl<const BYTES: usize> RunBytes for Exactly<BYTES> {
    #[inline(always)]
    fn get(self) -> usize {
        BYTES
    }
}

impl RunBytes for usize {
    #[inline(always)]
    fn get(self) -> usize {
        self
    }
}

/// Copies each run into the table, or out of it.
struct CopyRuns<B, const INTO_TABLE: bool> {
    traversal: Traversal,
    bytes: B,
}

pub fn copy_runs<const INTO_TABLE: bool>(target: Target, traversal: Traversal, dtype: DType) -> BoxedStep {
    match traversal.run * dtype.size() {
        1 => target.memory.boxed(CopyRuns::<_, INTO_TABLE> { traversal, bytes: Exactly::<1> }),
        4 => target.memory.boxed(CopyRuns::<_, INTO_TABLE> { traversal, bytes: Exactly::<4> }),
        8 => target.memory.boxed(CopyRuns::<_, INTO_TABLE> { traversal, bytes: Exactly::<8> }),
        bytes => target.memory.boxed(CopyRuns::<_, INTO_TABLE> { traversal, bytes }),
    }
}

impl<B: RunBytes, const INTO_TABLE: bool> Step for CopyRuns<B, INTO_TABLE> {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        let bytes = self.bytes;
        // SAFETY: placement makes the operands valid in the frame, with the output apart from the inputs. The traversal
        // gives only runs whose indices it has found to be in range.
        unsafe {
            self.traversal.each(frame, move |table, slice| {
                match table {
                    Some(table) if INTO_TABLE => table.copy_from_nonoverlapping(slice, bytes.get()),
                    Some(table) => slice.copy_from_nonoverlapping(table, bytes.get()),
                    None if INTO_TABLE => {}
                    None => slice.write_bytes(0, bytes.get()),
                }
                Ok(())
            })
        }
    }
}

/// Reads the slices `out` from the table. All three may have any strides.
pub fn gather(target: Target, indexing: Indexing, table: &Operand, indices: &Operand, out: &Operand) -> BoxedStep {
    copy_runs::<false>(target, Traversal::new(target.memory, indexing, table, indices, out), out.dtype)
}
