//! Moving elements about: views, which cost nothing, and the copies that cannot be views.

use super::{BlockId, Builder, Def, InstId, Op, Prim, Ty, Val, Vals};
use base::error::{Result, ensure};
use base::tensor::{DType, Dims, Layout, Shape, Tensor, byte_size};
use runtime::in_range;

impl Builder {
    /// Any strided view. `offset` counts from the first element of `x`, and the strides are those of the memory under
    /// `x`, as [`Ir::layout`](super::Ir::layout) gives them: call [`Builder::dense`] first for row-major ones.
    pub fn view(&mut self, x: Val, offset: isize, layout: Layout) -> Result<Val> {
        let (base, start) = self.source(x);
        self.view_as(base, start + offset, self.dtype(x), layout)
    }

    /// A view of the bytes of `base`, which is no view, as elements of `dtype`.
    pub fn view_as(&mut self, base: Val, offset: isize, dtype: DType, mut layout: Layout) -> Result<Val> {
        ensure!(dtype.size() > 0, Unsupported, "computing with {dtype} is not supported");
        if byte_size(dtype, &layout.shape)? == 0 {
            return Ok(self.constant(Tensor::zeros(dtype, &layout.shape)?));
        }
        let (low, high) = layout.reach();
        let inside = offset + low >= 0 && (offset + high + 1) as usize * dtype.size() <= self.bytes(base);
        ensure!(inside, Internal, "a view reaches outside its tensor");
        let dense = Layout::dense(&layout.shape);
        for axis in (0..dense.shape.len()).filter(|&axis| dense.shape[axis] == 1) {
            layout.strides[axis] = dense.strides[axis];
        }
        if dtype == self.dtype(base) {
            if layout == dense && *layout.shape == *self.dims(base) {
                return Ok(base);
            }
            if let Some((piece, start)) = self.piece_holding(base, offset + low, offset + high) {
                return self.view(piece, offset - start, layout);
            }
            if let Some(fill) = self.fill_holding(base, offset + low, offset + high) {
                return self.broadcast(fill, &layout.shape);
            }
        }
        let key = (base, offset, dtype, layout);
        if let Some(&known) = self.views.get(&key) {
            return Ok(known);
        }
        let def = Def::View { base, offset, strides: key.3.strides.clone() };
        let value = self.new_value(Ty::tensor(dtype, &key.3.shape), def, self[base].block);
        self.views.insert(key, value);
        Ok(value)
    }

    /// The dense piece of a concatenation or a padding that holds a range of its elements, and where that piece starts.
    /// It is how the constant parts of a partly constant index or shape stay known.
    fn piece_holding(&self, whole: Val, low: isize, high: isize) -> Option<(Val, isize)> {
        const MOST_SEARCHED: usize = 64;
        let (axis, margin, pieces) = match self.prim(whole)? {
            (&Prim::Concat(axis), pieces) => (axis, 0, pieces),
            (Prim::Pad(padding), inputs) => (padding.axis, padding.before, &inputs[..1]),
            _ => return None,
        };
        let mut end = margin as isize * self.layout(whole).strides[axis];
        let piece = pieces.iter().take(MOST_SEARCHED).find(|&&piece| {
            end += self.len(piece) as isize;
            end > low
        })?;
        let adjacent = self.dims(whole)[..axis].iter().all(|&size| size == 1);
        let start = end - self.len(*piece) as isize;
        (adjacent && start <= low && high < end && self.is_dense(*piece)).then_some((*piece, start))
    }

    /// The scalar that fills a padded tensor's margins, if a range of its elements lies before or after all the others.
    fn fill_holding(&self, padded: Val, low: isize, high: isize) -> Option<Val> {
        let (Prim::Pad(padding), &[_, fill]) = self.prim(padded)? else { return None };
        let stride = self.layout(padded).strides[padding.axis];
        let first = padding.before as isize * stride;
        let end = self.len(padded) as isize - padding.after as isize * stride;
        (high < first || low >= end).then_some(fill)
    }

