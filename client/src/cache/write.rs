//! Wraps a database transaction: guards and write marks before it, invalidations after it.

use std::sync::Mutex;

use bytes::Bytes;
use futures_util::future::{join_all, try_join_all};
use tokio::sync::Notify;
use tokio::time::{Duration, sleep, timeout};

use super::invalidation::{Notice, notify_each};
use super::scope::{self, AfterCommit};
use super::{Cache, Key};
use crate::task::spawn_cleanup;
use crate::time::millis;
use crate::{Error, Request, Result};

/// What a transaction changes. A list of keys converts to it.
#[derive(Clone, Debug, Default)]
pub struct Change {
    keys: Vec<Key>,
    tags: Vec<String>,
}

impl Change {
    /// Also purges this tag. A key's own tags are not purged, since other keys share them.
    #[must_use]
    pub fn purge(mut self, tag: impl Into<String>) -> Self {
        self.tags.push(tag.into());
        self
    }
}

impl<T: IntoIterator<Item: Into<Key>>> From<T> for Change {
    fn from(keys: T) -> Self {
        Self {
            keys: keys.into_iter().map(Into::into).collect(),
            tags: Vec::new(),
        }
    }
}

/// Why [`Cache::commit`] or [`Cache::write`] failed. `T` is the transaction's output.
#[derive(Debug, thiserror::Error)]
pub enum WriteError<T> {
    /// The transaction was not run.
    #[error("the write was not started: {0}")]
    NotStarted(Error),
    /// The transaction ran, and Redis may serve the old rows until it is told. If it was out of
    /// reach, that is retried in the background for a minute.
    #[error("the write ran, but the cache was not told: {cause}")]
    NotInvalidated { output: T, cause: Error },
}

impl Cache {
    /// Runs a transaction, up to and including its commit. Then, whatever its outcome, invalidates
    /// the keys and purges the tags.
    ///
    /// Keys' items are added to their guards before, so that a new row passes as soon as it
    /// exists, and again after, because a rebuild in between has neither the first add nor the row.
    pub async fn commit<T>(
        &self,
        change: impl Into<Change>,
        transaction: impl Future<Output = T>,
    ) -> Result<T, WriteError<T>> {
        self.transact(change.into(), false, transaction).await
    }

    /// As [`commit`](Self::commit), but readers of the keys wait while the transaction runs.
    ///
    /// If this is cancelled, the marks are left to run out: the commit may be on its way.
    pub async fn write<T>(
        &self,
        change: impl Into<Change>,
        transaction: impl Future<Output = T>,
    ) -> Result<T, WriteError<T>> {
        self.transact(change.into(), true, transaction).await
    }

    async fn transact<T>(
        &self,
        change: Change,
        is_marked: bool,
        transaction: impl Future<Output = T>,
    ) -> Result<T, WriteError<T>> {
        let (mut notices, mut keys) = (Vec::new(), Vec::new());
        for key in change.keys.into_iter().map(|key| key.on(self.connection())) {
            let add = |(filter, item)| Notice::GuardAdd { filter, item };
            notices.extend(key.guard.map(add));
            keys.push(key.name);
        }
        let adds = try_join_all(notices.iter().map(|add| self.send_notice(add)));
        adds.await.map_err(WriteError::NotStarted)?;
        if !is_marked {
            notices.extend(keys.drain(..).map(Notice::Invalidate));
        }
        let purge = |tag| Notice::Purge(self.connection().prefixed(tag));
        notices.extend(change.tags.into_iter().map(purge));

        let mut marks = Vec::new();
        if let Err(error) = self.mark(&keys, &mut marks).await {
            let _ = self.notify(marks).await;
            return Err(WriteError::NotStarted(error));
        }
        let from_here = |notice| (self.clone(), notice);
        let mut owed = Owed {
            notices: Mutex::new(notices.into_iter().map(from_here).collect()).into(),
            marked: keys
                .iter()
                .cloned()
                .map(Notice::Invalidate)
                .map(from_here)
                .collect(),
            commit_lands_in: self.options().write_mark,
        };
        let over = Notify::new();
        let transaction = async {
            let output = scope::transaction(owed.notices.clone(), transaction).await;
            over.notify_one();
            output
        };
        let (output, ()) = tokio::join!(transaction, self.keep_marked(&keys, &mut marks, &over));
        owed.marked.clear();
        let mut notices = owed.take();
        notices.extend(marks.into_iter().map(from_here));
        match notify_each(notices).await {
            Ok(()) => Ok(output),
            Err(cause) => Err(WriteError::NotInvalidated { output, cause }),
        }
    }

    /// Renews marks by taking new ones and ending the old, since a mark can't be extended. A
    /// renewal is never cancelled midway: a mark whose token we missed would block readers after
    /// the write.
    async fn keep_marked(&self, keys: &[Bytes], marks: &mut Vec<Notice>, over: &Notify) {
        let interval = self.options().write_mark / 3;
        while timeout(interval, over.notified()).await.is_err() {
            let older = marks.len();
            match self.mark(keys, marks).await {
                Ok(()) => drop(self.notify(marks.drain(..older).collect()).await),
                Err(error) => log::warn!("cannot renew a write mark: {error}"),
            }
        }
    }

    /// Adds the end of each mark that was granted, even if others were not.
    async fn mark(&self, keys: &[Bytes], marks: &mut Vec<Notice>) -> Result<()> {
        let lifetime = millis(self.options().write_mark);
        let begin = async |key: Bytes| {
            let begin = Request::keyed("CACHE.BEGINWRITE", &key).arg(lifetime);
            let token = self.connection().query(&begin.repeatable()).await;
            self.forget(&key);
            token.map(|token| Notice::EndWrite { key, token })
        };
        let mut outcome = Ok(());
        for mark in join_all(keys.iter().cloned().map(begin)).await {
            match mark {
                Ok(mark) => marks.push(mark),
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }
}

/// Notices that are sent even if the transaction panics or is cancelled: at once, since it may
/// have committed, and again later, since its commit may be on its way.
struct Owed {
    notices: AfterCommit,
    /// In place of the ends of the marks, which are left to run out.
    marked: Vec<(Cache, Notice)>,
    commit_lands_in: Duration,
}

impl Owed {
    fn take(&self) -> Vec<(Cache, Notice)> {
        std::mem::take(&mut self.notices.lock().unwrap())
    }
}

impl Drop for Owed {
    fn drop(&mut self) {
        let (mut notices, delay) = (self.take(), self.commit_lands_in);
        notices.append(&mut self.marked);
        notices.sort_by_key(|(_, notice)| matches!(notice, Notice::Purge(_)));
        if notices.is_empty() {
            return;
        }
        for (cache, notice) in &notices {
            scope::repeat_after_commit(cache, notice);
            cache.notify_later(notice.clone());
        }
        spawn_cleanup(async move {
            sleep(delay).await;
            let _ = notify_each(notices).await;
        });
    }
}
