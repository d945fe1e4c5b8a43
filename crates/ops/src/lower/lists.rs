//! The one list type behind TensorLists, TensorArrays, stacks and optionals.
//!
//! A list of known length whose items share a shape is the rows of a tensor, and one that repeats a constant is a
//! count. Any other is an object. Each function here keeps the cheapest form that it can.

use std::rc::Rc;

use foldhash::HashMap;

use super::item::{Repeated, StaticValue};
use super::objects::{self, Old, WriteMode, count, list_of_rows, partial};
use super::{DeclaredShape, Item, Items, Lowering, ReservedList};
use base::error::{Result, ensure};
use base::limits;
use base::tensor::{DType, PartialShape};
use graph::Attrs;
use ir::{Kernel, Op, Size, Sizes, Ty, Val};
use runtime::in_range;

/// The most elements of a constant that a list may repeat in place of storing: enough for any shape.
const REPEATED_ELEMENTS: usize = limits::RANK;

/// What one lowering knows of lists beyond their items.
#[derive(Default)]
pub struct Lists {
    /// The list objects in which at most one item is set, with its index and its value.
    sparse: HashMap<Val, Option<(Val, Val)>>,
    /// The list objects whose items are all known.
    pub(crate) items: HashMap<Val, Vec<Val>>,
}

/// Whether the item is known to be a list.
pub fn is_list(lw: &Lowering<'_>, item: &Item) -> bool {
    match item {
        Item::Value(value) => matches!(lw.b.ty(*value), Ty::List(_)),
        other => matches!(other, Item::Rows(..) | Item::Reserved(_) | Item::Repeats(..)),
    }
}

/// The list as an object, and the type of its items.
pub fn object(lw: &mut Lowering<'_>, list: &Item) -> Result<(Val, Ty)> {
    let list = lw.value(list)?;
    ensure!(!lw.b.is_fixed(list), DType, "expected a list, not a tensor");
    Ok((list, if let Ty::List(item) = lw.b.ty(list) { Ty::clone(item) } else { Ty::Any }))
}

/// The type of what is read from a list whose items have type `item`.
fn read_type(item: Ty) -> Ty {
    if item == Ty::Never { Ty::Any } else { item }
}

fn make(lw: &mut Lowering<'_>, kernel: Kernel, inputs: &[Val], ty: Ty) -> Result<Item> {
    Ok(Item::Value(lw.b.kernel(kernel, inputs, &[ty])?[0]))
}

fn known_ints(lw: &mut Lowering<'_>, value: Val) -> Result<Option<Vec<i64>>> {
    let known = lw.b.is_const(value) || lw.b.is_empty(value);
    known.then(|| lw.b.ints(value)).transpose()
}

/// An attribute's shape as an `element_shape` input.
pub fn shape_input(lw: &mut Lowering<'_>, shape: &PartialShape) -> Result<Val> {
    declared_input(lw, &shape.into())
}

pub fn declared_input(lw: &mut Lowering<'_>, shape: &DeclaredShape) -> Result<Val> {
    match shape.sizes() {
        Some(sizes) => lw.b.listed(DType::I64, &[sizes.len()], &sizes),
        None => lw.b.array(&[], &[-1i64]),
    }
}

/// The elements of an input of integers, if they follow from the sizes of the inputs.
fn given_sizes(lw: &mut Lowering<'_>, value: Val) -> Result<Option<Sizes>> {
    let sizes = lw.b.is_static(value).then(|| lw.b.sizes_in(value)).transpose()?;
    Ok(sizes.filter(|sizes| !sizes.iter().any(|size| size.is_measured())))
}

/// A count of items, if it follows from the sizes of the inputs.
fn given_len(lw: &mut Lowering<'_>, len: Val) -> Result<Option<Size>> {
    let Some(len) = given_sizes(lw, len)?.map(|_| lw.b.size_in(len)).transpose()? else { return Ok(None) };
    ir::require!(len.at_least(0), Failed, "a list cannot have {len} items");
    Ok(Some(len))
}

