//! The storage of the in-process cache: an LRU map with a size limit and expiry.
//!
//! A read reserves its key first, so that a reply which arrives after an invalidation is not kept.
//! A purge only notes its time, and a value is dropped when it turns out to be older than a purge
//! of one of its tags.

use bytes::Bytes;
use hashlink::LruCache;
use tokio::time::Instant;

use super::flight::LogicalTime;

/// Roughly what an entry costs besides its key and its value.
const ENTRY_BYTES: usize = 160;

/// Tags that share a bucket purge each other's values, which costs a trip and no more.
const PURGE_BUCKETS: u64 = 16_384;

pub struct Store {
    entries: LruCache<Bytes, Entry>,
    bytes: usize,
    max_bytes: usize,
    /// The last purge in each bucket of tag hashes.
    purged: Vec<LogicalTime>,
}

pub struct Kept {
    pub value: Bytes,
    pub until: Instant,
    /// The server's hashes of its tags.
    pub tags: Vec<u64>,
}

struct Entry {
    reserved_at: LogicalTime,
    /// `None` while the read is under way. An invalidation removes the entry, and the reply is then
    /// not kept.
    kept: Option<Kept>,
}

impl Entry {
    fn bytes(&self, key: &[u8]) -> usize {
        let kept = self.kept.as_ref();
        ENTRY_BYTES + key.len() + kept.map_or(0, |k| k.value.len() + size_of_val(&k.tags[..]))
    }
}

/// The server's hashes are even. A small one stands for all tags and is on every tagged value, so
/// it shares its bucket with no other.
fn bucket(tag: u64) -> usize {
    match tag >> 32 {
        0 => PURGE_BUCKETS as usize,
        _ => ((tag >> 1) % PURGE_BUCKETS) as usize,
    }
}

impl Store {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            entries: LruCache::new_unbounded(),
            bytes: 0,
            max_bytes,
            purged: vec![LogicalTime::default(); PURGE_BUCKETS as usize + 1],
        }
    }

    pub fn get(&mut self, key: &[u8], now: Instant) -> Option<Bytes> {
        let entry = self.entries.get(key)?;
        let kept = entry.kept.as_ref()?;
        let is_purged = |tag: &u64| self.purged[bucket(*tag)] > entry.reserved_at;
        if now < kept.until && !kept.tags.iter().any(is_purged) {
            return Some(kept.value.clone());
        }
        self.remove(key);
        None
    }

    /// Call before sending a read, and pass the result to `complete`. `None` if the key is kept
    /// or being read already.
    pub fn reserve(&mut self, key: &Bytes) -> Option<LogicalTime> {
        if self.entries.contains_key(key) {
            return None;
        }
        let (reserved_at, kept) = (LogicalTime::now(), None);
        self.insert(key, Entry { reserved_at, kept });
        Some(reserved_at)
    }

    /// Replaces the reservation with the value, if any. Does nothing if it was invalidated
    /// meanwhile.
    pub fn complete(&mut self, key: &Bytes, reserved_at: LogicalTime, kept: Option<Kept>) {
        if self.entries.peek(key).map(|entry| entry.reserved_at) == Some(reserved_at) {
            match kept {
                Some(_) => self.insert(key, Entry { reserved_at, kept }),
                None => self.remove(key),
            }
        }
    }

    pub fn purge(&mut self, tag: u64) {
        self.purged[bucket(tag)] = LogicalTime::now();
    }

    pub fn remove(&mut self, key: &[u8]) {
        self.bytes -= self.entries.remove(key).map_or(0, |entry| entry.bytes(key));
    }

    pub fn clear(&mut self) {
        self.entries.clear();
        self.bytes = 0;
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

    const TAG: u64 = (1 << 40) + 14;
    const EVERY_TAG: u64 = 0;

    fn kept(value: &str) -> Option<Kept> {
        Some(Kept {
            value: value.to_owned().into(),
            until: Instant::now() + Duration::from_secs(3600),
            tags: vec![TAG, EVERY_TAG],
        })
    }

    fn put(store: &mut Store, key: &'static str, value: &str) {
        store.remove(key.as_bytes());
        let reservation = store.reserve(&key.into()).unwrap();
        store.complete(&key.into(), reservation, kept(value));
    }

    #[test]
    fn a_reply_overtaken_by_a_purge_of_its_tag_is_not_served() {
        let others = [(TAG + 2, true), (1 << 40, true)];
        for (purged, is_served) in [(TAG, false), (EVERY_TAG, false)].into_iter().chain(others) {
            let mut store = Store::new(1000);
            let reservation = store.reserve(&KEY).unwrap();
            store.purge(purged);
            store.complete(&KEY, reservation, kept("old"));
            assert_eq!(store.get(&KEY, Instant::now()).is_some(), is_served);
        }
    }

    #[test]
    fn a_reply_overtaken_by_an_invalidation_is_not_kept() {
        let mut store = Store::new(1000);
        let overtaken = store.reserve(&KEY).unwrap();
        store.remove(&KEY);
        let current = store.reserve(&KEY).unwrap();
        store.complete(&KEY, overtaken, kept("old"));
        assert_eq!(store.get(&KEY, Instant::now()), None);
        store.complete(&KEY, current, kept("new"));
        assert_eq!(store.get(&KEY, Instant::now()).unwrap(), "new");
    }

    #[test]
    fn the_least_recently_used_goes_and_an_oversized_value_displaces_nothing() {
        let mut store = Store::new(3 * (ENTRY_BYTES + 20));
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
