//! Ops that rank the elements of each row.

use super::check::all_finite;
use super::number::{Number, narrow_ordered, widen_ordered, with_wide};
use super::{indices, room, size};
use crate::{Call, OpDef, multi, op};
use base::error::{Result, bail, ensure, error};
use base::tensor::DType;
use ir::{Builder, Kernel, Size, Ty, Val, Vals, require_same};
use runtime::in_range;

pub const OPS: &[OpDef] = &[
    multi("TopK(input: T) -> (values: T, indices: int32) {k, sorted=true}", |b, c| {
        let k = b.array(&[], &[c.int("k")?])?;
        top_k(b, c[0], k, DType::I32)
    }),
    multi(
        "TopKV2(input: T, k: Tk) -> (values: T, indices: index_type) {sorted=true, Tk=int32, index_type=int32}",
        |b, c| top_k(b, c[0], c[1], c.dtype("index_type")?),
    ),
    // The exact result meets any target of recall.
    multi(
        "ApproxTopK(input: T) -> (values: T, indices: int32) {k, reduction_dimension=-1, recall_target=0.95, \
         is_max_k=true, reduction_input_size_override=-1, aggregate_to_topk=true}",
        approximate_top_k,
    ),
    op("InTopK(predictions: float32, targets: T) -> (precision: bool) {k, T=int32}", |b, c| {
        let k = b.array(&[], &[c.int("k")?])?;
        in_top_k(b, c[0], c[1], k)
    }),
    op("InTopKV2(predictions: float32, targets: T, k: T) -> (precision: bool) {T=int32}", |b, c| {
        in_top_k(b, c[0], c[1], c[2])
    }),
    op("NthElement(input: T, n: int32) -> (values: T) {reverse=false}", nth_element),
];

fn approximate_top_k(b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
    let is_last = base::tensor::axis(c.int("reduction_dimension")?, b.rank(c[0]))? == b.rank(c[0]) - 1;
    let is_plain = is_last && c.flag("is_max_k")? && c.flag("aggregate_to_topk")?;
    ensure!(is_plain, Unsupported, "only exactly k of the greatest along the last axis are supported");
    let k = b.array(&[], &[c.int("k")?])?;
    top_k(b, c[0], k, DType::I32)
}

/// An element's rank and then its position, in one integer that sorts the greatest and earliest element first.
type SortKey = u128;

fn sort_key<T: Number>(value: T, position: usize) -> SortKey {
    SortKey::from((value.key() ^ i64::MAX) as u64) << 64 | position as SortKey
}

fn position(sort_key: SortKey) -> usize {
    sort_key as u64 as usize
}

/// How many elements are tested against the threshold at once.
const GROUP: usize = 16;

/// The `k` greatest elements in order. `keys` has room for the row, or for more than `k + GROUP`.
fn greatest<'a, T: Number>(row: &[T], k: usize, keys: &'a mut [SortKey]) -> &'a [SortKey] {
    if k == 1 && row.len() <= GROUP {
        keys[0] = row.iter().enumerate().map(|(at, &x)| sort_key(x, at)).fold(SortKey::MAX, SortKey::min);
        return &keys[..1];
    }
    let mut held = 0;
    let mut threshold = None;
    for (number, group) in row.chunks(GROUP).enumerate() {
        if held + group.len() > keys.len() {
            threshold = Some(row[position(*keys[..held].select_nth_unstable(k - 1).1)]);
            held = k;
        }
        let beaten = |x: T| threshold.is_some_and(|least| x <= least);
        if !group.iter().fold(true, |all, &x| all & beaten(x)) {
            for (offset, &x) in group.iter().enumerate() {
                keys[held] = sort_key(x, number * GROUP + offset);
                held += usize::from(!beaten(x));
            }
        }
    }
    keys[..held].select_nth_unstable(k - 1);
    keys[..k].sort_unstable();
    &keys[..k]
}

fn row_len(b: &Builder, x: Val) -> Result<Size> {
    let Some(len) = b.sizes(x).pop() else { bail!(Shape, "the input must have at least one axis") };
    Ok(len)
}