/// The list as an object of `len` items, which are unset or all `item`.
pub fn reserved_object(lw: &mut Lowering<'_>, list: &ReservedList, len: Val, item: Option<Val>) -> Result<Val> {
    let &ReservedList { dtype, most, .. } = list;
    let ty = item.map_or(Ty::Never, |item| lw.b.ty(item).clone());
    let make = Kernel::new(move |io| {
        let mut object = objects::reserved(dtype, partial(io.view(0)?)?, io.input(1)?[0], most)?;
        if item.is_some() {
            object.list_mut()?.items.fill(io.object(2)?);
        }
        io.put(object)
    });
    let inputs = [declared_input(lw, &list.item_shape)?, lw.b.cast(len, DType::I64)?];
    Ok(lw.b.kernel(make, &[&inputs, item.as_slice()].concat(), &[Ty::list(ty)])?[0])
}

/// A list of `len` unset items, to which pushes may add until it has `most`, if that is not negative.
pub fn reserve_bounded(lw: &mut Lowering<'_>, dtype: DType, shape: Val, len: Val, most: Val) -> Result<Item> {
    let item_shape = known_shape(lw, shape)?;
    if let Some(item_shape) = item_shape.clone().filter(|_| lw.b.is_const(most))
        && let Some(len) = given_len(lw, len)?
    {
        return Ok(Item::Reserved(Box::new(ReservedList {
            dtype,
            len,
            item_shape,
            most: lw.b.int(most)?.try_into().ok(),
        })));
    }
    let item = item_shape.and_then(|shape| shape.known()).filter(|_| dtype.size() > 0);
    let [len, most] = [lw.b.cast(len, DType::I64)?, lw.b.cast(most, DType::I64)?];
    let kernel = Kernel::new(move |io| {
        let most = io.input::<i64>(2)?[0].try_into().ok();
        io.put(objects::reserved(dtype, partial(io.view(0)?)?, io.input(1)?[0], most)?)
    });
    let ty = Ty::list(item.map_or(Ty::Never, |shape| Ty::Tensor(dtype, shape)));
    let list = lw.b.kernel(kernel, &[shape, len, most], &[ty])?[0];
    lw.lists.sparse.insert(list, None);
    Ok(Item::Value(list))
}

/// A list of `len` unset items that may grow without bound.
pub fn reserve(lw: &mut Lowering<'_>, dtype: DType, shape: Val, len: Val) -> Result<Item> {
    let unbounded = lw.b.scalar(DType::I32, -1.0)?;
    reserve_bounded(lw, dtype, shape, len, unbounded)
}

/// An `element_shape` input, if it is known before the run.
fn known_shape(lw: &mut Lowering<'_>, shape: Val) -> Result<Option<DeclaredShape>> {
    if lw.b.is_empty(shape) {
        return Ok(Some(DeclaredShape::new(&[])));
    }
    let has_rank = lw.b.rank(shape) > 0;
    Ok(given_sizes(lw, shape)?
        .map(|sizes| if has_rank { DeclaredShape::new(&sizes) } else { DeclaredShape::default() }))
}

/// The `element_shape` input that admits any item.
pub fn any_shape(lw: &mut Lowering<'_>) -> Result<Val> {
    shape_input(lw, &PartialShape::unknown())
}

/// The list of a tensor's rows, whose items are `declared` to have this `element_shape`.
pub fn rows(lw: &mut Lowering<'_>, table: Val, declared: Val) -> Result<Item> {
    if lw.b.is_fixed(table) {
        ensure!(lw.b.rank(table) > 0, Shape, "a scalar has no rows");
        if let Some(declared) = known_shape(lw, declared)? {
            declared.check(&lw.b.sizes(table)[1..])?;
            return Ok(Item::Rows(table, declared.into()));
        }
    }
    object_of_rows(lw, table, declared).map(Item::Value)
}

/// The same as an object.
pub fn object_of_rows(lw: &mut Lowering<'_>, table: Val, declared: Val) -> Result<Val> {
    let item = if lw.b.is_fixed(table) { Ty::tensor(lw.b.dtype(table), &lw.b.sizes(table)[1..]) } else { Ty::Any };
    Ok(lw.b.kernel(Kernel::new(list_of_rows), &[table, declared], &[Ty::list(item)])?[0])
}

