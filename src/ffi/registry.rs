//! The objects behind ids. A look-up locks one shard for a few instructions, and nothing is dropped under a lock.

use std::any::{Any, TypeId};
use std::sync::Arc;

use crate::state::fresh_id;
use base::error::{Error, Result, error};
use base::process::Global;

/// Something that an id can stand for.
pub trait Registered: Any + Send + Sync {
    /// What messages call it.
    const NAME: &'static str;

    /// The id that it already has, which nothing else can have while it lives.
    fn own_id(&self) -> Option<i64> {
        None
    }
}

/// An object, its type, which spares a look-up a virtual call, and its kind's name.
type Registration = (Arc<dyn Any + Send + Sync>, TypeId, &'static str);

/// Each has a cache line of its own, and neighbouring ids lie in different ones.
#[repr(align(128))]
struct Shard(Global<Vec<(i64, Registration)>>);

const SHARDS: usize = 256;
static TABLE: [Shard; SHARDS] = [const { Shard(Global::new(Vec::new())) }; SHARDS];

#[inline(always)]
fn shard(id: i64) -> &'static Global<Vec<(i64, Registration)>> {
    &TABLE[id as usize % SHARDS].0
}

pub fn lock_all() -> impl Sized + 'static {
    TABLE.iter().map(|shard| shard.0.write()).collect::<Vec<_>>()
}

/// Where the id is in its shard, which is in order of id, or where it would be.
#[inline(always)]
fn position(shard: &[(i64, Registration)], id: i64) -> Result<usize, usize> {
    shard.binary_search_by_key(&id, |entry| entry.0)
}

/// Gives the object an id: its own, or one that was never used.
pub fn insert<T: Registered>(object: T) -> i64 {
    let id = object.own_id().unwrap_or_else(fresh_id);
    let object = Arc::new(object);
    let mut shard = shard(id).write();
    let (Ok(place) | Err(place)) = position(&shard, id);
    shard.insert(place, (id, (object, TypeId::of::<T>(), T::NAME)));
    id
}

#[cold]
fn wrong<T: Registered>(id: i64, found: Option<&str>) -> Error {
    match found {
        Some(other) => error!(InvalidId, "id {id} is of {other}, not of {}", T::NAME),
        None => error!(InvalidId, "id {id} is not of {}: it was destroyed, or never made", T::NAME),
    }
}

#[inline(always)]
pub fn get<T: Registered>(id: i64) -> Result<Arc<T>> {
    let shard = shard(id).read();
    let (_, (object, kind, name)) = &shard[position(&shard, id).map_err(|_| wrong::<T>(id, None))?];
    if *kind != TypeId::of::<T>() {
        return Err(wrong::<T>(id, Some(name)));
    }
    // SAFETY: `insert` filed the object with its type.
    Ok(unsafe { Arc::from_raw(Arc::into_raw(object.clone()).cast::<T>()) })
}

/// Ends an id. The object lasts until the calls that are using it return.
pub fn remove<T: Registered>(id: i64) -> Result<Arc<T>> {
    let object = get::<T>(id)?;
    let mut shard = shard(id).write();
    let place = position(&shard, id).map_err(|_| wrong::<T>(id, None))?;
    shard.remove(place);
    Ok(object)
}
