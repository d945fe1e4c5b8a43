//! Encodes instructions with iced, and resolves the jumps between them.

use std::sync::atomic::{AtomicUsize, Ordering};

use iced_x86::{Code, Encoder, Instruction, OpKind, Register};

use crate::jit::code::Label;
use base::error::{Error, Result, error};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    Register(Register),
    Memory(Register, i32),
    /// A base, an index, the index's factor and an offset.
    Indexed(Register, Register, u32, i32),
    Byte(u8),
    /// With the kind that tells how wide it is encoded and extended.
    Immediate(OpKind, i64),
}

impl From<Register> for Operand {
    fn from(register: Register) -> Self {
        Self::Register(register)
    }
}

pub struct Assembler {
    encoder: Encoder,
    len: usize,
    labels: Vec<usize>,
    /// Where each jump ends, and its target.
    jumps: Vec<(usize, Label)>,
    error: Option<Error>,
}

impl Assembler {
    /// Whether the encoder can be used. iced makes its tables once, under a lock, which nothing would release in the
    /// child of a `fork` that came meanwhile.
    pub fn is_usable() -> bool {
        const READY: usize = usize::MAX;
        /// One more than the generation of the process that began to make them.
        static MAKER: AtomicUsize = AtomicUsize::new(0);
        let own = base::process::generation() + 1;
        match MAKER.compare_exchange(0, own, Ordering::AcqRel, Ordering::Acquire) {
            Err(READY) => true,
            Err(maker) if maker != own => false,
            _ => {
                Self::new(0).put(Code::Nopd, &[]);
                MAKER.store(READY, Ordering::Release);
                true
            }
        }
    }

    pub fn new(labels: usize) -> Self {
        Self { encoder: Encoder::new(64), len: 0, labels: vec![0; labels], jumps: Vec::new(), error: None }
    }

    pub fn position(&self) -> usize {
        self.len
    }

    pub fn put(&mut self, code: Code, operands: &[Operand]) {
        self.put_masked(code, operands, Register::None);
    }

    /// An instruction that writes only the lanes of `mask`, if that is a register.
    pub fn put_masked(&mut self, code: Code, operands: &[Operand], mask: Register) {
        let mut instruction = Instruction::with(code);
        for (number, &operand) in (0..).zip(operands) {
            let (base, index, factor, offset) = match operand {
                Operand::Register(register) => {
                    instruction.set_op_register(number, register);
                    continue;
                }
                Operand::Byte(byte) => {
                    instruction.set_op_kind(number, OpKind::Immediate8);
                    instruction.set_immediate8(byte);
                    continue;
                }
                Operand::Immediate(kind, value) => {
                    instruction.set_op_kind(number, kind);
                    instruction.set_immediate_i64(number, value);
                    continue;
                }
                Operand::Memory(base, offset) => (base, Register::None, 1, offset),
                Operand::Indexed(base, index, factor, offset) => (base, index, factor, offset),
            };
            instruction.set_op_kind(number, OpKind::Memory);
            instruction.set_memory_base(base);
            instruction.set_memory_index(index);
            instruction.set_memory_index_scale(factor);
            instruction.set_memory_displacement64(i64::from(offset) as u64);
            instruction.set_memory_displ_size(u32::from(offset != 0));
        }
        instruction.set_op_mask(mask);
        // Clearing the other lanes of a register keeps it from waiting for their old value.
        let loads = matches!(operands, [Operand::Register(_), Operand::Memory(..)]);
        instruction.set_zeroing_masking(mask != Register::None && loads);
        self.encode(&instruction);
    }

    fn encode(&mut self, instruction: &Instruction) {
        match self.encoder.encode(instruction, self.len as u64) {
            Ok(len) => self.len += len,
            Err(cause) => self.error = Some(error!(Internal, "a loop did not compile: {cause}")),
        }
    }

    /// `code` takes a distance of 32 bits.
    pub fn jump(&mut self, code: Code, target: Label) {
        let mut instruction = Instruction::with(code);
        instruction.set_op0_kind(OpKind::NearBranch64);
        self.encode(&instruction);
        self.jumps.push((self.len, target));
    }

    pub fn bind(&mut self, label: Label) {
        self.labels[label.0 as usize] = self.len;
    }

    /// Pads to the start of a cache line.
    pub fn align(&mut self) {
        while !self.len.is_multiple_of(64) && self.error.is_none() {
            match 64 - self.len % 64 {
                7.. => self.put(Code::Nop_rm32, &[Operand::Memory(Register::RAX, i32::MAX)]),
                3.. => self.put(Code::Nop_rm32, &[Operand::Memory(Register::RAX, 0)]),
                _ => self.put(Code::Nopd, &[]),
            }
        }
    }

    pub fn finish(mut self) -> Result<Vec<u8>> {
        if let Some(error) = self.error {
            return Err(error);
        }
        let mut bytes = self.encoder.take_buffer();
        for (end, target) in self.jumps {
            let distance = self.labels[target.0 as usize] as i32 - end as i32;
            bytes[end - 4..end].copy_from_slice(&distance.to_le_bytes());
        }
        Ok(bytes)
    }
}
