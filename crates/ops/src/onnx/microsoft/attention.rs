//! Attention with its projections, over a padded batch, and with a cache of fixed size.

use super::super::attention::{Rotation, ScoreMask, Scoring, count, merge_heads, split_heads, with_past};
use super::super::quantised::{Grid, Weights};
use super::{refuse_attrs, refuse_inputs};
use crate::Call;
use crate::math::{indices, wide_float};
use crate::shared::{axes_of, expect_shape};
use base::error::{Result, bail, ensure};
use base::tensor::{DType, Dims};
use ir::{Builder, Kernel, Size, Val, Vals, calc, require};

/// ONNX Runtime takes a scale of zero for the default.
fn scoring(c: &Call<'_>) -> Result<Scoring> {
    Ok(Scoring { scale: Some(c.float("scale")?).filter(|&scale| scale != 0.0), ..Scoring::default() })
}

/// Runs of these sizes, which fill the last axis.
fn split_last(b: &mut Builder, x: Val, sizes: [Size; 3], what: &str) -> Result<[Val; 3]> {
    let [first, second, third] = sizes;
    let total = first + second + third;
    let shape = b.sizes(x);
    let excess = shape.last().map_or(Size::ONE, |&size| size - total);
    require!(excess.equals(0), Shape, "{what} must end in {total}, not be {}", Dims(&shape));
    let last = shape.len() - 1;
    Ok([b.slice(x, last, 0, first)?, b.slice(x, last, first, second)?, b.slice(x, last, first + second, third)?])
}

/// Which keys are no padding: by the end of each sequence, by its end and its start, or key by key.
fn unpadded(b: &mut Builder, mask: &ScoreMask, padding: Val) -> Result<Val> {
    let [batch, ..] = mask.shape();
    let keys = mask.keys(b)?;
    let bound = |b: &mut Builder, number: usize| {
        let bounds = b.slice(padding, 0, batch * number, batch)?;
        mask.for_each_member(b, bounds, "the mask")
    };
    match *b.sizes(padding) {
        [size] if size.equals(batch).holds() => bound(b, 0).and_then(|ends| b.less(keys, ends)),
        [size] if size.equals(batch * 2).holds() => {
            let (ends, starts) = (bound(b, 0)?, bound(b, 1)?);
            calc!(b, And(LessEqual(starts, keys), Less(keys, ends)))
        }
        [members, size] => {
            let allowed = calc!(b, Less(0.0, padding))?;
            b.reshape(allowed, &[members, Size::ONE, Size::ONE, size])
        }
        [_, _, _] => calc!(b, Less(0.0, padding)).and_then(|allowed| b.expand(allowed, 1)),
        ref other => bail!(Unsupported, "a mask of shape {} is not supported", Dims(other)),
    }
}

/// The optional inputs that Attention and MultiHeadAttention have in common.
struct AttentionExtras {
    padding: Option<Val>,
    bias: Option<Val>,
    past: [Option<Val>; 2],
}

impl AttentionExtras {
    /// The output, the present keys and values, and the scores, in the node's `dtype`.
    fn attend(&self, b: &mut Builder, c: &Call<'_>, [query, key, value]: [Val; 3], dtype: DType) -> Result<[Val; 4]> {
        let new = [b.cast(key, dtype)?, b.cast(value, dtype)?];
        let ([key, value], past) = with_past(b, self.past, new)?;
        let mut mask = ScoreMask::new(b, query, key)?;
        if let Some(padding) = self.padding {
            let allowed = unpadded(b, &mask, padding)?;
            mask.penalise(b, allowed, c.float("mask_filter_value")?)?;
        }
        if let Some(bias) = self.bias {
            mask.add(b, bias)?;
        }
        if c.is_set("unidirectional")? {
            // A lone query sees all the keys.
            let is_lone = (Size::from(2) - b.size(query, 2)).greater(0);
            let first = b.sized_scalar(DType::I64, past + is_lone * b.size(key, 2))?;
            mask.window(b, first, None, Some(0))?;
        }
        let attended = scoring(c)?.attend(b, [query, key, value], &mask)?;
        let output = merge_heads(b, attended.output)?;
        Ok([b.cast(output, dtype)?, key, value, b.cast(attended.masked, dtype)?])
    }
}

