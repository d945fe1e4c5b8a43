//! Writes a loop in Cranelift's form.

mod indexed;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{AbiParam, Block, InstBuilder, MemFlagsData, SigRef, Signature, Value, types};
use cranelift_frontend::{FunctionBuilder, Switch, Variable};
use foldhash::HashMap;

use super::arithmetic::{apply, constant, is_within, type_of};
use super::cost_model::{CostModel, combiner, is_small};
use super::fallback::StepEmitter;
use super::native;
use base::error::Result;
use base::tensor::{DType, Layout};
use executor::Program;
use executor::control::Sequence;
use ir::{BlockId, Inst, InstId, Op, Prim, Size, Val};
use kernels::{Arg, Func};
use runtime::{Loc, Quantity};

/// The trips between two looks at whether the run must stop.
const TRIPS_A_GRANT: i64 = 1 << 14;

struct Translator<'a, 'f> {
    emitter: &'a mut dyn StepEmitter,
    f: &'a mut FunctionBuilder<'f>,
    model: &'a CostModel,
    /// The depth of the outermost loop's test: values above it do not change.
    depth: usize,
    variables: HashMap<Val, Vec<Variable>>,
    /// The address in each slot that the code itself sets.
    pointers: HashMap<usize, Value>,
    parts: Vec<Sequence>,
    context: Value,
    slots: Value,
    callback: SigRef,
    trips: Variable,
    /// Where the code goes when a call back has failed.
    failed: Block,
}

/// Fills the function, and gives the steps that it calls back.
pub fn translate(
    emitter: &mut dyn StepEmitter,
    model: &CostModel,
    f: &mut FunctionBuilder<'_>,
    id: InstId,
) -> Result<Vec<Sequence>> {
    let entry = f.create_block();
    let failed = f.create_block();
    f.append_block_params_for_function_params(entry);
    f.switch_to_block(entry);
    let mut signature = Signature::new(f.func.signature.call_conv);
    signature.params = vec![AbiParam::new(types::I64); 2];
    signature.returns = vec![AbiParam::new(types::I64)];
    let context = f.block_params(entry)[0];
    let trips = f.declare_var(types::I64);
    let test = emitter.ir()[id].op.blocks()[0];
    let mut t = Translator {
        depth: emitter.ir()[test].depth,
        variables: HashMap::default(),
        pointers: HashMap::default(),
        parts: Vec::new(),
        slots: f.block_params(entry)[1],
        callback: f.import_signature(signature),
        emitter,
        f,
        model,
        context,
        trips,
        failed,
    };

    let none = t.integer(0);
    t.f.def_var(trips, none);
    let arena = t.slot(Program::ARENA);
    t.pointers.insert(Program::ARENA, arena);
    let outputs = t.emitter.ir()[id].outputs.clone();
    t.emitter.ir()[test].params.clone()[..outputs.len()].iter().try_for_each(|&param| t.reload(param))?;
    t.while_loop(id)?;
    outputs.iter().try_for_each(|&output| t.spill(output))?;
    let unspent = t.f.use_var(trips);
    t.f.ins().store(MemFlagsData::trusted(), unspent, context, 0);
    t.f.ins().return_(&[]);
    t.f.switch_to_block(failed);
    t.f.set_cold_block(failed);
    t.f.ins().return_(&[]);
    t.f.seal_all_blocks();
    Ok(t.parts)
}

/// The offset of each element, in row-major order.
fn offsets(layout: &Layout) -> Vec<isize> {
    let along = |starts: Vec<isize>, (size, stride): (usize, isize)| {
        starts.into_iter().flat_map(|start| (0..size as isize).map(move |position| start + position * stride)).collect()
    };
    layout.axes().fold(vec![0], along)
}

impl Translator<'_, '_> {
    fn integer(&mut self, number: i64) -> Value {
        self.f.ins().iconst(types::I64, number)
    }

    fn slot(&mut self, slot: usize) -> Value {
        self.f.ins().load(types::I64, MemFlagsData::trusted(), self.slots, (slot * size_of::<usize>()) as i32)
    }

    fn quantity(&mut self, quantity: Quantity) -> Value {
        match quantity {
            Quantity::Number(number) => self.integer(number),
            Quantity::Slot(slot) => self.slot(slot),
        }
    }