    /// The same elements in row-major order with no gaps. Objects pass through.
    pub fn dense(&mut self, x: Val) -> Result<Val> {
        if self.is_dense(x) { Ok(x) } else { self.copy(x) }
    }

    /// The same elements in memory of their own.
    pub fn copy(&mut self, x: Val) -> Result<Val> {
        self.emit_prim(Prim::Copy, &[x], self.dtype(x), &self.shape(x))
    }

    pub fn reshape(&mut self, x: Val, shape: &[usize]) -> Result<Val> {
        byte_size(self.dtype(x), shape)?;
        let fits = shape.iter().product::<usize>() == self.len(x);
        ensure!(fits, Shape, "cannot reshape {} values to {}", self.len(x), Dims(shape));
        if self.dims(x) == shape {
            return Ok(x);
        }
        match self.layout(x).reshaped(shape) {
            Some(layout) => self.view(x, 0, layout),
            None => {
                let copy = self.copy(x)?;
                self.view(copy, 0, Layout::dense(shape))
            }
        }
    }

    /// `x` with a new axis of size 1 at `axis`.
    pub fn expand(&mut self, x: Val, axis: usize) -> Result<Val> {
        let mut shape = self.shape(x);
        ensure!(axis <= shape.len(), InvalidArgument, "axis {axis} is out of range for rank {}", shape.len());
        shape.insert(axis, 1);
        self.reshape(x, &shape)
    }

    /// Axis `i` of the result is axis `order[i]` of `x`.
    pub fn transpose(&mut self, x: Val, order: &[usize]) -> Result<Val> {
        let rank = self.rank(x);
        let permutes = order.len() == rank && (0..rank).all(|axis| order.contains(&axis));
        ensure!(permutes, InvalidArgument, "{} is no permutation of {rank} axes", Dims(order));
        let layout = self.layout(x);
        self.view(x, 0, order.iter().map(|&axis| (layout.shape[axis], layout.strides[axis])).collect())
    }

    /// `x` with axis `from` moved to position `to`.
    pub fn move_axis(&mut self, x: Val, from: usize, to: usize) -> Result<Val> {
        let mut order: Shape = (0..self.rank(x)).collect();
        ensure!(from.max(to) < order.len(), Shape, "rank {} has no axis {}", order.len(), from.max(to));
        order.remove(from);
        order.insert(to, from);
        self.transpose(x, &order)
    }

    pub fn broadcast(&mut self, x: Val, shape: &[usize]) -> Result<Val> {
        if self.dims(x) == shape {
            return Ok(x);
        }
        let from = self.layout(x);
        let fits = from.shape.len() <= shape.len()
            && from.shape.iter().rev().zip(shape.iter().rev()).all(|(&size, &to)| size == to || size == 1);
        ensure!(fits, Shape, "{} does not broadcast to {}", Dims(&from.shape), Dims(shape));
        let kept = from.axes().map(|(size, stride)| if size == 1 { 0 } else { stride });
        let strides = std::iter::repeat_n(0, shape.len() - from.shape.len()).chain(kept).collect();
        self.view(x, 0, Layout { shape: shape.into(), strides })
    }

    /// `len` positions along `axis`, from `start`, `step` apart. The step may be negative.
    pub fn stride(&mut self, x: Val, axis: usize, start: usize, len: usize, step: isize) -> Result<Val> {
        let mut layout = self.layout(x);
        ensure!(axis < layout.shape.len(), Shape, "rank {} has no axis {axis}", layout.shape.len());
        let size = layout.shape[axis];
        let stride = layout.strides[axis];
        let last = start as i128 + (len as i128 - 1) * step as i128;
        let inside = if len == 0 { start <= size } else { start < size && (0..size as i128).contains(&last) };
        ensure!(inside, Shape, "{len} positions from {start} are out of range for an axis of size {size}");
        layout.shape[axis] = len;
        layout.strides[axis] = if len > 1 { stride * step } else { stride };
        self.view(x, start as isize * stride, layout)
    }

