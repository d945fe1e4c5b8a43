//! Gathers and scatters: of rows along an axis, of rows that tuples name, and of single elements. Each becomes a view or
//! a row access where it can, and otherwise one [`Prim::Gather`] or [`Prim::Scatter`].

use base::error::{Result, bail, ensure, error};
use base::tensor::{DType, Dims};
use kernels::{Func, IndexMode, Indexing};

use super::elementwise::widened;
use super::symbols::check_shape;
use super::{Builder, Prim, Size, Sizes, Val, product, require_same};

/// The shapes under which a primitive sees an access to whole rows.
struct RowAccess {
    axis: usize,
    table: Sizes,
    indices: Sizes,
    slices: Sizes,
}

impl RowAccess {
    /// `count` tuples for each of `batch` members name rows of `inner` elements, in each of its `outer` tables, whose
    /// indexed axes have `sizes`.
    fn new([batch, outer, count, inner]: [Size; 4], sizes: &[Size]) -> Self {
        let leading = [(batch, batch), (outer, Size::ONE)].into_iter().filter(|&(size, _)| size != Size::ONE);
        let (leading, of_indices): (Sizes, Sizes) = leading.unzip();
        Self {
            axis: leading.len(),
            table: joined(&[&leading, sizes, &[inner]]),
            indices: joined(&[&of_indices, &[count, Size::ONE, sizes.len().into()]]),
            slices: joined(&[&leading, &[count, inner]]),
        }
    }
}

fn joined(parts: &[&[Size]]) -> Sizes {
    parts.iter().copied().flatten().copied().collect()
}

fn require_batch(table: &[Size], indices: &[Size], batch: usize) -> Result<()> {
    require_same(&table[..batch], &indices[..batch.min(indices.len())], &|| {
        error!(Shape, "the first {batch} axes differ")
    })
}

impl Builder {
    /// Integers in one of the two dtypes that kernels read indices in.
    pub fn indices(&mut self, indices: Val) -> Result<Val> {
        let dtype = self.dtype(indices);
        ensure!(dtype.is_integer(), DType, "an index is an integer, not {dtype}");
        self.cast(indices, if dtype == DType::I32 || dtype.size() < 4 { DType::I32 } else { DType::I64 })
    }

    /// The positions `indices` along `axis`. The first `batch` axes of `x` and `indices` go together.
    pub fn gather(&mut self, x: Val, indices: Val, axis: usize, batch: usize, mode: IndexMode) -> Result<Val> {
        let from = self.sizes(x);
        let given = self.sizes(indices);
        ensure!(axis < from.len(), Shape, "rank {} has no axis {axis}", from.len());
        ensure!(batch <= axis, InvalidArgument, "batch_dims {batch} is past axis {axis}");
        require_batch(&from, &given, batch)?;
        let indices = self.conform(indices, &joined(&[&from[..batch], &given[batch..]]))?;
        let shape = joined(&[&from[..axis], &given[batch..], &from[axis + 1..]]);
        let indices = self.indices(indices)?;
        if shape.contains(&Size::ZERO) {
            return self.full(self.dtype(x), &shape, 0.0);
        }
        check_shape(self.dtype(x), &shape)?;
        let gathered = if batch == 0
            && let Some((first, step)) = self.progression(indices, from[axis], mode)?
        {
            self.stride(x, axis, first, self.count(indices), step)?
        } else if batch == 0
            && let Some(view) = self.gather_as_view(x, indices, axis)?
        {
            view
        } else if self.is_single(indices) && mode == IndexMode::Checked {
            let table = self.move_axis(x, axis, 0)?;
            self.row(table, indices)?
        } else {
            let counts = [&from[..batch], &from[batch..axis], &given[batch..], &from[axis + 1..]].map(product);
            self.gather_rows(x, indices, &RowAccess::new(counts, &from[axis..=axis]), mode)?
        };
        self.reshape(gathered, &shape)
    }

    /// The first position and the step of known indices that are evenly spaced and in range.
    fn progression(&mut self, indices: Val, size: Size, mode: IndexMode) -> Result<Option<(Size, isize)>> {
        if !self.is_static(indices) {
            return Ok(None);
        }
        let mut positions = self.sizes_in(indices)?;
        for position in positions.iter_mut().filter(|_| mode == IndexMode::FromEnd) {
            match position.at_least(0).decide() {
                Some(true) => {}
                Some(false) => *position = *position + size,
                None => return Ok(None),
            }
        }
        let mut steps = positions.windows(2).map(|pair| (pair[1] - pair[0]).known());
        let Some(step) = steps.next().unwrap_or(Some(1)).filter(|&step| steps.all(|other| other == Some(step))) else {
            return Ok(None);
        };
        let ends = [positions[0], positions[positions.len() - 1]];
        let is_inside =
            ends.iter().flat_map(|end| [end.at_least(0), end.below(size)]).all(|bound| bound.decide() == Some(true));
        Ok(is_inside.then_some((positions[0], step as isize)))
    }

