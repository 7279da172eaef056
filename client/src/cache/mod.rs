//! The read-through cache. `lookup` queries the server, `lease` runs a loader, `flight` merges
//! concurrent reads, `local` caches in the process, and `write` invalidates.

mod flight;
mod lease;
mod local;
mod lookup;
mod options;
mod store;
mod write;

use std::fmt::Display;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use crate::time::deadline;
use crate::{Connection, Error, Guard};
use flight::{Answer, FlightLock, Flights, LogicalTime};
use lease::Lease;
use local::LocalCache;
use lookup::{Lookup, LookupResult};
pub use options::{CacheOptions, LocalOptions, Row};
pub use write::WriteError;

/// How many reads may block on the server at once, each on its own connection. Others poll.
const MAX_BLOCKED: usize = 128;

/// A read-through cache. Clones share their loads and their in-process cache.
#[derive(Clone)]
pub struct Cache(Arc<Shared>);

struct Shared {
    connection: Connection,
    options: CacheOptions,
    flights: Flights,
    block_permits: Semaphore,
    local: Option<Arc<LocalCache>>,
}

/// Why a read gave no answer. `E` is the loader's error.
#[derive(Debug, thiserror::Error)]
pub enum ReadError<E> {
    /// This caller's own loader failed.
    #[error(transparent)]
    Loader(E),
    /// [`CacheOptions::wait`] ran out behind a load, a write, a back-off or a full budget.
    #[error("the key is still being loaded or written")]
    Busy,
    /// Redis failed. The loader was not run, so that a cache outage doesn't overload the database.
    #[error(transparent)]
    Server(#[from] Error),
}

impl Cache {
    /// Makes a cache. Clone it to share it: separate caches don't merge their reads.
    pub fn new(connection: &Connection, options: CacheOptions) -> Self {
        let local = options.local.as_ref();
        Self(Arc::new(Shared {
            connection: connection.clone(),
            flights: Flights::default(),
            block_permits: Semaphore::new(MAX_BLOCKED),
            local: local.map(|bounds| LocalCache::new(connection, bounds, options.idle)),
            options,
        }))
    }

    /// The key's value, or `None` if there is no such row. Of all the callers that miss, in any
    /// process, one runs its loader. A refresh runs it in the background, hence `'static`.
    pub async fn get_or_load<L, F, V, E>(
        &self,
        key: impl AsRef<[u8]>,
        loader: L,
    ) -> Result<Option<Bytes>, ReadError<E>>
    where
        L: FnOnce() -> F + Send + 'static,
        F: Future<Output = Result<Option<V>, E>> + Send,
        V: Into<Row> + Send + 'static,
        E: Display + Send + 'static,
    {
        self.read(key.as_ref(), None, async move { loader().await })
            .await
    }

    /// As [`get_or_load`](Self::get_or_load), but no loader runs for an item the guard blocks,
    /// except for the few with which the guard checks itself.
    pub async fn get_or_load_guarded<L, F, V, E>(
        &self,
        key: impl AsRef<[u8]>,
        guard: &Guard,
        item: impl AsRef<[u8]>,
        loader: L,
    ) -> Result<Option<Bytes>, ReadError<E>>
    where
        L: FnOnce() -> F + Send + 'static,
        F: Future<Output = Result<Option<V>, E>> + Send,
        V: Into<Row> + Send + 'static,
        E: Display + Send + 'static,
    {
        let guard = Some((guard, item.as_ref()));
        self.read(key.as_ref(), guard, async move { loader().await })
            .await
    }

    async fn read<V: Into<Row> + Send + 'static, E: Display + Send + 'static>(
        &self,
        key: &[u8],
        guard: Option<(&Guard, &[u8])>,
        loader: impl Future<Output = Result<Option<V>, E>> + Send + 'static,
    ) -> Result<Option<Bytes>, ReadError<E>> {
        if let Some(value) = self.0.local.as_ref().and_then(|local| local.get(key)) {
            return Ok(Some(value));
        }
        let (arrival, deadline) = (LogicalTime::now(), deadline(self.options().wait));
        let lookup = Lookup {
            cache: self.clone(),
            key: Bytes::copy_from_slice(key),
            guard: guard.map(|(guard, item)| (guard.filter_for(key), item.into())),
        };
        let flight = self.0.flights.join(&lookup.key);
        // A caller whose time runs out in the queue still asks once, by itself.
        let mut lock = timeout_at(deadline, flight.lock()).await.ok();
        let latest = lock.as_deref().and_then(Option::as_ref);
        if let Some(answer) = latest.filter(|answer| answer.as_of > arrival) {
            return Ok(answer.outcome.clone()?);
        }
        let answer = answer(&lookup, deadline, loader, &mut lock).await?;
        let outcome = answer.outcome.clone();
        if let Some(latest) = lock.as_deref_mut() {
            *latest = Some(answer);
        }
        Ok(outcome?)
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

/// Reads the key, and loads it if granted the lease. Releases `lock` early if the lease is lost,
/// since the callers queued behind could not use that answer.
async fn answer<V: Into<Row> + Send + 'static, E: Display + Send + 'static>(
    lookup: &Lookup,
    deadline: Instant,
    loader: impl Future<Output = Result<Option<V>, E>> + Send + 'static,
    lock: &mut Option<FlightLock>,
) -> Result<Answer, ReadError<E>> {
    let (outcome, as_of) = match lookup.run(deadline).await {
        Ok((LookupResult::Value(value), asked)) => (Ok(Some(value)), asked),
        Ok((LookupResult::NoRow, asked)) => (Ok(None), asked),
        Ok((LookupResult::Refresh(value, lease), asked)) => {
            tokio::spawn(refresh(lookup.key.clone(), lease, loader));
            (Ok(Some(value)), asked)
        }
        Ok((LookupResult::Load(lease), _)) => {
            let loaded = lease.load(loader, || *lock = None).await;
            return loaded.map_err(ReadError::Loader);
        }
        Ok((LookupResult::Busy { .. }, _)) => return Err(ReadError::Busy),
        // Share the error with the queued callers, or each would wait out the timeout again.
        Err(error) => (Err(error), LogicalTime::now()),
    };
    Ok(Answer { outcome, as_of })
}

async fn refresh<V: Into<Row>, E: Display>(
    key: Bytes,
    lease: Lease,
    loader: impl Future<Output = Result<Option<V>, E>>,
) {
    if let Err(error) = lease.load(loader, || ()).await {
        log::warn!("cannot refresh {}: {error}", key.escape_ascii());
    }
}
