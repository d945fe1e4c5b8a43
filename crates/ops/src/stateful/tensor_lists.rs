//! TensorLists and optionals, which are values.

use crate::lower::objects::{Old, WriteMode};
use crate::lower::{Item, Items, Lowering, ReservedList, lists, one};
use crate::shared::given_size;
use crate::{Call, ListOutput, OpDef, stateful};
use base::error::{Result, ensure};
use base::tensor::DType;
use ir::{Kernel, Val};
use kernels::Func;

pub const ITEM: ListOutput = ListOutput::Item;
pub const STACKED: ListOutput = ListOutput::Stacked;

pub const OPS: &[OpDef] = &[
    stateful("EmptyTensorList(element_shape: shape_type, max_num_elements: int32) -> (handle: variant) {element_dtype}", empty),
    stateful("TensorListReserve(element_shape: shape_type, num_elements: int32) -> (handle: variant) {element_dtype}", reserve),
    stateful("TensorListFromTensor(tensor: element_dtype, element_shape: shape_type) -> (output_handle: variant)", from_tensor),
    stateful("TensorListSplit(tensor: element_dtype, element_shape: shape_type, lengths: int64) -> (output_handle: variant)", split),
    stateful("TensorListScatter(tensor: element_dtype, indices: int32, element_shape: shape_type) -> (output_handle: variant)", scatter),
    stateful("TensorListScatterV2(tensor: element_dtype, indices: int32, element_shape: shape_type, num_elements: int32) -> (output_handle: variant)", scatter),
    stateful("TensorListLength(input_handle: variant) -> (length: int32)", length),
    stateful("TensorListElementShape(input_handle: variant) -> (element_shape: shape_type)", element_shape),
    stateful("TensorListGetItem(input_handle: variant, index: int32, element_shape: Tshape) -> (item: element_dtype) {Tshape=int32}", get).gives(ITEM),
    stateful("TensorListStack(input_handle: variant, element_shape: int32) -> (tensor: element_dtype) {num_elements=-1}", stack).gives(STACKED),
    stateful("TensorListGather(input_handle: variant, indices: int32, element_shape: int32) -> (values: element_dtype)", gather).gives(STACKED),
    stateful("TensorListConcat(input_handle: variant) -> (tensor: element_dtype, lengths: int64) {element_shape=?}", concat),
    stateful("TensorListConcatV2(input_handle: variant, element_shape: shape_type, leading_dims: int64) -> (tensor: element_dtype, lengths: int64)", concat),
    stateful("TensorListSetItem(input_handle: variant, index: int32, item: element_dtype) -> (output_handle: variant) {resize_if_index_out_of_bounds=false}", set).writes(),
    stateful("TensorListScatterIntoExistingList(input_handle: variant, tensor: element_dtype, indices: int32) -> (output_handle: variant)", scatter_into).writes(),
    stateful("TensorListPushBack(input_handle: variant, tensor: element_dtype) -> (output_handle: variant)", push).writes(),
    stateful("TensorListPopBack(input_handle: variant, element_shape: int32) -> (output_handle: variant, tensor: element_dtype)", pop).writes().gives(ITEM),
    stateful("TensorListResize(input_handle: variant, size: int32) -> (output_handle: variant)", resize).writes(),
    stateful("TensorListConcatLists(input_a: variant, input_b: variant) -> (output: variant) {element_dtype}", chain).writes(),
    stateful("OptionalNone() -> (optional: variant)", |_, _| one(none())).gives(ListOutput::Untracked),
    stateful("OptionalFromValue(components: *Toutput_types) -> (optional: variant)", some).gives(ListOutput::Untracked),
    stateful("OptionalHasValue(optional: variant) -> (has_value: bool)", has_value).gives(ListOutput::Untracked),
    stateful("OptionalGetValue(optional: variant) -> (components: *output_types) {output_shapes}", components).gives(ListOutput::Untracked),
];

const GROWING: WriteMode = WriteMode { old: Old::Replaced, grows: true };

fn empty(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let shape = lw.value(&c[0])?;
    let len = lw.b.scalar(DType::I32, 0.0)?;
    let most = lw.scalar(&c[1], DType::I32)?;
    one(lists::reserve_bounded(lw, c.dtype("element_dtype")?, shape, len, most)?)
}

fn reserve(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let shape = lw.value(&c[0])?;
    let len = lw.scalar(&c[1], DType::I32)?;
    one(lists::reserve(lw, c.dtype("element_dtype")?, shape, len)?)
}

fn from_tensor(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    // A vector of variants is the list of its elements.
    if lists::is_list(lw, &c[0]) {
        return one(c[0].clone());
    }
    let (table, shape) = (lw.value(&c[0])?, lw.value(&c[1])?);
    one(lists::rows(lw, table, shape)?)
}

fn split(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let (table, shape, lengths) = (lw.value(&c[0])?, lw.value(&c[1])?, lw.value(&c[2])?);
    one(lists::split(lw, table, lengths, shape)?)
}

