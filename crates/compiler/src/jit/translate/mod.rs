//! Writes a loop as low-level code: its control flow here, and its primitives in the modules below.

mod elements;
mod folds;
mod indexed;
mod maps;
mod rolled;
mod shuffle;

use foldhash::HashMap;

use super::arithmetic::type_of;
use super::code::{self, Code, Function, Kind, Label, Relation, Value};
use super::cost_model::{CostModel, Method, vectors};
use super::fallback::StepEmitter;
use super::native;
use base::error::Result;
use base::tensor::{DType, Layout};
use elements::{Element, Region, lanes_of};
use executor::Program;
use executor::control::Sequence;
use ir::{BlockId, Inst, InstId, Op, Prim, Size, Val};
use runtime::{Loc, Quantity};

/// The most trips, and about the most operations, between two looks at whether the run must stop.
const TRIPS_A_GRANT: usize = 1 << 14;
const OPERATIONS_A_GRANT: usize = 1 << 20;

struct Translator<'a> {
    emitter: &'a mut dyn StepEmitter,
    model: &'a CostModel,
    code: Code,
    /// The depth of the outermost loop's test: values above it do not change.
    depth: usize,
    /// The elements of the values, none a view, that are in registers. Their places in the arena hold anything.
    held: HashMap<Val, Vec<Element>>,
    /// The address for each slot that the code itself sets. Only a call finds it in the slot.
    pointers: HashMap<usize, Value>,
    parts: Vec<Sequence>,
    /// The position in the code after the latest call of a part.
    called: Option<usize>,
    /// The trips that are granted and not yet made.
    trips: Value,
    /// Where the code goes when a call back has failed.
    failed: Label,
}

/// The variables that hold a value: one for each of its vectors.
type Variables = Vec<Value>;

/// The function, and the steps that it calls back.
pub fn translate(emitter: &mut dyn StepEmitter, model: &CostModel, id: InstId) -> Result<(Function, Vec<Sequence>)> {
    let mut code = Code::new();
    let none = code.integer(0);
    let test = emitter.ir()[id].op.blocks()[0];
    let mut t = Translator {
        depth: emitter.ir()[test].depth,
        held: HashMap::default(),
        pointers: HashMap::default(),
        parts: Vec::new(),
        called: None,
        trips: code.variable_from(none),
        failed: code.label(),
        emitter,
        model,
        code,
    };
    let outputs = t.emitter.ir()[id].outputs.clone();
    let params = t.emitter.ir()[test].params.clone();
    t.while_loop(id, &params[..outputs.len()])?;
    outputs.iter().try_for_each(|&output| t.spill(output))?;
    t.code.store(Code::CONTEXT.reg, 0, t.trips);
    t.code.control(code::Op::Label(t.failed));
    t.code.control(code::Op::Return);
    Ok((t.code.finish(), t.parts))
}

