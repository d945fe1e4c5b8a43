//! The interpreter of a chain. Its accumulator is a tile of vectors that stays in registers.
//!
//! A bool is the float 0 or 1 while it is in the machine.

use std::hint::select_unpredictable;
use std::mem::transmute_copy;
use std::ops::Range;

use fearless_simd::prelude::*;

use super::bytecode::{AccessPattern, Bytecode, ChainInstruction, Opcode, OperandAddress, TILE_BYTES};
use super::calls::{CalleeArgs, bools};
use super::functions::approximate;
use crate::elementwise::{Arithmetic, Comparison, FloatFormula, FloatVector, Lanes, definition};
use crate::simd::{Float, Isa, Routine, Vector, VectorStep, lanes, prefetch};
use crate::stored::Stored;
use base::error::Result;
use base::tensor::f16;
use runtime::Frame;

/// Some columns of every row, and the interpreter whose tile fits them.
#[derive(Clone, Copy)]
pub struct Strip {
    pub run: unsafe fn(&StripArgs),
    pub first: usize,
    pub end: usize,
    /// The lanes in use in a tile's last vector.
    pub last: usize,
}

/// One run of the code over a strip.
pub struct StripArgs {
    /// Begins with [`Opcode::Load`], and ends with [`Opcode::End`].
    pub code: *const ChainInstruction,
    /// What the slots of the code's addresses index.
    pub bases: *const usize,
    pub scratch: *mut u8,
    pub rows: Range<usize>,
    pub strip: *const Strip,
}

/// The machine with a tile of `N` vectors: along a row or, if `TALL`, one from each of `N` rows.
pub struct Interpreter<const N: usize, const TALL: bool>;

/// Repeats a statement for each vector of the tile. A loop that the compiler left rolled would put the tile in memory.
macro_rules! each {
    ($j:ident => $body:expr) => { each!($j, $body, 0 1 2 3 4 5 6 7) };
    ($j:ident, $body:expr, $($index:literal)*) => {{ $(if const { $index < N } { let $j: usize = $index; $body; })* }};
}

#[inline(always)]
fn exact<F: FloatFormula, S: Isa, T: Float>(a: Vector<S, T>, b: Vector<S, T>) -> Vector<S, T> {
    F::apply(Lanes::new(a), Lanes::new(b)).vector
}

#[inline(always)]
fn compare<F: Comparison, S: Isa, T: Float>(a: Vector<S, T>, b: Vector<S, T>) -> Vector<S, T> {
    F::apply(Lanes::new(a), Lanes::new(b)).select(a.of(1.0), a.of(0.0))
}

/// The place of the tile that is being computed.
struct TileCursor<S: Isa, const N: usize, const TALL: bool> {
    simd: S,
    bases: *const usize,
    scratch: *mut u8,
    row: usize,
    column: usize,
    /// The rows that a tall tile has. Its spare vectors have the last row's address, and are stored before it.
    height: usize,
    last: usize,
    part: S::Part,
    /// The last kind of access that needs no mask.
    whole: AccessPattern,
}

impl<S: Isa, const N: usize, const TALL: bool> TileCursor<S, N, TALL> {
    #[inline(always)]
    fn new<T: Float>(simd: S, bases: *const usize, scratch: *mut u8, last: usize) -> Self {
        let along = if last < lanes::<S, T>() { AccessPattern::Padded } else { AccessPattern::Exact };
        let part = simd.part::<T>(last);
        let whole = if TALL { AccessPattern::Spilled } else { along };
        Self { simd, bases, scratch, row: 0, column: 0, height: 1, last, part, whole }
    }

    /// The tile's first element in an operand.
    #[inline(always)]
    unsafe fn first(&self, operand: &OperandAddress) -> *mut u8 {
        // SAFETY: `chain::step` gives an address only a slot that the bases have: the frame's, or one that `bases`
        // fills.
        let base = unsafe { *self.bases.add(operand.loc.slot) };
        let within = self.row as isize * operand.row + self.column as isize * operand.column;
        let is_spilled = operand.access == AccessPattern::Spilled;
        let base = select_unpredictable(is_spilled, self.scratch.expose_provenance(), base.wrapping_add_signed(within));
        std::ptr::with_exposed_provenance_mut(base.wrapping_add(operand.loc.offset))
    }

    #[inline(always)]
    fn vector<T: Float>(&self, first: *mut u8, operand: &OperandAddress, j: usize) -> *mut T {
        let bytes =
            if TALL { j.min(self.height - 1) as isize * operand.row } else { (j * size_of::<Vector<S, T>>()) as isize };
        first.wrapping_offset(bytes).cast()
    }

    /// Whether the operand's part of the tile is whole vectors that follow each other.
    #[inline(always)]
    fn is_whole(&self, operand: &OperandAddress) -> bool {
        operand.access as u8 <= self.whole as u8
    }

    /// Whether the tile is a run of full, wide vectors of float32, which it converts without a call.
    #[inline(always)]
    fn converts<T: Float>(&self) -> bool {
        (const { !TALL && N >= 4 && size_of::<T>() == 4 && lanes::<S, T>() >= 8 }) && self.whole == AccessPattern::Exact
    }

