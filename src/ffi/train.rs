//! Gradients and optimisers.

use super::state::gs_state;
use super::tensor::{add, build, gs_tensor, value, values, write_ids};
use super::{array, gs_status, guard, out};
use crate::train::{self, Clip, Decay, Method, Optimiser};
use base::error::{Result, bail};

/// A kind of optimiser: plain gradient descent.
pub const GS_OPTIMISER_GRADIENT_DESCENT: i32 = 0;
/// Descent with `momentum`.
pub const GS_OPTIMISER_MOMENTUM: i32 = 1;
/// Descent with Nesterov's `momentum`.
pub const GS_OPTIMISER_NESTEROV: i32 = 2;
/// Adam, with `beta1`, `beta2` and `epsilon`.
pub const GS_OPTIMISER_ADAM: i32 = 3;
/// Adagrad, with `initial_accumulator`.
pub const GS_OPTIMISER_ADAGRAD: i32 = 4;
/// Adadelta, with `decay` (its rho) and `epsilon`.
pub const GS_OPTIMISER_ADADELTA: i32 = 5;
/// RMSProp, with `decay`, `momentum` and `epsilon`.
pub const GS_OPTIMISER_RMS_PROP: i32 = 6;
/// The same, dividing by the gradients' deviation.
pub const GS_OPTIMISER_CENTRED_RMS_PROP: i32 = 7;

/// A kind of clipping: none.
pub const GS_CLIP_NONE: i32 = 0;
/// Each element is brought within the limit of zero.
pub const GS_CLIP_VALUE: i32 = 1;
/// Each tensor is scaled down until its Euclidean norm is at most the limit.
pub const GS_CLIP_NORM: i32 = 2;
/// All the tensors are scaled down alike, until the norm of all their elements is at most the limit.
pub const GS_CLIP_GLOBAL_NORM: i32 = 3;

/// How a training step changes variables. `gs_optimiser_init` fills one. The numbers that its kind does not name are
/// not read.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct gs_optimiser {
    /// One of the `GS_OPTIMISER_` numbers.
    pub kind: i32,
    /// How the gradients are limited first: one of the `GS_CLIP_` numbers.
    pub clip: i32,
    /// The limit of that.
    pub clip_limit: f64,
    /// The learning rate: a scalar of any float dtype.
    pub rate: gs_tensor,
    /// An integer variable to which each step adds one, or 0 for none.
    pub step: gs_tensor,
    /// How much of the last step is taken again.
    pub momentum: f64,
    /// The decay of the gradients' running mean.
    pub beta1: f64,
    /// The decay of their running mean square.
    pub beta2: f64,
    /// The decay of the running means of Adadelta and RMSProp.
    pub decay: f64,
    /// What keeps a divisor above zero.
    pub epsilon: f64,
    /// The first value of the sum of squared gradients.
    pub initial_accumulator: f64,
}

fn clip(kind: i32, limit: f64) -> Result<Option<Clip>> {
    Ok(Some(match kind {
        GS_CLIP_NONE => return Ok(None),
        GS_CLIP_VALUE => Clip::Value(limit),
        GS_CLIP_NORM => Clip::Norm(limit),
        GS_CLIP_GLOBAL_NORM => Clip::GlobalNorm(limit),
        _ => bail!(InvalidArgument, "{kind} is no kind of clipping"),
    }))
}

impl gs_optimiser {
    fn method(&self) -> Result<Method> {
        let Self { kind, momentum, beta1, beta2, decay, epsilon, initial_accumulator, .. } = *self;
        Ok(match kind {
            GS_OPTIMISER_GRADIENT_DESCENT => Method::GradientDescent,
            GS_OPTIMISER_MOMENTUM | GS_OPTIMISER_NESTEROV => {
                Method::Momentum { momentum, nesterov: kind == GS_OPTIMISER_NESTEROV }
            }
            GS_OPTIMISER_ADAM => Method::Adam { beta1, beta2, epsilon },
            GS_OPTIMISER_ADAGRAD => Method::Adagrad { initial_accumulator },
            GS_OPTIMISER_ADADELTA => Method::Adadelta { rho: decay, epsilon },
            GS_OPTIMISER_RMS_PROP | GS_OPTIMISER_CENTRED_RMS_PROP => {
                Method::RmsProp { decay, momentum, epsilon, centred: kind != GS_OPTIMISER_RMS_PROP }
            }
            _ => bail!(InvalidArgument, "{kind} is no kind of optimiser"),
        })
    }

    /// # Safety
    /// `pointer` is readable.
    unsafe fn read(pointer: *const Self) -> Result<Optimiser> {
        // SAFETY: by this function's contract, `pointer` is readable.
        let given = unsafe { array(pointer, 1, "the optimiser") }?[0];
        let clip = clip(given.clip, given.clip_limit)?;
        let step = (given.step != 0).then(|| value(given.step));
        Ok(Optimiser { method: given.method()?, rate: value(given.rate), clip, step })
    }
}