/// The results are always sorted, which `sorted=false` allows.
pub fn top_k(b: &mut Builder, x: Val, k: Val, index_type: DType) -> Result<Vals> {
    let len = row_len(b, x)?;
    let k = size(b, k)?;
    let k = b.derive(&[k, len], 1, |given| {
        let (k, len) = (given[0], given[1]);
        ensure!(k.at_most(len).holds(), Shape, "k is {k}, but a row has {len} elements");
        Ok(given[..1].into())
    })?[0];
    b.bound(k, len);
    let mut shape = b.sizes(x);
    shape[b.rank(x) - 1] = k;
    if shape.contains(&Size::ZERO) {
        return [b.dtype(x), index_type].into_iter().map(|dtype| b.full(dtype, &shape, 0.0)).collect();
    }
    let wide = widen_ordered(b, x)?;
    let most = len.lesser(k * 2 + GROUP);
    let last = b.rank(x) - 1;
    let kernel = with_wide!(b.dtype(wide), T => Kernel::new(move |io| {
        let (len, k) = (io.view(0)?.shape()[last], io.output_shape()?[last]);
        if k == 0 {
            return Ok(());
        }
        let rows = io.input::<T>(0)?.chunks_exact(len);
        let keys = io.scratch(len.min(2 * k + GROUP))?;
        let outputs = io.output::<T>()?.chunks_exact_mut(k).zip(io.output::<i64>()?.chunks_exact_mut(k));
        for (row, (values, positions)) in rows.zip(outputs) {
            io.cancellation().check()?;
            for ((value, at), &sort_key) in values.iter_mut().zip(positions).zip(greatest(row, k, keys)) {
                *value = row[position(sort_key)];
                *at = position(sort_key) as i64;
            }
        }
        Ok(())
    }));
    let types = [b.dtype(wide), DType::I64].map(|dtype| Ty::tensor(dtype, &shape));
    let made = b.kernel(kernel.separately(0..last).scratch(room::<SortKey>(most)?), &[wide], &types)?;
    Ok(Vals::from_slice(&[narrow_ordered(b, made[0], b.dtype(x))?, b.cast(made[1], index_type)?]))
}

fn nth_element(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let len = row_len(b, c[0])?;
    let reverse = c.flag("reverse")?;
    let shape = b.sizes(c[0]);
    let last = shape.len() - 1;
    let (wide, n) = (widen_ordered(b, c[0])?, indices(b, c[1])?);
    let n = b.reshape(n, &[])?;
    let kernel = with_wide!(b.dtype(wide), T => Kernel::new(move |io| {
        let len = io.view(0)?.shape()[last];
        let n = in_range(io.input::<i64>(1)?[0], len)?;
        let keys = io.scratch::<SortKey>(len)?;
        for (row, out) in io.input::<T>(0)?.chunks_exact(len).zip(io.output::<T>()?) {
            keys.iter_mut().zip(row).enumerate().for_each(|(at, (to, &x))| *to = sort_key(x, at));
            *out = row[position(*keys.select_nth_unstable(if reverse { n } else { len - 1 - n }).1)];
        }
        Ok(())
    }));
    let kernel = kernel.scratch(room::<SortKey>(len)?);
    let found = b.kernel1(kernel, &[wide, n], b.dtype(wide), &shape[..last])?;
    narrow_ordered(b, found, b.dtype(c[0]))
}

/// False for a target that is out of range, and for a row that is not all finite.
fn in_top_k(b: &mut Builder, predictions: Val, targets: Val, k: Val) -> Result<Val> {
    let [rows, _] = *b.sizes(predictions) else { bail!(Shape, "the predictions must be a matrix") };
    let misfit = || error!(Shape, "expected one target for each row, and one k");
    require_same(&b.sizes(targets), &[rows], &misfit)?;
    b.count(k).equals(1).require(&misfit)?;
    let kernel = Kernel::new(|io| {
        let classes = io.view(0)?.shape()[1];
        let predictions = io.input::<f32>(0)?;
        let targets = io.input::<i64>(1)?;
        let k = io.input::<i64>(2)?[0];
        for (number, (hit, &target)) in io.output::<u8>()?.iter_mut().zip(targets).enumerate() {
            let row = &predictions[number * classes..][..classes];
            let own = usize::try_from(target).ok().and_then(|target| row.get(target));
            let ahead = own.map(|own| row.iter().filter(|&other| other > own).count() as i64);
            *hit = u8::from(ahead.is_some_and(|ahead| ahead < k) && all_finite(row));
        }
        Ok(())
    });
    let inputs = [predictions, indices(b, targets)?, indices(b, k)?];
    b.kernel1(kernel, &inputs, DType::Bool, &[rows])
}
