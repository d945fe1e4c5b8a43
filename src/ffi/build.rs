//! Adding ops, constants and placeholders to the named graph, and computing them eagerly.

use libc::{c_char, c_void};

use super::arguments::shape;
use super::attrs::{self, gs_attrs};
use super::results::give_elements;
use super::state::gs_state;
use super::tensor::{add, build, gs_tensor, look, value, values, with_context};
use super::view::{self, gs_view, view};
use super::{count, gs_status, guard, out, text};
use base::error::{Result, error};
use base::tensor::Shape;

/// # Safety
/// `sizes` holds `rank` sizes.
unsafe fn whole_shape(sizes: *const i64, rank: i32) -> Result<Shape> {
    // SAFETY: by this function's contract, `sizes` holds `rank` sizes.
    let shape = unsafe { shape(sizes, rank) }?;
    shape.known().ok_or_else(|| error!(Shape, "the shape {shape} is not all known"))
}

/// Adds any op, and gives its first output; `gs_node_outputs` gives the others. Dtypes and shapes are checked now.
/// Attributes that the inputs imply, such as `T` and `N`, need not be set. A variable among the inputs is read here,
/// unless the op takes the variable itself.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_op(
    state: gs_state,
    op: *const c_char,
    inputs: *const gs_tensor,
    input_count: i64,
    attrs: gs_attrs,
    tensor: *mut gs_tensor,
) -> gs_status {
    // SAFETY: by the header's contract, `op` is a C string, `inputs` holds `input_count` ids, and `tensor` is writable.
    unsafe { gs_op_named(state, c"".as_ptr(), op, inputs, input_count, attrs, tensor) }
}

/// As `gs_op`, under `name` in the open name scopes. A name that is taken gets the first free `_1`, `_2`..., and an
/// empty one is the op's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_op_named(
    state: gs_state,
    name: *const c_char,
    op: *const c_char,
    inputs: *const gs_tensor,
    input_count: i64,
    attrs: gs_attrs,
    tensor: *mut gs_tensor,
) -> gs_status {
    // SAFETY: by the header's contract, `name` and `op` are C strings, `inputs` holds `input_count` ids, and `tensor`
    // is writable.
    unsafe {
        add(state, tensor, &|b| {
            b.op_named(text(name, "the name")?, text(op, "the op")?, &values(inputs, input_count)?, attrs::get(attrs)?)
        })
    }
}

/// As `gs_op`, for one input and no attributes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_op1(state: gs_state, op: *const c_char, x: gs_tensor, tensor: *mut gs_tensor) -> gs_status {
    // SAFETY: by the header's contract, `op` is a C string and `tensor` is writable.
    unsafe { gs_op(state, op, &raw const x, 1, 0, tensor) }
}

/// As `gs_op`, for two inputs and no attributes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_op2(
    state: gs_state,
    op: *const c_char,
    x: gs_tensor,
    y: gs_tensor,
    tensor: *mut gs_tensor,
) -> gs_status {
    // SAFETY: by the header's contract, `op` is a C string and `tensor` is writable.
    unsafe { gs_op(state, op, [x, y].as_ptr(), 2, 0, tensor) }
}

/// Adds a constant that holds a copy of `value`, named as by `gs_op_named`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_constant(
    state: gs_state,
    name: *const c_char,
    value: *const gs_view,
    tensor: *mut gs_tensor,
) -> gs_status {
    // SAFETY: by the header's contract, `name` is a C string, `value` is a valid view, and `tensor` is writable.
    unsafe { add(state, tensor, &|b| b.constant_named(text(name, "the name")?, view(value)?.to_tensor()?)) }
}

/// Adds a constant of rank 0: the value of `dtype` that is nearest to `value`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_scalar(state: gs_state, dtype: i32, value: f64, tensor: *mut gs_tensor) -> gs_status {
    // SAFETY: by the header's contract, `tensor` is writable.
    unsafe { add(state, tensor, &|b| b.number(view::dtype(dtype)?, value)) }
}

/// Adds an input. A size of -1 is unknown, and so is a rank of -1. In eager mode it is an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_placeholder(
    state: gs_state,
    name: *const c_char,
    dtype: i32,
    sizes: *const i64,
    rank: i32,
    tensor: *mut gs_tensor,
) -> gs_status {
    // SAFETY: by the header's contract, `name` is a C string, `sizes` holds `rank` sizes, and `tensor` is writable.
    unsafe { add(state, tensor, &|b| b.placeholder(text(name, "the name")?, view::dtype(dtype)?, shape(sizes, rank)?)) }
}

