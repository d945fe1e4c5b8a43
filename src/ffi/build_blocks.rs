//! Name scopes, control dependencies, loops and branches. What one thread opens, no other thread sees.

use libc::c_char;

use super::state::gs_state;
use super::tensor::{build, gs_tensor, id, value, values, with_context, write_ids};
use super::{array, gs_status, guard, out, text};
use base::error::Result;

/// Fails before anything changes if the last of `count` outputs would have no id.
fn check_outputs(count: usize) -> Result<()> {
    id(value(0).output(count.saturating_sub(1))).map(drop)
}

/// Opens a scope, until `gs_pop_scope`, whose nodes are called `name/...`. Scopes, loops and branches nest, and belong
/// to the thread that opened them: another thread adds to the graph as if they were not there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_push_name_scope(state: gs_state, name: *const c_char) -> gs_status {
    // SAFETY: by the header's contract, `name` is a C string.
    unsafe { guard(|| with_context(state, |_, context| context.begin_name_scope(text(name, "the name")?))) }
}

/// Opens a scope, until `gs_pop_scope`, whose nodes run after these nodes, and after those of the scopes around it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_push_dependencies(state: gs_state, nodes: *const gs_tensor, node_count: i64) -> gs_status {
    // SAFETY: by the header's contract, `nodes` holds `node_count` ids.
    unsafe {
        guard(|| {
            let nodes = values(nodes, node_count)?;
            with_context(state, |state, context| {
                state.look_in(context, |look| nodes.iter().try_for_each(|&node| look.depth(node).map(drop)))?;
                context.begin_dependencies(&nodes);
                Ok(())
            })
        })
    }
}

/// Ends the innermost name scope, variable scope or scope of dependencies.
#[unsafe(no_mangle)]
pub extern "C" fn gs_pop_scope(state: gs_state) -> gs_status {
    guard(|| with_context(state, |_, context| context.end_scope()))
}

/// Opens a loop whose `count` variables start as `initial`, and writes the variables to `variables`. Build the
/// condition, call `gs_while_condition`, build the body, and call `gs_block_end`. Both simply use outer tensors.
/// Whatever has an effect in them runs, and a variable sees its reads and writes in the order that they were added.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_while_begin(
    state: gs_state,
    initial: *const gs_tensor,
    count: i64,
    variables: *mut gs_tensor,
) -> gs_status {
    // SAFETY: by the header's contract, `initial` holds `count` ids and `variables` has room for `count` ids.
    unsafe {
        build(state, &mut |b| {
            let initial = values(initial, count)?;
            array(variables, count, "the variables")?;
            write_ids(&b.begin_while(&initial)?, variables)
        })
    }
}

/// Ends the open loop's condition, a bool of one element, and begins its body.
#[unsafe(no_mangle)]
pub extern "C" fn gs_while_condition(state: gs_state, condition: gs_tensor) -> gs_status {
    build(state, &mut |b| b.while_condition(value(condition)))
}

/// Opens the branch that runs if `condition`, a bool of one element, holds. `gs_branch_next` begins the other.
#[unsafe(no_mangle)]
pub extern "C" fn gs_cond_begin(state: gs_state, condition: gs_tensor) -> gs_status {
    build(state, &mut |b| b.begin_cond(value(condition)))
}

/// Opens branch 0 of those that the int32 `index` chooses between. An index that is out of range chooses the last.
#[unsafe(no_mangle)]
pub extern "C" fn gs_case_begin(state: gs_state, index: gs_tensor) -> gs_status {
    build(state, &mut |b| b.begin_case(value(index)))
}

/// Ends the open branch with these results, and begins the next.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_branch_next(state: gs_state, results: *const gs_tensor, result_count: i64) -> gs_status {
    // SAFETY: by the header's contract, `results` holds `result_count` ids.
    unsafe { build(state, &mut |b| b.next_branch(&values(results, result_count)?)) }
}

/// Ends the open loop with its variables' next values, or the last branch with its results, and adds the node, named as
/// by `gs_op_named`. It writes `result_count` tensors to `outputs`, and the node to `node` unless that is null. If it
/// fails, the loop or branch is still open.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_block_end(
    state: gs_state,
    name: *const c_char,
    results: *const gs_tensor,
    result_count: i64,
    outputs: *mut gs_tensor,
    node: *mut gs_tensor,
) -> gs_status {
    // SAFETY: by the header's contract, `name` is a C string, `results` holds `result_count` ids, `outputs` has room
    // for `result_count` ids, and `node` is null or writable.
    unsafe {
        build(state, &mut |b| {
            let results = values(results, result_count)?;
            check_outputs(results.len())?;
            array(outputs, result_count, "the outputs")?;
            let node = if node.is_null() { &mut 0 } else { out(node)? };
            let (block, block_outputs) = b.end_block(text(name, "the name")?, &results)?;
            *node = id(block)?;
            write_ids(&block_outputs, outputs)
        })
    }
}

/// Drops the innermost open loop or branch, with all that was added to it.
#[unsafe(no_mangle)]
pub extern "C" fn gs_block_abandon(state: gs_state) -> gs_status {
    build(state, &mut |b| b.abandon_block())
}
