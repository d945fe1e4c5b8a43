//! Scaled dot-product attention over `[batch, heads, positions, width]`, and its masks.

use crate::math::softmax::softmax;
use crate::math::{indices, wide_float};
use crate::shared::{axes_of, expect_shape};
use base::error::Result;
use base::tensor::DType;
use ir::{Builder, Size, Val, calc, require};
use kernels::Reducer;

/// What is added to the scores, `[batch, heads, queries, keys]`.
pub struct ScoreMask {
    shape: [Size; 4],
    dtype: DType,
    /// It broadcasts to the shape.
    bias: Option<Val>,
}

impl ScoreMask {
    /// One that hides nothing.
    pub fn new(b: &Builder, query: Val, key: Val) -> Result<Self> {
        let [batch, heads, queries, _] = axes_of(b, query, "the query")?;
        let [_, _, keys, _] = axes_of(b, key, "the key")?;
        let dtype = if b.dtype(query) == DType::F64 { DType::F64 } else { DType::F32 };
        Ok(Self { shape: [batch, heads, queries, keys], dtype, bias: None })
    }

    pub fn shape(&self) -> [Size; 4] {
        self.shape
    }

    pub fn add(&mut self, b: &mut Builder, bias: Val) -> Result<()> {
        b.broadcast(bias, &self.shape).map_err(|error| error.within("the mask"))?;
        let bias = b.cast(bias, self.dtype)?;
        self.bias = Some(match self.bias {
            Some(earlier) => b.add(earlier, bias)?,
            None => bias,
        });
        Ok(())
    }

    /// Adds `penalty` wherever `allowed` is false.
    pub fn penalise(&mut self, b: &mut Builder, allowed: Val, penalty: f64) -> Result<()> {
        let penalty = b.scalar(self.dtype, penalty)?;
        let bias = calc!(b, Select(allowed, 0.0, penalty))?;
        self.add(b, bias)
    }

    /// Hides the keys for which `allowed` is false.
    pub fn allow(&mut self, b: &mut Builder, allowed: Val) -> Result<()> {
        self.penalise(b, allowed, f64::NEG_INFINITY)
    }

    /// The position of each key, as int64.
    pub fn keys(&self, b: &mut Builder) -> Result<Val> {
        b.iota(DType::I64, self.shape[3])
    }

    /// Integers, one for each member of the batch, as int64 with the rank of the scores.
    pub fn for_each_member(&self, b: &mut Builder, values: Val, what: &str) -> Result<Val> {
        let batch = self.shape[0];
        require!(b.count(values).equals(batch), Shape, "{what} must have one value for each of {batch}");
        let values = indices(b, values)?;
        b.reshape(values, &[batch, Size::ONE, Size::ONE, Size::ONE])
    }

    /// Hides the keys that are more than `before` or `after` positions from their query. `first` is the position of
    /// the first query, an int64.
    pub fn window(&mut self, b: &mut Builder, first: Val, before: Option<i64>, after: Option<i64>) -> Result<()> {
        let keys = self.keys(b)?;
        let queries = b.iota(DType::I64, self.shape[2])?;
        let queries = b.expand(queries, 1)?;
        let queries = b.add(queries, first)?;
        // A greater reach changes nothing, and might overflow.
        let bounded = |reach: i64| reach.min(1 << 52) as f64;
        if let Some(before) = before {
            let allowed = calc!(b, LessEqual(Sub(queries, { bounded(before) }), keys))?;
            self.allow(b, allowed)?;
        }
        // A step of decoding has only one query, which comes last.
        let is_listed = b.is_static(first) && b.is_single(first);
        let start = if is_listed { Some(b.size_in(first)?) } else { b.splat(first).map(|first| (first as i64).into()) };
        let sees_all = |after: i64| start.is_some_and(|start| (start + after + 1).at_least(self.shape[3]).is_certain());
        if let Some(after) = after.filter(|&after| !sees_all(after)) {
            let allowed = calc!(b, LessEqual(keys, Add(queries, { bounded(after) })))?;
            self.allow(b, allowed)?;
        }
        Ok(())
    }
}