/// Adds a tensor of zeros.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_zeros(
    state: gs_state,
    dtype: i32,
    sizes: *const i64,
    rank: i32,
    tensor: *mut gs_tensor,
) -> gs_status {
    // SAFETY: by the header's contract, `sizes` holds `rank` sizes and `tensor` is writable.
    unsafe { add(state, tensor, &|b| b.zeros(view::dtype(dtype)?, &whole_shape(sizes, rank)?)) }
}

/// Adds a tensor of ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_ones(
    state: gs_state,
    dtype: i32,
    sizes: *const i64,
    rank: i32,
    tensor: *mut gs_tensor,
) -> gs_status {
    // SAFETY: by the header's contract, `sizes` holds `rank` sizes and `tensor` is writable.
    unsafe { add(state, tensor, &|b| b.ones(view::dtype(dtype)?, &whole_shape(sizes, rank)?)) }
}

/// Adds a matrix with ones on its diagonal and zeros elsewhere.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_eye(
    state: gs_state,
    dtype: i32,
    rows: i64,
    columns: i64,
    tensor: *mut gs_tensor,
) -> gs_status {
    // SAFETY: by the header's contract, `tensor` is writable.
    unsafe { add(state, tensor, &|b| b.eye(view::dtype(dtype)?, count(rows, "rows")?, count(columns, "columns")?)) }
}

/// Gives `x` in another dtype.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_cast(state: gs_state, x: gs_tensor, dtype: i32, tensor: *mut gs_tensor) -> gs_status {
    // SAFETY: by the header's contract, `tensor` is writable.
    unsafe { add(state, tensor, &|b| b.cast(value(x), view::dtype(dtype)?)) }
}

/// Adds a node that only waits for others, to be the target of a plan.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_group(
    state: gs_state,
    nodes: *const gs_tensor,
    node_count: i64,
    tensor: *mut gs_tensor,
) -> gs_status {
    // SAFETY: by the header's contract, `nodes` holds `node_count` ids and `tensor` is writable.
    unsafe { add(state, tensor, &|b| b.group(&values(nodes, node_count)?)) }
}

/// Sets each element of `x` to 0 with probability `rate`, a scalar from 0 up to 1, and scales the others by `1 / (1 -
/// rate)`. A seed of 0 means the graph's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_dropout(
    state: gs_state,
    x: gs_tensor,
    rate: gs_tensor,
    seed: i64,
    tensor: *mut gs_tensor,
) -> gs_status {
    // SAFETY: by the header's contract, `tensor` is writable.
    unsafe { add(state, tensor, &|b| b.dropout(value(x), value(rate), seed)) }
}

/// Gives the rows of `table` that `ids` name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_embedding_lookup(
    state: gs_state,
    table: gs_tensor,
    ids: gs_tensor,
    tensor: *mut gs_tensor,
) -> gs_status {
    // SAFETY: by the header's contract, `tensor` is writable.
    unsafe { add(state, tensor, &|b| b.embedding_lookup(value(table), value(ids))) }
}

/// Makes the random ops and initialisers that are added from now on repeatable. 0 turns that off.
#[unsafe(no_mangle)]
pub extern "C" fn gs_graph_set_seed(state: gs_state, seed: i64) -> gs_status {
    build(state, &mut |b| {
        b.set_seed(seed);
        Ok(())
    })
}

/// Turns eager mode on, if `on` is not zero, or off. While it is on, each op is computed as it is added, and a loop or
/// a branch when it ends. Nodes and values stay until `gs_graph_rewind` or `gs_graph_reset`.
#[unsafe(no_mangle)]
pub extern "C" fn gs_graph_set_eager(state: gs_state, on: i32) -> gs_status {
    build(state, &mut |b| {
        b.set_eager(on != 0);
        Ok(())
    })
}

/// Sets `on` to 1 in eager mode, else to 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_graph_is_eager(state: gs_state, on: *mut i32) -> gs_status {
    // SAFETY: by the header's contract, `on` is writable.
    unsafe {
        look(state, &|look| {
            *out(on)? = look.is_eager().into();
            Ok(())
        })
    }
}

/// Copies out the value of a tensor that was computed eagerly, of a constant, or of a variable. Any other tensor is
/// computed for the call, and must need no placeholder. `buffer` has room for `bytes`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_tensor_copy(
    state: gs_state,
    tensor: gs_tensor,
    buffer: *mut c_void,
    bytes: i64,
) -> gs_status {
    guard(|| {
        let held =
            with_context(state, |state, context| state.look_in(context, |look| look.eval(state, value(tensor))))?;
        // SAFETY: by the header's contract, `buffer` has room for `bytes` bytes.
        unsafe { give_elements(&held, "the tensor", buffer, bytes) }
    })
}
