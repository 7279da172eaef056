//! What the node remembers between a key's removal and learning whether that was an eviction,
//! and about the entries that it has put back.

use std::collections::BTreeSet;
use std::mem;
use std::time::Duration;

use super::db_key::DbKey;
use crate::model::time::Millis;
use crate::model::value::Value;

const SWEEP_PERIOD: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Evictions {
    /// The key that the server removed last, and its value once the server has let go of that.
    pub unlinked: Option<(DbKey, Option<Value>)>,
    /// On a replica: the primary has put this key back, so its `DEL` is to be undone here too.
    pub expected: Option<(DbKey, PutBack)>,
    /// On a primary: replicas are to be told to put this key back, once its `DEL` has gone out.
    pub second_record: Option<DbKey>,
    /// Entries that may have been put back with no TTL, and must get one again.
    pub without_ttl: BTreeSet<DbKey>,
    /// Those of them that the running sweep has yet to check.
    pub to_check: BTreeSet<DbKey>,
    next_sweep: Duration,
}

impl Evictions {
    /// Starts a sweep of `without_ttl` if one is due. `now` is monotonic.
    pub fn plan_sweep(&mut self, now: Duration) {
        if now >= self.next_sweep && self.to_check.is_empty() {
            self.to_check = mem::take(&mut self.without_ttl);
            self.next_sweep = now + SWEEP_PERIOD;
        }
    }

    pub fn is_expected(&self, db_key: impl FnOnce() -> DbKey) -> bool {
        (self.expected.as_ref()).is_some_and(|(expected, _)| *expected == db_key())
    }
    /// Whether the `DEL` that was expected has come.
    pub fn is_put_back_due(&self) -> bool {
        matches!((&self.unlinked, &self.expected), (Some((unlinked, Some(_))), Some((expected, _))) if unlinked == expected)
    }
}

/// How a value is put back, the same on a primary and its replicas.
#[derive(Clone, Copy)]
pub struct PutBack {
    /// The moment that decides what is left of a cache entry.
    pub at: Millis,
    pub expires_at: Millis,
}