/// How scores become weights.
#[derive(Default)]
pub struct Scoring {
    /// By default, one over the root of a head's width.
    pub scale: Option<f64>,
    /// If positive, the bound that a tanh puts on the scores.
    pub softcap: f64,
    /// For each head, the score of one more key, whose value is zero.
    pub sinks: Option<Val>,
    /// Whether the softmax is in float64 whatever the inputs are.
    pub is_double: bool,
}

/// The result of attention, and the stages of its scores. All are float32 or float64.
pub struct Attended {
    pub output: Val,
    pub scaled: Val,
    pub capped: Val,
    pub masked: Val,
    pub weights: Val,
}

impl Scoring {
    /// Neighbouring heads of the query share a head of the key and the value. A query that sees no key gives zeros.
    pub fn attend(&self, b: &mut Builder, [query, key, value]: [Val; 3], mask: &ScoreMask) -> Result<Attended> {
        let [batch, heads, queries, keys] = mask.shape;
        let [_, shared_heads, _, value_width] = axes_of(b, value, "the value")?;
        let width = b.size(query, 3);
        expect_shape(b, key, "the key", &[batch, shared_heads, keys, width])?;
        expect_shape(b, value, "the value", &[batch, shared_heads, keys, value_width])?;
        let sharing = heads.floor_div(shared_heads);
        let left_over = if shared_heads == Size::ZERO { Size::ONE } else { heads - sharing * shared_heads };
        require!(left_over.equals(0), Shape, "{heads} heads of the query cannot share {shared_heads} of the key");
        let grouped = |last: Size| [batch, shared_heads, sharing * queries, last];

        let query = wide_float(b, query)?;
        let real_width = b.sized_scalar(DType::F64, width)?;
        let scale = match self.scale {
            Some(scale) => b.scalar(DType::F64, scale)?,
            None => calc!(b, Div(1.0, Sqrt(real_width)))?,
        };
        let query = calc!(b, Mul(query, { b.cast(scale, b.dtype(query))? }))?;
        let query = b.reshape(query, &grouped(width))?;
        let key = wide_float(b, key)?;
        let key = b.transpose(key, &[0, 1, 3, 2])?;
        let scaled = b.matmul(query, key)?;
        let scaled = b.reshape(scaled, &mask.shape)?;
        let cap = self.softcap;
        let capped = if cap > 0.0 { calc!(b, Mul(Tanh(Div(scaled, cap)), cap))? } else { scaled };
        let masked = mask.bias.map_or(Ok(capped), |bias| b.add(capped, bias))?;
        let mut weights = self.weights(b, masked)?;

        let rows = b.reshape(weights, &grouped(keys))?;
        let value = b.cast(value, mask.dtype)?;
        let output = b.matmul(rows, value)?;
        let mut output = b.reshape(output, &[batch, heads, queries, value_width])?;
        if let Some(bias) = mask.bias {
            let last = b.rank(bias).checked_sub(1);
            let greatest = b.reduce(Reducer::Max, bias, last.as_slice(), true)?;
            let is_blind = calc!(b, Equal(greatest, { f64::NEG_INFINITY }))?;
            output = calc!(b, Select(is_blind, 0.0, output))?;
            weights = calc!(b, Select(is_blind, 0.0, weights))?;
        }
        Ok(Attended { output, scaled, capped, masked, weights })
    }

    fn weights(&self, b: &mut Builder, mut scores: Val) -> Result<Val> {
        let [batch, heads, queries, keys] = axes_of(b, scores, "the scores")?;
        let dtype = b.dtype(scores);
        if let Some(sinks) = self.sinks {
            expect_shape(b, sinks, "head_sink", &[heads])?;
            let sinks = b.cast(sinks, dtype)?;
            let sinks = b.reshape(sinks, &[heads, Size::ONE, Size::ONE])?;
            let sinks = b.broadcast(sinks, &[batch, heads, queries, Size::ONE])?;
            scores = b.concat(&[scores, sinks], 3)?;
        }
        let scores = b.cast(scores, if self.is_double { DType::F64 } else { dtype })?;
        let weights = softmax(b, scores, &[3])?;
        let weights = b.cast(weights, dtype)?;
        b.slice(weights, 3, 0, keys)
    }
}
