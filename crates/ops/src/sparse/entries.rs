//! A sparse tensor's components, when compiling and in a kernel.

use crate::math::{indices, room};
use crate::shared::{axes_of, expect_shape};
use base::error::{Result, ensure, error};
use base::tensor::{DType, Dims};
use ir::{Builder, Kernel, Size, Val};
use kernels::IndexMode;
use runtime::Io;

/// The components of a sparse tensor, whose shapes agree.
#[derive(Clone, Copy)]
pub struct Sparse {
    /// A row of int64 for each entry.
    pub indices: Val,
    pub values: Val,
    /// A vector of int64.
    pub shape: Val,
    pub count: Size,
    pub rank: usize,
}

impl Sparse {
    pub fn new(b: &mut Builder, tuples: Val, values: Val, shape: Val) -> Result<Self> {
        let [count, rank] = axes_of(b, tuples, "the indices")?;
        expect_shape(b, values, "the values", &[count])?;
        expect_shape(b, shape, "the dense shape", &[rank])?;
        Ok(Self { indices: indices(b, tuples)?, values, shape: indices(b, shape)?, count, rank: rank.number() })
    }

    /// From the first three of `inputs`.
    pub fn of(b: &mut Builder, inputs: &[Val]) -> Result<Self> {
        Self::new(b, inputs[0], inputs[1], inputs[2])
    }

    /// The size of one axis, if it is known before the run.
    pub fn known_size(self, b: &mut Builder, axis: usize) -> Result<Option<Size>> {
        let size = b.pick(self.shape, 0, axis)?;
        b.is_static(size).then(|| b.shape_in(size).map(|sizes| sizes[0])).transpose()
    }

    /// The same tensor, in a run where its entries are inside its shape, and if `ordered` in row-major order.
    pub fn checked(self, b: &mut Builder, ordered: bool) -> Result<Self> {
        let kernel = Kernel::new(move |io| {
            let entries = Entries::of(io, 0)?;
            for entry in 0..entries.count {
                entries.offset(entry, io.input(1)?)?;
                let rises = !ordered || entry == 0 || entries.tuple(entry - 1) < entries.tuple(entry);
                ensure!(rises, Failed, "entry {entry} of the indices is repeated or out of order");
            }
            io.put_view(io.view(0)?)
        });
        let indices = b.kernel1(kernel, &[self.indices, self.shape], DType::I64, &b.sizes(self.indices))?;
        Ok(Self { indices, ..self })
    }

    /// The same entries in row-major order.
    pub fn reordered(self, b: &mut Builder) -> Result<Self> {
        let kernel = Kernel::new(|io| {
            let entries = Entries::of(io, 0)?;
            let order = entries.order(io, entries.rank)?;
            io.output::<i64>()?.iter_mut().zip(order).for_each(|(out, &entry)| *out = entry as i64);
            Ok(())
        });
        let order =
            b.kernel1(kernel.scratch(room::<usize>(self.count)?), &[self.indices], DType::I64, &[self.count])?;
        let indices = b.gather(self.indices, order, 0, 0, IndexMode::Checked)?;
        let values = b.gather(self.values, order, 0, 0, IndexMode::Checked)?;
        Ok(Self { indices, values, ..self })
    }
}

/// The indices of a sparse tensor, in a kernel.
#[derive(Clone, Copy)]
pub struct Entries<'a> {
    indices: &'a [i64],
    pub count: usize,
    pub rank: usize,
}

impl<'a> Entries<'a> {
    /// The input is a matrix of int64.
    pub fn of(io: &Io<'a>, input: usize) -> Result<Self> {
        let view = io.view(input)?;
        Ok(Self { indices: view.values()?, count: view.shape()[0], rank: view.shape()[1] })
    }

    #[inline]
    pub fn tuple(self, entry: usize) -> &'a [i64] {
        &self.indices[entry * self.rank..][..self.rank]
    }

    /// Where an entry lies in a dense tensor of `shape`. It wraps if the tensor is too large to be dense.
    #[inline]
    pub fn offset(self, entry: usize, shape: &[i64]) -> Result<i64> {
        let tuple = self.tuple(entry);
        let step = |offset: i64, (&index, &size)| {
            (0..size).contains(&index).then(|| offset.wrapping_mul(size).wrapping_add(index))
        };
        let outside = || error!(Failed, "entry {entry}, at {}, is outside shape {}", Dims(tuple), Dims(shape));
        tuple.iter().zip(shape).try_fold(0, step).ok_or_else(outside)
    }

    /// The entries by their first `axes` indices, with ties as they came. It takes `count` positions of scratch.
    pub fn order(self, io: &mut Io<'a>, axes: usize) -> Result<&'a [usize]> {
        let order = io.scratch::<usize>(self.count)?;
        order.iter_mut().enumerate().for_each(|(position, entry)| *entry = position);
        order.sort_unstable_by_key(|&entry| (&self.tuple(entry)[..axes], entry));
        Ok(order)
    }
}

/// The count of a dense tensor's elements.
pub fn element_count(shape: &[i64]) -> Result<i64> {
    let count = shape.iter().try_fold(1i64, |count, &size| count.checked_mul(size).filter(|_| size >= 0));
    count.ok_or_else(|| error!(Failed, "the dense shape {} is negative or too large", Dims(shape)))
}
