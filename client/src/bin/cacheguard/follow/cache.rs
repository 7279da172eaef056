//! Applies changes to Redis.

use std::cell::RefCell;
use std::collections::HashSet;
use std::time::Duration;

use cacheguard_client::redis::cmd;
use cacheguard_client::{Connection, Error, Request};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::Log;
use super::changes::Changes;
use crate::pipeline;

const ITEMS_PER_COMMAND: usize = 1000;
/// Twice the usual size, so that a full batch of rows with one key each takes one round trip.
const REQUESTS_PER_PIPELINE: usize = 2048;
const LONGEST_TAG: usize = 1024;
/// In a cluster each purge waits for the other nodes, and the heartbeats wait behind it.
const PURGES_PER_CLUSTER_PIPELINE: usize = 128;
/// A filter of the default size in each of 16,384 slots would take 200 MB.
const NEW_SHARD_CAPACITY: u64 = 64;

/// The follower's writer to Redis.
pub struct Cache {
    pub connection: Connection,
    pub settle: Duration,
    log: Log,
    known_shards: RefCell<HashSet<Vec<u8>>>,
    errors_logged: RefCell<HashSet<String>>,
}

impl Cache {
    pub fn new(connection: Connection, settle: Duration, log: Log) -> Self {
        Self {
            connection,
            settle,
            log,
            known_shards: RefCell::default(),
            errors_logged: RefCell::default(),
        }
    }

    /// Returns once Redis has acknowledged the items, the keys and the tags.
    pub async fn apply(&self, changes: &Changes) -> Result<(), Error> {
        let mut requests = Vec::with_capacity(changes.keys.len() + changes.items.len());
        for (filter, items) in &changes.items {
            if changes.shards.contains(filter)
                && self.known_shards.borrow_mut().insert(filter.clone())
            {
                let create = Request::keyed("GUARD.CREATE", filter).arg("CAPACITY");
                requests.push((filter, create.arg(NEW_SHARD_CAPACITY)));
            }
            let add = |items| (filter, Request::keyed("GUARD.ADD", filter).arg(items));
            requests.extend(items.chunks(ITEMS_PER_COMMAND).map(add));
        }
        requests.extend(changes.keys.iter().map(|key| (key, self.invalidation(key))));
        let (keys, requests): (Vec<_>, Vec<_>) = requests.into_iter().unzip();
        let batches = pipeline::batches(&self.connection, &requests, REQUESTS_PER_PIPELINE);
        let mut outcomes = batches.flat_map(stream::iter).zip(stream::iter(keys));
        while let Some((outcome, key)) = outcomes.next().await {
            outcome
                .map(drop)
                .or_else(|error| self.ignore_if_harmless(error, key))?;
        }
        self.purge(&changes.tags).await
    }

    pub fn invalidation(&self, key: &[u8]) -> Request {
        self.settling(Request::keyed("CACHE.INVALIDATE", key))
    }

    /// Call after invalidating the keys, since a page may be loaded from cached rows.
    async fn purge(&self, tags: &HashSet<Vec<u8>>) -> Result<(), Error> {
        // Any primary will do. Routing a tag as if it were a key makes them all work at once.
        let purge = |tag| self.settling(Request::new(tag, cmd("CACHE.PURGE")).arg(tag));
        // No entry has a tag that the server would refuse.
        let valid = tags.iter().filter(|tag| tag.len() <= LONGEST_TAG);
        let requests: Vec<_> = valid.map(purge).collect();
        let size = match self.connection.is_cluster() {
            true => PURGES_PER_CLUSTER_PIPELINE,
            false => REQUESTS_PER_PIPELINE,
        };
        let outcomes = pipeline::batches(&self.connection, &requests, size).flat_map(stream::iter);
        outcomes.map_ok(drop).try_collect().await
    }

    pub async fn purge_all(&self) -> Result<(), Error> {
        let request = self.settling(Request::new(b"", cmd("CACHE.PURGEALL")));
        self.connection.query(&request).await
    }

    fn settling(&self, request: Request) -> Request {
        let settle_ms = Some(self.settle.as_millis() as u64).filter(|&ms| ms > 0);
        request.option("SETTLE", settle_ms)
    }

    /// Ignores the errors that leave nothing stale, so that one key can't stall the others: a key
    /// of another type is not a cache entry, and a guard that is out of memory disarms itself.
    pub fn ignore_if_harmless(&self, error: Error, key: &[u8]) -> Result<(), Error> {
        let Some(code @ ("WRONGTYPE" | "OOM")) = error.code() else {
            return Err(error);
        };
        if self.errors_logged.borrow_mut().insert(code.into()) {
            let key = key.escape_ascii();
            self.log
                .write(format!("skipping {key}, and any more like it: {error}"));
        }
        Ok(())
    }
}
