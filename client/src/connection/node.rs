//! One server of a deployment, and the connections to it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use redis::{Cmd, FromRedisValue, Pipeline, PushInfo, Value};

use super::config::{Config, Dialer};
use super::link::Link;
use super::url::Address;
use crate::task::detached;
use crate::{Error, Result};

/// Idle connections kept for blocking commands.
const MAX_SPARES: usize = 16;

/// One server. Commands sent to it are neither redirected nor retried.
#[derive(Clone)]
pub struct Node(Arc<Inner>);

struct Inner {
    address: Address,
    dialer: Arc<Dialer>,
    shared: Arc<tokio::sync::Mutex<Option<Link>>>,
    spares: Mutex<Vec<Link>>,
}

impl Node {
    pub(super) fn new(address: Address, dialer: Arc<Dialer>) -> Self {
        Self(Arc::new(Inner {
            address,
            dialer,
            shared: Arc::default(),
            spares: Mutex::default(),
        }))
    }

    /// Exactly the server that `config` names. It need not be up yet.
    pub(crate) fn standalone(config: &Config) -> Result<Self> {
        match (&config.seeds[..], &config.service) {
            ([only], None) => Ok(Self::new(only.clone(), Arc::new(config.server_dialer()?))),
            _ => Err(Error::Config(format!("{config} is not a single server"))),
        }
    }

    pub(crate) fn address(&self) -> &Address {
        &self.0.address
    }

    /// Runs a command on the connection that all callers share, so it must not block for long.
    pub async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        let link = self.shared_link().await?;
        let reply = link.send(command, self.0.dialer.timeout).await?;
        Ok(T::from_redis_value(reply)?)
    }

    pub(super) async fn send_all(&self, commands: &Pipeline) -> Result<Vec<Result<Value>>> {
        let link = self.shared_link().await?;
        link.send_all(commands, self.0.dialer.timeout).await
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.0.dialer.timeout
    }

    /// A new connection, whose push messages and end go to `on_push`.
    pub(crate) async fn open_link(
        &self,
        on_push: impl Fn(PushInfo) + Send + Sync + 'static,
    ) -> Result<Link> {
        Link::open(&self.0.dialer, self.address(), on_push).await
    }

    /// Runs commands that may block for `wait`, on a connection of their own. Dropping the future
    /// closes that connection, which takes the waiter out of the server's queue.
    pub(super) async fn send_blocking(
        &self,
        commands: &Pipeline,
        wait: Duration,
    ) -> Result<(Vec<Result<Value>>, Loan)> {
        let link = match self.take_spare() {
            Some(link) => link,
            None => self.open_link(drop).await?,
        };
        let replies = link
            .send_all(commands, wait.saturating_add(self.timeout()))
            .await?;
        let node = self.clone();
        Ok((replies, Loan { node, link }))
    }

    fn take_spare(&self) -> Option<Link> {
        let mut spares = self.0.spares.lock().unwrap();
        spares.retain(Link::is_open);
        spares.pop()
    }

    async fn shared_link(&self) -> Result<Link> {
        let link = async {
            let mut shared = self.0.shared.clone().lock_owned().await;
            if let Some(link) = shared.as_ref().filter(|link| link.is_open()) {
                return Ok(link.clone());
            }
            // Callers with a short time limit would otherwise never see a slow handshake through.
            let node = self.clone();
            detached(async move { Ok(shared.insert(node.open_link(drop).await?).clone()) }).await
        };
        // One limit over the queue and the attempt, or callers' waits for a dead host would add up.
        let link = tokio::time::timeout(self.timeout(), link).await;
        link.unwrap_or_else(|_| Err(Error::unreachable(self, "timed out")))
    }
}

/// Keeps a connection from other waiters: the server won't park one that holds a live lease.
pub(crate) struct Loan {
    node: Node,
    link: Link,
}

impl Drop for Loan {
    fn drop(&mut self) {
        let mut spares = self.node.0.spares.lock().unwrap();
        if spares.len() < MAX_SPARES {
            spares.push(self.link.clone());
        }
    }
}

/// Shows `host:port`.
impl std::fmt::Display for Node {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.address.fmt(f)
    }
}