    fn size(&mut self, size: Size) -> Value {
        let quantity = self.emitter.quantity(size);
        self.quantity(quantity)
    }

    fn address(&mut self, loc: Loc) -> Value {
        let offset = self.integer(loc.offset as i64);
        if loc.slot == Loc::ABSOLUTE {
            return offset;
        }
        let base = self.pointers.get(&loc.slot).copied().unwrap_or_else(|| self.slot(loc.slot));
        self.f.ins().iadd(base, offset)
    }

    fn registers(&mut self, base: Val) -> Option<&[Variable]> {
        let b = self.emitter.ir();
        let f = &mut *self.f;
        let declare = || (0..b.len(base)).map(|_| f.declare_var(type_of(b.dtype(base)))).collect();
        self.model.registers.contains(&base).then(|| &self.variables.entry(base).or_insert_with(declare)[..])
    }

    /// The elements of a small value.
    fn read(&mut self, value: Val) -> Result<Vec<Value>> {
        let (base, start) = self.emitter.ir().source(value);
        let dtype = self.emitter.ir().dtype(value);
        let offsets = offsets(&self.emitter.ir().layout(value));
        if self.emitter.ir().is_const(value) {
            let tensor = self.emitter.constant(value)?;
            return Ok(tensor.bytes().chunks(dtype.size()).map(|bytes| constant(self.f, dtype, bytes)).collect());
        }
        match self.registers(base).map(<[_]>::to_vec) {
            Some(registers) => Ok(offsets
                .iter()
                .map(|offset| self.f.use_var(registers[(start.get() as isize + offset) as usize]))
                .collect()),
            None => self.load(value),
        }
    }

    fn load(&mut self, value: Val) -> Result<Vec<Value>> {
        let operand = self.emitter.operand(value)?;
        let is_invariant = self.emitter.ir().depth(value) < self.depth;
        let flags = if is_invariant {
            MemFlagsData::trusted().with_readonly().with_can_move()
        } else {
            MemFlagsData::trusted()
        };
        let load = |offset: isize| {
            let address = self.address(operand.loc.plus(offset * operand.dtype.size() as isize));
            self.f.ins().load(type_of(operand.dtype), flags, address, 0)
        };
        Ok(offsets(&operand.layout).into_iter().map(load).collect())
    }

    fn store_at(&mut self, address: Value, elements: &[Value]) {
        for (position, &element) in elements.iter().enumerate() {
            let offset = position as u32 * self.f.func.dfg.value_type(element).bytes();
            self.f.ins().store(MemFlagsData::trusted(), element, address, offset as i32);
        }
    }

    fn store(&mut self, base: Val, elements: &[Value]) -> Result<()> {
        let loc = self.emitter.operand(base)?.loc;
        let address = self.address(loc);
        self.store_at(address, elements);
        Ok(())
    }

    fn write(&mut self, base: Val, elements: &[Value]) -> Result<()> {
        let Some(registers) = self.registers(base).map(<[_]>::to_vec) else { return self.store(base, elements) };
        registers.iter().zip(elements).for_each(|(&register, &element)| self.f.def_var(register, element));
        Ok(())
    }

    /// Puts a value in its place in the arena, if it lives in registers.
    fn spill(&mut self, value: Val) -> Result<()> {
        let base = self.emitter.ir().base(value);
        if self.model.registers.contains(&base) {
            let elements = self.read(base)?;
            self.store(base, &elements)?;
        }
        Ok(())
    }

    fn reload(&mut self, base: Val) -> Result<()> {
        if self.model.registers.contains(&base) {
            let elements = self.load(base)?;
            self.write(base, &elements)?;
        }
        Ok(())
    }