    /// A tile touches memory in bursts, with which the processor's own prefetching falls behind.
    #[inline(always)]
    fn look_ahead(operand: &OperandAddress, first: *mut u8) {
        if size_of::<[Vector<S, f32>; N]>() >= 256 && operand.streams {
            for line in 0..size_of::<[Vector<S, f32>; N]>() / 64 {
                prefetch(first.wrapping_add(4 * TILE_BYTES + line * 64));
            }
        }
    }

    #[inline(always)]
    unsafe fn load<T: Float>(&self, operand: &OperandAddress) -> [Vector<S, T>; N] {
        let simd = self.simd;
        let mut tile = [simd.splat(T::default()); N];
        // SAFETY: `strips` keeps the tile within the operand, and `chain::step` gives it an access pattern that allows
        // the lanes touched here.
        unsafe {
            let first = self.first(operand);
            if self.is_whole(operand) {
                each!(j => tile[j] = simd.load(first.cast::<T>().add(j * lanes::<S, T>())));
                Self::look_ahead(operand, first);
            } else if operand.access == AccessPattern::Splat {
                each!(j => tile[j] = simd.splat(*self.vector::<T>(first, operand, if TALL { j } else { 0 })));
            } else {
                each!(j => {
                    let from = self.vector::<T>(first, operand, j);
                    tile[j] = if TALL || j == N - 1 { simd.load_part(from, self.part) } else { simd.load(from) }
                });
            }
        }
        tile
    }

    #[inline(always)]
    unsafe fn store<T: Float>(&self, operand: &OperandAddress, tile: [Vector<S, T>; N]) {
        // SAFETY: as in `load`.
        unsafe {
            let first = self.first(operand);
            if self.is_whole(operand) {
                Self::look_ahead(operand, first);
                return each!(j => self.simd.store(first.cast::<T>().add(j * lanes::<S, T>()), tile[j]));
            }
            each!(order => {
                let j = if TALL { N - 1 - order } else { order };
                match self.vector::<T>(first, operand, j) {
                    to if TALL || j == N - 1 => self.simd.store_part(to, self.part, tile[j]),
                    to => self.simd.store(to, tile[j]),
                }
            });
        }
    }

    #[inline(always)]
    unsafe fn call<T: Float>(&self, instruction: &ChainInstruction) {
        let operand = &instruction.operand;
        let pitch = size_of::<Vector<S, T>>();
        let (rows, len) = if TALL { (self.height, self.last) } else { (1, (N - 1) * lanes::<S, T>() + self.last) };
        // SAFETY: `Assembler::call_as` gives each call its callee, and `strips` keeps the tile within the operand.
        unsafe {
            let other = self.first(operand);
            let row = if operand.access == AccessPattern::Spilled { pitch as isize } else { operand.row };
            let call = CalleeArgs { tile: self.scratch, pitch, rows, len, other, row, column: operand.column };
            instruction.callee.unwrap_unchecked()(&call);
        }
    }

