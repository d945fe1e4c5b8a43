//! The instructions of the accumulator machine.

use super::calls::ChainCallee;
use runtime::{Loc, StepVec};

/// The bytes that the largest tile takes in scratch. The first such tile is where calls find the accumulator.
pub const TILE_BYTES: usize = 512;

/// What an instruction does with the accumulator and, where it has one, its operand.
#[derive(Clone, Copy, Debug)]
pub enum Opcode {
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
    Rsqrt,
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
pub enum AccessPattern {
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
pub struct OperandAddress {
    pub access: AccessPattern,
    /// Whether it is long enough to be worth prefetching.
    pub streams: bool,
    pub loc: Loc,
    pub row: isize,
    pub column: isize,
}

#[derive(Clone, Copy, Debug)]
pub struct ChainInstruction {
    pub op: Opcode,
    pub operand: OperandAddress,
    pub callee: Option<ChainCallee>,
}

/// A program and the bytes of scratch that it needs.
pub struct Bytecode {
    pub instructions: StepVec<ChainInstruction>,
    pub scratch: usize,
}
