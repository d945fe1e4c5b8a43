//! Turns placed instructions into steps.

use foldhash::{HashMap, HashSet};

use super::Options;
use super::deferred::DeferredStep;
use super::lifetimes::{Lifetimes, Time};
use super::place::{Home, Placement};
use base::error::Result;
use base::tensor::{ALIGN, DType, Strides};
use executor::control::{self, Sequence};
use executor::{Program, profile, text};
use ir::{BlockId, Builder, Inst, InstId, Op, Origin, Val};
use runtime::{BoxedStep, Loc, Operand, Place, StepMemory};

struct Emitter<'a> {
    b: &'a mut Builder,
    lifetimes: &'a Lifetimes,
    homes: HashMap<Val, Home>,
    swaps: HashMap<Val, Val>,
    gapped: HashMap<Val, Strides>,
    objects: HashMap<Val, usize>,
    program: Program,
}

/// The buffer of a value that lies outside the arena, and so is never overwritten.
const OUTSIDE: usize = usize::MAX;

pub fn emit(b: &mut Builder, root: BlockId, lifetimes: &Lifetimes, placement: Placement) -> Result<Program> {
    let Placement { mut homes, swaps, gapped, program } = placement;
    for (number, &input) in b[BlockId::INPUTS].params.iter().enumerate() {
        homes.insert(
            input,
            Home { loc: Loc { slot: Program::INPUTS + number, offset: 0 }, buffer: OUTSIDE, alone: false },
        );
    }
    let mut emitter = Emitter { b, lifetimes, homes, swaps, gapped, objects: HashMap::default(), program };
    let code = emitter.block(root)?;
    let outputs = emitter.places(&emitter.b[root].results.clone(), None)?;
    Ok(Program { code, outputs, ..emitter.program })
}

