//! The variables of the named graph: making, assigning and initialising them.

use libc::c_char;

use super::arguments::shape;
use super::state::{self, gs_state};
use super::tensor::{add, gs_tensor, value, values, with_context};
use super::view::{self, gs_view, view};
use super::{array, gs_status, guard, text};
use crate::builder::{Initialiser, Variable, VariableScope};
use base::error::{Result, bail};

/// A kind of initialiser: uniform within `sqrt(6 / (fan_in + fan_out))` of 0.
pub const GS_INIT_GLOROT: i32 = 0;
/// Every element is 0.
pub const GS_INIT_ZEROS: i32 = 1;
/// Every element is 1.
pub const GS_INIT_ONES: i32 = 2;
/// Every element is `a`.
pub const GS_INIT_FILL: i32 = 3;
/// Uniform from `a` up to `b`.
pub const GS_INIT_UNIFORM: i32 = 4;
/// Normal, with mean `a` and standard deviation `b`.
pub const GS_INIT_NORMAL: i32 = 5;
/// The same, drawn again when further than `2 b` from `a`.
pub const GS_INIT_TRUNCATED_NORMAL: i32 = 6;
/// What `tensor` gives.
pub const GS_INIT_TENSOR: i32 = 7;

/// How a variable gets its first value. The fields that its kind does not name are not read.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct gs_initialiser {
    /// One of the `GS_INIT_` numbers.
    pub kind: i32,
    /// The value, the lower bound or the mean.
    pub a: f64,
    /// The upper bound or the standard deviation.
    pub b: f64,
    /// The seed of a random kind. 0 means the graph's, or a random one if that is unset.
    pub seed: i64,
    /// A tensor, which may read the variables that were made before.
    pub tensor: gs_tensor,
}

/// # Safety
/// `initialiser` is null or readable.
unsafe fn optional(initialiser: *const gs_initialiser) -> Result<Option<Initialiser>> {
    // SAFETY: by this function's contract, `initialiser` is null or readable.
    let given = unsafe { array(initialiser, i64::from(!initialiser.is_null()), "the initialiser") }?;
    let [gs_initialiser { kind, a, b, seed, tensor }] = *given else { return Ok(None) };
    Ok(Some(match kind {
        GS_INIT_GLOROT => Initialiser::Glorot { seed },
        GS_INIT_ZEROS => Initialiser::Zeros,
        GS_INIT_ONES => Initialiser::Ones,
        GS_INIT_FILL => Initialiser::Fill(a),
        GS_INIT_UNIFORM => Initialiser::Uniform { low: a, high: b, seed },
        GS_INIT_NORMAL => Initialiser::Normal { mean: a, stddev: b, seed },
        GS_INIT_TRUNCATED_NORMAL => Initialiser::TruncatedNormal { mean: a, stddev: b, seed },
        GS_INIT_TENSOR => Initialiser::Tensor(value(tensor)),
        _ => bail!(InvalidArgument, "{kind} is no kind of initialiser"),
    }))
}

/// Adds a variable called `name` in the open variable scopes. If there is one of that name, it is given back when reuse
/// is on, and is an error otherwise. A null `initialiser` means the variable scope's, or else Glorot's for floats and
/// zeros for other dtypes. The variable can be any op's input. It has no value until it is initialised, except in eager
/// mode.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_variable_create(
    state: gs_state,
    name: *const c_char,
    dtype: i32,
    sizes: *const i64,
    rank: i32,
    initialiser: *const gs_initialiser,
    trainable: i32,
    tensor: *mut gs_tensor,
) -> gs_status {
    // SAFETY: by the header's contract, `name` is a C string, `sizes` holds `rank` sizes, `initialiser` is null or
    // readable, and `tensor` is writable.
    unsafe {
        add(state, tensor, &|b| {
            let dtype = view::dtype(dtype)?;
            let shape = shape(sizes, rank)?;
            b.variable(
                text(name, "the name")?,
                Variable { dtype, shape, initialiser: optional(initialiser)?, trainable: trainable != 0 },
            )
        })
    }
}

/// As `gs_variable_create`, with a copy of `value` as the initialiser.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_variable_create_from(
    state: gs_state,
    name: *const c_char,
    value: *const gs_view,
    trainable: i32,
    tensor: *mut gs_tensor,
) -> gs_status {
    // SAFETY: by the header's contract, `name` is a C string, `value` is a valid view, and `tensor` is writable.
    unsafe {
        add(state, tensor, &|b| {
            b.variable(text(name, "the name")?, Variable::of(view(value)?.to_tensor()?).trainable(trainable != 0))
        })
    }
}

/// Opens a scope, until `gs_pop_scope`, in which variables and other nodes are called `name/...`; an empty name adds
/// nothing. Reuse is on if `reuse` is not zero, or if it is on outside. A null `initialiser` keeps the outer scope's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_push_variable_scope(
    state: gs_state,
    name: *const c_char,
    reuse: i32,
    initialiser: *const gs_initialiser,
) -> gs_status {
    // SAFETY: by the header's contract, `name` is a C string and `initialiser` is null or readable.
    unsafe {
        guard(|| {
            let options = VariableScope { reuse: reuse != 0, initialiser: optional(initialiser)? };
            with_context(state, |state, context| {
                if let Some(Initialiser::Tensor(tensor)) = options.initialiser {
                    state.look_in(context, |look| look.depth(tensor))?;
                }
                context.begin_variable_scope(text(name, "the name")?, options)
            })
        })
    }
}

/// Adds a node that writes `x` to a variable, and gives the new value.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_assign(
    state: gs_state,
    variable: gs_tensor,
    x: gs_tensor,
    tensor: *mut gs_tensor,
) -> gs_status {
    // SAFETY: by the header's contract, `tensor` is writable.
    unsafe { add(state, tensor, &|b| b.assign(value(variable), value(x))) }
}

/// Adds a node that adds `x` to a variable, and gives the new value.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_assign_add(
    state: gs_state,
    variable: gs_tensor,
    x: gs_tensor,
    tensor: *mut gs_tensor,
) -> gs_status {
    // SAFETY: by the header's contract, `tensor` is writable.
    unsafe { add(state, tensor, &|b| b.assign_add(value(variable), value(x))) }
}

/// Adds a node that subtracts `x` from a variable, and gives the new value.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_assign_sub(
    state: gs_state,
    variable: gs_tensor,
    x: gs_tensor,
    tensor: *mut gs_tensor,
) -> gs_status {
    // SAFETY: by the header's contract, `tensor` is writable.
    unsafe { add(state, tensor, &|b| b.assign_sub(value(variable), value(x))) }
}

/// Runs the initialisers of these variables, in order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_initialise(state: gs_state, variables: *const gs_tensor, variable_count: i64) -> gs_status {
    // SAFETY: by the header's contract, `variables` holds `variable_count` ids.
    unsafe { guard(|| state::get(state)?.initialise(&values(variables, variable_count)?)) }
}

/// Runs the initialiser of every variable that has one, in the order that they were made. That includes imported ones.
#[unsafe(no_mangle)]
pub extern "C" fn gs_initialise_all(state: gs_state) -> gs_status {
    guard(|| state::get(state)?.initialise_all())
}

/// The same for the variables that have no value yet.
#[unsafe(no_mangle)]
pub extern "C" fn gs_initialise_missing(state: gs_state) -> gs_status {
    guard(|| state::get(state)?.initialise_missing())
}
