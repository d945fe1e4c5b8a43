//! The instructions on vector registers. A single float lies in the first lane, and takes the instructions of four.

use iced_x86::Register::{K1, RAX, RDX, XMM0, YMM0, ZMM0};
use iced_x86::{Code, Register};

use super::assembler::Operand;
use super::general::sized;
use super::{Emitter, Place, widened};
use crate::jit::code::{Constant, Instruction, Kind, Op, Reg, Relation, Rounding, Test};

/// The first registers, which no value gets.
pub const SCRATCH: u8 = 2;

/// An instruction's narrowest encodings for AVX2 and for AVX-512. iced lists the wider ones after each.
#[derive(Clone, Copy)]
struct Encodings(Code, Code);

macro_rules! encodings {
    ($vex:ident, $evex:ident) => {
        Encodings(Code::$vex, Code::$evex)
    };
}

const LOAD: Encodings = encodings!(VEX_Vmovups_xmm_xmmm128, EVEX_Vmovups_xmm_k1z_xmmm128);
const STORE: Encodings = encodings!(VEX_Vmovups_xmmm128_xmm, EVEX_Vmovups_xmmm128_k1z_xmm);
const BROADCAST: Encodings = encodings!(VEX_Vbroadcastss_xmm_m32, EVEX_Vbroadcastss_xmm_k1z_xmmm32);
const STORE_SINGLE: Encodings = encodings!(VEX_Vmovss_m32_xmm, EVEX_Vmovss_m32_k1_xmm);
const STORE_DOUBLE: Encodings = encodings!(VEX_Vmovsd_m64_xmm, EVEX_Vmovsd_m64_k1_xmm);
const XOR: Encodings = encodings!(VEX_Vpxor_xmm_xmm_xmmm128, EVEX_Vpxord_xmm_k1z_xmm_xmmm128b32);

fn register(number: u8, width: usize) -> Operand {
    ([XMM0, YMM0, ZMM0][width.ilog2() as usize - 2] + u32::from(number)).into()
}

