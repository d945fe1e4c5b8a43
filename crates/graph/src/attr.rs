//! A node's attributes.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::{Function, annotations};
use base::tensor::{DType, PartialShape, Tensor};

/// The value of an attribute.
#[derive(Clone, Debug, PartialEq)]
pub enum Attr {
    /// An integer.
    Int(i64),
    /// A float. TensorFlow stores these in 32 bits.
    Float(f32),
    /// A flag.
    Bool(bool),
    /// Bytes, which are usually text.
    Bytes(Vec<u8>),
    /// A dtype.
    Type(DType),
    /// A shape.
    Shape(PartialShape),
    /// A tensor.
    Tensor(Tensor),
    /// A nested scope.
    Func(Arc<Function>),
    /// Values that are all of one other kind.
    List(Vec<Attr>),
}

macro_rules! conversions {
    ($($t:ty => $make:expr;)*) => {$(
        impl From<$t> for Attr {
            fn from(value: $t) -> Self {
                $make(value)
            }
        }
    )*};
}

conversions! {
    i64 => Attr::Int;
    f32 => Attr::Float;
    bool => Attr::Bool;
    &str => |text: &str| Attr::Bytes(text.into());
    DType => Attr::Type;
    PartialShape => Attr::Shape;
    Tensor => Attr::Tensor;
    Arc<Function> => Attr::Func;
}

impl<T: Into<Attr>> From<Vec<T>> for Attr {
    fn from(values: Vec<T>) -> Self {
        Self::List(values.into_iter().map(Into::into).collect())
    }
}

impl Attr {
    /// The functions that it holds.
    pub fn functions(&self) -> impl Iterator<Item = &Arc<Function>> {
        let values = if let Self::List(values) = self { values } else { std::slice::from_ref(self) };
        values.iter().filter_map(|value| if let Self::Func(function) = value { Some(function) } else { None })
    }
}

/// Attributes by name, in the order that they were first set.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Attrs(Vec<(Box<str>, Attr)>);

impl Attrs {
    /// No attributes.
    pub fn new() -> Self {
        Self::default()
    }

    /// No attributes, and room for exactly `count`.
    pub fn with_capacity(count: usize) -> Self {
        Self(Vec::with_capacity(count))
    }

    /// Those of a `Const` node.
    #[doc(hidden)]
    pub fn of_constant(value: Tensor) -> Self {
        Self::new().with("dtype", value.dtype()).with("value", value)
    }

    /// Sets one attribute, replacing its value if it has one.
    pub fn set(&mut self, name: &str, value: impl Into<Attr>) {
        match self.0.iter_mut().find(|(known, _)| **known == *name) {
            Some((_, old)) => *old = value.into(),
            None => self.0.push((name.into(), value.into())),
        }
    }

    /// The same attributes with one more set.
    #[must_use]
    pub fn with(mut self, name: &str, value: impl Into<Attr>) -> Self {
        self.set(name, value);
        self
    }

    /// The value that is set under `name`. An op's defaults are in its [`OpSignature`](super::OpSignature).
    pub fn get(&self, name: &str) -> Option<&Attr> {
        self.0.iter().find(|(known, _)| **known == *name).map(|(_, value)| value)
    }

    /// Unsets an attribute, and gives the value that it had.
    pub fn remove(&mut self, name: &str) -> Option<Attr> {
        let index = self.0.iter().position(|(known, _)| **known == *name)?;
        Some(self.0.remove(index).1)
    }

    /// Each name with its value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Attr)> {
        self.0.iter().map(|(name, value)| (&**name, value))
    }

    /// Those that hold the functions which the node runs. A saved gradient is not among them.
    pub fn scopes(&self) -> impl Iterator<Item = (&str, &Attr)> {
        self.iter().filter(|(name, attr)| attr.functions().next().is_some() && *name != annotations::GRADIENT)
    }

    /// The text that is set under `name`, unless it is empty.
    pub fn text(&self, name: &str) -> Option<&str> {
        match self.get(name)? {
            Attr::Bytes(bytes) if !bytes.is_empty() => str::from_utf8(bytes).ok(),
            _ => None,
        }
    }
}

impl Hash for Attr {
    /// A tensor adds only its shape and a function nothing, so that hashing stays cheap.
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Int(value) => value.hash(state),
            Self::Float(value) => (value + 0.0).to_bits().hash(state),
            Self::Bool(value) => value.hash(state),
            Self::Bytes(value) => value.hash(state),
            Self::Type(value) => value.hash(state),
            Self::Shape(value) => value.hash(state),
            Self::Tensor(value) => value.shape().hash(state),
            Self::Func(_) => {}
            Self::List(values) => values.hash(state),
        }
    }
}
