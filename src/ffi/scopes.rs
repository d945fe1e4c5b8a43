//! Scopes, and the plans that run them.

use libc::c_char;

use super::attrs::{self, gs_attrs};
use super::entries::{StateEntry, destroy_plan};
use super::plan::{self, gs_plan};
use super::results::{give_list, give_text};
use super::state::{self, gs_state};
use super::view::gs_view;
use super::{array, gs_status, guard, out, registry, text};
use crate::scopes::{Arg, Logic, Scopes};
use base::error::Result;

/// For `gs_scope_execute`: a while, whose scopes are the condition and the body.
pub const GS_LOGIC_WHILE: i32 = 0;
/// Only checks that the scopes exist.
pub const GS_LOGIC_SCOPE: i32 = 10;
/// An if, whose scopes are the condition, the false branch and the true branch.
pub const GS_LOGIC_IF: i32 = 20;

/// The most plans that `gs_scope_execute` keeps for one state.
const MOST_IDLE: usize = 16;

/// What a scope's node reads, or an entry of the variable space.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct gs_arg {
    /// 0 for the variables of the running loop or branch, above 0 for a node, below 0 for an external variable.
    pub id: i32,
    /// Which variable, or which of the node's outputs.
    pub index: i32,
}

/// The body of each export that appends a node.
///
/// # Safety
/// `args` holds `count` arguments.
unsafe fn append(
    state: gs_state,
    args: *const gs_arg,
    count: i64,
    add: &dyn Fn(Scopes<'_>, &[Arg]) -> Result<()>,
) -> gs_status {
    guard(|| {
        // SAFETY: by this function's contract, `args` holds `count` arguments.
        let args = unsafe { array(args, count, "the arguments") }?;
        add(state::get(state)?.scopes(), &args.iter().map(|arg| Arg::new(arg.id, arg.index)).collect::<Vec<_>>())
    })
}

/// # Safety
/// `plan` is writable.
unsafe fn create(state: gs_state, logic: Logic, plan: *mut gs_plan) -> gs_status {
    guard(|| {
        // SAFETY: by this function's contract, `plan` is writable.
        let plan = unsafe { out(plan) }?;
        logic.check(&state::get(state)?)?;
        *plan = plan::create(state, logic, None)?;
        Ok(())
    })
}

/// Makes an empty scope, whose id is any number that is not in use in this state.
#[unsafe(no_mangle)]
pub extern "C" fn gs_scope_register(state: gs_state, scope: i32) -> gs_status {
    guard(|| state::get(state)?.scopes().register(scope))
}

/// Removes a scope, its nodes and their kept values. Their ids are free again, and a plan that needs the scope fails
/// until it is registered anew.
#[unsafe(no_mangle)]
pub extern "C" fn gs_scope_forget(state: gs_state, scope: i32) -> gs_status {
    guard(|| {
        let entry = registry::get::<StateEntry>(state)?;
        entry.state.scopes().forget(scope)?;
        let idle = std::mem::take(&mut *entry.idle.lock());
        for (_, plan) in idle {
            // Another thread may have just destroyed the state, and the plan with it.
            _ = destroy_plan(plan);
        }
        Ok(())
    })
}

/// Sets `has` to 1 if a scope exists, and to 0 if not.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_scope_has(state: gs_state, scope: i32, has: *mut i32) -> gs_status {
    guard(|| {
        let state = state::get(state)?;
        // SAFETY: by the header's contract, `has` is writable.
        let has = unsafe { out(has) }?;
        *has = state.scopes().has(scope).into();
        Ok(())
    })
}

/// Gives the count of a scope's nodes, its return included.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_scope_size(state: gs_state, scope: i32, size: *mut i64) -> gs_status {
    guard(|| {
        // SAFETY: by the header's contract, `size` is writable.
        *unsafe { out(size) }? = state::get(state)?.scopes().size(scope)? as i64;
        Ok(())
    })
}

