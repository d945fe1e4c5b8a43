//! Ragged tensors as variants, which is how `tf.map_fn` carries their rows.
//!
//! One ragged tensor is a list of its splits and its values. A vector of variants is a list of such lists, and so is
//! already the TensorList of its elements.

use std::sync::Arc;

use super::ragged::{Partition, partitions};
use super::rows::IndexWriter;
use crate::array::shapes::{Measure, measure};
use crate::lower::{Item, Items, Lowering, lists, one};
use crate::shared::joined;
use crate::{Call, OpDef, stateful};
use base::error::{Result, bail, ensure};
use base::limits::{self, check_rank};
use base::tensor::{DType, Dims, List, Object, PartialShape, Tensor};
use graph::Attrs;
use ir::{Kernel, Ty, Vals};
use runtime::Io;

pub const OPS: &[OpDef] = &[
    stateful(
        "RaggedTensorToVariant(rt_nested_splits: RAGGED_RANK*Tsplits, rt_dense_values: Tvalues) \
         -> (encoded_ragged: variant) {RAGGED_RANK=0, Tsplits=int64, batched_input}",
        encode,
    ),
    stateful(
        "RaggedTensorFromVariant(encoded_ragged: variant) \
         -> (output_nested_splits: output_ragged_rank*Tsplits, output_dense_values: Tvalues) \
         {input_ragged_rank, Tsplits=int64}",
        decode,
    ),
];

pub(super) fn list_of(items: impl Iterator<Item = Result<Object>>) -> Result<Object> {
    let mut list = List::new(DType::Variant, PartialShape::unknown());
    for item in items {
        list.push(item?)?;
    }
    Ok(Object::List(Arc::new(list)))
}

fn encode(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let depth = c.inputs.len() - 1;
    check_rank(depth)?;
    let mut inputs = Vals::new();
    for splits in &c.inputs[..depth] {
        let wide = lw.op("Cast", Attrs::new().with("DstT", DType::I64), std::slice::from_ref(splits))?;
        inputs.push(lw.value(&wide[0])?);
    }
    inputs.push(lw.value(&c[depth])?);
    let single = Ty::list(Ty::Any);
    let (kernel, ty) = if c.flag("batched_input")? {
        (Kernel::new(move |io| encode_rows(io, depth)), Ty::list(single))
    } else {
        (Kernel::new(move |io| list_of((0..=depth).map(|input| io.object(input))).and_then(|it| io.put(it))), single)
    };
    one(Item::Value(lw.b.kernel(kernel, &inputs, &[ty])?[0]))
}

fn encode_rows(io: &mut Io<'_>, depth: usize) -> Result<()> {
    let values = io.view(depth)?;
    let Some((&len, item)) = values.shape().split_first() else { bail!(Shape, "the values are a scalar") };
    let item_len: usize = item.iter().product();
    let partitions = partitions(io, 0..depth, depth, |_| false)?;
    let encode_row = |row: usize| {
        let mut items = row..row + 1;
        let mut components = Vec::new();
        for (level, partition) in partitions.iter().enumerate() {
            if let (1.., Partition::Splits(splits)) = (level, partition) {
                let own = limits::collect(splits[items.start..=items.end].iter().map(|at| at - splits[items.start]))?;
                components.push(Tensor::new(&[own.len()], &own)?);
            }
            items = partition.items(items);
        }
        let shape = joined(&[&[items.len()][..depth.min(1)], item]);
        components.push(values.part(items.start * item_len, &shape)?.copy_elements()?);
        list_of(components.into_iter().map(|tensor| Ok(Object::Tensor(tensor))))
    };
    let rows = if depth == 0 { len } else { io.input::<i64>(0)?.len() - 1 };
    let batch = list_of((0..rows).map(encode_row))?;
    io.put(batch)
}

