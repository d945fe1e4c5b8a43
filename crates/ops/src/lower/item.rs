//! What a graph's tensor stands for while it is lowered, and how such things pass through loops and branches.

use std::sync::Arc;

use smallvec::SmallVec;

use super::Lowering;
use base::error::{Result, bail, ensure};
use base::tensor::{DType, Dims, List, Object, PartialShape, Tensor};
use ir::{Kernel, Op, Ty, Val};
use runtime::Io;

/// One thing that can be assigned to: a variable, a stack or an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CellId(pub(super) usize);

/// A list of known length in which no item is set.
#[derive(Clone, Debug, PartialEq)]
pub struct ReservedList {
    pub dtype: DType,
    pub len: usize,
    pub item_shape: PartialShape,
    /// The most items that pushing may bring it to.
    pub most: Option<usize>,
}

impl ReservedList {
    /// The list as an object.
    pub fn object(&self) -> Result<Object> {
        let mut list = List::new(self.dtype, self.item_shape.clone());
        list.most = self.most;
        list.resize(self.len)?;
        Ok(Object::List(Arc::new(list)))
    }
}

/// A list that was `empty`, and has only had one constant pushed on it. A gradient keeps shapes in such lists, and
/// they stay known.
#[derive(Debug, PartialEq)]
pub struct Repeated {
    pub empty: ReservedList,
    pub item: Tensor,
}

/// The meaning of one of a node's outputs.
#[derive(Clone, Debug, PartialEq)]
pub enum Item {
    /// A tensor, or a list object.
    Value(Val),
    /// A list whose items are the rows of a tensor; an unset one is zeros. Beside it is the shape that the list was
    /// declared with, which may admit other items.
    Rows(Val, Arc<PartialShape>),
    Reserved(Box<ReservedList>),
    /// A list that repeats a constant, and its length as an int32.
    Repeats(Arc<Repeated>, Val),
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

/// What is known of an item where paths meet: after a branch, or at the top of a loop.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum AbstractValue {
    /// The same item on every path, so nothing is carried.
    Same(Item),
    Value(Ty),
    Rows(Ty, Arc<PartialShape>),
    Repeats(Arc<Repeated>, Ty),
}

impl AbstractValue {
    /// The type of the value that carries it.
    pub fn carrier(&self) -> Option<&Ty> {
        if let Self::Value(ty) | Self::Rows(ty, _) | Self::Repeats(_, ty) = self { Some(ty) } else { None }
    }

    /// The item, given a way to get its carrier.
    pub fn item(&self, carrier: impl FnOnce(&Ty) -> Val) -> Item {
        match self {
            Self::Same(item) => item.clone(),
            Self::Value(ty) => Item::Value(carrier(ty)),
            Self::Rows(ty, declared) => Item::Rows(carrier(ty), declared.clone()),
            Self::Repeats(repeated, ty) => Item::Repeats(repeated.clone(), carrier(ty)),
        }
    }

    /// Its type as an object or a tensor.
    fn plain(&self) -> Result<Ty> {
        Ok(match self {
            Self::Value(ty) => ty.clone(),
            Self::Rows(Ty::Tensor(dtype, shape), _) => Ty::list(Ty::tensor(*dtype, &shape[1..])),
            Self::Repeats(repeated, _) => Ty::list(Ty::tensor(repeated.item.dtype(), repeated.item.shape())),
            Self::Same(Item::Reserved(_) | Item::Zeros) => Ty::list(Ty::Never),
            Self::Same(Item::Unset) => Ty::Any,
            _ => bail!(Unsupported, "which variable or array is meant depends on the data"),
        })
    }

