//! Where the elements of a tensor lie in a flat buffer. Slices, transposes, reversals and broadcasts are layouts.

use smallvec::SmallVec;

use super::Shape;

/// The distance between neighbours along each axis, in elements: 0 on a broadcast axis, negative on a reversed one.
pub type Strides = SmallVec<[isize; 4]>;

/// A shape with its strides.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    pub shape: Shape,
    pub strides: Strides,
}

impl Layout {
    /// Row-major, with no gaps.
    pub fn dense(shape: &[usize]) -> Self {
        let mut strides = Strides::from_elem(1, shape.len());
        for axis in (1..shape.len()).rev() {
            strides[axis - 1] = strides[axis] * shape[axis] as isize;
        }
        Self { shape: shape.into(), strides }
    }

    /// The count of elements.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// Each axis as its size and stride.
    pub fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> + ExactSizeIterator + '_ {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    /// Whether the elements lie in row-major order with no gaps.
    pub fn is_dense(&self) -> bool {
        let follows = |next, (size, stride)| (size == 1 || stride == next).then_some(next * size as isize);
        self.is_empty() || self.axes().rev().try_fold(1, follows).is_some()
    }

    /// The offsets of the lowest and the highest element, relative to the first.
    pub fn reach(&self) -> (isize, isize) {
        let steps = self.axes().map(|(size, stride)| size.saturating_sub(1) as isize * stride);
        steps.fold((0, 0), |(low, high), step| (low + step.min(0), high + step.max(0)))
    }

    /// The same elements in the same order under another shape, if strides can express that.
    pub fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        if self.is_dense() {
            return Some(Self::dense(shape));
        }
        let mut merged = [self.clone()];
        Self::merge_axes(&mut merged);
        let mut runs = merged[0].axes().rev();
        let (mut left, mut stride) = (1, 0);
        let mut strides = Strides::from_elem(0, shape.len());
        for (axis, &size) in shape.iter().enumerate().rev().filter(|(_, size)| **size != 1) {
            if left == 1 {
                (left, stride) = runs.next()?;
            }
            if left % size != 0 {
                return None;
            }
            strides[axis] = stride;
            (left, stride) = (left / size, stride * size as isize);
        }
        Some(Self { shape: shape.into(), strides })
    }

    /// Gives layouts of one shape the fewest axes that walk the same elements in the same order, and at least one.
    pub fn merge_axes(layouts: &mut [Self]) {
        let Some(shape) = layouts.first().map(|layout| layout.shape.clone()) else { return };
        let mut rank = 0;
        for (axis, &size) in shape.iter().enumerate().filter(|(_, size)| **size != 1) {
            let joins = rank > 0 && layouts.iter().all(|l| l.strides[rank - 1] == l.strides[axis] * size as isize);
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
                *layout = Self::dense(&[1]);
            }
        }
    }
}

impl FromIterator<(usize, isize)> for Layout {
    fn from_iter<I: IntoIterator<Item = (usize, isize)>>(axes: I) -> Self {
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
