//! Invalidation, and write marks around a database transaction.

use bytes::Bytes;
use redis::{FromRedisValue, Value};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::Cache;
use crate::time::millis;
use crate::{Error, Guard, Request, Result};

/// Why [`Cache::write`] or [`Cache::insert`] failed. `T` is the transaction's output.
#[derive(Debug, thiserror::Error)]
pub enum WriteError<T> {
    /// The transaction was not run.
    #[error("the write was not started: {0}")]
    NotStarted(Error),
    /// The transaction ran. Readers wait until its marks run out; if the server has lost them,
    /// it may serve the old rows, so invalidate the keys once it is back, and add a new row to its
    /// guard again.
    #[error("the write ran, but the cache was not told: {cause}")]
    NotInvalidated { output: T, cause: Error },
}

/// A key, and the token of a write mark on it.
type Mark = (Bytes, u64);

impl Cache {
    /// Drops the value and revokes every lease on it. Call it after the database has committed.
    pub async fn invalidate(&self, key: impl AsRef<[u8]>) -> Result<()> {
        let request = self.with_settle(Request::keyed("CACHE.INVALIDATE", &key));
        let outcome = self.connection().query(&request).await;
        self.forget(key.as_ref());
        outcome
    }

    /// Runs a transaction that inserts a row, up to and including its commit.
    ///
    /// The item is added to the guard before, so that the row passes as soon as it exists, and
    /// again after, because a rebuild in between has neither the first add nor the row.
    pub async fn insert<T>(
        &self,
        key: impl AsRef<[u8]>,
        guard: &Guard,
        item: impl AsRef<[u8]>,
        transaction: impl Future<Output = T>,
    ) -> Result<T, WriteError<T>> {
        let add = || guard.add(self.connection(), key.as_ref(), item.as_ref());
        add().await.map_err(WriteError::NotStarted)?;
        let output = transaction.await;
        let added = add().await;
        match self.invalidate(key.as_ref()).await.and(added) {
            Ok(()) => Ok(output),
            Err(cause) => Err(WriteError::NotInvalidated { output, cause }),
        }
    }

    /// Runs a transaction, up to and including its commit, while readers of `keys` wait.
    ///
    /// If this is cancelled, the marks are left to run out: the commit may be on its way.
    pub async fn write<T>(
        &self,
        keys: impl IntoIterator<Item: AsRef<[u8]>>,
        transaction: impl Future<Output = T>,
    ) -> Result<T, WriteError<T>> {
        let keys: Vec<_> = keys
            .into_iter()
            .map(|key| Bytes::copy_from_slice(key.as_ref()))
            .collect();
        let mut marks = Vec::new();
        if let Err(error) = self.begin(&keys, &mut marks).await {
            // Marks that can't be ended run out.
            let _ = self.end(&marks).await;
            return Err(WriteError::NotStarted(error));
        }
        let over = Notify::new();
        let transaction = async {
            let output = transaction.await;
            over.notify_one();
            output
        };
        let (output, ()) = tokio::join!(transaction, self.keep_marked(&keys, &mut marks, &over));
        match self.end(&marks).await {
            Ok(()) => Ok(output),
            Err(cause) => Err(WriteError::NotInvalidated { output, cause }),
        }
    }

    /// Renews marks by taking new ones and ending the old, since a mark can't be extended. A
    /// renewal is never cancelled midway: a mark whose token we missed would block readers after
    /// the write.
    async fn keep_marked(&self, keys: &[Bytes], marks: &mut Vec<Mark>, over: &Notify) {
        let interval = self.options().write_mark / 3;
        while timeout(interval, over.notified()).await.is_err() {
            let older = marks.len();
            match self.begin(keys, marks).await {
                Ok(()) if self.end(&marks[..older]).await.is_ok() => drop(marks.drain(..older)),
                Ok(()) => {}
                Err(error) => log::warn!("cannot renew a write mark: {error}"),
            }
        }
    }

    /// Adds the marks that were granted, even if others were not.
    async fn begin(&self, keys: &[Bytes], marks: &mut Vec<Mark>) -> Result<()> {
        let lifetime = millis(self.options().write_mark);
        let begin = |key| {
            Request::keyed("CACHE.BEGINWRITE", key)
                .arg(lifetime)
                .repeatable()
        };
        let requests: Vec<_> = keys.iter().map(begin).collect();
        let mut outcome = Ok(());
        for (key, reply) in keys.iter().zip(self.connection().pipeline(&requests).await) {
            self.forget(key);
            match token(reply) {
                Ok(token) => marks.push((key.clone(), token)),
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    async fn end(&self, marks: &[Mark]) -> Result<()> {
        let end = |(key, token): &Mark| {
            self.with_settle(Request::keyed("CACHE.ENDWRITE", key).arg(token))
        };
        let requests: Vec<_> = marks.iter().map(end).collect();
        let replies = self.connection().pipeline(&requests).await;
        marks.iter().for_each(|(key, _)| self.forget(key));
        replies.into_iter().try_for_each(|reply| reply.map(drop))
    }

    fn with_settle(&self, request: Request) -> Request {
        let settle = self.options().settle.map(millis);
        request.option("SETTLE", settle).repeatable()
    }
}

fn token(reply: Result<Value>) -> Result<u64> {
    Ok(u64::from_redis_value(reply?)?)
}