/// Adds the gradient of the sum of all the elements of `ys` with respect to each of `xs`, which are tensors or
/// variables, and writes `x_count` tensors to `gradients`. One that `ys` do not depend on gets zeros. `weights` is null,
/// or has a tensor for each of `ys`, of its shape, by which its elements count in the sum.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_gradients(
    state: gs_state,
    ys: *const gs_tensor,
    weights: *const gs_tensor,
    y_count: i64,
    xs: *const gs_tensor,
    x_count: i64,
    gradients: *mut gs_tensor,
) -> gs_status {
    // SAFETY: by the header's contract, `ys` holds `y_count` ids, `weights` is null or holds `y_count` ids, `xs` holds
    // `x_count` ids, and `gradients` has room for `x_count` ids.
    unsafe {
        build(state, &mut |b| {
            let weights = values(weights, if weights.is_null() { 0 } else { y_count })?;
            let ys = values(ys, y_count)?;
            let xs = values(xs, x_count)?;
            write_ids(&train::gradients(b, &ys, &xs, &weights)?, gradients)
        })
    }
}

/// Fills `optimiser` with a kind, a learning rate and TensorFlow's defaults. The momentum of descent with momentum,
/// Nesterov's too, is 0.9.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_optimiser_init(kind: i32, rate: gs_tensor, optimiser: *mut gs_optimiser) -> gs_status {
    guard(|| {
        let blank = gs_optimiser { kind, rate, ..Default::default() };
        let filled = match blank.method()?.with_defaults() {
            Method::GradientDescent => blank,
            Method::Momentum { momentum, .. } => gs_optimiser { momentum, ..blank },
            Method::Adam { beta1, beta2, epsilon } => gs_optimiser { beta1, beta2, epsilon, ..blank },
            Method::Adagrad { initial_accumulator } => gs_optimiser { initial_accumulator, ..blank },
            Method::Adadelta { rho, epsilon } => gs_optimiser { decay: rho, epsilon, ..blank },
            Method::RmsProp { decay, momentum, epsilon, .. } => gs_optimiser { decay, momentum, epsilon, ..blank },
        };
        // SAFETY: by the header's contract, `optimiser` is writable.
        *unsafe { out(optimiser) }? = filled;
        Ok(())
    })
}

/// Adds a node that moves `variables` one step towards a lower sum of `loss`. With a count of 0 they are the trainable
/// variables, which is an error where an imported file does not say which those are. What the optimiser remembers is
/// kept in new variables, which are initialised here.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_minimise(
    state: gs_state,
    optimiser: *const gs_optimiser,
    loss: gs_tensor,
    variables: *const gs_tensor,
    count: i64,
    node: *mut gs_tensor,
) -> gs_status {
    // SAFETY: by the header's contract, `optimiser` is readable, `variables` holds `count` ids, and `node` is writable.
    unsafe {
        add(state, node, &|b| gs_optimiser::read(optimiser)?.minimise(b, value(loss), &values(variables, count)?))
    }
}

/// Adds a node that applies each of `gradients` to its variable. All are computed before any variable changes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_apply_gradients(
    state: gs_state,
    optimiser: *const gs_optimiser,
    gradients: *const gs_tensor,
    variables: *const gs_tensor,
    count: i64,
    node: *mut gs_tensor,
) -> gs_status {
    // SAFETY: by the header's contract, `optimiser` is readable, `gradients` and `variables` each hold `count` ids, and
    // `node` is writable.
    unsafe {
        add(state, node, &|b| {
            let pairs: Vec<_> = values(gradients, count)?.into_iter().zip(values(variables, count)?).collect();
            gs_optimiser::read(optimiser)?.apply(b, &pairs)
        })
    }
}

/// Brings `count` tensors within a limit, in the way of one of the `GS_CLIP_` numbers, and writes them to `clipped`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_clip(
    state: gs_state,
    kind: i32,
    limit: f64,
    tensors: *const gs_tensor,
    count: i64,
    clipped: *mut gs_tensor,
) -> gs_status {
    // SAFETY: by the header's contract, `tensors` holds `count` ids and `clipped` has room for `count` ids.
    unsafe {
        build(state, &mut |b| {
            let tensors = values(tensors, count)?;
            match clip(kind, limit)? {
                Some(clip) => write_ids(&clip.apply(b, &tensors)?, clipped),
                None => write_ids(&tensors, clipped),
            }
        })
    }
}

/// Adds `rate * factor ^ (step / steps)`. If `staircase` is not zero, the exponent is rounded down.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_exponential_decay(
    state: gs_state,
    rate: gs_tensor,
    step: gs_tensor,
    steps: i64,
    factor: f64,
    staircase: i32,
    tensor: *mut gs_tensor,
) -> gs_status {
    let decay = Decay { factor, steps, staircase: staircase != 0 };
    // SAFETY: by the header's contract, `tensor` is writable.
    unsafe { add(state, tensor, &|b| decay.apply(b, value(rate), value(step))) }
}

/// Gives the variable `global_step`. If there is none, it is made: an int64 scalar that is 0 from now on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_global_step(state: gs_state, tensor: *mut gs_tensor) -> gs_status {
    // SAFETY: by the header's contract, `tensor` is writable.
    unsafe { add(state, tensor, &train::global_step) }
}