/// The same for a tensor's pieces, which have these `lengths` along its first axis.
pub fn split(lw: &mut Lowering<'_>, table: Val, lengths: Val, declared: Val) -> Result<Item> {
    if let (Some(lengths), Some((&rows, rest))) = (known_ints(lw, lengths)?, lw.b.sizes(table).split_first())
        && let Some(&each) = lengths.first().filter(|&&each| lengths.iter().all(|&other| other == each))
        && rows.equals(Size::from(count(each)?) * lengths.len()).decide() == Some(true)
        && let Some(declared) = known_shape(lw, declared)?
    {
        let pieces = lw.b.reshape(table, &[&[lengths.len().into(), each.into()], rest].concat())?;
        if declared.admits(&lw.b.sizes(pieces)[1..]) {
            return Ok(Item::Rows(pieces, declared.into()));
        }
    }
    let kernel = Kernel::new(|io| io.put(objects::split(io.view(0)?, io.input(1)?, partial(io.view(2)?)?)?));
    make(lw, kernel, &[table, lengths, declared], Ty::list(Ty::Any))
}

/// The shape that a list was declared with, unless it is an object.
fn declared_shape(list: &Item) -> Option<Rc<DeclaredShape>> {
    match list {
        Item::Rows(_, declared) => Some(declared.clone()),
        Item::Reserved(reserved) => Some(reserved.item_shape.clone().into()),
        Item::Repeats(repeated, _) => Some(repeated.empty.item_shape.clone().into()),
        _ => None,
    }
}

/// What `list` becomes when its items are the rows of `table`.
fn with_rows(list: &Item, table: Val) -> Item {
    Item::Rows(table, declared_shape(list).unwrap_or_default())
}

/// The count of items, as an int32.
pub fn len(lw: &mut Lowering<'_>, list: &Item) -> Result<Val> {
    match list {
        Item::Rows(rows, _) => return lw.b.sized_scalar(DType::I32, lw.b.size(*rows, 0)),
        Item::Reserved(reserved) => return lw.b.sized_scalar(DType::I32, reserved.len),
        Item::Repeats(_, len) => return Ok(*len),
        Item::Value(list) if let Some(items) = lw.lists.items.get(list) => {
            return lw.b.scalar(DType::I32, items.len() as f64);
        }
        _ => {}
    }
    let (list, _) = object(lw, list)?;
    let kernel = Kernel::new(|io| {
        io.output::<i32>()?[0] = io.object(0)?.list()?.items.len() as i32;
        Ok(())
    });
    lw.b.kernel1(kernel, &[list], DType::I32, &[])
}

/// The shape that the list was declared with, as an `element_shape` of `dtype`.
pub fn item_shape(lw: &mut Lowering<'_>, list: &Item, dtype: DType) -> Result<Item> {
    if let Some(declared) = declared_shape(list) {
        let sizes = declared_input(lw, &declared)?;
        return lw.b.cast(sizes, dtype).map(Item::Value);
    }
    let (list, _) = object(lw, list)?;
    let kernel = Kernel::new(|io| {
        let object = io.object(0)?;
        let sizes = object.list()?.item_shape.sizes();
        let shape = sizes.map(<[i64]>::len);
        io.sized_output(DType::I64, shape.as_slice())?.copy_from_slice(sizes.unwrap_or(&[-1]));
        Ok(())
    });
    let sizes = make(lw, kernel, &[list], Ty::Any)?;
    Ok(lw.op("Cast", Attrs::new().with("DstT", dtype), &[sizes])?.remove(0))
}

/// The list as the rows of a tensor, if it has that form or can take it with items of this `shape`.
fn as_rows(lw: &mut Lowering<'_>, list: &Item, shape: &[Size]) -> Result<Option<Val>> {
    let is_same = |(own, &size): (&Size, &Size)| own.equals(size).tie() == Some(true);
    match list {
        Item::Rows(rows, _)
            if lw.b.rank(*rows) == shape.len() + 1 && lw.b.sizes(*rows)[1..].iter().zip(shape).all(is_same) =>
        {
            Ok(Some(*rows))
        }
        Item::Reserved(reserved)
            if reserved.item_shape.admits(shape) && reserved.most.is_none() && reserved.dtype.size() > 0 =>
        {
            let shape = [&[reserved.len], shape].concat();
            Ok(lw.b.full(reserved.dtype, &shape, 0.0).ok())
        }
        _ => Ok(None),
    }
}

