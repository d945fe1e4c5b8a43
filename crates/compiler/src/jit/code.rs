//! The low-level form of a loop: instructions on virtual registers, which a back end turns into machine code.
//!
//! A register is assigned once, unless it is a variable. Pure instructions are simplified and deduplicated as they are
//! added, and those whose arguments never change go before the loop.

use foldhash::HashMap;
use smallvec::SmallVec;

/// The most lanes of any vector.
pub const MOST_LANES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Reg(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Label(pub u32);

/// What a lane holds. The bits in a vector register may be read as any kind of the same width.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// An integer in a general register. A bool is 0 or 1.
    I32,
    I64,
    F32,
    F64,
    /// An integer in a vector register. A bool is a mask: no bits or all.
    W32,
    W64,
}

impl Kind {
    pub fn is_general(self) -> bool {
        matches!(self, Self::I32 | Self::I64)
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    pub fn bits(self) -> u32 {
        if matches!(self, Self::I64 | Self::F64 | Self::W64) { 64 } else { 32 }
    }

    pub fn scalar(self) -> Type {
        self.lanes(1)
    }

    pub fn lanes(self, lanes: usize) -> Type {
        Type { kind: self, lanes: lanes as u8 }
    }
}

/// Only `F32` and `W32` have more than one lane. A register's other lanes hold anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    pub kind: Kind,
    pub lanes: u8,
}

impl Type {
    /// The 32-bit lanes of the narrowest vector register that holds it.
    pub fn width(self) -> usize {
        usize::from(self.lanes).next_power_of_two().max(4)
    }

    /// The type of its bits, in a vector register.
    pub fn words(self) -> Self {
        Self { kind: if self.kind.bits() == 64 { Kind::W64 } else { Kind::W32 }, ..self }
    }
}

/// A register, read as a type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value {
    pub reg: Reg,
    pub ty: Type,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Relation {
    Equal,
    Differs,
    Below,
    NotAbove,
    /// Of general registers.
    BelowUnsigned,
    /// They have a bit in common. In vector registers, both are the same mask.
    Overlaps,
    /// Of general registers.
    Disjoint,
}

/// A relation between an instruction's first two arguments, and their kind.
pub type Test = (Relation, Kind);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rounding {
    Nearest,
    Down,
    Up,
}

/// What an instruction does. An access to memory has an address, plus a number of bytes, as its first argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// One of the function's.
    Argument(u8),
    Copy,
    /// It touches no memory past the type's lanes, and neither does a store.
    Load(i32),
    /// Loads one element into all lanes.
    Broadcast(i32),
    LoadByte(i32),
    Store(i32),
    StoreByte(i32),
    Add,
    Sub,
    Mul,
    /// Of integers, it traps where the quotient does not exist.
    Div,
    /// `a * b + c`, rounded once.
    MulAdd,
    /// The upper half of an unsigned product.
    MulHigh,
    /// `a + (b << shift) + offset`, where the shift is at most 3.
    ScaledAdd {
        shift: u8,
        offset: i32,
    },
    /// In vector registers. It gives the second argument if either is a NaN, and so does `Max`.
    Min,
    Max,
    Sqrt,
    Round(Rounding),
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
    ShiftRightUnsigned,
    /// A bool, in the class of register that its arguments have.
    Compare(Test),
    /// The third argument where the test holds, and else the fourth. All are of one class, and vectors of one width.
    Select(Test),
    /// The same number, from this kind. A float that no integer holds gives the least integer.
    Convert(Kind),
    /// The same bits, in the other class of register.
    Transfer,
    /// A bit for each lane of a mask, and any others above them.
    MaskBits(Type),
    /// Lane 0 in all lanes.
    Splat,
    /// Moves lanes within each block of four. Each pair of bits names a lane's source.
    Shuffle(u8),
    /// Moves the four quarters of a vector, likewise.
    ShuffleQuarters(u8),
    /// The lanes of the second argument that the first names.
    Permute,
    /// The same, of the second and third arguments joined.
    PermuteTwo,
    /// The second argument in the lanes whose bits are set, and else the first.
    Blend(u16),
    Label(Label),
    Jump(Label),
    /// Jumps if the test has this outcome.
    JumpIf(Test, bool, Label),
    /// Calls the function at this address with two integers.
    Call(usize),
    Return,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Expression {
    pub op: Op,
    pub ty: Type,
    pub args: SmallVec<[Reg; 4]>,
}

