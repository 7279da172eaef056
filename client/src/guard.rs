//! A handle on a guard, which is one filter or one filter per cluster slot.

use std::sync::Arc;

use bytes::Bytes;

use crate::slot::Shards;
use crate::{Connection, Request, Result};

/// Names the filter of existing rows, which keeps reads of unknown ids from the database.
#[derive(Clone, Debug)]
pub struct Guard(Layout);

#[derive(Clone, Debug)]
enum Layout {
    Whole(Bytes),
    Sharded(Arc<Shards>),
}

impl Guard {
    /// One filter. In a cluster, a miss on a key of another slot costs two more commands.
    pub fn new(filter: impl AsRef<[u8]>) -> Self {
        Self(Layout::Whole(filter.as_ref().to_vec().into()))
    }

    /// One filter per slot, as `cacheguard load --key-prefix` builds them.
    pub fn sharded(filter: impl AsRef<[u8]>) -> Result<Self> {
        Ok(Self(Layout::Sharded(Shards::new(filter)?.into())))
    }

    /// Records a new row, before its transaction commits and again after. `key` is the row's
    /// cache key. [`Cache::commit`](crate::Cache::commit) does both.
    pub async fn add(
        &self,
        connection: &Connection,
        key: impl AsRef<[u8]>,
        item: impl AsRef<[u8]>,
    ) -> Result<()> {
        let filter = self.filter_for(connection, &connection.prefixed(key.as_ref().to_vec()));
        let add = Request::keyed("GUARD.ADD", filter).arg(item.as_ref());
        connection.query(&add.repeatable()).await
    }

    /// Both `key` and the result carry the connection's prefix.
    pub(crate) fn filter_for(&self, connection: &Connection, key: &[u8]) -> Bytes {
        match &self.0 {
            Layout::Whole(filter) => connection.prefixed(filter.clone()),
            Layout::Sharded(shards) => connection.prefixed(shards.for_key(key)),
        }
    }
}
