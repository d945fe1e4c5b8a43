//! Turns an expression into the machine's instructions, term by term in its order.

use smallvec::SmallVec;

use super::bytecode::{AccessPattern, Bytecode, ChainInstruction, Opcode, OperandAddress, TILE_BYTES};
use super::calls::{ChainCallee, LoadBools, LoadStrided, StoreBools};
use super::conversions::Conversions;
use super::functions;
use crate::simd::routine;
use crate::{Arg, Expr, Func, Term};
use base::error::{Result, bail};
use base::tensor::DType;
use runtime::{Loc, Operand, SimdLevel, StepVec, Target};

/// How the machine computes a function.
#[derive(Clone, Copy)]
pub enum Selection {
    Unary(Opcode),
    /// The instructions for when the accumulator is the first argument, and the second.
    Binary(Opcode, Opcode),
    /// Some instructions that [`Assembler::compose`] knows.
    Composed,
    Called(ChainCallee),
}

impl Selection {
    /// The instructions for `func` on floats, or on bools if `logical`, in a chain of `dtype`.
    pub fn of(func: Func, logical: bool, level: SimdLevel, dtype: DType) -> Option<Self> {
        let either_way = |op| Self::Binary(op, op);
        Some(match func {
            Func::Cast | Func::Select => Self::Composed,
            Func::Equal => either_way(Opcode::Equal),
            Func::NotEqual => either_way(Opcode::NotEqual),
            Func::Less => Self::Binary(Opcode::Less, Opcode::Greater),
            Func::LessEqual => Self::Binary(Opcode::LessEqual, Opcode::GreaterEqual),
            Func::Maximum => either_way(Opcode::Maximum),
            Func::Minimum => either_way(Opcode::Minimum),
            Func::Not if logical => Self::Composed,
            Func::And if logical => either_way(Opcode::Mul),
            Func::Or if logical => either_way(Opcode::Maximum),
            Func::Xor if logical => either_way(Opcode::NotEqual),
            _ if logical => return None,
            Func::Add => either_way(Opcode::Add),
            Func::Sub => Self::Binary(Opcode::Sub, Opcode::SubFrom),
            Func::Mul => either_way(Opcode::Mul),
            Func::Div => Self::Binary(Opcode::Div, Opcode::DivInto),
            Func::Neg => Self::Unary(Opcode::Neg),
            Func::Abs => Self::Unary(Opcode::Abs),
            Func::Sqrt => Self::Unary(Opcode::Sqrt),
            Func::Exp => Self::Unary(Opcode::Exp),
            Func::Tanh => Self::Unary(Opcode::Tanh),
            Func::Sigmoid => Self::Unary(Opcode::Sigmoid),
            Func::Rsqrt => Self::Unary(Opcode::Rsqrt),
            _ => Self::Called(functions::callee(func, level, dtype)?),
        })
    }
}

/// An input or a term.
#[derive(Clone, Copy)]
struct VirtualRegister {
    /// Where instructions find it, once they can.
    address: Option<OperandAddress>,
    /// The count of uses that are still to come.
    uses: usize,
}

struct Assembler<'a> {
    level: SimdLevel,
    dtype: DType,
    inputs: &'a [Operand],
    /// Of the inputs, then the outputs.
    addresses: &'a [OperandAddress],
    /// The inputs, then the terms.
    values: StepVec<VirtualRegister>,
    /// The value in the accumulator.
    held: Option<usize>,
    /// A bit for each tile of scratch that is in use.
    taken: u128,
    code: Bytecode,
}