#[derive(Clone, Debug)]
pub struct Instruction {
    pub op: Op,
    pub ty: Type,
    pub args: SmallVec<[Reg; 4]>,
    pub out: Option<Reg>,
    /// The count of loops around it, or 0 if it seldom runs.
    pub depth: u8,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Constant {
    /// The bits of every lane.
    Uniform(u64),
    Lanes(Box<[u32]>),
}

/// What is known of a register's value.
#[derive(Clone, Debug)]
pub enum Definition {
    /// No instruction assigns it.
    Constant(Constant),
    Pure(Expression),
    Other,
}

#[derive(Clone, Debug)]
pub struct RegisterData {
    pub ty: Type,
    pub definition: Definition,
    is_invariant: bool,
}

/// A whole function. It takes a `CallbackContext` and a frame's slots.
pub struct Function {
    pub registers: Vec<RegisterData>,
    /// None of them is dead.
    pub instructions: Vec<Instruction>,
    pub labels: usize,
}

impl Function {
    pub fn constant(&self, reg: Reg) -> Option<&Constant> {
        if let Definition::Constant(constant) = &self.registers[reg.0 as usize].definition {
            Some(constant)
        } else {
            None
        }
    }
}

/// A function that is being written.
#[derive(Default)]
pub struct Code {
    registers: Vec<RegisterData>,
    preamble: Vec<Instruction>,
    main: Vec<Instruction>,
    cold: Vec<Instruction>,
    is_cold: bool,
    labels: u32,
    pub depth: u8,
    constants: HashMap<(Kind, Constant), Reg>,
    /// The pure instructions whose results are at hand here.
    available: HashMap<Expression, Reg>,
    /// Those of them that are not in the preamble, in order.
    scoped: Vec<Reg>,
    /// The loads since memory last changed.
    loads: HashMap<Expression, Reg>,
}

impl Code {
    pub const CONTEXT: Value = Value { reg: Reg(0), ty: Type { kind: Kind::I64, lanes: 1 } };
    pub const SLOTS: Value = Value { reg: Reg(1), ..Self::CONTEXT };

    pub fn new() -> Self {
        let mut code = Self::default();
        for number in 0..2 {
            code.hoist(Expression { op: Op::Argument(number), ty: Kind::I64.scalar(), args: SmallVec::new() });
        }
        code
    }

    pub fn finish(self) -> Function {
        let mut instructions = [self.preamble, self.main, self.cold].concat();
        let mut assignments = vec![SmallVec::<[u32; 4]>::new(); self.registers.len()];
        let mut pending = Vec::new();
        let is_pure = |instruction: &Instruction| instruction.out.filter(|_| !matches!(instruction.op, Op::Call(_)));
        for (position, instruction) in instructions.iter().enumerate() {
            match is_pure(instruction) {
                Some(out) => assignments[out.0 as usize].push(position as u32),
                None => pending.push(position as u32),
            }
        }
        let mut is_needed = vec![false; instructions.len()];
        while let Some(position) = pending.pop() {
            is_needed[position as usize] = true;
            for arg in &instructions[position as usize].args {
                pending.extend(std::mem::take(&mut assignments[arg.0 as usize]));
            }
        }
        let mut is_needed = is_needed.into_iter();
        instructions.retain(|_| is_needed.next() == Some(true));
        Function { registers: self.registers, instructions, labels: self.labels as usize }
    }

    /// The count of instructions so far, outside the preamble.
    pub fn position(&self) -> usize {
        self.main.len() + self.cold.len()
    }

    pub fn hoisted(&self) -> usize {
        self.preamble.len()
    }

