//! The JIT's backend for the table of elementwise functions.

use std::cell::RefCell;
use std::marker::PhantomData;

use super::code::{Code, Kind, Op, Relation, Type, Value};
use super::register::Register;
use base::tensor::DType;
use kernels::Func;
use kernels::elementwise::{
    Arithmetic, Comparison, Domain, FloatBackend, FloatFormula, IntegerBackend, IntegerFormula, VectorFormula,
};

/// The type of so many elements. A single bool may also be a mask.
pub fn type_of(dtype: DType, lanes: usize) -> Type {
    let kind = match dtype {
        DType::F32 => Kind::F32,
        DType::F64 => Kind::F64,
        DType::I64 => Kind::I64,
        _ if lanes > 1 => Kind::W32,
        _ => Kind::I32,
    };
    kind.lanes(lanes)
}

/// Whether a register can hold more than one element.
pub fn has_vectors(dtype: DType) -> bool {
    matches!(dtype, DType::F32 | DType::I32 | DType::Bool)
}

pub fn has_scalars(dtype: DType) -> bool {
    has_vectors(dtype) || matches!(dtype, DType::F64 | DType::I64)
}

/// The instructions of a function.
#[derive(Clone, Copy)]
struct Generator {
    add: fn(&mut Code, Value, Value) -> Value,
    form: Form,
}

/// What a function costs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Form {
    /// About how many instructions it takes.
    pub cost: usize,
    pub has_vectors: bool,
}

/// A generator of the definition `F`.
macro_rules! generator {
    ($single:expr, $cost:expr) => {{
        let add = |code: &mut Code, a: Value, b: Value| {
            let code = &RefCell::new(code);
            F::apply(Register::<{ $single }> { value: a, code }, Register { value: b, code }).value
        };
        Some(Generator { add, form: Form { cost: $cost, has_vectors: true } })
    }};
}

/// About the instructions of an approximation.
pub const APPROXIMATION: usize = 16;

/// Takes the definitions that need no loop and no call. `T` is the float that approximations are for.
struct Generators<T>(PhantomData<T>);

impl<T> FloatBackend for Generators<T> {
    type Output = Generator;

    fn exact<F: FloatFormula>(self) -> Option<Generator> {
        exact::<F>()
    }

    fn compare<F: Comparison>(self) -> Option<Generator> {
        comparison::<F>()
    }

    fn vector<F: VectorFormula>(self) -> Option<Generator> {
        if const { size_of::<T>() == 4 } {
            generator!(true, APPROXIMATION)
        } else {
            generator!(false, 2 * APPROXIMATION)
        }
    }

    fn widened<F: VectorFormula>(self) -> Option<Generator> {
        let add = |code: &mut Code, a: Value, b: Value| {
            let [a, b] = [a, b].map(|x| code.convert(x, Kind::F64));
            let shared = &RefCell::new(&mut *code);
            let wide =
                F::apply(Register::<false> { value: a, code: shared }, Register { value: b, code: shared }).value;
            code.convert(wide, Kind::F32)
        };
        Some(Generator { add, form: Form { cost: 4 * APPROXIMATION, has_vectors: false } })
    }
}

// These are generic over the definition alone, so that all dtypes share one copy.

fn exact<F: FloatFormula>() -> Option<Generator> {
    generator!(true, 1)
}

fn comparison<F: Comparison>() -> Option<Generator> {
    generator!(true, 1)
}

impl IntegerBackend for Generators<()> {
    type Output = Generator;

    fn exact<F: IntegerFormula>(self) -> Option<Generator> {
        generator!(true, 1)
    }

    fn compare<F: Comparison>(self) -> Option<Generator> {
        comparison::<F>()
    }
}

fn generator(func: Func, argument: DType) -> Option<Generator> {
    match argument {
        DType::F32 => func.on_float32(Generators::<f32>(PhantomData)),
        DType::F64 => func.on_float64(Generators::<f64>(PhantomData)),
        _ => func.on_integers(Generators(PhantomData)),
    }
}

/// What a function costs, if it can be compiled. `argument` is the dtype of its last.
pub fn form(func: Func, argument: DType, result: DType) -> Option<Form> {
    if !has_scalars(argument) || !has_scalars(result) {
        return None;
    }
    let form = match func {
        Func::Select | Func::Cast => Form { cost: 1, has_vectors: true },
        _ => generator(func, argument)?.form,
    };
    let is_possible = has_vectors(argument) && has_vectors(result) && !func.can_fail(argument);
    Some(Form { has_vectors: form.has_vectors && is_possible, ..form })
}

/// Whether an integer is in the domain.
pub fn is_within(code: &mut Code, domain: Domain, value: Value) -> Value {
    domain.contains(Register::<true> { value, code: &RefCell::new(code) }).value
}

