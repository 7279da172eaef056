//! A lease, the right to load one key: renewed while the loader runs, then filled or aborted.

use std::pin::pin;

use bytes::Bytes;
use tokio::time::{Duration, sleep, timeout};

use super::flight::{Answer, LogicalTime};
use super::{Cache, Row};
use crate::Request;
use crate::connection::PooledSocket;
use crate::task::spawn_cleanup;
use crate::time::millis;

/// Aborted if dropped unfinished, so that a cancelled or panicking loader blocks no other reader.
pub struct Lease {
    cache: Cache,
    key: Bytes,
    token: u64,
    finished: bool,
    _pooled: Option<PooledSocket>,
}

impl Lease {
    pub fn new(cache: &Cache, key: &Bytes, token: u64, pooled: Option<PooledSocket>) -> Self {
        Self {
            cache: cache.clone(),
            key: key.clone(),
            token,
            finished: false,
            _pooled: pooled,
        }
    }

    /// Runs a loader and stores its result. Calls `on_lease_lost` if the lease ends first.
    pub async fn load<V: Into<Row>, E>(
        self,
        loader: impl Future<Output = Result<Option<V>, E>>,
        on_lease_lost: impl FnOnce(),
    ) -> Result<Answer, E> {
        let began = LogicalTime::now();
        let row = match self
            .renewing(loader, on_lease_lost)
            .await
            .map(|row| row.map(V::into))
        {
            Ok(row) => row,
            Err(error) => {
                let backoff = self.cache.options().backoff;
                self.abort(backoff).await;
                return Err(error);
            }
        };
        // A fill that is accepted proves that no invalidation came before it was sent.
        let offered = LogicalTime::now();
        let stored = self.store(row.as_ref()).await;
        Ok(Answer {
            outcome: Ok(row.map(|row| row.value)),
            as_of: if stored { offered } else { began },
        })
    }

    async fn renewing<T>(
        &self,
        loader: impl Future<Output = T>,
        on_lease_lost: impl FnOnce(),
    ) -> T {
        let mut loader = pin!(loader);
        tokio::select! {
            biased;
            loaded = &mut loader => return loaded,
            _ = timeout(self.cache.options().max_load, self.renew_until_refused()) => on_lease_lost(),
        }
        loader.await
    }

    async fn renew_until_refused(&self) {
        let lease = self.cache.options().lease;
        let renew = self.request("CACHE.RENEW").arg(millis(lease));
        loop {
            sleep(lease / 3).await;
            if let Ok(false) = self.cache.connection().query(&renew).await {
                return;
            }
        }
    }

    /// True if the server accepted the row. The caller can use it either way, so errors are only
    /// logged.
    async fn store(mut self, row: Option<&Row>) -> bool {
        let request = row.map_or_else(|| self.absent(), |row| self.fill(row));
        let stored = self.cache.connection().query(&request).await;
        self.finished = stored.is_ok();
        stored.unwrap_or_else(|error| {
            log::warn!("cannot cache {}: {error}", self.key.escape_ascii());
            false
        })
    }

    fn fill(&self, row: &Row) -> Request {
        let options = self.cache.options();
        self.request("CACHE.FILL")
            .arg(&row.value[..])
            .option("PX", row.lifetime.or(options.lifetime).map(millis))
            .option("STALE", options.stale.map(millis))
            .option("IDLE", options.idle.map(millis))
            .option("JITTER", options.jitter_percent)
            .option("VERSION", row.version)
    }

    fn absent(&self) -> Request {
        let lifetime = self.cache.options().absent;
        self.request("CACHE.ABSENT")
            .option("PX", lifetime.map(millis))
    }

    /// Gives the lease up. With `backoff`, nobody may load the key for that long.
    pub async fn abort(mut self, backoff: Option<Duration>) {
        self.aborting(backoff).await;
        self.finished = true;
    }

    fn aborting(&self, backoff: Option<Duration>) -> impl Future<Output = ()> + use<> {
        let abort = self
            .request("CACHE.ABORT")
            .option("BACKOFF", backoff.map(millis));
        let (connection, key) = (self.cache.connection().clone(), self.key.clone());
        async move {
            if let Err(error) = connection.query::<()>(&abort).await {
                log::warn!(
                    "the lease on {} is left to run out: {error}",
                    key.escape_ascii()
                );
            }
        }
    }

    fn request(&self, name: &str) -> Request {
        Request::keyed(name, &self.key).arg(self.token).repeatable()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if !self.finished {
            spawn_cleanup(self.aborting(None));
        }
    }
}
