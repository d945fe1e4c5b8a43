//! The back end for x86-64 with AVX2 or AVX-512. Its functions follow System V's convention on every system.

mod allocate;
mod assembler;
mod general;
mod vector;

use iced_x86::{Code, OpKind, Register};

use super::MachineCode;
use super::code::{Constant, Function, Instruction, Op, Reg};
use allocate::{Assignment, Bank};
pub use assembler::Assembler;
use assembler::Operand;
use base::error::Result;
use base::tensor::{ALIGN, Buffer};
use runtime::SimdLevel;

/// The general registers that values get, by number. A call leaves the first five as they are. RAX and RDX are scratch.
const GENERAL: [u8; 12] = [3, 5, 12, 13, 14, 1, 6, 7, 8, 9, 10, 11];
/// Those that the function must give back.
const PRESERVED: [Register; 6] =
    [Register::RBX, Register::RBP, Register::R12, Register::R13, Register::R14, Register::R15];
/// It points at the constants.
const POOL: Register = Register::R15;
/// The most bytes of the host's stack that a loop takes.
const MOST_STACK: usize = 32 << 10;
const PAGE: usize = 4096;

/// Where an argument is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Place {
    Register(u8),
    Memory(Register, i32),
    Immediate(i32),
    /// It is loaded by the one instruction that reads it, from an address plus so many bytes.
    Sunk(Reg, i32),
}

struct Emitter<'a> {
    function: &'a Function,
    asm: Assembler,
    places: Vec<Option<Place>>,
    banks: [Bank; 2],
    pool: Vec<u8>,
    /// Whether vector instructions are AVX-512's.
    is_evex: bool,
    /// The 32-bit lanes of the widest vector.
    widest: usize,
    /// Where the stack has room for each physical register of each bank during a call.
    saves: [i32; 2],
}

/// The function's code, unless it needs too much of the stack.
pub fn assemble(mut function: Function, level: SimdLevel) -> Result<Option<MachineCode>> {
    let widest = function.instructions.iter().map(|instruction| instruction.ty.width()).max().unwrap_or(4);
    // AVX2's comparisons and blends have the lower latency, which is what counts in a loop of scalars.
    let is_evex = level == SimdLevel::Avx512 && widest > 4;
    let mut places = vec![None; function.registers.len()];
    sink_loads(&mut function, &mut places);
    for (reg, place) in places.iter_mut().enumerate() {
        if let (Some(&Constant::Uniform(bits)), kind) =
            (function.constant(Reg(reg as u32)), function.registers[reg].ty.kind)
            && kind.is_general()
        {
            let number = if kind.bits() == 32 { Ok(bits as i32) } else { i32::try_from(bits as i64) };
            *place = number.ok().map(Place::Immediate);
        }
    }
    let reads = |arg: Reg| {
        let reg = if let Some(Place::Sunk(address, _)) = places[arg.0 as usize] { address } else { arg };
        places[reg.0 as usize].is_none().then_some(reg)
    };
    let vectors = if is_evex { 32 } else { 16 };
    let mut banks = [Bank::new(GENERAL, 5), Bank::new(vector::SCRATCH..vectors, 0)];
    let assignments = allocate::allocate(&function, &reads, &mut banks);

    // The stack holds vectors and then integers: of each, those that have no register, and then those that calls save.
    let vector_bytes = 4 * widest;
    let integers = (banks[1].stack_len() + usize::from(vectors)) * vector_bytes;
    let stack = integers + (banks[0].stack_len() + 16) * 8;
    if stack > MOST_STACK {
        return Ok(None);
    }
    let saves = [integers + banks[0].stack_len() * 8, banks[1].stack_len() * vector_bytes].map(|bytes| bytes as i32);
    let mut constants = Vec::new();
    for (reg, assignment) in assignments.into_iter().enumerate() {
        places[reg] = match assignment {
            Assignment::Unused | Assignment::Constant => continue,
            Assignment::Register(number) => {
                constants.extend(function.constant(Reg(reg as u32)).map(|_| Reg(reg as u32)));
                Some(Place::Register(number))
            }
            Assignment::Stack(number) => {
                let is_general = function.registers[reg].ty.kind.is_general();
                let offset = if is_general { integers + number as usize * 8 } else { number as usize * vector_bytes };
                Some(Place::Memory(Register::RSP, offset as i32))
            }
        };
    }
    let asm = Assembler::new(function.labels);
    Emitter { function: &function, asm, places, banks, pool: Vec::new(), is_evex, widest, saves }
        .emit(stack, &constants)
        .map(Some)
}

