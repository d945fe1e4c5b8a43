//! What happens to list objects during a run.

use std::sync::Arc;

use base::error::{Result, bail, ensure};
use base::tensor::{
    Complex32, Complex64, DType, Dims, Element, List, Object, PartialShape, Shape, Tensor, TensorView, bf16, byte_size,
    f16,
};
use runtime::{Io, in_range};

/// What writing to a position does with the item that is there.
#[derive(Clone, Copy, PartialEq)]
pub enum Old {
    Replaced,
    Refused,
    Added,
}

/// How items are written.
#[derive(Clone, Copy)]
pub struct WriteMode {
    pub old: Old,
    /// Whether a position past the end makes the list longer.
    pub grows: bool,
}

/// An `element_shape` input, in which a scalar means an unknown rank.
pub fn partial(shape: TensorView<'_>) -> Result<PartialShape> {
    Ok(if shape.shape().is_empty() { PartialShape::unknown() } else { PartialShape::new(&shape.to_i64s()?) })
}

/// A count of items that the graph computed.
pub fn count(len: i64) -> Result<usize> {
    ensure!(len >= 0, Failed, "a list cannot have {len} items");
    Ok(len as usize)
}

fn merged(known: &PartialShape, asked: &PartialShape) -> Result<PartialShape> {
    let Some(shape) = known.merge(asked) else { bail!(Shape, "the list's items have shape {known}, not {asked}") };
    Ok(shape)
}

/// The shape that an unset item is taken to have: what the list and the op know, else that of the other items.
fn unset_shape(list: &List, asked: TensorView<'_>) -> Result<Shape> {
    let shape = merged(&list.item_shape, &partial(asked)?)?;
    let other = || list.items.iter().find_map(|item| Some(item.tensor().ok()?.shape().into()));
    match shape.known().or_else(other) {
        Some(shape) => Ok(shape),
        None => bail!(Failed, "no item is set, and all that is known of their shape is {shape}"),
    }
}

/// Makes the next output an item of `list`, or zeros if that is unset.
pub fn put_item(io: &mut Io<'_>, list: &List, item: Object, asked: TensorView<'_>, fixed: bool) -> Result<()> {
    match item {
        Object::Unset if fixed => io.output::<u8>()?.fill(0),
        Object::Unset => io.sized_output::<u8>(list.dtype, &unset_shape(list, asked)?)?.fill(0),
        item => io.put(item)?,
    }
    Ok(())
}

pub fn write(list: &mut List, index: i64, item: Object, how: WriteMode) -> Result<()> {
    if how.grows && index >= list.items.len() as i64 {
        list.resize(index as usize + 1)?;
    }
    list.admit(&item)?;
    let position = in_range(index, list.items.len())?;
    let slot = &mut list.items[position];
    match how.old {
        Old::Added => return add(slot, &item),
        Old::Refused => ensure!(matches!(slot, Object::Unset), Failed, "item {index} is written twice"),
        Old::Replaced => {}
    }
    *slot = item;
    Ok(())
}

/// Makes the next output the items at `positions`, along a new first axis.
pub fn stack(io: &mut Io<'_>, list: &List, positions: Option<&[i32]>, asked: TensorView<'_>) -> Result<()> {
    let len = positions.map_or(list.items.len(), <[i32]>::len);
    let item = |k: usize| -> Result<&Object> {
        Ok(&list.items[positions.map_or(Ok(k), |at| in_range(at[k].into(), list.items.len()))?])
    };
    let shape = match (0..len).find_map(|k| item(k).and_then(Object::tensor).ok()) {
        Some(first) => first.shape().into(),
        None => unset_shape(list, asked)?,
    };
    let size = byte_size(list.dtype, &shape)?;
    let out = io.sized_output::<u8>(list.dtype, &[&[len], &*shape].concat())?;
    for k in 0..len {
        let row = &mut out[k * size..][..size];
        if let Object::Unset = item(k)? {
            row.fill(0);
            continue;
        }
        let item = item(k)?.tensor()?;
        ensure!(
            item.shape() == &*shape,
            Shape,
            "items of shapes {} and {} do not stack",
            Dims(&shape),
            Dims(item.shape())
        );
        row.copy_from_slice(item.bytes());
    }
    Ok(())
}

/// Makes the next outputs the items joined along their first axis, and its size in each. An unset item is zeros, with
/// as many rows as its shape or `leading` says.
pub fn concat(io: &mut Io<'_>, list: &List, asked: TensorView<'_>, leading: &[i64]) -> Result<()> {
    let known = merged(&list.item_shape, &partial(asked)?)?;
    let first = list.items.iter().find_map(|item| item.tensor().ok());
    let shape = first.map_or(known.clone(), |first| first.shape().into());
    let Some(rest) = shape.sizes().and_then(|sizes| PartialShape::new(sizes.get(1..)?).known()) else {
        bail!(Failed, "items of shape {shape} cannot be joined")
    };
    let rows = |(k, item): (usize, &Object)| -> Result<usize> {
        if let Object::Unset = item {
            let rows = known.sizes().and_then(|sizes| sizes.first()).filter(|&&rows| rows >= 0).or(leading.get(k));
            let Some(&rows) = rows else { bail!(Failed, "item {k} is not set, and its shape is not known") };
            return count(rows);
        }
        let sizes = item.tensor()?.shape();
        ensure!(sizes.get(1..) == Some(&*rest), Shape, "items of shapes {shape} and {} do not join", Dims(sizes));
        Ok(sizes[0])
    };
    let total =
        list.items.iter().enumerate().try_fold(0usize, |total, item| rows(item).map(|n| total.saturating_add(n)))?;
    let mut out = io.sized_output::<u8>(list.dtype, &[&[total], &*rest].concat())?;
    let lengths = io.sized_output::<i64>(DType::I64, &[list.items.len()])?;
    let size = byte_size(list.dtype, &rest)?;
    for (item, length) in list.items.iter().enumerate().zip(lengths) {
        *length = rows(item)? as i64;
        let piece;
        (piece, out) = out.split_at_mut(*length as usize * size);
        match item.1 {
            Object::Tensor(tensor) => piece.copy_from_slice(tensor.bytes()),
            _ => piece.fill(0),
        }
    }
    Ok(())
}

