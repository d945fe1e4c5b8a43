//! The values of a run whose size is not known when it is compiled.

use std::sync::Arc;

use super::{DType, PartialShape, Tensor};
use crate::error::{Result, bail};

/// A value that lives outside the arena.
#[derive(Clone, Debug, Default)]
pub enum Object {
    /// No value: an unset item of a list, or the output of a branch that was not taken.
    #[default]
    Unset,
    Tensor(Tensor),
    List(Arc<List>),
}

/// A TensorList, TensorArray, stack or optional.
#[derive(Clone, Debug)]
pub struct List {
    pub dtype: DType,
    /// What is known about the shape of every item.
    pub item_shape: PartialShape,
    pub items: Vec<Object>,
}

impl Object {
    pub fn tensor(&self) -> Result<&Tensor> {
        match self {
            Self::Tensor(tensor) => Ok(tensor),
            Self::List(_) => bail!(DType, "expected a tensor, not a list"),
            Self::Unset => bail!(Failed, "the tensor has no value: its branch did not run"),
        }
    }

    pub fn list(&self) -> Result<&List> {
        match self {
            Self::List(list) => Ok(list),
            _ => bail!(DType, "expected a list, not a tensor"),
        }
    }

    /// The list to change. It is copied first if another object shares it.
    pub fn list_mut(&mut self) -> Result<&mut List> {
        match self {
            Self::List(list) => Ok(Arc::make_mut(list)),
            _ => bail!(DType, "expected a list, not a tensor"),
        }
    }

    /// Becomes a tensor of this type with unspecified values, in the memory that it has if it can.
    pub fn recycle(&mut self, dtype: DType, shape: &[usize]) -> Result<&mut [u8]> {
        if !matches!(self, Self::Tensor(_)) {
            *self = Self::Tensor(Tensor::zeros(dtype, shape)?);
        }
        let Self::Tensor(tensor) = self else { unreachable!("it was made a tensor above") };
        tensor.recycle(dtype, shape)
    }
}
