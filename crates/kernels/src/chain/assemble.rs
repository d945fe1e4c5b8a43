//! Turns an expression into the machine's instructions, term by term in its order.

use smallvec::SmallVec;

use super::calls::{self, Callee, Gather, LoadBools, StoreBools};
use super::halves;
use super::machine::{Access, Address, Instruction, Op, TILE_BYTES};
use crate::simd::routine;
use crate::{Arg, Expr, Func, Term};
use base::error::{Result, bail};
use base::tensor::DType;
use runtime::{Loc, Operand, SimdLevel};

/// How the machine computes a function.
#[derive(Clone, Copy)]
pub enum Form {
    Unary(Op),
    /// The instructions for when the accumulator is the first argument, and the second.
    Binary(Op, Op),
    /// Some instructions that [`Assembler::compose`] knows.
    Composed,
    Called(Callee),
}

impl Form {
    /// The form of `func` on floats, or on bools if `logical`, in a chain of `dtype`.
    pub fn of(func: Func, logical: bool, level: SimdLevel, dtype: DType) -> Option<Self> {
        let either_way = |op| Self::Binary(op, op);
        Some(match func {
            Func::Cast | Func::Select => Self::Composed,
            Func::Equal => either_way(Op::Equal),
            Func::NotEqual => either_way(Op::NotEqual),
            Func::Less => Self::Binary(Op::Less, Op::Greater),
            Func::LessEqual => Self::Binary(Op::LessEqual, Op::GreaterEqual),
            Func::Maximum => either_way(Op::Maximum),
            Func::Minimum => either_way(Op::Minimum),
            Func::Not if logical => Self::Composed,
            Func::And if logical => either_way(Op::Mul),
            Func::Or if logical => either_way(Op::Maximum),
            Func::Xor if logical => either_way(Op::NotEqual),
            _ if logical => return None,
            Func::Add => either_way(Op::Add),
            Func::Sub => Self::Binary(Op::Sub, Op::SubFrom),
            Func::Mul => either_way(Op::Mul),
            Func::Div => Self::Binary(Op::Div, Op::DivInto),
            Func::Neg => Self::Unary(Op::Neg),
            Func::Abs => Self::Unary(Op::Abs),
            Func::Sqrt => Self::Unary(Op::Sqrt),
            Func::Exp => Self::Unary(Op::Exp),
            Func::Tanh => Self::Unary(Op::Tanh),
            Func::Sigmoid => Self::Unary(Op::Sigmoid),
            Func::Rsqrt | Func::FloorDiv => Self::Composed,
            _ => Self::Called(calls::function(func, level, dtype)?),
        })
    }
}

/// An input or a term.
#[derive(Clone, Copy)]
struct Value {
    /// Where instructions find it, once they can.
    home: Option<Address>,
    /// The reads that are still to come.
    reads: usize,
}

/// A program and the bytes of scratch that it needs.
pub struct Code {
    pub instructions: Vec<Instruction>,
    pub scratch: usize,
}

struct Assembler<'a> {
    level: SimdLevel,
    dtype: DType,
    inputs: &'a [Operand],
    /// Of the inputs, then the outputs.
    addresses: &'a [Address],
    /// The inputs, then the terms.
    values: SmallVec<[Value; 8]>,
    /// The value in the accumulator.
    held: Option<usize>,
    /// A bit for each tile of scratch that is in use.
    taken: u128,
    code: Code,
}

