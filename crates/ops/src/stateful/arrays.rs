//! TensorArrays and stacks: lists that live in a cell for the length of a run.
//!
//! The edges of an array's `flow` order its ops, so the value of a flow is always zero.

use super::tensor_lists::{ITEM, STACKED};
use crate::lower::arrays::{Array, open, push_value};
use crate::lower::objects::{Old, WriteMode};
use crate::lower::{CellId, Item, Items, Lowering, lists, one};
use crate::{Call, ListOutput, OpDef, stateful};
use base::error::{Result, ensure};
use base::tensor::{DType, PartialShape};
use ir::Kernel;

/// The table of the ops that both versions of TensorArray have, then the other rows.
macro_rules! table {
    ($(($version:literal, $handle:literal)),*; $($row:expr),* $(,)?) => {&[
        $(
            stateful(concat!("TensorArraySize", $version, "(handle: ", $handle, ", flow_in: float32) -> (size: int32)"), size).on_arrays(),
            stateful(concat!("TensorArrayRead", $version, "(handle: ", $handle, ", index: int32, flow_in: float32) -> (value: dtype)"), read).on_arrays().gives(ITEM),
            stateful(concat!("TensorArrayGather", $version, "(handle: ", $handle, ", indices: int32, flow_in: float32) -> (value: dtype) {element_shape=?}"), gather).on_arrays().gives(STACKED),
            stateful(concat!("TensorArrayConcat", $version, "(handle: ", $handle, ", flow_in: float32) -> (value: dtype, lengths: int64) {element_shape_except0=?}"), concat).on_arrays(),
            stateful(concat!("TensorArrayWrite", $version, "(handle: ", $handle, ", index: int32, value: T, flow_in: float32) -> (flow_out: float32)"), write).writes().on_arrays(),
            stateful(concat!("TensorArrayScatter", $version, "(handle: ", $handle, ", indices: int32, value: T, flow_in: float32) -> (flow_out: float32)"), scatter).writes().on_arrays(),
            stateful(concat!("TensorArraySplit", $version, "(handle: ", $handle, ", value: T, lengths: int64, flow_in: float32) -> (flow_out: float32)"), split).writes().on_arrays(),
            stateful(concat!("TensorArrayClose", $version, "(handle: ", $handle, ") -> ()"), close).on_arrays(),
        )*
        $($row),*
    ]};
}

pub const OPS: &[OpDef] = table![
    ("V2", "string"), ("V3", "resource");
    stateful("TensorArrayV2(size: int32) -> (handle: string) {dtype, element_shape=?, dynamic_size=false, clear_after_read=true, tensor_array_name=''}", array).on_arrays(),
    stateful("TensorArrayV3(size: int32) -> (handle: resource, flow: float32) {dtype, element_shape=?, dynamic_size=false, clear_after_read=true, identical_element_shapes=false, tensor_array_name=''}", array).on_arrays(),
    stateful("TensorArrayGradV2(handle: string, flow_in: float32) -> (grad_handle: string) {source}", gradient).on_arrays(),
    stateful("TensorArrayGradV3(handle: resource, flow_in: float32) -> (grad_handle: resource, flow_out: float32) {source}", gradient).on_arrays(),
    stateful("TensorArrayGradWithShape(handle: resource, flow_in: float32, shape_to_prepend: int32) -> (grad_handle: resource, flow_out: float32) {source}", gradient).on_arrays(),
    stateful("Stack() -> (handle: &string) {elem_type, stack_name=''}", stack).on_arrays().gives(ListOutput::Untracked),
    stateful("StackV2(max_size: int32) -> (handle: resource) {elem_type, stack_name=''}", stack).on_arrays().gives(ListOutput::Untracked),
    stateful("StackPush(handle: &string, elem: T) -> (output: T) {swap_memory=false}", push).on_arrays().gives(ListOutput::Untracked),
    stateful("StackPushV2(handle: resource, elem: T) -> (output: T) {swap_memory=false}", push).on_arrays().gives(ListOutput::Untracked),
    stateful("StackPop(handle: &string) -> (elem: elem_type)", pop).writes().on_arrays().gives(ListOutput::Untracked),
    stateful("StackPopV2(handle: resource) -> (elem: elem_type)", pop).writes().on_arrays().gives(ListOutput::Untracked),
    stateful("StackClose(handle: &string) -> ()", close).on_arrays().gives(ListOutput::Untracked),
    stateful("StackCloseV2(handle: resource) -> ()", close).on_arrays().gives(ListOutput::Untracked),
];

fn flow(lw: &mut Lowering<'_>) -> Result<Item> {
    lw.b.scalar(DType::F32, 0.0).map(Item::Value)
}

fn handle(lw: &mut Lowering<'_>, c: &Call<'_, Item>, cell: CellId, array: Array) -> Result<Items> {
    lw.arrays.kinds.insert(cell, array);
    Ok([Item::Handle(cell), flow(lw)?].into_iter().take(c.outputs).collect())
}

fn array(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let shape = lists::shape_input(lw, c.shape("element_shape")?)?;
    let len = lw.scalar(&c[0], DType::I32)?;
    let list = lists::reserve(lw, c.dtype("dtype")?, shape, len)?;
    let cell = lw.local(&c.node.name, list);
    // An item of another shape turns the rows of a tensor into an object, in which the unset ones are set to zeros.
    let grows = c.flag("dynamic_size")?;
    let may_turn = !grows && c.shape("element_shape")?.known().is_none();
    handle(lw, c, cell, Array::Plain(WriteMode { old: if may_turn { Old::Replaced } else { Old::Refused }, grows }))
}

