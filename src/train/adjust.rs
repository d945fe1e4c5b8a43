//! What adjusts training: the global step, the decay of a learning rate, and the clipping of gradients.

use super::formula::formula;
use crate::builder::{Builder, Value, Variable};
use base::error::{Result, ensure};
use base::tensor::DType;

/// The name of the variable that counts the steps of training.
pub const GLOBAL_STEP: &str = "global_step";

/// The graph's count of training steps. If it has none, that is made: an int64 scalar that is 0 from now on.
pub fn global_step(b: &mut Builder<'_>) -> Result<Value> {
    if let Some(found) = b.look().find(GLOBAL_STEP) {
        let is_count = b.ty(found)?.is_variable() && b.dtype(found)?.is_integer();
        ensure!(is_count, AlreadyExists, "{} is no integer variable", b.look().node(found)?);
        return Ok(found);
    }
    b.outside(|b| {
        let step = b.variable(GLOBAL_STEP, Variable::new(DType::I64, &[]).trainable(false))?;
        initialise_if_unset(b, step)?;
        Ok(step)
    })
}

/// Initialises a variable of training's own, unless it has a value.
pub(super) fn initialise_if_unset(b: &mut Builder<'_>, variable: Value) -> Result<()> {
    let is_set = b.values().get(&b.look().node(variable)?.variable_key()).is_some();
    if is_set { Ok(()) } else { b.initialise(&[variable]) }
}

/// A learning rate that is multiplied by `factor` every `steps` steps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Decay {
    /// What the rate is multiplied by.
    pub factor: f64,
    /// Over how many steps that happens.
    pub steps: i64,
    /// Whether the rate drops at once at the end of each such period, rather than a little on every step.
    pub staircase: bool,
}

impl Decay {
    /// What `rate` has become at `step`.
    pub fn apply(self, b: &mut Builder<'_>, rate: Value, step: Value) -> Result<Value> {
        let Self { factor, steps, staircase } = self;
        ensure!(steps > 0, InvalidArgument, "the steps of a decay must be positive, not {steps}");
        ensure!(factor.is_finite() && factor >= 0.0, InvalidArgument, "a decay cannot have the factor {factor}");
        ensure!(b.dtype(rate)?.is_float(), DType, "a learning rate is a float, not {}", b.dtype(rate)?);
        let text = match staircase {
            true => "rate * Pow(factor, like(FloorDiv(like(step, steps), steps), rate))",
            false => "rate * Pow(factor, like(step, rate) / like(steps, rate))",
        };
        b.generated(|b| {
            b.name_scope("decay", |b| {
                let factor = b.like(rate, factor)?;
                let steps = b.scalar(steps)?;
                formula(b, text, &[("rate", rate), ("step", step), ("factor", factor), ("steps", steps)])
            })
        })
    }
}

/// A limit on the size of gradients.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Clip {
    /// Each element is brought within this of zero.
    Value(f64),
    /// Each tensor is scaled down until its Euclidean norm is at most this.
    Norm(f64),
    /// All the tensors are scaled down alike, until the norm of all their elements is at most this.
    GlobalNorm(f64),
}

impl Clip {
    /// The tensors within the limit.
    pub fn apply(self, b: &mut Builder<'_>, tensors: &[Value]) -> Result<Vec<Value>> {
        let (Self::Value(limit) | Self::Norm(limit) | Self::GlobalNorm(limit)) = self;
        ensure!(limit > 0.0 && limit.is_finite(), InvalidArgument, "a limit must be positive and finite, not {limit}");
        for &tensor in tensors {
            let dtype = b.dtype(tensor)?;
            let node = b.look().node(tensor)?;
            ensure!(dtype.is_float(), DType, "{node} is {dtype}, but only floats are clipped");
        }
        b.generated(|b| {
            b.name_scope("clip", |b| {
                let limit = b.scalar(limit)?;
                let bound =
                    |x| formula(b, "most = like(limit, x); ClipByValue(x, -most, most)", &[("x", x), ("limit", limit)]);
                match self {
                    Self::Value(_) => tensors.iter().copied().map(bound).collect(),
                    Self::Norm(_) => tensors.iter().map(|&x| Ok(shrink(b, &[x], limit)?[0])).collect(),
                    Self::GlobalNorm(_) if tensors.is_empty() => Ok(Vec::new()),
                    Self::GlobalNorm(_) => shrink(b, tensors, limit),
                }
            })
        })
    }
}

/// Scales tensors alike, so that their joint norm is at most the float64 `limit`.
fn shrink(b: &mut Builder<'_>, tensors: &[Value], limit: Value) -> Result<Vec<Value>> {
    // The squares of half-precision numbers overflow early.
    let text = "like(total(Square(dtype(x) == float64 ? x : Cast(x, DstT=float32))), limit)";
    let squares =
        tensors.iter().map(|&x| formula(b, text, &[("x", x), ("limit", limit)])).collect::<Result<Vec<_>>>()?;
    let sum = b.call("AddN", &squares)?;
    let scale = formula(b, "limit / Sqrt(Maximum(sum, Square(limit)))", &[("sum", sum), ("limit", limit)])?;
    tensors.iter().map(|&x| formula(b, "x * like(scale, x)", &[("x", x), ("scale", scale)])).collect()
}
