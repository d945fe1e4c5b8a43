//! Gives every tensor its place in the arena.
//!
//! Values that would otherwise be copied into each other are coalesced, given one buffer, wherever their lifetimes allow: a
//! loop variable with its next value, a table with its update, the pieces of a concatenation with the whole.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::lifetimes::{Lifetimes, Spans, Time, may_overwrite};
use super::uses::{UseCounts, used_in};
use base::error::{Result, ensure};
use base::limits;
use base::tensor::{ALIGN, DType, Layout, Strides};
use executor::Program;
use ir::{BlockId, Inst, Ir, Op, Prim, Val};
use kernels::{Func, chain_dtype};
use runtime::Loc;

/// From this size on, a pointer is swapped rather than a buffer copied, and elementwise work is done in place.
const LARGE: usize = 2048;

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
    pub gapped: HashMap<Val, Strides>,
    /// Sized so far.
    pub program: Program,
}

struct VirtualBuffer {
    /// The buffer that it was merged into, or itself.
    parent: usize,
    bytes: usize,
    spans: Spans,
    /// The buffer that it trades places with.
    partner: Option<usize>,
}

struct Placer<'a> {
    ir: &'a Ir,
    buffers: Vec<VirtualBuffer>,
    /// Each tensor's buffer before merging, and its offset there if it is a piece of another tensor.
    members: HashMap<Val, (usize, Option<usize>)>,
    gapped: HashMap<Val, Strides>,
    /// Every instruction, each after those that it holds.
    insts: Vec<&'a Inst>,
}

