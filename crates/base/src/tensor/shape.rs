//! Shapes, whole and partly known.

use std::fmt;

use smallvec::SmallVec;

use super::DType;
use crate::error::{Result, bail, ensure};
use crate::limits;

/// The most axes that a [`Shape`] holds without allocating.
pub const INLINE_RANK: usize = 6;

/// The size of each axis.
pub type Shape = SmallVec<[usize; INLINE_RANK]>;

/// Shows sizes as `[2,4]`. A list that is far too long for a shape is cut short.
pub struct Dims<'a, T = usize>(pub &'a [T]);

impl<T: fmt::Display> fmt::Display for Dims<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown: Vec<_> = self.0.iter().take(2 * limits::RANK).map(T::to_string).collect();
        write!(f, "[{}{}]", shown.join(","), if shown.len() < self.0.len() { ",..." } else { "" })
    }
}

/// Fails if no tensor can have this many axes.
#[inline]
pub fn check_axes(rank: usize) -> Result<()> {
    ensure!(rank <= limits::RANK, Limit, "rank {rank} is past the limit of {}", limits::RANK);
    Ok(())
}

/// The bytes of a dense tensor, if it is within the limits. No product of a shape that passes can overflow.
#[inline]
pub fn byte_size(dtype: DType, shape: &[usize]) -> Result<usize> {
    check_axes(shape.len())?;
    let extent = shape.iter().try_fold(dtype.size().max(1), |bytes, &size| bytes.checked_mul(size.max(1)));
    match extent {
        Some(bytes) if bytes <= limits::TENSOR_BYTES => Ok(shape.iter().product::<usize>() * dtype.size()),
        Some(bytes) if bytes <= isize::MAX as usize && shape.contains(&0) => Ok(0),
        _ => bail!(Limit, "{dtype}{} is past the limit of {} bytes a tensor", Dims(shape), limits::TENSOR_BYTES),
    }
}

/// An axis of a tensor of `rank` axes, where negative ones count from the end.
pub fn axis(axis: i64, rank: usize) -> Result<usize> {
    let signed = rank as i64;
    ensure!((-signed..signed).contains(&axis), InvalidArgument, "axis {axis} is out of range for rank {rank}");
    Ok(axis.rem_euclid(signed) as usize)
}

/// The shape that two shapes broadcast to.
pub fn broadcast(a: &[usize], b: &[usize]) -> Result<Shape> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = Shape::from_slice(long);
    for (size, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        ensure!(*size == other || *size == 1 || other == 1, Shape, "the shapes do not broadcast");
        if *size == 1 {
            *size = other;
        }
    }
    Ok(shape)
}

/// A shape whose rank or sizes may be unknown. The default knows nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PartialShape(Option<SmallVec<[i64; 4]>>);

impl PartialShape {
    /// A shape of known rank, in which a negative size is unknown.
    pub fn new(sizes: &[i64]) -> Self {
        Self(Some(sizes.iter().map(|&size| size.max(-1)).collect()))
    }

    /// A shape of unknown rank.
    pub fn unknown() -> Self {
        Self(None)
    }

    /// The sizes, with -1 for an unknown one, if the rank is known.
    pub fn sizes(&self) -> Option<&[i64]> {
        self.0.as_deref()
    }

    /// The shape, if all of it is known.
    pub fn known(&self) -> Option<Shape> {
        self.sizes()?.iter().map(|&size| usize::try_from(size).ok()).collect()
    }

    /// Whether `shape` agrees with all that is known.
    pub fn admits(&self, shape: &[usize]) -> bool {
        self.sizes().is_none_or(|sizes| {
            sizes.len() == shape.len() && sizes.iter().zip(shape).all(|(&a, &b)| a < 0 || a as usize == b)
        })
    }

    /// All that both know alike.
    pub fn join(&self, other: &Self) -> Self {
        let both = self.sizes().zip(other.sizes()).filter(|(a, b)| a.len() == b.len());
        Self(both.map(|(a, b)| a.iter().zip(b).map(|(&a, &b)| if a == b { a } else { -1 }).collect()))
    }

    /// The count of axes, if it is known.
    pub fn rank(&self) -> Option<usize> {
        self.sizes().map(<[i64]>::len)
    }

    /// All that either knows, or `None` if they disagree.
    pub fn merge(&self, other: &Self) -> Option<Self> {
        let (Some(a), Some(b)) = (self.sizes(), other.sizes()) else {
            return Some(if self.0.is_some() { self.clone() } else { other.clone() });
        };
        let sizes = a.iter().zip(b).map(|(&a, &b)| (a == b || a < 0 || b < 0).then_some(a.max(b)));
        sizes.collect::<Option<_>>().filter(|_| a.len() == b.len()).map(|sizes| Self(Some(sizes)))
    }
}

impl From<&[usize]> for PartialShape {
    fn from(shape: &[usize]) -> Self {
        Self(Some(shape.iter().map(|&size| size as i64).collect()))
    }
}

impl fmt::Display for PartialShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(sizes) = self.sizes() else { return f.write_str("?") };
        let sizes: Vec<_> = sizes.iter().map(|&size| if size < 0 { "?".into() } else { size.to_string() }).collect();
        Dims(&sizes).fmt(f)
    }
}
