//! One server of a deployment, and the connections to it.

use std::sync::Arc;

use redis::{Cmd, FromRedisValue, Pipeline, Value};

use super::config::Dialer;
use super::link::Link;
use super::url::Address;
use crate::{Error, Result};

/// One server. Commands sent to it are neither redirected nor retried.
#[derive(Clone)]
pub struct Node(Arc<Inner>);

struct Inner {
    address: Address,
    dialer: Arc<Dialer>,
    shared: tokio::sync::Mutex<Option<Link>>,
}

impl Node {
    pub(super) fn new(address: Address, dialer: Arc<Dialer>) -> Self {
        Self(Arc::new(Inner {
            address,
            dialer,
            shared: Default::default(),
        }))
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

    async fn shared_link(&self) -> Result<Link> {
        let link = async {
            let mut shared = self.0.shared.lock().await;
            if let Some(link) = shared.as_ref().filter(|link| link.is_open()) {
                return Ok(link.clone());
            }
            let link = Link::open(&self.0.dialer, self.address(), drop).await?;
            Ok(shared.insert(link).clone())
        };
        // One limit over the queue and the attempt, or callers' waits for a dead host would add up.
        let link = tokio::time::timeout(self.0.dialer.timeout, link).await;
        link.unwrap_or_else(|_| Err(Error::unreachable(self, "timed out")))
    }
}

/// Shows `host:port`.
impl std::fmt::Display for Node {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.address.fmt(f)
    }
}
