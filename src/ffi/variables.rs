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

/// # Safety
/// `name` is a C string.
unsafe fn by_name(
    state: gs_state,
    name: *const c_char,
    body: &dyn Fn(VariableSpace<'_>, Key<'_>) -> Result<()>,
) -> gs_status {
    // SAFETY: by this function's contract, `name` is a C string.
    guard(|| in_space(state, unsafe { text(name, "the name") }?.into(), body))
}

/// # Safety
/// `buffer` has room for `bytes` bytes.
unsafe fn copy(space: VariableSpace<'_>, key: Key<'_>, buffer: *mut c_void, bytes: i64) -> Result<()> {
    // SAFETY: by this function's contract, `buffer` has room for `bytes` bytes.
    unsafe { give_elements(&space.get(key)?, key, buffer, bytes) }
}

/// # Safety
/// `has` is writable.
unsafe fn give_has(space: VariableSpace<'_>, key: Key<'_>, has: *mut i32) -> Result<()> {
    // SAFETY: by this function's contract, `has` is writable.
    let has = unsafe { out(has) }?;
    *has = space.has(key).into();
    Ok(())
}

/// Gives an entry of the variable space a copy of `value`, of any dtype and shape. Scopes read the entries of negative id,
/// and their ops can assign to them. It waits for a run that is updating the entry.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_variable_put(state: gs_state, id: i32, index: i32, value: *const gs_view) -> gs_status {
    // SAFETY: by the header's contract, `value` is a valid view.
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
    // SAFETY: by the header's contract, `name` is a C string and `value` is a valid view.
    unsafe { by_name(state, name, &|space, key| space.put(key, view(value)?.to_tensor()?)) }
}

/// Copies an entry's elements to `buffer`, which has room for `bytes`. After a scope plan's run, (0, e) is variable e, and
/// (node, index) is the last value of a node that `gs_scope_keep` named. The text of strings is copied too, after their
/// elements, which point to it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_variable_copy(
    state: gs_state,
    id: i32,
    index: i32,
    buffer: *mut c_void,
    bytes: i64,
) -> gs_status {
    // SAFETY: by the header's contract, `buffer` has room for `bytes` bytes.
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
    // SAFETY: by the header's contract, `name` is a C string and `buffer` has room for `bytes` bytes.
    unsafe { by_name(state, name, &|space, key| copy(space, key, buffer, bytes)) }
}

/// Gives an entry's dtype, the bytes that a copy of it needs, and its shape as a list of `rank` sizes, which are at most 32.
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
    // SAFETY: by the header's contract, `dtype`, `bytes` and `rank` are writable, and `sizes` has room for `capacity`
    // sizes.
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
    // SAFETY: by the header's contract, `name` is a C string, `dtype`, `bytes` and `rank` are writable, and `sizes` has
    // room for `capacity` sizes.
    unsafe { by_name(state, name, &|space, key| give_info(&space.get(key)?, dtype, bytes, sizes, capacity, rank)) }
}

/// Sets `has` to 1 if an entry has a value, and to 0 if not.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_variable_has(state: gs_state, id: i32, index: i32, has: *mut i32) -> gs_status {
    // SAFETY: by the header's contract, `has` is writable.
    by_id(state, id, index, &|space, key| unsafe { give_has(space, key, has) })
}

/// As `gs_variable_has`, by a name as `gs_variable_put_named` takes it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_variable_has_named(state: gs_state, name: *const c_char, has: *mut i32) -> gs_status {
    // SAFETY: by the header's contract, `name` is a C string and `has` is writable.
    unsafe { by_name(state, name, &|space, key| give_has(space, key, has)) }
}

/// Drops an entry's value, which must exist. An external variable keeps its name.
#[unsafe(no_mangle)]
pub extern "C" fn gs_variable_drop(state: gs_state, id: i32, index: i32) -> gs_status {
    by_id(state, id, index, &|space, key| space.remove(key).map(drop))
}

/// As `gs_variable_drop`, by a name as `gs_variable_put_named` takes it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_variable_drop_named(state: gs_state, name: *const c_char) -> gs_status {
    // SAFETY: by the header's contract, `name` is a C string.
    unsafe { by_name(state, name, &|space, key| space.remove(key).map(drop)) }
}

/// Makes an external variable and a name one entry, for good. Either may have a value, but not both. With the name of
/// one of the graph's variables, scopes read and assign that variable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_variable_set_name(state: gs_state, id: i32, index: i32, name: *const c_char) -> gs_status {
    // SAFETY: by the header's contract, `name` is a C string.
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
        // SAFETY: by the header's contract, `buffer` has room for `capacity` bytes and `length` is writable.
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
        // SAFETY: by the header's contract, `buffer` has room for `capacity` items and `length` is writable.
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
        // SAFETY: by the header's contract, `buffer` has room for `capacity` bytes and `length` is writable.
        unsafe { give_names(names, buffer, capacity, length) }
    })
}

/// Gives the count of the entries that have a value, and the bytes of their elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_variable_totals(state: gs_state, entries: *mut i64, bytes: *mut i64) -> gs_status {
    guard(|| {
        // SAFETY: by the header's contract, `entries` is writable.
        let entries = unsafe { out(entries) }?;
        // SAFETY: by the header's contract, `bytes` is writable.
        let bytes = unsafe { out(bytes) }?;
        let totals = state::get(state)?.space().totals();
        *entries = totals.entries as i64;
        *bytes = totals.bytes as i64;
        Ok(())
    })
}