/// Attention of a sequence to itself, from its projections side by side. The past has keys and values in one tensor.
fn self_attention(
    b: &mut Builder,
    c: &Call<'_>,
    projected: Val,
    inputs: [Option<Val>; 3],
    dtype: DType,
) -> Result<Vals> {
    refuse_attrs(c, &["do_rotary", "past_present_share_buffer"])?;
    let [padding, past, bias] = inputs;
    let [_, _, size] = axes_of(b, projected, "the input")?;
    let sizes = match *c.has("qkv_hidden_sizes").then(|| c.ints("qkv_hidden_sizes")).transpose()?.unwrap_or_default() {
        [] => [size.floor_div(3); 3],
        [query, key, value] if query.min(key).min(value) >= 0 => [query, key, value].map(Size::from),
        _ => bail!(InvalidArgument, "attribute \"qkv_hidden_sizes\" must be three sizes"),
    };
    let heads = count(c, "num_heads")?;
    let [query, key, value] = split_last(b, projected, sizes, "the weights")?.map(|x| split_heads(b, x, heads));
    let past = match past {
        Some(both) => {
            let halves = b.sizes(both).first().copied().unwrap_or(Size::ZERO);
            require!(halves.equals(2), Shape, "the past must start with an axis of 2");
            [Some(b.pick(both, 0, 0)?), Some(b.pick(both, 0, 1)?)]
        }
        None => [None; 2],
    };
    let [output, key, value, _] =
        AttentionExtras { padding, bias, past }.attend(b, c, [query?, key?, value?], dtype)?;
    let present = if c.wants(1) { b.stack(&[key, value], 0)? } else { output };
    Ok(Vals::from_slice(&[output, present]))
}

pub fn attention(b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
    refuse_inputs(c, &[(6, "past_sequence_length")])?;
    refuse_attrs(c, &["rotary_embedding_dim"])?;
    let x = wide_float(b, c[0])?;
    let weights = wide_float(b, c[1])?;
    let projected = Weights::plain(weights).apply(b, x, c.optional(2))?;
    self_attention(b, c, projected, [3, 4, 5].map(|position| c.optional(position)), b.dtype(c[0]))
}

pub fn quantised_attention(b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
    let weights = Weights::quantised(b, c[1], c[4], c.optional(7))?;
    let projected = weights.apply_to_codes(b, c[0], Grid { scale: c[3], zero: c.optional(6) }, Some(c[2]))?;
    self_attention(b, c, projected, [c.optional(5), c.optional(8), None], b.dtype(c[2]))
}

/// Part `number` of `[batch, positions, heads, parts, width]`, with its heads side by side.
fn unpacked(b: &mut Builder, packed: Val, number: usize, parts: usize) -> Result<Val> {
    let [batch, positions, heads, found, width] = axes_of(b, packed, "a packed input")?;
    require!(found.equals(parts), Shape, "a packed input must have {parts} parts, not {found}");
    let part = b.pick(packed, 3, number)?;
    b.reshape(part, &[batch, positions, heads * width])
}

pub fn multi_head_attention(b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
    refuse_inputs(c, &[(8, "past_sequence_length"), (9, "cache_indirection")])?;
    let heads = count(c, "num_heads")?;
    let mut parts = match (c.optional(1), c.optional(2)) {
        (Some(key), Some(value)) => [c[0], key, value],
        (Some(both), None) => [c[0], unpacked(b, both, 0, 2)?, unpacked(b, both, 1, 2)?],
        (None, None) => [unpacked(b, c[0], 0, 3)?, unpacked(b, c[0], 1, 3)?, unpacked(b, c[0], 2, 3)?],
        (None, Some(_)) => bail!(InvalidArgument, "a value needs a key"),
    };
    // Keys and values that have their heads apart come from a cache, and have their biases already.
    let is_cached = |b: &Builder, part: Val| b.rank(part) == 4;
    if let Some(bias) = c.optional(3) {
        let size = |part: Val| match *b.sizes(part) {
            [_, heads, _, width] => heads * width,
            ref sizes => sizes.last().copied().unwrap_or(Size::ZERO),
        };
        let sizes = parts.map(size);
        axes_of::<1>(b, bias, "the bias")?;
        for (part, bias) in parts.iter_mut().zip(split_last(b, bias, sizes, "the bias")?) {
            if !is_cached(b, *part) {
                *part = b.add(*part, bias)?;
            }
        }
    }
    for (number, part) in parts.iter_mut().enumerate() {
        if number == 0 || !is_cached(b, *part) {
            *part = split_heads(b, *part, heads)?;
        }
    }
    let context = AttentionExtras { padding: c.optional(4), bias: c.optional(5), past: [c.optional(6), c.optional(7)] };
    Ok(context.attend(b, c, parts, b.dtype(c[0]))?.into())
}