/// The list as the rows of a tensor, for an op that reads it and knows `asked` of its items' shape.
fn readable_rows(lw: &mut Lowering<'_>, list: &Item, asked: Val) -> Result<Option<Val>> {
    match list {
        Item::Rows(rows, _) => Ok(Some(*rows)),
        Item::Reserved(reserved) => {
            let shape = known_shape(lw, asked)?.and_then(|asked| reserved.item_shape.merge(&asked)?.known());
            let Some(shape) = shape else { return Ok(None) };
            as_rows(lw, list, &shape)
        }
        _ => Ok(None),
    }
}

/// The item at an int32 `index`. An unset one is zeros.
pub fn get(lw: &mut Lowering<'_>, list: &Item, index: Val, asked: Val) -> Result<Item> {
    if let Some(rows) = readable_rows(lw, list, asked)? {
        return lw.b.row(rows, index).map(Item::Value);
    }
    if let Item::Repeats(repeated, len) = list {
        let check =
            Kernel::new(|io| in_range(io.input::<i32>(0)?[0].into(), io.input::<i32>(1)?[0] as usize).map(drop));
        lw.b.kernel(check.effect(), &[index, *len], &[])?;
        return Ok(Item::Value(repeated.item.value(lw.b)?));
    }
    let (list, item) = object(lw, list)?;
    let fixed = matches!(item, Ty::Tensor(..));
    let kernel = Kernel::new(move |io| {
        let object = io.object(0)?;
        let list = object.list()?;
        let item = list.items[in_range(io.input::<i32>(1)?[0].into(), list.items.len())?].clone();
        objects::put_item(io, list, item, io.view(2)?, fixed)
    });
    make(lw, kernel, &[list, index, asked], read_type(item))
}

/// The list with `item` written at an int32 `index`.
pub fn set(lw: &mut Lowering<'_>, list: &Item, index: Val, mut item: Val, how: WriteMode) -> Result<Item> {
    if lw.b.is_fixed(item)
        && !how.grows
        && let Some(rows) = as_rows(lw, list, &lw.b.sizes(item))?
    {
        if how.old == Old::Added {
            let old = lw.b.row(rows, index)?;
            item = lw.b.add(old, item)?;
        }
        return Ok(with_rows(list, lw.b.update(rows, index, item)?));
    }
    let is_reserved = matches!(list, Item::Reserved(_));
    let (list, items) = object(lw, list)?;
    let kernel = Kernel::new(move |io| {
        let (mut list, item) = (io.object(0)?, io.object(2)?);
        objects::write(list.list_mut()?, io.input::<i32>(1)?[0].into(), item, how)?;
        io.put(list)
    });
    let ty = Ty::list(items.join(lw.b.ty(item)));
    let written = lw.b.kernel(kernel, &[list, index, item], &[ty])?[0];
    if !how.grows && (is_reserved || lw.lists.sparse.get(&list) == Some(&None)) {
        lw.lists.sparse.insert(written, Some((index, item)));
    }
    Ok(Item::Value(written))
}

/// The items at `indices`, or all of them, along a new first axis.
pub fn gather(lw: &mut Lowering<'_>, list: &Item, indices: Option<Val>, asked: Val) -> Result<Item> {
    if let Some(rows) = readable_rows(lw, list, asked)? {
        let Some(indices) = indices else { return Ok(Item::Value(rows)) };
        if lw.b.is_iota(indices, lw.b.size(rows, 0))? {
            return Ok(Item::Value(rows));
        }
        let flat = [indices, lw.b.array(&[1], &[-1])?].map(Item::Value);
        let indices = lw.op("Reshape", Attrs::new(), &flat)?.remove(0);
        return Ok(lw.op("Gather", Attrs::new(), &[Item::Value(rows), indices])?.remove(0));
    }
    let (list, item) = object(lw, list)?;
    let item_shape = if let Ty::Tensor(dtype, shape) = &item { Some((*dtype, shape.clone())) } else { None };
    let ty = match (
        item_shape,
        indices.filter(|&indices| lw.b.is_fixed(indices) && lw.b.count(indices).at_least(1).decide() == Some(true)),
    ) {
        (Some((dtype, shape)), Some(indices)) => Ty::tensor(dtype, &[&[lw.b.count(indices)], &*shape].concat()),
        _ => Ty::Any,
    };
    let asked = if let Ty::Tensor(_, shape) = &item { lw.b.listed(DType::I64, &[shape.len()], shape)? } else { asked };
    let kernel = Kernel::new(|io| {
        let positions = (io.input_count() > 2).then(|| io.input(2)).transpose()?;
        let object = io.object(0)?;
        objects::stack(io, object.list()?, positions, io.view(1)?)
    });
    let stacked = lw.b.kernel(kernel, &[&[list, asked], indices.as_slice()].concat(), &[ty])?[0];
    let Ty::Tensor(dtype, shape) = item else { return Ok(Item::Value(stacked)) };
    let sizes: Vec<_> = [None].into_iter().chain(shape.into_iter().map(Some)).collect();
    lw.b.typed(stacked, dtype, &sizes).map(Item::Value)
}

