//! Scan inputs: values that depend on the trip's number but not on the carried state. Each is a row of a table that is
//! made before the loop, so a hundred small products become one large one.

use super::Rewriter;
use super::count::Counter;
use base::error::Result;
use base::limits;
use base::tensor::{DType, Shape};
use ir::{BlockId, Op, Prim, Ty, Val, Vals};
use kernels::{Func, Indexing, Padding};

/// The most elements of a table that elementwise work makes from smaller inputs, and of any other.
const MOST_SPREAD: usize = 1 << 18;
const MOST_ELEMENTS: usize = 1 << 23;

pub struct Counted {
    trips: usize,
    /// The trip's number.
    number: Val,
    /// The depth of its test: values above it do not change during the loop.
    depth: usize,
    /// Where its tables are made.
    outer: BlockId,
}

/// Says that a value that is no view is a row of `table`, `[trips, len]`, in the loop at `level`.
#[derive(Clone, Copy)]
pub struct ScanInput {
    level: usize,
    table: Val,
}

/// What a piece of a matrix product's left side depends on.
#[derive(Clone, Copy, PartialEq)]
enum Varies {
    /// At most on the trip's number.
    Ahead,
    /// On the state, but only in which row of a constant it is.
    ByRow,
    Freely,
}

impl Rewriter<'_> {
    pub(super) fn enter(&mut self, trips: usize, test: BlockId, outer: BlockId) -> Result<()> {
        let number = self.b.param(test, Ty::tensor(DType::I32, &[]));
        let table = self.b.array(&[trips, 1], &(0..trips as i32).collect::<Vec<_>>())?;
        self.scan_inputs.insert(number, ScanInput { level: self.loops.len(), table });
        self.loops.push(Counted { trips, number, depth: self.b[test].depth, outer });
        Ok(())
    }

    /// The value of a counter of the innermost loop.
    pub(super) fn counter(&mut self, counter: &Counter, ty: &Ty) -> Result<Val> {
        let Ty::Tensor(dtype, shape) = ty else { unreachable!("a counter is a tensor") };
        let level = self.loops.len() - 1;
        let Counted { trips, number, .. } = self.loops[level];
        if (counter.start, counter.step, *dtype) == (0, 1, DType::I32) {
            return self.b.reshape(number, shape);
        }
        let values: Vec<i64> = (0..trips as i64).map(|trip| counter.start + counter.step * trip).collect();
        let table = self.b.integers(*dtype, &[trips, 1], &values)?;
        self.current(level, table, shape)
    }

    /// This trip's row of a table whose rows are dense.
    fn current(&mut self, level: usize, table: Val, shape: &[usize]) -> Result<Val> {
        let row = self.b.span(table, self.loops[level].number)?;
        self.scan_inputs.insert(row, ScanInput { level, table });
        self.b.reshape(row, shape)
    }

    /// The innermost loop of which an input is a scan input, if no input changes otherwise during that loop.
    fn level(&self, inputs: &[Val]) -> Option<usize> {
        let level_of = |input: Val| {
            let base = self.b.base(input);
            self.scan_inputs.get(&base).filter(|_| self.b.dtype(base) == self.b.dtype(input)).map(|scan| scan.level)
        };
        let level = inputs.iter().filter_map(|&input| level_of(input)).max()?;
        let depth = self.loops[level].depth;
        inputs.iter().all(|&input| level_of(input) == Some(level) || self.b.depth(input) < depth).then_some(level)
    }

    /// The value on all trips, along a new first axis.
    fn stacked(&mut self, level: usize, value: Val) -> Result<Val> {
        let trips = self.loops[level].trips;
        let (base, offset) = self.b.source(value);
        let layout = self.b.layout(value);
        let (from, offset, stride) = match self.scan_inputs.get(&base).filter(|scan| scan.level == level) {
            Some(scan) => (scan.table, offset, self.b.layout(scan.table).strides[0]),
            None => (value, 0, 0),
        };
        self.b.view(from, offset, std::iter::once((trips, stride)).chain(layout.axes()).collect())
    }

    /// Does `work` before the loop on the stacked inputs, and gives this trip's part of its result.
    fn hoist_batched(
        &mut self,
        level: usize,
        inputs: &[Val],
        shape: &[usize],
        work: impl FnOnce(&mut Self, &[Val]) -> Result<Val>,
    ) -> Result<Val> {
        let inner = std::mem::replace(&mut self.b.block, self.loops[level].outer);
        let stacked = inputs.iter().map(|&input| self.stacked(level, input)).collect::<Result<Vals>>();
        let table = stacked.and_then(|stacked| work(self, &stacked)).and_then(|all| {
            let table = self.b.reshape(all, &[self.loops[level].trips, shape.iter().product()])?;
            if self.b.layout(table).strides[1] == 1 { Ok(table) } else { self.b.copy(table) }
        });
        self.b.block = inner;
        self.current(level, table?, shape)
    }

    pub(super) fn prim(&mut self, prim: &Prim, inputs: &[Val], ty: &Ty) -> Result<Val> {
        let Ty::Tensor(dtype, shape) = ty else { unreachable!("a primitive makes a tensor") };
        let len: usize = shape.iter().product();
        let level = self.level(inputs).filter(|&level| {
            let total = self.loops[level].trips * len;
            let is_large = |&input: &Val| self.b.len(self.b.base(input)) >= len;
            let follows = inputs.iter().any(|input| self.level(&[*input]) == Some(level) && is_large(input));
            let most = if follows { MOST_ELEMENTS } else { MOST_SPREAD };
            total <= most && shape.len() < limits::RANK && !prim.can_fail(self.b, inputs)
        });
        let Some(level) = level else { return self.plain(prim, inputs, *dtype, shape) };
        let all: Shape = std::iter::once(self.loops[level].trips).chain(shape.iter().copied()).collect();
        match *prim {
            Prim::Map(_) | Prim::Copy => {
                self.hoist_batched(level, inputs, shape, |this, inputs| this.plain(prim, inputs, *dtype, &all))
            }
            Prim::Concat(axis) => {
                self.hoist_batched(level, inputs, shape, |this, inputs| this.b.concat(inputs, axis + 1))
            }
            Prim::Pad(padding) if inputs[1..].iter().all(|&fill| self.level(&[fill]) != Some(level)) => {
                let all_trips = Prim::Pad(Padding { axis: padding.axis + 1, ..padding });
                self.hoist_batched(level, &inputs[..1], shape, |this, x| {
                    this.plain(&all_trips, &[x, &inputs[1..]].concat(), *dtype, &all)
                })
            }
            Prim::Gather(indexing) => {
                let all_trips = Prim::Gather(Indexing { axis: indexing.axis + 1, ..indexing });
                self.hoist_batched(level, inputs, shape, |this, inputs| this.plain(&all_trips, inputs, *dtype, &all))
            }
            Prim::Reduce(reducer) => {
                self.hoist_batched(level, inputs, shape, |this, inputs| this.b.reduce(reducer, inputs[0], &[2], false))
            }
            _ => self.plain(prim, inputs, *dtype, shape),
        }
    }

    /// A row whose index rises or falls evenly with the trips is a scan input with nothing to compute.
    pub(super) fn row(&mut self, table: Val, index: Val, ty: &Ty) -> Result<Val> {
        let Ty::Tensor(_, shape) = ty else { unreachable!("a row is a tensor") };
        let layout = self.b.layout(table);
        if shape[0] > 0
            && let Some(level) = self.level(&[table, index]).filter(|_| self.level(&[table]).is_none())
        {
            let indices = self.stacked(level, index)?;
            let indices = if self.b.is_const(indices) { self.b.ints(indices)? } else { Vec::new() };
            let step = if let [first, second, ..] = indices[..] { second.wrapping_sub(first) } else { 0 };
            let inside = indices.iter().all(|&index| (0..layout.shape[0] as i64).contains(&index));
            if !indices.is_empty() && inside && indices.windows(2).all(|pair| pair[1] - pair[0] == step) {
                let rows = [(indices.len(), layout.strides[0] * step as isize), (shape[0], 1)].into_iter().collect();
                let rows = self.b.view(table, indices[0] as isize * layout.strides[0], rows)?;
                return self.current(level, rows, shape);
            }
        }
        self.b.span(table, index)
    }

    pub(super) fn matmul(&mut self, x: Val, weights: Val) -> Result<Val> {
        let shape = [self.b.dims(x)[0], self.b.dims(weights)[1]];
        if let Some(level) =
            self.level(&[x, weights]).filter(|&level| self.loops[level].trips * shape[0] * shape[1] <= MOST_ELEMENTS)
        {
            if self.level(&[weights]) != Some(level) {
                return self.hoist_batched(level, &[x], &shape, |this, x| this.b.matmul(x[0], weights));
            }
            if self.level(&[x]) != Some(level) {
                return self.hoist_batched(level, &[weights], &shape, |this, weights| {
                    let rows = this.b.transpose(weights[0], &[0, 2, 1])?;
                    let columns = this.b.transpose(x, &[1, 0])?;
                    let product = this.b.matmul(rows, columns)?;
                    this.b.transpose(product, &[0, 2, 1])
                });
            }
        }
        if let Some((table, index)) = self.looked_up(x, weights) {
            let products = self.b.matmul(table, weights)?;
            let row = self.b.row(products, index)?;
            return self.b.reshape(row, &shape);
        }
        match self.split_product(x, weights)? {
            Some(sum) => Ok(sum),
            None => self.b.matmul(x, weights),
        }
    }

    /// The constant table and the index of which `x` is a row, if multiplying all rows beforehand costs little memory.
    fn looked_up(&mut self, x: Val, weights: Val) -> Option<(Val, Val)> {
        let inst = self.b.producer(self.b.whole(x)?).filter(|inst| matches!(inst.op, Op::Row))?;
        let table = inst.inputs[0];
        let index = inst.inputs[1];
        let k = self.b.len(x);
        let rows = self.b.dims(table)[0];
        if !(self.b.is_worth_tabulating(table, weights) && self.b.len(table) == rows * k && self.b.is_dense(table)) {
            return None;
        }
        Some((self.b.reshape(table, &[rows, k]).ok()?, index))
    }

    /// `concat(x, h) @ w` as `x @ w1 + h @ w2`, if that lets a part leave the loop.
    fn split_product(&mut self, joined: Val, weights: Val) -> Result<Option<Val>> {
        let Some((Prim::Concat(1), pieces)) = self.b.prim(joined) else { return Ok(None) };
        if !self.b.is_loop_invariant(weights) || self.b.is_loop_invariant(joined) {
            return Ok(None);
        }
        let mut parts: Vec<(Varies, usize, Vals)> = Vec::new();
        let mut start = 0;
        for piece in Vals::from_slice(pieces) {
            let rows = self.b.slice(weights, 0, start, self.b.dims(piece)[1])?;
            let varies = if self.level(&[piece, weights]).is_some() || self.b.is_loop_invariant(piece) {
                Varies::Ahead
            } else if self.looked_up(piece, rows).is_some() {
                Varies::ByRow
            } else {
                Varies::Freely
            };
            match parts.last_mut().filter(|part| part.0 == varies && varies == Varies::Freely) {
                Some(part) => part.2.push(piece),
                None => parts.push((varies, start, Vals::from_slice(&[piece]))),
            }
            start += self.b.dims(piece)[1];
        }
        if parts.len() == 1 {
            return Ok(None);
        }
        parts.sort_by_key(|part| part.0 as u8);
        let mut sum = None;
        for (_, start, pieces) in parts {
            let x = self.b.concat(&pieces, 1)?;
            let rows = self.b.slice(weights, 0, start, self.b.dims(x)[1])?;
            let product = self.matmul(x, rows)?;
            let ty = self.b.ty(product).clone();
            sum = Some(match sum {
                Some(sum) => self.prim(&Prim::Map(Func::Add), &[product, sum], &ty)?,
                None => product,
            });
        }
        Ok(sum)
    }
}
