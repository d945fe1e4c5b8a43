//! Scan inputs: values that depend on the trip's number but not on the carried state. Each is a row of a table that is
//! made before the loop, so a hundred small products become one large one.

use super::Rewriter;
use super::count::Counter;
use base::error::Result;
use base::limits;
use base::sort::ColdSort;
use base::tensor::DType;
use ir::{BlockId, Op, Prim, Size, Sizes, Ty, Val, Vals, product};
use kernels::{Func, Indexing, Padding};

/// The most elements of a table that elementwise work makes from smaller inputs, and of any other.
const MOST_SPREAD: usize = 1 << 18;
const MOST_ELEMENTS: usize = 1 << 23;

pub struct Counted {
    trips: Size,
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
    /// For an integer that changes evenly, where the trips vary and so the table is no constant.
    line: Option<Line>,
}

/// A first value, and what each trip adds.
type Line = (Size, i64);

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
    pub(super) fn enter(&mut self, trips: Size, test: BlockId, outer: BlockId) -> Result<()> {
        let number = self.b.param(test, Ty::tensor(DType::I32, &[]));
        self.loops.push(Counted { trips, number, depth: self.b[test].depth, outer });
        let level = self.loops.len() - 1;
        let line = (Size::ZERO, 1);
        let table = self.tabulate(level, DType::I32, line)?;
        self.scan_inputs.insert(number, ScanInput { level, table, line: Some(line) });
        Ok(())
    }

    /// The values of a line on all trips, as a column.
    fn tabulate(&mut self, level: usize, dtype: DType, (start, step): Line) -> Result<Val> {
        let Counted { trips, outer, .. } = self.loops[level];
        let inner = std::mem::replace(&mut self.b.block, outer);
        let table = self.b.iota(DType::I64, trips).and_then(|numbers| {
            let b = &mut *self.b;
            let start = b.sized_scalar(DType::I64, start)?;
            let moved = b.with(Func::Mul, numbers, step as f64)?;
            let values = b.add(moved, start)?;
            let values = b.cast(values, dtype)?;
            b.reshape(values, &[trips, Size::ONE])
        });
        self.b.block = inner;
        table
    }

    /// The value of a counter of the innermost loop.
    pub(super) fn counter(&mut self, counter: &Counter, ty: &Ty) -> Result<Val> {
        let Ty::Tensor(dtype, shape) = ty else { unreachable!("a counter is a tensor") };
        self.along(self.loops.len() - 1, (counter.start, counter.step), *dtype, shape)
    }

    /// This trip's value of a line.
    fn along(&mut self, level: usize, line: Line, dtype: DType, shape: &[Size]) -> Result<Val> {
        if (line, dtype) == ((Size::ZERO, 1), DType::I32) {
            return self.b.reshape(self.loops[level].number, shape);
        }
        let table = self.tabulate(level, dtype, line)?;
        let value = self.current(level, table, shape)?;
        self.scan_inputs.entry(self.b.base(value)).and_modify(|scan| scan.line = Some(line));
        Ok(value)
    }

    /// This trip's row of a table whose rows are dense.
    fn current(&mut self, level: usize, table: Val, shape: &[Size]) -> Result<Val> {
        let row = self.b.span(table, self.loops[level].number)?;
        self.scan_inputs.entry(row).or_insert(ScanInput { level, table, line: None });
        self.b.reshape(row, shape)
    }

    /// The line that an integer follows in the loop at `level`, if it does.
    fn line(&mut self, level: usize, value: Val) -> Result<Option<Line>> {
        if !matches!(self.b.dtype(value), DType::I32 | DType::I64) || !self.b.is_single(value) {
            return Ok(None);
        }
        match self.scan_inputs.get(&self.b.base(value)) {
            Some(scan) if self.b.is_const(scan.table) && scan.line.is_none() && scan.level == level => {
                let all = self.stacked(level, value)?;
                let values = self.b.ints(all)?;
                let step = if let [first, second, ..] = values[..] { second.wrapping_sub(first) } else { 0 };
                let is_even = values.windows(2).all(|pair| pair[1].wrapping_sub(pair[0]) == step);
                Ok(values.first().filter(|_| is_even).map(|&first| (first.into(), step)))
            }
            Some(scan) => Ok(scan.line.filter(|_| scan.level == level)),
            None => Ok(self.small_integer(value)?.map(|size| (size, 0))),
        }
    }

    /// The least and the greatest value of a line, if there are any trips.
    fn ends(&self, level: usize, (start, step): Line) -> [Size; 2] {
        let last = start + (self.loops[level].trips - 1) * step;
        if step < 0 { [last, start] } else { [start, last] }
    }

    /// The result of arithmetic on counters, where the trips vary and so no table of constants shows its line.
    fn follow(&mut self, func: Func, inputs: &[Val], dtype: DType, shape: &[Size]) -> Result<Option<Val>> {
        if let (Func::Select, Some(truth)) = (func, self.b.splat(inputs[0])) {
            return Ok(Some(inputs[if truth == 0.0 { 2 } else { 1 }]));
        }
        let Some(level) = self.level(inputs).filter(|&level| !self.loops[level].trips.is_known()) else {
            return Ok(None);
        };
        let lines = inputs.iter().map(|&input| self.line(level, input)).collect::<Result<Option<Vec<Line>>>>()?;
        let line = match (func, lines.as_deref()) {
            (Func::Cast, Some(&[line])) => line,
            (Func::Add, Some(&[x, y])) => (x.0 + y.0, x.1 + y.1),
            (Func::Sub | Func::Less, Some(&[x, y])) => (x.0 - y.0, x.1 - y.1),
            _ => return Ok(None),
        };
        let [low, high] = self.ends(level, line);
        if func == Func::Less {
            let truth = [(high.below(0), 1.0), (low.at_least(0), 0.0)]
                .into_iter()
                .find(|(condition, _)| condition.is_certain());
            return truth.map(|(_, truth)| self.b.full(DType::Bool, shape, truth)).transpose();
        }
        let fits = matches!(dtype, DType::I32 | DType::I64)
            && low.at_least(i32::MIN).holds()
            && high.at_most(i32::MAX).holds();
        fits.then(|| self.along(level, line, dtype, shape)).transpose()
    }

    /// The innermost loop of which an input is a scan input, if no input changes otherwise during that loop.
    fn level(&self, inputs: &[Val]) -> Option<usize> {
        let level_of = |input: Val| {
            let base = self.b.base(input);
            self.scan_inputs.get(&base).filter(|_| self.b.dtype(base) == self.b.dtype(input)).map(|scan| scan.level)
        };
        let level = inputs.iter().filter_map(|&input| level_of(input)).max()?;
        if inputs.iter().any(|&input| self.b.is_measured(input)) {
            return None;
        }
        let depth = self.loops[level].depth;
        inputs.iter().all(|&input| level_of(input) == Some(level) || self.b.depth(input) < depth).then_some(level)
    }

    /// The value on all trips, along a new first axis.
    fn stacked(&mut self, level: usize, value: Val) -> Result<Val> {
        let trips = self.loops[level].trips;
        let (base, offset) = self.b.source(value);
        let layout = self.b.strided(value);
        let (from, offset, stride) = match self.scan_inputs.get(&base).filter(|scan| scan.level == level) {
            Some(scan) => (scan.table, offset, self.b.strided(scan.table).strides[0]),
            None => (value, Size::ZERO, Size::ZERO),
        };
        self.b.view(from, offset, std::iter::once((trips, stride)).chain(layout.axes()).collect())
    }

    /// Does `work` before the loop on the stacked inputs, and gives this trip's part of its result.
    fn hoist_batched(
        &mut self,
        level: usize,
        inputs: &[Val],
        shape: &[Size],
        work: impl FnOnce(&mut Self, &[Val]) -> Result<Val>,
    ) -> Result<Val> {
        let inner = std::mem::replace(&mut self.b.block, self.loops[level].outer);
        let stacked = inputs.iter().map(|&input| self.stacked(level, input)).collect::<Result<Vals>>();
        let table = stacked.and_then(|stacked| work(self, &stacked)).and_then(|all| {
            let table = self.b.reshape(all, &[self.loops[level].trips, product(shape)])?;
            if self.b.strided(table).strides[1] == Size::ONE { Ok(table) } else { self.b.copy(table) }
        });
        self.b.block = inner;
        self.current(level, table?, shape)
    }

    pub(super) fn prim(&mut self, prim: &Prim, inputs: &[Val], ty: &Ty) -> Result<Val> {
        let Ty::Tensor(dtype, shape) = ty else { unreachable!("a primitive makes a tensor") };
        if let Prim::Map(func) = *prim
            && self.b.has_symbols
            && let Some(followed) = self.follow(func, inputs, *dtype, shape)?
        {
            return Ok(followed);
        }
        let len = product(shape);
        let level = self.level(inputs).filter(|&level| {
            let total = self.loops[level].trips * len;
            let is_large = |&input: &Val| self.b.count(self.b.base(input)).estimate() >= len.estimate();
            let follows = inputs.iter().any(|input| self.level(&[*input]) == Some(level) && is_large(input));
            let most = if follows { MOST_ELEMENTS } else { MOST_SPREAD };
            shape.len() < limits::RANK
                && !prim.can_fail(self.b, inputs)
                && self.b.at_once(total).at_most(most).decide() == Some(true)
        });
        let Some(level) = level else { return self.b.add_again(prim, inputs, *dtype, shape) };
        let all: Sizes = std::iter::once(self.loops[level].trips).chain(shape.iter().copied()).collect();
        match *prim {
            Prim::Map(_) | Prim::Copy => {
                self.hoist_batched(level, inputs, shape, |this, inputs| this.b.add_again(prim, inputs, *dtype, &all))
            }
            Prim::Concat(axis) => {
                self.hoist_batched(level, inputs, shape, |this, inputs| this.b.concat(inputs, axis + 1))
            }
            Prim::Pad(padding) if inputs[1..].iter().all(|&fill| self.level(&[fill]) != Some(level)) => {
                let all_trips = Prim::Pad(Padding { axis: padding.axis + 1, ..padding });
                self.hoist_batched(level, &inputs[..1], shape, |this, x| {
                    this.b.add_again(&all_trips, &[x, &inputs[1..]].concat(), *dtype, &all)
                })
            }
            Prim::Gather(indexing) => {
                let all_trips = Prim::Gather(Indexing { axis: indexing.axis + 1, ..indexing });
                self.hoist_batched(level, inputs, shape, |this, inputs| {
                    this.b.add_again(&all_trips, inputs, *dtype, &all)
                })
            }
            Prim::Reduce(reducer) => {
                self.hoist_batched(level, inputs, shape, |this, inputs| this.b.reduce(reducer, inputs[0], &[2], false))
            }
            _ => self.b.add_again(prim, inputs, *dtype, shape),
        }
    }

    /// A row whose index rises or falls evenly with the trips is a scan input with nothing to compute.
    pub(super) fn row(&mut self, table: Val, index: Val, ty: &Ty) -> Result<Val> {
        let Ty::Tensor(_, shape) = ty else { unreachable!("a row is a tensor") };
        let layout = self.b.strided(table);
        if shape[0] != Size::ZERO
            && let Some(level) = self.level(&[table, index]).filter(|_| self.level(&[table]).is_none())
            && let Some((first, step)) = self.line(level, index)?
        {
            let [low, high] = self.ends(level, (first, step));
            if low.at_least(0).holds() && high.below(layout.shape[0]).holds() {
                let rows =
                    [(self.loops[level].trips, layout.strides[0] * step), (shape[0], Size::ONE)].into_iter().collect();
                let rows = self.b.view(table, first * layout.strides[0], rows)?;
                return self.current(level, rows, shape);
            }
        }
        self.b.span(table, index)
    }

    /// The number of the innermost loop's trip if an index is equal to that, and otherwise the index.
    pub(super) fn plain_index(&mut self, index: Val) -> Result<Val> {
        let Some(level) = self.loops.len().checked_sub(1) else { return Ok(index) };
        Ok(if self.line(level, index)? == Some((Size::ZERO, 1)) { self.loops[level].number } else { index })
    }

    pub(super) fn matmul(&mut self, x: Val, weights: Val) -> Result<Val> {
        let shape = [self.b.size(x, 0), self.b.size(weights, 1)];
        if let Some(level) = self
            .level(&[x, weights])
            .filter(|&level| self.b.at_once(self.loops[level].trips * product(&shape)).at_most(MOST_ELEMENTS).holds())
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
        let k = self.b.count(x);
        let rows = self.b.size(table, 0);
        if !(self.b.is_worth_tabulating(table, weights) && self.b.count(table) == rows * k && self.b.is_dense(table)) {
            return None;
        }
        Some((self.b.reshape(table, &[rows, k]).ok()?, index))
    }

    /// `concat(x, h) @ w` as `x @ w1 + h @ w2`, if that lets a part leave the loop.
    fn split_product(&mut self, joined: Val, weights: Val) -> Result<Option<Val>> {
        let Some((Prim::Concat(1), pieces)) = self.b.prim(joined) else { return Ok(None) };
        if !self.b.is_loop_invariant(weights) || self.b.is_loop_invariant(joined) || self.b.is_measured(joined) {
            return Ok(None);
        }
        let mut parts: Vec<(Varies, Size, Vals)> = Vec::new();
        let mut start = Size::ZERO;
        for piece in Vals::from_slice(pieces) {
            let rows = self.b.slice(weights, 0, start, self.b.size(piece, 1))?;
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
            start = start + self.b.size(piece, 1);
        }
        if parts.len() == 1 {
            return Ok(None);
        }
        parts.cold_sort_by_key(|part| part.0 as u8);
        let mut sum = None;
        for (_, start, pieces) in parts {
            let x = self.b.concat(&pieces, 1)?;
            let rows = self.b.slice(weights, 0, start, self.b.size(x, 1))?;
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
