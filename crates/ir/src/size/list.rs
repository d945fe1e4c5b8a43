//! Shapes and layouts whose sizes may be formulas.

use smallvec::SmallVec;

use super::Size;
use crate::require;
use base::error::Result;
use base::tensor::{INLINE_RANK, Layout, Shape, Strided};

/// The size of each axis.
pub type Sizes = SmallVec<[Size; INLINE_RANK]>;

pub type SymbolicLayout = Strided<Size>;

/// A shape, in numbers or in sizes.
pub trait ToSizes {
    fn to_sizes(&self) -> Sizes;
}

impl ToSizes for [usize] {
    fn to_sizes(&self) -> Sizes {
        self.iter().map(|&size| size.into()).collect()
    }
}

impl ToSizes for [Size] {
    fn to_sizes(&self) -> Sizes {
        Sizes::from_slice(self)
    }
}

impl<const N: usize> ToSizes for [usize; N] {
    fn to_sizes(&self) -> Sizes {
        self[..].to_sizes()
    }
}

impl<T: ToSizes + ?Sized> ToSizes for &T {
    fn to_sizes(&self) -> Sizes {
        T::to_sizes(self)
    }
}

/// There is none for no sizes, so that `&[]` has one meaning.
macro_rules! as_slices {
    ($($t:ty),*) => {$(
        impl ToSizes for $t {
            fn to_sizes(&self) -> Sizes {
                self[..].to_sizes()
            }
        }
    )*};
}

as_slices!(Shape, Sizes, Vec<usize>, Vec<Size>, [Size; 1], [Size; 2], [Size; 3], [Size; 4], [Size; 5], [Size; 6]);

/// The sizes as numbers, as [`Size::number`] gives them.
pub fn numbers(sizes: &[Size]) -> Shape {
    sizes.iter().map(|size| size.number()).collect()
}

pub fn product(sizes: &[Size]) -> Size {
    sizes.iter().fold(Size::ONE, |product, &size| product * size)
}

pub fn symbolic(layout: &Layout) -> SymbolicLayout {
    layout.axes().map(|(size, stride)| (size.into(), stride.into())).collect()
}

/// Fails with `error`, now or in the run, unless the shapes are the same.
pub fn require_same(a: &[Size], b: &[Size], error: &dyn Fn() -> base::error::Error) -> Result<()> {
    if a.len() != b.len() {
        return Err(error());
    }
    a.iter().zip(b).try_for_each(|(a, &b)| a.equals(b).require(error))
}

/// The shape that two shapes broadcast to.
pub fn broadcast_sizes(a: &[Size], b: &[Size]) -> Result<Sizes> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = Sizes::from_slice(long);
    for (size, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        *size = broadcast_size(*size, other)?;
    }
    Ok(shape)
}

fn broadcast_size(a: Size, b: Size) -> Result<Size> {
    if a == b || b == Size::ONE {
        return Ok(a);
    }
    if a == Size::ONE {
        return Ok(b);
    }
    // Of equal sizes a number is kept, and otherwise always the same formula.
    let (a, b) = if b.is_known() || !a.is_known() && b.to_bits() < a.to_bits() { (b, a) } else { (a, b) };
    match a.equals(b).tie() {
        Some(true) => return Ok(a),
        Some(false) if !(a - b).is_measured() => {
            if b.equals(1).holds() {
                return Ok(a);
            }
            require!(a.equals(1), Shape, "the shapes do not broadcast");
            return Ok(b);
        }
        _ => {}
    }
    require!(((a - b) * (a - 1) * (b - 1)).equals(0), Shape, "the shapes do not broadcast");
    Ok((b + (a - 1).indicator() * (a - b)).greater(0))
}
