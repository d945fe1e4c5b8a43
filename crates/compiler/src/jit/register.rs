//! The operations that the table of elementwise functions is written with, as instructions.

use std::cell::RefCell;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Shl, Shr, Sub};

use super::code::{Code, Constant, Definition, Kind, Op, Relation, Rounding, Type, Value};
use super::native::{self, Patch};
use kernels::elementwise::{Arithmetic, Choice, FloatArithmetic, IntegerArithmetic, Real};

/// A scalar or a vector of the function that is being built. Computing with it adds instructions. Integers are signed.
///
/// Only the approximations take notice of `SINGLE`, which says that a float is a float32.
#[derive(Clone, Copy)]
pub struct Register<'a, 'b, const SINGLE: bool = true> {
    pub value: Value,
    pub code: &'a RefCell<&'b mut Code>,
}

impl<const SINGLE: bool> Register<'_, '_, SINGLE> {
    fn kind(self) -> Kind {
        self.value.ty.kind
    }

    /// The result of the instructions that `add` adds.
    fn derive(self, add: impl FnOnce(&mut Code) -> Value) -> Self {
        Self { value: add(&mut self.code.borrow_mut()), ..self }
    }

    #[inline(never)]
    fn unary(self, op: Op) -> Self {
        self.derive(|code| code.compute(op, self.value.ty, &[self.value.reg]))
    }

    #[inline(never)]
    fn binary(self, op: Op, other: Self) -> Self {
        self.derive(|code| code.binary(op, self.value, other.value))
    }

    #[inline(never)]
    fn with(self, op: Op, bits: i64) -> Self {
        self.derive(|code| code.with(op, self.value, bits))
    }

    #[inline(never)]
    fn compare(self, relation: Relation, other: Self) -> Self {
        self.derive(|code| code.compare(relation, self.value, other.value))
    }

    fn sign_bit(self) -> i64 {
        1 << (self.kind().bits() - 1)
    }

    /// Whether it is sure not to be a NaN.
    fn is_ordered(self) -> bool {
        match (self.code.borrow().definition(self.value.reg), self.kind()) {
            (_, kind) if !kind.is_float() => true,
            (&Definition::Constant(Constant::Uniform(bits)), Kind::F64) => !f64::from_bits(bits).is_nan(),
            (&Definition::Constant(Constant::Uniform(bits)), _) => !f32::from_bits(bits as u32).is_nan(),
            (Definition::Constant(Constant::Lanes(lanes)), _) => {
                !lanes.iter().any(|&bits| f32::from_bits(bits).is_nan())
            }
            _ => false,
        }
    }

    /// [`Arithmetic::greater`] or [`Arithmetic::lesser`], from the function that passes over a NaN in its limit.
    fn extreme(self, other: Self, limited: fn(Self, Self) -> Self) -> Self {
        match (self.is_ordered(), other.is_ordered()) {
            (_, true) => limited(self, other),
            (true, _) => limited(other, self),
            _ => Self::choose(other.is_unordered(), other, limited(self, other)),
        }
    }
}

/// Methods that are one call each.
macro_rules! methods {
    ($($name:ident($($other:ident)?) = $method:ident($($argument:expr),*);)*) => {$(
        fn $name(self $(, $other: Self)?) -> Self {
            self.$method($($argument),*)
        }
    )*};
}

impl<const SINGLE: bool> Arithmetic for Register<'_, '_, SINGLE> {
    type Truth = Self;

    methods! {
        plus(other) = binary(Op::Add, other);
        minus(other) = binary(Op::Sub, other);
        times(other) = binary(Op::Mul, other);
        equals(other) = compare(Relation::Equal, other);
        differs(other) = compare(Relation::Differs, other);
        is_below(other) = compare(Relation::Below, other);
        is_not_above(other) = compare(Relation::NotAbove, other);
        greater(other) = extreme(other, Self::at_least);
        lesser(other) = extreme(other, Self::at_most);
    }

    fn constant(self, value: u8) -> Self {
        self.of(value.into())
    }

    /// The translator has left the loop before an integer divisor of zero gets here.
    fn over(self, divisor: Self) -> Self {
        if self.kind().is_float() {
            return self.binary(Op::Div, divisor);
        }
        // The least integer over -1 would trap, so that division is a negation.
        let negates = divisor.equals(self.of(-1.0));
        negates.select(self.negated(), self).binary(Op::Div, negates.select(self.constant(1), divisor))
    }

    fn negated(self) -> Self {
        if self.kind().is_float() { self.with(Op::Xor, self.sign_bit()) } else { self.constant(0).minus(self) }
    }

    fn magnitude(self) -> Self {
        if self.kind().is_float() { self.with(Op::And, !self.sign_bit()) } else { self.at_least(self.negated()) }
    }

    #[inline(never)]
    fn choose(condition: Self, yes: Self, no: Self) -> Self {
        condition.derive(|code| code.select(condition.value, yes.value, no.value))
    }

