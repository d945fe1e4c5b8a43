//! The back end for processors other than x86-64. It has only scalars, and leaves the choice of instructions to Cranelift.

use cranelift_codegen::Context;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{AbiParam, Block, InstBuilder, MemFlagsData, SigRef, Signature, Type, Value, types};
use cranelift_codegen::isa::{CallConv, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext, Variable};

use super::MachineCode;
use super::code::{Constant, Function, Instruction, Kind, Op, Reg, Relation, Rounding, Test};
use base::error::{Result, error};

/// Cranelift's back end for this processor, if it has one.
fn host() -> Option<OwnedTargetIsa> {
    let mut flags = settings::builder();
    flags.set("opt_level", "speed").ok()?;
    flags.set("enable_verifier", if cfg!(debug_assertions) { "true" } else { "false" }).ok()?;
    // Windows grows a stack only when its pages are touched in order.
    flags.enable("enable_probestack").ok()?;
    flags.set("probestack_strategy", "inline").ok()?;
    cranelift_native::builder().ok()?.finish(settings::Flags::new(flags)).ok()
}

pub fn assemble(function: &Function) -> Result<Option<MachineCode>> {
    let Some(isa) = host() else { return Ok(None) };
    let mut signature =
        Signature::new(if cfg!(target_arch = "x86_64") { CallConv::SystemV } else { isa.default_call_conv() });
    signature.params = vec![AbiParam::new(types::I64); 2];
    let mut context = Context::new();
    context.func.signature = signature.clone();
    signature.returns.push(AbiParam::new(types::I64));

    let mut variables = FunctionBuilderContext::new();
    let mut f = FunctionBuilder::new(&mut context.func, &mut variables);
    let entry = f.create_block();
    f.append_block_params_for_function_params(entry);
    f.switch_to_block(entry);
    let mut lowering = Lowering {
        variables: function.registers.iter().map(|register| f.declare_var(type_of(register.ty.kind))).collect(),
        blocks: (0..function.labels).map(|_| f.create_block()).collect(),
        callback: f.import_signature(signature),
        function,
        entry,
        f,
    };
    let mut falls_through = true;
    for instruction in &function.instructions {
        lowering.instruction(instruction, falls_through);
        falls_through = !matches!(instruction.op, Op::Jump(_) | Op::Return);
    }
    lowering.f.seal_all_blocks();
    lowering.f.finalize(isa.frontend_config());

    let compiled = context.compile(&*isa, &mut Default::default());
    let compiled = compiled.map_err(|cause| error!(Internal, "a loop did not compile: {:?}", cause.inner))?;
    // Cranelift calls the C library for an instruction that the processor lacks, and nothing here links.
    let is_whole = compiled.buffer.relocs().is_empty();
    Ok(is_whole.then(|| MachineCode { bytes: compiled.code_buffer().to_vec(), pool: Default::default() }))
}

fn type_of(kind: Kind) -> Type {
    match kind {
        Kind::F32 => types::F32,
        Kind::F64 => types::F64,
        Kind::I32 | Kind::W32 => types::I32,
        Kind::I64 | Kind::W64 => types::I64,
    }
}

struct Lowering<'a> {
    function: &'a Function,
    f: FunctionBuilder<'a>,
    entry: Block,
    variables: Vec<Variable>,
    blocks: Vec<Block>,
    callback: SigRef,
}

