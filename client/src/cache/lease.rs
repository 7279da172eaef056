//! Runs a loader under its leases: renews them meanwhile, then fills or aborts them.

use std::fmt::Display;
use std::pin::pin;
use std::sync::Arc;

use futures_util::future::join_all;
use redis::Value;
use tokio::time::{Duration, Instant, sleep, timeout, timeout_at};

use super::flight::{Answer, LogicalTime};
use super::key::ServerKey;
use super::scope::{self, Mode};
use super::{Cache, ReadError, Row};
use crate::task::spawn_cleanup;
use crate::time::millis;
use crate::{Request, Result};

/// Without it, every read of a stale key would query a database that is failing.
const REFRESH_BACKOFF: Duration = Duration::from_secs(1);

/// Gives a row or `None` for each of its leases, in order.
pub trait Loader<E>: Future<Output = Result<Vec<Option<Row>>, E>> + Send + 'static {}
impl<E, F: Future<Output = Result<Vec<Option<Row>>, E>> + Send + 'static> Loader<E> for F {}

/// The right to load a key. It is aborted if dropped unfinished, so that a cancelled or panicking
/// loader blocks no other reader.
pub struct Lease {
    cache: Cache,
    key: Arc<ServerKey>,
    /// `None` once it has ended, and for a load whose row is not to be cached.
    token: Option<i64>,
}

impl Lease {
    pub fn new(cache: &Cache, key: &Arc<ServerKey>, token: Option<i64>) -> Self {
        Self {
            cache: cache.clone(),
            key: key.clone(),
            token,
        }
    }

    fn request(&self, name: &str) -> Option<Request> {
        let token = self.token?;
        Some(Request::keyed(name, &self.key.name).arg(token).repeatable())
    }

    /// True if the server accepted the row. The caller can use it either way, so errors are only
    /// logged.
    async fn store(mut self, row: Option<&Row>) -> bool {
        let Some(request) = self.store_request(row) else {
            return false;
        };
        let stored = self.cache.connection().query(&request).await;
        match &stored {
            Ok(_) => self.token = None,
            Err(error) => log::warn!("cannot cache {}: {error}", self.key.name.escape_ascii()),
        }
        stored.unwrap_or(false)
    }

    fn store_request(&self, row: Option<&Row>) -> Option<Request> {
        let options = self.cache.options();
        let request = match row {
            Some(row) => self
                .request("CACHE.FILL")?
                .arg(&row.value[..])
                .option("PX", row.lifetime.or(options.lifetime).map(millis))
                .option("STALE", options.stale.map(millis))
                .option("IDLE", options.idle.map(millis))
                .option("JITTER", options.jitter_percent)
                .option("VERSION", row.version),
            None => self
                .request("CACHE.ABSENT")?
                .option("PX", options.absent.map(millis)),
        };
        let tags = options.tags.iter().chain(&self.key.tags);
        let tags = tags.chain(row.iter().flat_map(|row| &row.tags));
        let prefixed = |tag: &String| self.cache.connection().prefixed(tag.clone()).to_vec();
        let mut tags: Vec<_> = tags.map(prefixed).collect();
        tags.sort();
        tags.dedup();
        Some(request.option("TAGS", (!tags.is_empty()).then_some((tags.len(), tags))))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(abort) = self.request("CACHE.ABORT") {
            let cache = self.cache.clone();
            spawn_cleanup(async move { cache.send_aborts(&[abort]).await });
        }
    }
}

impl Cache {
    /// Loads and stores the leases' rows. Calls `on_lost` if all the leases end first.
    pub(super) async fn load<E>(
        &self,
        leases: Vec<Lease>,
        loader: impl Loader<E>,
        deadline: Instant,
        on_lost: impl FnOnce(),
    ) -> Result<Vec<Answer>, ReadError<E>> {
        let (mut mode, mut _permit) = (scope::mode(), None);
        if mode == Mode::Normal && leases.iter().any(|lease| lease.token.is_none()) {
            let permit = timeout_at(deadline, self.0.outage_loads.acquire()).await;
            (mode, _permit) = (Mode::Outage, Some(permit.map_err(|_| ReadError::Busy)?));
        }
        let loaded = self.run_loader(leases, loader, mode, self.options().backoff, on_lost);
        loaded.await.map_err(ReadError::Loader)
    }

    /// Loads and stores in the background.
    pub(super) fn refresh<E>(&self, leases: Vec<Lease>, loader: impl Loader<E>)
    where
        E: Display + Send + 'static,
    {
        let (cache, key) = (self.clone(), leases[0].key.clone());
        let backoff = self.options().backoff.or(Some(REFRESH_BACKOFF));
        tokio::spawn(async move {
            let loaded = cache.run_loader(leases, loader, Mode::Normal, backoff, || ());
            if let Err(error) = loaded.await {
                log::warn!("cannot refresh {}: {error}", key.name.escape_ascii());
            }
        });
    }

    async fn run_loader<E>(
        &self,
        leases: Vec<Lease>,
        loader: impl Loader<E>,
        mode: Mode,
        backoff: Option<Duration>,
        on_lost: impl FnOnce(),
    ) -> Result<Vec<Answer>, E> {
        let began = LogicalTime::now();
        let keys = scope::identify(self.connection(), leases.iter().map(|l| &l.key.name));
        let mut loader = pin!(scope::loading(keys, mode, loader));
        let loaded = tokio::select! {
            biased;
            loaded = &mut loader => loaded,
            _ = timeout(self.options().max_load, self.renew_until_refused(&leases)) => {
                on_lost();
                loader.await
            }
        };
        let rows = match loaded {
            Ok(rows) => rows,
            Err(error) => {
                self.abort(leases, backoff).await;
                return Err(error);
            }
        };
        // A fill that is accepted proves that no invalidation came before it was sent.
        let offered = LogicalTime::now();
        let store = async |(lease, row): (Lease, Option<Row>)| {
            let stored = lease.store(row.as_ref()).await;
            let as_of = if stored { offered } else { began };
            Answer::new(row.map(|row| row.value), as_of)
        };
        Ok(join_all(leases.into_iter().zip(rows).map(store)).await)
    }

    async fn renew_until_refused(&self, leases: &[Lease]) {
        let time = self.options().lease;
        let renew = |lease: &Lease| Some(lease.request("CACHE.RENEW")?.arg(millis(time)));
        let renewals: Vec<_> = leases.iter().filter_map(renew).collect();
        if renewals.is_empty() {
            return std::future::pending().await;
        }
        loop {
            sleep(time / 3).await;
            let replies = self.connection().pipeline(&renewals).await;
            if replies.iter().all(|r| matches!(r, Ok(Value::Int(0)))) {
                return;
            }
        }
    }

    /// Gives leases up. With `backoff`, nobody may load their keys for that long.
    pub(super) async fn abort(&self, mut leases: Vec<Lease>, backoff: Option<Duration>) {
        let aborts = leases.iter().filter_map(|l| l.request("CACHE.ABORT"));
        let aborts = aborts.map(|abort| abort.option("BACKOFF", backoff.map(millis)));
        self.send_aborts(&aborts.collect::<Vec<_>>()).await;
        leases.iter_mut().for_each(|lease| lease.token = None);
    }

    async fn send_aborts(&self, aborts: &[Request]) {
        let replies = self.connection().pipeline(aborts).await;
        if let Some(error) = replies.into_iter().find_map(Result::err) {
            log::warn!("a lease is left to run out: {error}");
        }
    }
}