/// The code of `expr` in a chain of `dtype`. `addresses` has those of the inputs, then those of the outputs.
pub fn assemble(
    level: SimdLevel,
    dtype: DType,
    expr: &Expr,
    inputs: &[Operand],
    addresses: &[Address],
) -> Result<Code> {
    let code = Code { instructions: Vec::with_capacity(2 * expr.terms.len() + 3), scratch: 0 };
    let values = SmallVec::from_elem(Value { home: None, reads: 0 }, inputs.len() + expr.terms.len());
    let mut assembler = Assembler { level, dtype, inputs, addresses, values, held: None, taken: 1, code };
    for (index, (input, address)) in inputs.iter().zip(addresses).enumerate() {
        let is_direct = input.dtype == dtype && [0, dtype.size() as isize].contains(&address.column);
        assembler.values[index].home = is_direct.then_some(*address);
    }
    for &arg in expr.terms.iter().flat_map(|term| &term.args) {
        let value = assembler.value(arg);
        assembler.values[value].reads += 1;
    }
    for (index, term) in expr.terms.iter().enumerate() {
        assembler.term(term, expr.argument_dtype(term, inputs))?;
        assembler.held = Some(inputs.len() + index);
        for (output, _) in expr.outputs.iter().enumerate().filter(|(_, term)| **term == index) {
            assembler.store(addresses[inputs.len() + output], term.dtype);
        }
        if term.dtype == DType::F16 && assembler.values[inputs.len() + index].reads > 0 {
            assembler.call(halves::round(level), assembler.spill_address(0));
        }
    }
    assembler.unary(Op::End);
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
        let Some(form) = Form::of(term.func, argument == DType::Bool, self.level, self.dtype) else {
            bail!(Unsupported, "{:?} is not defined on {argument}", term.func);
        };
        let mut args: SmallVec<[usize; 3]> = term.args.iter().map(|&arg| self.value(arg)).collect();
        match form {
            Form::Binary(Op::Mul, _) if args[0] == args[1] => {
                self.values[args[0]].reads -= 1;
                self.prepare(&args[..1]);
                self.unary(Op::Square);
            }
            Form::Binary(forward, backward) => {
                let swaps = self.held == Some(args[1]);
                if swaps {
                    args.reverse();
                }
                let operands = self.prepare(&args);
                self.emit(if swaps { backward } else { forward }, operands[0]);
            }
            Form::Unary(op) => {
                self.prepare(&args);
                self.unary(op);
            }
            Form::Called(callee) => {
                let operands = self.prepare(&args);
                self.call(callee, operands.first().copied().unwrap_or(self.spill_address(0)));
            }
            Form::Composed => {
                let operands = self.prepare(&args);
                self.compose(term, argument, &operands);
            }
        }
        Ok(())
    }

    fn compose(&mut self, term: &Term, argument: DType, operands: &[Address]) {
        match term.func {
            Func::Select => operands.iter().for_each(|&operand| self.emit(Op::Select, operand)),
            Func::Not => self.emit(Op::Equal, self.constant(false)),
            Func::Cast if term.dtype == DType::Bool && argument != DType::Bool => {
                self.emit(Op::NotEqual, self.constant(false));
            }
            Func::Rsqrt => {
                self.unary(Op::Sqrt);
                self.emit(Op::DivInto, self.constant(true));
            }
            Func::FloorDiv => {
                self.emit(Op::Div, operands[0]);
                if let Some(floor) = calls::function(Func::Floor, self.level, self.dtype) {
                    self.call(floor, self.spill_address(0));
                }
            }
            _ => {}
        }
    }

    /// Puts the first argument in the accumulator, which the caller may then change, and gives where the others are.
    fn prepare(&mut self, args: &[usize]) -> SmallVec<[Address; 2]> {
        let (first, others) = (args[0], &args[1..]);
        for &value in others {
            if self.values[value].home.is_none() {
                self.hold(value);
                self.keep();
            }
        }
        self.hold(first);
        self.values[first].reads -= 1;
        self.keep();
        let operands = others.iter().filter_map(|&value| self.values[value].home).collect();
        others.iter().for_each(|&value| self.values[value].reads -= 1);
        for &value in args {
            if let Value { home: Some(Address { access: Access::Spilled, loc, .. }), reads: 0 } = self.values[value] {
                self.taken &= !(1 << (loc.offset / TILE_BYTES));
            }
        }
        operands
    }

    /// Puts a value in the accumulator.
    fn hold(&mut self, value: usize) {
        if self.held == Some(value) {
            return;
        }
        self.keep();
        self.held = Some(value);
        if let Some(home) = self.values[value].home {
            return self.emit(Op::Load, home);
        }
        if self.code.instructions.is_empty() {
            self.emit(Op::Load, self.constant(false));
        }
        let address = self.addresses[value];
        let (op, callee) = match self.inputs[value].dtype {
            DType::Bool => (Op::Call, routine::<LoadBools>(self.level, self.dtype)),
            DType::F16 if address.column == DType::F16.size() as isize => (Op::LoadHalves, halves::load(self.level)),
            DType::F16 => (Op::Call, halves::load(self.level)),
            _ => (Op::Call, routine::<Gather>(self.level, self.dtype)),
        };
        self.call_as(op, callee, address);
    }

    /// Spills the accumulator if it has the only copy of a value that is still to be read.
    fn keep(&mut self) {
        if let Some(held) = self.held
            && let Value { home: None, reads: 1.. } = self.values[held]
        {
            let tile = self.taken.trailing_ones() as usize;
            self.taken |= 1 << tile;
            self.code.scratch = self.code.scratch.max((tile + 1) * TILE_BYTES);
            self.values[held].home = Some(self.spill_address(tile));
            self.emit(Op::Store, self.spill_address(tile));
        }
    }

    fn store(&mut self, output: Address, dtype: DType) {
        match dtype {
            DType::Bool => self.call_as(Op::StoreBools, routine::<StoreBools>(self.level, self.dtype), output),
            DType::F16 => self.call_as(Op::StoreHalves, halves::store(self.level), output),
            _ => self.emit(Op::Store, output),
        }
    }

    fn spill_address(&self, tile: usize) -> Address {
        let loc = Loc { slot: Loc::ABSOLUTE, offset: tile * TILE_BYTES };
        Address { access: Access::Spilled, streams: false, loc, row: 0, column: self.dtype.size() as isize }
    }

    /// One or zero.
    fn constant(&self, one: bool) -> Address {
        static SINGLE: [f32; 2] = [0.0, 1.0];
        static DOUBLE: [f64; 2] = [0.0, 1.0];
        let index = usize::from(one);
        let loc = if self.dtype == DType::F64 { Loc::absolute(&DOUBLE[index]) } else { Loc::absolute(&SINGLE[index]) };
        Address { access: Access::Splat, streams: false, loc, row: 0, column: 0 }
    }

    fn emit(&mut self, op: Op, mut operand: Address) {
        // One instruction prefetches for all that use its operand.
        operand.streams &= !self.code.instructions.iter().any(|it| it.operand.streams && it.operand.loc == operand.loc);
        if let Some(Instruction { op: last @ Op::Store, .. }) = self.code.instructions.last_mut() {
            match op {
                Op::Load => *last = Op::StoreAndLoad,
                Op::End => *last = Op::StoreAndEnd,
                _ => {}
            }
        }
        self.code.instructions.push(Instruction { op, operand, callee: None });
    }

    fn unary(&mut self, op: Op) {
        self.emit(op, self.spill_address(0));
    }

    fn call(&mut self, callee: Callee, operand: Address) {
        self.call_as(Op::Call, callee, operand);
    }

    fn call_as(&mut self, op: Op, callee: Callee, operand: Address) {
        self.code.scratch = self.code.scratch.max(TILE_BYTES);
        self.code.instructions.push(Instruction { op, operand, callee: Some(callee) });
    }
}
