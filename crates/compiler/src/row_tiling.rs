//! Row-tiled fusion. Joins a large reduction of rows with the elementwise work around it, so that a softmax or a
//! normalisation reads and writes memory once, and spreads its rows over threads.

use foldhash::HashSet;

use super::uses::UseCounts;
use base::error::Result;
use base::sort::ColdSort;
use base::tensor::{Extent, Layout};
use ir::{
    Builder, Def, Inst, InstId, Ir, Op, Prim, RowTiled, RowView, Size, Stage, StageOp, Storage, SymbolicLayout, Val,
    Vals, product,
};
use kernels::Expr;
use runtime::Split;

/// A tensor of fewer bytes stays in the second-level cache from step to step without help.
const CACHED_BYTES: usize = 256 << 10;

/// The most instructions on either side of the reduction.
const REACH: usize = 12;

pub fn fuse(b: &mut Builder, uses: &UseCounts) -> Result<()> {
    for &block in &uses.blocks {
        let insts = std::mem::take(&mut b.ir[block].insts);
        let mut done = Vec::new();
        let mut rest = &insts[..];
        while let [id, after @ ..] = rest {
            rest = after;
            let Some(mut group) = RowGroup::start(b, *id) else {
                done.push(*id);
                continue;
            };
            let mut markers = Vec::new();
            for _ in 0..REACH {
                done.pop_if(|&mut id| group.admits(b, id, true));
                // A marker does no work, so it can as well follow the group.
                if let [id, after @ ..] = rest
                    && matches!(b[*id].op, Op::Keep)
                {
                    markers.push(*id);
                    rest = after;
                }
                if rest.first().is_some_and(|&id| group.admits(b, id, false)) {
                    rest = &rest[1..];
                }
            }
            group.finish(b, uses, &mut done);
            done.extend(markers);
        }
        b.ir[block].insts = done;
    }
    Ok(())
}

/// Neighbouring instructions in which a row of each output depends only on that row of the others.
struct RowGroup {
    rows: Size,
    /// About the bytes that the first reduction reads.
    bytes: usize,
    insts: Vec<InstId>,
}

impl RowGroup {
    fn start(b: &Builder, id: InstId) -> Option<Self> {
        let (Op::Prim(Prim::Reduce(_)), &[x]) = (&b[id].op, &b[id].inputs[..]) else { return None };
        let rows = b.size(x, 0);
        let bytes = b.byte_count(x).estimate().max(0) as usize;
        let pays = bytes > CACHED_BYTES || Split::threads_for(b.target, bytes / 8) > 1;
        let group = Self { rows, bytes, insts: vec![id] };
        let count = rows.estimate().max(0) as usize;
        (pays && count > 1 && bytes / count <= CACHED_BYTES && group.by_rows(b, x).is_some()).then_some(group)
    }

    /// The layout of one of the value's rows, under a first axis that steps from row to row, if nothing else varies.
    fn by_rows(&self, ir: &Ir, value: Val) -> Option<Layout> {
        let layout = ir.strided(value);
        let leading = (1..=layout.shape.len()).find(|&axes| product(&layout.shape[..axes]) == self.rows)?;
        let merged = SymbolicLayout::from_iter(layout.axes().take(leading)).reshaped(&[self.rows])?;
        let axes = [(Size::ONE, merged.strides[0])].into_iter().chain(layout.axes().skip(leading));
        ir.source(value).1.known()?;
        axes.map(|(size, stride)| Some((size.known()? as usize, stride.known()? as isize))).collect()
    }

    /// The elements in a row of a value that is no view.
    fn row_len(&self, ir: &Ir, value: Val) -> Option<usize> {
        Some(ir.count(value).exact_div(self.rows)?.known()? as usize)
    }

    /// Whether each row of the view lies in that row of its base.
    fn stays_in_row(&self, ir: &Ir, view: Val) -> bool {
        let (base, offset) = ir.source(view);
        self.by_rows(ir, view).zip(self.row_len(ir, base)).is_some_and(|(layout, row)| {
            let (row, offset) = (row as isize, offset.get() as isize);
            let (low, high) = Layout::from_iter(layout.axes().skip(1)).reach();
            ir.dtype(base) == ir.dtype(view) && layout.strides[0] == row && offset + low >= 0 && offset + high < row
        })
    }

