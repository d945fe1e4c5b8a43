//! Moves elements from one layout to another: fills, broadcasts, slices, reversals and transposes.

mod transpose;

use std::cmp::Reverse;
use std::ptr;

use crate::blocks::{BlockOperand, Blocks, MatrixBlock};
use base::error::Result;
use base::sort::ColdSort;
use base::tensor::{ALIGN, Layout, Shape, with_width};
use runtime::{BoxedStep, Frame, Loc, Operand, SimdLevel, Step, Target};

/// The most bytes that are moved between two checks of the cancellation token.
const BYTES_BETWEEN_CHECKS: usize = 1 << 22;

/// Copies between operands of one shape and element size, with any strides on both sides.
pub fn copy(target: Target, from: &Operand, to: &Operand) -> BoxedStep {
    let size = to.dtype.size();
    let len = to.layout.len();
    if len == 0 || len * size <= BYTES_BETWEEN_CHECKS && from.layout.is_dense() && to.layout.is_dense() {
        return dense(target, from, to, len * size);
    }
    let [from, to] = in_writing_order(from, to);
    let blocks = Blocks::new(target.memory, [&from, &to].into_iter());
    let [from, to] = [0, 1].map(|place| CopySide::new(ptr::null_mut(), &blocks.places[place]));
    let whole = CopyBlock { from, to, rows: blocks.rows, columns: blocks.columns };
    let (kernel, cut) = whole.kernel(target.level, size);
    let (blocks, cycles) = match cut {
        Some([rows, columns]) => (blocks.cut(rows, columns), len * size.max(4) / 8),
        None => (blocks, len * size / 16),
    };
    target.memory.boxed(StridedCopy { blocks: blocks.parallel(target, cycles, 0), kernel })
}

impl CopyBlock {
    /// The kernel for blocks with these strides, in which a side of at most 4 stays as it is. For a transposition it also
    /// gives the rows and columns that fit in cache.
    pub fn kernel(&self, level: SimdLevel, size: usize) -> (CopyFn, Option<[usize; 2]>) {
        let Self { from, to, .. } = self;
        let unit = size as isize;
        let transposes = to.column == unit && from.row == unit && from.column != 0 && from.column != unit;
        if let Some((kernel, cut)) = transpose::choose(level, self, size).filter(|_| transposes) {
            return (kernel, Some(cut));
        }
        let kernel: CopyFn = with_width!(size, T => match from.column {
            0 if to.column == unit => fill::<T>,
            column if column == unit && to.column == unit => rows::<T>,
            column if column == -unit && to.column == unit && self.columns > 4 => reversed::<T>,
            _ => strided::<T>,
        });
        (kernel, (transposes && self.rows >= 4).then_some([64, 64]))
    }
}

fn dense(target: Target, from: &Operand, to: &Operand, bytes: usize) -> BoxedStep {
    let whole = from.padded && to.padded;
    let (from, to) = (from.loc, to.loc);
    match bytes {
        1 => target.memory.boxed(OverlappingCopy::<1> { from, to, last: 0 }),
        4..8 => target.memory.boxed(OverlappingCopy::<4> { from, to, last: bytes - 4 }),
        8..16 => target.memory.boxed(OverlappingCopy::<8> { from, to, last: bytes - 8 }),
        16..=32 if !whole => target.memory.boxed(OverlappingCopy::<16> { from, to, last: bytes - 16 }),
        _ => {
            target.memory.boxed(ByteCopy { from, to, bytes: if whole { bytes.next_multiple_of(ALIGN) } else { bytes } })
        }
    }
}

/// Orders the axes so that writes are consecutive, and the axis before the last has consecutive reads if one does.
fn in_writing_order(from: &Operand, to: &Operand) -> [Operand; 2] {
    let mut order: Shape = (0..to.layout.shape.len()).filter(|&a| to.layout.shape[a] != 1).collect();
    order.cold_sort_by_key(|&axis| Reverse(to.layout.strides[axis].unsigned_abs()));
    if let Some((_, outer)) = order.split_last_mut() {
        outer.cold_sort_by_key(|&axis| from.layout.strides[axis] == 1);
    }
    [from, to].map(|&Operand { loc, dtype, ref layout, .. }| {
        let layout: Layout = order.iter().map(|&axis| (layout.shape[axis], layout.strides[axis])).collect();
        Operand { loc, dtype, layout, padded: false }
    })
}

/// From `N` to twice `N` bytes, moved as the first `N` and the last `N`.
struct OverlappingCopy<const N: usize> {
    from: Loc,
    to: Loc,
    last: usize,
}

impl<const N: usize> Step for OverlappingCopy<N> {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        // SAFETY: `dense` chose `last + N` to be the size of both operands, which are valid by the contract of
        // `Step::run`.
        unsafe {
            let (from, to) = (frame.at::<[u8; N]>(self.from), frame.at::<[u8; N]>(self.to));
            let (head, tail) = (*from, *from.byte_add(self.last));
            *to.byte_add(self.last) = tail;
            *to = head;
        }
        Ok(())
    }
}

/// Consecutive bytes.
struct ByteCopy {
    from: Loc,
    to: Loc,
    bytes: usize,
}

impl Step for ByteCopy {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        // SAFETY: `dense` counts only bytes that both operands own, and they are valid by the contract of `Step::run`.
        unsafe { ptr::copy(frame.at::<u8>(self.from), frame.at(self.to), self.bytes) };
        Ok(())
    }
}

/// One operand's part of a block.
#[derive(Clone, Copy)]
pub struct CopySide {
    pub first: *mut u8,
    /// The bytes from row to row.
    pub row: isize,
    pub column: isize,
}

