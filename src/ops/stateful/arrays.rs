//! TensorArrays and stacks: lists that live in a cell for the length of a run.
//!
//! The edges of an array's `flow` order its ops, so the value of a flow is always zero.

use super::objects::{self, Old, Write};
use super::{lists, one};
use crate::error::{Result, bail, ensure};
use crate::ir::{Kernel, Ty, Val};
use crate::ops::lower::{Cell, Item, Items, Lowering};
use crate::ops::{Call, OpDef, stateful};
use crate::tensor::{DType, Object, PartialShape, Shape};

/// The table of the ops that both versions of TensorArray have, then the other rows.
macro_rules! table {
    ($(($version:literal, $handle:literal)),*; $($row:expr),* $(,)?) => {&[
        $(
            stateful(concat!("TensorArraySize", $version, "(handle: ", $handle, ", flow_in: float32) -> (size: int32)"), size),
            stateful(concat!("TensorArrayRead", $version, "(handle: ", $handle, ", index: int32, flow_in: float32) -> (value: dtype)"), read),
            stateful(concat!("TensorArrayGather", $version, "(handle: ", $handle, ", indices: int32, flow_in: float32) -> (value: dtype) {element_shape=?}"), gather),
            stateful(concat!("TensorArrayConcat", $version, "(handle: ", $handle, ", flow_in: float32) -> (value: dtype, lengths: int64) {element_shape_except0=?}"), concat),
            stateful(concat!("TensorArrayWrite", $version, "(handle: ", $handle, ", index: int32, value: T, flow_in: float32) -> (flow_out: float32)"), write).writes(),
            stateful(concat!("TensorArrayScatter", $version, "(handle: ", $handle, ", indices: int32, value: T, flow_in: float32) -> (flow_out: float32)"), scatter).writes(),
            stateful(concat!("TensorArraySplit", $version, "(handle: ", $handle, ", value: T, lengths: int64, flow_in: float32) -> (flow_out: float32)"), split).writes(),
            stateful(concat!("TensorArrayClose", $version, "(handle: ", $handle, ") -> ()"), close),
        )*
        $($row),*
    ]};
}

pub const OPS: &[OpDef] = table![
    ("V2", "string"), ("V3", "resource");
    stateful("TensorArrayV2(size: int32) -> (handle: string) {dtype, element_shape=?, dynamic_size=false, clear_after_read=true, tensor_array_name=''}", array),
    stateful("TensorArrayV3(size: int32) -> (handle: resource, flow: float32) {dtype, element_shape=?, dynamic_size=false, clear_after_read=true, identical_element_shapes=false, tensor_array_name=''}", array),
    stateful("TensorArrayGradV2(handle: string, flow_in: float32) -> (grad_handle: string) {source}", gradient),
    stateful("TensorArrayGradV3(handle: resource, flow_in: float32) -> (grad_handle: resource, flow_out: float32) {source}", gradient),
    stateful("TensorArrayGradWithShape(handle: resource, flow_in: float32, shape_to_prepend: int32) -> (grad_handle: resource, flow_out: float32) {source}", gradient),
    stateful("Stack() -> (handle: &string) {elem_type, stack_name=''}", stack),
    stateful("StackV2(max_size: int32) -> (handle: resource) {elem_type, stack_name=''}", stack),
    stateful("StackPush(handle: &string, elem: T) -> (output: T) {swap_memory=false}", push),
    stateful("StackPushV2(handle: resource, elem: T) -> (output: T) {swap_memory=false}", push),
    stateful("StackPop(handle: &string) -> (elem: elem_type)", pop).writes(),
    stateful("StackPopV2(handle: resource) -> (elem: elem_type)", pop).writes(),
    stateful("StackClose(handle: &string) -> ()", close),
    stateful("StackCloseV2(handle: resource) -> ()", close),
];

/// What an array was made as.
#[derive(Clone)]
pub enum Array {
    Plain {
        grows: bool,
    },
    /// The gradient of another array, whose items have `leading` axes in front of that array's.
    Gradient {
        of: Cell,
        leading: Shape,
    },
}

fn flow(lw: &mut Lowering<'_>) -> Result<Item> {
    lw.b.scalar(DType::F32, 0.0).map(Item::Value)
}

fn handle(lw: &mut Lowering<'_>, c: &Call<'_, Item>, cell: Cell, array: Array) -> Result<Items> {
    lw.arrays.insert(cell, array);
    Ok([Item::Handle(cell), flow(lw)?].into_iter().take(c.outputs).collect())
}

fn array(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let (shape, len) = (lists::shape_input(lw, c.shape("element_shape")?)?, lw.scalar(&c[0], DType::I32)?);
    let list = lists::reserve(lw, c.dtype("dtype")?, shape, len)?;
    let cell = lw.local(&c.node.name, list);
    handle(lw, c, cell, Array::Plain { grows: c.flag("dynamic_size")? })
}

fn gradient(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let of = lw.cell(&c[0])?;
    let leading = c.inputs.get(2).map(|shape| lw.value(shape).and_then(|shape| lw.b.sizes(shape))).transpose()?;
    let cell = lw.companion(of, c.text("source")?, Item::Zeros);
    handle(lw, c, cell, Array::Gradient { of, leading: leading.unwrap_or_default() })
}

