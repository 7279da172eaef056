//! The options of a cache, and the row that a loader returns.

use std::time::{Duration, SystemTime};

use bytes::Bytes;

/// How a [`Cache`](crate::Cache) reads and stores. Those that are `None` use the server's defaults.
#[derive(Clone, Debug)]
pub struct CacheOptions {
    /// How long a value stays fresh.
    pub lifetime: Option<Duration>,
    /// How long after that it is served while one reader reloads it.
    pub stale: Option<Duration>,
    /// Expires a value once nobody has read it for this long.
    pub idle: Option<Duration>,
    /// The `JITTER` of each fill: varies lifetimes so that keys don't expire together.
    pub jitter_percent: Option<u8>,
    /// How long "no such row" is remembered.
    pub absent: Option<Duration>,
    /// Tags every entry. [`Key::tag`](crate::Key::tag) and [`Row::tags`] add more, up to 64 in all.
    pub tags: Vec<String>,
    /// Treat a stale value as missing.
    pub no_stale: bool,
    /// Reload in the background once less than this is left of a value's freshness.
    pub min_fresh: Option<Duration>,
    /// Called before each read. What that read loads expires by the returned time, such as
    /// midnight.
    pub not_after: Option<fn() -> SystemTime>,
    /// At most this many loads at once under this name, on each server.
    pub budget: Option<(String, u32)>,
    /// How long a dead loader blocks other readers. Renewed every third of it. 3 s by default.
    pub lease: Duration,
    /// When renewal stops, so that a hung loader lets another try. 60 s by default.
    pub max_load: Duration,
    /// After a loader's error, nobody loads the key for this long. A failed refresh always backs
    /// off, for 1 s by default.
    pub backoff: Option<Duration>,
    /// How long a read waits for someone else's load or write. 10 s by default.
    pub wait: Duration,
    /// How many loaders may run at once while Redis is down or full. 4 by default; with 0, reads
    /// fail instead.
    pub outage_loads: u16,
    /// How long a dead writer blocks readers. Renewed every third of it. 10 s by default.
    pub write_mark: Duration,
    /// The lag of the database's replicas. A value loaded within this window after a write expires
    /// when the window ends.
    pub settle: Option<Duration>,
    /// Also keep values in this process.
    pub local: Option<LocalOptions>,
}

impl Default for CacheOptions {
    fn default() -> Self {
        Self {
            lifetime: None,
            stale: None,
            idle: None,
            jitter_percent: None,
            absent: None,
            tags: Vec::new(),
            no_stale: false,
            min_fresh: None,
            not_after: None,
            budget: None,
            lease: Duration::from_secs(3),
            max_load: Duration::from_secs(60),
            backoff: None,
            wait: Duration::from_secs(10),
            outage_loads: 4,
            write_mark: Duration::from_secs(10),
            settle: None,
            local: None,
        }
    }
}

/// The limits of the in-process cache. The least recently used values are evicted first.
#[derive(Clone, Debug)]
pub struct LocalOptions {
    /// Keys, values and an allowance for each entry. 64 MiB by default.
    pub max_bytes: usize,
    /// The longest a value is used without asking the server. 10 s by default.
    pub max_age: Duration,
}

impl Default for LocalOptions {
    fn default() -> Self {
        Self {
            max_bytes: 64 << 20,
            max_age: Duration::from_secs(10),
        }
    }
}

/// What a loader found. Strings and bytes convert to it.
#[derive(Clone, Debug, Default)]
pub struct Row {
    /// The bytes to cache.
    pub value: Bytes,
    /// Replaces [`CacheOptions::lifetime`].
    pub lifetime: Option<Duration>,
    /// The row's version in the database. The entry refuses one older than it has seen.
    pub version: Option<u64>,
    /// Tags that follow from the row, such as its category.
    pub tags: Vec<String>,
}

impl<T: Into<Bytes>> From<T> for Row {
    fn from(value: T) -> Self {
        Self {
            value: value.into(),
            ..Self::default()
        }
    }
}
