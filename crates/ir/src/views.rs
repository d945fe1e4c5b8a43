//! Moving elements about: views, which cost nothing, and the copies that cannot be views.

use super::symbols::check_shape;
use super::{BlockId, Builder, Def, InstId, Op, Prim, Size, Sizes, SymbolicLayout, ToSizes, Ty, Val, Vals};
use super::{numbers, product, require_same};
use crate::require;
use base::error::{Result, ensure, error};
use base::tensor::{DType, Dims, Shape, Tensor};

/// The offsets of the lowest and the highest element, relative to the first, if there are any.
pub fn reach(layout: &SymbolicLayout) -> (Size, Size) {
    layout.axes().fold((Size::ZERO, Size::ZERO), |(low, high), (size, stride)| match (size - 1) * stride {
        step if stride.estimate() < 0 => (low + step, high),
        step => (low, high + step),
    })
}

impl Builder {
    /// Any strided view. `offset` counts from the first element of `x`, and the strides are those of the memory under
    /// `x`, as [`Ir::strided`](super::Ir::strided) gives them: call [`Builder::dense`] first for row-major ones.
    pub fn view(&mut self, x: Val, offset: impl Into<Size>, layout: SymbolicLayout) -> Result<Val> {
        let (base, start) = self.source(x);
        self.view_as(base, start + offset, self.dtype(x), layout)
    }

    /// A view of the bytes of `base`, which is no view, as elements of `dtype`.
    pub fn view_as(&mut self, base: Val, offset: Size, dtype: DType, mut layout: SymbolicLayout) -> Result<Val> {
        ensure!(dtype.size() > 0, Unsupported, "computing with {dtype} is not supported");
        check_shape(dtype, &layout.shape)?;
        if layout.is_empty() {
            return self.empty(dtype, &layout.shape);
        }
        let (low, high) = reach(&layout);
        let (low, high) = (offset + low, offset + high);
        let is_outside = low.known().is_some_and(|low| low < 0) && layout.len().is_known()
            || ((high + 1) * dtype.size() - self.byte_count(base)).known().is_some_and(|excess| excess > 0);
        ensure!(!is_outside, Internal, "a view reaches outside its tensor");
        let dense = SymbolicLayout::dense(&layout.shape);
        for axis in (0..dense.shape.len()).filter(|&axis| dense.shape[axis] == Size::ONE) {
            layout.strides[axis] = dense.strides[axis];
        }
        if dtype == self.dtype(base) {
            if layout == dense && offset == Size::ZERO && *layout.shape == *self.axes(base) {
                return Ok(base);
            }
            if let Some(listed) = self.view_of_list(base, offset, &layout)? {
                return Ok(listed);
            }
            if let Some((piece, start)) = self.piece_holding(base, low, high) {
                return self.view(piece, offset - start, layout);
            }
            if let Some(fill) = self.fill_holding(base, low, high) {
                return self.broadcast(fill, &layout.shape);
            }
        }
        Ok(self.add_view(base, offset, dtype, layout))
    }

    fn add_view(&mut self, base: Val, offset: Size, dtype: DType, layout: SymbolicLayout) -> Val {
        let scope = self.scope(layout.shape.iter().chain(&layout.strides).copied().chain([offset]));
        let block = self.deeper(self[base].block, scope);
        let key = (base, offset, dtype, layout);
        if let Some(&known) = self.views.get(&key).filter(|&&known| self[known].block == block) {
            return known;
        }
        let def = Def::View { base, offset, strides: key.3.strides.clone() };
        let value = self.new_value(Ty::tensor(dtype, &key.3.shape), def, block);
        self.views.insert(key, value);
        value
    }

    /// A tensor of a shape that has a 0.
    pub(super) fn empty(&mut self, dtype: DType, shape: &[Size]) -> Result<Val> {
        if shape.iter().all(|size| size.is_known()) {
            return Ok(self.constant(Tensor::zeros(dtype, &numbers(shape))?));
        }
        let nothing = self.constant(Tensor::zeros(dtype, &[0])?);
        Ok(self.add_view(nothing, Size::ZERO, dtype, SymbolicLayout::dense(shape)))
    }

