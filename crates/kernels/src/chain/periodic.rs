//! Many short rows with a row broadcast over them, as in `[N,3] + [3]`. Each broadcast row is repeated in scratch, so
//! that a group of rows runs as one long row of full vectors.

use smallvec::SmallVec;

use super::assemble::Code;
use super::machine::Address;
use super::{Strips, bases, strips};
use crate::MOST_OPERANDS;
use crate::blocks::{BLOCK, Block, Blocks, Place};
use base::error::Result;
use base::tensor::DType;
use runtime::{Frame, Step, Target};

/// The rows of a group, which make whole tiles whatever their length.
const GROUP: usize = 128;

pub struct Periodic {
    code: Code,
    blocks: Blocks,
    /// The operands that are one row repeated.
    repeated: SmallVec<[usize; 4]>,
    /// The bytes of a row.
    row: usize,
    group: Strips,
    /// The strips of the rows that are too few for a group.
    rest: Strips,
}

fn is_repeated(place: &Place, dtype: DType) -> bool {
    place.row == 0 && place.size == dtype.size() && place.column == place.size as isize
}

impl Periodic {
    /// Whether the rows are many and short, and every operand either runs on from row to row or repeats one.
    pub fn suits(blocks: &Blocks, dtype: DType) -> bool {
        let fits = |place: &Place| place.row == place.column * blocks.columns as isize || is_repeated(place, dtype);
        blocks.columns < 32 && blocks.rows >= 3 * GROUP && blocks.places.iter().all(fits)
    }

    /// The address of an operand whose rows are groups.
    pub fn regroup(address: Address) -> Address {
        Address { row: address.row * GROUP as isize, ..address }
    }

    pub fn new(target: Target, dtype: DType, code: Code, blocks: Blocks, cycles: usize) -> Self {
        let (columns, row) = (blocks.columns, blocks.columns * dtype.size());
        let repeated: SmallVec<_> =
            (0..blocks.places.len()).filter(|&i| is_repeated(&blocks.places[i], dtype)).collect();
        let [group, rest] = [GROUP, blocks.rows % GROUP].map(|rows| strips(target.level, dtype, 1, rows * columns));
        let scratch = code.scratch + repeated.len() * GROUP * row;
        let blocks = blocks.cut((4 * BLOCK / columns).next_multiple_of(GROUP), columns).shared(target, cycles, scratch);
        Self { code, blocks, repeated, row, group, rest }
    }
}

impl Step for Periodic {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        let work = |Block { mut at, rows, scratch, .. }: Block<MOST_OPERANDS>| {
            // SAFETY: the block lies in the operands, and scratch has a group for each repeated row after the code's.
            unsafe {
                for (order, &index) in self.repeated.iter().enumerate() {
                    let group = scratch.add(self.code.scratch + order * GROUP * self.row);
                    group.copy_from_nonoverlapping(at[index], self.row);
                    for filled in (0..GROUP.ilog2()).map(|doublings| self.row << doublings) {
                        group.add(filled).copy_from_nonoverlapping(group, filled);
                    }
                    at[index] = group;
                }
                let (bases, groups) = (bases(at), rows / GROUP);
                self.code.run(&bases, scratch, 0..groups, &self.group);
                if rows % GROUP > 0 {
                    self.code.run(&bases, scratch, groups..groups + 1, &self.rest);
                }
            }
        };
        // SAFETY: the operands are valid in the frame.
        unsafe { self.blocks.each(frame, work) }
    }

    fn scratch(&self) -> usize {
        self.blocks.scratch()
    }
}
