//! Runs many terms on floats and bools in one pass: an expression becomes the code of an accumulator machine, which
//! is interpreted once for each tile of vectors.

mod assemble;
mod calls;
mod machine;

use smallvec::SmallVec;

use self::assemble::{Code, Form, assemble};
use self::machine::{Access, Address, Job, Machine, Strip};
use super::blocks::{BLOCK, Blocks};
use super::simd::{Isa, lanes_of, routine};
use super::{Expr, Frame, Func, Loc, MOST_OPERANDS, Operand, SimdLevel, Step};
use crate::error::Result;
use crate::tensor::DType;

/// Whether a chain can apply `func` to arguments of `dtype`.
pub fn has(func: Func, dtype: DType) -> bool {
    matches!(dtype, DType::F32 | DType::F64 | DType::Bool)
        && Form::of(func, dtype == DType::Bool, SimdLevel::Portable, dtype).is_some()
}

/// The step of an expression whose floats are all of `dtype`.
pub fn step(
    level: SimdLevel,
    dtype: DType,
    expr: &Expr,
    inputs: &[Operand],
    outputs: &[Operand],
) -> Result<Box<dyn Step>> {
    let operands = inputs.iter().chain(outputs);
    let blocks = Blocks::new(operands.clone());
    let address = |(index, operand): (usize, &Operand)| {
        let place = &blocks.places[index];
        let access = match place.column {
            0 => Access::Splat,
            _ if index < inputs.len() && blocks.columns == 1 => Access::Splat,
            _ if operand.padded && operand.layout.len() == blocks.columns => Access::Padded,
            _ => Access::Exact,
        };
        let loc = if blocks.is_single() { place.loc } else { Loc { slot: index + 1, offset: 0 } };
        Address { access, loc, row: place.row, column: place.column }
    };
    let addresses: SmallVec<[Address; 8]> = operands.enumerate().map(address).collect();
    let code = assemble(level, dtype, expr, inputs, &addresses)?;
    let strips = |columns| strips(level, dtype, blocks.rows, columns);
    Ok(if blocks.is_single() {
        match strips(blocks.columns)[..] {
            [strip] => Box::new(Small { code, rows: blocks.rows, strips: [strip] }),
            ref strips => Box::new(Small { code, rows: blocks.rows, strips: strips.to_vec() }),
        }
    } else {
        Box::new(Large { code, full: strips(BLOCK), rest: strips(blocks.columns % BLOCK), blocks })
    })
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

/// The widest machine of at most so many vectors, and its width. Each is a copy of the interpreter, so only
/// float32, where latency counts most, has many.
fn machine(level: SimdLevel, dtype: DType, vectors: usize, tall: bool) -> (usize, unsafe fn(&Job)) {
    #[cfg(target_arch = "x86_64")]
    if dtype == DType::F32 {
        use fearless_simd::{Avx2, Avx512};
        match (level, vectors) {
            (SimdLevel::Avx512, 8..) => return (8, Avx512::call::<Machine<8, false>, f32>),
            (SimdLevel::Avx512, ..=2) if tall => return (1, Avx512::call::<Machine<6, true>, f32>),
            (SimdLevel::Avx512, 3) => return (3, Avx512::call::<Machine<3, false>, f32>),
            (SimdLevel::Avx512, 2) => return (2, Avx512::call::<Machine<2, false>, f32>),
            (SimdLevel::Avx2, ..4) if tall => return (1, Avx2::call::<Machine<4, true>, f32>),
            (SimdLevel::Avx2, 2..4) => return (2, Avx2::call::<Machine<2, false>, f32>),
            _ => {}
        }
    }
    #[cfg(target_arch = "aarch64")]
    if dtype == DType::F32 && vectors >= 8 {
        return (8, super::simd::Baseline::call::<Machine<8, false>, f32>);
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
    unsafe fn run(&self, bases: &[usize], frame: &Frame, rows: usize, strips: &[Strip]) {
        let (code, bases, scratch) = (self.instructions.as_ptr(), bases.as_ptr(), frame.scratch.as_ptr());
        for strip in strips {
            // SAFETY: the strip's machine is of an available level, and the caller vouches for the rest.
            unsafe { (strip.run)(&Job { code, bases, scratch, rows, strip }) };
        }
    }
}

/// One block, whose code addresses the frame's slots directly.
struct Small<Strips> {
    code: Code,
    rows: usize,
    strips: Strips,
}

impl<Strips: AsRef<[Strip]> + Send + Sync> Step for Small<Strips> {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        // SAFETY: the operands are valid in the frame.
        unsafe { self.code.run(&frame.slots, frame, self.rows, self.strips.as_ref()) };
        Ok(())
    }

    fn scratch(&self) -> usize {
        self.code.scratch
    }
}

/// Many blocks. The code's slots are the absolute one, then the block's address in each operand.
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
        let mut bases = [0; MOST_OPERANDS + 1];
        // SAFETY: the operands are valid in the frame, and each block lies within them.
        unsafe {
            self.blocks.each(frame, |addresses, rows, columns| {
                bases[1..].iter_mut().zip(addresses).for_each(|(base, address)| *base = address.expose_provenance());
                self.code.run(&bases, frame, rows, if columns == BLOCK { &self.full } else { &self.rest });
                Ok(())
            })
        }
    }

    fn scratch(&self) -> usize {
        self.code.scratch
    }
}