    /// The dense piece of a concatenation or a padding that holds a range of its elements, and where that piece starts.
    /// It is how the constant parts of a partly constant index or shape stay known.
    fn piece_holding(&self, whole: Val, low: Size, high: Size) -> Option<(Val, Size)> {
        const MOST_SEARCHED: usize = 64;
        let (axis, margin, pieces) = match self.prim(whole)? {
            (&Prim::Concat(axis), pieces) => (axis, 0, pieces),
            (Prim::Pad(padding), inputs) => (padding.axis, padding.before, &inputs[..1]),
            _ => return None,
        };
        let mut end = self.strided(whole).strides[axis] * margin;
        let piece = pieces.iter().take(MOST_SEARCHED).find(|&&piece| {
            end = end + self.count(piece);
            low.below(end).is_certain()
        })?;
        let adjacent = self.axes(whole)[..axis].iter().all(|&size| size == Size::ONE);
        let start = end - self.count(*piece);
        let is_inside = start.at_most(low).is_certain() && high.below(end).is_certain();
        (adjacent && is_inside && self.is_dense(*piece)).then_some((*piece, start))
    }

    /// The scalar that fills a padded tensor's margins, if a range of its elements lies before or after all the others.
    fn fill_holding(&self, padded: Val, low: Size, high: Size) -> Option<Val> {
        let (Prim::Pad(padding), &[_, fill]) = self.prim(padded)? else { return None };
        let stride = self.strided(padded).strides[padding.axis];
        let end = self.count(padded) - stride * padding.after;
        (high.below(stride * padding.before).is_certain() || low.at_least(end).is_certain()).then_some(fill)
    }

    /// The same elements in row-major order with no gaps. Objects pass through.
    pub fn dense(&mut self, x: Val) -> Result<Val> {
        if self.is_dense(x) { Ok(x) } else { self.copy(x) }
    }

    /// The same elements in memory of their own.
    pub fn copy(&mut self, x: Val) -> Result<Val> {
        self.emit_prim(Prim::Copy, &[x], self.dtype(x), &self.sizes(x))
    }

    pub fn reshape(&mut self, x: Val, shape: &(impl ToSizes + ?Sized)) -> Result<Val> {
        self.reshape_to(x, &shape.to_sizes())
    }

    fn reshape_to(&mut self, x: Val, shape: &[Size]) -> Result<Val> {
        if self.axes(x) == shape {
            return Ok(x);
        }
        check_shape(self.dtype(x), shape)?;
        require!(
            product(shape).equals(self.count(x)),
            Shape,
            "cannot reshape {} values to {}",
            self.count(x),
            Dims(shape)
        );
        let is_same_count = product(shape) == self.count(x) || self.is_dense(x);
        match self.strided(x).reshaped(shape).filter(|_| is_same_count) {
            Some(layout) => self.view(x, 0, layout),
            None => {
                let copy = self.copy(x)?;
                self.view(copy, 0, SymbolicLayout::dense(shape))
            }
        }
    }

    /// `x` under other formulas for its sizes, which must have the same values. Objects pass through.
    pub fn conform(&mut self, x: Val, shape: &[Size]) -> Result<Val> {
        if self.axes(x) == shape || !self.is_fixed(x) {
            return Ok(x);
        }
        require_same(self.axes(x), shape, &|| {
            error!(Shape, "expected shape {}, not {}", Dims(shape), Dims(self.axes(x)))
        })?;
        let strides = if self.is_dense(x) { SymbolicLayout::dense(shape) } else { self.strided(x) }.strides;
        self.view(x, 0, SymbolicLayout { shape: shape.into(), strides })
    }

    /// `x` with a new axis of size 1 at `axis`.
    pub fn expand(&mut self, x: Val, axis: usize) -> Result<Val> {
        let mut shape = self.sizes(x);
        ensure!(axis <= shape.len(), InvalidArgument, "axis {axis} is out of range for rank {}", shape.len());
        shape.insert(axis, Size::ONE);
        self.reshape(x, &shape)
    }

