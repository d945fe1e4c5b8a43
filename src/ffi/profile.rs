//! Where a plan's time goes.

use libc::c_char;

use super::arguments::nth;
use super::plan::{self, gs_plan};
use super::registry::{self, Registered};
use super::results::{create, give_names, give_text};
use super::{gs_status, guard, out};
use executor::profile::Profile;

/// The id of a profile: the time that a plan's runs had spent on each node when it was taken.
pub type gs_profile = i64;

impl Registered for Profile {
    const NAME: &'static str = "a profile";
}

/// Starts timing each step of the plan's runs, from zero, or with 0 stops that. The next run compiles anew. Timed runs
/// are slower; a plan that is not timed pays nothing.
#[unsafe(no_mangle)]
pub extern "C" fn gs_plan_set_profiled(plan: gs_plan, profiled: i32) -> gs_status {
    guard(|| {
        plan::with(plan, |exclusive| {
            exclusive.plan.set_profiled(profiled != 0);
            Ok(())
        })
    })
}

/// Takes a copy of the plan's times so far. Destroy it with `gs_profile_destroy`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_profile_create(plan: gs_plan, profile: *mut gs_profile) -> gs_status {
    // SAFETY: by the header's contract, `profile` is writable.
    unsafe { create(profile, &|| plan::with(plan, |exclusive| Ok(exclusive.plan.profile()))) }
}

/// Gives the count of a profile's entries.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_profile_size(profile: gs_profile, size: *mut i64) -> gs_status {
    guard(|| {
        // SAFETY: by the header's contract, `size` is writable.
        *unsafe { out(size) }? = registry::get::<Profile>(profile)?.entries.len() as i64;
        Ok(())
    })
}

/// Gives one entry's time, and how often its steps ran. The slowest is first. The time of a loop or a branch leaves out
/// the steps inside it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_profile_entry(
    profile: gs_profile,
    index: i64,
    nanoseconds: *mut i64,
    calls: *mut i64,
) -> gs_status {
    guard(|| {
        // SAFETY: by the header's contract, `nanoseconds` is writable.
        let nanoseconds = unsafe { out(nanoseconds) }?;
        // SAFETY: by the header's contract, `calls` is writable.
        let calls = unsafe { out(calls) }?;
        let profile = registry::get::<Profile>(profile)?;
        let entry = nth(profile.entries.iter(), index, "entries")?;
        *nanoseconds = entry.time.as_nanos() as i64;
        *calls = entry.calls as i64;
        Ok(())
    })
}

/// Lists the names of an entry's nodes. Several were fused; none means copies that the library adds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_profile_nodes(
    profile: gs_profile,
    index: i64,
    buffer: *mut c_char,
    capacity: i64,
    length: *mut i64,
) -> gs_status {
    // SAFETY: by the header's contract, `buffer` has room for `capacity` bytes and `length` is writable.
    guard(|| unsafe {
        let profile = registry::get::<Profile>(profile)?;
        let entry = nth(profile.entries.iter(), index, "entries")?;
        give_names(entry.nodes.iter().map(|node| &node.name), buffer, capacity, length)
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
    // SAFETY: by the header's contract, `buffer` has room for `capacity` bytes and `length` is writable.
    guard(|| unsafe { give_text(&registry::get::<Profile>(profile)?.to_string(), buffer, capacity, length) })
}

/// Destroys a profile.
#[unsafe(no_mangle)]
pub extern "C" fn gs_profile_destroy(profile: gs_profile) -> gs_status {
    guard(|| registry::remove::<Profile>(profile).map(drop))
}