/// Removes each load of a whole vector that the only instruction to read it can make instead.
fn sink_loads(function: &mut Function, places: &mut [Option<Place>]) {
    let mut reads = vec![0u32; places.len()];
    function.instructions.iter().flat_map(|instruction| &instruction.args).for_each(|arg| reads[arg.0 as usize] += 1);
    let mut pending = foldhash::HashMap::default();
    for Instruction { op, ty, args, out, .. } in &function.instructions {
        for arg in args {
            if let Some((place, width)) = pending.remove(arg)
                && width >= ty.width()
                && *op != Op::Copy
                && !matches!(op, Op::MaskBits(_))
            {
                places[arg.0 as usize] = Some(place);
            }
        }
        match (*op, *out) {
            (Op::Load(offset), Some(out)) if usize::from(ty.lanes) == ty.width() && reads[out.0 as usize] == 1 => {
                pending.insert(out, (Place::Sunk(args[0], offset), ty.width()));
            }
            // These may change memory or an address.
            (Op::Copy | Op::Call(_), _) | (_, None) => pending.clear(),
            _ => {}
        }
    }
    function.instructions.retain(|instruction| instruction.out.is_none_or(|out| places[out.0 as usize].is_none()));
}

impl Emitter<'_> {
    fn emit(mut self, stack: usize, constants: &[Reg]) -> Result<MachineCode> {
        let pool_address_end = self.prologue(stack);
        for &reg in constants {
            let Some(Place::Register(number)) = self.places[reg.0 as usize] else { continue };
            let from = self.pooled(reg);
            if self.function.registers[reg.0 as usize].ty.kind.is_general() {
                self.asm.put(Code::Mov_r64_rm64, &[(Register::RAX + u32::from(number)).into(), from]);
            } else {
                self.move_vector(number, from, self.widest);
            }
        }
        let mut depth = 0;
        for (position, instruction) in self.function.instructions.iter().enumerate() {
            match instruction.op {
                Op::Label(label) => {
                    if instruction.depth > depth {
                        self.asm.align();
                    }
                    self.asm.bind(label);
                }
                Op::Jump(label) => self.asm.jump(Code::Jmp_rel32_64, label),
                Op::Call(address) => self.call(position, instruction, address),
                Op::Return => self.epilogue(stack),
                Op::Convert(from) if !from.is_general() => self.vector(instruction),
                Op::Transfer | Op::MaskBits(_) => self.vector(instruction),
                _ if instruction.ty.kind.is_general() => self.general(instruction),
                _ => self.vector(instruction),
            }
            depth = instruction.depth;
        }
        // An instruction may read a whole vector at the last constant.
        let mut pool = Buffer::zeroed(self.pool.len() + ALIGN)?;
        pool.bytes_mut()[..self.pool.len()].copy_from_slice(&self.pool);
        let mut bytes = self.asm.finish()?;
        bytes[pool_address_end - 8..pool_address_end].copy_from_slice(&pool.as_ptr().expose_provenance().to_le_bytes());
        Ok(MachineCode { bytes, pool })
    }

    /// Leaves the arguments in RAX and RDX, and gives the position after the pool's address.
    fn prologue(&mut self, stack: usize) -> usize {
        use Register::{RAX, RDI, RDX, RSI, RSP};
        let number = |number: i64| Operand::Immediate(OpKind::Immediate32to64, number);
        PRESERVED.into_iter().for_each(|register| self.asm.put(Code::Push_r64, &[register.into()]));
        self.asm.put(Code::Mov_r64_rm64, &[RAX.into(), RSP.into()]);
        self.asm.put(Code::And_rm64_imm32, &[RSP.into(), number(-(ALIGN as i64))]);
        // Each page is touched in turn, so that the stack grows, or meets its guard. The old top is kept at the start.
        let mut left = (stack + 8).next_multiple_of(ALIGN);
        while left > 0 {
            let step = left.min(PAGE / 2);
            self.asm.put(Code::Sub_rm64_imm32, &[RSP.into(), number(step as i64)]);
            self.asm.put(Code::Mov_rm64_r64, &[Operand::Memory(RSP, 0), RAX.into()]);
            left -= step;
        }
        self.asm.put(Code::Mov_rm64_r64, &[Operand::Memory(RSP, stack as i32), RAX.into()]);
        self.asm.put(Code::Mov_r64_rm64, &[RAX.into(), RDI.into()]);
        self.asm.put(Code::Mov_r64_rm64, &[RDX.into(), RSI.into()]);
        self.asm.put(Code::Mov_r64_imm64, &[POOL.into(), Operand::Immediate(OpKind::Immediate64, 0)]);
        self.asm.position()
    }

    fn epilogue(&mut self, stack: usize) {
        self.asm.put(Code::VEX_Vzeroupper, &[]);
        self.asm.put(Code::Mov_r64_rm64, &[Register::RSP.into(), Operand::Memory(Register::RSP, stack as i32)]);
        PRESERVED.into_iter().rev().for_each(|register| self.asm.put(Code::Pop_r64, &[register.into()]));
        self.asm.put(Code::Retnq, &[]);
    }

    fn call(&mut self, position: usize, instruction: &Instruction, address: usize) {
        use Register::{RAX, RDI, RDX, RSI, RSP};
        let out = instruction.out.map(|out| self.place(out));
        let integers = self.banks[0].exposed(position).filter(|&number| out != Some(Place::Register(number)));
        let saved = |number: u8| Operand::Memory(RSP, self.saves[0] + 8 * i32::from(number));
        let integers: Vec<[Operand; 2]> =
            integers.map(|number| [(RAX + u32::from(number)).into(), saved(number)]).collect();
        let saved = |number: u8| Operand::Memory(RSP, self.saves[1] + 4 * self.widest as i32 * i32::from(number));
        let vectors: Vec<(u8, Operand)> =
            self.banks[1].exposed(position).map(|number| (number, saved(number))).collect();

        integers.iter().for_each(|&[register, saved]| self.asm.put(Code::Mov_rm64_r64, &[saved, register]));
        vectors.iter().for_each(|&(number, saved)| self.store_vector(saved, number, self.widest));
        self.move_general(RDX, instruction.args[1]);
        self.move_general(RDI, instruction.args[0]);
        self.asm.put(Code::Mov_r64_rm64, &[RSI.into(), RDX.into()]);
        self.asm.put(Code::Mov_r64_imm64, &[RAX.into(), Operand::Immediate(OpKind::Immediate64, address as i64)]);
        self.asm.put(Code::VEX_Vzeroupper, &[]);
        self.asm.put(Code::Call_rm64, &[RAX.into()]);
        integers.iter().for_each(|operands| self.asm.put(Code::Mov_r64_rm64, operands));
        vectors.iter().for_each(|&(number, saved)| self.move_vector(number, saved, self.widest));
        self.set_general(instruction, RAX);
    }

    fn place(&mut self, reg: Reg) -> Place {
        if self.places[reg.0 as usize].is_none()
            && let Operand::Memory(base, offset) = self.pooled(reg)
        {
            self.places[reg.0 as usize] = Some(Place::Memory(base, offset));
        }
        self.places[reg.0 as usize].expect("a register is assigned, or is a constant")
    }

    /// Adds a constant to the pool. They lie in the order of their first use, in which weights are read.
    fn pooled(&mut self, reg: Reg) -> Operand {
        let kind = self.function.registers[reg.0 as usize].ty.kind;
        match self.function.constant(reg).expect("only a constant has no place") {
            Constant::Uniform(bits) => {
                let element = &bits.to_le_bytes()[..kind.bits() as usize / 8];
                self.add_to_pool(&element.repeat(if kind.is_general() { 1 } else { 4 * self.widest / element.len() }))
            }
            Constant::Lanes(lanes) => self.add_to_pool(bytemuck::cast_slice(lanes)),
        }
    }

    fn add_to_pool(&mut self, bytes: &[u8]) -> Operand {
        let alignment = bytes.len().next_power_of_two();
        let start = self.pool.len().next_multiple_of(alignment);
        self.pool.resize(start, 0);
        self.pool.extend_from_slice(bytes);
        self.pool.resize(start + alignment, 0);
        Operand::Memory(POOL, start as i32)
    }
}

/// The encoding that iced lists so many places after `code`, which is that of a wider operand.
fn widened(code: Code, steps: usize) -> Code {
    Code::try_from(code as usize + steps).unwrap_or(Code::INVALID)
}
