//! Where the elements of a tensor lie in a flat buffer. Slices, transposes, reversals and broadcasts are layouts.

use std::fmt::Debug;
use std::hash::Hash;
use std::ops::Mul;

use smallvec::SmallVec;

use super::INLINE_RANK;

/// The distance between neighbours along each axis, in elements: 0 on a broadcast axis, negative on a reversed one.
pub type Strides = SmallVec<[isize; INLINE_RANK]>;

/// The size of an axis: a number, or the compiler's formula for one. Equal formulas are equal numbers, but unequal ones
/// may be too, so a layout of formulas can fail to see that it is dense, or that it can be reshaped.
pub trait Extent: Copy + Debug + Eq + Hash + Mul<Output = Self> {
    type Stride: Copy + Debug + Eq + Hash + Mul<Output = Self::Stride>;
    const ZERO: Self;
    const ONE: Self;

    fn to_stride(self) -> Self::Stride;

    /// The quotient, if nothing remains.
    fn exact_div(self, divisor: Self) -> Option<Self>;
}

impl Extent for usize {
    type Stride = isize;
    const ZERO: Self = 0;
    const ONE: Self = 1;

    #[inline]
    fn to_stride(self) -> isize {
        self as isize
    }

    #[inline]
    fn exact_div(self, divisor: Self) -> Option<Self> {
        self.is_multiple_of(divisor).then(|| self / divisor)
    }
}

/// A shape with its strides.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Strided<N: Extent> {
    pub shape: SmallVec<[N; INLINE_RANK]>,
    pub strides: SmallVec<[N::Stride; INLINE_RANK]>,
}

/// A shape with its strides, all numbers.
pub type Layout = Strided<usize>;

impl<N: Extent> Strided<N> {
    /// Row-major, with no gaps.
    pub fn dense(shape: &[N]) -> Self {
        let mut strides = SmallVec::from_elem(N::ONE.to_stride(), shape.len());
        for axis in (1..shape.len()).rev() {
            strides[axis - 1] = strides[axis] * shape[axis].to_stride();
        }
        Self { shape: SmallVec::from_slice(shape), strides }
    }

    /// The count of elements.
    pub fn len(&self) -> N {
        self.shape.iter().fold(N::ONE, |len, &size| len * size)
    }

    pub fn is_empty(&self) -> bool {
        self.shape.contains(&N::ZERO)
    }

    /// Each axis as its size and stride.
    pub fn axes(&self) -> impl DoubleEndedIterator<Item = (N, N::Stride)> + ExactSizeIterator + '_ {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    /// Whether the elements lie in row-major order with no gaps.
    pub fn is_dense(&self) -> bool {
        let follows =
            |next, (size, stride): (N, N::Stride)| (size == N::ONE || stride == next).then(|| next * size.to_stride());
        self.is_empty() || self.axes().rev().try_fold(N::ONE.to_stride(), follows).is_some()
    }

    /// The same elements in the same order under another shape, if strides can express that.
    pub fn reshaped(&self, shape: &[N]) -> Option<Self> {
        if self.is_dense() {
            return Some(Self::dense(shape));
        }
        let mut merged = [self.clone()];
        Self::merge_axes(&mut merged);
        let mut runs = merged[0].axes().rev();
        let (mut left, mut stride) = (N::ONE, N::ZERO.to_stride());
        let mut strides = SmallVec::from_elem(stride, shape.len());
        for (axis, &size) in shape.iter().enumerate().rev().filter(|(_, size)| **size != N::ONE) {
            if left == N::ONE {
                (left, stride) = runs.next()?;
            }
            strides[axis] = stride;
            (left, stride) = (left.exact_div(size)?, stride * size.to_stride());
        }
        Some(Self { shape: SmallVec::from_slice(shape), strides })
    }

    /// Gives layouts of one shape the fewest axes that walk the same elements in the same order, and at least one.
    pub fn merge_axes(layouts: &mut [Self]) {
        let Some(shape) = layouts.first().map(|layout| layout.shape.clone()) else { return };
        let mut rank = 0;
        for (axis, &size) in shape.iter().enumerate().filter(|(_, size)| **size != N::ONE) {
            let joins = rank > 0 && layouts.iter().all(|l| l.strides[rank - 1] == l.strides[axis] * size.to_stride());
            rank += usize::from(!joins);
            for layout in layouts.iter_mut() {
                layout.shape[rank - 1] = if joins { layout.shape[rank - 1] * size } else { size };
                layout.strides[rank - 1] = layout.strides[axis];
            }
        }
        for layout in layouts {
            layout.shape.truncate(rank);
            layout.strides.truncate(rank);
            if rank == 0 {
                *layout = Self::dense(&[N::ONE]);
            }
        }
    }
}

impl Layout {
    /// The offsets of the lowest and the highest element, relative to the first.
    pub fn reach(&self) -> (isize, isize) {
        let steps = self.axes().map(|(size, stride)| size.saturating_sub(1) as isize * stride);
        steps.fold((0, 0), |(low, high), step| (low + step.min(0), high + step.max(0)))
    }
}

impl<N: Extent> FromIterator<(N, N::Stride)> for Strided<N> {
    fn from_iter<I: IntoIterator<Item = (N, N::Stride)>>(axes: I) -> Self {
        let (shape, strides) = axes.into_iter().unzip();
        Self { shape, strides }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_strided_layout_reshapes_only_within_its_runs() {
        let columns: Layout = [(6, 10), (4, 1)].into_iter().collect();
        assert_eq!(columns.reshaped(&[2, 3, 1, 2, 2]).unwrap().strides[..], [30, 10, 0, 2, 1]);
        assert_eq!(columns.reshaped(&[24]), None);
        assert_eq!(columns.reshaped(&[3, 8]), None);
    }

    #[test]
    fn axes_merge_only_where_every_layout_allows() {
        let mut layouts = [Layout::dense(&[2, 1, 3, 4]), [(2, 0), (1, 7), (3, 0), (4, 1)].into_iter().collect()];
        Layout::merge_axes(&mut layouts);
        assert_eq!(layouts, [Layout::dense(&[6, 4]), [(6, 0), (4, 1)].into_iter().collect()]);
    }
}
