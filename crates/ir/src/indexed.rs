//! Gathers and scatters: of rows along an axis, of rows that tuples name, and of single elements. Each becomes a view or
//! a row access where it can, and otherwise one [`Prim::Gather`] or [`Prim::Scatter`].

use base::error::{Result, bail, ensure};
use base::tensor::{DType, Dims, Shape, byte_size};
use kernels::{Func, IndexMode, Indexing};

use super::elementwise::widened;
use super::{Builder, Prim, Val};

/// The shapes under which a primitive sees an access to whole rows.
struct RowAccess {
    axis: usize,
    table: Shape,
    indices: Shape,
    slices: Shape,
}

impl RowAccess {
    /// `count` tuples for each of `batch` members name rows of `inner` elements, in each of its `outer` tables, whose
    /// indexed axes have `sizes`.
    fn new([batch, outer, count, inner]: [usize; 4], sizes: &[usize]) -> Self {
        let leading = [(batch, batch), (outer, 1)].into_iter().filter(|&(size, _)| size != 1);
        let (leading, of_indices): (Shape, Shape) = leading.unzip();
        Self {
            axis: leading.len(),
            table: joined(&[&leading, sizes, &[inner]]),
            indices: joined(&[&of_indices, &[count, 1, sizes.len()]]),
            slices: joined(&[&leading, &[count, inner]]),
        }
    }
}

fn joined(parts: &[&[usize]]) -> Shape {
    parts.iter().copied().flatten().copied().collect()
}

