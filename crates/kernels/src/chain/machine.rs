//! The interpreter of a chain. Its accumulator is a tile of vectors that stays in registers.
//!
//! A bool is the float 0 or 1 while it is in the machine.

use std::hint::select_unpredictable;
use std::ops::Range;

use fearless_simd::prelude::*;

use super::assemble::Code;
use super::calls::{Call, Callee, bools};
use super::halves;
use crate::math::{self, Real};
use crate::simd::{Float, Isa, Kernel, Routine, Vector, lanes, prefetch};
use base::error::Result;
use base::tensor::f16;
use runtime::{Frame, Loc};

/// The bytes that the largest tile takes in scratch. The first such tile is where calls find the accumulator.
pub const TILE_BYTES: usize = 512;

/// What an instruction does with the accumulator and, where it has one, its operand.
#[derive(Clone, Copy, Debug)]
pub enum Op {
    Load,
    Store,
    /// A store and the load that follows it, with one dispatch.
    StoreAndLoad,
    StoreAndEnd,
    Add,
    Sub,
    /// The operand less the accumulator.
    SubFrom,
    Mul,
    Div,
    /// The operand over the accumulator.
    DivInto,
    Maximum,
    Minimum,
    Equal,
    NotEqual,
    Less,
    LessEqual,
    Greater,
    GreaterEqual,
    /// The operand where the accumulator is true, else the operand of the next instruction, which is skipped.
    Select,
    Square,
    Neg,
    Abs,
    Sqrt,
    Exp,
    Tanh,
    Sigmoid,
    Call,
    /// Calls that read or write consecutive elements of another type, which a full tile does without leaving its registers.
    LoadHalves,
    StoreHalves,
    StoreBools,
    End,
}

/// How an operand's vectors are reached, from the least demanding way to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// A tile in scratch, at the offset of the instruction's address.
    Spilled,
    /// Consecutive elements whose last vector may be touched whole.
    Padded,
    /// Consecutive elements, and not a byte more.
    Exact,
    /// One element a row.
    Splat,
}

/// Where an operand is. Distances are in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Address {
    pub access: Access,
    /// Whether it is long enough to be worth prefetching.
    pub streams: bool,
    pub loc: Loc,
    pub row: isize,
    pub column: isize,
}

#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    pub op: Op,
    pub operand: Address,
    pub callee: Option<Callee>,
}

/// Some columns of every row, and the interpreter whose tile fits them.
#[derive(Clone, Copy)]
pub struct Strip {
    pub run: unsafe fn(&Job),
    pub first: usize,
    pub end: usize,
    /// The lanes in use in a tile's last vector.
    pub last: usize,
}

/// One run of the code over a strip.
pub struct Job {
    /// Begins with [`Op::Load`], and ends with [`Op::End`].
    pub code: *const Instruction,
    /// What the slots of the code's addresses index.
    pub bases: *const usize,
    pub scratch: *mut u8,
    pub rows: Range<usize>,
    pub strip: *const Strip,
}

/// The machine with a tile of `N` vectors: along a row or, if `TALL`, one from each of `N` rows.
pub struct Machine<const N: usize, const TALL: bool>;

/// Repeats a statement for each vector of the tile. A loop that the compiler left rolled would put the tile in memory.
macro_rules! each {
    ($j:ident => $body:expr) => { each!($j, $body, 0 1 2 3 4 5 6 7) };
    ($j:ident, $body:expr, $($index:literal)*) => {{ $(if const { $index < N } { let $j: usize = $index; $body; })* }};
}

/// The place of the tile that is being computed.
struct Tile<S: Isa, const N: usize, const TALL: bool> {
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
    whole: Access,
}

impl<S: Isa, const N: usize, const TALL: bool> Tile<S, N, TALL> {
    #[inline(always)]
    fn new<T: Float>(simd: S, bases: *const usize, scratch: *mut u8, last: usize) -> Self {
        let along = if last < lanes::<S, T>() { Access::Padded } else { Access::Exact };
        let (part, whole) = (simd.part::<T>(last), if TALL { Access::Spilled } else { along });
        Self { simd, bases, scratch, row: 0, column: 0, height: 1, last, part, whole }
    }

    /// The tile's first element in an operand.
    #[inline(always)]
    unsafe fn first(&self, operand: &Address) -> *mut u8 {
        // SAFETY: the job's bases have the slot.
        let base = unsafe { *self.bases.add(operand.loc.slot) };
        let within = self.row as isize * operand.row + self.column as isize * operand.column;
        let is_spilled = operand.access == Access::Spilled;
        let base = select_unpredictable(is_spilled, self.scratch.expose_provenance(), base.wrapping_add_signed(within));
        std::ptr::with_exposed_provenance_mut(base.wrapping_add(operand.loc.offset))
    }

