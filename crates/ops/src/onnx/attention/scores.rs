//! Scaled dot-product attention over `[batch, heads, positions, width]`, and its masks.

use crate::array::sources::iota;
use crate::math::softmax::softmax;
use crate::math::{indices, wide_float};
use crate::shared::{expect_shape, sizes_of};
use base::error::{Result, ensure};
use base::tensor::DType;
use ir::{Builder, Val, calc};
use kernels::Reducer;

/// What is added to the scores, `[batch, heads, queries, keys]`.
pub struct ScoreMask {
    shape: [usize; 4],
    dtype: DType,
    /// It broadcasts to the shape.
    bias: Option<Val>,
}

impl ScoreMask {
    /// One that hides nothing.
    pub fn new(b: &Builder, query: Val, key: Val) -> Result<Self> {
        let [batch, heads, queries, _] = sizes_of(b, query, "the query")?;
        let [_, _, keys, _] = sizes_of(b, key, "the key")?;
        let dtype = if b.dtype(query) == DType::F64 { DType::F64 } else { DType::F32 };
        Ok(Self { shape: [batch, heads, queries, keys], dtype, bias: None })
    }

    pub fn shape(&self) -> [usize; 4] {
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
        iota(b, DType::I64, self.shape[3])
    }

    /// Integers, one for each member of the batch, as int64 with the rank of the scores.
    pub fn for_each_member(&self, b: &mut Builder, values: Val, what: &str) -> Result<Val> {
        ensure!(b.len(values) == self.shape[0], Shape, "{what} must have one value for each of {}", self.shape[0]);
        let values = indices(b, values)?;
        b.reshape(values, &[self.shape[0], 1, 1, 1])
    }

    /// Hides the keys that are more than `before` or `after` positions from their query. `first` is the position of
    /// the first query, an int64.
    pub fn window(&mut self, b: &mut Builder, first: Val, before: Option<i64>, after: Option<i64>) -> Result<()> {
        let keys = self.keys(b)?;
        let queries = iota(b, DType::I64, self.shape[2])?;
        let queries = b.expand(queries, 1)?;
        let queries = b.add(queries, first)?;
        // A greater reach changes nothing, and might overflow.
        let bounded = |reach: i64| reach.min(1 << 52) as f64;
        if let Some(before) = before {
            let allowed = calc!(b, LessEqual(Sub(queries, { bounded(before) }), keys))?;
            self.allow(b, allowed)?;
        }
        // A step of decoding has only one query, which comes last.
        let sees_all =
            |after: i64| b.splat(first).is_some_and(|first| first + bounded(after) + 1.0 >= self.shape[3] as f64);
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
        let [_, shared_heads, _, value_width] = sizes_of(b, value, "the value")?;
        let width = b.dims(query)[3];
        expect_shape(b, key, "the key", &[batch, shared_heads, keys, width])?;
        expect_shape(b, value, "the value", &[batch, shared_heads, keys, value_width])?;
        let divides = shared_heads > 0 && heads.is_multiple_of(shared_heads);
        ensure!(divides, Shape, "{heads} heads of the query cannot share {shared_heads} of the key");
        let grouped = |last: usize| [batch, shared_heads, heads / shared_heads * queries, last];

        let query = wide_float(b, query)?;
        let query = calc!(b, Mul(query, { self.scale.unwrap_or(1.0 / (width as f64).sqrt()) }))?;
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
        let [batch, heads, queries, keys] = sizes_of(b, scores, "the scores")?;
        let dtype = b.dtype(scores);
        if let Some(sinks) = self.sinks {
            expect_shape(b, sinks, "head_sink", &[heads])?;
            let sinks = b.cast(sinks, dtype)?;
            let sinks = b.reshape(sinks, &[heads, 1, 1])?;
            let sinks = b.broadcast(sinks, &[batch, heads, queries, 1])?;
            scores = b.concat(&[scores, sinks], 3)?;
        }
        let scores = b.cast(scores, if self.is_double { DType::F64 } else { dtype })?;
        let weights = softmax(b, scores, &[3])?;
        let weights = b.cast(weights, dtype)?;
        b.slice(weights, 3, 0, keys)
    }
}