    /// Adds the instruction that comes just `before` the group, or just after it, if it can join.
    fn admits(&mut self, ir: &Ir, id: InstId, before: bool) -> bool {
        let inst = &ir[id];
        let by_row = match &inst.op {
            Op::Prim(Prim::Reduce(_)) => ir.size(inst.inputs[0], 0) == self.rows,
            Op::Prim(prim @ (Prim::Map(_) | Prim::Fused(_) | Prim::Copy)) => !prim.can_fail(ir, &inst.inputs),
            _ => false,
        };
        if !by_row || inst.inputs.iter().chain(&inst.outputs).any(|&value| self.by_rows(ir, value).is_none()) {
            return false;
        }
        let one = std::slice::from_ref(&id);
        let others = &self.insts[..];
        let (writers, readers) = if before { (one, others) } else { (others, one) };
        let is_internal =
            |&&input: &&Val| matches!(ir[ir.base(input)].def, Def::Output(producer) if writers.contains(&producer));
        let mut internal = readers.iter().flat_map(|&reader| &ir[reader].inputs).filter(is_internal);
        let joins = internal.all(|&input| self.stays_in_row(ir, input));
        if joins {
            self.insts.insert(if before { 0 } else { self.insts.len() }, id);
        }
        joins
    }

    /// Appends the group to `done`, as one instruction if that gains anything.
    fn finish(self, b: &mut Builder, uses: &UseCounts, done: &mut Vec<InstId>) {
        let cycles = self.bytes / 32 * self.insts.len();
        if Split::threads_for(b.target, cycles) == 1 && (self.insts.len() == 1 || self.bytes <= CACHED_BYTES) {
            return done.extend(self.insts);
        }
        let ir = &b.ir;
        let insts = || self.insts.iter().map(|&id| &ir[id]);
        let read = || insts().flat_map(|inst| inst.inputs.iter().copied());
        let made: HashSet<Val> = insts().flat_map(|inst| inst.outputs.iter().copied()).collect();
        let inputs: Vals = read().filter(|&input| !made.contains(&ir.base(input))).collect();
        let escapes = |value: &Val| uses.of(*value) > read().filter(|&x| ir.base(x) == *value).count();
        let (mut outputs, temporaries): (Vec<Val>, Vec<Val>) =
            insts().flat_map(|inst| inst.outputs.iter().copied()).partition(escapes);
        outputs.cold_sort();
        let rows = |&value: &Val| {
            let (base, offset) = ir.source(value);
            let offset = offset.known()? as isize;
            let find = |list: &[Val], value: Val| list.iter().position(|&other| other == value);
            let (storage, offset) = match (find(&temporaries, base), find(&outputs, base)) {
                (Some(index), _) => (Storage::Temporary(index), offset),
                (_, Some(index)) => (Storage::Operand(inputs.len() + index), offset),
                _ => (Storage::Operand(find(&inputs, value)?), 0),
            };
            Some(RowView { storage, offset, dtype: ir.dtype(value), layout: self.by_rows(ir, value)? })
        };
        let stage = |inst: &Inst| {
            let op = match &inst.op {
                Op::Prim(Prim::Map(func)) => {
                    StageOp::Map(Expr::of(*func, inst.inputs.len(), ir.dtype(inst.outputs[0])))
                }
                Op::Prim(Prim::Fused(expr)) => StageOp::Map(Expr::clone(expr)),
                Op::Prim(Prim::Reduce(reducer)) => StageOp::Reduce(*reducer),
                Op::Prim(Prim::Copy) => StageOp::Copy,
                _ => return None,
            };
            let [inputs, outputs] =
                [&inst.inputs, &inst.outputs].map(|values| values.iter().map(rows).collect::<Option<_>>());
            Some(Stage { op, inputs: inputs?, outputs: outputs? })
        };
        let Some(stages) = insts().map(stage).collect() else { return done.extend(self.insts) };
        let row_bytes = |&value: &Val| self.row_len(ir, value).unwrap_or(0) * ir.dtype(value).size();
        let temporaries = temporaries.iter().map(row_bytes).collect();
        let Some(row_len) = outputs.first().and_then(|&first| self.row_len(ir, first)) else {
            return done.extend(self.insts);
        };
        let cycles = cycles.div_ceil(self.rows.estimate() as usize);
        let op = Op::Prim(Prim::RowTiled(Box::new(RowTiled { row_len, stages, temporaries, cycles })));
        let origin = insts().flat_map(|inst| inst.origin.iter().cloned()).collect();
        let id = InstId(b.insts.len() as u32);
        outputs.iter().for_each(|&output| b.ir[output].def = Def::Output(id));
        b.ir.insts.push(Inst { op, inputs, outputs: outputs.into(), origin });
        done.push(id);
    }
}
