//! Scatters that combine in a dtype which the kernel lacks, at the cost of the elements that they touch.

use base::error::Result;
use base::tensor::DType;
use kernels::{Func, IndexMode, Indexing};

use super::{Builder, Kernel, Size, Val};

impl Builder {
    /// Gathers what the indices name, combines the updates with that small table, and writes the results back.
    pub(super) fn scatter_through_copy(
        &mut self,
        indexing: Indexing,
        combine: Func,
        [table, indices, updates]: [Val; 3],
    ) -> Result<Val> {
        let shape = self.sizes(updates);
        let firsts = self.first_occurrences(indexing, table, indices)?;
        let within = Indexing { mode: IndexMode::Lenient, ..indexing };
        let old = self.emit_gather(indexing, table, indices, &shape)?;
        let combined = self.emit_scatter(within, Some(combine), old, firsts, updates)?;
        let new = self.emit_gather(within, combined, firsts, &shape)?;
        self.emit_scatter(indexing, None, table, indices, new)
    }

    /// For each tuple of `indices`, the first position along the indexing's axis whose tuple names the same place.
    fn first_occurrences(&mut self, Indexing { axis, mode }: Indexing, table: Val, indices: Val) -> Result<Val> {
        let kernel = Kernel::new(move |io| {
            let (tuples, sizes) = (io.input::<i64>(0)?, io.input::<i64>(1)?);
            let shape = io.output_shape()?;
            let (len, inner) = (shape[axis], shape[axis + 1..].iter().product::<usize>());
            let (firsts, order) = (io.output::<usize>()?, io.scratch::<usize>(len)?);
            for line in 0..firsts.len() / len.max(1) {
                let at = |position: usize| (line / inner * len + position) * inner + line % inner;
                let wrap = |(&index, &size): (&i64, &i64)| {
                    if index < 0 && mode == IndexMode::FromEnd { index + size } else { index }
                };
                let place = |position: usize| tuples[at(position) * sizes.len()..].iter().zip(sizes).map(wrap);
                order.iter_mut().enumerate().for_each(|(position, slot)| *slot = position);
                order.sort_unstable_by(|&x, &y| place(x).cmp(place(y)).then(x.cmp(&y)));
                for equals in order.chunk_by(|&x, &y| place(x).eq(place(y))) {
                    equals.iter().for_each(|&position| firsts[at(position)] = equals[0]);
                }
            }
            Ok(())
        });
        let mut shape = self.sizes(indices);
        let depth = std::mem::replace(&mut shape[self.rank(indices) - 1], Size::ONE).number();
        let sizes = self.listed(DType::I64, &[depth], &self.sizes(table)[axis..][..depth])?;
        let inputs = [self.cast(indices, DType::I64)?, sizes];
        self.kernel1(kernel.scratch(shape[axis] * size_of::<usize>() + 16), &inputs, DType::I64, &shape)
    }
}
