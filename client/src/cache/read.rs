//! Reads of one key and of many.

use std::collections::HashMap;
use std::fmt::Display;
use std::hash::Hash;
use std::sync::Arc;

use bytes::Bytes;
use tokio::time::{Instant, timeout_at};

use super::flight::LogicalTime;
use super::key::ServerKey;
use super::lease::Loader;
use super::lookup::Found;
use super::scope::{self, Mode};
use super::{Cache, Key, Row};
use crate::time::deadline;
use crate::{Error, Guard};

/// Why a read gave no answer. `E` is the loader's error.
#[derive(Debug, thiserror::Error)]
pub enum ReadError<E> {
    /// This caller's own loader failed.
    #[error(transparent)]
    Loader(E),
    /// [`wait`](crate::CacheOptions::wait) ran out behind other loads, a write or a back-off.
    #[error("the key is still being loaded or written")]
    Busy,
    /// Redis failed, or the read is one that could never finish ([`Error::OwnKey`]).
    #[error(transparent)]
    Server(#[from] Error),
}

impl Cache {
    /// The key's value, or `None` if there is no such row. Of all the callers that miss, in any
    /// process, one runs its loader. A refresh runs it in the background, hence `'static`.
    pub async fn get_or_load<L, F, V, E>(
        &self,
        key: impl Into<Key>,
        loader: L,
    ) -> Result<Option<Bytes>, ReadError<E>>
    where
        L: FnOnce() -> F + Send + 'static,
        F: Future<Output = Result<Option<V>, E>> + Send,
        V: Into<Row> + Send + 'static,
        E: Display + Send + 'static,
    {
        let key = key.into().on(self.connection());
        let _dependency = scope::depend_on(self.connection(), [&key.name])?;
        if let Some(value) = self.local_value(&key) {
            return Ok(Some(value));
        }
        let loader = async move { Ok(vec![loader().await?.map(V::into)]) };
        self.read(Arc::new(key), deadline(self.options().wait), loader)
            .await
    }

    /// Short for [`get_or_load`](Self::get_or_load) with [`Key::guard`].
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
        self.get_or_load(Key::new(key).guard(guard, item), loader)
            .await
    }

    /// A value or `None` for each id, in order. The loader gets all the ids that missed, and
    /// leaves out those that have no row. It is called again only to refresh, or for ids that
    /// were held up by a budget or by someone else's load that came to nothing.
    pub async fn get_or_load_many<I, K, L, F, V, E>(
        &self,
        ids: &[I],
        key_of: impl Fn(&I) -> K,
        loader: L,
    ) -> Result<Vec<Option<Bytes>>, ReadError<E>>
    where
        I: Clone + Eq + Hash + Send + Sync + 'static,
        K: Into<Key>,
        L: FnOnce(Vec<I>) -> F + Clone + Send + Sync + 'static,
        F: Future<Output = Result<HashMap<I, V>, E>> + Send,
        V: Into<Row> + Send + 'static,
        E: Display + Send + 'static,
    {
        let mut positions = HashMap::with_capacity(ids.len());
        let mut distinct = Vec::with_capacity(ids.len());
        let mut position_of = |id| {
            *positions.entry(id).or_insert_with(|| {
                distinct.push(id);
                distinct.len() - 1
            })
        };
        let order: Vec<_> = ids.iter().map(&mut position_of).collect();
        let key = |id: &&I| Arc::new(key_of(id).into().on(self.connection()));
        let keys: Vec<_> = distinct.iter().map(key).collect();
        let loader_of = |misses: &[usize]| {
            let ids: Vec<_> = misses.iter().map(|&at| distinct[at].clone()).collect();
            let loader = loader.clone();
            async move {
                let mut rows = loader(ids.clone()).await?;
                Ok(ids.iter().map(|id| rows.remove(id).map(V::into)).collect())
            }
        };
        let values = self.read_many(&keys, loader_of).await?;
        Ok(order.into_iter().map(|at| values[at].clone()).collect())
    }

