//! What can be asked about one tensor or node.

use libc::c_char;

use super::arguments::nth;
use super::results::{give_list, give_names, give_shape, give_text, give_type};
use super::state::gs_state;
use super::tensor::{give_tensors, gs_tensor, look, value};
use super::{gs_status, out, text};
use crate::builder::Lookup;
use base::error::{Result, bail};
use graph::Attr;

/// The most axes that a tensor may have.
pub const GS_MAX_RANK: i32 = 32;
const _: () = assert!(GS_MAX_RANK as usize == base::limits::RANK);

/// A kind of attribute: an integer.
pub const GS_ATTR_INT: i32 = 1;
/// A float.
pub const GS_ATTR_FLOAT: i32 = 2;
/// A flag.
pub const GS_ATTR_BOOL: i32 = 3;
/// Text.
pub const GS_ATTR_STRING: i32 = 4;
/// A dtype.
pub const GS_ATTR_TYPE: i32 = 5;
/// A shape.
pub const GS_ATTR_SHAPE: i32 = 6;
/// A tensor. `gs_tensor_copy` reads a constant's.
pub const GS_ATTR_TENSOR: i32 = 7;
/// The function of a loop, a branch or a call.
pub const GS_ATTR_FUNCTION: i32 = 8;
/// It is added to the kind of a list's items, and stands alone for an empty list.
pub const GS_ATTR_LIST: i32 = 16;

fn kind_of(attr: &Attr) -> i32 {
    match attr {
        Attr::Int(_) => GS_ATTR_INT,
        Attr::Float(_) => GS_ATTR_FLOAT,
        Attr::Bool(_) => GS_ATTR_BOOL,
        Attr::Bytes(_) => GS_ATTR_STRING,
        Attr::Type(_) => GS_ATTR_TYPE,
        Attr::Shape(_) => GS_ATTR_SHAPE,
        Attr::Tensor(_) => GS_ATTR_TENSOR,
        Attr::Func(_) => GS_ATTR_FUNCTION,
        Attr::List(items) => GS_ATTR_LIST | items.first().map_or(0, kind_of),
    }
}

/// # Safety
/// `name` is a C string.
unsafe fn attr(look: Lookup<'_>, node: gs_tensor, name: *const c_char) -> Result<&Attr> {
    // SAFETY: by this function's contract, `name` is a C string.
    look.attr(value(node), unsafe { text(name, "the name") }?)
}

/// The items of a list, or a single value as a list of one.
fn items(attr: &Attr) -> &[Attr] {
    if let Attr::List(items) = attr { items } else { std::slice::from_ref(attr) }
}

fn item(attr: &Attr, index: i64) -> Result<&Attr> {
    nth(items(attr).iter(), index, "values")
}

fn integer(attr: &Attr) -> Result<i64> {
    match *attr {
        Attr::Int(value) => Ok(value),
        Attr::Bool(value) => Ok(value.into()),
        Attr::Type(dtype) => Ok(dtype.code().into()),
        _ => bail!(InvalidArgument, "the attribute holds no integers, flags or dtypes"),
    }
}

fn float(attr: &Attr) -> Result<f32> {
    if let Attr::Float(value) = *attr { Ok(value) } else { bail!(InvalidArgument, "the attribute holds no floats") }
}

/// Gives what is known of a tensor, or of a variable's value, before a run. The shape comes back as a list whose length
/// is the rank. A size that is unknown is -1, and so is an unknown rank. The dtype is 0 if it depends on an op that the
/// library lacks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_tensor_type(
    state: gs_state,
    tensor: gs_tensor,
    dtype: *mut i32,
    sizes: *mut i64,
    capacity: i64,
    rank: *mut i64,
) -> gs_status {
    // SAFETY: by the header's contract, `dtype` and `rank` are writable, and `sizes` has room for `capacity` sizes.
    unsafe {
        look(state, &|look| {
            let ty = look.ty(value(tensor))?.read();
            give_type(ty.dtype, &ty.shape, dtype, sizes, capacity, rank)
        })
    }
}

/// Gives a tensor's name, as `node:index`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_tensor_name(
    state: gs_state,
    tensor: gs_tensor,
    buffer: *mut c_char,
    capacity: i64,
    length: *mut i64,
) -> gs_status {
    // SAFETY: by the header's contract, `buffer` has room for `capacity` bytes and `length` is writable.
    unsafe { look(state, &|look| give_text(&look.name(value(tensor))?, buffer, capacity, length)) }
}

/// Gives the name of a tensor's node.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_node_name(
    state: gs_state,
    node: gs_tensor,
    buffer: *mut c_char,
    capacity: i64,
    length: *mut i64,
) -> gs_status {
    // SAFETY: by the header's contract, `buffer` has room for `capacity` bytes and `length` is writable.
    unsafe { look(state, &|look| give_text(&look.node(value(node))?.name, buffer, capacity, length)) }
}

/// Gives the name of a node's op.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_node_op(
    state: gs_state,
    node: gs_tensor,
    buffer: *mut c_char,
    capacity: i64,
    length: *mut i64,
) -> gs_status {
    // SAFETY: by the header's contract, `buffer` has room for `capacity` bytes and `length` is writable.
    unsafe { look(state, &|look| give_text(look.node(value(node))?.op.plain(), buffer, capacity, length)) }
}