fn scatter(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let (table, indices, shape) = (lw.value(&c[0])?, lw.value(&c[1])?, lw.value(&c[2])?);
    let asked = match c.inputs.get(3) {
        Some(len) => lw.scalar(len, DType::I32)?,
        None => lw.b.scalar(DType::I32, -1.0)?,
    };
    let grows = given_size(lw.b, asked)?.is_none_or(|asked| asked.below(0).holds());
    let len = lw.b.with(Func::Maximum, asked, 0.0)?;
    let dtype = if lw.b.is_fixed(table) { lw.b.dtype(table) } else { c.dtype("element_dtype")? };
    let list = lists::reserve(lw, dtype, shape, len)?;
    let source = lists::rows(lw, table, shape)?;
    one(lists::scatter(lw, &list, Some(indices), &source, WriteMode { grows, ..GROWING })?)
}

fn scatter_into(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let (table, indices) = (lw.value(&c[1])?, lw.value(&c[2])?);
    let shape = lists::any_shape(lw)?;
    let source = lists::rows(lw, table, shape)?;
    one(lists::scatter(lw, &c[0], Some(indices), &source, GROWING)?)
}

fn length(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    one(Item::Value(lists::len(lw, &c[0])?))
}

fn element_shape(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    one(lists::item_shape(lw, &c[0], c.dtype("shape_type")?)?)
}

fn get(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let index = lw.scalar(&c[1], DType::I32)?;
    let asked = lw.value(&c[2])?;
    one(lists::get(lw, &c[0], index, asked)?)
}

fn set(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let index = lw.scalar(&c[1], DType::I32)?;
    let item = lw.value(&c[2])?;
    one(lists::set(lw, &c[0], index, item, WriteMode { grows: c.flag("resize_if_index_out_of_bounds")?, ..GROWING })?)
}

/// Fails the run unless the list has `wanted` items.
fn expect_len(lw: &mut Lowering<'_>, list: &Item, wanted: i64) -> Result<()> {
    let check = move |len: i64| {
        ensure!(len == wanted, Failed, "it holds {len} items, not {wanted}");
        Ok(())
    };
    let len = lists::len(lw, list)?;
    if let Some(len) = given_size(lw.b, len)? {
        return check(len.get());
    }
    lw.b.kernel(Kernel::new(move |io| check(io.input::<i32>(0)?[0].into())).effect(), &[len], &[]).map(drop)
}

fn stack(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let asked = lw.value(&c[1])?;
    if let wanted @ 0.. = c.int("num_elements")?
        && lw.as_length(wanted.into(), std::slice::from_ref(&c[0])).is_known()
    {
        expect_len(lw, &c[0], wanted)?;
    }
    if c.dtype("element_dtype").is_ok_and(|dtype| dtype == DType::Variant) {
        return one(c[0].clone());
    }
    one(lists::gather(lw, &c[0], None, asked)?)
}

fn gather(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let (indices, asked) = (lw.value(&c[1])?, lw.value(&c[2])?);
    one(lists::gather(lw, &c[0], Some(indices), asked)?)
}

fn concat(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let (asked, leading) = match c.inputs {
        [_, shape, leading] => (lw.value(shape)?, Some(lw.value(leading)?)),
        _ => (lists::shape_input(lw, c.shape("element_shape")?)?, None),
    };
    lists::concat(lw, &c[0], asked, leading)
}

fn push(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let item = lw.value(&c[1])?;
    one(lists::push(lw, &c[0], item)?)
}

fn pop(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let asked = lw.value(&c[1])?;
    Ok(lists::pop(lw, &c[0], asked)?.into_iter().collect())
}

fn resize(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let len = lw.scalar(&c[1], DType::I32)?;
    one(lists::resize(lw, &c[0], len)?)
}

fn chain(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    one(lists::chain(lw, &c[0], &c[1])?)
}

/// `ZerosLike`, given a list.
pub fn zeros_like(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    one(lists::zeros_like(lw, &c[0])?)
}

/// `AddN`, given lists.
pub fn add_n(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    one(c.inputs[1..].iter().try_fold(c[0].clone(), |sum, term| lists::add(lw, &sum, term))?)
}

/// An optional is a list of its components, which may differ in dtype.
fn none() -> Item {
    Item::Reserved(Box::new(ReservedList {
        dtype: DType::Variant,
        len: ir::Size::ZERO,
        item_shape: Default::default(),
        most: None,
    }))
}

fn some(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let components = c.inputs.iter().map(|item| lw.value(item)).collect::<Result<Vec<Val>>>()?;
    one(components.into_iter().try_fold(none(), |list, item| lists::push(lw, &list, item))?)
}

fn has_value(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let len = lists::len(lw, &c[0])?;
    one(Item::Value(lw.b.with(Func::NotEqual, len, 0.0)?))
}

fn components(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    expect_len(lw, &c[0], c.outputs as i64)?;
    let asked = lists::any_shape(lw)?;
    let component = |k: usize| {
        let index = lw.b.scalar(DType::I32, k as f64)?;
        lists::get(lw, &c[0], index, asked)
    };
    (0..c.outputs).map(component).collect()
}
