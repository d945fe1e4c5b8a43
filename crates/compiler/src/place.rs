//! Gives every tensor its place: in the arena, or in a buffer that grows if nothing bounds its size before the run.
//!
//! Values that would otherwise be copied into each other are coalesced, given one buffer, wherever their lifetimes allow: a
//! loop variable with its next value, a table with its update, the pieces of a concatenation with the whole.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::arena::{self, Tenant};
use super::formulas::capacity;
use super::lifetimes::{Lifetimes, Spans, may_overwrite};
use super::loans::{Replacement, appends};
use super::uses::{UseCounts, used_in};
use base::error::Result;
use base::tensor::{ALIGN, DType};
use executor::Program;
use ir::{BlockId, Inst, Ir, Op, Prim, Size, Sizes, SymbolicLayout, Val};
use kernels::{Func, chain_dtype};
use runtime::Loc;

/// From this size on, a pointer is swapped rather than a buffer copied, and elementwise work is done in place.
const LARGE: i64 = 2048;

/// Where a value that is no view lies.
#[derive(Clone, Copy, Debug)]
pub struct Home {
    pub loc: Loc,
    /// Its buffer, which is the same for coalesced values.
    pub buffer: usize,
    /// Whether it has the buffer to itself while it lives.
    pub alone: bool,
}

pub struct Placement {
    pub homes: HashMap<Val, Home>,
    /// For a loop variable, the next value whose buffer it trades with after each trip.
    pub swaps: HashMap<Val, Val>,
    /// The strides of the pieces whose rows lie apart in their whole. Only their producers and that whole see them.
    pub gapped: HashMap<Val, Sizes>,
    pub memory: Memory,
    /// In the order of the first buffers.
    pub loans: Vec<Replacement>,
}

/// What the slots of a program point at.
#[derive(Default)]
pub struct Memory {
    pub slots: usize,
    /// The bytes of the part of the arena whose layout never changes.
    pub fixed: usize,
    /// The slots that start at an offset in that part, with that offset.
    pub anchors: Vec<(usize, usize)>,
    /// The slot and the bytes of each of the regions that follow it.
    pub regions: Vec<(usize, Size)>,
    /// The slot of each buffer outside the arena.
    pub buffers: Vec<usize>,
}

impl Memory {
    fn new_slot(&mut self) -> usize {
        self.slots += 1;
        self.slots - 1
    }
}

struct VirtualBuffer {
    /// The buffer that it was merged into, or itself.
    parent: usize,
    /// None if only the run can tell.
    bytes: Option<Size>,
    spans: Spans,
    /// The buffer that it trades places with.
    partner: Option<usize>,
    /// The number of its loan.
    loan: Option<usize>,
}

struct Placer<'a> {
    ir: &'a Ir,
    buffers: Vec<VirtualBuffer>,
    /// Each tensor's buffer before merging, and its offset there if it is a piece of another tensor.
    members: HashMap<Val, (usize, Option<usize>)>,
    gapped: HashMap<Val, Sizes>,
    /// The buffers that pieces are nested in.
    wholes: BTreeSet<usize>,
    /// Every instruction, each after those that it holds.
    insts: Vec<&'a Inst>,
}

pub fn place(ir: &Ir, root: BlockId, lifetimes: &Lifetimes, loans: &[Replacement]) -> Result<Placement> {
    let mut placer = Placer {
        ir,
        buffers: Vec::new(),
        members: HashMap::default(),
        gapped: HashMap::default(),
        wholes: BTreeSet::new(),
        insts: Vec::new(),
    };
    for (number, loan) in loans.iter().enumerate() {
        placer.add(ir[BlockId::INPUTS].params[loan.input], lifetimes);
        placer.buffers[number].loan = Some(number);
    }
    placer.collect(root, lifetimes);
    let insts = std::mem::take(&mut placer.insts);
    let uses = UseCounts::new(ir, root);
    let alignments = wider_alignments(ir, &uses);
    insts.iter().rev().for_each(|inst| placer.nest_pieces(inst, &uses, &alignments));
    insts.iter().for_each(|inst| placer.coalesce_carried(inst));
    let swaps = insts.iter().flat_map(|inst| placer.pair_carried(inst)).collect();
    insts.iter().for_each(|inst| placer.coalesce_elementwise(inst));

    let mut memory = Memory { slots: Program::INPUTS + ir[BlockId::INPUTS].params.len(), ..Memory::default() };
    memory.buffers = loans.iter().map(|loan| Program::INPUTS + loan.input).collect();
    let starts = placer.lay_out(&mut memory)?;
    let home = |(value, (member, piece)): (Val, (usize, Option<usize>))| {
        let buffer = placer.find(member);
        (value, Home { loc: starts[buffer].plus(piece.unwrap_or(0) as isize), buffer, alone: piece.is_none() })
    };
    let homes = placer.members.iter().map(|(value, member)| home((*value, *member))).collect();
    Ok(Placement { homes, swaps, gapped: placer.gapped, memory, loans: loans.to_vec() })
}

