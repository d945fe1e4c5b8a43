//! The functions that are a few machine instructions on scalars. Bools are bytes that hold 0 or 1.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{InstBuilder, InstructionData, MemFlagsData, Opcode, Type, Value, types};
use cranelift_frontend::FunctionBuilder;

use base::tensor::DType;
use kernels::Func;

pub fn type_of(dtype: DType) -> Type {
    match dtype {
        DType::F32 => types::F32,
        DType::F64 => types::F64,
        DType::I32 => types::I32,
        DType::I64 => types::I64,
        _ => types::I8,
    }
}

pub fn has_scalar_form(func: Func, argument: DType, result: DType) -> bool {
    use Func::*;
    match func {
        Add | Sub | Mul | Div | Neg | Abs | Maximum | Minimum | Equal | NotEqual | Less | LessEqual | Select => true,
        Sqrt | Floor | Ceil | Round => argument.is_float(),
        Not | And | Or | Xor | FloorDiv | FloorMod | TruncateMod | LeftShift | RightShift => !argument.is_float(),
        // What a float outside an integer's range becomes is the kernel's to say.
        Cast => !(argument.is_float() && result.is_integer()) && result != DType::F16,
        _ => false,
    }
}

/// A constant from its native-endian bytes.
pub fn constant(f: &mut FunctionBuilder<'_>, dtype: DType, bytes: &[u8]) -> Value {
    match dtype {
        DType::F32 => f.ins().f32const(bytemuck::pod_read_unaligned::<f32>(bytes)),
        DType::F64 => f.ins().f64const(bytemuck::pod_read_unaligned::<f64>(bytes)),
        DType::I32 => f.ins().iconst(types::I32, i64::from(bytemuck::pod_read_unaligned::<u32>(bytes))),
        DType::I64 => f.ins().iconst(types::I64, bytemuck::pod_read_unaligned::<i64>(bytes)),
        _ => f.ins().iconst(types::I8, i64::from(bytes[0])),
    }
}

/// Applies a function that [`has_scalar_form`]. An integer divisor is not zero.
pub fn apply(f: &mut FunctionBuilder<'_>, func: Func, args: &[Value], result: DType) -> Value {
    let (x, y) = (args[0], args[args.len() - 1]);
    let ty = f.func.dfg.value_type(y);
    match func {
        Func::Select => select(f, x, args[1], y),
        Func::Cast => cast(f, x, type_of(result)),
        _ if ty.is_float() => float(f, func, x, y),
        _ => integer(f, func, x, y, ty),
    }
}

/// A choice between floats is a blend where that is possible, since Cranelift's own select of floats is a branch.
fn select(f: &mut FunctionBuilder<'_>, condition: Value, yes: Value, no: Value) -> Value {
    let dfg = &f.func.dfg;
    let (ty, maker) = (dfg.value_type(yes), dfg.value_def(condition).inst().map(|inst| dfg.insts[inst]));
    let (Some(InstructionData::FloatCompare { opcode: Opcode::Fcmp, args, cond }), Some(vector)) =
        (maker, ty.by(16 / ty.bytes()))
    else {
        return f.ins().select(condition, yes, no);
    };
    if dfg.value_type(args[0]) != ty {
        return f.ins().select(condition, yes, no);
    }
    let [a, b, yes, no] = [args[0], args[1], yes, no].map(|scalar| f.ins().splat(vector, scalar));
    let mask = f.ins().fcmp(cond, a, b);
    let mask = f.ins().bitcast(vector, MemFlagsData::new(), mask);
    let blend = f.ins().bitselect(mask, yes, no);
    f.ins().extractlane(blend, 0)
}

fn cast(f: &mut FunctionBuilder<'_>, x: Value, to: Type) -> Value {
    let from = f.func.dfg.value_type(x);
    match (from.is_float(), to.is_float()) {
        (true, false) => {
            let zero = if from == types::F32 { f.ins().f32const(0.0) } else { f.ins().f64const(0.0) };
            f.ins().fcmp(FloatCC::NotEqual, x, zero)
        }
        (true, true) if to == types::F64 => f.ins().fpromote(to, x),
        (true, true) => f.ins().fdemote(to, x),
        (false, true) => {
            let wide = if from == types::I8 { f.ins().uextend(types::I32, x) } else { x };
            f.ins().fcvt_from_sint(to, wide)
        }
        (false, false) if to == types::I8 => f.ins().icmp_imm_s(IntCC::NotEqual, x, 0),
        (false, false) if to.bits() < from.bits() => f.ins().ireduce(to, x),
        (false, false) => f.ins().sextend(to, x),
    }
}

fn float(f: &mut FunctionBuilder<'_>, func: Func, x: Value, y: Value) -> Value {
    let ins = f.ins();
    match func {
        Func::Add => ins.fadd(x, y),
        Func::Sub => ins.fsub(x, y),
        Func::Mul => ins.fmul(x, y),
        Func::Div => ins.fdiv(x, y),
        Func::Neg => ins.fneg(x),
        Func::Abs => ins.fabs(x),
        Func::Sqrt => ins.sqrt(x),
        Func::Floor => ins.floor(x),
        Func::Ceil => ins.ceil(x),
        Func::Round => ins.nearest(x),
        Func::Maximum => ins.fmax(x, y),
        Func::Minimum => ins.fmin(x, y),
        Func::Equal => ins.fcmp(FloatCC::Equal, x, y),
        Func::NotEqual => ins.fcmp(FloatCC::NotEqual, x, y),
        Func::Less => ins.fcmp(FloatCC::LessThan, x, y),
        Func::LessEqual => ins.fcmp(FloatCC::LessThanOrEqual, x, y),
        _ => unreachable!("{func:?} has no scalar form on floats"),
    }
}

