//! Tells the server what has changed in the database, and retries what it could not be told.

use bytes::Bytes;
use futures_util::future::join_all;
use hashlink::LinkedHashMap;
use tokio::task::JoinHandle;
use tokio::time::{Duration, Instant, sleep};

use super::{Cache, scope};
use crate::task::{detached, spawn_cleanup};
use crate::time::millis;
use crate::{Error, Request, Result, slot};

const RETRY_FOR: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const RETRIES_AT_ONCE: usize = 100;
const MAX_BACKLOG: usize = 100_000;
/// How long a cluster's node waits for the others to confirm a purge.
const PURGE_WAIT: Duration = Duration::from_secs(2);

/// A command that follows a commit. Its names carry the connection's prefix.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Notice {
    GuardAdd { filter: Bytes, item: Bytes },
    Invalidate(Bytes),
    EndWrite { key: Bytes, token: u64 },
    Purge(Bytes),
}

/// The notices to send again, each with the time to give up.
#[derive(Default)]
pub struct Backlog {
    notices: LinkedHashMap<Notice, Instant>,
    task: Option<JoinHandle<()>>,
}

/// Sends the notices, even if the caller is cancelled, and gives the first error.
pub async fn notify_each(notices: Vec<(Cache, Notice)>) -> Result<()> {
    for (cache, notice) in &notices {
        scope::repeat_after_commit(cache, notice);
    }
    let until = Instant::now() + RETRY_FOR;
    let notices = notices.into_iter().map(|(cache, n)| (cache, n, until));
    detached(send_in_order(notices.collect())).await
}

/// Purges come last, and again after a row that is retried, or a tagged page could be loaded from
/// rows that are still old.
async fn send_in_order(notices: Vec<(Cache, Notice, Instant)>) -> Result<()> {
    let is_purge = |(_, notice, _): &(_, _, _)| matches!(notice, Notice::Purge(_));
    let (purges, rows): (Vec<_>, Vec<_>) = notices.into_iter().partition(is_purge);
    let send = async |(cache, n, until): (Cache, _, _)| cache.send_or_retry(n, until).await;
    let mut outcomes = join_all(rows.into_iter().map(send)).await;
    if outcomes
        .iter()
        .any(|o| o.as_ref().is_err_and(Error::is_transient))
    {
        for (cache, purge, until) in purges.iter().filter(|(.., until)| Instant::now() < *until) {
            cache.add_to_backlog(purge.clone(), *until);
        }
    }
    outcomes.extend(join_all(purges.into_iter().map(send)).await);
    outcomes.into_iter().collect()
}

impl Cache {
    /// Drops the value and revokes every lease on it. Call it after the database has committed.
    /// If Redis is out of reach, this fails, and is retried in the background for a minute.
    pub async fn invalidate(&self, key: impl AsRef<[u8]>) -> Result<()> {
        let key = self.connection().prefixed(key.as_ref().to_vec());
        self.notify(vec![Notice::Invalidate(key)]).await
    }

    /// As [`invalidate`](Self::invalidate), for every entry with the tag, on every node.
    pub async fn purge(&self, tag: impl AsRef<[u8]>) -> Result<()> {
        let tag = self.connection().prefixed(tag.as_ref().to_vec());
        self.notify(vec![Notice::Purge(tag)]).await
    }

    pub(super) async fn notify(&self, notices: Vec<Notice>) -> Result<()> {
        notify_each(notices.into_iter().map(|n| (self.clone(), n)).collect()).await
    }

    /// Sends a notice in the background.
    pub(super) fn notify_later(&self, notice: Notice) {
        self.add_to_backlog(notice, Instant::now() + RETRY_FOR);
    }

    async fn send_or_retry(&self, notice: Notice, until: Instant) -> Result<()> {
        let outcome = self.send_notice(&notice).await;
        match &outcome {
            Ok(()) => {}
            Err(e) if e.is_transient() && Instant::now() < until => {
                self.add_to_backlog(notice, until)
            }
            Err(error) => log::error!("giving up on {notice:?}: {error}"),
        }
        outcome
    }

    fn add_to_backlog(&self, notice: Notice, until: Instant) {
        let mut backlog = self.0.backlog.lock().unwrap();
        if backlog.notices.len() >= MAX_BACKLOG && !backlog.notices.contains_key(&notice) {
            return log::error!("giving up on {notice:?}: too many are waiting for Redis");
        }
        // This also moves it to the back, so a purge stays behind its rows.
        let latest = backlog.notices.entry(notice).or_insert(until);
        *latest = until.max(*latest);
        if backlog.task.as_ref().is_none_or(JoinHandle::is_finished) {
            backlog.task = spawn_cleanup(self.clone().drain_backlog());
        }
    }

    async fn drain_backlog(self) {
        while let Some(retries) = self.next_retries() {
            let retries = retries.into_iter().map(|(n, t)| (self.clone(), n, t));
            if send_in_order(retries.collect()).await.is_err() {
                sleep(RETRY_PAUSE).await;
            }
        }
    }

    fn next_retries(&self) -> Option<Vec<(Notice, Instant)>> {
        let mut backlog = self.0.backlog.lock().unwrap();
        let oldest = std::iter::from_fn(|| backlog.notices.pop_front());
        let retries: Vec<_> = oldest.take(RETRIES_AT_ONCE).collect();
        if retries.is_empty() {
            backlog.task = None;
            return None;
        }
        Some(retries)
    }

    pub(super) async fn send_notice(&self, notice: &Notice) -> Result<()> {
        let settle = self.options().settle.map(millis);
        let command = |name, key| Request::keyed(name, key).repeatable();
        let (key, request) = match notice {
            Notice::GuardAdd { filter, item } => return self.add_to_guard(filter, item).await,
            Notice::Purge(tag) => return self.send_purge(tag, settle).await,
            Notice::Invalidate(key) => (key, command("CACHE.INVALIDATE", key)),
            Notice::EndWrite { key, token } => (key, command("CACHE.ENDWRITE", key).arg(token)),
        };
        let request = request.option("SETTLE", settle);
        let outcome = self.connection().query(&request).await;
        self.forget(key);
        outcome
    }

    async fn add_to_guard(&self, filter: &[u8], item: &[u8]) -> Result<()> {
        let add = Request::keyed("GUARD.ADD", filter).arg(item).repeatable();
        match self.connection().query(&add).await {
            // The guard has disarmed itself, so it can't hide the row.
            Err(error) if error.code() == Some("OOM") => {
                log::warn!("{} has no room: {error}", filter.escape_ascii());
                Ok(())
            }
            outcome => outcome,
        }
    }

    async fn send_purge(&self, tag: &[u8], settle: Option<u64>) -> Result<()> {
        // Any primary will do. Routing by the tag spreads the work.
        let purge = Request::keyed("CACHE.PURGE", tag).option("SETTLE", settle);
        let purge = &purge.repeatable();
        let outcome = if self.connection().is_cluster() {
            let _permit = self.0.blocked_purges.acquire().await;
            self.connection().send(purge, Some(PURGE_WAIT)).await
        } else {
            self.connection().send(purge, None).await
        };
        if let Some(local) = &self.0.local {
            let asked = self.connection().primary_of(slot::of(tag));
            local.catch_up(&asked).await;
        }
        outcome.map(drop)
    }
}
