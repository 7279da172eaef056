//! Connections to a deployment: one server, a primary watched by Sentinels, or a cluster.
//!
//! The redis crate supplies the sockets, but routing is done here. Its cluster client has no
//! dedicated connections for blocking commands, refuses pipelines that span slots, and resends any
//! command whose reply was lost. Its Sentinel client doesn't follow a failover once connected.

mod config;
mod node;
mod route;
mod socket;
mod topology;
mod url;

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use futures_util::future::join_all;
use redis::{FromRedisValue, Pipeline, Value};
use tokio::time::{Duration, Instant};

use crate::{Error, Result};
pub use config::{Config, Tls};
pub use node::Node;
pub use route::Request;
use route::{Retries, Route};
pub(crate) use socket::Socket;
use topology::Topology;
pub(crate) use topology::says_primary;
pub(crate) use url::Address;

/// Poll, because a demoted primary accepts writes without error until a Sentinel reconfigures it.
const SENTINEL_POLL: Duration = Duration::from_millis(500);

/// Reconnects, follows redirections and failovers, and is cheap to clone and share.
#[derive(Clone)]
pub struct Connection {
    topology: Arc<Topology>,
    retry_for: Duration,
    prefix: Bytes,
}

impl Connection {
    /// Connects to a URL; see [`Config::from_url`].
    pub async fn open(url: &str) -> Result<Self> {
        Self::with_config(&Config::from_url(url)?).await
    }

    /// Connects, and detects whether the server is part of a cluster. Fails at once if none
    /// answers.
    pub async fn with_config(config: &Config) -> Result<Self> {
        let topology = Arc::new(Topology::discover(config).await?);
        if topology.sentinels().is_some() {
            tokio::spawn(follow_sentinels(Arc::downgrade(&topology)));
        }
        Ok(Self {
            topology,
            retry_for: config.retry_for,
            prefix: Bytes::new(),
        })
    }

    /// The same connection, with a prefix before the cache keys, tags, guards, budgets, locks and
    /// sequences that are used through it. A [`Request`] is sent as it is.
    #[must_use]
    pub fn with_prefix(&self, prefix: impl AsRef<[u8]>) -> Self {
        Self {
            prefix: self.prefixed(prefix.as_ref().to_vec()),
            ..self.clone()
        }
    }

    pub(crate) fn prefixed(&self, name: impl Into<Bytes>) -> Bytes {
        match &self.prefix[..] {
            [] => name.into(),
            prefix => [prefix, &name.into()].concat().into(),
        }
    }

    /// Equal for clones, and for no other connection that is open.
    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.topology).addr()
    }

    /// Whether the deployment is a cluster.
    pub fn is_cluster(&self) -> bool {
        self.topology.is_cluster()
    }

    /// The Sentinels of the URL, and their name for the primary.
    pub fn sentinels(&self) -> Option<(&[Node], &str)> {
        self.topology.sentinels()
    }

    /// The primaries as they are now, in order of address.
    pub async fn primaries(&self) -> Result<Vec<Node>> {
        self.topology.refresh(Instant::now()).await?;
        Ok(self.topology.primaries())
    }

    /// The primary last known to serve a slot.
    pub fn primary_of(&self, slot: u16) -> Node {
        self.topology.primary_of(slot)
    }

    /// Runs a command. One that surely didn't run is retried for [`Config::retry_for`]; one whose
    /// reply was lost, only if it is [`Request::repeatable`].
    pub async fn query<T: FromRedisValue>(&self, request: &Request) -> Result<T> {
        Ok(T::from_redis_value(self.send(request, None).await?)?)
    }

    /// As `query`. A command that may block for `wait` gets a socket of its own.
    pub(crate) async fn send(&self, request: &Request, wait: Option<Duration>) -> Result<Value> {
        let mut route = Route::new(request, &self.topology);
        let mut retries = Retries::new(self.retry_for);
        loop {
            let error = match route.send(wait).await {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            if !route.may_retry(&error) || !retries.prepare(&[&error], &self.topology).await {
                return Err(error);
            }
            route.redirect(&error, &self.topology);
        }
    }

    /// Whether a node was a primary at the last refresh of the topology.
    pub(crate) fn is_primary(&self, node: &Node) -> bool {
        self.topology.addresses().contains(node.address())
    }

    /// Runs commands for any keys, as one pipeline to each primary, and gives each one's outcome.
    /// They run in order on their node, except that one which is retried runs after the others.
    pub async fn pipeline(&self, requests: &[Request]) -> Vec<Result<Value>> {
        let route = |request| Route::new(request, &self.topology);
        let mut pending: Vec<_> = requests.iter().map(route).enumerate().collect();
        let mut outcomes = vec![Ok(Value::Nil); requests.len()];
        let mut retries = Retries::new(self.retry_for);
        loop {
            for (index, outcome) in send_by_node(&pending).await {
                outcomes[index] = outcome;
            }
            let error_of = |index: &usize| outcomes[*index].as_ref().err();
            pending.retain(|(index, route)| error_of(index).is_some_and(|e| route.may_retry(e)));
            let errors: Vec<&Error> = pending.iter().filter_map(|(i, _)| error_of(i)).collect();
            if errors.is_empty() || !retries.prepare(&errors, &self.topology).await {
                return outcomes;
            }
            for ((_, route), error) in pending.iter_mut().zip(errors) {
                route.redirect(error, &self.topology);
            }
        }
    }
}

type Numbered<T> = (usize, T);

async fn send_by_node(routes: &[Numbered<Route<'_>>]) -> Vec<Numbered<Result<Value>>> {
    let mut groups = HashMap::<_, Vec<_>>::new();
    for route in routes {
        groups
            .entry(route.1.node.address())
            .or_default()
            .push(route);
    }
    let sends: Vec<_> = groups.values().map(|group| send_to_node(group)).collect();
    join_all(sends).await.into_iter().flatten().collect()
}

async fn send_to_node(routes: &[&Numbered<Route<'_>>]) -> Vec<Numbered<Result<Value>>> {
    let mut pipeline = Pipeline::with_capacity(routes.len());
    routes
        .iter()
        .for_each(|(_, route)| route.write(&mut pipeline));
    let mut replies = routes[0]
        .1
        .node
        .send_all(&pipeline)
        .await
        .map(Vec::into_iter);
    let outcome = |(index, route): &&Numbered<Route>| match &mut replies {
        Ok(replies) => (*index, route.read(replies)),
        Err(error) => (*index, Err(error.clone())),
    };
    routes.iter().map(outcome).collect()
}

async fn follow_sentinels(topology: Weak<Topology>) {
    loop {
        tokio::time::sleep(SENTINEL_POLL).await;
        let Some(topology) = topology.upgrade() else {
            return;
        };
        // While no Sentinel answers, the last known primary stays in use.
        let _ = topology.refresh(Instant::now()).await;
    }
}
