//! Turns placed instructions into steps.

mod moves;
mod operands;

use foldhash::HashMap;

use super::Options;
use super::deferred::DeferredStep;
use super::formulas::{FormulaWriter, capacity};
use super::lifetimes::Lifetimes;
use super::loans::{Replacement, appends};
use super::place::{Home, Memory, Placement};
use base::error::Result;
use base::sort::ColdSort;
use base::tensor::{ALIGN, DType};
use executor::control::{self, Sequence};
use executor::ranged::{self, Dependents};
use executor::{Program, profile, text};
use ir::{BlockId, Builder, Inst, InstId, Op, Origin, Prim, Size, Sizes, Symbol, Val};
use runtime::{BoxedStep, Loc, Quantity, Step, StepMemory};

/// What is known so far of a lent buffer.
struct LentBuffer {
    replacement: Replacement,
    slides: bool,
    /// Those that it is lent with.
    bytes: Size,
    /// The most that it needs, and the most that its entries in the undo log take, unless only the run can tell.
    capacity: Option<Size>,
    logged: Option<Size>,
}

struct Emitter<'a> {
    b: &'a mut Builder,
    lifetimes: &'a Lifetimes,
    homes: HashMap<Val, Home>,
    swaps: HashMap<Val, Val>,
    gapped: HashMap<Val, Sizes>,
    objects: HashMap<Val, usize>,
    memory: Memory,
    /// By slot, the number of each buffer outside the arena.
    buffers: HashMap<usize, usize>,
    loans: Vec<LentBuffer>,
    formulas: FormulaWriter,
    /// The first of the neighbouring slots that hold each shape that a closure sees.
    shapes: HashMap<Sizes, usize>,
    /// What each step that sets symbols must work out again.
    dependents: Vec<(Vec<Symbol>, Dependents)>,
    /// How often the current block runs at most, if that is known.
    trips: Option<Size>,
    program: Program,
}

/// The buffer of a value that lies outside the arena, and so is never overwritten.
const OUTSIDE: usize = usize::MAX;

pub fn emit(b: &mut Builder, root: BlockId, lifetimes: &Lifetimes, placement: Placement) -> Result<Program> {
    let Placement { mut homes, swaps, gapped, memory, loans } = placement;
    let params = &b[BlockId::INPUTS].params;
    for (number, &input) in params.iter().enumerate() {
        let loc = Loc { slot: Program::INPUTS + number, offset: 0 };
        homes.entry(input).or_insert(Home { loc, buffer: OUTSIDE, alone: false });
    }
    let lent = |replacement: Replacement| {
        let bytes = b.byte_count(params[replacement.input]);
        LentBuffer {
            replacement,
            slides: b.sliding.contains(&params[replacement.input]),
            bytes,
            capacity: Some(bytes),
            logged: Some(Size::ZERO),
        }
    };
    let mut emitter = Emitter {
        loans: loans.into_iter().map(lent).collect(),
        buffers: memory.buffers.iter().enumerate().map(|(number, &slot)| (slot, number)).collect(),
        formulas: FormulaWriter::new(memory.slots),
        objects: HashMap::default(),
        shapes: HashMap::default(),
        dependents: Vec::new(),
        trips: Some(Size::ONE),
        program: Program::default(),
        b,
        lifetimes,
        homes,
        swaps,
        gapped,
        memory,
    };
    emitter.begin();
    let mut code = emitter.block(root)?;
    let results = emitter.settle_loans(&mut code, root)?;
    let outputs = emitter.places(&mut code, &results, None)?;
    Ok(Program { code, outputs, ..emitter.finish() })
}

