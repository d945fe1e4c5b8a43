//! Sequences, which are lists, and optionals, which are their values or else unset.
//!
//! The lowering remembers the items of a short sequence whose length it knows, so that reading one costs nothing.

pub(super) mod joining;

use std::sync::Arc;

use super::{Row, stateful};
use crate::Call;
use crate::lower::{Item, Items, Lowering, ReservedList, lists, one};
use base::error::{Result, bail, ensure};
use base::tensor::{DType, List, Object, PartialShape};
use ir::{Kernel, Ty, Val, calc};

pub const OPS: &[Row] = &[
    stateful("SequenceEmpty@11() -> (output) {dtype=1}", empty),
    stateful("SequenceConstruct@11(inputs*) -> (output_sequence)", construct),
    stateful("SequenceLength@11(input_sequence) -> (length)", length),
    stateful("SequenceAt@11(input_sequence, position) -> (tensor)", at),
    stateful("SequenceInsert@11(input_sequence, tensor, position?) -> (output_sequence)", insert),
    stateful("SequenceErase@11(input_sequence, position?) -> (output_sequence)", erase),
    stateful("SplitToSequence@11(input, #split?) -> (output_sequence) {axis=0, keepdims=1}", joining::split),
    stateful("ConcatFromSequence@11(input_sequence) -> (concat_result) {axis, new_axis=0}", joining::concat),
    stateful("Optional@15(input?) -> (output) {type}", |_, c| one(c.get(0).cloned().unwrap_or(Item::Unset))),
    stateful("OptionalHasElement@15(input?) -> (output)", has_element),
    stateful("OptionalGetElement@15(input) -> (output)", element),
];

/// The most items of a sequence that are remembered.
const MOST_KNOWN: usize = 256;

fn empty(_: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let reserved =
        ReservedList { dtype: c.onnx_dtype("dtype")?, len: ir::Size::ZERO, item_shape: Default::default(), most: None };
    one(Item::Reserved(Box::new(reserved)))
}

fn tensor(lw: &mut Lowering<'_>, item: &Item) -> Result<Val> {
    ensure!(!lists::is_list(lw, item), DType, "expected a tensor, not a sequence");
    lw.value(item)
}

/// The sequence of one or more tensors.
fn of_items(lw: &mut Lowering<'_>, items: Vec<Val>) -> Result<Item> {
    if items.iter().all(|&item| lw.b.is_fixed(item)) {
        lw.b.same_dtype(&items)?;
    }
    let kernel = Kernel::new(|io| {
        let mut list = List::new(io.view(0)?.dtype(), PartialShape::unknown());
        (0..io.input_count()).try_for_each(|item| list.push(io.object(item)?))?;
        io.put(Object::List(Arc::new(list)))
    });
    let ty = items.iter().fold(Ty::Never, |ty, &item| ty.join(lw.b.ty(item)));
    let list = lw.b.kernel(kernel, &items, &[Ty::list(ty)])?[0];
    if items.len() <= MOST_KNOWN {
        lw.lists.items.insert(list, items);
    }
    Ok(Item::Value(list))
}

/// A sequence's items, if they are few and known before the run.
fn known_items(lw: &mut Lowering<'_>, sequence: &Item) -> Result<Option<Vec<Val>>> {
    Ok(match sequence {
        Item::Value(list) => lw.lists.items.get(list).cloned(),
        Item::Reserved(reserved) if reserved.len == ir::Size::ZERO => Some(Vec::new()),
        &Item::Rows(table, _)
            if let Some(rows) = lw.b.size(table, 0).known().filter(|&rows| rows <= MOST_KNOWN as i64) =>
        {
            Some((0..rows).map(|row| lw.b.pick(table, 0, row)).collect::<Result<_>>()?)
        }
        _ => None,
    })
}

fn construct(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let items = c.inputs.iter().map(|item| tensor(lw, item)).collect::<Result<_>>()?;
    one(of_items(lw, items)?)
}

fn length(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let len = lists::len(lw, &c[0])?;
    one(Item::Value(lw.b.cast(len, DType::I64)?))
}

/// The index that a position means in a sequence of `len` items. It may be one of `places` from the start.
fn index(position: i64, len: usize, places: usize) -> Result<usize> {
    let index = if position < 0 { position + len as i64 } else { position };
    ensure!((0..places as i64).contains(&index), Failed, "position {position} is outside a sequence of {len} tensors");
    Ok(index as usize)
}

