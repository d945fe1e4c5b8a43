//! The library's own ops, which only the functions made from scopes and by plans hold.

use super::variables::store;
use crate::lower::{Item, Items, Lowering, one};
use crate::{Call, OpDef, stateful};
use base::error::{Result, bail};
use ir::Ty;

pub const OPS: &[OpDef] = &[
    stateful("_Invalid() -> (output: T) {message}", |_, c| bail!(InvalidArgument, "{}", c.text("message")?)),
    stateful("_Keep(resource: resource, value: T) -> ()", keep).writes(),
    stateful("_ReadOr(resource: resource, start: T) -> (value: T)", read_or),
];

/// What a variable holds, or `start` while it is unset.
fn read_or(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let cell = lw.cell(&c[0])?;
    let held = lw.peek(cell);
    if let (Item::Unset, Some(start)) = (&held, c[1].as_value()) {
        lw.stand_in(cell, start);
    }
    one(if held == Item::Unset { c[1].clone() } else { held })
}

/// An assignment that may change the variable's dtype even in a loop or a branch, where the old value may survive.
fn keep(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let mut value = lw.value(&c[1])?;
    if let Item::Value(old) = lw.peek(lw.cell(&c[0])?)
        && lw.b.dtype(old) != lw.b.dtype(value)
    {
        value = lw.b.convert(value, &Ty::Any)?;
    }
    store(lw, c, &Item::Value(value))
}
