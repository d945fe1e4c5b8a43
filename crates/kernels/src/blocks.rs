//! Cuts operands of one shape into two-dimensional blocks, each of which can be worked on alone.

use base::error::Result;
use base::tensor::{Layout, Shape, Strides};
use runtime::{Frame, Loc, Operand, Split, StepMemory, StepVec, Target};

/// The elements of a block whose kernel has no other preference: enough to hide the cost of finding it.
pub const BLOCK: usize = 8192;

/// Where one operand lies. Distances are in bytes.
#[derive(Clone, Debug)]
pub struct BlockOperand {
    pub loc: Loc,
    /// The bytes of an element.
    pub size: usize,
    pub row: isize,
    pub column: isize,
    outer: Strides,
}

/// One piece of the work.
pub struct MatrixBlock<const N: usize> {
    /// Its first element in each operand.
    pub at: [*mut u8; N],
    pub rows: usize,
    pub columns: usize,
    /// Scratch that no other thread uses.
    pub scratch: *mut u8,
}

/// A stack of matrices that covers every element of some operands once, in no promised order.
#[derive(Clone, Debug)]
pub struct Blocks {
    pub places: StepVec<BlockOperand>,
    pub rows: usize,
    pub columns: usize,
    outer: Shape,
    /// The most rows and columns of a block.
    most: [usize; 2],
    /// A task is a block.
    split: Split,
}

impl Blocks {
    /// The columns run along the last axis. The operands are not empty.
    pub fn new<'a>(memory: StepMemory, operands: impl Iterator<Item = &'a Operand> + Clone) -> Self {
        const FEW_ROWS: usize = 8;
        let mut layouts = memory.collect(operands.clone().map(|operand| operand.layout.clone()));
        Layout::merge_axes(&mut layouts);
        let mut outer = layouts[0].shape.clone();
        let columns = outer.pop().unwrap_or(1);
        let axis = (0..outer.len()).max_by_key(|&axis| outer[axis].min(FEW_ROWS));
        let rows = axis.map_or(1, |axis| outer.remove(axis));
        let place = |(operand, layout): (&Operand, Layout)| {
            let mut outer = layout.strides;
            outer.iter_mut().for_each(|stride| *stride *= operand.dtype.size() as isize);
            let column = outer.pop().unwrap_or(0);
            BlockOperand {
                loc: operand.loc,
                size: operand.dtype.size(),
                column,
                row: axis.map_or(0, |axis| outer.remove(axis)),
                outer,
            }
        };
        let places = memory.collect(operands.zip(layouts).map(place));
        Self { places, rows, columns, outer, most: [0; 2], split: Split::new(0, 1, 0) }
            .cut((BLOCK / columns).max(1), BLOCK)
    }

    /// The same elements in blocks of at most `rows` by `columns`.
    pub fn cut(self, rows: usize, columns: usize) -> Self {
        let count = self.outer.iter().product::<usize>() * self.rows.div_ceil(rows) * self.columns.div_ceil(columns);
        Self { most: [rows, columns], split: Split::new(count, 1, 0), ..self }
    }

    /// Spreads the blocks over as many threads as work of so many cycles deserves, each with `scratch` bytes.
    pub fn parallel(self, target: Target, cycles: usize, scratch: usize) -> Self {
        Self { split: Split::new(self.split.tasks, Split::threads_for(target, cycles), scratch), ..self }
    }

    /// Whether one block holds everything.
    pub fn is_single(&self) -> bool {
        self.split.tasks == 1
    }

    /// The bytes of scratch that all the threads need.
    pub fn scratch(&self) -> usize {
        self.split.scratch()
    }

    /// Calls `work` on each block of at most `N` operands.
    ///
    /// # Safety
    /// The frame has the operands' slots.
    #[inline(always)]
    pub unsafe fn each<const N: usize>(&self, frame: &Frame, work: impl Fn(MatrixBlock<N>) + Sync) -> Result<()> {
        let (mut at, scratch) = ([std::ptr::null_mut(); N], frame.scratch.as_ptr());
        for (start, place) in at.iter_mut().zip(&self.places) {
            // SAFETY: the frame has the operand's slot, by this function's contract.
            *start = unsafe { frame.at::<u8>(place.loc) };
        }
        if self.is_single() {
            work(MatrixBlock { at, rows: self.rows, columns: self.columns, scratch });
            return Ok(());
        }
        let starts = at.map(<*mut u8>::expose_provenance);
        self.split.run(frame, scratch, |index, scratch| {
            let mut at = starts.map(std::ptr::with_exposed_provenance_mut);
            let [rows, columns] = self.seek(index, &mut at);
            work(MatrixBlock { at, rows, columns, scratch });
        })
    }

    /// Moves `addresses` from the first block to that of `index`, and gives its size.
    fn seek(&self, mut index: usize, addresses: &mut [*mut u8]) -> [usize; 2] {
        let mut digit = |size: usize| {
            let low = index % size;
            index /= size;
            low
        };
        let column = digit(self.columns.div_ceil(self.most[1])) * self.most[1];
        let row = digit(self.rows.div_ceil(self.most[0])) * self.most[0];
        for (address, place) in addresses.iter_mut().zip(&self.places) {
            *address = address.wrapping_offset(row as isize * place.row + column as isize * place.column);
        }
        for (axis, &size) in self.outer.iter().enumerate().rev() {
            let position = digit(size) as isize;
            for (address, place) in addresses.iter_mut().zip(&self.places) {
                *address = address.wrapping_offset(position * place.outer[axis]);
            }
        }
        [self.most[0].min(self.rows - row), self.most[1].min(self.columns - column)]
    }
}