impl Translator<'_> {
    fn slot(&mut self, slot: usize, is_invariant: bool) -> Value {
        let load = code::Op::Load((slot * size_of::<usize>()) as i32);
        self.code.load(load, Kind::I64.scalar(), Code::SLOTS.reg, is_invariant)
    }

    fn quantity(&mut self, quantity: Quantity) -> Value {
        match quantity {
            Quantity::Number(number) => self.code.integer(number),
            Quantity::Slot(slot) => self.slot(slot, false),
        }
    }

    fn size(&mut self, size: Size) -> Value {
        let quantity = self.emitter.quantity(size);
        self.quantity(quantity)
    }

    fn is_invariant(&self, value: Val) -> bool {
        self.emitter.ir().depth(value) < self.depth
    }

    /// The memory from `loc` on.
    fn region(&mut self, loc: Loc, is_invariant: bool) -> Region {
        let base = match self.pointers.get(&loc.slot) {
            Some(&pointer) => pointer,
            None if loc.slot == Loc::ABSOLUTE => self.code.integer(0),
            None => self.slot(loc.slot, is_invariant || loc.slot == Program::ARENA),
        };
        // The offsets of elements are added to this one, and must stay within 32 bits.
        let (base, offset) = match i32::try_from(loc.offset as isize) {
            Ok(offset) if offset.unsigned_abs() < 1 << 29 => (base, offset),
            _ => (self.code.with(code::Op::Add, base, loc.offset as i64), 0),
        };
        Region { is_invariant, ..Region::at(base.reg, offset) }
    }

    fn address(&mut self, loc: Loc, is_invariant: bool) -> Value {
        let region = self.region(loc, is_invariant);
        self.code.with(code::Op::Add, self.code.value(region.base), region.offset.into())
    }

    /// Calls a function of the runtime, and goes on only if it does not give 0.
    fn call(&mut self, function: native::Callback, argument: usize) -> Value {
        let result = self.code.call(function, argument as i64);
        self.code.jump_if(result, false, self.failed);
        result
    }

    /// Calls the steps that `add` adds. They join those before, if no code lies between.
    fn call_steps(&mut self, add: impl FnOnce(&mut dyn StepEmitter, &mut Sequence) -> Result<()>) -> Result<()> {
        if let Some(part) = self.parts.last_mut().filter(|_| self.called == Some(self.code.position())) {
            return add(self.emitter, part);
        }
        let mut part = Sequence::default();
        add(self.emitter, &mut part)?;
        if !part.is_empty() {
            self.parts.push(part);
            self.call(native::run_part, self.parts.len() - 1);
            self.called = Some(self.code.position());
        }
        Ok(())
    }

    /// Readies a value for ordinary steps.
    fn expose(&mut self, value: Val) -> Result<()> {
        let ir = self.emitter.ir();
        let base = ir.base(value);
        if ir.producer(base).is_some_and(|inst| matches!(inst.op, Op::Row)) {
            let slot = self.emitter.start(base)?.0.slot;
            if let Some(&pointer) = self.pointers.get(&slot) {
                self.code.store(Code::SLOTS.reg, (slot * size_of::<usize>()) as i32, pointer);
            }
        }
        self.spill(value)
    }

    /// Runs an instruction's ordinary steps.
    fn delegate(&mut self, id: InstId) -> Result<()> {
        let inputs = self.emitter.ir()[id].inputs.clone();
        for (position, &input) in inputs.iter().enumerate() {
            let ir = self.emitter.ir();
            if !inputs[..position].iter().any(|&earlier| ir.base(earlier) == ir.base(input)) {
                self.expose(input)?;
            }
        }
        self.call_steps(|emitter, part| emitter.emit(part, id))
    }

    /// Goes on if `holds`. If not, the instruction's ordinary steps run, and fail with their message.
    fn require(&mut self, holds: Value, id: InstId) -> Result<()> {
        let scope = self.code.enter_cold(holds, false);
        self.delegate(id)?;
        self.code.leave_cold(scope, Some(self.failed));
        Ok(())
    }

    fn block(&mut self, block: BlockId) -> Result<()> {
        let mut deferred = None;
        for id in self.emitter.ir()[block].insts.clone() {
            self.code.forget_loads();
            let inst = self.emitter.ir()[id].clone();
            match (&inst.op, self.model.methods.get(&id)) {
                (_, Some(Method::InReduction)) => deferred = Some(self.map_of(&inst, self.model.lanes)?),
                (&Op::Prim(Prim::Reduce(reducer)), Some(&Method::Unrolled(lanes))) => {
                    self.reduce(reducer, &inst, deferred.take(), lanes)?;
                }
                (Op::Prim(prim), Some(&Method::Unrolled(lanes))) => self.unrolled(id, prim, &inst, lanes)?,
                (Op::Prim(prim), Some(Method::Rolled)) => self.rolled(prim, &inst)?,
                _ => self.other(id, &inst)?,
            }
        }
        Ok(())
    }

    fn unrolled(&mut self, id: InstId, prim: &Prim, inst: &Inst, lanes: usize) -> Result<()> {
        match *prim {
            Prim::Gather(indexing) => self.gather(id, indexing, &inst.inputs, inst.outputs[0]),
            Prim::Scatter(indexing, combine) => self.scatter(id, indexing, combine, &inst.inputs, inst.outputs[0]),
            Prim::Map(_) | Prim::Fused(_) => self.map(id, inst, lanes),
            Prim::Contract(_, clamp) => self.product(inst, clamp, lanes),
            _ => self.arrange(prim, &inst.inputs, inst.outputs[0]),
        }
    }

    /// An instruction that is no compiled primitive.
    fn other(&mut self, id: InstId, Inst { op, inputs, outputs, .. }: &Inst) -> Result<()> {
        match op {
            Op::Row => {
                // The check of the index adds the ordinary step, which gives the row its slot.
                let address = self.row(id, inputs[0])?;
                let slot = self.emitter.start(outputs[0])?.0.slot;
                self.pointers.insert(slot, address);
                Ok(())
            }
            Op::Update
                if self.model.is_movable(self.emitter.ir(), inputs[2]) && !self.emitter.is_outside(outputs[0]) =>
            {
                let address = self.row(id, outputs[0])?;
                self.moves(&inputs[..1], outputs, &HashMap::default(), None)?;
                let elements = self.read(inputs[2])?;
                let ir = self.emitter.ir();
                let row = Region { end: ir.bytes(inputs[2]) as i32, ..Region::at(address.reg, 0) };
                self.store(row, ir.dtype(inputs[2]), &Layout::dense(ir.dims(inputs[2])), &elements);
                Ok(())
            }
            Op::Branch(arms) => self.branch(inputs[0], arms, outputs),
            Op::While { .. } => self.while_loop(id, inputs),
            _ => self.delegate(id),
        }
    }

    /// The address of the row of `table` that the instruction's second input chooses.
    fn row(&mut self, id: InstId, table: Val) -> Result<Value> {
        let layout = self.emitter.ir().strided(table);
        let position = self.read_scalar(self.emitter.ir()[id].inputs[1])?;
        let position = self.code.convert(position, Kind::I64);
        let len = self.size(layout.shape[0]);
        let inside = self.code.compare(Relation::BelowUnsigned, position, len);
        self.require(inside, id)?;
        let (base, first) = self.emitter.start(table)?;
        let base = self.address(base, self.is_invariant(table));
        let first = self.quantity(first);
        let start = self.code.binary(code::Op::Add, base, first);
        let stride = self.size(layout.strides[0] * self.emitter.ir().dtype(table).size());
        let offset = self.code.binary(code::Op::Mul, position, stride);
        Ok(self.code.binary(code::Op::Add, start, offset))
    }

    /// New variables for those of the values that live in registers.
    fn declare(&mut self, values: &[Val]) -> HashMap<Val, Variables> {
        let ir = self.emitter.ir();
        let mut declare = |value: Val| {
            let lanes = self.model.lanes_for(ir.dtype(value), ir.len(value));
            let types = vectors(ir.dims(value), lanes).into_iter().map(|range| type_of(ir.dtype(value), range.len()));
            (value, types.map(|ty| self.code.variable(ty)).collect())
        };
        values.iter().filter(|value| self.model.registers.contains(value)).map(|&value| declare(value)).collect()
    }

    /// From here on, values are read from their variables.
    fn hold(&mut self, variables: &HashMap<Val, Variables>) {
        self.held.extend(variables.iter().map(|(&value, variables)| (value, lanes_of(variables))));
    }

    /// Moves all at once, to `variables` or else to memory. With the block that they end, large values may be swapped.
    fn moves(
        &mut self,
        from: &[Val],
        to: &[Val],
        variables: &HashMap<Val, Variables>,
        ending: Option<BlockId>,
    ) -> Result<()> {
        let mut small = Vec::new();
        let mut large = Vec::new();
        for (&source, &target) in from.iter().zip(to) {
            let ir = self.emitter.ir();
            let is_small = [source, target].iter().all(|&value| self.model.is_movable(ir, value));
            let in_registers = variables.contains_key(&target) || self.held.contains_key(&ir.base(source));
            let may_stay = self.emitter.buffer(source) == self.emitter.buffer(target) || self.emitter.trades(target);
            if is_small && !self.emitter.is_outside(target) && (in_registers || !may_stay) {
                small.push((target, self.read_now(source)?));
            } else {
                self.expose(source)?;
                large.push((source, target));
            }
        }
        self.call_steps(|emitter, part| emitter.carry(part, large.clone(), ending))?;
        for &(_, target) in large.iter().filter(|(_, target)| variables.contains_key(target)) {
            small.push((target, self.in_memory(target)?));
        }
        let mut assignments = Vec::new();
        for (target, elements) in small {
            let Some(variables) = variables.get(&target) else {
                self.store_home(target, &elements)?;
                continue;
            };
            let mut rest = &elements[..];
            for &variable in variables {
                let lanes = rest.split_off(..usize::from(variable.ty.lanes)).unwrap_or_default();
                assignments.push((variable, self.pack_plainly(self.emitter.ir().dtype(target), lanes)));
            }
        }
        self.code.assign(&assignments);
        Ok(())
    }

    fn branch(&mut self, choice: Val, arms: &[BlockId], outputs: &[Val]) -> Result<()> {
        let chosen = self.read_scalar(choice)?;
        let variables = self.declare(outputs);
        let after = self.code.label();
        for (number, &arm) in arms.iter().enumerate() {
            let next = self.code.label();
            let scope = self.code.enter_scope();
            if number + 1 < arms.len() {
                let is_chosen = if self.emitter.ir().dtype(choice) == DType::Bool {
                    chosen
                } else {
                    let number = self.code.constant(chosen.ty, number as u64);
                    self.code.compare(Relation::Equal, chosen, number)
                };
                self.code.jump_if(is_chosen, false, next);
            }
            self.block(arm)?;
            self.moves(&self.emitter.ir()[arm].results.clone(), outputs, &variables, Some(arm))?;
            self.code.leave_scope(scope);
            if number + 1 < arms.len() {
                self.code.control(code::Op::Jump(after));
                self.code.control(code::Op::Label(next));
            }
        }
        self.code.control(code::Op::Label(after));
        self.hold(&variables);
        Ok(())
    }

    fn while_loop(&mut self, id: InstId, starts: &[Val]) -> Result<()> {
        let Op::While { test, body, limit } = self.emitter.ir()[id].op else { unreachable!("it is a loop") };
        let params = self.emitter.ir()[test].params.clone();
        let outputs = self.emitter.ir()[id].outputs.clone();
        let variables = self.declare(&params[..starts.len()]);
        self.moves(starts, &params, &variables, None)?;
        self.hold(&variables);
        let first = self.code.constant(Kind::I32.scalar(), 0);
        let number = self.code.variable_from(first);
        let limit = limit.map(|limit| self.size(limit));

        let [top, exit] = [(); 2].map(|()| self.code.label());
        let scope = self.code.enter_scope();
        self.code.depth += 1;
        self.code.control(code::Op::Label(top));
        if let Some(limit) = limit {
            let limit = self.code.convert(limit, Kind::I32);
            let more = self.code.compare(Relation::Below, number, limit);
            self.code.jump_if(more, false, exit);
            self.write(params[outputs.len()], lanes_of(&[number]))?;
        }
        self.block(test)?;
        if let Some(&go_on) = self.emitter.ir()[test].results.first() {
            let go_on = self.read_scalar(go_on)?;
            self.code.jump_if(go_on, false, exit);
        }
        self.take_trip();
        self.block(body)?;
        self.moves(&self.emitter.ir()[body].results.clone(), &params, &variables, Some(body))?;
        let next = self.code.with(code::Op::Add, number, 1);
        self.code.assign(&[(number, next)]);
        self.code.control(code::Op::Jump(top));
        self.code.depth -= 1;
        self.code.leave_scope(scope);
        self.code.control(code::Op::Label(exit));

        // Placement gives each output its variable's buffer.
        for (param, &output) in params.iter().zip(&outputs) {
            if let Some(elements) = self.held.remove(param) {
                self.write(output, elements)?;
            }
        }
        self.call_steps(|emitter, part| {
            emitter.move_sizes(part, &params, &outputs);
            Ok(())
        })
    }

    /// Counts a trip against the run's budget, and now and then looks at whether the run must stop.
    fn take_trip(&mut self) {
        let scope = self.code.enter_cold(self.trips, false);
        let most = (OPERATIONS_A_GRANT / self.model.operations.max(1)).clamp(1, TRIPS_A_GRANT);
        let granted = self.call(native::grant_trips, most);
        self.code.assign(&[(self.trips, granted)]);
        self.code.leave_cold(scope, None);
        // This variable changes in any loop, so nothing that is computed from it may stay in scope.
        let scope = self.code.enter_scope();
        let left = self.code.with(code::Op::Add, self.trips, -1);
        self.code.assign(&[(self.trips, left)]);
        self.code.leave_scope(scope);
    }
}
