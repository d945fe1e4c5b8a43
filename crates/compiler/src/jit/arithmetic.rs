//! The JIT's backend for the table of elementwise functions. Bools are bytes that hold 0 or 1.

use std::cell::RefCell;

use cranelift_codegen::ir::{InstBuilder, InstructionData, Opcode, Type, Value, types};
use cranelift_frontend::FunctionBuilder;

use super::register::Register;
use base::tensor::DType;
use kernels::Func;
use kernels::elementwise::{
    Arithmetic, Comparison, Domain, FloatBackend, FloatFormula, IntegerBackend, IntegerFormula,
};

pub fn type_of(dtype: DType) -> Type {
    match dtype {
        DType::F32 => types::F32,
        DType::F64 => types::F64,
        DType::I32 => types::I32,
        DType::I64 => types::I64,
        _ => types::I8,
    }
}

/// Adds a function's instructions.
type CodeGenerator = for<'a, 'b, 'f> fn(Register<'a, 'b, 'f>, Register<'a, 'b, 'f>) -> Register<'a, 'b, 'f>;

/// Takes the definitions that are a few instructions.
struct CodeGenerators;

impl FloatBackend for CodeGenerators {
    type Output = CodeGenerator;

    fn exact<F: FloatFormula>(self) -> Option<CodeGenerator> {
        Some(|a, b| F::apply(a, b))
    }

    fn compare<F: Comparison>(self) -> Option<CodeGenerator> {
        Some(|a, b| F::apply(a, b))
    }
}

impl IntegerBackend for CodeGenerators {
    type Output = CodeGenerator;

    fn exact<F: IntegerFormula>(self) -> Option<CodeGenerator> {
        Some(|a, b| F::apply(a, b))
    }

    fn compare<F: Comparison>(self) -> Option<CodeGenerator> {
        Some(|a, b| F::apply(a, b))
    }
}

fn generator(func: Func, argument: Type) -> Option<CodeGenerator> {
    match argument {
        types::F32 => func.on_float32(CodeGenerators),
        types::F64 => func.on_float64(CodeGenerators),
        types::I8 if func == Func::Not => Some(|a, _| a.is_zero()),
        _ => func.on_integers(CodeGenerators),
    }
}

pub fn has_scalar_form(func: Func, argument: DType, result: DType) -> bool {
    match func {
        Func::Select => true,
        // What a float outside an integer's range becomes is the kernel's to say.
        Func::Cast => !(result.is_half() || argument.is_float() && result.is_integer()),
        _ => generator(func, type_of(argument)).is_some(),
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

/// Whether an integer is in the domain.
pub fn is_within(f: &mut FunctionBuilder<'_>, domain: Domain, value: Value) -> Value {
    domain.contains(Register { value, function: &RefCell::new(f) }).value
}

/// Applies a function that [`has_scalar_form`] to arguments in its domain.
pub fn apply(f: &mut FunctionBuilder<'_>, func: Func, args: &[Value], result: DType) -> Value {
    if let &[x, y] = args
        && let Some(reduced) = reduce_strength(f, func, x, y)
    {
        return reduced;
    }
    let function = &RefCell::new(f);
    let argument = |index: usize| Register { value: args[index], function };
    let first = argument(0);
    let last = argument(args.len() - 1);
    let result = match func {
        Func::Select => Register::choose(first, argument(1), last),
        Func::Cast if result == DType::Bool => first.is_nonzero(),
        Func::Cast => first.derive(|f| convert(f, first.value, type_of(result))),
        _ => match generator(func, last.ty()) {
            Some(generate) => generate(first, last),
            None => unreachable!("{func:?} has no scalar form on {}", last.ty()),
        },
    };
    result.value
}

/// A cast to a float, or between integers.
fn convert(f: &mut FunctionBuilder<'_>, x: Value, to: Type) -> Value {
    let from = f.func.dfg.value_type(x);
    match (from.is_float(), to.is_float()) {
        (true, _) if to == types::F64 => f.ins().fpromote(to, x),
        (true, _) => f.ins().fdemote(to, x),
        (false, true) => {
            let wide = if from == types::I8 { f.ins().uextend(types::I32, x) } else { x };
            f.ins().fcvt_from_sint(to, wide)
        }
        (false, false) if to.bits() < from.bits() => f.ins().ireduce(to, x),
        (false, false) => f.ins().sextend(to, x),
    }
}

/// The value of an integer constant that is above zero.
fn positive(f: &FunctionBuilder<'_>, value: Value) -> Option<u64> {
    let dfg = &f.func.dfg;
    let InstructionData::UnaryImm { opcode: Opcode::Iconst, imm } = dfg.insts[dfg.value_def(value).inst()?] else {
        return None;
    };
    let number = imm.bits() as u64;
    let sign = number >> (dfg.value_type(value).bits() - 1);
    (number > 0 && sign == 0).then_some(number)
}

/// `func(x, y)` in fewer cycles than its definition takes, if an argument is an integer constant that allows it.
fn reduce_strength(f: &mut FunctionBuilder<'_>, func: Func, x: Value, y: Value) -> Option<Value> {
    let (x, y) = if func == Func::Mul && positive(f, x).is_some() { (y, x) } else { (x, y) };
    let number = positive(f, y)?;
    let sign = i64::from(f.func.dfg.value_type(y).bits() - 1);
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
