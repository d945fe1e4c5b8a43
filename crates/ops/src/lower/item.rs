//! What a graph's tensor stands for while it is lowered.

use std::rc::Rc;

use smallvec::SmallVec;

use super::{DeclaredShape, Lowering, lists};
use base::error::{Result, bail};
use base::tensor::{DType, Shape, Tensor};
use ir::{Builder, Size, Sizes, Ty, Val};

/// One thing that can be assigned to: a variable, a stack or an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CellId(pub(super) usize);

/// A list in which no item is set, and whose length is known or follows from the inputs' sizes.
#[derive(Clone, Debug, PartialEq)]
pub struct ReservedList {
    pub dtype: DType,
    pub len: Size,
    pub item_shape: DeclaredShape,
    /// The most items that pushing may bring it to.
    pub most: Option<usize>,
}

/// A list that was `empty`, and has only had one static value pushed on it. A gradient keeps shapes in such lists, and
/// they stay known.
#[derive(Debug, PartialEq)]
pub struct Repeated {
    pub empty: ReservedList,
    pub item: StaticValue,
}

/// A small tensor that is the same wherever a run reads it.
#[derive(Debug, PartialEq)]
pub enum StaticValue {
    Constant(Tensor),
    /// Its elements are formulas of the inputs' sizes.
    Listed(DType, Shape, Sizes),
}

impl StaticValue {
    pub fn of(b: &mut Builder, value: Val) -> Result<Option<Self>> {
        if b.is_const(value) {
            return Ok(Some(Self::Constant(b.tensor(value)?)));
        }
        let sizes = b.elements(value)?.filter(|sizes| !sizes.iter().any(|size| size.is_measured()));
        Ok(sizes.map(|sizes| Self::Listed(b.dtype(value), b.shape(value), sizes)))
    }

    pub fn ty(&self) -> Ty {
        match self {
            Self::Constant(tensor) => Ty::tensor(tensor.dtype(), tensor.shape()),
            Self::Listed(dtype, shape, _) => Ty::tensor(*dtype, shape),
        }
    }

    pub fn value(&self, b: &mut Builder) -> Result<Val> {
        match self {
            Self::Constant(tensor) => Ok(b.constant(tensor.clone())),
            Self::Listed(dtype, shape, sizes) => b.listed(*dtype, shape, sizes),
        }
    }
}

/// The meaning of one of a node's outputs.
#[derive(Clone, Debug, PartialEq)]
pub enum Item {
    /// A tensor, or a list object.
    Value(Val),
    /// A list whose items are the rows of a tensor; an unset one is zeros. Beside it is the shape that the list was
    /// declared with, which may admit other items.
    Rows(Val, Rc<DeclaredShape>),
    Reserved(Box<ReservedList>),
    /// A list that repeats a constant, and its length as an int32.
    Repeats(Rc<Repeated>, Val),
    /// The gradient of an array before its first use: zeros, of shapes that are yet to be learnt.
    Zeros,
    /// A resource handle.
    Handle(CellId),
    /// A reference to a variable, which reads as what the variable holds by then. If it is fetched, it gives the value
    /// beside it: what the variable held when the reference was made.
    Ref(CellId, Option<Val>),
    /// What an uninitialised variable holds.
    Unset,
    /// The output of code that did not run.
    Never,
}

pub type Items = SmallVec<[Item; 1]>;

/// The result of a rule that has one output.
pub fn one(item: Item) -> Result<Items> {
    Ok([item].into())
}

impl Item {
    /// Its value, if it is a plain one.
    pub fn as_value(&self) -> Option<Val> {
        if let Self::Value(value) = self { Some(*value) } else { None }
    }
}

impl Lowering<'_> {
    /// The item as a value of the IR: a reference is read, and a list becomes an object.
    pub fn value(&mut self, item: &Item) -> Result<Val> {
        match item {
            Item::Value(value) => Ok(*value),
            Item::Ref(cell, _) => self.read(*cell).and_then(|held| self.value(&held)),
            Item::Rows(rows, declared) => {
                let declared = lists::declared_input(self, declared)?;
                lists::object_of_rows(self, *rows, declared)
            }
            Item::Reserved(reserved) => {
                let len = self.b.sized_scalar(DType::I64, reserved.len)?;
                lists::reserved_object(self, reserved, len, None)
            }
            Item::Repeats(repeated, len) => {
                let item = repeated.item.value(self.b)?;
                lists::reserved_object(self, &repeated.empty, *len, Some(item))
            }
            Item::Zeros => bail!(Internal, "a gradient array is used before it has shapes"),
            Item::Handle(_) => bail!(Unsupported, "a resource handle is used as a value"),
            Item::Unset | Item::Never => bail!(Failed, "the tensor has no value: its branch did not run"),
        }
    }

    /// The item, with a reference replaced by what its variable holds now.
    pub fn dereferenced(&mut self, item: &Item) -> Result<Item> {
        if let Item::Ref(cell, _) = item { self.read(*cell) } else { Ok(item.clone()) }
    }

    pub(super) fn fetched(&mut self, item: &Item) -> Result<Val> {
        match *item {
            Item::Ref(_, Some(value)) => Ok(value),
            Item::Handle(cell) => self.value(&Item::Ref(cell, None)),
            _ => self.value(item),
        }
    }
}