/// The alignment of each value that is also read as wider elements than its own.
fn wider_alignments(ir: &Ir, uses: &UseCounts) -> HashMap<Val, usize> {
    let mut alignments = HashMap::default();
    for value in uses.blocks.iter().flat_map(|&block| used_in(ir, block)) {
        let base = ir.base(value);
        let needed = ir.dtype(value).align();
        if needed > ir.dtype(base).size() {
            let alignment = alignments.entry(base).or_default();
            *alignment = needed.max(*alignment);
        }
    }
    alignments
}

/// Whether a primitive can write its output to rows that lie apart, and the rows are long enough to gain by it.
fn can_leave_gaps(ir: &Ir, prim: &Prim, inst: &Inst, region: &SymbolicLayout) -> bool {
    const LEAST_ROW: i64 = 32;
    let is_chain = |func| {
        func != Func::Cast
            && chain_dtype(func, ir.dtype(inst.inputs[0]), ir.dtype(inst.outputs[0])).is_some_and(DType::is_float)
    };
    let writes_rows = matches!(prim, Prim::Fused(_) | Prim::Copy | Prim::Concat(_) | Prim::Pad(_))
        || matches!(prim, Prim::Map(func) if is_chain(*func));
    // Rows of one element would make a kernel take the gap for its stride.
    let is_long = |size: Size| size.estimate() >= LEAST_ROW && size.at_least(2).decide() == Some(true);
    writes_rows && region.axes().next_back().is_some_and(|(size, stride)| stride == Size::ONE && is_long(size))
}

impl<'a> Placer<'a> {
    fn add(&mut self, value: Val, lifetimes: &Lifetimes) {
        let parent = self.buffers.len();
        let bytes = capacity(self.ir, self.ir.byte_count(value));
        self.members.insert(value, (parent, None));
        self.buffers.push(VirtualBuffer {
            parent,
            bytes,
            spans: lifetimes.spans(value).clone(),
            partner: None,
            loan: None,
        });
    }

    fn collect(&mut self, block: BlockId, lifetimes: &Lifetimes) {
        let ir = self.ir;
        let made = ir[block].insts.iter().filter(|&&id| !matches!(ir[id].op, Op::Row)).flat_map(|&id| &ir[id].outputs);
        for &value in ir[block].params.iter().chain(made).filter(|&&value| ir.is_fixed(value)) {
            self.add(value, lifetimes);
        }
        for &id in &ir[block].insts {
            ir[id].op.blocks().into_iter().for_each(|inner| self.collect(inner, lifetimes));
            self.insts.push(&ir[id]);
            if let Op::While { test, .. } = ir[id].op {
                for (&param, &output) in ir[test].params.iter().zip(&ir[id].outputs) {
                    if let (Some(a), Some(b)) = (self.buffer(param), self.buffer(output)) {
                        self.merge(a, b);
                    }
                }
            }
        }
    }

    fn find(&self, mut buffer: usize) -> usize {
        while self.buffers[buffer].parent != buffer {
            buffer = self.buffers[buffer].parent;
        }
        buffer
    }

    /// The buffer that `value` is the whole of.
    fn buffer(&self, value: Val) -> Option<usize> {
        let &(member, None) = self.members.get(&self.ir.whole(value)?)? else { return None };
        Some(self.find(member))
    }

    /// Merges the later buffer into the earlier, so that a long chain of merges stays one step deep.
    fn merge(&mut self, a: usize, b: usize) {
        let kept = a.min(b);
        let gone = a.max(b);
        self.buffers[gone].parent = kept;
        if self.wholes.remove(&gone) {
            self.wholes.insert(kept);
        }
        self.buffers[kept].bytes = self.buffers[a].bytes.zip(self.buffers[b].bytes).map(|(a, b)| a.greater(b));
        for (from, to) in std::mem::take(&mut self.buffers[gone].spans).iter() {
            self.buffers[kept].spans.add(from, to);
        }
    }

