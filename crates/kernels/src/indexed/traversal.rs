//! The loops that pair the slices with the table.

use base::error::Result;
use base::tensor::{DType, Layout};
use runtime::{Frame, Loc, Operand, StepMemory, StepVec, in_range};
/// Which indices are in range, and what the others do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum IndexMode {
    /// An index outside `0..size` fails.
    Checked,
    /// A negative index counts from the end. One outside `-size..size` fails.
    FromEnd,
    /// An index outside `0..size` reads zeros and writes nothing.
    Lenient,
}

impl IndexMode {
    /// The position that `index` names along an axis of this size, if it is in range.
    #[inline(always)]
    pub fn position(self, index: i64, size: usize) -> Option<usize> {
        if (index as u64) < size as u64 {
            return Some(index as usize);
        }
        size.checked_add_signed(index as isize).filter(|_| self == Self::FromEnd && index < 0)
    }

    pub fn can_fail(self) -> bool {
        self != Self::Lenient
    }
}

/// How indices address a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Indexing {
    /// The axis `j` of the slices, which is also the first indexed axis of the table.
    pub axis: usize,
    pub mode: IndexMode,
}

impl Indexing {
    /// The layouts in which the table, at index 0, and the first index of each tuple follow slices of this shape.
    pub fn layouts(&self, table: &Layout, indices: &Layout, shape: &[usize]) -> [Layout; 2] {
        let depth = indices.shape[shape.len()];
        let table = table.strides[..self.axis].iter().chain(&[0]).chain(&table.strides[self.axis + depth..]);
        let tuples = indices.axes().take(shape.len()).map(|(size, stride)| if size == 1 { 0 } else { stride });
        [table.copied().collect(), tuples.collect()].map(|strides| Layout { shape: shape.into(), strides })
    }
}

/// An address or a distance in bytes, in each of the table, the indices and the slices.
type Triple<T> = [T; 3];

#[derive(Clone, Copy)]
struct LoopAxis {
    size: usize,
    strides: Triple<isize>,
}

impl LoopAxis {
    const SINGLE: Self = Self { size: 1, strides: [0; 3] };

    #[inline(always)]
    fn advance(&self, at: Triple<*mut u8>, count: usize) -> Triple<*mut u8> {
        std::array::from_fn(|operand| at[operand].wrapping_offset(count as isize * self.strides[operand]))
    }
}

/// The loops over the slices, in row-major order, by runs of elements that one tuple names and that are consecutive in
/// both the table and the slices.
pub struct Traversal {
    locs: Triple<Loc>,
    outer: StepVec<LoopAxis>,
    /// The product of the outer sizes; 0 if there is nothing to visit.
    planes: usize,
    rows: LoopAxis,
    columns: LoopAxis,
    /// The elements of a run.
    pub run: usize,
    /// The size, and the stride in bytes, of each indexed axis of the table.
    indexed: StepVec<(usize, isize)>,
    /// The bytes from one index of a tuple to the next.
    tuple_stride: isize,
    is_wide: bool,
    mode: IndexMode,
}

impl Traversal {
    pub fn new(memory: StepMemory, indexing: Indexing, table: &Operand, indices: &Operand, slices: &Operand) -> Self {
        let shape = &slices.layout.shape;
        let [along_table, along_indices] = indexing.layouts(&table.layout, &indices.layout, shape);
        let mut layouts = [along_table, along_indices, slices.layout.clone()];
        Layout::merge_axes(&mut layouts);
        let sizes = [table, indices, slices].map(|operand| operand.dtype.size() as isize);
        let loop_axis = |axis: usize| LoopAxis {
            size: layouts[0].shape[axis],
            strides: std::array::from_fn(|operand| layouts[operand].strides[axis] * sizes[operand]),
        };
        let mut outer = memory.collect((0..layouts[0].shape.len()).map(loop_axis));
        let has_runs = outer.last().is_some_and(|last| last.strides == [sizes[0], 0, sizes[2]]);
        let run = has_runs.then(|| outer.pop()).flatten().map_or(1, |last| last.size);
        let columns = outer.pop().unwrap_or(LoopAxis::SINGLE);
        let rows = outer.pop().unwrap_or(LoopAxis::SINGLE);
        let indexed = table.layout.axes().skip(indexing.axis).take(indices.layout.shape[shape.len()]);
        Self {
            locs: [table.loc, indices.loc, slices.loc],
            planes: if shape.contains(&0) { 0 } else { outer.iter().map(|axis| axis.size).product() },
            outer,
            rows,
            columns,
            run,
            indexed: memory.collect(indexed.map(|(size, stride)| (size, stride * sizes[0]))),
            tuple_stride: indices.layout.strides[shape.len()] * sizes[1],
            is_wide: indices.dtype == DType::I64,
            mode: indexing.mode,
        }
    }