/// The list with the items of `source` written at `indices`, or from position 0 on.
pub fn scatter(
    lw: &mut Lowering<'_>,
    list: &Item,
    indices: Option<Val>,
    source: &Item,
    how: WriteMode,
) -> Result<Item> {
    if let Item::Rows(table, _) = *source
        && let Some(rows) = scatter_rows(lw, list, indices, table, how)?
    {
        return Ok(with_rows(list, rows));
    }
    let ((list, items), (source, new)) = (object(lw, list)?, object(lw, source)?);
    let kernel = Kernel::new(move |io| {
        let positions = (io.input_count() > 2).then(|| io.input::<i32>(2)).transpose()?;
        let (source, mut object) = (io.object(1)?, io.object(0)?);
        let list = object.list_mut()?;
        let items = &source.list()?.items;
        let wanted = positions.map_or(if how.grows { items.len() } else { list.items.len() }, <[i32]>::len);
        ensure!(wanted == items.len(), Shape, "there are {} items for {wanted} positions", items.len());
        for (k, item) in items.iter().enumerate() {
            objects::write(list, positions.map_or(k as i64, |at| at[k].into()), item.clone(), how)?;
        }
        io.put(object)
    });
    make(lw, kernel, &[&[list, source], indices.as_slice()].concat(), Ty::list(items.join(&new)))
}

fn scatter_rows(
    lw: &mut Lowering<'_>,
    list: &Item,
    indices: Option<Val>,
    table: Val,
    how: WriteMode,
) -> Result<Option<Val>> {
    let shape = lw.b.sizes(table);
    let is_in_order = indices.map_or(Ok(true), |indices| lw.b.is_iota(indices, shape[0]))?;
    let known = indices.filter(|_| !is_in_order).map(|indices| known_ints(lw, indices)).transpose()?.flatten();
    let reach = known.map(|known| known.iter().map(|&index| index.max(0) as usize + 1).max().unwrap_or(0).into());
    let reach: Option<Size> = reach.or(is_in_order.then_some(shape[0])).filter(|reach| !reach.is_measured());
    let mut list = list.clone();
    if let (Item::Reserved(reserved), Some(reach), true) = (&mut list, reach, how.grows) {
        reserved.len = reserved.len.max(reach);
    }
    let Some(rows) = as_rows(lw, &list, &shape[1..])? else { return Ok(None) };
    let len = lw.b.size(rows, 0);
    lw.b.same_dtype(&[rows, table])?;
    if is_in_order && shape[0].equals(len).decide() == Some(true) {
        return if how.old == Old::Added { lw.b.add(rows, table).map(Some) } else { Ok(Some(table)) };
    }
    let fits = !how.grows || reach.is_some_and(|reach| reach.at_most(len).decide() == Some(true));
    let Some(indices) = indices.filter(|&indices| fits && lw.b.is_fixed(indices)) else { return Ok(None) };
    let count = lw.b.count(indices);
    let inputs = [rows, lw.b.reshape(indices, &[count, Size::ONE])?, table].map(Item::Value);
    let op = if how.old == Old::Added { "TensorScatterAdd" } else { "TensorScatterUpdate" };
    let rows = lw.op(op, Attrs::new(), &inputs)?;
    lw.value(&rows[0]).map(Some)
}