    /// Gives two values one buffer if they are never alive together, and tells whether it did.
    fn coalesce(&mut self, a: Val, b: Val) -> bool {
        let (Some(a), Some(b)) = (self.buffer(a), self.buffer(b)) else { return false };
        let mut few = &self.buffers[a];
        let mut many = &self.buffers[b];
        if few.spans.len() > many.spans.len() {
            (few, many) = (many, few);
        }
        let is_alike = few.bytes == many.bytes
            || [few, many]
                .iter()
                .any(|buffer| buffer.loan.is_some() || buffer.bytes.is_none_or(|bytes| !bytes.is_known()));
        let free =
            few.partner.is_none() && many.partner.is_none() && (few.loan.is_none() || many.loan.is_none()) && is_alike;
        // A buffer that grows is made large enough for one value at a time, and not for the pieces that are made in one.
        let has_pieces = self.wholes.contains(&a) || self.wholes.contains(&b);
        let grows = [few, many].iter().any(|buffer| buffer.bytes.is_none() || buffer.loan.is_some());
        let fits =
            a != b && free && !(grows && has_pieces) && !few.spans.iter().any(|(from, to)| many.spans.meets(from, to));
        if fits {
            self.merge(a, b);
        }
        fits
    }

    /// Has the pieces of a concatenation, or what is padded, made where they belong. The whole may itself be a piece.
    fn nest_pieces(&mut self, inst: &Inst, uses: &UseCounts, alignments: &HashMap<Val, usize>) {
        let ir = self.ir;
        let (axis, margin, pieces) = match inst.op {
            Op::Prim(Prim::Concat(axis)) => (axis, 0, &inst.inputs[..]),
            Op::Prim(Prim::Pad(padding)) => (padding.axis, padding.before, &inst.inputs[..1]),
            _ => return,
        };
        let whole = inst.outputs[0];
        let (outer, start) = self.members[&whole];
        let strides = self.gapped.get(&whole).cloned().unwrap_or_else(|| ir.strided(whole).strides);
        // A piece may be made before the whole's sizes are measured.
        if self.buffers[outer].bytes.is_none() || appends(ir, inst) || strides.iter().any(|stride| stride.is_measured())
        {
            return;
        }
        let stride = strides[axis] * ir.dtype(whole).size();
        let mut position = stride * margin + start.unwrap_or(0);
        for &piece in pieces {
            let Some(offset) = position.known().map(|offset| offset as usize) else { return };
            let base = ir.base(piece);
            let region = SymbolicLayout { shape: ir.sizes(piece), strides: strides.clone() };
            let fits = |producer: &Inst| match &producer.op {
                op if op.works_in_place() || appends(ir, producer) => false,
                Op::Prim(prim) if region.is_dense() => *prim != Prim::Pack,
                Op::Prim(prim) => base == piece && uses.of(base) == 1 && can_leave_gaps(ir, prim, producer, &region),
                _ => false,
            };
            if let Some(inner) = self.buffer(piece)
                && ir[base].block == ir[whole].block
                && alignments.get(&base).is_none_or(|&alignment| offset.is_multiple_of(alignment))
                && ir.producer(base).is_some_and(fits)
            {
                // A piece is born early and dies late, since it cannot overwrite, or be overwritten by, other values.
                for (from, to) in std::mem::take(&mut self.buffers[inner].spans).iter() {
                    self.buffers[outer].spans.add(from & !1, to.next_multiple_of(2));
                }
                self.members.insert(base, (outer, Some(offset)));
                self.wholes.insert(outer);
                if !region.is_dense() {
                    self.gapped.insert(base, strides.clone());
                }
            }
            position = position + ir.size(piece, axis) * stride;
        }
    }

    fn coalesce_carried(&mut self, inst: &Inst) {
        let ir = self.ir;
        let mut coalesce_all = |a: &[Val], b: &[Val]| {
            for (&a, &b) in a.iter().zip(b) {
                self.coalesce(a, b);
            }
        };
        match &inst.op {
            op if op.works_in_place() || appends(ir, inst) => coalesce_all(&inst.inputs[..1], &inst.outputs),
            Op::Branch(arms) => arms.iter().for_each(|&arm| coalesce_all(&ir[arm].results, &inst.outputs)),
            Op::While { test, body, .. } => {
                coalesce_all(&ir[*body].results, &ir[*test].params);
                coalesce_all(&inst.inputs, &ir[*test].params);
            }
            _ => {}
        }
    }

