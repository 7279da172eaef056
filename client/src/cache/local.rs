//! The in-process (first-level) cache, kept valid by the server's invalidation messages.
//!
//! Each primary gets a connection with `CLIENT TRACKING`. Only values read over it are kept.
//! Everything is dropped when it closes or times out, since invalidations may have been missed.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use bytes::Bytes;
use redis::{Cmd, FromRedisValue, PushInfo, PushKind, Value, cmd};
use tokio::time::{Duration, Instant, sleep};

use super::LocalOptions;
use super::lookup::Reply;
use super::store::Store;
use crate::connection::{Address, Socket, says_primary};
use crate::{Connection, Error, Node, Result, slot, time};

const HEARTBEAT: Duration = Duration::from_millis(500);
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(1);
const RECONNECT_PAUSE: Duration = Duration::from_secs(1);

/// The cached values, and the tracking socket to each primary.
pub struct LocalCache {
    connection: Connection,
    max_age: Duration,
    store: Mutex<Store>,
    /// `None` while a socket is being opened, or has just failed.
    sockets: Mutex<HashMap<Address, Option<Socket>>>,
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

    /// Sends a read over the tracking socket and caches a hit. `None` on any failure: the caller
    /// then uses the ordinary connection, which handles redirections and retries.
    pub async fn read_through(self: &Arc<Self>, key: &Bytes, read: &Cmd) -> Option<Reply> {
        let node = self.connection.primary_of(slot::of(key));
        let socket = self.socket_to(&node)?;
        let (reservation, asked) = (self.store().reserve(key), Instant::now());
        // Only read-only commands are tracked, and a read that may take a lease is not one.
        let mut pipeline = redis::pipe();
        pipeline
            .cmd("EXISTS")
            .arg(&key[..])
            .add_command(read.clone());
        let replies = socket.send_all(&pipeline, node.timeout()).await.ok()?;
        let [tracked, reply] = replies.try_into().ok()?;
        let reply = Reply::from_redis_value(reply.ok()?).ok()?;
        let kept = self.local_entry(&reply, asked).filter(|_| tracked.is_ok());
        let mut store = self.store();
        store.complete(key, reservation, kept.filter(|_| socket.is_open()));
        Some(reply)
    }

    /// The value to cache and its expiry: half of its remaining freshness. Reads thus reach the
    /// server more often near the end, so that one of them is told to refresh it early.
    fn local_entry(
        &self,
        (status, value, fresh_ms): &Reply,
        asked: Instant,
    ) -> Option<(Bytes, Instant)> {
        let value = value.as_ref().filter(|_| status == "hit")?;
        let fresh = u64::try_from(*fresh_ms).map_or(Duration::MAX, Duration::from_millis);
        let until = time::deadline(self.max_age.min(fresh / 2)) - asked.elapsed();
        Some((Bytes::copy_from_slice(value), until))
    }

    fn socket_to(self: &Arc<Self>, node: &Node) -> Option<Socket> {
        let mut sockets = self.sockets.lock().unwrap();
        let socket = sockets.entry(node.address().clone()).or_insert_with(|| {
            tokio::spawn(track(Arc::downgrade(self), node.clone()));
            None
        });
        socket.clone().filter(Socket::is_open)
    }

    fn on_push(&self, push: &PushInfo) {
        match (&push.kind, push.data.first()) {
            (PushKind::Invalidate, Some(Value::Array(keys))) => {
                for key in keys {
                    if let Value::BulkString(key) = key {
                        self.forget(key);
                    }
                }
            }
            // An invalidation without keys is a flush.
            (PushKind::Invalidate | PushKind::Disconnection, _) => self.store().clear(),
            _ => {}
        }
    }

    fn store(&self) -> MutexGuard<'_, Store> {
        self.store.lock().unwrap()
    }
}

/// Opens and monitors one tracking socket. After a failure and a pause, allows a new one.
async fn track(local: Weak<LocalCache>, node: Node) {
    let outcome = match open_tracking(local.clone(), &node).await {
        Ok(socket) => supervise(&local, &node, socket).await,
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

async fn open_tracking(local: Weak<LocalCache>, node: &Node) -> Result<Socket> {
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
    Ok(socket)
}

/// Publishes the socket and sends heartbeats. Returns `Ok` once the cache has been dropped.
async fn supervise(local: &Weak<LocalCache>, node: &Node, socket: Socket) -> Result<()> {
    while let Some(local) = local.upgrade() {
        let published = Some(socket.clone());
        local
            .sockets
            .lock()
            .unwrap()
            .insert(node.address().clone(), published);
        if let Err(error) = check(&local.connection, node, &socket).await {
            socket.mark_broken();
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