impl Emitter<'_> {
    /// Gives the symbols their slots. One that has a bound holds it until it is measured, so that steps can be prepared.
    fn begin(&mut self) {
        self.program.symbols = self.b.given_symbols.iter().map(|&symbol| self.formulas.symbol(symbol)).collect();
        let mut bounded: Vec<Symbol> = self.b.bounds.keys().copied().collect();
        bounded.cold_sort();
        for symbol in bounded {
            if let Some(most) = capacity(self.b, symbol.into()) {
                let slot = self.formulas.symbol(symbol);
                self.formulas.mirror(slot, most);
            }
        }
    }

    fn finish(mut self) -> Program {
        let (loans, undo) = self.finish_loans();
        let fixed = self.memory.anchors.iter().map(|&(slot, offset)| (slot, Quantity::Number(offset as i64)));
        let mut anchors: Vec<_> = fixed.collect();
        let mut end = Size::from(self.memory.fixed);
        for &(slot, bytes) in &self.memory.regions {
            anchors.push((slot, self.formulas.quantity(end)));
            end = end + bytes.greater(0).ceil_div(ALIGN) * ALIGN;
        }
        let arena = self.formulas.quantity(end);
        for (symbols, dependents) in &self.dependents {
            _ = dependents.set(self.formulas.dependents(symbols));
        }
        Program {
            is_unbounded: self.program.is_unbounded || self.buffers.len() > loans.len(),
            formulas: self.formulas.all(),
            slots: self.formulas.slots,
            buffers: self.buffers.keys().copied().collect(),
            arena,
            anchors,
            loans,
            undo,
            ..self.program
        }
    }

    fn add(&mut self, code: &mut Sequence, step: BoxedStep, origin: &Origin) {
        self.program.scratch = self.program.scratch.max(step.scratch());
        let step = if self.b.profile { profile::timed(step, origin) } else { step };
        code.push(step, origin.clone());
    }

    /// Adds a step that is no node's.
    fn add_own(&mut self, code: &mut Sequence, step: impl Step + 'static) {
        self.add(code, StepMemory::HEAP.boxed(step), &Origin::new());
    }

    fn block(&mut self, block: BlockId) -> Result<Sequence> {
        let mut code = Sequence::default();
        for id in self.b[block].insts.clone() {
            self.b.cancellation.check()?;
            self.inst(&mut code, id)?;
        }
        Ok(code)
    }

    /// Readies the buffers outside the arena that an instruction writes its outputs to.
    fn ready_outputs(&mut self, code: &mut Sequence, inst: &Inst) -> Result<()> {
        if self.buffers.is_empty() || matches!(inst.op, Op::Row) {
            return Ok(());
        }
        for (number, &output) in inst.outputs.iter().enumerate() {
            if !self.b.is_fixed(output) {
                continue;
            }
            let loc = self.home(output)?.loc;
            let is_partial = number == 0
                && match &inst.op {
                    Op::Kernel(kernel) => kernel.log.is_some(),
                    op => op.works_in_place() || appends(self.b, inst) && self.home(inst.inputs[0])?.loc == loc,
                };
            if !is_partial {
                self.announce_whole(code, loc);
            }
            self.reserve(code, loc, self.b.byte_count(output));
        }
        Ok(())
    }

    /// Nested blocks recur through here, so all else is out of line, and its locals are not on the stack at each level.
    fn inst(&mut self, code: &mut Sequence, id: InstId) -> Result<()> {
        match self.b[id].op {
            Op::Branch(_) => self.branch(code, id),
            Op::While { test, body, limit } => self.while_loop(code, id, test, body, limit),
            _ => self.leaf(code, id),
        }
    }

    /// Errors name the nodes inside a loop or a branch, so only a profile asks whose it is.
    fn owner(&self, id: InstId) -> Origin {
        if self.b.profile { self.b[id].origin.clone() } else { Origin::new() }
    }

    #[inline(never)]
    fn branch(&mut self, code: &mut Sequence, id: InstId) -> Result<()> {
        let (blocks, outputs) = (self.b[id].op.blocks(), self.b[id].outputs.clone());
        let choice = self.index(code, self.b[id].inputs[0])?;
        let mut arms = Vec::with_capacity(blocks.len());
        for arm in blocks {
            arms.push(self.block_into(arm, &outputs)?);
        }
        self.add(code, StepMemory::HEAP.boxed(control::Branch { choice, arms }), &self.owner(id));
        Ok(())
    }

    #[inline(never)]
    fn while_loop(
        &mut self,
        code: &mut Sequence,
        id: InstId,
        test: BlockId,
        body: BlockId,
        limit: Option<Size>,
    ) -> Result<()> {
        let (inputs, outputs) = (self.b[id].inputs.clone(), self.b[id].outputs.clone());
        let params = self.b[test].params.clone();
        for (&param, &output) in params.iter().zip(&outputs) {
            if !self.b.is_fixed(param) {
                let index = self.object(param);
                self.objects.insert(output, index);
            }
        }
        self.moves(code, &inputs, &params[..inputs.len()], self.lifetimes.at(id))?;
        let outer_trips = self.trips;
        self.trips = outer_trips.zip(limit).and_then(|(outer, own)| capacity(self.b, outer * own));
        let step = self.repeat(id, test, body, limit)?;
        self.trips = outer_trips;
        self.add(code, step, &self.owner(id));
        self.move_sizes(code, &params, &outputs);
        Ok(())
    }

    /// An instruction that holds no block.
    #[inline(never)]
    fn leaf(&mut self, code: &mut Sequence, id: InstId) -> Result<()> {
        let inst = self.b[id].clone();
        let now = self.lifetimes.at(id);
        if inst.op.works_in_place() {
            self.moves(code, &inst.inputs[..1], &inst.outputs[..1], now)?;
        }
        self.ready_outputs(code, &inst)?;
        let Inst { op, mut inputs, outputs, mut origin } = inst;
        if op.works_in_place() {
            inputs[0] = outputs[0];
        }
        let heap = StepMemory::HEAP;
        let step: BoxedStep = match op {
            Op::Prim(prim) => return self.prim(code, prim, &inputs, &outputs, &origin),
            Op::Row => {
                let slot = self.formulas.new_slot();
                let buffer = self.home(inputs[0])?.buffer;
                self.homes.insert(outputs[0], Home { loc: Loc { slot, offset: 0 }, buffer, alone: false });
                let row = self.row(code, inputs[0], inputs[1])?;
                row.fixed().map_or_else(
                    || heap.boxed(control::SelectRow { row, slot }),
                    |row| heap.boxed(control::SelectRow { row, slot }),
                )
            }
            Op::Update => {
                let row = self.row(code, outputs[0], inputs[1])?;
                if let Some(loan) = self.loan_of(outputs[0])? {
                    let slot = self.formulas.new_slot();
                    self.add(code, heap.boxed(control::SelectRow { row, slot }), &origin);
                    self.add_own(code, ranged::Announce { loc: Loc { slot, offset: 0 }, bytes: row.stride });
                    self.count_log(loan, Size::ONE, self.b.byte_count(inputs[2]));
                }
                let from = self.loc(code, inputs[2])?;
                row.fixed().map_or_else(
                    || heap.boxed(control::StoreRow { row, from }),
                    |row| heap.boxed(control::StoreRow { row, from }),
                )
            }
            Op::Kernel(kernel) => {
                // Text is allocated as objects are, so a program that may make some must be dynamic.
                if self.program.objects == 0 && outputs.iter().any(|&output| self.b.dtype(output) == DType::String) {
                    self.new_object();
                }
                if let Some([writes, bytes]) = kernel.log
                    && let Some(loan) = self.loan_of(outputs[0])?
                {
                    self.count_log(loan, writes, bytes);
                }
                if !kernel.scratch.is_known() {
                    self.program.is_unbounded |= capacity(self.b, kernel.scratch).is_none();
                    let bytes = self.formulas.quantity(kernel.scratch);
                    self.add_own(code, ranged::ReserveScratch(bytes));
                }
                let inputs = self.places(code, &inputs[usize::from(kernel.in_place)..], Some(now + 2))?;
                let scratch = kernel.scratch.known().unwrap_or(0) as usize;
                runtime::closure(kernel.closure, inputs, self.places(code, &outputs, None)?, scratch)
            }
            Op::Deferred(deferred) => {
                let inputs = self.places(code, &inputs, None)?;
                let outputs = outputs.iter().map(|&x| self.object(x)).collect();
                // A region has no node of its own, so its members are timed inside it.
                let profile = self.b.profile && origin.is_empty();
                let options =
                    Options { target: self.b.target, optimise: self.b.optimise, profile, weights: self.b.weights };
                let local = self.program.locals;
                self.program.locals += 1;
                heap.boxed(DeferredStep::new(deferred, options, self.b.constants.clone(), inputs, outputs, local))
            }
            Op::Fail(error) => {
                // Its message already names its node.
                origin.clear();
                heap.boxed(control::Fail(error))
            }
            Op::Keep => return Ok(()),
            Op::Listed(sizes) => {
                let sizes = sizes.iter().map(|&size| self.formulas.quantity(size)).collect();
                heap.boxed(ranged::WriteSizes {
                    sizes,
                    to: self.loc(code, outputs[0])?,
                    dtype: self.b.dtype(outputs[0]),
                })
            }
            Op::Measure(symbol) => heap.boxed(ranged::Measure {
                integer: self.index(code, inputs[0])?,
                slot: self.formulas.symbol(symbol),
                range: Size::from(symbol).range(),
                dependents: self.dependents_of(vec![symbol]),
            }),
            Op::Check { condition, error, shapes } => {
                let shapes = shapes
                    .iter()
                    .map(|shape| shape.iter().map(|&size| self.formulas.quantity(size)).collect())
                    .collect();
                heap.boxed(ranged::Check {
                    relation: condition.relation,
                    size: self.formulas.quantity(condition.size),
                    error,
                    shapes,
                })
            }
            Op::Branch(_) | Op::While { .. } => unreachable!("`inst` emits what holds blocks"),
        };
        self.add(code, step, &origin);
        Ok(())
    }

    fn prim(
        &mut self,
        code: &mut Sequence,
        prim: Prim,
        inputs: &[Val],
        outputs: &[Val],
        origin: &Origin,
    ) -> Result<()> {
        let operands =
            inputs.iter().chain(outputs).map(|&value| self.placed(code, value)).collect::<Result<Vec<_>>>()?;
        if let Prim::Scatter(indexing, _) = prim
            && let Some(loan) = self.loan_of(outputs[0])?
        {
            let tuples = ir::product(&self.b.sizes(inputs[1])[..self.b.rank(inputs[2])]);
            let is_by_rows = indexing.axis == 0 && self.b.rank(inputs[2]) == 2;
            self.count_log(
                loan,
                if is_by_rows { tuples } else { self.b.count(inputs[2]) },
                self.b.byte_count(inputs[2]),
            );
            self.plan(code, &operands[..3], origin, move |target, operands| {
                Ok(target.memory.collect([kernels::announce_scatter(
                    target,
                    indexing,
                    std::array::from_fn(|at| &operands[at]),
                )]))
            })?;
        }
        let count = inputs.len();
        self.plan(code, &operands, origin, move |target, operands| {
            let (inputs, outputs) = operands.split_at(count);
            // A scatter into an empty table still checks its indices.
            let is_idle = outputs[0].layout.is_empty() && !matches!(prim, Prim::Scatter(..));
            if is_idle { Ok(target.memory.vec()) } else { prim.steps(target, inputs, outputs) }
        })
    }

    fn repeat(&mut self, id: InstId, test: BlockId, body: BlockId, limit: Option<Size>) -> Result<BoxedStep> {
        let makes_text = self.b.makes_text(test) || self.b.makes_text(body);
        #[cfg(feature = "jit")]
        if self.b.optimise
            && !makes_text
            && let Some(step) = super::jit::compile(self, id)?
        {
            return Ok(step);
        }
        let params = self.b[test].params.clone();
        let count = self.b[id].outputs.len();
        let mut test_code = self.block(test)?;
        let go_on = match self.b[test].results[..] {
            [go_on] => Some(self.loc(&mut test_code, go_on)?),
            _ => None,
        };
        let limit = match limit {
            Some(limit) => Some((self.formulas.quantity(limit), self.home(params[count])?.loc)),
            None => None,
        };
        let mut body = self.block_into(body, &params[..count])?;
        if makes_text {
            let collect = text::CollectText(self.places(&mut body, &params[..count], None)?);
            self.add_own(&mut body, collect);
        }
        let step = StepMemory::HEAP.boxed(control::While { test: test_code, go_on, limit, body });
        Ok(if makes_text { StepMemory::HEAP.boxed(text::TextScope(step)) } else { step })
    }

    /// A block that ends by moving its results to `targets`.
    fn block_into(&mut self, block: BlockId, targets: &[Val]) -> Result<Sequence> {
        let mut code = self.block(block)?;
        let results = self.b[block].results.clone();
        self.carry(&mut code, results.into_iter().zip(targets.iter().copied()).collect(), Some(block))?;
        Ok(code)
    }
}