    /// Calls a function of the runtime, and goes on only if it does not give 0.
    fn call(&mut self, function: extern "C" fn(&mut native::CallbackContext<'_>, u64) -> u64, argument: i64) -> Value {
        let callee = self.integer(function as usize as i64);
        let argument = self.integer(argument);
        let next = self.f.create_block();
        let call = self.f.ins().call_indirect(self.callback, callee, &[self.context, argument]);
        let result = self.f.inst_results(call)[0];
        self.f.ins().brif(result, next, &[], self.failed, &[]);
        self.f.switch_to_block(next);
        result
    }

    fn call_part(&mut self, part: Sequence) {
        if !part.is_empty() {
            self.parts.push(part);
            self.call(native::run_part, self.parts.len() as i64 - 1);
        }
    }

    /// Runs an instruction's ordinary steps.
    fn delegate(&mut self, id: InstId) -> Result<()> {
        self.emitter.ir()[id].inputs.clone().into_iter().try_for_each(|input| self.spill(input))?;
        let mut part = Sequence::default();
        self.emitter.emit(&mut part, id)?;
        self.call_part(part);
        Ok(())
    }

    /// Goes on if `holds`. If not, the instruction's ordinary steps run, and fail with their message.
    fn require(&mut self, holds: Value, id: InstId) -> Result<()> {
        let next = self.f.create_block();
        let fails = self.f.create_block();
        self.f.ins().brif(holds, next, &[], fails, &[]);
        self.f.switch_to_block(fails);
        self.f.set_cold_block(fails);
        self.delegate(id)?;
        self.f.set_cold_block(self.f.current_block().unwrap_or(fails));
        self.f.ins().jump(self.failed, &[]);
        self.f.switch_to_block(next);
        Ok(())
    }

    fn block(&mut self, block: BlockId) -> Result<()> {
        self.emitter.ir()[block].insts.clone().into_iter().try_for_each(|id| self.inst(id))
    }

    fn inst(&mut self, id: InstId) -> Result<()> {
        let Inst { op, inputs, outputs, .. } = self.emitter.ir()[id].clone();
        match op {
            Op::Prim(Prim::Gather(indexing)) if self.model.scalar.contains(&id) => {
                self.gather(id, indexing, &inputs, outputs[0])
            }
            Op::Prim(Prim::Scatter(indexing, combine)) if self.model.scalar.contains(&id) => {
                self.scatter(id, indexing, combine, &inputs, outputs[0])
            }
            Op::Prim(prim) if self.model.scalar.contains(&id) => {
                let results = self.prim(id, &prim, &inputs, outputs[0])?;
                outputs.iter().zip(results).try_for_each(|(&output, elements)| self.write(output, &elements))
            }
            Op::Row => {
                // The check of the index adds the ordinary step, which gives the row its slot.
                let address = self.row(id, inputs[0])?;
                let slot = self.emitter.start(outputs[0])?.0.slot;
                self.f.ins().store(MemFlagsData::trusted(), address, self.slots, (slot * size_of::<usize>()) as i32);
                self.pointers.insert(slot, address);
                Ok(())
            }
            Op::Update if is_small(self.emitter.ir(), inputs[2]) && !self.emitter.is_outside(outputs[0]) => {
                let address = self.row(id, outputs[0])?;
                self.moves(&inputs[..1], &outputs, None)?;
                let elements = self.read(inputs[2])?;
                self.store_at(address, &elements);
                Ok(())
            }
            Op::Branch(arms) => self.branch(inputs[0], &arms, &outputs),
            Op::While { test, .. } => {
                self.moves(&inputs, &self.emitter.ir()[test].params.clone()[..inputs.len()], None)?;
                self.while_loop(id)
            }
            _ => {
                self.delegate(id)?;
                outputs.iter().try_for_each(|&output| self.reload(output))
            }
        }
    }

    /// The address of the row of `table` that the instruction's second input chooses.
    fn row(&mut self, id: InstId, table: Val) -> Result<Value> {
        let layout = self.emitter.ir().strided(table);
        let index = self.emitter.ir()[id].inputs[1];
        let position = self.read(index)?[0];
        let position = if self.emitter.ir().dtype(index) == DType::I32 {
            self.f.ins().sextend(types::I64, position)
        } else {
            position
        };
        let len = self.size(layout.shape[0]);
        let inside = self.f.ins().icmp(IntCC::UnsignedLessThan, position, len);
        self.require(inside, id)?;
        let (base, first) = self.emitter.start(table)?;
        let [base, first] = [self.address(base), self.quantity(first)];
        let start = self.f.ins().iadd(base, first);
        let stride = self.size(layout.strides[0] * self.emitter.ir().dtype(table).size());
        let offset = self.f.ins().imul(position, stride);
        Ok(self.f.ins().iadd(start, offset))
    }

    /// Moves all at once. With the block that they end, large values may be swapped.
    fn moves(&mut self, from: &[Val], to: &[Val], ending: Option<BlockId>) -> Result<()> {
        let mut small = Vec::new();
        let mut large = Vec::new();
        for (&source, &target) in from.iter().zip(to) {
            let in_registers =
                [self.emitter.ir().base(source), target].iter().any(|value| self.model.registers.contains(value));
            if in_registers
                && [source, target].iter().all(|&value| is_small(self.emitter.ir(), value))
                && !self.emitter.is_outside(target)
            {
                small.push((target, self.read(source)?));
            } else {
                self.spill(source)?;
                large.push((source, target));
            }
        }
        let mut part = Sequence::default();
        self.emitter.carry(&mut part, large.clone(), ending)?;
        self.call_part(part);
        large.iter().try_for_each(|&(_, target)| self.reload(target))?;
        small.iter().try_for_each(|(target, elements)| self.write(*target, elements))
    }

    fn branch(&mut self, choice: Val, arms: &[BlockId], outputs: &[Val]) -> Result<()> {
        let chosen = self.read(choice)?[0];
        let after = self.f.create_block();
        let blocks: Vec<Block> = arms.iter().map(|_| self.f.create_block()).collect();
        if self.emitter.ir().dtype(choice) == DType::Bool {
            self.f.ins().brif(chosen, blocks[0], &[], blocks[1], &[]);
        } else {
            let mut switch = Switch::new();
            blocks.iter().enumerate().for_each(|(number, &block)| switch.set_entry(number as u128, block));
            switch.emit(self.f, chosen, blocks[blocks.len() - 1]);
        }
        for (&arm, block) in arms.iter().zip(blocks) {
            self.f.switch_to_block(block);
            self.block(arm)?;
            self.moves(&self.emitter.ir()[arm].results.clone(), outputs, Some(arm))?;
            self.f.ins().jump(after, &[]);
        }
        self.f.switch_to_block(after);
        Ok(())
    }

    /// A loop whose variables have their first values.
    fn while_loop(&mut self, id: InstId) -> Result<()> {
        let Op::While { test, body, limit } = self.emitter.ir()[id].op else { unreachable!("it is a loop") };
        let params = self.emitter.ir()[test].params.clone();
        let outputs = self.emitter.ir()[id].outputs.clone();
        let [top, asks, granted, exit] = [(); 4].map(|()| self.f.create_block());
        let number = self.f.declare_var(types::I32);
        let first = self.f.ins().iconst(types::I32, 0);
        self.f.def_var(number, first);
        self.f.ins().jump(top, &[]);
        self.f.switch_to_block(top);
        if let Some(limit) = limit {
            let trip = self.f.use_var(number);
            let limit = self.size(limit);
            let limit = self.f.ins().ireduce(types::I32, limit);
            let more = self.f.ins().icmp(IntCC::SignedLessThan, trip, limit);
            self.leave_unless(more, exit);
            self.write(params[outputs.len()], &[trip])?;
            let next = self.f.ins().iadd_imm_s(trip, 1);
            self.f.def_var(number, next);
        }
        self.block(test)?;
        if let Some(&go_on) = self.emitter.ir()[test].results.first() {
            let go_on = self.read(go_on)?[0];
            self.leave_unless(go_on, exit);
        }

        let left = self.f.use_var(self.trips);
        self.f.ins().brif(left, granted, &[], asks, &[]);
        self.f.switch_to_block(asks);
        self.f.set_cold_block(asks);
        // A value that stayed in a register across this rare call would be kept on the stack for the whole loop.
        let now = self.emitter.lifetimes().end(test) + 1;
        let mut alive: Vec<Val> = self.variables.keys().copied().collect();
        alive.retain(|&value| self.emitter.lifetimes().spans(value).meets(now, now + 1));
        alive.sort_unstable();
        alive.iter().try_for_each(|&value| self.spill(value))?;
        let grant = self.call(native::grant_trips, TRIPS_A_GRANT);
        alive.iter().try_for_each(|&value| self.reload(value))?;
        self.f.set_cold_block(self.f.current_block().unwrap_or(asks));
        self.f.def_var(self.trips, grant);
        self.f.ins().jump(granted, &[]);
        self.f.switch_to_block(granted);
        let left = self.f.use_var(self.trips);
        let left = self.f.ins().iadd_imm_s(left, -1);
        self.f.def_var(self.trips, left);

        self.block(body)?;
        self.moves(&self.emitter.ir()[body].results.clone(), &params, Some(body))?;
        self.f.ins().jump(top, &[]);
        self.f.switch_to_block(exit);
        self.moves(&params, &outputs, None)
    }

    fn leave_unless(&mut self, condition: Value, exit: Block) {
        let next = self.f.create_block();
        self.f.ins().brif(condition, next, &[], exit, &[]);
        self.f.switch_to_block(next);
    }

    /// The elements of each output.
    fn prim(&mut self, id: InstId, prim: &Prim, inputs: &[Val], out: Val) -> Result<Vec<Vec<Value>>> {
        let dtype = self.emitter.ir().dtype(out);
        let len = self.emitter.ir().len(out);
        let dims = self.emitter.ir().shape(inputs[0]);
        let mut x = Vec::new();
        for &input in inputs {
            let ir = self.emitter.ir();
            x.push(self.read(if ir.is_const(input) { ir.unpacked(input) } else { input })?);
        }
        if let Prim::Map(func) = prim
            && let Some(domain) = func.domain().filter(|_| prim.can_fail(self.emitter.ir(), inputs))
        {
            for &second in &x[1] {
                let is_defined = is_within(self.f, domain, second);
                self.require(is_defined, id)?;
            }
        }
        let f = &mut *self.f;
        let across = |i: usize| x.iter().map(|x| x[i]).collect::<Vec<_>>();
        let fold = |f: &mut FunctionBuilder<'_>, func, terms: Vec<Value>| {
            terms[1..].iter().fold(terms[0], |a, &b| apply(f, func, &[a, b], dtype))
        };
        Ok(vec![match prim {
            Prim::Map(func) => (0..len).map(|i| apply(f, *func, &across(i), dtype)).collect(),
            Prim::Fused(expr) => {
                let mut outputs = vec![Vec::new(); expr.outputs.len()];
                for inputs in (0..len).map(across) {
                    let mut terms: Vec<Value> = Vec::new();
                    for term in &expr.terms {
                        let arg = |arg: &Arg| match *arg {
                            Arg::Input(input) => inputs[input],
                            Arg::Term(earlier) => terms[earlier],
                        };
                        terms.push(apply(f, term.func, &term.args.iter().map(arg).collect::<Vec<_>>(), term.dtype));
                    }
                    outputs.iter_mut().zip(&expr.outputs).for_each(|(output, &term)| output.push(terms[term]));
                }
                return Ok(outputs);
            }
            Prim::Concat(axis) => {
                let outer: usize = dims[..*axis].iter().product();
                let mut elements = Vec::new();
                for row in 0..outer {
                    for piece in &x {
                        let width = piece.len() / outer;
                        elements.extend(&piece[row * width..][..width]);
                    }
                }
                elements
            }
            Prim::Pad(padding) => {
                let size = dims[padding.axis];
                let padded = padding.before + size + padding.after;
                let inner: usize = dims[padding.axis + 1..].iter().product();
                let element = |i: usize| match padding.source(size, i / inner % padded) {
                    Some(position) => x[0][(i / inner / padded * size + position) * inner + i % inner],
                    None => x[1][0],
                };
                (0..len).map(element).collect()
            }
            Prim::Reduce(reducer) => {
                let func = combiner(*reducer).unwrap_or(Func::Add);
                let n = dims[1];
                let inner = dims[2];
                let line = |i: usize| (0..n).map(|j| x[0][(i / inner * n + j) * inner + i % inner]).collect();
                (0..len).map(|i| fold(f, func, line(i))).collect()
            }
            Prim::Contract(..) => {
                let k = dims[1];
                let n = len / dims[0];
                let entry = |i: usize| {
                    let products =
                        (0..k).map(|j| apply(f, Func::Mul, &[x[0][i / n * k + j], x[1][j * n + i % n]], dtype));
                    let terms = x[2..].iter().map(|addend| addend[i]).chain(products).collect();
                    fold(f, Func::Add, terms)
                };
                (0..len).map(entry).collect()
            }
            _ => x[0].clone(),
        }])
    }
}