/// The code of `expr` in a chain of `dtype`. `addresses` has those of the inputs, then those of the outputs.
pub fn assemble(
    Target { level, memory, .. }: Target,
    dtype: DType,
    expr: &Expr,
    inputs: &[Operand],
    addresses: &[OperandAddress],
) -> Result<Bytecode> {
    let code = Bytecode { instructions: StepVec::with_capacity_in(2 * expr.terms.len() + 3, memory), scratch: 0 };
    let values = memory
        .collect(std::iter::repeat_n(VirtualRegister { address: None, uses: 0 }, inputs.len() + expr.terms.len()));
    let mut assembler = Assembler { level, dtype, inputs, addresses, values, held: None, taken: 1, code };
    for (index, (input, address)) in inputs.iter().zip(addresses).enumerate() {
        let is_direct = input.dtype == dtype && [0, dtype.size() as isize].contains(&address.column);
        assembler.values[index].address = is_direct.then_some(*address);
    }
    for &arg in expr.terms.iter().flat_map(|term| &term.args) {
        let value = assembler.value(arg);
        assembler.values[value].uses += 1;
    }
    for (index, term) in expr.terms.iter().enumerate() {
        assembler.term(term, expr.argument_dtype(term, inputs))?;
        assembler.held = Some(inputs.len() + index);
        for (output, _) in expr.outputs.iter().enumerate().filter(|(_, term)| **term == index) {
            assembler.store(addresses[inputs.len() + output], term.dtype);
        }
        if let Some(conversions) = Conversions::of(level, term.dtype)
            && assembler.values[inputs.len() + index].uses > 0
        {
            assembler.call(conversions.round, assembler.spill_address(0));
        }
    }
    assembler.unary(Opcode::End);
    Ok(assembler.code)
}