    /// Calls `visit` with each run's address in the table, if it is in range, and in the slices.
    ///
    /// # Safety
    /// `frame` has the slots of all three operands, and the indices are valid there, as `Step::run` requires
    /// of its caller.
    #[inline(always)]
    pub unsafe fn each(&self, frame: &Frame, visit: impl FnMut(Option<*mut u8>, *mut u8) -> Result<()>) -> Result<()> {
        // SAFETY: the slots and the indices are valid by this function's contract, and `new` noted their dtype.
        unsafe {
            let start = self.locs.map(|loc| frame.at::<u8>(loc));
            if self.is_wide { self.each_of::<i64>(start, visit) } else { self.each_of::<i32>(start, visit) }
        }
    }

    /// # Safety
    /// `start` holds the operands' addresses, and the indices are valid `I`s.
    #[inline(always)]
    unsafe fn each_of<I: Copy + Into<i64>>(
        &self,
        start: Triple<*mut u8>,
        mut visit: impl FnMut(Option<*mut u8>, *mut u8) -> Result<()>,
    ) -> Result<()> {
        let Self { rows, columns, tuple_stride, .. } = *self;
        let indexed = &self.indexed[..];
        let only = if let [only] = *indexed { Some(only) } else { None };
        for plane in 0..self.planes {
            let start = self.plane(start, plane);
            for row in 0..rows.size {
                let mut at = rows.advance(start, row);
                for _ in 0..columns.size {
                    let [table, tuple, slice] = at;
                    // SAFETY: `new` took the loops' sizes and strides from the layout of the indices, so the tuple
                    // lies in them.
                    let index =
                        |part: usize| unsafe { (*tuple.offset(part as isize * tuple_stride).cast::<I>()).into() };
                    let offset = match only {
                        Some(axis) => self.offset(index(0), axis)?,
                        None => self.tuple_offset(indexed, index)?,
                    };
                    visit(offset.map(|offset| table.wrapping_offset(offset)), slice)?;
                    at = columns.advance(at, 1);
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn plane(&self, mut at: Triple<*mut u8>, mut number: usize) -> Triple<*mut u8> {
        for axis in self.outer.iter().rev() {
            at = axis.advance(at, number % axis.size);
            number /= axis.size;
        }
        at
    }

    /// The bytes from the start of an axis to the position that `index` names, if it is in range.
    #[inline(always)]
    fn offset(&self, index: i64, (size, stride): (usize, isize)) -> Result<Option<isize>> {
        let position = if (index as u64) < size as u64 { Some(index as usize) } else { self.unusual(index, size)? };
        Ok(position.map(|position| position as isize * stride))
    }

    #[cold]
    fn unusual(&self, index: i64, size: usize) -> Result<Option<usize>> {
        match self.mode.position(index, size) {
            None if self.mode.can_fail() => in_range(index, size).map(Some),
            position => Ok(position),
        }
    }

    #[inline(always)]
    fn tuple_offset(&self, indexed: &[(usize, isize)], index: impl Fn(usize) -> i64) -> Result<Option<isize>> {
        let mut sum = 0;
        for (part, &axis) in indexed.iter().enumerate() {
            let Some(offset) = self.offset(index(part), axis)? else { return Ok(None) };
            sum += offset;
        }
        Ok(Some(sum))
    }
}