impl CopySide {
    #[inline(always)]
    fn new(first: *mut u8, place: &BlockOperand) -> Self {
        Self { first, row: place.row, column: place.column }
    }

    #[inline(always)]
    fn at<T>(self, row: usize, column: usize) -> *mut T {
        self.first.wrapping_offset(row as isize * self.row + column as isize * self.column).cast()
    }
}

/// Copies a block, which both sides hold. Complex numbers are less aligned than the
/// type that stands for them, so no access assumes alignment.
pub type CopyFn = unsafe fn(&CopyBlock);

#[derive(Clone, Copy)]
pub struct CopyBlock {
    pub from: CopySide,
    pub to: CopySide,
    pub rows: usize,
    pub columns: usize,
}

struct StridedCopy {
    blocks: Blocks,
    kernel: CopyFn,
}

impl Step for StridedCopy {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        let (from, to) = (&self.blocks.places[0], &self.blocks.places[1]);
        // SAFETY: the operands are valid by the contract of `Step::run`. `Blocks::each` gives only blocks that lie in
        // the operands, and `copy` chose the kernel for their strides.
        unsafe {
            self.blocks.each(frame, |MatrixBlock { at: [source, sink], rows, columns, .. }| {
                (self.kernel)(&CopyBlock {
                    from: CopySide::new(source, from),
                    to: CopySide::new(sink, to),
                    rows,
                    columns,
                });
            })
        }
    }
}

/// Columns are consecutive on both sides.
unsafe fn rows<T>(block @ &CopyBlock { from, to, rows, columns }: &CopyBlock) {
    if columns <= 4 {
        // SAFETY: `strided` takes any block that this function does.
        return unsafe { strided::<T>(block) };
    }
    for row in 0..rows {
        // SAFETY: `StridedCopy::run` passes a block that lies in both operands, and `copy` chooses this kernel only for
        // consecutive columns.
        unsafe { ptr::copy(from.at::<u8>(row, 0), to.at(row, 0), columns * size_of::<T>()) };
    }
}

/// Each row repeats one element into consecutive columns.
unsafe fn fill<T: Copy>(&CopyBlock { from, to, rows, columns }: &CopyBlock) {
    for row in 0..rows {
        // SAFETY: `StridedCopy::run` passes a block that lies in both operands, and `copy` chooses this kernel only for
        // consecutive columns in the destination.
        unsafe {
            let value = from.at::<T>(row, 0).read_unaligned();
            let to = to.at::<T>(row, 0);
            (0..columns).for_each(|column| to.add(column).write_unaligned(value));
        }
    }
}

/// Columns are consecutive on both sides, and run backwards in the source.
unsafe fn reversed<T>(&CopyBlock { from, to, rows, columns }: &CopyBlock) {
    for row in 0..rows {
        let (from, to) = (from.at::<T>(row, 0), to.at::<T>(row, 0));
        // SAFETY: `StridedCopy::run` passes a block that lies in both operands, and `copy` chooses this kernel only for
        // these strides.
        (0..columns).for_each(|j| unsafe { to.add(j).write_unaligned(from.sub(j).read_unaligned()) });
    }
}

/// Any strides. The longer side of the block is the inner loop.
unsafe fn strided<T>(&CopyBlock { from, to, rows, columns }: &CopyBlock) {
    let mut axes = [(rows, from.row, to.row), (columns, from.column, to.column)];
    if columns <= 4 && rows > columns {
        axes.reverse();
    }
    let [outer, inner] = axes;
    for i in 0..outer.0 as isize {
        for j in 0..inner.0 as isize {
            // SAFETY: `StridedCopy::run` passes a block that lies in both operands, and the element lies in it.
            unsafe {
                let value = from.first.offset(i * outer.1 + j * inner.1).cast::<T>().read_unaligned();
                to.first.offset(i * outer.2 + j * inner.2).cast::<T>().write_unaligned(value);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sample::{Sample, run, targets};
    use base::tensor::DType;

    #[test]
    fn planes_and_pixels_turn_into_each_other() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (dtype, channels) in [DType::U8, DType::I16, DType::F32, DType::F64]
            .into_iter()
            .flat_map(|dtype| (2..20).map(move |channels| (dtype, channels)))
        {
            let pixels = rng.usize(30..5000);
            let planes = Layout::dense(&[2, channels, pixels]);
            let interleaved = [(2, (channels * pixels) as isize), (channels, 1), (pixels, channels as isize)];
            let layouts = [planes, interleaved.into_iter().collect()];
            for (target, source) in targets().flat_map(|target| [(target, 0), (target, 1)]) {
                let from = Sample::new(dtype, layouts[source].clone(), false, || rng.u8(1..).into());
                let to = Sample::new(dtype, layouts[1 - source].clone(), false, || 0.0);
                run(&*copy(target, &from.operand, &to.operand)).unwrap();
                assert!(to.values() == from.values(), "{:?} to {:?}", from.operand, to.operand);
            }
        }
    }

    #[test]
    fn any_layout_copies_to_any_other() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..1500 {
            let dtype = rng.choice([DType::U8, DType::I16, DType::F32, DType::C64, DType::C128]).unwrap();
            let rank = rng.usize(..5);
            let shape: Vec<usize> = (0..rank).map(|_| rng.usize(1..[1, 40, 100, 14, 6][rank])).collect();
            let mut source = rng.fork();
            let from = Sample::strided(&mut rng, dtype, &shape, || source.u8(1..).into());
            let to = Sample::strided(&mut rng, dtype, &shape, || 0.0);
            if !to.operand.layout.strides.contains(&0) {
                run(&*copy(Target::default(), &from.operand, &to.operand)).unwrap();
                assert_eq!(to.values(), from.values(), "{:?} to {:?}", from.operand, to.operand);
            }
        }
    }
}