impl Emitter<'_> {
    fn home(&mut self, value: Val) -> Result<Home> {
        let base = self.b.base(value);
        if let Some(&home) = self.homes.get(&base) {
            return Ok(home);
        }
        let constant = self.b.hold(base)?;
        let home = Home { loc: Loc::absolute(constant.bytes().as_ptr()), buffer: OUTSIDE, alone: true };
        self.program.constants.push(constant);
        self.homes.insert(base, home);
        Ok(home)
    }

    fn operand(&mut self, value: Val) -> Result<Operand> {
        let home = self.home(value)?;
        let mut operand = self.b.operand(value, home.loc);
        operand.padded = home.alone && self.b.whole(value).is_some();
        if let Some(strides) = self.gapped.get(&value) {
            operand.layout.strides.clone_from(strides);
        }
        Ok(operand)
    }

    fn operands(&mut self, values: &[Val]) -> Result<Vec<Operand>> {
        values.iter().map(|&value| self.operand(value)).collect()
    }

    fn new_object(&mut self) -> usize {
        self.program.objects += 1;
        self.program.objects - 1
    }

    fn object(&mut self, value: Val) -> usize {
        self.objects.get(&value).copied().unwrap_or_else(|| {
            let index = self.new_object();
            self.objects.insert(value, index);
            index
        })
    }

    /// Where dense values are. An object is marked if it occurs once and is not alive at the time `after`.
    fn places(&mut self, values: &[Val], after: Option<Time>) -> Result<Vec<Place>> {
        let place = |&value: &Val| {
            if self.b.is_fixed(value) {
                return Ok(Place::Fixed {
                    loc: self.operand(value)?.loc,
                    dtype: self.b.dtype(value),
                    shape: self.b.shape(value),
                });
            }
            Ok(Place::Object {
                index: self.object(value),
                last_use: after.is_some_and(|at| self.ends(value, values, at)),
            })
        };
        values.iter().map(place).collect()
    }

    fn ends(&self, value: Val, among: &[Val], after: Time) -> bool {
        !self.lifetimes.spans(value).meets(after, after + 1)
            && among.iter().filter(|&&other| other == value).count() == 1
    }

    fn index(&mut self, value: Val) -> Result<control::Index> {
        Ok(control::Index { loc: self.operand(value)?.loc, dtype: self.b.dtype(value) })
    }

    fn row(&mut self, table: Val, index: Val) -> Result<control::DynamicRow> {
        let Operand { loc, dtype, layout, .. } = self.operand(table)?;
        let stride = layout.strides[0] * dtype.size() as isize;
        Ok(control::DynamicRow { table: loc, index: self.index(index)?, len: layout.shape[0], stride })
    }

    fn add(&mut self, code: &mut Sequence, step: BoxedStep, origin: &Origin) {
        self.program.scratch = self.program.scratch.max(step.scratch());
        let step = if self.b.profile { profile::timed(step, origin) } else { step };
        code.push(step, origin.clone());
    }

    fn block(&mut self, block: BlockId) -> Result<Sequence> {
        let mut code = Sequence::default();
        for id in self.b[block].insts.clone() {
            self.b.cancellation.check()?;
            self.inst(&mut code, id)?;
        }
        Ok(code)
    }

    fn inst(&mut self, code: &mut Sequence, id: InstId) -> Result<()> {
        let Inst { op, mut inputs, outputs, mut origin } = self.b[id].clone();
        let now = self.lifetimes.at(id);
        // Errors name the nodes inside a loop or a branch, so only a profile asks whose it is.
        let owner = if self.b.profile { origin.clone() } else { Origin::new() };
        if op.works_in_place() {
            self.moves(code, &inputs[..1], &outputs[..1], now)?;
            inputs[0] = outputs[0];
        }
        let step: BoxedStep = match op {
            Op::Prim(prim) => {
                let inputs = self.operands(&inputs)?;
                let outputs = self.operands(&outputs)?;
                let steps = prim.steps(self.b.target, &inputs, &outputs);
                let steps = steps.map_err(|error| match origin.first() {
                    Some(node) => error.at_node(node),
                    None => error,
                })?;
                for step in steps {
                    self.add(code, step, &origin);
                }
                return Ok(());
            }
            Op::Row => {
                let slot = self.program.slots;
                let buffer = self.home(inputs[0])?.buffer;
                self.program.slots += 1;
                self.homes.insert(outputs[0], Home { loc: Loc { slot, offset: 0 }, buffer, alone: false });
                StepMemory::HEAP.boxed(control::SelectRow { row: self.row(inputs[0], inputs[1])?, slot })
            }
            Op::Update => StepMemory::HEAP
                .boxed(control::StoreRow { row: self.row(outputs[0], inputs[1])?, from: self.operand(inputs[2])?.loc }),
            Op::Kernel(kernel) => {
                // Text is allocated as objects are, so a program that may make some must be dynamic.
                if self.program.objects == 0 && outputs.iter().any(|&output| self.b.dtype(output) == DType::String) {
                    self.new_object();
                }
                let inputs = self.places(&inputs[usize::from(kernel.in_place)..], Some(now + 2))?;
                runtime::closure(kernel.closure, inputs, self.places(&outputs, None)?, kernel.scratch)
            }
            Op::Deferred(deferred) => {
                let inputs = self.places(&inputs, None)?;
                let outputs = outputs.iter().map(|&x| self.object(x)).collect();
                // A region has no node of its own, so its members are timed inside it.
                let profile = self.b.profile && origin.is_empty();
                let options =
                    Options { target: self.b.target, optimise: self.b.optimise, profile, weights: self.b.weights };
                self.program.locals += 1;
                StepMemory::HEAP.boxed(DeferredStep::new(
                    deferred,
                    options,
                    self.b.constants.clone(),
                    inputs,
                    outputs,
                    self.program.locals - 1,
                ))
            }
            Op::Fail(error) => {
                // Its message already names its node.
                origin.clear();
                StepMemory::HEAP.boxed(control::Fail(error))
            }
            Op::Keep => return Ok(()),
            Op::Branch(blocks) => {
                let choice = self.index(inputs[0])?;
                let arms = blocks.iter().map(|&arm| self.block_into(arm, &outputs)).collect::<Result<_>>()?;
                origin = owner;
                StepMemory::HEAP.boxed(control::Branch { choice, arms })
            }
            Op::While { test, body, limit } => {
                let params = self.b[test].params.clone();
                for (&param, &output) in params.iter().zip(&outputs) {
                    if !self.b.is_fixed(param) {
                        let index = self.object(param);
                        self.objects.insert(output, index);
                    }
                }
                self.moves(code, &inputs, &params[..inputs.len()], now)?;
                origin = owner;
                self.repeat(id, test, body, limit)?
            }
        };
        self.add(code, step, &origin);
        Ok(())
    }

    fn repeat(&mut self, id: InstId, test: BlockId, body: BlockId, limit: Option<usize>) -> Result<BoxedStep> {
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
        let test_code = self.block(test)?;
        let go_on = match self.b[test].results[..] {
            [go_on] => Some(self.operand(go_on)?.loc),
            _ => None,
        };
        let limit = match limit {
            Some(limit) => Some((limit, self.operand(params[count])?.loc)),
            None => None,
        };
        let mut body = self.block_into(body, &params[..count])?;
        if makes_text {
            let collect = text::CollectText(self.places(&params[..count], None)?);
            self.add(&mut body, StepMemory::HEAP.boxed(collect), &Origin::new());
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

    /// Moves each pair's first value to its second. At the end of a block, those that trade buffers do that instead.
    fn carry(&mut self, code: &mut Sequence, pairs: Vec<(Val, Val)>, ending: Option<BlockId>) -> Result<()> {
        let trades = |(from, to): &(Val, Val)| ending.is_some() && self.swaps.get(to) == Some(from);
        let (swapped, copied): (Vec<_>, Vec<_>) = pairs.into_iter().partition(trades);
        let (from, to): (Vec<Val>, Vec<Val>) = copied.into_iter().unzip();
        let now = ending.map_or(0, |block| self.lifetimes.end(block));
        self.moves(code, &from, &to, now)?;
        for (from, to) in swapped {
            let swap = control::Swap(self.home(from)?.loc.slot, self.home(to)?.loc.slot);
            self.add(code, StepMemory::HEAP.boxed(swap), &Origin::new());
        }
        Ok(())
    }

    /// Moves all of `from` to `to` at once: a source that another move overwrites is set aside first.
    fn moves(&mut self, code: &mut Sequence, from: &[Val], to: &[Val], now: Time) -> Result<()> {
        let mut tensors = Vec::new();
        let mut first: Vec<BoxedStep> = Vec::new();
        let mut then: Vec<BoxedStep> = Vec::new();
        for (&source, &target) in from.iter().zip(to) {
            if self.b.is_fixed(target) {
                let read = self.operand(source)?;
                let written = self.operand(target)?;
                if self.b.len(target) > 0 && !(read.loc == written.loc && read.layout.is_dense()) {
                    tensors.push((read, written, self.home(source)?.buffer, self.home(target)?.buffer));
                }
            } else if source != target {
                let last_use = self.ends(source, from, now + 1);
                let from = self.object(source);
                let aside = self.new_object();
                let to = self.object(target);
                first.push(StepMemory::HEAP.boxed(control::MoveObject { from, to: aside, last_use }));
                then.push(StepMemory::HEAP.boxed(control::MoveObject { from: aside, to, last_use: true }));
            }
        }
        let overwritten: HashSet<usize> = tensors.iter().map(|(.., buffer)| *buffer).collect();
        for (mut read, written, buffer, _) in tensors {
            if overwritten.contains(&buffer) {
                let aside =
                    Operand { loc: Loc { slot: Program::ARENA, offset: self.program.arena }, ..written.clone() };
                self.program.arena += (written.layout.len() * written.dtype.size()).next_multiple_of(ALIGN);
                first.push(kernels::copy(self.b.target, &read, &aside));
                read = aside;
            }
            then.push(kernels::copy(self.b.target, &read, &written));
        }
        first.into_iter().chain(then).for_each(|step| self.add(code, step, &Origin::new()));
        Ok(())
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

    fn operand(&mut self, value: Val) -> Result<Operand> {
        Emitter::operand(self, value)
    }

    fn buffer(&self, value: Val) -> Option<usize> {
        self.homes.get(&self.b.base(value)).map(|home| home.buffer)
    }

    fn emit(&mut self, code: &mut Sequence, id: InstId) -> Result<()> {
        self.inst(code, id)
    }

    fn carry(&mut self, code: &mut Sequence, pairs: Vec<(Val, Val)>, ending: Option<BlockId>) -> Result<()> {
        Emitter::carry(self, code, pairs, ending)
    }
}
