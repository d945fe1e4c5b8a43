//! Moves elements from one layout to another: fills, broadcasts, slices, reversals and transposes.

use std::cmp::Reverse;
use std::ptr;

use fearless_simd::prelude::*;
use fearless_simd::u32x4;

use super::blocks::{BlockOperand, Blocks, MatrixBlock};
use super::simd::Baseline;
use base::error::Result;
use base::tensor::{ALIGN, Layout, Shape, with_width};
use runtime::{BoxedStep, Frame, Loc, Operand, Step, Target};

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
    let source = &blocks.places[0];
    let sink = &blocks.places[1];
    let unit = size as isize;
    let transposes = sink.column == unit && source.row == unit && source.column != 0 && source.column != unit;
    let kernel: CopyFn = with_width!(size, T => match source.column {
        _ if transposes && len >= 64 => transpose::<T>,
        0 if sink.column == unit => fill::<T>,
        column if column == unit && sink.column == unit => rows::<T>,
        column if column == -unit && sink.column == unit && blocks.columns > 4 => reversed::<T>,
        _ => strided::<T>,
    });
    let blocks = if transposes && blocks.rows >= 4 { blocks.cut(64, 64) } else { blocks };
    let cycles = if transposes { len } else { len * size / 16 };
    target.memory.boxed(StridedCopy { blocks: blocks.parallel(target, cycles, 0), kernel })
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
    order.sort_by_key(|&axis| Reverse(to.layout.strides[axis].unsigned_abs()));
    if let Some((_, outer)) = order.split_last_mut() {
        outer.sort_by_key(|&axis| from.layout.strides[axis] == 1);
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
struct CopySide<'a>(*mut u8, &'a BlockOperand);

impl CopySide<'_> {
    #[inline(always)]
    fn at<T>(self, row: usize, column: usize) -> *mut T {
        self.0.wrapping_offset(row as isize * self.1.row + column as isize * self.1.column).cast()
    }
}

/// Copies a block of so many rows and columns, which both sides hold. Complex numbers are less aligned than the
/// type that stands for them, so no access assumes alignment.
type CopyFn = unsafe fn(CopySide, CopySide, usize, usize);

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
                (self.kernel)(CopySide(source, from), CopySide(sink, to), rows, columns);
            })
        }
    }
}

/// Columns are consecutive on both sides.
unsafe fn rows<T>(from: CopySide, to: CopySide, rows: usize, columns: usize) {
    if columns <= 4 {
        // SAFETY: `strided` takes any block that this function does.
        return unsafe { strided::<T>(from, to, rows, columns) };
    }
    for row in 0..rows {
        // SAFETY: `StridedCopy::run` passes a block that lies in both operands, and `copy` chooses this kernel only for
        // consecutive columns.
        unsafe { ptr::copy(from.at::<u8>(row, 0), to.at(row, 0), columns * size_of::<T>()) };
    }
}

/// Each row repeats one element into consecutive columns.
unsafe fn fill<T: Copy>(from: CopySide, to: CopySide, rows: usize, columns: usize) {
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
unsafe fn reversed<T>(from: CopySide, to: CopySide, rows: usize, columns: usize) {
    for row in 0..rows {
        let (from, to) = (from.at::<T>(row, 0), to.at::<T>(row, 0));
        // SAFETY: `StridedCopy::run` passes a block that lies in both operands, and `copy` chooses this kernel only for
        // these strides.
        (0..columns).for_each(|j| unsafe { to.add(j).write_unaligned(from.sub(j).read_unaligned()) });
    }
}

/// Any strides. The longer side of the block is the inner loop.
unsafe fn strided<T>(from: CopySide, to: CopySide, rows: usize, columns: usize) {
    let mut axes = [(rows, from.1.row, to.1.row), (columns, from.1.column, to.1.column)];
    if columns <= 4 && rows > columns {
        axes.reverse();
    }
    let [outer, inner] = axes;
    for i in 0..outer.0 as isize {
        for j in 0..inner.0 as isize {
            // SAFETY: `StridedCopy::run` passes a block that lies in both operands, and the element lies in it.
            unsafe {
                let value = from.0.offset(i * outer.1 + j * inner.1).cast::<T>().read_unaligned();
                to.0.offset(i * outer.2 + j * inner.2).cast::<T>().write_unaligned(value);
            }
        }
    }
}

/// Rows are consecutive in the source and columns in the destination.
unsafe fn transpose<T: Copy>(from: CopySide, to: CopySide, rows: usize, columns: usize) {
    let tall = rows & !3;
    let wide = columns & !3;
    // SAFETY: `StridedCopy::run` passes a block that lies in both operands, and the squares and the two margins lie in
    // it.
    unsafe {
        for row in (0..tall).step_by(4) {
            for column in (0..wide).step_by(4) {
                transpose_square::<T>(from.at(row, column), from.1.column, to.at(row, column), to.1.row);
            }
        }
        for (row, column, rows, columns) in [(0, wide, tall, columns - wide), (tall, 0, rows - tall, columns)] {
            strided::<T>(CopySide(from.at(row, column), from.1), CopySide(to.at(row, column), to.1), rows, columns);
        }
    }
}

/// Transposes four runs of four elements. The runs of each side are so many bytes apart.
#[inline(always)]
unsafe fn transpose_square<T>(from: *const T, from_step: isize, to: *mut T, to_step: isize) {
    // SAFETY: `transpose` passes squares that lie in its block, and a vector of the baseline is just its four words.
    unsafe {
        if size_of::<T>() != 4 {
            for (i, j) in (0..16).map(|index| (index / 4, index % 4)) {
                let value = from.byte_offset(j * from_step).offset(i).read_unaligned();
                to.byte_offset(i * to_step).offset(j).write_unaligned(value);
            }
            return;
        }
        let read = |i: isize| from.byte_offset(i * from_step).cast::<u32x4<Baseline>>().read_unaligned();
        let (even, odd) = (read(0).interleave(read(2)), read(1).interleave(read(3)));
        let (upper, lower) = (even.0.interleave(odd.0), even.1.interleave(odd.1));
        for (i, run) in [(0, upper.0), (1, upper.1), (2, lower.0), (3, lower.1)] {
            to.byte_offset(i * to_step).cast::<u32x4<Baseline>>().write_unaligned(run);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sample::{Sample, run};
    use base::tensor::DType;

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