/// The items joined along their first axis, and its size in each. `leading` has that size for unset items.
pub fn concat(lw: &mut Lowering<'_>, list: &Item, asked: Val, leading: Option<Val>) -> Result<Items> {
    if let Some(rows) = readable_rows(lw, list, asked)?
        && let [len, each, ref rest @ ..] = *lw.b.sizes(rows)
    {
        let joined = lw.b.reshape(rows, &[&[len * each], rest].concat())?;
        let each = lw.b.sized_scalar(DType::I64, each)?;
        return Ok([joined, lw.b.broadcast(each, &[len])?].into_iter().map(Item::Value).collect());
    }
    let (list, _) = object(lw, list)?;
    let kernel = Kernel::new(|io| {
        let leading = if io.input_count() > 2 { io.input(2)? } else { &[] };
        let object = io.object(0)?;
        objects::concat(io, object.list()?, io.view(1)?, leading)
    });
    let outputs = lw.b.kernel(kernel, &[&[list, asked], leading.as_slice()].concat(), &[Ty::Any, Ty::Any])?;
    Ok(outputs.into_iter().map(Item::Value).collect())
}

/// The list cut to an int32 `len`, or filled up to it with unset items.
pub fn resize(lw: &mut Lowering<'_>, list: &Item, len: Val) -> Result<Item> {
    match (list, given_len(lw, len)?) {
        (Item::Reserved(reserved), Some(len)) => {
            return Ok(Item::Reserved(Box::new(ReservedList { len, ..ReservedList::clone(reserved) })));
        }
        (&Item::Rows(rows, _), Some(len)) if len.at_most(lw.b.size(rows, 0)).decide() == Some(true) => {
            return Ok(with_rows(list, lw.b.slice(rows, 0, 0, len)?));
        }
        _ => {}
    }
    let (list, items) = object(lw, list)?;
    let kernel = Kernel::new(|io| {
        let mut list = io.object(0)?;
        list.list_mut()?.resize(count(io.input::<i32>(1)?[0].into())?)?;
        io.put(list)
    });
    make(lw, kernel, &[list, len], Ty::list(items))
}

/// The count of a list that repeats a constant, after `step` more items.
fn recount(lw: &mut Lowering<'_>, len: Val, step: i32, most: Option<usize>) -> Result<Val> {
    let kernel = Kernel::new(move |io| {
        let len = io.input::<i32>(0)?[0];
        ensure!(len > 0 || step > 0, Failed, "the list is empty");
        ensure!(len < i32::MAX, Limit, "a list cannot have more than {len} items");
        ensure!(step < 0 || most.is_none_or(|most| (len as usize) < most), Failed, "the list is full at {len} items");
        io.output::<i32>()?[0] = len + step;
        Ok(())
    });
    // The item that is popped is a constant, so nothing else would make the check run.
    let kernel = if step < 0 && !lw.b.is_const(len) { kernel.effect() } else { kernel };
    lw.b.kernel1(kernel, &[len], DType::I32, &[])
}

/// The list with one more item at its end.
pub fn push(lw: &mut Lowering<'_>, list: &Item, item: Val) -> Result<Item> {
    if lw.b.is_static(item)
        && lw.b.len(item) <= REPEATED_ELEMENTS
        && let (dtype, shape) = (lw.b.dtype(item), lw.b.sizes(item))
        && let Some(item) = StaticValue::of(lw.b, item)?
    {
        let fits = |empty: &ReservedList| empty.len == Size::ZERO && empty.item_shape.admits(&shape);
        let repeated = match list {
            Item::Reserved(empty) if fits(empty) && [dtype, DType::Variant].contains(&empty.dtype) => {
                Some(Rc::new(Repeated { empty: ReservedList::clone(empty), item }))
            }
            Item::Repeats(repeated, _) if repeated.item == item => Some(repeated.clone()),
            _ => None,
        };
        if let Some(repeated) = repeated {
            let before = len(lw, list)?;
            let after = recount(lw, before, 1, repeated.empty.most)?;
            return Ok(Item::Repeats(repeated, after));
        }
    }
    let (list, items) = object(lw, list)?;
    let kernel = Kernel::new(|io| {
        let (item, mut list) = (io.object(1)?, io.object(0)?);
        list.list_mut()?.push(item)?;
        io.put(list)
    });
    let ty = Ty::list(items.join(lw.b.ty(item)));
    make(lw, kernel, &[list, item], ty)
}

