//! Runs many terms on floats and bools in one pass: an expression becomes the code of an accumulator machine, which
//! is interpreted once for each tile of vectors.

mod assemble;
mod calls;
mod halves;
mod machine;
mod periodic;

use std::ops::Range;

use smallvec::SmallVec;

use self::assemble::{Code, Form, assemble};
use self::machine::{Access, Address, Job, Machine, Once, Strip};
use self::periodic::Periodic;
use super::blocks::{BLOCK, Block, Blocks};
use super::simd::{Isa, lanes_of, routine};
use super::{Expr, Func, MOST_OPERANDS};
use base::error::Result;
use base::tensor::DType;
use runtime::{Frame, Loc, Operand, SimdLevel, Step, Target};

/// An operand that reaches further than this is prefetched. A row tile of a large tensor must count.
const STREAM_BYTES: isize = 6 << 10;

/// Whether a chain can apply `func` to arguments of `dtype`.
pub fn has(func: Func, dtype: DType) -> bool {
    matches!(dtype, DType::F32 | DType::F64 | DType::Bool)
        && Form::of(func, dtype == DType::Bool, SimdLevel::Portable, dtype).is_some()
}

/// The step of an expression whose floats are all of `dtype`.
pub fn step(
    target: Target,
    dtype: DType,
    expr: &Expr,
    inputs: &[Operand],
    outputs: &[Operand],
) -> Result<Box<dyn Step>> {
    let (level, operands) = (target.level, inputs.iter().chain(outputs));
    let blocks = Blocks::new(operands.clone());
    let is_periodic = Periodic::suits(&blocks, dtype);
    let address = |(index, operand): (usize, &Operand)| {
        let place = &blocks.places[index];
        let access = match place.column {
            0 => Access::Splat,
            _ if index < inputs.len() && blocks.columns == 1 => Access::Splat,
            _ if operand.padded && operand.layout.len() == blocks.columns => Access::Padded,
            _ => Access::Exact,
        };
        let loc = if blocks.is_single() && !is_periodic { place.loc } else { Loc { slot: index + 1, offset: 0 } };
        let streams = operand.layout.reach().1 * operand.dtype.size() as isize > STREAM_BYTES;
        let address = Address { access, streams, loc, row: place.row, column: place.column };
        if is_periodic { Periodic::regroup(address) } else { address }
    };
    let mut addresses: SmallVec<[Address; 8]> = operands.enumerate().map(address).collect();
    let code = assemble(level, dtype, expr, inputs, &addresses)?;
    let strips = |columns| strips(level, dtype, blocks.rows, columns);
    let cycles = outputs[0].layout.len() * code.instructions.len() / 8;
    if is_periodic {
        return Ok(Box::new(Periodic::new(target, dtype, code, blocks, cycles)));
    }
    if !blocks.is_single() {
        let (full, rest) = (strips(BLOCK), strips(blocks.columns % BLOCK));
        let blocks = blocks.shared(target, cycles, code.scratch);
        return Ok(Box::new(Large { code, blocks, full, rest }));
    }
    let lanes = lanes_of(level, dtype);
    let (vectors, last) = (blocks.columns.div_ceil(lanes), (blocks.columns - 1) % lanes + 1);
    let tile = |vectors| once(level, dtype, vectors).filter(|_| blocks.rows == 1);
    Ok(if let Some(make) = tile(vectors) {
        make(code, last)
    } else if let (Some(head), Some(tail)) = (tile(vectors / 2), tile(vectors.div_ceil(2))) {
        addresses.iter_mut().for_each(|a| a.loc = a.loc.plus((vectors / 2 * lanes) as isize * a.column));
        Box::new(Halves([head(code, lanes), tail(assemble(level, dtype, expr, inputs, &addresses)?, last)]))
    } else {
        Box::new(Small { code, rows: blocks.rows, strips: strips(blocks.columns) })
    })
}

/// Makes the step of one tile from its code and the lanes in use in its last vector.
type Maker = fn(Code, usize) -> Box<dyn Step>;

