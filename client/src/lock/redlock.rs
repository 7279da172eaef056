//! Redlock: a lock that is held on a majority of independent servers.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream::FuturesUnordered};
use redis::Pipeline;
use tokio::time::{Duration, Instant, sleep, timeout};

use super::claim::{Claim, Servers, read_attempt};
use super::{LockGuard, LockMode, LockOptions};
use crate::time::{deadline, left_until};
use crate::{Config, Error, Node, Request, Result};

/// Random, so that clients who split the vote don't collide again.
const RETRY_PAUSE_MS: std::ops::Range<u64> = 10..100;

/// Servers that don't replicate each other, usually three or five.
#[derive(Clone)]
pub struct Redlock {
    nodes: Arc<[Node]>,
    node_timeout: Duration,
}

impl Redlock {
    /// Returns once a majority answers. The others are connected to when they come up.
    pub async fn connect(servers: &[Config]) -> Result<Self> {
        let nodes: Arc<[_]> = servers
            .iter()
            .map(Node::standalone)
            .collect::<Result<_>>()?;
        let mut seen = HashSet::new();
        if let Some(node) = nodes.iter().find(|node| !seen.insert(node.address())) {
            return Err(Error::Config(format!("{node} is listed twice")));
        }
        if nodes.is_empty() {
            return Err(Error::Config("a Redlock needs servers".into()));
        }
        let redlock = Self {
            nodes,
            node_timeout: Duration::from_millis(200),
        };
        redlock.connect_majority().await?;
        Ok(redlock)
    }

    /// How long each server has to answer: 200 ms by default. Keep it far below the ttl.
    #[must_use]
    pub fn with_node_timeout(mut self, node_timeout: Duration) -> Self {
        self.node_timeout = node_timeout;
        self
    }

    /// Takes a lock, or gives `None` if [`LockOptions::wait`] runs out. Waiters poll, in no order.
    /// A server in quarantine counts as one that did not answer.
    pub async fn lock(
        &self,
        key: impl AsRef<[u8]>,
        options: &LockOptions,
    ) -> Result<Option<LockGuard>> {
        options.check()?;
        if let LockMode::Permits(_) = options.mode {
            // Holders of different majorities could outnumber the permits.
            return Err(Error::Config("a Redlock cannot count permits".into()));
        }
        let options = LockOptions {
            quarantine: options.quarantine.or(Some(options.ttl)),
            ..options.clone()
        };
        let deadline = deadline(options.wait);
        loop {
            let outcome = self.try_lock(key.as_ref(), &options).await;
            let may_change = outcome
                .as_ref()
                .map_or_else(Error::is_transient, Option::is_none);
            if !may_change || left_until(deadline).is_zero() {
                return outcome;
            }
            let pause = Duration::from_millis(rand::random_range(RETRY_PAUSE_MS));
            sleep(pause.min(left_until(deadline))).await;
        }
    }

    /// Each try has its own owner, so that a late release can't undo the next try's grant.
    async fn try_lock(&self, key: &[u8], options: &LockOptions) -> Result<Option<LockGuard>> {
        let claim = Claim::new(Servers::Majority(self.clone()), key, options.ttl);
        let valid_until = claim.valid_until(Instant::now());
        let mut attempt = Pipeline::new();
        for request in claim.attempt(options) {
            attempt.add_command(request.command().clone());
        }
        let attempt = &attempt;
        let vote = |node: Node| async move { read_attempt(&node.send_all(attempt).await?) };
        let votes = self.ask_all(vote).await;
        let tokens: Vec<u64> = votes.iter().flatten().flatten().copied().collect();
        if let Some(&token) = tokens.iter().max()
            && tokens.len() >= self.majority()
            && Instant::now() < valid_until
        {
            return Ok(Some(LockGuard::new(claim, token, valid_until)));
        }
        // Release on the servers that timed out too: they may have granted it. If the release
        // fails, the lock expires.
        let _ = claim.release().await;
        self.require_majority(&votes).map(|()| None)
    }

    /// True if a majority says yes, false if a majority can no longer say yes, else an error.
    pub(super) async fn confirm(&self, request: &Request) -> Result<bool> {
        let vote = |node: Node| async move { node.query::<bool>(request.command()).await };
        let votes = self.ask_all(vote).await;
        let count = |answer| {
            votes
                .iter()
                .flatten()
                .filter(|&&vote| vote == answer)
                .count()
        };
        let silent = votes.iter().find_map(|vote| vote.as_ref().err());
        match silent {
            Some(cause)
                if count(true) < self.majority()
                    && self.nodes.len() - count(false) >= self.majority() =>
            {
                Err(self.no_majority(count(true), cause))
            }
            _ => Ok(count(true) >= self.majority()),
        }
    }

    /// Sends to every server. A timeout leaves the connection open, so that a later release is
    /// ordered after a slow grant.
    async fn ask_all<T, F>(&self, ask: impl Fn(Node) -> F) -> Vec<Result<T>>
    where
        F: Future<Output = Result<T>>,
    {
        let mut votes = Vec::new();
        for node in self.nodes.iter() {
            let vote = timeout(self.node_timeout, ask(node.clone()));
            votes.push(async move {
                let timed_out = |_| Err(Error::no_reply(node, "timed out"));
                vote.await.unwrap_or_else(timed_out)
            });
        }
        join_all(votes).await
    }

    async fn connect_majority(&self) -> Result<()> {
        let hello = redis::cmd("HELLO");
        let mut hellos = FuturesUnordered::new();
        for node in self.nodes.iter() {
            hellos.push(node.query::<()>(&hello));
        }
        let mut votes = Vec::new();
        while votes.iter().flatten().count() < self.majority()
            && let Some(vote) = hellos.next().await
        {
            votes.push(vote);
        }
        self.require_majority(&votes)
    }

    fn require_majority<T>(&self, votes: &[Result<T>]) -> Result<()> {
        let answered = votes.iter().flatten().count();
        let faults = votes.iter().filter_map(|vote| vote.as_ref().err());
        match faults.min_by_key(|fault| fault.is_transient()) {
            Some(cause) if answered < self.majority() => Err(self.no_majority(answered, cause)),
            _ => Ok(()),
        }
    }

    fn no_majority(&self, agreed: usize, cause: &Error) -> Error {
        Error::NoMajority {
            agreed,
            servers: self.nodes.len(),
            cause: Box::new(cause.clone()),
        }
    }

    fn majority(&self) -> usize {
        self.nodes.len() / 2 + 1
    }
}