impl Assembler<'_> {
    fn value(&self, arg: Arg) -> usize {
        match arg {
            Arg::Input(index) => index,
            Arg::Term(index) => self.inputs.len() + index,
        }
    }

    fn term(&mut self, term: &Term, argument: DType) -> Result<()> {
        let Some(selection) = Selection::of(term.func, argument == DType::Bool, self.level, self.dtype) else {
            bail!(Unsupported, "{:?} is not defined on {argument}", term.func);
        };
        let mut args: SmallVec<[usize; 3]> = term.args.iter().map(|&arg| self.value(arg)).collect();
        match selection {
            Selection::Binary(Opcode::Mul, _) if args[0] == args[1] => {
                self.values[args[0]].uses -= 1;
                self.prepare(&args[..1]);
                self.unary(Opcode::Square);
            }
            Selection::Binary(forward, backward) => {
                let swaps = self.held == Some(args[1]);
                if swaps {
                    args.reverse();
                }
                let operands = self.prepare(&args);
                self.emit(if swaps { backward } else { forward }, operands[0]);
            }
            Selection::Unary(op) => {
                self.prepare(&args);
                self.unary(op);
            }
            Selection::Called(callee) => {
                let operands = self.prepare(&args);
                self.call(callee, operands.first().copied().unwrap_or(self.spill_address(0)));
            }
            Selection::Composed => {
                let operands = self.prepare(&args);
                self.compose(term, argument, &operands);
            }
        }
        Ok(())
    }

    fn compose(&mut self, term: &Term, argument: DType, operands: &[OperandAddress]) {
        match term.func {
            Func::Select => operands.iter().for_each(|&operand| self.emit(Opcode::Select, operand)),
            Func::Not => self.emit(Opcode::Equal, self.zero()),
            Func::Cast if term.dtype == DType::Bool && argument != DType::Bool => {
                self.emit(Opcode::NotEqual, self.zero());
            }
            _ => {}
        }
    }

    /// Puts the first argument in the accumulator, which the caller may then change, and gives where the others are.
    fn prepare(&mut self, args: &[usize]) -> SmallVec<[OperandAddress; 2]> {
        let first = args[0];
        let others = &args[1..];
        for &value in others {
            if self.values[value].address.is_none() {
                self.load(value);
                self.spill();
            }
        }
        self.load(first);
        self.values[first].uses -= 1;
        self.spill();
        let operands = others.iter().filter_map(|&value| self.values[value].address).collect();
        others.iter().for_each(|&value| self.values[value].uses -= 1);
        for &value in args {
            if let VirtualRegister {
                address: Some(OperandAddress { access: AccessPattern::Spilled, loc, .. }),
                uses: 0,
            } = self.values[value]
            {
                self.taken &= !(1 << (loc.offset / TILE_BYTES));
            }
        }
        operands
    }

    /// Puts a value in the accumulator.
    fn load(&mut self, value: usize) {
        if self.held == Some(value) {
            return;
        }
        self.spill();
        self.held = Some(value);
        if let Some(address) = self.values[value].address {
            return self.emit(Opcode::Load, address);
        }
        if self.code.instructions.is_empty() {
            self.emit(Opcode::Load, self.zero());
        }
        let address = self.addresses[value];
        let dtype = self.inputs[value].dtype;
        let is_consecutive = address.column == dtype.size() as isize;
        let (op, callee) = match (dtype, Conversions::of(self.level, dtype)) {
            (DType::Bool, _) => (Opcode::Call, routine::<LoadBools>(self.level, self.dtype)),
            (DType::F16, Some(conversions)) if is_consecutive => (Opcode::LoadHalves, conversions.load),
            (_, Some(conversions)) => (Opcode::Call, conversions.load),
            _ => (Opcode::Call, routine::<LoadStrided>(self.level, self.dtype)),
        };
        self.call_as(op, callee, address);
    }

    /// Spills the accumulator if it has the only copy of a value that is still to be read.
    fn spill(&mut self) {
        if let Some(held) = self.held
            && let VirtualRegister { address: None, uses: 1.. } = self.values[held]
        {
            let tile = self.taken.trailing_ones() as usize;
            self.taken |= 1 << tile;
            self.code.scratch = self.code.scratch.max((tile + 1) * TILE_BYTES);
            self.values[held].address = Some(self.spill_address(tile));
            self.emit(Opcode::Store, self.spill_address(tile));
        }
    }

    fn store(&mut self, output: OperandAddress, dtype: DType) {
        match (dtype, Conversions::of(self.level, dtype)) {
            (DType::Bool, _) => self.call_as(Opcode::StoreBools, routine::<StoreBools>(self.level, self.dtype), output),
            (DType::F16, Some(conversions)) => self.call_as(Opcode::StoreHalves, conversions.store, output),
            (_, Some(conversions)) => self.call(conversions.store, output),
            _ => self.emit(Opcode::Store, output),
        }
    }

    fn spill_address(&self, tile: usize) -> OperandAddress {
        let loc = Loc { slot: Loc::ABSOLUTE, offset: tile * TILE_BYTES };
        OperandAddress {
            access: AccessPattern::Spilled,
            streams: false,
            loc,
            row: 0,
            column: self.dtype.size() as isize,
        }
    }

    fn zero(&self) -> OperandAddress {
        /// Its first four bytes are also the zero of float32.
        static ZERO: f64 = 0.0;
        let loc = Loc::absolute(&ZERO);
        OperandAddress { access: AccessPattern::Splat, streams: false, loc, row: 0, column: 0 }
    }

    fn emit(&mut self, op: Opcode, mut operand: OperandAddress) {
        // One instruction prefetches for all that use its operand.
        operand.streams &= !self.code.instructions.iter().any(|it| it.operand.streams && it.operand.loc == operand.loc);
        if let Some(ChainInstruction { op: last @ Opcode::Store, .. }) = self.code.instructions.last_mut() {
            match op {
                Opcode::Load => *last = Opcode::StoreAndLoad,
                Opcode::End => *last = Opcode::StoreAndEnd,
                _ => {}
            }
        }
        self.code.instructions.push(ChainInstruction { op, operand, callee: None });
    }

    fn unary(&mut self, op: Opcode) {
        self.emit(op, self.spill_address(0));
    }

    fn call(&mut self, callee: ChainCallee, operand: OperandAddress) {
        self.call_as(Opcode::Call, callee, operand);
    }

    fn call_as(&mut self, op: Opcode, callee: ChainCallee, operand: OperandAddress) {
        self.code.scratch = self.code.scratch.max(TILE_BYTES);
        self.code.instructions.push(ChainInstruction { op, operand, callee: Some(callee) });
    }
}
