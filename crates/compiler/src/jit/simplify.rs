//! Arithmetic, comparisons and choices, in the fewest instructions that their arguments' producers allow.

use super::code::{Code, Kind, Op, Reg, Relation, Test, Type, Value};

impl Code {
    pub fn binary(&mut self, op: Op, mut a: Value, mut b: Value) -> Value {
        let ty = a.ty;
        if !ty.kind.is_general() {
            return self.compute(op, ty, &[a.reg, b.reg]);
        }
        if matches!(op, Op::Add | Op::Mul | Op::And | Op::Or | Op::Xor) && self.known(a.reg).is_some() {
            (a, b) = (b, a);
        }
        let small = self.known(b.reg).and_then(|number| i32::try_from(number).ok());
        match (op, self.known(a.reg), self.known(b.reg)) {
            (Op::Add, Some(x), Some(y)) => return self.constant(ty, x.wrapping_add(y) as u64),
            (Op::Mul, Some(x), Some(y)) => return self.constant(ty, x.wrapping_mul(y) as u64),
            (Op::Add | Op::ShiftLeft | Op::ShiftRight | Op::ShiftRightUnsigned, _, Some(0)) => return a,
            (Op::Mul, _, Some(y @ 1..)) if (y as u64).is_power_of_two() => {
                return self.with(Op::ShiftLeft, a, y.ilog2().into());
            }
            (Op::Mul, _, Some(y @ (3 | 5 | 9))) => {
                return self.compute(Op::ScaledAdd { shift: y.ilog2() as u8, offset: 0 }, ty, &[a.reg; 2]);
            }
            _ => {}
        }
        if op == Op::Add {
            if let (Some((Op::ScaledAdd { shift, offset: 0 }, &[x, y])), Some(offset)) = (self.producer(a.reg), small) {
                return self.compute(Op::ScaledAdd { shift, offset }, ty, &[x, y]);
            }
            if let Some((Op::ShiftLeft, &[x, count])) = self.producer(b.reg)
                && let Some(shift @ 1..=3) = self.known(count)
            {
                return self.compute(Op::ScaledAdd { shift: shift as u8, offset: 0 }, ty, &[a.reg, x]);
            }
        }
        self.compute(op, ty, &[a.reg, b.reg])
    }

    /// An operation whose second argument has these bits.
    pub fn with(&mut self, op: Op, a: Value, bits: i64) -> Value {
        let b = self.constant(a.ty, bits as u64);
        self.binary(op, a, b)
    }

    pub fn convert(&mut self, x: Value, kind: Kind) -> Value {
        let ty = Type { kind, ..x.ty };
        match self.known(x.reg) {
            _ if x.ty.kind == kind => x,
            Some(number) if x.ty.kind.is_general() && kind.is_general() => self.constant(ty, number as u64),
            _ => self.compute(Op::Convert(x.ty.kind), ty, &[x.reg]),
        }
    }

    pub fn compare(&mut self, relation: Relation, a: Value, b: Value) -> Value {
        let kind = a.ty.kind;
        let ty = if kind.is_general() { Kind::I32.scalar() } else { a.ty.words() };
        let (relation, args) = match (relation, self.producer(a.reg), self.known(b.reg)) {
            (Relation::Equal, Some((Op::And, &[x, y])), Some(0)) if kind.is_general() => (Relation::Disjoint, [x, y]),
            (Relation::Differs, Some((Op::And, &[x, y])), Some(0)) if kind.is_general() => (Relation::Overlaps, [x, y]),
            // Vectors of integers have only the opposite relations.
            (Relation::Differs | Relation::NotAbove, ..) if a.ty == a.ty.words() => {
                let opposite = if relation == Relation::Differs { Relation::Equal } else { Relation::Below };
                let truth = self.compare(opposite, b, a);
                return self.not(truth);
            }
            _ => (relation, [a.reg, b.reg]),
        };
        self.compute(Op::Compare((relation, kind)), ty, &args)
    }

    pub fn not(&mut self, truth: Value) -> Value {
        self.with(Op::Xor, truth, if truth.ty.kind.is_general() { 1 } else { -1 })
    }

    /// What [`Code::not`] made a bool from.
    fn negation_of(&self, truth: Value) -> Option<Value> {
        let Some((Op::Xor, &[opposite, ones])) = self.producer(truth.reg) else { return None };
        (self.known(ones) == Some(if truth.ty.kind.is_general() { 1 } else { -1 }))
            .then_some(Value { reg: opposite, ..truth })
    }

    /// A bool as 0 or 1: in a general register, unless it is a vector.
    pub fn as_integer(&mut self, truth: Value) -> Value {
        if truth.ty.kind.is_general() {
            return truth;
        }
        let is_vector = truth.ty.lanes > 1;
        let bits =
            if is_vector { truth } else { self.compute(Op::MaskBits(truth.ty), Kind::I32.scalar(), &[truth.reg]) };
        self.with(Op::And, bits, 1)
    }

    /// A bool as a mask of the type `ty`.
    pub fn as_mask(&mut self, truth: Value, ty: Type) -> Value {
        if truth.ty.kind == ty.kind {
            return truth;
        }
        let one = self.as_integer(truth);
        let one = self.convert(one, if ty.kind.bits() == 64 { Kind::I64 } else { Kind::I32 });
        let zero = self.constant(one.ty, 0);
        let ones = self.binary(Op::Sub, zero, one);
        self.compute(Op::Transfer, ty, &[ones.reg])
    }

    /// The test that gives a bool, and its arguments.
    pub(super) fn test(&self, truth: Value) -> (Test, [Reg; 2]) {
        let is_alike = |kind: Kind| kind.is_general() || kind.bits() == truth.ty.kind.bits();
        match self.producer(truth.reg) {
            Some((Op::Compare(test), &[a, b])) if is_alike(test.1) => (test, [a, b]),
            Some((Op::And, &[a, b])) if truth.ty.kind.is_general() => ((Relation::Overlaps, truth.ty.kind), [a, b]),
            _ => ((Relation::Overlaps, truth.ty.kind), [truth.reg; 2]),
        }
    }

    pub fn select(&mut self, truth: Value, yes: Value, no: Value) -> Value {
        if let Some(known) = self.known(truth.reg) {
            return if known == 0 { no } else { yes };
        }
        if let Some(opposite) = self.negation_of(truth) {
            return self.select(opposite, no, yes);
        }
        let truth = if yes.ty.kind.is_general() { self.as_integer(truth) } else { self.as_mask(truth, yes.ty.words()) };
        let (test, [a, b]) = self.test(truth);
        self.compute(Op::Select(test), yes.ty, &[a, b, yes.reg, no.reg])
    }
}
