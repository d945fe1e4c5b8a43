//! Attention, and rotary position embeddings.

mod linear;
mod rotary;
mod scores;

pub use rotary::Rotation;
pub use scores::{ScoreMask, Scoring};

use super::{Row, multi, op};
use crate::Call;
use crate::shared::{as_float, axes_of};
use base::error::{Result, bail, ensure};
use base::tensor::DType;
use ir::{Builder, Size, Val, Vals, calc, require};
use linear::linear_attention;

pub const OPS: &[Row] = &[
    multi(
        "Attention@23-23(Q, K, V, attn_mask?, past_key?, past_value?) -> (Y, present_key?, present_value?, \
         qk_matmul_output?) {is_causal=0, kv_num_heads, q_num_heads, qk_matmul_output_mode=0, scale, softcap=0.0, \
         softmax_precision}",
        attention,
    ),
    multi(
        "Attention@24-24(Q, K, V, attn_mask?, past_key?, past_value?, nonpad_kv_seqlen?) -> (Y, present_key?, \
         present_value?, qk_matmul_output?) {is_causal=0, kv_num_heads, q_num_heads, qk_matmul_output_mode=0, scale, \
         softcap=0.0, softmax_precision}",
        attention,
    ),
    multi(
        "Attention@25(Q, K, V, attn_mask?, past_key?, past_value?, nonpad_kv_seqlen?) -> (Y, present_key?, \
         present_value?, qk_matmul_output?) {is_causal=0, kv_num_heads, left_window_size=-1, q_num_heads, \
         qk_matmul_output_mode=0, right_window_size=-1, scale, softcap=0.0, softmax_precision}",
        attention,
    ),
    // `chunk_size` is a hint that changes no result.
    multi(
        "LinearAttention@27-28(query, key, value, past_state?, decay?, beta?) -> (output, present_state) \
         {chunk_size=64, kv_num_heads, q_num_heads, scale=0.0, update_rule='gated_delta'}",
        linear_attention,
    ),
    multi(
        "LinearAttention@29(query, key, value, past_state?, decay?, beta?) -> (output, present_state, states?) \
         {chunk_size=64, kv_num_heads, q_num_heads, scale=0.0, update_rule='gated_delta', v_num_heads=0}",
        linear_attention,
    ),
    op(
        "RotaryEmbedding@23(X, cos_cache, sin_cache, position_ids?) -> (Y) {interleaved=0, num_heads, \
         rotary_embedding_dim=0}",
        |b, c| {
            let is_interleaved = c.is_set("interleaved")?;
            let rotation = match c.optional(3) {
                Some(positions) => Rotation::looked_up(b, [c[1], c[2]], positions, is_interleaved)?,
                None => Rotation { cos: c[1], sin: c[2], is_interleaved },
            };
            rotation.turn_input(b, c, None)
        },
    ),
];

/// An attribute that is a positive integer.
pub fn count(c: &Call<'_>, name: &str) -> Result<usize> {
    let count = c.int(name)?;
    ensure!(count > 0, InvalidArgument, "attribute \"{name}\" is {count}, which is not positive");
    Ok(count as usize)
}

/// `[batch, positions, heads * width]` as `[batch, heads, positions, width]`.
pub fn split_heads(b: &mut Builder, x: Val, heads: usize) -> Result<Val> {
    let [batch, positions, size] = axes_of(b, x, "an input with packed heads")?;
    let left_over = if heads > 0 { size.modulo(heads) } else { Size::ONE };
    require!(left_over.equals(0), Shape, "{size} elements do not make {heads} equal heads");
    let x = b.reshape(x, &[batch, positions, heads.into(), size.floor_div(heads)])?;
    b.transpose(x, &[0, 2, 1, 3])
}

/// The inverse of [`split_heads`].
pub fn merge_heads(b: &mut Builder, x: Val) -> Result<Val> {
    let [batch, heads, positions, width] = axes_of(b, x, "the heads")?;
    let x = b.transpose(x, &[0, 2, 1, 3])?;
    b.reshape(x, &[batch, positions, heads * width])
}

/// The keys and values of the past, if there is one, followed by the new ones. Also gives the length of that past.
pub fn with_past(b: &mut Builder, past: [Option<Val>; 2], [key, value]: [Val; 2]) -> Result<([Val; 2], Size)> {
    match past {
        [None, None] => Ok(([key, value], Size::ZERO)),
        [Some(past_key), Some(past_value)] => {
            let [_, _, length, _] = axes_of(b, past_key, "past_key")?;
            Ok(([b.concat(&[past_key, key], 2)?, b.concat(&[past_value, value], 2)?], length))
        }
        _ => bail!(InvalidArgument, "past_key and past_value go together"),
    }
}

