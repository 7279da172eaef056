//! The map from slots to primaries, and its refresh from a cluster or from Sentinels.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, RwLock};

use futures_util::{StreamExt, stream::FuturesUnordered};
use redis::{Value, cmd, from_redis_value_ref as read};
use tokio::time::{Duration, Instant};

use super::config::{Config, Connector};
use super::node::Node;
use super::url::Address;
use crate::{Error, Result, slot};

/// How long one source may stay silent before the next is asked as well.
const HEDGE_DELAY: Duration = Duration::from_millis(250);

/// Slot ranges in order, with their primaries. Outside a cluster, one range covers every slot.
type Ranges = Vec<(u16, u16, Address)>;

pub(super) struct Topology {
    source: Source,
    connector: Arc<Connector>,
    nodes: Mutex<HashMap<Address, Node>>,
    ranges: RwLock<Ranges>,
    /// When the last refresh began, and how it ended. Locked while one runs.
    last_refresh: tokio::sync::Mutex<Option<(Instant, Result<()>)>>,
}

enum Source {
    Single(Address),
    Sentinels {
        sentinels: Vec<Node>,
        service: String,
    },
    Cluster {
        seeds: Vec<Address>,
    },
}

impl Topology {
    pub async fn discover(config: &Config) -> Result<Self> {
        let mut topology = Self::assume_single(config)?;
        topology.source = match &config.service {
            Some(service) => {
                let connector = Arc::new(config.sentinel_connector()?);
                let sentinel = |seed: &Address| Node::new(seed.clone(), connector.clone());
                Source::Sentinels {
                    sentinels: config.seeds.iter().map(sentinel).collect(),
                    service: service.clone(),
                }
            }
            None => topology.identify(config).await?,
        };
        topology.refresh(Instant::now()).await?;
        Ok(topology)
    }

    fn assume_single(config: &Config) -> Result<Self> {
        Ok(Self {
            source: Source::Single(config.seeds[0].clone()),
            connector: Arc::new(config.server_connector()?),
            nodes: Mutex::default(),
            ranges: RwLock::default(),
            last_refresh: Default::default(),
        })
    }

    async fn identify(&self, config: &Config) -> Result<Source> {
        let hello = first_answer(config.seeds.iter().map(|seed| self.hello(seed))).await?;
        let fault = match (hello_field(&hello, "mode")?.as_str(), &config.seeds[..]) {
            ("cluster", seeds) => {
                return Ok(Source::Cluster {
                    seeds: seeds.into(),
                });
            }
            ("sentinel", _) => "is a Sentinel: use redis+sentinel://host:port/name",
            (_, [only]) => return Ok(Source::Single(only.clone())),
            _ => "lists several hosts, but they are not a cluster",
        };
        Err(Error::Config(format!("{config} {fault}")))
    }

    /// Every ACL user may run `HELLO`.
    async fn hello(&self, address: &Address) -> Result<Value> {
        self.node(address).query(&cmd("HELLO")).await
    }

    pub fn is_cluster(&self) -> bool {
        matches!(self.source, Source::Cluster { .. })
    }

    pub fn sentinels(&self) -> Option<(&[Node], &str)> {
        match &self.source {
            Source::Sentinels { sentinels, service } => Some((sentinels, service)),
            _ => None,
        }
    }

    pub fn node(&self, address: &Address) -> Node {
        let mut nodes = self.nodes.lock().unwrap();
        if let Some(node) = nodes.get(address) {
            return node.clone();
        }
        let node = Node::new(address.clone(), self.connector.clone());
        nodes.insert(address.clone(), node.clone());
        node
    }

    /// An unassigned slot goes to the next range's primary, which replies with an error or `MOVED`.
    pub fn primary_of(&self, slot: u16) -> Node {
        let ranges = self.ranges.read().unwrap();
        let index = ranges.partition_point(|&(_, last, _)| last < slot);
        self.node(&ranges[index.min(ranges.len() - 1)].2)
    }

    pub fn primaries(&self) -> Vec<Node> {
        self.addresses().iter().map(|at| self.node(at)).collect()
    }

    pub fn addresses(&self) -> Vec<Address> {
        let ranges = self.ranges.read().unwrap();
        let mut addresses: Vec<_> = ranges.iter().map(|range| range.2.clone()).collect();
        addresses.sort();
        addresses.dedup();
        addresses
    }

    /// Fetches the map again, unless another refresh has begun since `stale_at`.
    pub async fn refresh(&self, stale_at: Instant) -> Result<()> {
        let mut last_refresh = self.last_refresh.lock().await;
        if let Some((_, outcome)) = last_refresh.as_ref().filter(|(began, _)| *began > stale_at) {
            return outcome.clone();
        }
        let began = Instant::now();
        let outcome = self.fetch_ranges().await.map(|ranges| self.adopt(ranges));
        *last_refresh = Some((began, outcome.clone()));
        outcome
    }

