//! Copies to and from a strided part of a dense tensor.

use super::indices::copy_row;
use base::error::{Result, ensure};
use base::tensor::{DType, Dims, Layout};
use ir::{Builder, Kernel, Size, Sizes, SymbolicLayout, Val};

/// Some elements of a tensor.
#[derive(Clone)]
pub struct Region {
    pub offset: Size,
    pub layout: SymbolicLayout,
}

impl Region {
    /// All of `x`, where it lies.
    pub fn of(b: &Builder, x: Val) -> Self {
        Self { offset: Size::ZERO, layout: b.strided(x) }
    }

    /// All of `x`, once it is dense.
    pub fn of_dense(b: &Builder, x: Val) -> Self {
        Self { offset: Size::ZERO, layout: SymbolicLayout::dense(&b.sizes(x)) }
    }

    /// Keeps `len` positions along `axis`, from `first`, `step` apart.
    pub fn cut(&mut self, axis: usize, [first, len]: [Size; 2], step: Size) {
        self.offset = self.offset + first * self.layout.strides[axis];
        self.layout.shape[axis] = len;
        if !len.at_most(1).is_certain() {
            self.layout.strides[axis] = self.layout.strides[axis] * step;
        }
    }

    /// Keeps one position along `axis`, which is dropped.
    pub fn pick(&mut self, axis: usize, position: Size) {
        self.layout.shape.remove(axis);
        self.offset = self.offset + position * self.layout.strides.remove(axis);
    }

    /// The vector from which [`Block::listed`] reads it in the run.
    fn list(&self, b: &mut Builder) -> Result<Val> {
        let sizes: Sizes =
            [self.offset].iter().chain(&self.layout.shape).chain(&self.layout.strides).copied().collect();
        b.listed(DType::I64, &[sizes.len()], &sizes)
    }
}

/// A region in numbers.
struct Block {
    offset: isize,
    layout: Layout,
}

impl Block {
    fn listed(numbers: &[i64]) -> Self {
        let (shape, strides) = numbers[1..].split_at(numbers.len() / 2);
        let layout = shape.iter().zip(strides).map(|(&size, &stride)| (size as usize, stride as isize)).collect();
        Self { offset: numbers[0] as isize, layout }
    }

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

/// A copy between blocks of one shape.
struct Transfer<'a> {
    target: &'a mut [u8],
    source: &'a [u8],
    /// The bytes of an element.
    width: usize,
    /// It is shown each run of the target's bytes before that is overwritten.
    announce: &'a dyn Fn(&[u8]) -> Result<()>,
}

impl Transfer<'_> {
    fn run(mut self, to: Block, from: Block) -> Result<()> {
        if to.layout.is_empty() {
            return Ok(());
        }
        let mut layouts = [to.layout, from.layout];
        Layout::merge_axes(&mut layouts);
        self.walk(&layouts, 0, [to.offset, from.offset])
    }

    fn walk(&mut self, layouts: &[Layout; 2], axis: usize, at: [isize; 2]) -> Result<()> {
        let (size, width) = (layouts[0].shape[axis], self.width);
        let steps = [layouts[0].strides[axis], layouts[1].strides[axis]];
        let mut places = (0..size as isize).map(|count| [at[0] + count * steps[0], at[1] + count * steps[1]]);
        if axis + 1 < layouts[0].shape.len() {
            return places.try_for_each(|at| self.walk(layouts, axis + 1, at));
        }
        let gap = steps[0].unsigned_abs() * width;
        if size == 1 || gap <= NEAR {
            let lowest = at[0].min(at[0] + (size as isize - 1) * steps[0]) as usize;
            (self.announce)(&self.target[lowest * width..][..(size - 1) * gap + width])?;
        } else {
            places.clone().try_for_each(|[to, _]| (self.announce)(&self.target[to as usize * width..][..width]))?;
        }
        if steps == [1, 1] {
            let [to, from] = at.map(|at| at as usize * width);
            copy_row(&mut self.target[to..], 0, &self.source[from..], 0, size * width);
        } else {
            places.for_each(|[to, from]| copy_row(self.target, to as usize, self.source, from as usize, width));
        }
        Ok(())
    }
}

/// Elements that are at most so many bytes apart are announced as one run, which takes less room than an entry for each.
const NEAR: usize = 24;

/// A copy of a region of `x`, as [`Region::of_dense`] lays it out. Unlike a view's, its strides may have either sign.
pub fn read(b: &mut Builder, x: Val, region: &Region) -> Result<Val> {
    let dtype = b.dtype(x);
    let kernel = Kernel::new(move |io| {
        let from = Block::listed(io.input(1)?);
        let (source, target) = (io.raw_input(0)?, io.output()?);
        Transfer { target, source, width: dtype.size(), announce: &|_| Ok(()) }
            .run(Block::whole(&from.layout.shape), from)
    });
    let inputs = [x, region.list(b)?];
    b.kernel1(kernel, &inputs, dtype, &region.layout.shape)
}

/// `x` with `value` broadcast into a region, as for [`read`]; in place if nothing reads `x` later.
pub fn write(b: &mut Builder, x: Val, value: Val, region: &Region) -> Result<Val> {
    let dtype = b.same_dtype(&[x, value])?;
    let kernel = Kernel::new(move |io| {
        let to = Block::listed(io.input(1)?);
        let value = io.view(0)?;
        let from = Block::repeating(value.shape(), &to.layout.shape)?;
        let target = io.output()?;
        Transfer { target, source: value.bytes(), width: dtype.size(), announce: &|old| io.announce(old) }.run(to, from)
    });
    let mut merged = [region.layout.clone()];
    SymbolicLayout::merge_axes(&mut merged);
    let count = region.layout.len();
    let outer = &merged[0].shape[..merged[0].shape.len() - 1];
    let runs = if merged[0].strides.last() == Some(&Size::ONE) && b.count(value) == count {
        ir::product(outer)
    } else {
        count
    };
    // A value that is a view of `x` would keep all of the old `x` alive.
    let value = if b.base(value) == b.base(x) { b.copy(value)? } else { value };
    let inputs = [x, value, region.list(b)?];
    b.kernel1(kernel.in_part(runs, count * dtype.size()), &inputs, dtype, &b.sizes(x))
}
