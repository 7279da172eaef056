//! Which keys the timer must look at, and when. Locks use this instead of a server TTL.
//!
//! Each such value owns an [`IndexHandle`], and gives it back however it goes. `RENAME`, `MOVE` and
//! `SWAPDB` move a value without telling us. Its entry then falls due under the old name, and the
//! value is *lost* until a scan of the keyspace finds it.

use std::collections::BTreeMap;

use slab::Slab;

use super::db_key::DbKey;
use crate::model::time::Millis;

/// Deadlines this close together share a bucket, so that inserting one searches almost nothing.
const BUCKET_MS: Millis = 128;

pub struct ExpiryIndex {
    buckets: BTreeMap<Millis, Bucket>,
    /// What is left of the bucket that fell due last.
    due: Option<slab::IntoIter<DbKey>>,
    handles: usize,
    /// How many handles have an entry in a bucket.
    indexed: usize,
    last_bucket_id: u64,
}

struct Bucket {
    /// Tells it from an earlier bucket for the same moment.
    id: u64,
    keys: Slab<DbKey>,
}

/// Where a value's entry is.
pub struct IndexHandle {
    due: Millis,
    /// Zero, which no bucket has, if it never had an entry.
    bucket_id: u64,
    position: usize,
}

impl ExpiryIndex {
    pub const fn new() -> Self {
        Self {
            buckets: BTreeMap::new(),
            due: None,
            handles: 0,
            indexed: 0,
            last_bucket_id: 0,
        }
    }

    /// Without a key, the value starts out lost.
    pub fn insert(&mut self, moment: Millis, db_key: Option<DbKey>) -> IndexHandle {
        let due = moment.next_multiple_of(BUCKET_MS);
        self.handles += 1;
        let (bucket_id, position) = db_key.map_or((0, 0), |db_key| {
            self.indexed += 1;
            let bucket = self.buckets.entry(due).or_insert_with(|| {
                self.last_bucket_id += 1;
                let (id, keys) = (self.last_bucket_id, Slab::new());
                Bucket { id, keys }
            });
            (bucket.id, bucket.keys.insert(db_key))
        });
        IndexHandle {
            due,
            bucket_id,
            position,
        }
    }

    /// Must be called once for each handle.
    pub fn remove(&mut self, handle: &IndexHandle) {
        self.handles -= 1;
        let Some(bucket) = self.bucket_of(handle) else {
            return;
        };
        bucket.keys.try_remove(handle.position);
        if bucket.keys.is_empty() {
            self.buckets.remove(&handle.due);
        }
        self.indexed -= 1;
    }

    /// Whether the handle has an entry, which falls due no later than one for `moment` would.
    pub fn covers(&mut self, handle: &IndexHandle, moment: Millis) -> bool {
        handle.due <= moment.next_multiple_of(BUCKET_MS) && self.bucket_of(handle).is_some()
    }

    /// The key's value counts as lost until it is freed or gets a new handle.
    pub fn pop_due(&mut self, now: Millis) -> Option<DbKey> {
        loop {
            if let Some((_, db_key)) = self.due.as_mut().and_then(Iterator::next) {
                return Some(db_key);
            }
            self.due = None;
            let first = self.buckets.first_entry();
            let bucket = first.filter(|bucket| *bucket.key() <= now)?.remove();
            self.indexed -= bucket.keys.len();
            self.due = Some(bucket.keys.into_iter());
        }
    }

    pub fn has_lost(&self) -> bool {
        self.due.is_none() && self.handles > self.indexed
    }

    fn bucket_of(&mut self, handle: &IndexHandle) -> Option<&mut Bucket> {
        let bucket = self.buckets.get_mut(&handle.due);
        bucket.filter(|bucket| bucket.id == handle.bucket_id)
    }
}