    /// How the tuples along the last axis of `indices` name rows of `x`, and the shape of all those rows.
    fn named_rows(&self, x: Val, indices: Val, batch: usize) -> Result<(RowAccess, Sizes)> {
        let table = self.axes(x);
        let Some((depth, tuples)) = self.axes(indices).split_last() else { bail!(Shape, "the indices are a scalar") };
        let depth = depth.number();
        ensure!(batch + depth <= table.len(), Shape, "{depth} indices are too many for rank {}", table.len());
        require_batch(table, tuples, batch)?;
        let (sizes, row) = table[batch..].split_at(depth);
        let counts = [&table[..batch], &[], &tuples[batch..], row].map(product);
        Ok((RowAccess::new(counts, sizes), joined(&[tuples, row])))
    }

    /// The rows of `x` that the tuples along the last axis of `indices` name. The first `batch` axes of both go together.
    pub fn gather_nd(&mut self, x: Val, indices: Val, batch: usize, mode: IndexMode) -> Result<Val> {
        let (access, shape) = self.named_rows(x, indices, batch)?;
        let indices = self.indices(indices)?;
        if batch > 0 || access.slices[0] != Size::ONE || mode != IndexMode::Checked {
            let rows = self.gather_rows(x, indices, &access, mode)?;
            return self.reshape(rows, &shape);
        }
        let tuple = self.reshape(indices, &[self.len(indices)])?;
        let mut row = x;
        for axis in 0..self.len(tuple) {
            let index = self.pick(tuple, 0, axis)?;
            row = self.row(row, index)?;
        }
        self.reshape(row, &shape)
    }

    /// For each element of `indices`, that of `x` at the same place, except along `axis`, where the index says which.
    pub fn gather_elements(&mut self, x: Val, indices: Val, axis: usize, mode: IndexMode) -> Result<Val> {
        let tuples = self.element_tuples(x, indices, axis)?;
        self.emit_gather(Indexing { axis, mode }, x, tuples, &self.sizes(indices))
    }

    fn element_tuples(&mut self, x: Val, indices: Val, axis: usize) -> Result<Val> {
        let sizes = self.axes(x);
        let given = self.axes(indices);
        ensure!(axis < sizes.len(), Shape, "rank {} has no axis {axis}", sizes.len());
        let misfit = || error!(Shape, "indices of shape {} do not fit {} off axis {axis}", Dims(given), Dims(sizes));
        if given.len() != sizes.len() {
            return Err(misfit());
        }
        (0..sizes.len()).filter(|&i| i != axis).try_for_each(|i| given[i].at_most(sizes[i]).require(&misfit))?;
        let indices = self.indices(indices)?;
        self.expand(indices, self.rank(indices))
    }

    fn gather_rows(&mut self, x: Val, indices: Val, access: &RowAccess, mode: IndexMode) -> Result<Val> {
        let table = self.dense(x)?;
        let table = self.reshape(table, &access.table)?;
        let indices = self.reshape(indices, &access.indices)?;
        self.emit_gather(Indexing { axis: access.axis, mode }, table, indices, &access.slices)
    }

    pub(super) fn emit_gather(&mut self, indexing: Indexing, table: Val, indices: Val, shape: &[Size]) -> Result<Val> {
        ensure!(self.dtype(table).size() > 0, Unsupported, "computing with {} is not supported", self.dtype(table));
        let indexing = self.proven(indexing, table, indices)?;
        self.emit_prim(Prim::Gather(indexing), &[table, indices], self.dtype(table), shape)
    }

    /// Constant indices that are all in range need no check, so their instruction cannot fail and is free to move.
    fn proven(&mut self, indexing: Indexing, table: Val, indices: Val) -> Result<Indexing> {
        if !self.is_const(indices) || !self.is_dense(indices) {
            return Ok(indexing);
        }
        let values = self.ints(indices)?;
        let depth = self.dims(indices)[self.rank(indices) - 1];
        let sizes = self.axes(table)[indexing.axis..][..depth].iter().cycle();
        let in_range = values.iter().zip(sizes).all(|(&index, size)| (0..size.range().low).contains(&index));
        Ok(if in_range { Indexing { mode: IndexMode::Lenient, ..indexing } } else { indexing })
    }

