//! One socket to one server.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, Pipeline, PushInfo, PushKind, Value};

use super::config::Connector;
use super::url::Address;
use crate::{Error, Result};

/// A multiplexed connection that remembers whether it has failed. Clones share it, and it closes
/// with the last of them.
#[derive(Clone)]
pub(crate) struct Socket {
    connection: MultiplexedConnection,
    address: Arc<Address>,
    broken: Arc<AtomicBool>,
}

impl Socket {
    /// `on_push` sees the server's push messages, and the end of the connection.
    pub(super) async fn open(
        connector: &Connector,
        address: &Address,
        on_push: impl Fn(PushInfo) + Send + Sync + 'static,
    ) -> Result<Self> {
        let client = connector.client(address);
        let client = client.map_err(|why| Error::Config(format!("bad TLS settings: {why}")))?;
        let broken = Arc::new(AtomicBool::new(false));
        let flag = broken.clone();
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(connector.timeout))
            .set_response_timeout(None)
            .set_push_sender(move |push: PushInfo| {
                flag.fetch_or(push.kind == PushKind::Disconnection, Ordering::Relaxed);
                on_push(push);
                Ok::<(), ()>(())
            });
        let connection = client.get_multiplexed_async_connection_with_config(&config);
        Ok(Self {
            connection: connection
                .await
                .map_err(|error| Error::while_connecting(address, error))?,
            address: Arc::new(address.clone()),
            broken,
        })
    }

    pub fn is_open(&self) -> bool {
        !self.broken.load(Ordering::Relaxed)
    }

    /// Makes `is_open` false for every clone.
    pub fn mark_broken(&self) {
        self.broken.store(true, Ordering::Relaxed);
    }

    pub async fn send(&self, command: &Cmd, timeout: Duration) -> Result<Value> {
        let mut connection = self.connection.clone();
        let reply = self.within(timeout, connection.send_packed_command(command));
        self.interpret(reply.await?)
    }

    /// One outcome for each command of a pipeline that is not empty.
    pub async fn send_all(
        &self,
        commands: &Pipeline,
        timeout: Duration,
    ) -> Result<Vec<Result<Value>>> {
        let mut connection = self.connection.clone();
        let replies = connection.send_packed_commands(commands, 0, commands.len());
        let replies = self.within(timeout, replies).await?;
        Ok(replies.into_iter().map(|r| self.interpret(r)).collect())
    }

    /// A timeout marks the socket broken too: the peer may be gone without having closed it.
    async fn within<T>(
        &self,
        timeout: Duration,
        reply: impl Future<Output = redis::RedisResult<T>>,
    ) -> Result<T> {
        let reason = match tokio::time::timeout(timeout, reply).await {
            Ok(Ok(reply)) => return Ok(reply),
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("timed out after {timeout:?}"),
        };
        self.mark_broken();
        Err(Error::no_reply(&self.address, reason))
    }

    fn interpret(&self, reply: Value) -> Result<Value> {
        let Value::ServerError(error) = reply else {
            return Ok(reply);
        };
        // The address may lead to a new primary by now, while this socket stays with the old one.
        if matches!(error.code(), "READONLY" | "MASTERDOWN") {
            self.mark_broken();
        }
        let message = error.details().unwrap_or_default();
        let unknown = message.strip_prefix("unknown command '");
        let families = ["CACHE.", "GUARD.", "LOCK.", "SEQ."];
        if unknown.is_some_and(|name| families.iter().any(|family| name.starts_with(family))) {
            let address = self.address.to_string();
            return Err(Error::NoModule { address });
        }
        Err(Error::Server {
            code: error.code().into(),
            message: message.into(),
        })
    }
}