fn product(sizes: &[usize]) -> usize {
    sizes.iter().product()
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
        let from = self.shape(x);
        let given = self.shape(indices);
        ensure!(axis < from.len(), Shape, "rank {} has no axis {axis}", from.len());
        ensure!(batch <= axis, InvalidArgument, "batch_dims {batch} is past axis {axis}");
        ensure!(given.starts_with(&from[..batch]), Shape, "the first {batch} axes differ");
        let shape = joined(&[&from[..axis], &given[batch..], &from[axis + 1..]]);
        let indices = self.indices(indices)?;
        if shape.contains(&0) {
            return self.full(self.dtype(x), &shape, 0.0);
        }
        byte_size(self.dtype(x), &shape)?;
        let gathered = if batch == 0
            && let Some((first, step)) = self.progression(indices, from[axis], mode)?
        {
            self.stride(x, axis, first, self.len(indices), step)?
        } else if self.len(indices) == 1 && mode == IndexMode::Checked {
            let table = self.move_axis(x, axis, 0)?;
            self.row(table, indices)?
        } else {
            let counts = [&from[..batch], &from[batch..axis], &given[batch..], &from[axis + 1..]].map(product);
            self.gather_rows(x, indices, &RowAccess::new(counts, &from[axis..=axis]), mode)?
        };
        self.reshape(gathered, &shape)
    }

    /// The first position and the step of constant indices that are evenly spaced and in range.
    fn progression(&mut self, indices: Val, size: usize, mode: IndexMode) -> Result<Option<(usize, isize)>> {
        if !self.is_const(indices) {
            return Ok(None);
        }
        let positions: Option<Vec<usize>> =
            self.ints(indices)?.iter().map(|&index| mode.position(index, size)).collect();
        let Some(positions) = positions else { return Ok(None) };
        let mut steps = positions.windows(2).map(|pair| pair[1] as isize - pair[0] as isize);
        let step = steps.next().unwrap_or(1);
        Ok(steps.all(|other| other == step).then_some((positions[0], step)))
    }

    /// How the tuples along the last axis of `indices` name rows of `x`, and the shape of all those rows.
    fn named_rows(&self, x: Val, indices: Val, batch: usize) -> Result<(RowAccess, Shape)> {
        let table = self.dims(x);
        let Some((&depth, tuples)) = self.dims(indices).split_last() else { bail!(Shape, "the indices are a scalar") };
        ensure!(batch + depth <= table.len(), Shape, "{depth} indices are too many for rank {}", table.len());
        ensure!(tuples.starts_with(&table[..batch]), Shape, "the first {batch} axes differ");
        let (sizes, row) = table[batch..].split_at(depth);
        let counts = [&table[..batch], &[], &tuples[batch..], row].map(product);
        Ok((RowAccess::new(counts, sizes), joined(&[tuples, row])))
    }

    /// The rows of `x` that the tuples along the last axis of `indices` name. The first `batch` axes of both go together.
    pub fn gather_nd(&mut self, x: Val, indices: Val, batch: usize, mode: IndexMode) -> Result<Val> {
        let (access, shape) = self.named_rows(x, indices, batch)?;
        let indices = self.indices(indices)?;
        if batch > 0 || access.slices[0] != 1 || mode != IndexMode::Checked {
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
        self.emit_gather(Indexing { axis, mode }, x, tuples, &self.shape(indices))
    }

    fn element_tuples(&mut self, x: Val, indices: Val, axis: usize) -> Result<Val> {
        let sizes = self.dims(x);
        let given = self.dims(indices);
        ensure!(axis < sizes.len(), Shape, "rank {} has no axis {axis}", sizes.len());
        let fits = given.len() == sizes.len() && (0..sizes.len()).all(|i| i == axis || given[i] <= sizes[i]);
        ensure!(fits, Shape, "indices of shape {} do not fit {} off axis {axis}", Dims(given), Dims(sizes));
        let indices = self.indices(indices)?;
        self.expand(indices, self.rank(indices))
    }

    fn gather_rows(&mut self, x: Val, indices: Val, access: &RowAccess, mode: IndexMode) -> Result<Val> {
        let table = self.dense(x)?;
        let table = self.reshape(table, &access.table)?;
        let indices = self.reshape(indices, &access.indices)?;
        self.emit_gather(Indexing { axis: access.axis, mode }, table, indices, &access.slices)
    }

    fn emit_gather(&mut self, indexing: Indexing, table: Val, indices: Val, shape: &[usize]) -> Result<Val> {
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
        let sizes = self.dims(table)[indexing.axis..][..depth].iter().cycle();
        let in_range =
            values.iter().zip(sizes).all(|(&index, &size)| IndexMode::Checked.position(index, size).is_some());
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
        let given = self.dims(updates);
        ensure!(*shape == *given, Shape, "the updates have shape {}, not {}", Dims(given), Dims(&shape));
        let count = access.slices[0];
        if count == 0 {
            return Ok(x);
        }
        let is_one_row = count == 1 && self.len(indices) == 1 && mode == IndexMode::Checked;
        if is_one_row && (dtype != DType::Bool || combine.is_none()) {
            return self.scatter_row(combine, x, indices, updates);
        }
        let table = self.reshape(x, &access.table)?;
        let indices = self.reshape(indices, &access.indices)?;
        let updates = self.reshape(updates, &access.slices)?;
        let table = self.emit_scatter(Indexing { axis: access.axis, mode }, combine, table, indices, updates)?;
        self.reshape(table, &self.shape(x))
    }

    fn scatter_row(&mut self, combine: Option<Func>, x: Val, index: Val, update: Val) -> Result<Val> {
        let mut row = self.reshape(update, &self.shape(x)[1..])?;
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
        let tuples = self.element_tuples(x, indices, axis)?;
        self.emit_scatter(Indexing { axis, mode }, combine, x, tuples, updates)
    }

    /// Computes in a dtype that the kernels have the function for.
    fn emit_scatter(
        &mut self,
        indexing: Indexing,
        combine: Option<Func>,
        table: Val,
        indices: Val,
        updates: Val,
    ) -> Result<Val> {
        let dtype = self.dtype(table);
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
            let targets = self.emit_gather(indexing, numbers, indices, &self.shape(updates))?;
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
        let result = self.emit_prim(Prim::Scatter(indexing, combine), &inputs, wide, &self.shape(table))?;
        self.cast(result, dtype)
    }
}
