//! How the node's tables refer to keys and connections.

use crate::model::name::Name;

pub type Db = i32;
pub type ClientId = u64;

/// A key's name, with its database.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DbKey {
    pub db: Db,
    pub key: Name,
}

impl DbKey {
    pub fn new(db: Db, key: &[u8]) -> Self {
        let key = Name::from_slice(key);
        Self { db, key }
    }
}
