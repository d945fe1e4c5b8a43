//! The operations that the table of elementwise functions is written with, as Cranelift's instructions.

use std::cell::RefCell;

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{InstBuilder, InstructionData, MemFlagsData, Opcode, Type, Value, types};
use cranelift_frontend::FunctionBuilder;

use kernels::elementwise::{Arithmetic, FloatArithmetic, IntegerArithmetic};

/// A scalar of the function that is being built. Computing with it adds instructions. Integers are signed.
#[derive(Clone, Copy)]
pub struct Register<'a, 'b, 'f> {
    pub value: Value,
    pub function: &'a RefCell<&'b mut FunctionBuilder<'f>>,
}

impl<'f> Register<'_, '_, 'f> {
    pub fn ty(self) -> Type {
        self.function.borrow().func.dfg.value_type(self.value)
    }

    /// The result of the instructions that `add` adds.
    pub fn derive(self, add: impl FnOnce(&mut FunctionBuilder<'f>) -> Value) -> Self {
        Self { value: add(&mut self.function.borrow_mut()), ..self }
    }

    fn compare(self, other: Self, floats: FloatCC, integers: IntCC) -> Self {
        if self.ty().is_float() {
            self.derive(|f| f.ins().fcmp(floats, self.value, other.value))
        } else {
            self.derive(|f| f.ins().icmp(integers, self.value, other.value))
        }
    }
}

/// Methods that are one instruction, or one for floats and another for integers.
macro_rules! instructions {
    () => {};
    ($name:ident($($other:ident)?) = $instruction:ident; $($rest:tt)*) => {
        fn $name(self $(, $other: Self)?) -> Self {
            self.derive(|f| f.ins().$instruction(self.value $(, $other.value)?))
        }
        instructions!($($rest)*);
    };
    ($name:ident($($other:ident)?) = $floats:ident | $integers:ident; $($rest:tt)*) => {
        fn $name(self $(, $other: Self)?) -> Self {
            if self.ty().is_float() {
                self.derive(|f| f.ins().$floats(self.value $(, $other.value)?))
            } else {
                self.derive(|f| f.ins().$integers(self.value $(, $other.value)?))
            }
        }
        instructions!($($rest)*);
    };
}

impl Arithmetic for Register<'_, '_, '_> {
    /// A byte that holds 0 or 1.
    type Truth = Self;

    instructions! {
        plus(other) = fadd | iadd;
        minus(other) = fsub | isub;
        times(other) = fmul | imul;
        negated() = fneg | ineg;
        magnitude() = fabs | iabs;
        greater(other) = fmax | smax;
        lesser(other) = fmin | smin;
    }

    fn constant(self, value: u8) -> Self {
        match self.ty() {
            types::F32 => self.derive(|f| f.ins().f32const(f32::from(value))),
            types::F64 => self.derive(|f| f.ins().f64const(f64::from(value))),
            ty => self.derive(|f| f.ins().iconst(ty, i64::from(value))),
        }
    }

    /// The translator has left the loop before an integer divisor of zero gets here.
    fn over(self, divisor: Self) -> Self {
        if self.ty().is_float() {
            return self.derive(|f| f.ins().fdiv(self.value, divisor.value));
        }
        // The least integer over -1 would trap, so that division is a negation.
        let negates = self.derive(|f| f.ins().icmp_imm_s(IntCC::Equal, divisor.value, -1));
        let dividend = Self::choose(negates, self.negated(), self);
        let divisor = Self::choose(negates, self.constant(1), divisor);
        self.derive(|f| f.ins().sdiv(dividend.value, divisor.value))
    }

    fn equals(self, other: Self) -> Self {
        self.compare(other, FloatCC::Equal, IntCC::Equal)
    }

    fn differs(self, other: Self) -> Self {
        self.compare(other, FloatCC::NotEqual, IntCC::NotEqual)
    }

    fn is_below(self, other: Self) -> Self {
        self.compare(other, FloatCC::LessThan, IntCC::SignedLessThan)
    }

    fn is_not_above(self, other: Self) -> Self {
        self.compare(other, FloatCC::LessThanOrEqual, IntCC::SignedLessThanOrEqual)
    }

    fn choose(condition: Self, yes: Self, no: Self) -> Self {
        condition.derive(|f| select(f, condition.value, yes.value, no.value))
    }
}

impl FloatArithmetic for Register<'_, '_, '_> {
    instructions! {
        square_root() = sqrt;
        rounded_down() = floor;
        rounded_up() = ceil;
        rounded() = nearest;
    }
}

impl IntegerArithmetic for Register<'_, '_, '_> {
    instructions! {
        and(other) = band;
        or(other) = bor;
        xor(other) = bxor;
        complement() = bnot;
        shifted_left(count) = ishl;
        shifted_right(count) = sshr;
    }

    fn bit_width(self) -> u8 {
        self.ty().bits() as u8
    }

    fn both(first: Self, second: Self) -> Self {
        first.and(second)
    }
}

/// A choice between floats is a blend where that is possible, since Cranelift's own select of floats is a branch.
fn select(f: &mut FunctionBuilder<'_>, condition: Value, yes: Value, no: Value) -> Value {
    let dfg = &f.func.dfg;
    let ty = dfg.value_type(yes);
    let producer = dfg.value_def(condition).inst().map(|inst| dfg.insts[inst]);
    let Some(InstructionData::FloatCompare { opcode: Opcode::Fcmp, args, cond }) = producer else {
        return f.ins().select(condition, yes, no);
    };
    let Some(vector) = ty.by(16 / ty.bytes()).filter(|_| dfg.value_type(args[0]) == ty) else {
        return f.ins().select(condition, yes, no);
    };
    let [a, b, yes, no] = [args[0], args[1], yes, no].map(|scalar| f.ins().splat(vector, scalar));
    let mask = f.ins().fcmp(cond, a, b);
    let mask = f.ins().bitcast(vector, MemFlagsData::new(), mask);
    let blend = f.ins().bitselect(mask, yes, no);
    f.ins().extractlane(blend, 0)
}
