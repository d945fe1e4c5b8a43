//! How a variable gets its first value.

use super::Value;
use base::tensor::Tensor;

/// A variable's first value. A seed of 0 means the graph's seed, or a random one if that is unset.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the fields are their names")]
pub enum Initialiser {
    /// This value.
    Value(Tensor),
    /// What this tensor of the graph gives. It may read the variables that were made before.
    Tensor(Value),
    /// Every element is 0.
    Zeros,
    /// Every element is 1.
    Ones,
    /// Every element is this.
    Fill(f64),
    /// Uniform from `low` up to `high`.
    Uniform { low: f64, high: f64, seed: i64 },
    /// Normal.
    Normal { mean: f64, stddev: f64, seed: i64 },
    /// Normal, drawn again when further than two `stddev` from the mean.
    TruncatedNormal { mean: f64, stddev: f64, seed: i64 },
    /// Uniform within `sqrt(6 / (fan_in + fan_out))` of 0.
    Glorot { seed: i64 },
}
