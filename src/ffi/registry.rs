//! The objects behind ids. A look-up locks one shard for a few instructions, and nothing is dropped under a lock.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use parking_lot::RwLock;

use crate::error::{Error, Result, ensure, error};

/// Something that an id can stand for.
pub trait Kind: Any + Send + Sync {
    /// What messages call it.
    const NAME: &'static str;
}

type Entry = (Arc<dyn Any + Send + Sync>, &'static str);

/// Each has a cache line of its own, and neighbouring ids lie in different ones.
#[repr(align(128))]
struct Shard(RwLock<BTreeMap<i64, Entry>>);

const SHARDS: usize = 256;
static TABLE: [Shard; SHARDS] = [const { Shard(RwLock::new(BTreeMap::new())) }; SHARDS];

/// The library's ids start here, above the small numbers that callers choose.
const FIRST: i64 = 1 << 32;
static NEXT: AtomicI64 = AtomicI64::new(FIRST);

#[inline]
fn shard(id: i64) -> &'static RwLock<BTreeMap<i64, Entry>> {
    &TABLE[id as usize % SHARDS].0
}

fn try_insert<T: Kind>(id: i64, object: &Arc<T>) -> bool {
    let mut shard = shard(id).write();
    !shard.contains_key(&id) && shard.insert(id, (object.clone(), T::NAME)).is_none()
}

/// Gives the object an id that was never used.
pub fn insert<T: Kind>(object: T) -> i64 {
    let object = Arc::new(object);
    loop {
        let id = NEXT.fetch_add(1, Ordering::Relaxed);
        if try_insert(id, &object) {
            return id;
        }
    }
}

/// Gives the object the caller's id.
pub fn insert_as<T: Kind>(id: i64, object: T) -> Result<()> {
    ensure!(id > 0, InvalidArgument, "an id is positive, and {id} is not");
    let given_out = (FIRST..NEXT.load(Ordering::Relaxed)).contains(&id);
    ensure!(!given_out && try_insert(id, &Arc::new(object)), AlreadyExists, "id {id} is taken");
    Ok(())
}

#[cold]
fn wrong<T: Kind>(id: i64, found: Option<&str>) -> Error {
    match found {
        Some(other) => error!(InvalidId, "id {id} is of {other}, not of {}", T::NAME),
        None => error!(InvalidId, "id {id} is not of {}: it was destroyed, or never made", T::NAME),
    }
}

#[inline]
pub fn get<T: Kind>(id: i64) -> Result<Arc<T>> {
    let entry = shard(id).read().get(&id).cloned();
    let (object, name) = entry.ok_or_else(|| wrong::<T>(id, None))?;
    object.downcast().map_err(|_| wrong::<T>(id, Some(name)))
}

/// Ends an id. The object lasts until the calls that are using it return.
pub fn remove<T: Kind>(id: i64) -> Result<Arc<T>> {
    let object = get::<T>(id)?;
    let removed = shard(id).write().remove(&id);
    removed.map(|_| object).ok_or_else(|| wrong::<T>(id, None))
}
