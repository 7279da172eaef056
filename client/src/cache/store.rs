//! The storage of the in-process cache: an LRU map with a size limit and expiry.
//!
//! A read reserves its key first, so that a reply which arrives after an invalidation is not kept.

use bytes::Bytes;
use hashlink::LruCache;
use tokio::time::Instant;

use super::flight::LogicalTime;

/// Roughly what an entry costs besides its key and its value.
const ENTRY_BYTES: usize = 128;

pub struct Store {
    entries: LruCache<Bytes, Entry>,
    bytes: usize,
    max_bytes: usize,
}

enum Entry {
    /// A read is under way. An invalidation removes this, and the reply is then not kept.
    Reserved(LogicalTime),
    Value {
        value: Bytes,
        until: Instant,
    },
}

impl Entry {
    fn bytes(&self, key: &[u8]) -> usize {
        match self {
            Self::Reserved(_) => ENTRY_BYTES + key.len(),
            Self::Value { value, .. } => ENTRY_BYTES + key.len() + value.len(),
        }
    }
}

impl Store {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            entries: LruCache::new_unbounded(),
            bytes: 0,
            max_bytes,
        }
    }

    pub fn get(&mut self, key: &[u8], now: Instant) -> Option<Bytes> {
        match self.entries.get(key)? {
            Entry::Value { value, until } if now < *until => Some(value.clone()),
            _ => None,
        }
    }

    /// Call before sending a read, and pass the result to `complete`.
    pub fn reserve(&mut self, key: &Bytes) -> LogicalTime {
        let reservation = LogicalTime::now();
        self.insert(key, Entry::Reserved(reservation));
        reservation
    }

    /// Replaces the reservation with the value, if any. Does nothing if it was invalidated
    /// meanwhile.
    pub fn complete(
        &mut self,
        key: &Bytes,
        reservation: LogicalTime,
        kept: Option<(Bytes, Instant)>,
    ) {
        if matches!(self.entries.peek(key), Some(Entry::Reserved(own)) if *own == reservation) {
            match kept {
                Some((value, until)) => self.insert(key, Entry::Value { value, until }),
                None => self.remove(key),
            }
        }
    }

    pub fn remove(&mut self, key: &[u8]) {
        self.bytes -= self.entries.remove(key).map_or(0, |entry| entry.bytes(key));
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.max_bytes);
    }

    fn insert(&mut self, key: &Bytes, entry: Entry) {
        self.remove(key);
        if entry.bytes(key) > self.max_bytes {
            return;
        }
        self.bytes += entry.bytes(key);
        self.entries.insert(key.clone(), entry);
        while self.bytes > self.max_bytes
            && let Some((key, entry)) = self.entries.remove_lru()
        {
            self.bytes -= entry.bytes(&key);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const KEY: Bytes = Bytes::from_static(b"k");

    fn kept(value: &str) -> Option<(Bytes, Instant)> {
        let until = Instant::now() + Duration::from_secs(3600);
        Some((value.to_owned().into(), until))
    }

    fn put(store: &mut Store, key: &'static str, value: &str) {
        let reservation = store.reserve(&key.into());
        store.complete(&key.into(), reservation, kept(value));
    }

    #[test]
    fn a_reply_overtaken_by_an_invalidation_is_not_kept() {
        let mut store = Store::new(1000);
        let overtaken = store.reserve(&KEY);
        store.remove(&KEY);
        let current = store.reserve(&KEY);
        store.complete(&KEY, overtaken, kept("old"));
        assert_eq!(store.get(&KEY, Instant::now()), None);
        store.complete(&KEY, current, kept("new"));
        assert_eq!(store.get(&KEY, Instant::now()).unwrap(), "new");
    }

    #[test]
    fn the_least_recently_used_goes_and_an_oversized_value_displaces_nothing() {
        let mut store = Store::new(3 * (ENTRY_BYTES + 2));
        for key in ["a", "b", "c"] {
            put(&mut store, key, "v");
        }
        store.get(b"a", Instant::now());
        put(&mut store, "d", "v");
        put(&mut store, "d", &"v".repeat(1000));
        let held =
            ["a", "b", "c", "d"].map(|key| store.get(key.as_bytes(), Instant::now()).is_some());
        assert_eq!(held, [true, false, true, false]);
    }
}