    #[inline(always)]
    fn vector<T: Float>(&self, first: *mut u8, operand: &Address, j: usize) -> *mut T {
        let bytes =
            if TALL { j.min(self.height - 1) as isize * operand.row } else { (j * size_of::<Vector<S, T>>()) as isize };
        first.wrapping_offset(bytes).cast()
    }

    /// Whether the operand's part of the tile is whole vectors that follow each other.
    #[inline(always)]
    fn is_whole(&self, operand: &Address) -> bool {
        operand.access as u8 <= self.whole as u8
    }

    /// Whether the tile is a run of full, wide vectors of float32, which it converts without a call.
    #[inline(always)]
    fn converts<T: Float>(&self) -> bool {
        (const { !TALL && N >= 4 && size_of::<T>() == 4 && lanes::<S, T>() >= 8 }) && self.whole == Access::Exact
    }

    /// A tile touches memory in bursts, with which the processor's own prefetching falls behind.
    #[inline(always)]
    fn look_ahead(operand: &Address, first: *mut u8) {
        if size_of::<[Vector<S, f32>; N]>() >= 256 && operand.streams {
            for line in 0..size_of::<[Vector<S, f32>; N]>() / 64 {
                prefetch(first.wrapping_add(4 * TILE_BYTES + line * 64));
            }
        }
    }

