//! Requests, their routing by slot, and the policy for redirections and retries.

use redis::{Cmd, Pipeline, Value};
use tokio::time::{Duration, Instant};

use super::node::Node;
use super::topology::Topology;
use crate::{Error, Result, slot, time};

/// A command, with the key that routes it and whether it is safe to send twice.
#[derive(Clone)]
pub struct Request {
    slot: u16,
    command: Cmd,
    repeatable: bool,
}

impl Request {
    /// Any command, to be sent to the primary that serves `key`.
    pub fn new(key: impl AsRef<[u8]>, command: Cmd) -> Self {
        Self {
            slot: slot::of(key.as_ref()),
            command,
            repeatable: false,
        }
    }

    /// A command whose first argument is its key.
    pub fn keyed(name: &str, key: impl AsRef<[u8]>) -> Self {
        // Room for a read with its options, so that adding them reallocates nothing.
        let command = Cmd::with_capacity(12, key.as_ref().len() + 128);
        Self::new(&key, command).arg(name).arg(key.as_ref())
    }

    /// Appends an argument. `None` appends nothing.
    #[must_use]
    pub fn arg(mut self, argument: impl redis::ToRedisArgs) -> Self {
        self.command.arg(argument);
        self
    }

    /// Adds an option word and its value, if there is one.
    #[must_use]
    pub fn option(self, word: &str, value: Option<impl redis::ToRedisArgs>) -> Self {
        match value {
            Some(value) => self.arg(word).arg(value),
            None => self,
        }
    }

    pub(crate) fn command(&self) -> &Cmd {
        &self.command
    }

    /// Marks the command as safe to run twice, so that it is sent again when its reply is lost.
    #[must_use]
    pub fn repeatable(mut self) -> Self {
        self.repeatable = true;
        self
    }
}

/// Where a request goes next.
pub(super) struct Route<'a> {
    request: &'a Request,
    pub node: Node,
    /// The slot is being imported by `node`, which serves it only after `ASKING`.
    asking: bool,
}

impl<'a> Route<'a> {
    pub fn new(request: &'a Request, topology: &Topology) -> Self {
        Self {
            request,
            node: topology.primary_of(request.slot),
            asking: false,
        }
    }

    pub async fn send(&self, wait: Option<Duration>) -> Result<Value> {
        if !self.asking && wait.is_none() {
            return self.node.query(&self.request.command).await;
        }
        let mut pipeline = Pipeline::new();
        self.write(&mut pipeline);
        // Boxed, so that the common case above doesn't pay for moving this state.
        let replies = match wait {
            Some(wait) => Box::pin(self.node.send_blocking(&pipeline, wait)).await,
            None => Box::pin(self.node.send_all(&pipeline)).await,
        };
        self.read(&mut replies?.into_iter())
    }

    pub fn write(&self, pipeline: &mut Pipeline) {
        if self.asking {
            pipeline.cmd("ASKING");
        }
        pipeline.add_command(self.request.command.clone());
    }

    /// Takes the replies to what `write` wrote.
    pub fn read(&self, replies: &mut impl Iterator<Item = Result<Value>>) -> Result<Value> {
        let reply = replies.nth(self.asking.into());
        reply.unwrap_or_else(|| Err(Error::Reply("too few replies".into())))
    }

    pub fn may_retry(&self, error: &Error) -> bool {
        let may_succeed =
            error.is_safe_to_retry() || (self.request.repeatable && error.is_transient());
        // A recovery's margin can last a minute, and only the caller knows how long it may wait.
        may_succeed && error.retry_after().is_none()
    }

    /// Follows `MOVED` or `ASK`. After any other error, uses the refreshed slot map.
    pub fn redirect(&mut self, error: &Error, topology: &Topology) {
        self.asking = error.code() == Some("ASK");
        let target = match error {
            Error::Server { code, message } if code == "ASK" || code == "MOVED" => {
                let target = message.split(' ').nth(1);
                target.and_then(|target| self.node.address().redirected(target))
            }
            _ => None,
        };
        self.node = match target {
            Some(address) => topology.node(&address),
            None => topology.primary_of(self.request.slot),
        };
    }
}

/// Spaces retries. Two redirections are followed at once; all else backs off exponentially.
pub(super) struct Retries {
    retry_for: Duration,
    deadline: Option<Instant>,
    count: u32,
}

impl Retries {
    const AT_ONCE: u32 = 2;

    pub fn new(retry_for: Duration) -> Self {
        Self {
            retry_for,
            deadline: None,
            count: 0,
        }
    }

    /// Backs off and refreshes the topology as these errors require. False once time has run out.
    pub async fn prepare(&mut self, errors: &[&Error], topology: &Topology) -> bool {
        let now = Instant::now();
        let deadline = *self.deadline.get_or_insert(time::deadline(self.retry_for));
        let redirected = |error: &&Error| matches!(error.code(), Some("ASK" | "MOVED"));
        self.count += 1;
        if self.count > Self::AT_ONCE || !errors.iter().all(redirected) {
            let pause = Duration::from_millis(2 << self.count.min(7));
            if now + pause > deadline {
                return false;
            }
            tokio::time::sleep(pause).await;
        }
        if errors.iter().any(|error| error.code() != Some("ASK")) {
            // If the refresh fails, the old map stays and the next attempt reports the outage.
            // Boxed, or every request would carry this state.
            let _ = Box::pin(topology.refresh(now)).await;
        }
        true
    }
}