/// `[batch, positions]`, counting on from `first`, which broadcasts to `[batch, 1]`.
fn positions_from(b: &mut Builder, first: Val, positions: Size) -> Result<Val> {
    let first = indices(b, first)?;
    let first = b.reshape(first, &[b.count(first), Size::ONE])?;
    let counts = b.iota(DType::I64, positions)?;
    b.add(first, counts)
}

pub fn rotary_embedding(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    refuse_attrs(c, &["is_packed_batching"])?;
    ensure!(c.float("scale")? == 1.0, Unsupported, "attribute \"scale\" is not supported");
    let rank = b.rank(c[0]);
    ensure!(matches!(rank, 3 | 4), Shape, "the input must have rank 3 or 4, not {rank}");
    let is_offset = b.rank(c[1]) < 2 && b.count(c[1]).equals(1).holds();
    let positions = if is_offset { positions_from(b, c[1], b.size(c[0], rank - 2))? } else { c[1] };
    let rotation = Rotation::looked_up(b, [c[2], c[3]], positions, c.is_set("interleaved")?)?;
    let is_implied = !c.is_set("num_heads")? && !c.is_set("rotary_embedding_dim")?;
    let implied_heads = || b.size(c[0], rank - 1).number().checked_div(2 * b.size(c[2], 1).number());
    let heads = is_implied.then(implied_heads).flatten();
    rotation.turn_input(b, c, heads)
}

/// A cache of at least `total` positions: for each member of the batch, `lengths` of its past, the new ones, and zeros.
fn appended(b: &mut Builder, past: Option<Val>, new: Val, lengths: Val, total: Size) -> Result<Val> {
    let [batch, heads, positions, width] = axes_of(b, new, "the new keys and values")?;
    let past = past.map_or_else(|| b.slice(new, 2, 0, 0), Ok)?;
    let [_, _, held, _] = axes_of(b, past, "the past")?;
    expect_shape(b, past, "the past", &[batch, heads, held, width])?;
    let dtype = b.same_dtype(&[past, new])?;
    let capacity = held.max(total);
    let sizes = b.listed(DType::I64, &[6], &[heads, positions, held, total, capacity, width * dtype.size()])?;
    let kernel = Kernel::new(move |io| {
        let [heads, positions, held, total, capacity, row] = io.input::<i64>(3)?.as_chunks().0[0].map(|n| n as usize);
        let (past, new, lengths) = (io.raw_input::<u8>(0)?, io.raw_input::<u8>(1)?, io.input::<i64>(2)?);
        for (head, cache) in io.output::<u8>()?.chunks_exact_mut((capacity * row).max(1)).enumerate() {
            let length = lengths[head / heads] as usize;
            let fits = length <= held && length + positions <= total;
            ensure!(fits, Failed, "seqlens_k implies a past of {length}, which does not fit the cache of {total}");
            let (kept, rest) = cache.split_at_mut(length * row);
            let (added, unused) = rest.split_at_mut(positions * row);
            kept.copy_from_slice(&past[head * held * row..][..kept.len()]);
            added.copy_from_slice(&new[head * added.len()..][..added.len()]);
            unused.fill(0);
        }
        Ok(())
    });
    b.kernel1(kernel, &[past, new, lengths, sizes], dtype, &[batch, heads, capacity, width])
}

/// The query, the key and the value of GroupQueryAttention, with their heads apart.
fn grouped_inputs(b: &mut Builder, c: &Call<'_>) -> Result<[Val; 3]> {
    let (heads, shared_heads) = (count(c, "num_heads")?, count(c, "kv_num_heads")?);
    let [query, key, value] = match (c.optional(1), c.optional(2)) {
        (Some(key), Some(value)) => [c[0], key, value],
        (None, None) => {
            let [_, _, size] = axes_of(b, c[0], "the query")?;
            let width = size.floor_div(heads.saturating_add(2 * shared_heads));
            split_last(b, c[0], [heads, shared_heads, shared_heads].map(|heads| width * heads), "the packed query")?
        }
        _ => bail!(InvalidArgument, "key and value go together"),
    };
    Ok([split_heads(b, query, heads)?, split_heads(b, key, shared_heads)?, split_heads(b, value, shared_heads)?])
}

