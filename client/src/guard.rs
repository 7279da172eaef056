//! A handle on a guard, which is one filter or one filter per cluster slot.

use crate::slot::Shards;
use crate::{Connection, Request, Result};

/// Names the filter of existing rows, which keeps reads of unknown ids from the database.
#[derive(Clone, Debug)]
pub struct Guard(Layout);

#[derive(Clone, Debug)]
enum Layout {
    Whole(Vec<u8>),
    Sharded(Shards),
}

impl Guard {
    /// One filter. In a cluster, a miss on a key of another slot costs two more commands.
    pub fn new(filter: impl AsRef<[u8]>) -> Self {
        Self(Layout::Whole(filter.as_ref().into()))
    }

    /// One filter per slot, as `cacheguard load --key-prefix` builds them.
    pub fn sharded(filter: impl AsRef<[u8]>) -> Result<Self> {
        Ok(Self(Layout::Sharded(Shards::new(filter)?)))
    }

    /// Records a new row, before its transaction commits and again after. `key` is the row's
    /// cache key. [`Cache::insert`](crate::Cache::insert) does both.
    pub async fn add(
        &self,
        connection: &Connection,
        key: impl AsRef<[u8]>,
        item: impl AsRef<[u8]>,
    ) -> Result<()> {
        let add = Request::keyed("GUARD.ADD", self.filter_for(key.as_ref())).arg(item.as_ref());
        connection.query(&add.repeatable()).await
    }

    pub(crate) fn filter_for(&self, key: &[u8]) -> Vec<u8> {
        match &self.0 {
            Layout::Whole(filter) => filter.clone(),
            Layout::Sharded(shards) => shards.for_key(key),
        }
    }
}