    #[inline(always)]
    unsafe fn load<T: Float>(&self, operand: &Address) -> [Vector<S, T>; N] {
        let simd = self.simd;
        let mut tile = [simd.splat(T::default()); N];
        // SAFETY: the tile lies in the operand, and only the lanes that its access allows are read.
        unsafe {
            let first = self.first(operand);
            if self.is_whole(operand) {
                each!(j => tile[j] = simd.load(first.cast::<T>().add(j * lanes::<S, T>())));
                Self::look_ahead(operand, first);
            } else if operand.access == Access::Splat {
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
    unsafe fn store<T: Float>(&self, operand: &Address, tile: [Vector<S, T>; N]) {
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
    unsafe fn call<T: Float>(&self, instruction: &Instruction) {
        let (operand, pitch) = (&instruction.operand, size_of::<Vector<S, T>>());
        let (rows, len) = if TALL { (self.height, self.last) } else { (1, (N - 1) * lanes::<S, T>() + self.last) };
        // SAFETY: a call has a callee, and the tile lies in its operand.
        unsafe {
            let (other, row) =
                (self.first(operand), if operand.access == Access::Spilled { pitch as isize } else { operand.row });
            let call = Call { tile: self.scratch, pitch, rows, len, other, row, column: operand.column };
            instruction.callee.unwrap_unchecked()(&call);
        }
    }

    #[inline(always)]
    unsafe fn compute<T: Float>(&self, mut code: *const Instruction) {
        // SAFETY: the code ends with `End`, its operands hold the tile, and scratch holds its spills.
        unsafe {
            let mut acc = self.load::<T>(&(*code).operand);
            loop {
                code = code.add(1);
                let instruction = &*code;
                macro_rules! apply {
                    (|$a:ident| $body:expr) => { each!(j => { let $a = acc[j]; acc[j] = $body }) };
                    (|$a:ident, $b:ident| $body:expr) => {{
                        let operand = self.load::<T>(&instruction.operand);
                        each!(j => { let ($a, $b) = (acc[j], operand[j]); acc[j] = $body })
                    }};
                }
                match instruction.op {
                    Op::Load => acc = self.load::<T>(&instruction.operand),
                    Op::Store => self.store::<T>(&instruction.operand, acc),
                    Op::StoreAndLoad => {
                        code = code.add(1);
                        self.store::<T>(&instruction.operand, acc);
                        acc = self.load::<T>(&(*code).operand);
                    }
                    Op::StoreAndEnd => return self.store::<T>(&instruction.operand, acc),
                    Op::Add => apply!(|a, b| a + b),
                    Op::Sub => apply!(|a, b| a - b),
                    Op::SubFrom => apply!(|a, b| b - a),
                    Op::Mul => apply!(|a, b| a * b),
                    Op::Div => apply!(|a, b| a / b),
                    Op::DivInto => apply!(|a, b| b / a),
                    Op::Maximum => apply!(|a, b| a.maximum(b)),
                    Op::Minimum => apply!(|a, b| a.minimum(b)),
                    Op::Equal | Op::NotEqual | Op::Less | Op::LessEqual | Op::Greater | Op::GreaterEqual => {
                        let b = self.load::<T>(&instruction.operand);
                        let (zero, one) = (b[0].of(0.0), b[0].of(1.0));
                        match instruction.op {
                            Op::Equal => each!(j => acc[j] = acc[j].simd_eq(b[j]).select(one, zero)),
                            Op::NotEqual => each!(j => acc[j] = acc[j].simd_eq(b[j]).select(zero, one)),
                            Op::Less => each!(j => acc[j] = acc[j].simd_lt(b[j]).select(one, zero)),
                            Op::LessEqual => each!(j => acc[j] = acc[j].simd_le(b[j]).select(one, zero)),
                            Op::Greater => each!(j => acc[j] = b[j].simd_lt(acc[j]).select(one, zero)),
                            _ => each!(j => acc[j] = b[j].simd_le(acc[j]).select(one, zero)),
                        }
                    }
                    Op::Select => {
                        code = code.add(1);
                        let (yes, no) = (self.load::<T>(&instruction.operand), self.load::<T>(&(*code).operand));
                        each!(j => acc[j] = acc[j].simd_eq(acc[j].of(0.0)).select(no[j], yes[j]));
                    }
                    Op::Square => apply!(|a| a * a),
                    Op::Neg => apply!(|a| -a),
                    Op::Abs => apply!(|a| a.abs()),
                    Op::Sqrt => apply!(|a| a.sqrt()),
                    Op::Exp => apply!(|a| math::exp(a)),
                    Op::Tanh => apply!(|a| math::tanh(a)),
                    Op::Sigmoid => apply!(|a| math::sigmoid(a)),
                    Op::LoadHalves if self.converts::<T>() => {
                        let from = self.first(&instruction.operand).cast::<f16>();
                        each!(j => halves::widen::<S>(from.add(j * lanes::<S, T>()), (&raw mut acc[j]).cast()));
                    }
                    Op::StoreHalves if self.converts::<T>() => {
                        let to = self.first(&instruction.operand).cast::<f16>();
                        each!(j => halves::narrow::<S>((&raw const acc[j]).cast(), to.add(j * lanes::<S, T>())));
                    }
                    Op::StoreBools if self.converts::<T>() => {
                        let (to, width) = (self.first(&instruction.operand), lanes::<S, T>());
                        each!(j => to.add(j * width).copy_from(bools::<S, T>(self.simd, acc[j]).as_ptr(), width));
                    }
                    Op::Call | Op::LoadHalves | Op::StoreHalves | Op::StoreBools => {
                        *self.scratch.cast::<[Vector<S, T>; N]>() = acc;
                        self.call::<T>(instruction);
                        acc = *self.scratch.cast::<[Vector<S, T>; N]>();
                    }
                    Op::End => return,
                }
            }
        }
    }
}

impl<const N: usize, const TALL: bool> Routine for Machine<N, TALL> {
    type Args = Job;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, job: &Job) {
        // SAFETY: the job's strip outlives it.
        let &Strip { first, end, last, .. } = unsafe { &*job.strip };
        let mut tile = Tile::<S, N, TALL> {
            row: job.rows.start,
            column: first,
            ..Tile::new::<T>(simd, job.bases, job.scratch, last)
        };
        while tile.row < job.rows.end {
            if TALL {
                tile.height = N.min(job.rows.end - tile.row);
            }
            // SAFETY: the tile lies in the job's operands.
            unsafe { tile.compute::<T>(job.code) };
            tile.column += if TALL { 1 } else { N } * lanes::<S, T>();
            if tile.column >= end {
                (tile.row, tile.column) = (tile.row + tile.height, first);
            }
        }
    }
}

/// A chain whose operands are one tile of `N` vectors, which needs no loop and no strides.
pub struct Once<const N: usize> {
    pub code: Code,
    /// The lanes in use in the last vector.
    pub last: usize,
}

impl<const N: usize> Kernel for Once<N> {
    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(&self, simd: S, frame: &mut Frame) -> Result<()> {
        let tile = Tile::<S, N, false>::new::<T>(simd, frame.slots.as_ptr(), frame.scratch.as_ptr(), self.last);
        // SAFETY: the tile is the operands, which are valid in the frame.
        unsafe { tile.compute::<T>(self.code.instructions.as_ptr()) };
        Ok(())
    }

    fn scratch(&self) -> usize {
        self.code.scratch
    }
}
