//! The instructions on general registers. Each names its 32-bit encoding, which the 64-bit one follows.

use iced_x86::Register::{AL, EAX, RAX, RDX};
use iced_x86::{Code, OpKind, Register};

use super::assembler::Operand;
use super::{Emitter, Place, widened};
use crate::jit::code::{Instruction, Kind, Op, Reg, Relation, Test};

/// The part of a 64-bit register that holds an integer of `kind`.
pub fn sized(register: Register, kind: Kind) -> Register {
    if kind.bits() == 64 { register } else { EAX + (register as u32 - RAX as u32) }
}

/// The instructions that test one state of the flags.
#[derive(Clone, Copy)]
struct Condition {
    jump: Code,
    select: Code,
    set: Code,
}

macro_rules! condition {
    ($jump:ident, $select:ident, $set:ident) => {
        Condition { jump: Code::$jump, select: Code::$select, set: Code::$set }
    };
}

/// The conditions under which a relation fails and holds.
fn conditions(relation: Relation) -> [Condition; 2] {
    let equal = condition!(Je_rel32_64, Cmove_r32_rm32, Sete_rm8);
    let differs = condition!(Jne_rel32_64, Cmovne_r32_rm32, Setne_rm8);
    match relation {
        Relation::Equal | Relation::Disjoint => [differs, equal],
        Relation::Differs | Relation::Overlaps => [equal, differs],
        Relation::Below => {
            [condition!(Jge_rel32_64, Cmovge_r32_rm32, Setge_rm8), condition!(Jl_rel32_64, Cmovl_r32_rm32, Setl_rm8)]
        }
        Relation::NotAbove => {
            [condition!(Jg_rel32_64, Cmovg_r32_rm32, Setg_rm8), condition!(Jle_rel32_64, Cmovle_r32_rm32, Setle_rm8)]
        }
        Relation::BelowUnsigned => {
            [condition!(Jae_rel32_64, Cmovae_r32_rm32, Setae_rm8), condition!(Jb_rel32_64, Cmovb_r32_rm32, Setb_rm8)]
        }
    }
}