/// Lists the ids of a state's scopes, in ascending order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_scope_list(
    state: gs_state,
    buffer: *mut i32,
    capacity: i64,
    length: *mut i64,
) -> gs_status {
    // SAFETY: by the header's contract, `buffer` has room for `capacity` items and `length` is writable.
    guard(|| unsafe { give_list(&state::get(state)?.scopes().ids(), buffer, capacity, length) })
}

/// Lists the ids of a scope's nodes, in the order that they run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_scope_nodes(
    state: gs_state,
    scope: i32,
    buffer: *mut i32,
    capacity: i64,
    length: *mut i64,
) -> gs_status {
    guard(|| {
        let ids: Vec<i32> = state::get(state)?.scopes().nodes(scope)?.iter().map(|node| node.id).collect();
        // SAFETY: by the header's contract, `buffer` has room for `capacity` items and `length` is writable.
        unsafe { give_list(&ids, buffer, capacity, length) }
    })
}

/// Gives the name of the op that makes a node's outputs, or `while`, `if`, `scope` or `return`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_scope_node_op(
    state: gs_state,
    node: i32,
    buffer: *mut c_char,
    capacity: i64,
    length: *mut i64,
) -> gs_status {
    // SAFETY: by the header's contract, `buffer` has room for `capacity` bytes and `length` is writable.
    guard(|| unsafe { give_text(state::get(state)?.scopes().node(node)?.op(), buffer, capacity, length) })
}

/// Appends a node, whose id is positive and not in use in any scope of the state. `op` is one of TensorFlow's names, or
/// libnd4j's `add`, `subtract`, `multiply`, `divide`, `matmul`, `lt_scalar` or `gt_scalar`. The arguments are checked when
/// the scope runs. A reduction that is given no axes reduces them all.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_scope_attach_op(
    state: gs_state,
    scope: i32,
    node: i32,
    op: *const c_char,
    args: *const gs_arg,
    count: i64,
    attrs: gs_attrs,
) -> gs_status {
    // SAFETY: by the header's contract, `op` is a C string and `args` holds `count` arguments.
    unsafe {
        append(state, args, count, &|scopes, args| {
            scopes.attach(scope, node, text(op, "the op")?, args, attrs::get(attrs)?)
        })
    }
}

/// Appends a node as `gs_scope_attach_op` does, by libnd4j's op type and number. docs/scopes.md lists them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_scope_attach_numbered(
    state: gs_state,
    scope: i32,
    node: i32,
    op_type: i32,
    op_number: i32,
    args: *const gs_arg,
    count: i64,
    attrs: gs_attrs,
) -> gs_status {
    let op = (op_type, op_number);
    // SAFETY: by the header's contract, `args` holds `count` arguments.
    unsafe {
        append(state, args, count, &|scopes, args| scopes.attach_numbered(scope, node, op, args, attrs::get(attrs)?))
    }
}

/// Appends a loop as a node. `args` are its variables, and its outputs are what they end as. Its scopes may also read
/// the nodes before it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_scope_attach_while(
    state: gs_state,
    scope: i32,
    node: i32,
    cond: i32,
    body: i32,
    args: *const gs_arg,
    count: i64,
) -> gs_status {
    // SAFETY: by the header's contract, `args` holds `count` arguments.
    unsafe {
        append(state, args, count, &|scopes, args| scopes.attach_logic(scope, node, Logic::While { cond, body }, args))
    }
}

/// Appends a branch as a node, as `gs_scope_attach_while` does a loop.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_scope_attach_if(
    state: gs_state,
    scope: i32,
    node: i32,
    cond: i32,
    then_scope: i32,
    else_scope: i32,
    args: *const gs_arg,
    count: i64,
) -> gs_status {
    let logic = Logic::If { cond, then_scope, else_scope };
    // SAFETY: by the header's contract, `args` holds `count` arguments.
    unsafe { append(state, args, count, &|scopes, args| scopes.attach_logic(scope, node, logic, args)) }
}

/// Appends one run of the scope `inner` as a node, as `gs_scope_attach_while` does a loop.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_scope_attach_scope(
    state: gs_state,
    scope: i32,
    node: i32,
    inner: i32,
    args: *const gs_arg,
    count: i64,
) -> gs_status {
    // SAFETY: by the header's contract, `args` holds `count` arguments.
    unsafe {
        append(state, args, count, &|scopes, args| scopes.attach_logic(scope, node, Logic::Once { scope: inner }, args))
    }
}