fn at(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let (position, len) = (lw.scalar(&c[1], DType::I64)?, lists::len(lw, &c[0])?);
    if lw.b.is_const(position)
        && let Some(items) = c[0].as_value().and_then(|list| lw.lists.items.get(&list))
    {
        return one(Item::Value(items[index(lw.b.int(position)?, items.len(), items.len())?]));
    }
    let (len, most) = (lw.b.cast(len, DType::I64)?, f64::from(i32::MAX));
    // What is out of range stays so in 32 bits.
    let b = &mut *lw.b;
    let counted = calc!(b, Select(Less(position, 0.0), Add(position, len), position))?;
    let bounded = calc!(b, Minimum(Maximum(counted, { -most }), most))?;
    let (index, any) = (lw.b.cast(bounded, DType::I32)?, lists::any_shape(lw)?);
    one(lists::get(lw, &c[0], index, any)?)
}

/// Inserts `new` at a position, or removes the item there. Without a position it works at the end.
fn edit(lw: &mut Lowering<'_>, sequence: &Item, position: Option<&Item>, new: Option<Val>) -> Result<Items> {
    let inserts = new.is_some();
    let locate = move |position: Option<i64>, len: usize| {
        index(position.unwrap_or(if inserts { len as i64 } else { -1 }), len, len + usize::from(inserts))
    };
    let position = position.map(|position| lw.scalar(position, DType::I64)).transpose()?;
    if position.is_none_or(|position| lw.b.is_const(position))
        && let Some(mut items) = known_items(lw, sequence)?.filter(|items| inserts || items.len() > 1)
    {
        let at = locate(position.map(|position| lw.b.int(position)).transpose()?, items.len())?;
        items.splice(at..at + usize::from(!inserts), new);
        return one(of_items(lw, items)?);
    }
    let (list, items) = lists::object(lw, sequence)?;
    let ty = Ty::list(new.map_or(items.clone(), |new| items.join(lw.b.ty(new))));
    let has_position = position.is_some();
    let kernel = Kernel::new(move |io| {
        let position = has_position.then(|| io.input::<i64>(io.input_count() - 1)).transpose()?;
        let (new, mut object) = (inserts.then(|| io.object(1)).transpose()?, io.object(0)?);
        let list = object.list_mut()?;
        let at = locate(position.map(|position| position[0]), list.items.len())?;
        match new {
            Some(new) => list.push(new).map(|()| list.items[at..].rotate_right(1))?,
            None => drop(list.items.remove(at)),
        }
        io.put(object)
    });
    let inputs: Vec<Val> = [Some(list), new, position].into_iter().flatten().collect();
    one(Item::Value(lw.b.kernel(kernel, &inputs, &[ty])?[0]))
}

fn insert(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let new = tensor(lw, &c[1])?;
    edit(lw, &c[0], c.get(2), Some(new))
}

fn erase(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    edit(lw, &c[0], c.get(1), None)
}

/// The optional's value, if only the run can tell whether it has one.
fn undecided(lw: &Lowering<'_>, optional: &Item) -> Option<Val> {
    optional.as_value().filter(|&value| *lw.b.ty(value) == Ty::Any)
}

fn has_element(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let optional = c.get(0).unwrap_or(&Item::Unset);
    let Some(value) = undecided(lw, optional) else {
        return one(Item::Value(lw.b.array(&[], &[*optional != Item::Unset])?));
    };
    let kernel = Kernel::new(|io| {
        io.output::<u8>()?[0] = u8::from(!matches!(io.object(0)?, Object::Unset));
        Ok(())
    });
    one(Item::Value(lw.b.kernel1(kernel, &[value], DType::Bool, &[])?))
}

fn element(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    const EMPTY: &str = "the optional is empty";
    ensure!(c[0] != Item::Unset, Failed, "{EMPTY}");
    let Some(value) = undecided(lw, &c[0]) else { return one(c[0].clone()) };
    let kernel = Kernel::new(|io| match io.object(0)? {
        Object::Unset => bail!(Failed, "{EMPTY}"),
        object => io.put(object),
    });
    one(Item::Value(lw.b.kernel(kernel, &[value], &[Ty::Any])?[0]))
}