    fn at_least(self, limit: Self) -> Self {
        if self.kind().is_general() { self.is_below(limit).select(limit, self) } else { limit.binary(Op::Max, self) }
    }

    fn at_most(self, limit: Self) -> Self {
        if self.kind().is_general() { limit.is_below(self).select(limit, self) } else { limit.binary(Op::Min, self) }
    }
}

impl<const SINGLE: bool> FloatArithmetic for Register<'_, '_, SINGLE> {
    methods! {
        square_root() = unary(Op::Sqrt);
        rounded_down() = unary(Op::Round(Rounding::Down));
        rounded_up() = unary(Op::Round(Rounding::Up));
        rounded() = unary(Op::Round(Rounding::Nearest));
    }
}

impl<const SINGLE: bool> IntegerArithmetic for Register<'_, '_, SINGLE> {
    methods! {
        and(other) = binary(Op::And, other);
        or(other) = binary(Op::Or, other);
        xor(other) = binary(Op::Xor, other);
        complement() = with(Op::Xor, -1);
        shifted_left(count) = binary(Op::ShiftLeft, count);
        shifted_right(count) = binary(Op::ShiftRight, count);
    }

    fn bit_width(self) -> u8 {
        self.kind().bits() as u8
    }

    fn both(first: Self, second: Self) -> Self {
        first.and(second)
    }
}

macro_rules! operators {
    ($($Operator:ty: $name:ident($($other:ident: $Other:ty)?) = $method:ident($($argument:expr),*);)*) => {$(
        impl<const SINGLE: bool> $Operator for Register<'_, '_, SINGLE> {
            type Output = Self;

            fn $name(self $(, $other: $Other)?) -> Self {
                self.$method($($argument),*)
            }
        }
    )*};
}

operators! {
    Add: add(other: Self) = plus(other);
    Sub: sub(other: Self) = minus(other);
    Mul: mul(other: Self) = times(other);
    Div: div(other: Self) = over(other);
    Neg: neg() = negated();
    BitAnd: bitand(other: Self) = and(other);
    BitOr: bitor(other: Self) = or(other);
    BitXor: bitxor(other: Self) = xor(other);
    Shl<u32>: shl(count: u32) = with(Op::ShiftLeft, count.into());
    Shr<u32>: shr(count: u32) = with(Op::ShiftRightUnsigned, count.into());
}

impl<const SINGLE: bool> Choice<Self> for Register<'_, '_, SINGLE> {
    fn select(self, yes: Self, no: Self) -> Self {
        Self::choose(self, yes, no)
    }
}

impl<const SINGLE: bool> Real for Register<'_, '_, SINGLE> {
    type Bits = Self;

    const SINGLE: bool = SINGLE;
    const FUSES: bool = true;

    #[inline(never)]
    fn of(self, value: f64) -> Self {
        let bits = match self.kind() {
            Kind::F32 => (value as f32).to_bits().into(),
            Kind::F64 => value.to_bits(),
            _ => value as i64 as u64,
        };
        self.derive(|code| code.constant(self.value.ty, bits))
    }

    #[inline(never)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        self.derive(|code| code.compute(Op::MulAdd, self.value.ty, &[self, factor, addend].map(|x| x.value.reg)))
    }

    fn copysign(self, sign: Self) -> Self {
        self.magnitude() | sign.with(Op::And, self.sign_bit())
    }

    fn bits(self) -> Self {
        Self { value: Value { ty: self.value.ty.words(), ..self.value }, ..self }
    }

    fn of_bits(bits: Self) -> Self {
        let ty = Type { kind: if SINGLE { Kind::F32 } else { Kind::F64 }, ..bits.value.ty };
        Self { value: Value { ty, ..bits.value }, ..bits }
    }

    fn are_same(first: Self, second: Self) -> Self {
        first.equals(second)
    }

    fn may_hold(_: Self) -> bool {
        true
    }

    #[inline(never)]
    fn patched(self, rare: Self, [a, b]: [Self; 2], exact: fn(f64, f64) -> f64) -> Self {
        self.derive(|code| {
            let ty = self.value.ty;
            let result = code.variable_from(self.value);
            let lanes = code.compute(Op::MaskBits(rare.value.ty), Kind::I32.scalar(), &[rare.value.reg]);
            let lanes = code.with(Op::And, lanes, (1 << ty.lanes) - 1);
            let scope = code.enter_cold(lanes, true);
            code.store(Code::CONTEXT.reg, Patch::LANES, lanes);
            for (offset, value) in Patch::VECTORS.into_iter().zip([result, a.value, b.value]) {
                code.store(Code::CONTEXT.reg, offset, value);
            }
            code.call(if SINGLE { native::patch::<f32> } else { native::patch::<f64> }, exact as usize as i64);
            let patched = code.load(Op::Load(Patch::VECTORS[0]), ty, Code::CONTEXT.reg, false);
            code.assign(&[(result, patched)]);
            code.leave_cold(scope, None);
            result
        })
    }
}