/// Cuts `table` along its first axis into items of these `lengths`, for a list that is `declared` with that shape.
pub fn split(table: TensorView<'_>, lengths: &[i64], declared: PartialShape) -> Result<Object> {
    let Some((&rows, rest)) = table.shape().split_first() else { bail!(Shape, "a scalar has no rows") };
    let total = lengths.iter().try_fold(0usize, |total, &len| total.checked_add(usize::try_from(len).ok()?));
    ensure!(total == Some(rows), Failed, "the lengths do not add up to the {rows} rows that there are");
    let mut start = 0;
    let mut list = List::new(table.dtype(), declared);
    list.resize(lengths.len())?;
    for (item, &len) in list.items.iter_mut().zip(lengths) {
        let shape = [&[len as usize], rest].concat();
        *item = Object::Tensor(table.part(start, &shape)?.copy_elements()?);
        start += shape.iter().product::<usize>();
    }
    Ok(Object::List(Arc::new(list)))
}

/// Zeros in place of every item that is set, with `leading` axes in front.
pub fn zeros_like(object: &Object, leading: &[usize]) -> Result<Object> {
    Ok(match object {
        Object::Unset => Object::Unset,
        Object::Tensor(tensor) => Object::Tensor(Tensor::zeros(tensor.dtype(), &[leading, tensor.shape()].concat())?),
        Object::List(list) => {
            let shape = if leading.is_empty() { list.item_shape.clone() } else { PartialShape::unknown() };
            let mut zeros = List::new(list.dtype, shape);
            zeros.resize(list.items.len())?;
            for (position, item) in list.items.iter().enumerate() {
                let item = zeros_like(item, leading)?;
                zeros.admit(&item)?;
                zeros.items[position] = item;
            }
            Object::List(Arc::new(zeros))
        }
    })
}

/// Adds `term` to `sum`, item by item if they are lists. What is unset counts as zeros.
pub fn add(sum: &mut Object, term: &Object) -> Result<()> {
    match (&mut *sum, term) {
        (_, Object::Unset) => {}
        (Object::Unset, _) => *sum = term.clone(),
        (Object::Tensor(sum), Object::Tensor(term)) => add_tensor(sum, term)?,
        _ => {
            let sum = sum.list_mut()?;
            let term = term.list()?;
            let (a, b) = (sum.items.len(), term.items.len());
            ensure!(a == b, Shape, "lists of {a} and {b} items cannot be added");
            for (position, item) in term.items.iter().enumerate() {
                sum.admit(item)?;
                add(&mut sum.items[position], item)?;
            }
        }
    }
    Ok(())
}

fn add_tensor(sum: &mut Tensor, term: &Tensor) -> Result<()> {
    fn each<T: Element>(sum: &mut Tensor, term: &Tensor, add: impl Fn(T, T) -> T) -> Result<()> {
        sum.values_mut()?.iter_mut().zip(term.values()?).for_each(|(a, &b)| *a = add(*a, b));
        Ok(())
    }
    let (a, b) = (Dims(sum.shape()), Dims(term.shape()));
    ensure!(a.0 == b.0, Shape, "items of shapes {a} and {b} cannot be added");
    match sum.dtype() {
        DType::F16 => each::<f16>(sum, term, |a, b| a + b),
        DType::BF16 => each::<bf16>(sum, term, |a, b| a + b),
        DType::F32 => each::<f32>(sum, term, |a, b| a + b),
        DType::F64 => each::<f64>(sum, term, |a, b| a + b),
        DType::C64 => each::<Complex32>(sum, term, |a, b| a + b),
        DType::C128 => each::<Complex64>(sum, term, |a, b| a + b),
        DType::I32 => each(sum, term, i32::wrapping_add),
        DType::I64 => each(sum, term, i64::wrapping_add),
        dtype => bail!(Unsupported, "adding lists of {dtype} is not supported"),
    }
}

/// Makes the output a list of the first input's rows, which must have the shape that the second declares.
pub fn list_of_rows(io: &mut Io<'_>) -> Result<()> {
    let table = io.view(0)?;
    let declared = partial(io.view(1)?)?;
    let Some((&len, shape)) = table.shape().split_first() else { bail!(Shape, "a scalar has no rows") };
    let width: usize = shape.iter().product();
    ensure!(declared.admits(shape), Shape, "the list's items have shape {declared}, not {}", Dims(shape));
    let mut list = List::new(table.dtype(), declared);
    list.resize(len)?;
    for (index, item) in list.items.iter_mut().enumerate() {
        *item = Object::Tensor(table.part(index * width, shape)?.copy_elements()?);
    }
    io.put(Object::List(Arc::new(list)))
}

/// A list of `len` unset items.
pub fn reserved(dtype: DType, item_shape: PartialShape, len: i64, most: Option<usize>) -> Result<Object> {
    let mut list = List::new(dtype, item_shape);
    list.most = most;
    list.resize(count(len)?)?;
    Ok(Object::List(Arc::new(list)))
}
