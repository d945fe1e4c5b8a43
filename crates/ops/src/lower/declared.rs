//! What a list says of the shape of its items.

use std::fmt;

use base::error::{Result, error};
use base::tensor::{Dims, PartialShape};
use ir::{Size, Sizes};

/// As a [`PartialShape`], whose sizes may be formulas of the inputs' sizes. The default knows nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DeclaredShape(Option<Vec<Option<Size>>>);

impl DeclaredShape {
    /// A shape of known rank, in which a negative size is unknown.
    pub fn new(sizes: &[Size]) -> Self {
        Self(Some(
            sizes
                .iter()
                .map(|&size| Some(size).filter(|size| !size.is_measured() && size.at_least(0).holds()))
                .collect(),
        ))
    }

    /// The sizes, with -1 for an unknown one, if the rank is known.
    pub fn sizes(&self) -> Option<Sizes> {
        Some(self.0.as_ref()?.iter().map(|size| size.unwrap_or(-Size::ONE)).collect())
    }

    /// The shape, if all of it is known.
    pub fn known(&self) -> Option<Sizes> {
        self.0.as_ref()?.iter().copied().collect()
    }

    /// Whether `shape` is sure to agree with all that is known.
    pub fn admits(&self, shape: &[Size]) -> bool {
        let agrees = |(own, &size): (&Option<Size>, &Size)| own.is_none_or(|own| own.equals(size).tie() == Some(true));
        self.0.as_ref().is_none_or(|own| own.len() == shape.len() && own.iter().zip(shape).all(agrees))
    }

    /// Fails, now or in the run, unless a list that is declared so can hold items of `shape`.
    pub fn check(&self, shape: &[Size]) -> Result<()> {
        let Some(own) = &self.0 else { return Ok(()) };
        let wanted: Sizes =
            own.iter().enumerate().map(|(axis, own)| own.or(shape.get(axis).copied()).unwrap_or(Size::ZERO)).collect();
        ir::require_same(&wanted, shape, &|| error!(Shape, "the list's items have shape {self}, not {}", Dims(shape)))
    }

    /// All that both know alike.
    pub fn join(&self, other: &Self) -> Self {
        let both = self.0.as_ref().zip(other.0.as_ref()).filter(|(a, b)| a.len() == b.len());
        Self(both.map(|(a, b)| a.iter().zip(b).map(|(a, b)| a.filter(|_| a == b)).collect()))
    }

    /// All that either knows, or `None` if they disagree.
    pub fn merge(&self, other: &Self) -> Option<Self> {
        let (Some(a), Some(b)) = (&self.0, &other.0) else {
            return Some(if self.0.is_some() { self } else { other }.clone());
        };
        let merged = |(&a, &b): (&Option<Size>, &Option<Size>)| {
            a.zip(b).is_none_or(|(a, b)| a.equals(b).holds()).then_some(a.or(b))
        };
        a.iter().zip(b).map(merged).collect::<Option<_>>().filter(|_| a.len() == b.len()).map(|sizes| Self(Some(sizes)))
    }
}

impl From<&PartialShape> for DeclaredShape {
    fn from(shape: &PartialShape) -> Self {
        shape
            .sizes()
            .map(|sizes| Self::new(&Sizes::from_iter(sizes.iter().map(|&size| size.into()))))
            .unwrap_or_default()
    }
}

impl fmt::Display for DeclaredShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(sizes) = &self.0 else { return f.write_str("?") };
        Dims(&Vec::from_iter(sizes.iter().map(|size| size.map_or("?".into(), |size| size.to_string())))).fmt(f)
    }
}