    /// `len` neighbouring positions along `axis`, from `start`.
    pub fn slice(&mut self, x: Val, axis: usize, start: usize, len: usize) -> Result<Val> {
        self.stride(x, axis, start, len, 1)
    }

    /// One position along `axis`, which is dropped.
    pub fn pick(&mut self, x: Val, axis: usize, position: usize) -> Result<Val> {
        let one = self.slice(x, axis, position, 1)?;
        let mut shape = self.shape(x);
        shape.remove(axis);
        self.reshape(one, &shape)
    }

    /// The same bytes as another dtype and shape.
    pub fn bitcast(&mut self, x: Val, dtype: DType, shape: &[usize]) -> Result<Val> {
        let from = self.dtype(x);
        ensure!(
            from.is_numeric() && dtype.is_numeric(),
            Unsupported,
            "a bitcast from {from} to {dtype} is not supported"
        );
        ensure!(byte_size(dtype, shape)? == self.bytes(x), Shape, "the bytes do not fill {dtype}{}", Dims(shape));
        // Wider elements need an alignment that only fresh memory is sure to have.
        let x = if dtype.size() > self.dtype(x).size() { self.copy(x)? } else { self.dense(x)? };
        let (base, offset) = self.source(x);
        let offset = offset * (self.dtype(x).size() / dtype.size().max(1)) as isize;
        self.view_as(base, offset, dtype, Layout::dense(shape))
    }

    /// The pieces side by side, with the axes in memory as the pieces have them.
    pub fn concat(&mut self, pieces: &[Val], axis: usize) -> Result<Val> {
        self.joined_type(pieces, axis)?;
        let filled: Vals = pieces.iter().copied().filter(|&piece| self.len(piece) > 0).collect();
        if filled.len() > 1 {
            if filled.iter().all(|&piece| self.is_lazily_rounded(piece)) {
                return self.in_single(&filled, |b, pieces| b.concat(pieces, axis));
            }
            if let Some(joined) = self.concat_displaced(&filled, axis)? {
                return Ok(joined);
            }
        }
        self.concat_row_major(pieces, axis)
    }

    fn joined_type(&self, pieces: &[Val], axis: usize) -> Result<(DType, Shape)> {
        ensure!(!pieces.is_empty(), InvalidArgument, "there is nothing to join");
        let dtype = self.same_dtype(pieces)?;
        let mut shape = self.shape(pieces[0]);
        ensure!(axis < shape.len(), InvalidArgument, "axis {axis} is out of range for rank {}", shape.len());
        shape[axis] = 0;
        for &piece in pieces {
            let sizes = self.dims(piece);
            let fits = sizes.len() == shape.len() && (0..sizes.len()).all(|i| i == axis || sizes[i] == shape[i]);
            ensure!(fits, Shape, "the shapes differ off axis {axis}");
            shape[axis] = shape[axis].saturating_add(sizes[axis]);
        }
        Ok((dtype, shape))
    }

    fn concat_row_major(&mut self, pieces: &[Val], axis: usize) -> Result<Val> {
        let (dtype, shape) = self.joined_type(pieces, axis)?;
        match *pieces.iter().copied().filter(|&piece| self.len(piece) > 0).collect::<Vals>() {
            [only] => Ok(only),
            ref pieces => self.emit_prim(Prim::Concat(axis), pieces, dtype, &shape),
        }
    }

    /// Tensors of one shape, along a new axis.
    pub fn stack(&mut self, items: &[Val], axis: usize) -> Result<Val> {
        self.same_shape(items)?;
        let pieces = items.iter().map(|&item| self.expand(item, axis)).collect::<Result<Vals>>()?;
        self.concat_row_major(&pieces, axis)
    }