    /// The abstract value that covers both. Neither is `Same` of a value: [`Lowering::abstract_value`] gives those
    /// their types.
    pub fn join(&self, other: &Self) -> Result<Self> {
        Ok(match (self, other) {
            (a, b) if a == b => a.clone(),
            (Self::Same(Item::Never), abstraction) | (abstraction, Self::Same(Item::Never)) => abstraction.clone(),
            (Self::Same(Item::Zeros), rows @ Self::Rows(..)) | (rows @ Self::Rows(..), Self::Same(Item::Zeros)) => {
                rows.clone()
            }
            (Self::Same(Item::Reserved(reserved)), abstraction @ Self::Repeats(repeated, _))
            | (abstraction @ Self::Repeats(repeated, _), Self::Same(Item::Reserved(reserved)))
                if **reserved == repeated.empty =>
            {
                abstraction.clone()
            }
            (Self::Same(Item::Reserved(reserved)), Self::Rows(ty @ Ty::Tensor(_, shape), declared))
            | (Self::Rows(ty @ Ty::Tensor(_, shape), declared), Self::Same(Item::Reserved(reserved)))
                if reserved.len == shape[0] =>
            {
                Self::Rows(ty.clone(), declared.join(&reserved.item_shape).into())
            }
            (Self::Rows(ty, declared), Self::Rows(same, other)) if ty == same => {
                Self::Rows(ty.clone(), declared.join(other).into())
            }
            (Self::Value(Ty::Tensor(a, _)), Self::Value(Ty::Tensor(b, _))) if a != b => {
                bail!(DType, "a value is {a} on one path and {b} on another")
            }
            (a, b) => Self::Value(a.plain()?.join(&b.plain()?)),
        })
    }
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
                let ty = self.abstract_value(item).plain()?;
                let declared = declared.clone();
                let make = Kernel::new(move |io| list_of_rows(io, PartialShape::clone(&declared)));
                Ok(self.b.kernel(make, &[*rows], &[ty])?[0])
            }
            Item::Reserved(reserved) => {
                let reserved = reserved.clone();
                let make = Kernel::new(move |io| io.put(reserved.object()?));
                Ok(self.b.kernel(make, &[], &[Ty::list(Ty::Never)])?[0])
            }
            Item::Repeats(repeated, len) => {
                let ty = self.abstract_value(item).plain()?;
                let repeated = repeated.clone();
                let make = Kernel::new(move |io| {
                    let mut object =
                        ReservedList { len: io.input::<i32>(0)?[0] as usize, ..repeated.empty.clone() }.object()?;
                    object.list_mut()?.items.fill(Object::Tensor(repeated.item.clone()));
                    io.put(object)
                });
                Ok(self.b.kernel(make, &[*len], &[ty])?[0])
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

    /// The abstract value of an item that differs from path to path.
    pub(super) fn abstract_value(&self, item: &Item) -> AbstractValue {
        match item {
            Item::Value(value) if self.b.dtype(*value) == DType::Resource => AbstractValue::Value(Ty::Any),
            Item::Value(value) => AbstractValue::Value(self.b.ty(*value).clone()),
            Item::Rows(rows, declared) => AbstractValue::Rows(self.b.ty(*rows).clone(), declared.clone()),
            Item::Repeats(repeated, len) => AbstractValue::Repeats(repeated.clone(), self.b.ty(*len).clone()),
            other => AbstractValue::Same(other.clone()),
        }
    }

    /// The value that carries `item` in `abstraction`, which covers it.
    pub(super) fn carry(&mut self, item: &Item, abstraction: &AbstractValue) -> Result<Option<Val>> {
        let Some(ty) = abstraction.carrier() else { return Ok(None) };
        Ok(Some(match (item, ty) {
            (Item::Rows(value, _) | Item::Repeats(_, value), Ty::Tensor(..)) => *value,
            (Item::Never | Item::Reserved(_) | Item::Zeros, Ty::Tensor(dtype, shape)) => {
                self.b.full(*dtype, shape, 0.0)?
            }
            (Item::Never | Item::Unset | Item::Zeros, _) => {
                let unset = Op::Kernel(Kernel::new(|io| io.put(Object::Unset)));
                self.b.emit(unset, &[], std::slice::from_ref(ty))?[0]
            }
            _ => self.value(item).and_then(|value| self.b.convert(value, ty))?,
        }))
    }
}

/// Makes the output a list of the first input's rows, which must have the `declared` shape.
pub fn list_of_rows(io: &mut Io<'_>, declared: PartialShape) -> Result<()> {
    let table = io.view(0)?;
    let Some((&len, shape)) = table.shape().split_first() else { bail!(Shape, "a scalar has no rows") };
    let width: usize = shape.iter().product();
    check_declared(&declared, shape)?;
    let mut list = List::new(table.dtype(), declared);
    list.resize(len)?;
    for (index, item) in list.items.iter_mut().enumerate() {
        *item = Object::Tensor(table.part(index * width, shape)?.copy_elements()?);
    }
    io.put(Object::List(Arc::new(list)))
}

/// Fails unless a list that is `declared` so can hold items of `shape`.
pub fn check_declared(declared: &PartialShape, shape: &[usize]) -> Result<()> {
    ensure!(declared.admits(shape), Shape, "the list's items have shape {declared}, not {}", Dims(shape));
    Ok(())
}