fn decode(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let depth = c.outputs - 1;
    check_rank(depth)?;
    let (index_type, dtype) = (c.dtype("Tsplits")?, c.dtype("Tvalues")?);
    let own_depth = c.int("input_ragged_rank")?;
    let is_supported = own_depth < 0 || (0..=1).contains(&(depth as i64 - own_depth));
    ensure!(is_supported, Unsupported, "a tensor of variants with more than one axis is not supported");
    let (encoded, _) = lists::object(lw, &c[0])?;
    let kernel = Kernel::new(move |io| {
        let encoded = io.object(0)?;
        let items = &encoded.list()?.items;
        let is_batch = !matches!(items.first(), Some(Object::Tensor(_)));
        let members = if is_batch { items } else { std::slice::from_ref(&encoded) };
        let own_depth = depth.wrapping_sub(is_batch.into());
        let components = members.iter().map(|member| member.list().map(|list| &list.items[..]));
        let components = components.collect::<Result<Vec<_>>>()?;
        let fits = own_depth <= depth && components.iter().all(|own| own.len() == own_depth + 1);
        ensure!(fits, Failed, "the variants do not hold a tensor of ragged rank {depth}");
        if is_batch {
            put_splits(io, index_type, components.iter().map(|own| row_count(own[0].tensor()?, own_depth)))?;
        }
        for level in 0..own_depth {
            let splits = components.iter().map(|own| own[level].tensor()?.values::<i64>());
            let splits = splits.collect::<Result<Vec<_>>>()?;
            splits.iter().try_for_each(|own| Partition::splits(own, None).map(drop))?;
            let rows = splits.iter().flat_map(|own| own.windows(2));
            put_splits(io, index_type, rows.map(|pair| Ok((pair[1] - pair[0]) as usize)))?;
        }
        let values = components.iter().map(|own| own[own_depth].tensor()).collect::<Result<Vec<_>>>()?;
        put_joined(io, dtype, &values)
    });
    Ok(lw.b.kernel(kernel, &[encoded], &vec![Ty::Any; c.outputs])?.into_iter().map(Item::Value).collect())
}

/// The rows of a ragged tensor of this depth, given its first component.
fn row_count(first: &Tensor, depth: usize) -> Result<usize> {
    let Some(&len) = first.shape().first() else { bail!(Shape, "a scalar has no rows") };
    Ok(len.saturating_sub(depth.min(1)))
}

/// Makes the next output the splits of rows that have these lengths.
fn put_splits(io: &mut Io<'_>, dtype: DType, lengths: impl Iterator<Item = Result<usize>> + Clone) -> Result<()> {
    let total = lengths.clone().try_fold(0usize, |total, len| len.map(|len| total.saturating_add(len)))?;
    ensure!(total < usize::MAX, Failed, "the rows are too long");
    let mut splits = IndexWriter::new(io, dtype, lengths.clone().count() + 1, total)?;
    let mut end = 0;
    splits.push(end);
    for len in lengths {
        end += len?;
        splits.push(end);
    }
    Ok(())
}

/// Makes the next output the rows of all `pieces`.
pub(super) fn put_joined(io: &mut Io<'_>, dtype: DType, pieces: &[&Tensor]) -> Result<()> {
    let first = pieces.first().map_or(&[0][..], |piece| piece.shape());
    let mut shape = joined(&[first]);
    for (number, piece) in pieces.iter().enumerate() {
        ensure!(piece.dtype() == dtype, DType, "a variant holds {}, not {dtype}", piece.dtype());
        if number > 0 {
            let fits = !first.is_empty() && piece.shape().get(1..) == Some(&first[1..]);
            ensure!(fits, Shape, "values of shapes {} and {} do not join", Dims(first), Dims(piece.shape()));
            shape[0] = shape[0].saturating_add(piece.shape()[0]);
        }
    }
    let mut out = io.sized_output::<u8>(dtype, &shape)?;
    for piece in pieces {
        let own;
        (own, out) = out.split_at_mut(piece.bytes().len());
        own.copy_from_slice(piece.bytes());
    }
    Ok(())
}

/// `Shape`, given a variant: all are scalars, but for the rows of a ragged or a sparse tensor.
pub fn shape(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let dtype = c.dtype("out_type")?;
    let maker = c[0].as_value().and_then(|value| lw.b.producer(value)?.origin.first());
    let row: &[i64] = match maker {
        Some(node) if &*node.op == "SerializeManySparse" => &[3],
        Some(node) if node.attrs.get("batched_input") == Some(&true.into()) => &[],
        _ => return one(measure(lw, &c[0], Measure::Shape, dtype)?),
    };
    let len = lists::len(lw, &c[0])?;
    let len = lw.b.cast(len, dtype)?;
    let sizes = [lw.b.reshape(len, &[1])?, lw.b.integers(dtype, &[row.len()], row)?];
    one(Item::Value(lw.b.concat(&sizes, 0)?))
}
