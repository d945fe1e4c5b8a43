//! How items pass through loops and branches, where paths meet.

use std::rc::Rc;

use super::item::Repeated;
use super::{CellId, DeclaredShape, Item, Items, Lowering};
use base::error::{Result, bail};
use base::tensor::{DType, Object};
use ir::{BlockId, Kernel, Op, Size, Sizes, Ty, Val, Vals};

/// A tensor in which some sizes differ from path to path. The value that carries it has symbols of its own for those.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Varying {
    dtype: DType,
    sizes: Vec<Option<Size>>,
    /// Whether it may be growing along the one axis that varies. That axis is then carried outermost, to be appended to.
    may_grow: bool,
}

impl Varying {
    fn outermost(&self) -> Option<usize> {
        let mut open = (0..self.sizes.len()).filter(|&axis| self.sizes[axis].is_none());
        open.next().filter(|_| self.may_grow && open.next().is_none())
    }
}

/// What is known of an item where paths meet: after a branch, or at the top of a loop.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum AbstractValue {
    /// The same item on every path, so nothing is carried.
    Same(Item),
    Value(Ty),
    Varying(Varying),
    Rows(Ty, Rc<DeclaredShape>),
    Repeats(Rc<Repeated>, Ty),
}

impl AbstractValue {
    /// Its type as an object or a tensor.
    fn plain(&self) -> Result<Ty> {
        Ok(match self {
            Self::Value(ty) => ty.clone(),
            Self::Rows(Ty::Tensor(dtype, shape), _) => Ty::list(Ty::tensor(*dtype, &shape[1..])),
            Self::Repeats(repeated, _) => Ty::list(repeated.item.ty()),
            Self::Same(Item::Reserved(_) | Item::Zeros) => Ty::list(Ty::Never),
            Self::Same(Item::Unset) | Self::Varying(_) => Ty::Any,
            _ => bail!(Unsupported, "which variable or array is meant depends on the data"),
        })
    }

    fn as_tensor(&self) -> Option<Varying> {
        match self {
            Self::Value(Ty::Tensor(dtype, sizes)) => {
                Some(Varying { dtype: *dtype, sizes: sizes.iter().copied().map(Some).collect(), may_grow: false })
            }
            Self::Varying(varying) => Some(varying.clone()),
            _ => None,
        }
    }

    /// The same, for a loop's variable.
    pub fn growing(self) -> Self {
        if let Self::Varying(varying) = self { Self::Varying(Varying { may_grow: true, ..varying }) } else { self }
    }
}

