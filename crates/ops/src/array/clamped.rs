//! XLA's dynamic slices, whose start moves until the slice is inside the tensor. Keras keeps caches with them.

use super::region::{self, Bounds, Region};
use crate::shared::expect_shape;
use crate::{OpDef, op};
use base::error::{Result, ensure};
use base::tensor::{Dims, Layout, Shape};
use ir::{Builder, Ty, Val};

pub const OPS: &[OpDef] = &[
    op("XlaDynamicSlice(input: T, start_indices: Tindices, size_indices: Tindices) -> (output: T)", |b, c| {
        let sizes = crate::shared::numbers_in(b, c[2])?;
        let ty = Ty::tensor(b.dtype(c[0]), &sizes);
        let locate = locator(b, c[0], c[1], sizes)?;
        region::read(b, c[0], &[c[1]], ty, locate)
    }),
    op("XlaDynamicUpdateSlice(input: T, update: T, indices: Tindices) -> (output: T)", |b, c| {
        let locate = locator(b, c[0], c[2], b.shape(c[1]))?;
        region::write(b, c[0], c[1], &[c[2]], locate)
    }),
];

fn locator(
    b: &Builder,
    x: Val,
    starts: Val,
    sizes: Shape,
) -> Result<impl Fn(&Layout, Bounds<'_, '_>) -> Result<Region> + use<>> {
    let fits = sizes.len() == b.rank(x) && sizes.iter().zip(b.dims(x)).all(|(part, whole)| part <= whole);
    ensure!(fits, Shape, "a slice of shape {} does not fit in {}", Dims(&sizes), Dims(b.dims(x)));
    expect_shape(b, starts, "the start", &[sizes.len()])?;
    Ok(move |whole: &Layout, bounds: Bounds<'_, '_>| {
        let starts = bounds.get(0)?;
        let start = |axis: usize| starts.get(axis).clamp(0, (whole.shape[axis] - sizes[axis]) as i64) as isize;
        let offset = (0..sizes.len()).map(|axis| start(axis) * whole.strides[axis]).sum();
        Ok(Region { offset, layout: Layout { shape: sizes.clone(), strides: whole.strides.clone() } })
    })
}
