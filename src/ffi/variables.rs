//! The variable space.

use libc::{c_char, c_void};

use super::results::{give_elements, give_info, give_list, give_names, give_text};
use super::scopes::gs_arg;
use super::state::{self, gs_state};
use super::view::{gs_view, view};
use super::{gs_status, guard, out, text};
use crate::scopes::{Arg, Key, VariableSpace};
use base::error::Result;

fn in_space(state: gs_state, key: Key<'_>, body: &dyn Fn(VariableSpace<'_>, Key<'_>) -> Result<()>) -> Result<()> {
    let state = state::get(state)?;
    state.within_limits(|| body(state.space(), key))
}

fn by_id(state: gs_state, id: i32, index: i32, body: &dyn Fn(VariableSpace<'_>, Key<'_>) -> Result<()>) -> gs_status {
    guard(|| in_space(state, Arg::new(id, index).into(), body))
}

unsafe fn by_name(
    state: gs_state,
    name: *const c_char,
    body: &dyn Fn(VariableSpace<'_>, Key<'_>) -> Result<()>,
) -> gs_status {
    // SAFETY: the caller vouches for the pointer.
    guard(|| in_space(state, unsafe { text(name, "the name") }?.into(), body))
}

unsafe fn copy(space: VariableSpace<'_>, key: Key<'_>, buffer: *mut c_void, bytes: i64) -> Result<()> {
    // SAFETY: the caller vouches for the pointer.
    unsafe { give_elements(&space.get(key)?, key, buffer, bytes) }
}

/// Gives an entry of the variable space a copy of `value`, of any dtype and shape. Scopes read the entries of negative id,
/// and their ops can assign to them. It waits for a run that is updating the entry.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_variable_put(state: gs_state, id: i32, index: i32, value: *const gs_view) -> gs_status {
    // SAFETY: the caller vouches for the pointers.
    by_id(state, id, index, &|space, key| unsafe { space.put(key, view(value)?.to_tensor()?) })
}

/// As `gs_variable_put`, by name: that of an external variable, or of a variable of the graph. The latter is its
/// `shared_name` or else its node's name, after `container::` if it has a container; the name of its node or its tensor
/// also finds it. A variable of the graph takes only the dtype and the shape that it was declared with.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_variable_put_named(
    state: gs_state,
    name: *const c_char,
    value: *const gs_view,
) -> gs_status {
    // SAFETY: the caller vouches for the pointers.
    unsafe { by_name(state, name, &|space, key| space.put(key, view(value)?.to_tensor()?)) }
}

/// Copies an entry's elements to `buffer`, which has room for `bytes`. After a scope plan's run, (0, e) is variable e, and
/// (node, index) is the last value of a node that `gs_scope_keep` named.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_variable_copy(
    state: gs_state,
    id: i32,
    index: i32,
    buffer: *mut c_void,
    bytes: i64,
) -> gs_status {
    // SAFETY: the caller vouches for the pointers.
    by_id(state, id, index, &|space, key| unsafe { copy(space, key, buffer, bytes) })
}

/// As `gs_variable_copy`, by a name as `gs_variable_put_named` takes it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_variable_copy_named(
    state: gs_state,
    name: *const c_char,
    buffer: *mut c_void,
    bytes: i64,
) -> gs_status {
    // SAFETY: the caller vouches for the pointers.
    unsafe { by_name(state, name, &|space, key| copy(space, key, buffer, bytes)) }
}

/// Gives an entry's dtype, the bytes of its elements, and its shape as a list of `rank` sizes, which are at most 32.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_variable_info(
    state: gs_state,
    id: i32,
    index: i32,
    dtype: *mut i32,
    bytes: *mut i64,
    sizes: *mut i64,
    capacity: i64,
    rank: *mut i64,
) -> gs_status {
    // SAFETY: the caller vouches for the pointers.
    by_id(state, id, index, &|space, key| unsafe { give_info(&space.get(key)?, dtype, bytes, sizes, capacity, rank) })
}