/// The maker for a tile of exactly so many vectors. Each is a copy of the interpreter, so only float32, where latency
/// counts most, has them.
fn once(level: SimdLevel, dtype: DType, vectors: usize) -> Option<Maker> {
    macro_rules! tiles {
        ($S:ty: $($n:literal)*) => {
            match vectors {
                // SAFETY: a target's level is available.
                $($n => Some(|code, last| unsafe { <$S>::assume() }.step::<_, f32>(Once::<$n> { code, last })),)*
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

type Strips = SmallVec<[Strip; 2]>;

/// Covers the columns with the widest tiles that fit. Narrow remainders of many rows get tall tiles.
fn strips(level: SimdLevel, dtype: DType, rows: usize, columns: usize) -> Strips {
    let lanes = lanes_of(level, dtype);
    let (mut strips, mut first) = (Strips::new(), 0);
    while first < columns {
        let left = columns - first;
        let (width, run) = machine(level, dtype, left.div_ceil(lanes), rows >= 3);
        let end = first + if left < width * lanes { left } else { left - left % (width * lanes) };
        strips.push(Strip { run, first, end, last: (end - 1) % lanes + 1 });
        first = end;
    }
    strips
}

/// The widest machine of at most so many vectors, and its width.
fn machine(level: SimdLevel, dtype: DType, vectors: usize, tall: bool) -> (usize, unsafe fn(&Job)) {
    #[cfg(target_arch = "x86_64")]
    if dtype == DType::F32 {
        use fearless_simd::{Avx2, Avx512};
        match (level, vectors) {
            (SimdLevel::Avx512, 8..) => return (8, Avx512::call::<Machine<8, false>, f32>),
            (SimdLevel::Avx512, ..4) if tall => return (1, Avx512::call::<Machine<6, true>, f32>),
            (SimdLevel::Avx512, 2..4) => return (2, Avx512::call::<Machine<2, false>, f32>),
            (SimdLevel::Avx2, ..4) if tall => return (1, Avx2::call::<Machine<4, true>, f32>),
            _ => {}
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    if dtype == DType::F32 {
        use super::simd::Baseline;
        match vectors {
            8.. => return (8, Baseline::call::<Machine<8, false>, f32>),
            ..4 if tall => return (1, Baseline::call::<Machine<4, true>, f32>),
            _ => {}
        }
    }
    match vectors {
        4.. => (4, routine::<Machine<4, false>>(level, dtype)),
        _ => (1, routine::<Machine<1, false>>(level, dtype)),
    }
}

impl Code {
    /// # Safety
    /// The code's operands, found through `bases`, have these rows and strips, and scratch is large enough.
    #[inline(always)]
    unsafe fn run(&self, bases: &[usize], scratch: *mut u8, rows: Range<usize>, strips: &[Strip]) {
        let (code, bases) = (self.instructions.as_ptr(), bases.as_ptr());
        for strip in strips {
            // SAFETY: the strip's machine is of an available level, and the caller vouches for the rest.
            unsafe { (strip.run)(&Job { code, bases, scratch, rows: rows.clone(), strip }) };
        }
    }
}

/// A row of two tiles.
struct Halves([Box<dyn Step>; 2]);

impl Step for Halves {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        // SAFETY: each half's operands lie in the whole's.
        self.0.iter().try_for_each(|half| unsafe { half.run(frame) })
    }

    fn scratch(&self) -> usize {
        self.0[0].scratch()
    }
}

/// One block, whose code addresses the frame's slots directly.
struct Small {
    code: Code,
    rows: usize,
    strips: Strips,
}

impl Step for Small {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        // SAFETY: the operands are valid in the frame.
        unsafe { self.code.run(&frame.slots, frame.scratch.as_ptr(), 0..self.rows, &self.strips) };
        Ok(())
    }

    fn scratch(&self) -> usize {
        self.code.scratch
    }
}

/// The slots of code that runs block by block: the absolute one, then the block's address in each operand.
fn bases(at: [*mut u8; MOST_OPERANDS]) -> [usize; MOST_OPERANDS + 1] {
    std::array::from_fn(|slot| slot.checked_sub(1).map_or(0, |operand| at[operand].expose_provenance()))
}

/// Many blocks.
struct Large {
    code: Code,
    blocks: Blocks,
    /// The strips of a block of [`BLOCK`] columns.
    full: Strips,
    /// The strips of a narrower block.
    rest: Strips,
}

impl Step for Large {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        let work = |Block { at, rows, columns, scratch }: Block<MOST_OPERANDS>| {
            // SAFETY: the block lies in the operands, and scratch is as large as was asked.
            unsafe {
                self.code.run(&bases(at), scratch, 0..rows, if columns == BLOCK { &self.full } else { &self.rest })
            };
        };
        // SAFETY: the operands are valid in the frame.
        unsafe { self.blocks.each(frame, work) }
    }

    fn scratch(&self) -> usize {
        self.blocks.scratch()
    }
}