    fn row_index(&mut self, table: Val, index: Val) -> Result<(Val, Option<usize>)> {
        ensure!(self.rank(table) > 0, Shape, "a scalar has no rows");
        ensure!(self.dtype(index).is_integer(), DType, "an index is an integer, not {}", self.dtype(index));
        let index = self.reshape(index, &[])?;
        let index = if self.dtype(index) == DType::I32 { index } else { self.cast(index, DType::I64)? };
        if !self.is_const(index) {
            return Ok((index, None));
        }
        Ok((index, Some(in_range(self.int(index)?, self.dims(table)[0])?)))
    }

    /// `table[index]`, for an index of one element that may be known only in the run, where it is checked.
    pub fn row(&mut self, table: Val, index: Val) -> Result<Val> {
        let (index, known) = self.row_index(table, index)?;
        if let Some(position) = known {
            return self.pick(table, 0, position);
        }
        let backwards = self.layout(table).axes().skip(1).any(|(_, stride)| stride < 0);
        let table = if backwards { self.copy(table)? } else { table };
        let layout: Layout = self.layout(table).axes().skip(1).collect();
        let span = self.span(table, index)?;
        let row = self.view(span, 0, layout)?;
        // A row that outlived an update of its table would force that update to copy the whole table.
        if self[table].block == BlockId::INPUTS || self.is_loop_invariant(table) { Ok(row) } else { self.copy(row) }
    }

    /// The memory from the start of `table[index]` to its end. The strides of a row are not negative.
    pub fn span(&mut self, table: Val, index: Val) -> Result<Val> {
        let layout = self.layout(table);
        let row: Layout = layout.axes().skip(1).collect();
        let len = row.reach().1 as usize + usize::from(!row.is_empty());
        if let (_, Some(position)) = self.row_index(table, index)? {
            return self.view(table, position as isize * layout.strides[0], Layout::dense(&[len]));
        }
        let inputs = [table, index];
        let ty = Ty::tensor(self.dtype(table), &[len]);
        self.deduplicate(None, &inputs, ty, |b, ty| Ok(b.emit(Op::Row, &inputs, &[ty])?[0]))
    }

    /// Makes `inst` the producer of `output`'s elements, under `shape`, and gives the value that it then outputs.
    pub fn remake(&mut self, output: Val, shape: &[usize], inst: InstId) -> Val {
        self.ir[output].def = Def::Output(inst);
        if self.dims(output) == shape {
            return output;
        }
        let base = self.new_value(Ty::tensor(self.dtype(output), shape), Def::Output(inst), self[output].block);
        self.ir[output].def = Def::View { base, offset: 0, strides: Layout::dense(self.dims(output)).strides };
        base
    }

    /// `table` with `table[index]` replaced by `row`.
    pub fn update(&mut self, table: Val, index: Val, row: Val) -> Result<Val> {
        let (index, _) = self.row_index(table, index)?;
        self.same_dtype(&[table, row])?;
        ensure!(self.dims(table)[1..] == *self.dims(row), Shape, "the row does not fit the table");
        let ty = self.ty(table).clone();
        let row = self.dense(row)?;
        Ok(self.emit(Op::Update, &[table, index, row], &[ty])?[0])
    }

    /// Fails unless all these tensors have one shape.
    pub fn same_shape(&self, values: &[Val]) -> Result<()> {
        ensure!(values.iter().all(|&value| self.dims(value) == self.dims(values[0])), Shape, "the shapes differ");
        Ok(())
    }

    /// The dtype that all these tensors have.
    pub fn same_dtype(&self, values: &[Val]) -> Result<DType> {
        let dtype = self.dtype(values[0]);
        for &other in values {
            ensure!(self.dtype(other) == dtype, DType, "the dtypes differ: {dtype} and {}", self.dtype(other));
        }
        Ok(dtype)
    }
}