impl Lowering<'_> {
    /// The same bits, as a type of their width.
    fn cast(&mut self, value: Value, ty: Type) -> Value {
        if self.f.func.dfg.value_type(value) == ty {
            value
        } else {
            self.f.ins().bitcast(ty, MemFlagsData::new(), value)
        }
    }

    fn get(&mut self, reg: Reg, ty: Type) -> Value {
        let value = match self.function.constant(reg) {
            Some(&Constant::Uniform(bits)) => match ty {
                types::F32 => self.f.ins().f32const(f32::from_bits(bits as u32)),
                types::F64 => self.f.ins().f64const(f64::from_bits(bits)),
                _ => self.f.ins().iconst(ty, bits as i64),
            },
            _ => self.f.use_var(self.variables[reg.0 as usize]),
        };
        self.cast(value, ty)
    }

    /// A value that is not zero if the test holds.
    fn test(&mut self, (relation, kind): Test, args: &[Reg]) -> Value {
        let [a, b] = [args[0], args[1]].map(|arg| self.get(arg, type_of(kind)));
        let (floats, integers) = match relation {
            Relation::Equal => (FloatCC::Equal, IntCC::Equal),
            Relation::Differs => (FloatCC::NotEqual, IntCC::NotEqual),
            Relation::Below => (FloatCC::LessThan, IntCC::SignedLessThan),
            Relation::NotAbove => (FloatCC::LessThanOrEqual, IntCC::SignedLessThanOrEqual),
            Relation::BelowUnsigned => return self.f.ins().icmp(IntCC::UnsignedLessThan, a, b),
            Relation::Overlaps => return self.f.ins().band(a, b),
            Relation::Disjoint => {
                let common = self.f.ins().band(a, b);
                return self.f.ins().icmp_imm_s(IntCC::Equal, common, 0);
            }
        };
        if kind.is_float() { self.f.ins().fcmp(floats, a, b) } else { self.f.ins().icmp(integers, a, b) }
    }

    fn instruction(&mut self, instruction: &Instruction, falls_through: bool) {
        let args = &instruction.args[..];
        let flags = MemFlagsData::trusted();
        match instruction.op {
            Op::Label(label) => {
                let block = self.blocks[label.0 as usize];
                if falls_through {
                    self.f.ins().jump(block, &[]);
                } else if instruction.depth == 0 {
                    self.f.set_cold_block(block);
                }
                self.f.switch_to_block(block);
            }
            Op::Jump(label) => _ = self.f.ins().jump(self.blocks[label.0 as usize], &[]),
            Op::JumpIf(test, outcome, label) => {
                let holds = self.test(test, args);
                let next = self.f.create_block();
                let target = self.blocks[label.0 as usize];
                let (yes, no) = if outcome { (target, next) } else { (next, target) };
                self.f.ins().brif(holds, yes, &[], no, &[]);
                self.f.switch_to_block(next);
            }
            Op::Return => _ = self.f.ins().return_(&[]),
            Op::Store(offset) | Op::StoreByte(offset) => {
                let address = self.get(args[0], types::I64);
                let mut value = self.get(args[1], type_of(instruction.ty.kind));
                if matches!(instruction.op, Op::StoreByte(_)) {
                    value = self.f.ins().ireduce(types::I8, value);
                }
                self.f.ins().store(flags, value, address, offset);
            }
            _ => {
                let value = self.value(instruction);
                let value = self.cast(value, type_of(instruction.ty.kind));
                instruction.out.inspect(|out| self.f.def_var(self.variables[out.0 as usize], value));
            }
        }
    }

    fn value(&mut self, instruction: &Instruction) -> Value {
        let args = &instruction.args[..];
        let kind = instruction.ty.kind;
        let ty = type_of(kind);
        match instruction.op {
            Op::Argument(number) => self.f.block_params(self.entry)[usize::from(number)],
            Op::Copy | Op::Transfer => self.get(args[0], ty),
            Op::Load(offset) | Op::LoadByte(offset) => {
                let address = self.get(args[0], types::I64);
                let is_byte = matches!(instruction.op, Op::LoadByte(_));
                let value =
                    self.f.ins().load(if is_byte { types::I8 } else { ty }, MemFlagsData::trusted(), address, offset);
                if is_byte { self.f.ins().uextend(ty, value) } else { value }
            }
            Op::Call(address) => {
                let args = [args[0], args[1]].map(|arg| self.get(arg, types::I64));
                let callee = self.f.ins().iconst(types::I64, address as i64);
                let call = self.f.ins().call_indirect(self.callback, callee, &args);
                self.f.inst_results(call)[0]
            }
            Op::Compare(test) => {
                let holds = self.test(test, args);
                let mask = self.f.ins().bmask(ty, holds);
                if kind.is_general() { self.f.ins().ineg(mask) } else { mask }
            }
            Op::Select(test) => {
                let holds = self.test(test, args);
                let [yes, no] = [args[2], args[3]].map(|arg| self.get(arg, ty));
                self.f.ins().select(holds, yes, no)
            }
            Op::MaskBits(mask) => {
                let mask = self.get(args[0], type_of(mask.kind));
                self.f.ins().bmask(ty, mask)
            }
            Op::Convert(from) => self.convert(args[0], from, kind),
            Op::And | Op::Or | Op::Xor => self.arithmetic(instruction.op, ty.as_int(), args),
            op => self.arithmetic(op, ty, args),
        }
    }

    fn arithmetic(&mut self, op: Op, ty: Type, args: &[Reg]) -> Value {
        let [a, b, c] = [0, 1, 2].map(|position| self.get(args[position.min(args.len() - 1)], ty));
        let f = &mut self.f;
        match (op, ty.is_float()) {
            (Op::Add, true) => f.ins().fadd(a, b),
            (Op::Sub, true) => f.ins().fsub(a, b),
            (Op::Mul, true) => f.ins().fmul(a, b),
            (Op::Div, true) => f.ins().fdiv(a, b),
            (Op::Add, _) => f.ins().iadd(a, b),
            (Op::Sub, _) => f.ins().isub(a, b),
            (Op::Mul, _) => f.ins().imul(a, b),
            (Op::Div, _) => f.ins().sdiv(a, b),
            (Op::MulAdd, _) => f.ins().fma(a, b, c),
            (Op::MulHigh, _) => f.ins().umulhi(a, b),
            (Op::ScaledAdd { shift, offset }, _) => {
                let scaled = f.ins().ishl_imm_s(b, i64::from(shift));
                let sum = f.ins().iadd(a, scaled);
                f.ins().iadd_imm_s(sum, i64::from(offset))
            }
            (Op::Min | Op::Max, _) => {
                let wins = f.ins().fcmp(if op == Op::Min { FloatCC::LessThan } else { FloatCC::GreaterThan }, a, b);
                f.ins().select(wins, a, b)
            }
            (Op::Sqrt, _) => f.ins().sqrt(a),
            (Op::Round(Rounding::Nearest), _) => f.ins().nearest(a),
            (Op::Round(Rounding::Down), _) => f.ins().floor(a),
            (Op::Round(Rounding::Up), _) => f.ins().ceil(a),
            (Op::And, _) => f.ins().band(a, b),
            (Op::Or, _) => f.ins().bor(a, b),
            (Op::Xor, _) => f.ins().bxor(a, b),
            (Op::ShiftLeft, _) => f.ins().ishl(a, b),
            (Op::ShiftRight, _) => f.ins().sshr(a, b),
            (Op::ShiftRightUnsigned, _) => f.ins().ushr(a, b),
            _ => unreachable!("scalars have no {op:?}"),
        }
    }

    fn convert(&mut self, reg: Reg, from: Kind, to: Kind) -> Value {
        let x = self.get(reg, type_of(from));
        let ty = type_of(to);
        let f = &mut self.f;
        match (from.is_float(), to) {
            (true, Kind::F64) => f.ins().fpromote(ty, x),
            (true, Kind::F32) => f.ins().fdemote(ty, x),
            (true, _) => {
                let limit = 2f64.powi(to.bits() as i32 - 1);
                let limit = if from == Kind::F32 { f.ins().f32const(limit as f32) } else { f.ins().f64const(limit) };
                let fits = f.ins().fcmp(FloatCC::LessThan, x, limit);
                let saturated = f.ins().fcvt_to_sint_sat(ty, x);
                let least = f.ins().iconst(ty, 1 << (to.bits() - 1));
                f.ins().select(fits, saturated, least)
            }
            (false, Kind::F32 | Kind::F64) => f.ins().fcvt_from_sint(ty, x),
            (false, Kind::I32) => f.ins().ireduce(ty, x),
            (false, _) => f.ins().sextend(ty, x),
        }
    }
}