/// The value of an integer constant that is above zero.
fn positive(f: &FunctionBuilder<'_>, value: Value) -> Option<u64> {
    let dfg = &f.func.dfg;
    let InstructionData::UnaryImm { opcode: Opcode::Iconst, imm } = dfg.insts[dfg.value_def(value).inst()?] else {
        return None;
    };
    Some(imm.bits() as u64).filter(|&number| number > 0 && number >> (dfg.value_type(value).bits() - 1) == 0)
}

/// `func(x, y)` in fewer cycles than for any `y`, if this constant allows it.
fn by_constant(f: &mut FunctionBuilder<'_>, func: Func, x: Value, y: Value, ty: Type) -> Option<Value> {
    let (number, sign) = (positive(f, y)?, i64::from(ty.bits() - 1));
    Some(match func {
        Func::FloorDiv if number.is_power_of_two() => f.ins().sshr_imm_s(x, i64::from(number.ilog2())),
        Func::FloorMod if number.is_power_of_two() => f.ins().band_imm_s(x, number as i64 - 1),
        Func::FloorDiv | Func::FloorMod => {
            // Complementing a negative dividend, and then the quotient, rounds down.
            let negative = f.ins().sshr_imm_s(x, sign);
            let size = f.ins().bxor(x, negative);
            let quotient = f.ins().udiv(size, y);
            let quotient = f.ins().bxor(quotient, negative);
            let product = f.ins().imul(quotient, y);
            if func == Func::FloorDiv { quotient } else { f.ins().isub(x, product) }
        }
        Func::Mul if (number - 1).is_power_of_two() => {
            let shifted = f.ins().ishl_imm_s(x, i64::from((number - 1).ilog2()));
            f.ins().iadd(x, shifted)
        }
        Func::LeftShift => f.ins().ishl_imm_s(x, sign.min(number as i64)),
        Func::RightShift => f.ins().sshr_imm_s(x, sign.min(number as i64)),
        _ => return None,
    })
}

fn integer(f: &mut FunctionBuilder<'_>, func: Func, x: Value, y: Value, ty: Type) -> Value {
    let (x, y) = if func == Func::Mul && positive(f, x).is_some() { (y, x) } else { (x, y) };
    if let Some(result) = by_constant(f, func, x, y, ty) {
        return result;
    }
    match func {
        Func::Add => f.ins().iadd(x, y),
        Func::Sub => f.ins().isub(x, y),
        Func::Mul => f.ins().imul(x, y),
        Func::Neg => f.ins().ineg(x),
        Func::Abs => f.ins().iabs(x),
        Func::Maximum => f.ins().smax(x, y),
        Func::Minimum => f.ins().smin(x, y),
        Func::And => f.ins().band(x, y),
        Func::Or => f.ins().bor(x, y),
        Func::Xor => f.ins().bxor(x, y),
        Func::Not if ty == types::I8 => f.ins().icmp_imm_s(IntCC::Equal, x, 0),
        Func::Not => f.ins().bnot(x),
        Func::Equal => f.ins().icmp(IntCC::Equal, x, y),
        Func::NotEqual => f.ins().icmp(IntCC::NotEqual, x, y),
        Func::Less => f.ins().icmp(IntCC::SignedLessThan, x, y),
        Func::LessEqual => f.ins().icmp(IntCC::SignedLessThanOrEqual, x, y),
        Func::LeftShift | Func::RightShift => {
            let [least, most] = [0, ty.bits() - 1].map(|bound| f.ins().iconst(ty, i64::from(bound)));
            let count = f.ins().smax(y, least);
            let count = f.ins().smin(count, most);
            if func == Func::LeftShift { f.ins().ishl(x, count) } else { f.ins().sshr(x, count) }
        }
        _ => divide(f, func, x, y, ty),
    }
}

fn divide(f: &mut FunctionBuilder<'_>, func: Func, x: Value, y: Value, ty: Type) -> Value {
    // The least integer over -1 would trap, so that division is a negation.
    let [zero, one] = [0, 1].map(|number| f.ins().iconst(ty, number));
    let (negates, negated) = (f.ins().icmp_imm_s(IntCC::Equal, y, -1), f.ins().ineg(x));
    let (dividend, divisor) = (f.ins().select(negates, negated, x), f.ins().select(negates, one, y));
    let quotient = f.ins().sdiv(dividend, divisor);
    let product = f.ins().imul(quotient, y);
    let remainder = f.ins().isub(x, product);
    // Rounding down differs from rounding to zero when there is a remainder whose sign is not the divisor's.
    let signs = f.ins().bxor(remainder, y);
    let (differ, inexact) =
        (f.ins().icmp_imm_s(IntCC::SignedLessThan, signs, 0), f.ins().icmp_imm_s(IntCC::NotEqual, remainder, 0));
    let adjusts = f.ins().band(differ, inexact);
    let correction = f.ins().select(adjusts, if func == Func::FloorDiv { one } else { y }, zero);
    match func {
        Func::Div => quotient,
        Func::TruncateMod => remainder,
        Func::FloorDiv => f.ins().isub(quotient, correction),
        Func::FloorMod => f.ins().iadd(remainder, correction),
        _ => unreachable!("{func:?} has no scalar form on integers"),
    }
}
