//! A fake database, and helpers that wait without blocking the runtime.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cacheguard_client::{Bytes, Cache, CacheOptions, Config, Connection, LockOptions, ReadError};
use testkit::{PATIENCE, Server, eventually};
use tokio::sync::watch;
use tokio::task::JoinHandle;

/// Runs a test on a thread that may block while the client's tasks go on.
pub fn run<T>(test: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build();
    let bounded = async { tokio::time::timeout(3 * PATIENCE, test).await };
    runtime.unwrap().block_on(bounded).expect("the test hangs")
}

pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// With time limits that a busy machine doesn't reach.
pub fn patient(url: &str) -> Config {
    let mut config = Config::from_url(url).unwrap();
    (config.timeout, config.retry_for) = (PATIENCE, PATIENCE);
    config
}

pub async fn connect(url: &str) -> Connection {
    Connection::with_config(&patient(url)).await.unwrap()
}

/// Nothing runs out in these, so whatever ends a lease or a wait is the client's doing.
pub fn unhurried() -> CacheOptions {
    CacheOptions {
        lease: 100 * PATIENCE,
        write_mark: 100 * PATIENCE,
        wait: PATIENCE,
        ..CacheOptions::default()
    }
}

pub fn lasting_lock() -> LockOptions {
    LockOptions {
        ttl: 100 * PATIENCE,
        ..LockOptions::default()
    }
}

/// A cache on a connection of its own, as another process would have.
pub async fn cache(url: &str, options: CacheOptions) -> Cache {
    Cache::new(&connect(url).await, options)
}

/// A server that has been through a recovery, with a margin that outlasts the test.
pub fn just_promoted() -> Server {
    let (primary, replica) = (
        Server::start(),
        Server::with("--cacheguard.recovery-margin-ms 3600000"),
    );
    primary.client().ok("LOCK.ACQUIRE other owner 600000");
    replica.replica_of(&primary);
    replica.client().ok("REPLICAOF NO ONE");
    replica
}

/// How often the server has run a command.
pub fn calls(server: &Server, command: &str) -> u64 {
    let stats = server.client().info("commandstats");
    let name = format!("cmdstat_{command}");
    let line = stats
        .0
        .iter()
        .find(|(key, _)| key.eq_ignore_ascii_case(&name));
    line.map_or(0, |(_, line)| {
        line.split(['=', ',']).nth(1).unwrap().parse().unwrap()
    })
}

pub async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let waiting = async {
        while !condition().await {
            tokio::time::sleep(ms(10)).await;
        }
    };
    tokio::time::timeout(PATIENCE, waiting).await.expect(what);
}

pub type Loaded = Result<Option<String>, String>;
pub type Read = Result<Option<Bytes>, ReadError<String>>;

/// One row, under every key. A load reads it at once and then waits while the database is stalled.
#[derive(Clone)]
pub struct Database {
    row: Arc<Mutex<Loaded>>,
    loads: Arc<AtomicUsize>,
    stalled: watch::Sender<bool>,
}

impl Database {
    pub fn with(value: &str) -> Self {
        Self {
            row: Arc::new(Mutex::new(Ok(Some(value.into())))),
            loads: Arc::default(),
            stalled: watch::Sender::new(false),
        }
    }

    pub fn stalled_with(value: &str) -> Self {
        let database = Self::with(value);
        database.stall(true);
        database
    }

    pub fn set(&self, value: &str) {
        self.answer(Ok(Some(value.into())));
    }

    pub fn answer(&self, row: Loaded) {
        *self.row.lock().unwrap() = row;
    }

    pub fn stall(&self, stalled: bool) {
        self.stalled.send_replace(stalled);
    }

    pub fn loads(&self) -> usize {
        self.loads.load(SeqCst)
    }

    pub fn await_loads(&self, count: usize) {
        eventually("the loads begin", || self.loads() == count);
    }

    pub async fn load(self) -> Loaded {
        let row = self.row.lock().unwrap().clone();
        self.loads.fetch_add(1, SeqCst);
        self.stalled
            .subscribe()
            .wait_for(|stalled| !stalled)
            .await
            .unwrap();
        row
    }

    pub fn read(&self, cache: &Cache, key: &str) -> impl Future<Output = Read> + use<> {
        let (database, cache, key) = (self.clone(), cache.clone(), key.to_owned());
        async move { cache.get_or_load(key, || database.load()).await }
    }

    pub async fn value(&self, cache: &Cache, key: &str) -> Bytes {
        self.read(cache, key).await.unwrap().unwrap()
    }

    /// A read that has made its call by the time this returns, and goes on by itself.
    pub async fn start_read(&self, cache: &Cache, key: &str) -> JoinHandle<Read> {
        let mut read = Box::pin(self.read(cache, key));
        let first = std::future::poll_fn(|context| read.as_mut().poll(context).into()).await;
        match first {
            std::task::Poll::Ready(done) => tokio::spawn(async { done }),
            std::task::Poll::Pending => tokio::spawn(read),
        }
    }
}

pub async fn value_of(read: JoinHandle<Read>) -> Bytes {
    read.await.unwrap().unwrap().unwrap()
}