    /// `x` with `updates` put into the rows that the tuples along the last axis of `indices` name, in order. With
    /// `combine` an element becomes that function of itself and its update.
    pub fn scatter_nd(
        &mut self,
        combine: Option<Func>,
        x: Val,
        indices: Val,
        updates: Val,
        mode: IndexMode,
    ) -> Result<Val> {
        let dtype = self.same_dtype(&[x, updates])?;
        let indices = self.indices(indices)?;
        let (access, shape) = self.named_rows(x, indices, 0)?;
        let given = self.axes(updates);
        require_same(given, &shape, &|| error!(Shape, "the updates have shape {}, not {}", Dims(given), Dims(&shape)))?;
        let count = access.slices[0];
        if count == Size::ZERO {
            return Ok(x);
        }
        let is_one_row = count == Size::ONE && self.is_single(indices) && mode == IndexMode::Checked;
        if is_one_row && (dtype != DType::Bool || combine.is_none()) {
            return self.scatter_row(combine, x, indices, updates);
        }
        let table = self.reshape(x, &access.table)?;
        let indices = self.reshape(indices, &access.indices)?;
        let updates = self.reshape(updates, &access.slices)?;
        let table = self.emit_scatter(Indexing { axis: access.axis, mode }, combine, table, indices, updates)?;
        self.reshape(table, &self.sizes(x))
    }

    fn scatter_row(&mut self, combine: Option<Func>, x: Val, index: Val, update: Val) -> Result<Val> {
        let mut row = self.reshape(update, &self.sizes(x)[1..])?;
        if let Some(func) = combine {
            let old = self.row(x, index)?;
            row = self.map(func, &[old, row])?;
        }
        self.update(x, index, row)
    }

    /// As [`Builder::scatter_nd`], into the elements that [`Builder::gather_elements`] reads.
    pub fn scatter_elements(
        &mut self,
        combine: Option<Func>,
        x: Val,
        indices: Val,
        updates: Val,
        axis: usize,
        mode: IndexMode,
    ) -> Result<Val> {
        self.same_dtype(&[x, updates])?;
        self.same_shape(&[indices, updates])?;
        let updates = self.conform(updates, &self.sizes(indices))?;
        let tuples = self.element_tuples(x, indices, axis)?;
        self.emit_scatter(Indexing { axis, mode }, combine, x, tuples, updates)
    }

    /// Computes in a dtype that the kernels have the function for.
    pub(super) fn emit_scatter(
        &mut self,
        indexing: Indexing,
        combine: Option<Func>,
        table: Val,
        indices: Val,
        updates: Val,
    ) -> Result<Val> {
        let dtype = self.dtype(table);
        if let Some(func) = combine.filter(|&func| dtype.is_numeric() && !kernels::can_combine(func, dtype))
            && self.count(table).estimate() > self.count(updates).estimate().saturating_mul(4)
        {
            return self.scatter_through_copy(indexing, func, [table, indices, updates]);
        }
        if dtype.is_complex() && matches!(combine, Some(Func::Add | Func::Sub)) {
            let [table_re, table_im] = self.parts(table)?;
            let [updates_re, updates_im] = self.parts(updates)?;
            let re = self.emit_scatter(indexing, combine, table_re, indices, updates_re)?;
            let im = self.emit_scatter(indexing, combine, table_im, indices, updates_im)?;
            return self.complex(re, im);
        }
        if let (true, Some(func @ (Func::Mul | Func::Div))) = (dtype.is_complex(), combine) {
            let numbers = base::limits::collect((0..self.len(table)).map(|at| at as i64 + 1))?;
            let numbers = self.array(&self.shape(table), &numbers)?;
            let targets = self.emit_gather(indexing, numbers, indices, &self.sizes(updates))?;
            return self.scale_complex(func, table, targets, updates);
        }
        let has_kernel =
            |dtype: DType| dtype.size() > 0 && combine.is_none_or(|func| kernels::can_combine(func, dtype));
        let wider = if dtype == DType::Bool { DType::I32 } else { widened(dtype) };
        let Some(wide) = [dtype, wider].into_iter().find(|&dtype| has_kernel(dtype)) else {
            bail!(Unsupported, "{dtype} is not supported here")
        };
        let indexing = self.proven(indexing, table, indices)?;
        let table = self.cast(table, wide)?;
        let updates = self.cast(updates, wide)?;
        let inputs = [table, indices, self.dense(updates)?];
        let result = self.emit_prim(Prim::Scatter(indexing, combine), &inputs, wide, &self.sizes(table))?;
        self.cast(result, dtype)
    }
}
