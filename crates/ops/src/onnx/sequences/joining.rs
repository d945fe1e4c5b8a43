//! Between a tensor and the sequence of its pieces along an axis.

use std::sync::Arc;

use super::{MOST_KNOWN, known_items, of_items, tensor};
use crate::Call;
use crate::lower::{Item, Items, Lowering, lists, one};
use crate::shared::joined;
use base::error::{Result, bail, ensure};
use base::limits;
use base::tensor::{self, DType, Dims, List, Object, PartialShape, Tensor, TensorView};
use ir::{Kernel, Sizes, Ty, Val};
use runtime::Io;

/// The axis along which pieces meet.
#[derive(Clone, Copy)]
pub struct Joint {
    pub axis: i64,
    /// Whether only the whole has that axis.
    pub is_new: bool,
}

impl Joint {
    /// Its position in the whole, for pieces of this rank.
    fn position(self, rank: usize) -> Result<usize> {
        tensor::axis(self.axis, rank + usize::from(self.is_new))
    }
}

/// The length of each piece of an axis of `size`. A scalar is the length of all but the last.
fn lengths(size: usize, split: Option<TensorView<'_>>) -> Result<Vec<usize>> {
    let given = split.map_or(Ok(vec![1]), |split| split.to_i64s())?;
    if split.is_none_or(|split| split.shape().is_empty()) {
        ensure!(given[0] > 0, InvalidArgument, "pieces cannot have length {}", given[0]);
        let each = given[0] as usize;
        return limits::collect((0..size.div_ceil(each)).map(|piece| each.min(size - piece * each)));
    }
    let total = given.iter().try_fold(0usize, |total, &len| total.checked_add(len.try_into().ok()?));
    ensure!(total == Some(size), Shape, "the lengths {} do not add up to {size}", Dims(&given));
    limits::collect(given.iter().map(|&len| len as usize))
}

pub fn split(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let (whole, split) = (tensor(lw, &c[0])?, c.get(1).map(|split| tensor(lw, split)).transpose()?);
    let joint = Joint { axis: c.int("axis")?, is_new: split.is_none() && !c.is_set("keepdims")? };
    if lw.b.is_fixed(whole) && split.is_none() {
        let axis = tensor::axis(joint.axis, lw.b.rank(whole))?;
        let cut = if joint.is_new { whole } else { lw.b.expand(whole, axis + 1)? };
        return one(Item::Rows(lw.b.move_axis(cut, axis, 0)?, Default::default()));
    }
    if lw.b.is_fixed(whole)
        && let Some(split) = split.filter(|&split| lw.b.is_const(split))
        && let axis = tensor::axis(joint.axis, lw.b.rank(whole))?
        && !lw.b.size(whole, axis).is_measured()
    {
        let shape = lw.b.sizes(whole);
        let lengths = lengths(shape[axis].number(), Some(lw.b.tensor(split)?.view()))?;
        let each = lengths.first().copied().unwrap_or(1);
        if lengths.iter().all(|&len| len == each) {
            let pieces = [lengths.len().into(), each.into()];
            let cut = lw.b.reshape(whole, &joined(&[&shape[..axis], &pieces, &shape[axis + 1..]]))?;
            return one(Item::Rows(lw.b.move_axis(cut, axis, 0)?, Default::default()));
        }
        if lengths.len() <= MOST_KNOWN {
            let starts = lengths.iter().scan(0, |start, len| Some(std::mem::replace(start, *start + len)));
            let pieces = starts.zip(&lengths).map(|(start, &len)| lw.b.slice(whole, axis, start, len));
            let pieces = pieces.collect::<Result<_>>()?;
            return one(of_items(lw, pieces)?);
        }
    }
    let inputs: Vec<Val> = [Some(whole), split].into_iter().flatten().collect();
    one(Item::Value(lw.b.kernel(Kernel::new(move |io| cut(io, joint)), &inputs, &[Ty::list(Ty::Any)])?[0]))
}

fn cut(io: &mut Io<'_>, joint: Joint) -> Result<()> {
    let (whole, split) = (io.view(0)?, (io.input_count() > 1).then(|| io.view(1)).transpose()?);
    let (shape, axis) = (whole.shape(), tensor::axis(joint.axis, whole.shape().len())?);
    let unit = shape[axis + 1..].iter().product::<usize>() * whole.dtype().size();
    let (mut list, mut start) = (List::new(whole.dtype(), PartialShape::unknown()), 0);
    for len in lengths(shape[axis], split)? {
        let kept = if joint.is_new { &[][..] } else { &[len] };
        let mut piece = Tensor::zeros(whole.dtype(), &joined(&[&shape[..axis], kept, &shape[axis + 1..]]))?;
        if !piece.is_empty() {
            for (run, row) in piece.bytes_mut()?.chunks_mut(len * unit).zip(whole.bytes().chunks(shape[axis] * unit)) {
                run.copy_from_slice(&row[start * unit..][..len * unit]);
            }
        }
        list.push(Object::Tensor(piece))?;
        start += len;
    }
    io.put(Object::List(Arc::new(list)))
}