/// The instruction that computes each lane from the same lanes of one or two arguments.
fn lanewise(op: Op, kind: Kind) -> Option<Encodings> {
    use Kind::{F32, F64, W32, W64};
    Some(match (op, kind) {
        (Op::Add, F32) => encodings!(VEX_Vaddps_xmm_xmm_xmmm128, EVEX_Vaddps_xmm_k1z_xmm_xmmm128b32),
        (Op::Add, F64) => encodings!(VEX_Vaddpd_xmm_xmm_xmmm128, EVEX_Vaddpd_xmm_k1z_xmm_xmmm128b64),
        (Op::Add, W32) => encodings!(VEX_Vpaddd_xmm_xmm_xmmm128, EVEX_Vpaddd_xmm_k1z_xmm_xmmm128b32),
        (Op::Add, W64) => encodings!(VEX_Vpaddq_xmm_xmm_xmmm128, EVEX_Vpaddq_xmm_k1z_xmm_xmmm128b64),
        (Op::Sub, F32) => encodings!(VEX_Vsubps_xmm_xmm_xmmm128, EVEX_Vsubps_xmm_k1z_xmm_xmmm128b32),
        (Op::Sub, F64) => encodings!(VEX_Vsubpd_xmm_xmm_xmmm128, EVEX_Vsubpd_xmm_k1z_xmm_xmmm128b64),
        (Op::Sub, W32) => encodings!(VEX_Vpsubd_xmm_xmm_xmmm128, EVEX_Vpsubd_xmm_k1z_xmm_xmmm128b32),
        (Op::Sub, W64) => encodings!(VEX_Vpsubq_xmm_xmm_xmmm128, EVEX_Vpsubq_xmm_k1z_xmm_xmmm128b64),
        (Op::Mul, F32) => encodings!(VEX_Vmulps_xmm_xmm_xmmm128, EVEX_Vmulps_xmm_k1z_xmm_xmmm128b32),
        (Op::Mul, F64) => encodings!(VEX_Vmulpd_xmm_xmm_xmmm128, EVEX_Vmulpd_xmm_k1z_xmm_xmmm128b64),
        (Op::Mul, W32) => encodings!(VEX_Vpmulld_xmm_xmm_xmmm128, EVEX_Vpmulld_xmm_k1z_xmm_xmmm128b32),
        (Op::Div, F32) => encodings!(VEX_Vdivps_xmm_xmm_xmmm128, EVEX_Vdivps_xmm_k1z_xmm_xmmm128b32),
        (Op::Div, F64) => encodings!(VEX_Vdivpd_xmm_xmm_xmmm128, EVEX_Vdivpd_xmm_k1z_xmm_xmmm128b64),
        (Op::Min, F32) => encodings!(VEX_Vminps_xmm_xmm_xmmm128, EVEX_Vminps_xmm_k1z_xmm_xmmm128b32),
        (Op::Min, F64) => encodings!(VEX_Vminpd_xmm_xmm_xmmm128, EVEX_Vminpd_xmm_k1z_xmm_xmmm128b64),
        (Op::Min, W32) => encodings!(VEX_Vpminsd_xmm_xmm_xmmm128, EVEX_Vpminsd_xmm_k1z_xmm_xmmm128b32),
        (Op::Max, F32) => encodings!(VEX_Vmaxps_xmm_xmm_xmmm128, EVEX_Vmaxps_xmm_k1z_xmm_xmmm128b32),
        (Op::Max, F64) => encodings!(VEX_Vmaxpd_xmm_xmm_xmmm128, EVEX_Vmaxpd_xmm_k1z_xmm_xmmm128b64),
        (Op::Max, W32) => encodings!(VEX_Vpmaxsd_xmm_xmm_xmmm128, EVEX_Vpmaxsd_xmm_k1z_xmm_xmmm128b32),
        (Op::And, _) => encodings!(VEX_Vpand_xmm_xmm_xmmm128, EVEX_Vpandd_xmm_k1z_xmm_xmmm128b32),
        (Op::Or, _) => encodings!(VEX_Vpor_xmm_xmm_xmmm128, EVEX_Vpord_xmm_k1z_xmm_xmmm128b32),
        (Op::Xor, _) => XOR,
        (Op::ShiftLeft, W32) => encodings!(VEX_Vpsllvd_xmm_xmm_xmmm128, EVEX_Vpsllvd_xmm_k1z_xmm_xmmm128b32),
        (Op::ShiftRight, W32) => encodings!(VEX_Vpsravd_xmm_xmm_xmmm128, EVEX_Vpsravd_xmm_k1z_xmm_xmmm128b32),
        (Op::Sqrt, F32) => encodings!(VEX_Vsqrtps_xmm_xmmm128, EVEX_Vsqrtps_xmm_k1z_xmmm128b32),
        (Op::Sqrt, F64) => encodings!(VEX_Vsqrtpd_xmm_xmmm128, EVEX_Vsqrtpd_xmm_k1z_xmmm128b64),
        (Op::Round(_), F32) => encodings!(VEX_Vroundps_xmm_xmmm128_imm8, EVEX_Vrndscaleps_xmm_k1z_xmmm128b32_imm8),
        (Op::Round(_), F64) => encodings!(VEX_Vroundpd_xmm_xmmm128_imm8, EVEX_Vrndscalepd_xmm_k1z_xmmm128b64_imm8),
        (Op::Convert(W32), F32) => encodings!(VEX_Vcvtdq2ps_xmm_xmmm128, EVEX_Vcvtdq2ps_xmm_k1z_xmmm128b32),
        (Op::Convert(F32), W32) => encodings!(VEX_Vcvttps2dq_xmm_xmmm128, EVEX_Vcvttps2dq_xmm_k1z_xmmm128b32),
        (Op::Convert(F32), F64) => encodings!(VEX_Vcvtps2pd_xmm_xmmm64, EVEX_Vcvtps2pd_xmm_k1z_xmmm64b32),
        (Op::Convert(F64), F32) => encodings!(VEX_Vcvtpd2ps_xmm_xmmm128, EVEX_Vcvtpd2ps_xmm_k1z_xmmm128b64),
        (Op::Shuffle(_), _) => encodings!(VEX_Vpermilps_xmm_xmmm128_imm8, EVEX_Vpermilps_xmm_k1z_xmmm128b32_imm8),
        _ => return None,
    })
}

