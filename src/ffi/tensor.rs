//! Tensors as ids, and the builder as each thread sees it.

use super::entries::StateEntry;
use super::registry;
use super::results::{fill, give_list};
use super::state::gs_state;
use super::{array, gs_status, guard, out};
use crate::builder::{Builder, Context, Lookup, Value};
use crate::state::{Serial, State};
use base::error::{Result, ensure};
use base::limits;
use graph::NodeId;

/// The id of a tensor of a state's named graph. It needs no destroying, and equal ids mean the same tensor. The id of a
/// node's first output also stands for the node, even for one that has no outputs.
pub type gs_tensor = i64;

const OUTPUT_BITS: u32 = 16;
const NODE_BITS: u32 = limits::NODES.ilog2();
const _: () = assert!(Serial::BITS + NODE_BITS + OUTPUT_BITS < i64::BITS, "an id is positive");

pub fn id(value: Value) -> Result<gs_tensor> {
    let (node, index) = (i64::from(value.port.node.0), i64::from(value.port.index));
    ensure!(node >> NODE_BITS == 0, Limit, "only the first {} nodes of a graph have ids", limits::NODES);
    ensure!(index >> OUTPUT_BITS == 0, Limit, "only the first {} outputs of a node have ids", 1 << OUTPUT_BITS);
    Ok((i64::from(value.serial.0) << NODE_BITS | node) << OUTPUT_BITS | index)
}

fn ids(values: impl IntoIterator<Item = Value>) -> Result<Vec<gs_tensor>> {
    values.into_iter().map(id).collect()
}

/// The tensor that an id would mean. Whoever uses it checks that it exists.
pub fn value(tensor: gs_tensor) -> Value {
    let node = NodeId((tensor >> OUTPUT_BITS & ((1 << NODE_BITS) - 1)) as u32);
    Value {
        serial: Serial((tensor >> (OUTPUT_BITS + NODE_BITS)) as u32),
        port: node.output(usize::from(tensor as u16)),
    }
}

/// # Safety
/// `tensors` holds `count` ids.
pub unsafe fn values(tensors: *const gs_tensor, count: i64) -> Result<smallvec::SmallVec<[Value; 4]>> {
    // SAFETY: by this function's contract, `tensors` holds `count` ids.
    Ok(unsafe { array(tensors, count, "the tensors") }?.iter().copied().map(value).collect())
}

/// # Safety
/// `buffer` has room for `capacity` ids and `length` is writable.
pub unsafe fn give_tensors(
    values: impl IntoIterator<Item = Value>,
    buffer: *mut gs_tensor,
    capacity: i64,
    length: *mut i64,
) -> Result<()> {
    // SAFETY: by this function's contract, `buffer` has room for `capacity` ids and `length` is writable.
    unsafe { give_list(&ids(values)?, buffer, capacity, length) }
}

/// Writes the id of each of `values`, or nothing if that fails.
///
/// # Safety
/// `buffer` has room for as many ids as there are `values`.
pub unsafe fn write_ids(values: &[Value], buffer: *mut gs_tensor) -> Result<()> {
    // SAFETY: by this function's contract, `buffer` has room for as many ids as there are `values`.
    unsafe { fill(&ids(values.iter().copied())?, buffer, values.len() as i64) }
}

/// Calls `body` with what this thread has open on a state.
pub fn with_context<T>(state: gs_state, body: impl FnOnce(&State, &mut Context) -> Result<T>) -> Result<T> {
    let entry = registry::get::<StateEntry>(state)?;
    let mut context = entry.contexts.take();
    let result = body(&entry.state, &mut context);
    entry.contexts.put_back(context);
    result
}

/// The body of an export that changes the graph.
pub fn build(state: gs_state, body: &mut dyn FnMut(&mut Builder<'_>) -> Result<()>) -> gs_status {
    guard(|| with_context(state, |state, context| state.build_in(context, body)))
}

/// The body of an export that adds a tensor.
///
/// # Safety
/// `tensor` is writable.
pub unsafe fn add(
    state: gs_state,
    tensor: *mut gs_tensor,
    body: &dyn Fn(&mut Builder<'_>) -> Result<Value>,
) -> gs_status {
    build(state, &mut |b| {
        // SAFETY: by this function's contract, `tensor` is writable.
        unsafe { out(tensor) }?;
        let made = id(body(b)?)?;
        // SAFETY: `tensor` is writable, and `out` found it neither null nor misaligned. No reference to it is held
        // while `body` runs, since it may be one of the inputs.
        unsafe { tensor.write(made) };
        Ok(())
    })
}

/// The body of an export that only asks.
pub fn look(state: gs_state, body: &dyn Fn(Lookup<'_>) -> Result<()>) -> gs_status {
    guard(|| with_context(state, |state, context| state.look_in(context, body)))
}
