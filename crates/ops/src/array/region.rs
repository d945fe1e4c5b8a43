//! Copies to and from a strided part of a dense tensor, which may be found only during the run.

use super::indices::{Indices, copy_row};
use base::error::{Result, ensure};
use base::tensor::{Dims, Layout};
use ir::{Builder, Kernel, Ty, Val, Vals};
use runtime::Io;

/// Some elements of a tensor.
#[derive(Clone)]
pub struct Region {
    pub offset: isize,
    pub layout: Layout,
}

impl Region {
    /// All of a dense tensor.
    fn whole(shape: &[usize]) -> Self {
        Self { offset: 0, layout: Layout::dense(shape) }
    }

    /// A dense tensor of shape `from`, repeated to fill `shape`.
    fn repeating(from: &[usize], shape: &[usize]) -> Result<Self> {
        let mut layout: Layout = shape.iter().map(|&size| (size, 0)).collect();
        let mut axes = (0..shape.len()).rev();
        for (size, stride) in Layout::dense(from).axes().rev() {
            let axis = axes.next().filter(|&axis| size == shape[axis]);
            ensure!(axis.is_some() || size == 1, Shape, "{} does not broadcast to {}", Dims(from), Dims(shape));
            if let Some(axis) = axis {
                layout.strides[axis] = stride;
            }
        }
        Ok(Self { offset: 0, layout })
    }
}

/// Copies between regions of one shape, whose elements have `width` bytes.
fn transfer(target: &mut [u8], to: Region, source: &[u8], from: Region, width: usize) {
    fn walk(target: &mut [u8], source: &[u8], layouts: &[Layout; 2], axis: usize, at: [isize; 2], width: usize) {
        let size = layouts[0].shape[axis];
        let steps = [layouts[0].strides[axis], layouts[1].strides[axis]];
        let places = (0..size as isize).map(|count| [at[0] + count * steps[0], at[1] + count * steps[1]]);
        if axis + 1 < layouts[0].shape.len() {
            places.for_each(|at| walk(target, source, layouts, axis + 1, at, width));
        } else if steps == [1, 1] {
            copy_row(&mut target[at[0] as usize * width..], 0, &source[at[1] as usize * width..], 0, size * width);
        } else {
            places.for_each(|[to, from]| copy_row(target, to as usize, source, from as usize, width));
        }
    }
    if !to.layout.is_empty() {
        let mut layouts = [to.layout, from.layout];
        Layout::merge_axes(&mut layouts);
        walk(target, source, &layouts, 0, [to.offset, from.offset], width);
    }
}

/// The vectors of integers that say where a region lies. They are a kernel's inputs from the second on.
pub struct Bounds<'a, 'b>(&'a Io<'b>);

impl<'b> Bounds<'_, 'b> {
    pub fn get(&self, number: usize) -> Result<Indices<'b>> {
        Indices::of(self.0, number + 1)
    }
}

fn with_bounds(b: &mut Builder, tensors: &[Val], bounds: &[Val]) -> Result<Vals> {
    tensors.iter().map(|&tensor| Ok(tensor)).chain(bounds.iter().map(|&bound| b.indices(bound))).collect()
}

/// A copy, of type `ty`, of the region of `x` that `locate` finds from the layout of `x` and the `bounds`.
pub fn read(
    b: &mut Builder,
    x: Val,
    bounds: &[Val],
    ty: Ty,
    locate: impl Fn(&Layout, Bounds<'_, '_>) -> Result<Region> + Send + Sync + 'static,
) -> Result<Val> {
    let dtype = b.dtype(x);
    let layout = Layout::dense(b.dims(x));
    let kernel = Kernel::new(move |io| {
        let from = locate(&layout, Bounds(io))?;
        let out = io.sized_output(dtype, &from.layout.shape)?;
        transfer(out, Region::whole(&from.layout.shape), io.raw_input(0)?, from, dtype.size());
        Ok(())
    });
    let inputs = with_bounds(b, &[x], bounds)?;
    Ok(b.kernel(kernel, &inputs, &[ty])?[0])
}

/// `x` with `value` broadcast into the region that `locate` finds, as for [`read`].
pub fn write(
    b: &mut Builder,
    x: Val,
    value: Val,
    bounds: &[Val],
    locate: impl Fn(&Layout, Bounds<'_, '_>) -> Result<Region> + Send + Sync + 'static,
) -> Result<Val> {
    let dtype = b.same_dtype(&[x, value])?;
    let layout = Layout::dense(b.dims(x));
    let kernel = Kernel::new(move |io| {
        let to = locate(&layout, Bounds(io))?;
        let value = io.view(0)?;
        let from = Region::repeating(value.shape(), &to.layout.shape)?;
        transfer(io.output()?, to, value.bytes(), from, dtype.size());
        Ok(())
    });
    let inputs = with_bounds(b, &[x, value], bounds)?;
    b.kernel1(kernel.in_place(), &inputs, dtype, &b.shape(x))
}