    fn adopt(&self, ranges: Ranges) {
        let in_use = |address: &Address| ranges.iter().any(|range| range.2 == *address);
        self.nodes
            .lock()
            .unwrap()
            .retain(|address, _| in_use(address));
        *self.ranges.write().unwrap() = ranges;
    }

    async fn fetch_ranges(&self) -> Result<Ranges> {
        let primary = match &self.source {
            Source::Single(address) => address.clone(),
            Source::Sentinels { sentinels, service } => {
                let asked = first_answer(sentinels.iter().map(|s| self.ask_sentinel(s, service)));
                match (asked.await, self.addresses().pop()) {
                    // An outage of the Sentinels is none of the primary.
                    (Err(error), Some(known)) if error.is_transient() => {
                        self.confirm_primary(known).await.map_err(|_| error)?
                    }
                    (named, _) => named?,
                }
            }
            Source::Cluster { seeds } => {
                let mut sources = self.addresses();
                // A node that is cut off keeps an old map, so it must not always be asked first.
                rand::seq::SliceRandom::shuffle(&mut sources[..], &mut rand::rng());
                sources.extend_from_slice(seeds);
                return first_answer(sources.iter().map(|at| self.ask_cluster(at))).await;
            }
        };
        Ok(vec![(0, slot::COUNT - 1, primary)])
    }

    async fn ask_sentinel(&self, sentinel: &Node, service: &str) -> Result<Address> {
        let mut ask = cmd("SENTINEL");
        ask.arg("GET-MASTER-ADDR-BY-NAME").arg(service);
        let Some((host, port)) = sentinel.query(&ask).await? else {
            let fault = format!("the Sentinel {sentinel} knows no primary named {service:?}");
            return Err(Error::Config(fault));
        };
        self.confirm_primary(Address::Tcp(host, port)).await
    }

    async fn confirm_primary(&self, primary: Address) -> Result<Address> {
        match says_primary(&self.hello(&primary).await?)? {
            true => Ok(primary),
            false => Err(Error::unreachable(primary, "it is no longer the primary")),
        }
    }

    async fn ask_cluster(&self, source: &Address) -> Result<Ranges> {
        let node = self.node(source);
        let rows: Vec<Vec<Value>> = node.query(cmd("CLUSTER").arg("SLOTS")).await?;
        let ranges = rows.iter().map(|row| slot_range(source, row));
        let mut ranges = ranges.collect::<Result<Ranges>>()?;
        if ranges.is_empty() {
            return Err(Error::unreachable(source, "its cluster serves no slots"));
        }
        ranges.sort();
        Ok(ranges)
    }
}

fn hello_field(hello: &Value, field: &str) -> Result<String> {
    let fields: HashMap<String, Value> = read(hello)?;
    Ok(read(fields.get(field).unwrap_or(&Value::Nil))?)
}

/// Whether a reply to `HELLO` is a primary's.
pub fn says_primary(hello: &Value) -> Result<bool> {
    Ok(matches!(
        &*hello_field(hello, "role")?,
        "master" | "primary"
    ))
}

fn slot_range(source: &Address, row: &[Value]) -> Result<(u16, u16, Address)> {
    if let [first, last, Value::Array(primary), ..] = row
        && let [host, port, ..] = &primary[..]
    {
        let host = read::<Option<String>>(host)?.unwrap_or_default();
        return Ok((read(first)?, read(last)?, source.peer(&host, read(port)?)));
    }
    Err(Error::Reply(format!("CLUSTER SLOTS gave {row:?}")))
}

/// Returns the first success, starting the next request after a failure or `HEDGE_DELAY`. If all
/// fail, prefers a permanent error, such as a wrong password, to a transient one.
async fn first_answer<T>(
    questions: impl Iterator<Item = impl Future<Output = Result<T>>>,
) -> Result<T> {
    let mut unasked = questions.collect::<Vec<_>>().into_iter();
    let mut asked = FuturesUnordered::new();
    let mut faults = Vec::new();
    loop {
        asked.extend(unasked.next());
        match tokio::time::timeout(HEDGE_DELAY, asked.next()).await.ok() {
            Some(Some(Ok(answer))) => return Ok(answer),
            Some(Some(Err(fault))) => faults.push(fault),
            Some(None) => break,
            None => {}
        }
    }
    let fault = faults.into_iter().min_by_key(Error::is_transient);
    Err(fault.expect("a URL has at least one host"))
}