    fn local_value(&self, key: &ServerKey) -> Option<Bytes> {
        let local = self.0.local.as_ref();
        local
            .filter(|_| scope::mode() != Mode::Transaction)?
            .get(&key.name)
    }

    async fn read<E: Display + Send + 'static>(
        &self,
        key: Arc<ServerKey>,
        deadline: Instant,
        loader: impl Loader<E>,
    ) -> Result<Option<Bytes>, ReadError<E>> {
        let arrival = LogicalTime::now();
        let flight = self.0.flights.join(&key.name);
        let mut lock = match scope::mode() {
            // A caller whose time runs out in the queue still asks once, by itself.
            Mode::Normal => timeout_at(deadline, flight.lock()).await.ok(),
            Mode::Outage | Mode::Transaction => None,
        };
        let latest = lock.as_deref().and_then(Option::as_ref);
        if let Some(answer) = latest.filter(|answer| answer.as_of > arrival) {
            return Ok(answer.outcome.clone()?);
        }
        let mut found = self.look_up(&key).await;
        // The slow paths are boxed, so that a hit doesn't pay for moving their state.
        let answer = loop {
            match found {
                Found::Answer(answer) => break answer,
                Found::Refresh(answer, lease) => {
                    self.refresh(vec![lease], loader);
                    break answer;
                }
                Found::Load(lease) => {
                    // The callers queued behind can't use the row of a lease that was lost.
                    let load = self.load(vec![lease], loader, deadline, || lock = None);
                    break Box::pin(load).await?.remove(0);
                }
                Found::Busy { .. } if Instant::now() >= deadline => return Err(ReadError::Busy),
                Found::Busy { .. } => found = Box::pin(self.wait_for(&key, deadline)).await,
            }
        };
        let outcome = answer.outcome.clone();
        if let Some(latest) = lock.as_deref_mut() {
            *latest = Some(answer);
        }
        Ok(outcome?)
    }

    /// `loader_of` is given positions in `keys`.
    async fn read_many<E: Display + Send + 'static, L: Loader<E>>(
        &self,
        keys: &[Arc<ServerKey>],
        loader_of: impl Fn(&[usize]) -> L,
    ) -> Result<Vec<Option<Bytes>>, ReadError<E>> {
        let _dependency = scope::depend_on(self.connection(), keys.iter().map(|key| &key.name))?;
        let deadline = deadline(self.options().wait);
        let mut values: Vec<_> = keys.iter().map(|key| self.local_value(key)).collect();
        let mut pending: Vec<_> = (0..keys.len()).filter(|&at| values[at].is_none()).collect();
        while !pending.is_empty() {
            let ask = |at: usize| (at, self.look_up(&keys[at]));
            let lookups: Vec<_> = pending.drain(..).map(ask).collect();
            let (mut misses, mut leases, mut due, mut refreshes) = (vec![], vec![], vec![], vec![]);
            for (at, lookup) in lookups {
                match lookup.await {
                    Found::Answer(answer) => values[at] = answer.outcome?,
                    Found::Refresh(answer, lease) => {
                        values[at] = answer.outcome?;
                        due.push(at);
                        refreshes.push(lease);
                    }
                    Found::Load(lease) => {
                        misses.push(at);
                        leases.push(lease);
                    }
                    Found::Busy { .. } => pending.push(at),
                }
            }
            if !due.is_empty() {
                self.refresh(refreshes, loader_of(&due));
            }
            // Wait only while holding no lease, or two batches could wait for each other.
            if !misses.is_empty() {
                let answers = self.load(leases, loader_of(&misses), deadline, || ());
                for (at, answer) in misses.into_iter().zip(answers.await?) {
                    values[at] = answer.outcome?;
                }
            } else if let Some(at) = pending.pop() {
                let key = keys[at].clone();
                values[at] = self.read(key, deadline, loader_of(&[at])).await?;
            }
        }
        Ok(values)
    }
}
