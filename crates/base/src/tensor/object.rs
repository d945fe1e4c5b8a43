//! The values of a run whose size is not known when it is compiled.

use std::sync::Arc;

use super::{DType, Dims, PartialShape, Tensor};
use crate::error::{Result, bail, ensure};
use crate::limits::{self, Charge};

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
#[derive(Debug)]
pub struct List {
    pub dtype: DType,
    /// What is known about the shape of every item.
    pub item_shape: PartialShape,
    pub items: Vec<Object>,
    /// The most items that pushing may bring it to.
    pub most: Option<usize>,
    /// How deep lists have nested in it. Bounding this bounds the recursion that frees them.
    depth: usize,
    /// For the capacity of `items`.
    charge: Charge,
}

impl List {
    /// An empty list. One of dtype `Variant` takes items of any dtype.
    pub fn new(dtype: DType, item_shape: PartialShape) -> Self {
        Self { dtype, item_shape, items: Vec::new(), most: None, depth: 0, charge: Charge::default() }
    }

    fn try_clone(&self) -> Result<Self> {
        let mut copy = Self { most: self.most, depth: self.depth, ..Self::new(self.dtype, self.item_shape.clone()) };
        copy.charge = limits::make_room(&mut copy.items, self.items.len())?;
        copy.items.extend_from_slice(&self.items);
        Ok(copy)
    }

    /// Fails unless `item` may be put in the list.
    pub fn admit(&mut self, item: &Object) -> Result<()> {
        let (dtype, shape) = match item {
            Object::Unset => return Ok(()),
            Object::Tensor(tensor) => (tensor.dtype(), tensor.shape()),
            Object::List(inner) => {
                ensure!(inner.depth < limits::NESTING, Limit, "lists nest more than {} deep", limits::NESTING);
                self.depth = self.depth.max(inner.depth + 1);
                (DType::Variant, &[][..])
            }
        };
        ensure!(
            self.dtype == dtype || self.dtype == DType::Variant,
            DType,
            "the list holds {}, not {dtype}",
            self.dtype
        );
        ensure!(
            self.item_shape.admits(shape),
            Shape,
            "the list's items have shape {}, not {}",
            self.item_shape,
            Dims(shape)
        );
        Ok(())
    }

    /// Cuts the list to `len` items, or fills it up with unset ones.
    pub fn resize(&mut self, len: usize) -> Result<()> {
        let most = limits::TENSOR_BYTES / size_of::<Object>();
        ensure!(len <= most, Limit, "a list of {len} items is past the limit of {most}");
        if len > self.items.capacity() {
            let capacity = len.max(2 * self.items.capacity());
            self.charge = limits::make_room(&mut self.items, capacity)?;
        }
        self.items.resize(len, Object::Unset);
        Ok(())
    }

    /// Appends an item.
    pub fn push(&mut self, item: Object) -> Result<()> {
        let len = self.items.len();
        ensure!(self.most.is_none_or(|most| len < most), Failed, "the list is full at {len} items");
        self.admit(&item)?;
        self.resize(len + 1)?;
        self.items[len] = item;
        Ok(())
    }
}

impl Object {
    #[inline]
    pub fn tensor(&self) -> Result<&Tensor> {
        match self {
            Self::Tensor(tensor) => Ok(tensor),
            Self::List(_) => bail!(DType, "expected a tensor, not a list"),
            Self::Unset => bail!(Failed, "the tensor has no value: its branch did not run"),
        }
    }

    #[inline]
    pub fn list(&self) -> Result<&List> {
        match self {
            Self::List(list) => Ok(list),
            _ => bail!(DType, "expected a list, not a tensor"),
        }
    }

    /// The list to change. It is copied first if another object shares it.
    pub fn list_mut(&mut self) -> Result<&mut List> {
        let Self::List(list) = self else { bail!(DType, "expected a list, not a tensor") };
        if Arc::strong_count(list) > 1 {
            *list = Arc::new(list.try_clone()?);
        }
        Ok(Arc::get_mut(list).expect("nothing else holds it"))
    }

    /// Becomes a tensor of this type with unspecified values, in the memory that it has if it can.
    #[inline]
    pub fn recycle(&mut self, dtype: DType, shape: &[usize]) -> Result<&mut [u8]> {
        if !matches!(self, Self::Tensor(_)) {
            *self = Self::Tensor(Tensor::zeros(dtype, shape)?);
        }
        let Self::Tensor(tensor) = self else { unreachable!("it was made a tensor above") };
        tensor.recycle(dtype, shape)
    }
}