/// Ends a scope with its one return: `args[e]` becomes (0, e), all at once, and later variables keep their values.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_scope_define_return(
    state: gs_state,
    scope: i32,
    node: i32,
    args: *const gs_arg,
    count: i64,
) -> gs_status {
    // SAFETY: by the header's contract, `args` holds `count` arguments.
    unsafe { append(state, args, count, &|scopes, args| scopes.define_return(scope, node, args)) }
}

/// If `keep` is not zero, runs leave the last value of each of a node's outputs in the variable space, as (node, index).
/// Zero stops that, and drops the values.
#[unsafe(no_mangle)]
pub extern "C" fn gs_scope_keep(state: gs_state, node: i32, keep: i32) -> gs_status {
    guard(|| state::get(state)?.scopes().keep(node, keep != 0))
}

/// Creates a plan that tests `cond`, runs `body`, and tests again. The predicate is output 0 of the condition's last node:
/// one element, true when it is not zero.
///
/// A run takes the variables (0, e) as its inputs, gives back the first `output_count` of them, and leaves them all in the
/// variable space. A variable may change its shape between trips, but not its dtype.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_plan_create_while(state: gs_state, cond: i32, body: i32, plan: *mut gs_plan) -> gs_status {
    // SAFETY: by the header's contract, `plan` is writable.
    unsafe { create(state, Logic::While { cond, body }, plan) }
}

/// Creates a plan that runs the branch that `cond` chooses, with inputs and outputs as for `gs_plan_create_while`. A branch
/// that has no return yields its last node's outputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_plan_create_if(
    state: gs_state,
    cond: i32,
    then_scope: i32,
    else_scope: i32,
    plan: *mut gs_plan,
) -> gs_status {
    // SAFETY: by the header's contract, `plan` is writable.
    unsafe { create(state, Logic::If { cond, then_scope, else_scope }, plan) }
}

/// Creates a plan that runs one scope straight through, as `gs_plan_create_if` runs a branch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_plan_create_scope(state: gs_state, scope: i32, plan: *mut gs_plan) -> gs_status {
    // SAFETY: by the header's contract, `plan` is writable.
    unsafe { create(state, Logic::Once { scope }, plan) }
}

/// Runs scopes in one call, as libnd4j does: `logic` is one of the `GS_LOGIC_` numbers. The results go into the caller's
/// buffers as for `gs_plan_run_into`; one whose shape is not known can be left out, and read from the variable space.
/// The state keeps the compiled plan for the next call. Destroying the state ends a call in progress.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_scope_execute(
    state: gs_state,
    logic: i32,
    scopes: *const i32,
    scope_count: i64,
    inputs: *const gs_view,
    input_count: i64,
    outputs: *const gs_view,
    output_count: i64,
) -> gs_status {
    guard(|| {
        let entry = registry::get::<StateEntry>(state)?;
        // SAFETY: by the header's contract, `scopes` holds `scope_count` items.
        let scopes = unsafe { array(scopes, scope_count, "the scopes") }?;
        let Some(logic) = Logic::numbered(&entry.state, logic, scopes)? else { return Ok(()) };
        // The plan is off the list while it runs, so that no other call uses or destroys it.
        let cached = entry.idle.lock().extract_if(.., |(of, _)| *of == logic).next();
        let id = match cached {
            Some((_, id)) => id,
            None => plan::create(state, logic, None)?,
        };
        // SAFETY: by the header's contract, `inputs` holds `input_count` valid views and `outputs` holds `output_count`
        // valid views whose data may be written.
        let result = unsafe { plan::run_into(id, inputs, input_count, outputs, output_count) };
        let mut idle = entry.idle.lock();
        idle.push((logic, id));
        if idle.len() <= MOST_IDLE {
            return result;
        }
        let (_, oldest) = idle.remove(0);
        drop(idle);
        let evicted = destroy_plan(oldest);
        result.and(evicted)
    })
}
