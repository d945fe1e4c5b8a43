//! The named graph as a whole: finding, listing, collections, signatures and resetting.

use std::collections::BTreeMap;

use libc::c_char;

use super::arguments::nth;
use super::entries::StateEntry;
use super::registry;
use super::results::{give_names, give_type};
use super::state::gs_state;
use super::tensor::{build, give_tensors, gs_tensor, id, look, value};
use super::{count, gs_status, guard, out, text};
use crate::builder::Lookup;
use base::error::{Result, bail};
use graph::Endpoint;

/// A side of a signature: what the caller feeds.
pub const GS_SIGNATURE_INPUTS: i32 = 0;
/// What the caller may fetch.
pub const GS_SIGNATURE_OUTPUTS: i32 = 1;

/// # Safety
/// `name` is a C string.
unsafe fn ends(look: Lookup<'_>, name: *const c_char, side: i32) -> Result<&BTreeMap<String, Endpoint>> {
    // SAFETY: by this function's contract, `name` is a C string.
    let signature = look.model().signature(unsafe { text(name, "the signature") }?)?;
    match side {
        GS_SIGNATURE_INPUTS => Ok(&signature.inputs),
        GS_SIGNATURE_OUTPUTS => Ok(&signature.outputs),
        _ => bail!(InvalidArgument, "{side} is neither GS_SIGNATURE_INPUTS nor GS_SIGNATURE_OUTPUTS"),
    }
}

/// Sets `has` to 1 if the graph has a tensor called `node` or `node:index`, else to 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_graph_has(state: gs_state, name: *const c_char, has: *mut i32) -> gs_status {
    // SAFETY: by the header's contract, `name` is a C string and `has` is writable.
    unsafe {
        look(state, &|look| {
            *out(has)? = look.find(text(name, "the name")?).is_some().into();
            Ok(())
        })
    }
}

/// Gives the tensor that is called `node` or `node:index`, in a built graph or an imported one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_graph_find(state: gs_state, name: *const c_char, tensor: *mut gs_tensor) -> gs_status {
    // SAFETY: by the header's contract, `name` is a C string and `tensor` is writable.
    unsafe {
        look(state, &|look| {
            *out(tensor)? = id(look.get(text(name, "the name")?)?)?;
            Ok(())
        })
    }
}

/// Gives a node exactly this name. A node that has it moves to the first free `name_1`, `name_2`...
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_graph_put(state: gs_state, name: *const c_char, node: gs_tensor) -> gs_status {
    // SAFETY: by the header's contract, `name` is a C string.
    unsafe { build(state, &mut |b| b.put(text(name, "the name")?, value(node))) }
}

/// Gives the count of nodes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_graph_size(state: gs_state, size: *mut i64) -> gs_status {
    // SAFETY: by the header's contract, `size` is writable.
    unsafe {
        look(state, &|look| {
            *out(size)? = look.model().graph.len() as i64;
            Ok(())
        })
    }
}

/// Lists every node, in the order that they were added.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_graph_nodes(
    state: gs_state,
    buffer: *mut gs_tensor,
    capacity: i64,
    length: *mut i64,
) -> gs_status {
    // SAFETY: by the header's contract, `buffer` has room for `capacity` ids and `length` is writable.
    unsafe { look(state, &|look| give_tensors(look.nodes(), buffer, capacity, length)) }
}

/// Lists the placeholders.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_graph_inputs(
    state: gs_state,
    buffer: *mut gs_tensor,
    capacity: i64,
    length: *mut i64,
) -> gs_status {
    // SAFETY: by the header's contract, `buffer` has room for `capacity` ids and `length` is writable.
    unsafe { look(state, &|look| give_tensors(look.graph_inputs(), buffer, capacity, length)) }
}

/// Lists the tensors that the graph ends in: the outputs of the nodes that have inputs and that no node reads.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_graph_outputs(
    state: gs_state,
    buffer: *mut gs_tensor,
    capacity: i64,
    length: *mut i64,
) -> gs_status {
    // SAFETY: by the header's contract, `buffer` has room for `capacity` ids and `length` is writable.
    unsafe { look(state, &|look| give_tensors(look.graph_outputs(), buffer, capacity, length)) }
}

/// Lists the variables, built or imported.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_graph_variables(
    state: gs_state,
    buffer: *mut gs_tensor,
    capacity: i64,
    length: *mut i64,
) -> gs_status {
    // SAFETY: by the header's contract, `buffer` has room for `capacity` ids and `length` is writable.
    unsafe { look(state, &|look| give_tensors(look.variables(), buffer, capacity, length)) }
}

