//! The named graph as a whole: finding, listing, collections, signatures and resetting.

use std::collections::BTreeMap;

use libc::c_char;

use super::node::give_type;
use super::registry;
use super::state::{StateEntry, gs_state};
use super::tensor::{build, give_tensors, gs_tensor, id, look, value};
use super::{count, give_text, gs_status, guard, out, text};
use crate::builder::Lookup;
use crate::error::{Result, bail, error};
use crate::graph::Endpoint;

/// A side of a signature: what the caller feeds.
pub const GS_INPUTS: i32 = 0;
/// What the caller may fetch.
pub const GS_OUTPUTS: i32 = 1;

fn nth<'a, T>(map: &'a BTreeMap<String, T>, index: i64, what: &str) -> Result<(&'a String, &'a T)> {
    let entry = usize::try_from(index).ok().and_then(|index| map.iter().nth(index));
    entry.ok_or_else(|| error!(NotFound, "there are {} {what}, so none is number {index}", map.len()))
}

unsafe fn ends(look: Lookup<'_>, name: *const c_char, side: i32) -> Result<&BTreeMap<String, Endpoint>> {
    // SAFETY: the caller vouches for the pointer.
    let signature = look.model().signature(unsafe { text(name, "the signature") }?)?;
    match side {
        GS_INPUTS => Ok(&signature.inputs),
        GS_OUTPUTS => Ok(&signature.outputs),
        _ => bail!(InvalidArgument, "{side} is neither GS_INPUTS nor GS_OUTPUTS"),
    }
}

/// Sets `has` to 1 if the graph has a tensor called `node` or `node:index`, else to 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_graph_has(state: gs_state, name: *const c_char, has: *mut i32) -> gs_status {
    // SAFETY: the caller vouches for the pointers.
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
    // SAFETY: the caller vouches for the pointers.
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
    // SAFETY: the caller vouches for the pointers.
    unsafe { build(state, &mut |b| b.put(text(name, "the name")?, value(node))) }
}

/// Gives the count of nodes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_graph_size(state: gs_state, size: *mut i64) -> gs_status {
    // SAFETY: the caller vouches for the pointers.
    unsafe { look(state, &|look| out(size).map(|size| *size = look.model().graph.len() as i64)) }
}

/// Lists every node, in the order that they were added.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_graph_nodes(
    state: gs_state,
    buffer: *mut gs_tensor,
    capacity: i64,
    length: *mut i64,
) -> gs_status {
    // SAFETY: the caller vouches for the pointers.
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
    // SAFETY: the caller vouches for the pointers.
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
    // SAFETY: the caller vouches for the pointers.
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
    // SAFETY: the caller vouches for the pointers.
    unsafe { look(state, &|look| give_tensors(look.variables(), buffer, capacity, length)) }
}

/// Clears the named graph's nodes, collections, signatures and values, and every thread's open scopes and blocks. Its
/// tensors' ids become stale. Eager mode stays as it is.
#[unsafe(no_mangle)]
pub extern "C" fn gs_graph_reset(state: gs_state) -> gs_status {
    guard(|| {
        let entry = registry::get::<StateEntry>(state)?;
        entry.state.reset().map(|()| entry.contexts.clear())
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
    // SAFETY: the caller vouches for the pointers.
    unsafe { build(state, &mut |b| b.collect(text(name, "the name")?, value(tensor))) }
}

/// Lists the members of a collection, such as `variables` or `trainable_variables`; none if there is no such
/// collection.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_collection_get(
    state: gs_state,
    name: *const c_char,
    buffer: *mut gs_tensor,
    capacity: i64,
    length: *mut i64,
) -> gs_status {
    // SAFETY: the caller vouches for the pointers.
    unsafe { look(state, &|look| give_tensors(look.collection(text(name, "the name")?), buffer, capacity, length)) }
}

/// Gives the count of collections.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_collection_count(state: gs_state, count: *mut i64) -> gs_status {
    // SAFETY: the caller vouches for the pointers.
    unsafe { look(state, &|look| out(count).map(|count| *count = look.model().collections.len() as i64)) }
}

/// Gives the name of a collection. They are numbered in order of name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_collection_name(
    state: gs_state,
    index: i64,
    buffer: *mut c_char,
    capacity: i64,
    length: *mut i64,
) -> gs_status {
    // SAFETY: the caller vouches for the pointers.
    unsafe {
        look(state, &|look| {
            give_text(nth(&look.model().collections, index, "collections")?.0, buffer, capacity, length)
        })
    }
}

/// Gives the count of signatures.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_signature_count(state: gs_state, count: *mut i64) -> gs_status {
    // SAFETY: the caller vouches for the pointers.
    unsafe { look(state, &|look| out(count).map(|count| *count = look.model().signatures.len() as i64)) }
}

/// Gives the name of a signature. They are numbered in order of name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_signature_name(
    state: gs_state,
    index: i64,
    buffer: *mut c_char,
    capacity: i64,
    length: *mut i64,
) -> gs_status {
    // SAFETY: the caller vouches for the pointers.
    unsafe {
        look(state, &|look| give_text(nth(&look.model().signatures, index, "signatures")?.0, buffer, capacity, length))
    }
}

/// Lists the tensors on one side of a signature, `GS_INPUTS` or `GS_OUTPUTS`, in order of key.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_signature_tensors(
    state: gs_state,
    name: *const c_char,
    side: i32,
    buffer: *mut gs_tensor,
    capacity: i64,
    length: *mut i64,
) -> gs_status {
    // SAFETY: the caller vouches for the pointers.
    unsafe {
        look(state, &|look| {
            give_tensors(ends(look, name, side)?.values().map(|end| look.value(end.port)), buffer, capacity, length)
        })
    }
}

/// Gives the key of one of those tensors.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_signature_key(
    state: gs_state,
    name: *const c_char,
    side: i32,
    index: i64,
    buffer: *mut c_char,
    capacity: i64,
    length: *mut i64,
) -> gs_status {
    // SAFETY: the caller vouches for the pointers.
    unsafe { look(state, &|look| give_text(nth(ends(look, name, side)?, index, "keys")?.0, buffer, capacity, length)) }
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
    // SAFETY: the caller vouches for the pointers.
    unsafe {
        look(state, &|look| {
            let (_, end) = nth(ends(look, name, side)?, index, "keys")?;
            give_type(Some(end.dtype), &end.shape, dtype, sizes, capacity, rank)
        })
    }
}
