//! Runs many terms on floats and bools in one pass: an expression becomes the code of an accumulator machine, which
//! is interpreted once for each tile of vectors.

mod assemble;
mod bytecode;
mod calls;
mod conversions;
mod functions;
mod machine;
mod periodic;
mod strips;

use self::assemble::{Selection, assemble};
use self::bytecode::{AccessPattern, Bytecode, OperandAddress};
use self::machine::OneTile;
use self::periodic::Periodic;
use self::strips::{Strips, bases, strips};
use super::blocks::{BLOCK, Blocks, MatrixBlock};
use super::simd::{Isa, lanes_of};
use super::{Expr, Func, MOST_OPERANDS};
use base::error::Result;
use base::tensor::DType;
use runtime::{BoxedStep, Frame, Loc, Operand, SimdLevel, Step, StepMemory, Target};

/// An operand that reaches further than this is prefetched. A row tile of a large tensor must count.
const STREAM_BYTES: isize = 6 << 10;

/// Whether a chain can apply `func` to arguments of `dtype`.
pub fn has(func: Func, dtype: DType) -> bool {
    matches!(dtype, DType::F32 | DType::F64 | DType::Bool)
        && Selection::of(func, dtype == DType::Bool, SimdLevel::Portable, dtype).is_some()
}

/// The step of an expression whose floats are all of `dtype`.
pub fn step(target: Target, dtype: DType, expr: &Expr, inputs: &[Operand], outputs: &[Operand]) -> Result<BoxedStep> {
    let level = target.level;
    let operands = inputs.iter().chain(outputs);
    let blocks = Blocks::new(target.memory, operands.clone());
    let is_periodic = Periodic::suits(&blocks, dtype);
    let address = |(index, operand): (usize, &Operand)| {
        let place = &blocks.places[index];
        let access = match place.column {
            0 => AccessPattern::Splat,
            _ if index < inputs.len() && blocks.columns == 1 => AccessPattern::Splat,
            _ if operand.padded && operand.layout.len() == blocks.columns => AccessPattern::Padded,
            _ => AccessPattern::Exact,
        };
        let loc = if blocks.is_single() && !is_periodic { place.loc } else { Loc { slot: index + 1, offset: 0 } };
        let streams = operand.layout.reach().1 * operand.dtype.size() as isize > STREAM_BYTES;
        let address = OperandAddress { access, streams, loc, row: place.row, column: place.column };
        if is_periodic { Periodic::regroup(address) } else { address }
    };
    let mut addresses = target.memory.collect(operands.enumerate().map(address));
    let code = assemble(target, dtype, expr, inputs, &addresses)?;
    let strips = |columns| strips(level, dtype, blocks.rows, columns);
    let cycles = outputs[0].layout.len() * code.instructions.len() / 8;
    if is_periodic {
        return Ok(target.memory.boxed(Periodic::new(target, dtype, code, blocks, cycles)));
    }
    if !blocks.is_single() {
        let full = strips(BLOCK);
        let rest = strips(blocks.columns % BLOCK);
        let blocks = blocks.parallel(target, cycles, code.scratch);
        return Ok(target.memory.boxed(BlockedChain { code, blocks, full, rest }));
    }
    let lanes = lanes_of(level, dtype);
    let vectors = blocks.columns.div_ceil(lanes);
    let last = (blocks.columns - 1) % lanes + 1;
    let tile = |vectors| one_tile(level, dtype, vectors).filter(|_| blocks.rows == 1);
    Ok(if let Some(make) = tile(vectors) {
        make(target.memory, code, last)
    } else if let (Some(head), Some(tail)) = (tile(vectors / 2), tile(vectors.div_ceil(2))) {
        for address in &mut addresses {
            address.loc = address.loc.plus((vectors / 2 * lanes) as isize * address.column);
        }
        let tail_code = assemble(target, dtype, expr, inputs, &addresses)?;
        target.memory.boxed(TwoTiles([head(target.memory, code, lanes), tail(target.memory, tail_code, last)]))
    } else {
        target.memory.boxed(SmallChain { code, rows: blocks.rows, strips: strips(blocks.columns) })
    })
}

/// Makes the step of one tile from its code and the lanes in use in its last vector.
type OneTileFactory = fn(StepMemory, Bytecode, usize) -> BoxedStep;

/// The factory for a tile of exactly so many vectors. Each is a copy of the interpreter, so only float32, where latency
/// counts most, has them.
fn one_tile(level: SimdLevel, dtype: DType, vectors: usize) -> Option<OneTileFactory> {
    macro_rules! tiles {
        ($S:ty: $($n:literal)*) => {
            match vectors {
                // SAFETY: a `Target` holds only a level that `SimdLevel::available` has found.
                $($n => Some(|memory, code, last| unsafe { <$S>::assume() }.step::<_, f32>(memory, OneTile::<$n> { code, last })),)*
                _ => None,
            }
        };
    }
    match level {
        _ if dtype != DType::F32 => None,
        #[cfg(target_arch = "x86_64")]
        SimdLevel::Avx512 => tiles!(fearless_simd::Avx512: 1 2 3 4 5 6 7 8),
        #[cfg(target_arch = "x86_64")]
        SimdLevel::Avx2 => tiles!(fearless_simd::Avx2: 1 2 3 4),
        #[cfg(not(target_arch = "x86_64"))]
        _ => tiles!(super::simd::Baseline: 1 2 3 4 5 6 7 8),
        #[cfg(target_arch = "x86_64")]
        _ => None,
    }
}

/// A row of two tiles.
struct TwoTiles([BoxedStep; 2]);

impl Step for TwoTiles {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        // SAFETY: `step` gives each tile a part of the operands, which are valid by the contract of `Step::run`.
        self.0.iter().try_for_each(|half| unsafe { half.run(frame) })
    }

    fn scratch(&self) -> usize {
        self.0[0].scratch()
    }
}

/// One block, whose code addresses the frame's slots directly.
struct SmallChain {
    code: Bytecode,
    rows: usize,
    strips: Strips,
}

impl Step for SmallChain {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        // SAFETY: the operands are valid in the frame and its scratch is large enough, by the contract of `Step::run`.
        unsafe { self.code.run(&frame.slots, frame.scratch.as_ptr(), 0..self.rows, &self.strips) };
        Ok(())
    }

    fn scratch(&self) -> usize {
        self.code.scratch
    }
}

/// Many blocks.
struct BlockedChain {
    code: Bytecode,
    blocks: Blocks,
    /// The strips of a block of [`BLOCK`] columns.
    full: Strips,
    /// The strips of a narrower block.
    rest: Strips,
}

impl Step for BlockedChain {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        let work = |MatrixBlock { at, rows, columns, scratch }: MatrixBlock<MOST_OPERANDS>| {
            // SAFETY: `Blocks::each` gives only blocks that lie in the operands, each with the scratch that `step`
            // asked for.
            unsafe {
                self.code.run(&bases(at), scratch, 0..rows, if columns == BLOCK { &self.full } else { &self.rest })
            };
        };
        // SAFETY: the operands are valid in the frame, by the contract of `Step::run`.
        unsafe { self.blocks.each(frame, work) }
    }

    fn scratch(&self) -> usize {
        self.blocks.scratch()
    }
}
