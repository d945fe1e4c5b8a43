//! TensorLists. One of known length whose items share a shape is the rows of a tensor; any other is an object.

use std::sync::Arc;

use super::one;
use crate::error::{Result, bail, ensure};
use crate::ir::{Kernel, Ty, Val};
use crate::kernels::in_range;
use crate::ops::lower::{Blank, Item, Items, Lowering, blank_list, list_of_rows};
use crate::ops::{Call, OpDef, stateful};
use crate::tensor::{DType, Object, PartialShape, Shape, TensorView};

pub const OPS: &[OpDef] = &[
    stateful("TensorListReserve(element_shape: shape_type, num_elements: int32) -> (handle: variant) {element_dtype}", reserve),
    stateful("TensorListFromTensor(tensor: element_dtype, element_shape: shape_type) -> (output_handle: variant)", from_tensor),
    stateful("TensorListGetItem(input_handle: variant, index: int32, element_shape: int32) -> (item: element_dtype)", get),
    stateful(
        "TensorListSetItem(input_handle: variant, index: int32, item: element_dtype) -> (output_handle: variant) {resize_if_index_out_of_bounds=false}",
        set,
    )
    .writes(),
    stateful("TensorListStack(input_handle: variant, element_shape: int32) -> (tensor: element_dtype) {num_elements=-1}", stack),
];

/// An `element_shape` input, in which a scalar means an unknown rank.
fn partial(shape: TensorView<'_>) -> Result<PartialShape> {
    Ok(if shape.shape.is_empty() { PartialShape::unknown() } else { PartialShape::new(&shape.to_i64s()?) })
}

/// The shape of an unset item, from what the list and the op each know.
fn unset_shape(list: &PartialShape, asked: TensorView<'_>) -> Result<Shape> {
    let Some(shape) = list.merge(&partial(asked)?).and_then(|shape| shape.known()) else {
        bail!(Failed, "an item is not set, and its shape is not known")
    };
    Ok(shape)
}

fn item_type(lw: &Lowering<'_>, list: Val) -> Ty {
    if let Ty::List(item) = lw.b.ty(list) { Ty::clone(item) } else { Ty::Any }
}

fn reserve(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let (dtype, shape, len) = (c.dtype("element_dtype")?, lw.value(&c[0])?, lw.scalar(&c[1], DType::I64)?);
    let length =
        |len: i64| usize::try_from(len).map_err(|_| crate::error::error!(Failed, "a list cannot have {len} items"));
    if lw.b.is_const(shape) && lw.b.is_const(len) {
        let item_shape = partial(lw.b.tensor(shape)?.view())?;
        return one(Item::Blank(Box::new(Blank { dtype, len: length(lw.b.int(len)?)?, item_shape })));
    }
    let make = Kernel::new(move |io| io.put(blank_list(dtype, length(io.input(1)?[0])?, &partial(io.view(0)?)?)?));
    one(Item::Value(lw.b.kernel(make, &[shape, len], &[Ty::List(Box::new(Ty::Never))])?[0]))
}

fn from_tensor(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let table = lw.value(&c[0])?;
    if lw.b.is_fixed(table) {
        ensure!(lw.b.rank(table) > 0, Shape, "a scalar has no rows");
        return one(Item::Rows(table));
    }
    let split = Kernel::new(|io| io.put(Object::List(Arc::new(list_of_rows(io.view(0)?)?))));
    one(Item::Value(lw.b.kernel(split, &[table], &[Ty::List(Box::new(Ty::Any))])?[0]))
}

fn get(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let index = lw.scalar(&c[1], DType::I32)?;
    if let Item::Rows(rows) = c[0] {
        return one(Item::Value(lw.b.row(rows, index)?));
    }
    let (list, asked) = (lw.value(&c[0])?, lw.value(&c[2])?);
    let ty = Some(item_type(lw, list)).filter(|ty| *ty != Ty::Never).unwrap_or(Ty::Any);
    let fixed = matches!(ty, Ty::Tensor(..));
    let read = Kernel::new(move |io| {
        let object = io.object(0)?;
        let list = object.list()?;
        match &list.items[in_range(io.input::<i32>(1)?[0].into(), list.items.len())?] {
            Object::Unset if fixed => io.output::<u8>()?.fill(0),
            Object::Unset => io.sized_output::<u8>(list.dtype, &unset_shape(&list.item_shape, io.view(2)?)?)?.fill(0),
            item => io.put(item.clone())?,
        }
        Ok(())
    });
    one(Item::Value(lw.b.kernel(read, &[list, index, asked], &[ty])?[0]))
}

fn set(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let (index, item, grows) =
        (lw.scalar(&c[1], DType::I32)?, lw.value(&c[2])?, c.flag("resize_if_index_out_of_bounds")?);
    if lw.b.is_fixed(item) && !grows {
        let shape = lw.b.shape(item);
        let rows = match &c[0] {
            Item::Rows(rows) if lw.b.dims(*rows)[1..] == *shape => Some(*rows),
            Item::Blank(blank) => Some(lw.b.full(blank.dtype, &[&[blank.len], &*shape].concat(), 0.0)?),
            _ => None,
        };
        if let Some(rows) = rows {
            return one(Item::Rows(lw.b.update(rows, index, item)?));
        }
    }
    let list = lw.value(&c[0])?;
    let ty = Ty::List(Box::new(item_type(lw, list).join(lw.b.ty(item))));
    let write = Kernel::new(move |io| {
        let (mut object, index, item) = (io.object(0)?, io.input::<i32>(1)?[0], io.object(2)?);
        let items = &mut object.list_mut()?.items;
        if grows && index >= 0 && index as usize >= items.len() {
            items.resize(index as usize + 1, Object::Unset);
        }
        let position = in_range(index.into(), items.len())?;
        items[position] = item;
        io.put(object)
    });
    one(Item::Value(lw.b.kernel(write, &[list, index, item], &[ty])?[0]))
}

fn stack(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    if let Item::Rows(rows) = c[0] {
        return one(Item::Value(rows));
    }
    let (list, asked) = (lw.value(&c[0])?, lw.value(&c[1])?);
    let join = Kernel::new(|io| {
        let object = io.object(0)?;
        let list = object.list()?;
        let shape = match list.items.iter().find(|item| !matches!(item, Object::Unset)) {
            Some(item) => item.tensor()?.shape().into(),
            None => unset_shape(&list.item_shape, io.view(1)?)?,
        };
        let out = io.sized_output::<u8>(list.dtype, &[&[list.items.len()], &*shape].concat())?;
        let size = out.len() / list.items.len().max(1);
        for (position, item) in list.items.iter().enumerate() {
            let row = &mut out[position * size..][..size];
            if let Object::Unset = item {
                row.fill(0);
                continue;
            }
            let item = item.tensor()?;
            ensure!(item.shape() == &*shape && item.dtype() == list.dtype, Shape, "the items differ in shape or dtype");
            row.copy_from_slice(item.bytes());
        }
        Ok(())
    });
    one(Item::Value(lw.b.kernel(join, &[list, asked], &[Ty::Any])?[0]))
}
