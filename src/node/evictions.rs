//! What the node remembers between a key's removal and learning whether that was an eviction.

use super::db_key::DbKey;
use crate::model::time::Millis;
use crate::model::value::Value;

#[derive(Default)]
pub struct Evictions {
    /// The key that the server removed last, and its value once the server has let go of that.
    pub unlinked: Option<(DbKey, Option<Value>)>,
    /// On a replica: the primary has put this key back, so its `DEL` is to be undone here too.
    pub expected: Option<(DbKey, PutBack)>,
    /// On a primary: replicas are to be told to put this key back, once its `DEL` has gone out.
    pub second_record: Option<DbKey>,
}

impl Evictions {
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
