//! Covers a block's columns with the interpreters whose tiles fit them, and runs code over those strips.

use std::ops::Range;

use smallvec::SmallVec;

use super::bytecode::Bytecode;
use super::machine::{Interpreter, Strip, StripArgs};
use crate::MOST_OPERANDS;
use crate::simd::{Isa, lanes_of, routine};
use base::tensor::DType;
use runtime::SimdLevel;

pub type Strips = SmallVec<[Strip; 4]>;

/// Covers the columns with the widest tiles that fit. Narrow remainders of many rows get tall tiles.
pub fn strips(level: SimdLevel, dtype: DType, rows: usize, columns: usize) -> Strips {
    let lanes = lanes_of(level, dtype);
    let mut strips = Strips::new();
    let mut first = 0;
    while first < columns {
        let left = columns - first;
        let (width, run) = interpreter(level, dtype, left.div_ceil(lanes), rows >= 3);
        let end = first + if left < width * lanes { left } else { left - left % (width * lanes) };
        strips.push(Strip { run, first, end, last: (end - 1) % lanes + 1 });
        first = end;
    }
    strips
}

/// The widest interpreter of at most so many vectors, and its width.
fn interpreter(level: SimdLevel, dtype: DType, vectors: usize, tall: bool) -> (usize, unsafe fn(&StripArgs)) {
    #[cfg(target_arch = "x86_64")]
    if dtype == DType::F32 {
        use fearless_simd::{Avx2, Avx512};
        match (level, vectors) {
            (SimdLevel::Avx512, 8..) => return (8, Avx512::call::<Interpreter<8, false>, f32>),
            (SimdLevel::Avx512, ..4) if tall => return (1, Avx512::call::<Interpreter<6, true>, f32>),
            (SimdLevel::Avx512, 2..4) => return (2, Avx512::call::<Interpreter<2, false>, f32>),
            (SimdLevel::Avx2, ..4) if tall => return (1, Avx2::call::<Interpreter<4, true>, f32>),
            _ => {}
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    if dtype == DType::F32 {
        use crate::simd::Baseline;
        match vectors {
            8.. => return (8, Baseline::call::<Interpreter<8, false>, f32>),
            ..4 if tall => return (1, Baseline::call::<Interpreter<4, true>, f32>),
            _ => {}
        }
    }
    match vectors {
        4.. => (4, routine::<Interpreter<4, false>>(level, dtype)),
        _ => (1, routine::<Interpreter<1, false>>(level, dtype)),
    }
}

impl Bytecode {
    /// # Safety
    /// The code's operands, found through `bases`, have these rows and strips, and scratch is large enough.
    #[inline(always)]
    pub unsafe fn run(&self, bases: &[usize], scratch: *mut u8, rows: Range<usize>, strips: &[Strip]) {
        let code = self.instructions.as_ptr();
        let bases = bases.as_ptr();
        for strip in strips {
            // SAFETY: `strips` chose the interpreter for the target's level. The operands and the scratch suit the
            // strip by this function's contract.
            unsafe { (strip.run)(&StripArgs { code, bases, scratch, rows: rows.clone(), strip }) };
        }
    }
}

/// The slots of code that runs block by block: the absolute one, then the block's address in each operand.
pub fn bases(at: [*mut u8; MOST_OPERANDS]) -> [usize; MOST_OPERANDS + 1] {
    std::array::from_fn(|slot| slot.checked_sub(1).map_or(0, |operand| at[operand].expose_provenance()))
}