fn refuse_cache_formats(c: &Call<'_>) -> Result<()> {
    refuse_inputs(
        c,
        &[(12, "k_scale"), (13, "v_scale"), (14, "q_norm_weight"), (15, "k_norm_weight"), (16, "query_seqlens")],
    )?;
    for name in ["k_quant_type", "v_quant_type"] {
        ensure!(c.text(name)? == "NONE", Unsupported, "attribute \"{name}\" is not supported");
    }
    refuse_attrs(c, &["kv_cache_bit_width", "sliding_window_cache", "qk_output"])?;
    ensure!(!c.wants(3), Unsupported, "output \"output_qk\" is not supported");
    Ok(())
}

pub fn group_query_attention(b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
    refuse_cache_formats(c)?;
    let [mut query, mut key, value] = grouped_inputs(b, c)?;
    let [batch, heads, queries, _] = axes_of(b, query, "the query")?;
    let total = b.size_in(c[6])?;
    require!(total.at_least(queries), InvalidArgument, "total_sequence_length {total} is less than {queries}");
    require!(b.count(c[5]).equals(batch), Shape, "seqlens_k must have one value for each of {batch}");
    let last = indices(b, c[5])?;
    let members = [batch, Size::ONE, Size::ONE, Size::ONE];
    let last = b.reshape(last, &members)?;
    // A first prompt has no past, and its shorter sequences are padded at their ends.
    let first = match (total - queries).lesser(1) {
        Size::ZERO => b.full(DType::I64, &members, 0.0)?,
        has_past => {
            let [has_past, others] = [has_past, queries - 1].map(|size| b.sized_scalar(DType::I64, size));
            calc!(b, Mul(Maximum(Sub(last, { others? }), 0.0), { has_past? }))?
        }
    };

    if c.is_set("do_rotary")? {
        let (Some(cos), Some(sin)) = (c.optional(7), c.optional(8)) else {
            bail!(InvalidArgument, "do_rotary needs cos_cache and sin_cache")
        };
        let positions = match c.optional(9) {
            // Of a first prompt's positions only the very first counts.
            Some(given) if total.equals(queries).holds() => {
                let given = b.reshape(given, &[b.count(given)])?;
                let start = b.pick(given, 0, 0)?;
                positions_from(b, start, queries)?
            }
            Some(given) => given,
            None => positions_from(b, first, queries)?,
        };
        let rotation = Rotation::looked_up(b, [cos, sin], positions, c.is_set("rotary_interleaved")?)?;
        query = rotation.turn(b, query)?;
        key = rotation.turn(b, key)?;
    }
    ensure!(c.optional(3).is_some() == c.optional(4).is_some(), InvalidArgument, "past_key and past_value go together");
    let present_key = appended(b, c.optional(3), key, first, total)?;
    let present_value = appended(b, c.optional(4), value, first, total)?;
    let key = b.slice(present_key, 2, 0, total)?;
    let value = b.slice(present_value, 2, 0, total)?;

    let mut mask = ScoreMask::new(b, query, key)?;
    let keys = mask.keys(b)?;
    let is_token = b.less_equal(keys, last)?;
    mask.allow(b, is_token)?;
    if let Some(bias) = c.optional(10) {
        axes_of::<4>(b, bias, "attention_bias")?;
        let bias = b.slice(bias, 3, 0, total)?;
        mask.add(b, bias)?;
    }
    // The window's size counts the query's own position.
    let window = c.int("local_window_size")?;
    ensure!(window == -1 || window > 0, InvalidArgument, "attribute \"local_window_size\" is {window}");
    mask.window(b, first, (window > 0).then(|| window - 1), c.is_set("causal")?.then_some(0))?;

    let smoothing = (c.int("smooth_softmax")? == 1).then(|| b.full(DType::F32, &[heads], 0.0)).transpose()?;
    let scoring = Scoring { softcap: c.float("softcap")?, sinks: c.optional(11).or(smoothing), ..scoring(c)? };
    let output = scoring.attend(b, [query, key, value], &mask)?.output;
    let output = merge_heads(b, output)?;
    Ok(Vals::from_slice(&[b.cast(output, b.dtype(c[0]))?, present_key, present_value]))
}
