//! Many short rows with a row broadcast over them, as in `[N,3] + [3]`. Each broadcast row is repeated in scratch, so
//! that a group of rows runs as one long row of full vectors.

use super::bytecode::{Bytecode, OperandAddress};
use super::strips::{Strips, bases, strips};
use crate::MOST_OPERANDS;
use crate::blocks::{BLOCK, BlockOperand, Blocks, MatrixBlock};
use base::error::Result;
use base::tensor::DType;
use runtime::{Frame, Step, StepVec, Target};

/// The rows of a group, which make whole tiles whatever their length.
const GROUP: usize = 128;

pub struct Periodic {
    code: Bytecode,
    blocks: Blocks,
    /// The operands that are one row repeated.
    repeated: StepVec<usize>,
    /// The bytes of a row.
    row: usize,
    group: Strips,
    /// The strips of the rows that are too few for a group.
    rest: Strips,
}

fn is_repeated(place: &BlockOperand, dtype: DType) -> bool {
    place.row == 0 && place.size == dtype.size() && place.column == place.size as isize
}

impl Periodic {
    /// Whether the rows are many and short, and every operand either runs on from row to row or repeats one.
    pub fn suits(blocks: &Blocks, dtype: DType) -> bool {
        let fits =
            |place: &BlockOperand| place.row == place.column * blocks.columns as isize || is_repeated(place, dtype);
        blocks.columns < 32 && blocks.rows >= 3 * GROUP && blocks.places.iter().all(fits)
    }

    /// The address of an operand whose rows are groups.
    pub fn regroup(address: OperandAddress) -> OperandAddress {
        OperandAddress { row: address.row * GROUP as isize, ..address }
    }

    pub fn new(target: Target, dtype: DType, code: Bytecode, blocks: Blocks, cycles: usize) -> Self {
        let columns = blocks.columns;
        let row = blocks.columns * dtype.size();
        let repeated =
            target.memory.collect((0..blocks.places.len()).filter(|&i| is_repeated(&blocks.places[i], dtype)));
        let [group, rest] = [GROUP, blocks.rows % GROUP].map(|rows| strips(target.level, dtype, 1, rows * columns));
        let block_rows = (4 * BLOCK / columns).next_multiple_of(GROUP);
        let scratch = code.scratch + repeated.len() * GROUP * row;
        let blocks = blocks.cut(block_rows, columns).parallel(target, cycles, scratch);
        Self { code, blocks, repeated, row, group, rest }
    }
}

impl Step for Periodic {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        let work = |MatrixBlock { mut at, rows, scratch, .. }: MatrixBlock<MOST_OPERANDS>| {
            // SAFETY: `Blocks::each` gives only blocks that lie in the operands. `new` asks for scratch with a group
            // for each repeated row after the code's.
            unsafe {
                for (order, &index) in self.repeated.iter().enumerate() {
                    let group = scratch.add(self.code.scratch + order * GROUP * self.row);
                    group.copy_from_nonoverlapping(at[index], self.row);
                    for filled in (0..GROUP.ilog2()).map(|doublings| self.row << doublings) {
                        group.add(filled).copy_from_nonoverlapping(group, filled);
                    }
                    at[index] = group;
                }
                let bases = bases(at);
                let groups = rows / GROUP;
                self.code.run(&bases, scratch, 0..groups, &self.group);
                if rows % GROUP > 0 {
                    self.code.run(&bases, scratch, groups..groups + 1, &self.rest);
                }
            }
        };
        // SAFETY: the operands are valid in the frame, by the contract of `Step::run`.
        unsafe { self.blocks.each(frame, work) }
    }

    fn scratch(&self) -> usize {
        self.blocks.scratch()
    }
}
