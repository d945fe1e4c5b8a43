//! When each value is needed.
//!
//! Instructions are numbered in order through nested blocks. Each reads at time `2n` and writes at `2n + 1`, so an
//! input that ends at `2n + 1` can be coalesced with the output. A value is not alive in a branch that neither
//! reads it nor is followed by a reader, which lets both arms of a branch update it in place.

use smallvec::SmallVec;

use super::loans::{Replacement, appends};
use ir::{BlockId, BlockKind, Def, Inst, InstId, Ir, Op, Prim, Val};
use kernels::Func;

pub type Time = u32;

/// Half-open spans of time, in order, none touching the next.
#[derive(Clone, Debug, Default)]
pub struct Spans(SmallVec<[(Time, Time); 2]>);

impl Spans {
    pub fn add(&mut self, mut from: Time, mut to: Time) {
        let first = self.0.partition_point(|span| span.1 < from);
        let end = self.0.partition_point(|span| span.0 <= to);
        for (start, stop) in self.0.drain(first..end) {
            from = from.min(start);
            to = to.max(stop);
        }
        self.0.insert(first, (from, to));
    }

    pub fn iter(&self) -> impl Iterator<Item = (Time, Time)> + '_ {
        self.0.iter().copied()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn meets(&self, from: Time, to: Time) -> bool {
        self.0.get(self.0.partition_point(|span| span.1 <= from)).is_some_and(|span| span.0 < to)
    }

    /// The first and the last instruction that it touches.
    pub fn hull(&self) -> Option<(Time, Time)> {
        Some((self.0.first()?.0 / 2, (self.0.last()?.1 - 1) / 2))
    }
}

#[derive(Clone, Copy, Default)]
struct Extent {
    /// When the instruction that owns the block reads.
    owner: Time,
    start: Time,
    /// When its results are read.
    end: Time,
    /// When the owner is over.
    exit: Time,
}

pub struct Lifetimes {
    spans: Vec<Spans>,
    definitions: Vec<Time>,
    reads: Vec<Time>,
    extents: Vec<Extent>,
    /// The inputs that lie in memory of the program's own, since they are lent to it.
    lent: Vec<Val>,
    now: Time,
}

/// Whether the instruction is done with an element of this input before it writes that element of any output.
pub fn may_overwrite(ir: &Ir, inst: &Inst, input: usize) -> bool {
    let same =
        |output: &Val| ir.whole(inst.inputs[input]).is_some_and(|base| ir.byte_count(base) == ir.byte_count(*output));
    match &inst.op {
        op if op.works_in_place() || appends(ir, inst) => input == 0,
        Op::Prim(Prim::Map(func)) => *func != Func::Cast && same(&inst.outputs[0]),
        Op::Prim(Prim::Normalise(_)) => same(&inst.outputs[0]),
        Op::Prim(Prim::Fused(expr)) => inst
            .outputs
            .iter()
            .enumerate()
            .all(|(number, output)| same(output) && kernels::overwrites(expr, number, input)),
        _ => false,
    }
}

impl Lifetimes {
    pub fn of(ir: &Ir, root: BlockId, loans: &[Replacement]) -> Self {
        let mut lifetimes = Self {
            spans: vec![Spans::default(); ir.values.len()],
            definitions: vec![0; ir.values.len()],
            reads: vec![0; ir.insts.len()],
            extents: vec![Extent::default(); ir.blocks.len()],
            lent: loans.iter().map(|loan| ir[BlockId::INPUTS].params[loan.input]).collect(),
            now: 0,
        };
        lifetimes.define(&lifetimes.lent.clone(), 0);
        lifetimes.number(ir, root);
        lifetimes.trace(ir, root);
        lifetimes
    }

    pub fn spans(&self, value: Val) -> &Spans {
        &self.spans[value.0 as usize]
    }

    /// When an instruction reads its inputs.
    pub fn at(&self, inst: InstId) -> Time {
        self.reads[inst.0 as usize]
    }

    /// When a block's results are read.
    pub fn end(&self, block: BlockId) -> Time {
        self.extents[block.0 as usize].end
    }

    fn tick(&mut self) -> Time {
        self.now += 2;
        self.now
    }

    fn write(&mut self, values: &[Val], time: Time) {
        values.iter().for_each(|value| self.spans[value.0 as usize].add(time + 1, time + 2));
    }

    fn define(&mut self, values: &[Val], time: Time) {
        values.iter().for_each(|value| self.definitions[value.0 as usize] = time + 1);
        self.write(values, time);
    }

    fn number(&mut self, ir: &Ir, block: BlockId) {
        self.extents[block.0 as usize].start = self.now + 2;
        for &id in &ir[block].insts {
            let inst = &ir[id];
            let owner = self.tick();
            self.reads[id.0 as usize] = owner;
            let blocks = inst.op.blocks();
            blocks.iter().for_each(|&inner| self.number(ir, inner));
            let exit = if blocks.is_empty() { owner } else { self.tick() };
            self.define(&inst.outputs, exit);
            for &inner in &blocks {
                let extent = &mut self.extents[inner.0 as usize];
                extent.owner = owner;
                extent.exit = exit;
                match ir[inner].kind {
                    BlockKind::Test => self.define(&ir[inner].params, owner),
                    BlockKind::Body { .. } => self.write(&ir[ir[inner].parent].params, self.end(inner)),
                    BlockKind::Once => self.write(&inst.outputs, self.end(inner)),
                }
            }
        }
        self.extents[block.0 as usize].end = self.tick();
    }

    fn trace(&mut self, ir: &Ir, block: BlockId) {
        for &id in &ir[block].insts {
            let inst = &ir[id];
            for (number, &input) in inst.inputs.iter().enumerate() {
                let early = !inst.op.blocks().is_empty() || may_overwrite(ir, inst, number);
                self.read(ir, input, block, self.at(id) + if early { 1 } else { 2 });
            }
            inst.op.blocks().into_iter().for_each(|inner| self.trace(ir, inner));
        }
        // The variables are the loop's outputs if the test ends it.
        for &value in ir[block].results.iter().chain(&ir[block].params) {
            self.read(ir, value, block, self.end(block) + 1);
        }
    }

    /// Keeps the memory under `value` alive from its definition to a read in `block` that ends at `until`.
    fn read(&mut self, ir: &Ir, value: Val, mut block: BlockId, mut until: Time) {
        let mut value = ir.base(value);
        while let Some(row) = ir.producer(value).filter(|inst| matches!(inst.op, Op::Row)) {
            value = ir.base(row.inputs[0]);
        }
        let is_input = matches!(ir[value].def, Def::Param) && ir[value].block == BlockId::INPUTS;
        if ir.is_const(value) || is_input && !self.lent.contains(&value) {
            return;
        }
        let spans = &mut self.spans[value.0 as usize];
        while block != ir[value].block && ir[block].parent != BlockId::INPUTS {
            let extent = self.extents[block.0 as usize];
            match ir[block].kind {
                BlockKind::Once => {
                    spans.add(extent.start, until);
                    until = extent.owner + 1;
                }
                BlockKind::Test => until = extent.exit,
                BlockKind::Body { .. } => {}
            }
            block = ir[block].parent;
        }
        spans.add(self.definitions[value.0 as usize], until);
    }
}