pub fn concat(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let joint = Joint { axis: c.int("axis")?, is_new: c.is_set("new_axis")? };
    if let Item::Rows(table, _) = c[0]
        && let [count, ref piece @ ..] = *lw.b.sizes(table)
        && count.at_least(1).decide() == Some(true)
    {
        let axis = joint.position(piece.len())?;
        let mut whole = lw.b.move_axis(table, 0, axis)?;
        if !joint.is_new {
            whole = lw.b.reshape(whole, &joined(&[&piece[..axis], &[count * piece[axis]], &piece[axis + 1..]]))?;
        }
        return one(Item::Value(whole));
    }
    match known_items(lw, &c[0])?.filter(|items| items.iter().all(|&item| lw.b.is_fixed(item))) {
        Some(items) if !items.is_empty() => {
            let axis = joint.position(lw.b.rank(items[0]))?;
            one(Item::Value(if joint.is_new { lw.b.stack(&items, axis)? } else { lw.b.concat(&items, axis)? }))
        }
        _ => {
            let (list, _) = lists::object(lw, &c[0])?;
            one(join(lw, list, joint, None)?)
        }
    }
}

/// Joins the items of a list object. `empty` is the type of the items of a list that has none, which then stack to
/// a tensor with no rows.
pub fn join(lw: &mut Lowering<'_>, list: Val, joint: Joint, empty: Option<(DType, Sizes)>) -> Result<Item> {
    let dtype = empty.as_ref().map(|(dtype, _)| *dtype);
    let kernel = Kernel::new(move |io| {
        let object = io.object(0)?;
        match (&object.list()?.items[..], dtype) {
            ([], Some(dtype)) => io.sized_output::<u8>(dtype, &joined(&[&[0], io.raw_input(1)?])).map(drop),
            ([], None) => bail!(Failed, "there are no tensors to join"),
            (items, _) => put_joined(io, items, joint),
        }
    });
    let shape = empty.map(|(_, shape)| shape).unwrap_or_default();
    let shape = lw.b.listed(DType::I64, &[shape.len()], &shape)?;
    let whole = lw.b.kernel(kernel, &[list, shape], &[Ty::Any])?[0];
    let (_, Ty::Tensor(dtype, piece)) = lists::object(lw, &Item::Value(list))? else { return Ok(Item::Value(whole)) };
    let axis = joint.position(piece.len())?;
    let mut sizes: Vec<_> = piece.into_iter().map(Some).collect();
    sizes.splice(axis..axis + usize::from(!joint.is_new), [None]);
    lw.b.typed(whole, dtype, &sizes).map(Item::Value)
}

fn put_joined(io: &mut Io<'_>, items: &[Object], joint: Joint) -> Result<()> {
    let first = items[0].tensor()?;
    let (dtype, axis) = (first.dtype(), joint.position(first.shape().len())?);
    let rest = axis + usize::from(!joint.is_new);
    let (before, after) = (&first.shape()[..axis], &first.shape()[rest..]);
    let mut total = 0usize;
    for item in items {
        let (item, known) = (item.tensor()?, Dims(first.shape()));
        let shape = item.shape();
        ensure!(item.dtype() == dtype, DType, "tensors of {dtype} and {} do not join", item.dtype());
        let fits = shape.len() == first.shape().len() && shape.starts_with(before) && shape.ends_with(after);
        ensure!(fits, Shape, "tensors of shapes {known} and {} do not join", Dims(shape));
        total = total.saturating_add(if joint.is_new { 1 } else { shape[axis] });
    }
    let out = io.sized_output::<u8>(dtype, &joined(&[before, &[total], after]))?;
    if out.is_empty() {
        return Ok(());
    }
    let (rows, mut start) = (before.iter().product::<usize>(), 0);
    let pitch = out.len() / rows;
    for item in items {
        let bytes = item.tensor()?.bytes();
        let run = bytes.len() / rows;
        for (row, values) in out.chunks_mut(pitch).zip(bytes.chunks(run.max(1))) {
            row[start..][..run].copy_from_slice(values);
        }
        start += run;
    }
    Ok(())
}