    fn register(&mut self, ty: Type, definition: Definition, is_invariant: bool) -> Value {
        self.registers.push(RegisterData { ty, definition, is_invariant });
        Value { reg: Reg(self.registers.len() as u32 - 1), ty }
    }

    /// A register, as the type that it was made with.
    pub fn value(&self, reg: Reg) -> Value {
        Value { reg, ty: self.registers[reg.0 as usize].ty }
    }

    pub fn definition(&self, reg: Reg) -> &Definition {
        &self.registers[reg.0 as usize].definition
    }

    fn intern(&mut self, ty: Type, constant: Constant) -> Value {
        let key = (ty.kind, constant);
        if let Some(&reg) = self.constants.get(&key) {
            return Value { reg, ty };
        }
        let value = self.register(ty, Definition::Constant(key.1.clone()), true);
        self.constants.insert(key, value.reg);
        value
    }

    /// The low bits of `bits` in every lane.
    pub fn constant(&mut self, ty: Type, bits: u64) -> Value {
        self.intern(ty, Constant::Uniform(bits & u64::MAX >> (64 - ty.kind.bits())))
    }

    pub fn vector_constant(&mut self, kind: Kind, lanes: &[u32]) -> Value {
        let ty = kind.lanes(lanes.len());
        if lanes.iter().all(|&lane| lane == lanes[0]) {
            return self.constant(ty, lanes[0].into());
        }
        self.intern(ty, Constant::Lanes(lanes.into()))
    }

    pub fn integer(&mut self, number: i64) -> Value {
        self.constant(Kind::I64.scalar(), number as u64)
    }

    /// The bits in every lane of a constant, as a signed integer.
    pub fn known(&self, reg: Reg) -> Option<i64> {
        let Definition::Constant(Constant::Uniform(bits)) = *self.definition(reg) else { return None };
        Some(if self.value(reg).ty.kind.bits() == 32 { (bits as i32).into() } else { bits as i64 })
    }

    /// The operation and the arguments that make a register, if it is pure.
    pub fn producer(&self, reg: Reg) -> Option<(Op, &[Reg])> {
        if let Definition::Pure(pure) = self.definition(reg) { Some((pure.op, &pure.args)) } else { None }
    }

    fn push(&mut self, Expression { op, ty, args }: Expression, out: Option<Reg>) {
        let (section, depth) = if self.is_cold { (&mut self.cold, 0) } else { (&mut self.main, self.depth) };
        section.push(Instruction { op, ty, args, out, depth });
    }

    fn hoist(&mut self, expression: Expression) -> Value {
        let value = self.register(expression.ty, Definition::Pure(expression.clone()), true);
        self.available.insert(expression.clone(), value.reg);
        let Expression { op, ty, args } = expression;
        self.preamble.push(Instruction { op, ty, args, out: Some(value.reg), depth: 0 });
        value
    }

    /// A pure instruction.
    pub fn compute(&mut self, op: Op, ty: Type, args: &[Reg]) -> Value {
        let expression = Expression { op, ty, args: args.into() };
        if let Some(&reg) = self.available.get(&expression) {
            return Value { reg, ty };
        }
        let can_trap = op == Op::Div && ty.kind.is_general();
        if !can_trap && !self.is_cold && args.iter().all(|arg| self.registers[arg.0 as usize].is_invariant) {
            return self.hoist(expression);
        }
        let value = self.register(ty, Definition::Pure(expression.clone()), false);
        self.available.insert(expression.clone(), value.reg);
        self.scoped.push(value.reg);
        self.push(expression, Some(value.reg));
        value
    }

    /// A load. One that `is_invariant` can be made before the loop, and always gives the same.
    pub fn load(&mut self, op: Op, ty: Type, address: Reg, is_invariant: bool) -> Value {
        if is_invariant {
            return self.compute(op, ty, &[address]);
        }
        let expression = Expression { op, ty, args: [address][..].into() };
        if let Some(&reg) = self.loads.get(&expression) {
            return Value { reg, ty };
        }
        let value = self.variable(ty);
        self.loads.insert(expression.clone(), value.reg);
        self.push(expression, Some(value.reg));
        value
    }

