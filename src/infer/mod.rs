//! What is known of each tensor before a run: its dtype, and as much of its shape as can be told.
//!
//! Dtypes come from an op's signature, and shapes from its own lowering rule ([`symbolic`]). Only variables, lists
//! and control flow have rules here ([`rules`]). The compiler does not rely on any of it.

mod onnx;
mod rules;
mod signature;
mod symbolic;
mod table;

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

pub(crate) use signature::{arguments, complete_inputs, complete_outputs};
pub use table::Types;

use base::limits;
use base::tensor::{DType, PartialShape, Tensor};

/// What is known of a tensor. The default knows nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Type {
    /// Its dtype, which is unknown only behind an op that the library lacks.
    pub dtype: Option<DType>,
    /// Its shape.
    pub shape: PartialShape,
    /// What a resource handle's variable holds, or each item of a list.
    pub content: Option<Arc<Type>>,
    /// The elements of a small int32 or int64 tensor, such as a shape, as far as they are known.
    pub ints: Option<Arc<[Option<i64>]>>,
    /// The bytes of a small tensor of floats or bools that ONNX's ops make of constants, as their shape arithmetic does.
    pub bytes: Option<Arc<[u8]>>,
    /// Whether it is a reference to a variable of TensorFlow 1.
    pub is_ref: bool,
}

/// The most elements of a tensor whose value is tracked.
const MOST_INTS: usize = 2 * limits::RANK;

impl Type {
    /// A tensor of this dtype and shape.
    pub fn new(dtype: DType, shape: PartialShape) -> Self {
        Self { dtype: Some(dtype), shape, ..Self::default() }
    }

    /// A resource handle or a list, with what it holds.
    pub fn holder(dtype: DType, content: Self) -> Self {
        Self { content: Some(Arc::new(content)), ..Self::new(dtype, PartialShape::new(&[])) }
    }

    /// The type of a constant.
    pub fn of(tensor: &Tensor) -> Self {
        let mut ty = Self::new(tensor.dtype(), tensor.shape().into());
        if ty.small_len().is_some() {
            ty.ints = tensor.view().to_i64s().ok().map(|ints| ints.into_iter().map(Some).collect());
        }
        ty
    }

    /// Whether it is a resource handle or a reference.
    pub fn is_variable(&self) -> bool {
        self.is_ref || self.dtype == Some(DType::Resource)
    }

    /// The type of what an op reads when it is given this: a variable's value, or else the tensor itself.
    pub fn read(&self) -> Self {
        match self.dtype {
            Some(DType::Resource) => self.content.as_deref().cloned().unwrap_or_default(),
            _ => Self { is_ref: false, ..self.clone() },
        }
    }

    /// The type of a tensor like this one whose elements may differ.
    pub fn varying(&self) -> Self {
        Self { ints: None, bytes: None, ..self.clone() }
    }

    /// Its elements, if they are all known.
    pub fn known_ints(&self) -> Option<Vec<i64>> {
        self.ints.as_ref()?.iter().copied().collect()
    }

    /// All that holds of a tensor that has either type.
    pub fn join(&self, other: &Self) -> Self {
        let ints = self.ints.as_ref().zip(other.ints.as_ref()).filter(|_| self.shape == other.shape);
        Self {
            dtype: self.dtype.or(other.dtype),
            shape: self.shape.join(&other.shape),
            content: self.content.as_ref().zip(other.content.as_ref()).map(|(a, b)| Arc::new(a.join(b))),
            ints: ints.map(|(a, b)| a.iter().zip(&**b).map(|(a, b)| a.filter(|_| a == b)).collect()),
            bytes: self.bytes.clone().filter(|_| self == other),
            is_ref: self.is_ref && other.is_ref,
        }
    }

    /// The count of its elements, if it is a tensor whose value is worth tracking.
    fn small_len(&self) -> Option<usize> {
        let shape = self.shape.known().filter(|_| matches!(self.dtype, Some(DType::I32 | DType::I64)))?;
        shape.iter().try_fold(1usize, |len, &size| len.checked_mul(size)).filter(|&len| len <= MOST_INTS)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.dtype {
            Some(dtype) => write!(f, "{dtype} {}", self.shape),
            None => write!(f, "? {}", self.shape),
        }
    }
}

/// The types of a graph that several threads read.
#[derive(Default)]
pub(crate) struct SharedTypes(pub Mutex<Types>);

impl Clone for SharedTypes {
    fn clone(&self) -> Self {
        Self(Mutex::new(self.0.lock().clone()))
    }
}