    #[inline(always)]
    unsafe fn compute<T: Float>(&self, mut code: *const ChainInstruction) {
        // SAFETY: `assemble` begins the code with `Load`, ends it with `End`, follows each two-part instruction with
        // its second, and counts every spill in the scratch that it asks for.
        unsafe {
            let mut acc = self.load::<T>(&(*code).operand);
            loop {
                code = code.add(1);
                let instruction = &*code;
                // The table's function of the accumulator's vector `a` and, if it is named, the operand's `b`.
                macro_rules! apply {
                    ($kind:ident $func:ident(a)) => {
                        each!(j => acc[j] = $kind::<definition!($func, FLOATS), S, T>(acc[j], acc[j]))
                    };
                    ($kind:ident $func:ident(a, b)) => {{
                        let b = self.load::<T>(&instruction.operand);
                        each!(j => acc[j] = $kind::<definition!($func, FLOATS), S, T>(acc[j], b[j]))
                    }};
                    ($kind:ident $func:ident(b, a)) => {{
                        let b = self.load::<T>(&instruction.operand);
                        each!(j => acc[j] = $kind::<definition!($func, FLOATS), S, T>(b[j], acc[j]))
                    }};
                }
                match instruction.op {
                    Opcode::Load => acc = self.load::<T>(&instruction.operand),
                    Opcode::Store => self.store::<T>(&instruction.operand, acc),
                    Opcode::StoreAndLoad => {
                        code = code.add(1);
                        self.store::<T>(&instruction.operand, acc);
                        acc = self.load::<T>(&(*code).operand);
                    }
                    Opcode::StoreAndEnd => return self.store::<T>(&instruction.operand, acc),
                    Opcode::Add => apply!(exact Add(a, b)),
                    Opcode::Sub => apply!(exact Sub(a, b)),
                    Opcode::SubFrom => apply!(exact Sub(b, a)),
                    Opcode::Mul => apply!(exact Mul(a, b)),
                    Opcode::Div => apply!(exact Div(a, b)),
                    Opcode::DivInto => apply!(exact Div(b, a)),
                    Opcode::Maximum => apply!(exact Maximum(a, b)),
                    Opcode::Minimum => apply!(exact Minimum(a, b)),
                    Opcode::Equal
                    | Opcode::NotEqual
                    | Opcode::Less
                    | Opcode::LessEqual
                    | Opcode::Greater
                    | Opcode::GreaterEqual => {
                        // One load serves all six, which keeps the interpreter small.
                        let b = self.load::<T>(&instruction.operand);
                        macro_rules! test {
                            ($func:ident($x:ident, $y:ident)) => {
                                each!(j => acc[j] = compare::<definition!($func, FLOATS), S, T>($x[j], $y[j]))
                            };
                        }
                        match instruction.op {
                            Opcode::Equal => test!(Equal(acc, b)),
                            Opcode::NotEqual => test!(NotEqual(acc, b)),
                            Opcode::Less => test!(Less(acc, b)),
                            Opcode::LessEqual => test!(LessEqual(acc, b)),
                            Opcode::Greater => test!(Less(b, acc)),
                            _ => test!(LessEqual(b, acc)),
                        }
                    }
                    Opcode::Select => {
                        code = code.add(1);
                        let yes = self.load::<T>(&instruction.operand);
                        let no = self.load::<T>(&(*code).operand);
                        each!(j => acc[j] = Lanes::new(acc[j]).is_zero().select(no[j], yes[j]));
                    }
                    Opcode::Square => apply!(exact Mul(a)),
                    Opcode::Neg => apply!(exact Neg(a)),
                    Opcode::Abs => apply!(exact Abs(a)),
                    Opcode::Sqrt => apply!(exact Sqrt(a)),
                    Opcode::Rsqrt => apply!(exact Rsqrt(a)),
                    Opcode::Exp => apply!(approximate Exp(a)),
                    Opcode::Tanh => apply!(approximate Tanh(a)),
                    Opcode::Sigmoid => apply!(approximate Sigmoid(a)),
                    Opcode::LoadHalves if self.converts::<T>() => {
                        let from = self.first(&instruction.operand).cast::<f16>();
                        each!(j => acc[j] = transmute_copy(&f16::widen(self.simd, from.add(j * lanes::<S, T>()))));
                    }
                    Opcode::StoreHalves if self.converts::<T>() => {
                        let to = self.first(&instruction.operand).cast::<f16>();
                        each!(j => f16::narrow(self.simd, transmute_copy(&acc[j]), to.add(j * lanes::<S, T>())));
                    }
                    Opcode::StoreBools if self.converts::<T>() => {
                        let to = self.first(&instruction.operand);
                        let width = lanes::<S, T>();
                        each!(j => to.add(j * width).copy_from(bools::<S, T>(self.simd, acc[j]).as_ptr(), width));
                    }
                    Opcode::Call | Opcode::LoadHalves | Opcode::StoreHalves | Opcode::StoreBools => {
                        *self.scratch.cast::<[Vector<S, T>; N]>() = acc;
                        self.call::<T>(instruction);
                        acc = *self.scratch.cast::<[Vector<S, T>; N]>();
                    }
                    Opcode::End => return,
                }
            }
        }
    }
}

impl<const N: usize, const TALL: bool> Routine for Interpreter<N, TALL> {
    type Args = StripArgs;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, job: &StripArgs) {
        // SAFETY: `Bytecode::run` borrows the strip for the length of this call.
        let &Strip { first, end, last, .. } = unsafe { &*job.strip };
        let mut tile = TileCursor::<S, N, TALL> {
            row: job.rows.start,
            column: first,
            ..TileCursor::new::<T>(simd, job.bases, job.scratch, last)
        };
        while tile.row < job.rows.end {
            if TALL {
                tile.height = N.min(job.rows.end - tile.row);
            }
            // SAFETY: the loop keeps the tile within the rows and the strip, which lie in the operands by the contract
            // of `Bytecode::run`.
            unsafe { tile.compute::<T>(job.code) };
            tile.column += if TALL { 1 } else { N } * lanes::<S, T>();
            if tile.column >= end {
                tile.row += tile.height;
                tile.column = first;
            }
        }
    }
}

/// A chain whose operands are one tile of `N` vectors, which needs no loop and no strides.
pub struct OneTile<const N: usize> {
    pub code: Bytecode,
    /// The lanes in use in the last vector.
    pub last: usize,
}

impl<const N: usize> VectorStep for OneTile<N> {
    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(&self, simd: S, frame: &mut Frame) -> Result<()> {
        let tile = TileCursor::<S, N, false>::new::<T>(simd, frame.slots.as_ptr(), frame.scratch.as_ptr(), self.last);
        // SAFETY: `chain::step` chooses this step only for operands that are this one tile, and they are valid by the
        // contract of `Step::run`.
        unsafe { tile.compute::<T>(self.code.instructions.as_ptr()) };
        Ok(())
    }

    fn scratch(&self) -> usize {
        self.code.scratch
    }
}