    /// Has later instructions load again what is in registers already, which is cheaper than keeping it there.
    pub fn forget_loads(&mut self) {
        self.loads.clear();
    }

    /// An instruction that has no result.
    pub fn effect(&mut self, op: Op, ty: Type, args: &[Reg]) {
        self.forget_loads();
        self.push(Expression { op, ty, args: args.into() }, None);
    }

    pub fn store(&mut self, address: Reg, offset: i32, value: Value) {
        self.effect(Op::Store(offset), value.ty, &[address, value.reg]);
    }

    /// Calls a function of the context and one more integer.
    pub fn call(&mut self, function: super::native::Callback, argument: i64) -> Value {
        let args = [Self::CONTEXT.reg, self.integer(argument).reg][..].into();
        let result = self.variable(Kind::I64.scalar());
        self.forget_loads();
        self.push(Expression { op: Op::Call(function as usize), ty: result.ty, args }, Some(result.reg));
        result
    }

    /// A register that is assigned at the start of a loop and at the end of each trip, or at the end of each arm of a
    /// branch. So it keeps its value for as long as anything that is computed from it is in scope.
    pub fn variable(&mut self, ty: Type) -> Value {
        self.register(ty, Definition::Other, false)
    }

    /// Gives variables their values, all at once.
    pub fn assign(&mut self, pairs: &[(Value, Value)]) {
        let pairs = pairs.iter().filter(|(variable, value)| variable.reg != value.reg);
        let mut copy = |to: Option<Value>, from: Value| {
            let to = to.unwrap_or_else(|| self.variable(from.ty));
            self.push(Expression { op: Op::Copy, ty: to.ty, args: [from.reg][..].into() }, Some(to.reg));
            to
        };
        let set_aside: Vec<_> = pairs.map(|&(variable, value)| (variable, copy(None, value))).collect();
        set_aside.into_iter().for_each(|(variable, value)| _ = copy(Some(variable), value));
    }

    /// A variable with its first value.
    pub fn variable_from(&mut self, first: Value) -> Value {
        let variable = self.variable(first.ty);
        self.assign(&[(variable, first)]);
        variable
    }

    pub fn label(&mut self) -> Label {
        self.labels += 1;
        Label(self.labels - 1)
    }

    pub fn control(&mut self, op: Op) {
        self.effect(op, Kind::I64.scalar(), &[]);
    }

    /// Jumps if a bool is `outcome`.
    pub fn jump_if(&mut self, truth: Value, outcome: bool, target: Label) {
        let truth = self.as_integer(truth);
        let (test, args) = self.test(truth);
        self.effect(Op::JumpIf(test, outcome, target), truth.ty, &args);
    }

    /// Starts instructions that may not run, and gives what [`Code::leave_scope`] takes after them.
    pub fn enter_scope(&self) -> usize {
        self.scoped.len()
    }

    pub fn leave_scope(&mut self, start: usize) {
        for reg in self.scoped.drain(start..) {
            if let Definition::Pure(expression) = &self.registers[reg.0 as usize].definition {
                self.available.remove(expression);
            }
        }
    }

    /// Starts instructions that lie out of line, and run if a bool is `outcome`, which it seldom is.
    pub fn enter_cold(&mut self, truth: Value, outcome: bool) -> usize {
        let start = self.label();
        self.jump_if(truth, outcome, start);
        self.is_cold = true;
        self.control(Op::Label(start));
        self.enter_scope()
    }

    /// Ends them with a jump to `target`, or else back.
    pub fn leave_cold(&mut self, scope: usize, target: Option<Label>) {
        let next = target.unwrap_or_else(|| self.label());
        self.control(Op::Jump(next));
        self.leave_scope(scope);
        self.is_cold = false;
        if target.is_none() {
            self.control(Op::Label(next));
        }
    }
}