impl Emitter<'_> {
    /// An instruction whose registers, which are given whole, hold integers of `kind`.
    fn put(&mut self, code: Code, kind: Kind, operands: &[Operand]) {
        let narrowed = |&operand: &Operand| match operand {
            Operand::Register(register) => sized(register, kind).into(),
            Operand::Immediate(_, number) if kind.bits() == 32 => Operand::Immediate(OpKind::Immediate32, number),
            _ => operand,
        };
        let operands: smallvec::SmallVec<[Operand; 3]> = operands.iter().map(narrowed).collect();
        self.asm.put(widened(code, usize::from(kind.bits() == 64)), &operands);
    }

    fn general_operand(&mut self, reg: Reg) -> Operand {
        match self.place(reg) {
            Place::Register(number) => (RAX + u32::from(number)).into(),
            Place::Memory(base, offset) => Operand::Memory(base, offset),
            Place::Immediate(number) => Operand::Immediate(OpKind::Immediate32to64, number.into()),
            Place::Sunk(..) => unreachable!("only the loads of vectors are sunk"),
        }
    }

    /// It leaves the flags as they are.
    pub(super) fn move_general(&mut self, to: Register, from: Reg) {
        match self.general_operand(from) {
            operand if operand == to.into() => {}
            operand @ Operand::Immediate(..) => self.asm.put(Code::Mov_rm64_imm32, &[to.into(), operand]),
            operand => self.asm.put(Code::Mov_r64_rm64, &[to.into(), operand]),
        }
    }

    /// The register that holds an argument, which is `scratch` if it has none.
    pub(super) fn in_general(&mut self, reg: Reg, scratch: Register) -> Register {
        if let Operand::Register(register) = self.general_operand(reg) {
            return register;
        }
        self.move_general(scratch, reg);
        scratch
    }

    /// An argument in a register or in memory.
    fn not_immediate(&mut self, reg: Reg, scratch: Register) -> Operand {
        match self.general_operand(reg) {
            Operand::Immediate(..) => self.in_general(reg, scratch).into(),
            operand => operand,
        }
    }

    /// The register to compute the result in.
    pub(super) fn general_target(&mut self, instruction: &Instruction) -> Register {
        match instruction.out.map(|out| self.general_operand(out)) {
            Some(Operand::Register(register)) => register,
            _ => RAX,
        }
    }

    pub(super) fn set_general(&mut self, instruction: &Instruction, from: Register) {
        let Some(out) = instruction.out else { return };
        let to = self.general_operand(out);
        if to != from.into() {
            self.asm.put(Code::Mov_rm64_r64, &[to, from.into()]);
        }
    }

    /// `to` with `reg`, by the encoding for a register or memory, or that for an immediate.
    fn combine(&mut self, [plain, immediate]: [Code; 2], kind: Kind, to: Register, reg: Reg) {
        let operand = self.general_operand(reg);
        self.put(
            if matches!(operand, Operand::Immediate(..)) { immediate } else { plain },
            kind,
            &[to.into(), operand],
        );
    }

    /// Sets the flags.
    fn compare(&mut self, (relation, kind): Test, args: &[Reg]) -> [Condition; 2] {
        let first = self.in_general(args[0], RAX);
        if !matches!(relation, Relation::Overlaps | Relation::Disjoint) {
            self.combine([Code::Cmp_r32_rm32, Code::Cmp_rm32_imm32], kind, first, args[1]);
            return conditions(relation);
        }
        match self.general_operand(args[1]) {
            second @ Operand::Immediate(..) => self.put(Code::Test_rm32_imm32, kind, &[first.into(), second]),
            second => self.put(Code::Test_rm32_r32, kind, &[second, first.into()]),
        }
        conditions(relation)
    }

    /// An instruction that overwrites its first argument. Gives the register of the result.
    fn overwrite(&mut self, codes: [Code; 2], instruction: &Instruction, mut to: Register) -> Register {
        let (mut first, mut second) = (instruction.args[0], instruction.args[1]);
        if self.general_operand(second) == to.into() {
            if instruction.op == Op::Sub { to = RAX } else { (first, second) = (second, first) }
        }
        self.move_general(to, first);
        self.combine(codes, instruction.ty.kind, to, second);
        to
    }

    pub(super) fn general(&mut self, instruction: &Instruction) {
        let kind = instruction.ty.kind;
        let args = &instruction.args[..];
        let mut to = self.general_target(instruction);
        let second = args.get(1).map(|&second| self.general_operand(second));
        match (instruction.op, second) {
            (Op::Argument(number), _) => to = [RAX, RDX][usize::from(number)],
            (Op::Copy | Op::Convert(Kind::I64), _) => {
                if instruction.out.map(|out| self.place(out)) == Some(self.place(args[0])) {
                    return;
                }
                to = self.in_general(args[0], to);
            }
            (Op::Convert(_), _) => {
                let from = self.in_general(args[0], RAX);
                self.asm.put(Code::Movsxd_r64_rm32, &[to.into(), sized(from, Kind::I32).into()]);
            }
            (Op::Load(offset) | Op::Broadcast(offset) | Op::LoadByte(offset), _) => {
                let from = Operand::Memory(self.in_general(args[0], RAX), offset);
                let is_byte = matches!(instruction.op, Op::LoadByte(_));
                self.put(if is_byte { Code::Movzx_r32_rm8 } else { Code::Mov_r32_rm32 }, kind, &[to.into(), from]);
            }
            (Op::Store(offset), _) => {
                let address = Operand::Memory(self.in_general(args[0], RDX), offset);
                let value = self.in_general(args[1], RAX);
                self.put(Code::Mov_rm32_r32, kind, &[address, value.into()]);
            }
            (Op::StoreByte(offset), _) => {
                let address = Operand::Memory(self.in_general(args[0], RDX), offset);
                self.move_general(RAX, args[1]);
                self.asm.put(Code::Mov_rm8_r8, &[address, AL.into()]);
            }
            (Op::Add, Some(Operand::Immediate(_, number))) => {
                let sum = Operand::Memory(self.in_general(args[0], RAX), number as i32);
                self.put(Code::Lea_r32_m, kind, &[to.into(), sum]);
            }
            (Op::Add | Op::ScaledAdd { .. }, _) => {
                let (shift, offset) =
                    if let Op::ScaledAdd { shift, offset } = instruction.op { (shift, offset) } else { (0, 0) };
                let sum =
                    Operand::Indexed(self.in_general(args[0], RAX), self.in_general(args[1], RDX), 1 << shift, offset);
                self.put(Code::Lea_r32_m, kind, &[to.into(), sum]);
            }
            (Op::Mul, Some(number @ Operand::Immediate(..))) => {
                let first = self.not_immediate(args[0], RAX);
                self.put(Code::Imul_r32_rm32_imm32, kind, &[to.into(), first, number]);
            }
            (Op::Mul, _) => to = self.overwrite([Code::Imul_r32_rm32, Code::INVALID], instruction, to),
            (Op::Sub, _) => to = self.overwrite([Code::Sub_r32_rm32, Code::Sub_rm32_imm32], instruction, to),
            (Op::And, _) => to = self.overwrite([Code::And_r32_rm32, Code::And_rm32_imm32], instruction, to),
            (Op::Or, _) => to = self.overwrite([Code::Or_r32_rm32, Code::Or_rm32_imm32], instruction, to),
            (Op::Xor, _) => to = self.overwrite([Code::Xor_r32_rm32, Code::Xor_rm32_imm32], instruction, to),
            (Op::ShiftLeft | Op::ShiftRight | Op::ShiftRightUnsigned, _) => self.shift(instruction, to),
            (Op::MulHigh, _) => {
                self.move_general(RAX, args[0]);
                let factor = self.not_immediate(args[1], RDX);
                self.put(Code::Mul_rm32, kind, &[factor]);
                to = RDX;
            }
            (Op::Div, Some(divisor)) => {
                self.move_general(RAX, args[0]);
                self.put(Code::Cdq, kind, &[]);
                let divisor = if let Operand::Immediate(_, number) = divisor {
                    self.add_to_pool(&number.to_le_bytes())
                } else {
                    divisor
                };
                self.put(Code::Idiv_rm32, kind, &[divisor]);
                to = RAX;
            }
            (Op::Compare(test), _) => {
                let [_, holds] = self.compare(test, args);
                self.asm.put(holds.set, &[AL.into()]);
                self.asm.put(Code::Movzx_r32_rm8, &[sized(to, Kind::I32).into(), AL.into()]);
            }
            (Op::Select(test), _) => {
                let [fails, holds] = self.compare(test, args);
                let has_yes = self.general_operand(args[2]) == to.into();
                let (condition, kept, moved) =
                    if has_yes { (fails, args[2], args[3]) } else { (holds, args[3], args[2]) };
                self.move_general(to, kept);
                let moved = self.not_immediate(moved, RDX);
                self.put(condition.select, kind, &[to.into(), moved]);
            }
            (Op::JumpIf(test, outcome, target), _) => {
                let condition = self.compare(test, args)[usize::from(outcome)];
                self.asm.jump(condition.jump, target);
            }
            (op, _) => unreachable!("general registers have no {op:?}"),
        }
        self.set_general(instruction, to);
    }

    fn shift(&mut self, instruction: &Instruction, to: Register) {
        let kind = instruction.ty.kind;
        let [by_register, by_number] = match instruction.op {
            Op::ShiftLeft => [Code::VEX_Shlx_r32_rm32_r32, Code::Shl_rm32_imm8],
            Op::ShiftRight => [Code::VEX_Sarx_r32_rm32_r32, Code::Sar_rm32_imm8],
            _ => [Code::VEX_Shrx_r32_rm32_r32, Code::Shr_rm32_imm8],
        };
        if let Place::Immediate(count) = self.place(instruction.args[1]) {
            self.move_general(to, instruction.args[0]);
            return self.put(by_number, kind, &[to.into(), Operand::Byte(count as u8)]);
        }
        let value = self.not_immediate(instruction.args[0], RAX);
        let count = self.in_general(instruction.args[1], RDX);
        self.put(by_register, kind, &[to.into(), value, count.into()]);
    }
}
