//! Reference and resource variables: naming, reading and assigning.

use super::one;
use crate::error::{Result, ensure};
use crate::graph::Attrs;
use crate::ir::Ty;
use crate::ops::lower::{Cell, Item, Items, Lowering};
use crate::ops::{Call, OpDef, stateful};
use crate::tensor::Dims;

pub const OPS: &[OpDef] = &[
    stateful("Variable() -> (ref: &dtype) {shape, container='', shared_name=''}", reference),
    stateful("VariableV2() -> (ref: &dtype) {shape, container='', shared_name=''}", reference),
    stateful(
        "VarHandleOp() -> (resource: resource) {container='', shared_name='', debug_name='', dtype, shape, allowed_devices=[]}",
        |lw, c| one(Item::Handle(named(lw, c))),
    ),
    stateful("ReadVariableOp(resource: resource) -> (value: dtype)", |lw, c| one(lw.read(lw.cell(&c[0])?)?)),
    stateful("Assign(ref: &T, value: T) -> (output_ref: &T) {validate_shape=true, use_locking=true}", assign).writes(),
    stateful("AssignVariableOp(resource: resource, value: dtype) -> () {validate_shape=false}", assign).writes(),
    stateful("AssignAdd(ref: &T, value: T) -> (output_ref: &T) {use_locking=false}", |lw, c| adjust(lw, c, "AddV2"))
        .writes(),
    stateful("AssignSub(ref: &T, value: T) -> (output_ref: &T) {use_locking=false}", |lw, c| adjust(lw, c, "Sub"))
        .writes(),
    stateful("AssignAddVariableOp(resource: resource, value: dtype) -> ()", |lw, c| adjust(lw, c, "AddV2")).writes(),
    stateful("AssignSubVariableOp(resource: resource, value: dtype) -> ()", |lw, c| adjust(lw, c, "Sub")).writes(),
];

fn named(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Cell {
    lw.variable(c.text("shared_name").ok().filter(|name| !name.is_empty()).unwrap_or(&c.node.name))
}

fn reference(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    one(Item::Ref(named(lw, c), None))
}

/// Writes `new` to the variable that input 0 means, and gives the op's outputs: the reference, if it has one.
pub fn store(lw: &mut Lowering<'_>, c: &Call<'_, Item>, new: &Item) -> Result<Items> {
    let (cell, value) = (lw.cell(&c[0])?, lw.value(new)?);
    lw.write(cell, Item::Value(value));
    Ok(std::iter::repeat_n(Item::Ref(cell, Some(value)), c.outputs).collect())
}

/// Fails if both types are known and `new` could not replace `old` in place.
fn check_same(old: &Ty, new: &Ty) -> Result<()> {
    if let (Ty::Tensor(held, shape), Ty::Tensor(dtype, sizes)) = (old, new) {
        ensure!(held == dtype, DType, "the variable holds {held}, not {dtype}");
        ensure!(shape == sizes, Shape, "the variable has shape {}, not {}", Dims(shape), Dims(sizes));
    }
    Ok(())
}

fn assign(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let new = lw.value(&c[1])?;
    if c.flag("validate_shape")?
        && let Item::Value(old) = lw.peek(lw.cell(&c[0])?)
    {
        check_same(lw.b.ty(old), lw.b.ty(new))?;
    }
    store(lw, c, &Item::Value(new))
}

fn adjust(lw: &mut Lowering<'_>, c: &Call<'_, Item>, op: &str) -> Result<Items> {
    let old = lw.read(lw.cell(&c[0])?)?;
    let (held, change) = (lw.value(&old)?, lw.value(&c[1])?);
    check_same(lw.b.ty(held), lw.b.ty(change))?;
    let new = lw.op(op, Attrs::new(), &[old, Item::Value(change)])?;
    store(lw, c, &new[0])
}