/// The list that an array holds, and how it is written. A gradient takes its shapes when it is first used.
fn open(lw: &mut Lowering<'_>, cell: Cell, depth: usize) -> Result<(Item, Write)> {
    ensure!(depth <= crate::limits::NESTING, Limit, "gradient arrays nest deeper than {}", crate::limits::NESTING);
    let (of, leading) = match lw.arrays.get(&cell).cloned() {
        Some(Array::Plain { grows }) => return Ok((lw.peek(cell), Write { old: Old::Refused, grows })),
        Some(Array::Gradient { of, leading }) => (of, leading),
        None => bail!(InvalidArgument, "\"{}\" is no TensorArray", lw.cell_name(cell)),
    };
    let widened = |shape: &[usize]| [&*leading, shape].concat();
    let list = match (lw.peek(cell), open(lw, of, depth + 1)?.0) {
        (rows @ Item::Rows(_), _) => rows,
        (Item::Zeros, Item::Rows(rows)) => {
            let shape = lw.b.shape(rows);
            Item::Rows(lw.b.full(lw.b.dtype(rows), &[&shape[..1], &widened(&shape[1..])].concat(), 0.0)?)
        }
        (held, forward) => {
            let forward = lw.value(&forward)?;
            let mut ty = match lw.b.ty(forward) {
                Ty::List(item) if let Ty::Tensor(dtype, shape) = &**item => {
                    Ty::List(Box::new(Ty::tensor(*dtype, &widened(shape))))
                }
                other => other.clone(),
            };
            let held = (held != Item::Zeros).then(|| lw.value(&held)).transpose()?;
            ty = held.map_or(ty.clone(), |held| ty.join(lw.b.ty(held)));
            let kernel = Kernel::new(move |io| match (io.input_count() > 1).then(|| io.object(1)).transpose()? {
                None | Some(Object::Unset) => {
                    objects::zeros_like(&io.object(0)?, &leading).and_then(|list| io.put(list))
                }
                Some(list) => io.put(list),
            });
            Item::Value(lw.b.kernel(kernel, &[&[forward], held.as_slice()].concat(), &[ty])?[0])
        }
    };
    if list != lw.peek(cell) {
        lw.write(cell, list.clone());
    }
    Ok((list, Write { old: Old::Added, grows: false }))
}

fn held(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Item> {
    Ok(open(lw, lw.cell(&c[0])?, 0)?.0)
}

fn change(
    lw: &mut Lowering<'_>,
    c: &Call<'_, Item>,
    change: impl FnOnce(&mut Lowering<'_>, &Item, Write) -> Result<Item>,
) -> Result<Items> {
    let cell = lw.cell(&c[0])?;
    let (list, how) = open(lw, cell, 0)?;
    let list = change(lw, &list, how)?;
    lw.write(cell, list);
    one(flow(lw)?)
}

fn any_shape(lw: &mut Lowering<'_>) -> Result<Val> {
    lists::shape_input(lw, &PartialShape::unknown())
}

fn size(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let list = held(lw, c)?;
    one(Item::Value(lists::len(lw, &list)?))
}

fn read(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let (list, index, asked) = (held(lw, c)?, lw.scalar(&c[1], DType::I32)?, any_shape(lw)?);
    one(lists::get(lw, &list, index, asked)?)
}

fn gather(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let (list, indices, asked) = (held(lw, c)?, lw.value(&c[1])?, lists::shape_input(lw, c.shape("element_shape")?)?);
    one(lists::gather(lw, &list, Some(indices), asked)?)
}

fn concat(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let rest = c.shape("element_shape_except0")?.sizes();
    let shape = rest.map_or_else(PartialShape::unknown, |rest| PartialShape::new(&[&[-1], rest].concat()));
    let (list, asked) = (held(lw, c)?, lists::shape_input(lw, &shape)?);
    lists::concat(lw, &list, asked, None)
}

fn write(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let (index, item) = (lw.scalar(&c[1], DType::I32)?, lw.value(&c[2])?);
    change(lw, c, |lw, list, how| lists::set(lw, list, index, item, how))
}

fn scatter(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let (indices, table) = (lw.value(&c[1])?, lw.value(&c[2])?);
    let source = lists::rows(lw, table)?;
    change(lw, c, |lw, list, how| lists::scatter(lw, list, Some(indices), &source, how))
}

fn split(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let (table, lengths) = (lw.value(&c[1])?, lw.value(&c[2])?);
    let source = lists::split(lw, table, lengths)?;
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
    let (shape, len) = (any_shape(lw)?, lw.b.scalar(DType::I32, 0.0)?);
    let list = lists::blank(lw, c.dtype("elem_type")?, shape, len, most)?;
    one(Item::Handle(lw.local(&c.node.name, list)))
}

fn push(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let (cell, item) = (lw.cell(&c[0])?, lw.value(&c[1])?);
    let list = lw.peek(cell);
    let list = lists::push(lw, &list, item)?;
    lw.write(cell, list);
    one(Item::Value(item))
}

fn pop(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let (cell, asked) = (lw.cell(&c[0])?, any_shape(lw)?);
    let list = lw.peek(cell);
    let [list, item] = lists::pop(lw, &list, asked)?;
    lw.write(cell, list);
    one(item)
}
