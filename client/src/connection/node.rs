//! One server of a deployment, and the connections to it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use redis::{Cmd, FromRedisValue, Pipeline, PushInfo, Value};

use super::config::{Config, Connector};
use super::socket::Socket;
use super::url::Address;
use crate::task::detached;
use crate::{Error, Result};

/// Idle connections kept for blocking commands.
const MAX_POOLED: usize = 16;

/// One server. Commands sent to it are neither redirected nor retried.
#[derive(Clone)]
pub struct Node(Arc<Inner>);

struct Inner {
    address: Address,
    connector: Arc<Connector>,
    shared: Arc<tokio::sync::Mutex<Option<Socket>>>,
    pool: Mutex<Vec<Socket>>,
}

impl Node {
    pub(super) fn new(address: Address, connector: Arc<Connector>) -> Self {
        Self(Arc::new(Inner {
            address,
            connector,
            shared: Arc::default(),
            pool: Mutex::default(),
        }))
    }

    /// Exactly the server that `config` names. It need not be up yet.
    pub fn standalone(config: &Config) -> Result<Self> {
        match (&config.seeds[..], &config.service) {
            ([only], None) => Ok(Self::new(
                only.clone(),
                Arc::new(config.server_connector()?),
            )),
            _ => Err(Error::Config(format!("{config} is not a single server"))),
        }
    }

    /// Another server of the same deployment, such as a replica, with the same login and TLS.
    pub fn peer(&self, host: &str, port: u16) -> Self {
        Self::new(self.address().peer(host, port), self.0.connector.clone())
    }

    pub(crate) fn address(&self) -> &Address {
        &self.0.address
    }

    /// Runs a command on the connection that all callers share, so it must not block for long.
    pub async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        let socket = self.shared_socket().await?;
        let reply = socket.send(command, self.0.connector.timeout).await?;
        Ok(T::from_redis_value(reply)?)
    }

    pub(crate) async fn send_all(&self, commands: &Pipeline) -> Result<Vec<Result<Value>>> {
        let socket = self.shared_socket().await?;
        socket.send_all(commands, self.0.connector.timeout).await
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.0.connector.timeout
    }

    /// A new connection, whose push messages and end go to `on_push`.
    pub(crate) async fn open_socket(
        &self,
        on_push: impl Fn(PushInfo) + Send + Sync + 'static,
    ) -> Result<Socket> {
        Socket::open(&self.0.connector, self.address(), on_push).await
    }

    /// Runs commands that may block for `wait`, on a connection of their own. Dropping the future
    /// closes that connection, which takes the waiter out of the server's queue.
    pub(super) async fn send_blocking(
        &self,
        commands: &Pipeline,
        wait: Duration,
    ) -> Result<Vec<Result<Value>>> {
        let socket = match self.take_pooled() {
            Some(socket) => socket,
            None => self.open_socket(drop).await?,
        };
        let replies = socket
            .send_all(commands, wait.saturating_add(self.timeout()))
            .await?;
        let mut pool = self.0.pool.lock().unwrap();
        if pool.len() < MAX_POOLED {
            pool.push(socket);
        }
        Ok(replies)
    }

    fn take_pooled(&self) -> Option<Socket> {
        let mut pool = self.0.pool.lock().unwrap();
        pool.retain(Socket::is_open);
        pool.pop()
    }

    async fn shared_socket(&self) -> Result<Socket> {
        let shared = self.0.shared.try_lock().ok().and_then(|s| s.clone());
        match shared.filter(Socket::is_open) {
            Some(socket) => Ok(socket),
            None => Box::pin(self.connect()).await,
        }
    }

    async fn connect(&self) -> Result<Socket> {
        let socket = async {
            let mut shared = self.0.shared.clone().lock_owned().await;
            if let Some(socket) = shared.as_ref().filter(|socket| socket.is_open()) {
                return Ok(socket.clone());
            }
            // Detached, so that a slow handshake completes even if every caller times out.
            let node = self.clone();
            detached(async move { Ok(shared.insert(node.open_socket(drop).await?).clone()) }).await
        };
        // One timeout covers the mutex and the connect, or waits for a dead host would add up.
        let socket = tokio::time::timeout(self.timeout(), socket).await;
        socket.unwrap_or_else(|_| Err(Error::unreachable(self, "timed out")))
    }
}

/// Shows `host:port`.
impl std::fmt::Display for Node {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.address.fmt(f)
    }
}