pub fn place(ir: &Ir, root: BlockId, lifetimes: &Lifetimes) -> Result<Placement> {
    let mut placer =
        Placer { ir, buffers: Vec::new(), members: HashMap::default(), gapped: HashMap::default(), insts: Vec::new() };
    placer.collect(root, lifetimes);
    let insts = std::mem::take(&mut placer.insts);
    let uses = UseCounts::new(ir, root);
    let alignments = wider_alignments(ir, &uses);
    insts.iter().rev().for_each(|inst| placer.nest_pieces(inst, &uses, &alignments));
    insts.iter().for_each(|inst| placer.coalesce_carried(inst));
    let swaps = insts.iter().flat_map(|inst| placer.pair_carried(inst)).collect();
    insts.iter().for_each(|inst| placer.coalesce_elementwise(inst));

    let (offsets, end) = placer.lay_out()?;
    let mut program = Program { arena: end + ALIGN, anchors: vec![(Program::ARENA, 0)], ..Program::default() };
    program.slots = Program::INPUTS + ir[BlockId::INPUTS].params.len();
    let mut starts: Vec<Loc> = offsets.iter().map(|&offset| Loc { slot: Program::ARENA, offset }).collect();
    for (start, _) in starts.iter_mut().zip(&placer.buffers).filter(|(_, buffer)| buffer.partner.is_some()) {
        program.anchors.push((program.slots, start.offset));
        *start = Loc { slot: program.slots, offset: 0 };
        program.slots += 1;
    }
    let home = |(value, (member, piece)): (Val, (usize, Option<usize>))| {
        let buffer = placer.find(member);
        (value, Home { loc: starts[buffer].plus(piece.unwrap_or(0) as isize), buffer, alone: piece.is_none() })
    };
    let homes = placer.members.iter().map(|(value, member)| home((*value, *member))).collect();
    Ok(Placement { homes, swaps, gapped: placer.gapped, program })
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
fn can_leave_gaps(ir: &Ir, prim: &Prim, inst: &Inst, region: &Layout) -> bool {
    const LEAST_ROW: usize = 32;
    let is_chain = |func| {
        func != Func::Cast
            && chain_dtype(func, ir.dtype(inst.inputs[0]), ir.dtype(inst.outputs[0])).is_some_and(DType::is_float)
    };
    let writes_rows = matches!(prim, Prim::Fused(_) | Prim::Copy | Prim::Concat(_) | Prim::Pad(_))
        || matches!(prim, Prim::Map(func) if is_chain(*func));
    writes_rows && region.axes().next_back().is_some_and(|(size, stride)| size >= LEAST_ROW && stride == 1)
}

impl<'a> Placer<'a> {
    fn collect(&mut self, block: BlockId, lifetimes: &Lifetimes) {
        let ir = self.ir;
        let made = ir[block].insts.iter().filter(|&&id| !matches!(ir[id].op, Op::Row)).flat_map(|&id| &ir[id].outputs);
        for &value in ir[block].params.iter().chain(made).filter(|&&value| ir.is_fixed(value)) {
            let parent = self.buffers.len();
            self.members.insert(value, (parent, None));
            self.buffers.push(VirtualBuffer {
                parent,
                bytes: ir.bytes(value),
                spans: lifetimes.spans(value).clone(),
                partner: None,
            });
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
        let free = few.partner.is_none() && many.partner.is_none() && few.bytes == many.bytes;
        let fits = a != b && free && !few.spans.iter().any(|(from, to)| many.spans.meets(from, to));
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
        let strides = self.gapped.get(&whole).cloned().unwrap_or_else(|| ir.layout(whole).strides);
        let stride = strides[axis] as usize * ir.dtype(whole).size();
        let mut offset = start.unwrap_or(0) + margin * stride;
        for &piece in pieces {
            let base = ir.base(piece);
            let region = Layout { shape: ir.shape(piece), strides: strides.clone() };
            let fits = |producer: &Inst| match &producer.op {
                op if op.works_in_place() => false,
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
                if !region.is_dense() {
                    self.gapped.insert(base, strides.clone());
                }
            }
            offset += ir.dims(piece)[axis] * stride;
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
            op if op.works_in_place() => coalesce_all(&inst.inputs[..1], &inst.outputs),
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
                && ir.bytes(param) >= LARGE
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
        if matches!(inst.op, Op::Prim(_)) && self.ir.bytes(inst.outputs[0]) >= LARGE {
            for input in (0..inst.inputs.len()).filter(|&input| may_overwrite(self.ir, inst, input)) {
                for &output in &inst.outputs {
                    if self.coalesce(inst.inputs[input], output) {
                        break;
                    }
                }
            }
        }
    }

    /// Each buffer's offset, and the size of the arena. Buffers take the smallest gap that holds them, in order of birth.
    fn lay_out(&self) -> Result<(Vec<usize>, usize)> {
        let mut events: Vec<(Time, bool, usize)> = Vec::new();
        for (number, buffer) in self.buffers.iter().enumerate() {
            let Some((first, last)) = buffer.spans.hull() else { continue };
            let other = buffer.partner.and_then(|partner| self.buffers[partner].spans.hull()).unwrap_or((first, last));
            events.extend([(first.min(other.0), false, number), (last.max(other.1), true, number)]);
        }
        events.sort_unstable();
        let (mut offsets, mut gaps) = (vec![0; self.buffers.len()], Gaps::default());
        for (_, ends, number) in events {
            match self.buffers[number].bytes.next_multiple_of(ALIGN) {
                0 => {}
                bytes if ends => gaps.give(offsets[number], bytes),
                bytes => offsets[number] = gaps.take(bytes),
            }
            let most = limits::TENSOR_BYTES;
            ensure!(gaps.end < most, Limit, "a run needs more than the limit of {most} bytes");
        }
        Ok((offsets, gaps.end))
    }
}

/// The free parts of an arena that grows as needed.
#[derive(Default)]
struct Gaps {
    by_offset: BTreeMap<usize, usize>,
    by_size: BTreeSet<(usize, usize)>,
    end: usize,
}

impl Gaps {
    fn remove(&mut self, offset: usize) -> usize {
        let size = self.by_offset.remove(&offset).unwrap_or(0);
        self.by_size.remove(&(size, offset));
        size
    }

    /// The start of the gap that ends at `offset`, which is then no gap any more.
    fn absorb_before(&mut self, offset: usize) -> usize {
        match self.by_offset.range(..offset).next_back() {
            Some((&start, &size)) if start + size == offset => offset - self.remove(start),
            _ => offset,
        }
    }

    fn take(&mut self, bytes: usize) -> usize {
        let Some(&(size, offset)) = self.by_size.range((bytes, 0)..).next() else {
            let offset = self.absorb_before(self.end);
            self.end = offset + bytes;
            return offset;
        };
        self.remove(offset);
        if size > bytes {
            self.give(offset + bytes, size - bytes);
        }
        offset
    }

    fn give(&mut self, offset: usize, bytes: usize) {
        let start = self.absorb_before(offset);
        let end = offset + bytes + self.remove(offset + bytes);
        self.by_offset.insert(start, end - start);
        self.by_size.insert((end - start, start));
    }
}
