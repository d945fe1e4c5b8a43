//! Moves work on the rows that were looked up in a constant table, such as embeddings, to the table itself.

use super::{Builder, Contraction, Inst, Op, Prim, Size, SymbolicLayout, Ty, Val, Vals};
use base::error::Result;
use base::tensor::{DType, Extent};

/// The most elements of a table of products: with more, its rows would seldom be in a cache.
const MOST_ELEMENTS: usize = 1 << 20;

/// From this inner size on, fetching a product's row from the last cache is quicker than computing it.
const LEAST_SAVED: usize = 32;

/// All the rows of a gather from a constant matrix, in some order.
struct GatheredRows {
    gather: Inst,
    /// The first row and the axes before the last, counted in rows.
    first: Size,
    order: SymbolicLayout,
}

impl Builder {
    /// Whether to multiply all the rows of a constant table by constant weights, though a run needs only some.
    pub fn is_worth_tabulating(&self, table: Val, weights: Val) -> bool {
        if !self.is_const(table) || !self.is_const(weights) {
            return false;
        }
        let &[k, n] = self.dims(weights) else { return false };
        let rows = self.dims(table)[0];
        let fits = self.len(table) == rows * k && rows.saturating_mul(n) <= MOST_ELEMENTS;
        fits && (n <= 2 * k || k >= LEAST_SAVED)
    }

    /// Whether the instruction gives whole rows of a constant matrix, and nothing else. It would do so for a matrix of
    /// any width.
    fn gathers_rows(&self, inst: &Inst) -> bool {
        let (Op::Prim(Prim::Gather(indexing)), &[table, indices]) = (&inst.op, &inst.inputs[..]) else { return false };
        let by_row = indexing.axis == 0 && matches!(self.axes(indices), [_, Size::ONE, Size::ONE]);
        by_row
            && indexing.mode.can_fail()
            && self.is_const(table)
            && self.size(table, 1) == self.size(inst.outputs[0], 1)
    }

    fn gathered_rows(&self, x: Val) -> Option<GatheredRows> {
        let width = *self.axes(x).last()?;
        let x = if let Some((Prim::Copy, &[copied])) = self.prim(self.whole(x).unwrap_or(x)) { copied } else { x };
        let (base, offset) = self.source(x);
        let gather = self.producer(base).filter(|inst| self.gathers_rows(inst))?;
        let mut order = self.strided(x);
        let last_axis = order.shape.pop().zip(order.strides.pop());
        let has_rows = last_axis == Some((width, Size::ONE)) && self.size(base, 1) == width;
        let is_whole = self.count(x) == self.count(base) && self.dtype(x) == self.dtype(base);
        order.strides = order.strides.iter().map(|stride| stride.exact_div(width)).collect::<Option<_>>()?;
        let first = offset.exact_div(width)?;
        (has_rows && is_whole).then(|| GatheredRows { gather: gather.clone(), first, order })
    }

    /// The constant's last axis, if it depends on no other.
    fn same_for_each_row(&mut self, constant: Val) -> Option<Result<Val>> {
        let layout = self.strided(constant);
        let mut axes = layout.axes();
        let last = axes.next_back()?;
        axes.all(|(size, stride)| size == Size::ONE || stride == Size::ZERO)
            .then(|| self.view(constant, 0, [last].into_iter().collect()))
    }

    /// The result of `prim` as a look-up in another table, if it can be one.
    pub(super) fn tabulated(
        &mut self,
        prim: &Prim,
        inputs: &[Val],
        dtype: DType,
        shape: &[Size],
    ) -> Result<Option<Val>> {
        let mut varying = inputs.iter().copied().filter(|&input| !self.reads_const(input));
        let (Some(x), None) = (varying.next(), varying.next()) else { return Ok(None) };
        if !self.optimise || !dtype.is_float() {
            return Ok(None);
        }
        let Some(GatheredRows { gather, first, order }) = self.gathered_rows(x) else { return Ok(None) };
        let table = gather.inputs[0];
        let table = match *prim {
            Prim::Contract(Contraction::MatMul { .. }, None)
                if inputs.len() == 2 && x == inputs[0] && self.is_worth_tabulating(table, self.unpacked(inputs[1])) =>
            {
                self.matmul(table, self.unpacked(inputs[1]))?
            }
            // A table that was worked out is replaced, whereas the user's own would be doubled.
            Prim::Map(func) if self.prim(self.base(table)).is_some() && self.dtype(table) == dtype => {
                let operand = |&input: &Val| if input == x { Some(Ok(table)) } else { self.same_for_each_row(input) };
                let Some(operands) = inputs.iter().map(operand).collect::<Option<Result<Vals>>>() else {
                    return Ok(None);
                };
                self.map(func, &operands?)?
            }
            _ => return Ok(None),
        };
        let table = self.dense(table)?;
        let width = self.size(table, 1);
        let ty = Ty::tensor(dtype, &[order.len(), width]);
        // It goes where the first look-up is, and a bad index is still that node's error.
        let origin = gather.origin.iter().chain(&self.origin).cloned().collect();
        let origin = std::mem::replace(&mut self.origin, origin);
        let rows = self.push(self[gather.outputs[0]].block, gather.op, &[table, gather.inputs[1]], &[ty]);
        self.origin = origin;
        let layout = order.axes().map(|(size, stride)| (size, stride * width)).chain([(width, Size::ONE)]).collect();
        let result = self.view(rows?[0], first * width, layout)?;
        self.reshape(result, shape).map(Some)
    }
}
