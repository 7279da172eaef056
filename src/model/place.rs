//! How the node's own bookkeeping refers to keys and connections.

use smallvec::SmallVec;

pub type Db = i32;
pub type ClientId = u64;

/// A short name that needs no allocation of its own.
pub type Name = SmallVec<[u8; 40]>;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub db: Db,
    pub key: Name,
}

impl Place {
    pub fn new(db: Db, key: &[u8]) -> Self {
        let key = Name::from_slice(key);
        Self { db, key }
    }
}
