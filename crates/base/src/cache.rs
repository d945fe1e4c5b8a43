//! The one cache of compiled things: programs by their inputs' types, and eager mode's plans by their ops.

use std::borrow::Borrow;
use std::hash::Hash;

use foldhash::fast::RandomState;
use lru::LruCache;

/// The most entries.
const MOST_ENTRIES: usize = 1024;
/// The greatest weight of all the entries. Weight is counted in instructions of the IR.
const MOST_WEIGHT: usize = 1 << 17;
/// The entries that stay whatever they weigh.
const LEAST_ENTRIES: usize = 5;

/// A map that drops its least recently used entries when they are too many or too heavy.
pub struct Cache<K, V> {
    entries: LruCache<K, (V, usize), RandomState>,
    weight: usize,
}

impl<K: Hash + Eq, V> Default for Cache<K, V> {
    fn default() -> Self {
        Self { entries: LruCache::unbounded_with_hasher(RandomState::default()), weight: 0 }
    }
}

impl<K: Hash + Eq, V> Cache<K, V> {
    /// The value of a key, which counts as a use.
    pub fn get<Q: Hash + Eq + ?Sized>(&mut self, key: &Q) -> Option<&mut V>
    where
        K: Borrow<Q>,
    {
        self.entries.get_mut(key).map(|(value, _)| value)
    }

    /// Adds or replaces an entry.
    pub fn insert(&mut self, key: K, value: V, weight: usize) {
        self.remove(&key);
        self.entries.put(key, (value, weight));
        self.weight += weight;
        while self.is_over_capacity()
            && let Some((_, (_, weight))) = self.entries.pop_lru()
        {
            self.weight -= weight;
        }
    }

    /// Takes an entry out.
    pub fn remove(&mut self, key: &K) -> Option<V> {
        let (value, weight) = self.entries.pop(key)?;
        self.weight -= weight;
        Some(value)
    }

    fn is_over_capacity(&self) -> bool {
        let len = self.entries.len();
        len > MOST_ENTRIES || len > LEAST_ENTRIES && self.weight > MOST_WEIGHT
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_entries_go() {
        let mut cache = Cache::default();
        for key in 0..=MOST_ENTRIES {
            cache.get(&0);
            cache.insert(key, (), 1);
        }
        assert_eq!([0, 1, 2].map(|key| cache.get(&key).is_some()), [true, false, true]);
        cache.insert(1, (), MOST_WEIGHT);
        assert_eq!(cache.entries.len(), LEAST_ENTRIES);
        assert_eq!(cache.weight, MOST_WEIGHT + LEAST_ENTRIES - 1);
    }
}
