//! The objects behind ids. A look-up locks one shard for a few instructions, and nothing is dropped under a lock.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;

use crate::error::{Error, Result, error};
use crate::state::fresh_id;

/// Something that an id can stand for.
pub trait Kind: Any + Send + Sync {
    /// What messages call it.
    const NAME: &'static str;

    /// The id that it already has, which nothing else can have while it lives.
    fn own_id(&self) -> Option<i64> {
        None
    }
}

type Entry = (Arc<dyn Any + Send + Sync>, &'static str);

/// Each has a cache line of its own, and neighbouring ids lie in different ones.
#[repr(align(128))]
struct Shard(RwLock<BTreeMap<i64, Entry>>);

const SHARDS: usize = 256;
static TABLE: [Shard; SHARDS] = [const { Shard(RwLock::new(BTreeMap::new())) }; SHARDS];

#[inline]
fn shard(id: i64) -> &'static RwLock<BTreeMap<i64, Entry>> {
    &TABLE[id as usize % SHARDS].0
}

/// Gives the object an id: its own, or one that was never used.
pub fn insert<T: Kind>(object: T) -> i64 {
    let (id, object) = (object.own_id().unwrap_or_else(fresh_id), Arc::new(object));
    shard(id).write().insert(id, (object, T::NAME));
    id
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