/// Lists a node's inputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_node_inputs(
    state: gs_state,
    node: gs_tensor,
    buffer: *mut gs_tensor,
    capacity: i64,
    length: *mut i64,
) -> gs_status {
    // SAFETY: by the header's contract, `buffer` has room for `capacity` ids and `length` is writable.
    unsafe { look(state, &|look| give_tensors(look.inputs(value(node))?, buffer, capacity, length)) }
}

/// Lists the nodes that a node waits for.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_node_controls(
    state: gs_state,
    node: gs_tensor,
    buffer: *mut gs_tensor,
    capacity: i64,
    length: *mut i64,
) -> gs_status {
    // SAFETY: by the header's contract, `buffer` has room for `capacity` ids and `length` is writable.
    unsafe { look(state, &|look| give_tensors(look.controls(value(node))?, buffer, capacity, length)) }
}

/// Lists a node's outputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_node_outputs(
    state: gs_state,
    node: gs_tensor,
    buffer: *mut gs_tensor,
    capacity: i64,
    length: *mut i64,
) -> gs_status {
    // SAFETY: by the header's contract, `buffer` has room for `capacity` ids and `length` is writable.
    unsafe { look(state, &|look| give_tensors(look.outputs(value(node))?, buffer, capacity, length)) }
}

/// Lists the names of the attributes that are set on a node.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_node_attr_list(
    state: gs_state,
    node: gs_tensor,
    buffer: *mut c_char,
    capacity: i64,
    length: *mut i64,
) -> gs_status {
    // SAFETY: by the header's contract, `buffer` has room for `capacity` bytes and `length` is writable.
    unsafe {
        look(state, &|look| {
            give_names(look.node(value(node))?.attrs.iter().map(|(name, _)| name), buffer, capacity, length)
        })
    }
}

/// Gives the kind of an attribute, as a `GS_ATTR_` number, and its count of values. Here and below, one that is not set
/// has its op's default.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_node_attr_kind(
    state: gs_state,
    node: gs_tensor,
    name: *const c_char,
    kind: *mut i32,
    count: *mut i64,
) -> gs_status {
    // SAFETY: by the header's contract, `name` is a C string, and `kind` and `count` are writable.
    unsafe {
        look(state, &|look| {
            let attr = attr(look, node, name)?;
            let kind = out(kind)?;
            let count = out(count)?;
            *kind = kind_of(attr);
            *count = items(attr).len() as i64;
            Ok(())
        })
    }
}

/// Lists the values of an attribute that holds one or more integers, flags or dtypes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_node_attr_ints(
    state: gs_state,
    node: gs_tensor,
    name: *const c_char,
    buffer: *mut i64,
    capacity: i64,
    length: *mut i64,
) -> gs_status {
    // SAFETY: by the header's contract, `name` is a C string, `buffer` has room for `capacity` items, and `length` is
    // writable.
    unsafe {
        look(state, &|look| {
            let values = items(attr(look, node, name)?).iter().map(integer).collect::<Result<Vec<_>>>()?;
            give_list(&values, buffer, capacity, length)
        })
    }
}

/// Lists the values of an attribute that holds one or more floats.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_node_attr_floats(
    state: gs_state,
    node: gs_tensor,
    name: *const c_char,
    buffer: *mut f32,
    capacity: i64,
    length: *mut i64,
) -> gs_status {
    // SAFETY: by the header's contract, `name` is a C string, `buffer` has room for `capacity` items, and `length` is
    // writable.
    unsafe {
        look(state, &|look| {
            let values = items(attr(look, node, name)?).iter().map(float).collect::<Result<Vec<_>>>()?;
            give_list(&values, buffer, capacity, length)
        })
    }
}

/// Gives the text of an attribute, or a function's name. `index` chooses in a list, and is 0 otherwise.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_node_attr_string(
    state: gs_state,
    node: gs_tensor,
    name: *const c_char,
    index: i64,
    buffer: *mut c_char,
    capacity: i64,
    length: *mut i64,
) -> gs_status {
    // SAFETY: by the header's contract, `name` is a C string, `buffer` has room for `capacity` bytes, and `length` is
    // writable.
    unsafe {
        look(state, &|look| match item(attr(look, node, name)?, index)? {
            Attr::Bytes(bytes) => give_text(&String::from_utf8_lossy(bytes), buffer, capacity, length),
            Attr::Func(function) => give_text(&function.name, buffer, capacity, length),
            _ => bail!(InvalidArgument, "the attribute holds no text"),
        })
    }
}

/// Gives the shape that an attribute holds, as `gs_tensor_type` does. `index` chooses in a list, and is 0 otherwise.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_node_attr_shape(
    state: gs_state,
    node: gs_tensor,
    name: *const c_char,
    index: i64,
    sizes: *mut i64,
    capacity: i64,
    rank: *mut i64,
) -> gs_status {
    // SAFETY: by the header's contract, `name` is a C string, `sizes` has room for `capacity` sizes, and `rank` is
    // writable.
    unsafe {
        look(state, &|look| match item(attr(look, node, name)?, index)? {
            Attr::Shape(shape) => give_shape(shape, sizes, capacity, rank),
            _ => bail!(InvalidArgument, "the attribute holds no shape"),
        })
    }
}