    /// Pairs each large loop variable with its next value, if the two are alive together.
    fn pair_carried(&mut self, inst: &Inst) -> Vec<(Val, Val)> {
        let ir = self.ir;
        let Op::While { test, body, .. } = inst.op else { return Vec::new() };
        let variables: BTreeSet<usize> = ir[test].params.iter().filter_map(|&param| self.buffer(param)).collect();
        let mut pairs = Vec::new();
        for (&param, &next) in ir[test].params.iter().zip(&ir[body].results) {
            if let (Some(a), Some(b)) = (self.buffer(param), self.buffer(next))
                && ir.byte_count(param).estimate() >= LARGE
                && self.buffers[a].bytes.is_some_and(|bytes| Some(bytes) == self.buffers[b].bytes)
                && self.buffers[a].loan.or(self.buffers[b].loan).is_none()
                && ir.depth(next) >= ir[test].depth
                && !variables.contains(&b)
                && self.buffers[a].partner.or(self.buffers[b].partner).is_none()
            {
                self.buffers[a].partner = Some(b);
                self.buffers[b].partner = Some(a);
                pairs.push((param, next));
            }
        }
        pairs
    }

    fn coalesce_elementwise(&mut self, inst: &Inst) {
        if matches!(inst.op, Op::Prim(_)) && self.ir.byte_count(inst.outputs[0]).estimate() >= LARGE {
            for input in (0..inst.inputs.len()).filter(|&input| may_overwrite(self.ir, inst, input)) {
                for &output in &inst.outputs {
                    let is_lent =
                        |value: Val| self.buffer(value).is_some_and(|buffer| self.buffers[buffer].loan.is_some());
                    if !is_lent(inst.inputs[input]) && !is_lent(output) && self.coalesce(inst.inputs[input], output) {
                        break;
                    }
                }
            }
        }
    }

    /// Where each buffer starts.
    fn lay_out(&self, memory: &mut Memory) -> Result<Vec<Loc>> {
        let mut starts = vec![Loc { slot: Program::ARENA, offset: 0 }; self.buffers.len()];
        let [mut fixed, mut ranged, mut growing] = [const { Vec::new() }; 3];
        for (number, buffer) in self.buffers.iter().enumerate() {
            let Some((first, last)) = buffer.spans.hull() else { continue };
            let other = buffer.partner.and_then(|partner| self.buffers[partner].spans.hull()).unwrap_or((first, last));
            let bytes = buffer.bytes.unwrap_or(Size::ZERO);
            let tenant = Tenant { number, first: first.min(other.0), last: last.max(other.1), bytes };
            match (buffer.loan, buffer.bytes) {
                (Some(loan), _) => starts[number].slot = memory.buffers[loan],
                (_, None) => growing.push(tenant),
                _ if bytes.is_known() => fixed.push(tenant),
                // Its slot trades regions with its partner's, so nothing else may rely on either.
                _ if buffer.partner.is_some() => {
                    starts[number].slot = memory.new_slot();
                    memory.regions.push((starts[number].slot, bytes));
                }
                _ => ranged.push(tenant),
            }
        }
        let mut places = vec![0; self.buffers.len()];
        memory.fixed = arena::pack(&fixed, &mut places)? + ALIGN;
        memory.anchors.push((Program::ARENA, 0));
        for &Tenant { number, .. } in &fixed {
            if self.buffers[number].partner.is_some() {
                starts[number].slot = memory.new_slot();
                memory.anchors.push((starts[number].slot, places[number]));
            } else {
                starts[number].offset = places[number];
            }
        }
        for (tenants, is_in_arena) in [(ranged, true), (growing, false)] {
            let first = memory.slots;
            for bytes in arena::share(&tenants, &mut places) {
                let slot = memory.new_slot();
                if is_in_arena { memory.regions.push((slot, bytes)) } else { memory.buffers.push(slot) }
            }
            tenants.iter().for_each(|tenant| starts[tenant.number].slot = first + places[tenant.number]);
        }
        Ok(starts)
    }
}