impl Lowering<'_> {
    /// The abstract value that covers both. Neither is `Same` of a value: [`Lowering::abstract_value`] gives those
    /// their types.
    pub(super) fn join(&self, a: &AbstractValue, b: &AbstractValue) -> Result<AbstractValue> {
        use AbstractValue::{Repeats, Rows, Same, Value};
        if let (Some(a), Some(b)) = (a.as_tensor(), b.as_tensor()) {
            if a.dtype != b.dtype {
                bail!(DType, "a value is {} on one path and {} on another", a.dtype, b.dtype)
            }
            let sizes: Vec<_> = a.sizes.iter().zip(&b.sizes).map(|(&a, &b)| common_size(a?, b?)).collect();
            return Ok(match sizes.iter().copied().collect() {
                _ if a.sizes.len() != b.sizes.len() => Value(Ty::Any),
                Some(sizes) => Value(Ty::Tensor(a.dtype, sizes)),
                None if self.b.measures => {
                    AbstractValue::Varying(Varying { sizes, may_grow: a.may_grow || b.may_grow, ..a })
                }
                None => Value(Ty::Any),
            });
        }
        Ok(match (a, b) {
            (a, b) if a == b => a.clone(),
            (Same(Item::Never), abstraction) | (abstraction, Same(Item::Never)) => abstraction.clone(),
            (Same(Item::Zeros), rows @ Rows(..)) | (rows @ Rows(..), Same(Item::Zeros)) => rows.clone(),
            (Same(Item::Reserved(reserved)), abstraction @ Repeats(repeated, _))
            | (abstraction @ Repeats(repeated, _), Same(Item::Reserved(reserved)))
                if **reserved == repeated.empty =>
            {
                abstraction.clone()
            }
            (Same(Item::Reserved(reserved)), Rows(ty @ Ty::Tensor(_, shape), declared))
            | (Rows(ty @ Ty::Tensor(_, shape), declared), Same(Item::Reserved(reserved)))
                if reserved.len == shape[0] =>
            {
                Rows(ty.clone(), declared.join(&reserved.item_shape).into())
            }
            (Rows(ty, declared), Rows(same, other)) if ty == same => Rows(ty.clone(), declared.join(other).into()),
            (a, b) => Value(a.plain()?.join(&b.plain()?)),
        })
    }

    /// The abstract value, in the block `outer`, of an item that differs from path to path.
    pub(super) fn abstract_value(&self, item: &Item, outer: BlockId) -> AbstractValue {
        let b = &*self.b;
        let is_known = |size: &Size| b[b.scope([*size].into_iter())].depth <= b[outer].depth;
        let is_all_known = |value: &Val| b.ty(*value).sizes().iter().all(is_known);
        match item {
            Item::Value(value) if b.dtype(*value) == DType::Resource => AbstractValue::Value(Ty::Any),
            Item::Value(value) if is_all_known(value) && self.outermost_axis(*value).is_none() => {
                AbstractValue::Value(b.ty(*value).clone())
            }
            Item::Value(value) if b.is_fixed(*value) => AbstractValue::Varying(Varying {
                dtype: b.dtype(*value),
                sizes: b.sizes(*value).into_iter().map(|size| Some(size).filter(is_known)).collect(),
                may_grow: self.outermost_axis(*value).is_some(),
            }),
            Item::Rows(rows, declared) if is_all_known(rows) => {
                AbstractValue::Rows(b.ty(*rows).clone(), declared.clone())
            }
            Item::Value(_) | Item::Rows(..) => AbstractValue::Value(Ty::list(Ty::Any)),
            Item::Repeats(repeated, len) => AbstractValue::Repeats(repeated.clone(), b.ty(*len).clone()),
            other => AbstractValue::Same(other.clone()),
        }
    }

    /// The axis of varying size that memory has outermost, if that is not the first.
    fn outermost_axis(&self, value: Val) -> Option<usize> {
        let layout = self.b.strided(value);
        let is_outermost =
            |&axis: &usize| !layout.shape[axis].is_known() && layout.shape[axis] * layout.strides[axis] == layout.len();
        (1..layout.shape.len())
            .filter(|_| self.b.is_ranged(value) && !layout.is_dense())
            .find(is_outermost)
            .filter(|_| self.b.measures)
    }

    /// The type of a value that carries each abstraction that needs one. Sizes that vary get new symbols.
    pub(super) fn carrier_types(&mut self, abstractions: &[AbstractValue]) -> Vec<Ty> {
        let ty = |abstraction: &AbstractValue| match abstraction {
            AbstractValue::Same(_) => None,
            AbstractValue::Value(ty) | AbstractValue::Rows(ty, _) | AbstractValue::Repeats(_, ty) => Some(ty.clone()),
            AbstractValue::Varying(varying) => {
                let mut sizes: Sizes =
                    varying.sizes.iter().map(|size| size.unwrap_or_else(|| self.b.unknown().into())).collect();
                if let Some(axis) = varying.outermost() {
                    sizes[..=axis].rotate_right(1);
                }
                Some(Ty::Tensor(varying.dtype, sizes))
            }
        };
        abstractions.iter().filter_map(ty).collect()
    }

    /// The value that carries `item` in `abstraction`, which covers it.
    pub(super) fn carry(&mut self, item: &Item, abstraction: &AbstractValue) -> Result<Option<Val>> {
        let ty = match abstraction {
            AbstractValue::Same(_) => return Ok(None),
            AbstractValue::Varying(varying) => return self.carry_varying(item, varying).map(Some),
            AbstractValue::Value(ty) | AbstractValue::Rows(ty, _) | AbstractValue::Repeats(_, ty) => ty,
        };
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

    fn carry_varying(&mut self, item: &Item, varying: &Varying) -> Result<Val> {
        let value = if *item == Item::Never {
            self.b.full(
                varying.dtype,
                &Sizes::from_iter(varying.sizes.iter().map(|size| size.unwrap_or(Size::ZERO))),
                0.0,
            )?
        } else {
            self.value(item)?
        };
        let sizes: Sizes =
            varying.sizes.iter().zip(self.b.sizes(value)).map(|(common, own)| common.unwrap_or(own)).collect();
        let value = self.b.conform(value, &sizes)?;
        varying.outermost().map_or(Ok(value), |axis| self.b.move_axis(value, axis, 0))
    }

    pub(super) fn carry_all(&mut self, items: &[Item], abstractions: &[AbstractValue]) -> Result<Vec<Val>> {
        let mut carriers = Vec::new();
        for (item, abstraction) in items.iter().zip(abstractions) {
            carriers.extend(self.carry(item, abstraction)?);
        }
        self.b.add_checks()?;
        Ok(carriers)
    }

    /// The items that `carriers` stand for. The last ones go to `cells`, and the others are returned.
    pub(super) fn resume(
        &mut self,
        abstractions: &[AbstractValue],
        carriers: &[Val],
        cells: &[CellId],
    ) -> Result<Items> {
        let mut carriers = Vals::from_slice(carriers).into_iter();
        let mut next = || carriers.next().expect("one for each that has a carrier");
        let mut items = Items::new();
        for abstraction in abstractions {
            items.push(match abstraction {
                AbstractValue::Same(item) => item.clone(),
                AbstractValue::Value(_) => Item::Value(next()),
                AbstractValue::Varying(varying) => {
                    let carrier = next();
                    self.b.adopt_symbols(carrier);
                    Item::Value(varying.outermost().map_or(Ok(carrier), |axis| self.b.move_axis(carrier, 0, axis))?)
                }
                AbstractValue::Rows(_, declared) => Item::Rows(next(), declared.clone()),
                AbstractValue::Repeats(repeated, _) => Item::Repeats(repeated.clone(), next()),
            });
        }
        let held: Vec<Item> = items.drain(abstractions.len() - cells.len()..).collect();
        for (&cell, item) in cells.iter().zip(held) {
            self.write(cell, item);
        }
        Ok(items)
    }
}

/// The first of two sizes, if they are equal. Formulas of the inputs' sizes may be so under a guard.
fn common_size(a: Size, b: Size) -> Option<Size> {
    (a == b || !a.is_measured() && !b.is_measured() && a.equals(b).decide() == Some(true)).then_some(a)
}