/// As `gs_variable_info`, by a name as `gs_variable_put_named` takes it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_variable_info_named(
    state: gs_state,
    name: *const c_char,
    dtype: *mut i32,
    bytes: *mut i64,
    sizes: *mut i64,
    capacity: i64,
    rank: *mut i64,
) -> gs_status {
    // SAFETY: the caller vouches for the pointers.
    unsafe { by_name(state, name, &|space, key| give_info(&space.get(key)?, dtype, bytes, sizes, capacity, rank)) }
}

/// Sets `has` to 1 if an entry has a value, and to 0 if not.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_variable_has(state: gs_state, id: i32, index: i32, has: *mut i32) -> gs_status {
    // SAFETY: the caller vouches for the pointers.
    by_id(state, id, index, &|space, key| unsafe { out(has).map(|has| *has = space.has(key).into()) })
}

/// As `gs_variable_has`, by a name as `gs_variable_put_named` takes it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_variable_has_named(state: gs_state, name: *const c_char, has: *mut i32) -> gs_status {
    // SAFETY: the caller vouches for the pointers.
    unsafe { by_name(state, name, &|space, key| out(has).map(|has| *has = space.has(key).into())) }
}

/// Drops an entry's value, which must exist. An external variable keeps its name.
#[unsafe(no_mangle)]
pub extern "C" fn gs_variable_drop(state: gs_state, id: i32, index: i32) -> gs_status {
    by_id(state, id, index, &|space, key| space.remove(key).map(drop))
}

/// As `gs_variable_drop`, by a name as `gs_variable_put_named` takes it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_variable_drop_named(state: gs_state, name: *const c_char) -> gs_status {
    // SAFETY: the caller vouches for the pointers.
    unsafe { by_name(state, name, &|space, key| space.remove(key).map(drop)) }
}

/// Makes an external variable and a name one entry, for good. Either may have a value, but not both. With the name of
/// one of the graph's variables, scopes read and assign that variable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_variable_set_name(state: gs_state, id: i32, index: i32, name: *const c_char) -> gs_status {
    // SAFETY: the caller vouches for the pointer.
    guard(|| state::get(state)?.space().set_name(Arg::new(id, index), unsafe { text(name, "the name") }?))
}

/// Gives the name of an external variable, which is empty if it has none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_variable_name(
    state: gs_state,
    id: i32,
    index: i32,
    buffer: *mut c_char,
    capacity: i64,
    length: *mut i64,
) -> gs_status {
    guard(|| {
        let name = state::get(state)?.space().name(Arg::new(id, index));
        // SAFETY: the caller vouches for the pointers.
        unsafe { give_text(name.as_deref().unwrap_or_default(), buffer, capacity, length) }
    })
}

/// Lists the entries that have an id and a value, in ascending order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_variable_list(
    state: gs_state,
    buffer: *mut gs_arg,
    capacity: i64,
    length: *mut i64,
) -> gs_status {
    guard(|| {
        let ids = state::get(state)?.space().ids();
        let ids: Vec<gs_arg> = ids.into_iter().map(|Arg { id, index }| gs_arg { id, index }).collect();
        // SAFETY: the caller vouches for the pointers.
        unsafe { give_list(&ids, buffer, capacity, length) }
    })
}

/// Lists the names of the entries that have a name and a value, in ascending order. That of a variable which has a
/// container starts with `container::`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_variable_list_named(
    state: gs_state,
    buffer: *mut c_char,
    capacity: i64,
    length: *mut i64,
) -> gs_status {
    guard(|| {
        let names = state::get(state)?.space().names();
        // SAFETY: the caller vouches for the pointers.
        unsafe { give_names(names, buffer, capacity, length) }
    })
}

/// Gives the count of the entries that have a value, and the bytes of their elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_variable_totals(state: gs_state, entries: *mut i64, bytes: *mut i64) -> gs_status {
    guard(|| {
        // SAFETY: the caller vouches for the pointers.
        let (entries, bytes, totals) = unsafe { (out(entries)?, out(bytes)?, state::get(state)?.space().totals()) };
        (*entries, *bytes) = (totals.entries as i64, totals.bytes as i64);
        Ok(())
    })
}