fn gradient(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let of = lw.cell(&c[0])?;
    let leading = c
        .inputs
        .get(2)
        .map(|shape| lw.value(shape).and_then(|shape| crate::shared::numbers_in(lw.b, shape)))
        .transpose()?;
    let cell = lw.companion(of, c.text("source")?, Item::Zeros);
    handle(lw, c, cell, Array::Gradient { of, leading: leading.unwrap_or_default() })
}

fn held(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Item> {
    Ok(open(lw, lw.cell(&c[0])?, 0)?.0)
}

fn change(
    lw: &mut Lowering<'_>,
    c: &Call<'_, Item>,
    change: impl FnOnce(&mut Lowering<'_>, &Item, WriteMode) -> Result<Item>,
) -> Result<Items> {
    let cell = lw.cell(&c[0])?;
    let (list, how) = open(lw, cell, 0)?;
    let list = change(lw, &list, how)?;
    lw.write(cell, list);
    one(flow(lw)?)
}

fn size(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let list = held(lw, c)?;
    one(Item::Value(lists::len(lw, &list)?))
}

fn read(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let list = held(lw, c)?;
    let index = lw.scalar(&c[1], DType::I32)?;
    let asked = lists::any_shape(lw)?;
    one(lists::get(lw, &list, index, asked)?)
}

fn gather(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let list = held(lw, c)?;
    let indices = lw.value(&c[1])?;
    let asked = lists::shape_input(lw, c.shape("element_shape")?)?;
    one(lists::gather(lw, &list, Some(indices), asked)?)
}

fn concat(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let rest = c.shape("element_shape_except0")?.sizes();
    let shape = rest.map_or_else(PartialShape::unknown, |rest| PartialShape::new(&[&[-1], rest].concat()));
    let list = held(lw, c)?;
    let asked = lists::shape_input(lw, &shape)?;
    lists::concat(lw, &list, asked, None)
}

fn write(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let index = lw.scalar(&c[1], DType::I32)?;
    let item = lw.value(&c[2])?;
    change(lw, c, |lw, list, how| lists::set(lw, list, index, item, how))
}

fn scatter(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let (indices, table) = (lw.value(&c[1])?, lw.value(&c[2])?);
    let shape = lists::any_shape(lw)?;
    let source = lists::rows(lw, table, shape)?;
    change(lw, c, |lw, list, how| lists::scatter(lw, list, Some(indices), &source, how))
}

fn split(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let (table, lengths) = (lw.value(&c[1])?, lw.value(&c[2])?);
    let shape = lists::any_shape(lw)?;
    let source = lists::split(lw, table, lengths, shape)?;
    change(lw, c, |lw, list, how| lists::scatter(lw, list, None, &source, how))
}

/// The end of the run frees every list.
fn close(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    lw.cell(&c[0]).map(|_| Items::new())
}

fn stack(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let most = match c.inputs.first() {
        Some(most) => lw.scalar(most, DType::I32)?,
        None => lw.b.scalar(DType::I32, -1.0)?,
    };
    let shape = lists::any_shape(lw)?;
    let len = lw.b.scalar(DType::I32, 0.0)?;
    let of_arrays = c.dtype("elem_type")? == DType::Resource;
    let list =
        lists::reserve_bounded(lw, if of_arrays { DType::Variant } else { c.dtype("elem_type")? }, shape, len, most)?;
    one(Item::Handle(lw.local(&c.node.name, list)))
}

fn push(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let stack = lw.cell(&c[0])?;
    if let Item::Handle(array) = c[1] {
        // The stack gets what the array holds at the end of the scope that made it, when no write can follow.
        let fits = lw.is_own(array) && !lw.arrays.scope.pushes.contains_key(&stack);
        ensure!(fits, Unsupported, "of resources, a stack can take only one TensorArray that the same scope made");
        lw.arrays.scope.pushes.insert(stack, array);
        return one(c[1].clone());
    }
    let item = lw.value(&c[1])?;
    push_value(lw, stack, item)?;
    one(Item::Value(item))
}

fn pop(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let stack = lw.cell(&c[0])?;
    let asked = lists::any_shape(lw)?;
    let awaited = lw.arrays.scope.pushes.contains_key(&stack);
    ensure!(!awaited, Unsupported, "a TensorArray cannot be popped in the scope that pushes it");
    let list = lw.peek(stack);
    let [list, item] = lists::pop(lw, &list, asked)?;
    lw.write(stack, list.clone());
    let Some(&Array::Stack { of }) = lw.arrays.kinds.get(&stack) else { return one(item) };
    // Stacks that took the same array give back the same array, as long as they are popped in step.
    let left = lists::len(lw, &list)?;
    if let Some(&(first, array, len)) = lw.arrays.scope.pops.get(&of)
        && first != stack
    {
        let check = Kernel::new(|io| {
            let in_step = io.input::<i32>(0)? == io.input::<i32>(1)?;
            ensure!(in_step, Unsupported, "stacks that hold one TensorArray must be popped in step");
            Ok(())
        });
        lw.b.kernel(check.effect(), &[left, len], &[])?;
        return one(Item::Handle(array));
    }
    let array = lw.local(&c.node.name, item);
    lw.arrays.scope.pops.insert(of, (stack, array, left));
    handle(lw, c, array, Array::Plain(WriteMode { old: Old::Refused, grows: false }))
}
