//! Layer normalisation with the sum that comes before it.

use super::super::normalisation::{layer_norm, rms_norm};
use super::super::quantised::Grid;
use crate::Call;
use crate::math::wide_float;
use crate::shared::{axes_of, expect_shape};
use base::error::{Result, bail, ensure};
use base::tensor::DType;
use ir::{Builder, Val, Vals, calc};
use kernels::{IndexMode, Reducer};

/// The input plus the skip and the bias, in float32 or float64.
fn residual(b: &mut Builder, c: &Call<'_>, bias: Option<Val>) -> Result<Val> {
    let mut sum = wide_float(b, c[0])?;
    for addend in [c[1]].into_iter().chain(bias) {
        let addend = wide_float(b, addend)?;
        let addend = b.broadcast(addend, &b.sizes(sum))?;
        sum = b.add(sum, addend)?;
    }
    Ok(sum)
}

pub fn skip_norm(b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
    let sum = residual(b, c, c.optional(4))?;
    let mut outputs = layer_norm(b, c, sum, c[2], c.optional(3))?;
    outputs[0] = b.round_lazily(outputs[0], b.dtype(c[0]))?;
    outputs.push(b.round_lazily(sum, b.dtype(c[0]))?);
    Ok(outputs)
}

pub fn skip_rms_norm(b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
    ensure!(!c.wants(1), Unsupported, "output \"mean\" is not supported");
    let sum = residual(b, c, c.optional(3))?;
    let outputs = rms_norm(b, c, sum, c[2])?;
    Ok([outputs[0], outputs[0], outputs[1], b.round_lazily(sum, b.dtype(c[0]))?].into())
}

/// The positions of the inputs that both kinds of embedding have.
const SEGMENT_IDS: usize = 1;
const WORDS: usize = 2;
const POSITIONS: usize = 3;
const SEGMENTS: usize = 4;
const GAMMA: usize = 5;
const BETA: usize = 6;
const MASK: usize = 7;

/// The normalised sum of the embeddings, each sequence's length, and the plain sum. `real` gives the floats that
/// elements of the input at a position stand for.
fn embed(
    b: &mut Builder,
    c: &Call<'_>,
    position_ids: Option<Val>,
    real: impl Fn(&mut Builder, usize, Val) -> Result<Val>,
) -> Result<[Val; 3]> {
    let [batch, length] = axes_of(b, c[0], "input_ids")?;
    let [_, width] = axes_of(b, c[WORDS], "word_embedding")?;
    let look_up = |b: &mut Builder, table: usize, ids: Val| {
        axes_of::<2>(b, c[table], "an embedding")?;
        let rows = b.gather(c[table], ids, 0, 0, IndexMode::Checked)?;
        let rows = real(b, table, rows)?;
        b.broadcast(rows, &[batch, length, width])
    };
    let position_ids = position_ids.map_or_else(|| b.iota(DType::I32, length), Ok)?;
    let mut sum = calc!(b, Add({ look_up(b, WORDS, c[0])? }, { look_up(b, POSITIONS, position_ids)? }))?;
    match (c.optional(SEGMENT_IDS), c.optional(SEGMENTS)) {
        (Some(ids), Some(_)) => sum = calc!(b, Add(sum, { look_up(b, SEGMENTS, ids)? }))?,
        (None, None) => {}
        _ => bail!(InvalidArgument, "segment_ids and segment_embedding go together"),
    }
    let (gamma, beta) = (real(b, GAMMA, c[GAMMA])?, real(b, BETA, c[BETA])?);
    let output = layer_norm(b, c, sum, gamma, Some(beta))?[0];
    let lengths = match c.optional(MASK) {
        Some(mask) => {
            expect_shape(b, mask, "the mask", &[batch, length])?;
            let is_token = calc!(b, Equal(mask, 1.0))?;
            let tokens = b.cast(is_token, DType::I32)?;
            b.reduce(Reducer::Sum, tokens, &[1], false)?
        }
        None => b.full(DType::I32, &[batch], 0.0)?,
    };
    Ok([output, lengths, sum])
}

pub fn embed_norm(b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
    let [output, lengths, sum] = embed(b, c, c.optional(8), |b, _, floats| wide_float(b, floats))?;
    let dtype = b.dtype(c[WORDS]);
    Ok(Vals::from_slice(&[b.round_lazily(output, dtype)?, lengths, b.round_lazily(sum, dtype)?]))
}

pub fn quantised_embed_norm(b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
    const FIRST_SCALE: usize = 8;
    const FIRST_ZERO: usize = 13;
    let outputs = embed(b, c, None, |b, position, codes| {
        let Some(scale) = c.optional(FIRST_SCALE + position - WORDS) else {
            bail!(InvalidArgument, "segment_embedding needs a scale")
        };
        Grid::whole(b, scale, c.optional(FIRST_ZERO + position - WORDS))?.decode(b, codes)
    })?;
    Ok(outputs[..2].into())
}