#[cfg(feature = "jit")]
impl super::jit::StepEmitter for Emitter<'_> {
    fn ir(&self) -> &Builder {
        self.b
    }

    fn lifetimes(&self) -> &Lifetimes {
        self.lifetimes
    }

    fn constant(&mut self, value: Val) -> Result<base::tensor::Tensor> {
        self.b.tensor(value)
    }

    fn operand(&mut self, value: Val) -> Result<runtime::Operand> {
        Emitter::operand(self, value)
    }

    fn quantity(&mut self, size: Size) -> Quantity {
        self.formulas.quantity(size)
    }

    fn start(&mut self, value: Val) -> Result<(Loc, Quantity)> {
        let bytes = self.b.source(value).1 * self.b.dtype(value).size();
        Ok((self.home(value)?.loc, self.formulas.quantity(bytes)))
    }

    fn buffer(&self, value: Val) -> Option<usize> {
        self.homes.get(&self.b.base(value)).map(|home| home.buffer)
    }

    fn is_outside(&self, value: Val) -> bool {
        self.homes.get(&self.b.base(value)).is_some_and(|home| self.outside(home.loc).is_some())
    }

    fn trades(&self, variable: Val) -> bool {
        self.swaps.contains_key(&variable)
    }

    fn emit(&mut self, code: &mut Sequence, id: InstId) -> Result<()> {
        // Generated code has loops of its own, which are not counted.
        let trips = self.trips.take();
        self.inst(code, id)?;
        self.trips = trips;
        Ok(())
    }

    fn carry(&mut self, code: &mut Sequence, pairs: Vec<(Val, Val)>, ending: Option<BlockId>) -> Result<()> {
        Emitter::carry(self, code, pairs, ending)
    }

    fn move_sizes(&mut self, code: &mut Sequence, from: &[Val], to: &[Val]) {
        Emitter::move_sizes(self, code, from, to);
    }
}