fn shift_by_number(op: Op, kind: Kind) -> Option<Encodings> {
    Some(match (op, kind) {
        (Op::ShiftLeft, Kind::W32) => encodings!(VEX_Vpslld_xmm_xmm_imm8, EVEX_Vpslld_xmm_k1z_xmmm128b32_imm8),
        (Op::ShiftLeft, _) => encodings!(VEX_Vpsllq_xmm_xmm_imm8, EVEX_Vpsllq_xmm_k1z_xmmm128b64_imm8),
        (Op::ShiftRight, _) => encodings!(VEX_Vpsrad_xmm_xmm_imm8, EVEX_Vpsrad_xmm_k1z_xmmm128b32_imm8),
        (Op::ShiftRightUnsigned, Kind::W32) => encodings!(VEX_Vpsrld_xmm_xmm_imm8, EVEX_Vpsrld_xmm_k1z_xmmm128b32_imm8),
        (Op::ShiftRightUnsigned, _) => encodings!(VEX_Vpsrlq_xmm_xmm_imm8, EVEX_Vpsrlq_xmm_k1z_xmmm128b64_imm8),
        _ => return None,
    })
}

impl Emitter<'_> {
    fn encoding(&self, Encodings(vex, evex): Encodings, width: usize) -> Code {
        widened(if self.is_evex { evex } else { vex }, width.ilog2() as usize - 2)
    }

    fn put_vector(&mut self, encodings: Encodings, width: usize, operands: &[Operand]) {
        self.asm.put(self.encoding(encodings, width), operands);
    }

    pub(super) fn move_vector(&mut self, to: u8, from: Operand, width: usize) {
        if register(to, width) != from {
            self.put_vector(LOAD, width, &[register(to, width), from]);
        }
    }

    pub(super) fn store_vector(&mut self, to: Operand, from: u8, width: usize) {
        self.put_vector(STORE, width, &[to, register(from, width)]);
    }

    /// An argument in a register or in memory. Its address may be in RAX, so it must be the last to be asked for.
    fn operand(&mut self, reg: Reg, width: usize) -> Operand {
        match self.place(reg) {
            Place::Register(number) => register(number, width),
            Place::Memory(base, offset) => Operand::Memory(base, offset),
            Place::Sunk(address, offset) => Operand::Memory(self.in_general(address, RAX), offset),
            Place::Immediate(_) => unreachable!("only integers are immediates"),
        }
    }

    fn number(&mut self, reg: Reg) -> Option<u8> {
        if let Place::Register(number) = self.place(reg) { Some(number) } else { None }
    }

    /// The register that holds an argument, which is `scratch` if it has none.
    fn in_vector(&mut self, reg: Reg, scratch: u8, width: usize) -> u8 {
        self.number(reg).unwrap_or_else(|| {
            let from = self.operand(reg, width);
            self.move_vector(scratch, from, width);
            scratch
        })
    }

    /// Two arguments, the first in a register.
    fn pair(&mut self, first: Reg, second: Reg, scratch: u8, width: usize) -> [Operand; 2] {
        [register(self.in_vector(first, scratch, width), width), self.operand(second, width)]
    }

    /// Puts these bits in K1.
    fn set_mask(&mut self, bits: u16) {
        let bits = self.add_to_pool(&bits.to_le_bytes());
        self.asm.put(Code::VEX_Kmovw_kr_km16, &[K1.into(), bits]);
    }

    pub(super) fn vector(&mut self, instruction: &Instruction) {
        let &Instruction { op, ty, .. } = instruction;
        let args = &instruction.args[..];
        let width = ty.width();
        let Some(out) = instruction.out else { return self.store(instruction) };
        if ty.kind.is_general() {
            return self.extract(instruction);
        }
        let mut to = self.number(out).unwrap_or(0);
        let target = register(to, width);
        let count = args.get(1).and_then(|&count| self.function.constant(count));
        match op {
            Op::Copy if self.place(out) == self.place(args[0]) => return,
            Op::Copy => to = self.in_vector(args[0], to, width),
            Op::Load(offset) | Op::Broadcast(offset) => self.load(instruction, offset, to),
            Op::MulAdd => to = self.mul_add(instruction, to),
            Op::Compare(test) => {
                let mask = self.compare_lanes(test, args, to, width);
                if self.is_evex {
                    let spread =
                        if ty.kind.bits() == 64 { Code::EVEX_Vpmovm2q_xmm_kr } else { Code::EVEX_Vpmovm2d_xmm_kr };
                    self.put_vector(Encodings(Code::INVALID, spread), width, &[target, mask]);
                }
            }
            Op::Select(test) => {
                let mask = self.compare_lanes(test, args, 0, width);
                let [no, yes] = self.pair(args[3], args[2], 1, width);
                let blend = match ty.kind.bits() {
                    32 => encodings!(VEX_Vblendvps_xmm_xmm_xmmm128_xmm, EVEX_Vblendmps_xmm_k1z_xmm_xmmm128b32),
                    _ => encodings!(VEX_Vblendvpd_xmm_xmm_xmmm128_xmm, EVEX_Vblendmpd_xmm_k1z_xmm_xmmm128b64),
                };
                self.blend(blend, width, [target, no, yes], mask);
            }
            Op::Blend(bits) => {
                if self.is_evex {
                    self.set_mask(bits);
                }
                let [no, yes] = self.pair(args[0], args[1], 1, width);
                let blend = encodings!(VEX_Vblendps_xmm_xmm_xmmm128_imm8, EVEX_Vblendmps_xmm_k1z_xmm_xmmm128b32);
                self.blend(blend, width, [target, no, yes], Operand::Byte(bits as u8));
            }
            Op::Splat | Op::ShuffleQuarters(_) | Op::Permute | Op::PermuteTwo => to = self.permute(instruction, to),
            Op::Transfer | Op::Convert(Kind::I32 | Kind::I64) => self.insert(instruction, target),
            _ if let (Some(shift), Some(&Constant::Uniform(count))) = (shift_by_number(op, ty.kind), count) => {
                let from = register(self.in_vector(args[0], 0, width), width);
                self.put_vector(shift, width, &[target, from, Operand::Byte(count as u8)]);
            }
            _ => self.lanewise(instruction, target),
        }
        match self.place(out) {
            Place::Register(number) => self.move_vector(number, register(to, width), width),
            // Any instruction can then load it with no stall.
            _ => {
                let place = self.operand(out, width);
                self.store_vector(place, to, self.widest);
            }
        }
    }

    fn lanewise(&mut self, &Instruction { op, ty, ref args, .. }: &Instruction, target: Operand) {
        let width = ty.width();
        let Some(encodings) = lanewise(op, ty.kind) else { unreachable!("{:?} has no {op:?}", ty.kind) };
        if let [mut first, mut second] = args[..] {
            if matches!(op, Op::Add | Op::Mul | Op::And | Op::Or | Op::Xor) && self.number(first).is_none() {
                (first, second) = (second, first);
            }
            let [first, second] = self.pair(first, second, 0, width);
            return self.put_vector(encodings, width, &[target, first, second]);
        }
        let from = self.operand(args[0], width);
        // A rounding's fourth bit keeps it from flagging an inexact result.
        let byte = match op {
            Op::Shuffle(pattern) => pattern,
            Op::Round(Rounding::Nearest) => 8,
            Op::Round(Rounding::Down) => 9,
            Op::Round(Rounding::Up) => 10,
            _ => return self.put_vector(encodings, width, &[target, from]),
        };
        self.put_vector(encodings, width, &[target, from, Operand::Byte(byte)]);
    }

    /// AVX-512 takes its mask from K1, and AVX2 from a last operand.
    fn blend(&mut self, encodings: Encodings, width: usize, [target, no, yes]: [Operand; 3], mask: Operand) {
        if self.is_evex {
            self.asm.put_masked(self.encoding(encodings, width), &[target, no, yes], K1);
        } else {
            self.put_vector(encodings, width, &[target, no, yes, mask]);
        }
    }

    /// Gives the register of the mask: K1 with AVX-512, and else `to`, unless the argument is the mask.
    fn compare_lanes(&mut self, (relation, kind): Test, args: &[Reg], to: u8, width: usize) -> Operand {
        let mask = if self.is_evex { K1.into() } else { register(to, width) };
        if relation == Relation::Overlaps {
            let bits = register(self.in_vector(args[0], 0, width), width);
            if !self.is_evex {
                return bits;
            }
            let test = if kind.bits() == 64 { Code::EVEX_Vpmovq2m_kr_xmm } else { Code::EVEX_Vpmovd2m_kr_xmm };
            self.put_vector(Encodings(Code::INVALID, test), width, &[mask, bits]);
            return mask;
        }
        if kind.is_float() {
            let [first, second] = self.pair(args[0], args[1], 0, width);
            let predicate = match relation {
                Relation::Equal => 0,
                Relation::Below => 17,
                Relation::NotAbove => 18,
                _ => 4,
            };
            let compare = match kind {
                Kind::F32 => encodings!(VEX_Vcmpps_xmm_xmm_xmmm128_imm8, EVEX_Vcmpps_kr_k1_xmm_xmmm128b32_imm8),
                _ => encodings!(VEX_Vcmppd_xmm_xmm_xmmm128_imm8, EVEX_Vcmppd_kr_k1_xmm_xmmm128b64_imm8),
            };
            self.put_vector(compare, width, &[mask, first, second, Operand::Byte(predicate)]);
            return mask;
        }
        let compare = match (relation, kind) {
            (Relation::Equal, Kind::W32) => {
                encodings!(VEX_Vpcmpeqd_xmm_xmm_xmmm128, EVEX_Vpcmpeqd_kr_k1_xmm_xmmm128b32)
            }
            (Relation::Equal, _) => encodings!(VEX_Vpcmpeqq_xmm_xmm_xmmm128, EVEX_Vpcmpeqq_kr_k1_xmm_xmmm128b64),
            _ => encodings!(VEX_Vpcmpgtd_xmm_xmm_xmmm128, EVEX_Vpcmpgtd_kr_k1_xmm_xmmm128b32),
        };
        let [second, first] = self.pair(args[1], args[0], 0, width);
        self.put_vector(compare, width, &[mask, second, first]);
        mask
    }

    /// Gives the register of the result.
    fn mul_add(&mut self, instruction: &Instruction, to: u8) -> u8 {
        let width = instruction.ty.width();
        let [to_addend, to_factor, to_factor_by_memory] = match instruction.ty.kind {
            Kind::F32 => [
                encodings!(VEX_Vfmadd231ps_xmm_xmm_xmmm128, EVEX_Vfmadd231ps_xmm_k1z_xmm_xmmm128b32),
                encodings!(VEX_Vfmadd213ps_xmm_xmm_xmmm128, EVEX_Vfmadd213ps_xmm_k1z_xmm_xmmm128b32),
                encodings!(VEX_Vfmadd132ps_xmm_xmm_xmmm128, EVEX_Vfmadd132ps_xmm_k1z_xmm_xmmm128b32),
            ],
            _ => [
                encodings!(VEX_Vfmadd231pd_xmm_xmm_xmmm128, EVEX_Vfmadd231pd_xmm_k1z_xmm_xmmm128b64),
                encodings!(VEX_Vfmadd213pd_xmm_xmm_xmmm128, EVEX_Vfmadd213pd_xmm_k1z_xmm_xmmm128b64),
                encodings!(VEX_Vfmadd132pd_xmm_xmm_xmmm128, EVEX_Vfmadd132pd_xmm_k1z_xmm_xmmm128b64),
            ],
        };
        let [mut a, mut b, addend] = instruction.args[..] else { unreachable!("it has three arguments") };
        if self.number(a).is_none() || self.number(b) == Some(to) {
            (a, b) = (b, a);
        }
        let (encodings, first, second) = if self.number(a) != Some(to) || self.number(addend) == Some(to) {
            let addend = self.operand(addend, width);
            self.move_vector(to, addend, width);
            (to_addend, a, b)
        } else if self.number(b).is_some() {
            (to_factor, b, addend)
        } else {
            (to_factor_by_memory, addend, b)
        };
        let [first, second] = self.pair(first, second, 1, width);
        self.put_vector(encodings, width, &[register(to, width), first, second]);
        to
    }

    /// Moves lanes across blocks of four, in vectors of 8 or 16. Gives the register of the result.
    fn permute(&mut self, &Instruction { op, ty, ref args, .. }: &Instruction, to: u8) -> u8 {
        let width = ty.width();
        let target = register(to, width);
        match op {
            Op::Splat => {
                let from = register(self.in_vector(args[0], 0, 4), 4);
                self.put_vector(Encodings(Code::VEX_Vbroadcastss_xmm_xmm, BROADCAST.1), width, &[target, from]);
            }
            Op::ShuffleQuarters(pattern) if width == 8 => {
                let from = self.operand(args[0], width);
                let quarters = encodings!(VEX_Vpermpd_ymm_ymmm256_imm8, EVEX_Vpermpd_ymm_k1z_ymmm256b64_imm8);
                self.put_vector(quarters, 4, &[target, from, Operand::Byte(pattern)]);
            }
            Op::ShuffleQuarters(pattern) => {
                let from = register(self.in_vector(args[0], 0, width), width);
                let quarters = Code::EVEX_Vshuff32x4_zmm_k1z_zmm_zmmm512b32_imm8;
                self.asm.put(quarters, &[target, from, from, Operand::Byte(pattern)]);
            }
            Op::Permute => {
                let [indices, from] = self.pair(args[0], args[1], 0, width);
                let permute = encodings!(VEX_Vpermps_ymm_ymm_ymmm256, EVEX_Vpermps_ymm_k1z_ymm_ymmm256b32);
                self.put_vector(permute, width / 2, &[target, indices, from]);
            }
            _ => {
                let to = if args[1..].iter().any(|&arg| self.number(arg) == Some(to)) { 0 } else { to };
                let indices = self.operand(args[0], width);
                self.move_vector(to, indices, width);
                let [first, second] = self.pair(args[1], args[2], 1, width);
                let permute = encodings!(INVALID, EVEX_Vpermi2ps_xmm_k1z_xmm_xmmm128b32);
                self.put_vector(permute, width, &[register(to, width), first, second]);
                return to;
            }
        }
        to
    }

    /// From a general register.
    fn insert(&mut self, &Instruction { op, ty, ref args, .. }: &Instruction, target: Operand) {
        let from = self.in_general(args[0], RAX);
        let Op::Convert(kind) = op else {
            let transfer = match ty.kind.bits() {
                32 => encodings!(VEX_Vmovd_xmm_rm32, EVEX_Vmovd_xmm_rm32),
                _ => encodings!(VEX_Vmovq_xmm_rm64, EVEX_Vmovq_xmm_rm64),
            };
            return self.put_vector(transfer, 4, &[target, sized(from, ty.kind).into()]);
        };
        let convert = match ty.kind {
            Kind::F32 => encodings!(VEX_Vcvtsi2ss_xmm_xmm_rm32, EVEX_Vcvtsi2ss_xmm_xmm_rm32_er),
            _ => encodings!(VEX_Vcvtsi2sd_xmm_xmm_rm32, EVEX_Vcvtsi2sd_xmm_xmm_rm32_er),
        };
        // The other lanes are copied, so they come from a register that nothing is being computed for.
        let zeros = register(1, 4);
        self.put_vector(XOR, 4, &[zeros; 3]);
        let code = widened(self.encoding(convert, 4), usize::from(kind.bits() == 64));
        self.asm.put(code, &[target, zeros, sized(from, kind).into()]);
    }

    /// To a general register.
    fn extract(&mut self, instruction: &Instruction) {
        let kind = instruction.ty.kind;
        let width = if let Op::MaskBits(mask) = instruction.op { mask.width() } else { 4 };
        let from = register(self.in_vector(instruction.args[0], 0, width), width);
        let to = self.general_target(instruction);
        let target = sized(to, kind).into();
        let encodings = match instruction.op {
            Op::MaskBits(_) if self.is_evex => {
                self.put_vector(encodings!(INVALID, EVEX_Vpmovd2m_kr_xmm), width, &[K1.into(), from]);
                self.asm.put(Code::VEX_Kmovw_r32_kr, &[target, K1.into()]);
                return self.set_general(instruction, to);
            }
            Op::MaskBits(_) if width == 4 => encodings!(VEX_Vmovmskps_r32_xmm, INVALID),
            Op::MaskBits(_) => encodings!(VEX_Vmovmskps_r32_ymm, INVALID),
            Op::Convert(Kind::F32) => encodings!(VEX_Vcvttss2si_r32_xmmm32, EVEX_Vcvttss2si_r32_xmmm32_sae),
            Op::Convert(_) => encodings!(VEX_Vcvttsd2si_r32_xmmm64, EVEX_Vcvttsd2si_r32_xmmm64_sae),
            _ => encodings!(VEX_Vmovd_rm32_xmm, EVEX_Vmovd_rm32_xmm),
        };
        self.asm.put(widened(self.encoding(encodings, 4), usize::from(kind.bits() == 64)), &[target, from]);
        self.set_general(instruction, to);
    }

    fn load(&mut self, &Instruction { op, ty, ref args, .. }: &Instruction, offset: i32, to: u8) {
        let width = ty.width();
        let lanes = usize::from(ty.lanes);
        let operands = [register(to, width), Operand::Memory(self.in_general(args[0], RAX), offset)];
        if ty.kind.bits() == 64 {
            self.put_vector(encodings!(VEX_Vmovddup_xmm_xmmm64, EVEX_Vmovddup_xmm_k1z_xmmm64), width, &operands);
        } else if lanes == 1 || matches!(op, Op::Broadcast(_)) {
            self.put_vector(BROADCAST, width, &operands);
        } else if lanes == 2 {
            self.put_vector(encodings!(VEX_Vmovsd_xmm_m64, EVEX_Vmovsd_xmm_k1z_m64), width, &operands);
        } else if lanes == width {
            self.put_vector(LOAD, width, &operands);
        } else if self.is_evex {
            self.set_mask((1 << lanes) - 1);
            self.asm.put_masked(self.encoding(LOAD, width), &operands, K1);
        } else {
            let bytes: Vec<u8> = (0..4 * width).map(|byte| if byte < 4 * lanes { u8::MAX } else { 0 }).collect();
            let mask = self.add_to_pool(&bytes);
            self.move_vector(1, mask, width);
            self.put_vector(
                encodings!(VEX_Vmaskmovps_xmm_xmm_m128, INVALID),
                width,
                &[operands[0], register(1, width), operands[1]],
            );
        }
    }

    fn store(&mut self, &Instruction { op, ty, ref args, .. }: &Instruction) {
        let Op::Store(mut offset) = op else { unreachable!("vector registers have no {op:?}") };
        let width = ty.width();
        let mut lanes = usize::from(ty.lanes) * ty.kind.bits() as usize / 32;
        let mut from = self.in_vector(args[1], 0, width);
        let base: Register = self.in_general(args[0], RDX);
        if lanes == width {
            return self.store_vector(Operand::Memory(base, offset), from, width);
        }
        if self.is_evex && lanes > 2 {
            self.set_mask((1 << lanes) - 1);
            let operands = [Operand::Memory(base, offset), register(from, width)];
            return self.asm.put_masked(self.encoding(STORE, width), &operands, K1);
        }
        // AVX2's masked store takes many times as long as these pieces on Zen 1 to 3.
        if lanes > 4 {
            self.store_vector(Operand::Memory(base, offset), from, 4);
            let operands = [register(1, 4), register(from, 8), Operand::Byte(1)];
            self.asm.put(Code::VEX_Vextractf128_xmmm128_ymm_imm8, &operands);
            (from, offset, lanes) = (1, offset + 16, lanes - 4);
        }
        let from = register(from, 4);
        self.put_vector(
            if lanes == 1 { STORE_SINGLE } else { STORE_DOUBLE },
            4,
            &[Operand::Memory(base, offset), from],
        );
        if lanes == 3 {
            self.asm
                .put(Code::VEX_Vextractps_rm32_xmm_imm8, &[Operand::Memory(base, offset + 8), from, Operand::Byte(2)]);
        }
    }
}
