//! Sparse tensors as variants, which is how `tf.map_fn` carries their rows.
//!
//! One tensor is a list of its indices, its values and its shape. The rows of a tensor are a list of such lists.

use super::entries::{Entries, Sparse, element_count};
use super::variants::{list_of, put_joined};
use crate::lower::{Item, Items, Lowering, lists, one};
use crate::{Call, OpDef, stateful};
use base::error::{Result, bail, ensure};
use base::limits;
use base::tensor::{DType, Object, Tensor};
use ir::{Kernel, Ty, Val};
use runtime::Io;

pub const OPS: &[OpDef] = &[
    stateful(
        "SerializeSparse(sparse_indices: int64, sparse_values: T, sparse_shape: int64) \
         -> (serialized_sparse: out_type) {out_type=string}",
        |lw, c| {
            let inputs = components(lw, c, false)?;
            let kernel = Kernel::new(|io| list_of((0..3).map(|input| io.object(input))).and_then(|it| io.put(it)));
            one(Item::Value(lw.b.kernel(kernel, &inputs, &[Ty::list(Ty::Any)])?[0]))
        },
    ),
    stateful(
        "SerializeManySparse(sparse_indices: int64, sparse_values: T, sparse_shape: int64) \
         -> (serialized_sparse: out_type) {out_type=string}",
        |lw, c| {
            let inputs = components(lw, c, true)?;
            one(Item::Value(lw.b.kernel(Kernel::new(split_rows), &inputs, &[Ty::list(Ty::list(Ty::Any))])?[0]))
        },
    ),
    stateful(
        "DeserializeSparse(serialized_sparse: Tserialized) \
         -> (sparse_indices: int64, sparse_values: dtype, sparse_shape: int64) {Tserialized=string}",
        deserialise,
    ),
];

fn expect_variants(c: &Call<'_, Item>, attr: &str) -> Result<()> {
    let dtype = c.dtype(attr)?;
    ensure!(dtype == DType::Variant, Unsupported, "a sparse tensor as {dtype} is not supported");
    Ok(())
}

/// The node's inputs, once they are known to make a sparse tensor.
fn components(lw: &mut Lowering<'_>, c: &Call<'_, Item>, has_rows: bool) -> Result<Vec<Val>> {
    expect_variants(c, "out_type")?;
    let checked = lw.apply(c.inputs, 3, false, move |b, inputs| {
        let x = Sparse::of(b, inputs)?.checked(b, has_rows)?;
        ensure!(x.rank > 1 || !has_rows, Shape, "the tensor must have at least two axes");
        Ok([x.indices, x.values, x.shape][..].into())
    })?;
    checked.iter().map(|component| lw.value(component)).collect()
}

fn split_rows(io: &mut Io<'_>) -> Result<()> {
    let (entries, values, shape) = (Entries::of(io, 0)?, io.view(1)?, io.input::<i64>(2)?);
    let inner = Tensor::new(&[entries.rank - 1], &shape[1..])?;
    let mut next = 0;
    let row = |row: i64| {
        io.cancellation().check()?;
        let first = next;
        next += (first..entries.count).take_while(|&entry| entries.tuple(entry)[0] == row).count();
        let width = entries.rank - 1;
        let index = |at: usize| entries.tuple(first + at / width)[1 + at % width];
        let tuples = limits::collect((0..(next - first) * width).map(index))?;
        let tuples = Tensor::new(&[next - first, width], &tuples)?;
        let own = values.part(first, &[next - first])?.copy_elements()?;
        list_of([tuples, own, inner.clone()].into_iter().map(|tensor| Ok(Object::Tensor(tensor))))
    };
    let rows = list_of((0..element_count(&shape[..1])?).map(row))?;
    io.put(rows)
}

fn deserialise(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    expect_variants(c, "Tserialized")?;
    let dtype = c.dtype("dtype")?;
    let (encoded, _) = lists::object(lw, &c[0])?;
    let kernel = Kernel::new(move |io| {
        let encoded = io.object(0)?;
        match &encoded.list()?.items[..] {
            [Object::Tensor(_), ..] => {
                let [tuples, values, shape] = unpacked(&encoded)?;
                io.put_view(tuples.view())?;
                put_joined(io, dtype, &[values])?;
                io.put_view(shape.view())
            }
            rows => join_rows(io, dtype, &rows.iter().map(unpacked).collect::<Result<Vec<_>>>()?),
        }
    });
    Ok(lw.b.kernel(kernel, &[encoded], &[Ty::Any, Ty::Any, Ty::Any])?.into_iter().map(Item::Value).collect())
}

fn unpacked(variant: &Object) -> Result<[&Tensor; 3]> {
    if let [Object::Tensor(tuples), Object::Tensor(values), Object::Tensor(shape)] = &variant.list()?.items[..]
        && tuples.shape() == [values.len(), shape.len()]
    {
        return Ok([tuples, values, shape]);
    }
    bail!(Failed, "a variant holds no sparse tensor")
}

/// Makes the next outputs the tensor that has these rows, and room for the largest.
fn join_rows(io: &mut Io<'_>, dtype: DType, rows: &[[&Tensor; 3]]) -> Result<()> {
    let Some([.., first]) = rows.first() else { bail!(Failed, "there are no sparse tensors to join") };
    let rank = first.len() + 1;
    ensure!(rows.iter().all(|[.., shape]| shape.len() == first.len()), Failed, "the sparse tensors differ in rank");
    let values: Vec<&Tensor> = rows.iter().map(|row| row[1]).collect();
    let count = values.iter().map(|values| values.len()).sum();
    let mut tuples = io.sized_output::<i64>(DType::I64, &[count, rank])?.chunks_exact_mut(rank);
    put_joined(io, dtype, &values)?;
    let whole = io.sized_output::<i64>(DType::I64, &[rank])?;
    whole.fill(0);
    whole[0] = rows.len() as i64;
    for (row, [own, values, shape]) in (0..).zip(rows) {
        let own = own.values::<i64>()?;
        for (entry, tuple) in (0..values.len()).zip(&mut tuples) {
            tuple[0] = row;
            tuple[1..].copy_from_slice(&own[entry * (rank - 1)..][..rank - 1]);
        }
        whole[1..].iter_mut().zip(shape.values::<i64>()?).for_each(|(most, &size)| *most = size.max(*most));
    }
    Ok(())
}
