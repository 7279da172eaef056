//! `cacheguard status --listen`: decides when each figure is read.
//!
//! A scrape reads the primaries' counters. Finding and inspecting guards can take long, so that
//! runs in the background, and rests in proportion to what it cost.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context;
use cacheguard_client::{Config, Connection, Node};
use futures_util::future::join_all;
use tokio::net::TcpListener;
use tokio::sync::OnceCell;
use tokio::time::{Duration, Instant, sleep, timeout};

use super::guards::{self, Guard, Health};
use super::http::{self, Page};
use super::metrics::Metrics;
use super::primary::Figures;
use super::text::printable;
use crate::options::Options;

const SHORTEST_REST: Duration = Duration::from_secs(1);
const REST_PER_INSPECTION: u32 = 20;
const LONGEST_REST_AFTER_INSPECTION: Duration = Duration::from_secs(30);
const REST_PER_SCAN: u32 = 100;
const SHORTEST_REST_AFTER_SCAN: Duration = Duration::from_secs(10);
/// After this a scrape goes on with the primaries that it knows, to answer within its deadline.
const TOPOLOGY_WAIT: Duration = Duration::from_secs(1);

struct Exporter<'a> {
    options: &'a Options,
    config: Config,
    connection: OnceCell<Connection>,
    primaries: RefCell<Vec<Node>>,
    guards: RefCell<Vec<Guard>>,
    /// By label. `None` for a guard that could not be inspected.
    health: RefCell<BTreeMap<String, Option<Health>>>,
    /// The last error of each thing that is failing.
    faults: RefCell<HashMap<String, String>>,
}

/// Serves until it is stopped, whether or not Redis is up. With no `named` guards, it scans.
pub async fn run(
    address: SocketAddr,
    named: Vec<Guard>,
    options: &Options,
) -> anyhow::Result<ExitCode> {
    let mut config = options.config()?;
    // An outage is a figure to report, not something to wait out.
    config.retry_for = Duration::ZERO;
    let listener = TcpListener::bind(address).await;
    let listener = listener.with_context(|| format!("cannot listen on {address}"))?;
    options.notice(format!("serving http://{}/metrics", listener.local_addr()?));
    let scans = named.is_empty();
    let exporter = Exporter {
        options,
        config,
        connection: OnceCell::new(),
        primaries: RefCell::default(),
        guards: named.into(),
        health: RefCell::default(),
        faults: RefCell::default(),
    };
    let page = Arc::<Page>::default();
    tokio::select! {
        Ok(()) = crate::stop::requested() => Ok(ExitCode::SUCCESS),
        never = http::serve(listener, page.clone()) => match never {},
        never = exporter.answer_scrapes(&page) => match never {},
        never = exporter.inspect_guards() => match never {},
        never = exporter.discover_guards(), if scans => match never {},
    }
}

impl Exporter<'_> {
    async fn answer_scrapes(&self, page: &Page) -> Infallible {
        loop {
            page.wanted.notified().await;
            let metrics = Metrics {
                nodes: self.read_primaries().await,
                guards: self.health.borrow().clone(),
            };
            page.text.send_replace(metrics.render().into());
            sleep(SHORTEST_REST).await;
        }
    }

    async fn read_primaries(&self) -> Vec<(String, Option<Figures>)> {
        let Some(connection) = self.connection().await else {
            return vec![(self.config.to_string(), None)];
        };
        if let Ok(Ok(primaries)) = timeout(TOPOLOGY_WAIT, connection.primaries()).await {
            self.primaries.replace(primaries);
        }
        let primaries = self.primaries.borrow().clone();
        let read = async |node: &Node| {
            let figures = self.in_time(Figures::read(node)).await;
            (
                node.to_string(),
                self.note(&format!("read {node}"), figures),
            )
        };
        join_all(primaries.iter().map(read)).await
    }

    async fn inspect_guards(&self) -> Infallible {
        loop {
            let connection = self.connection().await;
            let (start, guards) = (Instant::now(), self.guards.borrow().clone());
            let mut all = BTreeMap::new();
            for guard in guards {
                let label = printable(&guard.key);
                let health = match connection {
                    Some(connection) => {
                        let health = guard.inspect(connection).await;
                        self.note(&format!("report the guard {label}"), health)
                    }
                    None => None,
                };
                all.insert(label, health);
            }
            self.health.replace(all);
            let rest = start.elapsed() * REST_PER_INSPECTION;
            sleep(rest.clamp(SHORTEST_REST, LONGEST_REST_AFTER_INSPECTION)).await;
        }
    }

    async fn discover_guards(&self) -> Infallible {
        loop {
            let connection = self.connection().await;
            let start = Instant::now();
            if let Some(connection) = connection {
                let found = async { guards::discover(&connection.primaries().await?).await };
                if let Some(guards) = self.note("scan for guards", found.await) {
                    self.guards.replace(guards);
                }
            }
            sleep(SHORTEST_REST_AFTER_SCAN.max(start.elapsed() * REST_PER_SCAN)).await;
        }
    }

    /// `None` until a server has answered once. From then on it reconnects by itself.
    async fn connection(&self) -> Option<&Connection> {
        let connect = async || {
            let connection = Connection::with_config(&self.config).await?;
            self.primaries.replace(connection.primaries().await?);
            Ok(connection)
        };
        let connection = self.connection.get_or_try_init(connect);
        self.note("connect", self.in_time(connection).await)
    }

    /// One `--timeout` for several steps, so that a hung server can't make a scrape time out.
    async fn in_time<T>(
        &self,
        steps: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<T> {
        let outcome = timeout(self.config.timeout, steps).await;
        outcome.ok().context("timed out")?
    }

    /// Logs an error, unless the last attempt ended in the same one.
    fn note<T>(&self, attempt: &str, outcome: anyhow::Result<T>) -> Option<T> {
        let mut faults = self.faults.borrow_mut();
        let last = faults.remove(attempt);
        let log = |error: anyhow::Error| {
            let fault = format!("failed to {attempt}: {error:#}");
            if last.as_ref() != Some(&fault) {
                self.options.notice(&fault);
            }
            faults.insert(attempt.into(), fault);
        };
        outcome.map_err(log).ok()
    }
}