/// An input with its heads on axis 1. The attribute `name` counts them.
fn heads_of(b: &mut Builder, c: &Call<'_>, x: Val, name: &str) -> Result<Val> {
    if b.rank(c[0]) == 3 {
        return split_heads(b, x, count(c, name)?);
    }
    let [_, heads, _, _] = axes_of(b, x, "each of Q, K and V")?;
    if c.has(name) {
        require!(heads.equals(count(c, name)?), Shape, "attribute \"{name}\" differs from the {heads} heads");
    }
    Ok(x)
}

/// How far a window reaches to one side, unless it has no bound there.
fn reach(c: &Call<'_>, name: &str) -> Result<Option<i64>> {
    let reach = c.int_if_given(name)?.unwrap_or(-1);
    ensure!(reach >= -1, InvalidArgument, "attribute \"{name}\" is {reach}, which is less than -1");
    Ok((reach >= 0).then_some(reach))
}

fn mask_of(b: &mut Builder, c: &Call<'_>, query: Val, key: Val, past: Size) -> Result<ScoreMask> {
    let mut mask = ScoreMask::new(b, query, key)?;
    let [_, _, queries, keys] = mask.shape();
    if let Some(given) = c.optional(3) {
        let is_bool = b.dtype(given) == DType::Bool;
        let mut given = if is_bool { given } else { as_float(b, given)? };
        // It hides the keys past its end.
        if let Some(&length) = b.sizes(given).last() {
            let mut amounts = vec![(Size::ZERO, Size::ZERO); b.rank(given) - 1];
            let is_whole = keys.equals(length).tie() == Some(true);
            amounts.push((Size::ZERO, if is_whole { Size::ZERO } else { (keys - length).max(0) }));
            let hidden = b.like(given, if is_bool { 0.0 } else { f64::NEG_INFINITY })?;
            given = b.pad_by(given, &amounts, hidden)?;
        }
        if is_bool { mask.allow(b, given)? } else { mask.add(b, given)? }
    }
    let mut first = b.sized_scalar(DType::I64, past)?;
    if let Some(lengths) = c.optional(6) {
        ensure!(c.optional(4).is_none(), InvalidArgument, "nonpad_kv_seqlen does not go with past_key");
        let lengths = mask.for_each_member(b, lengths, "nonpad_kv_seqlen")?;
        let positions = mask.keys(b)?;
        let is_token = b.less(positions, lengths)?;
        mask.allow(b, is_token)?;
        first = calc!(b, Sub(lengths, { b.sized_scalar(DType::I64, queries)? }))?;
    }
    let (before, after) = (reach(c, "left_window_size")?, reach(c, "right_window_size")?);
    mask.window(b, first, before, if c.is_set("is_causal")? { Some(0) } else { after })?;
    Ok(mask)
}

/// Whether the softmax must be in float64. Float32 serves for the narrower dtypes.
fn wants_double(c: &Call<'_>) -> Result<bool> {
    const FLOAT32: i64 = 1;
    const FLOAT16: i64 = 10;
    const FLOAT64: i64 = 11;
    const BFLOAT16: i64 = 16;
    match c.int_if_given("softmax_precision")? {
        None | Some(FLOAT32 | FLOAT16 | BFLOAT16) => Ok(false),
        Some(FLOAT64) => Ok(true),
        Some(other) => bail!(InvalidArgument, "attribute \"softmax_precision\" is {other}, which is no float"),
    }
}

fn attention(b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
    let dtype = b.same_dtype(&[c[0], c[1]])?;
    let query = heads_of(b, c, c[0], "q_num_heads")?;
    let key = heads_of(b, c, c[1], "kv_num_heads")?;
    let value = heads_of(b, c, c[2], "kv_num_heads")?;
    let ([key, value], past) = with_past(b, [c.optional(4), c.optional(5)], [key, value])?;
    let mask = mask_of(b, c, query, key, past)?;
    let scoring = Scoring {
        scale: c.float_if_given("scale")?,
        softcap: c.float("softcap")?,
        sinks: None,
        is_double: wants_double(c)?,
    };
    let attended = scoring.attend(b, [query, key, value], &mask)?;
    let scores = match c.int("qk_matmul_output_mode")? {
        0 => attended.scaled,
        1 => attended.capped,
        2 => attended.masked,
        3 => attended.weights,
        other => bail!(InvalidArgument, "attribute \"qk_matmul_output_mode\" is {other}, not from 0 to 3"),
    };
    let output = if b.rank(c[0]) == 3 { merge_heads(b, attended.output)? } else { attended.output };
    Ok([b.cast(output, dtype)?, key, value, b.cast(scores, dtype)?].into())
}
