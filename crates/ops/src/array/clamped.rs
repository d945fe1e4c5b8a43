//! XLA's dynamic slices, whose start moves until the slice is inside the tensor. Keras keeps caches with them.

use super::region::{self, Region};
use crate::shared::expect_shape;
use crate::{OpDef, op};
use base::error::{Result, error};
use base::tensor::Dims;
use ir::{Builder, Size, Val};

pub const OPS: &[OpDef] = &[
    op("XlaDynamicSlice(input: T, start_indices: Tindices, size_indices: Tindices) -> (output: T)", |b, c| {
        let sizes = b.shape_in(c[2])?;
        let region = locate(b, c[0], c[1], &sizes)?;
        region::read(b, c[0], &region)
    }),
    op("XlaDynamicUpdateSlice(input: T, update: T, indices: Tindices) -> (output: T)", |b, c| {
        let region = locate(b, c[0], c[2], &b.sizes(c[1]))?;
        region::write(b, c[0], c[1], &region)
    }),
];

fn locate(b: &mut Builder, x: Val, starts: Val, sizes: &[Size]) -> Result<Region> {
    let whole = b.sizes(x);
    let misfit = || error!(Shape, "a slice of shape {} does not fit in {}", Dims(sizes), Dims(&whole));
    if sizes.len() != whole.len() {
        return Err(misfit());
    }
    sizes.iter().zip(&whole).try_for_each(|(part, &whole)| part.at_most(whole).require(&misfit))?;
    expect_shape(b, starts, "the start", &[sizes.len()])?;
    let mut region = Region::of_dense(b, x);
    let starts = b.conform(starts, &[sizes.len().into()])?;
    for (axis, start) in b.sizes_in(starts)?.into_iter().enumerate() {
        region.cut(axis, [start.greater(0).lesser(whole[axis] - sizes[axis]), sizes[axis]], Size::ONE);
    }
    Ok(region)
}