/// Clears the named graph's nodes, collections, signatures and values, and every thread's open scopes and blocks. Its
/// tensors' ids become stale. Eager mode stays as it is.
#[unsafe(no_mangle)]
pub extern "C" fn gs_graph_reset(state: gs_state) -> gs_status {
    guard(|| {
        let entry = registry::get::<StateEntry>(state)?;
        entry.state.reset()?;
        entry.contexts.clear();
        Ok(())
    })
}

/// Drops all but the first `size` nodes, with their values, so that an eager loop runs in bounded memory. Their ids
/// become stale, and variables keep their values. It fails if one of them is a variable, or is still in use.
#[unsafe(no_mangle)]
pub extern "C" fn gs_graph_rewind(state: gs_state, size: i64) -> gs_status {
    build(state, &mut |b| b.rewind(count(size, "nodes")?))
}

/// Appends a tensor to a collection, which is made if there is none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_collection_add(state: gs_state, name: *const c_char, tensor: gs_tensor) -> gs_status {
    // SAFETY: by the header's contract, `name` is a C string.
    unsafe { build(state, &mut |b| b.collect(text(name, "the name")?, value(tensor))) }
}

/// Lists the members of a collection, such as `variables` or `trainable_variables`; none if there is no such
/// collection.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_collection_tensors(
    state: gs_state,
    name: *const c_char,
    buffer: *mut gs_tensor,
    capacity: i64,
    length: *mut i64,
) -> gs_status {
    // SAFETY: by the header's contract, `name` is a C string, `buffer` has room for `capacity` ids, and `length` is
    // writable.
    unsafe { look(state, &|look| give_tensors(look.collection(text(name, "the name")?), buffer, capacity, length)) }
}

/// Lists the names of the collections, in ascending order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_collection_list(
    state: gs_state,
    buffer: *mut c_char,
    capacity: i64,
    length: *mut i64,
) -> gs_status {
    // SAFETY: by the header's contract, `buffer` has room for `capacity` bytes and `length` is writable.
    unsafe { look(state, &|look| give_names(look.model().collections.keys(), buffer, capacity, length)) }
}

/// Lists the names of the signatures, in ascending order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_signature_list(
    state: gs_state,
    buffer: *mut c_char,
    capacity: i64,
    length: *mut i64,
) -> gs_status {
    // SAFETY: by the header's contract, `buffer` has room for `capacity` bytes and `length` is writable.
    unsafe { look(state, &|look| give_names(look.model().signatures.keys(), buffer, capacity, length)) }
}

/// Lists the tensors on one `GS_SIGNATURE_` side of a signature, in order of key.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_signature_tensors(
    state: gs_state,
    name: *const c_char,
    side: i32,
    buffer: *mut gs_tensor,
    capacity: i64,
    length: *mut i64,
) -> gs_status {
    // SAFETY: by the header's contract, `name` is a C string, `buffer` has room for `capacity` ids, and `length` is
    // writable.
    unsafe {
        look(state, &|look| {
            give_tensors(ends(look, name, side)?.values().map(|end| look.value(end.port)), buffer, capacity, length)
        })
    }
}

/// Lists the keys of those tensors.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_signature_keys(
    state: gs_state,
    name: *const c_char,
    side: i32,
    buffer: *mut c_char,
    capacity: i64,
    length: *mut i64,
) -> gs_status {
    // SAFETY: by the header's contract, `name` is a C string, `buffer` has room for `capacity` bytes, and `length` is
    // writable.
    unsafe { look(state, &|look| give_names(ends(look, name, side)?.keys(), buffer, capacity, length)) }
}

/// Gives the type that the signature declares for one of those tensors, as `gs_tensor_type` does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_signature_type(
    state: gs_state,
    name: *const c_char,
    side: i32,
    index: i64,
    dtype: *mut i32,
    sizes: *mut i64,
    capacity: i64,
    rank: *mut i64,
) -> gs_status {
    // SAFETY: by the header's contract, `name` is a C string, `dtype` and `rank` are writable, and `sizes` has room for
    // `capacity` sizes.
    unsafe {
        look(state, &|look| {
            let end = nth(ends(look, name, side)?.values(), index, "keys")?;
            let ty = look.model().endpoint_type(end);
            give_type(ty.dtype, &ty.shape, dtype, sizes, capacity, rank)
        })
    }
}
