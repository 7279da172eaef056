//! What a read is nested in: a loader, or the transaction of a write.
//!
//! A loader that reads the cache makes its keys depend on the keys that it reads. The process
//! keeps these dependencies in one graph, and refuses a read that would close a cycle, in which
//! every loader would wait for the next.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex};

use bytes::Bytes;

use super::Cache;
use super::invalidation::Notice;
use crate::{Connection, Error, Result};

/// How a nested read must behave.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Normal,
    /// Its loader holds an outage permit. The read must not queue for another, or behind a caller
    /// that does.
    Outage,
    /// It may see uncommitted rows, so it neither reads the cache nor shares what it loads.
    Transaction,
}

/// Keys, each with the id of its connection.
type Keys = Arc<[(usize, Bytes)]>;

/// The notices to send once a transaction is over, each with its cache.
pub type AfterCommit = Arc<Mutex<Vec<(Cache, Notice)>>>;

tokio::task_local! {
    static AFTER_COMMIT: AfterCommit;
    static MODE: Mode;
    /// The keys of the innermost loader.
    static LOADING: Keys;
}

/// For each key being loaded, the reads that its loader is in.
static DEPENDENCIES: Mutex<BTreeMap<(usize, Bytes), Vec<Keys>>> = Mutex::new(BTreeMap::new());

pub fn mode() -> Mode {
    MODE.try_with(Mode::clone).unwrap_or(Mode::Normal)
}

pub fn transaction<F: Future>(after: AfterCommit, body: F) -> impl Future<Output = F::Output> {
    AFTER_COMMIT.scope(after, MODE.scope(Mode::Transaction, body))
}

/// Inside a transaction a notice may come before the commit, so it is sent again after it.
pub fn repeat_after_commit(cache: &Cache, notice: &Notice) {
    let _ = AFTER_COMMIT.try_with(|after| {
        let again = match notice {
            Notice::EndWrite { key, .. } => Notice::Invalidate(key.clone()),
            notice => notice.clone(),
        };
        after.lock().unwrap().push((cache.clone(), again));
    });
}

pub fn loading<F: Future>(keys: Keys, mode: Mode, loader: F) -> impl Future<Output = F::Output> {
    LOADING.scope(keys, MODE.scope(mode, loader))
}

pub fn identify<'a>(connection: &Connection, keys: impl IntoIterator<Item = &'a Bytes>) -> Keys {
    let identify = |key: &Bytes| (connection.id(), key.clone());
    keys.into_iter().map(identify).collect()
}

/// A loader's read in progress. It leaves the graph when dropped.
pub struct Dependency {
    loading: Keys,
    reading: Keys,
}

/// Records a read, if a loader is making it. Fails if the read depends on that loader.
pub fn depend_on<'a>(
    connection: &Connection,
    keys: impl IntoIterator<Item = &'a Bytes>,
) -> Result<Option<Dependency>> {
    let Ok(loading) = LOADING.try_with(Keys::clone) else {
        return Ok(None);
    };
    let reading = identify(connection, keys);
    let mut graph = DEPENDENCIES.lock().unwrap();
    let (mut unvisited, mut reached) = (Vec::from_iter(&*reading), HashSet::new());
    while let Some(key) = unvisited.pop() {
        if reached.insert(key) {
            unvisited.extend(
                graph
                    .get(key)
                    .into_iter()
                    .flatten()
                    .flat_map(|keys| &**keys),
            );
        }
    }
    if let Some((_, own)) = loading.iter().find(|key| reached.contains(key)) {
        return Err(Error::OwnKey(own.escape_ascii().to_string()));
    }
    for key in loading.iter() {
        graph.entry(key.clone()).or_default().push(reading.clone());
    }
    Ok(Some(Dependency { loading, reading }))
}

impl Drop for Dependency {
    fn drop(&mut self) {
        let mut graph = DEPENDENCIES.lock().unwrap();
        for key in self.loading.iter() {
            if let Some(reads) = graph.get_mut(key) {
                reads.retain(|read| !Arc::ptr_eq(read, &self.reading));
                if reads.is_empty() {
                    graph.remove(key);
                }
            }
        }
    }
}
