//! The read-through cache.
//!
//! A read (`read`) tries the in-process cache (`local`), joins its key's `flight`, and asks the
//! server (`lookup`), which may grant a `lease` to run the loader. `write` wraps a transaction,
//! and `invalidation` tells the server about it.

mod flight;
mod invalidation;
mod key;
mod lease;
mod local;
mod lookup;
mod options;
mod outage;
mod read;
mod scope;
mod store;
mod write;

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use tokio::sync::Semaphore;

use crate::Connection;
use flight::Flights;
pub use key::Key;
use local::LocalCache;
pub use options::{CacheOptions, LocalOptions, Row};
pub use read::ReadError;
pub use write::{Change, WriteError};

/// How many reads may block on the server at once, each on its own connection. Others poll.
const MAX_BLOCKED_READS: usize = 128;
/// The same for purges, which block in a cluster. Others queue.
const MAX_BLOCKED_PURGES: usize = 16;

/// A read-through cache. Clones share their loads and their in-process cache.
#[derive(Clone)]
pub struct Cache(Arc<Shared>);

struct Shared {
    connection: Connection,
    options: CacheOptions,
    /// That of the options, with the connection's prefix.
    budget: Option<(Bytes, u32)>,
    local: Option<Arc<LocalCache>>,
    flights: Flights,
    lookups: Mutex<lookup::Queue>,
    outages: outage::Outages,
    backlog: Mutex<invalidation::Backlog>,
    blocked_reads: Semaphore,
    blocked_purges: Semaphore,
    outage_loads: Semaphore,
}

impl Cache {
    /// Makes a cache. Clone it to share it: separate caches don't merge their reads.
    pub fn new(connection: &Connection, options: CacheOptions) -> Self {
        let local = options.local.as_ref();
        Self(Arc::new(Shared {
            connection: connection.clone(),
            budget: (options.budget.clone()).map(|(name, n)| (connection.prefixed(name), n)),
            local: local.map(|bounds| LocalCache::new(connection, bounds, options.idle)),
            flights: Flights::default(),
            lookups: Mutex::default(),
            outages: Default::default(),
            backlog: Mutex::default(),
            blocked_reads: Semaphore::new(MAX_BLOCKED_READS),
            blocked_purges: Semaphore::new(MAX_BLOCKED_PURGES),
            outage_loads: Semaphore::new(options.outage_loads.into()),
            options,
        }))
    }

    /// Drops what this process knows of a key, without waiting to be told by the server.
    fn forget(&self, key: &[u8]) {
        self.0.flights.forget(key);
        if let Some(local) = &self.0.local {
            local.forget(key);
        }
    }

    fn connection(&self) -> &Connection {
        &self.0.connection
    }

    fn options(&self) -> &CacheOptions {
        &self.0.options
    }
}
