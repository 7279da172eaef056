//! What the node remembers between a key's removal and learning whether that was an eviction.

use super::db_key::DbKey;
use crate::model::value::Value;

#[derive(Default)]
pub struct Evictions {
    /// The key that the server removed last, and its value once the server has let go of that.
    pub unlinked: Option<(DbKey, Option<Value>)>,
    /// On a replica: the primary has put this key back, so its `DEL` is to be undone here too.
    pub expected: Option<DbKey>,
}