    /// Axis `i` of the result is axis `order[i]` of `x`.
    pub fn transpose(&mut self, x: Val, order: &[usize]) -> Result<Val> {
        let rank = self.rank(x);
        let permutes = order.len() == rank && (0..rank).all(|axis| order.contains(&axis));
        ensure!(permutes, InvalidArgument, "{} is no permutation of {rank} axes", Dims(order));
        let layout = self.strided(x);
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

    pub fn broadcast(&mut self, x: Val, shape: &(impl ToSizes + ?Sized)) -> Result<Val> {
        self.broadcast_to(x, &shape.to_sizes())
    }

    fn broadcast_to(&mut self, x: Val, shape: &[Size]) -> Result<Val> {
        if self.axes(x) == shape {
            return Ok(x);
        }
        let from = self.strided(x);
        let misfit = || error!(Shape, "{} does not broadcast to {}", Dims(&from.shape), Dims(shape));
        let added = shape.len().checked_sub(from.shape.len()).ok_or_else(misfit)?;
        let mut strides = Sizes::from_elem(Size::ZERO, added);
        let mut own = from.shape.clone();
        for ((size, stride), (&to, own)) in from.axes().zip(shape[added..].iter().zip(&mut own)) {
            let is_same = if size == Size::ONE { Some(false) } else { size.equals(to).tie() };
            if is_same == Some(true) {
                *own = to;
                strides.push(stride);
            } else if is_same == Some(false) || size.is_known() {
                size.equals(if is_same.is_some() { Size::ONE } else { to }).require(&misfit)?;
                strides.push(if is_same.is_some() { Size::ZERO } else { stride });
            } else {
                ((size - to) * (size - 1)).equals(0).require(&misfit)?;
                strides.push(stride * (size - 1).indicator());
            }
        }
        if own != from.shape {
            let conformed = self.conform(x, &own)?;
            return self.broadcast_to(conformed, shape);
        }
        self.view(x, 0, SymbolicLayout { shape: shape.into(), strides })
    }

    /// `len` positions along `axis`, from `start`, `step` apart. The step may be negative.
    pub fn stride(
        &mut self,
        x: Val,
        axis: usize,
        start: impl Into<Size>,
        len: impl Into<Size>,
        step: isize,
    ) -> Result<Val> {
        self.stride_by(x, axis, [start.into(), len.into()], step)
    }

    fn stride_by(&mut self, x: Val, axis: usize, [start, len]: [Size; 2], step: isize) -> Result<Val> {
        let mut layout = self.strided(x);
        ensure!(axis < layout.shape.len(), Shape, "rank {} has no axis {axis}", layout.shape.len());
        let size = layout.shape[axis];
        let stride = layout.strides[axis];
        let last = start + (len - 1) * step;
        let (low, high) = if step < 0 { (last, start) } else { (start, last) };
        let misfit = || error!(Shape, "{len} positions from {start} are out of range for an axis of size {size}");
        if len == Size::ZERO {
            start.at_most(size).require(&misfit)?;
        } else {
            // With no positions, anything goes.
            let bounds = [low, size - 1 - high].into_iter().filter(|slack| !slack.at_least(0).is_certain());
            bounds
                .map(|slack| if len.is_known() { slack } else { slack * len })
                .try_for_each(|slack| slack.at_least(0).require(&misfit))?;
        }
        layout.shape[axis] = len;
        layout.strides[axis] = if len.known().is_some_and(|len| len <= 1) { stride } else { stride * step };
        self.view(x, start * stride, layout)
    }

    /// `len` neighbouring positions along `axis`, from `start`.
    pub fn slice(&mut self, x: Val, axis: usize, start: impl Into<Size>, len: impl Into<Size>) -> Result<Val> {
        self.stride(x, axis, start, len, 1)
    }

    /// One position along `axis`, which is dropped.
    pub fn pick(&mut self, x: Val, axis: usize, position: impl Into<Size>) -> Result<Val> {
        let one = self.slice(x, axis, position, 1)?;
        let mut shape = self.sizes(x);
        shape.remove(axis);
        self.reshape(one, &shape)
    }

    /// The same bytes as another dtype and shape.
    pub fn bitcast(&mut self, x: Val, dtype: DType, shape: &(impl ToSizes + ?Sized)) -> Result<Val> {
        let shape = &shape.to_sizes();
        let from = self.dtype(x);
        ensure!(
            from.is_numeric() && dtype.is_numeric(),
            Unsupported,
            "a bitcast from {from} to {dtype} is not supported"
        );
        check_shape(dtype, shape)?;
        require!(
            (product(shape) * dtype.size()).equals(self.byte_count(x)),
            Shape,
            "the bytes do not fill {dtype}{}",
            Dims(shape)
        );
        // Wider elements need an alignment that only fresh memory is sure to have.
        let x = if dtype.size() > self.dtype(x).size() { self.copy(x)? } else { self.dense(x)? };
        let (base, offset) = self.source(x);
        let offset = offset * (self.dtype(x).size() / dtype.size().max(1));
        self.view_as(base, offset, dtype, SymbolicLayout::dense(shape))
    }

    /// The pieces side by side, with the axes in memory as the pieces have them.
    pub fn concat(&mut self, pieces: &[Val], axis: usize) -> Result<Val> {
        let (pieces, _) = self.aligned(pieces, axis)?;
        let filled: Vals = pieces.iter().copied().filter(|&piece| !self.is_empty(piece)).collect();
        if filled.len() > 1 {
            if filled.iter().all(|&piece| self.is_lazily_rounded(piece)) {
                return self.in_single(&filled, |b, pieces| b.concat(pieces, axis));
            }
            if let Some(joined) = self.concat_in_memory_order(&filled, axis)? {
                return Ok(joined);
            }
        }
        self.concat_row_major(&pieces, axis)
    }

    /// The pieces with the same formulas off `axis`, and the shape of the whole.
    fn aligned(&mut self, pieces: &[Val], axis: usize) -> Result<(Vals, Sizes)> {
        ensure!(!pieces.is_empty(), InvalidArgument, "there is nothing to join");
        self.same_dtype(pieces)?;
        let mut shape = self.sizes(pieces[0]);
        ensure!(axis < shape.len(), InvalidArgument, "axis {axis} is out of range for rank {}", shape.len());
        let misfit = || error!(Shape, "the shapes differ off axis {axis}");
        for sizes in pieces.iter().map(|&piece| self.axes(piece)) {
            shape[axis] = *sizes.get(axis).ok_or_else(misfit)?;
            require_same(sizes, &shape, &misfit)?;
            shape.iter_mut().zip(sizes).filter(|(_, size)| size.is_known()).for_each(|(common, &size)| *common = size);
        }
        let mut aligned = Vals::new();
        for &piece in pieces {
            shape[axis] = self.size(piece, axis);
            aligned.push(self.conform(piece, &shape)?);
        }
        shape[axis] = pieces.iter().fold(Size::ZERO, |total, &piece| total + self.size(piece, axis));
        Ok((aligned, shape))
    }

    fn concat_row_major(&mut self, pieces: &[Val], axis: usize) -> Result<Val> {
        let (mut pieces, shape) = self.aligned(pieces, axis)?;
        let dtype = self.dtype(pieces[0]);
        pieces.retain(|piece| !self.is_empty(*piece));
        match *pieces {
            [only] => Ok(only),
            _ => self.emit_prim(Prim::Concat(axis), &pieces, dtype, &shape),
        }
    }

    /// Tensors of one shape, along a new axis.
    pub fn stack(&mut self, items: &[Val], axis: usize) -> Result<Val> {
        self.same_shape(items)?;
        let pieces = items.iter().map(|&item| self.expand(item, axis)).collect::<Result<Vals>>()?;
        self.concat_row_major(&pieces, axis)
    }

    /// The index as a scalar that kernels read, and its value if that is known and checked.
    fn row_index(&mut self, table: Val, index: Val) -> Result<(Val, Option<Size>)> {
        ensure!(self.rank(table) > 0, Shape, "a scalar has no rows");
        ensure!(self.dtype(index).is_integer(), DType, "an index is an integer, not {}", self.dtype(index));
        let index = self.reshape(index, &[])?;
        let index = if self.dtype(index) == DType::I32 { index } else { self.cast(index, DType::I64)? };
        if !self.is_static(index) {
            return Ok((index, None));
        }
        let position = self.size_in(index)?;
        let rows = self.size(table, 0);
        if let Some(rows) = rows.known().filter(|_| self.is_const(index)) {
            runtime::in_range(self.int(index)?, rows as usize)?;
        }
        for bound in [position.at_least(0), position.below(rows)] {
            require!(bound, Failed, "index {position} is out of range for size {rows}");
        }
        Ok((index, Some(position)))
    }

    /// `table[index]`, for an index of one element that may be known only in the run, where it is checked.
    pub fn row(&mut self, table: Val, index: Val) -> Result<Val> {
        let (index, known) = self.row_index(table, index)?;
        if let Some(position) = known {
            return self.pick(table, 0, position);
        }
        let backwards = self.strided(table).axes().skip(1).any(|(_, stride)| stride.estimate() < 0);
        // In a stream the rows of a batch are as far apart as the chunk is long, which a loop's body must not depend on.
        let is_spread = self.time.is_some()
            && self.strided(table).axes().skip(1).any(|(size, stride)| size != Size::ONE && !stride.is_known());
        let table = if backwards || is_spread { self.copy(table)? } else { table };
        let layout: SymbolicLayout = self.strided(table).axes().skip(1).collect();
        let span = self.span(table, index)?;
        let row = self.view(span, 0, layout)?;
        // A row that outlived an update of its table would force that update to copy the whole table.
        let is_unchanging = self[table].block == BlockId::INPUTS || self.is_loop_invariant(table);
        if is_unchanging && !self.written.contains(&self.base(table)) { Ok(row) } else { self.copy(row) }
    }

    /// The memory from the start of `table[index]` to its end. The strides of a row are not negative.
    pub fn span(&mut self, table: Val, index: Val) -> Result<Val> {
        let layout = self.strided(table);
        let row: SymbolicLayout = layout.axes().skip(1).collect();
        let len = if row.is_dense() { row.len() } else { (reach(&row).1 + 1).greater(0) };
        if let (_, Some(position)) = self.row_index(table, index)? {
            return self.view(table, position * layout.strides[0], SymbolicLayout::dense(&[len]));
        }
        let inputs = [table, index];
        let ty = Ty::tensor(self.dtype(table), &[len]);
        self.deduplicate(None, &inputs, ty, |b, ty| Ok(b.emit(Op::Row, &inputs, &[ty])?[0]))
    }

    /// Makes `inst` the producer of `output`'s elements, under `shape`, and gives the value that it then outputs.
    pub fn remake(&mut self, output: Val, shape: &[Size], inst: InstId) -> Val {
        self.ir[output].def = Def::Output(inst);
        if self.axes(output) == shape {
            return output;
        }
        let base = self.new_value(Ty::tensor(self.dtype(output), shape), Def::Output(inst), self[output].block);
        let strides = SymbolicLayout::dense(self.axes(output)).strides;
        self.ir[output].def = Def::View { base, offset: Size::ZERO, strides };
        base
    }

    /// `table` with `table[index]` replaced by `row`.
    pub fn update(&mut self, table: Val, index: Val, row: Val) -> Result<Val> {
        let (index, _) = self.row_index(table, index)?;
        self.same_dtype(&[table, row])?;
        let shape = self.sizes(table);
        require_same(&shape[1..], self.axes(row), &|| error!(Shape, "the row does not fit the table"))?;
        let ty = self.ty(table).clone();
        let row = self.conform(row, &shape[1..])?;
        let row = self.dense(row)?;
        Ok(self.emit(Op::Update, &[table, index, row], &[ty])?[0])
    }

    /// Fails unless all these tensors have one shape.
    pub fn same_shape(&self, values: &[Val]) -> Result<()> {
        let differ = || error!(Shape, "the shapes differ");
        values.iter().try_for_each(|&value| require_same(self.axes(value), self.axes(values[0]), &differ))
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
