//! The in-process (first-level) cache, kept valid by the server's invalidation messages.
//!
//! Each primary gets a connection with `CLIENT TRACKING`, which also subscribes to
//! purges. Only values read over it are kept. Everything is dropped when it closes or times out,
//! since messages may have been missed.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use bytes::Bytes;
use redis::{FromRedisValue, PushInfo, PushKind, Value, cmd};
use tokio::time::{Duration, Instant, sleep};

use super::LocalOptions;
use super::store::{Kept, Store};
use crate::connection::{Address, Socket, says_primary};
use crate::{Connection, Error, Node, Result, slot, time};

const PURGES: &str = "cacheguard:purges";
const HEARTBEAT: Duration = Duration::from_millis(500);
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(1);
const RECONNECT_PAUSE: Duration = Duration::from_secs(1);

/// The cached values, and the tracking socket to each primary.
pub struct LocalCache {
    connection: Connection,
    max_age: Duration,
    store: Mutex<Store>,
    /// `None` while a socket is being opened, or has just failed.
    sockets: Mutex<HashMap<Address, Option<Tracker>>>,
}

#[derive(Clone)]
struct Tracker {
    socket: Socket,
    /// False for a user who may not subscribe. Values with tags are then not kept.
    hears_purges: bool,
}

impl LocalCache {
    pub fn new(
        connection: &Connection,
        bounds: &LocalOptions,
        idle: Option<Duration>,
    ) -> Arc<Self> {
        Arc::new(Self {
            connection: connection.clone(),
            // A value that is in use here must not look idle to the server.
            max_age: idle.map_or(bounds.max_age, |idle| bounds.max_age.min(idle / 2)),
            store: Mutex::new(Store::new(bounds.max_bytes)),
            sockets: Mutex::default(),
        })
    }

    pub fn get(&self, key: &[u8]) -> Option<Bytes> {
        self.store().get(key, Instant::now())
    }

    pub fn forget(&self, key: &[u8]) {
        self.store().remove(key);
    }

    /// Reads a key again in the background, over the tracking socket, and keeps a hit. The read
    /// that found it won't do: the server tracks only commands that can't take a lease.
    pub fn fetch(self: &Arc<Self>, key: &Bytes) {
        let node = self.connection.primary_of(slot::of(key));
        let Some(tracker) = self.tracker_of(&node) else {
            return;
        };
        let Some(reservation) = self.store().reserve(key) else {
            return;
        };
        let (local, key) = (self.clone(), key.clone());
        tokio::spawn(async move {
            let kept = local.read(&tracker, &key, node.timeout()).await;
            let mut store = local.store();
            store.complete(&key, reservation, kept.filter(|_| tracker.socket.is_open()));
        });
    }

    /// A value is kept for half of its remaining freshness. Reads thus reach the server more often
    /// near the end, so that one of them is told to refresh it early.
    async fn read(&self, tracker: &Tracker, key: &[u8], timeout: Duration) -> Option<Kept> {
        let (mut get, asked) = (cmd("CACHE.GET"), Instant::now());
        let reply = tracker.socket.send(get.arg(key).arg("WITHTAGS"), timeout);
        let (status, value, fresh_ms, tags): (String, Vec<u8>, i64, Vec<Value>) =
            FromRedisValue::from_redis_value(reply.await.ok()?).ok()?;
        let fresh = u64::try_from(fresh_ms).map_or(Duration::MAX, Duration::from_millis);
        (status == "hit" && (tracker.hears_purges || tags.is_empty())).then_some(Kept {
            value: value.into(),
            until: time::deadline(self.max_age.min(fresh / 2)) - asked.elapsed(),
            tags: tags.iter().map(tag_hash).collect::<Option<_>>()?,
        })
    }

    /// Returns once the purges that this node has published are applied here: a reply comes after
    /// all the messages before it. If the node can't be heard, drops everything.
    pub async fn catch_up(self: &Arc<Self>, node: &Node) {
        if let Some(tracker) = self.tracker_of(node).filter(|tracker| tracker.hears_purges)
            && (tracker.socket.send(&cmd("HELLO"), HEARTBEAT_TIMEOUT).await).is_ok()
        {
            return;
        }
        self.store().clear();
    }

