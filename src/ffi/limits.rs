//! What a state may ask of its host.

use super::state::{self, gs_state};
use super::{count, gs_status, guard, out};
use base::error::{Result, error};
use base::limits::Limit;

/// A limit: the bytes of a state's constants, variables, plans and open files together. It starts at 16 GiB.
pub const GS_LIMIT_MEMORY: i32 = 0;
/// A limit: the bytes of each file that a state reads. It starts at 16 GiB.
pub const GS_LIMIT_FILE_BYTES: i32 = 1;
/// A limit: how deep the messages of a text file nest. It starts at 24, which is the most.
pub const GS_LIMIT_MESSAGE_NESTING: i32 = 2;
/// A limit: how deep loops, branches and function calls nest. It starts at 64, which is the most.
pub const GS_LIMIT_NESTING: i32 = 3;
/// A limit: the nodes of a file, and those of a plan with every function inlined. It starts at 2^22; the most is 2^24.
pub const GS_LIMIT_NODES: i32 = 4;
/// A limit: the axes of a tensor. It starts at 32, which is the most.
pub const GS_LIMIT_RANK: i32 = 5;

fn named(number: i32) -> Result<Limit> {
    let found = Limit::ALL.into_iter().find(|&limit| limit as i32 == number);
    found.ok_or_else(|| error!(InvalidArgument, "{number} is no GS_LIMIT_ number"))
}

/// Sets one of the `GS_LIMIT_` limits. A later import, edit or run that would pass it fails with `GS_ERROR_LIMIT`.
#[unsafe(no_mangle)]
pub extern "C" fn gs_state_set_limit(state: gs_state, limit: i32, value: i64) -> gs_status {
    guard(|| state::get(state)?.set_limit(named(limit)?, count(value, "the limit")?))
}

/// Gives the value of one of the `GS_LIMIT_` limits. A fork starts with its parent's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_state_limit(state: gs_state, limit: i32, value: *mut i64) -> gs_status {
    guard(|| {
        // SAFETY: by the header's contract, `value` is writable.
        *unsafe { out(value) }? = state::get(state)?.limit(named(limit)?) as i64;
        Ok(())
    })
}

/// Gives the bytes that count against `GS_LIMIT_MEMORY` now. What forks share counts for the one that made it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_state_memory_used(state: gs_state, bytes: *mut i64) -> gs_status {
    guard(|| {
        // SAFETY: by the header's contract, `bytes` is writable.
        *unsafe { out(bytes) }? = state::get(state)?.memory_used() as i64;
        Ok(())
    })
}