/// The list without its last item, and that item.
pub fn pop(lw: &mut Lowering<'_>, list: &Item, asked: Val) -> Result<[Item; 2]> {
    if let Item::Repeats(repeated, len) = list {
        let rest = Item::Repeats(repeated.clone(), recount(lw, *len, -1, None)?);
        return Ok([rest, Item::Value(repeated.item.value(lw.b)?)]);
    }
    let (list, item) = object(lw, list)?;
    let fixed = matches!(item, Ty::Tensor(..));
    let kernel = Kernel::new(move |io| {
        let mut object = io.object(0)?;
        let list = object.list_mut()?;
        ensure!(!list.items.is_empty(), Failed, "the list is empty");
        let item = list.items.pop().unwrap_or_default();
        objects::put_item(io, list, item, io.view(1)?, fixed)?;
        io.put(object)
    });
    let outputs = lw.b.kernel(kernel, &[list, asked], &[read_type(item.clone()), Ty::list(item)])?;
    Ok([outputs[1], outputs[0]].map(Item::Value))
}

/// The items of one list, then those of another.
pub fn chain(lw: &mut Lowering<'_>, first: &Item, second: &Item) -> Result<Item> {
    if let (&Item::Rows(a, _), &Item::Rows(b, _)) = (first, second)
        && lw.b.sizes(a)[1..] == lw.b.sizes(b)[1..]
    {
        return Ok(with_rows(first, lw.b.concat(&[a, b], 0)?));
    }
    let ((first, a), (second, b)) = (object(lw, first)?, object(lw, second)?);
    let kernel = Kernel::new(|io| {
        let (second, mut object) = (io.object(1)?, io.object(0)?);
        let list = object.list_mut()?;
        for item in &second.list()?.items {
            list.push(item.clone())?;
        }
        io.put(object)
    });
    make(lw, kernel, &[first, second], Ty::list(a.join(&b)))
}

/// A list as long as `list`, with zeros for its items.
pub fn zeros_like(lw: &mut Lowering<'_>, list: &Item) -> Result<Item> {
    match list {
        Item::Reserved(_) => Ok(list.clone()),
        &Item::Rows(rows, _) => Ok(with_rows(list, lw.b.full(lw.b.dtype(rows), &lw.b.sizes(rows), 0.0)?)),
        _ => {
            let (list, items) = object(lw, list)?;
            let kernel = Kernel::new(|io| {
                let zeros = objects::zeros_like(&io.object(0)?, &[])?;
                io.put(zeros)
            });
            make(lw, kernel, &[list], Ty::list(items))
        }
    }
}

/// The index and the value of the one item of a list that is not zeros, if it is known to be such a list.
fn lone_item(lw: &Lowering<'_>, list: &Item) -> Option<(Val, Val)> {
    match list {
        Item::Value(list) => *lw.lists.sparse.get(list)?,
        &Item::Rows(table, _) => {
            let inst = lw.b.producer(table).filter(|inst| matches!(inst.op, Op::Update))?;
            (lw.b.splat(inst.inputs[0]) == Some(0.0)).then(|| (inst.inputs[1], inst.inputs[2]))
        }
        _ => None,
    }
}

/// The sums of two lists' items.
pub fn add(lw: &mut Lowering<'_>, first: &Item, second: &Item) -> Result<Item> {
    // The gradient of reading an item is a list with just that item, and a loop adds one such on each trip.
    for (sum, term) in [(first, second), (second, first)] {
        if let Some((index, item)) = lone_item(lw, term) {
            return set(lw, sum, index, item, WriteMode { old: Old::Added, grows: false });
        }
    }
    match (first, second) {
        (Item::Reserved(reserved), Item::Reserved(other)) if reserved.len == other.len => return Ok(first.clone()),
        (Item::Reserved(reserved), &Item::Rows(rows, ref declared))
        | (&Item::Rows(rows, ref declared), Item::Reserved(reserved))
            if reserved.len == lw.b.size(rows, 0) =>
        {
            return Ok(Item::Rows(rows, declared.clone()));
        }
        (&Item::Rows(a, _), &Item::Rows(b, _)) if lw.b.ty(a) == lw.b.ty(b) => {
            return Ok(with_rows(first, lw.b.add(a, b)?));
        }
        _ => {}
    }
    let ((first, a), (second, b)) = (object(lw, first)?, object(lw, second)?);
    let kernel = Kernel::new(|io| {
        let (term, mut sum) = (io.object(1)?, io.object(0)?);
        objects::add(&mut sum, &term)?;
        io.put(sum)
    });
    make(lw, kernel, &[first, second], Ty::list(a.join(&b)))
}