    fn tracker_of(self: &Arc<Self>, node: &Node) -> Option<Tracker> {
        let mut sockets = self.sockets.lock().unwrap();
        let tracker = sockets.entry(node.address().clone()).or_insert_with(|| {
            tokio::spawn(track(Arc::downgrade(self), node.clone()));
            None
        });
        tracker.clone().filter(|tracker| tracker.socket.is_open())
    }

    fn on_push(&self, push: &PushInfo) {
        match (&push.kind, &push.data[..]) {
            (PushKind::Invalidate, [Value::Array(keys)]) => {
                for key in keys {
                    if let Value::BulkString(key) = key {
                        self.forget(key);
                    }
                }
            }
            (PushKind::Message, [_, tag]) => match tag_hash(tag) {
                Some(tag) => self.store().purge(tag),
                None => self.store().clear(),
            },
            // An invalidation without keys is a flush.
            (PushKind::Invalidate | PushKind::Disconnection, _) => self.store().clear(),
            _ => {}
        }
    }

    fn store(&self) -> MutexGuard<'_, Store> {
        self.store.lock().unwrap()
    }
}

fn tag_hash(hex: &Value) -> Option<u64> {
    u64::from_str_radix(&String::from_redis_value_ref(hex).ok()?, 16).ok()
}

/// Opens and monitors one tracking socket. After a failure and a pause, allows a new one.
async fn track(local: Weak<LocalCache>, node: Node) {
    let outcome = match open_tracking(local.clone(), &node).await {
        Ok(tracker) => supervise(&local, &node, tracker).await,
        Err(error) => Err(error),
    };
    if let Err(error) = outcome {
        log::warn!("the first-level cache is off for {node}: {error}");
    }
    sleep(RECONNECT_PAUSE).await;
    if let Some(local) = local.upgrade() {
        local.sockets.lock().unwrap().remove(node.address());
    }
}

async fn open_tracking(local: Weak<LocalCache>, node: &Node) -> Result<Tracker> {
    let on_push = move |push| {
        local
            .upgrade()
            .iter()
            .for_each(|local| local.on_push(&push))
    };
    let socket = node.open_socket(on_push).await?;
    socket
        .send(cmd("CLIENT").arg("TRACKING").arg("ON"), node.timeout())
        .await?;
    let mut subscribe = cmd("SUBSCRIBE");
    let hears_purges = match socket.send(subscribe.arg(PURGES), node.timeout()).await {
        Err(error @ Error::Server { .. }) => {
            log::warn!("the first-level cache keeps no tagged values from {node}: {error}");
            false
        }
        reply => reply.map(|_| true)?,
    };
    Ok(Tracker {
        socket,
        hears_purges,
    })
}

/// Publishes the socket and sends heartbeats. Returns `Ok` once the cache has been dropped.
async fn supervise(local: &Weak<LocalCache>, node: &Node, tracker: Tracker) -> Result<()> {
    while let Some(local) = local.upgrade() {
        let published = Some(tracker.clone());
        local
            .sockets
            .lock()
            .unwrap()
            .insert(node.address().clone(), published);
        if let Err(error) = check(&local.connection, node, &tracker.socket).await {
            tracker.socket.mark_broken();
            local.store().clear();
            return Err(error);
        }
        drop(local);
        sleep(HEARTBEAT).await;
    }
    Ok(())
}

async fn check(connection: &Connection, node: &Node, socket: &Socket) -> Result<()> {
    // Unlike PING, HELLO needs no permission.
    let hello = socket.send(&cmd("HELLO"), HEARTBEAT_TIMEOUT).await?;
    // Behind one address, only the role shows that this socket has stayed with an old primary.
    let is_primary = says_primary(&hello)? && connection.is_primary(node);
    match (socket.is_open(), is_primary) {
        (true, true) => Ok(()),
        (false, _) => Err(Error::no_reply(node, "a read timed out")),
        (_, false) => Err(Error::unreachable(node, "it is no longer a primary")),
    }
}