fn is_nonzero(code: &mut Code, value: Value) -> Value {
    Register::<true> { value, code: &RefCell::new(code) }.is_nonzero().value
}

/// Applies a function that has a [`form`] to arguments in its domain.
pub fn apply(code: &mut Code, func: Func, args: &[Value], argument: DType, result: DType) -> Value {
    let first = args[0];
    let last = args[args.len() - 1];
    if argument != DType::Bool {
        return apply_to_numbers(code, func, args, argument, result);
    }
    let are_alike = args.iter().all(|arg| arg.ty.kind == first.ty.kind);
    match func {
        Func::Not => return code.not(first),
        Func::And | Func::Or | Func::Xor | Func::Select if are_alike => {
            return apply_to_numbers(code, func, args, DType::I32, DType::I32);
        }
        Func::Cast if result.is_float() && !first.ty.kind.is_general() => {
            let ty = type_of(result, first.ty.lanes.into());
            let one = code.constant(ty, if result == DType::F32 { 1f32.to_bits().into() } else { 1f64.to_bits() });
            let mask = code.as_mask(last, ty.words());
            return code.binary(Op::And, one, mask);
        }
        _ => {}
    }
    let conditions = usize::from(func == Func::Select);
    let mut numbers = args.to_vec();
    numbers[conditions..].iter_mut().for_each(|arg| *arg = code.as_integer(*arg));
    let value = apply_to_numbers(code, func, &numbers, DType::I32, result);
    let is_truth = func.compares() || func == Func::Cast || value.ty.kind.is_general();
    if is_truth { value } else { is_nonzero(code, value) }
}

fn apply_to_numbers(code: &mut Code, func: Func, args: &[Value], argument: DType, result: DType) -> Value {
    let first = args[0];
    let last = args[args.len() - 1];
    match func {
        Func::Select => code.select(first, args[1], last),
        Func::Cast if result == DType::Bool => is_nonzero(code, first),
        Func::Cast => code.convert(first, type_of(result, first.ty.lanes.into()).kind),
        _ => reduce_strength(code, func, first, last).unwrap_or_else(|| match generator(func, argument) {
            Some(generator) => (generator.add)(code, first, last),
            None => unreachable!("{func:?} has no form on {argument}"),
        }),
    }
}

/// `func(x, y)` in fewer cycles than its definition takes, if `y` is an integer constant that allows it.
fn reduce_strength(code: &mut Code, func: Func, x: Value, y: Value) -> Option<Value> {
    let number = code.known(y.reg).filter(|&number| number > 0 && !y.ty.kind.is_float())?;
    let sign = i64::from(x.ty.kind.bits() - 1);
    let is_shift = (number as u64).is_power_of_two();
    let quotient = match func {
        Func::LeftShift => return Some(code.with(Op::ShiftLeft, x, sign.min(number))),
        Func::RightShift => return Some(code.with(Op::ShiftRight, x, sign.min(number))),
        Func::FloorMod if is_shift => return Some(code.with(Op::And, x, number - 1)),
        Func::FloorDiv | Func::FloorMod => floor_quotient(code, x, number),
        Func::Div | Func::TruncateMod => {
            // A negative dividend is first raised by all but one of the divisor.
            let zero = code.constant(x.ty, 0);
            let is_negative = code.compare(Relation::Below, x, zero);
            let raised = code.with(Op::Add, x, number - 1);
            let dividend = code.select(is_negative, raised, x);
            floor_quotient(code, dividend, number)
        }
        _ => return None,
    };
    if matches!(func, Func::FloorDiv | Func::Div) {
        return Some(quotient);
    }
    let product = code.binary(Op::Mul, quotient, y);
    Some(code.binary(Op::Sub, x, product))
}

/// `x` over a positive number, rounded down.
fn floor_quotient(code: &mut Code, x: Value, divisor: i64) -> Value {
    let places = i64::from(divisor.ilog2());
    if (divisor as u64).is_power_of_two() {
        return code.with(Op::ShiftRight, x, places);
    }
    // Complementing a negative dividend, and then the quotient, rounds down. It also frees the bit that Granlund and
    // Montgomery's reciprocal needs to fit in a register.
    let bits = i64::from(x.ty.kind.bits());
    let negative = code.with(Op::ShiftRight, x, bits - 1);
    let size = code.binary(Op::Xor, x, negative);
    let reciprocal = (1u128 << (bits + places)) / divisor as u128 + 1;
    let high = code.with(Op::MulHigh, size, reciprocal as i64);
    let quotient = code.with(Op::ShiftRightUnsigned, high, places);
    code.binary(Op::Xor, quotient, negative)
}
