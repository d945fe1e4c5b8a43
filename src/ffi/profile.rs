//! Where a plan's time goes.

use libc::c_char;

use super::plan::{self, gs_plan};
use super::registry::{self, Kind};
use super::{give_text, gs_status, guard, out};
use crate::error::{Result, error};
use crate::exec::profile::{Profile, ProfileEntry};

/// The id of a profile: the time that a plan's runs had spent on each node when it was taken.
pub type gs_profile = i64;

impl Kind for Profile {
    const NAME: &'static str = "a profile";
}

fn at<'a, T>(items: &'a [T], position: i64, what: &str) -> Result<&'a T> {
    let item = usize::try_from(position).ok().and_then(|position| items.get(position));
    item.ok_or_else(|| error!(InvalidArgument, "there are {} {what}, so none is number {position}", items.len()))
}

/// Starts timing each step of the plan's runs, from zero, or with 0 stops that. The next run compiles anew. Timed runs
/// are slower; a plan that is not timed pays nothing.
#[unsafe(no_mangle)]
pub extern "C" fn gs_plan_set_profiled(plan: gs_plan, profiled: i32) -> gs_status {
    guard(|| {
        plan::with(plan, |slot| {
            slot.plan.set_profiled(profiled != 0);
            Ok(())
        })
    })
}

/// Takes a copy of the plan's times so far, and gives its count of entries. Destroy it with `gs_profile_destroy`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_profile_create(plan: gs_plan, profile: *mut gs_profile, entries: *mut i64) -> gs_status {
    guard(|| {
        // SAFETY: the caller vouches for the pointers.
        let (profile, entries) = unsafe { (out(profile)?, out(entries)?) };
        let taken = plan::with(plan, |slot| Ok(slot.plan.profile()))?;
        *entries = taken.entries.len() as i64;
        *profile = registry::insert(taken);
        Ok(())
    })
}

/// One entry, the slowest first: its time, how often its steps ran, and its count of nodes. Several nodes were fused;
/// none means copies that the library adds. The time of a loop or a branch leaves out the steps inside it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_profile_entry(
    profile: gs_profile,
    entry: i64,
    nanoseconds: *mut i64,
    calls: *mut i64,
    nodes: *mut i64,
) -> gs_status {
    guard(|| {
        // SAFETY: the caller vouches for the pointers.
        let results = unsafe { (out(nanoseconds)?, out(calls)?, out(nodes)?) };
        let profile = registry::get::<Profile>(profile)?;
        let ProfileEntry { nodes, calls, time } = at(&profile.entries, entry, "entries")?;
        (*results.0, *results.1, *results.2) = (time.as_nanos() as i64, *calls as i64, nodes.len() as i64);
        Ok(())
    })
}

/// The name of one of an entry's nodes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_profile_node(
    profile: gs_profile,
    entry: i64,
    node: i64,
    buffer: *mut c_char,
    capacity: i64,
    length: *mut i64,
) -> gs_status {
    guard(|| {
        let profile = registry::get::<Profile>(profile)?;
        let node = at(&at(&profile.entries, entry, "entries")?.nodes, node, "nodes")?;
        // SAFETY: the caller vouches for the pointers.
        unsafe { give_text(&node.name, buffer, capacity, length) }
    })
}

/// The profile as a table for people.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_profile_text(
    profile: gs_profile,
    buffer: *mut c_char,
    capacity: i64,
    length: *mut i64,
) -> gs_status {
    // SAFETY: the caller vouches for the pointers.
    guard(|| unsafe { give_text(&registry::get::<Profile>(profile)?.to_string(), buffer, capacity, length) })
}

/// Destroys a profile.
#[unsafe(no_mangle)]
pub extern "C" fn gs_profile_destroy(profile: gs_profile) -> gs_status {
    guard(|| registry::remove::<Profile>(profile).map(drop))
}
